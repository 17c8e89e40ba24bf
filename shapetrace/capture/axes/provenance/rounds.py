"""What a loop's variables are in each round.

The third round is the third at any sizes, but the last is not, and it is the last whose results go on. So the
index of a round that may be the last is an unknown, which can take the name of its variable.
"""

import ast
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr, Unknown, varies
from shapetrace.capture.axes.provenance.context import ShadowFrame, SizeContext
from shapetrace.capture.axes.provenance.sequences import (
    Range,
    Zipped,
    has_moving_end,
    is_uniform,
    item_at,
    length_of,
    rounds_giving,
)
from shapetrace.capture.axes.provenance.shadows import UNREADABLE, Choice, Shadow, items_of


def item_of_last_round(series: Shadow, number: int, rounds: Expr | None, is_surely_last: bool) -> Shadow:
    if type(series) is Zipped:
        return tuple([item_of_last_round(part, number, rounds, is_surely_last) for part in series.parts])
    if type(series) is not Range:
        is_another = rounds is not None and varies(rounds) and not is_uniform(series)
        return UNREADABLE if is_another else item_at(series, number)
    # A name for each of many rounds would only fill the legend.
    atom = Unknown(series.at(number).value, computed=is_surely_last)
    atom.span = (series.first, series.first + series.step * (rounds - 1)) if rounds else None
    return atom.expr


def item_of_round(
    scope: ShadowFrame,
    context: SizeContext,
    generator: ast.comprehension,
    series: Shadow,
    real: Any,
    turn: int | None,
) -> Shadow:
    """The rounds of a comprehension are not seen to begin, so its variables' values tell which one it is in.

    Where several rounds have those values, `turn` may tell them apart.
    """
    numbers = rounds_giving(series, real)
    if not numbers:
        return UNREADABLE
    if len(numbers) > 1 and turn not in numbers:
        items = [item_at(series, number) for number in numbers]
        return items[0] if items.count(items[0]) == len(items) else UNREADABLE
    number, rounds = turn if turn in numbers else numbers.pop(), length_of(series)
    # A constructor's loops make the layers, and the third layer is the third however many there are.
    if context.renaming is None or (rounds and (rounds.is_constant or number < rounds.value - 1)):
        return item_at(series, number)
    key = generator, number, item_at(series, number)
    if key not in scope.seen:
        scope.seen[key] = item_of_last_round(series, number, rounds, rounds is not None)
    return scope.seen[key]


def unpacked(target: ast.expr, shadow: Shadow) -> list[tuple[ast.expr, Shadow]]:
    """Each variable, attribute or item in an assignment's target, with the shadow that it gets."""
    if type(target) is not ast.Tuple and type(target) is not ast.List:
        return [(target, shadow)]
    if type(shadow) is Choice:
        options = [unpacked(target, option) for option in shadow.options]
        return [(each[0][0], Choice(tuple([part for _, part in each]))) for each in zip(*options)]
    parts, items = list(target.elts), list(items_of(shadow) or ())
    for place, part in enumerate(parts):
        if type(part) is ast.Starred:
            parts[place], end = part.value, len(items) - (len(parts) - place - 1)
            if end >= place:
                items[end:] = [UNREADABLE] * (len(items) - end) if has_moving_end(shadow) else items[end:]
                items[place:end] = [tuple(items[place:end]) if type(shadow) is tuple else UNREADABLE]
            else:
                items = []
    pairs = list(zip(parts, items if len(items) == len(parts) else [UNREADABLE] * len(parts)))
    if all(type(part) is ast.Name for part in parts):
        return pairs
    return [pair for part, item in pairs for pair in unpacked(part, item)]
