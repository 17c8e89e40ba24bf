"""Which earlier ops of a call decide an op through Python, in few enough arrows to draw."""

from collections.abc import Callable, Hashable, Iterable

from shapetrace.analysis.dataflow.influence import Influence
from shapetrace.records.schema import Call

_ALWAYS_SHOWN = 3


class Deciders:
    """The escapes to draw into each step of one call. `CallSteps` asks in the order run.

    In a loop, a step may depend on an escape of every earlier round. It is then given those that no step was
    given yet, and the latest from each place in the code; so a page's arrows grow no faster than its steps.
    """

    def __init__(self, influence: Influence, call: Call, place_of: Callable[[int], Hashable]) -> None:
        self._influence, self._junctions, self._first_op = influence, influence.junctions, call.first_op
        self._place_of = place_of
        self._latest: dict[int, dict[Hashable, int]] = {}  # a source that was met → its last op per place

    def of(self, ops: range) -> list[int]:
        """For the ops of the next step."""
        if not (sources := self._earlier_sources(ops)):
            return []
        escapes = self._meet(sources)
        if len(sources) <= _ALWAYS_SHOWN:
            escapes.update(source for source in sources if source < self._junctions.first)
        return sorted(escapes.union(self._merged(sources).values()))

    def _earlier_sources(self, ops: range) -> set[int]:
        """What the ops depend on in the call's earlier steps."""
        junctions = self._junctions
        sources = {source for op in ops for source in self._influence.on_ops.get(op, ())}
        waiting = list(sources)
        for source in waiting:
            if source in junctions.members and junctions.last_op(source) >= ops.start:
                waiting += junctions.members[source] - sources
                sources |= junctions.members[source]
        return {source for source in sources if self._first_op <= junctions.last_op(source) < ops.start}

    def _meet(self, sources: set[int]) -> set[int]:
        """Returns the escapes among or under `sources` that are met for the first time."""
        members = self._junctions.members
        new = {source for source in sources if source not in self._latest}
        waiting = list(new)
        for source in waiting:
            for member in members.get(source, ()):
                is_inside = self._junctions.last_op(member) >= self._first_op
                if is_inside and member not in new and member not in self._latest:
                    new.add(member)
                    waiting.append(member)
        for source in sorted(new):
            if source in members:
                self._latest[source] = self._merged(members[source])
            else:
                self._latest[source] = {self._place_of(source): source}
        return {source for source in new if source not in members}

    def _merged(self, sources: Iterable[int]) -> dict[Hashable, int]:
        latest: dict[Hashable, int] = {}
        for source in sources:
            for place, escape in self._latest.get(source, {}).items():
                latest[place] = max(escape, latest.get(place, escape))
        return latest
