"""Tells `ProgramPasses` when a backward pass starts, and by what a `GradScaler` has multiplied its loss.

Hooks cannot tell either, so two of torch's functions are wrapped while any thread is observed.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from shapetrace.capture.gradients.engine import is_in_backward

_SCALE = "shapetrace.scale"  # a key in the metadata of the node that scales a loss


class _Listener:
    """One observed thread's callback, and whether that thread has used a scaler."""

    def __init__(self, on_start: Callable[[float | None], None]) -> None:
        self.on_start, self.has_scaled = on_start, False


_lock = threading.Lock()
_listeners: dict[int, _Listener] = {}  # by thread


@contextmanager
def announcing_passes(on_start: Callable[[float | None], None]) -> Iterator[None]:
    """`on_start` gets the scale of each pass of this thread: None if it has none, and NaN if unknown."""
    thread, autograd, scaler = threading.get_ident(), vars(torch.autograd), GradScaler
    with _lock:
        if not _listeners:
            scaler.scale = _marking(scaler.scale)  # type: ignore[method-assign]
            autograd["_engine_run_backward"] = _announcing(autograd["_engine_run_backward"])
        outer, _listeners[thread] = _listeners.get(thread), _Listener(on_start)
    try:
        yield
    finally:
        with _lock:
            del _listeners[thread]
            if outer is not None:
                _listeners[thread] = outer
            elif not _listeners:
                scaler.scale = scaler.scale.__wrapped__  # type: ignore[method-assign, attr-defined]
                autograd["_engine_run_backward"] = autograd["_engine_run_backward"].__wrapped__


def _marking(scale: Any) -> Any:
    @functools.wraps(scale)
    def marking_scale(scaler: GradScaler, outputs: Any) -> Any:
        scaled, listener = scale(scaler, outputs), _listeners.get(threading.get_ident())
        if listener is None or not scaler._enabled:
            return scaled
        listener.has_scaled = True

        def marked(each: Any) -> Any:
            if not isinstance(each, torch.Tensor):
                return type(each)(map(marked, each)) if isinstance(each, list | tuple) else map(marked, each)
            with torch._C.DisableTorchFunction():
                if each.grad_fn is not None and scaler._scale is not None:
                    each.grad_fn.metadata[_SCALE] = scaler._scale.item()  # type: ignore[index]
            return each

        return marked(scaled)

    return marking_scale


def _announcing(run_backward: Any) -> Any:
    @functools.wraps(run_backward)
    def announcing_run(roots: Any, *args: Any, **kwargs: Any) -> Any:
        listener = _listeners.get(threading.get_ident())
        if listener and not is_in_backward():  # a reentrant checkpoint's pass is a part of the outer one
            seeds = args[0] if args else kwargs["grad_tensors"]
            with torch._C.DisableTorchFunction():
                listener.on_start(_scale_behind(roots, seeds) if listener.has_scaled else None)
        return run_backward(roots, *args, **kwargs)

    return announcing_run


def _scale_behind(roots: Sequence[Any], seeds: Sequence[torch.Tensor | None]) -> float | None:
    """The scale that lies on every way from the roots to a leaf."""
    nodes: list[Any] = [root.grad_fn if isinstance(root, torch.Tensor) else root.node for root in roots]
    seen, scales = {None, *nodes}, set[float | None]()
    for node in filter(None, nodes):
        if _SCALE in node.metadata or not node.next_functions:
            scales.add(node.metadata.get(_SCALE))
        else:
            nodes += (following := {each for each, _ in node.next_functions} - seen)
            seen |= following
    # A gradient that the program hands in may itself have come from a scaled pass.
    is_handed_in = scales == {None} and any(seed is not None and (seed != 1).any() for seed in seeds)
    return math.nan if is_handed_in or len(scales) > 1 else next(iter(scales), None)
