"""The shadow of a whole comprehension, from running all its rounds again."""

import ast
from collections.abc import Iterator

from shapetrace.capture.axes.algebra.polynomials import unknown
from shapetrace.capture.axes.provenance import sequences
from shapetrace.capture.axes.provenance.conditions import truth
from shapetrace.capture.axes.provenance.evaluator import Evaluator, evaluates
from shapetrace.capture.axes.provenance.reading import members_in
from shapetrace.capture.axes.provenance.rounds import unpacked
from shapetrace.capture.axes.provenance.shadows import (
    MAX_ITEMS,
    UNREADABLE,
    Entries,
    Items,
    Shadow,
    items_of,
)
from shapetrace.source.safe_getattr import MISSING


@evaluates(ast.ListComp, ast.GeneratorExp)
def _listing(evaluator: Evaluator, node: ast.ListComp | ast.GeneratorExp) -> Shadow:
    return _replay(evaluator, node.elt, node.generators)


@evaluates(ast.DictComp)
def _mapping(evaluator: Evaluator, node: ast.DictComp) -> Shadow:
    entry = ast.Tuple([node.key, node.value], ast.Load())
    pairs = items_of(_replay(evaluator, entry, node.generators))
    is_complete = pairs is not None
    if pairs is None and len(node.generators) == 1:
        # `{k: v for k, v in kwargs.items() if wanted(k)}` has some of the entries that it would without.
        [generator] = node.generators
        pairs = items_of(
            _replay(evaluator, entry, [ast.comprehension(generator.target, generator.iter, [], 0)])
        )
    entries = {sequences.plain_key(key): value for key, value in pairs or ()}
    return UNREADABLE if UNREADABLE in entries or pairs is None else Entries(entries, is_complete)


def _replay(evaluator: Evaluator, element: ast.expr, generators: list[ast.comprehension]) -> Shadow:
    outside = evaluator.loop_variables, evaluator.is_replaying
    try:
        first = evaluator.iterated(generators[0].iter)
        evaluator.loop_variables, evaluator.is_replaying = dict(evaluator.loop_variables), True
        return _rounds(evaluator, element, generators, first)
    finally:
        evaluator.loop_variables, evaluator.is_replaying = outside


def _rounds(
    evaluator: Evaluator, element: ast.expr, generators: list[ast.comprehension], series: Shadow
) -> Shadow:
    generator, *inner = generators
    length = sequences.length_of(series)
    evaluator.context.note_loop(generator.iter, length, evaluator.frame)
    if length is None or length.value > MAX_ITEMS:
        return UNREADABLE if length is None or inner or generator.ifs else Items(None, length)
    items = []
    for _ in _each_round(evaluator, generator, series, length.value):
        outcomes = [truth(evaluator, test) for test in generator.ifs]
        if None in outcomes:
            return UNREADABLE
        if all(outcomes):
            items.append(
                _rounds(evaluator, element, inner, evaluator.iterated(inner[0].iter))
                if inner
                else evaluator.shadow(element)
            )
    length = unknown(len(items)) if generator.ifs else length
    if not inner:
        return Items(items, length)
    lengths = set(map(sequences.length_of, items))
    if len(lengths) != 1 or (each := lengths.pop()) is None:
        return UNREADABLE
    return Items(sequences.joined(items).items, length * each)


def _each_round(
    evaluator: Evaluator, generator: ast.comprehension, series: Shadow, count: int
) -> Iterator[None]:
    objects = members_in(evaluator.peek(generator.iter)) if type(generator.target) is ast.Name else None
    for number in range(count):
        real = objects[number] if objects and len(objects) == count else MISSING
        for target, shadow in unpacked(generator.target, sequences.item_at(series, number)):
            if type(target) is ast.Name:
                evaluator.loop_variables[target.id] = shadow, real
        yield
