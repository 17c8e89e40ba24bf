"""A page's sequence diagram and the figure, redrawn to show where the gradient flows and stops."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.figure import Figure
from shapetrace.analysis.calls import operands_of, results_of
from shapetrace.analysis.outline import Variant, variant_apart
from shapetrace.analysis.page.steps import Step
from shapetrace.analysis.training.flow import Event, Flow, strongest
from shapetrace.analysis.training.parameters import by_path, norm_of
from shapetrace.records.schema import Call, Op
from shapetrace.report.diagrams.diagram import Box, Diagram, TextLine, wrapped
from shapetrace.report.diagrams.figure.interaction import interactive_views
from shapetrace.report.diagrams.figure.parts import FigureDiagram
from shapetrace.report.diagrams.figure.view import FigureView
from shapetrace.report.diagrams.page_diagrams import PageDiagrams
from shapetrace.report.diagrams.sketch import Sketch
from shapetrace.report.views.analysed_page import AnalysedPage
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.gradient_words import GradientWords, norm_text

FIGURE_NAME = "overview.backward"
_MAX_DRAWINGS = 6  # for one variant


class BackwardDrawing(NamedTuple):
    """A diagram, and the places among its variant's calls of those that it is true of."""

    diagram: Diagram
    calls: list[int]

    @property
    def is_blank(self) -> bool:
        """No gradient passes and nothing stops one, which in notes takes a sentence and no picture."""
        is_marked = any(line.style == "alarm" for box in self.diagram.boxes for line in box.lines)
        return not is_marked and all(box.kind in ("idle", "end", "stub") for box in self.diagram.boxes)


def _annotate(box: Box, words: GradientWords, steps: Iterable[Op | Call], weights: Iterable[int]) -> None:
    """Marks a box in which something happens, and fades one that no gradient passes through."""
    flow, steps = words.flow, list(steps)
    events = [event for step in steps for event in flow.events_in(step)]
    box.mark = "stop" * any(map(flow.is_total, events))
    if box.kind != "join":
        box.lines += [
            line for note in words.box_notes(events, weights) for line in wrapped(note, "alarm", 30, 2)
        ]
        is_passed = any(
            flow.passes(s) or any(flow.into(s, t) != "blocked" for t in results_of(s)) for s in steps
        )
        box.kind = box.kind if is_passed else "idle"


def _set_legend(diagram: Diagram, words: GradientWords) -> None:
    used = {arrow.look for arrow in diagram.arrows} | {
        key for box in diagram.boxes for key in (box.kind, box.mark)
    }
    used |= {"partial", *(box.lines[0].text for box in diagram.boxes if box.kind == "join")}
    entries = {**words.say.table("gradient_legend"), **diagram.legend}
    diagram.legend = {key: text for key, text in entries.items() if key in used}


def _flows_between_boxes(sketch: Sketch, words: GradientWords) -> dict[tuple[str, str], list[Flow]]:
    """In all the iterations that a box stands for."""
    flow, graph = words.flow, sketch.graph
    flows = defaultdict(list)
    for step in [*graph.steps.all, None]:
        target = sketch.box_of.get(graph.node_of[step] if step else None)
        for taken in step.inputs if step else graph.steps.returned:
            source = sketch.box_of.get(
                graph.node_of[taken.source] if isinstance(taken.source, Step) else taken.source
            )
            if source and target and taken.kind == "values" and taken.tensor is not None:
                sent = flow.through(step.item, taken.tensor) if step else flow.into(graph.call, taken.tensor)
                flows[source.id, target.id].append(sent)
    return flows


def _sequence(page: AnalysedPage, words: GradientWords) -> Diagram:
    sketch = PageDiagrams(page).sequence_sketch()
    diagram, flows = sketch.finished(), _flows_between_boxes(sketch, words)
    diagram.title = f"{page.call.name}: {page.say('training.backward')}"
    for box in diagram.boxes:
        if items := [
            step.item for node in page.graph.nodes if sketch.box_of[node] is box for step in node.steps
        ]:
            _annotate(box, words, items, (id for item in items for id in words.flow.weights_in(item)))
    for arrow in diagram.arrows:
        if arrow.style != "stub":
            arrow.flow = strongest(flows[arrow.source, arrow.target])
    _set_legend(diagram, words)
    return diagram


def _pattern(analysed: AnalysedRun, words: GradientWords, call: Call) -> Hashable:
    """Equal for calls of one variant that have the same diagram."""
    flow = words.flow
    return tuple(flow.into(call, id) for id in results_of(call)), tuple(
        (
            flow.passes(item),
            *(flow.through(item, id) for id in operands_of(item)),
            *words.box_notes(flow.events_in(item), flow.weights_in(item)),
        )
        for item in analysed.tree.invocations[call.id]
    )


def backward_drawings(analysed: AnalysedRun, words: GradientWords, variant: Variant) -> list[BackwardDrawing]:
    """One for each way in which the gradient goes through the variant's calls, as when some are frozen."""
    alike = defaultdict(list)
    for place, call in enumerate(variant.calls):
        alike[_pattern(analysed, words, call)].append(place)
    drawings = []
    for places in list(alike.values())[:_MAX_DRAWINGS]:
        first = places[0]
        page = (
            AnalysedPage(analysed, variant_apart(variant.calls[first], variant.id))
            if first
            else analysed.of(variant)
        )
        diagram = _sequence(page, words)
        diagram.name = f"{variant.id}.backward{f'-{first + 1}' * bool(first)}"
        drawings.append(BackwardDrawing(diagram, places))
    return drawings


class BackwardFigure:
    """Draws any view of a report's figure with the gradient on its arrows and its norm in the boxes."""

    def __init__(self, view: FigureView, words: GradientWords) -> None:
        self._view, self._words, self._flow, self._run = view, words, words.flow, words.run
        self._skeleton, self._parameters = view.architecture.skeleton, by_path(words.run)
        self._inputs = {
            id: node for node in self._skeleton.inputs for id in self._skeleton.ends[node].tensors
        }
        self._walks: dict[Component, tuple[dict[int, Flow], set[int]]] = {}
        self._unboxed: dict[int | None, list[Event]] = defaultdict(list)  # by the node that their op reads
        for event in self._flow.events:
            for id in () if event.op in self._skeleton.families else self._run.ops[event.op].reads:
                self._unboxed[self._skeleton.origin_of(id)].append(event)

    def _walk(self, box: Component) -> tuple[dict[int, Flow], set[int]]:
        """What the box sends back to the nodes of other boxes, and the ops with no box on the way."""
        if box in self._walks:
            return self._walks[box]
        flow, run, shown = self._flow, self._run, self._skeleton.families
        if box.is_end:
            ends = self._view.architecture.results.of_end(box) if box.form == "output" else []
            waiting = [
                (id, flow.into(root, id))
                for root in self._view.analysed.outline.roots
                for id in results_of(root)
                if id in ends
            ]
        else:
            waiting = [
                (id, flow.sent_by[op].get(id, "blocked")) for op in box.ops for id in run.ops[op].inputs
            ]
        sent, between, seen = dict[int, Flow](), set[int](), set(waiting)
        for id, arriving in waiting:
            tensor = run.tensors[id]
            makers = [self._inputs[id]] if id in self._inputs else [tensor.op, *tensor.writes]
            onward = [] if id in self._inputs else [(source, arriving) for source in tensor.sources]
            for op in (op for op in makers if op is not None):
                if op in shown or op >= len(run.ops):
                    sent[op] = strongest([arriving, sent.get(op, "blocked")])
                else:
                    between.add(op)
                    passed = {} if arriving == "blocked" else flow.sent_by[op]
                    onward += [(operand, passed.get(operand, "blocked")) for operand in run.ops[op].reads]
            waiting += set(onward) - seen
            seen.update(onward)
        self._walks[box] = sent, between
        return self._walks[box]

    def _weights_in(self, box: Component) -> Iterable[str]:
        """With those that its weights are made from, unless none of the gradient goes back to them.

        A teacher's are made from its student's.
        """
        ops = [self._run.ops[op] for op in box.ops]
        if any(map(self._flow.passes, ops)):
            return self._skeleton.weights_in(box.ops)
        return dict.fromkeys(self._run.tensors[id].label or "" for op in ops for id in op.reads)

    def diagram(self) -> FigureDiagram:
        return self._diagram_of(self._view.figure)

    def views(self) -> list[FigureDiagram]:
        return interactive_views(self._view.analysed, self._view.figure, self._diagram_of)

    def _diagram_of(self, figure: Figure) -> FigureDiagram:
        view, words, run = self._view, self._words, self._run
        diagram = view.diagram_of(figure, FIGURE_NAME, with_notes=False)
        diagram.title = f"{diagram.title}: {words.say('training.backward')}"
        components = {box.id: component for box, component in zip(diagram.boxes, figure.boxes)}
        for box, component in zip(diagram.boxes, figure.boxes):
            if not component.is_end:
                weights = [self._parameters[p] for p in self._weights_in(component) if p in self._parameters]
                if (norm := norm_of(weights)) is not None and box.kind != "join":
                    box.lines.append(TextLine(f"‖∂L/∂W‖ = {norm_text(norm)}", "note"))
                records = (each.tensor for each in weights if each.tensor is not None)
                _annotate(box, words, (run.ops[op] for op in component.ops), records)
        for arrow in diagram.arrows:
            source, (sent, between) = components[arrow.source], self._walk(components[arrow.target])
            arrow.flow = strongest(sent[op] for op in source.ops if op in sent)
            # A `detach` or an `item` has no box, and so the arrow that it cuts names it.
            cuts = (event for op in source.ops for event in self._unboxed.get(op, ()))
            own = [each for each in cuts if each.op in between or each.kind == arrow.style == "python"]
            if notes := words.box_notes(own, ()):
                arrow.lines = [TextLine(notes[0], "alarm")]
        _set_legend(diagram, words)
        return diagram
