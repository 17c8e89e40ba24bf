"""A run in a few lines of plain text."""

from collections.abc import Iterator

from shapetrace.report.views.call_tree import CallTreeRow, deepest_within, rows_of
from shapetrace.report.views.labels import printable
from shapetrace.report.views.report import Report

_MAX_LINES = 30
_MAX_SHAPES = 72
_MAX_NAME_COLUMN = 56


def _rows(
    report: Report, siblings: list[CallTreeRow], depth: int, indent: str | None = None
) -> Iterator[tuple[str, str]]:
    for row in siblings:
        is_last = row is siblings[-1]
        name = f"{row.name} {row.count}".rstrip()
        shapes = report.say("ui.passes_on") if row.passes_on else row.shapes(_MAX_SHAPES)
        if row.failed and not row.passes_on:
            shapes = f"{shapes} → {report.say('failure.raised')}".strip()
        yield ("" if indent is None else indent + ("└─ " if is_last else "├─ ")) + name, shapes
        if depth:
            deeper = "" if indent is None else indent + ("   " if is_last else "│  ")
            yield from _rows(report, row.children, depth - 1, deeper)


def _tree(report: Report) -> list[str]:
    rows = list(_rows(report, report.tree, deepest_within(report.tree, _MAX_LINES)))[:_MAX_LINES]
    width = min(max((len(name) for name, _ in rows), default=0), _MAX_NAME_COLUMN)
    lines = [f"{name:{width}}  {shapes}".rstrip() for name, shapes in rows]
    if left_out := sum(1 for _ in rows_of(report.tree, -1)) - len(rows):
        lines.append(report.say("terminal.more_calls", count=left_out))
    return lines or [report.say("overview.nothing_ran")]


def _failure(report: Report) -> list[str]:
    failure = report.failure
    if failure is None:
        return []
    lines = ["", *f"{failure.type}: {failure.message}".splitlines()[:6]]
    if failure.place:
        lines.append(f"  {failure.place}  {failure.expression}")
    lines += [
        f"    {each.name} {each.shape}: {each.origin}" if each.shape else f"    {each.name} {each.origin}"
        for each in failure.operands
    ]
    return lines + [f"  {clash}" for clash in failure.clashes]


def _verdicts(report: Report) -> list[str]:
    lines = [str(report.say.sentences(line.text, line.evidence)) for line in report.mixing.lines]
    lines += [str(finding.text) for finding in report.mixing.scrambles]
    return ["", *lines] if lines else []


def _training(report: Report) -> list[str]:
    return ["", *map(str, report.training.summary())] if report.training else []


def summary(report: Report) -> str:
    lines = _tree(report) + _verdicts(report) + _training(report) + _failure(report)
    return "\n".join(map(printable, lines))
