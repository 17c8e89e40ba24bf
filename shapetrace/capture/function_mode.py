"""The torch function mode: every call of a torch function passes through it."""

import contextlib
import sys
from traceback import walk_tb
from types import FrameType, FunctionType, TracebackType
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from shapetrace.capture import functions
from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.devices import without_cuda
from shapetrace.capture.dropped_arguments import with_dropped_arguments
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.functions import BEHAVIOURS, Behaviour, Use
from shapetrace.capture.size_reads import SizeReads
from shapetrace.capture.stand_ins import stand_in_for
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.records.schema import Run

# Up to 3.11 any tracer slows all Python code and is free to switch; later, switching re-instruments the code.
_SUSPEND_TRACER = sys.version_info < (3, 12)
_TO_PADDED = torch.Tensor.to_padded_tensor
_DATA_PTR = torch.Tensor.data_ptr
_NO_KWARGS: dict[str, Any] = {}
_PASSIVE, _SIZE, _OPENED = Use.PASSIVE, Use.SIZE, Use.OPENED


class OpMode(TorchFunctionMode):
    """Runs each torch function that the model calls, and has `OpWriter` record those that are ops."""

    def __init__(
        self, run: Run, stack: CallStack, table: TensorTable, ops: OpWriter, axes: AxisTracker
    ) -> None:
        super().__init__()
        self.kept_off_cuda = False
        self.addresses: set[int] = set()  # that the model asked for. They differ from run to run
        self.padding_mask: torch.Tensor | None = None  # of an encoder that runs step by step
        self._run, self._stack, self._ops = run, stack, ops
        self._sizes = SizeReads(stack, table, ops, axes)
        self._unobserved = torch._C.DisableTorchFunction()

    def remove(self, traceback: TracebackType | None) -> None:
        """Leave torch's stack of modes, wherever an interruption or the model has left this one in it."""
        # Torch lifts the mode off in a generator. One that Ctrl-C left suspended would put it back later.
        for frame, _ in walk_tb(traceback):
            if frame.f_globals is vars(contextlib):
                generator = getattr(frame.f_locals.get("self"), "gen", None)
                if generator is not None and generator.__name__ == "_pop_mode_temporarily":
                    generator.close()
        modes = [torch._C._pop_torch_function_stack() for _ in range(torch._C._len_torch_function_stack())]
        for mode in reversed(modes):
            if mode is not self:
                torch._C._push_on_torch_function_stack(mode)

    def __torch_function__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or _NO_KWARGS
        if type(func) is FunctionType:
            kwargs = with_dropped_arguments(func, args, kwargs)
        stack = self._stack
        if stack.paused:
            return func(*args, **kwargs)
        behaviour = BEHAVIOURS[func]
        use = behaviour.use
        if use is _PASSIVE:
            if func is _DATA_PTR:
                self.addresses.add(func(*args, **kwargs))
            return func(*args, **kwargs)
        if use is _OPENED and stack.scopes and all(cls is torch.Tensor for cls in types):
            with self:
                return functions.opened(func)(*args, **kwargs)
        if func is _TO_PADDED and self.padding_mask is not None and not args[0].is_nested:
            return self._zero_padded_rows(args[0], self.padding_mask)
        tracer = sys.gettrace()
        try:
            stack.paused = True
            if _SUSPEND_TRACER:
                sys.settrace(None)
            if not stack.scopes:  # paused all the same: a backward pass may run parts of the model again
                return stand_in_for(sys._getframe(1))(func, args, kwargs)
            if use is _SIZE:
                return self._sizes.read(behaviour.name, func(*args, **kwargs), args, kwargs, sys._getframe(1))
            return self._run_op(behaviour, func, args, kwargs, sys._getframe(1))
        finally:
            if stack.fault is None:
                stack.paused = False
                if _SUSPEND_TRACER:
                    sys.settrace(tracer)

    def _zero_padded_rows(self, output: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """What `to_padded_tensor` does for a fused encoder, as ops that are recorded in its place."""
        self.padding_mask = None
        with self:
            return output.masked_fill(mask.bool().unsqueeze(-1), 0.0)

    def _run_op(self, behaviour: Behaviour, func: Any, args: tuple, kwargs: dict, frame: FrameType) -> Any:
        ops, called, pending = self._ops, (func, args, kwargs), None
        try:
            with self._unobserved:
                if (behaviour.may_move or "device" in kwargs) and (
                    replacement := without_cuda(behaviour.name, func, args, kwargs, self._run.device)
                ):
                    called, self.kept_off_cuda = replacement, True
                pending = ops.begin(behaviour, args, kwargs, frame, func)
        except Exception as fault:
            self._stack.abandon(fault)
        try:
            result = stand_in_for(frame)(*called)
        except Exception as error:
            if pending:
                with self._unobserved:
                    ops.fail(pending, error)
            raise
        try:
            if pending:
                with self._unobserved:
                    ops.end(pending, result)
        except Exception as fault:
            self._stack.abandon(fault)
        return result
