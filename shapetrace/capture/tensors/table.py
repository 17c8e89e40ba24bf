"""Maps tensor objects to their records, through aliases and writes."""

import math
from typing import Any
from weakref import ref

import torch

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.modules import Holder, ModuleIndex
from shapetrace.capture.tensors.blocks import Blocks
from shapetrace.capture.tensors.live import LiveTensor, LiveTensors
from shapetrace.capture.tensors.memory import Memory, bytes_of, is_dense, share_cells, storage_of, unwrapped
from shapetrace.capture.tensors.samples import Sampler
from shapetrace.capture.tensors.untraced import UntracedSteps
from shapetrace.capture.undo import Undo
from shapetrace.ops.binding import dtype_name
from shapetrace.records.schema import Op, Run, Stats, Tensor, TensorKind

_MAX_LISTED_WRITES = 256


def _nested_shape(tensor: torch.Tensor) -> tuple[int, ...]:
    """A ragged axis is given its longest length."""
    if tensor.layout is torch.strided:
        parts = [part.shape for part in tensor.detach().unbind()]
        return len(parts), *map(max, zip(*parts))
    jagged: Any = tensor
    lengths = jagged._offsets.diff() if jagged._lengths is None else jagged._lengths
    longest = 0 if lengths.is_meta or not lengths.numel() else int(lengths.max())
    return tuple(size if isinstance(size, int) else longest for size in jagged._size)


class TensorTable:
    """Makes every tensor record: for an op's result, a write, or a tensor that turns up unannounced.

    The observers ask it for a tensor's `entry` whenever the model uses one.
    """

    def __init__(
        self,
        run: Run,
        live: LiveTensors,
        index: ModuleIndex,
        untraced: UntracedSteps,
        axes: AxisTracker,
        sampler: Sampler | None,
        undo: Undo | None,
    ) -> None:
        self.live, self.known = live, live.known
        self.sampler, self.blocks = sampler, Blocks(run, sampler) if sampler else None
        self._records = run.tensors
        self._entries, self._shared = live.entries, live.shared_with_numpy
        self._memories: dict[int, Memory] = {}
        self._dirty: dict[Memory, int] = {}
        self._index, self._untraced, self._axes, self._undo = index, untraced, axes, undo

    def forget(self) -> None:
        for known in (self._entries, self._memories, self._shared):
            known.clear()

    def entry(self, tensor: torch.Tensor) -> LiveTensor:
        """The tensor's entry, with the record of its present values."""
        entry = self._entries.get(id(tensor))
        if entry is None or entry.ref() is not tensor:
            holder = self._index.holders.get(id(tensor))
            return self._add_existing(tensor, holder.kind, holder) if holder else self._meet(tensor)
        memory = entry.memory
        if entry.epoch == memory.epoch and entry.version is not None and entry.version != tensor._version:
            if self._known_memory(storage_of(tensor)) is not memory and memory.storage is not None:
                return self._meet(tensor, has_moved=True)  # by set_
            if memory in self._dirty and memory.is_written_since(self._dirty.pop(memory)):
                memory.touch()
            else:
                self._note_unseen_write(tensor, entry)
        elif memory.shared_copy is not None:
            if self._has_changed_unseen(tensor, memory):
                self._note_unseen_write(tensor, entry)
        elif memory.blank and not memory.epoch:
            # A kernel of the model's own fills an empty tensor through its address, which nothing counts.
            self._note_unseen_write(tensor, entry, is_certain=False)
        return entry if entry.epoch == memory.epoch else self.caught_up(tensor, entry)

    def identify(self, tensor: torch.Tensor) -> int:
        return self.entry(tensor).record.id

    def identify_weight(self, holder: Holder) -> int:
        """For a weight that the index does not hold."""
        return self._add_existing(holder.tensor, holder.kind, holder).record.id

    def identify_input(self, tensor: torch.Tensor) -> int:
        if (entry := self.known(tensor)) is None:
            entry = self._add_existing(tensor, "input")
            if self.blocks:
                self.blocks.keep_input(entry.record, tensor)
        return entry.record.id

    def _add(
        self, tensor: torch.Tensor, kind: TensorKind, op: int | None = None, memory: Memory | None = None
    ) -> LiveTensor:
        """A new record and entry, in the tensor's own memory unless one is given."""
        number = len(self._records)
        shape = _nested_shape(tensor) if tensor.is_nested else tuple(tensor.shape)
        record = Tensor(number, shape, dtype_name(tensor.dtype), kind, op)
        self._records.append(record)
        first = (number,)
        if memory is None:
            storage = storage_of(tensor)
            if storage is None:
                memory = Memory(None, first, op is None)
            else:
                address = storage._cdata
                memory = self._memories.get(address)
                if memory is None or memory.storage() is not storage:  # type: ignore[misc]
                    memory = self._memories[address] = Memory(ref(storage), first, op is None)
        version = None if tensor.is_inference() else tensor._version
        entry = self._entries[id(tensor)] = LiveTensor(
            ref(tensor), record, memory, memory.epoch, version, first
        )
        return entry

    def _add_version(
        self, tensor: torch.Tensor, old: LiveTensor, kind: TensorKind, op: int | None = None
    ) -> LiveTensor:
        entry = self._add(tensor, kind, op, old.memory)
        entry.first, entry.is_movable = old.first, old.is_movable
        entry.record.names, entry.record.label = old.record.names, old.record.label
        return entry

    def _known_memory(self, storage: Any) -> Memory | None:
        memory = None if storage is None else self._memories.get(storage._cdata)
        return memory if memory is not None and memory.storage() is storage else None  # type: ignore[misc]

    def _read_values(self, tensor: torch.Tensor, entry: LiveTensor, stats: Stats | bool = True) -> None:
        record = entry.record
        if self.sampler and not (entry.memory.blank and (record.sources or not record.writes)):
            record.values = self.sampler.read(tensor, record.shape, stats)

    def _add_existing(
        self, tensor: torch.Tensor, kind: TensorKind, holder: Holder | None = None
    ) -> LiveTensor:
        entry = self._add(tensor, kind)
        record, memory = entry.record, entry.memory
        if memory.origins is not entry.first:
            memory.origins += entry.first
            record.writes = memory.content(tensor, ())[1]
        if self.sampler:
            # Measuring every weight would take longer than the forward pass.
            self._read_values(tensor, entry, stats=kind != "parameter")
        if holder:
            record.label = holder.label
            self._axes.adopt(record, holder.module, holder.attribute)
        return entry

    def _meet(self, tensor: torch.Tensor, has_moved: bool = False) -> LiveTensor:
        """A tensor that no recorded op returned, and that is no registered weight."""
        if (inner := unwrapped(tensor)) is not None:
            source = self.entry(inner)
            return self._add_alias(tensor, source.memory, source.first, (source.record.id,), ())
        memory = self._known_memory(storage_of(tensor))
        may_be_held = not has_moved and (memory is None or memory.preexisting)
        if may_be_held and (holder := self._untraced.holder_of(tensor)):
            return self._add_existing(tensor, holder.kind, holder)
        if memory:
            return self._meet_alias(tensor, memory)
        op, blank = self._untraced.maker_of(tensor, self)
        entry = self.add_result(tensor, op, [], blank)
        entry.memory.preexisting = True  # for all that is known
        op.outputs = (entry.record.id,)
        self.watch_if_foreign(tensor, entry)
        return entry

    def _meet_alias(self, tensor: torch.Tensor, memory: Memory) -> LiveTensor:
        entries = [entry for entry in self._entries.values() if entry.memory is memory]
        live = [
            (other, entry) for entry in entries if (other := entry.ref()) is not None and other is not tensor
        ]
        # Several inputs or weights may lie in one storage, side by side.
        apart = {entry.record.id for other, entry in live if not share_cells(tensor, other)}
        first = tuple(origin for origin in memory.origins if origin not in apart) or memory.origins
        twins = [
            pair for pair in live if is_dense(tensor) and is_dense(pair[0]) and _is_twin(tensor, pair[0])
        ]
        if not twins:
            return self._add_alias(tensor, memory, first, *memory.content(tensor, first))
        twin = self.caught_up(*max(twins, key=lambda pair: pair[1].record.id))
        entry = self._add_alias(tensor, memory, twin.first, (twin.record.id,), ())
        self._axes.inherit(entry.record, twin.record.id)
        return entry

    def _add_alias(
        self,
        tensor: torch.Tensor,
        memory: Memory,
        first: tuple[int, ...],
        sources: tuple[int, ...],
        writes: tuple[int, ...],
    ) -> LiveTensor:
        entry = self._add(tensor, "alias", None, memory)
        entry.first, entry.record.sources, entry.record.writes = first, sources, writes
        self._read_values(tensor, entry)
        return entry

    def caught_up(self, tensor: torch.Tensor, old: LiveTensor) -> LiveTensor:
        """Give a tensor a new version if writes through other objects have reached its cells."""
        previous, memory = old.record, old.memory
        if old.epoch == memory.epoch:
            return old
        changes = memory.changes(tensor, old.epoch, previous.id, old.first)
        if changes is None:
            old.epoch, old.version = memory.epoch, None if old.version is None else tensor._version
            return old
        entry = self._add_version(tensor, old, "updated")
        record = entry.record
        record.previous = previous.id
        record.sources, record.writes = changes
        if old.is_movable and previous.id not in record.sources:
            record.sources += (previous.id,)
        self._read_values(tensor, entry)
        if record.shape == previous.shape:
            self._axes.inherit(record, previous.id)
        return entry

    def add_result(
        self, tensor: torch.Tensor, op: Op, operands: list[LiveTensor], blank: bool = False
    ) -> LiveTensor:
        entry = self._add(tensor, "result", op.id)
        if entry.memory.origins is not entry.first:
            self._describe_view(tensor, entry, op, operands)
        elif blank and entry.size():
            entry.memory.blank = True
        elif self.sampler:
            entry.record.values = self.sampler.read(tensor, entry.record.shape)
        return entry

    def _describe_view(
        self, tensor: torch.Tensor, entry: LiveTensor, op: Op, operands: list[LiveTensor]
    ) -> None:
        record, memory = entry.record, entry.memory
        place = len(operands) - 1 if op.name == "set_data" else 0
        while place < len(operands) and operands[place].memory is not memory:
            place += 1
        if place == len(operands) or "as_strided" in op.name:  # it can reach any cell of the storage
            entry.first = memory.origins
            record.sources, record.writes = memory.content(tensor, memory.origins)
            if place < len(operands) and memory.owners is not None and not op.in_place:
                record.is_view, op.unread = True, (place,)
            self._read_values(tensor, entry)
            return
        base = operands[place]
        whole, entry.first = base.record, base.first
        if base.is_movable or (len(operands) > 1 and op.name in ("getitem", "narrow", "select")):
            entry.is_movable = True
        if base.ref() is tensor and record.shape == whole.shape and not op.in_place:
            record.same_as = whole.id
            if self.sampler and whole.values:
                record.values = self.sampler.reuse(whole.values)
            return
        record.is_view = True
        if memory.owners is not None and not entry.is_movable and entry.size() != base.size():
            self._tie_to_writes(tensor, record, op, place, base)
        if self.sampler:
            self._read_values(tensor, entry, _known_stats(record, op, whole))

    def _tie_to_writes(
        self, tensor: torch.Tensor, record: Tensor, op: Op, place: int, base: LiveTensor
    ) -> None:
        """A part of a tensor that was written piece by piece depends on the writes under it alone."""
        sources, writes = base.memory.content(tensor, base.first)
        if len(writes) > _MAX_LISTED_WRITES:  # or a loop that reads all it has written would be quadratic
            sources, writes = (base.record.id,), ()
        record.sources, record.writes = sources, writes
        op.unread = tuple(sorted({*op.unread, place}))

    def before_write(self, tensor: torch.Tensor, entry: LiveTensor, layout_only: bool = False) -> None:
        if self._undo and entry.memory.preexisting:
            self._undo.keep_layout(tensor)
            if not layout_only:
                self._undo.keep_history(tensor)
                self._undo.keep_values(tensor)

    def add_written(
        self, tensor: torch.Tensor, old: LiveTensor, op: Op, replaces: bool, index: Any = ...
    ) -> LiveTensor:
        """The version of `tensor` after `op` wrote `tensor[index]`."""
        memory = old.memory
        memory.write(op.id, tensor, replaces, index)
        entry = self._add_version(tensor, old, "result", op.id)
        record = entry.record
        if index is not ...:
            changes = memory.changes(tensor, old.epoch, old.record.id, old.first) or ((old.record.id,), ())
            record.sources, record.writes = changes[0], tuple(other for other in changes[1] if other != op.id)
        if self.sampler and not (memory.blank and (index is not ... or not replaces)):
            record.values = self.sampler.read(tensor, record.shape)
        if memory.shared_copy is not None:
            self._has_changed_unseen(tensor, memory)
        return entry

    def move(self, tensor: torch.Tensor, copy: torch.Tensor) -> None:
        """Give a new result, whose memory nothing else uses, that of a copy. Its record stays."""
        memory = self.entry(tensor).memory
        tensor.data = copy
        storage = copy.untyped_storage()
        memory.storage, self._memories[storage._cdata] = ref(storage), memory

    def mark_dirty(self, tensors: tuple[Any, ...], since: int) -> None:
        """Torch will count one more write to each, which is on record if an op from `since` on makes it."""
        self._dirty.update((entry.memory, since) for tensor in tensors if (entry := self.known(tensor)))

    def _note_unseen_write(self, tensor: torch.Tensor, entry: LiveTensor, is_certain: bool = True) -> None:
        if op := self._untraced.writer_of(tensor, entry, self, is_certain):
            entry.memory.write(op.id, None if is_certain else tensor, replaces=not is_certain)

    def share(self, tensor: torch.Tensor, entry: LiveTensor, escape: Op | None = None) -> None:
        """From now on NumPy can write to this tensor's memory unseen, and sees what torch writes to it."""
        storage = storage_of(tensor)
        if storage is not None and tensor.is_cpu:
            if escape:
                self.before_write(tensor, entry)
                entry.memory.escapes += (escape,)
            entry.memory.shared_copy = bytes_of(storage).clone()
            self._shared[id(tensor)] = entry.ref

    def watch_if_foreign(self, tensor: torch.Tensor, entry: LiveTensor) -> None:
        if is_dense(tensor) and tensor.is_cpu and not tensor.untyped_storage().resizable():
            entry.memory.preexisting = True
            self.share(tensor, entry)

    def _has_changed_unseen(self, tensor: torch.Tensor, memory: Memory) -> bool:
        storage = storage_of(tensor)
        if (
            storage is None
            or memory.shared_copy is None
            or torch.equal(bytes_of(storage), memory.shared_copy)
        ):
            return False
        memory.shared_copy = bytes_of(storage).clone()
        return True


def _is_twin(tensor: torch.Tensor, other: torch.Tensor) -> bool:
    def layout(t: torch.Tensor) -> tuple:
        return t.dtype, t.storage_offset(), t.shape, t.stride()

    return layout(tensor) == layout(other)


def _known_stats(view: Tensor, op: Op, whole: Tensor) -> Stats | bool:
    """A view's statistics if they are its base's, or else whether to measure it."""
    if not whole.values or whole.values.shape == whole.shape:
        return True
    if whole.values.stats is None:  # a weight
        return False
    is_rearranged = op.name != "unfold" and view.dtype == whole.dtype
    return whole.values.stats if is_rearranged and math.prod(view.shape) == math.prod(whole.shape) else True
