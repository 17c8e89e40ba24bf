"""What a Python value owes to the tensors whose values escaped, and what a block of code may change."""

import ast
from collections.abc import Mapping
from functools import lru_cache

from shapetrace.analysis.calls import ops_in
from shapetrace.records.schema import Call, Op, Value
from shapetrace.source import syntax

Taint = frozenset[int]
"""The id of each escaping op that a value was *computed* from, and `~id` of each that *chose* it.

Only a choice can cling to a tensor: `xs[int(i)]` depends on `i`, but the `y` in `(y, loss.item())` is clean.
"""

CLEAN: Taint = frozenset()
CHANGING_METHODS = {
    "append",
    "extend",
    "insert",
    "pop",
    "remove",
    "clear",
    "update",
    "reverse",
    "sort",
    "add",
}


class Bundle(frozenset[int]):
    """The taint of a tuple, dict or object whose parts are known one by one. Set operations forget them."""

    parts: Mapping[object, Taint]  # under `...`, that of any part which is not listed


def bundle(parts: Mapping[object, Taint]) -> Taint:
    whole = Bundle(CLEAN.union(*parts.values()))
    whole.parts = parts
    return whole if whole else CLEAN


def part_of(whole: Taint, key: object) -> Taint:
    if not isinstance(whole, Bundle):
        return whole
    if isinstance(key, int) and key < 0:
        key += len(whole.parts)
    return whole.parts.get(key, whole.parts.get(..., frozenset(whole)))


def joined(first: Taint, second: Taint) -> Taint:
    if isinstance(first, Bundle) and second:
        return bundle({key: joined(part, second) for key, part in first.parts.items()})
    return first | second if first and second else first or second


def as_choice(taint: Taint) -> Taint:
    return frozenset(min(op, ~op) for op in taint) if taint else CLEAN


def only_choices(taint: Taint) -> Taint:
    return frozenset(op for op in taint if op < 0) if taint else CLEAN


def escapes_in(taint: Taint) -> Taint:
    return frozenset(max(op, ~op) for op in taint) if taint else CLEAN


def holds_only_tensors(value: Value) -> bool:
    if isinstance(value, list):
        return all(map(holds_only_tensors, value))
    return value is None or (isinstance(value, dict) and "tensor" in value)


def key_of(index: ast.expr) -> object:
    """The key or position that an index spells out; None if it does not."""
    match index:
        case ast.Constant(str() | int() as key):
            return key
        case ast.UnaryOp(ast.USub(), ast.Constant(int() as position)):
            return -position
    return None


def is_spread(items: list[ast.expr]) -> bool:
    return any(isinstance(item, ast.Starred) for item in items)


def changed_by(target: ast.AST) -> str | None:
    """What an assignment to `target`, or a method called on it, may change."""
    while isinstance(target, ast.Subscript | ast.Starred):
        target = target.value
    return syntax.dotted(target)


def origins_of(value: ast.expr) -> list[ast.expr]:
    """The expressions for the objects that `value` is, or that its items are taken from."""
    match value:
        case ast.Call(ast.Name("enumerate" | "zip" | "reversed"), given):
            return [origin for part in given for origin in origins_of(part)]
        case ast.Call(ast.Attribute(owner, "values" | "items" | "get" | "setdefault")):
            return [owner]
    return [value]


@lru_cache(maxsize=4096)
def changed_in(block: ast.AST) -> tuple[str, ...]:
    names = set()
    for node in ast.walk(block):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(changed_by(node))
        elif isinstance(node, ast.keyword) and node.arg == "out":
            names.add(changed_by(node.value))
        elif isinstance(node, ast.Call) and isinstance(method := node.func, ast.Attribute):
            is_in_place = method.attr.endswith("_") and not method.attr.endswith("__")
            if is_in_place or method.attr in CHANGING_METHODS:
                names.add(changed_by(method.value))
    return tuple(sorted(name.removesuffix(".data") for name in names if name and name != "torch"))


@lru_cache(maxsize=4096)
def jumps(branch: ast.AST, kinds: tuple[type, ...]) -> bool:
    """Whether a branch can leave early. Raising does not count: it changes no result."""
    for child in ast.iter_child_nodes(branch):
        inner = (ast.Return,) if isinstance(child, ast.For | ast.While) else kinds
        if isinstance(child, kinds) or (not isinstance(child, ast.FunctionDef) and jumps(child, inner)):
            return True
    return False


@lru_cache(maxsize=1024)
def local_names(function: syntax.Function) -> frozenset[str]:
    own, foreign = set(), set()
    queue = list(ast.iter_child_nodes(function.tree))
    for node in queue:
        if isinstance(node, ast.arg):
            own.add(node.arg)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            own.add(node.id)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            foreign.update(node.names)
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            queue += ast.iter_child_nodes(node)
    return frozenset(own - foreign)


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
    loop: ast.AST = statement
    while not isinstance(loop, ast.For | ast.While):
        loop = function.parents[loop]
    end = syntax.span_of(statement)[2:]
    return loop, [
        node for node in ast.walk(loop) if isinstance(node, ast.stmt) and syntax.span_of(node) >= end
    ]


def order_of(step: Op | Call) -> int:
    return ops_in(step).start
