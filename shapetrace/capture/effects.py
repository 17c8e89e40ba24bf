"""The record of an op: what it reads, what it returns and what it writes."""

from operator import attrgetter
from types import FrameType, FunctionType
from typing import Any

import torch
from msgspec import Struct

from shapetrace.capture import functions
from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.roots import Runaway
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.encoding import GLANCE, PLAIN_OPERANDS, WHOLE, ValueEncoder, tensors_among
from shapetrace.capture.functions import Behaviour
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.tensors.data_sizes import DataSizes
from shapetrace.capture.tensors.live import LiveTensor
from shapetrace.capture.tensors.memory import PLAIN_TENSORS, is_dense
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.ops import Trait, Write, bind
from shapetrace.records.schema import Op, Run, Tensor, Value
from shapetrace.source.safe_getattr import captured_by

_RECORD_ID = attrgetter("record.id")


class Pending(Struct):
    """An op between its operands being read and its result arriving."""

    op: Op
    behaviour: Behaviour
    args: tuple
    kwargs: dict
    frame: FrameType
    operands: list[torch.Tensor]
    entries: list[LiveTensor]
    targets: range | list[int] | None = None  # positions among the operands of those that it writes
    write: Write | None = None


class OpWriter:
    """Writes the record of each op. The function mode calls `begin` before it runs, then `end` or `fail`."""

    def __init__(
        self,
        run: Run,
        stack: CallStack,
        table: TensorTable,
        axes: AxisTracker,
        undo: Undo | None,
        max_ops: int,
    ) -> None:
        self.data_sizes = DataSizes(run)
        self._run, self._stack, self._table, self._axes, self._undo = run, stack, table, axes, undo
        self._max_ops = max_ops
        self.gradients: GradientObserver | None = None
        self._blocks = table.blocks
        self._backward_passes: tuple[int, ...] = ()
        self._operands: list[torch.Tensor] = []
        self._entries: list[LiveTensor] = []
        self._encode = ValueEncoder(self._collect).encode

    def _collect(self, tensor: torch.Tensor) -> int:
        entry = self._table.entry(tensor)
        self._operands.append(tensor)
        self._entries.append(entry)
        return entry.record.id

    def begin(
        self, behaviour: Behaviour, args: tuple, kwargs: dict, frame: FrameType, func: Any = None
    ) -> Pending:
        ops, encode, table = self._run.ops, self._encode, self._table
        if len(ops) >= self._max_ops:
            raise Runaway(self._max_ops, "ops")
        operands, entries = self._operands, self._entries
        encoded_args: list[Value] = []
        for value in args:
            cls = type(value)
            if cls in PLAIN_TENSORS:  # as `_collect` does, without the three calls on the way there
                entry = table.entry(value)
                operands.append(value)
                entries.append(entry)
                encoded_args.append({"tensor": entry.record.id})
            else:
                encoded_args.append(value if cls in PLAIN_OPERANDS else encode(value, WHOLE))
        encoded_kwargs, out = {}, None
        for key, value in kwargs.items():
            start = len(entries)
            encoded_kwargs[key] = value if type(value) in PLAIN_OPERANDS else encode(value, WHOLE)
            if key == "out" and value is not None:
                out = range(start, len(entries))
        if behaviour.runs_functions:
            encoded_kwargs["captured"] = self._encode_captured([*args, *kwargs.values()])
        self._operands, self._entries = [], []
        if behaviour.name == "unbind" and entries[0].record.id in self.data_sizes.deciders:  # for row in x
            axis = (bind("unbind", args, kwargs) or {"dim": 0})["dim"]
            self.add_size_reading("len", entries[0].record, axis, entries[0].record.shape[axis])
        scope = self._stack.scopes[-1]
        visit, span = scope.position()
        inputs = tuple(map(_RECORD_ID, entries))
        op = Op(len(ops), behaviour.name, scope.call.id, visit, span, inputs, encoded_args, encoded_kwargs)
        pending = Pending(op, behaviour, args, kwargs, frame, operands, entries, out)
        if behaviour.has_effects or (kwargs and (out or kwargs.get("inplace") or "generator" in kwargs)):
            self._prepare(pending, func)
        if self.gradients:
            self.gradients.before_op(operands, entries)
        return pending

    def _encode_captured(self, arguments: list[Any]) -> list[Any]:
        """`torch.cond` and its kind also read the tensors that their functions bring along."""
        found, seen = [], set()
        for value in arguments:
            if type(value) is FunctionType and id(value) not in seen:
                seen.add(id(value))
                if not value.__module__.startswith("torch."):
                    arguments += captured_by(value).values()
            elif isinstance(value, torch.nn.Module):
                arguments += [*value.parameters(), *value.buffers()]
            elif isinstance(value, torch.Tensor):
                found.append(self._encode(value, 0))
        return found

    def _prepare(self, pending: Pending, func: Any) -> None:
        args, kwargs, op, operands = pending.args, pending.kwargs, pending.op, pending.operands
        behaviour, undo = pending.behaviour, self._undo
        if undo and kwargs.get("generator") is not None:
            undo.keep_generator(kwargs["generator"])
        if Trait.READS_STRIDES in behaviour.traits:
            op.kwargs["input_stride"] = list(operands[0].stride())
        if op.name == "backward":
            if undo:
                undo.keep_gradients()
        elif pending.targets is not None:
            pending.write, op.unread = Write.REPLACE, tuple(pending.targets)
        elif operands and (behaviour.write or functions.is_asked_in_place(op.name, args, kwargs)):
            pending.write = behaviour.write or Write.UPDATE
            pending.targets = functions.places_of_target(op.name, args, kwargs)
        elif behaviour.writes_aside and (written := functions.written_aside(op.name, func, args, kwargs)):
            identities = set(map(id, written))
            pending.targets = [place for place, tensor in enumerate(operands) if id(tensor) in identities]
            if Trait.KEEPS_STATISTICS in behaviour.traits:
                op.unread = tuple(pending.targets)  # while they are updated, the batch's own are used
        elif op.name == "instance_norm":  # older torch rewrites the statistics in eval mode too
            for tensor, entry in zip(operands[1:], pending.entries[1:]):
                self._table.before_write(tensor, entry)
        for place in pending.targets or ():
            self._table.before_write(operands[place], pending.entries[place], pending.write is Write.LAYOUT)
        if undo and op.name == "set_grad":
            undo.keep_gradient(operands[0])

    def fail(self, pending: Pending, error: BaseException) -> None:
        op, behaviour = pending.op, pending.behaviour
        op.error = str(error)
        needs_values = behaviour.escapes or behaviour.sized_by_values or "meta tensor" in op.error.lower()
        self._stack.failed_op = error, op.id, needs_values and (op.name != "getitem" or len(op.inputs) > 1)
        self._stack.add(op)
        self._axes.apply(op, pending.args, pending.kwargs, pending.operands, pending.frame)

    def end(self, pending: Pending, result: Any) -> None:
        op, behaviour, entries = pending.op, pending.behaviour, pending.entries
        if 0 < behaviour.templates_from <= len(entries):
            op.unread += tuple(functions.places_of_templates(op.name, pending.args, pending.kwargs))
        if type(result) is torch.Tensor and not (pending.targets or behaviour.has_odd_results):
            entry = self._table.add_result(result, op, entries)
            outputs = [entry]
            op.outputs = (entry.record.id,)
        else:
            found = self._after_writes(pending) if pending.write else self._after_read(pending, result)
            if found is None:
                return
            outputs, op.outputs = found, tuple(map(_RECORD_ID, found))
        for entry in outputs:
            if entry.record.same_as is not None:
                self._stack.scopes[-1].rebound.append((entry, self._run.tensors[entry.record.same_as]))
        self._stack.add(op)
        self._axes.apply(op, pending.args, pending.kwargs, pending.operands, pending.frame)
        if self.gradients:
            self.gradients.after_op(op, pending.operands, entries, outputs)
        if self._blocks:
            self._blocks.keep(op, pending.operands, outputs)
        is_decided = behaviour.sized_by_values and (len(entries) > 1 or op.name != "getitem")
        if is_decided or self.data_sizes.deciders:
            arguments = bind(op.name, pending.args, pending.kwargs) if is_decided else None
            self.data_sizes.follow(op, arguments, pending.operands)

    def _after_writes(self, pending: Pending) -> list[LiveTensor] | None:
        if pending.op.name in ("set_grad", "set_requires_grad"):
            return None
        pending.op.in_place = True
        return [self._after_write(pending, place) for place in pending.targets or ()]

    def _after_read(self, pending: Pending, result: Any) -> list[LiveTensor] | None:
        """The entries of an op's results, or None if the op is not worth a record."""
        op, behaviour, entries = pending.op, pending.behaviour, pending.entries
        may_be_blank = behaviour.has_odd_results and Trait.UNINITIALISED in behaviour.traits
        blank = may_be_blank and functions.is_uninitialised(op.name, pending.args, pending.kwargs)
        results = tensors_among(result)
        # Each result of such an op comes from its own operands, although others may lie in the same memory.
        step = len(results) if behaviour.pairwise and results and len(entries) % len(results) == 0 else 1
        outputs = [
            self._table.add_result(tensor, op, entries[place % step :: step], blank)
            for place, tensor in enumerate(results)
        ]
        for place in pending.targets or ():
            entries[place].memory.write(op.id, None, replaces=False)
        op.opaque = behaviour.runs_functions
        if not outputs:
            if behaviour.escapes:
                self._escape(op, result)
                if Trait.LENDS_MEMORY in behaviour.traits:
                    self._table.share(pending.operands[0], entries[0], op)
            elif op.name == "backward":
                self._backward_passes += (op.id,)
            elif not pending.targets:
                return None
        elif step > 1:
            op.unread = tuple(range(len(entries)))
            for place, output in enumerate(outputs):
                output.record.sources, output.record.writes = op.inputs[place::step], ()
        elif op.name == "grad" and Trait.PROPERTY in behaviour.traits:
            outputs[0].record.writes += self._backward_passes
            outputs[0].memory.preexisting = True
        elif not entries and Trait.BORROWS_MEMORY in behaviour.traits:
            self._table.watch_if_foreign(result, outputs[0])
        return outputs

    def _escape(self, op: Op, result: Any) -> None:
        op.escapes, op.result = True, self._stack.encode(result, GLANCE)
        self._stack.has_escapes = True

    def add_size_reading(self, name: str, record: Tensor, axis: object, result: Any) -> None:
        """A size that values decided, such as the length of `x[mask]`, is one more way for them to leave."""
        axes, deciders = self.data_sizes.deciders[record.id]
        if isinstance(axis, int) and axis % len(record.shape) not in axes:
            return
        scope = self._stack.scopes[-1]
        kwargs = {"decided_by": [{"tensor": tensor} for tensor in deciders], "axes": list(axes)}
        place = scope.call.id, *scope.position()
        op = Op(len(self._run.ops), name, *place, (record.id, *deciders), [{"tensor": record.id}], kwargs)
        op.unread = (0,)
        self._escape(op, result)
        self._stack.add(op)

    def _after_write(self, pending: Pending, place: int) -> LiveTensor:
        op, tensor, old = pending.op, pending.operands[place], pending.entries[place]
        table = self._table
        if pending.write is Write.LAYOUT:
            old.memory.touch()
            old.memory.blank |= op.name.startswith("resize") and tensor.numel() > old.size()
            entry = table.add_result(tensor, op, pending.entries)
            entry.record.names, entry.record.label = old.record.names, old.record.label
            return entry
        if old.is_movable:  # a tensor chose these cells, and only the view's record leads back to it
            op.unread = tuple(other for other in op.unread if other != place)
        elif pending.write is Write.ASSIGN and is_dense(tensor):
            index = pending.args[1]
            if functions.is_fixed_index(index):
                op.unread = (0,)
                return table.add_written(tensor, old, op, True, index)
        # Which cells a tensor index writes depends on its values, so the whole target counts as updated.
        return table.add_written(tensor, old, op, pending.write is Write.REPLACE)
