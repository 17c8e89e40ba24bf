"""Branches on whether one size divides another, as in `if length % k: x = pad(x)`.

Which arm runs changes with the sizes, so what the arms hand on has no name that holds at all of them.
"""

import ast
from functools import cache
from typing import NamedTuple

from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in
from shapetrace.source.expressions import callee_name, elements_of, literal
from shapetrace.source.scopes import ancestors, scope_of

_GROWING = ("cat", "concat", "concatenate", "pad")


class Branch(NamedTuple):
    """What the arms of one such `if` hand on."""

    is_direct: bool  # the remainder is in the test itself, and not in a variable
    reworked: dict[str, ast.expr]  # variables and attributes that an arm makes anew from themselves
    returned: dict[str, ast.expr]  # those that are returned, and so outlast the function
    only_grows: bool  # the arms pad or join, and cut nothing
    assignments: set[tuple[ast.AST, str]]  # in the arms, of what is used after them


@cache
def branch_at(function: syntax.Function, remainder: ast.AST) -> Branch | None:
    """The branch that tests this `a % b`, unless it only raises."""
    branch = _branch_on(function, remainder)
    if branch is None or any(isinstance(line, ast.Raise) for line in branch.body + branch.orelse):
        return None
    scope, end = scope_of(function, branch), branch.end_lineno or 0
    later = [node for node in ast.walk(scope) if getattr(node, "lineno", 0) > end]
    lines = [
        node for arm in branch.body + branch.orelse for node in ast.walk(arm) if isinstance(node, ast.stmt)
    ]
    if any(isinstance(line, ast.Return) for line in lines):
        lines += [node for node in later if isinstance(node, ast.stmt)]
    used = {syntax.dotted(node) for node in later if isinstance(node, ast.Name | ast.Attribute)}
    reworked: dict[str, ast.expr] = {}
    returned, assignments, results = {}, set(), []
    for line in lines:
        if isinstance(line, ast.Return) and line.value:
            for part in elements_of(line.value) or [line.value]:
                if name := syntax.dotted(part):
                    returned[name] = part
                else:
                    results.append(part)
        for name, binding in bindings_in(line).items():
            if name in used or "." in name:
                assignments.add((binding.statement, name))
            for node in ast.walk(binding.value) if binding.value else ():
                if isinstance(node, ast.Name | ast.Attribute) and syntax.dotted(node) == name:
                    reworked[name] = node
                    results.append(binding.value)  # type: ignore[arg-type]
    is_direct = branch in ancestors(function, remainder) and remainder in ast.walk(branch.test)
    for node in later:
        for part in (
            elements_of(node.value) or [node.value] if isinstance(node, ast.Return) and node.value else ()
        ):
            if (name := syntax.dotted(part)) and name in reworked:
                returned[name] = part
    return Branch(is_direct, reworked, returned, bool(results) and all(map(_grows, results)), assignments)


def _branch_on(function: syntax.Function, node: ast.AST) -> ast.If | None:
    statement = next((outer for outer in ancestors(function, node) if isinstance(outer, ast.stmt)), None)
    if statement is None or isinstance(statement, ast.If):
        return statement
    # `extra = -length % k`, and then `if extra:`
    names = bindings_in(statement)
    for later in ast.walk(scope_of(function, statement)):
        is_next = isinstance(later, ast.If) and later.lineno > statement.lineno
        if is_next and isinstance(later, ast.If) and names.keys() & _tested(later.test):
            return later
    return None


def _tested(test: ast.expr) -> set[str | None]:
    """The variables that are tested for being 0."""
    if isinstance(test, ast.BoolOp):
        return set().union(*map(_tested, test.values))
    if isinstance(test, ast.Compare) and literal(test.comparators[0]) == 0:
        test = test.left
    return {syntax.dotted(test)}


def _grows(node: ast.expr) -> bool:
    return isinstance(node, ast.Call) and callee_name(node) in _GROWING
