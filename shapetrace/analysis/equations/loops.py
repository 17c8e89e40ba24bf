"""Folds the equations of a loop's iterations into one: a recurrence, a sum, or one for each iteration."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.equations.body import BodyLoop, Iteration
from shapetrace.analysis.equations.drafts import (
    NamedNumber,
    TensorSymbol,
    Unlike,
    generalised,
    plus,
    substituted,
)
from shapetrace.analysis.equations.notation import (
    BigOperator,
    DisplayLine,
    Indexed,
    IndexRange,
    MathTerm,
    Operation,
)
from shapetrace.analysis.equations.occurrences import Occurrence
from shapetrace.analysis.equations.symbols import Symbols

_MAX_DRAFTED = 16  # iterations; of any others only the sketches are compared
_MAX_STRETCHES = 32  # of one loop that each get an equation, where its iterations differ
_MAX_PASSES = 64  # through an inner loop

_Item = TypeVar("_Item")


class Derived(Struct, eq=False):
    """One equation of a call, for some iterations of its loops."""

    occurrences: list[Occurrence]
    iteration: Iteration  # of the loops that are not folded yet
    lines: tuple[DisplayLine, ...] = ()  # none until it is folded or drafted
    values: dict[str, Any] = {}  # of the names that the finished lines show for numbers

    def drafted(self) -> tuple[DisplayLine, ...]:
        return self.lines or self.occurrences[0].lines


def evenly(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    """All of them if they are so few, or else the first, the last and others at even steps."""
    if len(items) <= count:
        return items
    return [items[place * (len(items) - 1) // (count - 1)] for place in range(count)]


class LoopFolder:
    """Folds the loops of one call."""

    def __init__(self, symbols: Symbols) -> None:
        self._symbols, cuts = symbols, symbols.cuts
        assignments = (made.entry for made in cuts.made.values() if made.form.target is not None)
        self._assigning = {loop for entry in assignments for loop, _ in entry.iteration}
        self._breaks: set[tuple[BodyLoop, int]] = set()  # iterations with which all equations begin anew
        self._starts: dict[tuple[BodyLoop, MathTerm], MathTerm] = {}

    def folded(self, sites: list[list[Occurrence]]) -> list[Derived]:
        """Each of `sites` has the occurrences of one place in the source.

        Assignments make the order of lines matter, so all lines of their loop must cover the same iterations.
        """
        while True:
            known = len(self._breaks)
            found = [each for occurrences in sites for each in self._of_site(occurrences)]
            if len(self._breaks) == known:
                return found

    def _of_site(self, occurrences: list[Occurrence]) -> list[Derived]:
        """From the innermost loop outwards."""
        found = [Derived([each], each.entry.iteration) for each in occurrences]
        while found[0].iteration:
            passes = islice(groupby(found, lambda each: each.iteration[-1][0]), _MAX_PASSES)
            rows = [row for _, one_pass in passes for row in _one_per_iteration(one_pass)]
            found = [each for row in rows for each in islice(self._stretches(row), _MAX_STRETCHES)]
            found.sort(key=lambda each: each.occurrences[0].tensors)
        return [replace(each, lines=each.drafted()) for each in found]

    def _stretches(self, iterations: list[Derived]) -> Iterator[Derived]:
        """One equation if all iterations have the same, or else one for each stretch of those that do."""
        while iterations:
            count, joined = len(iterations), self._joined(iterations)
            if joined is None:
                count = 1 + bisect_left(
                    range(2, count), True, key=lambda end: not self._joined(iterations[:end])
                )
                joined = self._joined(iterations[:count])
            (loop, first), (_, last) = iterations[0].iteration[-1], iterations[count - 1].iteration[-1]
            if loop in self._assigning and len(self._breaks) < _MAX_STRETCHES:
                self._breaks.update((loop, at) for at in (first, last + 1) if loop.first < at <= loop.last)
            assert joined is not None
            yield joined
            iterations = iterations[count:]

    def _joined(self, iterations: list[Derived]) -> Derived | None:
        around, at = iterations[0].iteration, [each.iteration[-1][1] for each in iterations]
        loop, counter = around[-1][0], self._symbols.counter(around, len(around) - 1)
        occurrences = [occurrence for each in iterations for occurrence in each.occurrences]
        if len(at) == 1:
            return Derived(
                occurrences, around[:-1], substituted(iterations[0].drafted(), counter, NamedNumber(at[0]))
            )
        if at[-1] - at[0] >= len(at) or any((loop, place) in self._breaks for place in at[1:]):
            return None
        starts: list[Operation] = []
        is_first, places = at[0] == loop.first, list(range(len(at)))
        try:
            if len(at) > _MAX_DRAFTED and not iterations[0].lines and occurrences[0].is_affine:
                generalised([each.sketch for each in occurrences], counter, at, [] if is_first else None)
                places = [0, *evenly(places[1:], _MAX_DRAFTED - 1)]
            drafts = [iterations[place].drafted() for place in places]
            lines = generalised(
                drafts, counter, [at[place] for place in places], starts if is_first else None
            )
        except Unlike:
            return None
        if any(
            self._starts.setdefault((loop, start.args[0]), start.args[1]) != start.args[1] for start in starts
        ):
            return None  # two variables that end each iteration as one tensor began as two
        span = IndexRange(counter, NamedNumber(at[0]), self._symbols.counted(loop, at[-1]))
        given = (span, *dict.fromkeys(starts))
        total = _as_sum(lines[0], span, starts[0]) if len(given) == 2 and len(lines) == 1 else None
        if total and self._is_running_total(loop, iterations):
            return Derived(occurrences, around[:-1], (total,))
        *parts, own = lines
        return Derived(occurrences, around[:-1], (*parts, replace(own, given=(*own.given, *given))))

    def _is_running_total(self, loop: BodyLoop, iterations: list[Derived]) -> bool:
        """Whether the result of each iteration but the last is read once, and by the next."""
        readers = self._symbols.cuts.readers
        return (
            loop not in self._assigning
            and not iterations[0].lines
            and all(
                len(own := readers.get(each.tensors[0], set())) == 1 and own.issubset(later.entries)
                for each, later in pairwise(iteration.occurrences[0] for iteration in iterations)
            )
        )


def _one_per_iteration(found: Iterable[Derived]) -> Iterable[list[Derived]]:
    """The first equation of each iteration, then the second, where an inner loop has left several."""
    rows: dict[int, list[Derived]] = defaultdict(list)
    for _, own in groupby(found, lambda each: each.iteration):
        for place, each in enumerate(own):
            rows[place].append(each)
    return rows.values()


def _as_sum(line: DisplayLine, span: IndexRange, start: MathTerm) -> DisplayLine | None:
    """`y_i = y_{i-1} + f(i)` from `y_{-1} = x` is `y_last = x + Σ_i f(i)`."""
    match line, start:
        case DisplayLine(Indexed(TensorSymbol() as result, at), Operation("add", [*terms])), Operation(
            _, (_, initial)
        ):
            before = Indexed(
                replace(result, below=(*result.below[:-1], plus(span.index, NamedNumber(-1)))), at
            )
            if terms.count(before) == 1 and len(terms) == 2:
                left = Indexed(replace(result, below=(*result.below[:-1], span.last)), at)
                term = terms[1 - terms.index(before)]
                return DisplayLine(
                    left, plus(Indexed(initial, at), BigOperator("sum", (span,), term)), line.given
                )
    return None
