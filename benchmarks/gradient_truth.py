"""Checks gradients and statuses on Time-Series-Library's forecasters against plain autograd.

The statuses' oracle converts a copy of each model to float64 and shifts its weights. A parameter is *missed*
if only the oracle calls it `zero`, and *wrong* if the two differ in any other way.
"""

import math
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from oracles import gradient_statuses as oracle

import shapetrace
from benchmarks.library import in_both_modes, isolate_library, library_parser
from benchmarks.measuring import table
from shapetrace.targets import prepare

# Known cases: the settings, and how many parameters are `zero` in training, of how many.
KNOWN = {
    # Query and key biases cancel in a softmax, and `my_Layernorm`'s in its mean. No series is padded.
    "Autoformer": ({"seq_len": 12, "label_len": 8, "pred_len": 4, "e_layers": 2}, (10, 49)),
    "PatchTST": ({"e_layers": 2}, (3, 37)),  # key biases, and a bias before batch norm
    "TiDE": ({"e_layers": 2}, (39, 42)),  # its temporal decoder ends in a layer norm over one element
}


def is_equal(found: Any, expected: Any) -> bool:
    if expected is None:
        return found.norm is None
    is_same_norm = math.isclose(found.norm, expected.norm().item(), rel_tol=1e-5, abs_tol=1e-18)
    return is_same_norm and (found.values is None or np.array_equal(found.values, expected.numpy()))


def comparison(file: Path, train: bool, settings: dict[str, int] | None = None) -> list[Any]:
    prepared = prepare(f"{file}:Model", toy=True, settings=settings, train=train)
    model, args = prepared.model, (*prepared.args, *prepared.kwargs.values())
    oracle.seed(0)
    start = time.process_time()
    found = shapetrace.trace(model, args, backward=oracle.loss).gradients
    seconds = time.process_time() - start
    gradients = oracle.plain_gradients(model, args)
    truth = oracle.statuses(model, args, gradients)
    unequal = [path for path in gradients if not is_equal(found[path], gradients[path])]
    differing = [path for path in truth if found[path].status != truth[path]]
    missed = [path for path in differing if (found[path].status, truth[path]) == ("trained", "zero")]
    counts = [sum(each.status == status for each in found.values()) for status in ("zero", "unreached")]
    faults = len(unequal), len(differing) - len(missed), len(missed)
    examples = ", ".join([*unequal, *differing][:2])
    return [file.stem, "train" if train else "eval", len(found), *counts, *faults, f"{seconds:.2f}", examples]


def main() -> int:
    options = library_parser(__doc__, is_needed=True).parse_args()
    isolate_library()
    # Plain torch cannot train some of the models.
    rows, left_out = in_both_modes(options, lambda file, train: [comparison(file, train)], Exception)
    heads = ["model", "mode", "parameters", "zero", "unreached", "unequal", "wrong", "missed", "CPU s", ""]
    print(table(heads, rows))
    totals = {head: sum(row[column] for row in rows) for column, head in enumerate(heads[2:8], 2)}
    print(f"{len(rows)} runs.", ", ".join(f"{head}: {total}" for head, total in totals.items()))
    print(left_out)
    is_as_known = True
    for name, (settings, expected) in KNOWN.items():
        if not options.only or name in options.only:
            row = comparison(options.library / "models" / f"{name}.py", True, settings)
            is_as_known &= (row[3], row[2]) == expected and not any(row[5:8])
            print(f"{name}: {row[3]} of {row[2]} are zero, known {expected}; faults: {sum(row[5:8])}")
    return int(not is_as_known or any(totals[head] for head in ("unequal", "wrong", "missed")))


if __name__ == "__main__":
    sys.exit(main())
