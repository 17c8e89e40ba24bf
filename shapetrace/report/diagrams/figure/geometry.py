"""Turns the figure's plan into pixels: the height of each row and gap, and the corners of each arrow.

From top to bottom a gap holds the shapes, the ends of frames, the level stretches of arrows, the headings of
frames, the forks inside those, and the arrowheads.
"""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from shapetrace.report.diagrams.figure import parts
from shapetrace.report.diagrams.figure.arranging import Arrangement
from shapetrace.report.diagrams.figure.grid import GridBox, GridFrame, Wire
from shapetrace.report.diagrams.figure.parts import FigureDiagram
from shapetrace.report.diagrams.layout import Point

MARGIN = 16
HEADING_HEIGHT = 22
_SHAPE_HEIGHT, _FRAME_END, _TRACK, _ARROW = 15, 9, 9, 17
_PORT = 18  # between two arrows into the top of one box
_SIDESTEP = 8  # from the middle of a box, for an arrow whose line another one takes


def part_way(start: Point, end: Point, share: float) -> Point:
    return start[0] + (end[0] - start[0]) * share, start[1] + (end[1] - start[1]) * share


class Area(NamedTuple):
    """A rectangle."""

    left: float
    top: float
    width: float
    height: float

    @property
    def right(self) -> float:
        return self.left + self.width

    @property
    def bottom(self) -> float:
        return self.top + self.height

    @property
    def centre(self) -> Point:
        return self.left + self.width / 2, self.top + self.height / 2

    def meets(self, *others: tuple[float, float, float, float]) -> bool:
        left, top, right, bottom = self.left, self.top, self.right, self.bottom
        for x, y, width, height in others:
            if y < bottom and top < y + height and left < x + width and x < right:
                return True
        return False


class _Stretch(NamedTuple):
    """A level part of an arrow, in the gap below a row."""

    gap: int
    tier: int | None  # of a fork: how many frames begin inside its own, in this gap
    start: float
    end: float
    owner: tuple[str, ...]


class Geometry:
    """Where everything in one figure is, from the top left corner. The SVG and PNG printers read it."""

    def __init__(self, diagram: FigureDiagram) -> None:
        self._plan = plan = Arrangement(diagram)
        self._ports = self._top_ports()
        self._axes = self._forks_on_axes()
        self._stretches = {wire: self._stretches_of(wire) for wire in plan.wires}
        self._shift = MARGIN - min(patch.start for patch in plan.patches)
        self.width = max(patch.end for patch in plan.patches) + self._shift + MARGIN
        self.boxes: dict[str, Area] = {}
        self.shapes: dict[str, Area] = {}
        self.frames: dict[str, Area] = {}
        self._levels: dict[_Stretch, float] = {}
        self.height = self._stack_rows() + MARGIN
        self.routes = [self._corners(wire) for wire in plan.wires]
        """For each arrow, from its start to its tip."""
        self.labels: dict[int, Area] = {}
        """By the arrow's place. One for which there is no room is left out."""
        self._place_labels()
        for wire in plan.wires:  # each is tied to its line, which would leave the plan to the cycle collector
            wire.line = None

    def _top_ports(self) -> dict[Wire, float]:
        """Where each arrow meets the top of its box. The straightest one takes the middle."""
        arriving: dict[GridBox, list[tuple[float, Wire]]] = defaultdict(list)
        for wire in self._plan.wires:
            if wire.enters == "top" and wire.line:
                came_from = wire.start[1] if wire.rows == 1 and wire.leaves == "bottom" else wire.line.x
                arriving[wire.target].append((came_from - wire.target.x, wire))
        ports = {}
        for node, wires in arriving.items():
            wires.sort(key=lambda each: each[0])
            fixed = [n for n, (offset, wire) in enumerate(wires) if wire.is_trunk or abs(offset) < 1]
            middle = fixed[0] if fixed else (len(wires) - 1) / 2
            step = 0 if node.box.kind == "join" else min(_PORT, (node.width / 2 - 8) / len(wires))
            for place, (_, wire) in enumerate(wires):
                ports[wire] = node.x + (place - middle) * step
        return ports

    def _forks_on_axes(self) -> dict[Wire, GridFrame]:
        """An arrow that alone comes down a frame's axis, to boxes on both sides, forks before it turns."""
        found: dict[Wire, GridFrame] = {}
        for frame in self._plan.outlines:
            entering = [
                w for w in self._plan.wires if frame in w.target.frames and frame not in w.source.frames
            ]
            trunks = [wire for wire in entering if not wire.fork]
            if len(trunks) != 1 or len(entering) == 1 or not (line := trunks[0].line) or line.x != frame.x:
                continue
            first = trunks[0].target
            is_plain = all(wire.fork in (None, first) for wire in entering) and first.frames[0] is frame
            if is_plain and first.top == frame.top and trunks[0].is_trunk:
                found |= dict.fromkeys(entering, frame)
        return found

    def _stretches_of(self, wire: Wire) -> tuple[_Stretch | None, _Stretch | None]:
        """From its start to its line, and from its line to its port."""
        assert wire.line
        (row, start), x, port = wire.start, wire.line.x, self._ports.get(wire)
        if port is not None and wire.leaves == "bottom" and row + 1 == wire.target.top and not wire.is_trunk:
            x = port
        frame = self._axes.get(wire)
        if wire.fork:
            trunks = (w for w in self._ports if w.target is wire.fork and w.owner == wire.owner)
            # A trunk that comes down an inner frame's axis has not yet turned to its port.
            places = (self._axes[w].x if w in self._axes else self._ports[w] for w in trunks)
            start = frame.x if frame else next(places, start)
            frame = frame or next(outline for outline in wire.target.frames if outline in wire.fork.frames)
        tier = None
        if frame is not None:
            tier = frame.depth_above if frame.top == wire.origin.top or not wire.fork else 0
        leaving = _Stretch(row, tier if wire.fork else None, start, x, wire.owner)
        arriving = _Stretch(
            wire.target.top - 1, None if wire.fork else tier, x, x if port is None else port, wire.owner
        )
        is_needed = wire.fork or (wire.leaves == "bottom" and abs(start - x) > 0.5)
        return leaving if is_needed else None, arriving if abs(arriving.end - x) > 0.5 else None

    def _lay_tracks(self, stretches: list[_Stretch], top: float) -> float:
        """Those of different tensors that would overlap go one below the other. Returns the room taken."""
        if not stretches:
            return 0
        by_owner: dict[tuple[str, ...], list[_Stretch]] = defaultdict(list)
        for stretch in stretches:
            by_owner[stretch.owner].append(stretch)

        def order(own: list[_Stretch]) -> float:
            """Of two that lead the same way, the one that starts further along turns first."""
            return -own[0].start if own[0].end > own[0].start else own[0].start

        laid: list[tuple[float, float, int, str]] = []
        for own in sorted(by_owner.values(), key=order):
            xs = [x for stretch in own for x in (stretch.start, stretch.end)]
            low, high, source = min(xs), max(xs), own[0].owner[0]
            # Two results of one box may part on one level.
            in_the_way = (
                track
                for start, end, track, other in laid
                if min(end, high) - max(start, low) > (0 if other == source else -4)
            )
            track = max(in_the_way, default=-1) + 1
            laid.append((low, high, track, source))
            self._levels.update(dict.fromkeys(own, top + (track + 1) * _TRACK))
        return max(track + 1 for _, _, track, _ in laid) * _TRACK

    def _stack_rows(self) -> float:
        plan = self._plan
        rows: dict[int, list[GridBox]] = defaultdict(list)
        for node in plan.nodes.values():
            rows[node.top].append(node)
        in_gap: dict[tuple[int, int | None], list[_Stretch]] = defaultdict(list)
        for stretch in (stretch for pair in self._stretches.values() for stretch in pair if stretch):
            in_gap[stretch.gap, stretch.tier].append(stretch)
        named = {wire.target.top for wire in plan.wires if wire.arrow.lines and wire.leaves == "bottom"}
        tops: dict[str, float] = {}
        y: float = MARGIN
        for row in range(max(rows) + 1):
            y += self._lay_tracks(in_gap[row - 1, None], y)
            beginning = [outline for outline in plan.outlines if outline.top == row]
            y += 11 * bool(beginning and y > MARGIN)
            for tier in range(max((outline.depth_above for outline in beginning), default=0), -1, -1):
                tops |= {outline.frame.id: y for outline in beginning if outline.depth_above == tier}
                y += HEADING_HEIGHT * bool(beginning)
                forks = self._lay_tracks(in_gap[row - 1, tier], y - 3 * bool(beginning))
                y += forks + 4 * bool(forks and tier)
            y += (0 if y == MARGIN else 4 if beginning and not forks else _ARROW) + 5 * (row in named)
            height = max((node.height for node in rows[row]), default=0)
            middle, y = y + height / 2, y + height
            for node in rows[row]:
                x = node.x + self._shift
                area = Area(x - node.width / 2, middle - node.height / 2, node.width, node.height)
                self.boxes[node.box.id] = area
                if node.box.shape:
                    self.shapes[node.box.id] = Area(
                        x + 8, area.bottom + 3, parts.shape_width(node.box.shape), 14
                    )
                    y = max(y, area.bottom + _SHAPE_HEIGHT - 5 * (not in_gap[row, None]))
            ending = [outline for outline in plan.outlines if outline.bottom == row]
            y += 3 * bool(ending)
            for outline in ending:
                top, bottom = tops[outline.frame.id], y + _FRAME_END * (outline.depth_below + 1)
                width = outline.left + outline.right
                self.frames[outline.frame.id] = Area(outline.start + self._shift, top, width, bottom - top)
            y += _FRAME_END * max((outline.depth_below + 1 for outline in ending), default=0)
        return y + self._lay_tracks(in_gap[max(rows), None], y)

    def _is_overrun(self, own: _Stretch) -> bool:
        """Whether another arrow turns down onto the line on which this one starts, as when two swap sides."""
        return any(
            other.gap == own.gap
            and other.owner[0] != own.owner[0]
            and abs(other.end - own.start) < _SIDESTEP / 2
            and level < self._levels[own]
            for other, level in self._levels.items()
        )

    def _corners(self, wire: Wire) -> list[Point]:
        assert wire.line
        source, target = self.boxes[wire.source.box.id], self.boxes[wire.target.box.id]
        leaving, arriving = self._stretches[wire]
        x = (
            leaving.end if leaving else wire.line.x if wire.leaves == "side" else wire.start[1]
        ) + self._shift
        if wire.leaves == "side":
            points = [
                (source.left if x < source.left else source.right, source.centre[1]),
                (x, source.centre[1]),
            ]
        elif leaving:
            start, level = leaving.start + self._shift, self._levels[leaving]
            start -= _SIDESTEP * (not wire.fork and self._is_overrun(leaving))
            points = [(start, level - 6 if wire.fork else source.bottom), (start, level), (x, level)]
        else:
            points = [(x, source.bottom)]
        if wire.enters == "side":
            return [
                *points,
                (x, target.centre[1]),
                (target.left if x < target.left else target.right, target.centre[1]),
            ]
        if arriving:
            x, level = arriving.end + self._shift, self._levels[arriving]
            points += (arriving.start + self._shift, level), (x, level)
        return [*points, (x, target.top)]

    def count_crossings(self) -> int:
        stretches = [
            (wire.owner, sorted(ends))
            for wire, route in zip(self._plan.wires, self.routes)
            for ends in pairwise(route)
        ]
        level = [(owner, start, end) for owner, (start, end) in stretches if start[1] == end[1]]
        upright = [(owner, start, end) for owner, (start, end) in stretches if start[1] != end[1]]
        return len({
            (round(x), round(y))
            for owner, (left, y), (right, _) in level
            for other, (x, top), (_, bottom) in upright
            if left + 1 < x < right - 1 and top + 1 < y < bottom - 1 and owner != other
        })  # fmt: skip

    def _place_labels(self) -> None:
        named = [(place, wire) for place, wire in enumerate(self._plan.wires) if wire.arrow.lines]
        if not named:
            return
        taken: list[tuple[float, float, float, float]] = [*self.boxes.values(), *self.shapes.values()]
        for route in self.routes:
            for (x1, y1), (x2, y2) in pairwise(route):
                taken.append((min(x1, x2) - 1, min(y1, y2) - 1, abs(x2 - x1) + 2, abs(y2 - y1) + 2))
        for left, top, width, height in self.frames.values():
            taken += (
                (left, top, width, HEADING_HEIGHT),
                (left, top, 1, height),
                (left + width, top, 1, height),
            )
        done = set()
        for place, wire in named:
            route, width = self.routes[place], parts.line_width(wire.arrow.lines[0])
            (x, y), (next_x, _), (end_x, end_y) = route[0], route[1], route[-1]
            if wire.leaves == "side":
                corners = [(x + 6 if next_x > x else x - 6 - width, y - 16)]
            else:
                corners = [(end_x + 8, end_y - 17), (end_x - 8 - width, end_y - 17)] * (wire.enters == "top")
                corners += [(x - 7 - width, y + 2), (x + 7, y + 2)] * (not wire.fork)
            for area in (Area(*corner, width, 13) for corner in corners):
                is_inside = area.left > 2 and area.right < self.width - 2
                if wire.owner not in done and is_inside and not area.meets(*taken):
                    self.labels[place] = area
                    taken.append(area)
                    done.add(wire.owner)
