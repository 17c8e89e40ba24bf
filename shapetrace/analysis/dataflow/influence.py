"""Which ops depend on a value that left a tensor by `item()`, a condition or NumPy: an *escape*."""

from shapetrace.analysis.dataflow.junctions import Junctions
from shapetrace.analysis.dataflow.taint import CLEAN, Taint, bundle, escapes_in, only_choices
from shapetrace.ops import Trait
from shapetrace.ops.recorded import axes_sized_by_values, first_operand, traits_of_op
from shapetrace.records.schema import Op, Run, Value, tensor_in


def holds_only_tensors(value: Value) -> bool:
    if isinstance(value, list):
        return all(map(holds_only_tensors, value))
    return value is None or tensor_in(value) is not None


class Influence:
    """The dependencies through Python. The replay fills them in by `mark`; the graph and the pages read them.

    `on_ops` maps an op to the escapes and junctions that it depends on; `on_outputs` chose the run's result.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.on_ops: dict[int, frozenset[int]] = {}
        self.on_outputs: frozenset[int] = frozenset()
        self.junctions = Junctions(len(run.ops))
        self._placed_by: dict[int, frozenset[int]] = {}  # a view → the escapes that said where it lies
        self._latest_op = 0

    def bounded(self, taint: Taint) -> Taint:
        """For whatever is kept from one round of a loop to the next."""
        return self.junctions.bounded(taint, self._latest_op)

    def direct_escapes(self, op: int) -> list[int]:
        """The escapes that an op depends on, other than through a junction."""
        return [source for source in self.on_ops.get(op, ()) if source < self.junctions.first]

    def mark(self, op: Op, taint: Taint) -> Taint:
        """Note what an op depends on, and return what its Python result then carries."""
        self._latest_op = max(self._latest_op, op.id)
        tensors = self.run.tensors
        may_be_placed = self._placed_by and op.inputs
        placing = self._placed_by.get(first_operand(self.run, op), CLEAN) if may_be_placed else CLEAN
        if taint or placing:
            takes_data = op.opaque or not holds_only_tensors([*op.args, *op.kwargs.values()])
            sources = escapes_in(taint if takes_data else only_choices(taint))
            if op.unread and (op.in_place or any(tensors[tensor].is_view for tensor in op.outputs)):
                sources |= placing  # no edge leads here from the view itself
            # A lambda's op is replayed where the lambda is called, and an array stands for later writes too.
            sources = frozenset(early for source in sources for early in self.junctions.before(source, op.id))
            if sources:
                self.on_ops[op.id] = self.on_ops.get(op.id, CLEAN) | sources
            for tensor in op.outputs if sources or placing else ():
                if tensors[tensor].is_view or op.in_place:
                    self._placed_by[tensor] = placing if op.in_place else self.bounded(sources | placing)
        return self._escaped_by(op) if op.escapes else CLEAN

    def _escaped_by(self, op: Op) -> Taint:
        own = self.junctions.shortened(frozenset([op.id, *op.later_writes]))
        if Trait.CHOOSES in traits_of_op(op):
            own |= {~op.id}
        if isinstance(op.result, list) and (axes := axes_sized_by_values(op)) is not None:
            return bundle({axis: own if axis in axes else CLEAN for axis in range(len(op.result))})
        return own
