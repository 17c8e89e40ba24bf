"""The Python interface. Each function imports what it needs, so that reading a trace never loads torch."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from os import PathLike

    from shapetrace.capture.experiments.reruns import Reruns
    from shapetrace.capture.recorder import Recorder
    from shapetrace.capture.redaction import Redactor
    from shapetrace.changes import Changes
    from shapetrace.result import Trace

Model = TypeVar("Model")

MAX_OPS = 250_000


class Recording:
    """What `record` yields. `trace` is there once the block has ended, however it ended."""

    trace: Trace
    redactor: Redactor  # for `watch`, which stores the script's settings with the trace


@contextmanager
def record(
    model: Callable[..., Any],
    axes: Mapping[str, Any] | None = None,
    values: bool = True,
    *,
    max_ops: int = MAX_OPS,
) -> Iterator[Recording]:
    """Observe the calls of `model` that the block makes, and change nothing about them."""
    from shapetrace.capture.recorder import Recorder
    from shapetrace.result import Trace

    recorder = Recorder(model, axes, values, max_ops)
    recording = Recording()
    recording.trace, recording.redactor = Trace(recorder.run), recorder.redactor
    with recorder:
        yield recording


def trace(
    model: Callable[..., Any],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    axes: Mapping[str, Any] | None = None,
    values: bool = True,
    max_ops: int = MAX_OPS,
    probe: bool = False,
) -> Trace:
    """Run `model(*args, **kwargs)` once, undo its side effects, and return what happened.

    If the model raises, so does this, with the partial trace as the exception's `trace` attribute.
    With `probe`, it is then run again on changed inputs, for `Trace.mixing`. Those runs are undone too.
    """
    from shapetrace.capture.recorder import Recorder

    recorder = Recorder(model, axes, values, max_ops)
    args, kwargs = args if isinstance(args, tuple) else (args,), dict(kwargs or {})
    if not probe:
        return trace_with(recorder, args, kwargs)
    from shapetrace.capture.experiments.reruns import Reruns

    reruns = Reruns(model, args, kwargs)
    result = trace_with(recorder, args, kwargs, reruns)
    add_experiments(result, reruns)
    return result


def trace_with(
    recorder: Recorder, args: tuple, kwargs: dict[str, Any], reruns: Reruns | None = None
) -> Trace:
    """As `trace`, for the command line, which makes its own recorder."""
    from shapetrace.result import Trace

    try:
        recorder.run_and_undo(args, kwargs, reruns.remember if reruns else None)
    except BaseException as error:
        if recorder.run.error:
            error.__dict__["trace"] = Trace(recorder.run)
        raise
    return Trace(recorder.run)


def add_experiments(trace: Trace, reruns: Reruns) -> None:
    """Try out what the trace's structure leaves open. `reruns` were given to `trace_with`."""
    from shapetrace.analysis.dataflow.graph import Dataflow
    from shapetrace.analysis.mixing.questions import open_questions
    from shapetrace.capture.experiments.conduct import conduct

    trace.run.experiments = conduct(trace.run, reruns, open_questions(trace.run), Dataflow)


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
