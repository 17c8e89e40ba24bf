"""Semantic groups: the steps of a call gathered into at most seven parts, each with what it is for."""

from collections.abc import Iterable
from itertools import pairwise

from msgspec import Struct

from shapetrace.analysis.meaning.comments import Heading, Headings
from shapetrace.analysis.meaning.descriptions import MOVES
from shapetrace.analysis.meaning.idioms import find_idioms
from shapetrace.analysis.meaning.titles import Part, Titler, summary
from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedLoop, FoldedStep, nodes_in
from shapetrace.analysis.phrases import Phrase, phrase

MAX_GROUPS = 7
_MAX_CAREFUL = 400  # with more parts than this, neighbours are first merged blindly
_COMMENT_TITLE_LENGTHS = range(6, 91)
_FOLLOWERS = frozenset({"activation", "dropout", "escape"})
_LIGHT = MOVES | _FOLLOWERS | {"factory"}
_STANDS_ALONE = ("cat", "stack", "unfold")


class Group(Struct, eq=False):
    """Some steps of a page that serve one purpose, with its title. A page has a section for each."""

    nodes: list[FoldedStep]
    title: Phrase
    weight: float
    closed: bool = False  # a loop, an idiom or a call, which takes in no neighbouring computation
    comment: str | None = None  # the author's heading over its first step
    parts: list[Part] = []  # once merged for want of room


def _in_order(nodes: Iterable[FoldedStep]) -> list[FoldedStep]:
    return sorted(nodes, key=lambda node: node.number)


def _merged(groups: list[Group]) -> Group:
    parts = [part for g in groups for part in g.parts or [(g.nodes[-1].number, g.weight, g.title)]]
    nodes = _in_order(node for group in groups for node in group.nodes)
    return Group(nodes, summary(parts), sum(group.weight for group in groups), True, parts=parts)


class _Grouper:
    """Gathers one call's steps: loops and idioms first, then each computation with its light steps."""

    def __init__(self, wiring: PageGraph, titler: Titler) -> None:
        self.wiring, self.titler, self.family = wiring, titler, titler.family
        spans = (node.step.item.span for node in wiring.nodes)
        self._headings = Headings(wiring.steps.function, (span[0] for span in spans if span))
        self._owner: dict[FoldedStep, Group] = {}

    def groups(self) -> list[Group]:
        self._claim_loops_and_idioms()
        self._claim_twin_moves()
        for node in self.wiring.nodes:
            if node not in self._owner and self.family(node) not in _LIGHT:
                self._claim([node], closed=self.family(node) == "call")
        self._attach_light_steps()
        groups = self._merge_formulas(self._ordered())
        for group in groups:
            if not group.closed:
                group.title = self.titler.of_stretch(group.nodes)
                group.weight = self.titler.weight(self.titler.main(group.nodes))
        groups = self._reduce(self._merge_twins(groups))
        self._add_comments(groups)
        return groups

    def _heading(self, node: FoldedStep) -> Heading | None:
        span = node.step.item.span
        return self._headings.over(span[0] if span else None)

    def _statement(self, node: FoldedStep) -> object:
        function, span = self.wiring.steps.function, node.step.item.span
        return function.statements.get(span[0]) if function and span else node

    def _claim(
        self, nodes: list[FoldedStep], closed: bool, title: Phrase | None = None, weight: float = 0.0
    ) -> None:
        main = self.titler.main(nodes)
        weight = max(weight, self.titler.weight(main))
        group = Group(_in_order(nodes), title or self.titler.meanings[main].title, weight, closed)
        self._owner.update(dict.fromkeys(nodes, group))

    def _claim_loops_and_idioms(self) -> None:
        for part in self.wiring.block:
            if isinstance(part, FoldedLoop):
                members = list(nodes_in(part.body))
                self._claim(members, True, self.titler.of_loop(members), 3.0)
        for members, title in find_idioms(self.wiring, self.titler.describer, self.titler.meanings):
            if any(node in self._owner for node in members):
                continue
            # A block that is the whole page is better told by its parts.
            if not 3 < len(members) == len(self.wiring.nodes):
                self._claim(members, True, title, 2.0)
            elif title.key.startswith("title.residual"):
                self._claim(members[-1:], True, phrase("title.add_back"))

    def _claim_twin_moves(self) -> None:
        """The same rearrangement of several tensors, one after the other, is a stage of its own."""
        stretches: list[list[FoldedStep]] = []
        for node in self.wiring.nodes:
            if node in self._owner or self.family(node) not in ("permute", "reshape"):
                continue
            last = stretches[-1] if stretches else []
            is_twin = (
                last
                and last[-1].number == node.number - 1
                and self.titler.meanings[last[-1]].title == self.titler.meanings[node].title
                and set(last[-8:]).isdisjoint(self.wiring.producers(node))
            )
            if is_twin:
                last.append(node)
            else:
                stretches.append([node])
        for stretch in stretches:
            if len(stretch) > 1:
                self._claim(stretch, True, weight=0.7)

    def _join(self, node: FoldedStep, neighbours: list[FoldedStep], even_closed: bool = False) -> bool:
        owners = {self._owner.get(neighbour) for neighbour in neighbours}
        group = owners.pop() if len(owners) == 1 else None
        if group is None or (group.closed and not even_closed):
            return False
        group.nodes.append(node)
        self._owner[node] = group
        return True

    def _follow_producer(self, node: FoldedStep) -> None:
        family, producers, users = self.family(node), self.wiring.producers(node), self.wiring.consumers(node)
        if family in ("dropout", "copy") or family in _FOLLOWERS:
            self._join(node, producers, even_closed=family in ("dropout", "copy"))
        elif producers and family not in _STANDS_ALONE and self._heading(producers[0]) == self._heading(node):
            statement = self._statement(node)
            continues = self._statement(producers[0]) is statement
            if continues or not any(self._statement(user) is statement for user in users):
                ends_section = bool(users) and self._heading(users[0]) != self._heading(node)
                self._join(node, producers, even_closed=ends_section and self.titler.weight(node) < 0.3)

    def _attach_light_steps(self) -> None:
        """Reshaping and the like belong to the computation that they prepare for or tidy up after."""
        light = [node for node in self.wiring.nodes if node not in self._owner]
        for node in light:
            self._follow_producer(node)
        for node in reversed(light):
            if node not in self._owner and self.family(node) not in ("activation", *_STANDS_ALONE):
                is_trifle = self.titler.weight(node) < 0.2
                self._join(node, self.wiring.consumers(node), even_closed=is_trifle)
        leftovers: set[FoldedStep] = set()
        for node in light:
            if node not in self._owner:
                if not self._join(node, [n for n in self.wiring.producers(node) if n in leftovers][-1:]):
                    self._claim([node], closed=False)
                leftovers.add(node)
        for group in set(self._owner.values()):
            group.nodes = _in_order(group.nodes)

    def _ordered(self) -> list[Group]:
        """As their main steps ran, except that a group comes after all that it needs."""
        place = {group: self.titler.main(group.nodes).number for group in set(self._owner.values())}
        ordered: dict[Group, None] = {}
        entered: set[Group] = set()
        waiting = sorted(place, key=place.__getitem__, reverse=True)
        while waiting:
            group = waiting[-1]
            if group in entered:
                ordered[waiting.pop()] = None
                continue
            entered.add(group)
            needs = {self._owner[source] for node in group.nodes for source in self.wiring.producers(node)}
            waiting += sorted(needs - entered, key=place.__getitem__, reverse=True)
        return list(ordered)

    def _feeds(self, first: Group, second: Group) -> bool:
        members = set(first.nodes)
        return any(producer in members for node in second.nodes for producer in self.wiring.producers(node))

    def _formula_of(self, group: Group) -> tuple[object, ...] | None:
        """Equal for elementwise steps, or reductions of one kind, in one statement."""
        main = self.titler.main(group.nodes)
        title = self.titler.meanings[main].title
        if group.closed or not (self.family(main) == "elementwise" or title.key == "title.reduce"):
            return None
        return self._statement(main), title["statistic"] if title.key == "title.reduce" else None

    def _merge_formulas(self, groups: list[Group]) -> list[Group]:
        merged: list[Group] = []
        previous = None
        for group in groups:
            formula = self._formula_of(group)
            if formula and formula == previous and (formula[1] is None or self._feeds(merged[-1], group)):
                merged[-1].nodes = _in_order(merged[-1].nodes + group.nodes)
            else:
                merged.append(group)
            previous = formula
        return merged

    def _merge_twins(self, groups: list[Group]) -> list[Group]:
        stretches: list[list[Group]] = []
        for group in groups:
            last = stretches[-1] if stretches else []
            if (
                last
                and last[0].title == group.title
                and not any(self._feeds(twin, group) for twin in last[-4:])
            ):
                last.append(group)
            else:
                stretches.append([group])
        for twins in stretches:
            if (count := len(twins)) > 1:
                first = twins[0]
                first.nodes = _in_order(node for twin in twins for node in twin.nodes)
                first.title = phrase(
                    f"title.paths_{count if count < 4 else 'n'}", title=first.title, count=count
                )
                first.weight *= 1.3
        return [twins[0] for twins in stretches]

    def _reduce(self, groups: list[Group]) -> list[Group]:
        while len(groups) > _MAX_CAREFUL:
            groups = [_merged(groups[place : place + 2]) for place in range(0, len(groups), 2)]
        costs = [self._cost(*pair) for pair in pairwise(groups)]
        while len(groups) > MAX_GROUPS:
            place = costs.index(min(costs))
            groups[place : place + 2] = [_merged(groups[place : place + 2])]
            del costs[place]
            for near in (place - 1, place):
                if 0 <= near < len(costs):
                    costs[near] = self._cost(groups[near], groups[near + 1])
        return groups

    def _cost(self, first: Group, second: Group) -> float:
        """Light, connected neighbours under one comment are merged first."""
        cost = min(first.weight, second.weight) + 0.35 * (first.weight + second.weight)
        heading = self._heading(second.nodes[-1])
        cost += 3.0 if heading != self._heading(first.nodes[-1]) else -1.0 * bool(heading)
        return cost + (0.0 if self._feeds(first, second) else 0.8)

    def _add_comments(self, groups: list[Group]) -> None:
        """A comment that heads exactly one group of several parts says it better than their summary."""
        headings = [self._heading(self.titler.main(group.nodes)) for group in groups]
        for place, (group, heading) in enumerate(zip(groups, headings)):
            if heading is None or heading in headings[:place]:
                continue
            if any(self._heading(node) != heading for node in group.nodes if self.family(node) not in _LIGHT):
                continue
            others = (node for other in groups if other is not group for node in other.nodes)
            is_exact = all(self._heading(node) == heading for node in group.nodes) and not any(
                self._heading(node) == heading for node in others
            )
            is_vague = group.parts or group.title.key.endswith("formula")
            if is_exact and is_vague and len(heading.text) in _COMMENT_TITLE_LENGTHS:
                group.title = phrase("title.comment", text=heading.text.rstrip(".:。："))
            else:
                group.comment = heading.text


def find_groups(wiring: PageGraph, titler: Titler) -> list[Group]:
    return _Grouper(wiring, titler).groups()
