"""Activation functions, and softmax with its kin."""

import math
from typing import Annotated

from shapetrace.ops import functions
from shapetrace.ops.entries.arithmetic import clamp
from shapetrace.ops.expressions import CellExpr, Each, External, Operand, Position, choose, equal
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import defined, erf, exp, log, log1p, maximum, minimum, sqrt, tanh
from shapetrace.ops.parameters import Axis, Cell, Context, Ignored, Kind, axis_in
from shapetrace.ops.registry import op
from shapetrace.ops.rewriting import substitute


@op("activation", "tanh")
def hyperbolic_tangent(input: Cell) -> CellExpr:
    return tanh(input)


@op("activation", "sigmoid expit")
@defined
def sigmoid(input: Cell) -> CellExpr:
    return 1 / (1 + exp(-input))


@op("activation")
@defined
def log_sigmoid(input: Cell) -> CellExpr:
    return minimum(input, 0) - log1p(exp(-abs(input)))


@op("activation")
@defined
def relu(input: Cell) -> CellExpr:
    return maximum(0, input)


@op("activation")
@defined
def relu6(input: Cell) -> CellExpr:
    return clamp(input, 0, 6)


@op("activation")
@defined
def leaky_relu(input: Cell, negative_slope: Cell = 0.01) -> CellExpr:
    return maximum(0, input) + negative_slope * minimum(0, input)


@op("activation")
def prelu(y: Result, input: Cell, weight: Operand) -> CellExpr:
    return leaky_relu(input, weight.broadcast(y.position[:2] or (0,)))


@op("activation")
def rrelu(
    y: Result,
    input: Cell,
    lower: float = 1 / 8,
    upper: float = 1 / 3,
    training: bool = False,
    generator: Ignored = None,
) -> CellExpr:
    return leaky_relu(
        input, External("uniform", (lower, upper), y.position) if training else (lower + upper) / 2
    )


@op("activation")
@defined
def elu(input: Cell, alpha: float = 1.0) -> CellExpr:
    return maximum(0, input) + alpha * (exp(minimum(0, input)) - 1)


@op("activation")
@defined
def celu(input: Cell, alpha: float = 1.0) -> CellExpr:
    return choose(input > 0, input, alpha * (exp(input / alpha) - 1))


SELU_SCALE, SELU_ALPHA = 1.0507009873554805, 1.6732632423543772


@op("activation")
@defined
def selu(input: Cell) -> CellExpr:
    return SELU_SCALE * elu(input, SELU_ALPHA)


@defined
def gelu(input: CellExpr) -> CellExpr:
    return input * (1 + erf(input / sqrt(2))) / 2


@defined
def gelu_tanh(input: CellExpr) -> CellExpr:
    return input * (1 + tanh(math.sqrt(2 / math.pi) * (input + 0.044715 * input**3))) / 2


@op("activation", "gelu", wording="gelu")
def either_gelu(input: Cell, *, approximate: str = "none") -> CellExpr:
    return gelu_tanh(input) if approximate == "tanh" else gelu(input)


@op("activation")
@defined
def silu(input: Cell) -> CellExpr:
    return input / (1 + exp(-input))


@op("activation")
@defined
def softplus(input: Cell, beta: float = 1.0, threshold: float = 20.0) -> CellExpr:
    return choose(beta * input > threshold, input, log1p(exp(beta * input)) / beta)


@op("activation")
@defined
def mish(input: Cell) -> CellExpr:
    return input * tanh(log1p(exp(input)))


@op("activation")
@defined
def hardtanh(input: Cell, min_val: float = -1.0, max_val: float = 1.0) -> CellExpr:
    return clamp(input, min_val, max_val)


@op("activation")
@defined
def hardsigmoid(input: Cell) -> CellExpr:
    return clamp(input + 3, 0, 6) / 6


@op("activation")
@defined
def hardswish(input: Cell) -> CellExpr:
    return input * clamp(input + 3, 0, 6) / 6


@op("activation")
@defined
def softsign(input: Cell) -> CellExpr:
    return input / (1 + abs(input))


@op("activation")
@defined
def softshrink(input: Cell, lambd: float = 0.5) -> CellExpr:
    return input - clamp(input, -lambd, lambd)


@op("activation")
@defined
def hardshrink(input: Cell, lambd: float = 0.5) -> CellExpr:
    return choose(abs(input) <= lambd, 0, input)


@op("activation")
@defined
def tanhshrink(input: Cell) -> CellExpr:
    return input - tanh(input)


@op("activation", "threshold _threshold")
@defined
def threshold(input: Cell, threshold: float, value: float) -> CellExpr:
    return choose(input <= threshold, value, input)


@op("activation")
def glu(y: Result, input: Operand, dim: Axis = -1) -> CellExpr:
    return input[y.position] * sigmoid(input[y.moved(dim, y.position[dim] + y.shape[dim])])


def _softmax_axis(dim: int | None, context: Context) -> int:
    """Without `dim`, softmax picks an axis by rank."""
    return axis_in((0 if context.rank in (1, 3) else 1) if dim is None else dim, context.rank)


@op("softmax", "softmax log_softmax softmin")
def softmax(
    y: Result, input: Operand, dim: Annotated[int | None, Kind(_softmax_axis)] = None, dtype: Ignored = None
) -> CellExpr:
    axes = [dim or 0]
    scores = input.along(axes, y.position)
    function = functions.log_softmax if y.name == "log_softmax" else functions.softmax
    return function(scores.map(lambda score: -score) if y.name == "softmin" else scores, at=y.at(axes))


@op("softmax", "_softmax", wording="softmax")
def aten_softmax(y: Result, input: Operand, dim: Axis, half_to_float: Ignored) -> CellExpr:
    return softmax(y, input, dim)


@defined
def hard_max(scores: Each, *, at: Position) -> CellExpr:
    """1 at the largest score, and 0 elsewhere."""
    return equal(scores.reduce("argmax"), at[0])


@op("softmax")
def gumbel_softmax(
    y: Result, logits: Operand, tau: Cell = 1, hard: bool = False, eps: Ignored = 1e-10, dim: Axis = -1
) -> CellExpr:
    scores = logits.along([dim], y.position)
    noise = -log(External("exponential", (1,), y.moved(dim, *scores.over)))
    temperature = substitute(tau, {y.position[dim]: scores.over[0]})
    scores = scores.map(lambda score: (score + noise) / temperature)
    return (hard_max if hard else functions.softmax)(scores, at=y.at([dim]))
