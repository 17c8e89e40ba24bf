"""From tensor objects to their records, through aliases and writes, keeping none of them alive."""

import math
import weakref
from collections.abc import Callable
from typing import Any

import torch

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.memory import Memory, bytes_of, storage_of, unwrapped
from shapetrace.capture.modules import Holder, ModuleIndex
from shapetrace.capture.samples import Sampler
from shapetrace.capture.undo import Undo
from shapetrace.schema import Op, Run, Stats, Tensor, TensorKind


class _DtypeNames(dict[torch.dtype, str]):
    def __missing__(self, dtype: torch.dtype) -> str:
        name = self[dtype] = str(dtype).removeprefix("torch.")
        return name


_DTYPE_NAMES = _DtypeNames()


def _nested_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """A ragged axis is given its longest length."""
    parts = [part.shape for part in tensor.unbind()]
    return len(parts), *map(max, zip(*parts))


class Entry:
    """What is known of one live tensor object."""

    __slots__ = ("epoch", "first", "memory", "record", "ref", "version")

    def __init__(self, tensor: torch.Tensor, record: Tensor, memory: Memory, first: tuple[int, ...]) -> None:
        self.ref = weakref.ref(tensor)
        self.record = record
        self.memory = memory
        self.first = first  # the tensors that brought the cells which no write has touched
        self.epoch = memory.epoch
        self.version = None if tensor.is_inference() else tensor._version


class TensorTable:
    # The recorder knows where the run stands, and so it supplies these two.
    find_holder: Callable[[torch.Tensor], Holder | None]
    unseen_op: Callable[[str], Op]

    def __init__(
        self, run: Run, index: ModuleIndex, axes: AxisTracker, values: bool, undo: Undo | None
    ) -> None:
        self.records = run.tensors
        self.sampler = Sampler() if values else None
        self.entries: dict[int, Entry] = {}
        self._memories: dict[int, Memory] = {}
        self._index = index
        self._axes = axes
        self._undo = undo

    def forget(self) -> None:
        self.entries.clear()
        self._memories.clear()

    def _new_record(self, tensor: torch.Tensor, kind: TensorKind, op: int | None = None) -> Tensor:
        shape = _nested_shape(tensor) if tensor.is_nested else tuple(tensor.shape)
        record = Tensor(len(self.records), shape, _DTYPE_NAMES[tensor.dtype], kind, op)
        self.records.append(record)
        return record

    def _known_memory(self, storage: Any) -> Memory | None:
        memory = None if storage is None else self._memories.get(storage._cdata)
        return memory if memory and memory.storage and memory.storage() is storage else None

    def _memory(self, tensor: torch.Tensor, record: Tensor, preexisting: bool) -> Memory:
        storage = storage_of(tensor)
        memory = self._known_memory(storage)
        if memory is None:
            memory = Memory(storage, record.id, preexisting)
            if storage is not None:
                self._memories[storage._cdata] = memory
        return memory

    def _read_values(
        self, tensor: torch.Tensor, record: Tensor, memory: Memory, stats: Stats | bool = True
    ) -> None:
        if self.sampler and not (memory.blank and (record.sources or not record.writes)):
            record.values = self.sampler.read(tensor, record.shape, stats)

    def known(self, tensor: torch.Tensor) -> Entry | None:
        entry = self.entries.get(id(tensor))
        return entry if entry and entry.ref() is tensor else None

    def entry(self, tensor: torch.Tensor) -> Entry:
        """The tensor's entry, with the record of its present values."""
        entry = self.entries.get(id(tensor))
        if entry is None or entry.ref() is not tensor:
            return self._meet(tensor)
        memory = entry.memory
        if entry.epoch == memory.epoch and entry.version is not None and entry.version != tensor._version:
            memory.write(self.unseen_op("unseen_write").id, None, replaces=False)
        elif memory.shared_copy is not None:
            self._check_shared(tensor, memory)
        if entry.epoch != memory.epoch:
            entry = self._catch_up(tensor, entry)
        return entry

    def identify(self, tensor: torch.Tensor) -> int:
        return self.entry(tensor).record.id

    def identify_input(self, tensor: torch.Tensor) -> int:
        return (self.known(tensor) or self._add_existing(tensor, "input")).record.id

    def _add_existing(self, tensor: torch.Tensor, kind: TensorKind, holder: Holder | None = None) -> Entry:
        record = self._new_record(tensor, kind)
        memory = self._memory(tensor, record, preexisting=True)
        if record.id not in memory.origins:
            memory.origins += (record.id,)
            record.writes = memory.content(tensor, ())[1]
        # Measuring every weight would take longer than the forward pass.
        self._read_values(tensor, record, memory, stats=kind != "parameter")
        if holder:
            record.label = holder.label
        self._axes.adopt(record, holder and holder.module, holder and holder.attribute)  # type: ignore[arg-type]
        entry = self.entries[id(tensor)] = Entry(tensor, record, memory, (record.id,))
        return entry

    def _meet(self, tensor: torch.Tensor) -> Entry:
        """A tensor that no recorded op returned."""
        if holder := self._index.holders.get(id(tensor)):
            return self._add_existing(tensor, holder.kind, holder)
        inner = unwrapped(tensor)
        if inner is not None:
            source = self.entry(inner)
            return self._add_alias(tensor, source.memory, source.first, (source.record.id,), ())
        memory = self._known_memory(storage_of(tensor))
        if (memory is None or memory.preexisting) and (holder := self.find_holder(tensor)):
            return self._add_existing(tensor, holder.kind, holder)
        if memory:
            return self._add_alias(tensor, memory, memory.origins, *memory.content(tensor, memory.origins))
        op = self.unseen_op("untraced")
        entry = self.add_result(tensor, op, [])
        entry.memory.preexisting = True  # for all that is known
        op.outputs = (entry.record.id,)
        self._axes.adopt(entry.record, None, None)
        return entry

    def _add_alias(
        self,
        tensor: torch.Tensor,
        memory: Memory,
        first: tuple[int, ...],
        sources: tuple[int, ...],
        writes: tuple[int, ...],
    ) -> Entry:
        record = self._new_record(tensor, "alias")
        record.sources, record.writes = sources, writes
        self._read_values(tensor, record, memory)
        self._axes.adopt(record, None, None)
        entry = self.entries[id(tensor)] = Entry(tensor, record, memory, first)
        return entry

    def _catch_up(self, tensor: torch.Tensor, old: Entry) -> Entry:
        """Give a tensor a new version if writes through other objects have reached its cells."""
        record, memory = old.record, old.memory
        if changes := memory.changes(tensor, old.epoch, record.id, old.first):
            record = self._new_record(tensor, "updated")
            record.sources, record.writes = changes
            record.names, record.label = old.record.names, old.record.label
            self._read_values(tensor, record, memory)
            if record.shape == old.record.shape:
                self._axes.inherit(record, old.record.id)
            else:
                self._axes.adopt(record, None, None)
        entry = self.entries[id(tensor)] = Entry(tensor, record, memory, old.first)
        return entry

    def add_result(self, tensor: torch.Tensor, op: Op, operands: list[Entry], blank: bool = False) -> Entry:
        record = self._new_record(tensor, "result", op.id)
        memory = self._memory(tensor, record, preexisting=False)
        first: tuple[int, ...] = (record.id,)
        stats: Stats | bool = True
        if memory.origins[0] == record.id:
            memory.blank = blank
        else:
            place = next((place for place, operand in enumerate(operands) if operand.memory is memory), None)
            if place is None or "as_strided" in op.name:  # it can reach any cell of the storage
                first = memory.origins
                record.sources, record.writes = memory.content(tensor, first)
            else:
                first, stats = operands[place].first, self._view(tensor, record, op, place, operands[place])
        self._read_values(tensor, record, memory, stats)
        entry = self.entries[id(tensor)] = Entry(tensor, record, memory, first)
        return entry

    def _view(self, tensor: torch.Tensor, record: Tensor, op: Op, place: int, base: Entry) -> Stats | bool:
        """Tie a view to the writes under it alone, and return its statistics if they are the base's."""
        memory, whole = base.memory, base.record
        if base.ref() is tensor and record.shape == whole.shape and not op.in_place:
            record.same_as = whole.id
        elif memory.owners is not None:
            record.sources, record.writes = memory.content(tensor, base.first)
            op.unread = tuple(sorted({*op.unread, place}))
        if whole.values and whole.values.shape != whole.shape:
            if whole.values.stats is None:
                return False
            rearranged = op.name not in ("unfold", "imag", "real") and record.dtype == whole.dtype
            if rearranged and math.prod(record.shape) == math.prod(whole.shape):
                return whole.values.stats
        return True

    def before_write(self, tensor: torch.Tensor, entry: Entry, layout_only: bool = False) -> None:
        if self._undo and entry.memory.preexisting:
            self._undo.keep_layout(tensor)
            if not layout_only:
                self._undo.keep_values(tensor)

    def add_written(
        self, tensor: torch.Tensor, old: Entry, op: Op, region: torch.Tensor | None, replaces: bool
    ) -> Entry:
        """The version of `tensor` after `op` wrote `region` of it."""
        record = self._new_record(tensor, "result", op.id)
        record.names, record.label = old.record.names, old.record.label
        memory = old.memory
        memory.write(op.id, region, replaces)
        if region is not tensor:
            changes = memory.changes(tensor, old.epoch, old.record.id, old.first) or ((old.record.id,), ())
            record.sources, record.writes = changes[0], tuple(other for other in changes[1] if other != op.id)
        if self.sampler and not (memory.blank and region is not tensor):
            record.values = self.sampler.read(tensor, record.shape)
        if memory.shared_copy is not None:
            self.share(tensor, old)
        entry = self.entries[id(tensor)] = Entry(tensor, record, memory, old.first)
        return entry

    def share(self, tensor: torch.Tensor, entry: Entry) -> None:
        """From now on NumPy can write to this tensor's memory unseen."""
        storage = storage_of(tensor)
        if storage is not None:
            self.before_write(tensor, entry)
            entry.memory.shared_copy = bytes_of(storage).clone()

    def _check_shared(self, tensor: torch.Tensor, memory: Memory) -> None:
        storage = storage_of(tensor)
        if storage is not None and memory.shared_copy is not None:
            present = bytes_of(storage)
            if not torch.equal(present, memory.shared_copy):
                memory.shared_copy = present.clone()
                memory.write(self.unseen_op("unseen_write").id, None, replaces=False)
