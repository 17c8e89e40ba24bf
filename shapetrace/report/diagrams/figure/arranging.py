"""Gives each box a row and a place across, frame by frame from the inside out.

The longest path runs straight down. Streams of like length stand evenly beside one another, other branches
go to the nearest free room, and a stack that only feeds the middle of another stands beside it.
"""

from collections import Counter, defaultdict
from itertools import pairwise

from shapetrace.report.diagrams.diagram import Frame
from shapetrace.report.diagrams.figure import parts
from shapetrace.report.diagrams.figure.grid import (
    LEFT,
    RIGHT,
    Block,
    Node,
    Outline,
    Patch,
    Wire,
    nearest_free,
)
from shapetrace.report.diagrams.figure.parts import FigureDiagram, FigureFrame
from shapetrace.report.diagrams.figure.wires import route

FRAME_PADDING = 12
_GAP = 26  # between neighbours in a row
_GUTTER = 48  # between columns, with room for arrows
_TALL_FRAME = 4  # rows
_MAX_ROWS = 19  # a taller figure continues in a second column
_MAX_COLUMN_WIDTH = 470
_MAX_EVEN_WIDTH = 200


def _extent(patches: list[Patch]) -> tuple[float, float]:
    return min(patch.start for patch in patches), max(patch.end for patch in patches)


def _weight(node: Node) -> float:
    return 0.3 if node.box.kind == "join" else 1


def _joined(blocks: list[Block]) -> Block:
    return Block([node for b in blocks for node in b.nodes], [patch for b in blocks for patch in b.patches])


def _even_widths(nodes: list[Node]) -> None:
    """The boxes of one path are as wide as one another, but for a very wide one."""
    boxes = [node for node in nodes if node.box.kind not in ("join", "end") and node.width <= _MAX_EVEN_WIDTH]
    width = max((node.width for node in boxes), default=0)
    for node in boxes:
        node.width, node.left, node.right = width, width / 2, max(node.right, width / 2)


class _Siblings:
    """Blocks that are about to be placed together, and which must come below which."""

    def __init__(self, blocks: list[Block], wires: list[Wire]) -> None:
        block_of = {node: block for block in blocks for node in block.nodes}
        self.between: dict[Wire, tuple[Block, Block]] = {}
        self.before: dict[Block, list[Block]] = {block: [] for block in blocks}
        self.after: dict[Block, list[Block]] = {block: [] for block in blocks}
        fed_within = set()
        for wire in wires:
            start, end = block_of.get(wire.fork or wire.source), block_of.get(wire.target)
            if start and start is end and not wire.fork:
                fed_within.add(wire.target)
            elif start and end and wire.line is None:
                self.between[wire] = start, end
        self.crossing = {
            wire
            for wire, (_, end) in self.between.items()
            if wire.target in fed_within and wire.target.top > 0 and end.rows >= _TALL_FRAME
        }
        """Those that lead into the middle of a tall block, and so may come from beside it."""
        for wire, (start, end) in self.between.items():
            if wire not in self.crossing and not wire.fork and start not in self.before[end]:
                self.before[end].append(start)
                self.after[start].append(end)
        self.blocks = self._in_order(blocks)

    def _in_order(self, blocks: list[Block]) -> list[Block]:
        ordered: dict[Block, None] = {}

        def add(block: Block) -> None:
            if block not in ordered:
                for earlier in self.before[block]:
                    add(earlier)
                ordered[block] = None

        for block in blocks:
            add(block)
        return list(ordered)

    def rows(self) -> dict[Block, int]:
        """Each as high as it can be, but what only serves one later block moves down to that."""
        tops: dict[Block, int] = {}
        feeders: set[Block] = set()
        for block in self.blocks:
            tops[block] = max((tops[earlier] + earlier.rows for earlier in self.before[block]), default=0)
            if len(self.after[block]) <= 1 and feeders.issuperset(self.before[block]):
                feeders.add(block)
        for block in reversed(self.blocks):
            is_fork = any(wire.fork and end is block for wire, (_, end) in self.between.items())
            if (block in feeders or not self.before[block]) and (self.before[block] or not is_fork):
                needed = [tops[later] for later in self.after[block]]
                needed += [
                    tops[self.between[w][1]] + w.target.top
                    for w in self.crossing
                    if self.between[w][0] is block
                ]
                tops[block] = max(tops[block], min(needed, default=0) - block.rows)
        return tops

    def paths(self, onward: dict[Block, float]) -> list[list[Block]]:
        """The heaviest path, with how it goes on outside; then the heaviest of the rest, and so on."""
        paths, left = [], self.blocks
        aligned = {
            (start, end)
            for wire, (start, end) in self.between.items()
            if end.nodes[1:] and wire.target.x == wire.target.top == 0 and not wire.fork
        }
        fed_from_beside = {self.between[wire][1] for wire in self.crossing}
        while left:
            best: dict[Block, tuple[float, list[Block]]] = {}
            for block in left:
                options = [
                    (best[earlier][0] + 2 * ((earlier, block) in aligned), best[earlier][1])
                    for earlier in self.before[block]
                    if earlier in best
                ]
                weight, path = max(options, key=lambda option: option[0], default=(0, []))
                weight += len(self.between) * (block in fed_from_beside)
                best[block] = (
                    weight + sum(map(_weight, block.nodes)),
                    [*path, block],
                )
            paths.append(best[max(best, key=lambda last: best[last][0] + onward[last])][1])
            left = [block for block in left if block not in paths[-1]]
        return paths

    def _stream(self, last: Block) -> list[Block]:
        """A block with all that leads nowhere else."""
        stream = {last}
        for block in reversed(self.blocks):
            users = {end for start, end in self.between.values() if start is block}
            if users and users <= stream:
                stream.add(block)
        return [block for block in self.blocks if block in stream]

    def parallel_streams(self) -> list[list[Block]]:
        """Streams of like length that begin at the same place and meet in one block, if there are any."""
        for meeting in reversed(self.blocks):
            ends = [block for block in self.before[meeting] if self.after[block] == [meeting]]
            by_origin: dict[frozenset[Block], list[list[Block]]] = defaultdict(list)
            for stream in map(self._stream, ends if len(ends) > 1 else ()):
                origin = frozenset(early for block in stream for early in self.before[block]).difference(
                    stream
                )
                by_origin[origin].append(stream)
            for streams in by_origin.values():
                sizes = [sum(block.rows for block in stream) for stream in streams]
                if len(streams) > 1 and 2 * min(sizes) >= max(sizes):
                    return sorted(streams, key=lambda stream: self.blocks.index(stream[-1]))
        return []


class Arrangement:
    """The plan of one figure: `nodes`, `outlines` and `wires`, placed. `Geometry` turns it into pixels."""

    def __init__(self, diagram: FigureDiagram) -> None:
        self.nodes: dict[str, Node] = {}
        for box in diagram.boxes:
            width, height = parts.box_size(box)
            right = max(width / 2, parts.shape_width(box.shape) + 10)
            self.nodes[box.id] = Node(0, 0, 0, width / 2, right, box=box, width=width, height=height)
        self.wires = [
            Wire(arrow, self.nodes[arrow.source], self.nodes[arrow.target]) for arrow in diagram.arrows
        ]
        owners = Counter(wire.owner for wire in self.wires)
        for wire in self.wires:
            wire.is_alone = owners[wire.owner] == 1
        self.outlines: list[Outline] = []
        self._targets: dict[Node, list[Node]] = {node: [] for node in self.nodes.values()}
        self._forwards = [wire for wire in self.wires if wire.arrow.style != "carried"]
        for wire in self._forwards:
            self._targets[wire.source].append(wire.target)
        self._onward: dict[Node, float] = {}  # the weight of the heaviest path that starts at each
        for node in reversed(self._targets):
            self._onward[node] = _weight(node) + max(
                map(self._onward.__getitem__, self._targets[node]), default=0
            )
        self._order = {node: place for place, node in enumerate(self.nodes.values())}
        framed = {box for frame in diagram.frames for box in self._boxes_in(frame)}
        top = self._contents(
            Frame("", "", [box for box in self.nodes if box not in framed], list(diagram.frames))
        )
        self.patches = self._in_columns(top).patches

    def _boxes_in(self, frame: Frame) -> list[str]:
        return frame.boxes + [box for inner in frame.frames for box in self._boxes_in(inner)]

    def _contents(self, frame: Frame) -> list[Block]:
        blocks = [Block([self.nodes[box]], [self.nodes[box]]) for box in frame.boxes]
        blocks += [self._framed(inner) for inner in frame.frames if isinstance(inner, FigureFrame)]
        return sorted(blocks, key=lambda block: min(map(self._order.__getitem__, block.nodes)))

    def _fork_inside(self, nodes: set[Node]) -> None:
        """Arrows that bring one tensor to several boxes of a frame enter it as one, and fork inside."""
        entering: dict[object, list[Wire]] = defaultdict(list)
        for wire in self._forwards:
            if wire.target in nodes and wire.source not in nodes and not wire.fork:
                entering[wire.owner].append(wire)
        fed_within = {wire.target for wire in self._forwards if wire.source in nodes}
        for wires in entering.values():
            firsts = [wire for wire in wires if wire.target not in fed_within]
            if firsts and len(wires) > 1:
                firsts.sort(key=lambda wire: self._order[wire.target])
                trunk = firsts[(len(firsts) - 1) // 2]
                trunk.is_trunk = True
                for wire in wires:
                    wire.fork = None if wire is trunk else trunk.target

    def _framed(self, frame: FigureFrame) -> Block:
        contents = self._contents(frame)
        self._fork_inside({node for block in contents for node in block.nodes})
        block = self._placed(contents)
        start, end = _extent(block.patches)
        first_row = [node.x for node in block.nodes if node.top == 0]
        heading = parts.heading_width(frame)
        start = min(start - FRAME_PADDING, min(first_row) - heading - 16)
        end = max(end + FRAME_PADDING, max(first_row) + parts.remark_width(frame) + 24)
        inner, last = [patch for patch in block.patches if isinstance(patch, Outline)], block.rows - 1
        above = max((outline.depth_above + 1 for outline in inner if outline.top == 0), default=0)
        below = max((outline.depth_below + 1 for outline in inner if outline.bottom == last), default=0)
        outline = Outline(0, last, 0, -start, end, frame=frame, depth_above=above, depth_below=below)
        self.outlines.insert(0, outline)
        block.patches += outline, Patch(0, 0, start, 0, heading), Patch(0, 0, end, parts.remark_width(frame))
        for node in block.nodes:
            node.frames.append(outline)
        return block

    def _side_by_side(self, blocks: list[Block], gap: float) -> Block:
        axes = [0.0]
        for left, right in pairwise(blocks):
            axes.append(axes[-1] + _extent(left.patches)[1] + gap - _extent(right.patches)[0])
        middle = (axes[len(axes) // 2] + axes[(len(axes) - 1) // 2]) / 2
        for block, axis in zip(blocks, axes):
            block.move(0, axis - middle)
        return _joined(blocks)

    def _in_columns(self, blocks: list[Block]) -> Block:
        """In two columns if one would be very tall, parted near the middle where the fewest arrows pass."""
        siblings = _Siblings(blocks, self._forwards)
        tops = siblings.rows()
        rows = max(tops[block] + block.rows for block in blocks)
        widths = [0.0] * rows
        for block in blocks:
            start, end = _extent(block.patches)
            for row in range(tops[block], tops[block] + block.rows):
                widths[row] += end - start + _GAP
        cuts = [
            (sum((tops[start] < cut) != (tops[end] < cut) for start, end in siblings.between.values()), cut)
            for cut in range(rows // 3 + 1, rows - rows // 3)
            if not any(tops[block] < cut < tops[block] + block.rows for block in blocks)
            and max(widths[:cut]) + max(widths[cut:]) < 2 * _MAX_COLUMN_WIDTH
        ]
        passing, cut = min(cuts, key=lambda each: 3 * each[0] + abs(each[1] - rows / 2), default=(0, 0))
        if rows <= _MAX_ROWS or not cut or passing > 2:
            return self._placed(blocks)
        halves = [
            [block for block in blocks if (tops[block] < cut) == is_first] for is_first in (True, False)
        ]
        return self._placed([self._side_by_side([self._placed(half) for half in halves], _GUTTER)])

    def _placed(self, blocks: list[Block]) -> Block:
        siblings = _Siblings(blocks, self._forwards)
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
            blocks.insert(place, self._side_by_side(placed, _GAP))
            siblings = _Siblings(blocks, self._forwards)
        return self._packed(siblings)

    def _packed(self, siblings: _Siblings) -> Block:
        """Paths and arrows take their room shortest first, so that the longer ones go round them."""
        everyone = {node for block in siblings.blocks for node in block.nodes}

        def onward(block: Block) -> float:
            outside = (end for node in block.nodes for end in self._targets[node] if end not in everyone)
            return max(map(self._onward.__getitem__, outside), default=0)

        tops = siblings.rows()
        main, *paths = siblings.paths({block: onward(block) for block in siblings.blocks})
        for block, top in tops.items():
            block.move(top, 0)
        for path in (main, *paths):
            _even_widths([block.nodes[0] for block in path if len(block.patches) == 1])
        whole = Block([], [])
        wires = [
            w for w in self.wires if not w.line and w.target in everyone and (w.fork or w.source) in everyone
        ]
        self._add_path(main, whole, wires)
        while paths or wires:
            placed = set(whole.nodes)
            ready = [wire for wire in wires if wire.target in placed and (wire.fork or wire.source) in placed]
            wire = min(ready, key=lambda wire: abs(wire.target.top - wire.start[0]), default=None)
            spans = [(self._reach(path, placed, wires), place) for place, path in enumerate(paths)]
            (is_loose, length, top, bottom, anchor), place = min(spans, default=((True, 0, 0, 0, 0.0), -1))
            if wire and (is_loose or abs(wire.target.top - wire.start[0]) < length):
                wires.remove(wire)
                route(wire, whole.patches)
                continue
            path = paths.pop(place)
            is_upstream = any(siblings.between[wire][0] in path for wire in siblings.crossing)
            x = self._free_place(path, whole, Patch(top, bottom, 0), anchor, is_upstream)
            for block in path:
                block.move(0, x)
            self._add_path(path, whole, wires)
        return whole

    def _reach(
        self, path: list[Block], placed: set[Node], wires: list[Wire]
    ) -> tuple[bool, int, int, int, float]:
        """Whether a path is still loose; the rows that it needs with its arrows; and where it belongs."""
        nodes = {node for block in path for node in block.nodes}
        first, last = min(node.top for node in nodes), max(node.top for node in nodes)
        above = [w.start for w in wires if w.target in nodes and (w.fork or w.source) in placed]
        below = [
            (w.target.top, w.target.x) for w in wires if (w.fork or w.source) in nodes and w.target in placed
        ]
        top = max((row + 1 for row, _ in above if row < first), default=first)
        bottom = min((row for row, _ in below if row > last), default=last)
        ties = below or above
        return not ties, bottom - top + 1, top, bottom, min(ties)[1] if ties else 0

    def _free_place(
        self, path: list[Block], whole: Block, line: Patch, anchor: float, is_upstream: bool
    ) -> float:
        taken = []
        for own in [line, *(patch for block in path for patch in block.patches)]:
            for other in whole.patches:
                if max(own.top, other.top) <= min(own.bottom, other.bottom):
                    gap = _GUTTER if isinstance(own, Outline) and isinstance(other, Outline) else _GAP
                    taken.append((other.start - gap - own.end, other.end + gap - own.start))
        left, right = (nearest_free(taken, anchor, side) for side in (LEFT, RIGHT))
        if is_upstream and sum(block.rows for block in path) >= _TALL_FRAME:
            return left
        passed = [
            patch.x
            for patch in whole.patches
            if isinstance(patch, Node) and line.top <= patch.top <= line.bottom
        ]
        return min(
            (right, left),
            key=lambda x: (
                abs(x - anchor)
                + 80 * (x < anchor)
                + 300 * any(min(x, anchor) < other < max(x, anchor) for other in passed)
            ),
        )

    def _add_path(self, path: list[Block], whole: Block, wires: list[Wire]) -> None:
        """With those of its arrows that can run straight, before others take their room."""
        nodes = {node for block in path for node in block.nodes}
        whole.nodes += [node for block in path for node in block.nodes]
        whole.patches += [patch for block in path for patch in block.patches]
        placed = set(whole.nodes)
        ready = [wire for wire in wires if not wire.fork and wire.source in placed and wire.target in placed]
        ready = sorted(
            (w for w in ready if w.source.top < w.target.top), key=lambda w: w.target.top - w.source.top
        )
        links = [
            [
                wire
                for wire in ready
                if wire.source in upper.nodes
                and wire.target in lower.nodes
                and wire.source.x == wire.target.x
            ]
            for upper, lower in pairwise(path)
        ]
        links.append([wire for wire in ready if wire.source in path[-1].nodes and wire.target not in nodes])
        links.append([wire for wire in ready if wire.target in path[0].nodes and wire.source not in nodes])
        for wire in (candidates[0] for candidates in links if candidates):
            wires.remove(wire)
            route(wire, whole.patches)
