"""The model's modules and weights, by identity: their paths, and what kind of forward each has."""

import functools
import inspect
from typing import Any, Literal, NamedTuple

import torch
from torch import nn

from shapetrace.capture.code import CodeInfo, Role, describe
from shapetrace.capture.undo import Undo
from shapetrace.schema import Parameter, TensorKind


class Holder(NamedTuple):
    tensor: torch.Tensor
    kind: TensorKind
    label: str
    module: nn.Module | None
    attribute: str | None


class Forward(NamedTuple):
    kind: Literal["code", "layer", "opaque", "wrapper"]
    info: CodeInfo | None
    decorators: frozenset[int]  # ids of the code objects wrapped around it


def code_of(function: Any) -> tuple[CodeInfo | None, frozenset[int]]:
    """The code that a callable runs in the end, and the decorators on the way there."""
    decorators = set()
    while True:
        function = getattr(function, "__func__", function)
        if isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            decorators.add(id(getattr(function, "__code__", None)))
            function = function.__wrapped__
        elif not inspect.isroutine(function) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            break
    if not inspect.isfunction(function):
        return None, frozenset()
    return describe(function.__code__, function.__globals__), frozenset(decorators)


def _forward_of(module: nn.Module) -> Forward:
    if isinstance(module, torch.jit.ScriptModule):
        return Forward("opaque", None, frozenset())
    if "_orig_mod" in module._modules:  # torch.compile
        return Forward("wrapper", None, frozenset())
    info, decorators = code_of(module.forward)
    if info and info.role in (Role.OWN, Role.STOCK, Role.INLINE):
        return Forward("code", info, decorators)
    is_wrapper = bool(module._modules) and not (info and info.role is Role.LAYER)
    return Forward("wrapper" if is_wrapper else "layer", info, decorators)


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _members(name: str, value: object) -> list[tuple[str, object]]:
    if isinstance(value, list | tuple):
        return [(f"{name}.{place}", item) for place, item in enumerate(value)]
    if isinstance(value, dict):
        return [(f"{name}.{key}", item) for key, item in value.items()]
    return [(name, value)]


class ModuleIndex:
    def __init__(self, target: Any, undo: Undo | None) -> None:
        self.paths: dict[int, str] = {}
        self.modules: list[nn.Module] = []
        self.holders: dict[int, Holder] = {}
        self._parameter_names: dict[int, list[str]] = {}
        self._forwards: dict[type, Forward] = {}
        self._undo = undo
        self.model = model = getattr(target, "__self__", target)
        while isinstance(model, nn.Module) and self.forward(model).kind == "wrapper":
            inner = model._modules.get("_orig_mod", model._modules.get("module"))
            if inner is None:
                break
            if undo:
                undo.keep_module(model)
            self.model = model = inner
        if isinstance(model, nn.Module):
            self._add(model, "")

    def forward(self, module: nn.Module) -> Forward:
        if "forward" in module.__dict__:
            return _forward_of(module)
        known = self._forwards.get(type(module))
        if known is None:
            known = self._forwards[type(module)] = _forward_of(module)
        return known

    def _add(self, module: nn.Module, path: str) -> None:
        if id(module) in self.paths:
            return
        self.paths[id(module)] = path
        self.modules.append(module)
        if self._undo:
            self._undo.keep_module(module)
        self.add_weights(module)
        for name, child in module._modules.items():
            if child is not None:
                self._add(child, path if name == "_orig_mod" else _join(path, name))

    def add_weights(self, module: nn.Module) -> None:
        path = self.paths[id(module)]
        tables: tuple[tuple[TensorKind, Any], ...] = (
            ("parameter", module._parameters),
            ("buffer", module._buffers),
        )
        for kind, table in tables:
            for name, tensor in table.items():
                if tensor is not None:
                    label = _join(path, name)
                    self.holders.setdefault(id(tensor), Holder(tensor, kind, label, module, name))
                    if kind == "parameter":
                        self._parameter_names.setdefault(id(tensor), []).append(label)

    def path(self, module: nn.Module, caller: nn.Module | None, caller_path: str) -> str:
        """A module that is not registered is named after the list or dict that holds it, or else its class."""
        if id(module) not in self.paths:
            attributes = vars(caller).items() if caller is not None else ()
            held = (
                label for name, value in attributes for label, item in _members(name, value) if item is module
            )
            self._add(module, _join(caller_path, next(held, type(module).__name__).removeprefix("_modules.")))
        return self.paths[id(module)]

    def find_constant(
        self, tensor: torch.Tensor, namespaces: list[tuple[Any, dict[str, Any]]]
    ) -> Holder | None:
        """Look for a tensor among plain attributes and globals, each namespace given with its owner."""
        for owner, namespace in namespaces:
            module = owner if isinstance(owner, nn.Module) else None
            for name, value in namespace.items():
                for label, item in _members(name, value):
                    if item is tensor:
                        kind: TensorKind = "parameter" if isinstance(tensor, nn.Parameter) else "constant"
                        label = label.removeprefix("_parameters.").removeprefix("_buffers.")
                        return Holder(
                            tensor, kind, _join(self.paths.get(id(module), ""), label), module, label
                        )
        return None

    def parameters(self) -> list[Parameter]:
        tensors = ((self.holders[key].tensor, names) for key, names in self._parameter_names.items())
        return [
            Parameter(tuple(dict.fromkeys(names)), tuple(tensor.shape))
            for tensor, names in tensors
            if not nn.parameter.is_lazy(tensor)
        ]
