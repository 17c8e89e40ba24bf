"""What stands around a node of a function: its ancestors, its scope and the loops that repeat it."""

import ast
from collections.abc import Iterator

from shapetrace.source.syntax import Function

Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
LoopNode = ast.For | ast.While | Comprehension
ScopeNode = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda | ast.Module


def ancestors(function: Function, node: ast.AST) -> Iterator[ast.AST]:
    """From the node's parent outwards."""
    outer = function.parents.get(node)
    while outer is not None:
        yield outer
        outer = function.parents.get(outer)


def scope_of(function: Function, node: ast.AST) -> ast.AST:
    """The innermost function, lambda or module around a node."""
    return next((outer for outer in ancestors(function, node) if isinstance(outer, ScopeNode)), function.tree)


def loops_around(function: Function, node: ast.AST) -> list[LoopNode]:
    """The loops that run a node once per iteration, outermost first.

    A loop's `else`, the iterable of a `for` and the first iterable of a comprehension run only once.
    """
    loops: list[LoopNode] = []
    inner, iterated_by = node, None
    for outer in ancestors(function, node):
        if isinstance(outer, ast.comprehension) and inner is outer.iter:
            iterated_by = outer
        if (
            (isinstance(outer, ast.For) and inner in outer.body)
            or (isinstance(outer, ast.While) and inner not in outer.orelse)
            or (isinstance(outer, Comprehension) and outer.generators[0] is not iterated_by)
        ):
            loops.append(outer)
        inner = outer
    return loops[::-1]


def loop_header(loop: LoopNode) -> str:
    """`for i, layer in enumerate(layers)` or `while n > 0`, on one line."""
    if isinstance(loop, ast.While):
        return f"while {ast.unparse(loop.test)}"
    head = loop if isinstance(loop, ast.For) else loop.generators[0]
    return ast.unparse(ast.comprehension(head.target, head.iter, [], 0)).strip()
