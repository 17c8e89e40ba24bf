"""Giving names to the ints among a constructor's settings, which themselves stay as they are."""

import enum
import keyword
from types import MemberDescriptorType
from typing import Any

import torch

from shapetrace.capture.axes.algebra.polynomials import Symbol, model_size
from shapetrace.capture.axes.construction.registry import NamedSizes
from shapetrace.capture.axes.provenance.shadows import MAX_ITEMS, UNREADABLE, Entries, Items, Shadow
from shapetrace.source.safe_getattr import attribute_of, own_attributes

_MAX_NESTING = 4
_NOT_SETTINGS = ("torch", "numpy", "random", "logging", "pathlib", "builtins")


class SettingNames:
    """Makes the shadows of settings: `width`, a list's `widths_0`, and a section's `vision_width`."""

    def __init__(self, sizes: NamedSizes) -> None:
        self._sizes = sizes
        self.reserved: set[str] = set()  # names that something else will give, such as an input's axis
        self.spelled: frozenset[str] = frozenset()  # by the factory, whose source no recording sees
        self._keys: tuple[str, ...] = ()  # of the dicts around the setting at hand
        self.prefixes_all = True  # or else only where the bare name is taken

    def shadow(self, name: str, value: Any, depth: int = 0) -> Shadow:
        """An object's fields get their shadows too, which stay beside it."""
        if type(value) is int:
            return self._size(name, value)
        if type(value) in (list, tuple):
            if len(value) > MAX_ITEMS or depth > _MAX_NESTING:
                return UNREADABLE
            items = [self.shadow(f"{name}_{place}", item, depth + 1) for place, item in enumerate(value)]
            return Items(items, model_size(len(items)))
        if depth > _MAX_NESTING or callable(value) or isinstance(value, torch.Tensor):
            return UNREADABLE
        if isinstance(value, tuple):
            fields = dict(zip(getattr(value, "_fields", ()), value))
            return tuple(self._fields(name, fields, depth).values()) if fields else UNREADABLE
        if isinstance(value, dict):
            entries = {key: item for key, item in dict.items(value) if isinstance(key, str)}
            return Entries(self._fields(name, entries, depth, are_keys=True), len(entries) == len(value))
        if fields := _fields_of(value):
            self._sizes.attributes.of(value).update(self._fields(name, fields, depth))
        return UNREADABLE

    def _fields(
        self, section: str, fields: dict[str, Any], depth: int, are_keys: bool = False
    ) -> dict[str, Shadow]:
        shadows, outer = dict.fromkeys(fields, UNREADABLE), self._keys
        # A section's `hidden_size` is not its parent's, which comes first.
        for key in sorted(fields, key=lambda key: type(fields[key]) is not int):
            is_prefixed = depth and (self.prefixes_all or key in self._sizes.symbols)
            if not key.startswith("_"):
                self._keys = (*outer, key) if are_keys and key not in self.spelled else outer
                shadows[key] = self.shadow(f"{section}_{key}" if is_prefixed else key, fields[key], depth + 1)
        self._keys = outer
        return shadows

    def _size(self, name: str, value: int) -> Shadow:
        if not name.isidentifier() or keyword.iskeyword(name) or name in self.reserved:
            return model_size(value)
        self._sizes.keys.setdefault(name, self._keys)
        symbol = self._sizes.symbols.setdefault(name, Symbol(name, value, self._sizes))
        return symbol.expr if symbol.value == value else model_size(value)  # one name cannot have two sizes


def _fields_of(value: object) -> dict[str, Any]:
    """The fields of a settings object, with those that it takes from its class."""
    cls = type(value)
    is_namespace = cls.__name__ == "SimpleNamespace"
    if (cls.__module__.partition(".")[0] in _NOT_SETTINGS and not is_namespace) or isinstance(
        value, enum.Enum
    ):
        return {}
    kinds = int | list | tuple | MemberDescriptorType
    declared = [key for base in cls.__mro__ for key, held in vars(base).items() if isinstance(held, kinds)]
    return {key: attribute_of(value, key) for key in declared} | dict(own_attributes(value))
