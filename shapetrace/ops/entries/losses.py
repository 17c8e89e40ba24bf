"""Losses. Torch hands over their options by keyword, and always with `reduction`."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from shapetrace.ops.entries.activations import log_sigmoid
from shapetrace.ops.entries.arithmetic import xlogy
from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    Reduce,
    apply,
    broadcast_shape,
    choose,
    equal,
    indices,
    inserted,
    total,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import defined, exp, is_floating, log, log_softmax, maximum
from shapetrace.ops.parameters import Context, Data, Kind, NotCovered
from shapetrace.ops.registry import op


def _reduction(reduction: str | int, context: Context) -> str:
    """The deprecated `size_average` and `reduce` override it."""
    average, reduce = (context.arguments.get(name) for name in ("size_average", "reduce"))
    if average is not None or reduce is not None:
        return "none" if reduce is False else "sum" if average is False else "mean"
    return ("none", "mean", "sum")[reduction] if isinstance(reduction, int) else reduction


Reduction = Annotated[str, Kind(_reduction)]


def _over_cells(y: Result, reduction: str, loss: Callable[..., CellExpr], *operands: Any) -> CellExpr:
    """`loss` of one cell of each operand, and then its mean or sum."""
    shape = broadcast_shape(*(operand.shape for operand in operands if isinstance(operand, Operand)))
    over = y.position if reduction == "none" else indices(shape)
    value = loss(*(each.broadcast(over) if isinstance(each, Operand) else each for each in operands))
    return value if reduction == "none" else Reduce(reduction, over, value)


@op("reduce", "mse_loss l1_loss", wording="loss")
def distance_loss(
    y: Result,
    input: Operand,
    target: Operand,
    *,
    reduction: Reduction,
    weight: Operand | None = None,
) -> CellExpr:
    def loss(value: CellExpr, wanted: CellExpr, weight: CellExpr) -> CellExpr:
        return weight * ((value - wanted) ** 2 if y.name == "mse_loss" else abs(value - wanted))

    if weight and reduction == "mean":
        return _over_cells(y, "sum", loss, input, target, weight) / weight.whole().reduce("sum")
    return _over_cells(y, reduction, loss, input, target, weight or 1)


@defined
def huber(error: CellExpr, delta: float) -> CellExpr:
    return choose(abs(error) < delta, error**2 / 2, delta * (abs(error) - delta / 2))


@op("reduce", wording="loss")
def huber_loss(
    y: Result, input: Operand, target: Operand, *, reduction: Reduction, delta: float = 1.0,
    weight: Operand | None = None,
) -> CellExpr:  # fmt: skip
    return _over_cells(y, reduction, lambda x, t, w: w * huber(x - t, delta), input, target, weight or 1)


@op("reduce", wording="loss")
def smooth_l1_loss(
    y: Result, input: Operand, target: Operand, *, reduction: Reduction, beta: float = 1.0
) -> CellExpr:
    return _over_cells(
        y, reduction, lambda x, t: huber(x - t, beta) / beta if beta else abs(x - t), input, target
    )


@op("reduce", wording="loss")
def kl_div(
    y: Result, input: Operand, target: Operand, *, reduction: Reduction, log_target: bool = False
) -> CellExpr:
    def loss(value: CellExpr, wanted: CellExpr) -> CellExpr:
        return exp(wanted) * (wanted - value) if log_target else xlogy(wanted, wanted) - wanted * value

    if reduction == "batchmean":  # the batch is the input's, even if the target broadcasts it
        return _over_cells(y, "sum", loss, input, target) / (input.shape or (1,))[0]
    return _over_cells(y, reduction, loss, input, target)


@op("reduce", wording="loss")
def binary_cross_entropy(
    y: Result,
    input: Operand,
    target: Operand,
    *,
    weight: Operand | None = None,
    reduction: Reduction,
) -> CellExpr:
    def loss(chance: CellExpr, wanted: CellExpr, weight: CellExpr) -> CellExpr:
        return -(wanted * maximum(log(chance), -100) + (1 - wanted) * maximum(log(1 - chance), -100)) * weight

    return _over_cells(y, reduction, loss, input, target, weight or 1)


@op("reduce", wording="loss")
def binary_cross_entropy_with_logits(
    y: Result, input: Operand, target: Operand, *, weight: Operand | None = None,
    reduction: Reduction, pos_weight: Operand | None = None,
) -> CellExpr:  # fmt: skip
    def loss(logit: CellExpr, wanted: CellExpr, weight: CellExpr, positive: CellExpr) -> CellExpr:
        return -(positive * wanted * log_sigmoid(logit) + (1 - wanted) * log_sigmoid(-logit)) * weight

    return _over_cells(y, reduction, loss, input, target, weight or 1, pos_weight or 1)


@op("reduce", wording="loss")
def poisson_nll_loss(
    y: Result, input: Operand, target: Operand, *, log_input: bool = True, full: bool = False,
    eps: float = 1e-8, reduction: Reduction,
) -> CellExpr:  # fmt: skip
    def loss(rate: CellExpr, count: CellExpr) -> CellExpr:
        stirling = choose(count > 1, count * log(count) - count + log(2 * math.pi * count) / 2, 0)
        return (exp(rate) - count * rate if log_input else rate - count * log(rate + eps)) + (
            stirling if full else 0
        )

    return _over_cells(y, reduction, loss, input, target)


@op("reduce", wording="loss")
def gaussian_nll_loss(
    y: Result, input: Operand, target: Operand, var: Data, *, full: bool = False, eps: float = 1e-6,
    reduction: Reduction,
) -> CellExpr:  # fmt: skip
    if isinstance(var, Operand) and var.rank < input.rank:
        raise NotCovered  # one variance for each row, which is not how broadcasting aligns it

    def loss(mean: CellExpr, wanted: CellExpr, variance: CellExpr) -> CellExpr:
        variance = maximum(variance, eps)
        return (log(variance) + (mean - wanted) ** 2 / variance) / 2 + (
            math.log(2 * math.pi) / 2 if full else 0
        )

    return _over_cells(y, reduction, loss, input, target, var)


@op("reduce", wording="loss")
def soft_margin_loss(y: Result, input: Operand, target: Operand, *, reduction: Reduction) -> CellExpr:
    return _over_cells(y, reduction, lambda score, sign: -log_sigmoid(sign * score), input, target)


@op("reduce", wording="loss")
def hinge_embedding_loss(
    y: Result, input: Operand, target: Operand, *, margin: float = 1.0, reduction: Reduction
) -> CellExpr:
    def loss(distance: CellExpr, sign: CellExpr) -> CellExpr:
        return choose(equal(sign, -1), 0, distance) + choose(equal(sign, 1), 0, maximum(0, margin - distance))

    return _over_cells(y, reduction, loss, input, target)


@op("reduce", wording="loss")
def margin_ranking_loss(
    y: Result, input1: Operand, input2: Operand, target: Operand, *, margin: float = 0,
    reduction: Reduction,
) -> CellExpr:  # fmt: skip
    return _over_cells(
        y, reduction, lambda a, b, sign: maximum(0, margin - sign * (a - b)), input1, input2, target
    )


@op("reduce", "cross_entropy nll_loss", wording="loss")
def class_loss(
    y: Result, input: Operand, target: Operand, *, weight: Operand | None = None, ignore_index: int = -100,
    reduction: Reduction, label_smoothing: float = 0.0,
) -> CellExpr:  # fmt: skip
    axis = min(1, input.rank - 1)
    each_class = Index(input.shape[axis])
    samples = y.position if reduction == "none" else indices(input.shape[:axis] + input.shape[axis + 1 :])
    if len(samples) != input.rank - 1:
        raise NotCovered

    def surprise(label: CellExpr) -> CellExpr:
        position = inserted(samples, axis, label)
        chance = (
            input[position]
            if y.name == "nll_loss"
            else log_softmax(input.along([axis], position), at=(label,))
        )
        return -chance * (weight[label] if weight else 1)

    if is_floating(target.dtype):  # a probability for each class
        share = target[inserted(samples, axis, each_class)] * (1 - label_smoothing) + apply(
            "divide", label_smoothing, each_class.size
        )
        loss = total([each_class], share * surprise(each_class))
        return loss if reduction == "none" else Reduce(reduction, samples, loss)
    label = target.broadcast(samples or (0,))
    loss, counts = surprise(label), apply("not_equal", label, ignore_index)
    if label_smoothing:
        loss = (1 - label_smoothing) * loss + label_smoothing * Reduce(
            "mean", (each_class,), surprise(each_class)
        )
    if reduction == "none":
        return choose(counts, loss, 0)
    if weight and reduction == "mean":
        return total(samples, loss, counts) / total(samples, weight[label], counts)
    return Reduce(reduction, samples, loss, counts)
