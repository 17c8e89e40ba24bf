"""Building a model from named sizes, so that the axes of its weights get names."""

import copy
import enum
import keyword
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from types import MemberDescriptorType
from typing import Any, TypeVar

import torch

from shapetrace.capture.axes.algebra import polynomials
from shapetrace.capture.axes.algebra.polynomials import Symbol
from shapetrace.capture.axes.built import Settings, naming
from shapetrace.capture.axes.construction import Construction
from shapetrace.capture.axes.sizes import Size, size_of

Model = TypeVar("Model")

_MAX_NESTING = 4
_NOT_SETTINGS = ("torch", "numpy", "random", "logging", "pathlib", "builtins")


def named(name: str, value: Any) -> Any:
    """An int as a size with that name, for the model built next. A list's items are `name_0` and so on."""
    if type(value) in (list, tuple) and value and all(type(item) in (int, Size) for item in value):
        return type(value)(named(f"{name}_{place}", item) for place, item in enumerate(value))
    if type(value) not in (int, Size) or not name.isidentifier() or keyword.iskeyword(name):
        return value
    settings = naming.settings
    symbol = settings.symbols.get(name)
    if symbol is not None and symbol.value != value and naming.in_use:
        return int(value)  # one name cannot have two sizes
    if symbol is None or symbol.value != value:
        symbol = settings.symbols[name] = Symbol(name, int(value), settings)
    return size_of(symbol.expr)


@contextmanager
def naming_weights() -> Iterator[Construction]:
    """Construct a model in this block, and pass it to the `adopt` method of what is yielded."""
    settings, nested = naming.settings, naming.in_use
    naming.in_use = True
    try:
        with Construction(settings).observing() as construction:
            yield construction
    finally:
        if not nested:
            settings.is_spent = True
            naming.settings, naming.in_use = Settings(), False
            polynomials.forget()


def build_named(factory: Callable[..., Model], sizes: Mapping[str, Any]) -> Model:
    outside = naming.settings, naming.in_use
    naming.settings, naming.in_use = Settings(), False
    try:
        with naming_weights() as construction:
            arguments = {name: _with_names(name, value, 0) for name, value in sizes.items()}
            model = factory(**arguments)
            construction.adopt(model)
        return model
    finally:
        naming.settings, naming.in_use = outside


def _with_names(name: str, value: Any, depth: int) -> Any:
    """`value` with its ints named. An object that holds settings is copied, to leave the caller's alone."""
    if isinstance(value, int | list | tuple) and not hasattr(value, "_fields"):
        return named(name, value)
    if depth > _MAX_NESTING or callable(value) or isinstance(value, torch.Tensor):
        return value
    is_tuple = isinstance(value, tuple)
    fields = value._asdict() if is_tuple else value if isinstance(value, dict) else _attributes(value)
    changes = {}
    for key, item in fields.items():
        if isinstance(key, str) and not key.startswith("_"):
            # A nested section's `hidden_size` is not its parent's.
            new = _with_names(f"{name}_{key}" if depth else key, item, depth + 1)
            if new is not item:
                changes[key] = new
    if not changes:
        return value
    if is_tuple:
        return value._replace(**changes)
    duplicate = copy.copy(value)
    for key, item in changes.items():
        if isinstance(duplicate, dict):
            duplicate[key] = item
        else:
            object.__setattr__(duplicate, key, item)
    return duplicate


def _attributes(value: object) -> dict[str, Any]:
    """The fields of a settings object, with those that it takes from its class."""
    if type(value).__module__.partition(".")[0] in _NOT_SETTINGS or isinstance(value, enum.Enum):
        return {}
    declared = [key for cls in type(value).__mro__ for key in vars(cls) if not key.startswith("_")]
    stored = (key for key in declared if isinstance(getattr(type(value), key), int | MemberDescriptorType))
    return {key: getattr(value, key, None) for key in stored} | getattr(value, "__dict__", {})
