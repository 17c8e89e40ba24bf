"""What the figure has beyond any other diagram, and the size of each part, for its layout and printers."""

from functools import lru_cache
from typing import NamedTuple

from msgspec import field

from shapetrace.report.diagrams.diagram import (
    ARROW_INKS,
    KINDS,
    MARKS,
    Arrow,
    Box,
    Diagram,
    Frame,
    TextLine,
    is_wide,
)

FONT = "Helvetica, Arial, 'Liberation Sans', 'PingFang SC', 'Microsoft YaHei', 'Noto Sans CJK SC', sans-serif"
TITLE_SIZE, NOTE_SIZE = 14, 12
SIGN_RADIUS = 10
SIGN_ROOM = 22  # for the button that opens a box or closes a frame
_MIN_WIDTH = 84
_KEYS_IN_A_ROW = 3  # of the legend, in DOT and Mermaid
_FLOW_SIGNS = {"gradient": "←", "zero": "⇠", "not_finite": "⇐", "blocked": "- - -"}


class Toggle(NamedTuple):
    """The button on a frame or a closed box, in the HTML report."""

    frame: str  # the same in every view
    view: int  # that it leads to


class FigureBox(Box):
    """A box of the figure. Its `badge` is the number of repeats, and a join's one line is its sign."""

    shape: str = ""  # of its result, where that changes
    tooltip: str = ""
    is_partial: bool = False  # only some repeats of its frame have it
    toggle: Toggle | None = None
    data: dict[str, str] = field(default_factory=dict)  # for the report's scripts


class FigureArrow(Arrow):
    """An arrow of the figure. It has a line of text only if its box has several results."""

    axes: str = ""  # the names in the shape of what it carries
    is_subtracted: bool = False  # at the ⊖ that it leads to


class FigureFrame(Frame):
    """An open module, idea or loop."""

    badge: str = ""
    note: str = ""
    tooltip: str = ""
    mark: str = ""
    toggle: Toggle | None = None
    data: dict[str, str] = field(default_factory=dict)


class FigureDiagram(Diagram):
    """One view of the figure. Its boxes are in an order in which arrows lead forwards, unless carried."""

    boxes: list[FigureBox] = field(default_factory=list)  # type: ignore[assignment]
    arrows: list[FigureArrow] = field(default_factory=list)  # type: ignore[assignment]
    frames: list[FigureFrame] = field(default_factory=list)  # type: ignore[assignment]
    legend_title: str = ""

    def plain(self) -> Diagram:
        """Shapes stand on arrows, repeats in titles, and the legend is a frame of sample boxes."""
        shapes = {box.id: [TextLine(box.shape, "axes")] for box in self.boxes if box.shape}
        arrows = [
            Arrow(a.source, a.target, a.lines + shapes.pop(a.source, []), a.style, a.flow)
            for a in self.arrows
        ]
        boxes = [
            Box(
                box.id,
                box.kind,
                [TextLine(f"{box.lines[0].text} {box.badge}".strip()), *box.lines[1:]],
                mark=box.mark,
            )
            for box in self.boxes
        ]
        entries = [entry for entry in self.legend.items() if entry[0] != "partial"]  # no box is dashed here
        keys = [_plain_key(f"key{place}", *entry) for place, entry in enumerate(entries)]
        legend = [Frame("legend", self.legend_title, [key.id for key in keys], [])] if keys else []
        above = [boxes[-1]] * _KEYS_IN_A_ROW + keys
        order = [(upper.id, key.id) for upper, key in zip(above, keys)]
        frames = [*map(_plain_frame, self.frames), *legend]
        return Diagram(self.name, self.title, boxes + keys, arrows, frames, order=order)


def _plain_key(id: str, kind: str, words: str) -> Box:
    if kind in KINDS or kind in MARKS:
        return Box(
            id, kind if kind in KINDS else "end", [TextLine(words, "note")], mark=kind * (kind in MARKS)
        )
    sign = "- - -" if kind in ARROW_INKS else _FLOW_SIGNS.get(kind, kind)
    return Box(id, "end", [TextLine(f"{sign}  {words}", "note")])


def _plain_frame(frame: FigureFrame) -> Frame:
    label = " ".join(filter(None, (frame.label, frame.badge, frame.note)))
    return Frame(frame.id, label, frame.boxes, [_plain_frame(inner) for inner in frame.frames])


def _ems(character: str) -> float:
    """A little over its width in Helvetica."""
    if character in "iljI.,:;'|!ftr ()[]-/·":
        return 0.25 if character in "ilj'|" else 0.33
    if character in "mwMW%@→…":
        return 0.92
    return 1.0 if is_wide(character) else 0.71 if character.isupper() else 0.565


@lru_cache(maxsize=4096)
def text_width(text: str, size: int, is_bold: bool = False) -> float:
    return sum(map(_ems, text)) * size * (1.07 if is_bold else 1)


def line_width(line: TextLine) -> float:
    return text_width(line.text, TITLE_SIZE if line.style == "title" else NOTE_SIZE)


def line_height(line: TextLine) -> int:
    return 16 if line.style == "title" else 14


def shape_width(shape: str) -> float:
    return text_width(shape, NOTE_SIZE)


def badge_width(badge: str) -> float:
    return text_width(badge, TITLE_SIZE, is_bold=True) + 8 if badge else 0


def box_size(box: FigureBox) -> tuple[float, float]:
    if box.kind == "join":
        return 2 * SIGN_RADIUS, 2 * SIGN_RADIUS
    first, *others = map(line_width, box.lines)
    width = max([first + badge_width(box.badge) + 2 * (SIGN_ROOM - 8) * bool(box.toggle), *others]) + 24
    return max(width, 0 if box.kind == "end" else _MIN_WIDTH), 12 + sum(map(line_height, box.lines))


def heading_width(frame: FigureFrame) -> float:
    """Of its button and name, at the top left."""
    return SIGN_ROOM + text_width(frame.label, NOTE_SIZE, is_bold=True)


def remark_width(frame: FigureFrame) -> float:
    """Of its note and number of repeats, at the top right."""
    return text_width(frame.note, NOTE_SIZE) + badge_width(frame.badge)
