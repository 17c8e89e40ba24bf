"""Which way a test went, and the shadows of `a if test else b` and `a or b`."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr
from shapetrace.capture.axes.provenance import sequences
from shapetrace.capture.axes.provenance.evaluator import Evaluator, evaluates
from shapetrace.capture.axes.provenance.shadows import (
    ITSELF,
    KINDS,
    UNREADABLE,
    Choice,
    Items,
    Ratio,
    Shadow,
)
from shapetrace.source.safe_getattr import MISSING

_COMPARISONS: dict[type, Callable[[Any, Any], bool]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def truth(evaluator: Evaluator, node: ast.expr) -> bool | None:
    """Which way a test went; None if that cannot be told."""
    match node:
        case ast.UnaryOp(ast.Not(), operand):
            return None if (inner := truth(evaluator, operand)) is None else not inner
        case ast.BoolOp(kind, values):
            truths, decisive = [truth(evaluator, value) for value in values], isinstance(kind, ast.Or)
            return decisive if decisive in truths else None if None in truths else not decisive
        case ast.Compare(left, [ast.Is() | ast.IsNot() as kind], [ast.Constant(None)]):
            shadow = evaluator.shadow(left)
            if (shadow is UNREADABLE or type(shadow) is Choice) and (
                shadow := evaluator.peek(left)
            ) is MISSING:
                return None
            return (shadow is None) == isinstance(kind, ast.Is)
        case ast.Compare(left, [kind], [right]) if type(kind) in _COMPARISONS:
            first, second = _plain(evaluator.shadow(left)), _plain(evaluator.shadow(right))
            is_alike = (
                first is not MISSING
                and second is not MISSING
                and isinstance(first, str) == isinstance(second, str)
            )
            return (
                _COMPARISONS[type(kind)](first, second) if is_alike and None not in (first, second) else None
            )
    shadow = evaluator.shadow(node) if not isinstance(node, ast.Compare) else UNREADABLE
    length = sequences.length_of(shadow)
    plain = length.value if length and type(shadow) in (tuple, Items) else _plain(shadow)
    return None if plain is MISSING else bool(plain)


def _plain(shadow: Shadow) -> Any:
    """The real value behind a shadow of a number, a string or the like; else MISSING."""
    if type(shadow) is Ratio:
        return shadow.above.value / shadow.below.value
    return shadow.value if type(shadow) is Expr else shadow if KINDS[type(shadow)] == ITSELF else MISSING


@evaluates(ast.IfExp)
def _conditional(evaluator: Evaluator, node: ast.IfExp) -> Shadow:
    outcome = truth(evaluator, node.test)
    if outcome is None:
        return Choice((evaluator.shadow(node.body), evaluator.shadow(node.orelse)))
    return evaluator.shadow(node.body if outcome else node.orelse)


@evaluates(ast.BoolOp)
def _either(evaluator: Evaluator, node: ast.BoolOp) -> Shadow:
    options = []
    for value in node.values:
        outcome = isinstance(node.op, ast.Or) if value is node.values[-1] else truth(evaluator, value)
        if outcome is None or outcome == isinstance(node.op, ast.Or):
            options.append(evaluator.shadow(value))
            if outcome is not None:
                break
    return options[0] if len(options) == 1 else Choice(tuple(options))
