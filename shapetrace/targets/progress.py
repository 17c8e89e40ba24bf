"""Telling the command line of each trial run as it starts. This does not load torch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_listeners: list[Callable[[str], object]] = []


def announce_trial(sizes: str) -> None:
    for listener in _listeners:
        listener(sizes)


@contextmanager
def following_trials(listener: Callable[[str], object]) -> Iterator[None]:
    _listeners.append(listener)
    try:
        yield
    finally:
        _listeners.remove(listener)
