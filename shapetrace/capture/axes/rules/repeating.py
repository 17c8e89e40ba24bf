"""Axis rules for ops that repeat or broadcast a tensor."""

from collections.abc import Sequence

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, product
from shapetrace.capture.axes.op_axes import (
    IN_PLACE,
    OpAxes,
    OutputAxes,
    Sizes,
    TensorAxes,
    WithSizes,
    better_name,
    replaced,
)
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import reshaping


def _aligned(op: OpAxes, input: TensorAxes, rank: int, along: Sequence[int] = ()) -> Axes:
    """Its axes, with leading ones added as broadcasting would."""
    axes = input.axes
    input.link(IN_PLACE[rank][rank - input.rank :], along)
    if isinstance(input.tensor, torch.nn.Parameter):
        # A class token is one token. The answer must not be reused for a tensor that is no parameter.
        op.is_reusable = False
        axes = (*(ONE if size.value == 1 and size.has_unknown else size for size in axes[:-1]), *axes[-1:])
    return (ONE,) * (rank - input.rank) + axes


@rule(reshaping.expand)
def expand(op: OpAxes, input: TensorAxes, size: Sizes) -> OutputAxes:
    result = []
    for old, new in zip(_aligned(op, input, len(size)), size):
        if new.value == -1:
            new = old
        elif old.value != 1:
            op.equate(old, new)
            new = better_name(old, new)
        result.append(new)
    return tuple(result)


@rule(reshaping.expand_as)
def expand_as(op: OpAxes, input: TensorAxes, other: TensorAxes) -> OutputAxes:
    for back in range(1, min(input.rank, other.rank) + 1):
        if input.axes[-back].value not in (1, other.axes[-back].value):
            op.report_clash((input, -back), (other, -back))
    return expand(op, input, other.axes)


@rule(reshaping.broadcast_tensors)
def broadcast_tensors(op: OpAxes, tensors: Sequence[TensorAxes]) -> OutputAxes:
    return op.broadcast(tensors)


@rule(reshaping.meshgrid)
def meshgrid(op: OpAxes, tensors: Sequence[TensorAxes], indexing: str) -> OutputAxes:
    order = [*tensors[1::-1], *tensors[2:]] if indexing == "xy" else tensors
    for position, tensor in enumerate(order):
        tensor.link([position] * tensor.rank)
    return tuple(product(tensor.axes) for tensor in order)


@rule(reshaping.repeat)
def repeat(op: OpAxes, input: TensorAxes, repeats: Sizes) -> OutputAxes:
    counts = (ONE,) * (input.rank - len(repeats)) + repeats
    own = counts[len(counts) - input.rank :]
    axes = _aligned(op, input, len(counts), [axis for axis, count in enumerate(own) if count.value != 1])
    return tuple([size if count is ONE else size * count for size, count in zip(axes, counts)])


@rule(reshaping.repeat_interleave)
def repeat_interleave(op: OpAxes, input: TensorAxes, repeats: WithSizes, dim: int | None) -> OutputAxes:
    if dim is None:
        input.link([0] * input.rank, range(input.rank))
        axes, axis = (product(input.axes),), 0
    else:
        axis = input.axis(dim)
        axes = input.stays_in_place((axis,))  # type: ignore[assignment]
    return replaced(axes, axis, None if type(repeats) is TensorAxes else axes[axis] * op.size(repeats))


@rule(reshaping.repeat_positions)
def repeat_positions(op: OpAxes, repeats: TensorAxes) -> OutputAxes:
    repeats.link([0] * repeats.rank, range(repeats.rank))
    return (None,)
