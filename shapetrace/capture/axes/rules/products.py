"""Axis rules for ops that multiply matrices. Each also counts its multiply-adds."""

from collections.abc import Hashable, Sequence
from functools import lru_cache
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes
from shapetrace.capture.axes.op_axes import (
    IN_PLACE,
    OUTPUT,
    AxisLinks,
    OpAxes,
    OperandAxis,
    OutputAxes,
    TensorAxes,
)
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import products
from shapetrace.ops.parameters import NotCovered
from shapetrace.ops.patterns import einsum_labels


@rule(products.linear)
def linear(op: OpAxes, input: TensorAxes, weight: TensorAxes, bias: TensorAxes | None) -> OutputAxes:
    last = input.rank - 1
    op.require_equal((input, last), (weight, -1))
    input.link((*IN_PLACE[last], None), (last,))
    weight.link((last, None)[-weight.rank :], (weight.rank - 1,))
    op.count_multiply_adds((input, range(input.rank)), (weight, range(weight.rank - 1)))
    result = input.axes[:-1] + weight.axes[:-1]
    if bias and bias.rank:
        bias.links = IN_PLACE[len(result)][-bias.rank :]
        if weight.rank == 2 and (bias.axes[-1].value != 1 or weight.axes[0].value == 1):
            op.require_equal((weight, 0), (bias, -1))
    return result


@rule(products.bilinear)
def bilinear(op: OpAxes, input1: TensorAxes, input2: TensorAxes, weight: TensorAxes) -> OutputAxes:
    last = input1.rank - 1
    for axis, operand in enumerate((input1, input2), 1):
        op.require_equal((operand, last), (weight, axis))
        operand.link((*IN_PLACE[last], None), (last,))
    weight.link((last, None, None), (1, 2))
    op.count_multiply_adds((input1, range(last)), (weight, range(3)))
    return (*(op.require_equal((input1, axis), (input2, axis)) for axis in range(last)), weight.axes[0])


@rule(products.matmul)
def matmul(op: OpAxes, input: TensorAxes, other: TensorAxes) -> Axes:
    inner, has_rows, has_columns = max(other.rank - 2, 0), input.rank > 1, other.rank > 1
    op.require_equal((input, -1), (other, inner))
    batch = op.broadcast((input, other), trailing=2)
    result = batch + input.axes[-2:-1] + other.axes[inner + 1 :]
    input.link(input.links + (len(batch),) * has_rows + (None,), (input.rank - 1,))
    other.link(other.links + (None,) + (len(result) - 1,) * has_columns, (inner,))
    rows = len(result) - has_columns
    op.count_multiply_adds((OUTPUT, range(rows)), (input, input.along), (OUTPUT, range(rows, len(result))))
    return result


@rule(products.addmm)
def addmm(op: OpAxes, input: TensorAxes, mat1: TensorAxes, mat2: TensorAxes) -> OutputAxes:
    result = matmul(op, mat1, mat2)
    input.links = IN_PLACE[len(result)][len(result) - input.rank :]
    for back in range(1, input.rank + 1):
        added = input.axes[-back]
        if added.value != 1:
            op.equate(result[-back], added)
            if result[-back].value != added.value:
                origin = (mat2, -1) if back == 1 and len(result) > 1 else (mat1, len(result) - back)
                op.report_clash(origin, (input, -back))
    return result


@rule(products.grouped_matmul)
def grouped_matmul(op: OpAxes, input: TensorAxes, mat2: TensorAxes) -> OutputAxes:
    """Each run of rows is multiplied by its own matrix, as in a mixture of experts."""
    if (input.rank, mat2.rank) != (2, 3):
        raise NotCovered
    op.require_equal((input, 1), (mat2, 1))
    input.link((0, None), (1,))
    mat2.link((None, None, 1), (0, 1))
    op.count_multiply_adds((input, (0, 1)), (mat2, (2,)))
    return input.axes[0], mat2.axes[2]


Labels = tuple[Hashable, ...]
"""One for each axis of a tensor."""


def contract(op: OpAxes, operands: Sequence[TensorAxes], labels: tuple[Labels, ...], output: Labels) -> Axes:
    """Axes with one label are broadcast together, and those whose label is not in `output` are summed."""
    groups: dict[Hashable, list[OperandAxis]] = {}
    for operand, own in zip(operands, labels, strict=True):
        if len(own) != operand.rank:
            raise NotCovered
        for axis, label in enumerate(own):
            groups.setdefault(label, []).append((operand, axis))
        operand.links, operand.along = _links(own, output)
    sizes = {label: op.broadcast_size(group) for label, group in groups.items()}
    widths = [tuple([None if size is ONE else size.value != 1 for size in each.axes]) for each in operands]
    for counted in _products(labels, output, tuple(widths)):
        op.count_multiply_adds(*[(operands[number], (axis,)) for number, axis in counted])
    return tuple([sizes[label] for label in output])


@lru_cache(maxsize=1024)
def _links(labels: Labels, output: Labels) -> tuple[AxisLinks, tuple[int, ...]]:
    links = tuple(output.index(label) if label in output else None for label in labels)
    return links, tuple(axis for axis, link in enumerate(links) if link is None)


@lru_cache(maxsize=1024)
def _products(
    labels: tuple[Labels, ...], output: Labels, widths: tuple[tuple[bool | None, ...], ...]
) -> list[list[tuple[int, int]]]:
    """Per multiplication that sums anything, the operands' axes that its multiply-adds run over.

    Operands are multiplied from left to right. A label that only one side has is summed beforehand.
    `widths` tells of each axis whether it is longer than 1, and is None where it is 1 at any sizes.
    """

    def real(number: int) -> dict[Hashable, tuple[int, int]]:
        return {k: (number, at) for at, k in enumerate(labels[number]) if widths[number][at] is not None}

    def is_wide(axis: tuple[int, int]) -> bool | None:
        return widths[axis[0]][axis[1]]

    held, found = real(0), []
    for number in range(1, len(labels)):
        new = real(number)
        needed = {*output, *(label for later in labels[number + 1 :] for label in later)}
        summed = [k for k in held if k in new and k not in needed and is_wide(held[k]) == is_wide(new[k])]
        both = held | {
            label: axis for label, axis in new.items() if label not in held or not is_wide(held[label])
        }
        held = {label: axis for label, axis in both.items() if label in needed}
        if summed:
            found.append([axis for label, axis in both.items() if label in needed or label in summed])
    return found


@lru_cache(maxsize=1024)
def labels_of(
    equation: str, ranks: tuple[int, ...], words: bool = False
) -> tuple[tuple[Labels, ...], Labels]:
    terms, output = einsum_labels(equation, ranks, words)
    return tuple(map(tuple, terms)), tuple(output)


@rule(products.einsum)
def einsum(op: OpAxes, equation: str, operands: Sequence[TensorAxes]) -> OutputAxes:
    if not isinstance(equation, str):
        raise NotCovered  # the form with lists of numbers
    return contract(op, operands, *labels_of(equation, tuple([each.rank for each in operands])))


@rule(products.tensordot)
def tensordot(op: OpAxes, input: TensorAxes, other: TensorAxes, dims: Any) -> OutputAxes:
    if type(dims) is TensorAxes:
        raise NotCovered
    left, right = list(range(input.rank)), list(range(input.rank, input.rank + other.rank))
    for first, second in zip(range(-dims, 0), range(dims)) if isinstance(dims, int) else zip(*dims):
        right[second] = left[first]
    output = [label for label in left + right if (left + right).count(label) == 1]
    return contract(op, (input, other), (tuple(left), tuple(right)), tuple(output))


@rule(products.inner)
def inner(op: OpAxes, input: TensorAxes, other: TensorAxes) -> OutputAxes:
    return tensordot(op, input, other, ([-1], [-1]) if input.rank and other.rank else 0)


@rule(products.outer)
def outer(op: OpAxes, input: TensorAxes, vec2: TensorAxes) -> OutputAxes:
    return tensordot(op, input, vec2, 0)


@rule(products.cdist)
def cdist(op: OpAxes, x1: TensorAxes, x2: TensorAxes) -> OutputAxes:
    op.require_equal((x1, -1), (x2, -1))
    batch = op.broadcast((x1, x2), trailing=2)
    for axis, operand in enumerate((x1, x2), len(batch)):
        operand.link((*operand.links, axis, None), operand.last(1))
    return (*batch, x1.axes[-2], x2.axes[-2])


@rule(products.kron)
def kron(op: OpAxes, input: TensorAxes, other: TensorAxes) -> OutputAxes:
    rank = max(input.rank, other.rank)
    for operand in (input, other):
        operand.link(range(rank - operand.rank, rank), range(operand.rank))
    left, right = ((ONE,) * (rank - operand.rank) + operand.axes for operand in (input, other))
    return tuple(first * second for first, second in zip(left, right))


@rule(products.cross, products.cross_along_first)
def cross(op: OpAxes, input: TensorAxes, other: TensorAxes, dim: int | None) -> OutputAxes:
    axes = op.broadcast((input, other))
    input.along = other.along = (
        [size.value for size in input.axes].index(3) if dim is None else input.axis(dim),
    )
    return axes
