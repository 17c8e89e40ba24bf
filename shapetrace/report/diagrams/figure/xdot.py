"""The figure's SVG as DOT with every position fixed, so that Graphviz paints the same picture as a PNG.

Lines become the graph's background. Text becomes nodes, because text in a background crashes Graphviz 14.
"""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring

from shapetrace.report.diagrams.figure.geometry import part_way
from shapetrace.report.diagrams.layout import Point

Paint = dict[str, str]

_FONTS = "Arial,Liberation Sans,Helvetica,sans-serif,"
_TEXT_SCALE = 0.95  # leaves room for a wider font, where none of those is installed
_ROUND = 0.448  # a quarter circle's control points lie this share of its radius from the corner


def _string(text: str) -> str:
    return f"{len(text.encode())} -{text}"


def _rounded(left: float, top: float, width: float, height: float, radius: float) -> list[Point]:
    """A rectangle as Bézier segments."""
    corners = [(left, top), (left + width, top), (left + width, top + height), (left, top + height)]
    points: list[Point] = []
    for place, corner in enumerate(corners):
        lengths = (height, width) if place % 2 == 0 else (width, height)
        start = part_way(corner, corners[place - 1], radius / lengths[0])
        end = part_way(corner, corners[(place + 1) % 4], radius / lengths[1])
        points += [points[-1], start, start] if points else [start]
        points += part_way(corner, start, _ROUND), part_way(corner, end, _ROUND), end
    return [*points, points[-1], points[0], points[0]]


def _curves(path: str) -> list[list[Point]]:
    """A path of the commands M, L and Q as Bézier segments."""
    curves: list[list[Point]] = []
    for command, text in re.findall(r"([MLQ])([^MLQz]+)", path):
        numbers = [float(number) for number in text.split()]
        first, last = (numbers[0], numbers[1]), (numbers[-2], numbers[-1])
        if command == "M":
            curves.append([first])
        else:
            curves[-1] += part_way(curves[-1][-1], first, 2 / 3), part_way(last, first, 2 / 3), last
    return curves


def _drawn(element: Element, inherited: Paint, shift: float) -> Iterator[tuple[Element, Paint, float]]:
    """Each element with its attributes, inherited ones too, and how far it is moved to the right."""
    paint = inherited | element.attrib
    yield element, paint, shift
    if moved := re.match(r"translate\((\S+)", element.get("transform", "")):
        shift += float(moved[1])
    for child in element:
        yield from _drawn(child, {name: paint[name] for name in ("fill", "font-size")}, shift)


def _outlines(tag: str, paint: Paint) -> list[list[Point]]:
    if tag == "rect":
        return [_rounded(*(float(paint[name]) for name in ("x", "y", "width", "height", "rx")))]
    if tag == "circle":
        x, y, radius = (float(paint[name]) for name in ("cx", "cy", "r"))
        return [_rounded(x - radius, y - radius, 2 * radius, 2 * radius, radius)]
    return _curves(paint["d"]) if tag == "path" else []


def _operations(points: list[Point], paint: Paint) -> str:
    """The xdot operations that draw one curve."""
    fill = f"{paint['fill']}{round(float(paint.get('fill-opacity', 1)) * 255):02x}"
    styles = (
        "dashed" if "stroke-dasharray" in paint else "solid",
        f"setlinewidth({paint.get('stroke-width', 1)})",
    )
    pen = " ".join(f"S {_string(style)}" for style in styles) + f" c {_string(paint.get('stroke', fill))}"
    curve = "B" if paint["fill"] == "none" else f"C {_string(fill)} b"
    return f"{pen} {curve} {len(points)} " + " ".join(f"{x:.1f} {y:.1f}" for x, y in points)


def _text_node(text: str, paint: Paint, x: float, baseline: float, page_width: float) -> str:
    """Text is centred in a node or set against its side, so a node may reach to the page's edge."""
    sides = {"start": (x, page_width, r"\l"), "middle": (x - 1, x + 1, ""), "end": (0, x, r"\r")}
    left, right, alignment = sides[paint.get("text-anchor", "start")]
    size, font = _TEXT_SCALE * float(paint["font-size"]), _FONTS + " Bold" * ("font-weight" in paint)
    label = text.replace("&", "&amp;").replace("\\", "\\\\").replace('"', '\\"') + alignment
    place = f'pos="{(left + right) / 2:.1f},{baseline + 0.33 * size:.1f}" width={(right - left) / 72:.3f}'
    return f'[{place} fontname="{font}" fontsize={size} fontcolor="{paint["fill"]}" label="{label}"]'


def pinned_dot(svg: str) -> str:
    root = fromstring(svg)
    width, height = (float(root.attrib[name]) for name in ("width", "height"))
    background = []
    nodes = [f'[pos="{width / 2},{height / 2}" width={width / 72} height={height / 72} label=" "]']
    for element, paint, shift in _drawn(root, {}, 0):
        tag = element.tag.rpartition("}")[2]
        # A label with an empty line in it crashes Graphviz 14 too.
        if tag == "text" and (text := " ".join(" ".join(element.itertext()).split())):
            x, y = float(paint["x"]) + shift, height - float(paint["y"])
            nodes.append(_text_node(text, paint, x, y, width))
        for points in _outlines(tag, {"x": "0", "y": "0"} | paint):
            background.append(_operations([(x + shift, height - y) for x, y in points], paint))
    drawing = " + ".join(f'"{operations} "' for operations in background)
    lines = [f"t{number} {node}" for number, node in enumerate(nodes)]
    defaults = "node [shape=plaintext fixedsize=shape margin=0 height=0.1]"
    return "\n".join(["digraph {", f"graph [pad=0 _background={drawing}]", defaults, *lines, "}"])
