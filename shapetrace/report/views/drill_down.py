"""A page's table of the calls that it makes, as plain data."""

from collections import Counter
from collections.abc import Iterator

from msgspec import Struct

from shapetrace.analysis.meaning.step_ops import callee_name
from shapetrace.analysis.outline import Variant, id_of
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import inputs_of, outputs_of
from shapetrace.records.schema import Call
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import shape_of, shortened
from shapetrace.report.wording import Text

_MAX_ROWS = 48
_MAX_ROWS_OF_FUNCTION = 4  # its own page lists all its variants
_MAX_SHAPES = 4


class ChildCallRow(Struct):
    """One step's calls of one variant, or with no expression, all further calls of a function."""

    name: str
    page: str | None
    times: int
    does: Text = Text()  # empty where an earlier row says the same
    step: int | None = None
    expression: str = ""
    inputs: list[str] = []
    outputs: list[str] = []
    only_in: Text = Text()  # the variant that makes the call, if the one that the page follows does not


def _calls(page: AnalysedPage) -> dict[tuple[FoldedStep, Variant | None], list[Call]]:
    outline = page.analysed.outline
    found: dict[tuple[FoldedStep, Variant | None], list[Call]] = {}
    for node in page.graph.nodes:
        for call in (step.item for step in node.steps if isinstance(step.item, Call)):
            if call.kind == "code" and outline.tree.invocations[call.id] and not outline.inlined_as(call):
                found.setdefault((node, outline.variant_below(call)), []).append(call)
    return found


def _shapes(page: AnalysedPage, tensors: list[int]) -> list[str]:
    shapes = list(dict.fromkeys(str(shape_of(page.run, tensor)) for tensor in tensors))
    return shapes[:_MAX_SHAPES] + ["…"] * (len(shapes) > _MAX_SHAPES)


def _row(page: AnalysedPage, node: FoldedStep, below: Variant | None, calls: list[Call]) -> ChildCallRow:
    inputs, outputs = _shapes(page, inputs_of(page.run, calls[0])), _shapes(page, outputs_of(calls[0]))
    name = callee_name(page.analysed.tree.undecorated(calls[0]))
    does = page.purpose_of(below, node) if below else page.say.text("page.no_page")
    expression = shortened(page.graph.texts[node], 80)
    return ChildCallRow(name, id_of(below), len(calls), does, node.number, expression, inputs, outputs)


def child_rows(page: AnalysedPage) -> list[ChildCallRow]:
    rows: list[ChildCallRow] = []
    counts: Counter[str] = Counter()
    further: dict[str, ChildCallRow] = {}
    said: set[tuple[str, Text]] = set()
    for (node, below), calls in _calls(page).items():
        name = callee_name(page.analysed.tree.undecorated(calls[0]))
        counts[name] += 1
        if counts[name] <= _MAX_ROWS_OF_FUNCTION:
            rows.append(row := _row(page, node, below, calls))
            if (name, row.does) in said:
                row.does = Text()
            said.add((name, row.does))
        elif name in further:
            further[name].times += len(calls)
        else:
            further[name] = ChildCallRow(name, id_of(below), len(calls), page.say.text("page.further_calls"))
    rows += further.values()
    if left_out := sum(row.times for row in rows[_MAX_ROWS:]):
        rows[_MAX_ROWS:] = [ChildCallRow("…", None, left_out, page.say.text("page.further_calls"))]
    return rows


def rows_of_other_variants(
    analysed: AnalysedRun, variants: list[Variant], labels: list[Text]
) -> Iterator[ChildCallRow]:
    """One for each page that the first variant does not call, and a later one does."""
    listed = {below.page for _, below in _calls(analysed.of(variants[0])) if below}
    for variant, label in zip(variants[1:], labels[1:]):
        page = analysed.of(variant)
        for (node, below), calls in _calls(page).items():
            if below and below.page not in listed:
                listed.add(below.page)
                row = _row(page, node, below, calls)
                row.step, row.only_in = None, page.say.text("variants.only_in", label=label)
                yield row
