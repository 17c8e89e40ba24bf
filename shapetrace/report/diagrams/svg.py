"""A diagram as SVG.

Colours are attributes, so that a file needs no style sheet; classes let the HTML report restyle it.
"""

import math
from collections.abc import Callable
from html import escape

from shapetrace.report.diagrams import diagram as d
from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, Frame, TextLine
from shapetrace.report.diagrams.figure.parts import FigureDiagram
from shapetrace.report.diagrams.figure.svg import figure_svg
from shapetrace.report.diagrams.layout import MARGIN, LayoutJson, Point, Route, lay_out

_DASHES = {"shape": "2 3", "python": "6 4", "carried": "3 3", "frame": "6 4", **d.FLOW_DASHES}
_PAINTS = {
    style: f'font-size="{size}" fill="{d.INKS[style]}"' + ' font-weight="600"' * (style == "title")
    for style, size in d.FONT_SIZES.items()
}
_LEGEND_ROW = 20
_LEGEND_WIDTH = 480  # a narrow diagram grows this far, so that its legend takes few rows


def _area(left: float, top: float, width: float, height: float) -> str:
    return f'x="{left:.0f}" y="{top:.0f}" width="{width:.0f}" height="{height:.0f}"'


def _text(lines: list[TextLine], x: float, top: float) -> str:
    parts = []
    for line in lines:
        top += d.height_of(line)
        place, paint = f'x="{x:.0f}" y="{top - 4:.0f}"', _PAINTS[line.style]
        parts.append(f'<text class="{line.style}" {place} {paint}>{escape(line.text, False)}</text>')
    return "".join(parts)


def _covered_text(lines: list[TextLine], left: float, top: float) -> str:
    """On a patch that hides any line passing behind."""
    width, height = d.text_size(lines)
    cover = f'<rect class="cover" {_area(left - 1, top, width + 2, height)} fill="{d.PAPER}" opacity=".85"/>'
    return cover + _text(lines, left, top)


def _ink(style: str) -> str:
    return d.ARROW_INKS.get(style) or d.FLOW_INKS.get(style, d.LINE_INK)


def _stroke(style: str) -> str:
    dashes = f' stroke-dasharray="{_DASHES[style]}"' if style in _DASHES else ""
    return f'fill="none" stroke="{_ink(style)}" stroke-width="{0.5 if style == "stub" else 1.3}"{dashes}'


def _frame(frame: Frame, corners: tuple[Point, Point]) -> tuple[str, str]:
    """Its outline and its label."""
    (left, top), (right, bottom) = corners
    outline = f'<rect {_area(left, top, right - left, bottom - top)} rx="8" {_stroke("frame")}/>'
    return outline, _covered_text([TextLine(frame.label, "shape")], left + 10, top + 5)


def _arrow(arrow: Arrow, route: Route) -> tuple[str, str]:
    """Its line and its label."""
    first, *rest = (f"{x:.0f} {y:.0f}" for x, y in route.points)
    drawn = f'<path d="M{first}C{" ".join(rest)}" {_stroke(arrow.look)}/>'
    if route.tip:
        (x, y), (tip_x, tip_y) = route.points[-1], route.tip
        scale = 3.2 / (math.hypot(tip_x - x, tip_y - y) or 1)
        dx, dy = (tip_y - y) * scale, (x - tip_x) * scale
        corners = f"{tip_x:.1f} {tip_y:.1f} {x + dx:.1f} {y + dy:.1f} {x - dx:.1f} {y - dy:.1f}"
        drawn += f'<path d="M{corners}z" fill="{_ink(arrow.look)}"/>'
    if not arrow.lines or route.label is None:
        return drawn, ""
    (x, y), (width, height) = route.label, d.text_size(arrow.lines)
    return drawn, _covered_text(arrow.lines, x - width / 2, y - height / 2)


def _box(box: Box, centre: Point) -> str:
    width, height = d.box_size(box)
    left, top = centre[0] - width / 2, centre[1] - height / 2
    fill, outline = d.KINDS[box.kind]
    edge = f'stroke="{d.MARKS[box.mark]}" stroke-width="3.5"' if box.mark else f'stroke="{outline}"'
    edge += ' stroke-dasharray="4 3"' if box.kind == "stub" else ""
    radius = 13 if box.kind == "end" else 5
    drawn = f'<rect {_area(left, top, width, height)} rx="{radius}" fill="{fill}" {edge}/>'
    if box.badge:
        place = f'x="{left + d.PAD_X:.0f}" y="{top + d.PAD_Y + d.height_of(box.lines[0]) - 4:.0f}"'
        paint = f'font-size="13" font-weight="700" fill="{d.INKS["main"]}"'
        drawn += f"<text {place} {paint}>{escape(box.badge)}</text>"
    drawn += _text(box.lines, left + d.PAD_X + d.badge_width(box), top + d.PAD_Y)
    drawn += _text(box.aside, left + width + d.PAD_X, top + d.PAD_Y)
    steps = " ".join(map(str, box.steps)) or None
    targets = {"step": box.step, "steps": steps, "group": box.group, "page": box.page}
    data = "".join(f' data-{name}="{escape(str(to))}"' for name, to in targets.items() if to is not None)
    return f'<g class="{f"box {box.kind} {box.mark}".strip()}"{data}>{drawn}</g>'


def _legend(entries: dict[str, str], width: float, height: float) -> tuple[str, float, float]:
    """It goes below a drawing of the given size. Returns it with the size of both together."""
    lines = [TextLine(words, "note") for words in entries.values()]
    needs = [d.width_of(line) + 38 for line in lines]
    width = max(width, max([min(sum(needs), _LEGEND_WIDTH), *needs]) + 2 * MARGIN)
    parts, x = [], width
    for kind, line, need in zip(entries, lines, needs):
        if x + need > width - MARGIN + 1:
            x, height = MARGIN, height + _LEGEND_ROW
        top = height - _LEGEND_ROW - 2
        if kind in d.KINDS or kind in d.MARKS:
            fill, outline = d.KINDS.get(kind) or (d.PAPER, d.MARKS[kind])
            swatch = f'<rect {_area(x, top + 2, 18, 12)} rx="3" fill="{fill}" stroke="{outline}"/>'
        else:
            swatch = f'<path d="M{x:.0f} {top + 8:.0f}h19" {_stroke(kind)}/>'
        parts.append(f'<g class="key {kind}">{swatch}{_text([line], x + 24, top)}</g>')
        x += need
    return "".join(parts), width, height


def to_svg(diagram: Diagram, known: LayoutJson | None = None) -> str:
    """It has no ids and no XML prolog, so any number of them can stand inline in one document."""
    if isinstance(diagram, FigureDiagram):
        return figure_svg(diagram)
    layout = lay_out(diagram, known)
    parts = [_frame(frame, layout.frames[frame.id]) for frame in d.all_frames(diagram.frames)]
    parts += map(_arrow, diagram.arrows, layout.routes)
    layers = [lines for lines, _ in parts] + [label for _, label in parts]
    layers += [_box(box, layout.centres[box.id]) for box in diagram.boxes]
    legend, *size = _legend(diagram.legend, layout.width, layout.height)
    width, height = map(math.ceil, size)
    title = escape(d.wrapped(diagram.title, columns=200)[0].text)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="{d.FONT}" role="group" aria-label="{title}">'
        f'<rect class="paper" width="{width}" height="{height}" rx="8" fill="{d.PAPER}"/>'
        f'<g transform="translate({(width - layout.width) / 2:.0f})">{"".join(layers)}</g>{legend}</svg>'
    )


def svg_by_name() -> Callable[[Diagram], str]:
    """`to_svg` for one report, in which a diagram is laid out once however many formats show it."""
    drawn: dict[str, str] = {}
    known: LayoutJson = {}

    def svg(diagram: Diagram) -> str:
        if diagram.name not in drawn:
            drawn[diagram.name] = to_svg(diagram, known)
        return drawn[diagram.name]

    return svg
