"""Tells `ProgramPasses` when a backward pass starts, and by what a `GradScaler` has multiplied its loss.

Hooks cannot tell either, so two of torch's functions are wrapped while any thread is observed.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.amp.grad_scaler import GradScaler

from shapetrace.capture.compiler import uncompiled
from shapetrace.capture.gradients.engine import is_in_backward

_SCALE = "shapetrace.scale"  # a key in the metadata of the node that scales a loss


class _Listener:
    """One observer's callback, the thread that it observes, and whether that has used a scaler."""

    def __init__(self, on_start: Callable[[float | None], None]) -> None:
        self.on_start, self.thread, self.has_scaled = on_start, threading.get_ident(), False

    def await_pass(self) -> None:
        """A pass that another thread starts is not announced, and so has no known scale."""
        if self.has_scaled:
            self.on_start(math.nan)


_lock = threading.Lock()
_blocks: list[_Listener | None] = []  # an item for each open block of `wrapping_torch`
_wrappers = ExitStack()


@contextmanager
def wrapping_torch(on_start: Callable[[float | None], None] | None = None) -> Iterator[None]:
    """`on_start` gets the scale of each pass of this thread: None if it has none, and NaN if unknown.

    `watch` begins early without it, since `scaler.scale(model(x))` looks `scale` up before the model runs.
    """
    listener = _Listener(on_start) if on_start else None
    with _lock:
        if not _blocks:
            _wrappers.enter_context(_wrapped(GradScaler, "scale", _scale_and_mark))
            _wrappers.enter_context(_wrapped(torch.autograd, "_engine_run_backward", _announce_and_run))
        _blocks.append(listener)
    try:
        yield
    finally:
        with _lock:
            _blocks.remove(listener)
            if not _blocks:
                _wrappers.close()


@contextmanager
def _wrapped(owner: Any, name: str, handler: Callable[..., Any]) -> Iterator[None]:
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return handler(plain, *args, **kwargs)

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        if getattr(owner, name) is wrapper:  # or the program has since put its own there
            setattr(owner, name, plain)


def _listeners() -> list[_Listener]:
    return [each for each in _blocks.copy() if each and each.thread == threading.get_ident()]


def _scale_and_mark(scale: Any, scaler: GradScaler, outputs: Any) -> Any:
    return uncompiled(_marked)(scaler, scale(scaler, outputs))


def _marked(scaler: GradScaler, scaled: Any) -> Any:
    if not (scaler._enabled and (listeners := _listeners())):
        return scaled
    for listener in listeners:
        listener.has_scaled = True
        listener.await_pass()
    if not isinstance(scaled, torch.Tensor):
        each = map(functools.partial(_marked, scaler), scaled)
        return type(scaled)(each) if isinstance(scaled, list | tuple) else each
    with torch._C.DisableTorchFunction():
        if scaled.grad_fn is not None and scaler._scale is not None:
            scaled.grad_fn.metadata[_SCALE] = scaler._scale.item()  # type: ignore[index]
    return scaled


def _announce_and_run(run_backward: Any, roots: Any, *args: Any, **kwargs: Any) -> Any:
    listeners = uncompiled(_announce)(roots, args[0] if args else kwargs["grad_tensors"])
    try:
        return run_backward(roots, *args, **kwargs)
    finally:
        for listener in listeners:
            listener.await_pass()


def _announce(roots: Sequence[Any], seeds: Sequence[torch.Tensor | None]) -> list[_Listener]:
    """Returns those that were told. A reentrant checkpoint's pass is a part of the outer one."""
    listeners = [] if is_in_backward() else _listeners()
    with torch._C.DisableTorchFunction():
        for listener in listeners:
            listener.on_start(_scale_behind(roots, seeds) if listener.has_scaled else None)
    return listeners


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
