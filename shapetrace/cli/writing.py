"""The output options that several commands share: checking them, and writing a report by them."""

from __future__ import annotations

import argparse
import os
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from shapetrace.cli.terminal import print_to, progress, warn
from shapetrace.errors import UsageError
from shapetrace.gc_pause import collector_paused

if TYPE_CHECKING:
    from shapetrace.cli.default_folders import TargetIdentity
    from shapetrace.report.output import Written
    from shapetrace.report.views.report import Report
    from shapetrace.result import Trace

REPORTS = Path("reports")


def check_output_options(options: argparse.Namespace, is_one_run: bool = True) -> None:
    """Find what would make the report fail before the long work, not after it."""
    require_writable(options.output or REPORTS)
    if options.output and is_one_run:
        from shapetrace.report.output import OutputFolder

        OutputFolder(options.output, options.formats)
    if options.annotations:
        from shapetrace.analysis.annotations import read

        read(options.annotations)


def require_writable(folder: Path) -> None:
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    if not (existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)):
        problem = "is not writable" if existing.is_dir() else "is not a folder"
        raise UsageError(
            f"Cannot write to {folder}: {existing} {problem}. Choose another folder with -o DIR."
        )


@collector_paused()
def write_report(
    trace: Trace, options: argparse.Namespace, origin: TargetIdentity = (), root: Path = REPORTS
) -> tuple[Report, Written]:
    """`origin` says which model ran. `render` cannot know that, and always has a folder.

    Without -o, the model's folder is in `root`.
    """
    from shapetrace.cli.default_folders import folder_for, run_subject
    from shapetrace.cli.failure_files import forget_failures
    from shapetrace.cli.replacing import check_replacement
    from shapetrace.report import output
    from shapetrace.result import report_of

    if options.annotations:
        trace.annotate(options.annotations)
    if options.title is not None:
        trace.title = options.title
    warnings = check_replacement(options.output, trace.run) if options.output else []
    root = options.output.parent if options.output else root
    subject = run_subject(trace.run, origin, root)
    with (
        folder_for(subject, options.output) if origin else nullcontext(options.output) as folder,
        progress() as announce,
    ):
        announce("Writing the report")
        report = report_of(trace, options.lang, options.focus)
        written = output.write_report(
            report, folder, options.formats, options.wikilinks, options.mermaid_blocks
        )
    written.warnings += warnings
    if origin and isinstance(origin[0], Path):
        forget_failures(origin[0], root)
    return report, written


def conclude_report(report: Report, written: Written, options: argparse.Namespace) -> None:
    from shapetrace.analysis.annotations import built_in_for

    conclude(written.summary, written, options)
    if name := built_in_for(report.run):
        hint = f"the pages match the built-in {name}. For its explanations, add --annotations {name}."
        print_to(sys.stderr, f"shapetrace: {hint}")


def conclude(summary: str, written: Written, options: argparse.Namespace) -> None:
    warn(written.warnings)
    print_to(sys.stdout, f"{summary.rstrip()}\n\n{written.report}")
    if options.open:
        import webbrowser

        if not webbrowser.open(written.report.resolve().as_uri()):
            warn(["No browser was found to open the report."])
