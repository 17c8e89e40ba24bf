"""What the commands print: results on standard output, warnings and progress on standard error."""

import io
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

_QUIET_SECONDS = 5


def print_to(stream: TextIO, text: str) -> None:
    """Print UTF-8 into a file or pipe, whatever the code page, and to a terminal what it can show.

    The stream's own encoding stays as it is, because a watched script prints to it too.
    """
    if isinstance(stream, io.TextIOWrapper):
        stream.flush()
        encoding = stream.encoding if stream.isatty() else "utf-8"
        stream.buffer.write(f"{text}\n".encode(encoding, errors="backslashreplace"))
    else:
        print(text, file=stream)
    stream.flush()


def warn(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_to(sys.stderr, f"shapetrace: warning: {warning}")


@contextmanager
def progress() -> Iterator[Callable[[str], object]]:
    """Yields a function that announces a stage of the work, beside a spinner that only a terminal shows."""
    if not sys.stderr.isatty():
        yield lambda stage: None
        return
    from rich.console import Console
    from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

    console = Console(file=sys.stderr)
    spinner = SpinnerColumn("dots" if console.encoding.startswith("utf") else "line")
    columns = (spinner, TextColumn("{task.description}", markup=False), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty()) as display:
        task = display.add_task("")
        yield lambda stage: display.update(task, description=stage, refresh=True)


def trial_announcer(announce: Callable[[str], object]) -> Callable[[str], None]:
    """Numbers the trials for the spinner. A log gets a line for each, once the search has become slow."""
    starts: list[float] = []

    def on_trial(sizes: str) -> None:
        starts.append(time.monotonic())
        stage = f"Trial {len(starts)}" + (f": {sizes}" if sizes else "")
        announce(stage)
        if not sys.stderr.isatty() and starts[-1] - starts[0] >= _QUIET_SECONDS:
            print_to(sys.stderr, f"shapetrace: {stage}")

    return on_trial
