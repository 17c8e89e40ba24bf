"""Building a model from named sizes, so that the axes of its weights get names."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from shapetrace.capture.axes.algebra import polynomials
from shapetrace.capture.axes.construction.observer import Construction

Model = TypeVar("Model")


class _ThisThread(threading.local):
    """The construction that is under way."""

    construction: Construction | None = None


_this_thread = _ThisThread()


@contextmanager
def naming_weights() -> Iterator[Construction]:
    """Construct a model in this block, and pass it to the `adopt` method of what is yielded."""
    outside, _this_thread.construction = _this_thread.construction, Construction()
    try:
        with _this_thread.construction.observing() as construction:
            yield construction
    finally:
        _this_thread.construction = outside
        polynomials.forget()


def current_construction() -> Construction | None:
    return _this_thread.construction


def build_named(factory: Callable[..., Model], sizes: Mapping[str, Any]) -> Model:
    with naming_weights() as construction:
        model = construction.call(factory, (), sizes, sizes)
        construction.adopt(model)
    return model
