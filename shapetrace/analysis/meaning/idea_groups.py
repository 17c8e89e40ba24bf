"""Cuts the steps of a page along its ideas: a group for an idea, or one for each of its parts."""

from collections import defaultdict
from collections.abc import Iterator

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.ideas import Idea
from shapetrace.analysis.meaning.contents import HEAVY, MOVE, Telling, is_finishing
from shapetrace.analysis.meaning.steps import StepWords
from shapetrace.analysis.page.loops import FoldedStep

IdeaGroup = tuple[list[FoldedStep], Telling]
_MAX_WHOLE = 4  # heavy steps in an idea that is told as one group


class _Cutter:
    """Walks down the ideas that a page's steps belong to, as far as the page needs to be told in detail."""

    def __init__(self, words: StepWords) -> None:
        self.words, self.contents, self.nodes = words, words.contents, words.graph.nodes
        self.holders = {node: self.contents.holders(node.step.item, words.scope) for node in self.nodes}
        self.heavy = {node for node in self.nodes if words.effort(node) == HEAVY}

    def _ops(self, nodes: list[FoldedStep]) -> set[int]:
        return {op for node in nodes for step in node.steps for op in ops_in(step.item)}

    def _by_idea(self, nodes: list[FoldedStep], depth: int) -> dict[Idea, list[FoldedStep]]:
        members = defaultdict(list)
        for node in nodes:
            for idea in self.holders[node][depth : depth + 1]:
                members[idea].append(node)
        return members

    def cut(self, nodes: list[FoldedStep], depth: int) -> Iterator[IdeaGroup]:
        for idea, members in self._by_idea(nodes, depth).items():
            # A step that is an idea by itself has its title anyway, and may yet join its neighbours.
            if len(members) > 1 and idea.role != "mask":
                yield from self._groups(idea, members, depth)

    def _groups(self, idea: Idea, members: list[FoldedStep], depth: int) -> list[IdeaGroup]:
        whole = self.contents.told_as(idea, self._ops(members))
        heavy = self.heavy.intersection(members)
        is_the_page = heavy == self.heavy and (bool(heavy) or len(members) > len(self.nodes) / 2)
        is_all_of_it = whole and whole.sentence == idea.sentence and not is_the_page
        # The gates of a recurrence only make sense together.
        if whole and (is_all_of_it or idea.role == "recurrence") and len(heavy) <= _MAX_WHOLE:
            return [(members, whole)]
        inner = self._parts(idea, members, depth)
        is_one_piece = len(inner) < 2 and (idea.role != "residual" or not heavy)
        return [(members, whole)] if whole and is_one_piece else inner

    def _parts(self, idea: Idea, members: list[FoldedStep], depth: int) -> list[IdeaGroup]:
        """The ideas inside it that are worth a group, and its parts without those."""
        is_residual = idea.role == "residual"
        children = [
            nodes
            for child, nodes in self._by_idea(members, depth + 1).items()
            if is_residual
            or not (child.role in ("layout", "mask") or is_finishing(child) or self._is_a_part(child, idea))
        ]
        groups = list(self.cut([node for nodes in children for node in nodes], depth + 1))
        taken = {node for nodes in children for node in nodes}
        cores = {node: self.contents.core(ops_in(node.step.item)) for node in members if node not in taken}
        for part in idea.parts:
            nodes = [node for node, core in cores.items() if part.ops.issuperset(core)]
            is_shown = any(self.words.effort(node) > MOVE for node in nodes) or idea.role == "layout"
            told = self.contents.told_as(idea, self._ops(nodes) & part.ops) if is_shown else None
            if told and not (is_residual and part.name == "branch"):
                groups.append((nodes, told))
        # A call that holds several parts, such as the core of attention, is told as those.
        claimed = {node for nodes, _ in groups for node in nodes}
        alone = (
            (node, self.words.idea(node)) for node in members if node not in claimed and node in self.heavy
        )
        return groups + [([node], told) for node, told in alone if told and not is_residual]

    def _is_a_part(self, child: Idea, idea: Idea) -> bool:
        """Whether it is all that a part computes, so that the part's title says it better."""
        core = self.contents.core(child.ops)
        part = idea.part_at(core[0])
        return part is not None and child.ops.issuperset(self.contents.core(part.ops))


def idea_groups(words: StepWords) -> list[IdeaGroup]:
    """No step is in two of them, and many are in none."""
    cutter = _Cutter(words)
    return list(cutter.cut(cutter.nodes, 0))
