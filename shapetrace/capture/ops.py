"""The torch function mode: every op, with its operands, results and writes."""

import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode

from shapetrace.capture import functions
from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.devices import without_cuda
from shapetrace.capture.encoding import GLANCE, WHOLE, Encoder
from shapetrace.capture.frames import CallStack
from shapetrace.capture.functions import BEHAVIOURS, Behaviour, Use, Write
from shapetrace.capture.tensors import Entry, TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError
from shapetrace.files import without_paths
from shapetrace.schema import Op, Run

# Up to 3.11 any tracer slows all Python code and is free to switch; later, switching re-instruments the code.
_SUSPEND_TRACER = sys.version_info < (3, 12)
_NO_KWARGS: dict[str, Any] = {}


class Runaway(BaseException):
    """Ends a loop that swallows `OpLimitError`."""


def _tensors(value: Any) -> list[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        return [value]
    return [tensor for item in value for tensor in _tensors(item)] if isinstance(value, tuple | list) else []


class Pending:
    """An op between its operands being read and its result arriving."""

    __slots__ = ("args", "aside", "entries", "kwargs", "op", "operands", "targets", "write")

    def __init__(
        self, op: Op, args: tuple, kwargs: dict, operands: list[torch.Tensor], entries: list[Entry]
    ) -> None:
        self.op, self.args, self.kwargs, self.operands, self.entries = op, args, kwargs, operands, entries
        self.write: Write | None = None
        self.targets: list[int] = []  # positions among the operands
        self.aside: list[int] = []


class OpMode(TorchFunctionMode):
    def __init__(
        self,
        run: Run,
        stack: CallStack,
        table: TensorTable,
        axes: AxisTracker,
        undo: Undo | None,
        max_ops: int,
    ) -> None:
        super().__init__()
        self.failed: tuple[BaseException, int] | None = None
        self.kept_off_cuda = False
        self.max_ops = max_ops
        self.before_backward: Callable[[], None] = lambda: None
        self._refusals = 0
        self._last_backward: tuple[int, ...] = ()
        self._run, self._stack, self._table, self._axes, self._undo = run, stack, table, axes, undo
        self._operands: list[torch.Tensor] = []
        self._entries: list[Entry] = []
        self._encode = Encoder(self._collect).encode

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or _NO_KWARGS
        stack = self._stack
        if stack.paused or not stack.scopes:
            return func(*args, **kwargs)
        behaviour = BEHAVIOURS[func]
        if behaviour.use is Use.PASSIVE:
            return func(*args, **kwargs)
        if behaviour.use is Use.OPENED and all(cls is torch.Tensor for cls in types):
            with self:
                return functions.opened(func)(*args, **kwargs)
        tracer = sys.gettrace()
        try:
            stack.paused = True
            if _SUSPEND_TRACER:
                sys.settrace(None)
            if behaviour.use is Use.SIZE:
                return self._named_size(behaviour.name, func(*args, **kwargs), args, kwargs)
            return self._run_op(behaviour, func, args, kwargs)
        finally:
            stack.paused = False
            if _SUSPEND_TRACER:
                sys.settrace(tracer)

    def _named_size(self, name: str, plain: Any, args: tuple, kwargs: dict) -> Any:
        with DisableTorchFunction():
            if not args or args[0].is_nested:
                return plain
            shape = self._axes.shape(self._table.entry(args[0]).record)
        if name in ("numel", "nelement"):
            named = math.prod(shape[1:], start=shape[0]) if shape else 1
        elif isinstance(plain, int):
            axis = args[1] if len(args) > 1 else kwargs.get("dim")
            named = shape[axis] if isinstance(axis, int) and axis < len(shape) else plain
        else:
            named = shape
        return named if named == plain else plain  # a subclass may report a shape of its own

    def _run_op(self, behaviour: Behaviour, func: Any, args: tuple, kwargs: dict) -> Any:
        if len(self._run.ops) >= self.max_ops:
            self.refuse(f"The model ran more than {self.max_ops:,} ops.")
        called = func, args, kwargs
        with DisableTorchFunction():
            if (behaviour.may_move or "device" in kwargs) and (
                replacement := without_cuda(behaviour.name, func, args, kwargs, self._run.device)
            ):
                called, self.kept_off_cuda = replacement, True
            pending = self.begin(behaviour.name, args, kwargs)
            if behaviour.write or behaviour.writes_aside or kwargs:
                self._prepare_writes(pending, behaviour, func)
            if behaviour.name == "backward":
                self.before_backward()
        frame = sys._getframe(2)
        try:
            result = called[0](*called[1], **called[2])
        except Exception as error:
            with DisableTorchFunction():
                self.fail(pending, error, frame)
            raise
        with DisableTorchFunction():
            self.end(pending, behaviour, result, frame)
        return result

    def refuse(self, reason: str) -> None:
        self._refusals += 1
        message = f"{reason} If that is no endless loop, raise the limit with --max-ops or max_ops=."
        raise OpLimitError(message) if self._refusals == 1 else Runaway(message)

    def _collect(self, tensor: torch.Tensor) -> int:
        entry = self._table.entry(tensor)
        self._operands.append(tensor)
        self._entries.append(entry)
        return entry.record.id

    def begin(self, name: str, args: tuple, kwargs: dict) -> Pending:
        encode = self._encode
        encoded_args = [encode(value, WHOLE) for value in args]
        encoded_kwargs = {key: encode(value, WHOLE) for key, value in kwargs.items()} if kwargs else {}
        operands, entries = self._operands, self._entries
        self._operands, self._entries = [], []
        scope = self._stack.scopes[-1]
        visit, span = scope.position()
        inputs = tuple([entry.record.id for entry in entries])
        op = Op(len(self._run.ops), name, scope.call.id, visit, span, inputs, encoded_args, encoded_kwargs)
        return Pending(op, args, kwargs, operands, entries)

    def _prepare_writes(self, pending: Pending, behaviour: Behaviour, func: Any) -> None:
        args, kwargs, op, operands = pending.args, pending.kwargs, pending.op, pending.operands
        if self._undo and kwargs.get("generator") is not None:
            self._undo.keep_generator(kwargs["generator"])
        if kwargs.get("out") is not None:
            start = len(_tensors([*args, *list(kwargs.values())[: list(kwargs).index("out")]]))
            pending.write, pending.targets = (
                Write.REPLACE,
                list(range(start, start + len(_tensors(kwargs["out"])))),
            )
            op.unread = tuple(pending.targets)
        elif operands and (behaviour.write or (kwargs.get("inplace") and kwargs.get("training", True))):
            pending.write = behaviour.write or Write.UPDATE
            pending.targets = list(range(len(_tensors(args[0])) if args else 1))
        elif behaviour.writes_aside:
            written = {id(tensor) for tensor in functions.written_aside(op.name, func, args, kwargs)}
            pending.aside = [place for place, tensor in enumerate(operands) if id(tensor) in written]
            if functions.keeps_running_statistics(op.name):
                op.unread = tuple(pending.aside)  # while they are updated, the batch's own are used
        for place in pending.targets + pending.aside:
            self._table.before_write(operands[place], pending.entries[place], pending.write is Write.LAYOUT)
        if op.name == "set_grad" and self._undo:
            self._undo.keep_gradient(operands[0])

    def add(self, op: Op) -> None:
        self._run.ops.append(op)
        self._stack.scopes[-1].steps.append(op)

    def fail(self, pending: Pending, error: BaseException, frame: FrameType) -> None:
        op = pending.op
        op.error = without_paths(str(error))
        self.failed = error, op.id
        self.add(op)
        self._axes.apply(op, pending.args, pending.kwargs, pending.operands, frame)

    def end(self, pending: Pending, behaviour: Behaviour, result: Any, frame: FrameType) -> None:
        op, table, entries = pending.op, self._table, pending.entries
        if behaviour.unread:
            op.unread += tuple(place for place in behaviour.unread if place < len(entries))
        if pending.write:
            if op.name in ("set_grad", "set_requires_grad"):
                return
            op.in_place = True
            outputs = [self._after_write(pending, place) for place in pending.targets]
        else:
            results = [result] if isinstance(result, torch.Tensor) else _tensors(result)
            blank = op.name in functions.UNINITIALISED or (
                op.name == "new" and all(type(a) is int for a in op.args[1:])
            )
            outputs = [table.add_result(tensor, op, entries, blank) for tensor in results]
            if not outputs and not self._keep_without_outputs(pending, behaviour, result):
                return
            self._after_read(pending, outputs)
        op.outputs = tuple([entry.record.id for entry in outputs])
        self.add(op)
        self._axes.apply(op, pending.args, pending.kwargs, pending.operands, frame)

    def _keep_without_outputs(self, pending: Pending, behaviour: Behaviour, result: Any) -> bool:
        op = pending.op
        if behaviour.escapes:
            op.escapes, op.result = True, self._encode(result, GLANCE)
            if op.name in ("numpy", "array", "dlpack"):
                self._table.share(pending.operands[0], pending.entries[0])
        elif op.name == "backward":
            self._last_backward += (op.id,)
        return op.escapes or op.name == "backward" or bool(pending.aside)

    def _after_read(self, pending: Pending, outputs: list[Entry]) -> None:
        op, entries = pending.op, pending.entries
        for place in pending.aside:
            entries[place].memory.write(op.id, None, replaces=False)
        for entry in outputs:
            if entry.record.same_as is not None:
                self._stack.scopes[-1].rebound.append((entry, self._run.tensors[entry.record.same_as]))
        if op.name in functions.PAIRWISE and len(outputs) == len(entries) > 1:
            op.unread = tuple(range(len(entries)))
            for output, operand in zip(outputs, op.inputs):
                output.record.sources, output.record.writes = (operand,), ()
        elif op.name == "grad" and len(entries) == len(outputs) == 1:
            outputs[0].record.writes += self._last_backward

    def _after_write(self, pending: Pending, place: int) -> Entry:
        op, tensor, old = pending.op, pending.operands[place], pending.entries[place]
        if pending.write is Write.LAYOUT:
            old.memory.touch()
            entry = self._table.add_result(tensor, op, pending.entries)
            entry.record.names = old.record.names
            return entry
        if (
            pending.write is Write.ASSIGN
            and tensor.layout is torch.strided
            and functions.is_basic_index(pending.args[1])
        ):
            op.unread = (0,)
            return self._table.add_written(tensor, old, op, tensor.detach()[pending.args[1]], replaces=True)
        # Which cells a tensor index writes depends on its values, so the whole target counts as updated.
        return self._table.add_written(tensor, old, op, tensor, replaces=pending.write is Write.REPLACE)
