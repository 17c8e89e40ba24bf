"""Tells which cells of a tensor an experiment changed, and which differ by rounding alone.

Data that has no influence can still change a result's last bits: it may set the size of a matrix product, be
the maximum that a softmax subtracts, or pass through the same FFT.
"""

from typing import NamedTuple

import numpy as np

from shapetrace.records.schema import Run

_EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "complex64": 2.0**-23}
_DOUBLE_EPSILON = 2.0**-52
_MOST_TOLERANCE = 0.1
_SAMPLED_CELLS = 1001


class Difference(NamedTuple):
    """Two boolean arrays of the tensor's shape."""

    at_all: np.ndarray
    beyond_rounding: np.ndarray


def tolerance_for(run: Run, size: float) -> float:
    """A share of a tensor's magnitude: half the digits of the run's coarsest type, more for a big change."""
    dtypes = {tensor.dtype for tensor in run.tensors if tensor.op is not None}
    epsilon = max((_EPSILONS.get(dtype, _DOUBLE_EPSILON) for dtype in dtypes), default=_DOUBLE_EPSILON)
    return min(epsilon**0.5 / 4 * max(size, 1.0), _MOST_TOLERANCE)


def difference(before: np.ndarray, after: np.ndarray, tolerance: float) -> Difference:
    differs = np.asarray(before != after)
    if before.dtype.kind not in "fc" or not differs.any():
        return Difference(differs, differs)
    differs &= ~(np.isnan(before) & np.isnan(after))
    old, new = before[differs], after[differs]
    # Rounding is relative to the terms that were summed, and a cell near zero may have had large ones.
    usual = np.abs(before.flat[:: before.size // _SAMPLED_CELLS + 1])
    magnitudes = np.maximum(np.abs(old), np.abs(new))
    scale = max(magnitudes[np.isfinite(magnitudes)].max(initial=0), _typical(usual))
    beyond = np.zeros_like(differs)
    with np.errstate(all="ignore"):
        beyond[differs] = ~(np.abs(new - old) <= tolerance * scale)
    return Difference(differs, beyond)


def _typical(magnitudes: np.ndarray) -> float:
    """The median, without the huge numbers that stand for minus infinity in masked scores."""
    ordinary = np.sort(magnitudes[magnitudes < 1e4])
    return float(ordinary[len(ordinary) // 2]) if len(ordinary) else 0.0


def positions_along(cells: np.ndarray, axis: int) -> np.ndarray:
    """Per position of the axis, whether it has any of the cells."""
    return np.asarray(cells.any(tuple(other for other in range(cells.ndim) if other != axis)))
