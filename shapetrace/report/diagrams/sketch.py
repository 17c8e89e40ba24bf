"""One diagram of a page while it is put together: which box stands for what, and the arrows between them."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from itertools import pairwise

from shapetrace.analysis.page.graph import PageEdge
from shapetrace.analysis.page.loops import FoldedBlock, FoldedLoop, FoldedStep, nodes_in
from shapetrace.analysis.page.steps import CallInput
from shapetrace.records.schema import Call
from shapetrace.report.diagrams.boxes import shows_its_result, tensor_lines
from shapetrace.report.diagrams.diagram import Arrow, ArrowStyle, Box, Diagram, Frame, TextLine, wrapped
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.labels import shortened

End = FoldedStep | CallInput | None
"""What an edge starts or ends at; None is the call's result."""

_MAX_ABREAST = 3


def _first_number(part: FoldedStep | FoldedLoop) -> int:
    return next(nodes_in([part])).number


class Sketch:
    """A diagram being built. `PageDiagrams` adds the boxes, and it draws arrows from the dataflow."""

    def __init__(self, page: AnalysedPage, suffix: str, heading: str) -> None:
        self.page, self.graph, self.say = page, page.graph, page.say
        self.diagram = Diagram(f"{page.variant.id}.{suffix}", f"{page.call.name}: {page.say(heading)}")
        self.box_of: dict[End, Box] = {}
        self.inputs: list[Box] = []
        self._labelled: set[tuple[str, int]] = set()

    def add(self, box: Box, stands_for: Iterable[End] = ()) -> None:
        self.diagram.boxes.append(box)
        self.box_of.update(dict.fromkeys(stands_for, box))

    def add_input(self, lines: list[TextLine], stands_for: Iterable[End]) -> None:
        self.inputs.append(Box(f"in{len(self.inputs)}", "end", lines))
        self.add(self.inputs[-1], stands_for)

    def add_stub(self, name: str, lines: list[TextLine], beside: Box | None) -> None:
        self.add(Box(name, "stub", lines))
        if beside:
            self.diagram.arrows.append(Arrow(beside.id, name, style="stub"))

    def _is_idle(self, edge: PageEdge) -> bool:
        """A tensor handed to a call that ignores it, where both have other arrows to tie them in."""
        to_call = edge.kind == "shape" and edge.target is not None and isinstance(edge.target.step.item, Call)
        neighbours = self.graph.out_of[edge.source], self.graph.into[edge.target]
        return to_call and all(any(other.kind == "values" for other in edges) for edges in neighbours)

    def _leaving(self, nodes: list[FoldedStep]) -> set[int | None]:
        edges = (edge for node in nodes for edge in self.graph.out_of[node])
        return {edge.tensor for edge in edges if edge.target not in nodes}

    def _label(self, bundle: list[PageEdge], with_shapes: bool) -> list[TextLine]:
        """A tensor's shape stands on its first arrow. The others name it if its box gives several."""
        box = self.box_of[bundle[0].source]
        nodes = [self.graph.nodes[number - 1] for number in box.steps]
        if box.kind == "end" or (nodes and shows_its_result(self.page, nodes)):
            return []
        names = {edge.tensor: edge.name for edge in bundle if edge.tensor is not None}
        fresh = {(box.id, tensor) for tensor in names} - self._labelled
        if with_shapes and fresh:
            self._labelled |= fresh
            lines = [
                line for named in list(names.items())[:2] for line in tensor_lines(self.page.run, *named)
            ]
            return lines + [TextLine("…", "shape")] * (len(names) > 2)
        if nodes and len(self._leaving(nodes)) == 1:
            return []
        variables = ", ".join(dict.fromkeys(filter(None, names.values())))
        return wrapped(variables, "shape", 32, 2) if variables else []

    def connect(self, edges: Iterable[PageEdge], with_shapes: bool = True) -> None:
        bundles: dict[tuple[str, str, ArrowStyle], list[PageEdge]] = {}
        for edge in edges:
            source, target = self.box_of.get(edge.source), self.box_of.get(edge.target)
            # Within one box, only a statement that feeds its own next iteration has an arrow.
            is_inner = source is target and not (source and source.step and edge.is_carried)
            if source and target and not is_inner and not self._is_idle(edge):
                style: ArrowStyle = "carried" if edge.is_carried else edge.kind
                bundles.setdefault((source.id, target.id, style), []).append(edge)
        for (start, end, style), bundle in bundles.items():
            if style == "values" or (start, end, "values") not in bundles:
                lines = [] if style == "carried" else self._label(bundle, with_shapes and style == "values")
                self.diagram.arrows.append(Arrow(start, end, lines, style))

    def _frames(self, block: FoldedBlock, prefix: str, numbers: range) -> list[Frame]:
        """Of the loops that hold any of the steps with these numbers."""
        frames = []
        start = max(bisect_right(block, numbers.start, key=_first_number) - 1, 0)
        for place in range(start, bisect_left(block, numbers.stop, key=_first_number)):
            if isinstance(loop := block[place], FoldedLoop):
                drawn = (self.box_of.get(node) for node in loop.body if isinstance(node, FoldedStep))
                boxes = list(dict.fromkeys(box.id for box in drawn if box and box.step))
                inner = self._frames(loop.body, f"{prefix}{place}_", numbers)
                if boxes or inner:
                    frames.append(Frame(f"{prefix}{place}", self._frame_label(loop), boxes, inner))
        return frames

    def _frame_label(self, loop: FoldedLoop) -> str:
        label = wrapped(f"×{loop.count}  {shortened(loop.header, 48)}", "note", 80, 1)[0].text
        varies = any(node.varies for node in nodes_in(loop.body))
        return f"{label} · {self.say('diagram.varies')}" if varies else label

    def _rows(self, nodes: list[FoldedStep], joined: set[tuple[str, str]]) -> list[list[str]]:
        """Boxes that ran one after another stand side by side, unless one needs another or a loop begins."""
        rows: list[list[str]] = []
        rounds = None
        for box, times in {self.box_of[node].id: len(node.steps) for node in nodes}.items():
            if times != rounds or len(rows[-1]) == _MAX_ABREAST or any((b, box) in joined for b in rows[-1]):
                rows.append([])
            rows[-1].append(box)
            rounds = times
        return rows

    def arrange(self, nodes: list[FoldedStep]) -> None:
        """Frame the loops and keep the boxes in the order run. To save width, offer one box to a row."""
        diagram = self.diagram
        if nodes:
            diagram.frames = self._frames(
                self.graph.block, "loop", range(nodes[0].number, nodes[-1].number + 1)
            )
        joined = {(arrow.source, arrow.target) for arrow in diagram.arrows}
        rows = self._rows(nodes, joined)
        for upper, lower in pairwise(rows):
            order = [(upper[-1], box) for box in lower if joined.isdisjoint((above, box) for above in upper)]
            order += [(box, lower[0]) for box in upper if joined.isdisjoint((box, below) for below in lower)]
            diagram.order += dict.fromkeys(order)
        inputs, boxes = [box.id for box in self.inputs], [box for row in rows for box in row]
        on_top = [(box, boxes[0]) for box in inputs if boxes] + list(zip(inputs, inputs[3:]))
        diagram.narrower = [[*pairwise(boxes), *on_top]]

    def finished(self) -> Diagram:
        diagram = self.diagram
        if not diagram.boxes:
            self.add_stub("none", [TextLine(self.say("diagram.no_steps"), "note")], None)
        used = {box.kind for box in diagram.boxes} | {arrow.style for arrow in diagram.arrows}
        diagram.legend = {kind: words for kind, words in self.say.table("legend").items() if kind in used}
        return diagram
