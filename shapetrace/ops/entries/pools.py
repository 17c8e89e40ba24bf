"""Pooling, and putting pooled values back."""

from math import prod
from typing import Annotated

from shapetrace.ops.entries.convolutions import SlidingWindows
from shapetrace.ops.entries.subscripts import written
from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    Read,
    Reduce,
    all_of,
    equal,
    indices,
    ravel,
    total,
    unravel,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.parameters import Ignored, Kind, NotCovered, PerAxis, Size, per_axis
from shapetrace.ops.registry import op, ranked
from shapetrace.ops.rewriting import substitute

Stride = Annotated[
    tuple[int, ...],
    Kind(lambda stride, context: per_axis(stride or context.arguments["kernel_size"], context)),
]
"""Without one, the windows lie side by side."""


def _window(
    y: Result, input: Operand, kernel: tuple[int, ...], windows: SlidingWindows, function: str
) -> Reduce:
    taps = indices(kernel)
    covered = windows.covered(y.position[-len(taps) :], taps)
    is_inside = all_of(map(within, covered, input.shape[-len(taps) :]))
    return Reduce(function, taps, input[*y.position[: -len(taps)], *covered], is_inside)


@op("pool", ranked("avg_pool"))
def average(
    y: Result, input: Operand, kernel_size: PerAxis, stride: Stride = (), padding: PerAxis = (0,),
    ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None,
) -> CellExpr:  # fmt: skip
    count = len(kernel_size)
    windows = SlidingWindows(stride, padding, (1,) * count)
    if not divisor_override and not (count_include_pad and any(padding)):
        return _window(y, input, kernel_size, windows, "mean")
    # With `ceil_mode` the last window may reach past the padding, and that part never counts.
    taps = indices(kernel_size)
    sides = zip(windows.covered(y.position[-count:], taps), padding, input.shape[-count:])
    counts = all_of(within(at + before, size + 2 * before) for at, before, size in sides)
    divisor = divisor_override or (prod(kernel_size) if counts is True else total(taps, counts))
    return _window(y, input, kernel_size, windows, "sum") / divisor


@op("pool", ranked("lp_pool"))
def lp_pool(
    y: Result,
    input: Operand,
    norm_type: float,
    kernel_size: PerAxis,
    stride: Stride = (),
    ceil_mode: bool = False,
) -> CellExpr:
    if abs(norm_type) == float("inf"):
        raise NotCovered
    count = len(kernel_size)
    window = _window(y, input, kernel_size, SlidingWindows(stride, (0,) * count, (1,) * count), "mean")
    mean = Reduce("mean", window.over, window.body**norm_type, window.where)
    return (mean * prod(kernel_size)) ** (1 / norm_type)


def _largest_or_place(y: Result, largest: Reduce) -> CellExpr:
    """The second result has the winner's flat position among the pooled axes."""
    if not y.number:
        return largest
    count, cell = len(largest.over), largest.body
    assert isinstance(cell, Read)
    winner = unravel(Reduce("argmax", largest.over, cell, largest.where), [tap.size for tap in largest.over])
    return substitute(
        ravel(cell.position[-count:], cell.tensor.shape[-count:]), dict(zip(largest.over, winner))
    )


@op("pool", f"{ranked('max_pool')} {ranked('max_pool', '_with_indices')}")
def max_pool(
    y: Result, input: Operand, kernel_size: PerAxis, stride: Stride = (), padding: PerAxis = (0,),
    dilation: PerAxis = (1,), ceil_mode: bool = False, return_indices: Ignored = False,
) -> CellExpr:  # fmt: skip
    return _largest_or_place(
        y, _window(y, input, kernel_size, SlidingWindows(stride, padding, dilation), "max")
    )


def adaptive_window(y: Result, input: Operand, count: int, function: str) -> Reduce:
    """Part i of an axis reaches from floor(i * size / parts) up to ceil((i + 1) * size / parts)."""
    taps, covered, conditions = [], [], []
    for part, size in zip(y.position[-count:], input.shape[-count:]):
        parts = part.size
        widest = max(-(-(each + 1) * size // parts) - each * size // parts for each in range(parts))
        taps.append(Index(widest))
        covered.append(part * size // parts + taps[-1])
        if size % parts:
            conditions.append(covered[-1] * parts < (part + 1) * size)
    return Reduce(function, tuple(taps), input[*y.position[:-count], *covered], all_of(conditions))


def _pooled_axes(y: Result) -> int:
    return int(y.name.removesuffix("_with_indices")[-2])


@op("pool", ranked("adaptive_avg_pool"), wording="average")
def adaptive_average(y: Result, input: Operand, output_size: Size) -> CellExpr:
    return adaptive_window(y, input, _pooled_axes(y), "mean")


@op(
    "pool",
    f"{ranked('adaptive_max_pool')} {ranked('adaptive_max_pool', '_with_indices')}",
    wording="max_pool",
)
def adaptive_max_pool(
    y: Result, input: Operand, output_size: Size, return_indices: Ignored = False
) -> CellExpr:
    return _largest_or_place(y, adaptive_window(y, input, _pooled_axes(y), "max"))


@op("interpolate", ranked("max_unpool"))
def max_unpool(
    y: Result, input: Operand, indices: Operand, kernel_size: PerAxis, stride: Stride = (),
    padding: PerAxis = (0,), output_size: Size = None,
) -> CellExpr:  # fmt: skip
    count = len(kernel_size)
    values = input.along(range(input.rank - count, input.rank), y.position)
    target = indices[*y.position[:-count], *values.over]
    return written(values.over, equal(target, ravel(y.position[-count:], y.shape[-count:])), values.body, 0)
