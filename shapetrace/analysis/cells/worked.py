"""One element of an op's output, recomputed from the recorded operands and written out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from shapetrace.analysis.cells import worked_pointwise, worked_sums
from shapetrace.analysis.cells.follow import follow
from shapetrace.analysis.cells.follow_computed import windows
from shapetrace.analysis.cells.links import Link
from shapetrace.analysis.cells.numerals import Number, noise_floor, numeral
from shapetrace.analysis.cells.operands import UNREADABLE, Operands
from shapetrace.analysis.cells.worked_element import Element, Working
from shapetrace.records.schema import Op, Run

# The error allowed, as a share of the summed magnitudes of the terms. Other dtypes must agree exactly.
TOLERANCE = {
    "float64": 1e-12, "complex128": 1e-12, "float32": 4e-6, "complex64": 4e-6,
    "float16": 2e-3, "bfloat16": 1.6e-2,
}  # fmt: skip
_IN_VIEW = 8  # the element comes from the first rows and columns, which every grid shows

_BY_NAME: dict[str, Callable[[Element], Working]] = {
    name: worker for names, worker in worked_sums.WORKERS.items() for name in names.split()
}


@dataclass(frozen=True)
class Worked:
    index: tuple[int, ...]  # in the op's first output
    formula: str  # "y = x @ W.T + b"
    text: str  # "0.167×(−0.333) + … + 0 = 0.000"
    value: Number  # as recomputed


def work_out(
    run: Run, op: Op, index: Sequence[int] | None = None, *, links: list[Link] | None = None
) -> Worked | None:
    """None unless the needed cells were recorded and the result agrees with the recorded one.

    `links` saves the work of following `op` again, for a caller that already has.
    """
    if not op.outputs or op.opaque:
        return None
    call = Operands(run, op)
    is_pointwise = worked_pointwise.knows(call)
    worker = worked_pointwise.work if is_pointwise else _BY_NAME.get(call.name)
    if worker is None or call.output.values is None or not call.output.values.data:
        return None
    if not is_pointwise and not (links := links or follow(run, op)):
        return None

    results = call.output.values.array()
    try:
        cell = _telling_cell(call, results) if index is None else tuple(index)
        if len(cell) != call.rank or min(cell, default=0) < 0:
            return None
        recorded = results.item(cell)
        working = worker(Element(call, cell, links or []))
    except UNREADABLE:
        return None
    if not _agrees(working, recorded, TOLERANCE.get(call.output.dtype, 0.0)):
        return None
    result = numeral(recorded, noise_floor(working.scale) if working.cancels else 0.0, padded=True)
    return Worked(cell, working.formula, f"{working.text} = {result}", working.value)


def _agrees(working: Working, recorded: Number, tolerance: float) -> bool:
    if working.value == recorded:
        return True
    allowed = tolerance * max(working.scale, abs(working.value))
    return isfinite(allowed) and abs(working.value - recorded) <= allowed


def _telling_cell(call: Operands, results: np.ndarray) -> tuple[int, ...]:
    """In the first batch: a window clear of the padding, or else the first result that is not zero."""
    cell = [0] * call.rank
    if call.name.startswith(("conv", "avg_pool", "max_pool")):
        for window in windows(call):
            clear = max(1, -(-window.padding // window.stride))
            cell[window.axis] = min(clear, results.shape[window.axis] - 1)
    elif call.rank and not 1e-3 < abs(results.item(0)) < np.inf:
        shown = results[(0,) * (call.rank - 2) + (slice(_IN_VIEW),) * min(call.rank, 2)]
        telling = np.isfinite(shown) & (np.abs(shown) > 1e-3)
        cell[-shown.ndim :] = map(int, np.unravel_index(telling.argmax(), shown.shape))
    return tuple(cell)
