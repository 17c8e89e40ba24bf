"""The commands. Each imports what it needs, so that only `run` and `watch` load torch."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from shapetrace import api
from shapetrace.cli.parser import make_parser
from shapetrace.errors import UsageError

if TYPE_CHECKING:
    from shapetrace.report.output import Written
    from shapetrace.result import Trace

DONE, MODEL_RAISED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
RUNS_DIFFER = 1


def main(argv: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # not every terminal can print × or Chinese
    try:
        options = make_parser().parse_args(argv)
        status = _COMMANDS[options.command](options)
        sys.stdout.flush()
        return status
    except UsageError as error:
        print(f"shapetrace: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        print("shapetrace: interrupted", file=sys.stderr)
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def _run(options: argparse.Namespace) -> int:
    from shapetrace.targets import prepare
    from shapetrace.targets.settings import parse_value, split_assignments

    settings = {key: parse_value(text) for key, text in split_assignments("--set", options.set).items()}
    inputs = split_assignments("--input", options.input)
    _check_output_options(options)
    if "torch" not in sys.modules:
        _collect_garbage_rarely()
    with _progress() as announce:
        announce("Building the model")
        prepared = prepare(
            options.target,
            options.toy,
            settings,
            config=options.config,
            inputs=inputs,
            weights=options.weights,
            pretrained=options.pretrained,
            train=options.train,
            device=options.device,
            seed=options.seed,
        )
        announce("Recording")
        trace = prepared.trace(options.values, options.max_ops)
    _warn(prepared.warnings)
    _report(trace, options)
    return MODEL_RAISED if trace.error else DONE


def _collect_garbage_rarely() -> None:
    """Importing torch makes many lasting objects, and scanning them takes as long as a small report."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)


def _watch(options: argparse.Namespace) -> int:
    from shapetrace.targets.settings import split_assignments
    from shapetrace.targets.specs import parse_spec

    inputs = {
        name: parse_spec(name, text) for name, text in split_assignments("--input", options.input).items()
    }
    _check_output_options(options)
    from shapetrace.targets.watch.script import Watch

    home, failures = Path.cwd(), []

    def on_trace(trace: Trace) -> None:
        failures.append(trace.error)
        with chdir(home):  # the script may have moved
            _report(trace, options)

    watch = Watch(
        options.class_name,
        on_trace,
        inputs,
        options.call,
        options.keep_going,
        options.values,
        options.max_ops,
    )
    status = watch.run(options.script[options.script[:1] == ["--"] :])
    return MODEL_RAISED if any(failures) else status


def _render(options: argparse.Namespace) -> int:
    trace = api.load(options.trace)
    options.output = options.output or _own_folder(Path(options.trace))
    _check_output_options(options)
    with _blaming(options.trace):
        _report(trace, options)
    return DONE


def _own_folder(saved: Path) -> Path:
    """Not the folder named after the model, which may hold another run of it."""
    if saved.is_dir():
        return saved
    return saved.parent if saved.name == "trace.json" else saved.with_name(f"{saved.stem}-report")


def _show(options: argparse.Namespace) -> int:
    with _blaming(options.trace):
        text = api.load(options.trace).show(
            options.page, options.form, groups=options.groups, lang=options.lang
        )
    print(text.rstrip("\n"))
    return DONE


def _diff(options: argparse.Namespace) -> int:
    _check_output_options(options)
    before, after = api.load(options.a), api.load(options.b)
    folder = options.output or Path("reports", f"{_folder_name(before)}-vs-{_folder_name(after)}")
    for trace in (before, after) if options.annotations else ():
        trace.annotate(options.annotations)
    with _blaming(f"{options.a} or {options.b}"), _progress() as announce:
        announce("Comparing")
        changes = api.diff(before, after, focus=options.focus)
        written = changes.write(folder, options.formats, options.lang)
    _conclude(changes.summary(options.lang), written, options)
    return RUNS_DIFFER if options.check and changes.structure_differs else DONE


def _list(options: argparse.Namespace) -> int:
    from shapetrace.targets.builtin.catalogue import describe_targets

    print(describe_targets())
    return DONE


_COMMANDS = {"run": _run, "watch": _watch, "render": _render, "show": _show, "diff": _diff, "list": _list}


@contextmanager
def _blaming(file: str) -> Iterator[None]:
    """Loading checks that the records refer to one another, but not that each op's are plausible."""
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot draw {file}: it is damaged, or shapetrace has a fault ({error!r})."
        ) from None


def _check_output_options(options: argparse.Namespace) -> None:
    """Find what would make the report fail before the long work, not after it."""
    folder = options.output or Path("reports")
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        problem = "is not writable" if existing.is_dir() else "is not a folder"
        raise UsageError(
            f"Cannot write to {folder}: {existing} {problem}. Choose another folder with -o DIR."
        )
    if options.output and options.command != "diff":
        from shapetrace.ownership import require_own_report

        require_own_report(options.output)
    if options.annotations:
        from shapetrace.analysis.annotations import read

        read(options.annotations)


def _folder_name(trace: Trace) -> str:
    from shapetrace.targets.request import folder_name

    return folder_name(trace.run.name or next((call.name.partition(".")[0] for call in trace.run.calls), ""))


def _report(trace: Trace, options: argparse.Namespace) -> None:
    if options.annotations:
        trace.annotate(options.annotations)
    with _progress() as announce:
        announce("Writing the report")
        written = trace.write(
            options.output or Path("reports", _folder_name(trace)),
            formats=options.formats,
            lang=options.lang,
            focus=options.focus,
            wikilinks=options.wikilinks,
            mermaid=options.mermaid_blocks,
        )
    _conclude(trace.summary(lang=options.lang, focus=options.focus), written, options)


def _conclude(summary: str, written: Written, options: argparse.Namespace) -> None:
    _warn(written.warnings)
    print(f"{summary.rstrip()}\n\n{written.report}", flush=True)
    if options.open:
        import webbrowser

        if not webbrowser.open(written.report.resolve().as_uri()):
            _warn(["No browser was found to open the report."])


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"shapetrace: warning: {warning}", file=sys.stderr)


@contextmanager
def _progress() -> Iterator[Callable[[str], object]]:
    """Yields a function that announces a stage of the work, which only a terminal shows."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TimeElapsedColumn

    columns = (SpinnerColumn(), "{task.description}", TimeElapsedColumn())
    console = Console(file=sys.stderr)
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as progress:
        task = progress.add_task("")
        yield lambda stage: progress.update(task, description=stage, refresh=True)
