"""The commands. Each imports what it needs, so that only `run` and `watch` load torch."""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from shapetrace import api
from shapetrace.cli.expectations import check
from shapetrace.cli.parser import make_parser
from shapetrace.cli.terminal import print_to, progress, trial_announcer, warn
from shapetrace.errors import UsageError

if TYPE_CHECKING:
    from shapetrace.report.output import Written
    from shapetrace.result import Trace

DONE, MODEL_RAISED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
RUNS_DIFFER = UNEXPECTED = 1


def main(argv: Sequence[str] | None = None) -> int:
    try:
        options = make_parser().parse_args(argv, argparse.Namespace(owns_process=argv is None))
        if options.owns_process and options.command != "watch":  # a watched script runs as it would alone
            _collect_garbage_rarely()
        return _COMMANDS[options.command](options)
    except UsageError as error:
        print_to(sys.stderr, f"shapetrace: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        print_to(sys.stderr, "shapetrace: interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def _run(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import target_origin
    from shapetrace.targets import prepare
    from shapetrace.targets.progress import following_trials
    from shapetrace.targets.settings import parse_settings, split_assignments

    settings = parse_settings(options.set)
    inputs = split_assignments("--input", options.input)
    _check_output_options(options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for what the model prints
    with progress() as announce, following_trials(trial_announcer(announce)):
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
        trace = prepared.trace(options.values, options.max_ops, options.probe)
    warn(prepared.warnings)
    if options.owns_process:
        gc.freeze()  # a report may bring on a collection, which then skips torch and the model
    _report(trace, options, target_origin(prepared.request.target))
    if trace.error:
        return MODEL_RAISED
    checks = [check(trace, expectation) for expectation in options.expect]
    for _, line in checks:
        print_to(sys.stderr, f"shapetrace: {line}")
    return DONE if all(holds for holds, _ in checks) else UNEXPECTED


def _collect_garbage_rarely() -> None:
    """Importing torch makes many lasting objects, and scanning them takes as long as a small report."""
    gc.set_threshold(500_000)  # more than a small run makes, with all its imports
    atexit.register(gc.freeze)


def _watch(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import watch_origin
    from shapetrace.targets.settings import split_assignments
    from shapetrace.targets.specs import parse_spec

    inputs = {
        name: parse_spec(name, text) for name, text in split_assignments("--input", options.input).items()
    }
    _check_output_options(options)
    from shapetrace.targets.watch.script import Watch
    from shapetrace.targets.watch.starting import restoring_process

    home, failures = Path.cwd(), []

    def on_trace(trace: Trace) -> None:
        failures.append(trace.error)
        origin = watch_origin(trace.run)
        with chdir(home):  # the script may have moved
            _report(trace, options, origin)

    watch = Watch(
        options.class_name,
        on_trace,
        inputs,
        options.call,
        options.keep_going,
        options.values,
        options.max_ops,
    )
    with nullcontext() if options.owns_process else restoring_process():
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
    print_to(sys.stdout, text.rstrip("\n"))
    return DONE


def _diff(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import comparison_subject, folder_for

    _check_output_options(options)
    before, after = api.load(options.a), api.load(options.b)
    for trace in (before, after) if options.annotations else ():
        trace.annotate(options.annotations)
    subject = comparison_subject((before.run, after.run), (Path(options.a), Path(options.b)))
    with (
        folder_for(subject, options.output) as folder,
        _blaming(f"{options.a} or {options.b}"),
        progress() as announce,
    ):
        announce("Comparing")
        changes = api.diff(before, after, focus=options.focus)
        written = changes.write(folder, options.formats, options.lang, title=options.title)
    _conclude(changes.summary(options.lang), written, options)
    return RUNS_DIFFER if options.check and changes.structure_differs else DONE


def _annotate(options: argparse.Namespace) -> int:
    from shapetrace.report.annotations_form import annotations_form

    trace = api.load(options.trace)
    if options.annotations:
        trace.annotate(options.annotations)
    with _blaming(options.trace):
        print_to(sys.stdout, annotations_form(trace.run, options.lang))
    return DONE


def _list(options: argparse.Namespace) -> int:
    from shapetrace.targets.builtin.catalogue import describe_targets

    print_to(sys.stdout, describe_targets())
    return DONE


_COMMANDS = {
    "run": _run,
    "watch": _watch,
    "render": _render,
    "show": _show,
    "diff": _diff,
    "annotate": _annotate,
    "list": _list,
}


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
        from shapetrace.report.output import OutputFolder

        OutputFolder(options.output, options.formats)
    if options.annotations:
        from shapetrace.analysis.annotations import read

        read(options.annotations)


def _report(trace: Trace, options: argparse.Namespace, origin: tuple[str | Path, ...] = ()) -> None:
    """`origin` says which model ran. `render` cannot know that, and always has a folder."""
    from shapetrace.analysis.annotations import built_in_for
    from shapetrace.cli.default_folders import folder_for, run_subject

    if options.annotations:
        trace.annotate(options.annotations)
    place = (
        folder_for(run_subject(trace.run, *origin), options.output) if origin else nullcontext(options.output)
    )
    with place as folder, progress() as announce:
        announce("Writing the report")
        written = trace.write(
            folder,
            formats=options.formats,
            lang=options.lang,
            focus=options.focus,
            title=options.title,
            wikilinks=options.wikilinks,
            mermaid=options.mermaid_blocks,
        )
    _conclude(written.summary, written, options)
    if name := built_in_for(trace.run):
        hint = f"the pages match the built-in {name}. For its explanations, add --annotations {name}."
        print_to(sys.stderr, f"shapetrace: {hint}")


def _conclude(summary: str, written: Written, options: argparse.Namespace) -> None:
    warn(written.warnings)
    print_to(sys.stdout, f"{summary.rstrip()}\n\n{written.report}")
    if options.open:
        import webbrowser

        if not webbrowser.open(written.report.resolve().as_uri()):
            warn(["No browser was found to open the report."])
