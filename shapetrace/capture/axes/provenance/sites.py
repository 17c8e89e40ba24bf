"""What the source around an expression says about it. Nothing here looks at a value."""

import ast
from functools import cache

from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in
from shapetrace.source.expressions import arguments_of, elements_of, literal
from shapetrace.source.scopes import ancestors


@cache
def accumulation(function: syntax.Function, call: ast.AST) -> tuple[ast.For, int] | None:
    """For `out = cat([out, new])` in a loop: the loop, and the position of `out` in the list."""
    parts = [syntax.dotted(part) for first in arguments_of(call)[:1] for part in elements_of(first) or ()]
    statement = next((outer for outer in ancestors(function, call) if isinstance(outer, ast.stmt)), None)
    loop = next((outer for outer in ancestors(function, call) if isinstance(outer, ast.For)), None)
    assigned = bindings_in(statement) if statement else {}
    position = next((position for position, name in enumerate(parts) if name in assigned), None)
    return None if loop is None or position is None else (loop, position)


@cache
def compared_variables(function: syntax.Function) -> set[str]:
    """The variables that a function tests for being equal to another size, going on either way."""
    names = set()
    for node in function.parents:
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            sides = node.left, node.comparators[0]
            is_test = not any(isinstance(side, ast.Constant) for side in sides)
            if is_test and not (demands(function, node, True) or demands(function, node, False)):
                names |= {side.id for side in sides if isinstance(side, ast.Name)}
    return names


@cache
def is_unpacked(function: syntax.Function, call: ast.AST) -> bool:
    """As in `q, k, v = call()`, which raises for any other number of results."""
    statement = function.parents.get(call)
    targets = elements_of(statement.targets[0]) if isinstance(statement, ast.Assign) else None
    return targets is not None and not any(isinstance(target, ast.Starred) for target in targets)


@cache
def optional_bounds(node: ast.AST | None) -> dict[int, ast.Slice]:
    """By position in a subscript, the slices with a bound such as `-pad or None`."""
    items = (
        (node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
        if isinstance(node, ast.Subscript)
        else []
    )
    return {
        position: item
        for position, item in enumerate(items)
        if isinstance(item, ast.Slice)
        and any(isinstance(bound, ast.BoolOp | ast.IfExp) for bound in (item.lower, item.upper))
    }


def demands(function: syntax.Function, node: ast.AST, truth: bool) -> bool:
    """Whether the function raises unless this expression has that truth value."""
    for outer in ancestors(function, node):
        if isinstance(outer, ast.Compare) and len(outer.ops) == 1 and literal(outer.comparators[0]) == 0:
            if not isinstance(outer.ops[0], ast.Eq | ast.NotEq | ast.Gt):
                return False
            truth ^= isinstance(outer.ops[0], ast.Eq)
        elif isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.Not):
            truth = not truth
        elif isinstance(outer, ast.Assert):
            return truth
        elif isinstance(outer, ast.If):
            return any(isinstance(line, ast.Raise) for line in (outer.orelse if truth else outer.body))
        elif not (isinstance(outer, ast.BoolOp) and isinstance(outer.op, ast.And) == truth):
            return False
    return False


def is_demanded_equality(function: syntax.Function, node: ast.AST) -> bool:
    """Whether the node compares two sides that must be equal for the function to go on."""
    operator = node.ops[0] if isinstance(node, ast.Compare) and len(node.ops) == 1 else None
    return isinstance(operator, ast.Eq | ast.NotEq) and demands(function, node, isinstance(operator, ast.Eq))
