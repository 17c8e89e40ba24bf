"""Ops that write cells to positions that another tensor holds."""

from math import prod

from shapetrace.ops.entries.shifting import off_diagonal
from shapetrace.ops.entries.subscripts import written
from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    Reduce,
    all_of,
    apply,
    choose,
    equal,
    indices,
    ravel,
    total,
    unravel,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import is_floating, wrapped
from shapetrace.ops.parameters import Axis, Cell, Data, NotCovered
from shapetrace.ops.registry import op

_REDUCTIONS = {"add": "sum", "multiply": "prod", "amax": "max", "amin": "min"}


def _combined(
    y: Result,
    old: CellExpr,
    item: Index,
    where: CellExpr,
    value: CellExpr,
    reduce: str | None,
    include_self: bool = True,
) -> CellExpr:
    """A cell after the values of all items for which `where` holds have been sent to it."""
    if reduce is None:
        return written((item,), where, value, old)
    function = _REDUCTIONS.get(reduce, reduce)
    if function == "mean" and not is_floating(y.dtype):
        raise NotCovered
    sent = Reduce(function, (item,), value, where)
    if not include_self:
        return choose(Reduce("any", (item,), where), sent, old)
    if function == "mean":
        return (old + total([item], value, where)) / (1 + total([item], where))
    return apply({"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}[function], old, sent)


@op("scatter")
def scatter_reduce(
    y: Result,
    input: Cell,
    dim: Axis,
    index: Operand,
    src: Data,
    reduce: str | None,
    *,
    include_self: bool = True,
) -> CellExpr:
    if 0 in index.shape:
        return input
    if not index.rank or not y.position:
        raise NotCovered
    item = Index(index.shape[dim])
    source = y.moved(dim, item)
    # The index may be smaller than the target on any axis.
    where = all_of([*map(within, source, index.shape), equal(index[source], y.position[dim])])
    value = y.stored(src[source if src.rank else ()] if isinstance(src, Operand) else src)
    return _combined(y, input, item, where, value, reduce, include_self)


@op("scatter", aliases={"value": "src"})
def scatter(
    y: Result, input: Cell, dim: Axis, index: Operand, src: Data, *, reduce: str | None = None
) -> CellExpr:
    return scatter_reduce(y, input, dim, index, src, reduce)


@op("scatter")
def scatter_add(y: Result, input: Cell, dim: Axis, index: Operand, src: Operand) -> CellExpr:
    return scatter_reduce(y, input, dim, index, src, "sum")


def _slices(y: Result, dim: int, index: Operand, source: Data) -> tuple[Index, CellExpr, CellExpr]:
    """An item of `index`, whether it is sent to the result's cell, and its value there."""
    if not y.position:
        raise NotCovered
    item = Index(prod(index.shape))
    value = source.broadcast(y.moved(dim, item)) if isinstance(source, Operand) else source
    return item, equal(wrapped(index.broadcast([item]), y.shape[dim]), y.position[dim]), y.stored(value)


@op("scatter", wording="scatter_add", aliases={"tensor": "source"})
def index_add(
    y: Result, input: Cell, dim: Axis, index: Operand, source: Operand, *, alpha: float = 1
) -> CellExpr:
    item, where, value = _slices(y, dim, index, source)
    return input + alpha * total([item], value, where)


@op("scatter", "index_copy index_fill", wording="scatter", aliases={"value": "source", "tensor": "source"})
def index_copy(y: Result, input: Cell, dim: Axis, index: Operand, source: Data) -> CellExpr:
    return _combined(y, input, *_slices(y, dim, index, source), None)


@op("scatter", wording="scatter_reduce")
def index_reduce(
    y: Result,
    input: Cell,
    dim: Axis,
    index: Operand,
    source: Operand,
    reduce: str,
    *,
    include_self: bool = True,
) -> CellExpr:
    return _combined(y, input, *_slices(y, dim, index, source), reduce, include_self)


@op("scatter", wording="index_put")
def put(y: Result, input: Cell, index: Operand, source: Operand, accumulate: bool = False) -> CellExpr:
    item = Index(prod(index.shape))
    where = equal(wrapped(index[unravel(item, index.shape)], prod(y.shape)), ravel(y.position, y.shape))
    return _combined(
        y, input, item, where, source[unravel(item, source.shape)], "sum" if accumulate else None
    )


@op("scatter", aliases={"tensor": "source"})
def masked_scatter(y: Result, input: Cell, mask: Operand, source: Operand) -> CellExpr:
    earlier = indices(y.shape)
    count = total(earlier, mask.broadcast(earlier), ravel(earlier, y.shape) < ravel(y.position, y.shape))
    return choose(mask.broadcast(y.position), source[unravel(count, source.shape)], input)


@op("scatter")
def diagonal_scatter(
    y: Result, input: Cell, src: Operand, offset: int = 0, dim1: Axis = 0, dim2: Axis = 1
) -> CellExpr:
    return off_diagonal(y, src, offset, dim1, dim2, input)
