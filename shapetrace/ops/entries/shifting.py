"""Ops that shift, mirror or pad axes, and those that cut along a diagonal."""

from math import prod
from typing import Annotated

from shapetrace.ops.expressions import (
    CellExpr,
    Operand,
    all_of,
    choose,
    equal,
    ravel,
    unravel,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import bordered, clamped, reflected, wrapped
from shapetrace.ops.parameters import Axes, Axis, AxisList, Cell, Context, Ints, Kind, NewAxis
from shapetrace.ops.registry import op


@op("roll")
def roll(y: Result, input: Operand, shifts: Ints, dims: AxisList = ()) -> CellExpr:
    if not dims:
        return input[unravel(wrapped(ravel(y.position, y.shape) - shifts[0], prod(y.shape)), y.shape)]
    position: list[CellExpr] = list(y.position)
    for axis, shift in zip(dims, shifts):
        position[axis] -= shift
    return input[[bordered(wrapped, index, size) for index, size in zip(position, y.shape)]]


@op("roll", "fft_fftshift fft_ifftshift")
def fftshift(y: Result, input: Operand, dim: Axes = ()) -> CellExpr:
    sign = 1 if y.name == "fft_fftshift" else -1
    return roll(y, input, tuple(sign * (y.shape[axis] // 2) for axis in dim), dim)


@op("flip")
def flip(y: Result, input: Operand, *dims: Axis) -> CellExpr:
    return input[[index.size - 1 - index if axis in dims else index for axis, index in enumerate(y.position)]]


@op("flip", "flipud fliplr reversed", wording="flip")
def flip_fixed_axis(y: Result, input: Operand) -> CellExpr:
    return flip(y, input, 1 if y.name == "fliplr" else 0)


@op("flip")
def rot90(y: Result, input: Operand, k: int = 1, dims: AxisList = (0, 1)) -> CellExpr:
    first, second = dims
    position: list[CellExpr] = list(y.position)
    lengths = y.shape[first], y.shape[second]
    for turn in range(k % 4):
        position[first], position[second] = position[second], lengths[turn % 2] - 1 - position[first]
    return input[position]


def _per_axis_amounts(amounts: tuple[int, ...], context: Context) -> tuple[tuple[int, int], ...]:
    pairs = tuple(zip(amounts[::2], amounts[1::2]))[::-1]
    return ((0, 0),) * (context.rank - len(pairs)) + pairs


Amounts = Annotated[tuple[tuple[int, int], ...], Kind(_per_axis_amounts)]
"""What is added before and after each axis, from the first axis on. A negative amount crops."""

BORDERS = {"reflect": reflected, "replicate": clamped, "circular": wrapped}


@op("pad")
def pad(y: Result, input: Operand, pad: Amounts, mode: str = "constant", value: float = 0) -> CellExpr:
    position = [index - before for index, (before, _) in zip(y.position, pad)]
    if mode == "constant":
        return choose(all_of(map(within, position, input.shape)), input[position], y.stored(value))
    for axis, (size, (before, after)) in enumerate(zip(input.shape, pad)):
        # Only circular padding crops first, and so wraps round what is left.
        start, end = (max(-before, 0), size + min(after, 0)) if mode == "circular" else (0, size)
        position[axis] = start + bordered(BORDERS[mode], position[axis] - start, end - start)
    return input[position]


@op("pad", "constant_pad_nd", wording="pad", aliases={"pad": "amounts"})
def constant_pad(y: Result, input: Operand, amounts: Amounts, value: float = 0) -> CellExpr:
    return pad(y, input, amounts, "constant", value)


@op("elementwise")
def tril(y: Result, input: Cell, diagonal: int = 0) -> CellExpr:
    row, column = y.position[-2:]
    return choose(column <= row + diagonal, input, 0)


@op("elementwise")
def triu(y: Result, input: Cell, diagonal: int = 0) -> CellExpr:
    row, column = y.position[-2:]
    return choose(column >= row + diagonal, input, 0)


@op("other")
def fill_diagonal(y: Result, input: Cell, fill_value: Cell, wrap: bool = False) -> CellExpr:
    first, *others = y.position
    row = first % (y.shape[1] + 1) if wrap else first
    return choose(all_of(equal(row, other) for other in others), y.stored(fill_value), input)


@op("index")
def diagonal(y: Result, input: Operand, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1) -> CellExpr:
    *others, step = y.position
    on_diagonal = {dim1: step + max(-offset, 0), dim2: step + max(offset, 0)}
    return input[[on_diagonal[axis] if axis in on_diagonal else others.pop(0) for axis in range(input.rank)]]


@op("index", wording="diagonal")
def linalg_diagonal(y: Result, A: Operand, *, offset: int = 0, dim1: Axis = -2, dim2: Axis = -1) -> CellExpr:
    return diagonal(y, A, offset, dim1, dim2)


def off_diagonal(
    y: Result, values: Operand, offset: int, dim1: int, dim2: int, otherwise: CellExpr
) -> CellExpr:
    """`values` laid along a diagonal of the result, and `otherwise` everywhere else."""
    row, column = y.at([dim1, dim2])
    others = [index for index in y.position if index not in (row, column)]
    return choose(equal(row + offset, column), values[*others, row if offset >= 0 else column], otherwise)


@op("other")
def diag_embed(
    y: Result, input: Operand, offset: int = 0, dim1: NewAxis = -2, dim2: NewAxis = -1
) -> CellExpr:
    return off_diagonal(y, input, offset, dim1, dim2, 0)


@op("other", "diag", aliases={"diagonal": "offset"})
def diag(y: Result, input: Operand, offset: int = 0) -> CellExpr:
    return diagonal(y, input, offset) if input.rank == 2 else diag_embed(y, input, offset, 0, 1)
