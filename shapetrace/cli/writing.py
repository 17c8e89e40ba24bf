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

if TYPE_CHECKING:
    from shapetrace.report.output import Written
    from shapetrace.result import Trace


def check_output_options(options: argparse.Namespace) -> None:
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


def write_report(trace: Trace, options: argparse.Namespace, origin: tuple[str | Path, ...] = ()) -> None:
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
    conclude(written.summary, written, options)
    if name := built_in_for(trace.run):
        hint = f"the pages match the built-in {name}. For its explanations, add --annotations {name}."
        print_to(sys.stderr, f"shapetrace: {hint}")


def conclude(summary: str, written: Written, options: argparse.Namespace) -> None:
    warn(written.warnings)
    print_to(sys.stdout, f"{summary.rstrip()}\n\n{written.report}")
    if options.open:
        import webbrowser

        if not webbrowser.open(written.report.resolve().as_uri()):
            warn(["No browser was found to open the report."])
