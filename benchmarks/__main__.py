"""Times shapetrace and its peers, and prints the figures as Markdown."""

import argparse
import os
import platform
import sys
from importlib import metadata
from pathlib import Path

from benchmarks import clicks, large, overhead, scaling, startup
from benchmarks.measuring import CLOCKS, MeasurementError

SECTIONS = {
    "overhead": ("Against the peers", lambda options: overhead.measure(options.workload, options.clock)),
    "startup": ("Start-up", lambda options: startup.measure(options.library)),
    "scaling": ("Long runs", lambda options: scaling.measure(options.clock)),
    "llama": ("A model too large to load", lambda options: large.measure_llama(options.clock)),
    "clicks": ("In the browser", lambda options: clicks.measure(options.report, options.clock)),
    "memory": ("Peak memory", lambda options: large.measure_memory()),
}


def _machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    processor = next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "")
    installed = {package.name: package.version for package in metadata.distributions()}
    packages = ("torch", "transformers", "torchview", "torchvista", "torchlens")
    versions = ", ".join(f"{name} {installed[name]}" for name in packages if name in installed)
    hardware = f"{processor or platform.machine()}, {os.cpu_count()} cores"
    return f"{hardware}, one thread. Python {platform.python_version()}, {versions}."


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"{', '.join(SECTIONS)} (default: all)"
    )
    parser.add_argument("--workload", default="", help="in overhead, only workloads whose name contains this")
    parser.add_argument(
        "--report", type=Path, nargs="*", default=[], help="in clicks, index.html files to try"
    )
    parser.add_argument(
        "--library", type=Path, help="in startup, a checkout of Time-Series-Library to run too"
    )
    parser.add_argument("--clock", choices=CLOCKS, default="wall", help="cpu is steadier on a busy machine")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in SECTIONS]:
        parser.error(f"unknown section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    if sys.platform != "linux":
        parser.error("the benchmarks read /proc, and so need Linux")
    print(_machine())
    status = 0
    for name in options.sections or SECTIONS:
        title, measure = SECTIONS[name]
        try:
            text = measure(options)
        except MeasurementError as error:
            text, status = f"Not measured: {error}", 1
        print(f"\n## {title}\n\n{text}", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main())
