"""Carries the positions of an input's axis through a run, to see where they go and where they first meet."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property

from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.dataflow.graph import Dataflow, Vertex
from shapetrace.analysis.mixing.labels import Label, PositionSets
from shapetrace.analysis.mixing.masks import Masks, is_mask_input
from shapetrace.analysis.mixing.origins import CellFormula, Origins, VertexSources
from shapetrace.analysis.mixing.tables import KeyedArray, Tables
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import AxisRef, Call

# For the labels of one axis. A loop that fills a tensor step by step needs the square of its length.
MAX_NEW_CELLS = 1 << 24


class Structure:
    """What one run's ops can read. A trace or a report has one, so that like ops are worked out once."""

    @collector_paused()
    def __init__(self, flow: Dataflow, formulas: SharedFormulas | None = None) -> None:
        self.run, self.flow, self.formulas = flow.run, flow, formulas or SharedFormulas(flow.run)
        self.origins, self.glossary = Origins(flow, self.formulas), self.formulas.glossary
        self._tables = Tables()
        self._positions: dict[int, PositionSets] = {}
        self._masks: dict[frozenset[int], Masks] = {}
        self._passed: dict[Hashable, Label | None] = {}
        self._spreads: dict[Hashable, Spread] = {}

    @cached_property
    def _mask_inputs(self) -> frozenset[int]:
        tensors = [self.run.tensors[id] for ids in self.run.inputs.values() for id in ids]
        return frozenset(tensor.id for tensor in tensors if tensor.is_whole and is_mask_input(tensor))

    def masks(self, held: frozenset[int] = frozenset()) -> Masks:
        if held not in self._masks:
            self._masks[held] = Masks(self.origins, self._tables, held)
        return self._masks[held]

    @property
    def masks_given(self) -> Masks:
        """With every input but the first held as recorded, if it is a mask."""
        first = [ids[0] for ids in self.run.inputs.values() if ids][:1]
        return self.masks(self._mask_inputs.difference(first))

    @cached_property
    def from_inputs(self) -> set[Vertex]:
        """All that an input can reach."""
        found: set[Vertex] = {id for ids in self.run.inputs.values() for id in ids}
        for vertex, origin in self.origins.items():
            if not found.isdisjoint(origin.parents):
                found.add(vertex)
        return found

    def masks_apart_from(self, tensor: int) -> Masks | None:
        """Those that hold whatever the tensor's values are. None if the run gave it fixed cells."""
        is_input = self.run.tensors[tensor].kind == "input"
        masks = self.masks(self._mask_inputs - {tensor}) if is_input else self.masks_given
        return None if tensor in masks.touched else masks

    def spread(self, ref: AxisRef, call: Call | None = None) -> "Spread":
        """Of one axis, through the whole run or through one call."""
        key = ref, call.id if call else None
        if key not in self._spreads:
            self._spreads[key] = self._spread(*ref, call)
        return self._spreads[key]

    def _vertices_in(self, call: Call | None) -> list[Vertex]:
        origins = self.origins
        if call is None:
            return origins.order
        # Tensors are numbered as they turn up, so a call's lie between the results before and after it.
        ops = self.run.ops
        before = (ops[id].outputs for id in range(call.first_op - 1, -1, -1))
        after = (ops[id].outputs for id in range(call.end_op, len(ops)))
        start = origins.rank[max(next(filter(None, before), (0,)))]
        following = next(filter(None, after), None)
        return origins.order[start : origins.rank[min(following)] if following else None]

    @collector_paused()
    def _spread(self, tensor: int, axis: int, call: Call | None) -> "Spread":
        length = self.run.tensors[tensor].shape[axis]
        if length not in self._positions:
            self._positions[length] = PositionSets(length, self._tables)
        positions, origins = self._positions[length], self.origins
        masks = self.masks_apart_from(tensor)
        labels: dict[Vertex, Label] = {tensor: Label((axis,), positions.own)}
        get, passed, touched = labels.get, self._passed, masks.touched if masks else set()
        everything, limit = positions.everything, self._tables.cells + MAX_NEW_CELLS
        for vertex in self._vertices_in(call):
            if vertex in labels:
                continue
            origin, label = origins[vertex], None
            if (rule := origin.rule) and any(given := tuple(map(get, origin.read))):
                tables = (
                    masks and not touched.isdisjoint(origin.read) and tuple(map(masks.table, origin.read))
                )
                label = passed.get(key := (rule, given, tables, length), everything)
                if label is everything and key not in passed and self._tables.cells < limit:
                    label = passed[key] = self._through(positions, rule, origin, labels, masks)
            if origin.whole or origin.steering:
                label = _with_others(positions, label, origin, get)
            if label:
                labels[vertex] = label
        return Spread(origins, positions, labels, call)

    def _through(
        self,
        positions: PositionSets,
        rule: CellFormula,
        origin: VertexSources,
        labels: dict[Vertex, Label],
        masks: Masks | None,
    ) -> Label | None:
        own = {first: labels[id] for first, id in zip(rule.ids, origin.tensors) if id in labels}
        source = masks or self.masks()
        accesses = source.accesses(rule, origin if masks else VertexSources(), settle=True)
        reads = [(access, own[access.tensor.id]) for access in accesses if access.tensor.id in own]
        return positions.through(rule.formula.position, reads, source.lookups.get) if reads else None


def _with_others(
    positions: PositionSets, label: Label | None, origin: VertexSources, get: Callable[[Vertex], Label | None]
) -> Label | None:
    if any(map(get, origin.steering)):  # on another path, or at another size, it may read anything
        return positions.everything
    return positions.union([label, *map(positions.whole, filter(None, map(get, origin.whole)))])


class Spread:
    """The labels that one axis gave to the tensors of a run or a call. Those not reached have none."""

    def __init__(
        self, origins: Origins, positions: PositionSets, labels: dict[Vertex, Label], call: Call | None
    ) -> None:
        self._origins, self.positions, self.labels = origins, positions, labels
        inside = range(call.first_op, call.end_op) if call else range(len(origins.run.ops))
        reached = (id for id, tensors in origins.escapes.items() if not labels.keys().isdisjoint(tensors))
        self.escape = min((id for id in reached if id in inside), default=None)
        """The first op that hands the input to Python, where it steers something. Nothing is proven then."""

    def first_meeting(self, outputs: Sequence[int]) -> int | None:
        """The first op with a cell that can depend on two positions, of those that lead to these outputs."""
        return self._first(outputs, self.positions.meets)

    def first_move(self, outputs: Sequence[int]) -> int | None:
        """The op since which positions have not lain along one axis in their own order."""
        return self._first(outputs, lambda table: table is not self.positions.own)

    def _first(self, outputs: Sequence[int], holds: Callable[[KeyedArray], bool]) -> int | None:
        labels, origins = self.labels, self._origins
        found = [tensor for tensor in outputs if tensor in labels and holds(labels[tensor].table)]
        seen = set(found)
        for vertex in found:
            for parent in origins[vertex].parents:
                if parent not in seen and (label := labels.get(parent)):
                    seen.add(parent)
                    if holds(label.table):
                        found.append(parent)
        return min((op for vertex in found if (op := origins[vertex].op) is not None), default=None)
