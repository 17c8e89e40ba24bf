"""How many of the ops that real models run have a formula, and whether each gives the recorded result.

python -m benchmarks.op_coverage [PATH/TO/Time-Series-Library]

Tensors are recorded whole here, and each result is recomputed at its first and last cell and 14 others.
"""

import contextlib
import io
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import yaml

import shapetrace
from benchmarks.architectures import installed_builders
from benchmarks.axis_truth import library_cases
from benchmarks.library import isolate_library, library_parser
from benchmarks.measuring import table
from shapetrace.capture.tensors import samples
from shapetrace.ops import BoundOp, EntryFault
from shapetrace.ops.evaluation import evaluate_result, recorded_values
from shapetrace.ops.formulas import Formula
from shapetrace.ops.roles import axis_roles
from shapetrace.records.schema import Op, Run, Tensor
from shapetrace.targets import prepare

CELLS = 16
OUTCOMES = ("agrees", "not computed", "disagrees", "no formula")
TOLERANCE = {"float16": 2e-2, "bfloat16": 5e-2}


def whole_values() -> contextlib.AbstractContextManager:
    return mock.patch.multiple(samples, WHOLE_ELEMENTS=1 << 25, BUDGET_BYTES=1 << 32)


def outcome_of(run: Run, formula: Formula | None, result: Tensor) -> str:
    if formula is None:
        return "no formula"
    axis_roles(formula)  # it must cope with every formula
    if 0 in result.shape:
        return "agrees"
    if not result.is_whole:
        return "not computed"
    generator = np.random.default_rng(result.id)
    cells = tuple(np.r_[0, size - 1, generator.integers(size, size=CELLS - 2)] for size in result.shape)
    values, known = evaluate_result(formula, recorded_values(run), cells)
    if not known.any():
        return "not computed"
    expected = result.values.array()
    tolerance = TOLERANCE.get(result.dtype, 1e-4) if expected.dtype.kind in "fc" else 0
    # Rounding goes with the size of what was added up, of which the result's largest cell gives an idea.
    scale = max(np.abs(expected[np.isfinite(expected) & (np.abs(expected) < 1e8)]).max(initial=0), 1e-1)
    agree = np.isclose(values, expected[cells], tolerance, tolerance * scale, equal_nan=True)
    return "agrees" if (agree | ~known).all() else "disagrees"


def outcome(run: Run, op: Op) -> str:
    """The worst among its results."""
    bound = BoundOp(run, op)
    each = [outcome_of(run, bound.formula(n), run.tensors[id]) for n, id in enumerate(op.outputs)]
    return max(each, key=OUTCOMES.index)


def tally(run: Run) -> Counter[tuple[str, str]]:
    """By outcome and name, the ops that return a tensor."""
    return Counter((outcome(run, op), op.name) for op in run.ops if op.outputs)


def architecture_runs(only: list[str] | None) -> Iterator[Run]:
    for name, build in installed_builders().items():
        if not only or name in only:
            torch.manual_seed(0)
            model, inputs = build()
            yield shapetrace.trace(model, (), inputs).run


def forecaster_runs(library: Path, only: list[str] | None, train: bool) -> Iterator[Run]:
    for case in library_cases(library):
        if only and case.name not in only:
            continue
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            config = Path(folder, "sizes.yaml")
            config.write_text(yaml.safe_dump(case.sizes[0]))
            try:
                run = prepare(case.target, config=config, train=train).trace().run
            except shapetrace.UsageError:  # it needs a package or a download
                continue
        yield run


def main() -> int:
    parser = library_parser(__doc__)
    parser.add_argument("--train", action="store_true", help="run the forecasters in train mode")
    options = parser.parse_args()
    isolate_library()
    warnings.simplefilter("error", EntryFault)

    groups = {"Architectures": architecture_runs(options.only)}
    if options.library:
        groups["Forecasters"] = forecaster_runs(options.library, options.only, options.train)
    rows, everything = [], Counter()
    with whole_values():
        for title, runs in groups.items():
            tallies = list(map(tally, runs))
            counts = sum(tallies, Counter())
            totals = [sum(n for (kind, _), n in counts.items() if kind == each) for each in OUTCOMES]
            share = 100 * sum(totals[:-1]) / max(counts.total(), 1)
            rows.append([title, len(tallies), counts.total(), f"{share:.2f}%", *totals])
            everything += counts
    print(table(["", "models", "ops", "with a formula", *OUTCOMES], rows))
    for each in OUTCOMES[1:]:
        print(f"{each}:", ", ".join(f"{name} ×{n}" for (kind, name), n in everything.items() if kind == each))
    return int(any(kind == "disagrees" for kind, _ in everything))


if __name__ == "__main__":
    sys.exit(main())
