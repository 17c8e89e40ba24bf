"""Lists a function's source for its page, line by line, with what each line did in this run."""

import ast
from collections import Counter, defaultdict

from msgspec import Struct

from shapetrace.analysis.meaning.step_ops import callee_name
from shapetrace.analysis.page.branches import UntakenBranch, lines_not_run
from shapetrace.analysis.page.steps import Step
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Source
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import shape_of, shortened, value_text
from shapetrace.report.wording import Text
from shapetrace.source import syntax

_MAX_NOTES = 8
_FOLD_OVER = 10  # lines of docstring, or of code that did not run


class StepResult(Struct):
    """The result of one step on a line."""

    step: int
    label: str  # its variable, or the last link of its expression
    shape: str
    times: int


class SourceLine(Struct):
    """One line of a listing, with the results of its steps and remarks on it."""

    number: int
    text: str
    skipped: bool = False
    failed: bool = False
    notes: list[StepResult] = []
    remarks: list[Text] = []  # values of plain variables, and why a branch was not taken


class Listing(Struct):
    """A function's text and its annotated lines, for the HTML and Markdown templates."""

    place: str  # "models/DLinear.py:64-87"
    text: str  # without the indentation that all lines share
    lines: list[SourceLine]
    folds: list[range] = []  # stretches that open folded


def place_of_source(source: Source) -> str:
    last = source.first_line + (source.text or "").count("\n")
    return f"{source.file}:{source.first_line}" + (f"-{last}" if last > source.first_line else "")


def plain_listing(source: Source) -> Listing | None:
    if source.text is None:
        return None
    indent = source.text[: len(source.text) - len(source.text.lstrip())]
    texts = [line.removeprefix(indent).expandtabs(4) for line in source.text.split("\n")]
    lines = [SourceLine(number, text) for number, text in enumerate(texts, source.first_line)]
    return Listing(place_of_source(source), "\n".join(texts), lines)


def missing_source(page: AnalysedPage) -> Text:
    """Why a page has no listing."""
    is_stale = page.call.source is not None and page.run.sources[page.call.source].stale
    return page.say.text("stale.page" if is_stale else "page.no_source")


def reason_for(page: AnalysedPage, branch: UntakenBranch) -> Text:
    reasons = [f"{name} = {shortened(value_text(page.run, value), 40)}" for name, value in branch.reasons]
    key = "source.else_skipped" if branch.is_else else "source.not_taken"
    return (
        page.say.text(f"{key}_because", values=page.say.some(reasons, 4)) if reasons else page.say.text(key)
    )


def _last_link(step: Step) -> str:
    """What a result with no variable goes by: the method or layer that made it."""
    callee = step.node.func if isinstance(step.node, ast.Call) else step.node
    if isinstance(callee, ast.Attribute):
        return callee.attr
    return callee_name(step.item) if isinstance(step.item, Call) else step.item.name


def _step_notes(page: AnalysedPage, lines: dict[int, SourceLine]) -> None:
    left_out = Counter[int]()
    for node in page.graph.nodes:
        step, item = node.step, node.step.item
        line = lines.get(item.span[2]) if item.span else None
        if line is None:
            continue
        line.failed = line.failed or (page.call.raised and page.kind_of(node) == "failed")
        link, listed = _last_link(step), step.outputs if len(step.outputs) <= 4 else step.outputs[:3]
        results = [(step.results.get(t, link), str(shape_of(page.run, t))) for t in listed]
        if isinstance(item, Op) and item.escapes:
            results = [(link, shortened(value_text(page.run, item.result), 40))]
        results = results[: max(_MAX_NOTES - len(line.notes), 0)]
        line.notes += [StepResult(node.number, label, shape, len(node.steps)) for label, shape in results]
        left_out[line.number] += len(step.outputs[len(results) :])
    for number, count in (+left_out).items():
        lines[number].remarks.append(Text((page.say.further(count),)))


def _plain_values(page: AnalysedPage, lines: dict[int, SourceLine]) -> None:
    """Numbers and flags that lines assigned, such as `B, L, H, E = q.shape`."""
    call, function = page.call, page.function
    if function is None:
        return
    latest: dict[tuple[ast.stmt, str], list[str]] = defaultdict(list)
    for visit, name, value in call.bindings:
        statement = function.statements.get(call.lines[visit])
        following = function.statements.get(call.lines[visit + 1]) if visit + 1 < len(call.lines) else None
        is_plain = isinstance(value, int | float) or (
            isinstance(value, list) and value and all(type(item) is int for item in value)
        )
        is_literal = isinstance(getattr(statement, "value", None), ast.Constant)
        # A statement over several lines is visited before it has assigned anything.
        if statement and is_plain and not is_literal and name != "_" and following is not statement:
            latest[statement, name].append(value_text(page.run, value))
    by_line: dict[int, list[str]] = defaultdict(list)
    for (statement, name), values in latest.items():
        values = list(dict.fromkeys(values))
        shown = values if len(values) <= 4 else [*values[:2], "…", values[-1]]
        last = statement.lineno if syntax.header_of(statement) is not None else syntax.span_of(statement)[2]
        by_line[last].append(f"{name} = {' | '.join(shown)}")
    for number, texts in by_line.items():
        lines[number].remarks.append(Text((Code(", ".join(texts)),)))


def _folds(function: syntax.Function, lines: list[SourceLine]) -> list[range]:
    folds = []
    if ast.get_docstring(function.tree, clean=False):
        first, _, last, _ = syntax.span_of(function.tree.body[0])
        folds += [range(first + 1, last + 1)] * (last - first > _FOLD_OVER)
    start = None
    for line in [*lines, SourceLine(lines[-1].number + 1, "")]:
        if line.skipped:
            start = start or line.number
        elif start:
            folds += [range(start, line.number)] * (line.number - start > 2 * _FOLD_OVER)
            start = None
    return folds


def annotated_listing(page: AnalysedPage) -> Listing | None:
    call, function = page.call, page.function
    listing = (
        None
        if call.source is None
        else plain_listing(page.analysed.translations.of_source(page.run.sources[call.source]))
    )
    if listing is None:
        return None
    lines = {line.number: line for line in listing.lines}
    _step_notes(page, lines)
    _plain_values(page, lines)
    failure = page.run.error
    if failure and failure.call == call.id and failure.span and failure.span[0] in lines:
        lines[failure.span[0]].failed = True
    if function is None:
        return listing
    for number in lines_not_run(call, function):
        lines[number].skipped = True
    for branch in page.branches:
        if lines[branch.lines.start].text.lstrip().startswith("elif") or not branch.is_else:
            lines[branch.test_line].remarks.append(reason_for(page, branch))
        else:
            above = range(branch.lines.start, branch.test_line, -1)
            number = next((n for n in above if lines[n].text.lstrip().startswith("else")), branch.test_line)
            lines[number].remarks.append(reason_for(page, branch))
    # Comments and blank lines go with the code that follows them.
    for line, following in zip(listing.lines[-2::-1], listing.lines[::-1]):
        if line.text.lstrip().startswith("#") or not line.text.strip():
            line.skipped = line.skipped or following.skipped
    listing.folds = _folds(function, listing.lines)
    return listing
