"""The commands that read saved traces and need no torch: `render`, `show`, `diff` and `annotate`."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from shapetrace import api
from shapetrace.cli.statuses import DONE, RUNS_DIFFER
from shapetrace.cli.terminal import print_to, progress
from shapetrace.cli.writing import REPORTS, check_output_options, conclude, conclude_report, write_report
from shapetrace.errors import UsageError


def render(options: argparse.Namespace) -> int:
    trace = api.load(options.trace)
    options.output = options.output or _own_folder(Path(options.trace))
    check_output_options(options)
    with blaming(options.trace):
        conclude_report(*write_report(trace, options), options)
    return DONE


def _own_folder(saved: Path) -> Path:
    """Not the folder named after the model, which may hold another run of it."""
    if saved.is_dir():
        return saved
    return saved.parent if saved.name == "trace.json" else saved.with_name(f"{saved.stem}-report")


def show(options: argparse.Namespace) -> int:
    with blaming(options.trace):
        text = api.load(options.trace).show(
            options.page, options.form, groups=options.groups, lang=options.lang
        )
    print_to(sys.stdout, text.rstrip("\n"))
    return DONE


def diff(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import comparison_subject, folder_for

    check_output_options(options, is_one_run=False)
    before, after = api.load(options.a), api.load(options.b)
    for trace in (before, after) if options.annotations else ():
        trace.annotate(options.annotations)
    subject = comparison_subject((before.run, after.run), (Path(options.a), Path(options.b)), REPORTS)
    with (
        folder_for(subject, options.output) as folder,
        blaming(f"{options.a} or {options.b}"),
        progress() as announce,
    ):
        announce("Comparing")
        changes = api.diff(before, after, focus=options.focus)
        written = changes.write(folder, options.formats, options.lang, title=options.title)
    conclude(changes.summary(options.lang), written, options)
    return RUNS_DIFFER if options.check and changes.structure_differs else DONE


def annotate(options: argparse.Namespace) -> int:
    from shapetrace.report.annotations_form import annotations_form

    trace = api.load(options.trace)
    if options.annotations:
        trace.annotate(options.annotations)
    with blaming(options.trace):
        print_to(sys.stdout, annotations_form(trace.run, options.lang))
    return DONE


@contextmanager
def blaming(file: str) -> Iterator[None]:
    """Loading checks that the records refer to one another, but not that each op's are plausible."""
    try:
        yield
    except UsageError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise UsageError(
            f"Cannot draw {file}: it is damaged, or shapetrace has a fault ({error!r})."
        ) from None
