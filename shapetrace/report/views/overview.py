"""The overview as plain data: settings, axes, the main path, costs and findings."""

from msgspec import Struct

from shapetrace.analysis import findings
from shapetrace.analysis.costs import parameter_totals
from shapetrace.analysis.locations import location_of
from shapetrace.analysis.main_path import MAX_STOPS, shape_changes_on_path
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Tensor
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.call_tree import CallTreeRow, index_diagram
from shapetrace.report.views.failure import located, origin_of
from shapetrace.report.views.labels import shape_of, shortened, value_text
from shapetrace.report.views.page import SizeRow, size_rows
from shapetrace.report.views.step import cost_lines
from shapetrace.report.wording import Text

_MAX_LISTED = 8


class ShapeChangeRow(Struct):
    """One change of shape on the way from input to output."""

    where: str
    page: str | None
    expression: str
    shape: str


class Finding(Struct):
    """One entry of the overview's findings, such as an unused input, with the page that shows it."""

    text: Text
    page: str | None = None


class OverviewView(Struct):
    """All that the overview shows, for the HTML and Markdown templates."""

    name: str
    summary: Text
    facts: Text
    notices: list[Text]
    settings: list[tuple[str, str]]
    sizes: list[SizeRow]
    index: Diagram
    journey: list[ShapeChangeRow]
    parameters: Text
    cost: list[Text]
    findings: list[Finding]
    is_sound: bool  # the whole model ran to its outputs, so that finding nothing means something


def notices_of(analysed: AnalysedRun) -> list[Text]:
    say = analysed.say
    return [
        say.text(
            f"notice.{notice.kind}", **{key: Code(value or "–") for key, value in notice.details.items()}
        )
        for notice in analysed.run.notices
        if say.has(f"notice.{notice.kind}")
    ]


def _page_of(analysed: AnalysedRun, step: Op | Call) -> str | None:
    shown = analysed.outline.shown_at(step)
    return shown[0].id if shown else None


def _where(analysed: AnalysedRun, step: Op | Call) -> tuple[str, str]:
    caller = step.call if isinstance(step, Op) else step.parent
    place, expression = located(analysed.run, location_of(analysed.run, caller, step.span, stock=True))
    return place, expression or step.name


def _stop(analysed: AnalysedRun, root: Call, step: Op | Call | None, tensor: int) -> ShapeChangeRow:
    shape = str(shape_of(analysed.run, tensor))
    if step is None or (shown := analysed.outline.shown_at(step)) is None:
        page = analysed.outline.variants[0]
        return ShapeChangeRow(root.name, page.id, analysed.of(page).wiring.steps.names.get(tensor, ""), shape)
    page, call, item = shown
    expression = shortened(_where(analysed, item)[1], 90)
    # In `layer(x)` the variable does not say which module ran.
    if isinstance(item, Call) and item.module and "." not in expression.partition("(")[0]:
        expression = f"{expression}  # {item.path}"
    return ShapeChangeRow(call.name, page.id, expression, shape)


def _journey(analysed: AnalysedRun) -> list[ShapeChangeRow]:
    if not analysed.outline.roots:
        return []
    root = analysed.outline.roots[0]
    stops = shape_changes_on_path(analysed.outline, root)
    rows = [_stop(analysed, root, *stop) for stop in stops[: 2 * MAX_STOPS]]
    if len(stops) > len(rows):
        skipped = analysed.say("diagram.more_steps", count=len(stops) - len(rows))
        rows[-1:] = [ShapeChangeRow(root.name, rows[0].page, skipped, "…"), _stop(analysed, root, *stops[-1])]
    return rows


def _not_finite(analysed: AnalysedRun, key: str, tensor: Tensor) -> Finding:
    name = tensor.label or (tensor.names[0] if tensor.names else "")
    described = Code(f"{name} {shape_of(analysed.run, tensor.id).numbers}".strip())
    text = analysed.say.text(key, tensor=described, origin=origin_of(analysed, tensor))
    return Finding(text, None if tensor.op is None else _page_of(analysed, analysed.run.ops[tensor.op]))


def findings_of(analysed: AnalysedRun) -> list[Finding]:
    run, say = analysed.run, analysed.say
    found = []
    if not analysed.focus:
        if unused := findings.unused_inputs(analysed.flow):
            found.append(
                Finding(
                    say.text("finding.unused_inputs", names=say.some(unused, _MAX_LISTED), count=len(unused))
                )
            )
        if unused := findings.unused_parameters(run):
            found.append(
                Finding(
                    say.text(
                        "finding.unused_parameters", names=say.some(unused, _MAX_LISTED), count=len(unused)
                    )
                )
            )
    dropped = findings.dropped_results(analysed.flow, analysed.outline)
    for each in dropped[:_MAX_LISTED]:
        place, expression = _where(analysed, each.step)
        record, outputs = run.tensors[each.tensor], outputs_of(each.step)
        name = next((name for name in record.names if name != "_"), None) if len(outputs) > 1 else None
        name = name or (f"[{outputs.index(each.tensor)}]" if len(outputs) > 1 else "")
        result = Code(f"{name} {shape_of(run, each.tensor).numbers}".strip())
        text = say.text(
            "finding.dropped", result=result, expression=Code(expression), place=Code(place), count=each.times
        )
        found.append(Finding(text, _page_of(analysed, each.step)))
    if len(dropped) > _MAX_LISTED:
        found.append(Finding(say.text("finding.more_dropped", count=len(dropped) - _MAX_LISTED)))
    nan, inf = findings.first_not_finite(run)
    found += [
        _not_finite(analysed, key, tensor)
        for key, tensor in (("finding.nan", nan), ("finding.inf", inf))
        if tensor
    ]
    if opaque := [op for op in run.ops if op.opaque]:
        place, expression = _where(analysed, opaque[0])
        text = say.text("finding.opaque", count=len(opaque), expression=Code(expression), place=Code(place))
        found.append(Finding(text, _page_of(analysed, opaque[0])))
    return found


def overview_view(analysed: AnalysedRun, tree: list[CallTreeRow]) -> OverviewView:
    run, say, outline = analysed.run, analysed.say, analysed.outline
    ops = [op for root in outline.roots for op in analysed.tree.ops_of(root)]
    totals = parameter_totals(run)
    has_values = any(tensor.values for tensor in run.tensors)
    facts = [
        say.text("overview.train" if run.training else "overview.eval"),
        say.text("overview.device", device=Code(run.device)),
        say.text("overview.ops", count=len(ops)),
        say.text("overview.pages", count=len(outline.pages)),
        *([say.text("overview.focus", path=Code(analysed.focus))] if analysed.focus else []),
    ]
    return OverviewView(
        name=run.name,
        summary=analysed.of(outline.variants[0]).summary()
        if outline.pages
        else say.text("overview.nothing_ran"),
        facts=say.joined(facts, "list.dot"),
        notices=notices_of(analysed) + [say.text("notice.values_stored")] * has_values,
        settings=[(name, shortened(value_text(run, value), 80)) for name, value in run.settings.items()],
        sizes=size_rows(analysed, list(run.sizes)[:64]),
        index=index_diagram(analysed, tree),
        journey=_journey(analysed),
        parameters=say.text(
            "overview.parameters", total=totals.total, weights=totals.weights, biases=totals.biases
        ),
        cost=cost_lines(say, analysed.cost_of(*outline.roots)),
        findings=findings_of(analysed),
        is_sound=bool(run.outputs) and not (run.error or analysed.focus),
    )
