"""The int that the model computes with, which carries its expression through arithmetic."""

import contextlib
import operator
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

from shapetrace.capture.axes.algebra import polynomials, rounding
from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Expr, constant


class OperandReader(Protocol):
    def operand(self, value: int, frame: FrameType, on_left: bool) -> Expr: ...

    def insists_on_zero(self, frame: FrameType) -> bool: ...

    def tests_remainder(self, frame: FrameType, dividend: Expr, remainder: int) -> None: ...


class _Active(threading.local):
    reader: OperandReader | None = None


active = _Active()
"""Holds the reader of plain ints while this thread builds or records a model."""

LITERAL_OPERANDS: dict[tuple[int, int, bool], int] = {}
"""By a code's id, an instruction and a side, the number written there. Filled by the reader."""


def size_of(expr: Expr) -> "Size":
    if expr.size is None:
        expr.size = int.__new__(Size, expr.value)
        expr.size.expr = expr
    return expr.size


def _arithmetic(
    plain: Callable[[int, int], Any], symbolic: Callable[[Expr, Expr], Expr], reflected: bool
) -> Any:
    memo = polynomials.new_memo()

    # This runs under the recorder's trace function, where every call is dear: the usual path makes none.
    def method(self: "Size", other: Any, *modulus: Any) -> Any:
        kind = type(other)
        if kind is not Size and not isinstance(other, int):
            if plain is operator.mod and not reflected and active.reader and not self.expr.is_constant:
                with contextlib.suppress(Exception):  # NumPy or torch will work out the remainder
                    active.reader.tests_remainder(sys._getframe(1), self.expr, 0)
            return NotImplemented
        own = self.expr
        value = (
            plain(int(other), own.value, *modulus) if reflected else plain(own.value, int(other), *modulus)
        )
        reader = active.reader
        # Outside a construction or a recording, names would only pile up.
        if reader is None or type(value) is not int or modulus or (kind is not Size and kind is not int):
            return value
        try:
            if kind is Size:
                operand = other.expr
            else:
                frame = sys._getframe(1)
                if LITERAL_OPERANDS.get((id(frame.f_code), frame.f_lasti, reflected)) == other:
                    operand = other
                else:
                    operand = reader.operand(other, frame, reflected)
            result = memo.get((own, operand))
            if result is None:
                expr = constant(operand) if type(operand) is int else operand
                left, right = (expr, own) if reflected else (own, expr)
                if plain is operator.mod and not value and reader.insists_on_zero(sys._getframe(1)):
                    left.divisors += (right,) * (right not in left.divisors and not left.is_constant)
                    return size_of(ZERO)
                result = size_of(rounding.bounded(symbolic(left, right)))
                if plain is not operator.mod:
                    memo[own, operand] = result
                elif not left.is_constant:
                    reader.tests_remainder(sys._getframe(1), left, value)
        except Exception:
            return value
        return result if result == value else value

    return method


def _both_ways(plain: Callable[[int, int], Any], symbolic: Callable[[Expr, Expr], Expr]) -> tuple[Any, Any]:
    return _arithmetic(plain, symbolic, False), _arithmetic(plain, symbolic, True)


def _shift_left(value: Expr, bits: Expr) -> Expr:
    return value * rounding.power(ONE + 1, bits)


def _shift_right(value: Expr, bits: Expr) -> Expr:
    return rounding.floor_divide(value, rounding.power(ONE + 1, bits))


def _stripped(value: Any) -> Any:
    return int(value) if type(value) is Size else value


class Size(int):
    """Compares, hashes, prints and pickles as the plain int that it is."""

    expr: Expr

    __add__, __radd__ = _both_ways(operator.add, polynomials.add)
    __sub__, __rsub__ = _both_ways(operator.sub, polynomials.subtract)
    __mul__, __rmul__ = _both_ways(operator.mul, polynomials.multiply)
    __floordiv__, __rfloordiv__ = _both_ways(operator.floordiv, rounding.floor_divide)
    __mod__, __rmod__ = _both_ways(operator.mod, rounding.remainder)
    __pow__, __rpow__ = _both_ways(pow, rounding.power)
    __lshift__, __rlshift__ = _both_ways(operator.lshift, _shift_left)
    __rshift__, __rrshift__ = _both_ways(operator.rshift, _shift_right)

    def __new__(cls, *args: Any) -> "Size":
        # Code that converts with `type(size)(text)` gets a size of which nothing is known.
        size = super().__new__(cls, *args)
        size.expr = polynomials.unknown(int(size))
        return size

    def __divmod__(self, other: Any) -> Any:
        return (self // other, self % other) if isinstance(other, int) else NotImplemented

    def __neg__(self) -> "Size":
        return size_of(-self.expr)

    def __abs__(self) -> int:
        return self if rounding.never_negative(self.expr) else abs(int(self))

    def _itself(self, *_: Any) -> "Size":
        return self

    __pos__ = __ceil__ = __floor__ = __trunc__ = __copy__ = __deepcopy__ = _itself

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return int, (int(self),)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        # NumPy lets only an exact int adopt the other operand's dtype; a subclass would widen float32.
        return getattr(ufunc, method)(*map(_stripped, inputs), **kwargs)
