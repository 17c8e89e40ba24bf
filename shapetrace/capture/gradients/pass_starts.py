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

    def await_pass(self) -> None:
        """A pass that another thread starts is not announced, and so has no known scale."""
        if self.has_scaled:
            self.on_start(math.nan)


_lock = threading.Lock()
_wrapping: list[None] = []  # an item for each open block of `wrapping_torch`
_listeners: dict[int, _Listener] = {}  # by thread


@contextmanager
def wrapping_torch() -> Iterator[None]:
    """`watch` begins this early, since `scaler.scale(model(x))` looks `scale` up before the model runs."""
    autograd, scaler = vars(torch.autograd), GradScaler
    with _lock:
        if not _wrapping:
            scaler.scale = _marking(scaler.scale)  # type: ignore[method-assign]
            autograd["_engine_run_backward"] = _announcing(autograd["_engine_run_backward"])
        _wrapping.append(None)
    try:
        yield
    finally:
        with _lock:
            _wrapping.pop()
            if not _wrapping:
                scaler.scale = scaler.scale.__wrapped__  # type: ignore[method-assign, attr-defined]
                autograd["_engine_run_backward"] = autograd["_engine_run_backward"].__wrapped__


@contextmanager
def announcing_passes(on_start: Callable[[float | None], None]) -> Iterator[None]:
    """`on_start` gets the scale of each pass of this thread: None if it has none, and NaN if unknown."""
    thread = threading.get_ident()
    outer, _listeners[thread] = _listeners.get(thread), _Listener(on_start)
    try:
        with wrapping_torch():
            yield
    finally:
        del _listeners[thread]
        if outer is not None:
            _listeners[thread] = outer


def _marking(scale: Any) -> Any:
    @functools.wraps(scale)
    def marking_scale(scaler: GradScaler, outputs: Any) -> Any:
        scaled, listener = scale(scaler, outputs), _listeners.get(threading.get_ident())
        if listener is None or not scaler._enabled:
            return scaled
        listener.has_scaled = True
        listener.await_pass()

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
        if listener is None or is_in_backward():  # a reentrant checkpoint's pass is a part of the outer one
            return run_backward(roots, *args, **kwargs)
        seeds = args[0] if args else kwargs["grad_tensors"]
        with torch._C.DisableTorchFunction():
            listener.on_start(_scale_behind(roots, seeds) if listener.has_scaled else None)
        try:
            return run_backward(roots, *args, **kwargs)
        finally:
            listener.await_pass()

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
    is_handed_in = scales == {None} and not all(map(_is_plain_start, seeds))
    return math.nan if is_handed_in or len(scales) > 1 else next(iter(scales), None)


def _is_plain_start(seed: torch.Tensor | None) -> bool:
    try:
        return seed is None or bool((seed == 1).all())
    except RuntimeError:  # under vmap
        return False
