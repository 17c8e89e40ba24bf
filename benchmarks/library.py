"""What the benchmarks on Time-Series-Library share: their options, and a loop over its forecasters."""

import argparse
import contextlib
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError


def library_parser(description: str, is_needed: bool = False) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "library",
        type=lambda text: Path(text).resolve(),
        nargs=None if is_needed else "?",
        help="a checkout of Time-Series-Library",
    )
    parser.add_argument("--only", action="append", metavar="NAME", help="measure just this model")
    return parser


def isolate_library() -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"  # some of the library's models only wrap a download
    sys.dont_write_bytecode = True  # leave the library's folder as it is
    warnings.simplefilter("ignore")


def model_files(library: Path) -> list[Path]:
    return sorted(library.glob("models/[!_]*.py"))


def in_both_modes(
    options: argparse.Namespace,
    rows_of: Callable[[Path, bool], Iterable[list[Any]]],
    excused: type[Exception] = UsageError,  # as from a model that needs a package or a download
) -> tuple[list[list[Any]], str]:
    """The rows for each forecaster, in eval and train mode, and a line on those that did not run."""
    rows, left_out = [], {}
    for file in model_files(options.library):
        for train in (False, True) if not options.only or file.stem in options.only else ():
            try:
                with contextlib.redirect_stdout(io.StringIO()):
                    rows += rows_of(file, train)
            except excused as error:
                left_out[file.stem] = f"{file.stem} ({type(error).__name__})"
    return rows, f"Did not run: {', '.join(left_out.values())}"
