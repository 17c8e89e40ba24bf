"""Numbers that carry their expressions to an axis rule. The model never sees one."""

from typing import Any

import torch

from shapetrace.capture.axes.algebra.polynomials import Expr
from shapetrace.capture.axes.provenance.shadows import (
    FLOAT,
    INT,
    ITSELF,
    KINDS,
    LIST,
    MAX_ITEMS,
    SLICE,
    TUPLE,
    UNREADABLE,
    Choice,
    Ratio,
    Shadow,
    items_of,
    settle,
)


class SizeArgument(int):
    """An argument that changes with the sizes, or may. A plain int among a rule's arguments is a constant."""

    expr: Expr


class Scale(float):
    """A float argument, with its expression if it has one."""

    ratio: Ratio | None


def size_of(expr: Expr) -> SizeArgument:
    if expr.size is None:
        expr.size = SizeArgument(expr.value)
        expr.size.expr = expr
    return expr.size


def with_sizes(shadow: Shadow, real: Any) -> Any:
    """A copy of an op's argument, in which each number tells what its shadow knows."""
    kind = KINDS[type(real)]
    if kind <= ITSELF:
        return real
    if kind == INT:
        expr = shadow if type(shadow) is Expr and shadow.value == real else settle(shadow, real)
        return expr.value if expr.is_constant else size_of(expr)
    if kind == FLOAT:
        scale, ratio = Scale(real), settle(shadow, real)
        scale.ratio = ratio if type(ratio) is Ratio else None
        return scale
    if type(shadow) is Choice:
        shadow = settle(shadow, real)
    if kind == SLICE:
        if real.start is real.stop is real.step is None:
            return real
        parts = shadow if type(shadow) is slice else slice(UNREADABLE, UNREADABLE, UNREADABLE)
        return slice(
            with_sizes(parts.start, real.start),
            with_sizes(parts.stop, real.stop),
            with_sizes(parts.step, real.step),
        )
    if kind in (TUPLE, LIST) and len(real) <= MAX_ITEMS:
        items = items_of(shadow)
        named = list(
            map(with_sizes, items if items and len(items) == len(real) else [UNREADABLE] * len(real), real)
        )
        return named if kind == LIST else torch.Size(named) if type(real) is torch.Size else tuple(named)
    return real
