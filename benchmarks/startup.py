"""The command line's time against that of importing torch."""

import re
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measuring import ENVIRONMENT, MeasurementError, against, seconds, table

RUNS = 7
BASELINE = ["-c", "import torch"]
LIMITS = {"run dlinear --toy": 1.5, "--help": 0.2, "list": 0.2}
LONE_LIMIT, LIBRARY_LIMIT, LIBRARY_RUNS = 2, 20, 3


def _time(arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        run = partial(subprocess.run, command, cwd=folder, env=ENVIRONMENT, capture_output=True, check=True)
        return seconds(run)


def _toy_run(*files: str) -> list[str]:
    return ["-m", "shapetrace", "run", *files, "--toy"]


def _files_that_run(library: Path) -> list[str]:
    """The others need packages or weights that are not here."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *_toy_run(str(library.resolve() / "models"))]
        done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    return sorted(re.findall(r"^\[\d+/\d+\] (.+): done", done.stderr, re.MULTILINE))


def _row(name: str, pairs: list[tuple[float, float]], limit: float) -> list[str]:
    """Each pair has the time of importing torch, and that of the command just after it."""
    baseline, time = map(statistics.median, zip(*pairs))
    return [name, f"{time:.2f}", against(time / baseline, limit), f"≤ {limit}"]


def _library_rows(library: Path) -> list[list[str]]:
    if not (files := _files_that_run(library)):
        raise MeasurementError(f"no model in {library / 'models'} runs")
    alone = [(_time(BASELINE), _time(_toy_run(file))) for file in files]
    together = [(_time(BASELINE), _time(_toy_run(*files))) for _ in range(LIBRARY_RUNS)]
    return [
        _row(f"`run FILE --toy`, the median of {len(files)} forecasters", alone, LONE_LIMIT),
        _row(f"All {len(files)} in one `run`, with their index", together, LIBRARY_LIMIT),
    ]


def measure(library: Path | None = None) -> str:
    commands = [BASELINE, *(["-m", "shapetrace", *words.split()] for words in LIMITS)]
    baselines, *columns = zip(*[[_time(command) for command in commands] for _ in range(1 + RUNS)][1:])
    rows = [['`python -c "import torch"`', f"{statistics.median(baselines):.2f}", "1", ""]]
    for (words, limit), times in zip(LIMITS.items(), columns):
        rows.append(_row(f"`shapetrace {words}`", list(zip(baselines, times)), limit))
    rows += _library_rows(library) if library else []
    return table(["Command", "seconds", "÷ import torch", "target"], rows)
