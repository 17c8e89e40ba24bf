"""`shapetrace index`: finds saved reports and writes one page over them. It needs no torch."""

import argparse
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import msgspec

from shapetrace import api
from shapetrace.analysis.model_name import title_of
from shapetrace.cli.failure_files import stored_failures
from shapetrace.cli.saved_traces import blaming
from shapetrace.cli.statuses import DONE, SOME_FAILED
from shapetrace.cli.terminal import print_to, progress, warn
from shapetrace.cli.writing import REPORTS, conclude, require_writable
from shapetrace.errors import UsageError
from shapetrace.gc_pause import collector_paused
from shapetrace.ownership import is_own_file
from shapetrace.report.index.entries import FailedTarget, IndexEntry, entry_of
from shapetrace.report.index.output import require_room_for_index, write_index
from shapetrace.report.index.sidebar import sidebar_items
from shapetrace.report.index.view import IndexView, relative
from shapetrace.report.output import Written
from shapetrace.report.views.report import Report


def index(options: argparse.Namespace) -> int:
    places: list[Path] = options.folders
    if missing := [place for place in places if not place.exists()]:
        raise UsageError(f"{missing[0]}: there is no such folder.")
    traces = find_traces(places)
    if not traces:
        raise UsageError(
            f"There is no trace.json in or below {places[0]}. Write reports with shapetrace run."
        )
    folder = options.output or _default_folder(places)
    if options.sidebar:
        return _print_sidebar(traces, folder, options.base)
    require_writable(folder)
    require_room_for_index(folder)
    entries, unreadable = read_entries(traces, folder, options.lang)
    roots = dict.fromkeys(place.resolve() for place in [*places, folder])
    failures = [*unreadable, *(each for root in roots for each in stored_failures(root))]
    view = IndexView(entries, failures, folder, options.lang, options.title)
    conclude(str(view.facts), write_by_options(view, options), options)
    return SOME_FAILED if unreadable else DONE


def find_traces(places: Iterable[Path]) -> list[Path]:
    """Those that are named, and those in and below the folders, each once."""
    return list(dict.fromkeys(trace.resolve() for place in places for trace in _traces_at(place)))


def _traces_at(place: Path) -> Iterator[Path]:
    if is_own_file(place, ".json") and place.suffix == ".json":
        yield place
    for parent, folders, files in os.walk(place):
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "node_modules")
        if "trace.json" in files and is_own_file(trace := Path(parent, "trace.json"), ".json"):
            yield trace


def _default_folder(places: Sequence[Path]) -> Path:
    """The one folder that holds the reports, or that holds all that was named."""
    if len(places) == 1 and places[0].is_dir() and not (places[0] / "trace.json").exists():
        return places[0]
    parents = {(place.parent if place.name == "trace.json" else place).resolve().parent for place in places}
    return Path(os.path.relpath(parents.pop())) if len(parents) == 1 else REPORTS


def read_entries(
    traces: Iterable[Path], folder: Path, lang: str
) -> tuple[list[IndexEntry], list[FailedTarget]]:
    """A trace that cannot be read gets a warning, and does not stop the others."""
    entries, unreadable = [], []
    with progress() as announce:
        for trace in traces:
            name = relative(trace, folder)
            announce(f"Reading {name}")
            try:
                with blaming(str(trace)), collector_paused():
                    entries.append(entry_of(Report(api.load(trace).run, lang), trace))
            except UsageError as error:
                warn([str(error)])
                unreadable.append(FailedTarget(name, "unreadable"))
    return entries, unreadable


def write_by_options(view: IndexView, options: argparse.Namespace) -> Written:
    written = write_index(view, options.wikilinks, options.mermaid_blocks)
    if "md" in options.formats and (bare := [model.name for model in view.reports if not model.note]):
        written.warnings.append(view.say("index.no_notes", names=view.say.some(bare, 6)))
    return written


def _print_sidebar(traces: Iterable[Path], folder: Path, base: str) -> int:
    items = sidebar_items({trace: title_of(api.load(trace).run) for trace in traces}, folder, base)
    if not any("items" in item for item in items):
        raise UsageError("These reports have no notes for a sidebar to list. Write them with --format md.")
    print_to(sys.stdout, msgspec.json.format(msgspec.json.encode(items)).decode())
    return DONE
