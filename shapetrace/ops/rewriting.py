"""Looking inside expressions, and replacing their parts."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import astuple

from shapetrace.ops.expressions import (
    Affine,
    Apply,
    Each,
    Expr,
    Index,
    Node,
    Reduce,
    Select,
    Table,
    apply,
    indices,
    select,
)


def children(node: Node) -> Iterator[Node]:
    """The nodes directly inside it, in the order of its fields."""
    return _nodes_in((node.at,) if type(node) is Table else astuple(node))


def _nodes_in(fields: tuple[Any, ...]) -> Iterator[Node]:
    for field in fields:
        if isinstance(field, Node):
            yield field
        elif type(field) is tuple:
            yield from _nodes_in(field)


def walk(expr: Expr) -> Iterator[Node]:
    """Every node of an expression, each before those inside it."""
    if isinstance(expr, Node):
        yield expr
        for child in children(expr):
            yield from walk(child)


def free_indices(expr: Expr) -> list[Index]:
    """The indices that its value depends on, in order of appearance."""
    if not isinstance(expr, Node):
        return []
    if isinstance(expr, Index):
        return [expr]
    bound = expr.over if isinstance(expr, Reduce | Each) else ()
    inner = dict.fromkeys(index for child in children(expr) for index in free_indices(child))
    return [index for index in inner if index not in bound]


def substitute(expr: Expr, values: Mapping[Index, Expr]) -> Expr:
    """The expression with other expressions in place of some of its indices, simplified."""
    return rewrite(expr, lambda node: node, values)


def rewrite(expr: Any, change: Callable[[Node], Expr], values: Mapping[Index, Expr] | None = None) -> Any:
    """The expression with `change` applied to each node, innermost first, and `values` put in for indices.

    Bound indices are replaced by new ones, so nothing that is put in can be mistaken for them.
    """
    values = values or {}
    if type(expr) is tuple:
        return tuple(rewrite(item, change, values) for item in expr)
    if isinstance(expr, Index):
        return values.get(expr, expr)
    if not isinstance(expr, Node):
        return expr
    if isinstance(expr, Reduce | Each):
        values = {**values, **dict(zip(expr.over, indices(index.size for index in expr.over)))}
    rebuilt = _rebuilt(type(expr), *rewrite(astuple(expr), change, values))
    return change(rebuilt) if type(rebuilt) is type(expr) else rebuilt


def _rebuilt(kind: type, *fields: Any) -> Any:
    if kind is Affine:
        return sum(term * factor for term, factor in fields[0]) + fields[1]
    if kind is Apply:
        return apply(fields[0], *fields[1])
    return select(*fields) if kind is Select else kind(*fields)
