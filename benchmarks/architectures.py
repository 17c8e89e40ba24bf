"""Tracing varied real architectures at small sizes: `python -m benchmarks.architectures [NAME...]`.

Each must give its usual output, repeat byte for byte, render, and have no tensor of unexplained origin.
Those from timm are skipped where it is not installed.
"""

import importlib.util
import sys
from functools import partial

import torch
from oracles.architectures import TIMM, TRANSFORMERS, check, from_timm, from_transformers

from benchmarks.measuring import table


def installed_builders() -> dict[str, partial]:
    """By name. Each returns a model and its inputs."""
    builders = {kind: partial(from_transformers, kind) for kind in TRANSFORMERS}
    if importlib.util.find_spec("timm"):
        builders |= {name: partial(from_timm, name) for name in TIMM}
    return builders


def main(wanted: list[str]) -> int:
    builders, rows = installed_builders(), []
    for name in wanted or builders:
        torch.manual_seed(0)
        with torch.no_grad():
            figures, faults = check(*builders[name]())
        rows.append([name, *figures, ", ".join(faults) or "none"])
    print(table(["Architecture", "ops", "calls", "unexplained", "HTML, kB", "faults"], rows))
    return int(any(row[-1] != "none" for row in rows))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
