"""Tells which cells of a tensor an experiment changed, and which differ by rounding alone.

Data that has no influence can still change a result's last bits: it may set the size of a matrix product, be
the maximum that a softmax subtracts, or pass through the same FFT.
"""

from typing import NamedTuple

import numpy as np

from shapetrace.records.schema import Run

MASKED = 1e8  # from here on, a number in a tensor of scores stands for minus infinity
_EPSILONS = {"bfloat16": 2.0**-7, "float16": 2.0**-10, "float32": 2.0**-23, "complex64": 2.0**-23}
_DOUBLE_EPSILON = 2.0**-52
_MOST_TOLERANCE = 0.1
_LAST_PLACES = 16
_NOISE_MARGIN = 16
_SAMPLED_CELLS = 1001


class Difference(NamedTuple):
    """Two boolean arrays of the tensor's shape."""

    at_all: np.ndarray
    beyond_rounding: np.ndarray


class Tolerance(NamedTuple):
    """How far rounding may move a cell: one share of its tensor's spread, plus one of its magnitude.

    The two are apart so that a leak still shows in a forecast of 1000 ± 1.
    """

    of_spread: float
    of_magnitude: float
    measured: float = 0.0  # the least that is allowed, where the model is known to amplify rounding


def tolerance_for(run: Run, size: float) -> Tolerance:
    """About half the digits of the run's coarsest type. A large change brings larger terms to round."""
    dtypes = {tensor.dtype for tensor in run.tensors if tensor.op is not None}
    epsilon = max((_EPSILONS.get(dtype, _DOUBLE_EPSILON) for dtype in dtypes), default=_DOUBLE_EPSILON)
    share = epsilon**0.5 / 4
    return Tolerance(min(share * max(size, 1.0), _MOST_TOLERANCE), min(_LAST_PLACES * epsilon, share))


def difference(before: np.ndarray, after: np.ndarray, tolerance: Tolerance) -> Difference:
    differs = np.asarray(before != after)
    if before.dtype.kind not in "fc" or not differs.any():
        return Difference(differs, differs)
    differs &= ~(np.isnan(before) & np.isnan(after))
    wide = np.result_type(before, np.float32)
    old, new = before[differs].astype(wide), after[differs].astype(wide)
    # Rounding is relative to the terms that were summed, and a cell near zero may have had large ones.
    usual = before.flat[:: before.size // _SAMPLED_CELLS + 1].astype(wide)
    usual = usual[np.abs(usual) < MASKED]
    beyond = np.zeros_like(differs)
    with np.errstate(all="ignore"):
        middle = _median(usual)
        moved = np.concatenate([old, new])
        moved = moved[np.isfinite(moved)]
        spread = max(np.abs(moved - middle).max(initial=0), _median(np.abs(usual - middle)))
        allowed = tolerance.of_spread * spread + tolerance.of_magnitude * abs(middle)
        allowed = max(allowed, min(tolerance.measured, _MOST_TOLERANCE * spread))
        beyond[differs] = ~(np.abs(new - old) <= allowed)
    return Difference(differs, beyond)


def noise_between(unchanged: np.ndarray | None, jittered: np.ndarray | None) -> float:
    """What rounding may do to an output, going by a run in which every sum was rounded otherwise."""
    if unchanged is None or jittered is None or unchanged.shape != jittered.shape:
        return 0.0
    with np.errstate(all="ignore"):
        gaps = np.abs(jittered - unchanged) if unchanged.dtype.kind in "fc" else np.zeros(1)
    return _NOISE_MARGIN * float(gaps[np.isfinite(gaps)].max(initial=0))


def _median(numbers: np.ndarray) -> float:
    return np.sort(numbers)[len(numbers) // 2] if len(numbers) else 0.0


def positions_along(cells: np.ndarray, axis: int) -> np.ndarray:
    """Per position of the axis, whether it has any of the cells."""
    return np.asarray(cells.any(tuple(other for other in range(cells.ndim) if other != axis)))
