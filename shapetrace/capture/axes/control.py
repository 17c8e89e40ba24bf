"""Taking their names from sizes that hold only for the rounds and branches that ran."""

import ast
from collections.abc import Callable
from types import FrameType

import torch
from torch._C import DisableTorchFunction

from shapetrace.capture.axes import callers, forks, loops, sites
from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    ZERO,
    Expr,
    Unknown,
    atoms_within,
    constant,
    contingent,
)
from shapetrace.capture.axes.built import Axes, Variables
from shapetrace.capture.axes.counting import Counting
from shapetrace.capture.axes.evaluation import Unreadable, is_plain
from shapetrace.capture.axes.renaming import Renaming
from shapetrace.capture.axes.sizes import Size, size_of


class Control(Counting):
    def __init__(
        self, axes_of: Callable[[torch.Tensor], Axes | None], variables: Variables, renaming: Renaming | None
    ) -> None:
        """There is no `renaming` while a model is being built."""
        super().__init__(axes_of)
        self._renaming = renaming
        self._loops: dict[tuple[int, loops.Loop], loops.Progress] = {}
        self._chosen: set[tuple[ast.AST, str]] = set()  # assignments in the arms of a fork
        self._variables = variables
        self._locals: dict[tuple[int, int], dict[str, Expr]] = {}

    def note(self, name: str, expr: Expr, frame: FrameType, line: int = 0) -> None:
        """The source has a name of its own for a size."""
        if not expr.is_constant:
            self._variables.setdefault((name, expr), (id(frame.f_code), line))

    def _replace(self, frame: FrameType, name: str, place: ast.expr, expr: Expr) -> None:
        """Give the int in a variable, or in a module's attribute, another meaning."""
        if isinstance(place, ast.Name):
            if type(self.peek(place, frame)) is Size:
                callers.rebind(frame, name, size_of(expr))
            self._locals.setdefault((id(frame), id(frame.f_code)), {})[name] = expr
            self.note(name, expr, frame, place.lineno)
        elif isinstance(place, ast.Attribute):
            owner = self.peek(place.value, frame)
            if isinstance(owner, torch.nn.Module):
                vars(owner)[place.attr] = size_of(expr)
                self.note(place.attr, expr, frame)

    def _in_range(
        self, loop: loops.Loop, call: ast.Call, frame: FrameType, value: int, backwards: bool
    ) -> Expr | None:
        try:
            first = self.whole(call.args[0], frame) if len(call.args) > 1 else ZERO
            step = self.whole(call.args[2], frame) if len(call.args) > 2 else ONE
            if backwards:
                first += (self.length(call, frame) - 1) * step
                step = -step
            rounds, rest = divmod(value - first.value, step.value)
        except (Unreadable, ArithmeticError):
            return None
        if rest:
            return None
        if not (rounds or backwards) and isinstance(loop, ast.For) and not loops.has_ended(loop, frame):
            self.loop_begins(call, frame)
        return self._index(loop, frame, rounds, first, step)

    def _index(self, loop: loops.Loop, frame: FrameType, number: int, first: Expr, step: Expr) -> Expr:
        """The index in that round. A `for` line is seen as each round begins, and once more at the end."""
        index = constant(number) if first is ZERO and step is ONE else first + step * number
        # A constructor's loops make the layers, and the third layer is the third however many there are.
        if self._renaming is None and loops.makes_calls(loop):
            return index
        progress, is_statement = self._loops.get((id(frame), loop)), isinstance(loop, ast.For)
        if progress and loops.has_ended(loop, frame):
            self._end_round(loop, progress, frame)
            return progress.index or index
        is_asked_again = (
            progress and not is_statement and (progress.number, progress.first) == (number, first)
        )
        if is_asked_again and progress and progress.index and progress.index.value == index.value:
            return progress.index
        if progress is None or not number or not is_statement:
            progress = self._loops[id(frame), loop] = self._begin(loop, frame, first, step)
        if progress.before:
            self._end_round(loop, progress, frame)
        progress.number, progress.index = number, None
        if not progress.may_end(loop):
            return index
        if not loops.is_over_layers(loop, lambda node: self.peek(node, frame)):
            progress.before = self._held_in(loop, frame)
        # A name for each of many rounds would only fill the legend.
        atom = Unknown(index.value, computed=bool(progress.rounds) and not loops.leaves_early(loop))
        atom.span, progress.index = progress.span, atom.expr
        return atom.expr

    def _begin(self, loop: loops.Loop, frame: FrameType, first: Expr, step: Expr) -> loops.Progress:
        if frame.f_code.co_name.startswith("<") and isinstance(loop, ast.comprehension) and frame.f_back:
            frame = frame.f_back if sites.function_of(frame.f_back) is sites.function_of(frame) else frame
        try:
            rounds = self.length(loop.iter, frame)
        except (Unreadable, ArithmeticError, ValueError):
            return loops.Progress(None, first)
        span = None if rounds.is_constant else (first, first + step * (rounds - 1))
        return loops.Progress(rounds, first, span)

    def _held_in(self, loop: loops.Loop, frame: FrameType) -> loops.Held:
        held: loops.Held = {}
        numbers = self._locals.get((id(frame), id(frame.f_code)), {})
        for name, node in loops.assigned_in(loop).items():
            value = self.peek(node, frame)
            if isinstance(value, torch.Tensor):
                if self._renaming and (axes := self._axes_of(value)):
                    held[name] = axes
            elif type(value) is Size:
                held[name] = (value.expr,)
            elif is_plain(value) and name in numbers:
                held[name] = (numbers[name],)
        return held

    def _end_round(self, loop: loops.Loop, progress: loops.Progress, frame: FrameType) -> None:
        """What grows or shrinks with each round ends up with a size that depends on their number."""
        before, progress.before = progress.before, {}
        changes = loops.drifting(loop, before, self._held_in(loop, frame), self.totals) if before else {}
        for name, axes in changes.items():
            node = loops.assigned_in(loop)[name]
            value = self.peek(node, frame)
            if not isinstance(value, torch.Tensor):
                self._replace(frame, name, node, axes[0])
            elif self._renaming:
                self._renaming.for_good(value, axes)

    def tests_remainder(self, frame: FrameType, dividend: Expr, remainder: int) -> None:
        """The frame has computed `dividend % k`. If it branches on that, either arm's results lose names."""
        node, function, *_ = sites.site_of(frame)
        fork = forks.fork_at(function, node) if node and function else None
        # A variable that is not 0 is the amount that the arm pads by, which makes the arm's names true at 0.
        if fork is None or (remainder and not fork.is_direct):
            return
        self._chosen |= fork.assignments
        atoms = atoms_within(dividend).keys()
        with DisableTorchFunction():
            for name, place in (fork.reworked | fork.returned).items():
                held = self.peek(place, frame)
                if type(held) is Size and held.expr is dividend and name in fork.reworked:
                    self._replace(frame, name, place, contingent(held.expr.value, computed=True))
                elif isinstance(held, torch.Tensor) and self._renaming and (axes := self._axes_of(held)):
                    vague = tuple(
                        size
                        if atoms.isdisjoint(atoms_within(size))
                        else contingent(size.value, least=size if fork.only_grows else None)
                        for size in axes
                    )
                    self._renaming.within(frame.f_back if name in fork.returned else frame, held, vague)

    def after_fork(self, binding: sites.Binding | None, name: str, expr: Expr) -> Expr:
        """What one arm of a fork assigns, the other may assign otherwise."""
        is_chosen = binding and self._chosen and (binding.statement, name) in self._chosen
        return contingent(expr.value, computed=True) if is_chosen else expr

    def _unprovable(self, expr: Expr) -> Expr:
        """After `if p != n: fill_up()` is skipped, ops need `p` to be `n`, but only on this path."""
        if not any(type(atom) is Unknown and atom.computed and not atom.span for atom in expr.atoms):
            return expr
        return contingent(expr.value)
