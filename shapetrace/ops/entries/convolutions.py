"""Convolutions, and the ops that cut out windows or add them up again."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    all_of,
    choose,
    equal,
    indices,
    ravel,
    total,
    unravel,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Axis, Context, Kind, PerAxis, Size, per_axis
from shapetrace.ops.registry import op, ranked


class SlidingWindows(NamedTuple):
    """How a kernel slides over the last axes of a tensor."""

    stride: Sequence[int]
    padding: Sequence[int]  # before the first element
    dilation: Sequence[int]

    def covered(self, places: Sequence[CellExpr], taps: Sequence[CellExpr]) -> list[CellExpr]:
        """The position under those taps of the window at `places`. It may lie on the padding."""
        return [
            place * step + tap * gap - before for place, tap, step, before, gap in zip(places, taps, *self)
        ]

    def covering(
        self, position: Sequence[CellExpr], taps: Sequence[CellExpr], counts: Sequence[int]
    ) -> tuple[list[CellExpr], CellExpr]:
        """The window that has those taps over `position`, and whether there is one."""
        starts = [at + before - tap * gap for at, tap, _, before, gap in zip(position, taps, *self)]
        places = [start // step for start, step in zip(starts, self.stride)]
        is_on_grid = [equal(start % step, 0) for start, step in zip(starts, self.stride)]
        return places, all_of([*is_on_grid, *map(within, places, counts)])


def _padding(padding: Any, context: Context) -> Any:
    return padding if padding == "same" else per_axis(0 if padding == "valid" else padding, context)


def _channel_in_group(channel: Index, groups: int, members: int) -> tuple[list[Index], CellExpr, CellExpr]:
    """What is summed over, an input channel of the output channel's group, and its place in the group."""
    over = [Index(members)] if members > 1 or groups == 1 else []
    member = over[0] if over else 0
    return over, channel // (channel.size // groups) * members + member, member


@op("conv", ranked("conv"))
def conv(
    y: Result, input: Operand, weight: Operand, bias: Operand | None = None, stride: PerAxis = (1,),
    padding: Annotated[Any, Kind(_padding)] = 0, dilation: PerAxis = (1,), groups: int = 1,
) -> CellExpr:  # fmt: skip
    taps = indices(weight.shape[2:])
    *batch, channel = y.position[: -len(taps)]
    if padding == "same":
        padding = [gap * (tap.size - 1) // 2 for tap, gap in zip(taps, dilation)]
    covered = SlidingWindows(stride, padding, dilation).covered(y.position[-len(taps) :], taps)
    over, source, member = _channel_in_group(channel, groups, weight.shape[1])
    term = weight[channel, member, *taps] * input[*batch, source, *covered]
    is_inside = all_of(map(within, covered, input.shape[-len(taps) :]))
    return total([*over, *taps], term, is_inside) + (bias[channel] if bias else 0)


@op("conv", ranked("conv_transpose"))
def conv_transpose(
    y: Result, input: Operand, weight: Operand, bias: Operand | None = None, stride: PerAxis = (1,),
    padding: PerAxis = (0,), output_padding: PerAxis = (0,), groups: int = 1, dilation: PerAxis = (1,),
) -> CellExpr:  # fmt: skip
    taps = indices(weight.shape[2:])
    *batch, channel = y.position[: -len(taps)]
    windows = SlidingWindows(stride, padding, dilation)
    places, exists = windows.covering(y.position[-len(taps) :], taps, input.shape[-len(taps) :])
    over, source, _ = _channel_in_group(channel, groups, weight.shape[0] // groups)
    term = weight[source, channel % weight.shape[1], *taps] * input[*batch, source, *places]
    return total([*over, *taps], term, exists) + (bias[channel] if bias else 0)


def _window_counts(image: Sequence[int], kernel: Sequence[int], windows: SlidingWindows) -> list[int]:
    return [
        (size + 2 * padding - gap * (taps - 1) - 1) // step + 1
        for size, taps, step, padding, gap in zip(image, kernel, *windows)
    ]


# `F.unfold` always arrives with its options spelled out, which tells it from `Tensor.unfold`.
@op("unfold", "unfold")
def image_patches(
    y: Result, input: Operand, kernel_size: PerAxis, *, dilation: PerAxis, padding: PerAxis, stride: PerAxis
) -> CellExpr:
    *batch, feature, patch = y.position
    windows, image = SlidingWindows(stride, padding, dilation), input.shape[-2:]
    channel, *taps = unravel(feature, (input.shape[-3], *kernel_size))
    covered = windows.covered(unravel(patch, _window_counts(image, kernel_size, windows)), taps)
    return choose(all_of(map(within, covered, image)), input[*batch, channel, *covered], 0)


@op("unfold")
def unfold(y: Result, input: Operand, dimension: Axis, size: int, step: int) -> CellExpr:
    return input[y.moved(dimension, y.position[dimension] * step + y.position[-1])[:-1]]


@op("unfold")
def fold(
    y: Result, input: Operand, output_size: Size, kernel_size: PerAxis, dilation: PerAxis = (1,),
    padding: PerAxis = (0,), stride: PerAxis = (1,),
) -> CellExpr:  # fmt: skip
    *batch, channel = y.position[:-2]
    windows, taps = SlidingWindows(stride, padding, dilation), indices(kernel_size)
    counts = _window_counts(y.shape[-2:], kernel_size, windows)
    places, exists = windows.covering(y.position[-2:], taps, counts)
    feature = ravel((channel, *taps), (channel.size, *kernel_size))
    return total(taps, input[*batch, feature, ravel(places, counts)], exists)
