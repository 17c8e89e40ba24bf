"""Python objects as the schema's plain values, with every tensor inside them found."""

import math
import types
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from shapetrace.files import without_paths
from shapetrace.schema import Value

WHOLE = 16  # a depth that reaches everything, for a root's arguments and for operands
GLANCE = 3  # enough for a tuple of tuples, or for an object's own tensors
_OBJECT_DEPTH = 3
_MAX_ITEMS = 64
_MAX_TEXT = 200
_PRINTED = (torch.dtype, torch.device, torch.layout, torch.memory_format, complex, range)
_CLOSED = (
    torch.nn.Module,
    type,
    types.ModuleType,
    types.FunctionType,
    types.MethodType,
    types.BuiltinFunctionType,
)


def _attributes(value: object) -> dict[str, Any]:
    slots = (
        name
        for cls in type(value).__mro__
        for name, slot in vars(cls).items()
        if type(slot) is types.MemberDescriptorType
    )
    found = {name: getattr(value, name, None) for name in slots if not name.startswith("__")}
    return found | getattr(value, "__dict__", {})


class Encoder:
    """`identify` gives a tensor's id. `visit`, if given, is shown every container on the way."""

    def __init__(
        self, identify: Callable[[torch.Tensor], int], visit: Callable[[Any], None] | None = None
    ) -> None:
        self._identify = identify
        self._visit = visit
        self._open: set[int] = set()
        self._tensors_seen = 0

    def encode(self, value: Any, depth: int) -> Value:
        cls = type(value)
        if value is None or cls is int or cls is bool:
            return value
        if isinstance(value, torch.Tensor):
            if torch.nn.parameter.is_lazy(value):
                return {"text": cls.__name__}
            self._tensors_seen += 1
            return {"tensor": self._identify(value)}
        if isinstance(value, int):
            return int.__add__(value, 0)
        if isinstance(value, float):
            number = float.__mul__(value, 1.0)
            return number if math.isfinite(number) else {"float": str(number)}
        if cls is slice:
            return {"slice": [self.encode(bound, depth) for bound in (value.start, value.stop, value.step)]}
        if isinstance(value, str):
            return without_paths(value[:_MAX_TEXT].encode(errors="replace").decode())
        if isinstance(value, tuple | list | deque) and not hasattr(value, "_fields"):
            return self._sequence(value, depth)
        return self._other(value, depth)

    def _sequence(self, items: Any, depth: int) -> Value:
        is_long = len(items) > _MAX_ITEMS
        if depth > 0 and not (is_long and depth <= GLANCE):
            if self._visit:
                self._visit(items)
            before = self._tensors_seen
            encoded = [self.encode(item, depth - 1) for item in items]
            if not is_long or self._tensors_seen > before:
                return encoded
        return {"text": f"{type(items).__name__}[{len(items)}]"}

    def _other(self, value: Any, depth: int) -> Value:
        name = type(value).__name__
        if value is Ellipsis:
            return {"text": "..."}
        if isinstance(value, _PRINTED):
            return {"text": str(value)}
        if isinstance(value, np.generic):
            return self.encode(value.item(), depth)
        if isinstance(value, np.ndarray):
            return {"text": f"ndarray{value.shape}"}
        if isinstance(value, _CLOSED):
            return {"text": name if isinstance(value, torch.nn.Module) else value.__name__}
        if depth <= 0 or id(value) in self._open:
            return {"text": name}
        self._open.add(id(value))
        try:
            fields = self._fields(value, depth)
        finally:
            self._open.discard(id(value))
        return {"text": name} if fields is None else {"object": name, "fields": fields}

    def _fields(self, value: Any, depth: int) -> dict[str, Value] | None:
        if self._visit:
            self._visit(value if isinstance(value, dict) else getattr(value, "__dict__", None))
        if isinstance(value, tuple):
            return {name: self.encode(item, depth - 1) for name, item in zip(value._fields, value)}  # type: ignore[attr-defined]
        if isinstance(value, Mapping | set | frozenset):
            if len(value) > _MAX_ITEMS and depth <= GLANCE:
                return None
            pairs = value.items() if isinstance(value, Mapping) else enumerate(value)
            return {
                without_paths(str(key)) if isinstance(key, str | int | tuple) else f"#{place}": self.encode(
                    item, depth - 1
                )
                for place, (key, item) in enumerate(pairs)
            }
        # Of any other object only the tensors are kept: the rest may be anything, secrets included.
        fields = {}
        for name, item in _attributes(value).items():
            if item is not None and not isinstance(item, int | float | str):
                before = self._tensors_seen
                encoded = self.encode(item, depth - _OBJECT_DEPTH)
                if self._tensors_seen > before:
                    fields[name] = encoded
        return fields or None
