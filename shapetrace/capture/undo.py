"""Putting back what a run changed: values, layouts, attributes, gradients and random state."""

import dataclasses
import operator
import random
import re
from collections import deque
from collections.abc import Callable
from functools import partial
from itertools import chain
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from shapetrace.capture.encoding import is_lazy
from shapetrace.capture.tensors.memory import bytes_of, is_dense, storage_of, unwrapped
from shapetrace.source.safe_getattr import own_attributes

_MUTABLE = (dict, list, set, deque)
_SETTLED = frozenset((type(None), bool, int, float, str, tuple))
_BASE_ATTRIBUTES = frozenset(vars(nn.Module()))
_TABLES = operator.itemgetter("_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks")
_HELD_ELSEWHERE = (torch.Tensor, nn.Module, int)
_MAX_ARRAY_BYTES = 1 << 20
_STATE_DEPTH = 3
_MAX_NESTED_ITEMS = 256


def _refill(container: Any, saved: Any) -> None:
    """`saved` is a dict for a dict, and a list for any other container."""
    is_dict = type(saved) is dict
    if (
        len(container) == len(saved)
        and all(map(operator.is_, container, saved))
        and (not is_dict or all(map(operator.is_, container.values(), saved.values())))
    ):
        return
    container.clear()
    if is_dict:
        for key, value in saved.items():  # a subclass may refuse update()
            container[key] = value
    else:
        (container.update if isinstance(container, set) else container.extend)(saved)


def _hold_the_same(tables: list[dict], saved: list[dict]) -> bool:
    flat = chain.from_iterable
    return (
        list(map(len, tables)) == list(map(len, saved))
        and all(map(operator.is_, flat(tables), flat(saved)))
        and all(map(operator.is_, flat(map(dict.values, tables)), flat(map(dict.values, saved))))
    )


def _restore_bytes(storage: torch.UntypedStorage, saved: torch.Tensor) -> None:
    current = bytes_of(storage)[: len(saved)]
    if not torch.equal(current, saved):  # the memory may be mapped read-only
        current.copy_(saved)


def _restore_layout(tensor: torch.Tensor, data: torch.Tensor, was_leaf: bool, required_grad: bool) -> None:
    if was_leaf and not tensor.is_leaf and not tensor._is_view():
        tensor.detach_()
    if is_dense(tensor) and not (tensor.dtype == data.dtype and tensor.is_set_to(data)):
        tensor.data = data
    if tensor.is_leaf and tensor.requires_grad != required_grad:
        tensor.requires_grad_(required_grad)


def _reseed_cuda() -> None:
    """The run was the first to use CUDA, so its generators had been seeded and no more."""
    if torch.cuda.is_initialized():
        for generator in torch.cuda.default_generators:
            generator.manual_seed(generator.initial_seed())


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


class Undo:
    """A log of steps that restore the state before a run. Values are copied only just before a write."""

    def __init__(self) -> None:
        self.protected: list[torch.Tensor] = []  # the inputs and weights
        self._has_kept_layouts = False
        self._seen: dict[object, object] = {}  # holds each object, so that its id is not reused
        self._containers: list[tuple[Any, Any]] = []
        self._tables: list[dict] = []  # of modules; there are many, and they are compared all at once
        self._saved_tables: list[dict] = []
        self._grad_mode = torch.is_grad_enabled()
        self._steps: list[Callable[[], object]] = [
            partial(torch.set_rng_state, torch.get_rng_state()),
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state(legacy=False)),
            partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
            if torch.cuda.is_initialized()
            else _reseed_cuda,
        ]

    def _is_new(self, key: object, holder: object) -> bool:
        if key in self._seen:
            return False
        self._seen[key] = holder
        return True

    def keep_container(self, container: Any) -> None:
        if isinstance(container, _MUTABLE) and self._is_new(id(container), container):
            self._containers.append(
                (container, dict(container) if isinstance(container, dict) else list(container))
            )

    def keep_module(self, module: nn.Module, attributes: dict[str, Any]) -> None:
        """Its mode, its hooks, which tensors and children it holds, and its other `attributes`, a copy."""
        if "_initialize_hook" in attributes or isinstance(module, torch.jit.ScriptModule):
            return  # a lazy module stays initialised, and a scripted one keeps its state elsewhere
        tables = _TABLES(attributes)
        self._tables += (vars(module), *tables)
        self._saved_tables += (attributes, *map(dict, tables))
        if attributes["_non_persistent_buffers_set"]:
            self.keep_container(attributes["_non_persistent_buffers_set"])
        for name in attributes.keys() - _BASE_ATTRIBUTES:
            if type(attributes[name]) not in _SETTLED:
                self._keep_state(attributes[name], _package_of(module), _STATE_DEPTH)

    def _keep_state(self, value: Any, package: str, depth: int) -> None:
        """Containers, generators and the model's own helper objects. A logger or a pool is left alone."""
        if id(value) in self._seen or issubclass(type(value), _HELD_ELSEWHERE):
            return
        if isinstance(value, torch.Generator | random.Random | np.random.RandomState | np.random.Generator):
            self.keep_generator(value)
            return
        if type(value) is np.ndarray:
            if value.flags.writeable and value.nbytes <= _MAX_ARRAY_BYTES and self._is_new(id(value), value):
                self._steps.append(partial(np.copyto, value, value.copy()))
            return
        if not isinstance(value, _MUTABLE):
            is_plain = isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(type(value))
            if not (is_plain or _package_of(value) == package) or not self._is_new(id(value), value):
                return
            value = own_attributes(value)
        self.keep_container(value)
        if depth > 1 and len(value) <= _MAX_NESTED_ITEMS:
            for item in dict.values(value) if isinstance(value, dict) else value:
                if type(item) not in _SETTLED:
                    self._keep_state(item, package, depth - 1)

    def keep_scripted_state(self, module: nn.Module) -> None:
        """Scripted code assigns its buffers and attributes inside torch."""
        for part in module.modules():
            if isinstance(part, torch.jit.ScriptModule) and self._is_new(id(part), part):
                state = part._c
                for name in re.findall(r'prim::SetAttr\[name="(\w+)"\]', _script_of(state)):
                    if state.hasattr(name):
                        self._steps.append(partial(state.setattr, name, state.getattr(name)))

    def keep_values(self, tensor: torch.Tensor) -> None:
        if tensor.is_meta:
            return
        storage = storage_of(tensor)
        if storage is None:
            if self._is_new(("values", id(tensor)), tensor):
                self._steps.append(partial(tensor.copy_, tensor.detach().clone()))
        elif self._is_new(("storage", storage._cdata), storage):
            with torch._C._DisableFuncTorch():
                self._steps.append(partial(_restore_bytes, storage, bytes_of(storage).clone()))

    def keep_layout(self, tensor: torch.Tensor) -> None:
        is_real = not (is_lazy(tensor) or tensor.is_meta) and unwrapped(tensor) is None
        if is_real and self._is_new(("layout", id(tensor)), tensor):
            with torch._C._DisableFuncTorch():
                state = tensor.detach(), tensor.is_leaf, tensor.requires_grad
            self._steps.append(partial(_restore_layout, tensor, *state))

    def keep_gradient(self, tensor: torch.Tensor) -> None:
        if tensor.is_leaf and self._is_new(("gradient", id(tensor)), tensor):
            self._steps.append(partial(setattr, tensor, "grad", tensor.grad))
            if tensor.grad is not None:
                self.keep_values(tensor.grad)

    def keep_gradients(self) -> None:
        """Before a backward pass."""
        for tensor in self.protected:
            self.keep_gradient(tensor)

    def keep_layouts(self) -> None:
        """Before code that may call `set_`, which no mode sees."""
        if not self._has_kept_layouts:
            self._has_kept_layouts = True
            for tensor in self.protected:
                self.keep_layout(tensor)

    def keep_generator(self, generator: Any) -> None:
        if not self._is_new(id(generator), generator) or isinstance(generator, random.SystemRandom):
            return
        if isinstance(generator, random.Random):
            self._steps.append(partial(generator.setstate, generator.getstate()))
        elif isinstance(generator, np.random.Generator):
            self._steps.append(
                partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
            )
        else:
            self._steps.append(partial(generator.set_state, generator.get_state()))

    def restore(self) -> None:
        if not _hold_the_same(self._tables, self._saved_tables):
            self._containers += zip(self._tables, self._saved_tables)
        for container, saved in self._containers:
            _refill(container, saved)
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for step in reversed(self._steps):
                step()
        torch.set_grad_enabled(self._grad_mode)


def _script_of(state: Any) -> str:
    return "".join(str(state._get_method(name).graph) for name in state._method_names())
