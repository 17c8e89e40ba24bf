"""Which lines of a call ran, which branches it did not take, and why."""

import ast

from msgspec import Struct

from shapetrace.records.schema import Call, Value
from shapetrace.source import scopes, syntax


class UntakenBranch(Struct, frozen=True):
    """A branch of an `if` that a call skipped, with the reason, for its page and for comparisons."""

    test_line: int
    condition: str
    is_else: bool  # the condition held, so its `else` was skipped
    lines: range
    visit: int  # when the condition was tested
    reasons: tuple[tuple[str, Value], ...]  # what the names in the condition held
    computes: bool  # there is more in it than raising or setting a flag


def _ran(block: list[ast.stmt], executed: set[int]) -> bool:
    return not executed.isdisjoint(range(block[0].lineno, syntax.span_of(block[-1])[2] + 1))


def _computes(block: list[ast.stmt]) -> bool:
    working = (node for statement in block for node in ast.walk(statement))
    return not isinstance(block[-1], ast.Raise) and any(
        isinstance(node, ast.Call | ast.BinOp | ast.Subscript) for node in working
    )


def untaken_branches(call: Call, function: syntax.Function) -> list[UntakenBranch]:
    executed = set(call.lines)
    branches = []
    for node in function.parents:
        if not isinstance(node, ast.If) or node.test.lineno not in executed:
            continue
        line = node.test.lineno
        # A branch on the line of its test shows that it was skipped only if it would have left the call.
        is_inline = node.body[0].lineno <= syntax.span_of(node.test)[2]
        if is_inline and (call.lines[-1] == line or not isinstance(node.body[-1], ast.Return | ast.Raise)):
            continue
        if call.raised and function.statements.get(call.lines[-1]) is node:
            continue
        first = call.lines.index(line)
        reasons = tuple((name, value) for visit, name, value in call.conditions if visit == first)
        for block, is_else in ((node.body, False), (node.orelse, True)):
            if block and ((is_inline and not is_else) or not _ran(block, executed)):
                lines = range(block[0].lineno, syntax.span_of(block[-1])[2] + 1)
                branches.append(
                    UntakenBranch(
                        line, ast.unparse(node.test), is_else, lines, first, reasons, _computes(block)
                    )
                )
    return sorted(branches, key=lambda branch: branch.lines.start)


def _is_own(function: syntax.Function, node: ast.AST) -> bool:
    inner = (outer for outer in scopes.ancestors(function, node) if outer is not function.tree)
    return not any(isinstance(outer, syntax.Definition | ast.ClassDef) for outer in inner)


def lines_not_run(call: Call, function: syntax.Function) -> set[int]:
    """An inner function runs in calls of its own, so its lines are skipped only with its `def`."""
    executed = set(call.lines)
    skipped: set[int] = set()
    for node in function.parents:
        if isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno not in skipped:
            is_silent = isinstance(node, ast.Global | ast.Nonlocal) or (
                isinstance(node, ast.AnnAssign) and not node.value
            )
            is_text = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
            lines = range(node.lineno, (node.end_lineno or node.lineno) + 1)
            if not (is_silent or is_text) and executed.isdisjoint(lines) and _is_own(function, node):
                skipped.update(lines)
    return skipped
