"""The outermost calls: the run's inputs, its outputs and its failure."""

from collections.abc import Mapping
from typing import Any

import torch

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.modules import ModuleIndex
from shapetrace.capture.calls.stack import CallStack, Runaway
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.encoding import WHOLE, Encoder
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.files import without_paths
from shapetrace.records.schema import Call, Failure, Run, tensors_in

_COPIED_INPUT_BYTES = 16 << 20
_META_ADVICE = (
    "The model reads a tensor's values here, and on the meta device tensors have only shapes. "
    "Trace it on the CPU instead, at smaller sizes if need be."
)


def _message_of(error: BaseException) -> str:
    try:
        return without_paths(str(error)).encode(errors="replace").decode()
    except Exception:  # its __str__ is the model's code
        return ""


class RootCalls:
    def __init__(
        self,
        run: Run,
        input_axes: Mapping[str, Any],
        stack: CallStack,
        index: ModuleIndex,
        table: TensorTable,
        ops: OpWriter,
        axes: AxisTracker,
        undo: Undo | None,
    ) -> None:
        self._run, self._stack, self._index, self._table = run, stack, index, table
        self._input_axes, self._ops, self._axes, self._undo = input_axes, ops, axes, undo
        self._inputs: dict[str, list[int]] = {}
        self._given: list[torch.Tensor] = []  # only for the undo log
        self._is_target = self._has_run_target = self._has_kept_layouts = False

    def begin(self, arguments: dict[str, Any], is_target: bool) -> None:
        """`is_target`: the user named axes for this call; it is not just some method of the model."""
        run, undo = self._run, self._undo
        self._table.forget()  # whatever happened between two root calls was not seen
        encode = Encoder(self._identify, undo.keep_container if undo else None).encode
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
            self._given.append(tensor)
            # Scripted code can write to an input unannounced, so a small one is copied in advance.
            if is_dense(tensor) and tensor.untyped_storage().nbytes() <= _COPIED_INPUT_BYTES:
                self._undo.keep_values(tensor)
        if self._run.device == "cpu":
            self._run.device = tensor.device.type
        return self._table.identify_input(tensor)

    def end(self, call: Call) -> None:
        run = self._run
        failed, self._ops.failed = self._ops.failed, None
        if not (self._is_target or call.module or call.end_op > call.first_op):
            del run.calls[call.id :]  # an overridden eval(), a property
            return
        for name, tensors in self._inputs.items():
            if tensors:
                run.inputs.setdefault(name, []).extend(tensors)
        run.outputs += tensors_in(call.result)
        if call.raised and self._stack.raised:
            error, innermost, span = self._stack.raised
            op, needs_values = failed[1:] if failed and failed[0] is error else (None, False)
            name = OpLimitError.__name__ if isinstance(error, Runaway) else type(error).__name__
            message = _message_of(error)
            if needs_values and run.device == "meta":
                error.add_note(_META_ADVICE)
                message = f"{message}\n{_META_ADVICE}"
            run.error = Failure(name, message, innermost, op, span)

    def _preexisting(self) -> list[torch.Tensor]:
        return [*self._given, *(holder.tensor for holder in self._index.holders.values())]

    def keep_gradients(self) -> None:
        """Before a backward pass."""
        if self._undo:
            for tensor in self._preexisting():
                self._undo.keep_gradient(tensor)

    def keep_layouts(self) -> None:
        """Before code that may call `set_`, which no mode sees."""
        if self._undo and not self._has_kept_layouts:
            self._has_kept_layouts = True
            for tensor in self._preexisting():
                self._undo.keep_layout(tensor)
