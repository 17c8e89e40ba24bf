"""Where a plain int came from.

`int()`, `len()` and NumPy strip a size of its name, and the result looks like any literal. So a plain int is a
constant only if the source shows that it is. The reader follows it back through variables, parameters and
attributes; where the trail ends, the size is an unknown.
"""

import ast
import contextlib
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch
from torch.nn.modules import utils as layer_utils

from shapetrace import syntax
from shapetrace.capture.axes import callers, rounding, sites
from shapetrace.capture.axes.built import Axes, Variables, notes_on
from shapetrace.capture.axes.counting import Counting
from shapetrace.capture.axes.evaluation import MISSING, Ratio, Unreadable, exact, is_one_of, is_plain
from shapetrace.capture.axes.polynomials import ONE, ZERO, Expr, constant, unknown
from shapetrace.capture.axes.sizes import LITERAL_OPERANDS, Size

Origins = list[Expr | None]
"""Everything that a number may have come from. None stands for a computation that cannot be read."""

_REPACKING = (tuple, list, reversed, sorted, torch.Size, layer_utils._single, layer_utils._pair)
_REPACKING += (layer_utils._triple, layer_utils._quadruple)  # type: ignore[assignment]
_MAX_DEPTH = 24


def plain_ints(value: Any) -> list[int]:
    """The plain ints in a number, a slice, or nested tuples and lists of them."""
    if is_plain(value):
        return [int(value)]
    if type(value) is slice:
        value = value.start, value.stop, value.step
    if isinstance(value, tuple | list) and len(value) <= 64:
        return [number for item in value for number in plain_ints(item)]
    return []


def _settle(origins: Origins, value: int) -> Expr:
    if origins and origins[0] is not None and all(origin is origins[0] for origin in origins):
        return origins[0]
    return unknown(value, computed=None in origins)


class Reader(Counting):
    def __init__(self, axes_of: Callable[[torch.Tensor], Axes | None], variables: Variables) -> None:
        super().__init__(axes_of)
        self.variables = variables
        self._locals: dict[tuple[int, int], dict[str, Expr]] = {}
        self._stored: dict[tuple[int, str, int], Expr] = {}
        self._rebinding: tuple[FrameType, str] | None = None
        self._depth = 0

    def enter(self, frame: FrameType) -> None:
        """A new call, which may have the address of one that has ended."""
        self._locals.pop((id(frame), id(frame.f_code)), None)

    def assigned(self, frame: FrameType, line: int, name: str, value: int) -> None:
        """Note what a variable holds, now, while the names on its right-hand side still mean the same."""
        if type(value) is Size:
            expr = value.expr
        else:
            function = sites.function_of(frame)
            statement = function.statements.get(line) if function else None
            binding = sites.bindings_in(statement).get(name) if statement else None
            self._rebinding = frame, name
            try:
                expr = self.stored(binding, name, frame, int(value))
            finally:
                self._rebinding = None
        self._locals.setdefault((id(frame), id(frame.f_code)), {})[name] = expr
        if not expr.is_constant:
            self.variables[name, expr] = None

    def bound(self, binding: sites.Binding | None, name: str, frame: FrameType, value: int) -> Origins:
        if binding is None or binding.value is None:
            return [None]
        if isinstance(binding.statement, ast.For | ast.comprehension):
            return self._loop_variable(binding.statement, name, frame, value)
        return self.origins(binding.value, frame, value) or [None]

    def stored(self, binding: sites.Binding | None, name: str, frame: FrameType, value: int) -> Expr:
        """The plain int that a statement has just assigned. This runs in a trace function, so it must not raise."""
        try:
            return _settle(self.bound(binding, name, frame, value), value)
        except Exception:
            return unknown(value)

    def _loop_variable(
        self, loop: ast.For | ast.comprehension, name: str, frame: FrameType, value: int
    ) -> Origins:
        """The third round of a loop is the third at any sizes, so a count of rounds is a constant."""
        source = loop.iter
        function = self.peek(source.func, frame) if isinstance(source, ast.Call) else None
        if isinstance(source, ast.Call) and function is range:
            try:
                start = self.whole(source.args[0], frame) if len(source.args) > 1 else ZERO
                step = self.whole(source.args[2], frame) if len(source.args) > 2 else ONE
            except Unreadable:
                return [None]
            rounds, rest = divmod(value - start.value, step.value or 1)
            return [None] if rest or not step.value else [start + step * rounds]
        if isinstance(source, ast.Call) and is_one_of(function, (enumerate, zip)):
            targets = sites.members_of(loop.target) or [loop.target]
            if function is enumerate and syntax.dotted(targets[0]) == name:
                return (
                    [constant(value)] if all(map(sites.literal, sites.arguments_of(source)[1:])) else [None]
                )
            return self._among(source.args, frame, value)
        return self.origins(source, frame, value)

    def operand(self, value: int, frame: FrameType, on_left: bool) -> Expr:
        """The plain int that the frame is combining with a named size."""
        node = sites.site_of(frame).node
        if not isinstance(node, ast.BinOp | ast.AugAssign):
            # `sum` starts from 0 and `math.prod` from 1.
            return constant(value) if on_left and value in (0, 1) else self.argument(value, frame)
        left, right = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
        side = left if on_left else right
        if sites.literal(side) == value:
            LITERAL_OPERANDS[id(frame.f_code), frame.f_lasti, on_left] = value
        return _settle(self.origins(side, frame, value), value)

    def insists_on_zero(self, frame: FrameType) -> bool:
        node, function, _ = sites.site_of(frame)
        return bool(node and function and sites.demands_zero(function, node))

    def argument(self, value: int, frame: FrameType, default: bool = False) -> Expr:
        """A plain int among the arguments of the call that the frame is making, or maybe a `default`."""
        node = sites.site_of(frame).node
        if node is None:
            return constant(value) if value in (0, 1) and value in frame.f_code.co_consts else unknown(value)
        origins = self._among(sites.arguments_of(node), frame, value)
        if default:
            origins = [constant(value), *filter(None, origins)]
        return _settle(origins, value)

    def scale(self, value: float, frame: FrameType, stock: bool) -> Ratio:
        """A float among the arguments of the call that the frame is making. A `stock` layer's is fixed."""
        if stock:
            owner = frame.f_locals.get("self")
            return (
                (self.attribute(owner, "scale_factor", int(value), True), ONE)
                if value % 1 == 0
                else exact(value)
            )
        nodes = sites.arguments_of(sites.site_of(frame).node)
        found = set()
        for node in (member for node in nodes for member in sites.members_of(node) or [node]):
            with contextlib.suppress(Unreadable):
                above, below = self.ratio(node, frame)
                if above.value == value * below.value:
                    found.add((above, below))
        if len(found) != 1:
            raise Unreadable
        return found.pop()

    def explain(self, node: ast.expr, frame: FrameType, value: Any) -> Expr:
        origins = self._held(node, frame, value)
        if type(value) is float and not (origins and all(o and o.is_constant for o in origins)):
            raise Unreadable
        return _settle(origins, value)

    def ratio(self, node: ast.expr, frame: FrameType) -> tuple[Expr, Expr]:
        if self._rebinding and isinstance(node, ast.Name) and self._rebinding == (frame, node.id):
            # In `n = n // 2` the frame already holds the new n.
            before = self._locals.get((id(frame), id(frame.f_code)), {}).get(node.id)
            if before is None:
                raise Unreadable
            return before, ONE
        return super().ratio(node, frame)

    def _among(self, nodes: Iterable[ast.expr], frame: FrameType, value: int) -> Origins:
        return [origin for node in nodes for origin in self.origins(node, frame, value)]

    def origins(self, node: ast.expr, frame: FrameType, value: int) -> Origins:
        """Whatever in an expression, or in the collection that it makes, may be the plain number `value`."""
        if (number := sites.literal(node)) is not None:
            return [_number(value)] if number == value else []
        if self._depth > _MAX_DEPTH:
            return [None]
        self._depth += 1
        try:
            return self._origins(node, frame, value)
        finally:
            self._depth -= 1

    def _origins(self, node: ast.expr, frame: FrameType, value: int) -> Origins:
        if (parts := self._repacked(node, frame)) is not None:
            return self._among(parts, frame, value)
        held = self.peek(node, frame)
        if held is not MISSING:
            if type(held) is dict:
                held = list(held.values())
            holds = held == value if type(held) is float else value in plain_ints(held)
            return self._held(node, frame, value) if holds else []
        if isinstance(node, ast.Compare | ast.JoinedStr | ast.Lambda):
            return []
        try:
            expr = rounding.bounded(self.whole(node, frame))
        except (Unreadable, ArithmeticError):
            return [None]
        return [expr] if expr.value == value else []

    def _repacked(self, node: ast.expr, frame: FrameType) -> list[ast.expr] | None:
        """The parts of an expression that passes numbers on without computing with them."""
        if isinstance(node, ast.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, ast.BoolOp):
            return node.values
        if isinstance(node, ast.Call) and is_one_of(self.peek(node.func, frame), (*_REPACKING, slice, dict)):
            return sites.arguments_of(node)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mult):
            sequences = [side for side in (node.left, node.right) if self._is_sequence(side, frame)]
            if sequences:
                return sequences if isinstance(node.op, ast.Mult) else [node.left, node.right]
        return sites.members_of(node)

    def _is_sequence(self, node: ast.expr, frame: FrameType) -> bool:
        if isinstance(node, ast.BinOp):
            return self._is_sequence(node.left, frame) or self._is_sequence(node.right, frame)
        return isinstance(node, ast.Tuple | ast.List) or isinstance(self.peek(node, frame), tuple | list)

    def _held(self, node: ast.expr, frame: FrameType, value: int) -> Origins:
        if isinstance(node, ast.Name):
            return self._variable(node, frame, value)
        if isinstance(node, ast.Attribute) and type(value) is not float:
            return [self.attribute(self.peek(node.value, frame), node.attr, value)]
        return self._held(node.value, frame, value) if isinstance(node, ast.Subscript) else [None]

    def attribute(self, owner: object, name: str, value: int, fixed: bool = False) -> Expr:
        """A plain int in `owner.name`. Where the constructor was not seen, it is unknown unless `fixed`."""
        notes = notes_on(owner)
        if notes and (expr := notes.numbers.get(name, {}).get(value)):
            return expr
        if fixed:
            return constant(value)
        if not isinstance(owner, torch.nn.Module):
            return unknown(value)
        key = id(owner), name, value
        if key not in self._stored:
            self._stored[key] = unknown(value)
        return self._stored[key]

    def _variable(self, node: ast.Name, frame: FrameType, value: int) -> Origins:
        name, function = node.id, sites.function_of(frame)
        if function and (binding := sites.comprehension_binding(function, node)):
            return self.bound(binding, name, frame, value)
        frame = callers.owner_of(name, frame)
        code = frame.f_code
        known = self._locals.get((id(frame), id(code)), {}).get(name)
        if known is not None and known.value == value:
            return [known]
        if function is None or (name not in code.co_varnames and name not in code.co_cellvars):
            return [unknown(int(value))]
        bindings, changes = sites.uses_of(function, node, name)
        origins: Origins = [None] if changes else []
        if callers.is_parameter(name, frame):
            origins += self._parameter(name, frame, value)
        # Numbers are noted when they are assigned, so only collections and floats are looked up in the source.
        if not is_plain(self.peek(node, frame)):
            for binding in bindings:
                if (key := (binding.statement, name)) not in self.following:
                    self.following.add(key)
                    try:
                        origins += self.origins(binding.value, frame, value) if binding.value else [None]
                    finally:
                        self.following.remove(key)
        elif bindings and not callers.is_parameter(name, frame):
            origins.append(None)
        return origins

    def _parameter(self, name: str, frame: FrameType, value: int) -> Origins:
        caller, nodes, passed = callers.arguments_for(name, frame)
        origins = self._among(nodes, caller, value) if caller else []
        if not passed and value in _default(name, frame):
            origins.append(_number(value))
        if None in origins and type(value) is int and value == frame.f_locals.get(name):
            expr = unknown(value, computed=True)
            self.variables[name, expr] = None
            return [expr]
        return origins or [unknown(int(value))]


def _number(value: float) -> Expr:
    # A float is only ever asked whether it is a constant.
    return constant(value) if type(value) is int else ONE


def _default(name: str, frame: FrameType) -> list[float]:
    """The numbers that are written as a parameter's default."""
    function = sites.function_of(frame)
    node = sites.site_of(frame).node
    scope = function and (sites.scope_of(function, node) if node else function.tree)
    if not isinstance(scope, ast.FunctionDef | ast.Lambda):
        return []
    signature = scope.args
    defaults = [
        *zip(reversed(signature.posonlyargs + signature.args), reversed(signature.defaults)),
        *zip(signature.kwonlyargs, signature.kw_defaults),
    ]
    default = next((default for parameter, default in defaults if parameter.arg == name), None)
    written = map(sites.literal, sites.members_of(default) or [default]) if default else ()
    return [number for number in written if number is not None]
