"""Taking named sizes out of a script's objects, and lending them back for a recording."""

import contextlib
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

from shapetrace.capture.axes.sizes import Size

_LEFT_ALONE = (type, ModuleType, FunctionType, MethodType, torch.Tensor, str, bytes, int, float)
_MAX_ITEMS = 10_000  # a longer collection is data
_MAX_DEPTH = 6  # of objects inside a module or a setting


class Holders:
    """The places where a named size stood, and a plain int stands now."""

    def __init__(self) -> None:
        self._places: list[tuple[Any, Any, Any, Any]] = []  # a list or dict, a key, plain, named

    def strip(self, value: Any) -> Any:
        """`value` with plain ints. Only tuples are copied; all else is changed in place."""
        return self._strip(value, {}, 0)

    def _strip(self, value: Any, seen: dict[int, int], depth: int) -> Any:
        kind = type(value)
        if kind is Size:
            return int(value)
        if issubclass(kind, torch.nn.Module):
            depth = 0
        if issubclass(kind, _LEFT_ALONE) or depth >= seen.get(id(value), _MAX_DEPTH):
            return value
        if issubclass(kind, tuple):
            return self._strip_tuple(value, seen, depth)
        seen[id(value)] = depth
        tables = [value] if issubclass(kind, dict | list) else []
        with contextlib.suppress(AttributeError):
            tables.append(object.__getattribute__(value, "__dict__"))
        for table in tables:
            base: Any = dict if isinstance(table, dict) else list
            if base.__len__(table) <= _MAX_ITEMS:
                for key, item in list(dict.items(table) if base is dict else enumerate(list.copy(table))):
                    if (plain := self._strip(item, seen, depth + 1)) is not item:
                        base.__setitem__(table, key, plain)
                        self._places.append((table, key, plain, item))
        return value

    def _strip_tuple(self, value: tuple, seen: dict[int, int], depth: int) -> tuple:
        if len(value) > _MAX_ITEMS:
            return value
        items = [self._strip(item, seen, depth + 1) for item in value]
        if all(new is old for new, old in zip(items, value)):
            return value
        kind: Any = type(value)
        return kind(items) if kind is torch.Size else tuple.__new__(kind, items)

    def put_back(self) -> None:
        """Wherever the script has not put something else since."""
        places, self._places = self._places, []
        for table, key, plain, named in places:
            if isinstance(table, dict):
                if dict.get(table, key) is plain:
                    dict.__setitem__(table, key, named)
            elif key < len(table) and list.__getitem__(table, key) is plain:
                list.__setitem__(table, key, named)
