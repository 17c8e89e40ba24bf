"""Following the settings with which a watched script builds its model."""

import argparse
import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from shapetrace.source.signatures import signature_of
from shapetrace.targets.configs import observing
from shapetrace.targets.factories import CONFIGS_NAME

_SIMPLE = bool | int | float | str


class ScriptSettings:
    """The settings among one constructor's arguments, and which of them the model has read."""

    def __init__(self) -> None:
        self.read: dict[str, Any] = {}
        self._objects: list[Any] = []
        self._tables: list[dict[str, Any]] = []  # dicts and built-in namespaces, whose reads cannot be seen

    def find_among(self, construct: Callable[..., None], args: tuple, kwargs: dict) -> dict[str, Any]:
        """By name, the settings among a constructor's arguments after `self`, defaults included."""
        try:
            bound = signature_of(construct).bind(None, *args, **kwargs)
        except (TypeError, ValueError):  # the constructor will say what is wrong
            return {}
        bound.apply_defaults()
        arguments: dict[str, Any] = {}
        for name, value in list(bound.arguments.items())[1:]:
            if bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD:
                arguments |= value
            elif bound.signature.parameters[name].kind is not inspect.Parameter.VAR_POSITIONAL:
                arguments[name] = value
        return {name: value for name, value in arguments.items() if self._take(name, value)}

    def _take(self, name: str, value: Any) -> bool:
        is_list = isinstance(value, list | tuple) and all(isinstance(item, _SIMPLE) for item in value)
        is_configs = isinstance(value, argparse.Namespace) or CONFIGS_NAME.fullmatch(name)
        if isinstance(value, _SIMPLE) or is_list:
            self.read[name] = value
        elif type(value) is SimpleNamespace:
            self._tables.append(vars(value))
        elif is_configs and isinstance(value, dict):
            self._tables.append(value)
        elif is_configs and hasattr(value, "__dict__") and not isinstance(value, type | nn.Module | Tensor):
            self._objects.append(value)
        else:
            return False
        return True

    def observing(self) -> AbstractContextManager[None]:
        """Note what the block reads from the settings objects."""
        for table in self._tables:
            self.read |= {key: value for key, value in table.items() if isinstance(value, _SIMPLE)}
        return observing({type(settings): "" for settings in self._objects}, self.read)

    def values(self) -> dict[str, Any]:
        """All settings, read or not."""
        tables = [*map(vars, self._objects), *self._tables, self.read]
        return {key: value for table in tables for key, value in table.items()}
