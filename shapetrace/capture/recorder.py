"""One recording: connects the observers, starts and stops them, and notes what concerns the whole run."""

import sys
import threading
from collections.abc import Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any

import torch
from torch import nn
from torch._C import DisableTorchFunction

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.frames import FrameTracer
from shapetrace.capture.calls.leaf_calls import SealedCalls
from shapetrace.capture.calls.lines import LineTracer
from shapetrace.capture.calls.modules import ModuleIndex, bind_arguments
from shapetrace.capture.calls.roots import RootCalls
from shapetrace.capture.calls.stack import CallStack, Runaway
from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.encoding import WHOLE
from shapetrace.capture.function_mode import OpMode
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.tensors.untraced import Origins
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.gc_pause import collector_slowed
from shapetrace.records.schema import Notice, Run

LINES_PER_OP = 20
_this_thread = threading.local()


class _Observers:
    def __init__(
        self,
        run: Run,
        target: Any,
        input_axes: Mapping[str, Any],
        values: bool,
        max_ops: int,
        undo: Undo | None,
    ) -> None:
        self.index = index = ModuleIndex(target, undo)
        self.axes = axes = AxisTracker(run, index.model)
        self.table = table = TensorTable(run, index, axes, values, undo)
        self.stack = stack = CallStack(run, table, is_undone=undo is not None)
        self.origins = Origins(run, stack, index, table)
        self.ops = ops = OpWriter(run, stack, table, axes, undo, max_ops)
        self.mode = OpMode(run, stack, table, ops, axes)
        self.roots = roots = RootCalls(run, input_axes, stack, index, table, ops, axes, undo)
        self.sealed = SealedCalls(stack, index, table, ops, undo)
        self.stance = EagerStance()
        self.lines = LineTracer(stack, self.origins, axes, max_ops * LINES_PER_OP)
        self.frames = FrameTracer(stack, index, table, self.lines, roots, self.sealed, self.stance)
        self.tracer = self.frames.on_call
        table.origins, stack.root_ends, ops.before_backward = self.origins, roots.end, roots.keep_gradients
        axes.record_of = table.record_of

    def part(self) -> None:
        """They refer to one another; parting them frees the model and its inputs at once."""
        for observer in (self.origins, self.ops, self.roots, self.sealed, self.table):
            vars(observer).clear()
        del self.stack.root_ends
        self.stack.paused, self.stack.raised = True, None


class Recorder:
    """A context manager that records the calls of `target` into `run`."""

    def __init__(self, target: Any, axes: Mapping[str, Any] | None, values: bool, max_ops: int) -> None:
        if not callable(target):
            raise UsageError(f"Expected a module or a function to trace, got {type(target).__name__}.")
        if axes is not None and not isinstance(axes, Mapping):
            raise UsageError('axes must map parameters to axis names, as in {"x": "B seq_len enc_in"}.')
        if not isinstance(max_ops, int) or max_ops < 1:
            raise UsageError(f"max_ops must be a positive integer, not {max_ops!r}.")
        self.run = Run()
        self._target, self._input_axes, self._values, self._max_ops = target, axes or {}, values, max_ops
        self._undo: Undo | None = None
        self._collector = ExitStack()

    def run_and_undo(self, args: tuple, kwargs: dict[str, Any]) -> None:
        _refuse_nesting()
        self._undo = Undo()
        try:
            with self:
                if self._observers.index.announces_itself:
                    self._target(*args, **kwargs)
                else:
                    self._call_without_frame(args, kwargs)
        finally:
            try:
                self._put_back()
            except KeyboardInterrupt:  # both steps can be repeated, and neither may be left half done
                self._put_back()
                raise
            finally:
                self._undo = None

    def _put_back(self) -> None:
        if hasattr(self, "_observers"):  # an interruption has cut __exit__ short
            self._stop(None)
        if self._undo:
            self._undo.restore()

    def _call_without_frame(self, args: tuple, kwargs: dict[str, Any]) -> None:
        """For a target that runs none of its own Python, such as `torch.relu` or a scripted function."""
        observers, target = self._observers, self._target
        is_scripted = isinstance(target, torch.jit.ScriptFunction | torch.ScriptMethod)
        with DisableTorchFunction():
            arguments = bind_arguments(target, args, kwargs)
            observers.roots.begin(arguments, is_target=True)
            call = observers.stack.open(self.run.name, "opaque" if is_scripted else "layer", "", None).call
            call.arguments = observers.stack.encode_arguments(arguments, WHOLE)
            if is_scripted:
                observers.sealed.scripted_begins(call, None)
        result = target(*args, **kwargs)
        with DisableTorchFunction():
            if is_scripted:
                observers.sealed.scripted_ends(result)
            observers.stack.close(result, raised=False)

    def __enter__(self) -> "Recorder":
        _refuse_nesting()
        self._previous_tracer = sys.gettrace()
        self._observers = observers = _Observers(
            self.run, self._target, self._input_axes, self._values, self._max_ops, self._undo
        )
        model = observers.index.model
        self.run.name = observers.index.name
        self.run.training = isinstance(model, nn.Module) and model.training
        try:
            _this_thread.recording = True
            self._collector.enter_context(collector_slowed())
            observers.stance.hold()
            observers.mode.__enter__()
            sys.settrace(observers.tracer)
        except BaseException:
            self._stop(None)
            observers.axes.finish()
            raise
        return self

    def _stop(self, traceback: TracebackType | None) -> None:
        sys.settrace(self._previous_tracer)
        _this_thread.recording = False
        self._observers.mode.remove(traceback)
        self._observers.stance.close()
        self._collector.close()

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        was_tracing = sys.gettrace() is not None
        self._stop(traceback)
        observers, stack = self._observers, self._observers.stack
        is_cut_short = bool(stack.scopes) and error is None
        try:
            with DisableTorchFunction():
                # Calls are still open if the exception came from inside the tracer, as Ctrl-C may.
                if stack.scopes and error is not None:
                    stack.note_exception(error)
                while stack.scopes:
                    stack.close(None, raised=True)
        finally:
            with DisableTorchFunction():
                self._finish(observers)
            observers.part()
            del self._observers
        if isinstance(error, Runaway):
            raise OpLimitError(*error.args) from None
        if stack.fault and not isinstance(error, RecursionError):
            self.run.error = None
            raise RuntimeError(
                "shapetrace failed while recording. This is no fault of the model."
            ) from stack.fault
        if is_cut_short:
            cause = (
                "a debugger took over" if was_tracing else "it caught an interruption, or called sys.settrace"
            )
            raise UsageError(f"The model could not be followed to its end: {cause}.")

    def _finish(self, observers: _Observers) -> None:
        run, sampler = self.run, observers.table.sampler
        observers.axes.finish()
        run.parameters = observers.index.parameters()
        has_values = run.device != "meta"
        notices = {
            "fused_attention": observers.sealed.unfused_attention and has_values,
            "cuda_kept": observers.mode.kept_off_cuda,
            "meta": not has_values,
            "no_values": has_values and sampler is None,
            "value_budget": sampler is not None and sampler.exhausted,
        }
        run.notices += [Notice(kind) for kind, applies in notices.items() if applies]


def _refuse_nesting() -> None:
    if getattr(_this_thread, "recording", False):
        raise UsageError("A recording is already running in this thread, and recordings cannot be nested.")
