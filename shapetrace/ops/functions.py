"""The named functions that expressions use beyond NumPy's own, and what each stands for.

A formula says `gelu(x)` or `softmax` along an axis, as a paper would. `definition` writes one out.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

from shapetrace.ops.expressions import Along, Apply, CellExpr, Each, Position, apply, bounds, choose
from shapetrace.ops.rewriting import substitute

_P = ParamSpec("_P")

DEFINITIONS: dict[str, Callable[..., CellExpr]] = {}
NUMERICS: dict[str, Callable[..., Any]] = {}
"""Functions of arrays. The axes of an `Each` come last in its array, and those of `at` last in the result."""
LINEAR_FUNCTIONS = frozenset({"negative", "conj", "real", "imag"})
"""Of one value, whose real and imaginary parts count as two numbers."""


def defined(function: Callable[_P, CellExpr]) -> Callable[_P, CellExpr]:
    """Calling it gives a node under the function's name. Its body is what that node stands for.

    A function of whole axes takes `Each` arguments, and may take `at` as a keyword.
    """
    DEFINITIONS[function.__name__] = function

    @wraps(function)
    def node(*args: Any, at: Position = ()) -> CellExpr:
        is_along = any(type(arg) is Each for arg in args)
        return Along(function.__name__, args, tuple(at)) if is_along else Apply(function.__name__, args)

    return node  # type: ignore[return-value]


def numeric(function: Callable[..., Any]) -> Callable[..., CellExpr]:
    """The same for a function of whole axes that has no closed form. Its body computes it with NumPy."""
    NUMERICS[function.__name__] = function
    return lambda *args, at=(): Along(function.__name__, args, tuple(at))


def defines(name: str) -> Callable[[Callable[_P, CellExpr]], Callable[_P, CellExpr]]:
    """Gives a `numeric` function a closed form too. That is for readers: NumPy still computes it."""
    return lambda function: DEFINITIONS.setdefault(name, function)


def definition(node: Apply | Along) -> CellExpr | None:
    """The node written out in simpler functions, if it has a closed form."""
    if node.function not in DEFINITIONS:
        return None
    at = {"at": node.at} if isinstance(node, Along) and node.at else {}
    return DEFINITIONS[node.function](*node.args, **at)


def element(vector: Each, at: Position) -> CellExpr:
    return substitute(vector.body, dict(zip(vector.over, at, strict=True)))


def _primitive(name: str) -> Callable[..., CellExpr]:
    return lambda *args: apply(name, *args)


exp, log, log1p, sqrt, tanh, erf, floor, maximum, minimum, logical_not = map(
    _primitive, ("exp", "log", "log1p", "sqrt", "tanh", "erf", "floor", "maximum", "minimum", "logical_not")
)


def is_floating(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def converted(value: CellExpr, source: str, target: str) -> CellExpr:
    """A value of one dtype as another. Rounding and overflow are not modelled."""
    if target == "bool":
        return value if source == "bool" else apply("not_equal", value, 0)
    if "complex" in source and "complex" not in target:
        value = apply("real", value)
    return apply("integer", value) if is_floating(source) and not is_floating(target) else value


def conjugate(value: CellExpr, dtype: str) -> CellExpr:
    return apply("conj", value) if "complex" in dtype else value


@defined
def wrapped(index: CellExpr, size: int) -> CellExpr:
    """What leaves one end of an axis enters at the other, and a negative index counts from the end."""
    return index % size


@defined
def clamped(index: CellExpr, size: int) -> CellExpr:
    return minimum(maximum(index, 0), size - 1)


@defined
def reflected(index: CellExpr, size: int) -> CellExpr:
    return choose(index < size, abs(index), 2 * (size - 1) - index)


def bordered(border: Callable[[CellExpr, int], CellExpr], index: CellExpr, size: int) -> CellExpr:
    """An index that `border` brings back inside its axis, unless it never leaves it."""
    ends = bounds(index)
    return index if ends and ends[0] >= 0 and ends[1] < size else border(index, size)


@defined
def softmax(scores: Each, *, at: Position) -> CellExpr:
    return exp(element(scores, at)) / scores.map(exp).reduce("sum")


@defined
def log_softmax(scores: Each, *, at: Position) -> CellExpr:
    return element(scores, at) - scores.reduce("logsumexp")


@defined
def variance(values: Each, correction: float) -> CellExpr:
    mean = values.reduce("mean")
    squares = values.map(lambda value: (value - mean) ** 2)
    return squares.reduce("sum") / max(values.count - correction, 0)


@defined
def norm(values: Each, order: float) -> CellExpr:
    if order in (float("inf"), -float("inf")):
        return values.map(abs).reduce("max" if order > 0 else "min")
    if order == 0:
        return values.map(lambda value: apply("not_equal", value, 0)).reduce("sum")
    powers = values.map(lambda value: abs(value) ** order).reduce("sum")
    return sqrt(powers) if order == 2 else powers ** (1 / order)
