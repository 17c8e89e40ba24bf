"""A diagram as SVG, drawn at the positions that Graphviz chose.

Colours are attributes, so that a file needs no style sheet; classes let the HTML report restyle it.
"""

import math
from collections.abc import Iterator
from html import escape
from typing import Any

import msgspec

from shapetrace.report import diagram as d
from shapetrace.report.diagram import Arrow, Box, Diagram, Frame, Line
from shapetrace.report.dot import run_graphviz, to_dot

_MARGIN = 12
_DASHES = {"shape": "2 3", "python": "6 4", "carried": "3 3", "stub": "2 3"}
_MARKS = {"added": "#1a8a43", "removed": "#d23b3b", "changed": "#c76a00"}
Point = tuple[float, float]


def _frames(frames: list[Frame]) -> Iterator[Frame]:
    for frame in frames:
        yield frame
        yield from _frames(frame.frames)


def _text(lines: list[Line], x: float, top: float) -> str:
    parts = []
    for line in lines:
        top += d.height_of(line)
        bold = ' font-weight="600"' if line.style == "title" else ""
        paint = (
            f'class="{line.style}" font-size="{d.FONT_SIZES[line.style]}" fill="{d.INKS[line.style]}"{bold}'
        )
        parts.append(f'<text x="{x:.0f}" y="{top - 4:.0f}" {paint}>{escape(line.text, False)}</text>')
    return "".join(parts)


def _stroke(style: str) -> str:
    dashes = f' stroke-dasharray="{_DASHES[style]}"' if style in _DASHES else ""
    return f'fill="none" stroke="{d.LINE_INK}" stroke-width="1.3"{dashes}'


class _Drawing:
    def __init__(self, diagram: Diagram) -> None:
        self.diagram = diagram
        layout = msgspec.json.decode(run_graphviz(to_dot(diagram, words=False), "json0"))
        self.placed: dict[str, Any] = {item["name"]: item for item in layout.get("objects", ())}
        self.placed |= {edge["id"]: edge for edge in layout.get("edges", ())}
        self.left, bottom, right, self.top = map(float, layout["bb"].split(","))
        self.width, self.height = right - self.left + 2 * _MARGIN, self.top - bottom + 2 * _MARGIN

    def point(self, text: str) -> Point:
        x, y = text.split(",")[-2:]
        return float(x) - self.left + _MARGIN, self.top - float(y) + _MARGIN

    def frame(self, frame: Frame) -> tuple[str, str]:
        """Its outline, and its label on a patch that hides any arrow passing behind."""
        placed = self.placed[f"cluster_{frame.id}"]
        x1, y1, x2, y2 = placed["bb"].split(",")
        (left, top), (right, bottom) = self.point(f"{x1},{y2}"), self.point(f"{x2},{y1}")
        line = Line(frame.label, "note")
        area = f'x="{left:.0f}" y="{top:.0f}" width="{right - left:.0f}" height="{bottom - top:.0f}"'
        patch = f'x="{left + 7:.0f}" y="{top + 4:.0f}" width="{d.width_of(line) + 6:.0f}" height="17"'
        return (
            f'<rect class="frame" {area} rx="8" fill="#f6f7f9" stroke="{d.LINE_INK}" stroke-dasharray="5 3"/>',
            f'<rect class="patch" {patch} fill="#f6f7f9"/>{_text([line], left + 10, top + 4)}',
        )

    def arrow(self, number: int, arrow: Arrow) -> tuple[str, str]:
        placed = self.placed[f"e{number}"]
        if "pos" not in placed:
            raise ValueError(f"Graphviz found no route for an arrow of {self.diagram.name}")
        words = placed["pos"].partition(";")[0].split()
        points = [self.point(word) for word in words if word[0] not in "se"]
        first, *rest = (f"{x:.0f} {y:.0f}" for x, y in points)
        drawn = f'<path class="arrow" d="M{first}C{" ".join(rest)}" {_stroke(arrow.style)}/>'
        if words[0].startswith("e"):
            (x, y), (tip_x, tip_y) = points[-1], self.point(words[0])
            scale = 3.2 / (math.hypot(tip_x - x, tip_y - y) or 1)
            dx, dy = (tip_y - y) * scale, (x - tip_x) * scale
            corners = f"{tip_x:.1f} {tip_y:.1f} {x + dx:.1f} {y + dy:.1f} {x - dx:.1f} {y - dy:.1f}"
            drawn += f'<path class="tip" d="M{corners}z" fill="{d.LINE_INK}"/>'
        if not arrow.lines or "lp" not in placed:
            return drawn, ""
        (x, y), (width, height) = self.point(placed["lp"]), d.text_size(arrow.lines)
        patch = f'x="{x - width / 2 - 1:.0f}" y="{y - height / 2:.0f}" width="{width + 2}" height="{height}"'
        cover = f'<rect class="cover" {patch} fill="{d.PAPER}" opacity=".8"/>'
        return drawn, cover + _text(arrow.lines, x - width / 2, y - height / 2)

    def box(self, box: Box) -> str:
        (x, y), (width, height) = self.point(self.placed[box.id]["pos"]), d.box_size(box)
        left, top = x - width / 2, y - height / 2
        fill, outline = d.KINDS[box.kind]
        edge = f'stroke="{_MARKS[box.mark]}" stroke-width="3.5"' if box.mark else f'stroke="{outline}"'
        edge += ' stroke-dasharray="4 3"' if box.kind == "stub" else ""
        radius = 13 if box.kind == "end" else 5
        drawn = f'<rect x="{left:.0f}" y="{top:.0f}" width="{width}" height="{height}" rx="{radius}" fill="{fill}" {edge}/>'
        if box.badge:
            place = f'x="{left + d.PAD_X:.0f}" y="{top + d.PAD_Y + d.height_of(box.lines[0]) - 4:.0f}"'
            drawn += f'<text class="badge" {place} font-size="13" font-weight="700" fill="{d.INKS["main"]}">{escape(box.badge)}</text>'
        drawn += _text(box.lines, left + d.PAD_X + d.badge_width(box), top + d.PAD_Y)
        targets = {"step": box.step, "group": box.group, "page": box.page}
        data = "".join(
            f' data-{name}="{escape(str(value))}"' for name, value in targets.items() if value is not None
        )
        return f'<g class="{f"box {box.kind} {box.mark}".strip()}"{data}>{drawn}</g>'

    def legend(self) -> str:
        """Below the drawing, which grows to make room."""
        entries = [(kind, Line(words, "note")) for kind, words in self.diagram.legend.items()]
        widths = [d.width_of(line) + 38 for _, line in entries]
        self.width = max(
            self.width, min(sum(widths), 480) + 2 * _MARGIN, max(widths, default=0) + 2 * _MARGIN
        )
        parts, x = [], self.width
        for (kind, line), width in zip(entries, widths):
            if x + width > self.width - _MARGIN + 1:
                x, self.height = _MARGIN, self.height + 20
            top = self.height - 22
            if kind in d.KINDS or kind in _MARKS:
                fill, outline = d.KINDS.get(kind) or (d.PAPER, _MARKS[kind])
                swatch = f'<rect x="{x:.0f}" y="{top + 2:.0f}" width="18" height="12" rx="3" fill="{fill}" stroke="{outline}"/>'
            else:
                swatch = f'<path class="arrow" d="M{x:.0f} {top + 8:.0f}h19" {_stroke(kind)}/>'
            parts.append(f'<g class="key {kind}">{swatch}{_text([line], x + 24, top)}</g>')
            x += width
        return "".join(parts)


def to_svg(diagram: Diagram) -> str:
    """It has no ids and no XML prolog, so any number of them can stand inline in one document."""
    drawing = _Drawing(diagram)
    frames = [drawing.frame(frame) for frame in _frames(diagram.frames)]
    arrows = [drawing.arrow(number, arrow) for number, arrow in enumerate(diagram.arrows)]
    layers = [part[layer] for layer in (0, 1) for part in frames + arrows] + [
        drawing.box(box) for box in diagram.boxes
    ]
    drawn_width = drawing.width
    legend = drawing.legend()
    width, height = math.ceil(drawing.width), math.ceil(drawing.height)
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" '
        f'font-family="{d.FONT}" role="group" aria-label="{escape(d.wrapped(diagram.title, columns=200)[0].text)}">'
        f'<rect class="paper" width="{width}" height="{height}" rx="8" fill="{d.PAPER}"/>'
        f'<g transform="translate({(drawing.width - drawn_width) / 2:.0f})">{"".join(layers)}</g>{legend}</svg>'
    )
