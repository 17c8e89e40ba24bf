"""Labels: for each cell of a tensor, the positions along one axis of an input that it can depend on.

A label is stored only over the axes along which it changes. For the samples of a batch that is one entry
per sample, whatever the other sizes, and most ops only say which axis that now is.
"""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.mixing.tables import MAX_CELLS, KeyedArray, Tables, compact, grid_of
from shapetrace.ops.evaluation import ValuesOf, evaluate
from shapetrace.ops.expressions import Apply, CellExpr, Index, Read
from shapetrace.ops.formulas import Access
from shapetrace.ops.rewriting import free_indices

MAX_LISTED = 256  # positions; of a longer axis a cell knows only the first and the last that it depends on


class Label(NamedTuple):
    """`table` has an axis of words, which hold a set of positions, and then one for each of `axes`."""

    axes: tuple[int, ...]
    table: KeyedArray


class PositionSets:
    """Sets of positions along an axis of one length, and how labels pass through formulas.

    A set is a bit for each position, or for a long axis `(length - first, last + 1)`. Zeros mean none.
    """

    def __init__(self, length: int, tables: Tables) -> None:
        self.length, self._tables = length, tables
        self.is_listed = length <= MAX_LISTED
        at = np.arange(length)
        if self.is_listed:
            self.join: np.ufunc = np.bitwise_or
            each = np.zeros((-(-length // 64), length), np.uint64)
            each[at // 64, at] = np.uint64(1) << (at % 64).astype(np.uint64)
        else:
            self.join, each = np.maximum, np.array([length - at, at + 1], np.int32)
        self.own = tables.of(each)
        """Each position holds itself."""
        self.everything = Label((), tables.of(self.join.reduce(each, 1)))
        self._passed: dict[Hashable, Label | None] = {}
        self._meeting: dict[KeyedArray, bool] = {}

    def members(self, sets: np.ndarray) -> np.ndarray:
        """Whether each set holds each position, along a new last axis in place of the words."""
        at = np.arange(self.length)
        if self.is_listed:
            return (np.moveaxis(sets, 0, -1)[..., at // 64] & self.own.array[at // 64, at]) != 0
        return (self.length - sets[0][..., None] <= at) & (at < sets[1][..., None])

    def ends(self, sets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first and the last position of each set. Those of an empty one are `length` and -1."""
        if not self.is_listed:
            return self.length - sets[0], sets[1] - 1
        members, at = self.members(sets), np.arange(self.length)
        return np.where(members, at, self.length).min(-1), np.where(members, at, -1).max(-1)

    def meets(self, table: KeyedArray) -> bool:
        """Whether some cell depends on two positions."""
        if table not in self._meeting:
            self._meeting[table] = self._meets(table.array)
        return self._meeting[table]

    def _meets(self, sets: np.ndarray) -> bool:
        if not self.is_listed:
            return bool((sets[0] + sets[1] > self.length + 1).any())
        return bool((sets & (sets - np.uint64(1))).any() or ((sets != 0).sum(0) > 1).any())

    def along(self, label: Label, axis: int | None, size: int = 1) -> np.ndarray:
        """A set for each position along one axis of the labelled tensor, or one for all of it."""
        others = tuple([place for place, own in enumerate(label.axes, 1) if own != axis])
        sets = self.join.reduce(label.table.array, others)
        return np.broadcast_to(sets.reshape(len(sets), -1), (len(sets), size))

    def whole(self, label: Label) -> Label:
        return Label((), self._tables.of(self.along(label, None)[:, 0])) if label.axes else label

    def union(self, labels: Iterable[Label | None]) -> Label | None:
        distinct = tuple(dict.fromkeys(filter(None, labels)))
        if len(distinct) < 2:
            return distinct[0] if distinct else None
        if distinct not in self._passed:
            self._passed[distinct] = self._joined(distinct)
        return self._passed[distinct]

    def _joined(self, labels: Sequence[Label]) -> Label | None:
        sizes = {
            axis: size for label in labels for axis, size in zip(label.axes, label.table.array.shape[1:])
        }
        if self.everything in labels or prod(sizes.values()) * len(self.own.array) > MAX_CELLS:
            return self.everything
        axes = sorted(sizes)
        arrays = (
            label.table.array.reshape(-1, *[sizes[axis] if axis in label.axes else 1 for axis in axes])
            for label in labels
        )
        return self._label(axes, reduce(self.join, arrays))

    def _label(self, axes: Sequence[int], sets: np.ndarray) -> Label | None:
        sets = compact(sets, 1)
        if not sets.any():
            return None
        kept = tuple([axis for axis, size in zip(axes, sets.shape[1:]) if size > 1])
        return Label(kept, self._tables.of(sets.reshape(len(sets), *[n for n in sets.shape[1:] if n > 1])))

    def through(
        self, position: tuple[Index, ...], reads: list[tuple[Access, Label]], lookups: ValuesOf
    ) -> Label | None:
        """The label of a formula's result, from those of what its accesses read."""
        found = [self._read(position, access, label, lookups, False) for access, label in reads]
        # Guards on other axes, such as which part of a `cat` a cell lies in, matter only if the parts differ.
        if len(set(found)) > 1 or (found[0] and not found[0].axes):
            found = [
                self._read(position, access, label, lookups, True) if access.guards and loose else loose
                for (access, label), loose in zip(reads, found)
            ]
        return self.union(found)

    def _read(
        self, position: tuple[Index, ...], access: Access, label: Label, lookups: ValuesOf, is_strict: bool
    ) -> Label | None:
        if not all(index.size for index in access.binders):
            return None
        places, sets = [access.position[axis] for axis in label.axes], label.table.array
        used = {index for place in places for index in free_indices(place)} if access.guards else set()
        guards = [guard for guard in access.guards if _matters(guard, used, position, is_strict)]
        if not guards and all(type(place) is Index and place in position for place in places):
            axes = [position.index(place) for place in places]
            if axes == sorted(set(axes)) and [position[axis].size for axis in axes] == list(sets.shape[1:]):
                return Label(tuple(axes), label.table)
        sets = self._with_prefixes(sets, places, guards, position)
        free = dict.fromkeys(index for expr in (*places, *guards) for index in free_indices(expr))
        bound, kept = [index for index in free if index not in position], [i for i in position if i in free]
        if prod(index.size for index in free) * len(sets) > MAX_CELLS:
            return self.whole(label)
        grid, rank = grid_of([*bound, *kept]), len(free)
        subscript: list[Any] = []
        for axis, place in enumerate(places, 1):
            at, known = evaluate(place, grid, lookups)
            if known is not np.True_ and not np.all(known):
                sets = self.join.reduce(sets, axis, keepdims=True)
            at = np.minimum(np.maximum(at, 0), sets.shape[axis] - 1).astype(np.intp)
            subscript.append(at.reshape((1,) * (rank - at.ndim) + at.shape))
        sets = sets[:, *subscript] if places else sets.reshape(-1, *[1] * rank)
        for guard in guards:
            holds, known = evaluate(guard, grid, lookups)
            sets = sets * (holds != 0 if known is np.True_ else (holds != 0) | ~known)
        if bound:
            sets = self.join.reduce(sets, tuple(range(1, len(bound) + 1)))
        return self._label([position.index(index) for index in kept], sets)

    def _with_prefixes(
        self, sets: np.ndarray, places: list[CellExpr], guards: list[CellExpr], position: tuple[Index, ...]
    ) -> np.ndarray:
        """Takes out each sum over `k <= i` by accumulating, so that a causal op costs only its length."""
        for guard in list(guards):
            match guard:
                case Apply("less_equal", (Index() as step, Index() as last)) if step not in position:
                    users = [expr for expr in (*places, *guards) if step in free_indices(expr)]
                    if users == [step, guard] and sets.shape[(axis := places.index(step)) + 1] == step.size:
                        sets, places[axis] = self.join.accumulate(sets, axis + 1), last
                        guards.remove(guard)
        return sets


def _matters(guard: CellExpr, used: set[Index], position: tuple[Index, ...], is_strict: bool) -> bool:
    """Whether a guard is worth applying to a label that changes with `used`. Leaving one out is safe."""
    own = set(free_indices(guard))
    if type(guard) is Read and not own.isdisjoint(used):
        return True
    return own <= used.union(position) and (is_strict or not own or not own.isdisjoint(used))
