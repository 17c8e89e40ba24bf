"""Where the cells of each tensor of a run come from: through a formula, a write, a shape or Python.

Verdicts and maps walk these forwards, and `reads` and the browser walk them backwards.
"""

from collections.abc import Iterable
from functools import cache

from msgspec import Struct

from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.dataflow.graph import Dataflow, Vertex
from shapetrace.analysis.mixing.writes import Writes
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Operand, Shape, indices
from shapetrace.ops.formulas import Formula
from shapetrace.ops.parameters import is_mask
from shapetrace.records.schema import Op, Tensor

_MAX_DECIDERS = 8


class CellFormula(Struct, eq=False):
    """A formula that like tensors share. `ids` are the tensors that it was written for."""

    formula: Formula
    ids: tuple[int, ...]
    sizing: tuple[int, ...] = ()  # places in `ids` of the tensors whose values decide the result's shape
    numbers: tuple[int, ...] = ()  # and of those that stand for a number, such as the end of a slice
    bound: BoundOp | None = None


class VertexSources(Struct, gc=False):
    """All that one vertex is made from. An op or a junction is one cell that reads all it got."""

    op: int | None = None  # where to point a reader
    rule: CellFormula | None = None
    tensors: tuple[int, ...] = ()  # in place of `rule.ids`
    read: tuple[int, ...] = ()  # those of `tensors` that the rule reads
    whole: tuple[Vertex, ...] = ()  # any cell of these may flow into any cell
    steering: tuple[Vertex, ...] = ()  # these chose the path, an argument or a shape

    @property
    def parents(self) -> tuple[Vertex, ...]:
        return self.read + self.whole + self.steering


@cache
def _copying(shape: Shape) -> CellFormula:
    position = indices(shape)
    return CellFormula(Formula(position, Operand(0, shape, "", "input", 0)[position]), (0,))


def _sizing_places(bound: BoundOp) -> tuple[int, ...]:
    name = bound.entry.sized_by if bound.entry else None
    deciding = [each for each in bound.operands if each.name == name]
    if bound.op.name == "getitem":  # an index decides nothing by its values, unlike a mask
        deciding = [each for each in deciding if is_mask(each.dtype)]
    return tuple([each.place for each in deciding if each.place is not None])


class Origins(dict[Vertex, VertexSources]):
    """The origin of every tensor, and of the ops and junctions that those name, each after its parents."""

    def __init__(self, flow: Dataflow, formulas: SharedFormulas) -> None:
        self.run, self._formulas, self._influence = flow.run, formulas, flow.influence
        self._first_spare = len(self.run.ops) + len(self._influence.junctions.members)
        self._writes = Writes(self.run, self)
        self._rules: dict[SharedFormula, CellFormula] = {}
        self._deciders: dict[int, tuple[Vertex, ...]] = {}  # by tensor, of its shape
        self._unwatched: set[Vertex] = set()
        self.escapes: dict[int, tuple[int, ...]] = {}
        """By op, the tensors that it turns into Python values which steer something."""
        self._places: dict[int, int] = {}  # of the tensors among their ops' results
        for op in self.run.ops:
            if len(op.outputs) > 1:
                self._places.update((tensor, place) for place, tensor in enumerate(op.outputs))
        for tensor in self.run.tensors:
            origin = self._of_tensor(tensor)
            if origin.whole or origin.steering:
                self._add_cells(origin.whole + origin.steering)
            self[tensor.id] = origin
        del self._writes  # it has a number for each cell of the views that it placed
        self.choosers = tuple(sorted({*self._unwatched, *(~source for source in self._influence.on_outputs)}))
        """What any output may depend on: the conditions that selected it, and what set a size unwatched."""
        self._add_cells(self.choosers)
        self.order = list(self)
        self.rank = {vertex: place for place, vertex in enumerate(self.order)}
        self.escapes |= {
            ~each: self.run.ops[~each].reads for each in self if each < 0 and self._is_escape(~each)
        }

    def place_of(self, tensor: int) -> int:
        """Among its op's results."""
        return self._places.get(tensor, 0)

    def _is_escape(self, id: int) -> bool:
        return id < len(self.run.ops) and self.run.ops[id].escapes

    def _add_cells(self, vertices: Iterable[Vertex]) -> None:
        """Add the ops and junctions among them, and those behind those."""
        waiting = [vertex for vertex in vertices if vertex < 0 and vertex not in self]
        found: dict[Vertex, VertexSources] = {}
        while waiting:
            if (vertex := waiting[-1]) in found or vertex in self:
                self.setdefault(waiting.pop(), found.get(vertex) or self[vertex])
            else:
                found[vertex] = origin = self._of_cell(~vertex)
                waiting += [each for each in origin.parents if each < 0 and each not in found]

    def _of_cell(self, id: int) -> VertexSources:
        if id >= len(self.run.ops):
            return VertexSources(
                whole=tuple([~member for member in sorted(self._influence.junctions.members[id])])
            )
        op = self.run.ops[id]
        return VertexSources(id, whole=op.reads, steering=self._steering(op))

    def _steering(self, op: Op) -> tuple[Vertex, ...]:
        if not self._deciders and op.id not in self._influence.on_ops:
            return ()
        found = [~source for source in sorted(self._influence.on_ops.get(op.id, ()))]
        found += [decider for tensor in op.inputs for decider in self._deciders.get(tensor, ())]
        return tuple(dict.fromkeys(found))

    def _of_tensor(self, tensor: Tensor) -> VertexSources:
        if max((tensor.op or 0, *tensor.writes)) >= len(self.run.ops):
            return VertexSources()  # the run ended in the middle of an op
        if tensor.op is not None:
            return self._of_result(tensor, self.run.ops[tensor.op])
        if not (tensor.sources or tensor.writes or tensor.previous is not None):
            return VertexSources()
        writes = tuple([~op for op in tensor.writes])
        before, op = tensor.previous, max(tensor.writes, default=None)
        if before is None or self.run.tensors[before].shape != tensor.shape:
            # An alias may lie over its source's memory in any order.
            return VertexSources(op, whole=tensor.sources + writes)
        if before in self._deciders:
            self._deciders[tensor.id] = self._deciders[before]
        elif found := self._writes.formula(tensor, before):
            return VertexSources(op, CellFormula(*found), found[1], found[1])
        return VertexSources(op, _copying(tensor.shape), (before,), (before,), writes)

    def _of_result(self, tensor: Tensor, op: Op) -> VertexSources:
        shared = self._formulas.of(op, self.place_of(tensor.id))
        steering = self._steering(op)
        if shared.formula is None:
            whole = dict.fromkeys((*op.reads, *tensor.sources, *(~write for write in tensor.writes)))
            origin, sizing = VertexSources(op.id, whole=tuple(whole)), _sizing_places(shared.first)
        else:
            rule = self._rules.get(shared) or self._add_rule(shared, shared.formula)
            read = tuple([op.inputs[place] for place in shared.places_read])
            origin, sizing = (
                VertexSources(op.id, rule, shared.tensors_of(op), read),
                rule.sizing + rule.numbers,
            )
            if rule.numbers:
                self.escapes[op.id] = tuple([op.inputs[place] for place in rule.numbers])
        if steering or sizing:
            origin.steering = tuple(dict.fromkeys((*steering, *(op.inputs[place] for place in sizing))))
            self._note_deciders(tensor, op, origin.steering)
        return origin

    def _add_rule(self, shared: SharedFormula, formula: Formula) -> CellFormula:
        first, beyond = shared.first, shared.accesses[len(formula.accesses()) :]
        numbers = tuple([access.tensor.place for access in beyond if access.tensor.place is not None])
        rule = CellFormula(formula, shared.tensors_of(first.op), _sizing_places(first), numbers, first)
        return self._rules.setdefault(shared, rule)

    def _note_deciders(self, tensor: Tensor, op: Op, deciders: tuple[Vertex, ...]) -> None:
        """Whatever takes a tensor that values shaped depends on those, whichever of its cells it reads."""
        keeps_shape = op.in_place and op.inputs and op.inputs[0] not in self._deciders and not tensor.is_view
        if keeps_shape or not tensor.shape:
            return
        if len(deciders) > _MAX_DECIDERS:  # a junction of them keeps a long loop from piling them up
            self._add_cells(deciders)
            self[junction := ~(self._first_spare + tensor.id)] = VertexSources(whole=deciders)
            deciders = (junction,)
        self._deciders[tensor.id] = deciders
        if not (op.action and op.action.family in ("elementwise", "activation")):
            # `len(x[:n])` is as good as `n`, but reading a size is recorded only if a mask decided it.
            self._unwatched.update(self.escapes.get(op.id, ()))
            self._unwatched.update(~source for source in self._influence.on_ops.get(op.id, ()))
