"""What a call or a stretch of steps holds, in a few words: the idea that it is, or the topics in it.

encoder  ->  "2 layers of self-attention + feed-forward"
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from shapetrace.analysis.calls import CallTree, has_own_class, ops_in
from shapetrace.analysis.ideas import Idea, IdeaPart, Ideas
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import is_linear
from shapetrace.analysis.meaning.descriptions import MOVES, told_family
from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.meaning.topics import (
    ARITHMETIC,
    MAJOR,
    MINOR,
    MIXERS,
    PLAIN,
    Topic,
    leading,
    topic_of,
    with_twins_counted,
)
from shapetrace.analysis.meaning.uses import Uses
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.records.schema import Call, Op

Item = Op | Call

MOVE, LIGHT, HEAVY = range(3)
"""How much an op does: it only places values, it changes each in its place, or it combines several."""
_EFFORTS = dict.fromkeys([*MOVES, "dropout", "factory", "escape", "mask"], MOVE) | dict.fromkeys(
    ["elementwise", "activation", "norm", "other"], LIGHT
)
_MINOR_IDEAS = ("split_heads", "merge_heads", "channels_into_batch", "recombination")
_PLAIN_IDEAS = ("learned_tokens", "blend")
_LEARNING = ("embedding", "linear", "matmul", "softmax", "topk")
_MAX_SAMPLED = 4  # layers of a stack that are searched for stacks of their own
_MAX_DEPTH = 6  # of calls that are searched for stacked layers


def effort_of(family: str) -> int:
    return _EFFORTS.get(family, HEAVY)


def is_finishing(idea: Idea) -> bool:
    """Whether it is a norm or an activation of the kind that stands beside most layers."""
    return idea.role == "activation" or (idea.role == "norm" and "instance" not in idea.kind)


def _rank_of(idea: Idea) -> int:
    if is_finishing(idea) or idea.role == "mask" or idea.kind in _MINOR_IDEAS:
        return MINOR
    around = idea.parent
    while around and around.role != "residual":
        around = around.parent
    if idea.role == "resampling" and around and not around.part_named("shortcut"):
        return MINOR  # the block as a whole keeps its resolution
    return PLAIN if idea.role == "layout" or idea.kind in _PLAIN_IDEAS else MAJOR


class Telling(NamedTuple):
    """The words for some ops that are an idea, or some parts of one."""

    title: Phrase
    sentence: Phrase | None
    idea: Idea


class Contents:
    """Tells what the calls of one run hold, for the titles and the opening sentences of all its pages."""

    def __init__(self, tree: CallTree, ideas: Ideas) -> None:
        self.tree, self.run, self.ideas = tree, tree.run, ideas
        self.uses = Uses(tree.run, ideas)
        self._of_stacks: dict[tuple[int, int], list[Topic]] = {}
        self._work: dict[Idea | IdeaPart, list[int]] = {}

    @cached_property
    def _families(self) -> list[str]:
        return ["escape" if op.escapes else told_family(self.run, op) for op in self.run.ops]

    @cached_property
    def _efforts(self) -> list[int]:
        """However it is done, building a mask is no work of the method's, and upsampling is."""
        efforts = list(map(effort_of, self._families))
        for op in (op for idea in self.ideas if idea.role == "mask" for op in idea.ops):
            efforts[op] = MOVE
        for op in (op for idea in self.ideas if idea.kind == "repeated_upsampling" for op in idea.ops):
            efforts[op] = HEAVY
        return efforts

    def effort(self, item: Item) -> int:
        ops = ops_in(item)
        return max(self._efforts[ops.start : ops.stop], default=MOVE)

    def families(self, item: Item) -> set[str]:
        ops = ops_in(item)
        return set(self._families[ops.start : ops.stop])

    def core(self, ops: Iterable[int]) -> list[int]:
        """Those of some ops that do most, and so decide what all of them are for."""
        ops, efforts = list(ops), self._efforts
        if len(ops) < 2:
            return ops
        most = max(map(efforts.__getitem__, ops), default=MOVE)
        return [op for op in ops if efforts[op] == most]

    def _work_of(self, whole: Idea | IdeaPart) -> list[int]:
        if whole not in self._work:
            self._work[whole] = sorted([op for op in whole.ops if self._efforts[op]] or whole.ops)
        return self._work[whole]

    def _holds_all_of(self, idea: Idea, ops: range | set[int]) -> bool:
        """Of an idea that only moves cells, most is enough: its caller may have made the first move."""
        work = self._work_of(idea)
        if self._efforts[work[0]]:
            return all(op in ops for op in work)
        return 3 * sum(op in ops for op in work) >= 2 * len(work)

    def _holds_most_of(self, part: IdeaPart, ops: range | set[int]) -> bool:
        """Its last op, which its title is about, must be among them."""
        work = self._work_of(part)
        core = self.core([op for op in work if self._is_on_data(op)] or work)  # not what makes a bias
        return bool(core) and core[-1] in ops and 2 * sum(op in ops for op in core) >= len(core)

    def holders(self, item: Item, within: Call | None = None) -> list[Idea]:
        """The ideas that a step belongs to, outermost first; or only those that lie `within` a call."""
        core = self.core(ops_in(item))
        chain = [
            idea for idea in reversed(self.ideas.at(core[0]) if core else []) if idea.ops.issuperset(core)
        ]
        return [idea for idea in chain if within is None or self._holds_all_of(idea, ops_in(within))]

    def serves_as(self, call: Call) -> tuple[str, str] | None:
        """The kind of the larger idea that a call is a piece of, and the part in which it ends."""
        around = [idea for idea in self.holders(call) if not self._holds_all_of(idea, ops_in(call))]
        if not around:
            return None
        part = around[-1].part_at(self.core(ops_in(call))[-1])
        name = part.name if part else ""
        return None if name == "branch" else (around[-1].kind, name)  # a branch may hold anything

    def told_as(self, idea: Idea, ops: range | set[int]) -> Telling | None:
        """Words for some ops of an idea. None if they are too little of it to go by its name."""
        parts = [part for part in idea.parts if self._holds_most_of(part, ops)]
        if len(parts) > 2 or self._holds_all_of(idea, ops):
            return Telling(self._title_of(idea), idea.sentence, idea)
        if idea.role == "residual" and any(part.name == "branch" for part in parts):
            return None
        heavy = [op for op in self._work_of(idea) if op in ops and self._efforts[op] == HEAVY]
        if not parts or (heavy and all(part.ops.isdisjoint(heavy) for part in parts)):
            return None  # such as a layer and then a residual's sum, which is more than that sum
        if len(parts) == 2:
            return Telling(phrase("title.then", first=parts[0].title, second=parts[1].title), None, idea)
        return Telling(parts[0].title, parts[0].sentence, idea)

    def _title_of(self, idea: Idea) -> Phrase:
        """A residual whose branch is no one idea says what the branch holds."""
        if idea.title.fields or not (labels := self.branch_of(idea, 2)):
            return idea.title
        return phrase("title.named", name=idea.title, title=phrase("title.topics", topics=labels))

    def branch_of(self, idea: Idea, limit: int) -> tuple[Phrase, ...]:
        """The leading topics in the branch of a residual. Other ideas have none."""
        ops = sorted(branch.ops) if (branch := idea.part_named("branch")) else []
        return (
            leading(self._flat_topics(ops, range(ops[0], ops[-1] + 1), is_branch=True), limit) if ops else ()
        )

    def idea_of(self, item: Item, within: Call | None = None) -> Telling | None:
        """The idea that a step or a page is, whole or in part."""
        holders, ops = self.holders(item, within), ops_in(item)
        if not holders:
            return None
        idea = next((idea for idea in holders if self._holds_all_of(idea, ops)), holders[-1])
        # Ideas that only move or add, such as patching, have no part in the core, and yet must be named.
        beside = (other for op in ops if op not in idea.ops for other in self.ideas.at(op)[:1])
        is_alone = all(other.ops > idea.ops or _rank_of(other) == MINOR for other in beside)
        return self.told_as(idea, ops) if is_alone else None

    def topics(self, items: Sequence[Item], counts_layers: bool = True) -> list[Topic]:
        """What some steps hold, in the order run."""
        if not items:
            return []
        extent = range(ops_in(items[0]).start, ops_in(items[-1]).stop)
        if counts_layers:
            return with_twins_counted(list(self._topics(items, extent, 0)))
        return [topic for item in items for topic in self._flat_topics(ops_in(item), extent)]

    def _topics(self, items: Sequence[Item], extent: range, depth: int) -> Iterator[Topic]:
        stacks = self._stacks(items)
        for item in items:
            if isinstance(item, Call) and (layers := stacks.get(item.id)) is not None:
                if layers and (item.id, len(layers)) not in self._of_stacks:
                    self._of_stacks[item.id, len(layers)] = self._stack_topics(layers, depth)
                yield from self._of_stacks[item.id, len(layers)] if layers else ()
            elif isinstance(item, Call) and item.kind == "code" and depth < _MAX_DEPTH:
                yield from self._topics(self.tree.invocations[item.id], extent, depth + 1)
            else:
                yield from self._flat_topics(ops_in(item), extent)

    def _flat_topics(self, ops: Iterable[int], extent: range, is_branch: bool = False) -> Iterator[Topic]:
        """An idea is a topic if it lies within `extent`. A residual is told by what its branch holds."""
        seen: set[Idea] = set()
        for op in ops:
            chain, family = self.ideas.at(op), self._families[op]
            if not seen.isdisjoint(chain):
                continue
            idea = self._outermost_in(chain, extent)
            if idea:
                seen.add(idea)
                yield Topic(idea.label, _rank_of(idea), idea.role)
            elif (
                family == "conv"
                and not is_branch
                and (block := next((i for i in chain if i.role == "residual"), None))
                and self._holds_all_of(block, extent)
                and not any(child.role in MIXERS for child in block.children)
            ):
                yield Topic(phrase("topic.residual_conv"), MAJOR, family)
            elif family == "elementwise":
                if self._efforts[op] and self._is_nonlinear(op):
                    yield ARITHMETIC
            elif self._efforts[op] and (topic := topic_of(family)) and not self._is_slight(op):
                yield topic._replace(rank=MINOR) if self._is_fixed(op) else topic

    def _term_of(self, op: int) -> Term | None:
        return next(map(self.ideas.graph.of, self.run.ops[op].outputs), None)

    def _is_on_data(self, op: int) -> bool:
        return bool((term := self._term_of(op)) and term.is_data)

    def _is_fixed(self, op: int) -> bool:
        """Whether it only prepares masks, constants or weights. Learning a graph is more than that."""
        term = self._term_of(op)
        return bool(term and not (term.is_data or (term.is_learned and self._families[op] in _LEARNING)))

    def _is_nonlinear(self, op: int) -> bool:
        """Whether an op that works cell by cell does more to data than to scale it, shift it or sum it."""
        term = self._term_of(op)
        if term is None or term.op != op or "float" not in term.record.dtype:
            return False
        return bool(term.data) and term.is_from_input and not is_linear(term)

    def _is_slight(self, op: int) -> bool:
        """Whether it only turns indices and flags into others, or is a product that sums over nothing."""
        if self._families[op] == "matmul" and (action := self.run.ops[op].action):
            return not action.removes_an_axis
        return self._numbers.isdisjoint(self.run.ops[op].inputs + self.run.ops[op].outputs)

    @cached_property
    def _numbers(self) -> set[int]:
        """The tensors that hold neither indices nor flags."""
        return {tensor.id for tensor in self.run.tensors if not tensor.dtype.startswith(("int", "bool"))}

    def _outermost_in(self, chain: list[Idea], extent: range) -> Idea | None:
        """Of those that are no residual, and have the middle of their work and one end of it in `extent`."""
        for idea in reversed(chain):
            if idea.role != "residual":
                work = self._work_of(idea)
                is_inside = work[len(work) // 2] in extent and (work[0] in extent or work[-1] in extent)
                # The norm and the activation after a strided convolution do not downsample.
                if is_inside and (idea.role != "resampling" or work[0] in extent):
                    return idea
        return None

    def _stacks(self, items: Sequence[Item]) -> dict[int, list[Call]]:
        """Each series of layers of one class that feed each other, under the first. The rest map to []."""
        by_class = defaultdict(list)
        for item in items:
            if isinstance(item, Call) and item.module and item.kind == "code" and self.effort(item) == HEAVY:
                by_class[item.module, item.path.rstrip("0123456789")].append(item)
        stacks: dict[int, list[Call]] = {}
        for (_, stem), calls in by_class.items():
            # Two such as `mlp1` and `mlp2` are more often unlike parts of one layer.
            is_numbered = stem[-1:] in ("", ".") or len(calls) > 2
            is_series = is_numbered and len({call.path for call in calls}) == len(calls) > 1
            if (
                is_series
                and any(op.multiply_adds for op in self.tree.ops_of(calls[0]))
                and self._feeds(*calls[:2])
            ):
                stacks |= {call.id: [] for call in calls} | {calls[0].id: calls}
        return stacks

    def _feeds(self, first: Call, second: Call) -> bool:
        run = self.run
        waiting, seen = list(ops_in(second)), set(ops_in(second))
        for op in waiting:
            for maker in (run.tensors[tensor].op for tensor in run.ops[op].reads):
                if maker is not None and maker >= first.first_op and maker not in seen:
                    if maker < first.end_op:
                        return True
                    seen.add(maker)
                    waiting.append(maker)
        return False

    def _stack_topics(self, layers: list[Call], depth: int) -> list[Topic]:
        """The stack holds what all its layers share. Resampling in the first alone goes before it."""
        samples = [layers[0], *{len(ops_in(call)): call for call in layers[1:]}.values()]
        first, *others = (list(self._flat_topics(ops_in(call), ops_in(call))) for call in samples)
        later = [topic for topics in others for topic in topics]
        common = set(first).intersection(*others)
        # Layers that alternate between kinds of attention still share attention.
        alike = set.intersection(*({topic.role for topic in topics} for topics in (first, *others)))
        specific = {topic.role for topic in common if topic.rank > MINOR}
        shared = [
            topic if topic in common else topic._replace(label=phrase(f"topic.{topic.role}"))
            for topic in first
            if topic.rank > MINOR
            and (topic in common or (topic.role in alike - specific and has_words(f"topic.{topic.role}")))
        ]
        labels = leading(shared or first + later, 3) or (phrase("topic.matmul"),)
        body = labels[0]
        for label in labels[1:]:
            body = phrase("topic.plus", first=body, second=label)
        mixers = (t for t in first + later if t.role in (*MIXERS, "conv") and t.rank == MAJOR)
        odd = {
            topic.role: topic.label for topic in mixers if topic.role not in {each.role for each in shared}
        }
        if shared and (extra := tuple(odd.values())):
            body, labels = phrase("topic.some_with", body=body, extra=extra), (*labels, *extra)
        longest = sorted(layers, key=lambda call: -len(ops_in(call)))[:_MAX_SAMPLED]
        inner = (self._topics([call], ops_in(call), depth + 1) for call in longest)
        may_be_stages = not has_own_class(layers[0]) or any(topic.role == "resampling" for topic in shared)
        has_blocks = any(t.layer and (may_be_stages or t.rank == MAJOR) for topics in inner for t in topics)
        if not (shared or has_blocks) and any(topic.rank > MINOR for topic in first + later):
            return first + later  # one class may wrap unlike things
        label = phrase("topic.stages" if has_blocks else "topic.layers", count=len(layers), body=body)
        opening = [
            topic
            for topic in first
            if (topic.role, topic.rank) == ("resampling", MAJOR) and topic not in later
        ]
        return [
            *opening,
            Topic(label, max([PLAIN, *(topic.rank for topic in shared)]), layer=labels, path=layers[0].path),
        ]
