"""Tracks which op last wrote each element of a storage, to tell overlapping views from disjoint ones."""

import math
import weakref
from collections import Counter
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from msgspec import Struct
from numpy.lib.stride_tricks import as_strided

from shapetrace.records.schema import Op

PLAIN_TENSORS = frozenset((torch.Tensor, torch.nn.Parameter))
_MAX_CELLS = 1 << 24  # of a storage; in a larger one, each partial write counts as reaching all of it


def _keeps_own_data(tensor: torch.Tensor) -> bool:
    """A subclass that handles its own ops has only a dummy for a storage."""
    return type(tensor).__torch_dispatch__ is torch.Tensor.__torch_dispatch__


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage() if type(tensor) in PLAIN_TENSORS or _keeps_own_data(tensor) else None
    except RuntimeError:
        inner = unwrapped(tensor)
        return None if inner is None else storage_of(inner)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor inside one of the wrappers that vmap and grad make."""
    functorch = torch._C._functorch
    return functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    with torch._C._DisableFuncTorch():
        return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether its elements lie in its storage where its strides say."""
    is_strided = tensor.layout is torch.strided and not tensor.is_nested
    return is_strided and _keeps_own_data(tensor) and unwrapped(tensor) is None


def addresses_of(tensor: torch.Tensor) -> range:
    """Of its whole storage."""
    if not (is_dense(tensor) and tensor.is_cpu):
        return range(0)
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def share_cells(first: torch.Tensor, second: torch.Tensor) -> bool:
    """For two tensors in one storage. True where that is too hard to decide."""
    if not (is_dense(first) and is_dense(second)):
        return True

    def layout(tensor: torch.Tensor) -> np.ndarray:
        """An array at a made-up address, which is never read."""
        item = tensor.element_size()
        interface = {
            "data": (4096 + int(tensor.storage_offset()) * item, True),
            "shape": tuple(tensor.shape),
            "strides": tuple(stride * item for stride in tensor.stride()),
            "typestr": f"|V{item}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))

    return bool(np.may_share_memory(layout(first), layout(second), max_work=1000))  # type: ignore[arg-type]


def _distinct(cells: np.ndarray) -> tuple[list[int], list[int]]:
    """The epochs in `cells`, and how often each occurs."""
    if cells.size and (low := int(cells.min())) == cells.max():
        return [low], [cells.size]
    epochs, counts = np.unique(cells, return_counts=True)
    return epochs.tolist(), counts.tolist()


def _covers_storage(tensor: torch.Tensor) -> bool:
    if tensor.nbytes != tensor.untyped_storage().nbytes():
        return False
    if tensor.is_contiguous():
        return True
    steps = sorted((stride, size) for stride, size in zip(tensor.stride(), tensor.shape) if size > 1)
    return all(
        stride == math.prod(size for _, size in steps[:place]) for place, (stride, _) in enumerate(steps)
    )


class Memory(Struct, gc=False, eq=False):
    """One storage and its writes. An *epoch* is the number of writes so far; epoch 0 is the first content."""

    storage: weakref.ref[torch.UntypedStorage] | None
    origins: tuple[int, ...]  # the tensors that brought its first content
    preexisting: bool
    blank: bool = False  # allocated without values
    epoch: int = 0
    shared_copy: torch.Tensor | None = None  # its bytes when last seen, once NumPy shares it
    escapes: tuple[Op, ...] = ()  # the ops that handed it to NumPy
    # Most memory is never written, so the containers below are made at the first write.
    writers: Any = None  # per epoch, an op or None
    unplaced: Any = None  # the epochs of writes that may have touched any cell
    floor: int = 0  # the last write that covered everything
    erased: int = 0  # the last write that left nothing of an earlier one
    owners: np.ndarray | None = None  # per cell, the epoch of its last write; 0 stands for `floor`
    cell_bytes: int = 0
    cell_counts: Any = None  # per epoch, how many cells it owns

    def _next_epoch(self, op: int | None) -> None:
        if not self.epoch:
            self.writers, self.unplaced = [None], []
        self.writers.append(op)
        self.epoch += 1

    def is_written_since(self, op: int) -> bool:
        return self.epoch > 0 and (last := self.writers[-1]) is not None and last >= op

    def touch(self) -> None:
        """A change of layout, which moves torch's version counter and no element."""
        self._next_epoch(None)

    def write(self, op: int, tensor: torch.Tensor | None, replaces: bool, index: Any = ...) -> None:
        """`op` wrote `tensor[index]`, or unknown cells of None. Unless it `replaces`, it read them too."""
        self._next_epoch(op)
        for escape in self.escapes:
            escape.later_writes += (op,)
        cells = None
        if tensor is not None and is_dense(tensor):
            parts = index if isinstance(index, tuple) else (index,)
            if index is not ... and not any(isinstance(part, list) for part in parts):
                tensor, parts = tensor.detach()[index], (...,)
            if parts == (...,) and _covers_storage(tensor):
                self.owners, self.unplaced, self.blank = None, [], False
                self.floor = self.erased = self.epoch
                return
            cells = self._cells(tensor)
        if cells is None:
            self.unplaced.append(self.epoch)
            return
        if parts != (...,):  # a list may name a cell twice
            chosen = torch.zeros(cells.shape[:-1], dtype=torch.bool, device="cpu")
            chosen[parts] = True
        where = ... if parts == (...,) else chosen.numpy()
        written = cells[where]
        for epoch, count in zip(*_distinct(written)):
            self.cell_counts[epoch] -= count
            if replaces and self.cell_counts[epoch] <= 0:
                self.erased = self.epoch
        cells[where] = self.epoch
        self.cell_counts[self.epoch] = written.size
        self.blank = self.blank and self.cell_counts[0] > 0

    def _cells(self, tensor: torch.Tensor) -> np.ndarray | None:
        """The part of `owners` under a tensor, as a view."""
        size, item = tensor.untyped_storage().nbytes(), tensor.element_size()
        if self.owners is None:
            if size // item > _MAX_CELLS:
                return None
            self.owners, self.cell_bytes = np.zeros(size // item, np.int32), item
            self.cell_counts = Counter({0: self.owners.size})
        if item < self.cell_bytes:
            parts = self.cell_bytes // item
            self.owners, self.cell_bytes = self.owners.repeat(parts), item
            self.cell_counts = Counter({epoch: count * parts for epoch, count in self.cell_counts.items()})
        if self.owners.size != size // self.cell_bytes:  # resized since
            return None
        width, step = item // self.cell_bytes, self.owners.itemsize
        strides = [stride * width * step for stride in tensor.stride()]
        return as_strided(
            self.owners[int(tensor.storage_offset()) * width :], (*tensor.shape, width), (*strides, step)
        )

    def _ops(self, epochs: list[int] | range) -> tuple[int, ...]:
        return tuple(dict.fromkeys(op for epoch in epochs if (op := self.writers[epoch]) is not None))

    def _epochs_under(self, tensor: torch.Tensor) -> list[int]:
        if self.owners is None:
            return [self.floor, *self.unplaced]
        cells = self._cells(tensor) if is_dense(tensor) else None
        present = _distinct(self.owners if cells is None else cells)[0]
        return [epoch or self.floor for epoch in present] + self.unplaced

    def content(
        self, tensor: torch.Tensor, first: tuple[int, ...]
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The tensors and the ops whose values lie under `tensor`. `first` brought its unwritten cells."""
        if not self.epoch:
            return first, ()
        epochs = self._epochs_under(tensor)
        return first if 0 in epochs else (), self._ops(epochs)

    def changes(
        self, tensor: torch.Tensor, since: int, previous: int, first: tuple[int, ...]
    ) -> tuple[tuple[int, ...], tuple[int, ...]] | None:
        """As `content`, for a tensor whose version at epoch `since` was `previous`. None if unchanged."""
        # Building on the previous version keeps a loop of n writes linear rather than quadratic.
        if self.erased <= since and is_dense(tensor) and _covers_storage(tensor):
            ops = self._ops(range(since + 1, self.epoch + 1))
            return ((previous,), ops) if ops else None
        epochs = self._epochs_under(tensor)
        return (first if 0 in epochs else (), self._ops(epochs)) if max(epochs, default=0) > since else None
