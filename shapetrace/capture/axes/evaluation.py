"""Reading an expression of the source against a live frame, without running any of the model's code."""

import ast
import builtins
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from types import FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch

from shapetrace.capture.axes import sites
from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import ONE, Expr, constant, product, total
from shapetrace.capture.axes.built import Axes
from shapetrace.capture.axes.sizes import Size, size_of

MISSING: Any = object()
Ratio = tuple[Expr, Expr]

_MODULE_STORES = ("_modules", "_parameters", "_buffers")
_CEILINGS = (math.ceil, np.ceil)
_FLOORS = (math.floor, np.floor)
_TRUNCATIONS = (int, math.trunc, np.int64, np.int32)
_FOLDS: list[tuple[Any, Callable[[list[Expr]], Expr]]] = [
    (min, lambda parts: reduce(rounding.minimum, parts)),
    (max, lambda parts: reduce(rounding.maximum, parts)),
    (sum, total),
    (math.prod, product),
    (np.prod, product),
]


class Unreadable(Exception):
    """The source does not show how a number came about."""


def is_plain(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def is_one_of(value: object, choices: tuple) -> bool:
    return any(value is choice for choice in choices)


def _attribute(owner: object, name: str) -> Any:
    """`owner.name` if it is stored data. Properties and `__getattr__` might have effects."""
    try:
        stored = object.__getattribute__(owner, "__dict__")
    except AttributeError:
        stored = {}
    if name in stored:
        return stored[name]
    if isinstance(owner, torch.nn.Module):
        for store in _MODULE_STORES:
            if name in stored.get(store, ()):
                return stored[store][name]
    if isinstance(owner, dict):
        return dict.get(owner, name, MISSING)
    shared = MISSING if isinstance(owner, ModuleType) else getattr(type(owner), name, MISSING)
    return shared if isinstance(shared, int | float | tuple) else MISSING


def _read(owner: object, name: str, missing: object) -> Any:
    return getattr(owner, name, missing)


def _observed(settings: object, name: str, frame: FrameType) -> Any:
    """A setting that is given its name as it is read, which happens only when the model's own code asks."""
    return FunctionType(_read.__code__, frame.f_globals)(settings, name, MISSING)


class Evaluator(ABC):
    """Arithmetic that Python does on plain numbers, such as `int((L - p) / s)`, redone on expressions."""

    def __init__(self, axes_of: Callable[[torch.Tensor], Axes | None]) -> None:
        self._axes_of = axes_of

    @abstractmethod
    def explain(self, node: ast.expr, frame: FrameType, value: Any) -> Expr:
        """Where the plain number came from that a variable, attribute or item holds."""

    @abstractmethod
    def length(self, node: ast.expr, frame: FrameType) -> Expr:
        """How many items a collection has."""

    def peek(self, node: ast.AST, frame: FrameType) -> Any:
        """The object that an expression stands for, or MISSING."""
        if isinstance(node, ast.Name):
            scope = frame.f_locals
            if node.id in scope:
                return scope[node.id]
            if node.id in frame.f_code.co_varnames:
                return MISSING
            return frame.f_globals.get(node.id, builtins.__dict__.get(node.id, MISSING))
        if isinstance(node, ast.Attribute):
            owner = self.peek(node.value, frame)
            if isinstance(owner, torch.Tensor):
                return self._shape(owner) if node.attr == "shape" else MISSING
            if getattr(type(owner).__getattribute__, "__module__", "").startswith("shapetrace."):
                return _observed(owner, node.attr, frame)
            return MISSING if owner is MISSING else _attribute(owner, node.attr)
        if isinstance(node, ast.Constant):
            return node.value
        if isinstance(node, ast.Subscript):
            return self._item(self.peek(node.value, frame), node.slice, frame)
        if isinstance(node, ast.Slice):
            parts = [part and self.peek(part, frame) for part in (node.lower, node.upper, node.step)]
            return slice(*parts) if all(part is None or isinstance(part, int) for part in parts) else MISSING
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == "size":
            shape = self._shape(self.peek(node.func.value, frame))
            arguments = sites.arguments_of(node)
            return self._item(shape, arguments[0], frame) if arguments else shape
        number = sites.literal(node)
        return MISSING if number is None else number

    def _shape(self, tensor: object) -> Any:
        axes = self._axes_of(tensor) if isinstance(tensor, torch.Tensor) else None
        return MISSING if axes is None else tuple(map(size_of, axes))

    def _item(self, container: Any, index: ast.expr, frame: FrameType) -> Any:
        if type(container) not in (tuple, list, dict, torch.Size):
            return MISSING
        key = self.peek(index, frame)
        try:
            return container[key] if isinstance(key, int | str | slice) else MISSING
        except (LookupError, TypeError):
            return MISSING

    def whole(self, node: ast.expr, frame: FrameType) -> Expr:
        above, below = self.ratio(node, frame)
        if below is not ONE:
            raise Unreadable
        return above

    def ratio(self, node: ast.expr, frame: FrameType) -> Ratio:
        """The numerator and denominator of an arithmetic expression."""
        if (number := sites.literal(node)) is not None:
            return exact(number)
        if isinstance(node, ast.BinOp):
            return operate(node.op, self.ratio(node.left, frame), self.ratio(node.right, frame))
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            above, below = self.ratio(node.operand, frame)
            return -above, below
        held = self.peek(node, frame)
        if type(held) is Size:
            return held.expr, ONE
        if is_plain(held):
            return self.explain(node, frame, int(held)), ONE
        if type(held) is float and self.explain(node, frame, held).is_constant:
            return exact(held)
        if isinstance(node, ast.Call) and not node.keywords:
            return self._call(node, frame)
        raise Unreadable

    def _call(self, node: ast.Call, frame: FrameType) -> Ratio:
        if isinstance(node.func, ast.Attribute) and node.func.attr in ("numel", "nelement"):
            held = self.peek(node.func.value, frame)
            sizes = self._shape(held) if isinstance(held, torch.Tensor) else held
            return product(self._items(node.func.value, frame, sizes)), ONE
        function = self.peek(node.func, frame)
        for known, fold in _FOLDS:
            if function is known and len(node.args) == 1:
                return fold(self._items(node.args[0], frame, self.peek(node.args[0], frame))), ONE
            if function is known and is_one_of(function, (min, max)):
                return fold([self.whole(argument, frame) for argument in node.args]), ONE
        if len(node.args) != 1:
            raise Unreadable
        if function is len:
            return self.length(node.args[0], frame), ONE
        if function is float:
            return self.ratio(node.args[0], frame)
        if not is_one_of(function, _CEILINGS + _FLOORS + _TRUNCATIONS):
            raise Unreadable
        above, below = self.ratio(node.args[0], frame)
        negative = above.value * below.value < 0
        up = is_one_of(function, _CEILINGS) or (negative and is_one_of(function, _TRUNCATIONS))
        return (rounding.ceil_divide if up else rounding.floor_divide)(above, below), ONE

    def _items(self, node: ast.expr, frame: FrameType, held: Any) -> list[Expr]:
        if isinstance(node, ast.Tuple | ast.List):
            return [self.whole(member, frame) for member in node.elts]
        # A list may have another length at other sizes; a shape or a tuple of sizes does not.
        if not isinstance(held, tuple) or not all(type(item) is Size or is_plain(item) for item in held):
            raise Unreadable
        return [item.expr if type(item) is Size else self.explain(node, frame, int(item)) for item in held]


def exact(number: float) -> Ratio:
    # 0.1 is not a tenth: `int(0.29 * 100)` is 28.
    if not math.isfinite(number) or (fraction := Fraction(number)).denominator > 1024:
        raise Unreadable
    return constant(fraction.numerator), constant(fraction.denominator)


def operate(operator: ast.operator, left: Ratio, right: Ratio) -> Ratio:
    (a, b), (c, d) = left, right
    match operator:
        case ast.Add():
            return a * d + c * b, b * d
        case ast.Sub():
            return a * d - c * b, b * d
        case ast.Mult():
            return a * c, b * d
        case ast.Div() if c.value:
            return a * d, b * c
        case ast.FloorDiv() if c.value:
            return rounding.floor_divide(a * d, b * c), ONE
        case ast.Mod() if c.value and b is d is ONE:
            return rounding.remainder(a, c), ONE
        case ast.Pow() if b is d is ONE and 0 <= c.value < 64:
            return rounding.power(a, c), ONE
    raise Unreadable
