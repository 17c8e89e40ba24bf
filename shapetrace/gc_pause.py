"""Keeping the cycle collector out of work that allocates much and frees little."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# The records of one or two thousand ops. Alone, a model that leaves a cycle now and then waits about as long.
_YOUNG_OBJECTS = 50_000


@contextmanager
def collector_paused() -> Iterator[None]:
    """With torch loaded, one full collection takes as long as a whole report."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def collector_slowed() -> Iterator[None]:
    """For a model's run, which cannot do without collections: its cycles may hold large tensors."""
    young, *older = gc.get_threshold()
    if not 0 < young < _YOUNG_OBJECTS:  # switched off, or slowed already by the user or another thread
        yield
        return
    gc.set_threshold(_YOUNG_OBJECTS, *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
