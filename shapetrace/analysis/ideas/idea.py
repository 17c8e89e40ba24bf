"""What a recognised idea is, as titles and the figure read it."""

from dataclasses import dataclass, field
from typing import Literal

from shapetrace.analysis.phrases import Phrase

IdeaRole = Literal[
    "attention", "feed_forward", "residual", "embedding", "norm", "decomposition", "mixing", "frequency",
    "routing", "gate", "recurrence", "resampling", "activation", "layout", "mask",
]  # fmt: skip
"""An idea's family, for colouring. One that is `layout` only moves cells, and `mask` only builds a mask."""


@dataclass(eq=False)
class IdeaPart:
    """One stage of an idea, such as attention's scores. It titles the steps that hold only that stage."""

    name: str
    ops: frozenset[int]
    title: Phrase
    sentence: Phrase | None


@dataclass(eq=False)
class Idea:
    """One place where a run carries out a known method. Its ops may lie in any number of calls.

    Two ideas share no op, unless one holds all the ops of the other.
    """

    kind: str  # "attention", "feed_forward", "residual"
    role: IdeaRole
    ops: frozenset[int]  # with those of its children
    inputs: tuple[int, ...]  # the tensors that it works on, without weights and masks
    outputs: tuple[int, ...]
    label: Phrase  # a few words, for a box: "causal self-attention"
    title: Phrase  # for a group of steps; it may name axes and sizes
    sentence: Phrase  # with this run's sizes
    parts: tuple[IdeaPart, ...] = ()  # in the order run. If there are any, each of `ops` is in exactly one
    parent: "Idea | None" = field(default=None, repr=False)
    children: list["Idea"] = field(default_factory=list, repr=False)  # in the order run

    def part_at(self, op: int) -> IdeaPart | None:
        return next((part for part in self.parts if op in part.ops), None)

    def part_named(self, name: str) -> IdeaPart | None:
        return next((part for part in self.parts if part.name == name), None)
