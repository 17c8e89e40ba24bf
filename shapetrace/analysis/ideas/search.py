"""The ideas of a whole run, and how they nest."""

from collections.abc import Iterator

from shapetrace.analysis.ideas.idea import Idea
from shapetrace.records.schema import Run


class Ideas:
    """All the ideas in one run. A report makes one, for its titles and its figure."""

    def __init__(self, run: Run) -> None:
        self.all: list[Idea] = []
        """By first op, each before those inside it."""
        self._innermost: dict[int, Idea] = {}

    def __iter__(self) -> Iterator[Idea]:
        return iter(self.all)

    @property
    def outermost(self) -> list[Idea]:
        return [idea for idea in self.all if idea.parent is None]

    def at(self, op: int) -> list[Idea]:
        """Those that hold an op, innermost first."""
        chain, idea = [], self._innermost.get(op)
        while idea:
            chain.append(idea)
            idea = idea.parent
        return chain
