"""Loops whose number of rounds changes with the sizes, and the sizes that drift from round to round."""

import ast
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from torch import nn

from shapetrace.capture.axes.algebra.polynomials import Axes, Expr, Symbol, unknown
from shapetrace.capture.axes.provenance.shadows import Shadow
from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in

Held = dict[str, Axes]
"""Per variable, the axes of its tensor, or its int as one axis."""


@dataclass(eq=False)
class LoopRun:
    """One run of a `for` statement."""

    loop: ast.For
    series: Shadow  # what it runs over
    rounds: Expr | None  # None if the source does not show it
    is_over_layers: bool  # such a loop is the model's structure, which names take as given
    number: int = -1  # of the present round, from 0
    before: Held = field(default_factory=dict)  # as the round began, if it may be the last
    has_ended: bool = False

    def is_variable(self) -> bool:
        return self.rounds is None or not self.rounds.is_constant

    def may_end(self) -> bool:
        """Whether this round may be the last, and at other sizes another one."""
        if self.rounds is None:
            return True
        return not self.rounds.is_constant and (
            self.number == self.rounds.value - 1 or leaves_early(self.loop)
        )

    def contains(self, line: int) -> bool:
        return self.loop.lineno <= line <= (self.loop.body[-1].end_lineno or 0)


@cache
def _within(loop: ast.For) -> list[ast.AST]:
    return [node for line in loop.body for node in ast.walk(line)]


@cache
def leaves_early(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Break | ast.Return) for node in _within(loop))


@cache
def skips_statements(loop: ast.For) -> bool:
    return leaves_early(loop) or any(isinstance(node, ast.Continue) for node in _within(loop))


@cache
def makes_calls(loop: ast.For) -> bool:
    return any(isinstance(node, ast.Call) for node in _within(loop))


@cache
def assigned_in(loop: ast.For) -> dict[str, ast.expr]:
    """The variables and attributes that the body assigns."""
    stores = (node for node in _within(loop) if isinstance(node, ast.Name | ast.Attribute))
    return {
        name: node for node in stores if isinstance(node.ctx, ast.Store) and (name := syntax.dotted(node))
    }


@cache
def _carried(loop: ast.For) -> set[str]:
    """Those of them that a round reads before it has assigned them."""
    carried: set[str] = set()
    fresh: set[str] = set()
    statements = (node for node in _within(loop) if isinstance(node, ast.stmt))
    for line in sorted(statements, key=lambda line: (line.lineno, line.col_offset)):
        parts = (part for part in ast.iter_child_nodes(line) if isinstance(part, ast.expr))
        for node in (node for part in parts for node in ast.walk(part)):
            if isinstance(line, ast.AugAssign) or isinstance(getattr(node, "ctx", None), ast.Load):
                carried |= {syntax.dotted(node) or ""} - fresh
        fresh |= bindings_in(line).keys()
    return carried & assigned_in(loop).keys()


@cache
def _collections(loop: ast.For) -> list[ast.AST]:
    indexed = [node.value for node in _within(loop) if isinstance(node, ast.Subscript)]
    return [*ast.walk(loop.iter), *indexed]


def is_over_layers(loop: ast.For, peek: Callable[[ast.AST], Any]) -> bool:
    return any(issubclass(type(peek(node)), nn.ModuleList | nn.Sequential) for node in _collections(loop))


def _is_steady(old: Expr, new: Expr) -> bool:
    """Two names with one value are two sizes all the same."""
    are_names = old.weight == new.weight == 1 and all(
        isinstance(atom, Symbol) for atom in old.atoms + new.atoms
    )
    return old is new or (old.value == new.value and not (are_names and old.atoms and new.atoms))


def drifting(loop: ast.For, before: Held, after: Held, totals: set[Expr]) -> Held:
    """If a round hands on a size that it has changed: the variables, with unknowns for such sizes.

    `totals` are sizes that already count the rounds.
    """
    pairs = {
        name: list(zip(before[name], axes))
        for name, axes in after.items()
        if name in before and len(before[name]) == len(axes)
    }
    if all(_is_steady(old, new) for name in _carried(loop) for old, new in pairs.get(name, ())):
        return {}
    steady = totals | {new for both in pairs.values() for old, new in both if _is_steady(old, new)}
    changed = {new for both in pairs.values() for old, new in both if not _is_steady(old, new)} - totals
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
