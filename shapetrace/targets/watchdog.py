"""Ending a search for sizes that takes too long, or too much memory, outside torch: in Python or NumPy."""

import ctypes
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from shapetrace.errors import UsageError

MOST_SECONDS = 60
_SECONDS_BETWEEN_LOOKS = 0.05


class SearchTooCostly(UsageError):
    """The trials for toy sizes cannot be afforded."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"--toy gave up: {cause}. Choose sizes with --set, and leave out --toy.")


class _Interrupt(BaseException):
    """Raised in the watched thread, wherever it is."""


class Watchdog:
    """Limits the time since it was made, and the growth of the process. `Trials` has one for each search."""

    def __init__(self, most_bytes: int) -> None:
        self._deadline = time.monotonic() + MOST_SECONDS
        self._most_bytes, self._peak_before = most_bytes, _peak_memory()

    def _excess(self) -> str | None:
        if time.monotonic() > self._deadline:
            return f"its trials took more than {MOST_SECONDS} seconds"
        if _peak_memory() - self._peak_before > self._most_bytes:
            return f"a trial took more than {self._most_bytes / 2**30:g} GB of memory"
        return None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Past a limit, the block is stopped at its next line of Python, with SearchTooCostly."""
        watched, ended, causes = threading.get_ident(), threading.Event(), []

        def watch() -> None:
            while not ended.wait(_SECONDS_BETWEEN_LOOKS):
                if cause := self._excess():
                    causes.append(cause)
                    # Unlike a signal, this reaches any thread, and works on Windows.
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(watched), ctypes.py_object(_Interrupt)
                    )
                    return

        thread = threading.Thread(target=watch, daemon=True)
        try:
            thread.start()
            try:
                yield
            finally:
                ended.set()
                thread.join()
        except _Interrupt:
            pass
        if causes:
            raise SearchTooCostly(causes[0])


def _peak_memory() -> int:
    """In bytes. The standard library cannot tell on Windows."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
