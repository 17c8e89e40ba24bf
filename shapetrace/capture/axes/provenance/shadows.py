"""The shadows of Python values, and holding a shadow against the value that it stands for.

An int's shadow is an `Expr`. None, bools and strings are their own shadows, and a tuple or slice has one of
its own kind. No shadow refers to an object of the model, so none keeps a tensor alive.
"""

import argparse
import ast
import functools
import itertools
import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from fractions import Fraction
from types import NoneType, SimpleNamespace
from typing import Any, Protocol

import numpy as np
from torch import nn

from shapetrace.capture.axes.algebra.polynomials import Expr, constant, total, unknown

Shadow = Any

UNREADABLE: Any = object()
"""The shadow of anything else, and of a number whose computation cannot be followed."""

MAX_ITEMS = 256
"""A longer collection is data, of which only the length is followed."""
_MAX_NESTING = 4


@dataclass(slots=True, frozen=True)
class Ratio:
    """The shadow of a float."""

    above: Expr
    below: Expr


class Repetition(Protocol):
    """The loop around an `append`, as far as the list needs to know it."""

    has_ended: bool


@dataclass(slots=True, eq=False)
class Items:
    """The shadow of a list, or of any other sequence whose length may change with the sizes.

    Variables that hold the same list hold the same `Items`, so a change through one is seen by all.
    """

    items: list[Shadow] | None  # None if they are not followed
    base_length: Expr
    count: int = -1
    address: int = 0  # the id of the real list, once the two have met
    made_at: tuple[object, ast.AST | None] = (None, None)  # the call and statement that first stored it
    additions: dict[tuple[ast.AST, Repetition | None], Expr] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.count = self.base_length.value

    @property
    def length(self) -> Expr:
        """What a loop appends counts once per round, which is true only when the loop is over."""
        if not self.additions and self.base_length.value == self.count:
            return self.base_length
        length = total([self.base_length, *self.additions.values()])
        is_complete = all(loop is None or loop.has_ended for _, loop in self.additions)
        return length if is_complete and length.value == self.count else unknown(self.count)

    def lose_length(self) -> None:
        self.base_length, self.additions = unknown(self.count), {}


@dataclass(slots=True, eq=False)
class Entries:
    """The shadow of a dict, or of a namespace made from keywords."""

    entries: dict[Any, Shadow]
    is_complete: bool = True  # the real one has no other keys
    address: int = 0


@dataclass(slots=True, frozen=True, eq=False)
class Partial:
    """The shadow of a `functools.partial`: the arguments that it holds."""

    positional: tuple[Shadow, ...]
    keywords: dict[str, Shadow]


@dataclass(slots=True, frozen=True)
class Choice:
    """One of several, as after a conditional expression whose test cannot be read."""

    options: tuple[Shadow, ...]


_MUTABLE = (Items, Entries)

ITSELF, INT, FLOAT, TUPLE, LIST, LAYERS, DICT, SLICE, NAMESPACE, PARTIAL, SERIES = range(1, 12)
"""The kinds of value that have a shadow. Those after ITSELF may hold sizes."""


class _Kinds(dict[type, int]):
    """Works out the kind of each type on first use."""

    def __missing__(self, cls: type) -> int:
        exact = {int: INT, float: FLOAT, bool: ITSELF, str: ITSELF, NoneType: ITSELF, slice: SLICE}
        exact |= dict.fromkeys((nn.ModuleList, nn.ParameterList, nn.Sequential), LAYERS)
        exact |= {list: LIST, deque: LIST, SimpleNamespace: NAMESPACE, argparse.Namespace: NAMESPACE}
        exact |= dict.fromkeys((range, zip, enumerate, itertools.pairwise), SERIES)
        exact[functools.partial] = PARTIAL
        bases = ((np.integer, INT), (np.float64, FLOAT), (tuple, TUPLE), (dict, DICT))
        if len(self) > 4096:  # classes are made at run time too
            self.clear()
        self[cls] = exact.get(cls) or next((kind for base, kind in bases if issubclass(cls, base)), 0)
        return self[cls]


KINDS = _Kinds()
"""By type, which kind of shadow a value has, or 0."""


def length_of_real(real: Any) -> int:
    return tuple.__len__(real) if isinstance(real, tuple) else len(real)


def items_of(shadow: Shadow) -> list[Shadow] | tuple[Shadow, ...] | None:
    return shadow if type(shadow) is tuple else shadow.items if type(shadow) is Items else None


def exact(number: float) -> Shadow:
    """A float that is written out. 0.1 is not a tenth: `int(0.29 * 100)` is 28."""
    if not math.isfinite(number) or (fraction := Fraction(number)).denominator > 1024:
        return UNREADABLE
    return Ratio(constant(fraction.numerator), constant(fraction.denominator))


def shadow_of(real: Any, size: Callable[[int], Expr], depth: int = 0) -> Shadow:
    """The shadow of a value whose making was not seen. `size` says what its ints and lengths count as."""
    kind = KINDS[type(real)]
    if kind == INT:
        return size(int(real))
    if kind == ITSELF:
        return real
    if kind == FLOAT:
        return exact(real) if size is constant else UNREADABLE
    if depth > _MAX_NESTING:
        return UNREADABLE
    if kind in (TUPLE, LIST, LAYERS):
        count = length_of_real(real)
        is_followed = kind != LAYERS and count <= MAX_ITEMS
        items = [shadow_of(item, size, depth + 1) for item in _members(real)] if is_followed else None
        return Items(items, size(count), address=0 if kind == TUPLE else id(real))
    if kind == DICT and dict.__len__(real) <= MAX_ITEMS:
        entries = {key: shadow_of(item, size, depth + 1) for key, item in dict.items(real) if _is_key(key)}
        return Entries(entries, len(entries) == dict.__len__(real), id(real))
    return UNREADABLE


def _members(real: Any) -> Any:
    return tuple.__iter__(real) if isinstance(real, tuple) else real


def _is_key(key: object) -> bool:
    return type(key) is str or type(key) is int


def fits(shadow: Shadow, real: Any) -> bool:
    """Whether the shadow may be that value's, judged by its outermost layer."""
    cls, kind = type(shadow), KINDS[type(real)]
    if cls is Expr:
        return kind == INT and shadow.value == real
    if shadow is UNREADABLE:
        return True
    if cls is tuple:
        return kind in (TUPLE, LIST, LAYERS) and len(shadow) == length_of_real(real)
    if cls is Items:
        is_same = kind == TUPLE or (kind in (LIST, LAYERS) and shadow.address in (0, id(real)))
        return is_same and shadow.count == length_of_real(real)
    if cls is Entries:
        return kind in (DICT, NAMESPACE) and shadow.address in (0, id(real))
    if cls is Ratio:
        return kind == FLOAT and shadow.above.value / shadow.below.value == real
    if cls is Choice:
        return any(fits(option, real) for option in shadow.options)
    if cls is slice or cls is Partial:
        return kind == (SLICE if cls is slice else PARTIAL)
    if KINDS[cls] == ITSELF:
        return cls is type(real) and shadow == real
    return kind in (0, SERIES)  # a range or an iterator


def settle(shadow: Shadow, real: Any) -> Shadow:
    """The shadow to keep for a value: every int in it is that of `shadow` if they agree, or else unknown."""
    if type(shadow) is Expr and type(real) is int and shadow.value == real:
        return shadow
    kind = KINDS[type(real)]
    if kind == ITSELF:
        return real
    if type(shadow) is Choice:
        shadow = _chosen(shadow, real)
    if not kind or shadow is UNREADABLE or not fits(shadow, real):
        return unknown(int(real), computed=True) if kind == INT else UNREADABLE
    if kind == SLICE:
        parts = zip((shadow.start, shadow.stop, shadow.step), (real.start, real.stop, real.step))
        return slice(*[settle(*pair) for pair in parts])
    if type(shadow) is tuple:
        if kind == TUPLE:
            return tuple(map(settle, shadow, tuple.__iter__(real)))
        shadow = Items(list(shadow), constant(len(shadow)))
    if type(shadow) is Items and (kind == TUPLE or not shadow.address):
        is_followed = shadow.items is not None and kind != LAYERS
        settled = [settle(*pair) for pair in zip(shadow.items or (), _members(real))] if is_followed else None
        return Items(settled, shadow.length, address=0 if kind == TUPLE else id(real))
    if type(shadow) is Entries and not shadow.address:
        held = real if kind == DICT else vars(real)
        entries = {
            key: settle(item, dict.__getitem__(held, key)) if dict.__contains__(held, key) else item
            for key, item in shadow.entries.items()
        }
        return Entries(entries, shadow.is_complete, id(real))
    return shadow


def _chosen(choice: Choice, real: Any) -> Shadow:
    options = [
        _chosen(option, real) if type(option) is Choice else option
        for option in choice.options
        if fits(option, real)
    ]
    return options[0] if options and all(option == options[0] for option in options) else UNREADABLE


def copies_of(shadows: dict[Any, Shadow], depth: int = 0) -> dict[Any, Shadow]:
    return {key: copy_of(each, depth) if type(each) in _MUTABLE else each for key, each in shadows.items()}


def copy_of(shadow: Shadow, depth: int = 0) -> Shadow:
    """A shadow that can be changed without changing this one. It has met no real object yet."""
    if type(shadow) is Items and depth <= _MAX_NESTING:
        return Items(shadow.items and [copy_of(item, depth + 1) for item in shadow.items], shadow.length)
    if type(shadow) is Entries and depth <= _MAX_NESTING:
        return Entries(copies_of(shadow.entries, depth + 1), shadow.is_complete)
    return shadow
