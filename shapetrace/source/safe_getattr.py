"""Reading the model's objects without running any of its code."""

import functools
import gc
import types
from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any

MISSING: Any = object()
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_CACHED_FUNCTION = type(functools.cache(len))


def own_attributes(value: object) -> Mapping[str, Any]:
    try:
        return object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}


@functools.lru_cache(maxsize=256)
def _slots(cls: type) -> list[tuple[str, Any]]:
    return [
        (name, slot)
        for base in cls.__mro__
        for name, slot in vars(base).items()
        if type(slot) is types.MemberDescriptorType and not name.startswith("__")
    ]


def all_attributes(value: object) -> dict[str, Any]:
    """Slots included."""
    found = {}
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    found.update(own_attributes(value))
    return found


def attribute_of(owner: object, name: str) -> Any:
    attributes = own_attributes(owner)
    if name in attributes:
        return attributes[name]
    if "_modules" in attributes:
        for table in _MODULE_TABLES:
            if name in attributes.get(table, ()):
                return attributes[table][name]
    return MISSING


def item_of(owner: object, key: object) -> Any:
    """An item of a built-in container, or else the attribute that `key` names."""
    if isinstance(owner, dict):
        return dict.get(owner, key, MISSING) if isinstance(key, str | int) else MISSING
    if type(owner) is list or type(owner) is deque:
        return owner[key] if isinstance(key, int) and -len(owner) <= key < len(owner) else MISSING
    return attribute_of(owner, key) if isinstance(key, str) else MISSING


def peek(
    path: tuple[str, ...], variables: Mapping[str, Any], outside: Mapping[str, Any] | None = None
) -> Any:
    """The value of `a.b.c`, or MISSING. `outside` holds the globals."""
    value = variables.get(path[0], MISSING)
    if value is MISSING and outside is not None:
        value = outside.get(path[0], MISSING)
    for name in path[1:]:
        value = attribute_of(value, name)
    return value


def captured_by(function: types.FunctionType) -> dict[str, Any]:
    """What a function brings along: its closure, its defaults and the globals that it names."""
    code, found = function.__code__, {}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            found[name] = cell.cell_contents
        except ValueError:
            continue
    found.update(zip(reversed(code.co_varnames[: code.co_argcount]), reversed(function.__defaults__ or ())))
    found.update(function.__kwdefaults__ or {})
    return found | {
        name: function.__globals__[name] for name in code.co_names if name in function.__globals__
    }


def members_of(value: Any) -> Iterable[tuple[object, Any]]:
    """Everything that an object holds, each with its index, key or attribute name."""
    cls = type(value)
    if issubclass(cls, dict):
        return dict.items(value)
    if cls is types.MappingProxyType:
        return value.items()
    if issubclass(cls, list | tuple | deque):
        return enumerate(value)
    if cls is types.FunctionType:
        return captured_by(value).items()
    if cls is _CACHED_FUNCTION:
        return enumerate(gc.get_referents(value))
    if issubclass(cls, type):
        return [item for base in value.__mro__[:-1] for item in vars(base).items()]
    return all_attributes(value).items()
