"""Which op last wrote each element of a block of memory, so that overlapping views can be told from disjoint ones."""

import math
import weakref
from collections import Counter

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided

_MAX_CELLS = 1 << 24


def storage_of(tensor: torch.Tensor) -> torch.UntypedStorage | None:
    try:
        return tensor.untyped_storage()
    except RuntimeError:
        inner = unwrapped(tensor)
        return None if inner is None else storage_of(inner)


def unwrapped(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor inside one of the wrappers that vmap and grad make."""
    functorch = torch._C._functorch
    return functorch.get_unwrapped(tensor) if functorch.is_functorch_wrapped_tensor(tensor) else None


def bytes_of(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _has_layout(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and unwrapped(tensor) is None


def _covers_storage(tensor: torch.Tensor) -> bool:
    if tensor.nbytes != tensor.untyped_storage().nbytes():
        return False
    if tensor.is_contiguous():
        return True
    steps = sorted((stride, size) for stride, size in zip(tensor.stride(), tensor.shape) if size > 1)
    return all(
        stride == math.prod(size for _, size in steps[:place]) for place, (stride, _) in enumerate(steps)
    )


class Memory:
    """One storage and its writes. An *epoch* is the number of writes so far; epoch 0 is the first content."""

    __slots__ = (
        *(
            "blank",
            "cell_bytes",
            "cell_counts",
            "epoch",
            "erased",
            "floor",
            "origins",
            "owners",
            "preexisting",
        ),
        *("shared_copy", "storage", "unplaced", "writers"),
    )

    def __init__(self, storage: torch.UntypedStorage | None, origin: int, preexisting: bool) -> None:
        self.storage = None if storage is None else weakref.ref(storage)
        self.origins: tuple[int, ...] = (origin,)  # the tensors that brought its first content
        self.preexisting = preexisting
        self.blank = False  # allocated without values
        self.epoch = 0
        self.owners: np.ndarray | None = None  # per cell, the epoch of its last write; 0 stands for `floor`
        self.shared_copy: torch.Tensor | None = None  # its bytes when last seen, once NumPy shares it

    def _next_epoch(self, op: int | None) -> None:
        if not self.epoch:
            self.writers: list[int | None] = [None]
            self.floor = 0  # the last write that covered everything
            self.erased = 0  # the last write that left nothing of an earlier one
            self.unplaced: list[int] = []  # writes that may have touched any cell
        self.writers.append(op)
        self.epoch += 1

    def touch(self) -> None:
        """A change of layout, which moves torch's version counter and no element."""
        self._next_epoch(None)

    def write(self, op: int, region: torch.Tensor | None, replaces: bool) -> None:
        """`op` wrote `region`, or unknown cells if that is None. Unless it `replaces`, it read them too."""
        self._next_epoch(op)
        placed = region is not None and _has_layout(region)
        if region is not None and placed and _covers_storage(region):
            self.owners, self.unplaced, self.blank = None, [], False
            self.floor = self.erased = self.epoch
            return
        cells = self._cells(region) if region is not None and placed else None
        if cells is None:
            self.unplaced.append(self.epoch)
            return
        for epoch, count in zip(*map(np.ndarray.tolist, np.unique(cells, return_counts=True))):
            self.cell_counts[epoch] -= count
            if replaces and self.cell_counts[epoch] <= 0:
                self.erased = self.epoch
        cells[...] = self.epoch
        self.cell_counts[self.epoch] = cells.size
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
        cells = self._cells(tensor) if _has_layout(tensor) else None
        present = np.unique(self.owners if cells is None else cells).tolist()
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
        """As `content`, for a tensor whose version at epoch `since` was `previous`. None if it is unchanged."""
        # Building on the previous version keeps a loop of n writes linear rather than quadratic.
        if self.erased <= since and _has_layout(tensor) and _covers_storage(tensor):
            ops = self._ops(range(since + 1, self.epoch + 1))
            return ((previous,), ops) if ops else None
        epochs = self._epochs_under(tensor)
        return (first if 0 in epochs else (), self._ops(epochs)) if max(epochs, default=0) > since else None
