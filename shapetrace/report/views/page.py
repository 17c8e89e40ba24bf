"""The six sections of a page as plain data, which HTML and Markdown both print."""

from typing import ClassVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.meaning.step_ops import callee_name
from shapetrace.analysis.outline import Page, Variant, id_of
from shapetrace.analysis.page.variants import CallSite, coverage_of, site_of
from shapetrace.analysis.phrases import Code
from shapetrace.records.schema import Call
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.page_diagrams import PageDiagrams
from shapetrace.report.views.analysed_page import MAX_STEPS_IN_GROUP, AnalysedPage, lines_matching
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.drill_down import ChildCallRow, child_rows, rows_of_other_variants
from shapetrace.report.views.io_table import IoRow, io_rows
from shapetrace.report.views.listing import (
    Listing,
    annotated_listing,
    missing_source,
    place_of_source,
    plain_listing,
)
from shapetrace.report.views.meanings import SizeRow, page_size_rows
from shapetrace.report.views.places import located
from shapetrace.report.views.step import StepView, cost_lines, step_view
from shapetrace.report.views.variants import VariantTable, variant_table
from shapetrace.report.wording import Text, from_author, paragraphs

_MAX_STEPS_OF_VARIANT = 7 * MAX_STEPS_IN_GROUP
_MAX_BELOW = 48
_MAX_INLINED = 30  # lines; of a longer function, only its place is given


class Breadcrumb(Struct):
    """One of the calls above or below a page."""

    name: str
    path: str
    page: str | None
    passes_on: bool = False
    times: int = 1


class GroupView(Struct):
    """One group of steps in the close reading, with its title and explanation."""

    number: int
    title: Text
    comment: Text
    why: list[Text]
    steps: list[StepView]
    omitted: int
    diagrams: list[Diagram]  # its own steps, if the sequence diagram folds it
    is_new: bool = True  # it has a step that no earlier variant of the page has


class PaperView(Struct):
    """An annotation's statement from the paper, beside its line of source."""

    says: Text
    line: int
    code: str
    why: Text


class VariantView(Struct, kw_only=True):
    """A variant's shapes and steps: all that is shown of one that runs no steps of its own."""

    is_whole: ClassVar[bool] = False

    id: str
    function: str  # the id of its page
    number: int
    layer: int
    name: str
    label: Text = Text()  # what tells it from the page's other variants, if there are any
    table: VariantTable | None = None
    explained_by: str = ""  # if it is not whole, the variant that shows its steps in full
    place: str
    paths: list[str]  # of each of its calls
    chain: list[Breadcrumb]  # from the root down to this page
    below: list[Breadcrumb]  # the pages that it calls
    called_as: Text
    io: list[IoRow]
    cost: list[Text]
    groups: list[GroupView]
    inlined: dict[int, Listing]  # by step, the source of a call that has no page; each function once
    diagrams: list[Diagram] = []


class PageView(VariantView, kw_only=True):
    """All six sections, of a page's first variant or of one that runs other steps."""

    is_whole: ClassVar[bool] = True

    summary: Text
    why: list[Text]
    sizes: list[SizeRow]
    sequence: Diagram
    group_diagram: Diagram
    constructor: Listing | None
    listing: Listing | None
    no_listing: Text
    paper: list[PaperView]
    children: list[ChildCallRow]
    others: list[VariantView] = []  # of a first variant, the page's others


class _PageBuilder:
    """Makes the view of one variant, a section to a method."""

    def __init__(self, page: AnalysedPage) -> None:
        self.page, self.analysed, self.run, self.say = page, page.analysed, page.run, page.say
        self.call, self.graph = page.call, page.graph

    def _view(self, groups: list[GroupView]) -> VariantView:
        variant, call = self.page.variant, self.call
        return VariantView(
            id=variant.id,
            function=variant.page.id,
            number=variant.page.number,
            layer=variant.layer,
            name=call.name,
            place="" if call.source is None else place_of_source(self.run.sources[call.source]),
            paths=[each.path for each in variant.calls],
            chain=[self._crumb(each) for each in self.analysed.tree.ancestry(call)],
            below=self._below(),
            called_as=self._called_as(),
            io=io_rows(self.page),
            cost=self._cost(),
            groups=groups,
            inlined=self._inlined(groups),
        )

    def brief(self, explained_by: Variant) -> VariantView:
        """Its steps stand in one group without a title."""
        nodes = self.graph.nodes
        steps = [step_view(self.page, node) for node in nodes[:_MAX_STEPS_OF_VARIANT]]
        view = self._view([GroupView(0, Text(), Text(), [], steps, len(nodes) - len(steps), [])])
        view.explained_by = explained_by.id
        return view

    def whole(self, new: set[CallSite] | None = None) -> PageView:
        """`new` are the steps that earlier variants lack, if that is not all of them."""
        call, diagrams = self.call, PageDiagrams(self.page)
        groups = [self._group(number, group, diagrams) for number, group in enumerate(self.page.groups, 1)]
        for view, group in zip(groups, self.page.groups):
            view.is_new = new is None or any(site_of(node.step.item) in new for node in group.nodes)
        page = PageView(
            **asdict(self._view(groups)),
            summary=self.page.summary(),
            why=paragraphs(self.analysed.words(self.page.notes.why)),
            sizes=page_size_rows(self.page),
            sequence=diagrams.sequence(),
            group_diagram=diagrams.groups(),
            constructor=self._listing(call.constructor),
            listing=annotated_listing(self.page),
            no_listing=missing_source(self.page),
            paper=self._paper(),
            children=child_rows(self.page),
        )
        page.diagrams = [page.sequence, page.group_diagram, *(d for group in groups for d in group.diagrams)]
        return page

    def _listing(self, source: int | None) -> Listing | None:
        """Of another function than the page's own."""
        if source is None:
            return None
        return plain_listing(self.analysed.translations.of_source(self.run.sources[source]))

    def _inlined(self, groups: list[GroupView]) -> dict[int, Listing]:
        outline = self.analysed.outline
        first_steps: dict[int | None, int] = {}
        for step in (step for group in groups for step in group.steps):
            if isinstance(item := step.node.step.item, Call) and outline.inlined_as(item):
                first_steps.setdefault(outline.doer_of(item).source, step.number)
        found = {}
        for source, number in first_steps.items():
            if (
                source is not None
                and not self.run.sources[source].stock
                and (listing := self._listing(source))
            ):
                found[number] = (
                    listing if len(listing.lines) <= _MAX_INLINED else Listing(listing.place, "", [])
                )
        return found

    def _crumb(self, call: Call) -> Breadcrumb:
        page = self.analysed.outline.own_variant(call)
        return Breadcrumb(
            call.name, call.path, id_of(page), page is None and self.analysed.outline.passes_on(call)
        )

    def _below(self) -> list[Breadcrumb]:
        found: dict[Page, Breadcrumb] = {}
        for item in self.analysed.tree.invocations[self.call.id]:
            if isinstance(item, Call) and (variant := self.analysed.outline.variant_below(item)):
                name = callee_name(self.analysed.tree.undecorated(item))
                found.setdefault(variant.page, Breadcrumb(name, item.path, variant.id, times=0)).times += 1
        crumbs = list(found.values())
        more = self.say.further(len(crumbs) - _MAX_BELOW)
        return crumbs[:_MAX_BELOW] + [Breadcrumb(more, "", None)] * bool(more)

    def _cost(self) -> list[Text]:
        """What is not counted needs saying only beside a count."""
        cost = self.page.cost
        return cost_lines(self.say, cost if cost.multiply_adds.number else replace(cost, uncounted=()))

    def _called_as(self) -> Text:
        place, expression = located(self.run, self.call.parent, self.call.span, stock=True)
        if not expression:
            return Text()
        return self.say.text("page.called_as", expression=Code(expression), place=Code(place))

    def _group(self, number: int, group: Group, diagrams: PageDiagrams) -> GroupView:
        why = self.page.explanation_of(group)
        steps = [step_view(self.page, node) for node in group.nodes[:MAX_STEPS_IN_GROUP]]
        title, comment = self.page.title_of(group), self.page.comment_of(group)
        return GroupView(
            number, title, comment, why, steps, len(group.nodes) - len(steps), diagrams.unfolded(group)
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


def whole_view(page: AnalysedPage) -> PageView:
    """One variant as if it were alone."""
    return _PageBuilder(page).whole()


def page_view(analysed: AnalysedRun, page: Page) -> PageView:
    main, coverage = whole_view(analysed.of(page.main)), coverage_of(analysed.tree, page)
    for variant in page.variants[1:]:
        builder = _PageBuilder(analysed.of(variant))
        if variant in coverage.explained_by:
            main.others.append(builder.brief(coverage.explained_by[variant]))
        else:
            main.others.append(builder.whole(coverage.new_sites.get(variant)))
    table = variant_table(analysed, page)
    for view, label in zip([main, *main.others], table.labels):
        view.table, view.label = table, label
    main.children += rows_of_other_variants(analysed, page.variants, table.labels)
    return main
