"""Ops that slide a window along axes, pad them, or resample them."""

from typing import Any

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Axes, Expr, new_memo, product
from shapetrace.capture.axes.algebra.rounding import ceil_divide, floor_divide, minimum
from shapetrace.capture.axes.rules.elementwise import half_spectrum
from shapetrace.capture.axes.rules.products import OUTPUT, every
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.reshaping import exactly
from shapetrace.capture.axes.step import SAME, Result, Step, replaced

_positions: dict[tuple[Expr, ...], Expr] = new_memo()


def positions(length: Expr, kernel: Expr, stride: Expr, padding: Expr = ZERO, dilation: Expr = ONE) -> Expr:
    """How many places a window has along an axis."""
    key = length, kernel, stride, padding, dilation
    if key not in _positions:
        _positions[key] = floor_divide(length + padding * 2 - dilation * (kernel - 1) - 1, stride) + 1
    return _positions[key]


def _ranks(prefixes: str, suffix: str = "") -> str:
    return " ".join(f"{prefix}{rank}d{suffix}" for prefix in prefixes.split() for rank in "123")


def _convolve(step: Step, transposed: bool) -> tuple[Axes, Axes, Expr]:
    """Links and costs. Returns the input's axes, the kernel's, and the output's channels."""
    axes, weight, bias = step.inputs[0], step.need(1, "weight"), step.place(2, "bias")
    filters = step.inputs[weight]
    rank, spatial = len(axes), len(filters) - 2
    channel = rank - spatial - 1
    [groups] = step.option(6, "groups", 1, 1)
    inward, outward = (0, 1) if transposed else (1, 0)
    if transposed or groups is ONE:
        step.agree((0, channel), (weight, inward))
    elif axes[channel].value != filters[1].value * groups.value:
        step.clash((0, channel), (weight, 1))
    elif not groups.is_constant or not filters[1].has_unknown:
        step.equate(axes[channel], filters[1] * groups)
    step.link(0, (*SAME[channel], None, *SAME[rank][channel + 1 :]), range(channel, rank))
    links = [channel if axis == outward else None for axis in range(len(filters))]
    regrouped = transposed and groups.value != 1
    step.link(weight, links, [axis for axis, link in enumerate(links) if link is None or regrouped])
    channels = filters[1] * groups if transposed else filters[0]
    if bias is not None:
        step.link(bias, (channel,))
        step.equate(channels, step.inputs[bias][0])
    step.cost(*every(0 if transposed else OUTPUT, range(rank)), *every(weight, range(1, len(filters))))
    return axes, filters[2:], channels


@rule("conv", _ranks("conv"))
def convolution(step: Step) -> Result:
    axes, kernel, channels = _convolve(step, transposed=False)
    count, padding = len(kernel), step.arg(4, "padding")
    if padding == "same":
        return (*axes[: -count - 1], channels, *axes[-count:])
    paddings = [ZERO] * count if padding == "valid" else step.option(4, "padding", count, 0)
    strides, dilations = step.option(3, "stride", count, 1), step.option(5, "dilation", count, 1)
    lengths = map(positions, axes[-count:], kernel, strides, paddings, dilations)
    return (*axes[: -count - 1], channels, *lengths)


@rule("conv", _ranks("conv_transpose"))
def transposed_convolution(step: Step) -> Result:
    axes, kernel, channels = _convolve(step, transposed=True)
    count = len(kernel)
    options = (
        step.option(position, name, count, default)
        for position, name, default in (
            (3, "stride", 1),
            (4, "padding", 0),
            (5, "output_padding", 0),
            (7, "dilation", 1),
        )
    )
    lengths = (
        (length - 1) * stride - padding * 2 + dilation * (size - 1) + extra + 1
        for length, size, stride, padding, extra, dilation in zip(axes[-count:], kernel, *options)
    )
    return (*axes[: -count - 1], channels, *lengths)


def _last_axes(step: Step, count: int) -> tuple[Axes, Axes]:
    rank = len(step.inputs[0])
    axes = step.keep(range(rank - count, rank))
    return axes[: rank - count], axes[rank - count :]


def _rank_in(name: str) -> int:
    return int(name.removesuffix("_with_indices")[-2])


@rule("pool", _ranks("avg_pool max_pool lp_pool") + " " + _ranks("max_pool", "_with_indices"))
def pool(step: Step) -> Result:
    count, kind = _rank_in(step.name), step.name[:2]
    kept, lengths = _last_axes(step, count)
    first = 2 if kind == "lp" else 1
    kernel = step.option(first, "kernel_size", count, 1)
    strides = step.option(first + 1, "stride", count, 1) if step.arg(first + 1, "stride") else kernel
    paddings = [ZERO] * count if kind == "lp" else step.option(3, "padding", count, 0)
    dilations = step.option(4, "dilation", count, 1) if kind == "ma" else [ONE] * count
    count_places = _positions_rounded_up if step.arg(5 if kind == "ma" else 4, "ceil_mode") else positions
    return (*kept, *map(count_places, lengths, kernel, strides, paddings, dilations))


def _positions_rounded_up(length: Expr, kernel: Expr, stride: Expr, padding: Expr, dilation: Expr) -> Expr:
    # The last window may overhang, but must start before the padding on the right.
    return minimum(
        positions(length + stride - 1, kernel, stride, padding, dilation),
        ceil_divide(length + padding, stride),
    )


@rule(
    "pool", _ranks("adaptive_avg_pool adaptive_max_pool") + " " + _ranks("adaptive_max_pool", "_with_indices")
)
def adaptive_pool(step: Step) -> Result:
    count, sizes = _rank_in(step.name), step.arg(1, "output_size")
    kept, lengths = _last_axes(step, count)
    sizes = sizes if isinstance(sizes, tuple | list) else [sizes] * count
    return (
        *kept,
        *(old if new is None else _extents(step, new, 1)[0] for old, new in zip(lengths, sizes)),
    )


def _extents(step: Step, value: Any, count: int) -> Axes:
    """One size for all of `count` axes, or one for each."""
    values = value if isinstance(value, tuple | list) else [value]
    return step.each(values) * (count // len(values))


@rule("interpolate", _ranks("max_unpool"))
def unpool(step: Step) -> Result:
    count = _rank_in(step.name)
    kept, lengths = _last_axes(step, count)
    if (sizes := step.arg(5, "output_size")) is not None:
        return (*kept, *map(step.size, sizes[-count:]))
    kernel = step.option(2, "kernel_size", count, 1)
    strides = step.option(3, "stride", count, 1) if step.arg(3, "stride") else kernel
    parts = zip(lengths, kernel, strides, step.option(4, "padding", count, 0))
    return (*kept, *((length - 1) * stride - padding * 2 + size for length, size, stride, padding in parts))


@rule("pad", "pad constant_pad_nd")
def pad(step: Step) -> Result:
    axes, amounts = list(step.inputs[0]), step.each(step.arg(1, "pad"))
    along = []
    for back, (before, after) in enumerate(zip(amounts[::2], amounts[1::2]), 1):
        if before is not ZERO or after is not ZERO:
            axes[-back] += before + after
            along.append(len(axes) - back)
    step.keep(sorted(along))
    return tuple(axes)


@rule("interpolate", "interpolate upsample upsample_nearest upsample_bilinear")
def interpolate(step: Step) -> Result:
    count = len(step.inputs[0]) - 2
    kept, lengths = _last_axes(step, count)
    if (sizes := step.arg(1, "size")) is not None:
        return (*kept, *_extents(step, sizes, count))
    factors = step.arg(2, "scale_factor")
    scales = map(step.scale, factors if isinstance(factors, tuple | list) else [factors] * count)
    return (*kept, *(floor_divide(length * above, below) for length, (above, below) in zip(lengths, scales)))


@rule("interpolate", "grid_sample", by_axes=True)
def grid_sample(step: Step) -> Result:
    axes, grid = step.inputs
    step.link(0, (0, 1, *[None] * (len(axes) - 2)), range(2, len(axes)))
    step.link(1, (0, *range(2, len(grid)), None), (len(grid) - 1,))
    return (step.agree((0, 0), (1, 0)), axes[1], *grid[1:-1])


@rule("other", "affine_grid")
def affine_grid(step: Step) -> Result:
    step.link(0, (0, None, None), (1, 2))
    return (step.inputs[0][0], *map(step.size, step.arg(1, "size")[2:]), step.inputs[0][1])


@rule("unfold", "unfold")
def unfold(step: Step) -> Result:
    # `F.unfold` always arrives with its options spelled out, and `Tensor.unfold` has none.
    if "dilation" in step.kwargs:
        return _image_to_columns(step)
    axis = step.arg(1, "dimension") % len(step.inputs[0])
    axes, size = step.keep((axis,)), step.number(2, "size")
    return (*replaced(axes, axis, positions(axes[axis], size, step.number(3, "step"))), size)


def _image_to_columns(step: Step) -> Axes:
    *batch, channels, height, width = step.inputs[0]
    first = len(batch)
    step.link(0, (*SAME[first + 1], first + 1, first + 1), range(first, first + 3))
    kernel = step.option(1, "kernel_size", 2, 1)
    options = (
        step.option(4, "stride", 2, 1),
        step.option(3, "padding", 2, 0),
        step.option(2, "dilation", 2, 1),
    )
    return (*batch, channels * product(kernel), product(map(positions, (height, width), kernel, *options)))


@rule("unfold", "fold")
def fold(step: Step) -> Result:
    batch, (columns, _) = _last_axes(step, 2)
    channels = exactly(step, columns, product(step.option(2, "kernel_size", 2, 1)))
    return (*batch, channels, *_extents(step, step.arg(1, "output_size"), 2))


@rule("fft", "stft")
def stft(step: Step) -> Result:
    *batch, length = step.inputs[0]
    step.link(0, (*SAME[len(batch)], len(batch) + 1), (len(batch),))
    size = step.number(1, "n_fft")
    hop = step.arg(2, "hop_length")
    padding = floor_divide(size, ONE * 2) if step.arg(5, "center", True) else ZERO
    frames = positions(length, size, floor_divide(size, ONE * 4) if hop is None else step.size(hop), padding)
    bins = half_spectrum(size) if step.arg(8, "onesided", not step.operands[0].is_complex()) else size
    return (*batch, bins, frames, ONE * 2)[: len(step.shapes[0])]
