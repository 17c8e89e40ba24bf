"""Finds the model's modules and weights by identity: their paths, and what kind of forward each has."""

import functools
import inspect
import weakref
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, MethodType
from typing import Any, Literal

import torch
from msgspec import Struct
from torch import nn

from shapetrace.capture.calls.code import CodeInfo, describe
from shapetrace.capture.calls.quantized import has_packed_weights, unpacked_weights
from shapetrace.capture.calls.roles import Role
from shapetrace.capture.encoding import is_lazy
from shapetrace.capture.undo import Undo
from shapetrace.records.schema import Parameter, TensorKind
from shapetrace.source.safe_getattr import captured_by, members_of
from shapetrace.source.signatures import signature_of

_READABLE = (Role.OWN, Role.STOCK, Role.INLINE)


class Holder(Struct, gc=False):
    """A tensor that existed before the run, with its path and the module's attribute that holds it."""

    tensor: torch.Tensor
    kind: TensorKind
    label: str
    module: nn.Module | None
    attribute: str | None


class Forward(Struct):
    """What runs when a module is called, which decides how the call is recorded."""

    kind: Literal["code", "layer", "opaque", "wrapper"]
    info: CodeInfo | None
    decorators: tuple[CodeType, ...] = ()  # the code that is wrapped around it

    def is_replaced_by(self, other: CodeInfo) -> bool:
        """Whether a decorator runs `other` in its place, as when it picks among implementations."""
        is_alike = self.info is not None and other.parameters == self.info.parameters
        return (
            is_alike and other.role is Role.OWN and not other.is_variadic and self.is_wrapped_in(other.code)
        )

    def is_wrapped_in(self, code: CodeType) -> bool:
        """Whether `code` is a decorator of it, or a helper of one that another file defines."""
        own_file = self.info and self.info.code.co_filename
        return any(
            code is each or code.co_filename == each.co_filename != own_file for each in self.decorators
        )


def _forward_inside(wrapper: FunctionType) -> FunctionType | None:
    """The `forward` that a decorator without `functools.wraps` hands its arguments on to."""
    if not (wrapper.__closure__ and describe(wrapper.__code__, wrapper.__globals__).hands_on):
        return None
    held = (value for name, value in captured_by(wrapper).items() if name in wrapper.__code__.co_freevars)
    return next(
        (each for each in held if inspect.isfunction(each) and each.__code__.co_name == "forward"), None
    )


def _layers_of(function: Any) -> Iterator[Any]:
    """A callable, and each that it hands its arguments on to."""
    while True:
        yield function
        if isinstance(function, nn.Module):
            return
        if type(function) is FunctionType and not (function.__closure__ or vars(function)):
            return
        if type(function) is MethodType:
            function = function.__func__
        elif isinstance(function, functools.partial):
            function = function.func
        elif hasattr(function, "__wrapped__"):
            function = function.__wrapped__
        elif inspect.isfunction(function) and (forward := _forward_inside(function)):
            function = forward
        elif not inspect.isroutine(function) and inspect.isfunction(type(function).__call__):
            function = type(function).__call__
        else:
            return


def code_of(function: Any) -> tuple[CodeInfo | None, tuple[CodeType, ...]]:
    """The code that a callable runs in the end, and the decorators on the way there."""
    *outer, function = _layers_of(function)
    if type(function) is not FunctionType:
        return None, ()
    decorators = tuple([layer.__code__ for layer in outer if type(layer) is FunctionType])
    info = describe(function.__code__, function.__globals__)
    info.seen_function = weakref.ref(function)
    return info, decorators


def bind_arguments(function: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    """Arguments by parameter name. Those gathered by **kwargs keep their own names."""
    if schema := getattr(function, "schema", None):
        names = (argument.name for argument in schema.arguments if argument.name != "self")
        return dict(zip(names, args)) | kwargs
    try:
        bound = signature_of(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}
    bound.apply_defaults()
    gathered = [name for name, p in bound.signature.parameters.items() if p.kind is p.VAR_KEYWORD]
    extra = bound.arguments.pop(gathered[0]) if gathered else {}
    return bound.arguments | extra


def _forward_of(module: nn.Module) -> Forward:
    if isinstance(module, torch.jit.ScriptModule):
        return Forward("opaque", None)
    if "_orig_mod" in module._modules:  # torch.compile
        return Forward("wrapper", None)
    info, decorators = code_of(module.forward)
    if info and info.role in _READABLE:
        return Forward("code", info, decorators)
    is_wrapper = bool(module._modules) and not (info and info.role is Role.LAYER)
    return Forward("wrapper" if is_wrapper else "layer", info, decorators)


def join_path(path: str, name: object) -> str:
    return f"{path}.{name}" if path else str(name)


def _modules_in(owner: object) -> Iterator[tuple[str, nn.Module]]:
    """Those that an object or a function holds, itself or in a list or dict."""
    for name, value in members_of(owner):
        if isinstance(value, nn.Module):
            yield str(name), value
        elif isinstance(value, list | tuple | dict):
            prefix = "" if name == "_modules" else str(name)
            for key, item in members_of(value):
                if isinstance(item, nn.Module):
                    yield join_path(prefix, key), item


class ModuleIndex:
    """The modules and weights of the traced model. Built when a recording starts; others join as they run."""

    def __init__(self, target: Any, undo: Undo | None) -> None:
        self.paths: dict[int, str] = {}
        self.holders: dict[int, Holder] = {}
        self.attributes: dict[int, dict[str, Any]] = {}  # of each module, before it ran
        self.quantized: dict[int, list[Parameter]] = {}  # the packed weights, by the id of their layer
        self._methods: dict[tuple[type, CodeInfo], bool] = {}
        self.has_unregistered = False  # a module or tensor whose path leads through a plain container
        self.modules: list[nn.Module] = []  # held, so that no id is reused
        self._parameter_names: dict[int, list[str]] = {}
        self._forwards: dict[type, Forward] = {}
        self._undo = undo
        layers = list(_layers_of(target))
        owners = [layer.__self__ if inspect.ismethod(layer) else layer for layer in layers]
        module = next((owner for owner in owners if isinstance(owner, nn.Module)), None)
        model: Any = owners[0] if module is None else self._unwrap(module)
        self.model = model
        self.entry = model.forward if isinstance(layers[-1], nn.Module) else target
        self.target_code = code = code_of(target)[0]
        is_readable = code is not None and code.role in (*_READABLE, Role.LAYER)
        is_call = code is None or code.module.startswith("torch.nn.")
        self.announces_itself = is_readable or (module is not None and is_call)
        if module is not None:
            self._add(model, "")
            self.name = getattr(self.model, "original_name", None) or type(self.model).__name__
        else:
            self.name = str(getattr(layers[-1], "name", None) or getattr(layers[-1], "__name__", "function"))
            self.name = type(self.model).__name__ if self.name == "__call__" else self.name.strip("<>")
        self._in_model = set(self.paths)
        if module is None and is_readable:
            for name, held in [pair for owner in (owners[0], layers[-1]) for pair in _modules_in(owner)]:
                self.has_unregistered = True
                self._add(held, name)

    def _unwrap(self, model: nn.Module) -> nn.Module:
        """The model inside torch.compile, DataParallel and their kind."""
        while self.forward(model).kind == "wrapper":
            inner = model._modules.get("_orig_mod", model._modules.get("module"))
            if inner is None:
                break
            model = inner
        return model

    def decorated_by(self, wrapper: CodeInfo, closure: list[Any]) -> Forward | None:
        """The target's own function, if this is the frame of one of its decorators."""
        info, decorators = code_of(self.entry)
        wraps_it = any(layer is held for layer in _layers_of(self.entry) for held in closure)
        is_readable = info is not None and info.role in _READABLE
        return (
            Forward("code", info, decorators)
            if is_readable and wraps_it and any(wrapper.code is code for code in decorators)
            else None
        )

    def is_method(self, module: nn.Module, info: CodeInfo) -> bool:
        """Whether the module's class or one of its bases has this code as a method."""
        key = type(module), info
        if key not in self._methods:
            names = {info.code.co_name, "forward"}
            members = (vars(base).get(name) for base in key[0].__mro__ for name in names)
            functions = (each for each in members if callable(each) and not isinstance(each, staticmethod))
            self._methods[key] = any(code_of(function)[0] is info for function in functions)
        return self._methods[key] or self.forward(module).info is info

    def is_in_model(self, module: nn.Module | None) -> bool:
        return id(module) in self._in_model

    def forward(self, module: nn.Module) -> Forward:
        if "forward" in module.__dict__:
            return _forward_of(module)
        known = self._forwards.get(type(module))
        if known is None:
            known = self._forwards[type(module)] = _forward_of(module)
        return known

    def keep_state(self, module: nn.Module) -> None:
        self.attributes[id(module)] = saved = vars(module).copy()
        if self._undo:
            self._undo.keep_module(module, saved)

    def _add(self, module: nn.Module, path: str) -> None:
        if id(module) in self.paths:
            return
        self.paths[id(module)] = path
        self.modules.append(module)
        self.keep_state(module)
        prefix = f"{path}." if path else ""
        for name, tensor in module._parameters.items():
            if tensor is not None:
                if id(tensor) not in self.holders:
                    self._hold(Holder(tensor, "parameter", prefix + name, module, name))
                self._parameter_names.setdefault(id(tensor), []).append(prefix + name)
        for name, buffer in module._buffers.items():
            if buffer is not None and id(buffer) not in self.holders:
                self._hold(Holder(buffer, "buffer", prefix + name, module, name))
        if has_packed_weights(type(module)):  # type: ignore[arg-type]
            self._add_packed(module, prefix)
        for name, child in module._modules.items():
            if child is not None:
                self._add(child, path if name == "_orig_mod" else prefix + name)

    def _hold(self, holder: Holder) -> None:
        self.holders[id(holder.tensor)] = holder
        if self._undo:
            self._undo.protect(holder.tensor)

    def _add_packed(self, layer: nn.Module, prefix: str) -> None:
        self.quantized[id(layer)] = listed = []
        for name, tensor in unpacked_weights(layer).items():
            if id(tensor) not in self._parameter_names:
                listed.append(Parameter((prefix + name,), tuple(tensor.shape)))
                if vars(layer).get(name) is tensor:  # a recurrent cell leaves its biases unpacked
                    self._hold(Holder(tensor, "parameter", prefix + name, layer, name))

    def path(self, module: nn.Module, caller: nn.Module | None, caller_path: str) -> str:
        """An unregistered module is named after the list or dict that holds it, or else its class."""
        if id(module) not in self.paths:
            self.has_unregistered = True
            held = (name for name, item in _modules_in(caller) if item is module)
            self._add(module, join_path(caller_path, next(held, type(module).__name__)))
        return self.paths[id(module)]

    def classes(self) -> Iterable[type]:
        return dict.fromkeys(map(type, self.modules))

    def names(self) -> set[str]:
        """Of the modules' classes, children, weights and other attributes."""
        names = {cls.__name__ for cls in self.classes()}.union(*self.attributes.values())
        for module in self.modules:
            names.update(module._modules.keys(), module._parameters.keys(), module._buffers.keys())
        return names.union(
            item.names[0].rpartition(".")[2] for listed in self.quantized.values() for item in listed
        )

    def parameter_tensors(self) -> list[torch.Tensor]:
        """In the order of `parameters`, which also lists packed ones after these."""
        tensors = (self.holders[key].tensor for key in self._parameter_names)
        return [tensor for tensor in tensors if not is_lazy(tensor)]

    def parameters(self) -> list[Parameter]:
        tensors = ((self.holders[key].tensor, names) for key, names in self._parameter_names.items())
        return [
            Parameter(tuple(dict.fromkeys(names)), tuple(tensor.shape))
            for tensor, names in tensors
            if not is_lazy(tensor)
        ] + [parameter for listed in self.quantized.values() for parameter in listed]
