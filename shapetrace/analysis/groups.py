"""Semantic groups: the steps of a call gathered into at most seven parts, each with what it is for."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from shapetrace.analysis.comments import Headings
from shapetrace.analysis.loops import Loop, Node, nodes_in
from shapetrace.analysis.meanings import MOVES
from shapetrace.analysis.patterns import find_patterns
from shapetrace.analysis.phrases import Code, Phrase, phrase
from shapetrace.analysis.purposes import main_op, step_meaning
from shapetrace.analysis.wiring import Wiring

MAX_GROUPS = 7
_MAX_CAREFUL = 400  # with more parts than this, neighbours are first merged blindly
_MAX_COMMENT_TITLE = 60
_FOLLOWERS = frozenset({"activation", "dropout", "escape"})
_LIGHT = MOVES | _FOLLOWERS | {"factory"}
_WEIGHTS = {"call": 3.0, "elementwise": 0.6, "activation": 0.5, "other": 0.8, "reduce": 1.2, "norm": 1.2}
_WEIGHTS |= {
    "cat": 0.45,
    "stack": 0.45,
    "split": 0.45,
    "unfold": 0.9,
    "pad": 0.45,
    "assign": 0.4,
    "repeat": 0.3,
}
_WEIGHTS |= {
    "reshape": 0.3,
    "index": 0.28,
    "permute": 0.25,
    "factory": 0.15,
    "copy": 0.01,
    "dropout": 0.02,
    "escape": 0.1,
}
_WEIGHTS |= {
    "roll": 0.9,
    "flip": 0.5,
    "linear": 2.5,
    "conv": 2.5,
    "matmul": 2.5,
    "attention": 3.5,
    "recurrent": 3.5,
}
_WORTH_ADDING = ("title.split_axis", "title.merge_axes", "title.split")


@dataclass(eq=False)
class Group:
    nodes: list[Node]
    title: Phrase
    family: str  # that of its main step, which gives it its colour
    weight: float
    closed: bool = False  # a loop, a pattern or a call, which takes in no neighbouring steps
    comment: str | None = None  # the author's heading over its first step
    parts: list[tuple[int, float, Phrase]] = field(
        default_factory=list
    )  # once merged: each part's place and title

    @property
    def start(self) -> int:
        return self.nodes[0].number


class Grouper:
    def __init__(self, wiring: Wiring) -> None:
        self.wiring = wiring
        self.meanings = {node: step_meaning(wiring.tree, node.step.item) for node in wiring.nodes}
        self._headings = Headings(wiring.steps.function)
        self._owner: dict[Node, Group] = {}

    def groups(self) -> list[Group]:
        nodes = self.wiring.nodes
        for part in self.wiring.block:
            if isinstance(part, Loop):
                self._claim_loop(part)
        for members, title in find_patterns(self.wiring, self.meanings):
            # A block that is the whole page is better told by its parts.
            if not any(node in self._owner for node in members) and (
                len(members) < len(nodes) or len(nodes) <= 3
            ):
                main = max(members, key=self._weight)
                self._claim(
                    members, title, self.meanings[main].family, max(self._weight(main), 2.0), closed=True
                )
        self._claim_twin_moves()
        for node in nodes:
            if node not in self._owner and self.meanings[node].family not in _LIGHT:
                self._claim_single(node)
        self._attach_light_steps()
        groups = sorted(set(self._owner.values()), key=lambda group: group.start)
        for group in groups:
            if not group.closed:
                self._retitle(group)
        groups = self._reduce(self._merge_twins(self._merge_formulas(groups)))
        used: set[int] = set()
        for group in groups:
            if (heading := self._heading(group.nodes[0])) and heading[0] not in used:
                used.add(heading[0])
                self._title_by_comment(group, heading, groups)
        return groups

    def _weight(self, node: Node) -> float:
        return _WEIGHTS.get(self.meanings[node].family, 2.0)

    def _heading(self, node: Node) -> tuple[int, str] | None:
        span = node.step.item.span
        return self._headings.over(span[0] if span else None)

    def _claim(self, nodes: Iterable[Node], title: Phrase, family: str, weight: float, closed: bool) -> None:
        group = Group(sorted(nodes, key=lambda node: node.number), title, family, weight, closed)
        self._owner.update(dict.fromkeys(group.nodes, group))

    def _claim_single(self, node: Node) -> None:
        meaning = self.meanings[node]
        self._claim(
            [node], meaning.title, meaning.family, self._weight(node), closed=meaning.family == "call"
        )

    def _claim_loop(self, loop: Loop) -> None:
        members = list(nodes_in(loop.body))
        parts = [(node.number, self._weight(node), self.meanings[node].title) for node in members]
        main = max(members, key=self._weight)
        title = phrase("title.loop", body=_summary(parts), count=loop.count)
        self._claim(members, title, self.meanings[main].family, self._weight(main) + 1, closed=True)

    def _claim_twin_moves(self) -> None:
        """The same rearrangement of several tensors, one after the other, is a stage of its own."""
        stretch: list[Node] = []
        for node in [*self.wiring.nodes, None]:
            is_move = (
                node is not None
                and node not in self._owner
                and self.meanings[node].family in ("permute", "reshape")
            )
            if stretch and not (
                node and is_move and self.meanings[node].title == self.meanings[stretch[0]].title
                and not set(self.wiring.producers(node)) & set(stretch)
            ):  # fmt: skip
                if len(stretch) > 1:
                    meaning = self.meanings[stretch[0]]
                    self._claim(stretch, meaning.title, meaning.family, 0.7, closed=True)
                stretch = []
            if node and is_move:
                stretch.append(node)

    def _statement(self, node: Node) -> object:
        function, span = self.wiring.steps.function, node.step.item.span
        return function.statements.get(span[0]) if function and span else None

    def _join(self, node: Node, neighbours: list[Node], even_closed: bool = False) -> bool:
        owners = {self._owner.get(neighbour) for neighbour in neighbours}
        group = owners.pop() if len(owners) == 1 else None
        if group is None or (group.closed and not even_closed):
            return False
        group.nodes = sorted([*group.nodes, node], key=lambda member: member.number)
        self._owner[node] = group
        return True

    def _attach_light_steps(self) -> None:
        """Reshaping and the like belong to the computation that they prepare for or tidy up after."""
        wiring = self.wiring
        light = [node for node in wiring.nodes if node not in self._owner]
        for node in light:
            family, producers = self.meanings[node].family, wiring.producers(node)
            statement = self._statement(node)
            same_statement = (
                bool(producers) and statement is not None and self._statement(producers[0]) is statement
            )
            prepares = (
                any(self._statement(user) is statement for user in wiring.consumers(node))
                and not same_statement
            )
            same_heading = bool(producers) and self._heading(producers[0]) == self._heading(node)
            if family in ("dropout", "copy"):
                self._join(node, producers, even_closed=True)
            elif family in _FOLLOWERS or (
                not prepares and same_heading and family not in ("cat", "stack", "unfold")
            ):
                self._join(node, producers)
        for node in reversed(light):
            family = self.meanings[node].family
            if node not in self._owner and family not in ("activation", "cat", "stack", "unfold"):
                self._join(node, wiring.consumers(node), even_closed=family in ("factory", "copy"))
        for node in light:
            if node not in self._owner:
                sources = [
                    n for n in wiring.producers(node) if n in self._owner and self._owner[n].family in _LIGHT
                ]
                if not self._join(node, sources[-1:]):
                    self._claim_single(node)

    def _retitle(self, group: Group) -> None:
        main = max(group.nodes, key=self._weight)
        group.title, group.family, group.weight = (
            self.meanings[main].title,
            self.meanings[main].family,
            self._weight(main),
        )
        for node in group.nodes:
            meaning = self.meanings[node]
            if node.number > main.number:
                if meaning.family == "activation" or meaning.title.key in _WORTH_ADDING:
                    group.title = phrase("title.then", first=group.title, second=meaning.title)
                    return
                if meaning.family == "permute" and group.family == "elementwise":
                    second = phrase("title.move_back") if self._undoes_a_move(node) else meaning.title
                    group.title = phrase("title.and", first=group.title, second=second)
                    return

    def _undoes_a_move(self, node: Node) -> bool:
        def order(move: Node) -> tuple[int | None, ...]:
            op = main_op(self.wiring.tree, move.step.item)
            return op.action.links[0] if op and op.action and op.action.family == "permute" else ()

        back = order(node)
        earlier = (order(other) for other in self.wiring.nodes[: node.number - 1])
        return any(
            len(there) == len(back)
            and all(link is not None and back[link] == axis for axis, link in enumerate(there))
            for there in earlier
        )

    def _feeds(self, first: Group, second: Group) -> bool:
        members = set(first.nodes)
        return any(producer in members for node in second.nodes for producer in self.wiring.producers(node))

    def _merge_formulas(self, groups: list[Group]) -> list[Group]:
        """Several elementwise steps of one statement are one formula."""
        merged: list[Group] = []
        for group in groups:
            merged.append(group)
            while len(merged) > 1 and all(
                part.family == "elementwise" and not part.closed for part in merged[-2:]
            ):
                first, second = merged[-2:]
                if self._statement(first.nodes[-1]) is not self._statement(second.nodes[0]):
                    break
                nodes = sorted(first.nodes + second.nodes, key=lambda node: node.number)
                name = next((self.wiring.steps.names.get(tensor) for tensor in nodes[-1].step.outputs), None)
                title = (
                    first.title
                    if first.title == second.title
                    else phrase("title.formula", name=Code(name))
                    if name
                    else phrase("title.result_formula")
                )
                merged[-2:] = [Group(nodes, title, "elementwise", 0.9)]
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
        for first, *others in stretches:
            if others:
                count = len(others) + 1
                first.nodes = sorted(
                    (n for twin in (first, *others) for n in twin.nodes), key=lambda n: n.number
                )
                first.title = phrase(
                    f"title.paths_{count if count < 4 else 'n'}", title=first.title, count=count
                )
                first.weight *= 1.3
        return [stretch[0] for stretch in stretches]

    def _reduce(self, groups: list[Group]) -> list[Group]:
        while len(groups) > _MAX_CAREFUL:
            groups = [_merged(groups[place : place + 2]) for place in range(0, len(groups), 2)]
        costs = [self._cost(*pair) for pair in zip(groups, groups[1:])]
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
        heading = self._heading(second.nodes[0])
        cost += 3.0 if heading != self._heading(first.nodes[-1]) else -0.5 * bool(heading)
        return cost + (0.0 if self._feeds(first, second) else 0.8)

    def _title_by_comment(self, group: Group, heading: tuple[int, str], groups: list[Group]) -> None:
        """A comment that heads exactly this group says it better than a summary of several parts."""
        text = heading[1]
        is_exact = all(
            (self._heading(n) == heading) == (other is group) for other in groups for n in other.nodes
        )
        if (
            is_exact
            and (group.parts or group.title.key.endswith("formula"))
            and len(text) <= _MAX_COMMENT_TITLE
        ):
            group.title = phrase("title.comment", text=text.rstrip(".:。："))
        else:
            group.comment = text


def _summary(parts: list[tuple[int, float, Phrase]]) -> Phrase:
    """The two weightiest different titles, in the order run."""
    distinct = {title: (place, weight) for place, weight, title in reversed(parts)}
    ranked = sorted(distinct, key=lambda title: (-distinct[title][1], distinct[title][0]))
    chosen = [title for title in ranked[:2] if distinct[title][1] >= distinct[ranked[0]][1] / 5]
    chosen.sort(key=lambda title: distinct[title][0])
    return chosen[0] if len(chosen) == 1 else phrase("title.then", first=chosen[0], second=chosen[1])


def _merged(groups: list[Group]) -> Group:
    parts = [part for group in groups for part in group.parts or [(group.start, group.weight, group.title)]]
    nodes = sorted((node for group in groups for node in group.nodes), key=lambda node: node.number)
    family = max(groups, key=lambda group: group.weight).family
    return Group(nodes, _summary(parts), family, sum(group.weight for group in groups), True, parts=parts)
