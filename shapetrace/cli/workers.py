"""Runs tasks each in a process of its own, so that none can change, crash or stall another."""

import faulthandler
import multiprocessing
import os
import pickle
import re
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from shapetrace.targets.messages import is_users_file

_KEPT_BYTES = 8_000  # of what a task prints
_SECONDS_BETWEEN_LOOKS = 0.5
_SECONDS_BETWEEN_REMINDERS = 10
_FRAME = re.compile(r'File "(.+)", line (\d+)')


class Task(NamedTuple):
    """Work for one process. Tasks with the same `turn` run one after another, in their order."""

    name: str
    turn: Hashable
    work: Callable[[], Any]


class Ending(NamedTuple):
    """How a task's process ended. If `result` is None, it ended before the task returned."""

    task: Task
    result: Any
    printed: str
    is_late: bool
    status: str  # `SIGSEGV`, or `exit status 3`
    place: str  # the line of the user's code at which it crashed or ran out of time, if that is known


class _Worker:
    """The process of one task, and the folder through which it hands back its result and its output."""

    def __init__(self, task: Task, context: Any, seconds: int) -> None:
        self.task, self._seconds = task, seconds
        self._scratch = TemporaryDirectory(prefix="shapetrace-", ignore_cleanup_errors=True)
        self._folder = Path(self._scratch.name)
        for name in ("printed", "stack"):
            (self._folder / name).touch()
        self.process = context.Process(target=_work, args=(task.work, self._folder, seconds))
        self._start = time.monotonic()
        self.process.start()

    def look(self) -> None:
        if time.monotonic() - self._start > self._seconds + _SECONDS_BETWEEN_REMINDERS:
            self.process.kill()  # it should have stopped itself
        if (self._folder / "printed").stat().st_size > 1000 * _KEPT_BYTES:
            os.truncate(self._folder / "printed", 0)

    def ending(self) -> Ending:
        result, code = self._folder / "result", self.process.exitcode
        frames = _FRAME.findall((self._folder / "stack").read_text("utf-8", "replace"))
        places = (f"{Path(file).name}:{line}" for file, line in frames if is_users_file(file))
        status = f"exit status {code}"
        with suppress(ValueError):
            status = signal.Signals(-code).name
        return Ending(
            self.task,
            pickle.loads(result.read_bytes()) if result.exists() else None,
            (self._folder / "printed").read_bytes()[-_KEPT_BYTES:].decode(errors="replace"),
            time.monotonic() - self._start >= self._seconds,
            status,
            next(places, ""),
        )

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self._scratch.cleanup()


def _work(work: Callable[[], Any], folder: Path, seconds: int) -> None:
    """All that a worker's process does. It keeps its own time, and so ends even if its parent is killed."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # it was forked with Ctrl-C deferred
    with (folder / "printed").open("a") as printed, (folder / "stack").open("w") as stack:
        for stream in (1, 2):
            os.dup2(printed.fileno(), stream)
        sys.stdout = sys.stderr = open(2, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
        faulthandler.enable(stack)
        faulthandler.dump_traceback_later(min(seconds, threading.TIMEOUT_MAX // 2), exit=True, file=stack)
        status = 1
        try:
            (folder / "draft").write_bytes(pickle.dumps(work()))
            (folder / "draft").replace(folder / "result")
            status = 0
        except BaseException:
            traceback.print_exc()
        finally:
            with suppress(OSError, ValueError):
                sys.stdout.flush()
            os._exit(status)  # without waiting for threads that the model has left


@contextmanager
def _interrupt_deferred() -> Iterator[None]:
    """Ctrl-C just after a process has started would leave it running, unknown to its parent."""
    arrived: list[int] = []
    handler = signal.signal(signal.SIGINT, lambda number, _: arrived.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if arrived:
            signal.raise_signal(signal.SIGINT)


def run_apart(
    tasks: Sequence[Task], jobs: int, seconds: int, may_fork: bool, remind: Callable[[list[str]], None]
) -> Iterator[Ending]:
    """Yields each task as it ends. While none does, `remind` is told now and then which are running.

    A fork starts with all that this process has imported. Otherwise each task starts Python anew.
    """
    context = multiprocessing.get_context("fork" if may_fork else "spawn")
    waiting, last_word = list(tasks), time.monotonic()
    running: dict[Hashable, _Worker] = {}
    try:
        while waiting or running:
            while len(running) < jobs and (task := next((t for t in waiting if t.turn not in running), None)):
                waiting.remove(task)
                with _interrupt_deferred():
                    running[task.turn] = _Worker(task, context, seconds)
            wait([worker.process.sentinel for worker in running.values()], _SECONDS_BETWEEN_LOOKS)
            for turn, worker in list(running.items()):
                worker.look()
                if not worker.process.is_alive():
                    yield worker.ending()
                    running.pop(turn).close()
                    last_word = time.monotonic()
            if time.monotonic() - last_word > _SECONDS_BETWEEN_REMINDERS:
                remind([worker.task.name for worker in running.values()])
                last_word = time.monotonic()
    finally:
        for worker in running.values():
            worker.close()
