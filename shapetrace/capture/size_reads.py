"""The model asks a tensor for its sizes."""

from types import FrameType
from typing import Any

import torch

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.encoding import is_lazy
from shapetrace.capture.tensors.table import TensorTable

_PICKLING = torch.Tensor._reduce_ex_internal.__code__


class SizeReads:
    """Told by the mode of each `.shape`, `.size()`, `.numel()` and `len()` of a tensor."""

    def __init__(self, stack: CallStack, table: TensorTable, ops: OpWriter, axes: AxisTracker) -> None:
        self._stack, self._table, self._ops, self._axes = stack, table, ops, axes
        self._unobserved = torch._C.DisableTorchFunction()

    def read(self, name: str, answer: Any, args: tuple, kwargs: dict, frame: FrameType) -> Any:
        """Note the question, and hand the model torch's own answer."""
        try:
            with self._unobserved:
                tensor = args[0] if args else kwargs["input"]
                if (
                    frame.f_code is _PICKLING
                    or tensor.is_nested
                    or (type(tensor) is not torch.Tensor and is_lazy(tensor))
                ):
                    return answer
                record = self._table.entry(tensor).record
                if record.id in self._ops.data_sizes.deciders:
                    axis = 0 if name == "len" else args[1] if len(args) > 1 else kwargs.get("dim")
                    self._ops.add_size_reading(name, record, axis, answer)
                self._axes.see_shape(record, frame)
        except Exception as fault:
            self._stack.abandon(fault)
        return answer
