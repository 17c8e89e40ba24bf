"""One call's sequence diagram, with what differs from the other run marked."""

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.diff.compared_run import ComparedRun
from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.analysis.diff.differences import StepSite
from shapetrace.analysis.outline import slug, variant_apart
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.statements import statements_of
from shapetrace.records.schema import Call
from shapetrace.report.diagrams.diagram import MARK_SIGNS, Box, Diagram, TextLine
from shapetrace.report.diagrams.page_diagrams import PageDiagrams
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun

_MAX_UNFOLDED = 2


class _UnlinkedPage(AnalysedPage):
    """A call as a comparison draws it, where there are no pages for its steps to lead to."""

    def variant_below(self, node: FoldedStep) -> None:
        return None


class MarkedCall:
    """Draws one run's call for `ComparisonView`, with a mark on each step that differs."""

    def __init__(self, comparison: Comparison, side: ComparedRun, analysed: AnalysedRun, call: Call) -> None:
        self.comparison, self.side, self.say = comparison, side, analysed.say
        # Calls that share a page in a report need not differ alike from the other run.
        self.page = _UnlinkedPage(analysed, variant_apart(call, slug(call.name)))
        self.nodes = self.page.graph.nodes
        self.changed: set[FoldedStep] = set()  # see `mark_counterparts`
        self._numbers = {
            ops[0]: node.number for node in self.nodes for step in node.steps if (ops := ops_in(step.item))
        }

    def number_of(self, site: StepSite | None) -> int | None:
        """The number that a step has in the diagram."""
        return self._numbers.get(site.op_id) if site and site.call_id == self.page.call.id else None

    def _mark(self, nodes: list[FoldedStep]) -> str:
        alignment = self.comparison.alignment
        steps = [step.item for node in nodes for step in node.steps]
        if self.changed.isdisjoint(nodes) and not any(self.comparison.differs(self.side, s) for s in steps):
            return ""
        if any(alignment.has_partners(self.side, step) for step in steps):
            return "changed"
        return "removed" if self.side is alignment.before else "added"

    def _nodes_of(self, box: Box) -> list[FoldedStep]:
        if box.step:
            return [self.nodes[number - 1] for number in box.steps]
        return self.page.groups[box.group - 1].nodes if box.group else []

    def _marked(self, diagram: Diagram, name: str) -> Diagram:
        for box in diagram.boxes:
            nodes = self._nodes_of(box)
            if mark := self._mark(nodes):
                box.mark, box.badge = mark, f"{MARK_SIGNS[mark]}{box.badge}"
            if box.group:  # its last line refers to a section of the run's own report
                box.lines[-1] = TextLine(self.say("diff.folded", count=len(nodes)), "note")
            box.step = box.group = box.page = None
            box.steps = ()
        used = {box.mark for box in diagram.boxes}
        legend = {
            mark: f"{sign} {self.say(f'diff.{mark}')}" for mark, sign in MARK_SIGNS.items() if mark in used
        }
        diagram.name, diagram.legend = name, legend | diagram.legend
        return diagram

    def diagrams(self, name: str) -> list[Diagram]:
        """The sequence, and then the first stretches of it that are folded there and hold a difference."""
        drawer = PageDiagrams(self.page)
        folded = [group for group in self.page.groups if group in drawer.folded and self._mark(group.nodes)]
        parts = [
            part
            for group in folded[:_MAX_UNFOLDED]
            for part in drawer.unfolded(group)
            if any(self._mark(self._nodes_of(box)) for box in part.boxes)
        ]
        return [
            self._marked(drawer.sequence(), name),
            *(self._marked(part, f"{name}.{part.name.rpartition('.')[2]}") for part in parts[:_MAX_UNFOLDED]),
        ]


def mark_counterparts(before: MarkedCall, after: MarkedCall) -> None:
    """Puts a Δ on both sides, also where only one has more: a round of a loop, or a step of a line."""
    calls = before, after
    steps = [[[node] for node in call.nodes] for call in calls]
    statements = [
        [each.nodes for each in statements_of(call.page.graph, lambda node: None)] for call in calls
    ]
    for boxes in (steps, statements):
        marks = before.comparison.marks([list(map(_ops_of, side)) for side in boxes])
        for call, side, own in zip(calls, boxes, marks):
            call.changed.update(*(nodes for nodes, mark in zip(side, own) if mark == "changed"))


def _ops_of(nodes: list[FoldedStep]) -> list[int]:
    return [op for node in nodes for step in node.steps for op in ops_in(step.item)]
