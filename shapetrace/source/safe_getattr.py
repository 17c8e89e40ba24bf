"""Reads the attributes and items of the model's objects without running any of the model's code."""

import functools
import gc
import types
from collections import deque, namedtuple
from collections.abc import Iterable, Mapping
from typing import Any

MISSING: Any = object()
_MODULE_TABLES = ("_modules", "_parameters", "_buffers")
_FIELDS = (types.MemberDescriptorType, type(namedtuple("Pair", "first").first))  # type: ignore[attr-defined]
_CACHED_FUNCTION = type(functools.cache(len))


def own_attributes(value: object) -> Mapping[str, Any]:
    """The object's `__dict__`, or nothing."""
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
    """The object's own attributes, slots included."""
    found = {}
    for name, slot in _slots(type(value)):  # type: ignore[arg-type]
        try:
            found[name] = slot.__get__(value)
        except AttributeError:
            continue
    found.update(own_attributes(value))
    return found


def _class_attribute(cls: type, name: str) -> Any:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return MISSING


def _unless_computed(value: Any) -> Any:
    """What a class holds, unless reading it would run a descriptor such as a property or a method."""
    if type(value) is staticmethod:
        return value.__func__
    return value if _class_attribute(type(value), "__get__") is MISSING else MISSING


def attribute_of(owner: object, name: str) -> Any:
    """`owner.name` where that is stored data, and MISSING where only running code would tell.

    Data lies in the object, its slots, a named tuple's fields, its class, a module's tables of children,
    parameters and buffers, or the keys of a dict that offers them as attributes.
    """
    cls = type(owner)
    if issubclass(cls, type):
        held = _class_attribute(owner, name)  # type: ignore[arg-type]
        return held if type(held) is types.FunctionType else _unless_computed(held)
    shared = _class_attribute(cls, name)
    if shared is not MISSING:
        if type(shared) in _FIELDS:
            try:
                return shared.__get__(owner, cls)
            except AttributeError:
                return MISSING
        if _class_attribute(type(shared), "__set__") is not MISSING:  # it comes before the object's own
            return MISSING
    attributes = own_attributes(owner)
    if name in attributes:
        return attributes[name]
    if shared is not MISSING:
        return _unless_computed(shared)
    if "_modules" in attributes:
        for table in _MODULE_TABLES:
            if name in attributes.get(table, ()):
                return attributes[table][name]
    if issubclass(cls, dict) and _class_attribute(cls, "__getattr__") is not MISSING:
        return dict.get(owner, name, MISSING)  # type: ignore[call-overload]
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
        if value is MISSING:
            break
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
