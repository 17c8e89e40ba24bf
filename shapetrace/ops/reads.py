"""The cells of its operands that some cells of an op's result read."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.ops.evaluation import MAX_ELEMENTS, ValuesOf, evaluate, with_indices
from shapetrace.ops.expressions import Index, Operand
from shapetrace.ops.formulas import Access
from shapetrace.ops.recorded import BoundOp


class Reads(NamedTuple):
    """Per operand, a boolean array of its shape. An operand of which nothing is read is left out."""

    cells: dict[Operand, np.ndarray]  # all that can change the result
    sources: dict[Operand, np.ndarray]  # those among them whose values flow into it, and do not just steer
    is_exact: bool  # otherwise it is an upper bound


def cells_read(
    op: BoundOp, cells: Sequence[int] | np.ndarray, values: ValuesOf | None = None, output: int = 0
) -> Reads:
    """`cells` is one cell of the result, or a boolean array of the result's shape.

    `values` settle the indices and masks that tensors hold. Without them the answer holds for any values.
    """
    formula = op.formula(output)
    position = formula.position if formula else ()
    is_mask = isinstance(cells, np.ndarray) and cells.dtype == bool
    wanted: Any = np.asarray(cells) if is_mask else np.True_
    at = dict(zip(position, np.indices(wanted.shape, sparse=True) if is_mask else cells))
    if formula is None:
        wanted = wanted.any()

    read: dict[Operand, np.ndarray] = {}
    sources: dict[Operand, np.ndarray] = {}
    is_exact = bool(formula and formula.is_exact)
    for access in op.accesses(output):
        found, is_sure = cells_of(access, at, wanted, values or (lambda _: None))
        is_exact &= is_sure
        for masks in () if found is None else (read,) if access.steers else (read, sources):
            if access.tensor not in masks:
                masks[access.tensor] = np.zeros(access.tensor.shape, bool)
            masks[access.tensor][found] = True
    return Reads(read, sources, is_exact)


def cells_of(access: Access, at: dict[Index, Any], wanted: Any, values: ValuesOf) -> tuple[Any, bool]:
    """A NumPy subscript of the cells, or None if there are none, and whether that is certain."""
    over = list(access.binders)
    if any(index.size == 0 for index in over):
        return None, True
    grid, rank = with_indices(at, wanted.ndim, over), wanted.ndim + len(over)
    conditions, is_sure = [wanted], True
    for guard in access.guards:
        holds, known = evaluate(guard, grid, values)
        if is_sure and not known.all():  # it may be in doubt only where an earlier guard has failed
            is_sure = not _projected([*conditions, ~known], (1,) * rank)[0].any()
        conditions.append((holds != 0) | ~known)
    position = [evaluate(index, grid, values) for index in access.position]
    needed = np.broadcast_shapes((1,) * rank, *(np.shape(array) for part in position for array in part))
    reached, is_whole = _projected(conditions, needed)
    if not reached.any():
        return None, True

    subscript: list[Any] = []
    for (index, known), size in zip(position, access.tensor.shape):
        # An index that is not known may be any. One outside the axis is under a guard that is not known.
        is_known = bool((known | ~reached).all())
        subscript.append(np.asarray(index).astype(np.intp) if is_known else slice(None))
        is_sure &= is_known or size == 1
    arrays = [(axis, index) for axis, index in enumerate(subscript) if not isinstance(index, slice)]
    if prod(np.broadcast_shapes(reached.shape, *(index.shape for _, index in arrays))) > 4 * MAX_ELEMENTS:
        return ..., False
    for axis, index in arrays:
        if not (is_inside := (index >= 0) & (index < access.tensor.shape[axis])).all():
            reached = reached & is_inside
    if not reached.all():
        reached, *spread = np.broadcast_arrays(reached, *(index for _, index in arrays))
        for (axis, _), index in zip(arrays, spread):
            subscript[axis] = index[reached]
    return tuple(subscript), is_sure and is_whole


def _projected(conditions: list[np.ndarray], needed: tuple[int, ...]) -> tuple[np.ndarray, bool]:
    """Where all conditions hold for some value of the grid's axes that are not needed.

    One axis at a time is taken out, from just the conditions that have it, so the full grid is never built.
    """
    conditions = [np.reshape(part, (1,) * (len(needed) - part.ndim) + part.shape) for part in conditions]
    is_whole = True

    def joined(parts: list[np.ndarray]) -> np.ndarray:
        nonlocal is_whole
        while prod(np.broadcast_shapes(*(part.shape for part in parts))) > 4 * MAX_ELEMENTS and parts[1:]:
            parts, is_whole = parts[:-1], False  # fewer conditions allow more cells
        return reduce(np.logical_and, parts)

    def cost(axis: int) -> int:
        return prod(np.broadcast_shapes(*(part.shape for part in conditions if part.shape[axis] > 1)))

    while spare := [
        a for a, size in enumerate(needed) if size == 1 and any(c.shape[a] > 1 for c in conditions)
    ]:
        axis = min(spare, key=cost)
        having = [part for part in conditions if part.shape[axis] > 1]
        conditions = [
            np.asarray(joined(having).any(axis, keepdims=True)),
            *(c for c in conditions if c.shape[axis] <= 1),
        ]
    return joined(conditions), is_whole
