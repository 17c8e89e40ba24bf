"""The figure of one run in one language: as diagrams for every format, and as `trace.architecture`."""

import re
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

from msgspec.structs import replace

from shapetrace.analysis.architecture.captions import CaptionText
from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.figure import Figure
from shapetrace.analysis.architecture.links import LeafLink
from shapetrace.analysis.architecture.model import Architecture
from shapetrace.analysis.architecture.opening import State, default_state
from shapetrace.analysis.model_name import title_of
from shapetrace.analysis.phrases import as_tuple
from shapetrace.gc_pause import collector_paused
from shapetrace.report.diagrams.diagram import MARK_SIGNS, ArrowStyle, TextLine, wrapped
from shapetrace.report.diagrams.figure.geometry import Geometry
from shapetrace.report.diagrams.figure.interaction import interactive_views
from shapetrace.report.diagrams.figure.parts import (
    NOTE_SIZE,
    FigureArrow,
    FigureBox,
    FigureDiagram,
    FigureFrame,
    line_width,
    text_width,
)
from shapetrace.report.diagrams.layout import FITTING_WIDTH
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import printable, shortened

if TYPE_CHECKING:
    import networkx as nx

Mark = Callable[[list[int]], str]
"""From the ids of a box's ops to "changed", "added", "removed" or ""."""
Notes = Callable[[list[int], list[int]], list[str]]
"""From the ids of a box's ops, or of the tensors that it takes in or returns, to more lines for it."""

NAME = "overview.architecture"
_MAX_HEIGHT, _MAX_CROSSINGS = 1400, 7
_DETAILS_WIDTH, _MAX_DETAIL_LINES = 190, 3


def _in_lines(details: list[str]) -> list[TextLine]:
    """Side by side, as many as a narrow box holds."""
    lines: list[str] = []
    for detail in details:
        longer = " · ".join([*lines[-1:], detail])
        if lines and (detail == "…" or text_width(longer, NOTE_SIZE) <= _DETAILS_WIDTH):
            lines[-1] = longer
        else:
            lines.append(detail)
    return [line for text in lines[:_MAX_DETAIL_LINES] for line in wrapped(text, "note", 44, 1)]


@lru_cache(maxsize=1024)
def _names_in(axes: tuple[str | None, ...]) -> str:
    return " ".join(dict.fromkeys(re.findall(r"[^\W\d]\w*", " ".join(filter(None, axes)))))


def _id_of(component: Component) -> str:
    return f"n{component.number}"


class FigureView:
    """The figure of a report's model, or of its `--focus`. A report makes one."""

    @collector_paused()
    def __init__(self, analysed: AnalysedRun, notes: Notes = lambda ops, tensors: []) -> None:
        self._notes = notes
        self._boxes: dict[Hashable, FigureBox] = {}  # most are the same in every view
        self.analysed, self.run, self.say = analysed, analysed.run, analysed.say
        focus = analysed.outline.roots if analysed.focus else None
        self.architecture = Architecture(analysed.flow, analysed.ideas, focus)
        self.figure = Figure(self.architecture, default_state(self.architecture, self._excess))

    def _excess(self, state: State) -> float:
        geometry = Geometry(self.diagram_of(Figure(self.architecture, state)))
        crossings = geometry.count_crossings()
        return (
            max(geometry.width / FITTING_WIDTH, geometry.height / _MAX_HEIGHT, crossings / _MAX_CROSSINGS, 1)
            - 1
        )

    @cached_property
    def views(self) -> list[FigureDiagram]:
        """For the HTML report: the figure, and then what its buttons turn it into."""
        return interactive_views(self.analysed, self.figure, self.diagram_of)

    def _words(self, words: object) -> str:
        if isinstance(words, tuple):
            listed = self.say("list.comma").join(self._words(item) for item in words if item != "…")
            return listed + "…" * ("…" in words)
        return printable(str(self.say.of(words)))

    def title_of(self, component: Component) -> str:
        return self._words(self.architecture.captions.of(component).title)

    def _heading(self, frame: Component) -> str:
        if frame.form == "group":
            return self._words(tuple(self.architecture.lists_walked(frame)))
        return self.title_of(frame)

    def _badge(self, component: Component) -> str:
        low, high = min(component.counts), max(component.counts)
        return "" if high == 1 else f"×{low}" if low == high else f"×{low}–{high}"

    def _box(
        self, component: Component, result: int | None, details: Sequence[CaptionText], with_notes: bool
    ) -> FigureBox:
        shape = "" if result is None else printable(as_tuple(self.architecture.captions.shape_of(result)))
        caption = self.architecture.captions.of(component)
        title = self.title_of(component)
        lines = wrapped(title, "title", 42, 1) if title.isidentifier() else wrapped(title, "title", 30, 2)
        if details and caption.role != "join":
            lines += _in_lines([self._words(detail) for detail in details])
        if caption.role == "end" and shape:
            lines, shape = [*lines, TextLine(shape, "axes")], ""
        if with_notes and caption.role != "join":
            lines += self._note_lines(component, max(map(line_width, lines)))
        return FigureBox(
            _id_of(component),
            caption.role,
            lines,
            self._badge(component),
            shape=shape,
            is_partial=component.is_partial,
        )

    def _note_lines(self, component: Component, width: float) -> list[TextLine]:
        """They make a box taller rather than wider."""
        ops, ends = (
            ([], self.architecture.results.of_end(component)) if component.is_end else (component.ops, [])
        )
        columns = max(round(2 * width / NOTE_SIZE), 18)
        return [line for note in self._notes(ops, ends) for line in wrapped(note, "note", columns, 3)]

    def _arrow(self, source: Component, target: Component, link: LeafLink, name: str) -> FigureArrow:
        lines = [TextLine(shortened(printable(name), 20), "note")] if name else []
        axes = self.run.tensors[link.tensor].axes if link.tensor is not None else ()
        style: ArrowStyle = "python" if link.tensor is None else "values"
        return FigureArrow(_id_of(source), _id_of(target), lines, style, axes=_names_in(axes))

    def diagram(self, name: str = NAME, mark: Mark | None = None) -> FigureDiagram:
        """For files, notes and comparisons: it has no links and no buttons."""
        diagram = self.diagram_of(self.figure, name)
        if mark:
            for component, box in zip(self.figure.boxes, diagram.boxes):
                box.mark = mark(component.ops) if not component.is_end else ""
                if box.mark and box.kind != "join":
                    box.lines[0] = TextLine(f"{MARK_SIGNS[box.mark]} {box.lines[0].text}", "title")
            used = [name for name in MARK_SIGNS if any(box.mark == name for box in diagram.boxes)]
            keys = {name: f"{MARK_SIGNS[name]} {self.say(f'diff.{name}')}" for name in used}
            diagram.legend = keys | diagram.legend
        return diagram

    def to_networkx(self) -> "nx.DiGraph[str]":
        import networkx as nx

        figure, architecture = self.figure, self.architecture
        frames = {_id_of(f): {"title": self.title_of(f), "repeat": len(f.occurrences)} for f in figure.frames}
        graph: nx.DiGraph[str] = nx.DiGraph(frames=frames)
        for box in figure.boxes:
            caption = architecture.captions.of(box)
            graph.add_node(
                _id_of(box),
                title=self.title_of(box),
                details=[self._words(detail) for detail in caption.details],
                role=box.form if box.is_end else caption.role,
                repeat=len(box.occurrences),
                parameters=architecture.skeleton.weights_in(box.ops),
                ops=[] if box.is_end else sorted(box.ops),
                tensors=architecture.results.of_end(box) if box.is_end else [],
                frames=[id for above in box.ancestry[:0:-1] if (id := _id_of(above)) in frames],
            )
        for (start, end), link in figure.arrows.items():
            graph.add_edge(_id_of(start), _id_of(end), python=link.tensor is None)
        return graph

    def diagram_of(self, figure: Figure, name: str = NAME, with_notes: bool = True) -> FigureDiagram:
        """Its boxes are in the order of the figure's."""
        title = self.say("figure.title", name=printable(title_of(self.run)))
        diagram = FigureDiagram(name, title, legend_title=self.say("figure.legend"))
        shapes, names, details = figure.shapes(), figure.arrow_names, figure.details()
        frames = {
            component: FigureFrame(
                _id_of(component),
                shortened(self._heading(component), 36),
                [],
                [],
                self._badge(component),
                shortened(" · ".join(map(self._words, details[component])), 56),
            )
            for component in figure.frames
        }

        for component, frame in frames.items():
            outer = figure.frame_around(component)
            (frames[outer] if outer else diagram).frames.append(frame)
        for component in figure.boxes:
            key = component, shapes.get(component), tuple(details[component]), with_notes
            if key not in self._boxes:
                self._boxes[key] = self._box(*key)
            box = replace(self._boxes[key], lines=[*self._boxes[key].lines], data={})
            diagram.boxes.append(box)
            if outer := figure.frame_around(component):
                frames[outer].boxes.append(box.id)
        for ends, link in figure.arrows.items():
            arrow = self._arrow(*ends, link, self._words(names[ends]) if ends in names else "")
            arrow.is_subtracted = figure.is_subtracted(*ends)
            diagram.arrows.append(arrow)
        for ends, link in figure.carried().items():
            diagram.arrows.append(replace(self._arrow(*ends, link, ""), style="carried"))
        diagram.legend = self._legend(diagram)
        return diagram

    def _legend(self, diagram: FigureDiagram) -> dict[str, str]:
        used = {box.lines[0].text if box.kind == "join" else box.kind for box in diagram.boxes}
        used.update(arrow.style for arrow in diagram.arrows)
        used.update("partial" for box in diagram.boxes if box.is_partial)
        return {kind: words for kind, words in self.say.table("figure_legend").items() if kind in used}
