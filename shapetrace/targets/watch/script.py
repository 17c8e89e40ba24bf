"""Running the user's script unchanged, and recording one call of one class."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch._subclasses import FakeTensor

from shapetrace import api
from shapetrace.analysis.training.flow import has_gradients
from shapetrace.capture.axes.construction.building import naming_weights
from shapetrace.capture.compiler import uncompiled
from shapetrace.capture.gradients.pass_starts import wrapping_torch
from shapetrace.capture.recorder import Recorder
from shapetrace.errors import UsageError
from shapetrace.records.gradients import Backward
from shapetrace.result import Trace
from shapetrace.source.signatures import signature_of
from shapetrace.targets.configs import call_named
from shapetrace.targets.files.series_inputs import usual_inputs
from shapetrace.targets.inputs import check_input_names
from shapetrace.targets.messages import describe, did_you_mean, some_of
from shapetrace.targets.prepared import withheld_message
from shapetrace.targets.request import folder_name
from shapetrace.targets.specs import Spec, axis_names, names_that_hold
from shapetrace.targets.stored_settings import store_settings
from shapetrace.targets.watch.backward import AwaitedBackward
from shapetrace.targets.watch.script_settings import ScriptSettings
from shapetrace.targets.watch.starting import print_traceback, script_starter
from shapetrace.targets.watch.wrappers import lookalike, original

_MOST_RECORDINGS = 8  # in search of a call with a backward pass. A generator may have one in six
_FRAMEWORKS = ("torch", "lightning", "pytorch_lightning")
_ANNOTATIONS = {"__annotations__", "__annotate__", "__annotate_func__"}  # the latter two from Python 3.14


class _Stop(BaseException):
    """Unwinds the script, past its `except Exception`."""


@dataclass
class Watch:
    """What the user asked `watch` for."""

    class_name: str
    on_trace: Callable[[Trace], None]  # called as soon as the call, or its backward pass, has ended
    inputs: Mapping[str, Spec] = field(default_factory=dict)
    call: int = 1
    keep_going: bool = False
    values: bool = True
    max_ops: int = api.MAX_OPS
    backward: bool = False

    def run(self, command: list[str]) -> int:
        """Run the script. Returns its exit status, or 0 if it was stopped."""
        for spec in self.inputs.values():
            if spec.dims is None or spec.file:
                raise spec.error("watch uses the script's own data. Give only names, as in B,seq_len,enc_in.")
        start = script_starter(command)
        watcher = _Watcher(self)
        status, ending = 0, "The script ended"
        try:
            with watcher.waiting():
                start()
        except _Stop:
            pass
        except SystemExit as stop:
            if isinstance(stop.code, str):
                print(stop.code, file=sys.stderr)
            status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
            ending = f"The script exited with status {status}" if status else ending
        except Exception as error:
            if error is not watcher.model_error:  # the report explains that one
                print_traceback(error)
            status, ending = 1, f"The script failed with {describe(error)}"
        watcher.report_what_waits()
        if watcher.own_error:
            raise watcher.own_error
        if not watcher.has_recorded:
            raise UsageError(f"{ending}, and {watcher.what_was_called()}")
        return status


def _module_classes(base: type[nn.Module] = nn.Module) -> Iterator[type]:
    for kind in base.__subclasses__():
        yield kind
        yield from _module_classes(kind)


def _file_stem(kind: type) -> str:
    return kind.__module__.rpartition(".")[2]


class _Watcher:
    """Wraps `__init__`, `forward` and `training_step` of each class that matches, until the wanted call."""

    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.calls = self._recorded_call = 0
        self.has_recorded = False
        self.model_error: BaseException | None = None
        self.own_error: BaseException | None = None
        self._patches, self._until_script_ends = ExitStack(), ExitStack()
        self._traces: list[Trace] = []  # not yet reported. No backward pass came for any but the last
        self._awaited: AwaitedBackward | None = None
        self._idle_forwards: set[type] = set()  # classes whose `training_step` did not call it
        self._called: dict[type, None] = {}
        self._settings: weakref.WeakKeyDictionary[nn.Module, ScriptSettings] = weakref.WeakKeyDictionary()
        self._building = self._calling = False
        self._streams = sys.stdout, sys.stderr  # the script may replace them by its own log

    @contextmanager
    def waiting(self) -> Iterator[None]:
        with self._until_script_ends, self._patches:
            self._patch_classes()
            yield

    def _patch_classes(self) -> None:
        def on_definition(kind: type, /, **options: Any) -> None:
            super(nn.Module, kind).__init_subclass__(**options)  # type: ignore[misc]
            self._wrap(kind)

        def on_any_call(module: nn.Module, args: Any) -> None:
            self._called[type(module)] = None

        for kind in dict.fromkeys(_module_classes()):
            self._wrap(kind)
        self._patch(nn.Module, "__init_subclass__", classmethod(on_definition))
        self._patches.enter_context(nn.modules.module.register_module_forward_pre_hook(on_any_call))
        if self.watch.backward:
            self._patches.enter_context(wrapping_torch())

    def _patch(self, kind: type, name: str, replacement: Any) -> None:
        own = vars(kind).get(name)

        def restore() -> None:
            if vars(kind).get(name) is not replacement:  # the script has since put its own there
                return
            if own is None:
                delattr(kind, name)
            else:
                setattr(kind, name, own)

        self._patches.callback(restore)
        setattr(kind, name, replacement)

    def _is_named(self, kind: type) -> bool:
        """By its own name, with as much of its module's as the user gave: `Model`, `DLinear.Model`."""
        wanted = self.watch.class_name.replace(".py:", ".").replace(":", ".").replace("/", ".")
        return f".{kind.__module__}.{kind.__name__}".endswith(f".{wanted}")

    def _stands_for_its_file(self, kind: type) -> bool:
        """Some libraries call every model `Model`, and tell them apart by their files."""
        return kind.__name__ == "Model" and _file_stem(kind) == self.watch.class_name

    def _wrap(self, kind: Any) -> None:
        if not (any(map(self._is_named, kind.__mro__)) or self._stands_for_its_file(kind)):
            return
        construct, forward, step = kind.__init__, kind.forward, getattr(kind, "training_step", None)

        def watched_init(module: nn.Module, /, *args: Any, **kwargs: Any) -> None:
            if self._building or self.has_recorded:
                return construct(module, *args, **kwargs)
            return self._construct(construct, module, args, kwargs)

        # A dataclass decorator is still to add its own __init__, and would not replace ours.
        if "__init__" in vars(kind) or _ANNOTATIONS.isdisjoint(vars(kind)):
            self._patch(kind, "__init__", lookalike(construct, watched_init))
        self._patch(kind, "forward", lookalike(forward, partial(self._call, forward)))
        if step is not None and not _is_inherited_from_framework(step):
            self._patch(kind, "training_step", lookalike(step, partial(self._step, step)))

    def _call(self, method: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if self._calling or (self.has_recorded and not self._awaited) or _is_symbolic(args):
            return method(module, *args, **kwargs)
        if self._awaited:
            uncompiled(self._awaited.before_call)(module)
        self.calls += 1
        self._calling = True
        try:
            is_of_no_use = self.has_recorded or (self._traces and not torch.is_grad_enabled())
            if self.calls < self.watch.call or is_of_no_use:
                return method(module, *args, **kwargs)
            return uncompiled(self._record)(original(method), module, args, kwargs)
        finally:
            self._calling = False

    def _step(self, step: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        """A `training_step` is the call to record where it does the work of `forward` itself."""
        kind, calls = type(module), self.calls
        if kind in self._idle_forwards or _is_inherited_from_framework(kind.forward):
            return self._call(step, module, *args, **kwargs)
        result = step(module, *args, **kwargs)
        if self.calls == calls and not (self._calling or self.has_recorded or kind in self._idle_forwards):
            self._idle_forwards.add(kind)
            self._warn(
                f"{kind.__name__}.training_step did not call forward, so its next calls count instead."
            )
        return result

    def _construct(
        self, construct: Callable[..., None], module: nn.Module, args: tuple, kwargs: dict
    ) -> None:
        settings = ScriptSettings()
        named = settings.find_among(construct, args, kwargs)
        self._building = True
        try:
            with settings.observing(), naming_weights() as naming:
                call_named(construct, (module, *args), kwargs, named)
                naming.adopt(module)
        finally:
            self._building = False
        self._settings[module] = settings

    def _record(self, method: Callable[..., Any], module: nn.Module, args: tuple, kwargs: dict) -> Any:
        self.has_recorded, self._recorded_call = True, self.calls
        self._patches.close()
        settings, watch = self._settings.get(module) or ScriptSettings(), self.watch
        target = MethodType(method, module) if method.__name__ == "training_step" else module
        try:
            recorder = Recorder(
                target, self._axes(target, settings, args, kwargs), watch.values, watch.max_ops
            )
            recorder.observed_passes = "program" if watch.backward and torch.is_grad_enabled() else None
            trace = Trace(recorder.run)
            try:
                with settings.observing(), recorder:
                    result = method(module, *args, **kwargs)
            except Exception as error:
                if isinstance(error, UsageError) or not trace.error:
                    raise
                self.model_error = error
                for warning in withheld_message(trace, error):
                    self._warn(warning)
            trace.run.name = folder_name(watch.class_name)
            store_settings(trace.run, settings.read, recorder.redactor)
        except Exception as error:  # ours, so the script must neither catch it nor be blamed for it
            self.own_error = error
            raise _Stop from None
        self._traces.append(trace)
        if recorder.gradients:
            self._awaited = AwaitedBackward(trace.run, recorder.gradients, module, self._end, self._pass_over)
        elif watch.backward:
            trace.run.backward = Backward("program", "not_seen")
        if self.model_error or not watch.backward:
            self._end()
            if self.model_error:
                raise self.model_error
            return result
        self._patch_classes()
        if self._awaited:
            self._awaited.wait(self._until_script_ends)
        else:
            self._pass_over()
        return result

    def _pass_over(self) -> None:
        """No backward pass goes through the recorded call, as in validation or a check of shapes."""
        if len(self._traces) == _MOST_RECORDINGS:
            self._end()
            return
        self._stop_waiting()
        self.has_recorded = False
        if len(self._traces) == 1:
            self._warn(
                f"No backward pass goes through call {self._recorded_call}. Waiting for a call that trains."
            )

    def _stop_waiting(self) -> None:
        awaited, self._awaited = self._awaited, None
        if awaited:
            awaited.close()

    def _end(self) -> None:
        self.report_what_waits()
        if self.own_error or not self.watch.keep_going:
            raise _Stop

    def report_what_waits(self) -> None:
        """The last recorded call if it has gradients or has failed, and otherwise the first."""
        traces, self._traces = self._traces, []
        if not traces:
            return
        self.has_recorded = True
        self._patches.close()
        try:
            self._stop_waiting()
            trace = traces[-1] if traces[-1].error or has_gradients(traces[-1].run) else traces[0]
            with redirect_stdout(self._streams[0]), redirect_stderr(self._streams[1]):
                self.watch.on_trace(trace)
        except Exception as error:
            self.own_error = error

    def _warn(self, text: str) -> None:
        print(f"shapetrace: warning: {text}", file=self._streams[1])

    def _axes(self, module: Any, settings: ScriptSettings, args: tuple, kwargs: dict) -> dict[str, str]:
        """The names from --input, and a forecasting model's usual ones where its settings bear them out."""
        check_input_names(module, self.watch.inputs)
        given = {name: axis_names(spec.dims or ()) for name, spec in self.watch.inputs.items()}
        try:
            arguments = signature_of(getattr(module, "forward", module)).bind(*args, **kwargs).arguments
        except TypeError:  # the call is about to fail, and say why
            return given
        values = settings.values()
        usual = {}
        for name, spec in usual_inputs(module, values).items():
            tensor = arguments.get(name)
            if isinstance(tensor, torch.Tensor) and spec.dims and len(spec.dims) == tensor.dim():
                for dim, size in zip(spec.dims, tensor.shape):
                    if dim.isidentifier():
                        values.setdefault(dim, size)
                usual[name] = axis_names(names_that_hold(spec.dims, tuple(tensor.shape), values))
        # Where the user names axes, the usual names must not be a second spelling of theirs.
        return (
            usual | given if all(usual.get(name) in (None, names) for name, names in given.items()) else given
        )

    def what_was_called(self) -> str:
        name, wanted = self.watch.class_name, self.watch.call
        if self.calls:
            return f"{name} was called {self.calls} times, not {wanted}. Use --call {self.calls} or less."
        own = [kind for kind in self._called if not kind.__module__.startswith("torch.")]
        names = list(dict.fromkeys(map(_spelling, own or self._called)))
        if not names:
            return f"{name} was never called, nor was any other nn.Module."
        hint = did_you_mean(name, names)
        return f"{name} was never called.{hint} Give --class one of those that were: {some_of(names, 40)}."


def _is_inherited_from_framework(method: Callable[..., Any]) -> bool:
    """As the stubs of `nn.Module` and `LightningModule` are, which only raise or warn."""
    method = original(method)
    return str(method.__module__).partition(".")[0] in _FRAMEWORKS


def _spelling(kind: type) -> str:
    is_generic = kind.__name__ == "Model" and kind.__module__ != "__main__"
    return f"{_file_stem(kind)}.Model" if is_generic else kind.__name__


def _is_symbolic(args: tuple) -> bool:
    """Whether `jit.trace`, `fx` or `export` makes this call to build a graph, and not to compute."""
    return torch.jit.is_tracing() or any(isinstance(each, torch.fx.Proxy | FakeTensor) for each in args)
