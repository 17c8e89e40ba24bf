"""What the replay reads from a block of code without running it: what it changes, and where it jumps."""

import ast
from functools import lru_cache
from typing import NamedTuple

from shapetrace.source import scopes, syntax
from shapetrace.source.assignments import holder_of
from shapetrace.source.mutation import MUTATING_METHODS


def origins_of(value: ast.expr) -> list[str]:
    """The names of the objects that `value` is, lies in, or takes its items from."""
    match value:
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), given):
            return [origin for part in given for origin in origins_of(part)]
        case ast.Call(ast.Attribute(owner, "values" | "items" | "get" | "setdefault")):
            return origins_of(owner)
        case ast.Attribute(owner, method) if method in MUTATING_METHODS:  # push = stack.append
            return [*origins_of(owner), *filter(None, [syntax.dotted(value)])]
        case ast.Subscript(owner) | ast.Starred(owner):
            return origins_of(owner)
    return [name.removesuffix(".data")] if (name := syntax.dotted(value)) else []


@lru_cache(maxsize=4096)
def mentions_of(statement: ast.stmt) -> tuple[set[str], set[str]]:
    """The variables in a statement or its header, and its attributes as ".name"."""
    nodes = [node for part in syntax.own_parts(statement) for node in ast.walk(part)]
    variables = {node.id for node in nodes if isinstance(node, ast.Name)}
    return variables, {f".{node.attr}" for node in nodes if isinstance(node, ast.Attribute)}


class BlockEffects(NamedTuple):
    """All that a block could do to variables and objects, whichever of its branches run."""

    assigned: tuple[str, ...]
    calls: tuple[ast.Call, ...]


@lru_cache(maxsize=4096)
def effects_of(function: syntax.Function, block: ast.AST) -> BlockEffects:
    """Those of the function's inner functions that the block calls are included."""
    inner = {node.name: node for node in function.parents if isinstance(node, ast.FunctionDef)}
    assigned, calls, blocks = set(), [], [block]
    for node in (node for part in blocks for node in ast.walk(part)):
        if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del) and (name := holder_of(node)):
            assigned.add(name.removesuffix(".data"))
        elif isinstance(node, ast.Call):
            calls.append(node)
            if isinstance(node.func, ast.Name) and node.func.id in inner:
                blocks.append(inner.pop(node.func.id))
    return BlockEffects(tuple(sorted(assigned)), tuple(calls))


@lru_cache(maxsize=4096)
def jumps(branch: ast.AST, kinds: tuple[type, ...]) -> bool:
    """Whether a branch can leave early. Raising does not count: it changes no result."""
    for child in ast.iter_child_nodes(branch):
        inner = (ast.Return,) if isinstance(child, ast.For | ast.While) else kinds
        if isinstance(child, kinds) or (not isinstance(child, ast.FunctionDef) and jumps(child, inner)):
            return True
    return False


@lru_cache(maxsize=1024)
def in_lambdas(function: syntax.Function) -> frozenset[ast.AST]:
    """The nodes that run when a lambda is called, and not where they stand."""
    lambdas = (node for node in function.parents if isinstance(node, ast.Lambda))
    return frozenset(inner for node in lambdas for inner in ast.walk(node.body))


@lru_cache(maxsize=1024)
def sharing_lines(function: syntax.Function) -> dict[ast.stmt | None, list[ast.stmt]]:
    """Per statement, those that follow it on its own line, after a colon or a semicolon."""
    others: dict[ast.stmt | None, list[ast.stmt]] = {}
    for node in sorted((n for n in function.parents if isinstance(n, ast.stmt)), key=syntax.span_of):
        if (owner := function.statements.get(node.lineno)) is not node:
            others.setdefault(owner, []).append(node)
    return others


@lru_cache(maxsize=4096)
def rest_of_loop(function: syntax.Function, statement: ast.stmt) -> tuple[ast.AST, list[ast.AST]]:
    """The loop around a statement, and what a `continue` there skips."""
    loop = scopes.loops_around(function, statement)[-1]
    end = syntax.span_of(statement)[2:]
    return loop, [
        node for node in ast.walk(loop) if isinstance(node, ast.stmt) and syntax.span_of(node) >= end
    ]
