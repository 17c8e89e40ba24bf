"""Axis rules for ops that join tensors, or cut one into several."""

from collections.abc import Iterable, Sequence

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, total, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide, minimum, remainder
from shapetrace.capture.axes.call_source import CallSource
from shapetrace.capture.axes.op_axes import (
    IN_PLACE,
    OpAxes,
    OutputAxes,
    TensorAxes,
    WithSizes,
    better_name,
    replaced,
)
from shapetrace.capture.axes.rules.indexing import remove_axis, slice_length
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import joining
from shapetrace.ops.parameters import NotCovered


def _common(op: OpAxes, tensors: Sequence[TensorAxes], axis: int) -> Expr:
    best = tensors[0].axes[axis]
    for tensor in tensors:
        if tensor.axes[axis] is not best:
            best = better_name(best, op.require_equal((tensors[0], axis), (tensor, axis)))
    return best


def _joined(source: CallSource, sizes: list[Expr], count: int) -> Expr:
    parts = source.list_length(count)
    if parts.is_constant:
        return sizes[0] + sizes[1] if len(sizes) == 2 else total(sizes)
    # The number of parts varies, which only a product can follow.
    if len(sizes) == count and sizes.count(sizes[0]) == count:
        return parts * sizes[0]
    return unknown(sum(size.value for size in sizes), computed=True)


@rule(joining.cat)
def cat(op: OpAxes, source: CallSource, tensors: Sequence[TensorAxes], dim: int) -> OutputAxes:
    rank = max([tensor.rank for tensor in tensors])
    # An empty vector may be joined to anything, and adds nothing.
    parts = [tensor for tensor in tensors if tensor.rank == rank]
    axis = parts[0].axis(dim)
    sizes = [part.stays_in_place((axis,))[axis] for part in parts]
    others = [_common(op, parts, other) for other in range(rank) if other != axis]
    joined = _joined(source, sizes, len(tensors))
    if len(parts) == len(tensors):
        joined = source.total_over_rounds(sizes, joined, axis)
    return (*others[:axis], joined, *others[axis:])


@rule(joining.cat_widened)
def cat_widened(op: OpAxes, source: CallSource, tensors: Sequence[TensorAxes]) -> OutputAxes:
    """As `cat`, of tensors that have first gained axes of size 1."""
    rank = {"hstack": 1, "dstack": 3}.get(op.name, 2)
    leading = [0 if op.name == "column_stack" else max(min(rank, 2) - each.rank, 0) for each in tensors]
    widened = [
        TensorAxes(each.tensor, (ONE,) * new + each.axes + (ONE,) * (rank - new - each.rank), each.position)
        for each, new in zip(tensors, leading)
    ]
    axis = {"hstack": int(widened[0].rank > 1), "dstack": 2, "column_stack": 1}.get(op.name, 0)
    if not op.output_shapes and any(each.rank < rank for each in tensors):
        raise NotCovered  # a clash would count the axes of a widened tensor
    axes = cat(op, source, widened, axis)
    for each, wide, new in zip(tensors, widened, leading):
        own = range(new, new + each.rank)
        each.link([wide.links[at] for at in own], [at - new for at in wide.along if at in own])
    return axes


@rule(joining.stack)
def stack(op: OpAxes, source: CallSource, tensors: Sequence[TensorAxes], dim: int) -> OutputAxes:
    rank = tensors[0].rank
    axis = int(dim) % (rank + 1)
    links = IN_PLACE[rank + 1][:axis] + IN_PLACE[rank + 1][axis + 1 :]
    for tensor in tensors:
        tensor.links = links
    axes = [_common(op, tensors, other) for other in range(rank)]
    return (*axes[:axis], source.list_length(len(tensors)), *axes[axis:])


@rule(joining.unbind)
def unbind(op: OpAxes, source: CallSource, input: TensorAxes, dim: int) -> OutputAxes:
    source.returns_pieces(input.axes[input.axis(dim)])
    return remove_axis(op, input, dim)


def _pieces(input: TensorAxes, axis: int, sizes: Iterable[Expr]) -> list[Axes]:
    axes = input.stays_in_place((axis,))
    return [replaced(axes, axis, size) for size in sizes]


@rule(joining.split)
def split(op: OpAxes, source: CallSource, input: TensorAxes, split_size: WithSizes, dim: int) -> OutputAxes:
    axis = input.axis(dim)
    if isinstance(split_size, list | tuple):
        # Their sum proves nothing: the list may be longer at other sizes.
        return _pieces(input, axis, op.sizes(split_size))
    length, size = input.axes[axis], op.size(split_size)
    if not length.value:
        raise NotCovered
    source.returns_pieces(unknown(len(op.output_shapes)) if length.has_unknown else ceil_divide(length, size))
    return _pieces(input, axis, _equal_parts(op, source, length, axis, size))


def _equal_parts(op: OpAxes, source: CallSource, length: Expr, axis: int, size: Expr) -> list[Expr]:
    """Only the last part may be short, but at other sizes any of them may be the last."""
    before = len(op.output_shapes) - 1
    if source.is_unpacked() or ceil_divide(length, size).is_constant:
        return [size] * before + [minimum(size, length - size * before)]
    if remainder(length, size) is ZERO:
        return [size] * (before + 1)
    return [minimum(size, length), *(unknown(shape[axis]) for shape in op.output_shapes[1:])]


@rule(joining.chunk)
def chunk(op: OpAxes, source: CallSource, input: TensorAxes, chunks: Expr, dim: int) -> OutputAxes:
    axis, count = input.axis(dim), len(op.output_shapes)
    length = input.axes[axis]
    size = ceil_divide(length, chunks)
    source.returns_pieces(chunks if chunks.value == count else unknown(count))
    if chunks.is_constant and chunks.value == count:
        return _pieces(input, axis, [size] * (count - 1) + [length - size * (count - 1)])
    if not length.value:
        raise NotCovered
    return _pieces(input, axis, [size, *_equal_parts(op, source, length, axis, size)[1:]])


@rule(joining.tensor_split)
def tensor_split(op: OpAxes, input: TensorAxes, sections: WithSizes, dim: int) -> OutputAxes:
    axis = input.axis(dim)
    length = input.axes[axis]
    if isinstance(sections, list | tuple):
        bounds = zip([None, *sections], [*sections, None])
        return _pieces(input, axis, [slice_length(op, length, slice(*pair)) for pair in bounds])
    if type(sections) is TensorAxes:
        return _pieces(input, axis, [unknown(shape[axis], computed=True) for shape in op.output_shapes])
    count = op.size(sections)
    return _pieces(input, axis, [ceil_divide(length - number, count) for number in range(count.value)])


@rule(joining.split_fixed_axis)
def split_fixed_axis(op: OpAxes, input: TensorAxes, sections: WithSizes) -> OutputAxes:
    return tensor_split(
        op, input, sections, {"hsplit": int(input.rank > 1), "vsplit": 0, "dsplit": 2}[op.name]
    )
