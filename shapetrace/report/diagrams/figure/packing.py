"""Finds the places across for blocks that have their rows, and for the arrows between them.

The main path runs down x = 0. Other paths and arrows take their room shortest first, so that the longer
ones go round them.
"""

from itertools import pairwise
from typing import NamedTuple

from shapetrace.report.diagrams.figure.grid import (
    GAP,
    GUTTER,
    BoxLayout,
    GridBox,
    GridFrame,
    Patch,
    Wire,
    in_rows,
    nearest_free,
)
from shapetrace.report.diagrams.figure.siblings import TALL
from shapetrace.report.diagrams.figure.wires import CLEARANCE, CROSSING_COST, crossed_patches, route

_MAX_EVEN_WIDTH = 224
_LEFT_COST = 80  # in pixels of distance. The left is for residuals


class _Reach(NamedTuple):
    """What a path needs, with the arrows that tie it in. The least goes first."""

    is_loose: bool  # nothing that has a place ties it in
    rows: int
    top: int
    anchor: float  # where it would best be
    ties: list[tuple[int, float]]  # the row and place at which each of those arrows ends


def _even_widths(nodes: list[GridBox]) -> None:
    """The boxes of one path are as wide as one another, but for a very wide one."""
    boxes = [node for node in nodes if node.box.kind not in ("join", "end") and node.width <= _MAX_EVEN_WIDTH]
    width = max((node.width for node in boxes), default=0)
    for node in boxes:
        node.width, node.left, node.right = width, width / 2, max(node.right, width / 2)


class Packer:
    """Fills `whole` with one set of siblings, for the `Arrangement`."""

    def __init__(
        self, paths: list[list[BoxLayout]], wires: list[Wire], upstream: set[BoxLayout], exit: Wire | None
    ) -> None:
        """`upstream` blocks feed the middle of another, from its left. `exit` carries the main path on."""
        self.whole, self._wires = BoxLayout([], []), wires
        self._placed: set[GridBox] = set()
        for path in paths:
            _even_widths([block.nodes[0] for block in path if len(block.patches) == 1])
        main, *paths = paths
        self._add(main)
        if exit:
            last = max(node.top for path in (main, *paths) for block in path for node in block.nodes)
            self.whole.patches.append(Patch(main[-1].rows, last, exit.source.x, wire=exit))
        stacks = [
            path
            for path in paths
            if not upstream.isdisjoint(path) and len({n.top for block in path for n in block.nodes}) >= TALL
        ]
        for path in stacks:
            paths.remove(path)
            crossing = sum(
                wire.target in self._placed for wire in wires if any(wire.source in b.nodes for b in path)
            )
            self._add(
                path, self._free_places(path, self._reach(path), GUTTER + CLEARANCE * (crossing - 1))[0]
            )
        while paths or wires:
            wire = min(filter(self._is_ready, wires), key=lambda wire: wire.rows, default=None)
            reach, place = min(((self._reach(path), n) for n, path in enumerate(paths)), default=(None, 0))
            if wire and (reach is None or reach.is_loose or wire.rows < reach.rows):
                self._route(wire)
            elif reach:
                path = paths.pop(place)
                self._add(path, self._best_place(path, reach))

    def _is_ready(self, wire: Wire) -> bool:
        return wire.target in self._placed and wire.origin in self._placed

    def _route(self, wire: Wire) -> None:
        self._wires.remove(wire)
        route(wire, self.whole.patches)

    def _reach(self, path: list[BoxLayout]) -> _Reach:
        nodes = {node for block in path for node in block.nodes}
        first, last = min(node.top for node in nodes), max(node.top for node in nodes)
        above = [wire.start for wire in self._wires if wire.target in nodes and wire.origin in self._placed]
        ends = [wire.target for wire in self._wires if wire.origin in nodes and wire.target in self._placed]
        top = max((row + 1 for row, _ in above if row < first), default=first)
        bottom = min(
            (end.top - bool(end.frames and end.frames[-1].top == end.top) for end in ends if end.top > last),
            default=last,
        )
        below = [(end.top, end.x) for end in ends]
        ties = [*below, *((row + 1, x) for row, x in above)]
        return _Reach(not ties, bottom - top + 1, top, min(below or ties or [(0, 0)])[1], ties)

    def _free_places(self, path: list[BoxLayout], reach: _Reach, least_gap: float = GAP) -> list[float]:
        """The nearest on the left, and on the right."""
        line, anchor, taken = Patch(reach.top, reach.top + reach.rows - 1, 0), reach.anchor, []
        for own in [line, *(patch for block in path for patch in block.patches)]:
            start, end, framed_gap = own.start, own.end, max(least_gap, GUTTER * (type(own) is GridFrame))
            for other in in_rows(self.whole.patches, own.top, own.bottom):
                gap = framed_gap if type(other) is GridFrame else least_gap
                taken.append((other.start - gap - end, other.end + gap - start))
        return nearest_free(taken, [anchor])

    def _best_place(self, path: list[BoxLayout], reach: _Reach) -> float:
        def cost(x: float) -> float:
            patches = self.whole.patches
            crossed = sum(len(crossed_patches(patches, row, x, end)) for row, end in reach.ties)
            return abs(x - reach.anchor) + _LEFT_COST * (x < reach.anchor) + CROSSING_COST * crossed

        return min(self._free_places(path, reach), key=cost)

    def _add(self, path: list[BoxLayout], x: float = 0) -> None:
        """With those of its arrows that can run straight, before others take their room."""
        for block in path:
            block.move(0, x)
        nodes = [node for block in path for node in block.nodes]
        self.whole.nodes += nodes
        self.whole.patches += [patch for block in path for patch in block.patches]
        self._placed.update(nodes)
        downwards = [wire for wire in self._wires if not wire.fork and wire.source.top < wire.target.top]
        ready = sorted(filter(self._is_ready, downwards), key=lambda wire: wire.rows)
        straight = [wire for wire in ready if wire.source.x == wire.target.x]
        links = [
            [wire for wire in straight if wire.source in upper.nodes and wire.target in lower.nodes]
            for upper, lower in pairwise(path)
        ]
        links.append([wire for wire in ready if wire.source in path[-1].nodes and wire.target not in nodes])
        links.append([wire for wire in ready if wire.target in path[0].nodes and wire.source not in nodes])
        for candidates in filter(None, links):
            self._route(candidates[0])
