"""Loops whose number of rounds changes with the sizes.

The third round is the third at any sizes, but the last is not, and it is the last whose results go on.
"""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from types import FrameType
from typing import Any

from torch import nn

from shapetrace.capture.axes import sites
from shapetrace.capture.axes.algebra.polynomials import Expr, unknown
from shapetrace.capture.axes.built import Axes
from shapetrace.source import syntax

Loop = ast.For | ast.comprehension
Held = dict[str, Axes]
"""Per variable, the axes of its tensor, or its int as one axis."""


@dataclass
class Progress:
    """One run of a loop."""

    rounds: Expr | None  # None if the source does not show it
    first: Expr
    span: tuple[Expr, Expr] | None = None  # the least and the most that the index can be
    number: int = -1  # of the present round, from 0
    index: Expr | None = None
    before: Held = field(default_factory=dict)  # as the round began, if it may be the last

    def may_end(self, loop: Loop) -> bool:
        """Whether this round may be the last, and at other sizes another one."""
        if self.rounds is None:
            return True
        return not self.rounds.is_constant and (self.number == self.rounds.value - 1 or leaves_early(loop))


@cache
def _within(loop: Loop) -> list[ast.AST]:
    return [node for line in loop.body for node in ast.walk(line)] if isinstance(loop, ast.For) else []


@cache
def leaves_early(loop: Loop) -> bool:
    """Or may seem to: in a loop on one line, a round is over by the time that it is seen."""
    is_one_line = isinstance(loop, ast.For) and loop.body[0].lineno == loop.lineno
    return is_one_line or any(isinstance(node, ast.Break | ast.Return) for node in _within(loop))


@cache
def makes_calls(loop: Loop) -> bool:
    return not isinstance(loop, ast.For) or any(isinstance(node, ast.Call) for node in _within(loop))


def has_ended(loop: Loop, frame: FrameType) -> bool:
    """In a trace function, just after the `for` line: whether the next line is outside the body."""
    if not isinstance(loop, ast.For):
        return False
    return not loop.body[0].lineno <= frame.f_lineno <= (loop.body[-1].end_lineno or 0)


@cache
def assigned_in(loop: Loop) -> dict[str, ast.expr]:
    """The variables and attributes that the body assigns."""
    stores = (node for node in _within(loop) if isinstance(node, ast.Name | ast.Attribute))
    return {
        name: node for node in stores if isinstance(node.ctx, ast.Store) and (name := syntax.dotted(node))
    }


@cache
def _carried(loop: Loop) -> set[str]:
    """Those of them that a round reads before it has assigned them."""
    carried: set[str] = set()
    fresh: set[str] = set()
    statements = (node for node in _within(loop) if isinstance(node, ast.stmt))
    for line in sorted(statements, key=lambda line: (line.lineno, line.col_offset)):
        parts = (part for part in ast.iter_child_nodes(line) if isinstance(part, ast.expr))
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(line, ast.AugAssign) or isinstance(getattr(node, "ctx", None), ast.Load):
                carried |= {syntax.dotted(node) or ""} - fresh
        fresh |= sites.bindings_in(line).keys()
    return carried & assigned_in(loop).keys()


@cache
def _collections(loop: Loop) -> list[ast.AST]:
    indexed = [node.value for node in _within(loop) if isinstance(node, ast.Subscript)]
    return [*ast.walk(loop.iter), *indexed]


def is_over_layers(loop: Loop, peek: Callable[[ast.AST], Any]) -> bool:
    """Such a loop is the model's structure, which names take as given."""
    return any(isinstance(peek(node), nn.ModuleList | nn.Sequential) for node in _collections(loop))


def drifting(loop: Loop, before: Held, after: Held, totals: set[Expr]) -> Held:
    """If a round hands on a size that it has changed: the variables, with unknowns for such sizes.

    `totals` are sizes that already count the rounds.
    """
    pairs = {
        name: list(zip(before[name], axes))
        for name, axes in after.items()
        if name in before and len(before[name]) == len(axes)
    }
    if all(old.value == new.value for name in _carried(loop) for old, new in pairs.get(name, ())):
        return {}
    steady = totals | {new for both in pairs.values() for old, new in both if old.value == new.value}
    changed = {new for both in pairs.values() for old, new in both if old.value != new.value} - totals
    changed |= {size for name, axes in after.items() if name not in pairs for size in axes} - steady
    lost = {size: unknown(size.value, computed=True) for axes in after.values() for size in axes}
    return {
        name: tuple(
            lost[size] if size in changed and (name not in pairs or before[name][axis] is not size) else size
            for axis, size in enumerate(axes)
        )
        for name, axes in after.items()
        if not changed.isdisjoint(axes)
    }
