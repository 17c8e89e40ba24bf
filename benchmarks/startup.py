"""The command line's time against that of importing torch."""

import statistics
import subprocess
import sys
import tempfile
from functools import partial

from benchmarks.measuring import ENVIRONMENT, against, seconds, table

RUNS = 7
BASELINE = ["-c", "import torch"]
LIMITS = {"run dlinear --toy": 1.5, "--help": 0.2, "list": 0.2}


def _time(arguments: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        run = partial(subprocess.run, command, cwd=folder, env=ENVIRONMENT, capture_output=True, check=True)
        return seconds(run)


def measure() -> str:
    commands = [BASELINE, *(["-m", "shapetrace", *words.split()] for words in LIMITS)]
    rounds = [[_time(command) for command in commands] for _ in range(1 + RUNS)][1:]
    baseline, *times = (statistics.median(column) for column in zip(*rounds))
    rows = [
        [f"`shapetrace {words}`", f"{time:.2f}", against(time / baseline, limit), f"≤ {limit}"]
        for (words, limit), time in zip(LIMITS.items(), times)
    ]
    first = ['`python -c "import torch"`', f"{baseline:.2f}", "1", ""]
    return table(["Command", "seconds", "÷ import torch", "target"], [first, *rows])
