"""The tensor objects that a recording has met, by identity. It keeps none of them alive."""

import math
from collections.abc import Iterator
from typing import Any
from weakref import ReferenceType, ref

import torch
from msgspec import Struct

from shapetrace.capture.tensors.memory import Memory
from shapetrace.records.schema import Tensor

_DEAD: ReferenceType[Any] = ref(set())


class LiveTensor(Struct, gc=False, eq=False):
    """What is known of one live tensor object: its latest record, and the memory that it lies in."""

    ref: ReferenceType[torch.Tensor]
    record: Tensor
    memory: Memory
    epoch: int
    version: int | None  # inference tensors have none
    first: tuple[int, ...]  # the tensors that brought the cells which no write has touched
    is_movable: bool = False  # a view whose place was chosen by a tensor's value

    def size(self) -> int:
        return math.prod(self.record.shape)


class LiveTensors:
    """Looks tensors up without recording anything. `TensorTable` fills it; any observer may read it."""

    def __init__(self) -> None:
        self.entries: dict[int, LiveTensor] = {}  # by the id of the object, which may have died since
        self.shared_with_numpy: dict[int, ReferenceType[torch.Tensor]] = {}

    def known(self, tensor: object) -> LiveTensor | None:
        entry = self.entries.get(id(tensor))
        return entry if entry is not None and entry.ref() is tensor else None

    def record_of(self, tensor: torch.Tensor) -> Tensor | None:
        entry = self.known(tensor)
        return entry.record if entry else None

    def with_records(self, records: set[int]) -> list[torch.Tensor]:
        """The objects that have these records now, in the records' order."""
        entries = sorted(
            (e for e in self.entries.values() if e.record.id in records), key=lambda e: e.record.id
        )
        return [tensor for entry in entries if (tensor := entry.ref()) is not None]

    def release(self, tensor: torch.Tensor) -> LiveTensor | None:
        """Drop the weak reference to a tensor. `attach` gives its entry to an object again."""
        entry = self.known(tensor)
        self.entries.pop(id(tensor), None)
        self.shared_with_numpy.pop(id(tensor), None)
        if entry:
            entry.ref = _DEAD
        return entry

    def attach(self, tensor: torch.Tensor, entry: LiveTensor) -> None:
        entry.ref, self.entries[id(tensor)] = ref(tensor), entry
        if entry.memory.shared_copy is not None:
            self.shared_with_numpy[id(tensor)] = entry.ref

    def shared(self) -> Iterator[tuple[torch.Tensor, LiveTensor]]:
        """Those whose memory NumPy can reach."""
        for key, reference in list(self.shared_with_numpy.items()):
            tensor = reference()
            if tensor is not None and (entry := self.known(tensor)):
                yield tensor, entry
            else:
                del self.shared_with_numpy[key]
