"""Semantic groups: the steps of a call gathered into a few parts, each with what it is for.

Ideas are cut out first. The other steps cluster round their computations, and the clusters are merged where
they do the same side by side, where one comment heads them, and last for want of room.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import groupby, pairwise

from msgspec import Struct

from shapetrace.analysis.meaning.clusters import Cluster, Clusterer
from shapetrace.analysis.meaning.comments import Heading
from shapetrace.analysis.meaning.compounds import rounds, title_of_loop, title_of_several
from shapetrace.analysis.meaning.contents import HEAVY, MOVE, Telling
from shapetrace.analysis.meaning.idea_groups import idea_groups
from shapetrace.analysis.meaning.passages import Passage
from shapetrace.analysis.meaning.steps import StepWords
from shapetrace.analysis.meaning.titles import title_of, with_purpose, with_results
from shapetrace.analysis.meaning.topics import MAJOR
from shapetrace.analysis.page.loops import FoldedBlock, FoldedLoop, FoldedStep, nodes_in
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.records.schema import Call
from shapetrace.source import scopes

MAX_GROUPS = 9
_MAX_CAREFUL = 400  # with more groups than this, neighbours are first merged blindly
_MAX_TITLED_STEPS = 8 * _MAX_CAREFUL  # of a loop that does not fold; a longer one is only cut into stretches
_MAX_LOOP_STEPS = 24
_MAX_UNDER_HEADING = 3  # groups; a comment over more is likely to be about the first few only


class Group(Struct, eq=False):
    """Some steps of a page that serve one purpose, with its title. A page has a section for each."""

    nodes: list[FoldedStep]
    main: FoldedStep
    title: Phrase  # from the computation alone
    sentence: Phrase | None = None  # its idea's
    is_idea: bool = False  # its title names one, or several
    is_pinned: bool = False
    passage: Passage | None = None  # where it is one computation and no idea
    loop: range | None = None  # where it is only a part of a loop's body
    heading: str | None = None  # the author's comment, where it is about just these steps and titles them
    comments: list[str] = []  # the other comments that begin within it


def _in_order(nodes: Iterable[FoldedStep]) -> list[FoldedStep]:
    return sorted(nodes, key=lambda node: node.number)


def _folded_bodies(block: FoldedBlock) -> Iterator[list[FoldedStep]]:
    for part in block:
        if isinstance(part, FoldedLoop):
            yield list(nodes_in(part.body))
            yield from _folded_bodies(part.body)


class _Grouper:
    """Makes the groups of one page, a level of loops at a time."""

    def __init__(self, words: StepWords, pinned: Collection[FoldedStep]) -> None:
        self.words, self.graph, self.pinned = words, words.graph, set(pinned)
        self.clusterer = Clusterer(words)
        # An idea gives way to a reader who has titled several of its steps.
        self._claims = [
            (set(nodes), told) for nodes, told in idea_groups(words) if len(self.pinned & set(nodes)) < 2
        ]
        self._loops = self._loops_of_steps()

    def _loops_of_steps(self) -> dict[FoldedStep, list[range]]:
        """The loops around each step, outermost first, as the numbers of their steps.

        They are both the source's, whose iterations may differ, and the stretches of them that are folded.
        """
        function, members = self.graph.steps.function, defaultdict(list)
        for node in self.graph.nodes if function else ():
            for loop in scopes.loops_around(function, node.step.node) if function and node.step.node else ():
                members[loop].append(node)
        bodies = [*members.values(), *_folded_bodies(self.graph.block)]
        extents = {range(body[0].number, body[-1].number + 1) for body in bodies if self._comes_round(body)}
        loops: dict[FoldedStep, list[range]] = {node: [] for node in self.graph.nodes}
        for extent in sorted(extents, key=len, reverse=True):
            for number in extent:
                loops[self.graph.nodes[number - 1]].append(extent)
        return loops

    def groups(self) -> list[Group]:
        groups = self._fewer(self._under_headings(self._level(self.graph.nodes, 0)))
        shown = {self.clusterer.heading(group.main) for group in groups if group.heading} | {None}
        for group in groups:
            headings = [
                each for each in dict.fromkeys(map(self.clusterer.heading, group.nodes)) if each not in shown
            ]
            group.comments = [heading.text for heading in headings if heading]
            shown.update(headings)
        return groups

    def _level(self, nodes: list[FoldedStep], depth: int) -> list[Group]:
        """The groups of a function's or a loop's body."""
        plain: list[FoldedStep] = []
        opened: list[Group] = []
        loops: dict[FoldedStep, tuple[list[FoldedStep], Group]] = {}
        for around, stretch in groupby(nodes, lambda node: self._loops[node][depth : depth + 1]):
            body = list(stretch)
            if not around:
                plain += body
            elif claim := self._claim_over(body):
                claim.update(body)
                plain += body
            else:
                inner = self._level(body, depth + 1) if len(body) <= _MAX_TITLED_STEPS else self._cut(body)
                if self._is_told_in_parts(body, inner, nodes):
                    opened += [self._in_loop(group, around[0]) for group in inner]
                else:
                    loop = self._whole_loop(body, inner)
                    loops[loop.main] = body, loop
        clusters = self._seeds(plain) + [
            Cluster(list(body), main, None, True, loop.is_pinned) for main, (body, loop) in loops.items()
        ]
        clusters.sort(key=lambda cluster: cluster.nodes[0].number)
        groups = []
        for cluster in self.clusterer.joined(clusters):
            group = (
                loops[cluster.main][1] if cluster.is_loop and cluster.main in loops else self._titled(cluster)
            )
            group.nodes = cluster.nodes
            groups.append(group)
        return self._without_twins(self._ordered(groups + opened))

    def _cut(self, body: list[FoldedStep]) -> list[Group]:
        """Stretches of whole rounds, of about equal length."""
        parts: list[list[FoldedStep]] = [[]]
        for node in body:
            if (
                len(parts[-1]) * (MAX_GROUPS - 1) >= len(body)
                and node.step.item.span == body[0].step.item.span
            ):
                parts.append([])
            parts[-1].append(node)
        return [Group(part, self.words.main(part), title_of_several(self.words, part, [])) for part in parts]

    def _comes_round(self, body: list[FoldedStep]) -> bool:
        """A loop that ran once is no more than its body."""
        return rounds(body[0], body) > 1

    def _is_told_in_parts(self, body: list[FoldedStep], inner: list[Group], level: list[FoldedStep]) -> bool:
        """Whether a loop is so much of a page that one group would leave the page without structure."""
        if all(len(node.steps) > 1 for node in body) and len({len(node.steps) for node in body}) == 1:
            heavy = [group for group in inner if self.words.effort(group.main) == HEAVY]
            return len(heavy) > 2 and len(body) > len(level) / 2
        # Iterations that differ are told one by one if each is one step, as in a Sequential, or is long.
        is_all = set(body).issuperset(node for node in level if self.words.effort(node) == HEAVY)
        is_one_place = len({node.step.item.span for node in body}) == 1
        is_stack = isinstance(body[0].step.item, Call) and len({node.step.item.name for node in body}) == 1
        if is_stack and len(inner) == 2 and not inner[0].sentence:
            return False  # a stack whose first layer has other names for its sizes
        return is_all and (
            (is_one_place and (len(inner) > 1 or bool(inner[0].sentence))) or len(body) > _MAX_LOOP_STEPS
        )

    def _core(self, nodes: Collection[FoldedStep]) -> set[FoldedStep]:
        """Those that do most."""
        most = max(map(self.words.effort, nodes))
        return {node for node in nodes if self.words.effort(node) == most}

    def _claim_over(self, body: list[FoldedStep]) -> set[FoldedStep] | None:
        """The steps of the one idea that a loop is part of as a whole."""
        match [claim for claim, _ in self._claims if not claim.isdisjoint(body)]:
            case [claim] if self._core(body) <= claim and self._spans_rounds(claim):
                return claim
        return None

    def _spans_rounds(self, claim: set[FoldedStep]) -> bool:
        """Whether it is one idea over all iterations, and not one that each iteration carries out anew."""
        told = next(told for nodes, told in self._claims if nodes is claim)
        main = self.words.main(_in_order(claim))
        return told.idea in self.words.contents.holders(main.steps[-1].item)

    def _seeds(self, nodes: list[FoldedStep]) -> list[Cluster]:
        """A cluster for each idea that is mostly among these steps, and one for each other step."""
        free, clusters = set(nodes), []
        for claim, told in self._claims:
            members = _in_order(claim & free)
            # An idea that several loops share out, a layer to each, titles none of them.
            if members and self._core(claim) <= free:
                free -= claim
                clusters.append(self._cluster(members, told))
        return clusters + [self._cluster([node], None) for node in nodes if node in free]

    def _cluster(self, nodes: list[FoldedStep], told: Telling | None) -> Cluster:
        return Cluster(nodes, self.words.main(nodes), told, is_pinned=not self.pinned.isdisjoint(nodes))

    def _titled(self, cluster: Cluster) -> Group:
        nodes, main, words = cluster.nodes, cluster.main, self.words
        told = cluster.told or words.idea(main)
        if told and (cluster.told or words.effort(main) > MOVE or len(nodes) == 1):
            return Group(nodes, main, words.title_of_idea(told), told.sentence, True, cluster.is_pinned)
        passage = Passage(words, nodes, main)
        holds_ideas = any(topic.rank == MAJOR for topic in words.contents.topics([main.step.item]))
        return Group(nodes, main, title_of(passage), None, holds_ideas, cluster.is_pinned, passage)

    def _in_loop(self, group: Group, loop: range) -> Group:
        is_folded = all(len(self.graph.nodes[number - 1].steps) > 1 for number in loop)
        if is_folded and group.loop is None and group.title.key != "title.loop":  # which counts all rounds
            group.title = phrase("title.each_round", title=group.title)
        group.loop = group.loop or loop
        return group

    def _whole_loop(self, body: list[FoldedStep], inner: list[Group]) -> Group:
        title = title_of_loop(self.words, body, [group.title for group in inner])
        # Of a stack, it goes without saying that each layer is a residual block.
        sentence = inner[0].sentence if len(inner) == 1 else None
        sentence = None if sentence and sentence.key.startswith("idea_residual.") else sentence
        is_idea, is_pinned = any(group.is_idea for group in inner), not self.pinned.isdisjoint(body)
        return Group(body, self.words.main(body), title, sentence, is_idea, is_pinned)

    def _ordered(self, groups: list[Group]) -> list[Group]:
        """As their main steps ran, except that a group comes after all that it needs."""
        owner = {node: group for group in groups for node in group.nodes}
        for node in sorted(owner, key=lambda node: -node.number):
            # A view goes with its first user, or two groups would each have to come after the other.
            users = (owner[user] for user in self.graph.consumers(node) if user in owner)
            own, first = owner[node], min(users, key=lambda group: group.main.number, default=owner[node])
            if node.number < first.main.number < own.main.number and not self._is_work_of(own, node):
                own.nodes = [other for other in own.nodes if other is not node]
                first.nodes, owner[node] = _in_order([node, *first.nodes]), first
        ordered: dict[Group, None] = {}
        entered: set[Group] = set()
        waiting = sorted(groups, key=lambda group: -group.main.number)
        while waiting:
            group = waiting[-1]
            if group in entered:
                ordered[waiting.pop()] = None
                continue
            entered.add(group)
            needs = {owner[p] for node in group.nodes for p in self.graph.producers(node) if p in owner}
            waiting += sorted(needs - entered, key=lambda group: -group.main.number)
        return list(ordered)

    def _is_work_of(self, group: Group, node: FoldedStep) -> bool:
        """A view that a group merely shares with others is none of its work."""
        return node.number >= group.main.number or self.words.effort(node) > MOVE

    def _feeds(self, first: Group, second: Group) -> bool:
        members = {node for node in first.nodes if self._is_work_of(first, node)}
        return any(producer in members for node in second.nodes for producer in self.graph.producers(node))

    def _merged(self, groups: list[Group]) -> Group:
        nodes = _in_order(node for group in groups for node in group.nodes)
        title = title_of_several(self.words, nodes, [group.title for group in groups])
        main, is_pinned = self.words.main([group.main for group in groups]), any(g.is_pinned for g in groups)
        return Group(nodes, main, title, is_pinned=is_pinned, loop=groups[0].loop)

    def _without_twins(self, groups: list[Group]) -> list[Group]:
        """Neighbours that do the same to different tensors are one group."""
        stretches: list[list[Group]] = []
        for group in groups:
            last = stretches[-1] if stretches else []
            is_twin = (
                last and (last[0].title, last[0].loop) == (group.title, group.loop) and not group.is_pinned
            )
            follows = is_twin and any(self._feeds(twin, group) for twin in last[-4:])
            if follows and group.is_idea and self.words.effort(group.main) < HEAVY:
                last[-1].nodes += group.nodes  # one sum of several terms
            elif is_twin and not follows:
                last.append(group)
            else:
                stretches.append([group])
        merged = []
        for first, *others in stretches:
            if first.passage and first.loop is None:
                passages = [twin.passage for twin in (first, *others) if twin.passage]
                first.title = with_results(first.title, passages)
                titles = {with_purpose(first.title, each) for each in passages if not first.is_idea}
                first.title = titles.pop() if len(titles) == 1 else first.title
            elif others:
                first.title = phrase("title.paths", title=first.title, count=len(others) + 1)
            if any(twin.sentence != first.sentence for twin in others):
                first.sentence = None
            first.nodes = _in_order(node for twin in (first, *others) for node in twin.nodes)
            merged.append(first)
        return merged

    def _under_headings(self, groups: list[Group]) -> list[Group]:
        """A comment titles the groups under it, if none is an idea and they are few and connected."""
        under: dict[Heading | None, set[Group]] = defaultdict(set)
        for group in groups:
            for node in group.nodes:
                if node is group.main or self.words.effort(node) == HEAVY:
                    under[self.clusterer.heading(node)].add(group)
        merged = []
        for heading, stretch in groupby(groups, lambda group: self.clusterer.heading(group.main)):
            section = list(stretch)
            if heading and heading.is_title and self._is_section(section, heading, under):
                group = self._merged(section) if len(section) > 1 else section[0]
                group.heading, section = heading.text, [group]
            merged += section
        return merged

    def _is_section(
        self, groups: list[Group], heading: Heading, under: dict[Heading | None, set[Group]]
    ) -> bool:
        working = (node for group in groups for node in group.nodes if self.words.effort(node) == HEAVY)
        # In `x - self.cycle(i)`, the ideas inside the call are not all that the comment is about.
        is_one_statement = len(groups) > len({self.clusterer.statement(group.main) for group in groups}) == 1
        return (
            len(under[heading]) == len(groups) <= _MAX_UNDER_HEADING
            and all(self.clusterer.heading(node) == heading for node in working)
            and all(group.loop == groups[0].loop for group in groups)
            and not any(group.is_idea and not (group.passage and is_one_statement) for group in groups)
            and sum(group.is_pinned for group in groups) < 2
            and all(
                any(self._feeds(group, later) for later in groups[place:])
                for place, group in enumerate(groups[:-1], 1)
            )
        )

    def _fewer(self, groups: list[Group]) -> list[Group]:
        while len(groups) > _MAX_CAREFUL:
            runs = [list(run) for _, run in groupby(groups, lambda group: group.loop)]
            groups = [self._merged(run[place : place + 8]) for run in runs for place in range(0, len(run), 8)]
        costs = [self._cost(*pair) for pair in pairwise(groups)]
        while len(groups) > MAX_GROUPS:
            place = costs.index(min(costs))
            groups[place : place + 2] = [self._merged(groups[place : place + 2])]
            del costs[place]
            for near in (place - 1, place):
                if 0 <= near < len(costs):
                    costs[near] = self._cost(groups[near], groups[near + 1])
        return groups

    def _cost(self, first: Group, second: Group) -> tuple[int, ...]:
        """What merging two neighbours would break, the worst first, and then how large it would be."""
        return (
            first.loop != second.loop,
            not self._feeds(first, second),
            first.is_pinned + second.is_pinned,
            sum(group.is_idea or bool(group.heading) for group in (first, second)),
            sum(self.words.effort(node) for node in first.nodes + second.nodes),
        )


def find_groups(words: StepWords, pinned: Collection[FoldedStep] = ()) -> list[Group]:
    """`pinned` are the steps to which annotations give a title. Each leads a group of its own if it can."""
    return _Grouper(words, pinned).groups()
