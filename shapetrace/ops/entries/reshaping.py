"""Ops that reorder, regroup or repeat axes, and compute nothing."""

from collections.abc import Sequence
from math import prod
from typing import Annotated

from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    Position,
    Shape,
    apply,
    bounds,
    choose,
    equal,
    ravel,
    total,
    unravel,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import conjugate
from shapetrace.ops.parameters import (
    Axis,
    AxisList,
    Data,
    Ints,
    Kind,
    NewAxis,
    NotCovered,
    Size,
    Template,
    axis_in,
)
from shapetrace.ops.registry import Trait, op, ranked


def _reordered(y: Result, input: Operand, order: Sequence[int]) -> CellExpr:
    """`order` lists, for each axis of the result, the operand's axis that it was."""
    cell = input[[y.position[order.index(axis)] for axis in range(input.rank)]]
    return conjugate(cell, y.dtype) if y.name in ("H", "mH", "adjoint") else cell


@op("permute")
def permute(y: Result, input: Operand, *dims: Axis) -> CellExpr:
    return _reordered(y, input, dims)


@op(
    "permute",
    "transpose swapaxes swapdims",
    wording="permute",
    unordered=("dim0", "dim1"),
    aliases={"axis0": "dim0", "axis1": "dim1"},
)
def transpose(y: Result, input: Operand, dim0: Axis, dim1: Axis) -> CellExpr:
    return _reordered(y, input, [{dim0: dim1, dim1: dim0}.get(axis, axis) for axis in range(input.rank)])


@op("permute", "adjoint", wording="permute")
@op("permute", "mT mH", Trait.PROPERTY, wording="permute")
def transpose_matrices(y: Result, input: Operand) -> CellExpr:
    return transpose(y, input, input.rank - 2, input.rank - 1)


@op("permute", "t", wording="permute")
@op("permute", "T H", Trait.PROPERTY, wording="permute")
def reverse_axes(y: Result, input: Operand) -> CellExpr:
    return _reordered(y, input, range(input.rank)[::-1])


@op("permute", "movedim moveaxis", wording="permute")
def movedim(y: Result, input: Operand, source: AxisList, destination: AxisList) -> CellExpr:
    order = [axis for axis in range(input.rank) if axis not in source]
    for target, axis in sorted(zip(destination, source)):
        order.insert(target, axis)
    return _reordered(y, input, order)


def regrouped(position: Sequence[CellExpr], after: Shape, before: Shape) -> Position:
    """A reshape's source cell. Each stretch of axes that turn into one another is worked out alone."""
    source: list[CellExpr] = []
    new = 0
    while (old := len(source)) < len(before):
        is_unit = after[new : new + 1] == (1,)
        if before[old] == 1 or is_unit:
            source += [position[new] if is_unit else 0] * (before[old] == 1)
            new += is_unit
            continue
        old_end, new_end = old + 1, new + 1
        while gap := prod(before[old:old_end]) - prod(after[new:new_end]):
            old_end, new_end = old_end + (gap < 0), new_end + (gap > 0)
        source += unravel(ravel(position[new:new_end], after[new:new_end]), before[old:old_end])
        new = new_end
    return tuple(source)


@op("reshape", "view reshape ravel", aliases={"shape": "size"})
def reshape(y: Result, input: Operand, *size: Size) -> CellExpr:
    if input.dtype != y.dtype:
        raise NotCovered  # `view(dtype)` reads the bits as another type
    return input[regrouped(y.position, y.shape, input.shape)]


@op("reshape", "view_as reshape_as", wording="reshape")
def reshape_as(y: Result, input: Operand, other: Template) -> CellExpr:
    return reshape(y, input)


@op("reshape", ranked("atleast_"), Trait.PAIRWISE, wording="reshape")
def at_least(y: Result, *tensors: Operand) -> CellExpr:
    return reshape(y, tensors[y.number])


AnyAxis = Annotated[int, Kind(lambda dim, context: axis_in(dim, max(context.rank, 1)), is_compared=False)]
"""An axis that a scalar may be given too, and of which the result's shape says all."""


@op("reshape", wording="reshape")
def flatten(y: Result, input: Operand, start_dim: AnyAxis = 0, end_dim: AnyAxis = -1) -> CellExpr:
    return input[y.moved(start_dim, *unravel(y.position[start_dim], input.shape[start_dim : end_dim + 1]))]


@op("reshape", wording="reshape")
def unflatten(y: Result, input: Operand, dim: AnyAxis, sizes: Size) -> CellExpr:
    end = dim + len(y.shape) - input.rank + 1
    return input[*y.position[:dim], ravel(y.position[dim:end], y.shape[dim:end]), *y.position[end:]]


@op("reshape", wording="reshape")
def squeeze(y: Result, input: Operand, *dim: AnyAxis) -> CellExpr:
    if len(y.shape) == input.rank:
        return input[y.position]
    dropped = [axis for axis, size in enumerate(input.shape) if size == 1 and (axis in dim or not dim)]
    return input[y.unreduced(input.rank, dropped)]


@op("reshape", wording="reshape")
def unsqueeze(y: Result, input: Operand, dim: NewAxis) -> CellExpr:
    return input[y.moved(dim)]


@op("reshape")
def resize(input: Operand, *size: Size) -> None:
    """It keeps the bytes in the order that they lie in memory, which is not recorded."""


@op("reshape", aliases={"the_template": "other", "tensor": "other"})
def resize_as(input: Operand, other: Template) -> None: ...


@op("unfold", traits=Trait.READS_STRIDES)
def as_strided(
    y: Result, input: Operand, size: Size, stride: Ints, storage_offset: int | None = None, *,
    input_stride: Ints | None = None,
) -> CellExpr:  # fmt: skip
    if input_stride is None or storage_offset is not None:
        raise NotCovered
    order = sorted(range(input.rank), key=lambda axis: -input_stride[axis])
    shape = [input.shape[axis] for axis in order]
    is_dense = all(
        size == 1 or input_stride[order[n]] == prod(shape[n + 1 :]) for n, size in enumerate(shape)
    )
    offset = sum(index * step for index, step in zip(y.position, stride))
    if not is_dense or (bounds(offset) or (0, 0))[1] >= prod(shape):
        raise NotCovered  # it may reach memory that is not the operand's
    source = unravel(offset, shape)
    return input[[source[order.index(axis)] for axis in range(input.rank)]]


@op("reshape")
def view_as_real(y: Result, input: Operand) -> CellExpr:
    *position, part = y.position
    return choose(equal(part, 0), apply("real", input[position]), apply("imag", input[position]))


@op("reshape")
def view_as_complex(y: Result, input: Operand) -> CellExpr:
    return input[*y.position, 0] + apply("multiply", input[*y.position, 1], 1j)


@op("reshape")
def pixel_shuffle(y: Result, input: Operand, upscale_factor: int) -> CellExpr:
    *batch, channel, row, column = y.position
    r = upscale_factor
    return input[*batch, (channel * r + row % r) * r + column % r, row // r, column // r]


@op("reshape")
def pixel_unshuffle(y: Result, input: Operand, downscale_factor: int) -> CellExpr:
    *batch, channel, row, column = y.position
    r = downscale_factor
    return input[*batch, channel // (r * r), row * r + channel // r % r, column * r + channel % r]


@op("reshape", "channel_shuffle native_channel_shuffle")
def channel_shuffle(y: Result, input: Operand, groups: int) -> CellExpr:
    channel = y.position[1]
    return input[y.moved(1, channel % groups * (y.shape[1] // groups) + channel // groups)]


@op("repeat", "expand broadcast_to", wording="repeat")
def expand(y: Result, input: Operand, *size: Size, implicit: Size = False) -> CellExpr:
    return input.broadcast(y.position)


@op("repeat", wording="repeat")
def expand_as(y: Result, input: Operand, other: Template) -> CellExpr:
    return input.broadcast(y.position)


@op("repeat", traits=Trait.PAIRWISE)
def broadcast_tensors(y: Result, *tensors: Operand) -> CellExpr:
    return tensors[y.number].broadcast(y.position)


@op("repeat", traits=Trait.PAIRWISE)
def meshgrid(y: Result, *tensors: Operand, indexing: str = "ij") -> CellExpr:
    is_swapped = indexing == "xy" and y.number < 2 <= len(tensors)
    return tensors[y.number].broadcast(y.at([1 - y.number if is_swapped else y.number]))


@op("repeat", "repeat tile", aliases={"dims": "repeats"})
def repeat(y: Result, input: Operand, *repeats: Size) -> CellExpr:
    own = zip(y.position[len(y.position) - input.rank :], input.shape)
    return input[[index if index.size == size else index % size for index, size in own]]


def _repeated(repeats: Operand, count: int, position: CellExpr) -> CellExpr:
    """Which of `count` elements stands at a position: as many as have ended by then."""
    element, earlier = Index(count), Index(count)
    return total([element], total([earlier], repeats.broadcast([earlier]), earlier <= element) <= position)


@op("repeat", wording="repeat", sized_by="repeats")
def repeat_interleave(
    y: Result, input: Operand, repeats: Data, dim: Axis | None = None, *, output_size: Size = None
) -> CellExpr:
    shape = input.shape if dim is None else input.shape[dim : dim + 1]
    index = y.position[dim or 0]
    source = _repeated(repeats, prod(shape), index) if isinstance(repeats, Operand) else index // repeats
    return input[y.moved(dim or 0, *unravel(source, shape))]


@op("repeat", "repeat_interleave", sized_by="repeats")
def repeat_positions(y: Result, repeats: Operand, *, output_size: Size = None) -> CellExpr:
    return _repeated(repeats, repeats.shape[0], y.position[0])
