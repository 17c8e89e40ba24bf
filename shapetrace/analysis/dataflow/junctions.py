"""Junctions: one id for many escapes, which keeps a long loop's dependencies linear in its length.

After n rounds of `total += x.item()`, each use of `total` depends on n escapes. It gets an edge from a
junction of the last few and of the junction before them, and so the same paths with a few edges.
"""

from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from shapetrace.analysis.dataflow.taint import Bundle, Taint, bundle

MAX_DIRECT = 8  # up to this many escapes are listed one by one


class _Timeline(NamedTuple):
    """A junction taken apart, so that any op from `since` on can be given the part that ran before it."""

    since: int
    sources: list[int]  # by the last op of each
    prefixes: list[int]  # junctions of the first MAX_DIRECT sources, of twice as many, and so on


class Junctions:
    """All junctions of a run. A *source* is an op's id or a junction's; these come after the ops'."""

    def __init__(self, op_count: int) -> None:
        self.first = op_count
        self.members: dict[int, frozenset[int]] = {}  # each is made after its members
        self._ids: dict[frozenset[int], int] = {}
        self._last_ops: dict[int, int] = {}
        self._timelines: dict[int, _Timeline] = {}

    def last_op(self, source: int) -> int:
        """The latest op that a source stands for."""
        return self._last_ops.get(source, source)

    def _join(self, sources: Iterable[int]) -> int:
        members = frozenset(sources)
        if members not in self._ids:
            junction = self._ids[members] = self.first + len(self.members)
            self.members[junction] = members
            self._last_ops[junction] = max(map(self.last_op, members))
        return self._ids[members]

    def shortened(self, sources: frozenset[int]) -> frozenset[int]:
        """The sources themselves if they are few, and otherwise their junction."""
        return sources if len(sources) <= MAX_DIRECT else frozenset([self._join(sources)])

    def bounded(self, taint: Taint, now: int) -> Taint:
        """The same taint in a few ids. What reaches past op `now` stays out: each use would take it apart."""
        if len(taint) <= MAX_DIRECT:
            return taint
        computed = [source for source in taint if source >= 0 and self.last_op(source) <= now]
        chosen = [~source for source in taint if source < 0 and self.last_op(~source) <= now]
        short = set(taint)
        if len(computed) > 1:
            short = short.difference(computed) | {self._join(computed)}
        if len(chosen) > 1:
            short = short.difference(~source for source in chosen) | {~self._join(chosen)}
        if isinstance(taint, Bundle):
            return bundle(
                {key: self.bounded(part, now) for key, part in taint.parts.items()}, frozenset(short)
            )
        return frozenset(short)

    def before(self, source: int, op: int) -> list[int]:
        """Sources for as much of `source` as ran before an op."""
        if self.last_op(source) < op:
            return [source]
        if source < self.first:
            return []
        timeline = self._timelines.get(source)
        if timeline is None or op < timeline.since:
            timeline = self._timelines[source] = self._timeline(source, op)
        _, sources, prefixes = timeline
        count = bisect_left(sources, op, key=self.last_op)
        joined = max(count - 1, 0) // MAX_DIRECT
        for place in range(len(prefixes), joined):
            prefixes.append(
                self._join([*prefixes[-1:], *sources[place * MAX_DIRECT : (place + 1) * MAX_DIRECT]])
            )
        rest = sources[joined * MAX_DIRECT : count]
        return [prefixes[joined - 1], *rest] if joined else rest

    def _timeline(self, junction: int, since: int) -> _Timeline:
        sources, seen, waiting = [], {junction}, [junction]
        for source in waiting:
            if source < self.first or self.last_op(source) < since:
                sources.append(source)
            else:
                waiting += self.members[source] - seen
                seen |= self.members[source]
        return _Timeline(since, sorted(sources, key=lambda source: (self.last_op(source), source)), [])
