"""A diagram apart from any format, and the size of its text.

Text is measured here, as a monospaced font, and never by Graphviz. The layout is therefore the same on every
machine, and Chinese labels fit their boxes whether or not a Chinese font is installed.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, Self, TypeVar

from msgspec import Struct

from shapetrace.report.views.labels import printable

if TYPE_CHECKING:
    from shapetrace.analysis.training.flow import Flow

LineStyle = Literal["main", "title", "note", "shape", "axes", "alarm"]
ArrowStyle = Literal["values", "shape", "python", "carried", "stub"]

FONT = "ui-monospace, SFMono-Regular, Menlo, Consolas, 'DejaVu Sans Mono', 'Liberation Mono', monospace"
FONT_SIZES: dict[LineStyle, int] = {"main": 13, "title": 14, "note": 12, "shape": 12, "axes": 12, "alarm": 12}
INKS: dict[LineStyle, str] = {
    "main": "#1c2330",
    "title": "#1c2330",
    "note": "#525c6b",
    "shape": "#1c2330",
    "axes": "#1f5fbf",
    "alarm": "#c62f2f",
}
LINE_INK, PAPER = "#7a8594", "#ffffff"
ARROW_INKS = {"python": "#c2479b", "carried": "#d17d14"}
FLOW_INKS = {"gradient": "#a162f0", "zero": "#a162f0", "not_finite": "#d23b3b", "blocked": "#8d96a3"}
FLOW_DASHES = {"zero": "2 3", "blocked": "6 4"}
PAD_X, PAD_Y = 10, 5

KINDS = {
    "call": ("#e9e3fb", "#7a5cd6"),
    "weights": ("#fde8cf", "#d17d14"),
    "compute": ("#d9f2e0", "#2f9457"),
    "reshape": ("#ddebfb", "#3b7fd0"),
    "other": ("#eceef1", "#7a8594"),
    "failed": ("#fddede", "#d23b3b"),
    "end": ("#ffffff", "#525c6b"),
    "stub": ("#f7f8f9", "#a5adb8"),
    "idle": ("#ffffff", "#c3c9d2"),
    "embedding": ("#fbe3e8", "#cf7489"),
    "attention": ("#fde3c3", "#d68a2e"),
    "feed_forward": ("#d3eafa", "#4b94c9"),
    "layer": ("#e4e2f8", "#8079cc"),
    "norm": ("#f8f5cf", "#b3a93f"),
    "signal": ("#d0f0ea", "#3c9e8d"),
    "resampling": ("#dff1d6", "#6aa44f"),
    "gate": ("#f3dff5", "#b06fb8"),
    "formula": ("#f6f7f9", "#9aa3b0"),
    "module": ("#e3e8ef", "#66748a"),
    "join": ("#ffffff", "#4a5463"),
}
"""Fill and outline of each kind of box. Those from "embedding" on are the figure's."""

MARKS = {"added": "#1a8a43", "removed": "#d23b3b", "changed": "#c76a00", "stop": "#d23b3b"}
MARK_SIGNS = {"added": "+", "removed": "−", "changed": "Δ"}

_WORDS = re.compile(r"(?:[^\s\u2e80-\uffef]+|.)[，。：、）]?\s*")


class TextLine(Struct, frozen=True, gc=False):
    """One line of text in a box or on an arrow."""

    text: str
    style: LineStyle = "main"


class Box(Struct):
    """One node of a diagram: a step, a group, a call, an input or a result."""

    id: str  # synthetic, so that no format reads it as syntax
    kind: str
    lines: list[TextLine]
    badge: str = ""  # the number before its first line
    step: int | None = None  # the first step of its page that it stands for
    group: int | None = None  # or the group
    page: str | None = None  # the page that it leads to
    aside: list[TextLine] = []  # in an outline, to its right
    mark: str = ""  # in a comparison "added", "removed" or "changed"; in the backward pass "stop"
    steps: tuple[int, ...] = ()  # all of them, since a statement may have several


class Arrow(Struct):
    """One edge of a diagram, between two boxes given by id."""

    source: str
    target: str
    lines: list[TextLine] = []
    style: ArrowStyle = "values"
    flow: "Flow | None" = None  # in the backward pass; the tip is then at the source, unless it is blocked

    @property
    def look(self) -> str:
        return self.flow or self.style


class Frame(Struct):
    """A labelled outline around some boxes, such as the body of a loop."""

    id: str
    label: str
    boxes: list[str]
    frames: list[Self]


_AnyFrame = TypeVar("_AnyFrame", bound=Frame)


class Diagram(Struct):
    """Boxes, arrows and frames with no positions yet. The SVG, DOT and Mermaid printers all read it."""

    name: str  # its file's stem
    title: str
    boxes: list[Box] = []
    arrows: list[Arrow] = []
    frames: list[Frame] = []
    legend: dict[str, str] = {}  # a kind of box or style of arrow → its meaning
    order: list[tuple[str, str]] = []  # pairs of boxes, the first above the second
    narrower: list[list[tuple[str, str]]] = []  # orders to try if it is too wide
    is_outline: bool = False  # a tree, with its boxes in reading order

    def plain(self) -> "Diagram":
        """In the terms that DOT and Mermaid have."""
        return self


def all_frames(frames: Iterable[_AnyFrame]) -> Iterator[_AnyFrame]:
    """Each before those inside it."""
    for frame in frames:
        yield frame
        yield from all_frames(frame.frames)


def is_wide(character: str) -> bool:
    return unicodedata.east_asian_width(character) in "WF"


def _columns(text: str) -> float:
    if text.isascii():
        return len(text)
    return sum(1.67 if is_wide(character) else 1 if character < "\u2000" else 1.3 for character in text)


@lru_cache(maxsize=4096)
def width_of(line: TextLine) -> float:
    return _columns(line.text) * FONT_SIZES[line.style] * 0.605


def height_of(line: TextLine) -> int:
    return FONT_SIZES[line.style] + 4


def text_size(lines: list[TextLine]) -> tuple[int, int]:
    width, height = 0.0, 0
    for line in lines:
        if (own := width_of(line)) > width:
            width = own
        height += height_of(line)
    return int(width) + 1, height


def badge_width(box: Box) -> int:
    return int(width_of(TextLine(box.badge, "shape"))) + 16 if box.badge else 0


def box_size(box: Box) -> tuple[int, int]:
    width, height = text_size(box.lines)
    return width + badge_width(box) + 2 * PAD_X, height + 2 * PAD_Y


def _pieces(word: str, columns: int) -> list[str]:
    """A word that is too long for one line, split at its brackets, dots and underscores, or else anywhere."""
    if _columns(word.rstrip()) <= columns:
        return [word]
    return re.findall(rf"[^(\[._]{{1,{columns // 2}}}[(\[._]*|.", word)


def wrapped(text: str, style: LineStyle = "main", columns: int = 40, most: int = 3) -> list[TextLine]:
    """Break after spaces or Chinese characters, and cut what does not fit in `most` lines."""
    text = printable(text)
    if _columns(text) <= columns:
        return [TextLine(text, style)]
    lines = [""]
    for word in _WORDS.findall(text[: 2 * columns * most]):
        for piece in _pieces(word, columns):
            if lines[-1] and _columns((lines[-1] + piece).rstrip()) > columns:
                lines.append("")
            lines[-1] += piece
    if len(lines) > most:
        lines[most - 1 :] = [lines[most - 1].rstrip() + " …"]
    return [TextLine(line.rstrip(), style) for line in lines]
