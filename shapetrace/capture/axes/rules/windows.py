"""Axis rules for ops that slide a window along axes, pad them, or resample them."""

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, new_memo, product
from shapetrace.capture.axes.algebra.rounding import ceil_divide, floor_divide, minimum
from shapetrace.capture.axes.op_axes import (
    IN_PLACE,
    OUTPUT,
    OpAxes,
    OutputAxes,
    Sizes,
    TensorAxes,
    WithSizes,
    replaced,
)
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.reshaping import exact_quotient
from shapetrace.ops.entries import convolutions, pools, resampling, shifting
from shapetrace.ops.parameters import as_tuple

_window_counts: dict[tuple[Expr, ...], Expr] = new_memo()


def window_count(
    length: Expr, kernel: Expr, stride: Expr, padding: Expr = ZERO, dilation: Expr = ONE
) -> Expr:
    """How many places a window has along an axis."""
    key = length, kernel, stride, padding, dilation
    if key not in _window_counts:
        gained = padding * 2 - dilation * (kernel - 1)  # usually a constant, and often 0
        padded = length if gained is ZERO else length + gained
        _window_counts[key] = padded if stride is ONE else floor_divide(padded - 1, stride) + 1
    return _window_counts[key]


def _window_count_rounded_up(length: Expr, kernel: Expr, stride: Expr, padding: Expr, dilation: Expr) -> Expr:
    # The last window may overhang, but must start before the padding on the right.
    return minimum(
        window_count(length + stride - 1, kernel, stride, padding, dilation),
        ceil_divide(length + padding, stride),
    )


def _per_axis(count: int, *options: Axes) -> list[Axes]:
    """A stride, padding or the like is given once for all of `count` axes, or once for each."""
    return [sizes * count if len(sizes) == 1 else sizes for sizes in options]


def _convolve(
    op: OpAxes,
    input: TensorAxes,
    weight: TensorAxes,
    bias: TensorAxes | None,
    groups: Expr,
    is_transposed: bool,
) -> Axes:
    """Says all but the lengths. Returns the output's axes up to its channels."""
    filters, rank = weight.axes, input.rank
    channel = rank - weight.rank + 1
    inward, outward = (0, 1) if is_transposed else (1, 0)
    if is_transposed or groups is ONE:
        op.require_equal((input, channel), (weight, inward))
    elif input.axes[channel].value != filters[1].value * groups.value:
        op.report_clash((input, channel), (weight, 1))
    elif not groups.is_constant or not filters[1].has_unknown:
        op.equate(input.axes[channel], filters[1] * groups)
    input.link((*IN_PLACE[channel], None, *IN_PLACE[rank][channel + 1 :]), range(channel, rank))
    mixed = (0, 1) if is_transposed and groups.value != 1 else (inward,)
    weight.link(replaced((None,) * weight.rank, outward, channel), (*mixed, *range(2, weight.rank)))  # type: ignore[arg-type]
    channels = filters[1] * groups if is_transposed else filters[0]
    if bias:
        bias.links = (channel,)
        op.equate(channels, bias.axes[0])
    op.count_multiply_adds((input if is_transposed else OUTPUT, range(rank)), (weight, range(1, weight.rank)))
    return (*input.axes[:channel], channels)


@rule(convolutions.conv)
def conv(
    op: OpAxes, input: TensorAxes, weight: TensorAxes, bias: TensorAxes | None, stride: Sizes,
    padding: WithSizes, dilation: Sizes, groups: Expr,
) -> OutputAxes:  # fmt: skip
    leading, kernel = _convolve(op, input, weight, bias, groups, is_transposed=False), weight.axes[2:]
    lengths = input.axes[len(leading) :]
    if padding == "same":
        return leading + lengths
    options = _per_axis(len(kernel), stride, op.sizes(0 if padding == "valid" else padding), dilation)
    return (*leading, *map(window_count, lengths, kernel, *options))


@rule(convolutions.conv_transpose)
def conv_transpose(
    op: OpAxes, input: TensorAxes, weight: TensorAxes, bias: TensorAxes | None, stride: Sizes, padding: Sizes,
    output_padding: Sizes, groups: Expr, dilation: Sizes,
) -> OutputAxes:  # fmt: skip
    leading, kernel = _convolve(op, input, weight, bias, groups, is_transposed=True), weight.axes[2:]
    options = _per_axis(len(kernel), stride, padding, dilation, output_padding)
    return (*leading, *map(_covered_length, input.axes[len(leading) :], kernel, *options))


def _covered_length(
    count: Expr, kernel: Expr, stride: Expr, padding: Expr, dilation: Expr = ONE, extra: Expr = ZERO
) -> Expr:
    """The length of an axis along which a window has `count` places."""
    return (count - 1) * stride - padding * 2 + dilation * (kernel - 1) + extra + 1


def _split_off_last(input: TensorAxes, count: int) -> tuple[Axes, Axes]:
    """The axes that the op leaves alone, and the last `count`, which it works along."""
    axes = input.stays_in_place(input.last(count))
    return axes[: input.rank - count], axes[input.rank - count :]


def _pooled_axes(op: OpAxes) -> int:
    return int(op.name.removesuffix("_with_indices")[-2])


@rule(pools.average, pools.max_pool, pools.lp_pool)
def pool(
    op: OpAxes, input: TensorAxes, kernel_size: Sizes, stride: Sizes, ceil_mode: bool,
    padding: Sizes = (ZERO,), dilation: Sizes = (ONE,),
) -> OutputAxes:  # fmt: skip
    kept, lengths = _split_off_last(input, _pooled_axes(op))
    options = _per_axis(len(lengths), kernel_size, stride or kernel_size, padding, dilation)
    return (*kept, *map(_window_count_rounded_up if ceil_mode else window_count, lengths, *options))


@rule(pools.adaptive_average, pools.adaptive_max_pool)
def adaptive_pool(op: OpAxes, input: TensorAxes, output_size: WithSizes) -> OutputAxes:
    kept, lengths = _split_off_last(input, _pooled_axes(op))
    [sizes] = _per_axis(len(lengths), as_tuple(output_size))
    return (*kept, *(old if new is None else op.size(new) for old, new in zip(lengths, sizes)))


@rule(pools.max_unpool)
def unpool(
    op: OpAxes,
    input: TensorAxes,
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    output_size: Sizes | None,
) -> OutputAxes:
    kept, lengths = _split_off_last(input, _pooled_axes(op))
    if output_size:
        return kept + output_size[-len(lengths) :]
    options = _per_axis(len(lengths), kernel_size, stride or kernel_size, padding)
    return (*kept, *map(_covered_length, lengths, *options))


@rule(shifting.constant_pad)
def pad_by(op: OpAxes, input: TensorAxes, amounts: Sizes) -> OutputAxes:
    axes, along = list(input.axes), []
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        if before is not ZERO or after is not ZERO:
            axes[-back] += before + after
            along.append(input.rank - back)
    input.stays_in_place(sorted(along))
    return tuple(axes)


@rule(shifting.pad)
def pad(op: OpAxes, input: TensorAxes, pad: Sizes) -> OutputAxes:
    return pad_by(op, input, pad)


@rule(resampling.interpolate)
def interpolate(op: OpAxes, input: TensorAxes, size: Sizes | None, scale_factor: WithSizes) -> OutputAxes:
    kept, lengths = _split_off_last(input, input.rank - 2)
    if size:
        return kept + _per_axis(len(lengths), size)[0]
    [factors] = _per_axis(len(lengths), as_tuple(scale_factor))
    if TensorAxes in map(type, factors):
        return (*kept, *[None] * len(lengths))
    scaled = [
        floor_divide(old * above, below) for old, (above, below) in zip(lengths, map(op.fraction, factors))
    ]
    return (*kept, *map(op.unless_rounded, scaled, range(2, input.rank)))


@rule(resampling.grid_sample)
def grid_sample(op: OpAxes, input: TensorAxes, grid: TensorAxes) -> OutputAxes:
    input.link((0, 1, *[None] * (input.rank - 2)), range(2, input.rank))
    grid.link((0, *range(2, grid.rank), None), grid.last(1))
    return (op.require_equal((input, 0), (grid, 0)), input.axes[1], *grid.axes[1:-1])


@rule(resampling.affine_grid)
def affine_grid(op: OpAxes, theta: TensorAxes, size: Sizes) -> OutputAxes:
    theta.link((0, None, None), (1, 2))
    return (theta.axes[0], *size[2:], theta.axes[1])


@rule(convolutions.unfold)
def unfold(op: OpAxes, input: TensorAxes, dimension: int, size: Expr, step: Expr) -> OutputAxes:
    axis = input.axis(dimension)
    axes = input.stays_in_place((axis,))
    return (*replaced(axes, axis, window_count(axes[axis], size, step)), size)


@rule(convolutions.image_patches)
def image_patches(
    op: OpAxes, input: TensorAxes, kernel_size: Sizes, stride: Sizes, padding: Sizes, dilation: Sizes
) -> OutputAxes:
    *batch, channels, height, width = input.axes
    input.link((*IN_PLACE[input.rank - 1], input.rank - 2), input.last(3))
    kernel, *options = _per_axis(2, kernel_size, stride, padding, dilation)
    return (*batch, channels * product(kernel), product(map(window_count, (height, width), kernel, *options)))


@rule(convolutions.fold)
def fold(op: OpAxes, input: TensorAxes, output_size: Sizes, kernel_size: Sizes) -> OutputAxes:
    batch, (columns, _) = _split_off_last(input, 2)
    kernel, sides = _per_axis(2, kernel_size, output_size)
    return (*batch, exact_quotient(op, columns, product(kernel)), *sides)
