"""The functions of expressions on NumPy arrays. Those that are not listed here go by NumPy's own name."""

import math
from collections.abc import Callable
from functools import cache
from statistics import NormalDist
from typing import Any

import numpy as np

from shapetrace.ops.functions import DEFINITIONS, NUMERICS


def _each(function: Callable[[float], float]) -> Callable[[Any], np.ndarray]:
    def or_nan(value: float) -> float:
        try:
            return function(value)
        except (ValueError, OverflowError):
            return math.nan

    return np.vectorize(or_nan, otypes=[float])


def _power(base: Any, exponent: Any) -> np.ndarray:
    return np.power(base, exponent * 1.0 if np.any(np.real(exponent) < 0) else exponent)


def _top(values: np.ndarray, axis: int) -> np.ndarray:
    top = values.real.max(axis, keepdims=True, initial=-np.inf) if values.dtype.kind == "f" else 0
    return np.where(np.isfinite(top), top, np.zeros((1,) * values.ndim))


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    shifted = scores - _top(scores, -1)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Where all scores are masked, torch gives NaN or 0, depending on the op and on its version."""
    weights = np.exp(_log_softmax(scores))
    return np.ma.array(weights, mask=undefined) if (undefined := np.isnan(weights)).any() else weights


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "within": lambda index, size: (index >= 0) & (index < size),
    "integer": lambda value: np.asarray(value).astype(np.int64),
    "power": _power,
    "erf": _each(math.erf),
    "erfc": _each(math.erfc),
    "lgamma": _each(math.lgamma),
    "ndtri": _each(NormalDist().inv_cdf),
    # Their definitions would overflow.
    "softmax": _softmax,
    "log_softmax": _log_softmax,
}


@cache
def function_named(name: str) -> Callable[..., Any] | None:
    """Of an `Apply` or `Along`. None if it has only a definition, or cannot be computed at all."""
    own = _FUNCTIONS.get(name) or NUMERICS.get(name)
    if own or name in DEFINITIONS:
        return own
    function = getattr(np, name, None)
    is_pointwise = isinstance(function, np.ufunc) or name in ("real", "imag", "angle", "round", "sinc", "i0")
    return function if is_pointwise else None


def _logsumexp(terms: np.ndarray, axis: int) -> np.ndarray:
    top = _top(terms * 1.0, axis)
    return np.log(np.exp(terms - top).sum(axis)) + top.squeeze(axis)


REDUCTIONS: dict[str, tuple[Callable[..., Any], float]] = {
    "sum": (np.sum, 0), "prod": (np.prod, 1), "any": (np.any, 0), "all": (np.all, 1),
    "max": (np.max, -np.inf), "min": (np.min, np.inf), "logsumexp": (_logsumexp, -np.inf),
    "argmax": (np.argmax, -np.inf), "argmin": (np.argmin, np.inf),
}  # fmt: skip
"""Each with the value that stands in for a term that is left out."""
