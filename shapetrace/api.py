"""The Python interface. Each function imports what it needs, so that reading a trace never loads torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from os import PathLike

    from shapetrace.capture.experiments.reruns import Reruns
    from shapetrace.capture.gradients.own_pass import OwnPass
    from shapetrace.capture.recorder import Finished, Recorder
    from shapetrace.changes import Changes
    from shapetrace.result import Trace

Model = TypeVar("Model")

MAX_OPS = 250_000


class Recording:
    """What `record` yields. `trace` is there once the block has ended, however it ended."""

    trace: Trace


@contextmanager
def record(
    model: Callable[..., Any],
    axes: Mapping[str, Any] | None = None,
    values: bool = True,
    *,
    max_ops: int = MAX_OPS,
    backward: bool = True,
) -> Iterator[Recording]:
    """Observe the calls of `model` that the block makes, and change nothing about them.

    A backward pass through them that the block runs is observed too, unless `backward` is off.
    """
    from shapetrace.capture.gradients.summary import of_program
    from shapetrace.capture.recorder import Recorder
    from shapetrace.result import Trace

    recorder = Recorder(model, axes, values, max_ops)
    recording = Recording()
    recording.trace = Trace(recorder.run)
    recorder.observed_passes = "program" if backward else None
    try:
        with recorder:
            yield recording
    finally:
        if observer := recorder.gradients:
            with closing(observer):
                recorder.run.backward = of_program(recorder.run, observer)


def trace(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    axes: Mapping[str, Any] | None = None,
    values: bool = True,
    max_ops: int = MAX_OPS,
    probe: bool = False,
    backward: bool | Callable[[Any], Any] = False,
) -> Trace:
    """Run `model(*args, **kwargs)` once, undo its side effects, and return what happened.

    If the model raises, so does this, with the partial trace as the exception's `trace` attribute.
    With `probe`, it is then run again on changed inputs, for `Trace.mixing`. Those runs are undone too.
    With `backward`, a backward pass follows, for `Trace.gradients`. Give a function from the result to a
    loss, or True for the model's own loss, or else a squared error against a seeded target.
    """
    from shapetrace.capture.recorder import Recorder

    recorder = Recorder(model, axes, values, max_ops)
    args, kwargs = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
    if not probe and not backward:
        return trace_with(recorder, args, kwargs)
    from shapetrace.capture.experiments.reruns import Reruns
    from shapetrace.capture.gradients.own_pass import OwnPass, differentiable, fit_for_autograd

    own_pass = OwnPass(recorder, backward, probe) if backward else None
    with differentiable() if own_pass else nullcontext():
        args, kwargs = fit_for_autograd(args, kwargs) if own_pass else (args, kwargs)
        reruns = Reruns(model, args, kwargs) if probe else None
        result = trace_with(recorder, args, kwargs, reruns, own_pass)
        if own_pass:
            own_pass.explain_zeros(args, kwargs)
        if reruns:
            add_experiments(result, reruns)
    return result


def trace_with(
    recorder: Recorder,
    args: tuple,
    kwargs: dict[str, Any],
    reruns: Reruns | None = None,
    own_pass: OwnPass | None = None,
) -> Trace:
    """As `trace`, for the command line, which makes its own recorder."""
    from shapetrace.result import Trace

    def before_undoing(finished: Finished) -> None:
        if reruns:
            reruns.remember(finished)
        if own_pass:
            own_pass.run(finished)

    try:
        recorder.run_and_undo(args, kwargs, before_undoing)
    except BaseException as error:
        if recorder.run.error:
            error.__dict__["trace"] = Trace(recorder.run)
        raise
    finally:
        if own_pass:
            own_pass.close()
    return Trace(recorder.run)


def add_experiments(trace: Trace, reruns: Reruns) -> None:
    """Try out what the trace's structure leaves open. `reruns` were given to `trace_with`."""
    from shapetrace.analysis.dataflow.graph import Dataflow
    from shapetrace.analysis.mixing.questions import open_questions
    from shapetrace.capture.experiments.callbacks import undoing_callbacks
    from shapetrace.capture.experiments.conduct import conduct

    with undoing_callbacks(reruns.modules):
        trace.run.experiments = conduct(trace.run, reruns, open_questions(trace._structure), Dataflow)


def build(factory: Callable[..., Model], /, **sizes: Any) -> Model:
    """Return `factory(**sizes)`, built so that the axes of its weights are named after the sizes."""
    from shapetrace.capture.axes.construction.building import build_named

    return build_named(factory, sizes)


def load(path: str | PathLike[str]) -> Trace:
    """Read a `trace.json`, or the one in a folder."""
    from shapetrace.result import Trace

    return Trace.load(path)


def diff(before: Trace, after: Trace, *, focus: str | None = None) -> Changes:
    """Align two traces and list what differs, in the whole model or inside the module at `focus`."""
    from shapetrace.changes import Changes

    return Changes(before, after, focus=focus)
