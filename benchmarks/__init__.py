"""Measurements of shapetrace and its peers. Run `python -m benchmarks --help` in the repository root."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))  # for `oracles`
