"""The figure's plan while it is made: rows by number, places across in pixels, and the room taken."""

from collections.abc import Iterable
from operator import itemgetter
from typing import Literal

from msgspec import Struct

from shapetrace.report.diagrams.figure.parts import FigureArrow, FigureBox, FigureFrame

GAP = 26  # between neighbours in a row
GUTTER = 48  # between columns, with room for arrows


class Patch(Struct, eq=False):
    """Room that is taken, from row `top` to row `bottom`, around a line at `x`."""

    top: int
    bottom: int
    x: float
    left: float = 0  # how far it reaches from `x`
    right: float = 0
    wire: "Wire | None" = None  # whose line it is

    @property
    def start(self) -> float:
        return self.x - self.left

    @property
    def end(self) -> float:
        return self.x + self.right


class GridBox(Patch, kw_only=True):
    """A box, with the shape that is written below it."""

    box: FigureBox
    width: float
    height: float
    frames: "list[GridFrame]" = []  # around it, innermost first


class GridFrame(Patch, kw_only=True):
    """A frame."""

    frame: FigureFrame
    depth_above: int  # the frames inside it that begin in its first row, and those that end in its last
    depth_below: int


class Level(Patch):
    """The stretch of an arrow between its line and the side of a box. Other lines may cross it."""


class Wire(Struct, eq=False):
    """An arrow. It leaves its source, runs up or down its `line`, and enters its target."""

    arrow: FigureArrow
    source: GridBox
    target: GridBox
    owner: tuple[str, ...] = ()  # equal for arrows that carry one result
    fork: GridBox | None = None  # it branches off the arrow to this box, inside their frame
    is_trunk: bool = False  # others branch off it
    is_offshoot: bool = False  # it leads upwards, or its source hands another result to the box below
    is_alone: bool = False  # no other arrow carries the same result
    line: Patch | None = None
    leaves: Literal["bottom", "side"] = "bottom"
    enters: Literal["top", "side"] = "top"

    def __post_init__(self) -> None:
        self.owner = self.arrow.source, self.arrow.style, *[line.text for line in self.arrow.lines]

    def may_share(self, other: "Wire | None") -> bool:
        """Whether one line can stand for both without showing a path that is not there."""
        if other is None:
            return False
        meet = (
            self.target is other.target
            and self.target.box.kind == "join"
            and self.is_alone
            and other.is_alone
        )
        return self.owner == other.owner or (meet and self.is_offshoot and bool(other.arrow.lines))

    @property
    def origin(self) -> GridBox:
        return self.fork or self.source

    @property
    def rows(self) -> int:
        return abs(self.target.top - self.start[0])

    @property
    def start(self) -> tuple[int, float]:
        """The row below which it begins, and where."""
        return (self.fork.top - 1, self.fork.x) if self.fork else (self.source.top, self.source.x)


class BoxLayout(Struct, eq=False):
    """Boxes that have their places relative to one another. Its main path runs down x = 0, from row 0."""

    nodes: list[GridBox]
    patches: list[Patch]

    @property
    def rows(self) -> int:
        return max([node.top for node in self.nodes]) + 1

    def move(self, rows: int, across: float) -> None:
        for patch in self.patches:
            patch.top += rows
            patch.bottom += rows
            patch.x += across


def in_rows(patches: Iterable[Patch], top: int, bottom: int) -> list[Patch]:
    if top > bottom:
        return []
    return [
        patch
        for patch in patches
        if patch.top <= bottom and top <= patch.bottom and patch.top <= patch.bottom
    ]


def nearest_free(taken: list[tuple[float, float]], starts: Iterable[float]) -> list[float]:
    """For each start, the nearest positions to its left and to its right that lie in no open interval."""
    leftwards, rightwards = sorted(taken, key=itemgetter(1), reverse=True), sorted(taken, key=itemgetter(0))
    found: list[float] = []
    for start in starts:
        left = right = start
        for low, high in leftwards:
            if low < left < high:
                left = low
        for low, high in rightwards:
            if low < right < high:
                right = high
        found += left, right
    return found
