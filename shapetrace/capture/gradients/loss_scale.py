"""Learns by what a `GradScaler` multiplies the loss, which the gradients alone do not tell."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

_lock = threading.Lock()
_scales: dict[int, list[torch.Tensor]] = {}  # by the id of each thread that is observed


@contextmanager
def noting_scales() -> Iterator[list[torch.Tensor]]:
    """Yields a list that gains the factor of each `GradScaler.scale` that this thread calls in the block."""
    thread = threading.get_ident()
    with _lock:
        if not _scales:
            GradScaler.scale = _noting(GradScaler.scale)  # type: ignore[method-assign]
        outer, _scales[thread] = _scales.get(thread), []
    try:
        yield _scales[thread]
    finally:
        with _lock:
            del _scales[thread]
            if outer is not None:
                _scales[thread] = outer
            elif not _scales:
                GradScaler.scale = GradScaler.scale.__wrapped__  # type: ignore[method-assign, attr-defined]


def _noting(scale: Any) -> Any:
    @functools.wraps(scale)
    def noting_scale(scaler: GradScaler, outputs: Any) -> Any:
        scaled = scale(scaler, outputs)
        if scaler._enabled and scaler._scale is not None:
            with torch._C.DisableTorchFunction():
                _scales.get(threading.get_ident(), []).append(scaler._scale.clone())
        return scaled

    return noting_scale
