"""One formula for all the ops of a run that differ only in which tensors they were given."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from msgspec import Struct

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Read
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.recorded import call_key
from shapetrace.ops.rewriting import walk
from shapetrace.records.schema import Op, Run

if TYPE_CHECKING:
    from shapetrace.ops.evaluation import ValuesOf


class SharedFormula(Struct, eq=False):
    """The formula of the first of several like ops. What is derived from it is cached under it."""

    first: BoundOp
    formula: Formula | None
    accesses: list[Access]
    places_read: list[int]  # among the op's inputs
    needs_results: bool  # they are otherwise left out of `tensors_of`, since a loop over a tensor has many

    def tensors_of(self, op: Op) -> tuple[int, ...]:
        """Those that the formula can name, in the same order for all like ops."""
        return op.inputs + op.outputs if self.needs_results else op.inputs

    def own_ids(self, op: Op) -> dict[int, int]:
        """The id of each of `op`'s tensors, under the one that the formula has for it."""
        return dict(zip(self.tensors_of(self.first.op), self.tensors_of(op)))

    def values_for(self, op: Op) -> "ValuesOf":
        """The values of `op`'s tensors, under the ids that the formula has for them."""
        tensors, own = self.first.run.tensors, self.own_ids(op)
        arrays = {id: values.array() for id in own if (values := tensors[own[id]].values)}
        return arrays.get


class SharedFormulas:
    """Binds each op and builds its formula, once for the ideas, titles, equations, cells and mixing."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.glossary = Glossary(run)
        """Whatever reads formulas also asks what their axes count, so it is shared with them."""
        self._bound: dict[int, BoundOp] = {}
        self._by_op: dict[tuple[int, int], SharedFormula] = {}
        self._by_kind: dict[tuple[int, int], SharedFormula] = {}
        self._kinds: dict[Hashable, int] = {}
        self._kind_of: dict[int, int] = {}  # by op

    def bound(self, op: Op) -> BoundOp:
        """The op itself, whose formulas name its own tensors."""
        if op.id not in self._bound:
            self._bound[op.id] = BoundOp(self.run, op)
        return self._bound[op.id]

    def kind_of(self, op: Op) -> int:
        """Equal for ops that were called alike. `x * x` is not like `x * y`."""
        if (kind := self._kind_of.get(op.id)) is None:
            places: dict[int, int] = {}
            wiring = [places.setdefault(id, len(places)) for id in op.inputs + op.outputs]
            key = call_key(self.run, op), op.unread, *wiring
            kind = self._kind_of[op.id] = self._kinds.setdefault(key, len(self._kinds))
        return kind

    def of(self, op: Op, output: int = 0) -> SharedFormula:
        if (shared := self._by_op.get(key := (op.id, output))) is None:
            shared = self._by_op[key] = self._by_kind.get((self.kind_of(op), output)) or self._add(op, output)
        return shared

    def _add(self, op: Op, output: int) -> SharedFormula:
        bound = self.bound(op)
        formula, accesses = bound.formula(output), bound.accesses(output)
        read = dict.fromkeys(access.tensor.place for access in accesses if access.tensor.place is not None)
        needs_results = len(op.outputs) == 1 or _reads_a_result(formula)
        shared = SharedFormula(bound, formula, accesses, list(read), needs_results)
        # A tensor that stands for a number, such as the end of a slice, has its value built into the formula.
        if formula and len(accesses) == len(formula.accesses()):
            self._by_kind[self.kind_of(op), output] = shared
        return shared


def _reads_a_result(formula: Formula | None) -> bool:
    nodes = walk(formula.value) if formula else ()
    return any(type(node) is Read and node.tensor.place is None for node in nodes)
