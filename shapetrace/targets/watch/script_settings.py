"""Following the settings with which a watched script builds its model."""

import argparse
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from shapetrace.capture.axes.holders import Holders
from shapetrace.targets.configs import observing, sized
from shapetrace.targets.factories import CONFIGS_NAME

_SIMPLE = bool | int | float | str


class ScriptSettings:
    def __init__(self) -> None:
        self.read: dict[str, Any] = {}
        self._sizes: dict[str, Any] = {}
        self._objects: list[Any] = []
        self._holders = Holders()
        self._tables: list[dict[str, Any]] = []  # dicts and built-in namespaces, whose reads cannot be seen

    def name_arguments(self, construct: Callable[..., None], args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        """A constructor's arguments after `self`, defaults included, with whole numbers as named sizes."""
        try:
            bound = inspect.signature(construct).bind(None, *args, **kwargs)
        except (TypeError, ValueError):  # the constructor will say what is wrong
            return args, kwargs
        bound.apply_defaults()
        for name, value in list(bound.arguments.items())[1:]:
            if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                bound.arguments[name] = {key: self._follow(key, item) for key, item in value.items()}
            elif bound.signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL:
                bound.arguments[name] = self._follow(name, value)
        numbers = {key: value for key, value in self.values().items() if type(value) is int}
        self._sizes = {key: sized(key, value) for key, value in numbers.items()}
        return bound.args[1:], bound.kwargs

    def _follow(self, name: str, value: Any) -> Any:
        is_list = isinstance(value, list | tuple) and all(isinstance(item, _SIMPLE) for item in value)
        if isinstance(value, _SIMPLE) or is_list:
            self.read[name] = value
        elif type(value) is SimpleNamespace:
            self._tables.append(vars(value))
        elif isinstance(value, argparse.Namespace) or CONFIGS_NAME.fullmatch(name):
            if isinstance(value, dict):
                self._tables.append(value)
            elif hasattr(value, "__dict__") and not isinstance(value, type | nn.Module | Tensor):
                self._objects.append(value)
        # A list stays the script's own object, which the constructor may change.
        return sized(name, value) if type(value) in (int, tuple) else value

    @contextmanager
    def lending(self, *objects: Any) -> Iterator[None]:
        """Only within such blocks do the settings, and the model among the `objects`, hold named sizes."""
        self._holders.put_back()
        try:
            with self._observing():
                yield
        finally:
            self._holders.strip((*objects, *self._objects, *self._tables))

    @contextmanager
    def _observing(self) -> Iterator[None]:
        swaps = []
        for table in self._tables:
            self.read |= {key: value for key, value in table.items() if isinstance(value, _SIMPLE)}
            numbers = [key for key in table if type(table[key]) is int and table[key] == self._sizes.get(key)]
            swaps += [(table, key, table[key], self._sizes[key]) for key in numbers]
        for table, key, _, size in swaps:
            table[key] = size
        try:
            with observing({type(settings): "" for settings in self._objects}, self.read, self._sizes):
                yield
        finally:
            for table, key, value, size in swaps:
                if table.get(key) is size:
                    table[key] = value

    def values(self) -> dict[str, Any]:
        """All settings, read or not."""
        tables = [*map(vars, self._objects), *self._tables, self.read]
        return {key: value for table in tables for key, value in table.items()}
