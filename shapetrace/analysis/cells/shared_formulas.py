"""One formula for all the ops of a run that differ only in which tensors they were given."""

from collections.abc import Callable, Hashable
from functools import partial

from msgspec import Struct

from shapetrace.ops import BoundOp
from shapetrace.ops.evaluation import Values
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.recorded import call_key
from shapetrace.records.schema import Op, Run


class SharedFormula(Struct, eq=False):
    """The formula of the first of several like ops. Following and worked elements key their caches on it."""

    first: BoundOp
    formula: Formula | None
    accesses: list[Access]
    places_read: list[int]  # among the op's inputs

    def values_for(self, op: Op) -> Values:
        """The values of `op`'s tensors, under the ids that the formula has for them."""
        first, tensors = self.first.op, self.first.run.tensors
        own = dict(zip(first.inputs + first.outputs, op.inputs + op.outputs))
        arrays = {id: values.array() for id in own if (values := tensors[own[id]].values)}
        return arrays.get


class SharedFormulas:
    """Finds each op's `SharedFormula`. A report has one, so a layer that repeats is analysed once."""

    def __init__(self, run: Run, bind: Callable[[Op], BoundOp] | None = None) -> None:
        """`bind` gives ops whose formulas may be built already, as those of the sentences are."""
        self.run, self._bind = run, bind or partial(BoundOp, run)
        self._last: BoundOp | None = None  # a loop over a tensor has many results
        self._by_op: dict[tuple[int, int], SharedFormula] = {}
        self._by_call: dict[tuple[int, int], SharedFormula] = {}
        self._kinds: dict[Hashable, int] = {}
        self._kind_of: dict[int, int] = {}  # by op; like ops have the same

    def of(self, op: Op, output: int = 0) -> SharedFormula:
        if (op.id, output) not in self._by_op:
            self._by_op[op.id, output] = self._find(op, output)
        return self._by_op[op.id, output]

    def _find(self, op: Op, output: int) -> SharedFormula:
        if op.id not in self._kind_of:
            places: dict[int, int] = {}
            wiring = [
                places.setdefault(id, len(places)) for id in op.inputs + op.outputs
            ]  # `x * x` is not `x * y`
            self._kind_of[op.id] = self._kinds.setdefault((call_key(self.run, op), *wiring), len(self._kinds))
        key = self._kind_of[op.id], output
        if key in self._by_call:
            return self._by_call[key]
        bound = self._last = self._last if self._last and self._last.op is op else self._bind(op)
        accesses = bound.accesses(output)
        read = dict.fromkeys(access.tensor.place for access in accesses if access.tensor.place is not None)
        shared = SharedFormula(bound, bound.formula(output), accesses, list(read))
        # A tensor that stands for a number, such as the end of a slice, has its value built into the formula.
        if shared.formula and len(shared.accesses) == len(shared.formula.accesses()):
            self._by_call[key] = shared
        return shared
