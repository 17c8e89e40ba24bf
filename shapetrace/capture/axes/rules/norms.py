"""Axis rules for normalisations."""

from collections.abc import Sequence
from typing import Any

from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.reducing import reduce
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import norms
from shapetrace.ops.parameters import NotCovered, as_tuple


def _laid_along(op: OpAxes, input: TensorAxes, axes: Sequence[int], *weights: TensorAxes | None) -> None:
    """Weights and statistics have exactly these axes of the input. One clash is enough to report."""
    links = tuple(axes)
    for weight in weights:
        if weight and weight.rank == len(links):
            weight.links = links
            for own, axis in enumerate(links):
                op.require_equal((input, axis), (weight, own))
            if op.clashes:
                return


@rule(norms.layer_norm, norms.rms_norm)
def layer_norm(
    op: OpAxes,
    input: TensorAxes,
    normalized_shape: Any,
    weight: TensorAxes | None,
    bias: TensorAxes | None = None,
) -> OutputAxes:
    along = input.last(len(as_tuple(normalized_shape)))
    _laid_along(op, input, along, weight, bias)
    return input.stays_in_place(along)


@rule(norms.batch_norm, norms.torch_batch_norm, norms.native_batch_norm)
def batch_norm(
    op: OpAxes, input: TensorAxes, running_mean: TensorAxes | None, running_var: TensorAxes | None,
    weight: TensorAxes | None, bias: TensorAxes | None, training: bool,
) -> OutputAxes:  # fmt: skip
    if input.rank < 2:
        raise NotCovered  # torch accepts an empty vector
    _laid_along(op, input, (1,), running_mean, running_var, weight, bias)
    samples = () if op.name == "instance_norm" else (0,)
    # With stored statistics, each element is only scaled and shifted.
    return [input.stays_in_place((*samples, *range(2, input.rank)) if training else ())]


@rule(norms.group_norm)
def group_norm(
    op: OpAxes, input: TensorAxes, weight: TensorAxes | None, bias: TensorAxes | None
) -> OutputAxes:
    _laid_along(op, input, (1,), weight, bias)
    return input.stays_in_place(range(1, input.rank))


@rule(norms.normalize)
def normalize(op: OpAxes, input: TensorAxes, dim: Any) -> OutputAxes:
    return input.stays_in_place(input.axis_set(dim))


def _all_but(input: TensorAxes, axis: int) -> list[int]:
    return [other for other in range(input.rank) if other != axis]


@rule(norms.renorm)
def renorm(op: OpAxes, input: TensorAxes, dim: int) -> OutputAxes:
    return input.stays_in_place(_all_but(input, input.axis(dim)))


@rule(norms.weight_norm)
def weight_norm(op: OpAxes, v: TensorAxes, g: TensorAxes, dim: int) -> OutputAxes:
    op.broadcast((v, g))
    return v.stays_in_place(_all_but(v, dim if dim == -1 else v.axis(dim)))  # -1 stands for no axis


@rule(norms.norm_except_dim)
def norm_except_dim(op: OpAxes, v: TensorAxes, dim: int) -> OutputAxes:
    if dim == -1:
        return reduce(op, v)
    return reduce(op, v, _all_but(v, v.axis(dim)), keepdim=True) if v.rank > 1 else v.stays_in_place()
