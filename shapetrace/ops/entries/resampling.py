"""Interpolation, onto a regular grid or one that a tensor holds."""

from array import array
from fractions import Fraction
from math import prod
from typing import Any

from shapetrace.ops.entries.arithmetic import clamp
from shapetrace.ops.entries.pools import adaptive_window
from shapetrace.ops.expressions import (
    CellExpr,
    External,
    Index,
    Operand,
    all_of,
    apply,
    choose,
    equal,
    indices,
    select,
    total,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import bordered, clamped, defined, floor
from shapetrace.ops.parameters import NotCovered, PerAxis, Size
from shapetrace.ops.registry import op

_MODES = ("nearest", "nearest-exact", "linear", "bilinear", "trilinear", "bicubic", "area")


def _single(number: float) -> float:
    return array("f", [number])[0]


def _nearest(index: Index, ratio: Fraction, is_centred: bool) -> CellExpr:
    """On the boundary between two cells, torch's kernels may round either way. That pick is left open."""
    above, below = ratio.as_integer_ratio()

    def exact(at: Any) -> Any:
        return (2 * at + 1) * above // (2 * below) if is_centred else at * above // below

    def is_in_doubt(at: int) -> bool:
        places = [(at + is_centred / 2) * scale for scale in (float(ratio), _single(float(ratio)))]
        return any(int(_single(place)) != exact(at) for place in places)

    doubtful = filter(is_in_doubt, range(index.size))
    return select([(equal(index, at), External("data", (), (index,))) for at in doubtful], exact(index))


@defined
def cubic_weight(distance: CellExpr) -> CellExpr:
    """Keys's kernel, with a = -0.75."""
    near = (1.25 * distance - 2.25) * distance**2 + 1
    return choose(distance <= 1, near, -0.75 * (((distance - 5) * distance + 8) * distance - 4))


def _neighbours(
    index: Index, size: int, ratio: Fraction, align_corners: bool, tap: Index
) -> tuple[CellExpr, CellExpr, CellExpr]:
    """Along one axis: a tap's position, its weight, and whether that can differ from 0."""
    above, below = ratio.as_integer_ratio()
    # The place in the operand is numerator / denominator, which keeps the positions whole numbers.
    numerator, denominator = (2 * index + 1) * above - below, 2 * below
    if align_corners:
        numerator, denominator = index * (size - 1), max(index.size - 1, 1)
    step = tap - (tap.size // 2 - 1)
    distance = abs(numerator % denominator / denominator - step)
    counts = apply("logical_or", equal(step, 0), apply("not_equal", numerator % denominator, 0))
    position = bordered(clamped, numerator // denominator + step, size)
    return position, cubic_weight(distance) if tap.size == 4 else 1 - distance, counts


@op("interpolate")
def interpolate(
    y: Result, input: Operand, size: Size = None, scale_factor: PerAxis | None = None, mode: str = "nearest",
    align_corners: bool = False, recompute_scale_factor: bool = False, antialias: bool = False,
) -> CellExpr:  # fmt: skip
    if antialias or (y.dtype == "uint8" and not mode.startswith("nearest")) or mode not in _MODES:
        raise NotCovered
    outer, inner, sizes = y.position[:2], y.position[2:], input.shape[2:]
    if mode == "area":
        return adaptive_window(y, input, len(inner), "mean")
    ratios = [Fraction(size, index.size) for size, index in zip(sizes, inner)]
    if scale_factor and not recompute_scale_factor:
        given = [1 / Fraction(factor).limit_denominator(1 << 20) for factor in scale_factor]
        # Some of torch's kernels ignore the factor where the size stays, or for "nearest" where it doubles.
        shortcuts = (1, Fraction(1, 2)) if mode == "nearest" else (1,)
        if any(ratio in shortcuts and ratio != other for ratio, other in zip(ratios, given)):
            raise NotCovered
        ratios = given
    if mode.startswith("nearest"):
        axes = zip(inner, ratios)
        return input[*outer, *(_nearest(*axis, mode == "nearest-exact") for axis in axes)]
    taps = indices([4 if mode == "bicubic" else 2] * len(inner))
    positions, weights, conditions = zip(
        *map(_neighbours, inner, sizes, ratios, [align_corners] * len(taps), taps)
    )
    return total(taps, prod(weights) * input[*outer, *positions], all_of(conditions))


@op("interpolate")
def grid_sample(
    y: Result, input: Operand, grid: Operand, mode: str = "bilinear", padding_mode: str = "zeros",
    align_corners: bool = False,
) -> CellExpr:  # fmt: skip
    if mode == "bicubic" or padding_mode == "reflection":
        raise NotCovered
    batch, channel, *place = y.position
    sizes = input.shape[2:]
    taps = indices([2] * len(sizes) * (mode == "bilinear"))
    positions, weights = [], []
    for axis, size in enumerate(sizes):
        relative = grid[batch, *place, len(sizes) - 1 - axis] + 1
        at = relative * (size - 1) / 2 if align_corners else (relative * size - 1) / 2
        at = clamp(at, 0, size - 1) if padding_mode == "border" else at
        positions.append(floor(at) + taps[axis] if taps else apply("round", at))
        weights.append(1 - abs(at - positions[-1]) if taps else 1)
    return total(
        taps, prod(weights) * input[batch, channel, *positions], all_of(map(within, positions, sizes))
    )


@op("other")
def affine_grid(y: Result, theta: Operand, size: Size, align_corners: bool = False) -> CellExpr:
    batch, *place, row = y.position

    def relative(at: Index) -> CellExpr:
        return (2 * at + 1 - at.size) / (at.size - align_corners) if at.size > 1 else 0

    turned = (theta[batch, row, column] * relative(at) for column, at in enumerate(reversed(place)))
    return sum(turned) + theta[batch, row, len(place)]
