"""Finds unregistered tensors that existed before the run: attributes, globals, closures, defaults."""

import sys
import types
from collections import deque
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import nn

from shapetrace.capture.calls.modules import Holder, ModuleIndex, join_path
from shapetrace.capture.tensors.live import LiveTensors
from shapetrace.source.safe_getattr import members_of

_MAX_DEPTH = 5
_MAX_MEMBERS = 10_000
_MAX_OBJECTS = 20_000
_LEAVES = (type(None), int, float, str, bytes, np.ndarray, types.ModuleType, types.FrameType)
_LIBRARIES = {"torch", "numpy", "shapetrace.capture", "shapetrace.api"}
_TABLES = ("_parameters", "_buffers", "_modules")


def _is_library(module: object) -> bool:
    return isinstance(module, str) and any(
        module == name or module.startswith(f"{name}.") for name in _LIBRARIES
    )


class ConstantSearch:
    """Searches outwards from the running code for a tensor's holder, and looks at each object once."""

    def __init__(self, index: ModuleIndex, live: LiveTensors) -> None:
        self._index, self._live = index, live
        self._found: dict[int, Holder] = {}
        self._seen: set[int] = set()

    def find(
        self, tensor: torch.Tensor, modules: list[nn.Module], storing: str | None, changing: object
    ) -> Holder | None:
        """`storing` and `changing` are the variable and the object that have only just been given it."""
        if id(tensor) not in self._found:
            starts: list[tuple[str, Any]] = [("", module) for module in modules]
            starts += [(name, value) for name, value in self._visible() if name != storing]
            self._search(starts, changing)
        return self._found.get(id(tensor))

    def _visible(self) -> list[tuple[str, Any]]:
        """What the frames of the recording can reach by name, other than what they have computed."""
        found = []
        frame: types.FrameType | None = sys._getframe()
        while frame is not None and frame.f_code.co_name != "run_and_undo":
            code, outside = frame.f_code, frame.f_globals
            if not _is_library(outside.get("__name__")):
                for name in (*code.co_names, code.co_name):
                    value = outside.get(name)
                    found.append((name, value))
                    if isinstance(value, types.ModuleType) and not _is_library(value.__name__):
                        found += [(f"{name}.{inner}", vars(value).get(inner)) for inner in code.co_names]
                if code.co_freevars or "self" in code.co_varnames[:1]:
                    variables = frame.f_locals
                    found += [(name, variables.get(name)) for name in (*code.co_freevars, "self")]
            frame = frame.f_back
        return found

    def _search(self, starts: list[tuple[str, Any]], changing: object) -> None:
        queue: deque[tuple[str, Any, int, nn.Module | None]] = deque(
            (label, value, 0, None) for label, value in starts
        )
        for _ in range(_MAX_OBJECTS):
            if not queue:
                return
            label, value, depth, owner = queue.popleft()
            cls = type(value)
            if issubclass(cls, torch.Tensor):
                self._add(label, value, owner)
            elif (
                depth < _MAX_DEPTH and id(value) not in self._seen and self._is_worth_opening(value, changing)
            ):
                self._seen.add(id(value))
                queue += [(name, item, depth + 1, holder) for name, item, holder in self._open(label, value)]

    def _is_worth_opening(self, value: Any, changing: object) -> bool:
        cls = type(value)
        if issubclass(cls, nn.Module):
            return True
        if issubclass(cls, _LEAVES) or value is changing:
            return False
        is_code = cls is types.FunctionType or issubclass(cls, type)
        return not (is_code and _is_library(value.__module__))

    def _open(self, label: str, value: Any) -> list[tuple[str, Any, nn.Module | None]]:
        module = value if issubclass(type(value), nn.Module) else None
        # As they were before the run: what has been stored since is no constant.
        saved = self._index.attributes.get(id(module))
        members = list(islice(members_of(value) if saved is None else saved.items(), _MAX_MEMBERS))
        if module is not None:
            label = self._index.paths.get(id(module), label)
            tables = [item for name, item in members if name in _TABLES]
            members = [pair for pair in members if pair[0] not in _TABLES]
            members += [pair for table in tables for pair in table.items()]
        elif type(value) is types.FunctionType:
            label = ""
        found = [
            (join_path(label, name if isinstance(name, str | int) else "item"), item, module)
            for name, item in members
            if not issubclass(type(item), _LEAVES)
        ]
        return [*found, (label, type(value), None)] if type(value).__module__ != "builtins" else found

    def _add(self, label: str, tensor: torch.Tensor, owner: nn.Module | None) -> None:
        if id(tensor) not in self._found and not self._live.known(tensor):
            self._index.has_unregistered = True
            attribute = None if owner is None else label.rpartition(".")[2]
            is_parameter = isinstance(tensor, nn.Parameter)
            self._found[id(tensor)] = Holder(
                tensor, "parameter" if is_parameter else "constant", label, owner, attribute
            )
