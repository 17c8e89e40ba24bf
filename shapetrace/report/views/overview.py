"""The overview as plain data: what goes in and comes out, findings, costs, and the run's settings."""

import re

from msgspec import Struct

from shapetrace.analysis.costs import parameter_totals
from shapetrace.analysis.main_path import MAX_STOPS, shape_changes_on_path
from shapetrace.analysis.model_name import title_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call, Op, Value, tensor_in
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.views.addresses import address_of
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.blocks import BlockRow, block_rows
from shapetrace.report.views.call_tree import CallTreeRow, index_diagram
from shapetrace.report.views.findings import Finding, findings_of
from shapetrace.report.views.labels import ShapeLabel, leaves, shape_of, shortened
from shapetrace.report.views.meanings import SizeRow, size_rows
from shapetrace.report.views.origins import SettingGroup, setting_groups
from shapetrace.report.views.places import place_and_expression
from shapetrace.report.views.step import cost_lines
from shapetrace.report.wording import Text

_MAX_PORTS = 4


class PortRow(Struct):
    """A tensor that the model takes or returns. One with no shape stands for those left out."""

    name: str
    shape: ShapeLabel | None


class ShapeChangeRow(Struct):
    """One change of shape on the way from input to output."""

    where: str
    page: str | None
    expression: str
    shape: str
    address: str | None = None


class OverviewView(Struct):
    """All that the overview shows, for the HTML and Markdown templates."""

    name: str
    summary: Text
    facts: Text
    inputs: list[PortRow]  # those that reach the output
    outputs: list[PortRow]
    notices: list[Text]
    settings: list[SettingGroup]
    sizes: list[SizeRow]
    index: Diagram
    journey: list[ShapeChangeRow]
    parameters: Text
    cost: list[Text]
    blocks: list[BlockRow]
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


def _ports(analysed: AnalysedRun, named: list[tuple[str, Value]]) -> list[PortRow]:
    tensors = [(name, tensor) for name, value in named if (tensor := tensor_in(value)) is not None]
    shown = tensors if len(tensors) <= _MAX_PORTS else tensors[: _MAX_PORTS - 1]
    ports = [PortRow(name, shape_of(analysed.run, tensor, brief=True)) for name, tensor in shown]
    return ports + [PortRow(str(more), None) for more in analysed.say.more(len(tensors) - len(shown))]


def _inputs(analysed: AnalysedRun, root: Call) -> list[PortRow]:
    given = [leaf for name, value in root.arguments.items() for leaf in leaves(name, value)]
    return _ports(analysed, [leaf for leaf in given if tensor_in(leaf[1]) in analysed.flow.useful] or given)


def _outputs(analysed: AnalysedRun, root: Call) -> list[PortRow]:
    """A field or a key goes by its name, and an item of a tuple by none."""
    parts = leaves("", root.result)
    return _ports(analysed, [(".".join(re.findall(r"[^\W\d]\w*", path)), value) for path, value in parts])


def ports_of(analysed: AnalysedRun) -> tuple[list[PortRow], list[PortRow]]:
    """What the model takes, and what it returns."""
    roots = analysed.outline.roots
    return (_inputs(analysed, roots[0]), _outputs(analysed, roots[0])) if roots else ([], [])


def _stop(analysed: AnalysedRun, root: Call, step: Op | Call | None, tensor: int) -> ShapeChangeRow:
    shape = str(shape_of(analysed.run, tensor))
    if step is None or (shown := analysed.outline.shown_at(step)) is None:
        page = analysed.outline.variants[0]
        return ShapeChangeRow(root.name, page.id, analysed.of(page).graph.steps.names.get(tensor, ""), shape)
    page, call, item = shown
    expression = shortened(place_and_expression(analysed.run, item)[1], 90)
    # In `layer(x)` the variable does not say which module ran.
    if isinstance(item, Call) and item.module and "." not in expression.partition("(")[0]:
        expression = f"{expression}  # {item.path}"
    return ShapeChangeRow(call.name, page.id, expression, shape, address_of(analysed, step))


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


def overview_view(analysed: AnalysedRun, tree: list[CallTreeRow], leaks: list[Finding]) -> OverviewView:
    run, say, outline = analysed.run, analysed.say, analysed.outline
    ops = [op for root in outline.roots for op in analysed.tree.ops_of(root)]
    totals = parameter_totals(run)
    inputs, outputs = ports_of(analysed)
    has_values = any(tensor.values for tensor in run.tensors)
    facts = [
        say.text("overview.train" if run.training else "overview.eval"),
        say.text("overview.device", device=Code(run.device)),
        say.text("overview.ops", count=len(ops)),
        say.text("overview.pages", count=len(outline.pages)),
        *([say.text("overview.focus", path=Code(analysed.focus))] if analysed.focus else []),
    ]
    return OverviewView(
        name=title_of(run),
        summary=analysed.of(outline.variants[0]).summary()
        if outline.pages
        else say.text("overview.nothing_ran"),
        facts=say.joined(facts, "list.dot"),
        inputs=inputs,
        outputs=outputs,
        notices=notices_of(analysed) + [say.text("notice.values_stored")] * has_values,
        settings=setting_groups(run, say),
        sizes=size_rows(analysed, list(run.sizes)[:64]),
        index=index_diagram(analysed, tree),
        journey=_journey(analysed),
        parameters=say.text(
            "overview.parameters", total=totals.total, weights=totals.weights, biases=totals.biases
        ),
        cost=cost_lines(say, analysed.cost_of(*outline.roots)),
        blocks=block_rows(analysed),
        findings=leaks + findings_of(analysed),
        is_sound=bool(run.outputs) and not (run.error or analysed.focus),
    )
