"""The outermost calls of a recording, which give the run its inputs, its outputs and its failure."""

from collections.abc import Mapping
from types import TracebackType
from typing import Any, NamedTuple

import torch

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.modules import ModuleIndex
from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.messages import Message, message_of
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.records.schema import Call, Failure, Run, Span, tensors_in

_COPIED_INPUT_BYTES = 16 << 20
_META_ADVICE = (
    "The model reads a tensor's values here, and on the meta device tensors have only shapes. "
    "Trace it on the CPU instead, at smaller sizes if need be."
)


class Runaway(BaseException):
    """Carries a limit out through the model, past any `except Exception` in its loop."""

    def __init__(self, limit: int, unit: str) -> None:
        super().__init__(
            f"The model ran more than {limit:,} {unit}. "
            "If that is no endless loop, raise the limit with --max-ops or max_ops=."
        )


class Raised(NamedTuple):
    """An exception, and the call and expression at which it was first seen."""

    error: BaseException
    call: int
    span: Span | None
    traceback: TracebackType | None  # up to the outermost frame that it has reached


FailedOp = tuple[BaseException, int, bool]
"""An exception, the op that raised it, and whether that op needed its operands' values."""


class RootCalls:
    """Names the inputs when a root call begins, and notes its outputs or its failure when it ends."""

    def __init__(
        self,
        run: Run,
        input_axes: Mapping[str, Any],
        index: ModuleIndex,
        table: TensorTable,
        axes: AxisTracker,
        undo: Undo | None,
    ) -> None:
        self._run, self._index, self._table = run, index, table
        self._input_axes, self._axes, self._undo = input_axes, axes, undo
        self.failure: Message | None = None  # what `Redactor` puts before the message of the run's error
        self.input_tensors: dict[int, torch.Tensor] = {}  # by id; held only while the caller holds them too
        self.gradients: GradientObserver | None = None
        self._inputs: dict[str, list[int]] = {}
        self._is_target = self._has_run_target = False

    def begin(self, arguments: dict[str, Any], is_target: bool) -> None:
        """`is_target`: the user named axes for this call; it is not just some method of the model."""
        run, undo = self._run, self._undo
        self._table.forget()  # whatever happened between two root calls was not seen
        encode = ValueEncoder(self._identify, undo.keep_container if undo else None).encode
        self._inputs = {name: list(tensors_in(encode(value, WHOLE))) for name, value in arguments.items()}
        if run.device == "cpu" and (weight := next(iter(self._index.holders.values()), None)):
            run.device = weight.tensor.device.type
        records = {name: [run.tensors[tensor] for tensor in ids] for name, ids in self._inputs.items()}
        try:
            self._axes.name_inputs(self._input_axes, records)
        except UsageError:
            # Any other call may have other parameters or sizes, and then goes unnamed.
            if is_target and not self._has_run_target:
                raise
        self._is_target = is_target
        self._has_run_target |= is_target

    def _identify(self, tensor: torch.Tensor) -> int:
        if self._undo:
            self._undo.protect(tensor)
            # An extension can write to an input unannounced, so a small one is copied in advance.
            if is_dense(tensor) and tensor.untyped_storage().nbytes() <= _COPIED_INPUT_BYTES:
                self._undo.keep_values(tensor, is_certain=False)
        if self._run.device == "cpu":
            self._run.device = tensor.device.type
        record = self._table.identify_input(tensor)
        if self._undo:
            self.input_tensors[record] = tensor
        return record

    def end(self, call: Call, raised: Raised | None, failed: FailedOp | None) -> None:
        run = self._run
        if not (self._is_target or call.module or call.end_op > call.first_op):
            del run.calls[call.id :]  # an overridden eval(), a property
            return
        for name, tensors in self._inputs.items():
            if tensors:
                run.inputs.setdefault(name, []).extend(tensors)
        run.outputs += tensors_in(call.result)
        if self._table.blocks:
            self._table.blocks.keep_outputs(tensors_in(call.result), self._table.live)
        if self.gradients:
            self.gradients.after_model(self._table.live.entries.values(), self._index.parameter_tensors())
        if call.raised and raised:
            error, innermost, span, traceback = raised
            op, needs_values = failed[1:] if failed and failed[0] is error else (None, False)
            if isinstance(error, Runaway):
                name, message, self.failure = OpLimitError.__name__, str(error), None
            else:
                name, message, self.failure = type(error).__name__, "", message_of(error, traceback)
            if needs_values and run.device == "meta":
                error.add_note(_META_ADVICE)
                message = f"\n{_META_ADVICE}"
            run.error = Failure(name, message, innermost, op, span)
