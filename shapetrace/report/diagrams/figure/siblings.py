"""The order among blocks that are placed together: their rows, their paths and their parallel streams."""

from collections import defaultdict

from shapetrace.report.diagrams.figure.grid import BoxLayout, GridBox, Wire

TALL = 4  # rows of a block that another may stand beside


def weight_of(node: GridBox) -> float:
    return 0.3 if node.box.kind == "join" else 1


class Siblings:
    """Blocks that are about to be placed together, and which must come below which."""

    def __init__(self, blocks: list[BoxLayout], wires: list[Wire]) -> None:
        self.block_of = block_of = {node: block for block in blocks for node in block.nodes}
        self.between: dict[Wire, tuple[BoxLayout, BoxLayout]] = {}
        self.before: dict[BoxLayout, list[BoxLayout]] = {block: [] for block in blocks}
        self.after: dict[BoxLayout, list[BoxLayout]] = {block: [] for block in blocks}
        self._outer_sources: dict[BoxLayout, set[GridBox]] = {block: set() for block in blocks}
        fed_within = set()
        for wire in wires:
            if (end := block_of.get(wire.target)) is None:
                continue
            if wire.source not in block_of:
                self._outer_sources[end].add(wire.source)
            if (start := block_of.get(wire.origin)) is end and not wire.fork:
                fed_within.add(wire.target)
            elif start and wire.line is None:
                self.between[wire] = start, end
        self.crossing = {
            wire
            for wire, (_, end) in self.between.items()
            if wire.target in fed_within and wire.target.top > 0 and end.rows >= TALL
        }
        """Those that lead into the middle of a tall block, and so may come from beside it."""
        for wire, (start, end) in self.between.items():
            if wire not in self.crossing and not wire.fork and start not in self.before[end]:
                self.before[end].append(start)
                self.after[start].append(end)
        self.blocks = list(self._in_order(blocks, {}))

    def _in_order(self, blocks: list[BoxLayout], ordered: dict[BoxLayout, None]) -> dict[BoxLayout, None]:
        """Adds each block to `ordered`, after those that must come before it."""
        for block in blocks:
            if block not in ordered:
                self._in_order(self.before[block], ordered)[block] = None
        return ordered

    def rows(self) -> dict[BoxLayout, int]:
        """Each as high as it can be, but what only serves one later block moves down to that."""
        tops: dict[BoxLayout, int] = {}
        feeders: set[BoxLayout] = set()
        for block in self.blocks:
            tops[block] = max((tops[earlier] + earlier.rows for earlier in self.before[block]), default=0)
            if len(self.after[block]) <= 1 and feeders.issuperset(self.before[block]):
                feeders.add(block)
        for block in reversed(self.blocks):
            is_entry = self._outer_sources[block] and not self.before[block]
            if (block in feeders or not self.before[block]) and not is_entry:
                needed = [tops[later] for later in self.after[block]]
                needed += [
                    tops[self.between[w][1]] + w.target.top
                    for w in self.crossing
                    if self.between[w][0] is block
                ]
                tops[block] = max(tops[block], min(needed, default=0) - block.rows)
        return tops

    def paths(self, onward: dict[BoxLayout, float]) -> list[list[BoxLayout]]:
        """The heaviest path, with how it goes on outside; then the heaviest of the rest, and so on."""
        paths, left = [], self.blocks
        aligned = {
            (start, end)
            for wire, (start, end) in self.between.items()
            if end.nodes[1:] and wire.target.x == wire.target.top == 0 and not wire.fork
        }
        fed_from_beside = {self.between[wire][1] for wire in self.crossing}
        while left:
            best: dict[BoxLayout, tuple[float, list[BoxLayout]]] = {}
            for block in left:
                options = [
                    (best[earlier][0] + 2 * ((earlier, block) in aligned), best[earlier][1])
                    for earlier in self.before[block]
                    if earlier in best
                ]
                weight, path = max(
                    options,
                    key=lambda option: option[0],
                    default=(2 * bool(self._outer_sources[block]), []),
                )
                weight += len(self.between) * (block in fed_from_beside)
                best[block] = weight + sum(map(weight_of, block.nodes)), [*path, block]
            paths.append(best[max(best, key=lambda last: best[last][0] + onward.get(last, 0))][1])
            left = [block for block in left if block not in paths[-1]]
        return paths

    def _stream(self, last: BoxLayout) -> list[BoxLayout]:
        """A block with all that leads nowhere else."""
        stream = {last}
        for block in reversed(self.blocks):
            users = {end for wire, (start, end) in self.between.items() if start is block and not wire.fork}
            if users and users <= stream:
                stream.add(block)
        return [block for block in self.blocks if block in stream]

    def parallel_streams(self) -> list[list[BoxLayout]]:
        """Streams of like length that begin at the same place and meet in one box, if there are any."""
        for meeting in reversed(self.blocks):
            ends = [block for block in self.before[meeting] if self.after[block] == [meeting]]
            entries = {
                wire.target
                for wire, (start, end) in self.between.items()
                if start in ends and end is meeting and not wire.fork
            }
            by_origin: dict[frozenset[BoxLayout | GridBox], list[list[BoxLayout]]] = defaultdict(list)
            for stream in map(self._stream, ends if len(ends) > 1 == len(entries) else ()):
                before = frozenset(early for block in stream for early in self.before[block]).difference(
                    stream
                )
                by_origin[before.union(*(self._outer_sources[block] for block in stream))].append(stream)
            for streams in by_origin.values():
                sizes = [sum(block.rows for block in stream) for stream in streams]
                if len(streams) > 1 and 2 * min(sizes) >= max(sizes):
                    return sorted(streams, key=lambda stream: self.blocks.index(stream[-1]))
        return []
