"""`shapetrace watch`: runs a script and writes the report of one call in it."""

from __future__ import annotations

import argparse
from contextlib import chdir, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from shapetrace.cli.statuses import MODEL_RAISED
from shapetrace.cli.writing import check_output_options, conclude_report, write_report

if TYPE_CHECKING:
    from shapetrace.result import Trace


def watch(options: argparse.Namespace) -> int:
    from shapetrace.cli.default_folders import watch_origin
    from shapetrace.targets.settings import split_assignments
    from shapetrace.targets.specs import parse_spec

    inputs = {
        name: parse_spec(name, text) for name, text in split_assignments("--input", options.input).items()
    }
    check_output_options(options)
    from shapetrace.targets.watch.script import Watch
    from shapetrace.targets.watch.starting import restoring_process

    home, failures = Path.cwd(), []

    def on_trace(trace: Trace) -> None:
        failures.append(trace.error)
        origin = watch_origin(trace.run)
        with chdir(home):  # the script may have moved
            conclude_report(*write_report(trace, options, origin), options)

    watcher = Watch(
        options.class_name,
        on_trace,
        inputs,
        options.call,
        options.keep_going,
        options.values,
        options.max_ops,
        options.backward,
    )
    with nullcontext() if options.owns_process else restoring_process():
        status = watcher.run(options.script[options.script[:1] == ["--"] :])
    return MODEL_RAISED if any(failures) else status
