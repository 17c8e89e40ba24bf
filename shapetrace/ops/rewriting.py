"""Looking inside expressions, and replacing their parts."""

from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import astuple

from shapetrace.ops.expressions import (
    Affine,
    Apply,
    CellExpr,
    Each,
    Index,
    ListItem,
    Node,
    Read,
    Reduce,
    Select,
    apply,
    select,
)

_BINDERS = Reduce, Each


def _fields(node: Node) -> tuple[Any, ...]:
    """Those that may hold nodes."""
    if type(node) is Read:
        return node.position
    if type(node) is Apply:
        return node.args
    return (node.at,) if type(node) is ListItem else astuple(node)


def children(node: Node) -> list[Node]:
    """The nodes directly inside it, in the order of its fields."""
    return [] if type(node) is Index else _nodes_in(_fields(node))


def _nodes_in(fields: tuple[Any, ...]) -> list[Node]:
    nodes = []
    for field in fields:
        if type(field) is tuple:
            nodes += _nodes_in(field)
        elif type(field) is Index or isinstance(field, Node):
            nodes.append(field)
    return nodes


def walk(expr: CellExpr) -> list[Node]:
    """Every node of an expression, each before those inside it."""
    return _walk((expr,), [])


def _walk(parts: tuple[Any, ...], nodes: list[Node]) -> list[Node]:
    for part in parts:
        kind = type(part)
        if kind is Index:
            nodes.append(part)
        elif kind is tuple:
            _walk(part, nodes)
        elif isinstance(part, Node):
            nodes.append(part)
            _walk(_fields(part), nodes)
    return nodes


def reads_cells(expr: CellExpr) -> bool:
    """Whether it depends on a tensor's values, and not on positions alone."""
    return type(expr) is Read or Read in map(type, walk(expr))


def free_indices(expr: CellExpr) -> list[Index]:
    """The indices that its value depends on, in order of appearance."""
    if type(expr) is Index:
        return [expr]
    if not isinstance(expr, Node):
        return []
    bound = expr.over if isinstance(expr, _BINDERS) else ()
    found: list[Index] = []
    for child in children(expr):
        for index in [child] if type(child) is Index else free_indices(child):
            if index not in found and index not in bound:
                found.append(index)
    return found


def substitute(expr: CellExpr, values: Mapping[Index, CellExpr]) -> CellExpr:
    """The expression with other expressions in place of some of its indices, simplified."""
    return rewrite(expr, lambda node: node, values)


def rewrite(
    expr: Any, change: Callable[[Node], CellExpr], values: Mapping[Index, CellExpr] | None = None
) -> Any:
    """The expression with `change` applied to each node, innermost first, and `values` put in for indices.

    Bound indices are replaced by new ones, so nothing that is put in can be mistaken for them.
    """
    return _rewritten((expr,), change, values or {})[0]


def _rewritten(
    parts: tuple[Any, ...], change: Callable[[Node], CellExpr], values: Mapping[Index, CellExpr]
) -> tuple[Any, ...]:
    done = []
    for part in parts:
        kind = type(part)
        if kind is Index:
            part = values.get(part, part)
        elif kind is tuple:
            part = _rewritten(part, change, values)
        elif issubclass(kind, Node):
            inner = values
            if kind in _BINDERS:
                inner = {**values, **{index: Index(index.size) for index in part.over}}
            part = _rebuilt(kind, _rewritten(astuple(part), change, inner))
            part = change(part) if type(part) is kind else part
        done.append(part)
    return tuple(done)


def _rebuilt(kind: type, fields: tuple[Any, ...]) -> Any:
    if kind is Affine:
        return sum(term * factor for term, factor in fields[0]) + fields[1]
    if kind is Apply:
        return apply(fields[0], *fields[1])
    return select(*fields) if kind is Select else kind(*fields)
