"""Where a diagram's boxes, arrows and frames go, in pixels from the top left."""

from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from shapetrace.report.diagrams import diagram as d
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.dot import run_graphviz, to_dot

MARGIN = 12
FITTING_WIDTH = 1030  # what a 1280 px window shows with no text under 11 px
_MANY_ARROWS = 48  # with more, parallel paths seldom fit side by side
_INDENT, _ROW_GAP, _TIP = 30, 7, 7

Point = tuple[float, float]
LayoutJson = dict[str, Any]
"""Graphviz's answer for each DOT text. Diagrams that differ only in their words share one."""


class Route(Struct):
    """The curve of one arrow, with the places of its tip and label."""

    points: list[Point]  # a start, then three for each Bézier segment
    tip: Point | None = None
    label: Point | None = None  # its centre


class Layout(Struct):
    """The size of one diagram and the position of each of its parts, for the SVG printer."""

    width: float
    height: float
    centres: dict[str, Point] = {}
    routes: list[Route] = []  # one for each arrow
    frames: dict[str, tuple[Point, Point]] = {}  # top left and bottom right


def _by_graphviz(diagram: Diagram, known: LayoutJson) -> Layout:
    dot = to_dot(diagram, words=False)
    if dot not in known:
        known[dot] = msgspec.json.decode(run_graphviz(dot, "json0"))
    drawn = known[dot]
    left, bottom, right, top = map(float, drawn["bb"].split(","))

    def point(text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x) - left + MARGIN, top - float(y) + MARGIN

    layout = Layout(right - left + 2 * MARGIN, top - bottom + 2 * MARGIN)
    for item in drawn.get("objects", ()):
        if "pos" in item:
            layout.centres[item["name"]] = point(item["pos"])
        else:
            x1, y1, x2, y2 = item["bb"].split(",")
            layout.frames[item["name"].removeprefix("cluster_")] = point(f"{x1},{y2}"), point(f"{x2},{y1}")
    edges = {edge["id"]: edge for edge in drawn.get("edges", ())}
    for number, arrow in enumerate(diagram.arrows):
        edge = edges[f"e{number}"]
        # Graphviz now and then gives up on a route; the arrow is a fact, and so it goes straight.
        start, end = layout.centres[arrow.source], layout.centres[arrow.target]
        route = Route([start, start, end, end])
        if words := edge.get("pos", "").partition(";")[0].split():
            route.points = [point(word) for word in words if word[0] not in "se"]
            route.tip = point(words[0]) if words[0][0] in "se" else None
            if words[0][0] == "s":
                route.points.reverse()
        route.label = point(edge["lp"]) if "lp" in edge else None
        layout.routes.append(route)
    return layout


def _least_width(diagram: Diagram) -> float:
    """Before the arrows are routed, which takes half of the time and can only widen it."""
    dot = to_dot(diagram, words=False).replace("graph [", "graph [splines=none ", 1)
    left, _, right, _ = map(float, msgspec.json.decode(run_graphviz(dot, "json0"))["bb"].split(","))
    return right - left + 2 * MARGIN


def _as_outline(diagram: Diagram) -> Layout:
    """A tree with a row for each box, which stays narrow however many leaves it has."""
    layout = Layout(0, MARGIN)
    parents = {arrow.target: arrow.source for arrow in diagram.arrows}
    lefts: dict[str, float] = {}
    for box in diagram.boxes:
        width, height = d.box_size(box)
        lefts[box.id] = lefts[parents[box.id]] + _INDENT if box.id in parents else MARGIN
        layout.centres[box.id] = lefts[box.id] + width / 2, layout.height + height / 2
        layout.width = max(layout.width, lefts[box.id] + width + d.text_size(box.aside)[0] + 2 * MARGIN)
        layout.height += height + _ROW_GAP
    layout.height += MARGIN - _ROW_GAP
    for arrow in diagram.arrows:
        x, y = lefts[arrow.source] + MARGIN, layout.centres[arrow.target][1]
        start, corner, end = (x, layout.centres[arrow.source][1]), (x, y), (lefts[arrow.target] - _TIP, y)
        layout.routes.append(Route([start, start, corner, corner, corner, end, end], (end[0] + _TIP, y)))
    return layout


def lay_out(diagram: Diagram, known: LayoutJson | None = None) -> Layout:
    """Parallel paths stand side by side if that fits a page, and otherwise below one another."""
    if diagram.is_outline:
        return _as_outline(diagram)
    known = {} if known is None else known
    if diagram.narrower and len(diagram.arrows) > _MANY_ARROWS and _least_width(diagram) > FITTING_WIDTH:
        first = _by_graphviz(replace(diagram, order=diagram.narrower[0], narrower=[]), known)
        if first.width <= FITTING_WIDTH:
            return first
    best = _by_graphviz(diagram, known)
    for order in diagram.narrower:
        if best.width > FITTING_WIDTH:
            other = _by_graphviz(replace(diagram, order=order, narrower=[]), known)
            # A little scrolling is better than losing the parallel paths for little gain.
            best = other if other.width <= max(FITTING_WIDTH, 0.88 * best.width) else best
    return best
