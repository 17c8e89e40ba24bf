"""What all benchmarks share: fresh single-threaded processes, clocks, Chromium, and Markdown tables."""

import ctypes
import gc
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ENVIRONMENT = os.environ | {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONPATH": str(ROOT),
}
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


class MeasurementError(Exception):
    """A figure could not be taken: a tool is missing, or the measuring process failed."""


Worker = Callable[..., Any]
"""Calls a module-level function with some arguments, in another process. JSON goes in and comes back."""


@contextmanager
def worker(**variables: str) -> Iterator[Worker]:
    """A new process, in an empty folder, with some more environment variables."""
    command, pipes = [sys.executable, "-m", "benchmarks.measuring"], subprocess.PIPE
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(
            command, cwd=folder, env=ENVIRONMENT | variables, stdin=pipes, stdout=pipes, stderr=log, text=True
        ) as process,
    ):

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            print(
                json.dumps([function.__module__, function.__name__, arguments]),
                file=process.stdin,
                flush=True,
            )
            if process.stdout and (answer := process.stdout.readline()):
                return json.loads(answer)
            log.seek(0)
            raise MeasurementError(log.read().strip().rpartition("\n")[2])

        yield call


def in_own_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with worker() as call:
        return call(function, *arguments)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # what the timed code prints is no answer
    for request in sys.stdin:
        module, name, given = json.loads(request)
        print(json.dumps(getattr(importlib.import_module(module), name)(*given)), file=answers, flush=True)


def seconds(action: Callable[[], object], clock: str = "wall") -> float:
    """One call, which pays for no earlier garbage and not for freeing its own result."""
    gc.collect()
    start = CLOCKS[clock]()
    result = action()
    elapsed = CLOCKS[clock]() - start
    del result
    return elapsed


@contextmanager
def chromium_page() -> Iterator[Any]:
    """A page in a window of 1280 px."""
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (executable and importlib.util.find_spec("playwright")):
        raise MeasurementError("it needs Chromium and Playwright.")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable, args=_QUIET).new_page()


def resident_bytes(peak: bool = False) -> int:
    """Linux only. The peak counts from the start of the process, or from `reset_peak`."""
    fields = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(fields["VmHWM" if peak else "VmRSS"].split()[0]) * 1024


def reset_peak() -> None:
    ctypes.CDLL(None).malloc_trim(0)  # or memory freed earlier is reused without being counted
    Path("/proc/self/clear_refs").write_text("5")


def against(value: float, limit: float, digits: int = 2) -> str:
    """A figure, marked if it is above its target."""
    return f"{value:.{digits}f}" + ("" if value <= limit else " (misses)")


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


if __name__ == "__main__":
    _serve()
