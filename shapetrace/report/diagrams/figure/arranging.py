"""Gives each box a row and a place across, frame by frame from the inside out.

The longest path runs straight down. Streams of like length stand evenly beside one another, other branches
go to the nearest free room, and a stack that only feeds the middle of another stands beside it.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from shapetrace.report.diagrams.diagram import all_frames
from shapetrace.report.diagrams.figure import parts
from shapetrace.report.diagrams.figure.grid import GAP, GUTTER, BoxLayout, GridBox, GridFrame, Patch, Wire
from shapetrace.report.diagrams.figure.packing import Packer
from shapetrace.report.diagrams.figure.parts import FigureDiagram, FigureFrame
from shapetrace.report.diagrams.figure.siblings import Siblings, weight_of

FRAME_PADDING = 12
_MAX_ROWS = 20  # a taller figure continues in a second column
_MAX_COLUMN_WIDTH = 470


def _extent(patches: list[Patch]) -> tuple[float, float]:
    return min(patch.start for patch in patches), max(patch.end for patch in patches)


def _joined(blocks: list[BoxLayout]) -> BoxLayout:
    return BoxLayout(
        [node for b in blocks for node in b.nodes], [patch for b in blocks for patch in b.patches]
    )


class Arrangement:
    """The plan of one figure: `nodes`, `outlines` and `wires`, placed. `Geometry` turns it into pixels."""

    def __init__(self, diagram: FigureDiagram) -> None:
        self.nodes: dict[str, GridBox] = {}
        for box in diagram.boxes:
            width, height = parts.box_size(box)
            right = max(width / 2, parts.shape_width(box.shape) + 10)
            self.nodes[box.id] = GridBox(0, 0, 0, width / 2, right, box=box, width=width, height=height)
        self.wires = [
            Wire(arrow, self.nodes[arrow.source], self.nodes[arrow.target]) for arrow in diagram.arrows
        ]
        owners = Counter(wire.owner for wire in self.wires)
        for wire in self.wires:
            wire.is_alone = owners[wire.owner] == 1
        self.outlines: list[GridFrame] = []
        self._forwards = [wire for wire in self.wires if wire.arrow.style != "carried"]
        self._order = {node: place for place, node in enumerate(self.nodes.values())}
        self._onward = {node: weight_of(node) for node in self._order}  # of the heaviest path from each
        for wire in sorted(self._forwards, key=lambda wire: -self._order[wire.source]):
            through = weight_of(wire.source) + self._onward[wire.target]
            self._onward[wire.source] = max(self._onward[wire.source], through)
        framed = {box for frame in all_frames(diagram.frames) for box in frame.boxes}
        top = self._contents([box for box in self.nodes if box not in framed], diagram.frames)
        self.patches = self._in_columns(top).patches

    def _contents(self, boxes: list[str], frames: list[FigureFrame]) -> list[BoxLayout]:
        blocks = [BoxLayout([self.nodes[box]], [self.nodes[box]]) for box in boxes]
        blocks += map(self._framed, frames)
        return sorted(blocks, key=lambda block: min(map(self._order.__getitem__, block.nodes)))

    def _fork_inside(self, nodes: set[GridBox]) -> None:
        """Arrows that bring one tensor to several boxes of a frame enter it as one, and fork inside."""
        entering: dict[object, list[Wire]] = defaultdict(list)
        for wire in self._forwards:
            if wire.target in nodes and wire.source not in nodes and not wire.fork:
                entering[wire.owner].append(wire)
        fed_within = {wire.target for wire in self._forwards if wire.source in nodes}
        # Arrows into a join merge above it, and a fork below that would seem to carry them all.
        arriving = Counter(wire.target for wire in self._forwards if wire.target.box.kind == "join")
        for wires in entering.values():
            firsts = [wire for wire in wires if wire.target not in fed_within and arriving[wire.target] < 2]
            if firsts and len(wires) > 1:
                heaviest = max(self._onward[wire.target] for wire in firsts)
                firsts = [wire for wire in firsts if self._onward[wire.target] == heaviest]
                firsts.sort(key=lambda wire: self._order[wire.target])
                trunk = firsts[(len(firsts) - 1) // 2]
                trunk.is_trunk = True
                for wire in wires:
                    wire.fork = None if wire is trunk else trunk.target

    def _framed(self, frame: FigureFrame) -> BoxLayout:
        contents = self._contents(frame.boxes, frame.frames)
        self._fork_inside(nodes := {node for block in contents for node in block.nodes})
        block = self._placed(contents)
        start, end = _extent(block.patches)
        entered = {wire.target for wire in self.wires if wire.origin not in nodes}
        first_row = [node.x for node in block.nodes if node.top == 0 and node in entered] + [0]
        heading = parts.heading_width(frame)
        start = min(start - FRAME_PADDING, min(first_row) - heading - 16)
        end = max(end + FRAME_PADDING, max(first_row) + parts.remark_width(frame) + 24)
        inner, last = [patch for patch in block.patches if isinstance(patch, GridFrame)], block.rows - 1
        above = max((outline.depth_above + 1 for outline in inner if outline.top == 0), default=0)
        below = max((outline.depth_below + 1 for outline in inner if outline.bottom == last), default=0)
        outline = GridFrame(0, last, 0, -start, end, frame=frame, depth_above=above, depth_below=below)
        self.outlines.insert(0, outline)
        block.patches += outline, Patch(0, 0, start, 0, heading), Patch(0, 0, end, parts.remark_width(frame))
        for node in block.nodes:
            node.frames.append(outline)
        return block

    def _side_by_side(self, blocks: list[BoxLayout], gap: float) -> BoxLayout:
        axes = [0.0]
        for left, right in pairwise(blocks):
            axes.append(axes[-1] + _extent(left.patches)[1] + gap - _extent(right.patches)[0])
        middle = (axes[len(axes) // 2] + axes[(len(axes) - 1) // 2]) / 2
        for block, axis in zip(blocks, axes):
            block.move(0, axis - middle)
        return _joined(blocks)

    def _in_columns(self, blocks: list[BoxLayout]) -> BoxLayout:
        """In two columns if one would be very tall, parted near the middle where the fewest arrows pass."""
        siblings = Siblings(blocks, self._forwards)
        tops = siblings.rows()
        if (rows := max(tops[block] + block.rows for block in blocks)) <= _MAX_ROWS:
            return self._placed(blocks, siblings)
        widths = [0.0] * rows
        for block in blocks:
            start, end = _extent(block.patches)
            for row in range(tops[block], tops[block] + block.rows):
                widths[row] += end - start + GAP
        cuts = [
            (sum((tops[start] < cut) != (tops[end] < cut) for start, end in siblings.between.values()), cut)
            for cut in range(rows // 3 + 1, rows - rows // 3)
            if not any(tops[block] < cut < tops[block] + block.rows for block in blocks)
            and max(widths[:cut]) + max(widths[cut:]) < 2 * _MAX_COLUMN_WIDTH
        ]
        passing, cut = min(cuts, key=lambda each: 3 * each[0] + abs(each[1] - rows / 2), default=(0, 0))
        if not cut or passing > 2:
            return self._placed(blocks, siblings)
        halves = [
            [block for block in blocks if (tops[block] < cut) == is_first] for is_first in (True, False)
        ]
        return self._placed([self._side_by_side([self._placed(half) for half in halves], GUTTER)])

    def _placed(self, blocks: list[BoxLayout], siblings: Siblings | None = None) -> BoxLayout:
        siblings = siblings or Siblings(blocks, self._forwards)
        while streams := siblings.parallel_streams():
            placed = [self._placed(stream) for stream in streams]
            rows = max(block.rows for block in placed)
            for block in placed:  # those that begin at an input or at a weight end level
                if not any(
                    wire.target in block.nodes and wire.source not in block.nodes for wire in self.wires
                ):
                    block.move(rows - block.rows, 0)
            gone = {block for stream in streams for block in stream}
            place = siblings.blocks.index(streams[0][0])
            blocks = [block for block in siblings.blocks if block not in gone]
            blocks.insert(place, self._side_by_side(placed, GAP))
            siblings = Siblings(blocks, self._forwards)
        return self._packed(siblings)

    def _packed(self, siblings: Siblings) -> BoxLayout:
        inside = siblings.block_of
        exits: dict[BoxLayout, Wire] = {}  # of each, the arrow with the heaviest path beyond all these blocks
        leaving = [wire for wire in self._forwards if wire.source in inside and wire.target not in inside]
        for wire in sorted(leaving, key=lambda wire: self._onward[wire.target]):
            exits[inside[wire.source]] = wire
        paths = siblings.paths({block: self._onward[wire.target] for block, wire in exits.items()})
        for block, top in siblings.rows().items():
            block.move(top, 0)
        wires = [w for w in self.wires if not w.line and w.target in inside and w.origin in inside]
        for wire in [wire for wire in wires if wire.fork and wire.fork.top > wire.target.top]:
            wire.fork = None  # it would have to climb, and comes in on its own instead
            wires.remove(wire)
        return Packer(
            paths, wires, {siblings.between[wire][0] for wire in siblings.crossing}, exits.get(paths[0][-1])
        ).whole
