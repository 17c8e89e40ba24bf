"""The flow of values between the leaves of an architecture, from which a figure gets its arrows."""

from collections import defaultdict
from itertools import pairwise
from typing import NamedTuple

from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.skeleton import Skeleton


class LeafLink(NamedTuple):
    """The first flow of values from one leaf to another."""

    node: int  # of the skeleton, that it starts at
    tensor: int | None  # as it arrives; None if it goes through Python
    is_signal: bool  # as opposed to a mask or an index

    def is_stronger_than(self, other: "LeafLink") -> bool:
        return (self.is_signal, self.tensor is not None) > (other.is_signal, other.tensor is not None)


Ends = tuple[Component, Component]


class LeafLinks:
    """The links of one `Architecture`. Those from a repeat to the next are not `forward`: ×N implies them."""

    def __init__(self, skeleton: Skeleton, leaves: list[Component]) -> None:
        self._skeleton = skeleton
        self._leaf_of = {node: leaf for leaf in leaves for node in leaf.ops}
        self.forward: dict[Ends, LeafLink] = {}
        """In the order of their ends."""
        self.carried: dict[Ends, LeafLink] = {}
        """Those worth drawing even so, as in a recurrence: a repeat that reuses its weights."""
        arriving = self._arriving()
        backward: dict[Ends, LeafLink] = {}
        for end in leaves:
            earlier = {start: link for start, link in arriving[end].items() if start.number < end.number}
            self.forward |= {(start, end): link for start, link in earlier.items()}
            varies = end.form == "join" and any(leaf.is_partial for leaf in (end, *earlier))
            has_skip = varies and self._add_late_skip(end)
            # Without it, a box would seem to work on nothing, or a join to have only one part.
            lacks_source = len(earlier) < 1 + (end.form == "join") and not has_skip
            for start, link in arriving[end].items():
                if start.number > end.number and link.is_signal:
                    backward[start, end] = link
                    if lacks_source or self.is_recurrent(start, end):
                        self.carried[start, end] = link
        # Nor may a result seem to go nowhere, as in a WaveNet, whose last residual sum is not used.
        leading_on = {start for start, _ in (*self.forward, *self.carried)}
        for (start, end), link in backward.items():
            if start not in leading_on:
                leading_on.add(start)
                self.carried[start, end] = link

    def _arriving(self) -> dict[int | Component, dict[Component, LeafLink]]:
        """At each hub and leaf, from each leaf."""
        leaf_of = self._leaf_of
        arriving: dict[int | Component, dict[Component, LeafLink]] = defaultdict(dict)
        for node, feeds in self._skeleton.feeds.items():
            known = arriving[leaf_of.get(node, node)]
            for source, tensor, is_signal in feeds:
                own = {leaf_of[source]: LeafLink(source, tensor, is_signal)} if source in leaf_of else None
                for leaf, first in (own or arriving[source]).items():
                    link = LeafLink(
                        first.node, None if first.tensor is None else tensor, is_signal and first.is_signal
                    )
                    if leaf not in known or link.is_stronger_than(known[leaf]):
                        known[leaf] = link
        return arriving

    def is_recurrent(self, start: Component, end: Component) -> bool:
        repeat = next((each for each in start.ancestry if each.repeats and each in end.ancestry), None)
        return repeat is not None and self.reuses_weights(repeat)

    def are_side_by_side(self, repeat: Component) -> bool:
        """Whether none of its repeats works on the one before, apart from a last sum that gathers them."""
        gathers = bool(repeat.children) and repeat.children[-1].form == "join"
        pairs = pairwise(each.ops for each in repeat.occurrences[: repeat.counts[0]])
        is_fed = (
            self._skeleton.is_fed_by(later[: -1 if gathers else None], earlier) for earlier, later in pairs
        )
        return repeat.counts[0] > 1 and not any(is_fed)

    def _add_late_skip(self, join: Component) -> bool:
        """A shortcut that the first repeat lacks gets the arrow that it would have had there, if any."""
        repeat = next((each for each in join.ancestry if each.repeats), join)
        op = next((each.ops[0] for each in join.occurrences if each.ops[0] not in repeat.first.ops), None)
        if op is None:
            return False
        own = next(set(occurrence.ops) for occurrence in repeat.occurrences if op in occurrence.ops)
        skipped = self._skeleton.sources_of(op) - own
        users = {user for node in skipped for user in self._skeleton.users[node] if user in own} - {op}
        entries = {self._leaf_of[user] for user in users} - {join}
        # What a later repeat still reads, such as an encoder's result, is not what its input stands for.
        still_read = {self._leaf_of.get(node) for user in users for node in self._skeleton.sources_of(user)}
        skips = {
            (source, join): link
            for (source, entry), link in self.forward.items()
            if entry in entries and source.number < repeat.number
            if source not in still_read and (source, join) not in self.forward
        }
        self.forward |= skips
        return bool(skips)

    def reuses_weights(self, repeat: Component) -> bool:
        first, *others = (
            self._skeleton.weights_in(each.ops) for each in repeat.occurrences[: repeat.counts[0]]
        )
        return bool(first and others) and all(weights == first for weights in others)

    def leads(self, start: Component, end: Component) -> bool:
        reached = set(start.walk())
        for source, target in self.forward:
            if source in reached:
                reached.add(target)
        return not reached.isdisjoint(end.walk())
