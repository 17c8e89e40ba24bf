"""The figure as the HTML report has it: with links, and with a view for each frame that can open or close.

The report's scripts lay nothing out. They swap whole views, and so there is a limit to their number.
"""

from bisect import bisect_left
from collections.abc import Callable
from functools import cache

from shapetrace.analysis.architecture.components import Component, naming_call
from shapetrace.analysis.architecture.figure import Figure
from shapetrace.analysis.architecture.opening import toggled
from shapetrace.report.diagrams.diagram import all_frames
from shapetrace.report.diagrams.figure.parts import FigureBox, FigureDiagram, FigureFrame, Toggle
from shapetrace.report.views.addresses import address_of, page_address
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import printable

_MAX_VIEWS = 24
_MAX_DRAWN = 400  # boxes, in all views together
_FEW_BUTTONS = 4  # so few that every combination can have a view
_MAX_RANGES = 256


def _switches(figure: Figure) -> list[Component]:
    """What can open or close: modules before ideas, and the larger first. An idea seen before comes last."""
    found = [*(box for box in figure.boxes if box.children), *figure.frames]
    found.sort(key=lambda each: -len(each.first.ops))
    firsts = {each.first.idea.kind: each for each in reversed(found) if each.first.idea}.values()
    return sorted(found, key=lambda each: (each.first.idea is not None, each not in firsts))


def _views(default: Figure) -> tuple[list[Figure], list[dict[Component, int]]]:
    """The figures, and for each the view that each of its buttons leads to.

    Where there are too many combinations, a button starts from the default and not from the view shown.
    """
    architecture, figures, numbers = default.architecture, [default], {default.state: 0}
    buttons: list[dict[Component, int]] = []
    drawn, at_first = len(default.boxes), set(_switches(default))
    for figure in figures:
        buttons.append({})
        for component in _switches(figure):
            is_changed = (
                component in figure.state.chosen or component in default.state.opened - figure.state.opened
            )
            is_new = figure is default or component not in at_first or len(at_first) <= _FEW_BUTTONS
            if not (is_changed or (is_new and len(figures) < _MAX_VIEWS and drawn < _MAX_DRAWN)):
                if component in buttons[0]:
                    buttons[-1][component] = buttons[0][component]
                continue
            state = toggled(architecture, figure.state, component, default.state)
            if state not in numbers:
                numbers[state] = len(figures)
                figures.append(Figure(architecture, state))
                drawn += len(figures[-1].boxes)
            buttons[-1][component] = numbers[state]
    return figures, buttons


def _ranges(ops: list[int], shown: list[int]) -> str:
    """As "12-30 55-73". A range runs on over the ops that have no box."""
    ranges: list[list[int]] = []
    for op in sorted(ops):
        if ranges and shown[bisect_left(shown, op) - 1] == ranges[-1][1] - 1:
            ranges[-1][1] = op + 1
        else:
            ranges.append([op, op + 1])
    ranges = ranges if len(ranges) <= _MAX_RANGES else [[ranges[0][0], ranges[-1][1]]]
    return " ".join(f"{start}-{end}" for start, end in ranges)


def interactive_views(
    analysed: AnalysedRun, default: Figure, draw: Callable[[Figure], FigureDiagram]
) -> list[FigureDiagram]:
    run, architecture = analysed.run, default.architecture
    shown = list(architecture.skeleton.families)

    @cache
    def address(component: Component) -> str | None:
        call = naming_call(component.first)
        page = page_address(analysed, call) if call else None
        return page or address_of(analysed, run.ops[component.first.ops[0]])

    @cache
    def tooltip(component: Component) -> str:
        count = architecture.count_parameters(component)
        parts = [
            architecture.path_of(component),
            analysed.say("figure.parameters", count=count) if count else "",
        ]
        return printable(" · ".join(filter(None, parts)))

    def link(part: FigureBox | FigureFrame, component: Component, view: int | None, is_default: bool) -> None:
        part.tooltip, part.toggle = tooltip(component), None if view is None else Toggle(part.id, view)
        part.data = {"address": found} if (found := address(component)) else {}
        if is_default:
            part.data["ops"] = _ranges(component.ops, shown)

    diagrams = []
    for figure, buttons in zip(*_views(default)):
        diagram = draw(figure)
        parts: list[FigureBox | FigureFrame] = [*diagram.boxes, *all_frames(diagram.frames)]
        for part, component in zip(parts, [*figure.boxes, *figure.frames]):
            if not component.is_end:
                link(part, component, buttons.get(component), figure is default)
        diagrams.append(diagram)
    return diagrams
