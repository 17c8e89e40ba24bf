"""Starts the command that the arguments name. Each imports what it needs, and only two load torch."""

from __future__ import annotations

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

from shapetrace.cli import saved_traces
from shapetrace.cli.parser import make_parser
from shapetrace.cli.run import run
from shapetrace.cli.statuses import BAD_INPUT, DONE, INTERRUPTED
from shapetrace.cli.terminal import print_to
from shapetrace.cli.watch import watch
from shapetrace.errors import Incomplete, UsageError


def main(argv: Sequence[str] | None = None) -> int:
    try:
        words = list(sys.argv[1:] if argv is None else argv)
        options = make_parser().parse_args(words, argparse.Namespace(owns_process=argv is None))
        if options.owns_process and options.command != "watch":  # a watched script runs as it would alone
            _collect_garbage_rarely()
        return _COMMANDS[options.command](options)
    except Incomplete as error:
        command = _as_typed(["shapetrace", *words, *error.options])
        print_to(sys.stderr, f"shapetrace: {error.problem} Fill in the capitals and run: {command}")
        return BAD_INPUT
    except UsageError as error:
        print_to(sys.stderr, f"shapetrace: {error}")
        return BAD_INPUT
    except KeyboardInterrupt:
        print_to(sys.stderr, "shapetrace: interrupted")
        return INTERRUPTED
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return DONE


def _as_typed(words: list[str]) -> str:
    import shlex
    import subprocess

    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _collect_garbage_rarely() -> None:
    """Importing torch makes many lasting objects, and scanning them takes as long as a small report."""
    gc.set_threshold(500_000)  # more than a small run makes, with all its imports
    atexit.register(gc.freeze)


def _index(options: argparse.Namespace) -> int:
    from shapetrace.cli.index import index

    return index(options)


def _list(options: argparse.Namespace) -> int:
    from shapetrace.targets.builtin.catalogue import describe_targets

    print_to(sys.stdout, describe_targets())
    return DONE


_COMMANDS = {
    "run": run,
    "watch": watch,
    "render": saved_traces.render,
    "show": saved_traces.show,
    "diff": saved_traces.diff,
    "annotate": saved_traces.annotate,
    "index": _index,
    "list": _list,
}
