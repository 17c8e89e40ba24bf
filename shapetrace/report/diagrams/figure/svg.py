"""The figure as SVG. Colours are attributes, and classes let the HTML report restyle it."""

import math
from collections import Counter
from html import escape

from shapetrace.report.diagrams import diagram as d
from shapetrace.report.diagrams.figure import parts
from shapetrace.report.diagrams.figure.geometry import HEADING_HEIGHT, Area, Geometry, part_way
from shapetrace.report.diagrams.figure.legend import LEGEND_TEXT, legend_areas
from shapetrace.report.diagrams.figure.parts import FigureArrow, FigureBox, FigureDiagram, FigureFrame, Toggle
from shapetrace.report.diagrams.layout import Point

ARROW_INK, FRAME_FILL, FRAME_INK = "#4a5463", "#8794a8", "#aab3c0"
_BEND, _TIP = 7, 7
_NOTE = f'class="note" font-size="{parts.NOTE_SIZE}" fill="{d.INKS["note"]}"'
_AXES = f'class="axes" font-size="{parts.NOTE_SIZE}" fill="{d.INKS["axes"]}"'
_ALARM = f'class="alarm" font-size="{parts.NOTE_SIZE}" fill="{d.INKS["alarm"]}"'
_SIGN_PEN = f'fill="none" stroke="{ARROW_INK}" stroke-width="1.5"'
_LINE_PAINTS = {"title": "", "note": f"{_NOTE} ", "axes": f"{_AXES} ", "alarm": f"{_ALARM} "}
_SIGNS: dict[str, list[list[Point]]] = {
    "+": [[(-5, 0), (5, 0)], [(0, -5), (0, 5)]],
    "−": [[(-5, 0), (5, 0)]],
    "×": [[(-4, -4), (4, 4)], [(4, -4), (-4, 4)]],
    "‖": [[(-2, -5), (-2, 5)], [(2, -5), (2, 5)]],
}
_SQUARE: list[Point] = [(-2, -2), (2, -2), (2, 2), (-2, 2), (-2, -2)]
_DIAMOND: list[Point] = [(0, -3), (3, 0), (0, 3), (-3, 0), (0, -3)]
# They tell the kinds of boxes apart where colour does not, as in grey print: strokes, and whether filled.
_EMBLEMS: dict[str, tuple[list[list[Point]], bool]] = {
    "layer": ([_SQUARE], True),
    "module": ([_SQUARE], False),
    "attention": ([_DIAMOND], True),
    "embedding": ([_DIAMOND], False),
    "feed_forward": ([[(-3, 2), (3, 2), (0, -3), (-3, 2)]], True),
    "gate": ([[(-3, -2), (3, 2), (3, -2), (-3, 2), (-3, -2)]], False),
    "norm": ([[(-3, 3), (-1, -3)], [(1, 3), (3, -3)]], False),
    "signal": ([[(-3, 2), (-1, -2), (1, 2), (3, -2)]], False),
    "resampling": ([[(-3, -2), (3, -2)], [(-1.5, 1), (1.5, 1)]], False),
}
_OPEN: list[Point] = [(-4, -2), (0, 2), (4, -2)]
_SHUT: list[Point] = [(-2, -4), (2, 0), (-2, 4)]


def _strokes(strokes: list[list[Point]], x: float = 0, y: float = 0) -> str:
    """A path's data, for lines through these points around (x, y)."""
    x, y = round(x), round(y)
    return "".join(["M" + "L".join([f"{x + dx:g} {y + dy:g}" for dx, dy in points]) for points in strokes])


def _rect(area: Area, paint: str) -> str:
    left, top, width, height = map(round, area)
    return f'<rect x="{left}" y="{top}" width="{width}" height="{height}" {paint}/>'


def _text(text: str, x: float, y: float, paint: str, more: str = "") -> str:
    if not text.strip() and not more:
        return ""
    return f'<text x="{x:.0f}" y="{y:.0f}" {paint}>{escape(text, False)}{more}</text>'


def _group(classes: str, data: dict[str, str], tooltip: str, drawn: str) -> str:
    attributes = "".join([f' data-{name}="{escape(value)}"' for name, value in data.items()])
    title = f"<title>{escape(tooltip, False)}</title>" if tooltip else ""
    return f'<g class="{classes.strip()}"{attributes}>{title}{drawn}</g>'


def _sign(sign: str, x: float, y: float, radius: float, edge: str) -> str:
    circle = f'<circle cx="{x:.0f}" cy="{y:.0f}" r="{radius}" fill="{d.PAPER}" {edge}/>'
    return f'{circle}<path class="sign" d="{_strokes(_SIGNS[sign], x, y)}" {_SIGN_PEN}/>'


def _emblem(kind: str, x: float, y: float) -> str:
    if kind not in _EMBLEMS:
        return ""
    (strokes, is_filled), ink = _EMBLEMS[kind], d.KINDS[kind][1]
    paint = f'fill="{ink if is_filled else "none"}" stroke="{ink}"'
    return f'<path class="emblem" d="{_strokes(strokes, x, y)}" {paint}/>'


def _toggle(toggle: Toggle | None, name: str, is_open: bool, x: float, y: float) -> str:
    if toggle is None:
        return ""
    state = f'aria-expanded="{str(is_open).lower()}" aria-label="{escape(name)}"'
    return (
        f'<g class="toggle" data-frame="{toggle.frame}" data-view="{toggle.view}" {state}>'
        + _rect(Area(x - 12, y - 12, 24, 24), 'fill="none" pointer-events="all"')
        + f'<path d="{_strokes([_OPEN if is_open else _SHUT], x, y)}" fill="none" '
        f'stroke="{d.INKS["note"]}" stroke-width="1.6"/></g>'
    )


def _edge(mark: str, ink: str, is_dashed: bool = False) -> str:
    edge = f'stroke="{d.MARKS[mark]}" stroke-width="3"' if mark else f'stroke="{ink}" stroke-width="1.2"'
    return edge + ' stroke-dasharray="4 3"' * is_dashed


def _box(box: FigureBox, area: Area) -> str:
    (x, y), (fill, ink) = area.centre, d.KINDS[box.kind]
    edge, classes = _edge(box.mark, ink, box.is_partial), f"box {box.kind} {box.mark}"
    if box.kind == "join":
        return _group(classes, box.data, box.tooltip, _sign(box.lines[0].text, x, y, parts.SIGN_RADIUS, edge))
    paint = f'rx="{14 if box.kind == "end" else 6}" fill="{fill}" {edge}'
    badge = f'<tspan dx="7" font-weight="700">{escape(box.badge)}</tspan>' if box.badge else ""
    drawn, baseline = _rect(area, paint) + _emblem(box.kind, area.right - 8, area.top + 8), area.top + 3
    for line in box.lines:
        baseline += parts.line_height(line)
        drawn += _text(line.text, x, baseline, f'{_LINE_PAINTS[line.style]}text-anchor="middle"', badge)
        badge = ""
    button = _toggle(box.toggle, box.lines[0].text, False, area.left + 13, area.top + 14)
    return _group(classes, box.data, box.tooltip, drawn) + button


def _frame(frame: FigureFrame, area: Area) -> str:
    x, y = area.left + (parts.SIGN_ROOM if frame.toggle else 10), area.top + HEADING_HEIGHT - 6
    heading = _text(frame.label, x, y, f'{_NOTE} font-weight="700"')
    if frame.note:
        heading += _text(
            frame.note, area.right - 10 - parts.badge_width(frame.badge), y, f'{_NOTE} text-anchor="end"'
        )
    if frame.badge:
        heading += _text(frame.badge, area.right - 10, y + 1, 'font-weight="700" text-anchor="end"')
    outline = _rect(area, f'rx="10" fill="{FRAME_FILL}" fill-opacity=".07" {_edge(frame.mark, FRAME_INK)}')
    button = _toggle(frame.toggle, frame.label, True, area.left + 12, y - 4)
    return _group("frame", frame.data, frame.tooltip, outline + heading) + button


def _towards(start: Point, end: Point, distance: float) -> Point:
    return part_way(start, end, distance / (math.dist(start, end) or 1))


def _rounded_bends(route: list[Point]) -> tuple[list[tuple[Point, Point, Point]], Point]:
    """The start, corner and end of each rounded bend, and where the line ends and its arrowhead begins."""
    points = [*route[:-1], _towards(route[-1], route[-2], _TIP)]
    bends = []
    for before, corner, after in zip(points, points[1:], points[2:]):
        radius = min(_BEND, math.dist(before, corner) / 2, math.dist(corner, after) / 2)
        bends.append((_towards(corner, before, radius), corner, _towards(corner, after, radius)))
    return bends, points[-1]


def _ink(style: str) -> str:
    return d.ARROW_INKS.get(style) or d.FLOW_INKS.get(style, ARROW_INK)


def _stroke(style: str) -> str:
    dashes = "5 4" if style in d.ARROW_INKS else d.FLOW_DASHES.get(style)
    pen = f'fill="none" stroke="{_ink(style)}" stroke-width="1.3"'
    return f'{pen} stroke-dasharray="{dashes}"' if dashes else pen


def _arrow(arrow: FigureArrow, route: list[Point], label: Area | None, has_own_tip: bool) -> str:
    route = route[::-1] if arrow.flow else route
    bends, (x, y) = _rounded_bends(route)
    if arrow.flow == "blocked":
        x, y = route[-1]
    path = "M{:.0f} {:.0f}".format(*route[0])
    for start, corner, end in bends:
        path += "L{:.0f} {:.0f}Q{:.0f} {:.0f} {:.0f} {:.0f}".format(*start, *corner, *end)
    dx, dy = round(route[-1][0] - x), round(route[-1][1] - y)
    tip = _strokes([[(dx, dy), (dy / 2, -dx / 2), (-dy / 2, dx / 2)]], x, y) + "z"
    drawn = f'<path class="line" d="{path}L{x:.0f} {y:.0f}" {_stroke(arrow.look)}/>'
    drawn += f'<path class="tip" d="{tip}" fill="{_ink(arrow.look)}"/>'
    if arrow.is_subtracted and has_own_tip and not arrow.flow:
        beside = (x - dx, y - 6) if dx else (x - 9, y - 6)
        drawn += f'<path class="sign" d="{_strokes([[(-4, 0), (4, 0)]], *beside)}" {_SIGN_PEN}/>'
    if label:
        paint = f'{_LINE_PAINTS[arrow.lines[0].style]}font-style="italic"'
        drawn += _text(arrow.lines[0].text, label.left, label.bottom - 2, paint)
    return _group(f"arrow {arrow.look}", {"axes": arrow.axes} if arrow.axes else {}, "", drawn)


def _key(kind: str, words: str, area: Area) -> str:
    x, y = area.left, area.centre[1]
    if kind in _SIGNS:
        swatch = _sign(kind, x + 9, y, 8, _edge("", ARROW_INK))
    elif kind in d.KINDS or kind in d.MARKS:
        fill, ink = d.KINDS.get(kind) or (d.PAPER, d.MARKS[kind])
        swatch = _rect(Area(x, y - 6, 18, 12), f'rx="3" fill="{fill}" stroke="{ink}"')
        swatch += _emblem(kind, x + 9, y)
    elif kind == "partial":
        swatch = _rect(
            Area(x, y - 6, 18, 12), f'rx="3" fill="{d.PAPER}" {_edge("", FRAME_FILL, is_dashed=True)}'
        )
    else:
        swatch = f'<path class="line" d="{_strokes([[(0, 0), (18, 0)]], x, y)}" {_stroke(kind)}/>'
    swatch += _text(words, x + LEGEND_TEXT, y + 4, _NOTE)
    return _group(f"key {'join' if kind in _SIGNS else kind}", {}, "", swatch)


def figure_svg(diagram: FigureDiagram) -> str:
    geometry = Geometry(diagram)
    layers = [_frame(frame, geometry.frames[frame.id]) for frame in d.all_frames(diagram.frames)]
    tips = Counter(route[-1] for route in geometry.routes)
    for place, (arrow, route) in enumerate(zip(diagram.arrows, geometry.routes)):
        layers.append(_arrow(arrow, route, geometry.labels.get(place), tips[route[-1]] == 1))
    for box in diagram.boxes:
        layers.append(_box(box, geometry.boxes[box.id]))
        if area := geometry.shapes.get(box.id):
            layers.append(_text(box.shape, area.left, area.bottom - 4, _AXES))
    keys, page = legend_areas(diagram.legend, geometry.width, geometry.height)
    legend = "".join(_key(kind, diagram.legend[kind], area) for kind, area in keys.items())
    width, height = math.ceil(page.width), math.ceil(page.height)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" class="figure" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{parts.FONT}" font-size="{parts.TITLE_SIZE}" '
        f'fill="{d.INKS["main"]}" role="group" aria-label="{escape(diagram.title)}">'
        f'<rect class="paper" width="{width}" height="{height}" rx="8" fill="{d.PAPER}"/>'
        f'<g transform="translate({(width - geometry.width) // 2 + 0.5} .5)">{"".join(layers)}</g>'
        f'<g class="legend">{legend}</g></svg>'
    )
