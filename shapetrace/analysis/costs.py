"""Parameters and multiply-adds of a stretch of ops, as numbers and in axis names."""

import ast
import re
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from math import prod

from msgspec import Struct

from shapetrace.analysis.local_names import size_text
from shapetrace.analysis.loop_sums import NamedAxes, OpAmount, sum_over_loops
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import AxisRef, Op, Run

MAX_TERMS = 5
MAX_FORMULA_LENGTH = 130

_ONLY_MOVE_DATA = frozenset({
    "copy", "factory", "permute", "reshape", "unfold", "index", "assign", "split", "cat", "stack",
    "repeat", "pad", "roll", "flip", "gather", "embedding",
})  # fmt: skip
_BIAS_NAME = re.compile(r"bias|^b(\d*$|_)", re.IGNORECASE)
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")

Powers = tuple[tuple[str, int], ...]
"""Factors with their exponents, in reading order."""


class Count(Struct, frozen=True):
    """A number of parameters or of multiply-adds, with the same in the names of axes."""

    number: int
    formula: str | None = None  # None if no axis is named, or it would be too long to help


class Cost(Struct, frozen=True):
    """What some ops cost together, for a step, a page, the overview or a comparison."""

    weights: Count
    biases: Count
    multiply_adds: Count
    matrices: int  # weight tensors of rank 2 or more
    uncounted: tuple[str, ...]  # ops that compute something, but no matrix product


class ParameterTotals(Struct, frozen=True):
    """How many numbers the whole model learns, for the overview."""

    weights: int
    biases: int

    @property
    def total(self) -> int:
        return self.weights + self.biases


def cost_of(run: Run, ops: Iterable[Op], with_uncounted: bool = True) -> Cost:
    """What `ops` cost together. A parameter counts once, however many of them read it."""
    seen: set[str | int] = set()
    weights: list[OpAmount] = []
    biases: list[OpAmount] = []
    products: list[OpAmount] = []
    uncounted: set[str] = set()
    for op in ops:
        for id in op.reads:
            tensor = run.tensors[id]
            if tensor.kind == "parameter" and (key := tensor.label or id) not in seen:
                seen.add(key)
                axes = _axes(run, [(id, axis) for axis in range(len(tensor.shape))])
                (biases if is_bias(tensor.label or "", tensor.shape) else weights).append((op, axes, 1))
        if op.error:
            continue
        for product in op.multiply_adds:
            products.append((op, _axes(run, product.axes), product.factor))
        if with_uncounted and not op.multiply_adds and op.name not in uncounted and _computes(run, op):
            uncounted.add(op.name)
    matrices = sum(len(axes) >= 2 for _, axes, _ in weights)
    return Cost(
        _count(run, weights), _count(run, biases), _count(run, products), matrices, tuple(sorted(uncounted))
    )


def parameter_totals(run: Run) -> ParameterTotals:
    """The whole model's parameters, used in this run or not."""
    biases = sum(prod(item.shape) for item in run.parameters if is_bias(item.names[0], item.shape))
    return ParameterTotals(sum(prod(item.shape) for item in run.parameters) - biases, biases)


@lru_cache(maxsize=4096)
def is_bias(path: str, shape: tuple[int, ...]) -> bool:
    """A vector that is named like a bias. A table such as `position_bias_table` is a weight."""
    names = [part for part in path.split(".") if not part.isdigit()]
    return bool(names and _BIAS_NAME.search(names[-1])) and sum(size > 1 for size in shape) <= 1


def _computes(run: Run, op: Op) -> bool:
    if op.opaque:
        return True
    if not op.outputs or not op.reads or run.tensors[op.outputs[0]].same_as is not None:
        return False
    return family_of(run, op) not in _ONLY_MOVE_DATA


def _axes(run: Run, places: Iterable[AxisRef]) -> NamedAxes:
    return tuple([(size_text(run, id, axis), run.tensors[id].shape[axis]) for id, axis in places])


def _count(run: Run, amounts: list[OpAmount]) -> Count:
    if not amounts:
        return Count(0)
    products = sum_over_loops(run, amounts)
    number = sum(times * prod([size for _, size in axes]) for axes, times in products.items())
    return Count(number, _formula(products) if number else None)


def _formula(products: dict[NamedAxes, int]) -> str | None:
    terms: dict[frozenset[tuple[str, int]], tuple[Fraction | int, Powers]] = {}
    for axes, times in products.items():
        coefficient, powers = _monomial(axes)
        so_far, first_order = terms.get(frozenset(powers), (0, powers))
        terms[frozenset(powers)] = (so_far + coefficient * times, first_order)
        if len(terms) > MAX_TERMS:
            return None
    if not any(terms):
        return None
    constant_last = sorted(terms.values(), key=lambda term: not term[1])
    formula = " + ".join(_term_text(coefficient, powers) for coefficient, powers in constant_last)
    if formula.startswith("(") and formula.endswith(")") and formula.count("(") == 1:
        formula = formula[1:-1]
    return formula if len(formula) <= MAX_FORMULA_LENGTH else None


@lru_cache(maxsize=4096)
def _monomial(axes: NamedAxes) -> tuple[Fraction | int, Powers]:
    """Multiply axes out, so that `n_heads` times `d_model/n_heads` is `d_model`."""
    coefficient = Fraction(1)
    powers: Counter[str] = Counter()
    for name, size in axes:
        for factor, exponent in _factors(name) if name else [(size, 1)]:
            if isinstance(factor, int):
                coefficient *= Fraction(factor) ** exponent
            else:
                powers[factor] += exponent
    remaining = tuple((factor, exponent) for factor, exponent in powers.items() if exponent)
    return (int(coefficient) if coefficient.denominator == 1 else coefficient), remaining


@lru_cache(maxsize=4096)
def _factors(expression: str) -> list[tuple[str | int, int]]:
    def split(node: ast.expr, exponent: int) -> list[tuple[str | int, int]]:
        match node:
            case ast.BinOp(left, ast.Mult(), right):
                return split(left, exponent) + split(right, exponent)
            case ast.BinOp(left, ast.Div(), right):
                return split(left, exponent) + split(right, -exponent)
            case ast.BinOp(base, ast.Pow(), ast.Constant(int(power))):
                return split(base, exponent * power)
            case ast.Constant(int(number)) if number:
                return [(number, exponent)]
        text = ast.unparse(node).replace(" ", "")
        return [(text if isinstance(node, ast.Name | ast.Attribute | ast.Call) else f"({text})", exponent)]

    try:
        return split(ast.parse(expression, mode="eval").body, 1)
    except SyntaxError:
        return [(f"({expression})", 1)]


def _term_text(coefficient: Fraction | int, powers: Powers) -> str:
    def power(factor: str, exponent: int) -> str:
        return factor + (str(exponent).translate(_SUPERSCRIPTS) if exponent > 1 else "")

    above = [power(factor, exponent) for factor, exponent in powers if exponent > 0]
    below = [power(factor, -exponent) for factor, exponent in powers if exponent < 0]
    if coefficient.numerator != 1 or not above:
        above.insert(0, str(coefficient.numerator))
    if coefficient.denominator != 1:
        below.insert(0, str(coefficient.denominator))
    return "/".join(["·".join(above), *below])
