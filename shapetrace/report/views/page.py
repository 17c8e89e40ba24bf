"""The six sections of a page as plain data, which HTML and Markdown both print."""

import re

from msgspec import Struct

from shapetrace.analysis.locations import expression_at, location_of
from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.meaning.purposes import callee_name
from shapetrace.analysis.outline import Page, id_of
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.steps import CallInput, inputs_of, outputs_of
from shapetrace.analysis.phrases import Code, axis_name
from shapetrace.records.schema import Call, tensor_in
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.page_diagrams import PageDiagrams
from shapetrace.report.views.analysed_run import AnalysedPage, AnalysedRun, lines_matching
from shapetrace.report.views.labels import leaves, shape_of, shortened, value_text
from shapetrace.report.views.listing import (
    Listing,
    annotated_listing,
    missing_source,
    place_of_source,
    plain_listing,
)
from shapetrace.report.views.step import StepView, cost_lines, step_view
from shapetrace.report.wording import Text, from_author, paragraphs
from shapetrace.source.syntax import one_line

MAX_STEPS_IN_GROUP = 96
_MAX_ROWS = 24


class Breadcrumb(Struct):
    """One of the calls that lead from the root down to a page."""

    name: str
    path: str
    page: str | None
    passes_on: bool = False
    times: int = 1


class IoRow(Struct):
    """One argument or result in a page's table of inputs and outputs."""

    is_result: bool
    name: str
    value: str  # a shape with its axes, or a Python value
    dtype: str
    meaning: Text


class GroupView(Struct):
    """One group of steps in the close reading, with its title and explanation."""

    number: int
    title: Text
    comment: Text
    why: list[Text]
    steps: list[StepView]
    omitted: int
    diagrams: list[Diagram]  # its own steps, if the sequence diagram folds it


class ChildCallRow(Struct):
    """One row of a page's table of the calls that it makes."""

    name: str
    expression: str
    does: Text
    inputs: list[str]
    outputs: list[str]
    page: str | None
    layer: int | None
    times: int


class PaperView(Struct):
    """An annotation's statement from the paper, beside its line of source."""

    says: Text
    line: int
    code: str
    why: Text


class SizeRow(Struct):
    """One size name with its value and meaning, in a table of axes."""

    name: str
    value: int
    definition: str
    meaning: Text


class PageView(Struct):
    """All that one page shows, for the HTML and Markdown templates."""

    id: str
    number: int
    layer: int
    name: str
    variant: int
    place: str
    paths: list[str]  # of each call that shares the page
    summary: Text
    why: list[Text]
    chain: list[Breadcrumb]  # from the root down to this page
    called_as: Text
    signature: str
    io: list[IoRow]
    sizes: list[SizeRow]  # the source's own names for sizes, as used on this page
    cost: list[Text]
    sequence: Diagram
    group_diagram: Diagram
    constructor: Listing | None
    listing: Listing | None
    no_listing: Text
    groups: list[GroupView]
    paper: list[PaperView]
    children: list[ChildCallRow]
    diagrams: list[Diagram] = []


def size_rows(analysed: AnalysedRun, names: list[str]) -> list[SizeRow]:
    sizes, meanings = analysed.run.sizes, analysed.annotations.axes
    return [
        SizeRow(
            name,
            sizes[name].value,
            sizes[name].definition or "",
            from_author(analysed.words(meanings.get(name))),
        )
        for name in names
    ]


class _PageBuilder:
    """Makes the view of one page, a section to a method."""

    def __init__(self, page: AnalysedPage) -> None:
        self.page, self.analysed, self.run, self.say = page, page.analysed, page.run, page.say
        self.call, self.wiring = page.call, page.wiring
        self.diagrams = PageDiagrams(page)

    def view(self) -> PageView:
        page, call, run = self.page.page, self.call, self.run
        source = None if call.source is None else run.sources[call.source]
        view = PageView(
            id=page.id,
            number=page.number,
            layer=page.layer,
            name=call.name,
            variant=page.variant,
            place=place_of_source(source) if source else "",
            paths=[each.path for each in page.calls],
            summary=self.page.summary(),
            why=paragraphs(self.analysed.words(self.page.notes.why)),
            chain=[self._crumb(each) for each in self.analysed.tree.ancestry(call)],
            called_as=self._called_as(),
            signature=self._signature(),
            io=self._io(),
            sizes=self._sizes(),
            cost=cost_lines(self.say, self.analysed.cost_of(call)),
            sequence=self.diagrams.sequence(),
            group_diagram=self.diagrams.groups(),
            constructor=None if call.constructor is None else plain_listing(run.sources[call.constructor]),
            listing=annotated_listing(self.page),
            no_listing=missing_source(self.page),
            groups=[self._group(number, group) for number, group in enumerate(self.page.groups, 1)],
            paper=self._paper(),
            children=self._children(),
        )
        view.diagrams = [
            view.sequence,
            view.group_diagram,
            *(d for group in view.groups for d in group.diagrams),
        ]
        return view

    def _crumb(self, call: Call) -> Breadcrumb:
        page = self.analysed.outline.own_page(call)
        return Breadcrumb(
            call.name, call.path, id_of(page), page is None and self.analysed.outline.passes_on(call)
        )

    def _called_as(self) -> Text:
        place = location_of(self.run, self.call.parent, self.call.span, stock=True)
        expression = expression_at(self.run, place)
        if not expression:
            return Text()
        code = Code(shortened(one_line(expression), 160))
        return self.say.text("page.called_as", expression=code, place=Code(f"{place.file}:{place.line}"))

    def _signature(self) -> str:
        if self.page.function is None:
            return f"{self.call.name}({', '.join(self.call.arguments)})"
        tree, body = self.page.function.tree, self.page.function.tree.body[0]
        header = self.page.function.text_of((tree.lineno, tree.col_offset, body.lineno, body.col_offset))
        return one_line(header).rstrip(": ")

    def _io(self) -> list[IoRow]:
        call, meanings = self.call, self.page.notes.tensors
        arguments = [leaf for name, value in call.arguments.items() for leaf in leaves(name, value)]
        results = [] if call.raised else leaves("return", call.result)
        unused = {given.tensor for given in self.wiring.steps.given.values() if not self._is_read(given)}
        rows = []
        for is_result, parts in ((False, arguments), (True, results)):
            for name, value in parts[: 2 * _MAX_ROWS]:
                tensor = tensor_in(value)
                variable = self.wiring.steps.names.get(tensor) if is_result and tensor is not None else None
                given = meanings.get(name) or (
                    meanings.get(variable) if variable and variable not in call.arguments else None
                )
                meaning = from_author(self.analysed.words(given))
                if tensor is None:
                    rows.append(
                        IoRow(is_result, name, shortened(value_text(self.run, value), 120), "", meaning)
                    )
                    continue
                if not meaning and not is_result and tensor in unused and not call.raised:
                    meaning = self.say.text("page.values_unused")
                label = f"{name} ({variable})" if variable else name
                rows.append(
                    IoRow(
                        is_result,
                        label,
                        str(shape_of(self.run, tensor)),
                        self.run.tensors[tensor].dtype,
                        meaning,
                    )
                )
            if len(parts) > 2 * _MAX_ROWS:
                rows.append(
                    IoRow(
                        is_result, "…", "", "", self.say.text("page.more", count=len(parts) - 2 * _MAX_ROWS)
                    )
                )
        return rows

    def _is_read(self, given: CallInput) -> bool:
        return any(wire.kind == "values" for wire in self.wiring.out_of[given])

    def _sizes(self) -> list[SizeRow]:
        run = self.run
        tensors = [
            *self.wiring.steps.given,
            *(t for node in self.wiring.nodes for t in node.step.outputs[:8]),
        ]
        labels = dict.fromkeys(
            axis_name(run, t, axis, 80) or "" for t in tensors for axis in range(len(run.tensors[t].shape))
        )
        names = dict.fromkeys(name for label in labels for name in re.findall(r"[^\W\d]\w*", label))
        return size_rows(
            self.analysed,
            [name for name in names if name in run.sizes and run.sizes[name].origin == "variable"],
        )

    def _group(self, number: int, group: Group) -> GroupView:
        why = self.page.explanation_of(group)
        steps = [step_view(self.page, node) for node in group.nodes[:MAX_STEPS_IN_GROUP]]
        title, comment = self.page.title_of(group), self.page.comment_of(group)
        return GroupView(
            number, title, comment, why, steps, len(group.nodes) - len(steps), self.diagrams.unfolded(group)
        )

    def _paper(self) -> list[PaperView]:
        rows = []
        for row in self.page.notes.paper:
            lines = lines_matching(self.run, self.call, row.at)
            if lines and self.page.function:
                line = next((line for line in lines if line in self.call.lines), lines[0])
                code = self.page.function.lines[line - self.page.function.first_line].strip()
                rows.append(
                    PaperView(
                        from_author(self.analysed.words(row.says)),
                        line,
                        code,
                        from_author(self.analysed.words(row.why)),
                    )
                )
        return rows

    def _children(self) -> list[ChildCallRow]:
        children: dict[tuple[FoldedStep, Page | None], ChildCallRow] = {}
        for node in self.wiring.nodes:
            for step in node.steps:
                item = step.item
                if (
                    not isinstance(item, Call)
                    or item.kind != "code"
                    or not self.analysed.tree.invocations[item.id]
                ):
                    continue
                below = self.analysed.outline.page_below(item)
                if (node, below) in children:
                    children[node, below].times += 1
                elif len(children) < 2 * _MAX_ROWS:
                    inputs, outputs = (
                        list(dict.fromkeys(str(shape_of(self.run, tensor)) for tensor in tensors))[:4]
                        for tensors in (inputs_of(self.run, item), outputs_of(item))
                    )
                    does = (
                        self.analysed.of(below).summary(or_groups=True)
                        if below
                        else self.say.text("page.no_page")
                    )
                    expression = shortened(self.wiring.texts[node], 80)
                    children[node, below] = ChildCallRow(
                        callee_name(self.analysed.tree.undecorated(item)),
                        expression,
                        does,
                        inputs,
                        outputs,
                        id_of(below),
                        below.layer if below else None,
                        1,
                    )
        return list(children.values())


def page_view(page: AnalysedPage) -> PageView:
    return _PageBuilder(page).view()
