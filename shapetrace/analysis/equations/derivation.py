"""The equations of one call, with those of a loop's iterations folded into one."""

import ast
from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import groupby

from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.equations.body import Body, Entry, Iteration, Loop, results_of
from shapetrace.analysis.equations.cuts import Cuts
from shapetrace.analysis.equations.definitions import Definition, definition_of
from shapetrace.analysis.equations.drafts import Number, Unlike, finished, generalised, plus
from shapetrace.analysis.equations.named_numbers import term_of
from shapetrace.analysis.equations.notation import Name, Operation, Range, Statement, Term
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.symbols import Symbols, listed
from shapetrace.analysis.equations.translation import Translator
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.records.schema import Op


class Derived(Struct, eq=False):
    """One equation of a call, not yet checked."""

    lines: tuple[Statement, ...]
    definitions: list[Definition]  # one for each iteration; none for a line that only names a child call
    entries: list[Entry]
    iteration: Iteration  # of the loops that are not folded yet


def derived_from(body: Body, forms: OpForms, glossary: Glossary) -> list[Derived]:
    cuts = Cuts(body, forms)
    symbols = Symbols(cuts)
    by_site: dict[Hashable, list[Derived]] = defaultdict(list)
    for entry in body.entries:
        made = [tensor for tensor in results_of(entry.item) if cuts.origin.get(tensor) is entry]
        for place, tensor in enumerate(made):
            if tensor in cuts.cut:
                definition = definition_of(cuts, tensor)
                lines = Translator(glossary, symbols, definition, entry.iteration).lines()
                by_site[entry.site, place].append(
                    Derived(lines, [definition], definition.entries, entry.iteration)
                )
        takes_tensors = not isinstance(entry.item, Op) or entry.item.reads
        if made and takes_tensors and made[0] not in cuts.made and made[0] not in symbols.nested:
            left = [Name("_") if symbols.is_dropped(id) else symbols.of(id, entry.iteration) for id in made]
            line = Statement(listed(left) if left[1:] else left[0], symbols.call_in(entry))
            by_site[entry.site].append(Derived((line,), [], [entry], entry.iteration))
    order = {entry: place for place, entry in enumerate(body.entries)}
    folded = [each for alike in by_site.values() for each in _folded(alike, symbols)]
    for each in folded:
        each.lines = finished(each.lines)
    return sorted(
        folded,
        key=lambda each: order[(each.definitions[0].entries if each.definitions else each.entries)[-1]],
    )


def _folded(alike: list[Derived], symbols: Symbols) -> list[Derived]:
    """The equations of one place in the source, from the innermost loop outwards."""
    while alike[0].iteration:
        passes = groupby(alike, lambda each: each.iteration[-1][0])
        alike = [each for _, one_pass in passes for each in _folded_once(list(one_pass), symbols)]
    return alike


def _folded_once(iterations: list[Derived], symbols: Symbols) -> Iterator[Derived]:
    """One equation if all iterations have the same, or else one for each stretch of those that do."""
    while iterations:
        count, joined = len(iterations), _joined(iterations, symbols)
        if joined is None:
            count, joined = 1, _joined(iterations[:1], symbols)
            while count < len(iterations) and (longer := _joined(iterations[: count + 1], symbols)):
                count, joined = count + 1, longer
        assert joined is not None
        yield joined
        iterations = iterations[count:]


def _joined(iterations: list[Derived], symbols: Symbols) -> Derived | None:
    around = iterations[0].iteration
    loop, counter = around[-1][0], symbols.counter(around, len(around) - 1)
    at = [each.iteration[-1][1] for each in iterations]
    if at != list(range(at[0], at[0] + len(at))):
        return None
    starts: list[Term] = []
    try:
        lines = generalised(
            [each.lines for each in iterations], counter, at, starts if at[0] == loop.first else None
        )
    except Unlike:
        return None
    span = (
        Range(counter, Number(at[0]), _last(loop, at[-1]))
        if at[1:]
        else Operation("equal", (counter, Number(at[0])))
    )
    given = (span, *dict.fromkeys(starts))
    return Derived(
        tuple([replace(line, given=(*line.given, *given)) for line in lines]),
        [definition for each in iterations for definition in each.definitions],
        [entry for each in iterations for entry in each.entries],
        around[:-1],
    )


def _last(loop: Loop, last: int) -> Number:
    """By its name, if the loop is over a `range` and ran to its end."""
    match loop.node:
        case ast.For(_, ast.Call(ast.Name("range"), [stop] | [_, stop])) if (
            loop.counter and last == loop.last
        ):
            leaves_early = any(
                isinstance(node, ast.Break | ast.Return | ast.Continue) for node in ast.walk(loop.node)
            )
            if loop.is_whole and not leaves_early and (term := term_of(stop)) is not None:
                return Number(last, plus(term, -1))
    return Number(last)
