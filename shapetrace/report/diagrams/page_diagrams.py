"""A page's two diagrams: what ran, in order, and what it is for."""

from collections import Counter
from itertools import pairwise
from math import ceil

from shapetrace.analysis.meaning.groups import Group
from shapetrace.analysis.page.branches import UntakenBranch
from shapetrace.analysis.page.loops import FoldedStep
from shapetrace.analysis.page.statements import StatementSteps, statements_of
from shapetrace.report.diagrams.boxes import folded_box, group_box, result_lines, statement_box, tensor_lines
from shapetrace.report.diagrams.diagram import Box, Diagram, TextLine, wrapped
from shapetrace.report.diagrams.sketch import Sketch
from shapetrace.report.views.analysed_page import AnalysedPage

MAX_NODES = 30
_MAX_WITH_STUBS = MAX_NODES + 2
_MAX_BRANCHES = 4
_MAX_INPUTS = 6
_MAX_PARTS = 4  # diagrams for one folded group


class PageDiagrams:
    """Makes one page's diagrams, and folds its largest groups if the sequence would be too long."""

    def __init__(self, page: AnalysedPage) -> None:
        self.page, self.graph, self.say = page, page.graph, page.say
        self.inputs = [given for given in self.graph.steps.given.values() if self.graph.out_of[given]]
        self._statements = statements_of(self.graph, lambda node: None)
        self.folded = self._groups_to_fold()
        self._folded_in = {node: group for group in self.folded for node in group.nodes}
        if self.folded:
            self._statements = statements_of(self.graph, self._folded_in.get)

    def _groups_to_fold(self) -> list[Group]:
        count = len(self._statements) + min(len(self.inputs), _MAX_INPUTS) + 1
        if count <= MAX_NODES:
            return []
        group_of = {node: group for group in self.page.groups for node in group.nodes}
        parts = statements_of(self.graph, group_of.get)
        count += len(parts) - len(self._statements)
        folded = []
        for group, size in Counter(group_of[part.nodes[0]] for part in parts).most_common():
            if count > MAX_NODES and size > 1:
                folded.append(group)
                count -= size - 1
        return folded

    def _add_ends(self, sketch: Sketch, with_shapes: bool) -> None:
        shown = self.inputs if len(self.inputs) <= _MAX_INPUTS else self.inputs[: _MAX_INPUTS - 1]
        for given in shown:
            name = " = ".join(given.paths) or self.say("diagram.from_outside")
            lines = tensor_lines(self.page.run, given.tensor, name) if with_shapes else wrapped(name)
            sketch.add_input(lines, [given])
        if others := self.inputs[len(shown) :]:
            sketch.add_input([TextLine(self.say("diagram.more_inputs", count=len(others)), "note")], others)
        if self.graph.into[None]:
            sketch.add(Box("result", "end", [TextLine("return")]), [None])

    def _add_untaken_branches(self, sketch: Sketch) -> None:
        """The longest, each beside the last step before its test."""
        longest = sorted((b for b in self.page.branches if b.computes), key=lambda branch: -len(branch.lines))
        after: dict[FoldedStep | None, list[UntakenBranch]] = {}
        for branch in sorted(longest[:_MAX_BRANCHES], key=lambda branch: branch.test_line):
            earlier = (node for node in reversed(self.graph.nodes) if node.step.item.visit < branch.visit)
            after.setdefault(next(earlier, None), []).append(branch)
        for place, (node, branches) in enumerate(after.items()):
            bullet = "• " * (len(branches) > 1)
            texts = [
                self.say("diagram.else_of" if b.is_else else "diagram.if", condition=b.condition)
                for b in branches
            ]
            lines = [line for text in texts for line in wrapped(bullet + text, "note", 32, 2)]
            beside = sketch.box_of[node] if node else next(iter(sketch.inputs), None)
            if len(sketch.diagram.boxes) < _MAX_WITH_STUBS:
                sketch.add_stub(
                    f"branch{place}", [*lines, TextLine(self.say("diagram.not_taken"), "shape")], beside
                )

    def _add_unused_results(self, sketch: Sketch) -> None:
        for node in self.graph.nodes:
            box = sketch.box_of[node]
            if (
                box.step
                and len(sketch.diagram.boxes) < _MAX_WITH_STUBS
                and (dropped := self.graph.dropped(node))
            ):
                lines = [
                    *result_lines(self.page, node, dropped),
                    TextLine(self.say("diagram.not_used"), "note"),
                ]
                sketch.add_stub(f"drop{node.number}", lines, box)

    def sequence(self) -> Diagram:
        return self.sequence_sketch().finished()

    def sequence_sketch(self) -> Sketch:
        sketch = Sketch(self.page, "sequence", "section.sequence")
        self._add_ends(sketch, with_shapes=True)
        for statement in self._statements:
            if (group := self._folded_in.get(statement.nodes[0])) is None:
                sketch.add(statement_box(self.page, statement), statement.nodes)
            elif statement.nodes[0] not in sketch.box_of:
                sketch.add(folded_box(self.page, group), group.nodes)
        sketch.connect(self.graph.edges)
        self._add_untaken_branches(sketch)
        self._add_unused_results(sketch)
        sketch.arrange(self.graph.nodes)
        return sketch

    def _stretch(self, statements: list[StatementSteps]) -> Diagram:
        nodes = [node for statement in statements for node in statement.nodes]
        sketch = Sketch(self.page, f"steps-{nodes[0].number}-{nodes[-1].number}", "section.sequence")
        entering = [edge for node in nodes for edge in self.graph.into[node]]
        for edge in entering:
            source = edge.source
            is_new = source not in nodes and source not in sketch.box_of
            if is_new and edge.tensor is not None and len(sketch.inputs) < _MAX_INPUTS:
                name = f"#{source.number}" if isinstance(source, FoldedStep) else source.name
                sketch.add_input(tensor_lines(self.page.run, edge.tensor, name), [source])
        for statement in statements:
            sketch.add(statement_box(self.page, statement), statement.nodes)
        leaving = [w for node in nodes for w in self.graph.out_of[node] if w.target not in sketch.box_of]
        if leaving:
            onward = Box("onward", "end", [TextLine(self.say("diagram.onward"), "note")])
            sketch.add(onward, (edge.target for edge in leaving))
        sketch.connect(entering + leaving)
        sketch.arrange(nodes)
        return sketch.finished()

    def unfolded(self, group: Group) -> list[Diagram]:
        """The steps of a group that the sequence diagram shows as one box, in parts of about equal length."""
        if group not in self.folded:
            return []
        statements = [each for each in self._statements if self._folded_in.get(each.nodes[0]) is group]
        size = ceil(len(statements) / ceil(len(statements) / (MAX_NODES - _MAX_INPUTS)))
        starts = range(0, len(statements), size)[:_MAX_PARTS]
        return [self._stretch(statements[start : start + size]) for start in starts]

    def groups(self) -> Diagram:
        sketch = Sketch(self.page, "groups", "section.groups")
        self._add_ends(sketch, with_shapes=False)
        for group in self.page.groups:
            sketch.add(group_box(self.page, group), group.nodes)
        flowing = (edge for edge in self.graph.edges if edge.kind != "shape" and not edge.is_carried)
        sketch.connect(flowing, with_shapes=False)
        diagram = sketch.diagram
        # An index reads from top to bottom, and wide boxes side by side would not fit a page.
        diagram.order = list(pairwise(box.id for box in diagram.boxes if box.group))
        linked = {end for arrow in diagram.arrows for end in (arrow.source, arrow.target)}
        diagram.boxes = [box for box in diagram.boxes if box.group or box.id in linked]
        return sketch.finished()
