"""Python's operators, on shadows."""

import ast
from collections.abc import Callable

from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import ONE, TWO, Expr, add, constant, multiply, subtract
from shapetrace.capture.axes.provenance.sequences import joined, repeated
from shapetrace.capture.axes.provenance.shadows import UNREADABLE, Items, Ratio, Shadow

_LARGEST_EXPONENT = 64


def _power(base: Expr, exponent: Expr) -> Shadow:
    return rounding.power(base, exponent) if 0 <= exponent.value < _LARGEST_EXPONENT else UNREADABLE


def _shifted(scale: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Shadow]:
    return lambda value, bits: UNREADABLE if (by := _power(TWO, bits)) is UNREADABLE else scale(value, by)


_ON_INTS: dict[type, Callable[[Expr, Expr], Shadow]] = {
    ast.Add: add,
    ast.Sub: subtract,
    ast.Mult: multiply,
    ast.Div: Ratio,
    ast.FloorDiv: rounding.floor_divide,
    ast.Mod: rounding.remainder,
    ast.Pow: _power,
    ast.LShift: _shifted(multiply),
    ast.RShift: _shifted(rounding.floor_divide),
}
_DIVISIONS = (ast.Div, ast.FloorDiv, ast.Mod)
_SEQUENCES = (tuple, Items)


def operate(operator: type, left: Shadow, right: Shadow) -> Shadow:
    """`operator` is the class of an `ast` operator."""
    if type(left) is Expr and type(right) is Expr:
        if operator not in _ON_INTS or (not right.value and operator in _DIVISIONS):
            return UNREADABLE
        result = _ON_INTS[operator](left, right)
        return rounding.bounded(result) if type(result) is Expr else result
    if type(left) is bool or type(right) is bool:
        return operate(
            operator, *[constant(int(side)) if type(side) is bool else side for side in (left, right)]
        )
    if type(left) in _SEQUENCES or type(right) in _SEQUENCES:
        return _on_sequences(operator, left, right)
    first, second = as_ratio(left), as_ratio(right)
    return _on_floats(operator, first, second) if first and second else UNREADABLE


def as_ratio(shadow: Shadow) -> Ratio | None:
    return Ratio(shadow, ONE) if type(shadow) is Expr else shadow if type(shadow) is Ratio else None


def _on_sequences(operator: type, left: Shadow, right: Shadow) -> Shadow:
    if operator is ast.Add:
        return joined((left, right))
    sequence, times = (left, right) if type(left) in _SEQUENCES else (right, left)
    return repeated(sequence, times) if operator is ast.Mult and type(times) is Expr else UNREADABLE


def _on_floats(operator: type, left: Ratio, right: Ratio) -> Shadow:
    a, b, c, d = left.above, left.below, right.above, right.below
    if max(part.weight for part in (a, b, c, d)) > rounding.MAX_WEIGHT // 4:
        return UNREADABLE
    match operator:
        case ast.Add:
            return Ratio(a * d + c * b, b * d)
        case ast.Sub:
            return Ratio(a * d - c * b, b * d)
        case ast.Mult:
            return Ratio(a * c, b * d)
        case ast.Div if c.value:
            return Ratio(a * d, b * c)
        case ast.FloorDiv if c.value:
            return Ratio(rounding.floor_divide(a * d, b * c), ONE)
    return UNREADABLE


def negated(shadow: Shadow) -> Shadow:
    if type(shadow) is Ratio:
        return Ratio(-shadow.above, shadow.below)
    return -shadow if type(shadow) is Expr else UNREADABLE
