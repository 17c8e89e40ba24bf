"""Shadows of what a loop runs over, and slicing and joining them."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import ZERO, Expr, constant, total, unknown, varies
from shapetrace.capture.axes.algebra.rounding import minimum
from shapetrace.capture.axes.provenance.shadows import (
    INT,
    KINDS,
    MAX_ITEMS,
    UNREADABLE,
    Entries,
    Items,
    Shadow,
    fits,
    items_of,
)

_BOUNDS = frozenset((Expr, type(None)))


@dataclass(slots=True, frozen=True)
class Range:
    """The shadow of a `range`, or with no length of the count that `enumerate` adds."""

    first: Expr
    step: Expr
    length: Expr | None

    def at(self, number: int) -> Expr:
        return self.first + self.step * number


@dataclass(slots=True, frozen=True)
class Zipped:
    """The shadow of a `zip` or an `enumerate`."""

    parts: tuple[Shadow, ...]


def length_of(shadow: Shadow) -> Expr | None:
    kind = type(shadow)
    if kind is Items or kind is Range:
        return shadow.length
    if kind is tuple:
        return constant(len(shadow))
    if kind is Entries and shadow.is_complete:
        return unknown(len(shadow.entries))
    if kind is Zipped:
        ends = [length_of(part) for part in shadow.parts if type(part) is not Range or part.length]
        return reduce(minimum, ends) if ends and None not in ends else None  # type: ignore[arg-type]
    return None


def has_moving_end(shadow: Shadow) -> bool:
    """Whether an item that is counted from the end may be another one at other sizes."""
    length = None if type(shadow) is tuple else length_of(shadow)
    return length is not None and varies(length) and not is_uniform(listed(shadow))


def is_uniform(shadow: Shadow) -> bool:
    """Whether it repeats one item. A single one shows nothing of the sort."""
    items = items_of(shadow) or ()
    return len(items) > 1 and items.count(items[0]) == len(items)


def item_at(shadow: Shadow, number: int) -> Shadow:
    """What a loop gets in the round with that number."""
    if type(shadow) is Range:
        return shadow.at(number)
    if type(shadow) is Zipped:
        return tuple([item_at(part, number) for part in shadow.parts])
    items = items_of(shadow)
    return items[number] if items is not None and number < len(items) else UNREADABLE


def listed(shadow: Shadow) -> Shadow:
    """The shadow of `list(x)`."""
    length = length_of(shadow)
    if length is None:
        return UNREADABLE
    is_short = length.value <= MAX_ITEMS
    return Items([item_at(shadow, number) for number in range(length.value)] if is_short else None, length)


def rounds_giving(shadow: Shadow, real: Any) -> set[int] | None:
    """The numbers of the rounds in which a loop could get that item; None if it could be any."""
    if type(shadow) is Range and KINDS[type(real)] == INT:
        return {(int(real) - shadow.first.value) // shadow.step.value}
    if type(shadow) is Zipped and type(real) is tuple and len(real) == len(shadow.parts):
        known = [rounds for pair in zip(shadow.parts, real) if (rounds := rounds_giving(*pair)) is not None]
        return set.intersection(*known) if known else None
    items = items_of(shadow)
    return None if items is None else {number for number, item in enumerate(items) if _fits_whole(item, real)}


def _fits_whole(shadow: Shadow, real: Any) -> bool:
    parts = items_of(shadow) if type(real) is tuple else None
    return fits(shadow, real) and (parts is None or all(map(_fits_whole, parts, real)))


def joined(parts: Iterable[Shadow]) -> Shadow:
    """The shadow of several sequences, one after the other."""
    lists = [part if type(part) in (tuple, Items) else listed(part) for part in parts]
    kinds = set(map(type, lists))
    if kinds <= {tuple}:
        return sum(lists, ())
    if not kinds <= {tuple, Items}:
        return UNREADABLE
    length = total([length_of(part) or ZERO for part in lists])
    if length.value > MAX_ITEMS:
        return Items(None, length)
    return Items([item for part in lists for item in listed(part).items], length)


def repeated(shadow: Shadow, times: Expr) -> Shadow:
    """The shadow of `sequence * times`."""
    length, items = (length_of(shadow) or ZERO) * times, items_of(shadow)
    if times.value < 0:
        return UNREADABLE
    return Items(None if items is None or length.value > MAX_ITEMS else list(items) * times.value, length)


def sliced(shadow: Shadow, bounds: slice) -> Shadow:
    parts = bounds.start, bounds.stop, bounds.step
    if not _BOUNDS.issuperset(map(type, parts)):
        return UNREADABLE
    start, stop, step = plain = [part and part.value for part in parts]
    is_fixed = all(part.is_constant for part in parts if part)
    if is_fixed and type(shadow) is tuple:
        return shadow[start:stop:step]
    if type(shadow) is Entries or (length := length_of(shadow)) is None:
        return UNREADABLE
    count = len(range(length.value)[slice(*plain)])
    trims_ends = step in (None, 1) and (start or 0) >= 0 and (stop is None or stop < 0) and count > 0
    if is_fixed and (length.is_constant or trims_ends or plain == [None, None, -1]):
        length -= length.value - count
    elif parts != (None, length, None):  # as in `self.layers[: config.num_layers]`
        length = unknown(count)
    items = listed(shadow).items
    return Items(items and items[slice(*plain)], length)


def subscripted(shadow: Shadow, key: Shadow) -> Shadow:
    if type(key) is slice:
        return sliced(shadow, key)
    if type(shadow) is Entries:
        return shadow.entries.get(plain_key(key), UNREADABLE)
    items = items_of(shadow)
    if items is None or type(key) is not Expr or not -len(items) <= key.value < len(items):
        return UNREADABLE
    return items[key.value]


def plain_key(key: Shadow) -> Any:
    """The real key of a dict that a shadow stands for."""
    return key.value if type(key) is Expr else key if type(key) is str else UNREADABLE
