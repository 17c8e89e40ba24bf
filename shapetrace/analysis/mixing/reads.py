"""The cells of earlier tensors that one cell reads, followed back across calls.

Indices and masks that tensors hold are taken as recorded, and those tensors count as read. So changing any
cells that are not read leaves the cell as it was.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from shapetrace.analysis.dataflow.graph import Vertex
from shapetrace.analysis.mixing.masks import Masks
from shapetrace.analysis.mixing.origins import Origin, Rule
from shapetrace.analysis.mixing.structure import Structure
from shapetrace.ops.evaluation import Values
from shapetrace.ops.expressions import Operand
from shapetrace.ops.reads import cells_of
from shapetrace.records.schema import Run

MAX_FOLLOWED = 1 << 26  # cells of one tensor; all of a larger one is taken to be read


class CellsRead(NamedTuple):
    """Per input tensor that is read at all, a boolean array of its shape."""

    cells: dict[int, np.ndarray]
    is_exact: bool  # otherwise some step on the way could only be bounded


def values_for(run: Run, masks: Masks, rule: Rule, origin: Origin) -> Values:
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


def input_cells_read(structure: Structure, output: int, cell: Sequence[int]) -> CellsRead:
    """For a cell of one of the run's outputs, which is given by its id."""
    run, origins, masks = structure.run, structure.origins, structure.masks()
    relevant, inputs = structure.from_inputs, {id for ids in run.inputs.values() for id in ids}
    wanted: dict[Vertex, np.ndarray | None] = {}  # None stands for all cells
    found, is_exact = {}, True

    def add(vertex: Vertex, cells: object = None) -> None:
        if vertex not in relevant:
            return
        if cells is None or prod(run.tensors[vertex].shape) > MAX_FOLLOWED:
            wanted[vertex] = None
            return
        if vertex not in wanted:
            wanted[vertex] = np.zeros(run.tensors[vertex].shape, bool)
        if (mask := wanted[vertex]) is not None:
            mask[cells] = True  # type: ignore[call-overload]

    add(output, tuple(cell))
    for chooser in origins.choosers:
        add(chooser)
        is_exact &= chooser not in relevant
    for vertex in reversed(origins.order):
        if vertex not in wanted:
            continue
        origin, mask = origins[vertex], wanted.pop(vertex)
        shape = run.tensors[vertex].shape if vertex >= 0 else ()
        is_large = prod(shape) > MAX_FOLLOWED
        mask = np.broadcast_to(True, shape) if mask is None else mask
        if vertex in inputs:
            found[vertex] = mask
        for parent in origin.parents if is_large else origin.whole + origin.steering:
            add(parent)
            is_exact &= parent not in relevant
        if (rule := origin.rule) is None or is_large:
            continue
        is_exact &= not may_discard_more(structure, vertex)
        ids, values = dict(zip(rule.ids, origin.tensors)), values_for(run, masks, rule, origin)
        at = dict(zip(rule.formula.position, np.indices(shape, sparse=True)))
        for access in masks.accesses(rule, origin):
            if (operand := ids[access.tensor.id]) in relevant:
                cells, is_sure = cells_of(access, at, mask, values)
                is_exact &= is_sure and rule.formula.is_exact
                if cells is not None:
                    add(operand, cells)
    return CellsRead(found, is_exact)
