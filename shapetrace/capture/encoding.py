"""Encodes Python objects as the schema's plain values, and finds every tensor inside them.

Strings come out as they are. `Redactor` goes over them before the run is handed to anyone.
"""

import enum
import functools
import math
import sys
import types
from collections import UserDict, deque
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shapetrace.privacy import HIDDEN_KEY
from shapetrace.records.schema import Value
from shapetrace.source.safe_getattr import all_attributes, members_of, own_attributes

WHOLE = 16  # a depth that reaches everything, for a root's arguments and for operands
GLANCE = 3  # enough for a tuple of tuples, or for an object's own tensors
AS_THEY_ARE = frozenset((type(None), bool))
PLAIN_OPERANDS = AS_THEY_ARE | {int}
_LAZY = (torch.nn.UninitializedParameter, torch.nn.UninitializedBuffer)
_OBJECT_DEPTH = 3
_MAX_ITEMS = 64
_MAX_INT = 1 << 64
_PRINTED = (torch.dtype, torch.device, torch.layout, torch.memory_format, complex, range)
_CLOSED = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
)
_RUNTIME = (types.FrameType, types.TracebackType, types.GeneratorType, BaseException)
_TENSOR, _NAMED, _OBJECT = object(), object(), object()
_BASES = (
    ((*_LAZY, torch.nn.Module), _NAMED),
    (torch.Tensor, _TENSOR),
    (int, int),
    (float, float),
    (slice, slice),
    (str, str),
    (_PRINTED, _PRINTED),
    ((tuple, list, deque), list),
)
_KINDS: dict[type, object] = {}
_MAX_KINDS = 4096
_DATA_PACKAGES = {"builtins", "types", "collections", "argparse", "functools", "abc", "__main__"}


class DictKey(str):
    """A key that is data, as opposed to the name of a field. `Redactor` keeps it or hides it."""


def is_lazy(tensor: torch.Tensor) -> bool:
    return issubclass(type(tensor), _LAZY)  # isinstance would run Parameter's own, slow check


def _kind_of(cls: type) -> object:
    kind = next((kind for bases, kind in _BASES if issubclass(cls, bases)), _OBJECT)
    package = str(cls.__module__).partition(".")[0]
    if kind is _OBJECT and package in sys.stdlib_module_names and package not in _DATA_PACKAGES:
        kind = _NAMED  # a logger, a thread, a future
    if len(_KINDS) >= _MAX_KINDS:
        _KINDS.clear()
    _KINDS[cls] = _OBJECT if kind is list and hasattr(cls, "_fields") else kind
    return _KINDS[cls]


def tensors_among(value: Any) -> list[torch.Tensor]:
    """In an op's result, or in one of its arguments."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [found for item in value for found in tensors_among(item)] if isinstance(value, tuple | list) else []
    )


def _label(key: object, container: type) -> str:
    if isinstance(key, str):
        text = str.__str__(key)
        return text if text in getattr(container, "__dataclass_fields__", ()) else DictKey(text)
    if isinstance(key, enum.Enum):
        return DictKey(f"{type(key).__name__}.{key.name}")
    return str(key) if type(key) in (int, bool) and abs(key) < _MAX_INT else ""  # type: ignore[arg-type]


@functools.lru_cache(maxsize=256)
def _built_in_sequence(cls: type) -> Any:
    return next((base for base in (list, tuple, deque) if issubclass(cls, base)), cls)


class ValueEncoder:
    """Turns objects into `Value`s. `identify` gives a tensor's id; `visit` is shown every container."""

    def __init__(
        self,
        identify: Callable[[torch.Tensor], int],
        visit: Callable[[Any], None] | None = None,
        keeps_strings: bool = True,
    ) -> None:
        self._identify, self._visit, self._keeps_strings = identify, visit, keeps_strings
        self._open: set[int] = set()
        self._tensors_seen = 0

    def encode(self, value: Any, depth: int) -> Value:
        cls = type(value)
        if cls in AS_THEY_ARE:
            return value
        # By class, since isinstance would ask a proxy object for its __class__.
        kind = _KINDS.get(cls) or _kind_of(cls)
        if kind is _TENSOR:
            self._tensors_seen += 1
            return {"tensor": self._identify(value)}
        if kind is int:
            return int.__add__(value, 0) if -_MAX_INT < value < _MAX_INT else {"text": "int"}
        if kind is list:
            return self._sequence(value, depth)
        if kind is float:
            number = float.__mul__(value, 1.0)
            return number if math.isfinite(number) else {"float": str(number)}
        if kind is slice:
            bounds = [value.start, value.stop, value.step]
            if PLAIN_OPERANDS.issuperset(map(type, bounds)):
                return {"slice": bounds}
            return {
                "slice": [
                    {"text": "str"} if type(each) is str else each for each in self._sequence(bounds, 1)
                ]
            }
        if kind is str:
            return str.__str__(value) if self._keeps_strings else {"text": "str"}
        if kind is _PRINTED:
            return {"text": str(value)}
        if kind is _NAMED:
            return {"text": (getattr(cls, "cls_to_become", None) or cls).__name__}  # a lazy one's later class
        return self._other(value, depth)

    def _sequence(self, items: Any, depth: int) -> Value:
        base = _built_in_sequence(type(items))  # type: ignore[arg-type]
        count = base.__len__(items)  # a subclass's own methods are the model's code
        is_long = count > _MAX_ITEMS
        if depth > 0 and not (is_long and depth <= GLANCE):
            if self._visit:
                self._visit(items)
            before, encoded = self._tensors_seen, []
            for item in base.__iter__(items):
                is_plain = type(item) in AS_THEY_ARE or (type(item) is int and -_MAX_INT < item < _MAX_INT)
                encoded.append(item if is_plain else self.encode(item, depth - 1))
            if not is_long or self._tensors_seen > before:
                return encoded
        return {"text": f"{type(items).__name__}[{count}]"}

    def _other(self, value: Any, depth: int) -> Value:
        cls = type(value)
        name = cls.__name__
        if value is Ellipsis:
            return {"text": "..."}
        if issubclass(cls, np.generic):
            plain = value.item()
            return {"text": name} if isinstance(plain, np.generic) else self.encode(plain, depth)
        if issubclass(cls, np.ndarray):
            if self._visit:
                self._visit(value)
            return {"text": f"ndarray{value.shape}"}
        if issubclass(cls, _CLOSED):
            return {"text": getattr(value, "__name__", name)}
        if depth <= 0 or id(value) in self._open or issubclass(cls, _RUNTIME):
            return {"text": name}
        self._open.add(id(value))
        try:
            fields = self._fields(value, depth)
        finally:
            self._open.discard(id(value))
        return {"text": name} if fields is None else {"object": name, "fields": fields}

    def _fields(self, value: Any, depth: int) -> dict[str, Value] | None:
        cls = type(value)
        if self._visit:
            self._visit(value if issubclass(cls, dict | set) else own_attributes(value))
        if issubclass(cls, tuple):
            return {name: self.encode(item, depth - 1) for name, item in zip(value._fields, value)}
        # Any other Mapping is read as an object: its own methods might load or compute its items.
        if issubclass(cls, dict | types.MappingProxyType | set | frozenset):
            if len(value) > _MAX_ITEMS and depth <= GLANCE:
                return None
            if issubclass(cls, set | frozenset):  # in an order that does not depend on hashes
                members = sorted((self.encode(item, depth - 1) for item in list(value)), key=repr)
                return {str(place): member for place, member in enumerate(members)}
            entries: dict[str, Value] = {}
            for place, (key, item) in enumerate(list(members_of(value))):
                label = _label(key, cls)
                label = label if label and label not in entries else f"{HIDDEN_KEY}{place}"
                entries[label] = self.encode(item, depth - 1)
            return entries
        if issubclass(cls, UserDict):
            return self._fields(value.data, depth)
        # Of any other object only the tensors are kept: the rest may be anything, secrets included.
        fields = {}
        for name, item in all_attributes(value).items():
            if item is not None and not issubclass(type(item), int | float | str):
                before = self._tensors_seen
                encoded = self.encode(item, depth - _OBJECT_DEPTH)
                if self._tensors_seen > before:
                    fields[name if str(name).isidentifier() else DictKey(name)] = encoded
        return fields or None
