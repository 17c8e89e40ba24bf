"""Copies of arrays and storages that a run may or may not write. `Undo` makes them, and puts them back."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO, Any

import numpy as np
import torch

from shapetrace.capture.tensors.memory import bytes_of

MEMORY_BYTES = 64 << 20
_CHUNK_BYTES = 8 << 20

Restore = Callable[[], object]


def storage_copy(storage: torch.UntypedStorage) -> Restore:
    """In memory, for a storage that is certain to be written."""
    with torch._C._DisableFuncTorch():
        return partial(_restore_bytes, storage, 0, bytes_of(storage).clone())


def _restore_bytes(storage: torch.UntypedStorage, start: int, saved: torch.Tensor) -> None:
    current, saved = bytes_of(storage)[start : start + len(saved)], saved.to(storage.device)
    if not torch.equal(current, saved):  # the memory may be mapped read-only
        current.copy_(saved)


def _restore_items(items: Any, start: int, saved: np.ndarray) -> None:
    items[start : start + len(saved)] = saved


class Backups:
    """Holds the first copies in memory and the rest in a temporary file, so that no big model is doubled."""

    def __init__(self) -> None:
        self._memory_left = MEMORY_BYTES
        self._file: IO[bytes] | None = None

    def _fits(self, size: int) -> bool:
        fits = size <= self._memory_left
        self._memory_left -= size * fits
        return fits

    def _spill(self, chunk: np.ndarray, put_back: Callable[[np.ndarray], object]) -> Restore:
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 (until `close`)
        place, size, dtype = file.seek(0, 2), chunk.nbytes, chunk.dtype
        file.write(chunk.view(np.uint8).data)

        def restore() -> None:
            data = np.empty(size, np.uint8)
            file.seek(place)
            file.readinto(data.data)  # type: ignore[attr-defined]
            put_back(data.view(dtype))

        return restore

    def of_array(self, array: np.ndarray) -> list[Restore]:
        array = np.asarray(array)
        if array.dtype.hasobject or self._fits(array.nbytes):
            return [partial(np.copyto, array, array.copy())]
        items = array.ravel("K") if array.flags.forc else array.flat
        count = max(_CHUNK_BYTES // array.itemsize, 1)
        return [
            self._spill(items[start : start + count], partial(_restore_items, items, start))
            for start in range(0, array.size, count)
        ]

    def of_storage(self, storage: torch.UntypedStorage) -> list[Restore]:
        if self._fits(storage.nbytes()):
            return [storage_copy(storage)]

        def put_back(start: int, saved: np.ndarray) -> None:
            _restore_bytes(storage, start, torch.from_numpy(saved))

        with torch._C._DisableFuncTorch():
            chunks = enumerate(bytes_of(storage).split(_CHUNK_BYTES))
            # Of a copy, since a storage that NumPy has seen can no longer be resized.
            return [
                self._spill(chunk.to("cpu", copy=True).numpy(), partial(put_back, number * _CHUNK_BYTES))
                for number, chunk in chunks
            ]

    def close(self) -> None:
        if self._file:
            self._file.close()
