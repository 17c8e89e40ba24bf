"""Sums of products: linear layers, matrix products and einsum."""

from collections.abc import Hashable, Sequence
from math import prod
from typing import Annotated, Any

from shapetrace.ops.expressions import (
    CellExpr,
    Each,
    External,
    Index,
    Operand,
    choose,
    total,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import conjugate, norm
from shapetrace.ops.parameters import Axis, Cell, Context, Ignored, Kind, NotCovered
from shapetrace.ops.patterns import einsum_labels
from shapetrace.ops.registry import op


@op("linear")
def linear(y: Result, input: Operand, weight: Operand, bias: Cell = 0) -> CellExpr:
    rows, column = y.position[: input.rank - 1], y.position[input.rank - 1 :]
    feature = Index(input.shape[-1])
    return total([feature], weight[*column, feature] * input[*rows, feature]) + bias


@op("linear")
def bilinear(y: Result, input1: Operand, input2: Operand, weight: Operand, bias: Cell = 0) -> CellExpr:
    *rows, column = y.position
    first, second = Index(input1.shape[-1]), Index(input2.shape[-1])
    return (
        total([first, second], input1[*rows, first] * weight[column, first, second] * input2[*rows, second])
        + bias
    )


_SECOND_FACTOR = dict.fromkeys(["mat2", "vec", "tensor", "dense"], "other") | {"sparse": "input"}


@op("matmul", "matmul linalg_matmul mm bmm mv dot vdot _sparse_mm spmm", aliases=_SECOND_FACTOR)
def matmul(y: Result, input: Operand, other: Operand) -> CellExpr:
    inner, has_row, has_column = Index(input.shape[-1]), input.rank > 1, other.rank > 1
    end = len(y.position) - has_row - has_column
    batch, row, column = y.position[:end], y.position[end : end + has_row], y.position[end + has_row :]
    left: CellExpr = input.broadcast((*batch, *row, inner))
    left = conjugate(left, input.dtype) if y.name == "vdot" else left
    return total([inner], left * other.broadcast((*batch, inner, *column)))


_FACTORS = dict.fromkeys(["batch1", "mat", "vec1"], "mat1") | dict.fromkeys(["batch2", "vec", "vec2"], "mat2")


@op("matmul", "addmm baddbmm addmv", wording="matmul", aliases=_FACTORS)
def addmm(
    y: Result, input: Cell, mat1: Operand, mat2: Operand, *, beta: float = 1, alpha: float = 1
) -> CellExpr:
    return alpha * matmul(y, mat1, mat2) + (beta * input if beta else 0)


@op("matmul", "_grouped_mm")
def grouped_matmul(
    y: Result, input: Operand, mat2: Operand, offs: Operand | None = None, bias: Operand | None = None
) -> CellExpr:
    """Rows are in groups that end at `offs`, and each group has a matrix of its own."""
    if (input.rank, mat2.rank) != (2, 3) or offs is None or bias:
        raise NotCovered
    (row, column), inner = y.position, Index(input.shape[-1])
    group = offs.whole().map(lambda end: end <= row).reduce("sum")
    product = total([inner], input[row, inner] * mat2[group, inner, column])
    return choose(row < offs[offs.shape[0] - 1], product, External("empty", (), y.position))


def contraction(
    y: Result, operands: Sequence[Operand], labels: Sequence[Sequence[Hashable]], output: Sequence[Hashable]
) -> CellExpr:
    """Axes with one label are broadcast together, and those whose label is not in `output` are summed."""
    sizes: dict[Hashable, int] = {}
    for operand, own in zip(operands, labels):
        for label, size in zip(own, operand.shape, strict=True):
            sizes[label] = sizes.get(label, 1) if size == 1 else size
    summed = {label: Index(size) for label, size in sizes.items() if label not in output}
    index = summed | dict(zip(output, y.position, strict=True))
    cells = [operand.broadcast([index[label] for label in own]) for operand, own in zip(operands, labels)]
    return total(list(summed.values()), prod(cells))


EinsumEquation = Annotated[str, Kind(lambda equation, _: equation.replace(" ", ""))]


@op("matmul")
def einsum(y: Result, equation: EinsumEquation, *operands: Operand) -> CellExpr:
    return contraction(y, operands, *einsum_labels(equation, [operand.rank for operand in operands]))


def _paired_axes(dims: Any, context: Context) -> tuple[tuple[int, int], ...]:
    left, right = context.arguments["input"].rank, context.arguments["other"].rank
    pairs = zip(range(-dims, 0), range(dims)) if isinstance(dims, int) else zip(*dims)
    return tuple(sorted((first % left, second % right) for first, second in pairs))


@op("matmul", aliases={"b": "other"})
def tensordot(
    y: Result, input: Operand, other: Operand, dims: Annotated[Any, Kind(_paired_axes)] = 2
) -> CellExpr:
    left, right = list(range(input.rank)), list(range(input.rank, input.rank + other.rank))
    for first, second in dims:
        right[second] = first
    output = [label for label in left + right if (left + right).count(label) == 1]
    return contraction(y, (input, other), (left, right), output)


@op("matmul")
def inner(y: Result, input: Operand, other: Operand) -> CellExpr:
    return tensordot(y, input, other, [(input.rank - 1, other.rank - 1)] if input.rank and other.rank else [])


@op("matmul", "outer ger")
def outer(y: Result, input: Operand, vec2: Operand) -> CellExpr:
    return tensordot(y, input, vec2, [])


@op("other")
def kron(y: Result, input: Operand, other: Operand) -> CellExpr:
    block = (1,) * (len(y.shape) - other.rank) + other.shape
    pairs = list(zip(y.position, block))
    return input.broadcast([at // size for at, size in pairs]) * other.broadcast(
        [at % size for at, size in pairs]
    )


@op("other", "linalg_cross")
def cross(y: Result, input: Operand, other: Operand, *, dim: Axis = -1) -> CellExpr:
    following, last = (y.moved(dim, (y.position[dim] + step) % 3) for step in (1, 2))
    return input.broadcast(following) * other.broadcast(last) - input.broadcast(last) * other.broadcast(
        following
    )


@op("other", "cross", wording="cross")
def cross_along_first(y: Result, input: Operand, other: Operand, dim: Axis | None = None) -> CellExpr:
    return cross(y, input, other, dim=input.shape.index(3) if dim is None else dim)


@op("other")
def cdist(y: Result, x1: Operand, x2: Operand, p: float = 2.0, compute_mode: Ignored = None) -> CellExpr:
    *batch, first, second = y.position
    feature = Index(x1.shape[-1])
    return norm(
        Each((feature,), x1.broadcast((*batch, first, feature)) - x2.broadcast((*batch, second, feature))), p
    )
