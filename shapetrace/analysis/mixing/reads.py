"""The cells of earlier tensors that one cell reads, followed back across calls.

Indices and masks that tensors hold are taken as recorded, and those tensors count as read. So changing any
cells that are not read leaves the cell as it was.
"""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.dataflow.graph import Vertex
from shapetrace.analysis.mixing.masks import Masks
from shapetrace.analysis.mixing.origins import CellFormula, VertexSources
from shapetrace.analysis.mixing.structure import Structure
from shapetrace.ops.evaluation import ValuesOf
from shapetrace.ops.expressions import Operand
from shapetrace.ops.reads import cells_of
from shapetrace.records.schema import Run

MAX_FOLLOWED = 1 << 28  # cells in a run; past it each axis of an input is bounded on its own


class CellsRead(NamedTuple):
    """Per input tensor that is read at all, a boolean array of its shape."""

    cells: dict[int, np.ndarray]
    is_exact: bool  # otherwise some step on the way could only be bounded


def values_for(run: Run, masks: Masks, rule: CellFormula, origin: VertexSources) -> ValuesOf:
    """Under the ids that the rule has for the origin's tensors."""
    ids = dict(zip(rule.ids, origin.tensors))

    def values(own: int) -> np.ndarray | None:
        if own < 0:
            return masks.lookups[own]
        tensor = run.tensors[ids[own]]
        if not tensor.is_whole and (table := masks.table(tensor.id)) and not np.isnan(table.array).any():
            return np.broadcast_to(table.array, tensor.shape)
        return tensor.values.array() if tensor.values else None

    return values


def may_discard_more(structure: Structure, vertex: Vertex) -> bool:
    """Whether it comes from a softmax of which a mask that proves nothing, such as -1e9, may hide a part."""
    run, rule = structure.run, structure.origins[vertex].rule
    if not (rule and rule.bound and (entry := rule.bound.entry) and entry.family in ("softmax", "attention")):
        return False
    if entry.family == "attention":
        mask = rule.bound.arguments.get("attn_mask")
        return isinstance(mask, Operand) and mask.dtype != "bool"
    values = run.tensors[vertex].values
    return vertex not in structure.masks().touched and (values is None or not values.array().all())


def _bounded_by_axis(structure: Structure, input: int, output: int, cell: Sequence[int]) -> np.ndarray:
    """The cells whose position on each axis is one that the output's cell can depend on."""
    shape = structure.run.tensors[input].shape
    found = np.ones(shape, bool)
    for axis, size in enumerate(shape if all(shape) else ()):
        spread = structure.spread((input, axis))
        if spread.escape is None:
            label = spread.labels.get(output)
            sets = label.table.array.T[tuple(cell[each] for each in label.axes[::-1])] if label else None
            along = np.zeros(size, bool) if sets is None else spread.positions.members(sets)
            found &= along.reshape(size, *[1] * (len(shape) - axis - 1))
    return found


def input_cells_read(structure: Structure, output: int, cell: Sequence[int]) -> CellsRead:
    """For a cell of one of the run's outputs, which is given by its id."""
    run, origins, relevant = structure.run, structure.origins, structure.from_inputs
    inputs = {id for ids in run.inputs.values() for id in ids}
    if sum(prod(run.tensors[id].shape) for id in relevant if id >= 0) > MAX_FOLLOWED:
        return CellsRead({id: _bounded_by_axis(structure, id, output, cell) for id in inputs}, False)
    wanted: dict[Vertex, np.ndarray] = {}

    def add(vertex: Vertex, cells: Any = ...) -> None:
        if vertex not in wanted:
            wanted[vertex] = np.zeros(run.tensors[vertex].shape if vertex >= 0 else (), bool)
        wanted[vertex][cells] = True

    add(output, tuple(cell))
    for chooser in (choosers := relevant.intersection(origins.choosers)):
        add(chooser)
    found, is_exact, masks = {}, not choosers, structure.masks()
    for vertex in reversed(origins.order):
        if (mask := wanted.pop(vertex, None)) is None:
            continue
        origin = origins[vertex]
        if vertex in inputs:
            found[vertex] = mask
        for parent in relevant.intersection(origin.whole + origin.steering):
            add(parent)
            is_exact = False
        if (rule := origin.rule) is None:
            continue
        ids, values = dict(zip(rule.ids, origin.tensors)), values_for(run, masks, rule, origin)
        at: dict[Any, Any] = dict(zip(rule.formula.position, np.indices(mask.shape, sparse=True)))
        for access in masks.accesses(rule, origin):
            if (operand := ids[access.tensor.id]) in relevant:
                cells, is_sure = cells_of(access, at, mask, values)
                is_exact &= is_sure and rule.formula.is_exact and not may_discard_more(structure, vertex)
                if cells is not None:
                    add(operand, cells)
    return CellsRead(found, is_exact)
