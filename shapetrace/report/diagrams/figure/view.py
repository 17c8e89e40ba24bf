"""The figure of one run in one language: as diagrams for every format, and as a graph for `trace.architecture`."""

import re
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from shapetrace.analysis.architecture import scope
from shapetrace.analysis.architecture.captions import short_size
from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.folding import Figure, default_figure, toggled
from shapetrace.analysis.architecture.model import Architecture, Link
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.phrases import as_tuple
from shapetrace.report.diagrams.diagram import MARK_SIGNS, TextLine, wrapped
from shapetrace.report.diagrams.figure.parts import FigureArrow, FigureBox, FigureDiagram, FigureFrame
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import printable, shape_of, shortened

if TYPE_CHECKING:
    import networkx as nx

Mark = Callable[[list[int]], str]
"""From the ids of a box's ops to "changed", "added", "removed" or ""."""

NAME = "overview.architecture"


class FigureView:
    """The figure of a report's model, or of its `--focus`. A report makes one."""

    def __init__(self, analysed: AnalysedRun) -> None:
        self.analysed, self.run, self.say = analysed, analysed.run, analysed.say
        roots = analysed.outline.roots
        shown = scope.part_of_run(self.run, roots) if analysed.focus else scope.whole_run(self.run, roots)
        self.architecture = Architecture(analysed.flow, shown, Ideas(self.run).outermost)
        self.figure = default_figure(self.architecture)

    def _id(self, component: Component) -> str:
        return f"n{self.architecture.numbers[component]}"

    def _words(self, words: object) -> str:
        return printable(str(self.say.of(words)))

    def title_of(self, component: Component) -> str:
        return self._words(self.architecture.captions.of(component).title)

    def _badge(self, component: Component) -> str:
        low, high = min(component.counts), max(component.counts)
        return "" if high == 1 else f"×{low}" if low == high else f"×{low}–{high}"

    def _box(self, component: Component, shape: str) -> FigureBox:
        caption = self.architecture.captions.of(component)
        lines = wrapped(self.title_of(component), "title", 36, 1)
        details = [*caption.details, *self.architecture.remarks_on(component)]
        if details and caption.role != "join":
            lines += wrapped(" · ".join(map(self._words, details)), "note", 40, 2)
        if caption.role == "end" and shape:
            lines, shape = [*lines, TextLine(shape, "axes")], ""
        return FigureBox(
            self._id(component),
            caption.role,
            lines,
            self._badge(component),
            shape=shape,
            is_partial=self.architecture.is_partial(component),
            can_open=bool(component.children),
        )

    def _shape(self, tensor: int) -> str:
        return printable(as_tuple([short_size(self.run, tensor, n) for n in range(len(self.run.tensors[tensor].shape))]))

    def _arrow(self, source: Component, target: Component, link: Link, name: str) -> FigureArrow:
        lines = [TextLine(shortened(printable(name), 20), "note")] if name else []
        axes = self.run.tensors[link.tensor].axes if link.tensor is not None else ()
        names = dict.fromkeys(re.findall(r"[^\W\d]\w*", " ".join(filter(None, axes))))
        style = "python" if link.tensor is None else "values"
        return FigureArrow(self._id(source), self._id(target), lines, style, " ".join(names))

    def diagram(self, name: str = NAME, mark: Mark | None = None) -> FigureDiagram:
        return self._diagram(self.figure, name, mark)

    def _diagram(self, figure: Figure, name: str, mark: Mark | None = None) -> FigureDiagram:
        architecture = self.architecture
        diagram = FigureDiagram(name, self.say("figure.title", name=printable(self.run.name)))
        frames = {
            component: FigureFrame(
                self._id(component),
                shortened(self.title_of(component), 36) if component.form != "group" else "",
                [],
                [],
                self._badge(component),
                " · ".join(map(self._words, architecture.remarks_on(component))),
            )
            for component in figure.frames()
        }

        def frame_around(component: Component) -> FigureFrame | None:
            return next((frames[above] for above in architecture.ancestry(component)[1:] if above in frames), None)

        for component, frame in frames.items():
            (frame_around(component) or diagram).frames.append(frame)
        shapes, names = figure.shapes(), figure.arrow_names()
        for component in figure.boxes:
            box = self._box(component, self._shape(shapes[component]) if component in shapes else "")
            diagram.boxes.append(box)
            if outer := frame_around(component):
                outer.boxes.append(box.id)
        diagram.arrows = [self._arrow(*ends, link, names.get(ends, "")) for ends, link in figure.arrows.items()]
        used = {box.lines[0].text if box.kind == "join" else box.kind for box in diagram.boxes}
        used |= {arrow.style for arrow in diagram.arrows}
        diagram.legend = {kind: words for kind, words in self.say.table("figure_legend").items() if kind in used}
        return diagram
