"""The names that a statement gives a value, for every kind of statement that does."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from shapetrace.source.expressions import elements_of, has_starred
from shapetrace.source.syntax import Definition, Function, dotted, own_parts


class VariableBinding(NamedTuple):
    """One place where a variable or attribute gets a value, or where an item of it is assigned."""

    value: ast.expr | None  # None where the source does not show it
    whole: bool  # the name gets that value itself, and not one of its items
    statement: ast.AST


def targets_of(node: ast.AST) -> list[ast.expr]:
    """The expressions that a node itself assigns to or deletes, as written: a tuple is one target."""
    match node:
        case ast.Assign(targets=targets) | ast.Delete(targets=targets):
            return targets
        case ast.AnnAssign():
            return [node.target] if node.value else []
        case ast.AugAssign() | ast.NamedExpr() | ast.For() | ast.AsyncFor() | ast.comprehension():
            return [node.target]
        case ast.With() | ast.AsyncWith():
            return [item.optional_vars for item in node.items if item.optional_vars]
    return []


def _declared_by(node: ast.AST) -> list[str]:
    """The variables that a node binds without a target expression."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [node.name]
        case ast.Import() | ast.ImportFrom():
            return [alias.asname or alias.name.partition(".")[0] for alias in node.names]
        case ast.ExceptHandler(name=name) | ast.MatchAs(name=name) | ast.MatchStar(name=name):
            return [name] if name else []
        case ast.MatchMapping(rest=name):
            return [name] if name else []
    return []


def holder_of(target: ast.AST) -> str | None:
    """The variable or attribute that a target is or lies in: `self.rows` for `self.rows[0][1]`."""
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    return dotted(target)


def _unpack(
    target: ast.expr, value: ast.expr | None, whole: bool, node: ast.AST
) -> Iterator[tuple[str, VariableBinding]]:
    if name := dotted(target):
        yield name, VariableBinding(value, whole, node)
    elif isinstance(target, ast.Subscript):
        if name := holder_of(target):
            yield name, VariableBinding(None, False, node)
    elif (targets := elements_of(target)) is not None:
        values = value.elts if whole and isinstance(value, ast.Tuple | ast.List) else []
        paired = len(values) == len(targets) and not has_starred(targets + values)
        for place, element in enumerate(targets):
            yield from _unpack(element, values[place] if paired else value, paired, node)


@lru_cache(maxsize=16384)
def bindings_in(node: ast.AST) -> dict[str, VariableBinding]:
    """By dotted name, what a node assigns, less the nodes inside it. `x += 1` has the value `x + 1`."""
    value: ast.expr | None = None
    if isinstance(node, ast.AugAssign):
        value = ast.BinOp(node.target, node.op, node.value)
    elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        value = node.value
    elif isinstance(node, ast.For | ast.AsyncFor | ast.comprehension):
        value = node.iter
    whole = not isinstance(node, ast.For | ast.AsyncFor | ast.comprehension)
    found = dict.fromkeys(_declared_by(node), VariableBinding(None, True, node))
    for target in targets_of(node):
        found.update(_unpack(target, value, whole, node))
    return found


def _in_same_scope(parts: list[ast.AST]) -> Iterator[ast.AST]:
    """These nodes and all below them, less the insides of functions and classes."""
    for node in parts:
        yield node
        if not isinstance(node, Definition | ast.ClassDef | ast.Lambda):
            yield from _in_same_scope(list(ast.iter_child_nodes(node)))


def _variables_bound_by(node: ast.AST) -> list[str]:
    names = (part for target in targets_of(node) for part in ast.walk(target) if isinstance(part, ast.Name))
    return _declared_by(node) + [name.id for name in names if not isinstance(name.ctx, ast.Load)]


@lru_cache(maxsize=4096)
def variables_assigned(statement: ast.stmt) -> frozenset[str]:
    """The plain variables that one statement rebinds, by `:=` too. Of a compound one, only its header's."""
    walruses = [n for n in _in_same_scope(list(own_parts(statement))) if isinstance(n, ast.NamedExpr)]
    return frozenset(name for node in (statement, *walruses) for name in _variables_bound_by(node))


@lru_cache(maxsize=1024)
def local_names(function: Function) -> frozenset[str]:
    """A function's own variables, with those of its comprehensions and the parameters of its lambdas."""
    own, foreign = set(), set()
    for node in _in_same_scope(list(ast.iter_child_nodes(function.tree))):
        own.update(_variables_bound_by(node))
        if isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Lambda):
            for part in ast.walk(node):
                own.update([part.arg] if isinstance(part, ast.arg) else [])
                own.update(_variables_bound_by(part) if isinstance(part, ast.comprehension) else [])
        elif isinstance(node, ast.Global | ast.Nonlocal):
            foreign.update(node.names)
    return frozenset(own - foreign)
