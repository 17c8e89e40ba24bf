"""The tree from which a figure is cut: modules, ideas and loops, down to the smallest possible boxes."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Literal, NamedTuple

from msgspec import Struct, field

from shapetrace.analysis.calls import has_own_class
from shapetrace.analysis.ideas import Idea
from shapetrace.records.schema import Call

ComponentKind = Literal[
    "layer",  # an op with weights, with the norm and activation that follow it
    "norm",
    "activation",  # or dropout
    "join",  # a sum, product or concatenation of several paths
    "formula",  # any other ops, connected and without weights
    "idea",
    "call",
    "group",  # the body of a loop, or a stretch of a very long call
    "input",
    "output",
]


class ComponentRun(NamedTuple):
    """One time that a component ran."""

    ops: list[int]  # the shown ones, in the order run; for an input or output, its nodes
    calls: tuple[Call, ...] = ()  # those that did this and nothing else, outermost first
    idea: Idea | None = None


class Component(Struct, eq=False):
    """Something that a figure draws as one box or, if it has children, as a frame around them.

    It stands for all its repeats. Its children are in an order in which values only flow forwards, except
    from one repeat to the next.
    """

    form: ComponentKind
    key: Hashable  # equal for components that may be repeats of one another
    occurrences: list[ComponentRun]
    children: "list[Component]" = []
    counts: list[int] = field(default_factory=lambda: [1])  # its repeats, in each of its parent's that has it
    ancestry: "tuple[Component, ...]" = ()  # itself, then its parents up to the model
    number: int = 0  # parents come before their children, and so does the start of a link before its end

    @property
    def first(self) -> ComponentRun:
        return self.occurrences[0]

    @property
    def repeats(self) -> bool:
        return len(self.occurrences) > len(self.counts)

    @property
    def ops(self) -> list[int]:
        """Of all its occurrences."""
        if len(self.occurrences) == 1:
            return self.first.ops
        return [op for occurrence in self.occurrences for op in occurrence.ops]

    @property
    def is_end(self) -> bool:
        return self.form in ("input", "output")

    @property
    def is_partial(self) -> bool:
        """Whether some repeats of a frame around it lack it."""
        return self.is_partial_in(self.ancestry[-1])

    def is_partial_in(self, outer: "Component") -> bool:
        path = self.ancestry[: self.ancestry.index(outer) + 1]
        return any(len(part.counts) < len(parent.occurrences) for part, parent in pairwise(path))

    def walk(self) -> "Iterator[Component]":
        """Itself and all below it, parents first."""
        waiting = [self]
        while waiting:
            component = waiting.pop()
            yield component
            waiting += reversed(component.children)


def around(
    form: ComponentKind, key: Hashable, children: list[Component], idea: Idea | None = None
) -> Component:
    ops = sorted([op for child in children for op in child.ops])
    return Component(form, key, [ComponentRun(ops, (), idea)], children)


def naming_call(occurrence: ComponentRun) -> Call | None:
    """The call whose name says most: the innermost module of its own class, or a function that it wraps."""
    calls = [call for call in reversed(occurrence.calls) if call.kind != "layer"]
    module = next(filter(has_own_class, calls), None)
    named = (call for call in calls if module and (call is module or "." not in call.name))
    longest = max(named, key=lambda call: len(call.module or call.name), default=None)
    return longest or min(calls, key=lambda call: call.module is None, default=None)
