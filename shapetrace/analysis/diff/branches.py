"""Conditions that both runs test, with different outcomes."""

import ast
from collections import Counter
from collections.abc import Hashable
from itertools import pairwise

from shapetrace.analysis.diff.alignment import Alignment
from shapetrace.analysis.diff.compared_run import ComparedRun
from shapetrace.analysis.diff.differences import BranchChange, BranchOutcome, StepSite
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import Call
from shapetrace.source.syntax import span_of

Condition = tuple[str, int]
"""Its text, and how many of the function's conditions have that text before it."""


def _jumps(call: Call) -> frozenset[tuple[int, int]]:
    """Each line that ran with one that followed it. After the last comes 0, unless it raised."""
    return frozenset(pairwise(call.lines if call.raised else [*call.lines, 0]))


def _decisions(side: ComparedRun, call: Call) -> dict[Condition, tuple[int, bool | None]]:
    """The line and outcome of each `if` that was tested, where the lines run show the outcome."""
    function = function_of(side.run, call)
    if function is None:
        return {}
    tests = sorted((node for node in function.parents if isinstance(node, ast.If)), key=lambda n: n.lineno)
    seen: Counter[str] = Counter()
    decisions, jumps = {}, _jumps(call)
    for node in tests:
        text, line = ast.unparse(node.test), node.test.lineno
        header = range(node.lineno, span_of(node.test)[2] + 1)
        body = range(header.stop, span_of(node.body[-1])[2] + 1)
        outcomes = {end in body for start, end in jumps if start in header and end not in header}
        if outcomes and line in call.lines and node.body[0].lineno in body:
            decisions[text, seen[text]] = line, outcomes.pop() if len(outcomes) == 1 else None
        seen[text] += 1
    return decisions


def _outcome(side: ComparedRun, call: Call, condition: str, line: int, taken: bool | None) -> BranchOutcome:
    assert call.source is not None
    file, first_test = side.run.sources[call.source].file, call.lines.index(line)
    site = StepSite(call.name, call.path, file, line, f"if {condition}", "", call.id, call.first_op)
    reasons = tuple((name, value) for visit, name, value in call.conditions if visit == first_test)
    return BranchOutcome(site, taken, () if taken is None else reasons)


def branch_changes(alignment: Alignment) -> list[BranchChange]:
    before, after = alignment.sides
    known: dict[Hashable, dict] = {}

    def decisions(side: ComparedRun, call: Call) -> dict[Condition, tuple[int, bool | None]]:
        key = side, call.source, _jumps(call)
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
