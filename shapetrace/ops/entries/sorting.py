"""Ops that order the cells along an axis, or pick by that order."""

from typing import Any

from shapetrace.ops.entries.reductions import reduced
from shapetrace.ops.expressions import Along, CellExpr, Each, Named, Operand, Reduce, equal
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import element, numeric
from shapetrace.ops.parameters import Axes, Axis, NotCovered, Size
from shapetrace.ops.registry import op


@numeric
def argsort(values: Any, descending: bool, stable: bool) -> Any:
    """Unless the sort is stable, torch does not promise the order of equal values."""
    import numpy as np

    order = values.argsort(-1, "stable")
    if descending:
        order = values.shape[-1] - 1 - values[..., ::-1].argsort(-1, "stable")[..., ::-1]
    ordered = np.nan_to_num(np.take_along_axis(values, order, -1), nan=np.inf)
    is_tied = np.zeros(order.shape, bool)
    for side in () if stable else (is_tied[..., 1:], is_tied[..., :-1]):
        side |= ordered[..., 1:] == ordered[..., :-1]
    return np.ma.array(order, mask=is_tied)


@numeric
def quantile(values: Any, rank: int, share: float, method: str, skips_nan: bool) -> Any:
    import warnings

    import numpy as np

    with warnings.catch_warnings(action="ignore"):  # of a row that is all NaN
        function = np.nanquantile if skips_nan else np.quantile
        return np.asarray(function(values, share, axis=tuple(range(-rank, 0)), method=method))  # type: ignore[call-overload]


def _value_or_place(y: Result, values: Each, place: CellExpr) -> CellExpr:
    """For an op that returns the chosen values, and then where each was."""
    return place if y.number else element(values, (Named("indices", place, y.outputs[1][y.position]),))


@op("sort", "sort argsort")
def sort(
    y: Result, input: Operand, dim: Axis = -1, descending: bool = False, *, stable: bool = False
) -> CellExpr:
    values = input.along([dim], y.position)
    place = argsort(values, descending, stable, at=y.at([dim]))
    return place if y.name == "argsort" else _value_or_place(y, values, place)


@op("sort", wording="sort")
def msort(y: Result, input: Operand) -> CellExpr:
    values = input.along([0], y.position) if input.rank else None
    return element(values, (argsort(values, False, True, at=y.at([0])),)) if values else input[()]


@op("topk")
def topk(
    y: Result, input: Operand, k: Size, dim: Axis = -1, largest: bool = True, sorted: bool = True
) -> CellExpr:
    values, at = input.along([dim], y.position), y.at([dim])
    place = (
        argsort(values, largest, False, at=at) if sorted else Along("unordered_top", (values, largest), at)
    )
    return _value_or_place(y, values, place)


@op("reduce", wording="reduce")
def kthvalue(y: Result, input: Operand, k: int, dim: Axis = -1, keepdim: bool = False) -> CellExpr:
    values = reduced(y, input, (dim,))
    return _value_or_place(y, values, argsort(values, False, False, at=(k - 1,)))


@op("reduce", "median nanmedian", wording="reduce")
def median(y: Result, input: Operand, dim: Axes = (), keepdim: bool = False) -> CellExpr:
    values = reduced(y, input, dim)
    middle = quantile(values, len(dim), 0.5, "lower", y.name == "nanmedian")
    if not y.number:
        return middle
    places = reduced(y, input, dim)
    return Reduce("one", places.over, places.over[0], equal(places.body, middle)) if dim else 0


@op("reduce", wording="reduce")
def mode(y: Result, input: Operand, dim: Axis = -1, keepdim: bool = False) -> CellExpr:
    values = reduced(y, input, (dim,))
    return _value_or_place(y, values, Along("argmode", (values,)))


@op("reduce", "quantile nanquantile", wording="reduce")
def quantiles(
    y: Result,
    input: Operand,
    q: float,
    dim: Axes = (),
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> CellExpr:
    if len(y.shape) != input.rank - len(dim) * (not keepdim):
        raise NotCovered  # several quantiles
    return quantile(reduced(y, input, dim), len(dim), q, interpolation, y.name == "nanquantile")
