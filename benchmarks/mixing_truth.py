"""Checks the verdicts for `B` and `enc_in` on Time-Series-Library's forecasters against brute force.

The brute force shares no code with the experiments. It runs a fresh copy of the model in plain torch for
every position, size of change and repeat, and compares bits.
"""

import copy
import random
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.library import in_both_modes, isolate_library, library_parser
from benchmarks.measuring import table
from shapetrace import UsageError
from shapetrace.targets import prepare

AXES = {"B": 0, "enc_in": 2}
SIZES = (0.1, 1, 5, 30, 100)
REPEATS = 3


def output_of(model: torch.nn.Module, args: list[Any]) -> torch.Tensor:
    model, args = copy.deepcopy((model, args))
    random.seed(0)
    np.random.seed(0)
    torch.manual_seed(0)
    with torch.no_grad():
        result = model(*args)
    return result[0] if isinstance(result, tuple) else result


def brute_force(model: torch.nn.Module, args: list[Any], axis: int) -> str:
    """The verdict for an axis of the first input, which the output has at the same place."""
    generator, first = torch.Generator().manual_seed(1), args[0]
    unchanged, verdict = output_of(model, args), "separate"
    for size in SIZES * REPEATS:
        for position in reversed(range(first.shape[axis])):
            changed = first.clone()
            part = changed.select(axis, position)
            part += size * first.std() * torch.randn(part.shape, generator=generator)
            output = output_of(model, [changed, *args[1:]])
            if output.isfinite().all():
                moved = (output != unchanged).movedim(axis, 0).flatten(1).any(1)
                if moved[:position].any():
                    return "mixed"
                verdict = "causal" if moved[position + 1 :].any() else verdict
    return verdict


def expected_verdict(model: torch.nn.Module, args: list[Any], axis: int) -> str:
    """Unknown if it holds only at the starting weights."""
    verdict, other = brute_force(model, args, axis), copy.deepcopy(model)
    for weight in other.parameters():
        weight.data += 0.1 * torch.rand(weight.shape)
    return verdict if verdict in ("mixed", brute_force(other, args, axis)) else "unknown"


def comparisons(file: Path, train: bool) -> Iterator[list[Any]]:
    prepared = prepare(f"{file}:Model", toy=True, train=train)
    start = time.process_time()
    trace = prepared.trace(probe=True)
    seconds = time.process_time() - start
    if trace.error:
        raise UsageError(trace.error.message)
    args = [*prepared.args, *prepared.kwargs.values()]
    for name, axis in AXES.items():
        found, truth = (
            trace.mixing(next(iter(trace.inputs)), axis),
            expected_verdict(prepared.model, args, axis),
        )
        outcome = "agrees" if found.verdict == truth else "wrongly proven" if found.proven else "differs"
        evidence = "proven" if found.proven else f"{found.trials} trials"
        place = f"{Path(found.file).name}:{found.line} {found.expression}"[:70] if found.file else ""
        mode = "train" if train else "eval"
        yield [file.stem, mode, name, truth, found.verdict, evidence, outcome, f"{seconds:.2f}", place]


def main() -> int:
    options = library_parser(__doc__, is_needed=True).parse_args()
    isolate_library()
    rows, left_out = in_both_modes(options, comparisons)
    heads = ["model", "mode", "axis", "brute force", "verdict", "evidence", "", "CPU s", "first meeting"]
    print(table(heads, rows))
    outcomes = Counter(row[6] for row in rows)
    print(", ".join(f"{outcome}: {count}" for outcome, count in outcomes.items()))
    print(left_out)
    return int(set(outcomes) != {"agrees"})


if __name__ == "__main__":
    sys.exit(main())
