"""The ideas of a whole run: the order in which they are looked for, and how they nest."""

import warnings
from collections.abc import Iterator
from operator import attrgetter

from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.ideas.axes import along, axes_of, axis
from shapetrace.analysis.ideas.families import RECOGNISERS
from shapetrace.analysis.ideas.finding import IdeaMatch, Recogniser
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.analysis.ideas.terms import Term, TermGraph
from shapetrace.analysis.ideas.walks import uses
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Run


class RecogniserFault(Warning):
    """A bug in a recogniser. It costs a report one idea, and is an error in tests."""


class Ideas:
    """All the ideas in one run. A report makes one, for its titles and its figure."""

    @collector_paused()
    def __init__(self, run: Run, formulas: SharedFormulas | None = None) -> None:
        self.all: list[Idea] = []
        """By first op, each before those inside it."""
        graph = self.graph = TermGraph(run, formulas)
        self._innermost = graph.innermost
        for recogniser in RECOGNISERS:
            self._apply(recogniser, graph)
        self.all.sort(key=lambda idea: (min(idea.ops), -len(idea.ops), len(_outward(idea))))
        for idea in self.all:
            if idea.parent:
                idea.parent.children.append(idea)

    def close(self) -> None:
        """Unties the terms from one another, so that they are freed at once."""
        for term in self.graph.terms:
            term.users.clear()
        vars(self.graph).clear()

    def __iter__(self) -> Iterator[Idea]:
        return iter(self.all)

    @property
    def outermost(self) -> list[Idea]:
        return [idea for idea in self.all if idea.parent is None]

    def at(self, op: int) -> list[Idea]:
        """Those that hold an op, innermost first."""
        return _outward(self._innermost.get(op))

    def counted_by(self, tensor: int, place: int) -> str | None:
        """Whether an axis counts each "feature" or each "position", if its origin tells. It needs no name."""
        term = self.graph.of(tensor)
        if term.shape != term.graph.run.tensors[tensor].shape or term.shape[place] < 2 or not term.is_data:
            return None
        own, features = axis(term, place), [each for each in axes_of(term) if each.is_features]
        if features == [own]:
            return "feature"
        return "position" if features and own.is_positions else None

    def is_unclear(self, tensor: int) -> bool:
        """Whether its last axis may not be the features.

        Either different layers made several of its axes, or the last lay further in when it was an input's.
        """
        term = self.graph.of(tensor)
        axes = axes_of(term)
        origins = axes[-1].origins() if term.shape[-1:] > (1,) and axes[-1].is_given else ()
        is_inner = bool(origins) and all(0 < own.place < len(own.term.shape) - 1 for own in origins)
        return is_inner or len({own.origins()[0].term for own in axes if own.is_features}) > 1

    def is_summed_later(self, tensor: int, place: int) -> bool:
        """Whether one of the next products sums over an axis."""
        term = self.graph.of(tensor)
        origins = set(axis(term, place).origins())
        products = (path[:2] for path in uses(term, lambda user: user.function != "product"))
        summed = (own for product, arg in products for own in along(product, product.args.index(arg)))
        return any(origins.intersection(own.origins()) for own in summed)

    def _apply(self, recogniser: Recogniser, graph: TermGraph) -> None:
        anchors = [term for function in recogniser.anchors for term in graph.by_function.get(function, ())]
        if len(recogniser.anchors) > 1:
            anchors.sort(key=attrgetter("number"))
        for term in anchors[::-1] if recogniser.backward else anchors:
            is_tried = recogniser.nested or not term.holder
            if is_tried and (finding := _attempt(recogniser, term)) and self._place(finding):
                graph.results.update(dict.fromkeys(finding.results, finding.idea))

    def _place(self, finding: IdeaMatch) -> bool:
        """Puts an idea around those that it holds. One that would cut across an earlier one is dropped."""
        idea, innermost = finding.idea, self._innermost
        met = {other for first in set(map(innermost.get, idea.ops)) for other in _outward(first)}
        around = [other for other in met if other.ops > idea.ops]
        held = met.difference(around)
        if any(other.ops == idea.ops and other.kind == idea.kind for other in held):
            return False
        if stray := frozenset().union(*(other.ops for other in held)) - idea.ops:
            if not finding.wraps:
                return False
            idea.ops |= stray
            for part in idea.parts[:1]:
                part.ops |= stray
        idea.parent = min(around, key=lambda other: (len(other.ops), -len(_outward(other))), default=None)
        for other in held:
            if other.parent is idea.parent:
                other.parent = idea
        innermost.update({op: idea for op in idea.ops if innermost.get(op) is idea.parent})
        self.all.append(idea)
        return True


def _attempt(recogniser: Recogniser, term: Term) -> IdeaMatch | None:
    try:
        return recogniser.find(term)
    except Exception as fault:
        warnings.warn(f"shapetrace's `{recogniser.find.__name__}` failed: {fault!r}", RecogniserFault, 2)
        return None


def _outward(idea: Idea | None) -> list[Idea]:
    chain = []
    while idea:
        chain.append(idea)
        idea = idea.parent
    return chain
