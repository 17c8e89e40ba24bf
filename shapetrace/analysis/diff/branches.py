"""Conditions that both runs test, with different outcomes."""

import ast
from collections import Counter
from collections.abc import Hashable

from shapetrace.analysis.diff.alignment import Alignment
from shapetrace.analysis.diff.compared_run import ComparedRun
from shapetrace.analysis.diff.differences import BranchChange, Outcome, StepSite
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.page.branches import untaken_branches
from shapetrace.records.schema import Call

Condition = tuple[str, int]
"""Its text, and how many of the function's conditions have that text before it."""


def _decisions(side: ComparedRun, call: Call) -> dict[Condition, tuple[int, bool | None]]:
    """The line and outcome of each `if` that was tested, where the lines run show the outcome."""
    function = function_of(side.run, call)
    if function is None:
        return {}
    untaken = {branch.test_line: branch.is_else for branch in untaken_branches(call, function)}
    executed = set(call.lines)
    unfinished = function.statements.get(call.lines[-1]) if call.raised and call.lines else None
    tests = sorted((node for node in function.parents if isinstance(node, ast.If)), key=lambda n: n.lineno)
    seen: Counter[str] = Counter()
    decisions = {}
    for node in tests:
        text, line = ast.unparse(node.test), node.test.lineno
        if line in executed and node is not unfinished and node.body[0].lineno > (node.test.end_lineno or 0):
            decisions[text, seen[text]] = line, untaken.get(line, None if node.orelse else True)
        seen[text] += 1
    return decisions


def _outcome(side: ComparedRun, call: Call, condition: str, line: int, taken: bool | None) -> Outcome:
    assert call.source is not None
    file, first_test = side.run.sources[call.source].file, call.lines.index(line)
    site = StepSite(call.name, call.path, file, line, f"if {condition}", "", call.id, call.first_op)
    reasons = tuple((name, value) for visit, name, value in call.conditions if visit == first_test)
    return Outcome(site, taken, () if taken is None else reasons)


def branch_changes(alignment: Alignment) -> list[BranchChange]:
    before, after = alignment.sides
    known: dict[Hashable, dict] = {}

    def decisions(side: ComparedRun, call: Call) -> dict[Condition, tuple[int, bool | None]]:
        key = side, call.source, frozenset(call.lines), call.raised
        if key not in known:
            known[key] = _decisions(side, call)
        return known[key]

    found: dict[Hashable, BranchChange] = {}
    for old, new in alignment.call_pairs():
        left, right = decisions(before, old), decisions(after, new)
        for condition, (line, taken) in right.items():
            if condition in left and left[condition][1] != taken:
                key = new.source, line, taken, left[condition][1]
                if key in found:
                    found[key].count += 1
                else:
                    text = condition[0]
                    outcomes = (
                        _outcome(before, old, text, *left[condition]),
                        _outcome(after, new, text, line, taken),
                    )
                    found[key] = BranchChange(text, *outcomes)
    return list(found.values())
