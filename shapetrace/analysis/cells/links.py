"""How an output cell's index gives the indices of its source cells.

The sources in one operand are always a box: a list of indices per axis, in every combination. One `Rule`
yields one such list. It is plain data, which `templates/values/follow.js` evaluates as
`Rule.indices` does.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

import numpy as np

from shapetrace.analysis.cells.operands import Shape, Unknown
from shapetrace.records.schema import Tensor

NO_SOURCE = -1


class Rule(NamedTuple):
    """A key is a weighted sum of the output's indices. It selects a table entry or the start of a run."""

    size: int  # of the operand's axis; indices beyond it are dropped
    terms: tuple[tuple[int, int], ...] = ()  # output axis, weight
    shift: int = 0
    divisor: int = 1
    modulus: int = 0  # 0 for none
    scale: int = 1
    offset: int = 0
    length: int = 1
    step: int = 1
    table: tuple[int | tuple[int, ...], ...] | None = None

    def indices(self, cell: Sequence[int]) -> Sequence[int]:
        key = self.shift
        for axis, weight in self.terms:
            key += cell[axis] * weight
        if self.table is not None:
            entry = self.table[key]
            return entry if isinstance(entry, tuple) else () if entry == NO_SOURCE else (entry,)
        key //= self.divisor
        start = (key % self.modulus if self.modulus else key) * self.scale + self.offset
        stop = min(start + self.length * self.step, self.size)
        return range(start if start >= 0 else start % self.step, stop, self.step)


class Link(NamedTuple):
    """One operand's share in an output."""

    tensor: int
    rules: tuple[Rule, ...]  # one per axis of the operand
    guard: Rule | None = None  # where this yields nothing, the operand has no share

    def box(self, cell: Sequence[int]) -> list[Sequence[int]] | None:
        """Per axis, the indices that `cell` came from; None if it took nothing from this operand."""
        if self.guard and not self.guard.indices(cell):
            return None
        box = [rule.indices(cell) for rule in self.rules]
        return box if all(box) else None


def link(tensor: Tensor, rules: Iterable[Rule], guard: Rule | None = None) -> Link:
    rules = tuple(rules)
    if len(rules) != len(tensor.shape):
        raise Unknown
    return Link(tensor.id, rules, guard)


@lru_cache(maxsize=4096)
def same(size: int, axis: int) -> Rule:
    """Index i of output `axis` comes from index i, or from the only one."""
    return Rule(size, ((axis, 1),)) if size != 1 else Rule(1)


@lru_cache(maxsize=1024)
def every(size: int) -> Rule:
    return Rule(size, length=size)


def up_to(size: int, axis: int) -> Rule:
    return Rule(size, ((axis, 1),), offset=1 - size, length=size)


def group(size: int, axis: int, outputs_per_group: int, members: int) -> Rule:
    return Rule(size, ((axis, 1),), divisor=outputs_per_group, scale=members, length=members)


def per_index(size: int, axis: int, entries: Iterable[Iterable[int]]) -> Rule:
    return Rule(size, ((axis, 1),), table=tuple(tuple(entry) for entry in entries))


def aligned(shape: Sequence[int], rank: int | None = None) -> list[Rule]:
    """The rules of broadcasting `shape` against the first `rank` axes of the output."""
    first = 0 if rank is None else rank - len(shape)
    return [same(size, first + axis) for axis, size in enumerate(shape)]


def along(tensor: Tensor, changed: dict[int, Rule]) -> Link:
    """Every axis stays in its place, and only those in `changed` are read differently."""
    return link(tensor, [changed.get(axis) or same(size, axis) for axis, size in enumerate(tensor.shape)])


def strides(shape: Sequence[int]) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


@lru_cache(maxsize=1024)
def reshaped(before: Shape, after: Shape) -> tuple[Rule, ...]:
    if prod(before) != prod(after):
        raise Unknown
    places = {(size, stride): axis for axis, (size, stride) in enumerate(zip(after, strides(after)))}
    flat = tuple(enumerate(strides(after)))
    return tuple(
        same(size, places[size, stride]) if (size, stride) in places else Rule(size, flat, 0, stride, size)
        for size, stride in zip(before, strides(before))
    )


def tabulated(size: int, source: np.ndarray) -> Rule:
    """`source` holds an index for each recorded output cell. Axes that do not matter are left out."""
    for axis in range(source.ndim):
        if source.shape[axis] > 1:
            first = source[(slice(None),) * axis + (slice(1),)]
            if (source == first).all():
                source = first
    terms = tuple(term for term in enumerate(strides(source.shape)) if source.shape[term[0]] > 1)
    table = source.ravel().tolist()
    if len(terms) == 1 and table == list(range(len(table))):
        return Rule(size, terms)
    return Rule(size, terms, table=tuple(table))
