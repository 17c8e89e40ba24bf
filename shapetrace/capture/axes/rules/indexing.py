"""Ops that pick, or write, some of a tensor's elements."""

from typing import Any, NamedTuple

import numpy as np
import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, product, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide, minimum, never_negative
from shapetrace.capture.axes.rules.elementwise import write_into
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import Result, Step, axes_from, replaced


def _at_most(count: Expr, size: Expr) -> Expr:
    return ONE if count is ONE and size.value else minimum(count, size)


def _bound(step: Step, value: Any) -> Expr:
    bound = step.size(value)
    # A bound that is 0 and may fall, as in `x[-k:]` or `x[L-k:]`, would suddenly count from the end.
    return bound if bound.value or never_negative(bound) else unknown(0)


def slice_length(step: Step, size: Expr, part: slice) -> Expr:
    """A slice that has elements is taken to have some at any sizes, which leaves two ways to be clamped."""
    start, stop = ZERO, size
    if part.start is not None:
        start = _bound(step, part.start)
        if start.value < 0:
            start = size - _at_most(-start, size)
    if part.stop is not None:
        stop = _bound(step, part.stop)
        if stop - start is ONE and 0 < stop.value <= size.value:
            return ONE
        stop = size + stop if stop.value < 0 else _at_most(stop, size)
    length = stop if start is ZERO else stop - start
    if length.value < 0:
        return unknown(0)
    return length if part.step is None else ceil_divide(length, step.size(part.step))


class Selection(NamedTuple):
    axes: list[Expr]
    sources: list[int | None]  # per axis of the selection, the indexed tensor's axis that it is a slice of
    along: list[int]
    arrays: list[int]  # the operands that are indices
    arrays_end: int  # where their broadcast axes end


def _is_mask(item: Any) -> bool:
    if isinstance(item, torch.Tensor):
        return item.dtype in (torch.bool, torch.uint8)
    return isinstance(item, np.ndarray) and item.dtype == bool


def _as_array(item: Any) -> Any:
    if isinstance(item, list | tuple | range):
        if any(isinstance(member, torch.Tensor) for member in item):
            return np.zeros((len(item), *item[0].shape) if isinstance(item[0], torch.Tensor) else len(item))
        return np.asarray(item)
    return item


def select(step: Step, index: Any) -> Selection:
    """Index the first operand as `tensor[index]` does."""
    source = step.inputs[0]
    items = [_as_array(item) for item in (index if isinstance(index, tuple) else (index,))]
    used = sum(item.ndim if _is_mask(item) else item is not None and item is not ... for item in items)
    axes: list[Expr] = []
    sources: list[int | None] = []
    along: list[int] = []
    arrays: list[tuple[int, Axes]] = []  # where each stands among `axes`, and its own axes
    places: list[int] = []
    axis = place = 0
    open_slices = step.open_slices(items) if slice in map(type, items) else {}
    for position, item in enumerate(items):
        if item is None:
            axes.append(ONE)
            sources.append(None)
        elif item is ...:
            span = range(axis, axis + len(source) - used)
            axes += source[span.start : span.stop]
            sources += span
            axis = span.stop
        elif type(item) is slice:
            whole = item.start is item.stop is item.step is None
            length = source[axis] if whole else slice_length(step, source[axis], item)
            if position in open_slices:
                cut = open_slices[position]
                length = unknown(length.value) if cut is None else length - cut
            axes.append(length)
            sources.append(axis)
            along += () if whole else (axis,)
            place += sum(isinstance(bound, torch.Tensor) for bound in (item.start, item.stop, item.step))
            axis += 1
        elif isinstance(item, bool):
            raise LookupError("a bool adds an axis")
        else:
            place += isinstance(item, torch.Tensor)
            width = item.ndim if _is_mask(item) else 1
            if _is_mask(item):
                for offset in range(width if isinstance(item, torch.Tensor) else 0):
                    step.agree((0, axis + offset), (place, offset))
                arrays.append((len(axes), (None,)))  # type: ignore[arg-type]
            elif isinstance(item, torch.Tensor) and item.ndim:
                arrays.append((len(axes), step.inputs[place]))
                places.append(place)
            elif isinstance(item, np.ndarray) and item.ndim:
                arrays.append((len(axes), tuple(unknown(size, computed=True) for size in item.shape)))
            along += range(axis, axis + width)
            axis += width
    axes += source[axis:]
    sources += range(axis, len(source))
    if not arrays:
        return Selection(axes, sources, along, [], 0)
    picked = step.broadcast(places) if len(places) == len(arrays) else _longest(arrays)
    # Indices that stand together are replaced where they stand; otherwise their axes come first.
    at = arrays[0][0] if arrays[0][0] == arrays[-1][0] else 0
    axes[at:at] = picked
    sources[at:at] = [None] * len(picked)
    return Selection(axes, sources, along, places, at + len(picked))


def _longest(arrays: list[tuple[int, Axes]]) -> Axes:
    return arrays[0][1] if len(arrays) == 1 else (None,) * max(len(axes) for _, axes in arrays)  # type: ignore[return-value]


@rule("index", "getitem")
def getitem(step: Step) -> Result:
    axes, sources, along, arrays, end = select(step, step.args[1])
    links: list[int | None] = [None] * len(step.inputs[0])
    for position, source in enumerate(sources):
        if source is not None:
            links[source] = position
    step.link(0, links, along)
    for place in arrays:
        step.link(place, range(end - len(step.inputs[place]), end))
    return tuple(axes)


@rule("assign", "setitem")
def setitem(step: Step) -> Result:
    axes, sources, along, arrays, _ = select(step, step.args[1])
    for place in arrays:
        step.links[place] = None
    target = step.keep(along)
    if isinstance(step.args[2], torch.Tensor):
        value = len(step.inputs) - 1
        region = tuple(size or unknown(1) for size in axes)
        write_into(step, region, value, [None if source is None else (0, source) for source in sources])
        links = step.links[value] or ()
        step.along[value] = tuple(axis for axis, link in enumerate(links) if link is None or link in along)
    return target


@rule("index", "select")
def select_one(step: Step) -> Result:
    return remove_axis(step, step.dim(1))


def remove_axis(step: Step, dim: int) -> Axes:
    axes = step.inputs[0]
    axis = dim % len(axes)
    step.link(0, (*range(axis), None, *range(axis, len(axes) - 1)), (axis,))
    return replaced(axes, axis)


def _resize(step: Step, dim: int, size: Expr | None) -> Axes:
    axis = dim % len(step.inputs[0])
    return replaced(step.keep((axis,)), axis, size)


@rule("index", "narrow")
def narrow(step: Step) -> Result:
    return _resize(step, step.dim(1), step.number(3, "length"))


@rule("gather", "index_select")
def index_select(step: Step) -> Result:
    index = step.inputs[1]
    step.link(1, [step.dim(1) % len(step.inputs[0])] * len(index))
    return _resize(step, step.dim(1), index[0] if index else ONE)


@rule("gather", "gather")
def gather(step: Step) -> Result:
    # The index may be smaller than the source on any axis, so the two prove nothing about each other.
    step.keep(axes_from(step.dim(1), len(step.inputs[0])))
    return step.keep(place=step.need(2, "index"))


@rule("gather", "take_along_dim")
def take_along_dim(step: Step) -> Result:
    source, index = step.inputs[:2]
    if step.dim(2) is None:
        step.link(0, [0] * len(source), range(len(source)))
        return (product(index),)
    axis = step.dim(2) % len(source)
    step.keep((axis,))
    step.keep(place=1)
    return tuple(index[at] if at == axis else step.meet([(0, at), (1, at)]) for at in range(len(source)))


@rule("gather", "take", by_axes=True)
def take(step: Step) -> Result:
    step.consume()
    return step.keep(place=1)


@rule("gather", "masked_select unique unique_consecutive bincount histc")
def by_data(step: Step) -> Result:
    axes = step.inputs[0]
    dim = step.kwargs.get("dim")
    if dim is not None:
        return [_resize(step, dim, None)]
    step.consume()
    count = unknown(step.shapes[0][0], computed=True)
    inverse = step.kwargs.get("return_inverse", False)
    return [axes if inverse and position == 1 else (count,) for position in range(len(step.shapes))]


@rule("other", "nonzero argwhere")
def nonzero(step: Step) -> Result:
    rank = len(step.inputs[0])
    step.consume()
    count = unknown(step.shapes[0][0], computed=True)
    return (count,) if len(step.shapes[0]) == 1 else (count, ONE * rank)


@rule("scatter", "scatter scatter_add scatter_reduce index_add index_copy index_fill index_reduce")
def scatter(step: Step) -> Result:
    rank = len(step.inputs[0])
    along = axes_from(step.dim(1), rank)
    for place, axes in enumerate(step.inputs):
        if len(axes) == rank:
            step.keep(along, place)
    if step.name.startswith("index") and len(step.inputs) > 2 and len(step.inputs[2]) == rank:
        for axis in range(rank):
            if axis not in along:
                step.agree((0, axis), (2, axis))
            elif step.inputs[1]:
                step.agree((2, axis), (1, 0))
    return step.inputs[0]


@rule("scatter", "index_put masked_scatter put slice_scatter select_scatter diagonal_scatter")
def put(step: Step) -> Result:
    return step.keep(range(len(step.inputs[0])))


@rule("topk", "topk")
def topk(step: Step) -> Result:
    return _resize(step, step.dim(2, -1), step.number(1, "k"))


@rule("other", "multinomial")
def multinomial(step: Step) -> Result:
    return _resize(step, -1, step.number(1, "num_samples"))


@rule("embedding", "embedding")
def embedding(step: Step) -> Result:
    # `torch.embedding` takes the table first, and `F.embedding` the indices.
    table = 0 if step.operands[0].is_floating_point() else 1
    indices = step.keep(place=1 - table)
    step.link(table, (None, len(indices)), (0,))
    return (*indices, step.inputs[table][1])


@rule("embedding", "embedding_bag")
def embedding_bag(step: Step) -> Result:
    indices, table, offsets = step.inputs[0], step.need(1, "weight"), step.place(2, "offsets")
    step.link(table, (None, 1), (0,))
    if offsets is None:
        step.link(0, (0, None), (1,))
        return indices[0], step.inputs[table][1]
    step.link(0, (None,), (0,))
    return step.inputs[offsets][0] - bool(step.kwargs.get("include_last_offset")), step.inputs[table][1]


@rule("embedding", "one_hot")
def one_hot(step: Step) -> Result:
    classes = step.arg(1, "num_classes", -1)
    return (*step.keep(), None if classes == -1 else step.size(classes))
