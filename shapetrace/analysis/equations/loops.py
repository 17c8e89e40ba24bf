"""Folds the equations of a loop's iterations into one: a recurrence, a sum, or one for each iteration."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.equations.body import Iteration
from shapetrace.analysis.equations.drafts import Number, Symbol, Unlike, at_value, generalised, plus
from shapetrace.analysis.equations.notation import BigOperator, Cell, Operation, Range, Statement, Term
from shapetrace.analysis.equations.occurrences import Occurrence
from shapetrace.analysis.equations.symbols import Symbols

_MAX_DRAFTED = 16  # iterations; of any others only the sketches are compared
_MAX_STRETCHES = 8  # of one loop that each get an equation, where its iterations differ
_MAX_PASSES = 64  # through an inner loop

_Item = TypeVar("_Item")


class Derived(Struct, eq=False):
    """One equation of a call, for some iterations of its loops."""

    occurrences: list[Occurrence]
    iteration: Iteration  # of the loops that are not folded yet
    lines: tuple[Statement, ...] = ()  # none until it is folded or drafted

    def drafted(self) -> tuple[Statement, ...]:
        return self.lines or self.occurrences[0].lines


def evenly(items: Sequence[_Item], count: int) -> Sequence[_Item]:
    """All of them if they are so few, or else the first, the last and others at even steps."""
    if len(items) <= count:
        return items
    return [items[place * (len(items) - 1) // (count - 1)] for place in range(count)]


def folded(occurrences: list[Occurrence], symbols: Symbols) -> list[Derived]:
    """The equations of one place in the source, with its loops folded from the innermost outwards."""
    found = [Derived([each], each.entry.iteration) for each in occurrences]
    while found[0].iteration:
        passes = islice(groupby(found, lambda each: each.iteration[-1][0]), _MAX_PASSES)
        found = [each for _, one in passes for each in islice(_stretches(list(one), symbols), _MAX_STRETCHES)]
    return [replace(each, lines=each.drafted()) for each in found]


def _stretches(iterations: list[Derived], symbols: Symbols) -> Iterator[Derived]:
    """One equation if all iterations have the same, or else one for each stretch of those that do."""
    while iterations:
        count, joined = len(iterations), _joined(iterations, symbols)
        if joined is None:
            count = 1 + bisect_left(
                range(2, count), True, key=lambda end: not _joined(iterations[:end], symbols)
            )
            joined = _joined(iterations[:count], symbols)
        assert joined is not None
        yield joined
        iterations = iterations[count:]


def _joined(iterations: list[Derived], symbols: Symbols) -> Derived | None:
    around, at = iterations[0].iteration, [each.iteration[-1][1] for each in iterations]
    loop, counter = around[-1][0], symbols.counter(around, len(around) - 1)
    occurrences = [occurrence for each in iterations for occurrence in each.occurrences]
    if len(at) == 1:
        return Derived(occurrences, around[:-1], at_value(iterations[0].drafted(), counter, at[0]))
    if at[-1] - at[0] >= len(at):
        return None
    starts: list[Term] = []
    is_first, places = at[0] == loop.first, range(len(at))
    try:
        if len(at) > _MAX_DRAFTED and not iterations[0].lines:
            generalised([each.sketch for each in occurrences], counter, at, [] if is_first else None)
            places = [0, *evenly(places[1:], _MAX_DRAFTED - 1)]  # type: ignore[assignment]
        drafts = [iterations[place].drafted() for place in places]
        lines = generalised(drafts, counter, [at[place] for place in places], starts if is_first else None)
    except Unlike:
        return None
    span = Range(counter, Number(at[0]), symbols.counted(loop, at[-1]))
    given = (span, *dict.fromkeys(starts))
    is_running_total = (
        len(occurrences) == len(at) and len(given) == 2 and _only_feed_the_next(occurrences, symbols)
    )
    if is_running_total and len(lines) == 1 and (total := _as_sum(lines[0], span, starts[0])):
        return Derived(occurrences, around[:-1], (total,))
    return Derived(
        occurrences, around[:-1], tuple([replace(line, given=(*line.given, *given)) for line in lines])
    )


def _only_feed_the_next(occurrences: list[Occurrence], symbols: Symbols) -> bool:
    """Whether the result of each iteration but the last is read once, and by the next."""
    readers = symbols.cuts.readers
    return all(
        len(own := readers.get(each.tensors[0], set())) == 1 and own.issubset(later.entries)
        for each, later in pairwise(occurrences)
    )


def _as_sum(line: Statement, span: Range, start: Term) -> Statement | None:
    """`y_i = y_{i-1} + f(i)` from `y_{-1} = x` is `y_last = x + Σ_i f(i)`."""
    match line, start:
        case Statement(Cell(Symbol() as result, at), Operation("add", [*terms])), Operation(_, (_, initial)):
            before = Cell(replace(result, below=(*result.below[:-1], plus(span.index, Number(-1)))), at)
            if terms.count(before) == 1 and len(terms) == 2:
                left = Cell(replace(result, below=(*result.below[:-1], span.last)), at)
                term = terms[1 - terms.index(before)]
                return Statement(left, plus(Cell(initial, at), BigOperator("sum", (span,), term)), line.given)
    return None
