"""Ops that make a tensor from sizes, numbers or chance, and those that fill one."""

import math
from typing import Annotated, Any

from shapetrace.ops.expressions import (
    CellExpr,
    External,
    ListItem,
    Operand,
    apply,
    choose,
    equal,
    ravel,
    select,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import converted, exp, is_floating, sqrt
from shapetrace.ops.parameters import Cell, Data, DescribedArgument, Ignored, Kind, NotCovered, Size, Template
from shapetrace.ops.registry import Trait, Write, op

_FILLS = {"zeros": 0, "zero": 0, "ones": 1}
_SOURCES = {"empty": ("empty", ()), "rand": ("uniform", (0, 1)), "randn": ("normal", (0, 1))}


def _filling(y: Result) -> CellExpr:
    kind = y.name.removeprefix("new_").partition("_")[0]
    if kind == "rand" and not is_floating(y.dtype):
        raise NotCovered  # `other & tensor`, which older traces have under this name
    return _FILLS[kind] if kind in _FILLS else External(*_SOURCES[kind], y.position)


@op("factory", "zeros ones rand randn", wording="factory")
@op("factory", "empty", Trait.UNINITIALISED, wording="factory")
def filled(y: Result, *size: Size) -> CellExpr:
    return _filling(y)


@op("factory", "new_zeros new_ones zeros_like ones_like rand_like randn_like zero", wording="factory")
@op("factory", "new_empty empty_like", Trait.UNINITIALISED, wording="factory")
def filled_like(y: Result, input: Template, *size: Size) -> CellExpr:
    return _filling(y)


@op(
    "factory",
    "empty_strided empty_permuted",
    Trait.UNINITIALISED,
    wording="factory",
    aliases={"physical_layout": "stride"},
)
def empty_strided(y: Result, size: Size, stride: Ignored) -> CellExpr:
    return _filling(y)


@op("factory", traits=Trait.UNINITIALISED, wording="factory")
def new_empty_strided(y: Result, input: Template, size: Size, stride: Ignored) -> CellExpr:
    return _filling(y)


@op("factory", wording="factory")
def full(y: Result, size: Size, fill_value: Cell) -> CellExpr:
    return y.stored(fill_value)


@op("factory", wording="factory")
def new_full(y: Result, input: Template, size: Size, fill_value: Cell) -> CellExpr:
    return y.stored(fill_value)


@op(
    "factory",
    "full_like fill constant",
    wording="factory",
    aliases={"value": "fill_value", "val": "fill_value"},
)
def full_like(y: Result, input: Template, fill_value: Cell) -> CellExpr:
    return y.stored(fill_value)


def _flat(data: Any) -> list[Any]:
    return [leaf for item in data for leaf in _flat(item)] if isinstance(data, tuple) else [data]


@op("factory", "tensor scalar_tensor", wording="factory", aliases={"s": "data"})
@op("factory", "as_tensor asarray", Trait.BORROWS_MEMORY, wording="factory", aliases={"obj": "data"})
def from_data(
    y: Result, data: Data, dtype: Ignored = None, device: Ignored = None, *, copy: Ignored = None
) -> CellExpr:
    if isinstance(data, Operand):
        return y.stored(data[y.position])
    if isinstance(data, range):
        return y.position[0] * data.step + data.start
    items, place = _flat(data), ravel(y.position, y.shape)
    if any(isinstance(item, DescribedArgument | range) for item in items):
        if any(isinstance(item, Operand) for item in items):
            raise NotCovered
        return External("data", (), y.position)
    cells = [y.stored(item[(0,) * item.rank] if isinstance(item, Operand) else item) for item in items]
    if len(cells) != math.prod(y.shape):
        raise NotCovered
    if len(cells) > 1 and not any(isinstance(item, Operand) for item in items):
        return ListItem(tuple(cells), place)
    return select([(equal(place, number), cell) for number, cell in enumerate(cells[:-1])], cells[-1])


@op("factory", wording="factory")
def new_tensor(y: Result, input: Template, data: Data) -> CellExpr:
    return from_data(y, data)


def _is_data(value: Any, dtype: str | None) -> bool:
    return not isinstance(value, int) and type(value).__name__ != "Size"


@op("factory", "new", wording="factory")
def new_from_data(
    y: Result, input: Template, data: Annotated[Any, Kind(accepts=_is_data, holds_tensors=True)]
) -> CellExpr:
    if data == y.shape:
        raise NotCovered  # a `torch.Size` is recorded as a list is
    return from_data(y, data)


@op("factory", traits=Trait.UNINITIALISED, wording="factory")
def new(y: Result, input: Template, *size: Size) -> CellExpr:
    return External("empty", (), y.position)


@op("factory", wording="factory")
def arange(y: Result, start: Cell, end: Size, step: Cell = 1) -> CellExpr:
    return (
        y.position[0] * step + start
        if is_floating(y.dtype)
        else y.position[0] * y.stored(step) + y.stored(start)
    )


@op("factory", "arange", wording="factory")
def arange_from_zero(y: Result, end: Size, *, start: Cell = 0, step: Cell = 1) -> CellExpr:
    return arange(y, start, end, step)


@op("factory", "linspace logspace", wording="factory")
def linspace(y: Result, start: Cell, end: Cell, steps: Size, base: float = 10.0) -> CellExpr:
    value = start + (end - start) * y.position[0] / max(y.shape[0] - 1, 1)
    return converted(base**value if y.name == "logspace" else value, "float64", y.dtype)


@op("factory", wording="factory")
def eye(y: Result, n: Size, m: Size = None) -> CellExpr:
    return equal(*y.position)


@op("factory", "fft_fftfreq fft_rfftfreq", wording="factory")
def frequencies(y: Result, n: int, d: float = 1.0) -> CellExpr:
    [bin] = y.position
    return (bin if y.name == "fft_rfftfreq" else choose(bin < (n + 1) // 2, bin, bin - n)) / (n * d)


def _phase(y: Result, periodic: bool) -> CellExpr:
    """From 0 to 1 across a window. A window of one point is its own middle."""
    return y.position[0] / (y.shape[0] - (not periodic)) if y.shape[0] > 1 else 0.5


def _cosine(phase: CellExpr, cycles: int) -> CellExpr:
    return apply("cos", 2 * math.pi * cycles * phase)


@op("factory", "hann_window blackman_window bartlett_window", wording="factory")
def window(y: Result, window_length: Size, periodic: bool = True) -> CellExpr:
    phase = _phase(y, periodic)
    if y.name == "blackman_window":
        return 0.42 - 0.5 * _cosine(phase, 1) + 0.08 * _cosine(phase, 2)
    return 0.5 - 0.5 * _cosine(phase, 1) if y.name == "hann_window" else 1 - abs(2 * phase - 1)


@op("factory", wording="factory")
def hamming_window(
    y: Result, window_length: Size, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46
) -> CellExpr:
    return alpha - beta * _cosine(_phase(y, periodic), 1) if y.shape[0] > 1 else 1


@op("factory", wording="factory")
def kaiser_window(y: Result, window_length: Size, periodic: bool = True, beta: float = 12.0) -> CellExpr:
    return apply("i0", beta * sqrt(1 - (2 * _phase(y, periodic) - 1) ** 2)) / apply("i0", beta)


@op("factory", wording="factory")
def randint(y: Result, low: int, high: int, size: Size) -> CellExpr:
    return External("integers", (low, high), y.position)


@op("factory", "randint", wording="factory")
def randint_from_zero(y: Result, high: int, size: Size, *, low: int = 0) -> CellExpr:
    return randint(y, low, high, size)


@op("factory", wording="factory")
def randint_like(y: Result, input: Template, low: int, high: int) -> CellExpr:
    return randint(y, low, high, None)


@op("factory", "randint_like", wording="factory")
def randint_like_from_zero(y: Result, input: Template, high: int, *, low: int = 0) -> CellExpr:
    return randint(y, low, high, None)


@op("factory", wording="factory")
def randperm(y: Result, n: Size) -> CellExpr:
    return External("permutation", y.shape, y.position)


@op("factory", wording="factory")
def normal(y: Result, mean: Cell, std: Cell = 1.0, size: Size = None) -> CellExpr:
    return External("normal", (mean, std), y.position)


def _refills(name: str, **aliases: str) -> Any:
    """These exist only in place, where a function of the same name may take other arguments."""
    return op("factory", name, wording="factory", write=Write.REPLACE, aliases=aliases)


@_refills("normal_")
def fill_normal(y: Result, input: Template, mean: float = 0.0, std: float = 1.0) -> CellExpr:
    return External("normal", (mean, std), y.position)


@_refills("log_normal_")
def fill_log_normal(y: Result, input: Template, mean: float = 1.0, std: float = 2.0) -> CellExpr:
    return exp(External("normal", (mean, std), y.position))


@_refills("uniform_", **{"from": "low", "a": "low", "to": "high", "b": "high"})
def fill_uniform(y: Result, input: Template, low: float = 0.0, high: float = 1.0) -> CellExpr:
    return External("uniform", (low, high), y.position)


@_refills("bernoulli_ geometric_")
def fill_by_chance(y: Result, input: Template, p: Cell = 0.5) -> CellExpr:
    return External(y.name.removesuffix("_"), (p,), y.position)


@_refills("exponential_")
def fill_exponential(y: Result, input: Template, lambd: float = 1.0) -> CellExpr:
    return External("exponential", (lambd,), y.position)


@_refills("cauchy_")
def fill_cauchy(y: Result, input: Template, median: float = 0.0, sigma: float = 1.0) -> CellExpr:
    return External("cauchy", (median, sigma), y.position)


@_refills("random_", **{"from": "bounds"})
def fill_integers(y: Result, input: Template, *bounds: int, to: int | None = None) -> CellExpr:
    return External("integers", bounds if to is None else (*bounds, to), y.position)


@_refills("kaiming_uniform_")
def fill_kaiming(
    y: Result, input: Template, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu"
) -> CellExpr:
    return External("kaiming_uniform", (a,), y.position)
