"""Axis rules for subscripts, and for the ops that are a subscript under another name."""

from typing import Any, NamedTuple

import numpy as np
import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide, minimum, never_negative
from shapetrace.capture.axes.call_source import CallSource
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes, WithSizes, replaced
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.same_shape import write_into
from shapetrace.ops.entries import shifting, subscripts
from shapetrace.ops.parameters import NotCovered


def _at_most(count: Expr, size: Expr) -> Expr:
    return ONE if count is ONE and size.value else minimum(count, size)


def _bound(op: OpAxes, value: Any) -> Expr:
    bound = op.size(value)
    # A bound that is 0 and may fall, as in `x[-k:]` or `x[L-k:]`, would suddenly count from the end.
    return bound if bound.value or never_negative(bound) else unknown(0)


def slice_length(op: OpAxes, size: Expr, part: slice) -> Expr:
    """A slice that has elements is taken to have some at any sizes, which leaves two ways to be clamped."""
    start, stop = ZERO, size
    if part.start is not None:
        start = _bound(op, part.start)
        if start.value < 0:
            start = size - _at_most(-start, size)
    if part.stop is not None:
        stop = _bound(op, part.stop)
        if stop.value - start.value == 1 and 0 < stop.value <= size.value and stop - start is ONE:
            return ONE
        stop = size + stop if stop.value < 0 else _at_most(stop, size)
    length = stop if start is ZERO else stop - start
    if length.value < 0:
        return unknown(0)
    return length if part.step is None else ceil_divide(length, op.size(part.step))


class Selection(NamedTuple):
    """The part of a tensor that a subscript picks."""

    axes: list[Any]  # None for a size that depends on the data
    origins: list[int | None]  # per axis of the selection, the tensor's axis that it is a slice of
    along: list[int]  # the tensor's axes that are not taken whole
    indices: list[TensorAxes]  # the tensors of positions in the subscript
    indices_end: int  # where their broadcast axes end among `axes`


def _is_mask(item: Any) -> bool:
    if type(item) is TensorAxes:
        return item.tensor.dtype in (torch.bool, torch.uint8)
    return isinstance(item, np.ndarray) and item.dtype in (bool, np.uint8)


def _axes_taken(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return (item.rank if type(item) is TensorAxes else item.ndim) if _is_mask(item) else 1


def _as_array(item: Any) -> Any:
    """A list of positions as an array of its shape."""
    if not isinstance(item, list | tuple | range):
        return item
    if any(type(member) is TensorAxes for member in item):
        if any(type(member) is TensorAxes and (member.rank or _is_mask(member)) for member in item):
            raise NotCovered
        return np.zeros(len(item), int)
    return np.asarray(item)


def _items(index: Any) -> list[Any]:
    # torch takes a short list for a tuple if it holds anything but numbers.
    is_tuple = isinstance(index, tuple) or (
        isinstance(index, list)
        and len(index) < 32
        and any(each is None or each is ... or isinstance(each, _SEQUENCES) for each in index)
    )
    return list(map(_as_array, index if is_tuple else (index,)))


_SEQUENCES = (slice, list, tuple, range, np.ndarray, TensorAxes)


def _select(op: OpAxes, source: CallSource, input: TensorAxes, index: Any) -> Selection:
    items = _items(index)
    axes: list[Any] = []
    origins: list[int | None] = []
    along: list[int] = []
    arrays: list[tuple[int, tuple[Expr | None, ...]]] = []  # where each stands among `axes`, and its own axes
    indices: list[TensorAxes] = []
    axis = 0
    open_slices = source.open_slices(items) if slice in map(type, items) else {}
    for position, item in enumerate(items):
        if item is None:
            axes.append(ONE)
            origins.append(None)
        elif item is ...:
            end = input.rank - sum(map(_axes_taken, items[position:]))
            axes += input.axes[axis:end]
            origins += range(axis, end)
            axis = end
        elif type(item) is slice:
            is_whole = item.start is item.stop is item.step is None
            length = input.axes[axis] if is_whole else slice_length(op, input.axes[axis], item)
            if position in open_slices:
                cut = open_slices[position]
                length = unknown(length.value) if cut is None else length - cut
            axes.append(length)
            origins.append(axis)
            along += () if is_whole else (axis,)
            axis += 1
        elif isinstance(item, bool | np.bool_):
            raise NotCovered  # a bool adds an axis
        else:
            width = _axes_taken(item)
            if _is_mask(item):
                for offset in range(width if type(item) is TensorAxes else 0):
                    op.require_equal((input, axis + offset), (item, offset))
                arrays.append((len(axes), (None,)))
            elif type(item) is TensorAxes and item.rank:
                arrays.append((len(axes), item.axes))
                indices.append(item)
            elif isinstance(item, np.ndarray) and item.ndim:
                arrays.append((len(axes), tuple(unknown(size, computed=True) for size in item.shape)))
            along += range(axis, axis + width)
            axis += width
    axes += input.axes[axis:]
    origins += range(axis, input.rank)
    if not arrays:
        return Selection(axes, origins, along, [], 0)
    picked = op.broadcast(indices) if len(indices) == len(arrays) else _longest([own for _, own in arrays])
    # Indices that stand together are replaced where they stand; otherwise their axes come first.
    at = arrays[0][0] if arrays[0][0] == arrays[-1][0] else 0
    axes[at:at] = picked
    origins[at:at] = [None] * len(picked)
    return Selection(axes, origins, along, indices, at + len(picked))


def _longest(shapes: list[tuple[Expr | None, ...]]) -> tuple[Expr | None, ...]:
    return shapes[0] if len(shapes) == 1 else (None,) * max(map(len, shapes))


@rule(subscripts.getitem)
def getitem(op: OpAxes, source: CallSource, input: TensorAxes, index: WithSizes) -> OutputAxes:
    axes, origins, along, indices, end = _select(op, source, input, index)
    links: list[int | None] = [None] * input.rank
    for position, origin in enumerate(origins):
        if origin is not None:
            links[origin] = position
    input.link(links, along)
    for positions in indices:
        positions.link(range(end - positions.rank, end))
    return tuple(axes)


@rule(subscripts.setitem)
def setitem(op: OpAxes, source: CallSource, input: TensorAxes, index: WithSizes, value: Any) -> OutputAxes:
    axes, origins, along, indices, _ = _select(op, source, input, index)
    for positions in indices:
        positions.link([None] * positions.rank)
    if type(value) is TensorAxes:
        write_into(op, input, tuple(size or unknown(1) for size in axes), origins, value)
        value.along = tuple(axis for axis, link in enumerate(value.links) if link is None or link in along)
    return input.stays_in_place(along)


@rule(subscripts.select)
def remove_axis(op: OpAxes, input: TensorAxes, dim: int) -> OutputAxes:
    axis = input.axis(dim)
    input.link((*range(axis), None, *range(axis, input.rank - 1)), (axis,))
    return replaced(input.axes, axis)


def resize_axis(input: TensorAxes, dim: int, size: Expr | None) -> Axes:
    axis = input.axis(dim)
    return replaced(input.stays_in_place((axis,)), axis, size)


@rule(subscripts.narrow)
def narrow(op: OpAxes, input: TensorAxes, dim: int, length: Expr) -> OutputAxes:
    return resize_axis(input, dim, length)


@rule(shifting.diagonal)
def diagonal(op: OpAxes, input: TensorAxes, offset: Expr, dim1: int, dim2: int) -> OutputAxes:
    first, second = input.axis(dim1), input.axis(dim2)
    kept = [axis for axis in range(input.rank) if axis not in (first, second)]
    links = [kept.index(axis) if axis in kept else len(kept) for axis in range(input.rank)]
    input.link(links, sorted((first, second)))
    rows, columns = input.axes[first], input.axes[second]
    length = minimum(rows, columns - offset) if offset.value >= 0 else minimum(rows + offset, columns)
    return (*(input.axes[axis] for axis in kept), length if length.value >= 0 else unknown(0))


@rule(shifting.linalg_diagonal)
def linalg_diagonal(op: OpAxes, A: TensorAxes, offset: Expr, dim1: int, dim2: int) -> OutputAxes:
    return diagonal(op, A, offset, dim1, dim2)


@rule(shifting.diag_embed)
def diag_embed(op: OpAxes, input: TensorAxes, offset: Expr, dim1: int, dim2: int) -> OutputAxes:
    rank = input.rank + 1
    square = sorted((dim1 % rank, dim2 % rank))
    others = [axis for axis in range(rank) if axis not in square]
    unshifted = dim1 if offset.value > 0 else dim2 if offset.value else square[0]
    input.link((*others, unshifted % rank), input.last(1))
    side = input.axes[-1] + (offset if offset.value >= 0 else -offset)
    if not offset.value and not never_negative(offset):
        side = unknown(side.value)
    return tuple(side if axis in square else input.axes[others.index(axis)] for axis in range(rank))


@rule(shifting.diag)
def diag(op: OpAxes, input: TensorAxes, offset: Expr) -> OutputAxes:
    return (diagonal if input.rank == 2 else diag_embed)(op, input, offset, 0, 1)
