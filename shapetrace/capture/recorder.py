"""Runs one recording, from connecting the observers to the finished `Run`."""

import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from types import TracebackType
from typing import Any, Literal, NamedTuple

import torch
from torch import nn
from torch._C import DisableTorchFunction

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.calls.frames import FrameTracer
from shapetrace.capture.calls.leaf_calls import LeafCalls
from shapetrace.capture.calls.lines import LineTracer
from shapetrace.capture.calls.modules import ModuleIndex, bind_arguments
from shapetrace.capture.calls.roots import RootCalls, Runaway
from shapetrace.capture.calls.scopes import OpenCalls
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.encoding import WHOLE
from shapetrace.capture.function_mode import OpMode
from shapetrace.capture.fused_attention import FusedAttention
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.gradients.passes import Passes, ProgramPasses
from shapetrace.capture.redaction import Redactor
from shapetrace.capture.scripted_calls import listening
from shapetrace.capture.tensors.live import LiveTensors
from shapetrace.capture.tensors.samples import Sampler
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.tensors.untraced import UntracedSteps
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.gc_pause import collector_paused, collector_slowed
from shapetrace.records.schema import Notice, Run

LINES_PER_OP = 20
_this_thread = threading.local()


class Finished(NamedTuple):
    """A run that has returned and is not yet undone, with what it takes to repeat it."""

    run: Run
    result: Any
    inputs: dict[int, torch.Tensor]  # by their records' ids
    modules: list[nn.Module]
    undo: Undo


class _Observers:
    """The parts of one recording. Each is given the parts that it uses, which are all made before it."""

    def __init__(
        self,
        run: Run,
        target: Any,
        input_axes: Mapping[str, Any],
        sampler: Sampler | None,
        max_ops: int,
        undo: Undo | None,
    ) -> None:
        live, open_calls = LiveTensors(), OpenCalls(run)
        self.index = index = ModuleIndex(target, undo)
        self.axes = axes = AxisTracker(run, index, live.record_of)
        self.untraced = untraced = UntracedSteps(run, open_calls, index, live)
        self.table = table = TensorTable(run, live, index, untraced, axes, sampler, undo)
        self.roots = roots = RootCalls(run, input_axes, index, table, axes, undo)
        self.stack = stack = CallStack(run, open_calls, table, roots, is_undone=undo is not None)
        self.ops = ops = OpWriter(run, stack, table, axes, undo, max_ops)
        self.mode = OpMode(run, stack, table, ops, axes)
        self.leaves = leaves = LeafCalls(stack, index, table, ops, undo)
        self.attention = attention = FusedAttention(stack, table, self.mode)
        self.stance = EagerStance()
        lines = LineTracer(stack, untraced, max_ops * LINES_PER_OP)
        frames = FrameTracer(stack, index, table, lines, roots, leaves, attention, self.stance, undo)
        self.tracer = axes.following(frames.on_call, stack)

    def release(self) -> None:
        """Let go of the model and its inputs, even if a traceback keeps a frame of an observer alive."""
        self.table.forget()
        for observer in (self.untraced, self.ops, self.roots, self.leaves, self.table):
            vars(observer).clear()
        self.stack.paused, self.stack.raised, self.stack.failed_op = True, None, None


class Recorder:
    """Records the calls of `target` into `run`. `record` enters it; `trace` calls `run_and_undo`.

    Entering connects the observers and installs two of them in this thread: a torch function mode, which sees
    ops, and a trace function, which sees calls and lines. Leaving removes both, closes any call that an
    interruption left open, names the axes and takes private strings out. Only then is `run` filled in, so
    nobody ever holds records that have not been redacted. A recorder serves once.
    """

    def __init__(
        self,
        target: Any,
        axes: Mapping[str, Any] | None,
        values: bool | Sampler,
        max_ops: int,
        typed: Mapping[str, Any] | None = None,
    ) -> None:
        """`typed` are the settings that the user gave on the command line."""
        if not callable(target):
            raise UsageError(f"Expected a module or a function to trace, got {type(target).__name__}.")
        if axes is not None and not isinstance(axes, Mapping):
            raise UsageError('axes must map parameters to axis names, as in {"x": "B seq_len enc_in"}.')
        if not isinstance(max_ops, int) or max_ops < 1:
            raise UsageError(f"max_ops must be a positive integer, not {max_ops!r}.")
        self.run, self._draft = Run(), Run()
        self.redactor = Redactor(typed)
        self.target, self._input_axes, self._max_ops = target, axes or {}, max_ops
        self._sampler = values if isinstance(values, Sampler) else Sampler() if values else None
        self.observed_passes: Literal["own", "program"] | None = None  # backward ones; set before entering
        self.gradients: GradientObserver | None = None  # whoever set that closes this
        self._undo: Undo | None = None
        self._collector = ExitStack()

    def run_and_undo(
        self, args: tuple, kwargs: dict[str, Any], inspect: Callable[[Finished], None] | None = None
    ) -> None:
        _refuse_nesting()
        self._undo = Undo()
        try:
            with listening(self._undo.before_scripted_call), self:
                inputs, modules = self._observers.roots.input_tensors, self._observers.index.modules
                if self._observers.index.announces_itself:
                    result = self.target(*args, **kwargs)
                else:
                    result = self._call_without_frame(args, kwargs)
            if inspect:
                inspect(Finished(self.run, result, inputs, modules, self._undo))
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
            self._collector.close()
        if self._undo:
            self._undo.restore()

    def _call_without_frame(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        """For a target that runs none of its own Python, such as `torch.relu` or a scripted function."""
        observers, target = self._observers, self.target
        is_scripted = isinstance(target, torch.jit.ScriptFunction | torch.ScriptMethod)
        with DisableTorchFunction():
            arguments = bind_arguments(target, args, kwargs)
            observers.roots.begin(arguments, is_target=True)
            call = observers.stack.open(self._draft.name, "opaque" if is_scripted else "layer", "", None).call
            call.arguments = observers.stack.encode_arguments(arguments, WHOLE)
            if is_scripted:
                observers.leaves.scripted_begins(call, None)
        result = target(*args, **kwargs)
        with DisableTorchFunction():
            if is_scripted:
                observers.leaves.scripted_ends(result)
            observers.stack.close(result, raised=False)
        return result

    def __enter__(self) -> "Recorder":
        _refuse_nesting()
        self._previous_tracer = sys.gettrace()
        with ExitStack() as collector:
            collector.enter_context(collector_slowed())
            self._observers = observers = _Observers(
                self._draft, self.target, self._input_axes, self._sampler, self._max_ops, self._undo
            )
            self._collector = collector.pop_all()
        model = observers.index.model
        self._draft.name = observers.index.name
        self._draft.training = isinstance(model, nn.Module) and model.training
        try:
            _this_thread.recording = True
            if self.observed_passes:
                self._observe_gradients(observers)
            observers.stance.hold()
            observers.mode.__enter__()
            sys.settrace(observers.tracer)
        except BaseException:
            self._stop(None)
            self._collector.close()
            observers.axes.finish(observers.stack.sources)
            raise
        return self

    def _observe_gradients(self, observers: _Observers) -> None:
        is_own, scopes = self.observed_passes == "own", observers.stack.scopes
        passes = Passes(self._sampler) if is_own else ProgramPasses(self._sampler, lambda: bool(scopes))
        self.gradients = observers.ops.gradients = observers.roots.gradients = GradientObserver(
            self._draft, passes
        )
        self.gradients.watch_parameters(observers.index.parameter_tensors())

    def _stop(self, traceback: TracebackType | None) -> None:
        sys.settrace(self._previous_tracer)
        _this_thread.recording = False
        self._observers.mode.remove(traceback)
        self._observers.stance.close()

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
                    stack.note_exception(error, None)
                while stack.scopes:
                    stack.close(None, raised=True)
        finally:
            with self._collector, DisableTorchFunction(), collector_paused():
                self._finish(observers)
                observers.release()
                del self._observers, observers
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
        run, sampler = self._draft, observers.table.sampler
        observers.axes.finish(observers.stack.sources)
        run.parameters = observers.index.parameters()
        has_values = run.device != "meta"
        notices = {
            "attention_steps": observers.attention.has_run_steps,
            "cuda_kept": observers.mode.kept_off_cuda,
            "meta": not has_values,
            "no_values": has_values and sampler is None,
            "value_budget": sampler is not None and sampler.exhausted,
        }
        run.notices += [Notice(kind) for kind, applies in notices.items() if applies]
        if stale := [info.name for info in observers.stack.sources if info.source.stale]:
            run.notices.append(Notice("stale_source", {"functions": ", ".join(dict.fromkeys(stale))}))
        index = observers.index
        self.redactor.vocabulary.learn(observers.stack.sources, index.classes(), index.names)
        self.redactor.hide_size_names(run, observers.axes.keys_in_names())
        self.redactor.clean(
            run,
            observers.roots.failure,
            observers.leaves.descriptions,
            index.has_unregistered,
            observers.mode.addresses,
        )
        self.redactor.vocabulary.release_model()
        for field in run.__struct_fields__:
            setattr(self.run, field, getattr(run, field))


def _refuse_nesting() -> None:
    if getattr(_this_thread, "recording", False):
        raise UsageError("A recording is already running in this thread, and recordings cannot be nested.")
