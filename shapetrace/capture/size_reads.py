"""The model asks a tensor for its sizes."""

import math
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
    def __init__(self, stack: CallStack, table: TensorTable, ops: OpWriter, axes: AxisTracker) -> None:
        self._stack, self._table, self._ops, self._axes = stack, table, ops, axes
        self._unobserved = torch._C.DisableTorchFunction()

    def read(self, name: str, plain: Any, args: tuple, kwargs: dict, frame: FrameType) -> Any:
        """The same answer, in sizes that carry their names."""
        if frame.f_code is _PICKLING:
            return plain
        axis = args[1] if len(args) > 1 else kwargs.get("dim")
        try:
            with self._unobserved:
                tensor = args[0] if args else kwargs["input"]
                if tensor.is_nested or (type(tensor) is not torch.Tensor and is_lazy(tensor)):
                    return plain
                record = self._table.entry(tensor).record
                if record.id in self._ops.data_sizes.deciders:
                    self._ops.add_size_reading(name, record, 0 if name == "len" else axis, plain)
                if name == "len":
                    return plain
                shape = self._axes.shape(record)
        except Exception as fault:
            self._stack.abandon(fault)
            return plain
        if type(plain) is torch.Size:
            named: Any = shape
        elif name == "size":
            named = shape[axis] if isinstance(axis, int) and -len(shape) <= axis < len(shape) else plain
        else:
            named = math.prod(shape[1:], start=shape[0]) if shape else 1
        return named if named == plain else plain  # a subclass may report a shape of its own
