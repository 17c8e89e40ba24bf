"""Axis rules for ops that put axes in another order."""

from collections.abc import Sequence
from typing import Any

from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import reshaping, shifting
from shapetrace.ops.parameters import as_tuple


@rule(reshaping.permute)
def permute(op: OpAxes, input: TensorAxes, dims: Sequence[int]) -> OutputAxes:
    links = [0] * input.rank
    for position, dim in enumerate(dims):
        links[dim] = position
    input.links = tuple(links)
    return tuple([input.axes[dim] for dim in dims])


@rule(reshaping.transpose, reshaping.transpose_matrices)
def transpose(op: OpAxes, input: TensorAxes, dim0: int = -2, dim1: int = -1) -> OutputAxes:
    order = list(range(input.rank))
    if order:
        first, second = input.axis(dim0), input.axis(dim1)
        order[first], order[second] = second, first
    return permute(op, input, order)


@rule(reshaping.reverse_axes)
def reverse_axes(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return permute(op, input, range(input.rank)[::-1])


@rule(reshaping.movedim)
def movedim(op: OpAxes, input: TensorAxes, source: Any, destination: Any) -> OutputAxes:
    moved, targets = (list(map(input.axis, as_tuple(dims))) for dims in (source, destination))
    order = [axis for axis in range(input.rank) if axis not in moved]
    for target, axis in sorted(zip(targets, moved)):
        order.insert(target, axis)
    return permute(op, input, order)


@rule(shifting.rot90)
def rot90(op: OpAxes, input: TensorAxes, k: int, dims: Sequence[int]) -> OutputAxes:
    input.along = input.axis_set(dims)
    return transpose(op, input, *dims) if k % 2 else input.stays_in_place(input.along)
