"""Ops that join tensors, or cut one into several."""

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, total, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide, minimum, remainder
from shapetrace.capture.axes.rules.indexing import remove_axis, slice_length
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import SAME, Result, Step, better, replaced


def _common(step: Step, places: list[int], axis: int) -> Expr:
    best = step.inputs[places[0]][axis]
    for place in places:
        if step.inputs[place][axis] is not best:
            best = better(best, step.agree((places[0], axis), (place, axis)))
    return best


def _joined(step: Step, sizes: list[Expr], count: int) -> Expr:
    parts = step.count(count)
    if parts.is_constant:
        return total(sizes)
    # The number of parts varies, which only a product can follow.
    if len(sizes) == count and sizes.count(sizes[0]) == count:
        return parts * sizes[0]
    return unknown(sum(size.value for size in sizes), computed=True)


@rule("cat", "cat concat concatenate hstack vstack row_stack dstack column_stack")
def cat(step: Step) -> Result:
    count = len(step.arg(0, "tensors"))
    rank = max(map(len, step.inputs[:count]))
    if step.name.endswith("stack"):
        axis = {"hstack": min(1, rank - 1), "dstack": 2, "column_stack": 1}.get(step.name, 0)
        if rank == 1 and step.name != "hstack" and axis < 2:
            return _stack(step, axis)
    else:
        axis = step.dim(1, 0) % rank
    # An empty vector may be joined to anything, and adds nothing.
    places = [place for place in range(count) if len(step.inputs[place]) == rank]
    for place in places:
        step.keep((axis,), place)
    others = [_common(step, places, other) for other in range(rank) if other != axis]
    joined = _joined(step, [step.inputs[place][axis] for place in places], count)
    if len(places) == count:
        joined = step.joined_up(axis, joined)
    return (*others[:axis], joined, *others[axis:])


@rule("stack", "stack")
def stack(step: Step) -> Result:
    return _stack(step, step.dim(1, 0) % (len(step.inputs[0]) + 1))


def _stack(step: Step, axis: int) -> Axes:
    places = list(range(len(step.arg(0, "tensors"))))
    rank = len(step.inputs[0])
    step.links[: len(places)] = [SAME[rank + 1][:axis] + SAME[rank + 1][axis + 1 :]] * len(places)
    axes = [_common(step, places, other) for other in range(rank)]
    return (*axes[:axis], step.count(len(places)), *axes[axis:])


@rule("split", "unbind iter")
def unbind(step: Step) -> Result:
    step.cut_into(step.inputs[0][step.dim(1, 0)])
    return remove_axis(step, step.dim(1, 0))


def _pieces(step: Step, axis: int, sizes: list[Expr]) -> list[Axes]:
    axes = step.keep((axis,))
    return [replaced(axes, axis, size) for size in sizes]


@rule("split", "split split_with_sizes unsafe_split")
def split(step: Step) -> Result:
    axis = step.dim(2, 0) % len(step.inputs[0])
    length = step.inputs[0][axis]
    names = ("split_size_or_sections", "split_size", "split_sizes")
    given = step.args[1] if len(step.args) > 1 else next(step.kwargs[n] for n in names if n in step.kwargs)
    if isinstance(given, list | tuple):
        # Their sum proves nothing: the list may be longer at other sizes.
        return _pieces(step, axis, list(step.each(given)))
    size = step.size(given)
    step.cut_into(unknown(len(step.shapes)) if length.has_unknown else ceil_divide(length, size))
    return _pieces(step, axis, _equal_parts(step, axis, size))


def _equal_parts(step: Step, axis: int, size: Expr) -> list[Expr]:
    """Only the last part may be short, but at other sizes any of them may be the last."""
    length, before = step.inputs[0][axis], len(step.shapes) - 1
    if ceil_divide(length, size).is_constant or step.is_unpacked():
        return [size] * before + [minimum(size, length - size * before)]
    if remainder(length, size) is ZERO:
        return [size] * (before + 1)
    return [minimum(size, length), *(unknown(shape[axis]) for shape in step.shapes[1:])]


@rule("split", "chunk unsafe_chunk")
def chunk(step: Step) -> Result:
    axis = step.dim(2, 0) % len(step.inputs[0])
    length, chunks = step.inputs[0][axis], step.number(1, "chunks")
    size, before = ceil_divide(length, chunks), len(step.shapes) - 1
    rest = length - size * before
    step.cut_into(chunks if chunks.value == len(step.shapes) else unknown(len(step.shapes)))
    if chunks.is_constant and chunks.value == len(step.shapes):
        return _pieces(step, axis, [size] * before + [rest])
    return _pieces(step, axis, [size, *_equal_parts(step, axis, size)[1:]])


@rule("split", "tensor_split hsplit vsplit dsplit")
def tensor_split(step: Step) -> Result:
    rank = len(step.inputs[0])
    axis = {"hsplit": min(1, rank - 1), "vsplit": 0, "dsplit": 2}.get(step.name, step.dim(2, 0) % rank)
    length = step.inputs[0][axis]
    given = step.arg(1, "sections", step.kwargs.get("indices"))
    if isinstance(given, list | tuple):
        bounds = zip([None, *given], [*given, None])
        return _pieces(step, axis, [slice_length(step, length, slice(*pair)) for pair in bounds])
    if isinstance(given, torch.Tensor):
        return _pieces(step, axis, [unknown(shape[axis], computed=True) for shape in step.shapes])
    sections = step.size(given)
    return _pieces(step, axis, [ceil_divide(length - place, sections) for place in range(len(step.shapes))])


@rule("repeat", "meshgrid")
def meshgrid(step: Step) -> Result:
    order = list(range(len(step.inputs)))
    if step.kwargs.get("indexing") == "xy":
        order[:2] = order[1::-1]
    for position, place in enumerate(order):
        step.link(place, [position] * len(step.inputs[place]))
    return tuple(step.inputs[place][0] if step.inputs[place] else ONE for place in order)
