"""What the figure has beyond any other diagram, and the size of each part, for its layout and printers."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, Frame, TextLine, is_wide, width_of

FONT = "Helvetica, Arial, 'Liberation Sans', 'PingFang SC', 'Microsoft YaHei', 'Noto Sans CJK SC', sans-serif"
TITLE_SIZE, NOTE_SIZE = 14, 12
SIGN_RADIUS = 10
SIGN_ROOM = 22  # for the button that opens a box or closes a frame
_MIN_WIDTH = 84


class Toggle(NamedTuple):
    """The button on a frame or a closed box, in the HTML report."""

    frame: str  # the same in every view
    view: int  # that it leads to


class FigureBox(Box):
    """A box of the figure. Its `badge` is the number of repeats, and a join's one line is its sign."""

    shape: str = ""  # of its result, where that changes
    tooltip: str = ""
    is_partial: bool = False  # only some repeats of its frame have it
    can_open: bool = False
    toggle: Toggle | None = None
    data: dict[str, str] = {}  # for the report's scripts


class FigureArrow(Arrow):
    """An arrow of the figure. It has a line of text only if its box has several results."""

    axes: str = ""  # the names in the shape of what it carries


class FigureFrame(Frame):
    """An open module, idea or loop."""

    badge: str = ""
    note: str = ""
    tooltip: str = ""
    mark: str = ""
    toggle: Toggle | None = None
    data: dict[str, str] = {}


class FigureDiagram(Diagram):
    """One view of the figure. Its boxes are in an order in which every arrow leads forwards."""

    boxes: list[FigureBox] = []  # type: ignore[assignment]
    arrows: list[FigureArrow] = []  # type: ignore[assignment]
    frames: list[FigureFrame] = []  # type: ignore[assignment]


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
    if line.style == "axes":
        return width_of(line)
    return text_width(line.text, TITLE_SIZE if line.style == "title" else NOTE_SIZE)


def shape_width(shape: str) -> float:
    return width_of(TextLine(shape, "axes"))


def badge_width(badge: str) -> float:
    return text_width(badge, TITLE_SIZE, is_bold=True) + 8 if badge else 0


def box_size(box: FigureBox) -> tuple[float, float]:
    if box.kind == "join":
        return 2 * SIGN_RADIUS, 2 * SIGN_RADIUS
    title, *notes = map(line_width, box.lines)
    width = max([title + badge_width(box.badge) + 2 * (SIGN_ROOM - 8) * box.can_open, *notes]) + 24
    return max(width, 0 if box.kind == "end" else _MIN_WIDTH), 28 + 14 * len(notes)


def heading_width(frame: FigureFrame) -> float:
    """Of its button, name and note. The number of repeats stands at the other end."""
    note = text_width(frame.note, NOTE_SIZE) + 8 if frame.note else 0
    return SIGN_ROOM + text_width(frame.label, NOTE_SIZE, is_bold=True) + note


def all_frames(frames: Iterable[Frame]) -> Iterator[FigureFrame]:
    """Each before those inside it."""
    for frame in frames:
        assert isinstance(frame, FigureFrame)
        yield frame
        yield from all_frames(frame.frames)
