"""Small arrays that stand for whole tensors, shared so that equal ones are the same object."""

from collections.abc import Hashable, Sequence

import numpy as np
from msgspec import Struct

from shapetrace.ops.expressions import Index

MAX_CELLS = 1 << 22  # of any array on the way; past it, all is taken to depend on all


class KeyedArray(Struct, eq=False):
    """An array that is compared by identity, which makes it a cheap key."""

    array: np.ndarray


class Tables:
    """Hands out one `KeyedArray` for each distinct array."""

    def __init__(self) -> None:
        self._known: dict[Hashable, KeyedArray] = {}
        self.cells = 0  # of them all

    def of(self, array: np.ndarray) -> KeyedArray:
        key = array.shape, array.dtype.char, array.tobytes()
        if key not in self._known:
            self._known[key] = KeyedArray(np.frombuffer(key[2], array.dtype).reshape(array.shape))
            self.cells += array.size
        return self._known[key]


def compact(array: np.ndarray, first_axis: int = 0) -> np.ndarray:
    """The array with length 1 on each axis along which it does not change."""
    for axis in range(first_axis, array.ndim):
        if array.shape[axis] > 1:
            first = array[(slice(None),) * axis + (slice(1),)]
            same = array == first
            if array.dtype.kind == "f":
                same |= np.isnan(array) & np.isnan(first)
            array = first if same.all() else array
    return array


def grid_of(over: Sequence[Index]) -> dict[Index, np.ndarray]:
    """All values of the indices, each along an axis of its own."""
    return {
        index: np.arange(index.size).reshape([index.size if other is index else 1 for other in over])
        for index in over
    }
