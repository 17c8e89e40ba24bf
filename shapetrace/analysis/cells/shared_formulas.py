"""One formula for all the ops of a run that differ only in which tensors they were given."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial

from shapetrace.ops import BoundOp
from shapetrace.ops.evaluation import Values
from shapetrace.ops.formulas import Access, Formula
from shapetrace.records.schema import Op, Run, Value


@dataclass(eq=False)
class SharedFormula:
    """The formula of the first of several like ops. Following and worked elements key their caches on it."""

    first: BoundOp
    formula: Formula | None
    accesses: list[Access]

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
        self._by_op: dict[tuple[int, int], SharedFormula] = {}
        self._by_call: dict[Hashable, SharedFormula] = {}

    def of(self, op: Op, output: int = 0) -> SharedFormula:
        if (op.id, output) not in self._by_op:
            self._by_op[op.id, output] = self._find(op, output)
        return self._by_op[op.id, output]

    def _find(self, op: Op, output: int) -> SharedFormula:
        ids, tensors = op.inputs + op.outputs, self.run.tensors
        key = (
            op.name, output, op.escapes, op.opaque, op.action, _without_ids(op.args), _without_ids(op.kwargs),
            *[(ids.index(id), tensors[id].shape, tensors[id].dtype) for id in ids],
        )  # fmt: skip
        if key in self._by_call:
            return self._by_call[key]
        bound = self._bind(op)
        shared = SharedFormula(bound, bound.formula(output), bound.accesses(output))
        # A tensor that stands for a number, such as the end of a slice, has its value built into the formula.
        if shared.formula and len(shared.accesses) == len(shared.formula.accesses()):
            self._by_call[key] = shared
        return shared


def _without_ids(value: Value) -> Hashable:
    if type(value) is list or type(value) is tuple:
        return tuple(map(_without_ids, value))
    if type(value) is not dict:
        return repr(value)  # 1, 1.0 and True are different arguments
    if len(value) == 1 and type(value.get("tensor")) is int:
        return None
    return tuple(value), *map(_without_ids, value.values())
