"""The topics that a call can hold, and which few of them a title or an opening sentence names."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from shapetrace.analysis.meaning.op_words import has_words
from shapetrace.analysis.phrases import Phrase, phrase

MINOR, PLAIN, MAJOR = range(3)
"""How much a topic tells of the method."""
_MINOR_FAMILIES = ("reduce", "gather", "scatter", "sort", "norm", "activation")
# The first to go for want of room.
_ROUTINE = ("idea_instance_norm.label", "idea_position_embedding.label", "topic.arithmetic")
MIXERS = ("attention", "recurrence", "routing")  # worth a mention even if only some layers have them


class Topic(NamedTuple):
    """One thing that happens inside a call: an idea, a kind of layer, or a stack of layers."""

    label: Phrase
    rank: int
    role: str = ""  # of an idea, or the family of an op
    layer: tuple[Phrase, ...] = ()  # of a stack, the labels of what each layer holds
    path: str = ""  # of a stack, its first layer's


ARITHMETIC = Topic(phrase("topic.arithmetic"), PLAIN, "arithmetic")
"""Without it, splines or polynomials between linear layers would leave a call looking linear."""


@cache
def topic_of(family: str) -> Topic | None:
    """Of an op that is no part of an idea."""
    rank = MINOR if family in _MINOR_FAMILIES else PLAIN
    return Topic(phrase(f"topic.{family}"), rank, family) if has_words(f"topic.{family}") else None


def leading(topics: Iterable[Topic], limit: int) -> tuple[Phrase, ...]:
    """The labels of the few that tell most, in the order run. Minor ones only where there are no others."""
    distinct = list(dict.fromkeys(topics))
    in_stacks = {label for topic in distinct for label in topic.layer}
    telling = [topic for topic in distinct if topic.rank > MINOR and topic.label not in in_stacks] or distinct
    roles = {topic.role for topic in telling if topic.rank == MAJOR and not topic.layer}
    telling = [topic for topic in telling if topic.rank == MAJOR or topic.role not in roles]
    if sum(topic.rank == MAJOR for topic in telling) > 1:  # beside these, products go without saying
        telling = [
            topic for topic in telling if topic.role not in ("linear", "matmul", "softmax", "arithmetic")
        ]
    chosen = sorted(telling, key=_precedence)[:limit]
    labels = tuple(dict.fromkeys(topic.label for topic in telling if topic in chosen))
    # "2 layers of convolution and pooling" would read as if each layer pooled.
    if any(map(_is_open_ended, labels[:-1])):
        return tuple(
            replace(each, key=f"{each.key}_listed") if _is_open_ended(each) else each for each in labels
        )
    return labels


def _is_open_ended(label: Phrase) -> bool:
    return label.key in ("topic.layers", "topic.stages") and label["body"].key != "topic.some_with"


def _precedence(topic: Topic) -> tuple[int, ...]:
    return not topic.layer, -topic.rank, topic.label.key in _ROUTINE, topic.role not in MIXERS


def with_twins_counted(topics: list[Topic]) -> list[Topic]:
    """Like stacks with weights of their own, which a list names once, become "2 × 3 layers"."""
    paths = defaultdict(set)
    for topic in topics:
        paths[topic.label].add(topic.path)

    def counted(label: Phrase) -> Phrase:
        return phrase(label.key, count=f"{len(paths[label])} × {label['count']}", body=label["body"])

    return [
        each._replace(label=counted(each.label), path="") if len(paths[each.label]) > 1 else each
        for each in topics
    ]
