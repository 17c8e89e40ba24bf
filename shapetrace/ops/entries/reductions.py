"""Ops that combine the cells along axes into one, or accumulate them."""

import math
from typing import Annotated, Any

from shapetrace.ops import functions
from shapetrace.ops.entries.joining import joined
from shapetrace.ops.entries.linear_algebra import svdvals
from shapetrace.ops.expressions import (
    CellExpr,
    Each,
    Index,
    Operand,
    Reduce,
    all_of,
    apply,
    broadcast_shape,
    equal,
    replaced,
    total,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import conjugate, logical_not, maximum, sqrt, variance
from shapetrace.ops.parameters import Axes, Axis, AxisList, Context, Kind, NotCovered
from shapetrace.ops.registry import op


def reduced(y: Result, input: Operand, dim: tuple[int, ...]) -> Each:
    """The cells that make the result's."""
    return input.along(dim, y.unreduced(input.rank, dim))


_REDUCED_BY = {"amax": "max", "amin": "min", "_is_all_true": "all", "_is_any_true": "any"}


@op("reduce", "sum prod mean amax amin argmax argmin all any logsumexp _is_all_true _is_any_true")
def reduce(y: Result, input: Operand, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    if len(dim) == input.rank and math.prod(y.shape) > 1:
        raise NotCovered  # `any` and `all` take `dim=()` for no axis, and the others for every axis
    values, function = reduced(y, input, dim), _REDUCED_BY.get(y.name, y.name)
    function = "any" if (function, y.dtype) == ("sum", "bool") else function
    return (values.map(y.stored) if function in ("sum", "prod", "mean") else values).reduce(function)


@op("reduce", "max min", wording="reduce")
def extreme(y: Result, input: Operand, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    return reduced(y, input, dim).reduce("arg" * y.number + y.name)


@op("reduce", wording="reduce")
def aminmax(y: Result, input: Operand, *, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    return reduced(y, input, dim).reduce(("min", "max")[y.number])


@op("reduce", "nansum nanmean", wording="reduce")
def reduce_numbers(y: Result, input: Operand, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    values = reduced(y, input, dim)
    return values.reduce(y.name.removeprefix("nan"), logical_not(apply("isnan", values.body)))


@op("reduce", wording="reduce")
def count_nonzero(y: Result, input: Operand, dim: Axes = ()) -> CellExpr:
    return reduced(y, input, dim).map(lambda value: apply("not_equal", value, 0)).reduce("sum")


@op("reduce")
def trace(input: Operand) -> CellExpr:
    step = Index(min(input.shape))
    return total([step], input[step, step])


def _correction(correction: float | None, context: Context) -> float:
    return int(context.arguments["unbiased"] is not False) if correction is None else correction


Correction = Annotated[Any, Kind(_correction)]
Unbiased = Annotated[bool, Kind(accepts=lambda value, _: type(value) is bool, is_compared=False)]
_SPREADS = "var std var_mean std_mean"


@op("reduce", _SPREADS, wording="reduce")
def spread_of_all(
    y: Result, input: Operand, unbiased: Unbiased, *, dim: Axes = (), keepdim: bool = False,
    correction: Correction = None,
) -> CellExpr:  # fmt: skip
    return spread(y, input, dim, correction=correction)


@op("reduce", _SPREADS, wording="reduce")
def spread(
    y: Result, input: Operand, dim: Axes = (), unbiased: Unbiased = True, keepdim: bool = False, *,
    correction: Correction = None,
) -> CellExpr:  # fmt: skip
    values = reduced(y, input, dim)
    if y.number:
        return values.reduce("mean")
    parts = [Each(values.over, apply(part, values.body)) for part in ("real", "imag")]
    squared = sum(variance(part, correction) for part in (parts if "complex" in input.dtype else [values]))
    return sqrt(squared) if y.name.startswith("std") else squared


Order = Annotated[Any, Kind(lambda order, _: 2 if order == "fro" else order)]


@op("reduce", "norm linalg_vector_norm", wording="reduce", aliases={"ord": "p"})
def norm(y: Result, input: Operand, p: Order = 2, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    return matrix_norm(y, input, p, dim) if p == "nuc" else functions.norm(reduced(y, input, dim), p)


@op("reduce", wording="reduce")
def frobenius_norm(y: Result, input: Operand, dim: Axes, keepdim: bool = False) -> CellExpr:
    return norm(y, input, 2, dim)


@op("reduce", "linalg_matrix_norm", wording="reduce", aliases={"A": "input"})
def matrix_norm(
    y: Result, input: Operand, ord: Any = "fro", dim: AxisList = (-2, -1), keepdim: bool = False
) -> CellExpr:
    matrix = reduced(y, input, dim)
    if ord == "fro":
        return functions.norm(matrix, 2)
    outer = "sum" if ord == "nuc" else "max" if ord > 0 else "min"
    if ord in ("nuc", 2, -2):
        number = Index(min(matrix.shape))
        return Reduce(outer, (number,), svdvals(matrix, at=(number,)))
    summed, other = matrix.over if abs(ord) == 1 else matrix.over[::-1]
    return Reduce(outer, (other,), total([summed], abs(matrix.body)))


@op("reduce", wording="reduce", aliases={"A": "input"})
def linalg_norm(
    y: Result, input: Operand, ord: Any = None, dim: AxisList = (), keepdim: bool = False
) -> CellExpr:
    dim = dim or tuple(range(input.rank))
    if ord is not None and len(dim) == 2:
        return matrix_norm(y, input, ord, dim)
    return norm(y, input, 2 if ord is None else ord, dim)


def _pairs(y: Result, left: Operand, right: Operand, dim: int) -> tuple[Each, Each]:
    """The vectors along `dim` of two operands that are broadcast together."""
    shape = broadcast_shape(left.shape, right.shape)
    if not shape:
        raise NotCovered
    step = Index(shape[dim])
    position = replaced(y.unreduced(len(shape), [dim]), dim, step)
    return Each((step,), left.broadcast(position)), Each((step,), right.broadcast(position))


@op("reduce")
def cosine_similarity(y: Result, x1: Operand, x2: Operand, dim: Axis = 1, eps: float = 1e-8) -> CellExpr:
    left, right = _pairs(y, x1, x2, dim)
    lengths = maximum(functions.norm(left, 2), eps) * maximum(functions.norm(right, 2), eps)
    return total(left.over, left.body * right.body) / lengths


@op("reduce")
def pairwise_distance(
    y: Result, x1: Operand, x2: Operand, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> CellExpr:
    left, right = _pairs(y, x1, x2, max(x1.rank, x2.rank) - 1)
    return functions.norm(left.map(lambda value: value - right.body + eps), p)


@op("reduce", "linalg_vecdot", aliases={"y": "other"})
def vecdot(y: Result, input: Operand, other: Operand, *, dim: Axis = -1) -> CellExpr:
    left, right = _pairs(y, input, other, dim)
    return total(left.over, conjugate(left.body, input.dtype) * right.body)


_ACCUMULATED = {
    "cumsum": "sum",
    "cumprod": "prod",
    "cummax": "max",
    "cummin": "min",
    "logcumsumexp": "logsumexp",
}


@op("cumulative", " ".join(_ACCUMULATED))
def cumulative(y: Result, input: Operand, dim: Axis) -> CellExpr:
    values, function = input.along([dim], y.position), _ACCUMULATED[y.name]
    [step], last = values.over, y.position[dim]
    if not y.number:
        return values.map(y.stored).reduce(function, step <= last)
    # Of equal values the latest counts.
    best = input.along([dim], y.position)
    is_best = equal(values.body, best.reduce(function, best.over[0] <= last))
    return Reduce("max", (step,), step, all_of([step <= last, is_best]))


@op("other")
def diff(
    y: Result, input: Operand, n: int = 1, dim: Axis = -1, prepend: Operand | None = None,
    append: Operand | None = None,
) -> CellExpr:  # fmt: skip
    if y.dtype == "bool":
        raise NotCovered
    parts = [(part, part.shape) for part in (prepend, input, append) if part] if n else [(input, input.shape)]
    cells = [joined(parts, dim, y.moved(dim, y.position[dim] + step)) for step in range(n + 1)]
    result = cells[n]
    for back in range(1, n + 1):
        term = math.comb(n, back) * cells[n - back]
        result = result - term if back % 2 else result + term
    return result
