"""Where a plain int came from.

`int()`, `len()` and NumPy strip a size of its name, and the result looks like any literal. So a plain int is
a constant only if the source shows that it is. The reader follows it back through variables, parameters and
attributes; where the trail ends, the size is an unknown.
"""

import ast
import contextlib
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any

import torch
from torch.nn.modules import utils as layer_utils

from shapetrace.capture.axes import callers, sites
from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    Expr,
    Unknown,
    atoms_within,
    constant,
    model_size,
    unknown,
)
from shapetrace.capture.axes.arguments import plain_ints
from shapetrace.capture.axes.built import Axes, Variables, notes_on
from shapetrace.capture.axes.control import Control
from shapetrace.capture.axes.evaluation import MISSING, Ratio, Unreadable, exact, is_one_of, is_plain
from shapetrace.capture.axes.literals import is_written_out
from shapetrace.capture.axes.renaming import Renaming
from shapetrace.capture.axes.sizes import LITERAL_OPERANDS, Size, size_of
from shapetrace.source import syntax

Origins = list[Expr | None]
"""Everything that a number may have come from. None stands for a computation that cannot be read."""

_REPACKING: tuple[Any, ...] = (tuple, list, dict, slice, torch.Size)
_REPACKING += (layer_utils._single, layer_utils._pair, layer_utils._triple, layer_utils._quadruple)
_MAX_DEPTH = 24


def _rounds_data(expr: Expr) -> bool:
    """Such a size is better shown by its own variable's name: `length`, not `period*(L//period+1)`."""
    unknowns = [atom for atom in atoms_within(expr) if type(atom) is Unknown] if expr.has_unknown else []
    rounds = any(type(atom) is rounding.Floor and atom.expr.has_unknown for atom in expr.atoms)
    return rounds and all(atom.computed for atom in unknowns) and (expr.weight > 6 or len(expr.terms) > 1)


def _settle(origins: Origins, value: int) -> Expr:
    if origins and origins[0] is not None and all(origin is origins[0] for origin in origins):
        return origins[0]
    return unknown(value, computed=None in origins)


def _is_class_constant(owner: object, name: str) -> bool:
    """As `expansion = 4` in the body of a module's class."""
    if isinstance(owner, type):
        return issubclass(owner, torch.nn.Module)
    return isinstance(owner, torch.nn.Module) and name not in vars(owner)


def _agreed(origins: Origins, value: int) -> Expr | None:
    if None in origins or (type(value) is float and len(set(origins)) != 1):
        return None
    return _settle(origins, value)


class Reader(Control):
    def __init__(
        self,
        axes_of: Callable[[torch.Tensor], Axes | None],
        variables: Variables,
        renaming: Renaming | None = None,
    ) -> None:
        super().__init__(axes_of, variables, renaming)
        self._stored: dict[tuple[int, str, int], Expr] = {}
        self._holders: dict[Expr, tuple[int, str]] = {}
        self._rebinding: tuple[FrameType, str] | None = None
        self._depth = 0

    def enter(self, frame: FrameType) -> None:
        """A new call, which may have the address of one that has ended."""
        self._locals.pop((id(frame), id(frame.f_code)), None)

    def assigned(self, frame: FrameType, line: int, name: str, value: int) -> None:
        """Note what a variable holds, now, while the names on its right-hand side still mean the same."""
        binding = sites.bindings_at(frame, line).get(name)
        self._rebinding = frame, name
        if type(value) is Size:
            expr = self.reconsider(binding.value, frame, value) if binding and binding.whole else value.expr
            expr = self.after_fork(binding, name, expr)
            if expr is not value.expr:
                callers.rebind(frame, name, size_of(expr))
        else:
            expr = self.after_fork(binding, name, self.stored(binding, name, frame, int(value)))
            if _rounds_data(expr):
                expr = unknown(expr.value, computed=True)
            elif expr.has_unknown and sites.branches_on(frame, name):
                expr = self._unprovable(expr)
        self._rebinding = None
        self._locals.setdefault((id(frame), id(frame.f_code)), {})[name] = expr
        self.note(name, expr, frame, line)

    def reconsider(self, node: ast.expr | None, frame: FrameType, size: Size) -> Expr:
        """`min(k, L)` hands back `k` itself, name and all, although at other sizes it would be `L`."""
        if node is not None and sites.chooses(node):
            with contextlib.suppress(Exception):
                if (expr := rounding.bounded(self.whole(node, frame))).value == size:
                    return expr
        return size.expr

    def bound(self, binding: sites.Binding | None, name: str, frame: FrameType, value: int) -> Origins:
        if binding is None or binding.value is None:
            return [None]
        if isinstance(binding.statement, ast.For | ast.comprehension):
            return self._loop_variable(binding.statement, name, frame, value)
        return self.origins(binding.value, frame, value) or [None]

    def stored(self, binding: sites.Binding | None, name: str, frame: FrameType, value: int) -> Expr:
        """The plain int that a statement has just assigned. In a trace function, this must not raise."""
        try:
            return _settle(self.bound(binding, name, frame, value), value)
        except Exception:
            return unknown(value)

    def _loop_variable(
        self, loop: ast.For | ast.comprehension, name: str, frame: FrameType, value: int
    ) -> Origins:
        """A count of rounds is a constant, except in the round that ends the loop."""
        source, function = loop.iter, self._callee(loop.iter, frame)
        if isinstance(source, ast.Call) and function is range:
            return [self._in_range(loop, source, frame, value, backwards=False)]
        if (
            isinstance(source, ast.Call)
            and function is reversed
            and self._callee(source.args[0], frame) is range
        ):
            return [self._in_range(loop, source.args[0], frame, value, backwards=True)]  # type: ignore[arg-type]
        if isinstance(source, ast.Call) and is_one_of(function, (enumerate, zip)):
            targets = sites.members_of(loop.target) or [loop.target]
            if function is enumerate and syntax.dotted(targets[0]) == name:
                first = next(map(sites.literal, sites.arguments_of(source)[1:]), 0)
                if type(first) is not int:
                    return [None]
                return [self._index(loop, frame, value - first, constant(first), ONE)]
            return self._among(source.args, frame, value)
        return self.origins(source, frame, value)

    def _callee(self, node: ast.expr, frame: FrameType) -> Any:
        return self.peek(node.func, frame) if isinstance(node, ast.Call) else None

    def operand(self, value: int, frame: FrameType, on_left: bool) -> Expr:
        """The plain int that the frame is combining with a named size."""
        node = sites.site_of(frame).node
        if not isinstance(node, ast.BinOp | ast.AugAssign):
            # `sum` starts from 0 and `math.prod` from 1.
            if on_left and value in (0, 1):
                return constant(value)
            return self.argument(value, frame, sites.arguments_of(node))
        left, right = (node.left, node.right) if isinstance(node, ast.BinOp) else (node.target, node.value)
        side = left if on_left else right
        if sites.literal(side) == value:
            LITERAL_OPERANDS[id(frame.f_code), frame.f_lasti, on_left] = value
        return _settle(self.origins(side, frame, value), value)

    def insists_on_zero(self, frame: FrameType) -> bool:
        node, function, *_ = sites.site_of(frame)
        return bool(node and function and sites.demands(function, node, truth=False))

    def argument(
        self,
        value: int,
        frame: FrameType,
        nodes: list[ast.expr],
        turn: tuple[int, int] = (0, 0),
        default: bool = False,
    ) -> Expr:
        """A plain int that the frame passes on by one of `nodes`, unless it is the callee's `default`."""
        if sites.site_of(frame).node is None:
            return constant(value) if value in (0, 1) and value in frame.f_code.co_consts else unknown(value)
        origins = self._among(nodes, frame, value)
        if 1 < len(origins) == turn[1]:
            origins = [origins[turn[0]]]
        elif default:
            origins = [constant(value), *filter(None, origins)]
        return _settle(origins, value)

    def scale(self, value: float, frame: FrameType, stock: bool) -> Ratio:
        """A float among the arguments of the call that the frame is making. A `stock` layer holds it."""
        if stock:
            layer = frame.f_locals.get("self")
            if value % 1 == 0:
                return self.option(frame, "scale_factor", int(value)), ONE
            if not (isinstance(layer, torch.nn.Module) and is_written_out(layer, frame)):
                raise Unreadable
            return exact(value)
        arguments = sites.arguments_of(sites.site_of(frame).node)
        found = set()
        for node in (member for whole in arguments for member in sites.members_of(whole) or [whole]):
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

    def ratio(self, node: ast.expr, frame: FrameType) -> Ratio:
        if not isinstance(node, ast.Name):
            return super().ratio(node, frame)
        # In `n = n // 2` or `n = (n, n)` the frame already holds the new n.
        if self._rebinding != (frame, node.id) and not isinstance(
            self.peek(node, frame), tuple | list | slice
        ):
            return super().ratio(node, frame)
        if before := self._locals.get((id(frame), id(frame.f_code)), {}).get(node.id):
            return before, ONE
        if callers.is_parameter(node.id, frame):
            caller, nodes, certain = callers.arguments_for(node.id, frame)
            if caller and certain and len(nodes) == 1:
                return self.ratio(nodes[0], caller)
            if caller and not nodes and len(written := callers.default_of(node.id, frame)) == 1:
                return exact(written[0])
        raise Unreadable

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
        if held is MISSING and isinstance(node, ast.Subscript):
            held = self.peek(node.value, frame)  # whichever item it is, it is one of these
            held = held if type(held) in (list, tuple) else MISSING
        if held is not MISSING:
            if type(held) is dict:
                held = list(held.values())
            holds = held == value if type(held) is float else value in plain_ints(held)
            return self._held(node, frame, value) if holds else []
        if isinstance(node, ast.Compare | ast.JoinedStr | ast.Lambda) or self._kind(node, frame) is Size:
            return []
        try:
            expr = rounding.bounded(self.whole(node, frame))
        except (Unreadable, ArithmeticError):
            return [None]
        return [expr] if expr.value == value else []

    def _kind(self, node: ast.expr, frame: FrameType) -> type | None:
        """The type that arithmetic on ints comes out as, where its operands can be seen."""
        if not isinstance(node, ast.BinOp):
            return type(self.peek(node, frame))
        kinds = {self._kind(node.left, frame), self._kind(node.right, frame)}
        if not kinds <= {int, Size} or not isinstance(node.op, ast.Add | ast.Sub | ast.Mult | ast.FloorDiv):
            return None
        return Size if Size in kinds else int

    def _repacked(self, node: ast.expr, frame: FrameType) -> list[ast.expr] | None:
        """The parts of an expression that passes numbers on without computing with them."""
        if isinstance(node, ast.IfExp):
            return [node.body, node.orelse]
        if isinstance(node, ast.BoolOp):
            return node.values
        if is_one_of(self._callee(node, frame), _REPACKING):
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
        if isinstance(node, ast.Subscript):
            return [_agreed(self._held(node.value, frame, value), value)]
        return [None]

    def attribute(self, owner: object, name: str, value: int, fixed: bool = False) -> Expr:
        """A plain int in `owner.name`. Where the constructor was not seen, it is unknown unless `fixed`."""
        notes = notes_on(owner)
        if notes and (expr := notes.numbers.get(name, {}).get(value)):
            return expr
        if fixed or _is_class_constant(owner, name):
            return constant(value)
        if not isinstance(owner, torch.nn.Module):
            return unknown(value)
        key = id(owner), name, value
        if key not in self._stored:
            self._stored[key] = model_size(value)
            self._holders[self._stored[key]] = id(owner), name
        return self._stored[key]

    def option(self, frame: FrameType, name: str, value: int) -> Expr:
        """A stock layer's amount of padding or size of output, which is often computed from other sizes."""
        layer = frame.f_locals.get("self")
        expr = self.attribute(layer, name, value)
        is_literal = expr.has_unknown and isinstance(layer, torch.nn.Module) and is_written_out(layer, frame)
        return constant(value) if is_literal else expr

    def own_name(self, frame: FrameType, expr: Expr) -> str | None:
        """The attribute of the frame's `self` that an unknown stands for."""
        owner, name = self._holders.get(expr, (None, None))
        return name if owner and owner == id(frame.f_locals.get("self")) else None

    def own(self, frame: FrameType, name: str, value: int) -> Expr | None:
        owner = frame.f_locals.get("self")
        held = getattr(owner, "__dict__", {}).get(name)
        return self.attribute(owner, name, value) if type(held) is int and held == value else None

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
        # Ints are noted when they are assigned. Collections and floats are looked up in the source.
        if not is_plain(self.peek(node, frame)) or all(sites.is_literal(b.value) for b in bindings):
            for binding in bindings:
                if (key := (binding.statement, name)) not in self.following:
                    self.following.add(key)
                    try:
                        origins += self.origins(binding.value, frame, value) if binding.value else [None]
                    finally:
                        self.following.remove(key)
        elif not callers.is_parameter(name, frame):
            origins.append(None)
        return origins

    def _parameter(self, name: str, frame: FrameType, value: int) -> Origins:
        caller, nodes, passed = callers.arguments_for(name, frame)
        origins = self._among(nodes, caller, value) if caller else []
        if not passed and value in callers.default_of(name, frame):
            origins.append(_number(value))
        if None in origins and type(value) is int and value == frame.f_locals.get(name):
            expr = unknown(value, computed=True)
            self.note(name, expr, frame)
            return [expr]
        return origins or [unknown(int(value))]


def _number(value: float) -> Expr:
    # A float is only ever asked whether it is a constant.
    return constant(value) if type(value) is int else ONE
