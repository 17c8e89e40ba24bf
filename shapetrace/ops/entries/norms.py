"""Normalisation."""

from collections.abc import Mapping
from typing import Any

from shapetrace.ops.expressions import CellExpr, Each, Index, Operand, Position, choose, total, within
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import defined, element, maximum, norm, sqrt, variance
from shapetrace.ops.parameters import Axes, Axis, Cell, Ignored, Ints
from shapetrace.ops.registry import Trait, op


@defined
def standardised(values: Each, eps: float, *, at: Position = ()) -> CellExpr:
    return (element(values, at) - values.reduce("mean")) / sqrt(variance(values, 0) + eps)


@defined
def rms_normalised(values: Each, eps: float, *, at: Position) -> CellExpr:
    return element(values, at) / sqrt(values.map(lambda value: value**2).reduce("mean") + eps)


def _scaled(value: CellExpr, weight: Operand | None, bias: Operand | None, at: Position) -> CellExpr:
    return value * (weight[at] if weight else 1) + (bias[at] if bias else 0)


@op("norm", wording="norm")
def layer_norm(
    y: Result, input: Operand, normalized_shape: Ints, weight: Operand | None = None,
    bias: Operand | None = None, eps: float = 1e-5, cudnn_enable: Ignored = True,
) -> CellExpr:  # fmt: skip
    axes = range(input.rank - len(normalized_shape), input.rank)
    return _scaled(standardised(input.along(axes, y.position), eps, at=y.at(axes)), weight, bias, y.at(axes))


@op("norm")
def rms_norm(
    y: Result, input: Operand, normalized_shape: Ints, weight: Operand | None = None, eps: float | None = None
) -> CellExpr:
    axes = range(input.rank - len(normalized_shape), input.rank)
    eps = (2.0**-52 if y.dtype == "float64" else 2.0**-23) if eps is None else eps
    return _scaled(
        rms_normalised(input.along(axes, y.position), eps, at=y.at(axes)), weight, None, y.at(axes)
    )


@op("norm")
def group_norm(
    y: Result, input: Operand, num_groups: int, weight: Operand | None = None, bias: Operand | None = None,
    eps: float = 1e-5, cudnn_enabled: Ignored = True,
) -> CellExpr:  # fmt: skip
    channel, member, axes = y.position[1], Index(y.shape[1] // num_groups), range(2, input.rank)
    rest = input.along(axes, y.moved(1, channel // member.size * member.size + member))
    group = Each((member, *rest.over), rest.body)
    return _scaled(
        standardised(group, eps, at=(channel % member.size, *y.at(axes))), weight, bias, (channel,)
    )


def _updated_statistics(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    return ("running_mean", "running_var") if arguments["training"] else ()


_WITH_STATISTICS: dict[str, Any] = {
    "traits": Trait.KEEPS_STATISTICS, "writes_aside": _updated_statistics, "wording": "norm",
    "aliases": {"use_input_stats": "training"},
}  # fmt: skip


# It is tried first: only its last argument tells it from the form in `torch.nn.functional`.
@op("norm", "batch_norm instance_norm", **_WITH_STATISTICS)
def torch_batch_norm(
    y: Result, input: Operand, weight: Operand | None, bias: Operand | None, running_mean: Operand | None,
    running_var: Operand | None, training: bool, momentum: float, eps: float, cudnn_enabled: Ignored,
) -> CellExpr:  # fmt: skip
    return batch_norm(y, input, running_mean, running_var, weight, bias, training, momentum, eps)


@op("norm", **_WITH_STATISTICS)
def native_batch_norm(
    y: Result, input: Operand, weight: Operand | None, bias: Operand | None, running_mean: Operand | None,
    running_var: Operand | None, training: bool, momentum: float, eps: float,
) -> CellExpr | None:  # fmt: skip
    return (
        None if y.number else batch_norm(y, input, running_mean, running_var, weight, bias, training, 0, eps)
    )


@op("norm", "batch_norm instance_norm", **_WITH_STATISTICS)
def batch_norm(
    y: Result, input: Operand, running_mean: Operand | None = None, running_var: Operand | None = None,
    weight: Operand | None = None, bias: Operand | None = None, training: bool = False,
    momentum: float | None = 0.1, eps: float = 1e-5,
) -> CellExpr:  # fmt: skip
    """`training` says whether the statistics are the input's own."""
    channel = y.position[1]
    if running_mean and running_var and not training:
        value = (input[y.position] - running_mean[channel]) / sqrt(running_var[channel] + eps)
    else:
        axes = [*[0] * (y.name != "instance_norm"), *range(2, input.rank)]
        value = standardised(input.along(axes, y.position), eps, at=y.at(axes))
    return _scaled(value, weight, bias, (channel,))


@op("norm")
def local_response_norm(
    y: Result, input: Operand, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> CellExpr:
    tap = Index(size)
    neighbour = y.position[1] + tap - size // 2
    squares = total([tap], input[y.moved(1, neighbour)] ** 2, within(neighbour, y.shape[1]))
    return input[y.position] / (k + alpha / size * squares) ** beta


# Torch always spells out `dim`, so a call without one has passed None, which means all axes.
@op("norm")
def normalize(y: Result, input: Operand, p: float = 2.0, dim: Axes = (), eps: float = 1e-12) -> CellExpr:
    return input[y.position] / maximum(norm(input.along(dim, y.position), p), eps)


def _all_but(operand: Operand, dim: int) -> list[int]:
    """Here -1 stands for no axis at all."""
    return [axis for axis in range(operand.rank) if dim == -1 or axis != dim % operand.rank]


@op("norm", "_weight_norm")
def weight_norm(y: Result, v: Operand, g: Cell, dim: int = 0) -> CellExpr:
    return g * v[y.position] / norm(v.along(_all_but(v, dim), y.position), 2)


@op("norm")
def norm_except_dim(y: Result, v: Operand, pow: float = 2, dim: int = 0) -> CellExpr:
    axes = _all_but(v, dim)
    return norm(v.along(axes, y.unreduced(v.rank, axes)), pow)


@op("norm")
def renorm(y: Result, input: Operand, p: float, dim: Axis, maxnorm: float) -> CellExpr:
    return input[y.position] * shrinkage(norm(input.along(_all_but(input, dim), y.position), p), maxnorm)


@defined
def shrinkage(length: CellExpr, limit: float) -> CellExpr:
    """The factor that brings a vector's length down to a limit."""
    return choose(length > limit, limit / (length + 1e-7), 1)
