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
    Read,
    Reduce,
    Select,
    Table,
    apply,
    indices,
    select,
)

_BINDERS = Reduce, Each


def children(node: Node) -> list[Node]:
    """The nodes directly inside it, in the order of its fields."""
    if type(node) is Index:
        return []
    if type(node) is Read:
        return _nodes_in(node.position)
    if type(node) is Apply:
        return _nodes_in(node.args)
    return _nodes_in((node.at,) if type(node) is Table else astuple(node))


def _nodes_in(fields: tuple[Any, ...]) -> list[Node]:
    nodes = []
    for field in fields:
        if type(field) is tuple:
            nodes += _nodes_in(field)
        elif isinstance(field, Node):
            nodes.append(field)
    return nodes


def walk(expr: Expr) -> Iterator[Node]:
    """Every node of an expression, each before those inside it."""
    waiting = [expr] if isinstance(expr, Node) else []
    while waiting:
        yield (node := waiting.pop())
        if type(node) is not Index:
            waiting += children(node)[::-1]


def reads_cells(expr: Expr) -> bool:
    """Whether it depends on a tensor's values, and not on positions alone."""
    return any(type(node) is Read for node in walk(expr))


def free_indices(expr: Expr) -> list[Index]:
    """The indices that its value depends on, in order of appearance."""
    if type(expr) is Index:
        return [expr]
    if not isinstance(expr, Node):
        return []
    bound = expr.over if isinstance(expr, _BINDERS) else ()
    inner = {index: None for child in children(expr) for index in free_indices(child)}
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
        return tuple([rewrite(item, change, values) for item in expr])
    if type(expr) is Index:
        return values.get(expr, expr)
    if not isinstance(expr, Node):
        return expr
    if isinstance(expr, _BINDERS):
        values = {**values, **dict(zip(expr.over, indices(index.size for index in expr.over)))}
    rebuilt = _rebuilt(type(expr), *rewrite(astuple(expr), change, values))
    return change(rebuilt) if type(rebuilt) is type(expr) else rebuilt


def _rebuilt(kind: type, *fields: Any) -> Any:
    if kind is Affine:
        return sum(term * factor for term, factor in fields[0]) + fields[1]
    if kind is Apply:
        return apply(fields[0], *fields[1])
    return select(*fields) if kind is Select else kind(*fields)
