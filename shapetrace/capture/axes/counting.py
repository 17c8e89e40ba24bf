"""How many items a list has, by the source that made it.

`cat([x for _ in range(n)])` and `cat([x, x, x])` reach torch alike, but only one is three times as long
as `x` at any `n`.
"""

import ast
import contextlib
from collections.abc import Callable
from types import FrameType

import torch

from shapetrace.capture.axes import callers, sites
from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, Expr, product, total, unknown
from shapetrace.capture.axes.built import Axes, notes_on
from shapetrace.capture.axes.evaluation import MISSING, Evaluator, Unreadable, is_one_of
from shapetrace.source import syntax

_SAME_LENGTH = (list, tuple, reversed, sorted, enumerate, torch.nn.ModuleList, torch.nn.ParameterList)
_JUMPS = (ast.Break, ast.Continue, ast.Return)


class Counting(Evaluator):
    def __init__(self, axes_of: Callable[[torch.Tensor], Axes | None]) -> None:
        super().__init__(axes_of)
        self._lengths: dict[ast.AST | None, Expr] = {}  # of expressions that were seen to run
        self.totals: set[Expr] = set()  # of what loops have joined up
        self._last_values: dict[ast.AST, int] = {}
        self.following: set[tuple[ast.AST, str]] = set()  # names under way, which may refer to themselves

    def cut(self, frame: FrameType, pieces: Expr) -> None:
        """The frame has cut a tensor into pieces, by a call or by looping over it."""
        node = sites.site_of(frame).node
        if isinstance(node, ast.ListComp | ast.GeneratorExp):
            node = node.generators[0].iter
        self._lengths[node.iter if isinstance(node, ast.For) else node] = pieces

    def count(self, frame: FrameType, actual: int) -> Expr:
        """The length of the list that the frame is passing to an op as its first argument."""
        arguments = sites.arguments_of(sites.site_of(frame).node)
        return self.checked_length(arguments[0], frame, actual) if arguments else unknown(actual)

    def loop_begins(self, call: ast.Call, frame: FrameType) -> None:
        """Note a `range` in its first round, since the loop's body may change what it was made from."""
        self._lengths.pop(call, None)
        self._last_values.pop(call, None)
        with contextlib.suppress(Unreadable, ArithmeticError, IndexError, ValueError):
            self._lengths[call] = self.length(call, frame)
            self._last_values[call] = range(*(self.whole(bound, frame).value for bound in call.args))[-1]

    def rounds_if_last(self, loop: ast.For, frame: FrameType) -> Expr | None:
        """How many rounds a loop has, if the frame is in the last of them. Raises if there is no telling."""
        item, items = self.peek(loop.target, frame), self.peek(loop.iter, frame)
        rounds = self.length(loop.iter, frame)
        if rounds.is_constant:
            return None
        if type(item) is int and loop.iter in self._last_values:
            return rounds if item == self._last_values[loop.iter] else None
        if type(items) not in (list, tuple, torch.nn.ModuleList) or item is MISSING:
            raise Unreadable
        return rounds if item is items[-1] else None

    def checked_length(self, node: ast.expr, frame: FrameType, actual: int) -> Expr:
        try:
            length = self.length(node, frame)
        except (Unreadable, ArithmeticError):
            return unknown(actual)
        return length if length.value == actual else unknown(actual)

    def length(self, node: ast.expr, frame: FrameType) -> Expr:
        if node in self._lengths:
            return self._lengths[node]
        match node:
            case ast.Tuple(elts=items) | ast.List(elts=items):
                return total(
                    self.length(n.value, frame) if isinstance(n, ast.Starred) else ONE for n in items
                )
            case ast.ListComp(generators=loops) | ast.GeneratorExp(generators=loops):
                if not any(loop.ifs for loop in loops):
                    return product(self.length(loop.iter, frame) for loop in loops)
            case ast.BinOp(op=ast.Add()):
                return self.length(node.left, frame) + self.length(node.right, frame)
            case ast.BinOp(op=ast.Mult()):
                items_first = not isinstance(node.right, ast.List | ast.Tuple)
                sequence, times = (node.left, node.right) if items_first else (node.right, node.left)
                return self.length(sequence, frame) * self.whole(times, frame)
            case ast.Call():
                return self._length_of_call(node, frame)
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._length_of_held(node, frame)
        raise Unreadable

    def _length_of_call(self, node: ast.Call, frame: FrameType) -> Expr:
        function = self.peek(node.func, frame)
        if is_one_of(function, _SAME_LENGTH):
            return self.length(node.args[0], frame) if node.args else ZERO
        if function is zip and node.args:
            length = self.length(node.args[0], frame)
            for other in node.args[1:]:
                length = rounding.minimum(length, self.length(other, frame))
            return length
        if function is range:
            bounds = [self.whole(argument, frame) for argument in node.args]
            start, stop, step = (ZERO, *bounds, ONE) if len(bounds) == 1 else (*bounds, ONE)[:3]
            return rounding.ceil_divide(stop - start, step)
        raise Unreadable

    def _length_of_held(self, node: ast.Name | ast.Attribute | ast.Subscript, frame: FrameType) -> Expr:
        held = self.peek(node, frame)
        if isinstance(held, torch.Tensor):
            if axes := self._axes_of(held):
                return axes[0]
            raise Unreadable
        if isinstance(node, ast.Subscript) and type(self.peek(node.slice, frame)) is int:
            rows = self.peek(node.value, frame)
            if isinstance(rows, torch.Tensor) and (axes := self._axes_of(rows)) and len(axes) > 1:
                return axes[1]
        if type(held) not in (list, tuple, torch.nn.ModuleList, torch.nn.ParameterList, torch.nn.Sequential):
            raise Unreadable
        length = None
        if isinstance(node, ast.Attribute) and (notes := notes_on(self.peek(node.value, frame))):
            length = notes.lengths.get(node.attr)
        if length is None and (isinstance(node, ast.Name) or frame.f_code.co_name == "__init__"):
            length = self._length_as_written(node, frame)
        if length is None or length.value != len(held):
            raise Unreadable
        return length

    def _length_as_written(self, node: ast.expr, frame: FrameType) -> Expr | None:
        function, name = sites.function_of(frame), syntax.dotted(node)
        if function is None or name is None or (node, name) in self.following:
            return None
        self.following.add((node, name))
        try:
            return self._follow(function, node, name, frame)
        finally:
            self.following.remove((node, name))

    def _follow(self, function: syntax.Function, node: ast.expr, name: str, frame: FrameType) -> Expr | None:
        bindings, changes = sites.uses_of(function, node, name)
        # `parts = torch.cat(parts)` comes after the list is complete.
        around = set(sites.ancestors(function, node))
        place = (node.lineno, node.col_offset)
        made = [b for b in bindings if b.statement not in around and _start(b.statement) < place]
        if isinstance(node, ast.Attribute) and not made:
            made = bindings
        if not made and not changes and callers.is_parameter(name, frame):
            caller, nodes, certain = callers.arguments_for(name, frame)
            return self.length(nodes[0], caller) if caller and certain and len(nodes) == 1 else None
        if len(made) != 1 or not made[0].whole or made[0].value is None:
            return None
        outside = set(sites.ancestors(function, made[0].statement))
        length = self.length(made[0].value, frame)
        optional = 0
        for change in changes:
            rounds = self._appended(function, change, outside, around, frame)
            length, optional = (length, optional + 1) if rounds is None else (length + rounds, optional)
        # Whether an `append` under an `if` ran is a matter of the path taken, and shows in the real length.
        extra = len(self.peek(node, frame)) - length.value
        return length + extra if 0 < extra <= optional else length

    def _appended(
        self, function: syntax.Function, change: ast.Call, outside: set, around_use: set, frame: FrameType
    ) -> Expr | None:
        """How many items one `append` has added: one per round of its loops. None for one or none."""
        if not isinstance(change.func, ast.Attribute) or change.func.attr != "append":
            raise Unreadable
        blocks = [
            outer
            for outer in sites.ancestors(function, change)
            if outer not in outside and not isinstance(outer, ast.Expr | ast.With)
        ]
        if blocks and all(isinstance(block, ast.If) for block in blocks):
            return None
        rounds = ONE
        for block in blocks:
            if not isinstance(block, ast.For) or block in around_use:
                raise Unreadable
            if any(isinstance(inner, _JUMPS) for inner in ast.walk(block)):
                raise Unreadable
            rounds *= self.length(block.iter, frame)
        return rounds


def _start(node: ast.AST) -> tuple[int, int]:
    return getattr(node, "lineno", 0), getattr(node, "col_offset", 0)
