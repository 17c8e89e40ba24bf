"""Putting back what a run changed: values, layouts, attributes, gradients and random state."""

import random
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from shapetrace.capture.memory import bytes_of, storage_of

_MUTABLE = (dict, list, set, deque)
_HOOK_TABLES = frozenset(name for name in vars(torch.nn.Module()) if "hook" in name)


def _refill(container: Any, saved: list) -> None:
    items = list(container.items() if isinstance(container, dict) else container)
    if isinstance(container, dict):
        unchanged = all(key is old_key and value is old for (key, value), (old_key, old) in zip(items, saved))
    else:
        unchanged = all(item is old for item, old in zip(items, saved))
    if not unchanged or len(items) != len(saved):
        container.clear()
        if isinstance(container, dict):
            for key, value in saved:
                container[key] = value
        else:
            (container.update if isinstance(container, set) else container.extend)(saved)


def _restore_bytes(storage: torch.UntypedStorage, saved: torch.Tensor) -> None:
    current = bytes_of(storage)[: len(saved)]
    if not torch.equal(current, saved):  # the memory may be mapped read-only
        current.copy_(saved)


def _restore_layout(tensor: torch.Tensor, data: torch.Tensor, was_leaf: bool, required_grad: bool) -> None:
    if was_leaf and not tensor.is_leaf and not tensor._is_view():
        tensor.detach_()
    if tensor.is_leaf and tensor.requires_grad != required_grad:
        tensor.requires_grad_(required_grad)
    if tensor.layout is not torch.strided or not (tensor.dtype == data.dtype and tensor.is_set_to(data)):
        tensor.data = data


class Undo:
    """A log of steps that restore the state before a run. Values are copied only just before a write."""

    def __init__(self) -> None:
        self._seen: set[object] = set()
        self._containers: list[tuple[Any, list]] = []
        self._steps: list[Callable[[], object]] = [
            partial(torch.set_rng_state, torch.get_rng_state()),
            partial(random.setstate, random.getstate()),
            partial(np.random.set_state, np.random.get_state()),
        ]
        if torch.cuda.is_initialized():
            self._steps.append(partial(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all()))

    def _is_new(self, key: object) -> bool:
        return key not in self._seen and not self._seen.add(key)  # type: ignore[func-returns-value]

    def keep_container(self, container: Any) -> None:
        if isinstance(container, _MUTABLE) and self._is_new(id(container)):
            self._containers.append(
                (container, list(container.items() if isinstance(container, dict) else container))
            )

    def keep_module(self, module: torch.nn.Module) -> None:
        """Its mode, its attributes, and which tensors and children it holds."""
        attributes = vars(module)
        if "_initialize_hook" in attributes:  # a lazy module stays initialised
            return
        self.keep_container(attributes)
        for name, value in attributes.items():
            if name not in _HOOK_TABLES and isinstance(value, _MUTABLE):
                self.keep_container(value)

    def keep_values(self, tensor: torch.Tensor) -> None:
        if tensor.is_meta:
            return
        storage = storage_of(tensor)
        if storage is None:
            if self._is_new(("values", id(tensor))):
                self._steps.append(partial(tensor.copy_, tensor.detach().clone()))
        elif self._is_new(("storage", storage._cdata)):
            self._steps.append(partial(_restore_bytes, storage, bytes_of(storage).clone()))

    def keep_layout(self, tensor: torch.Tensor) -> None:
        if not tensor.is_meta and self._is_new(("layout", id(tensor))):
            self._steps.append(
                partial(_restore_layout, tensor, tensor.detach(), tensor.is_leaf, tensor.requires_grad)
            )

    def keep_gradient(self, tensor: torch.Tensor) -> None:
        if tensor.is_leaf and self._is_new(("gradient", id(tensor))):
            self._steps.append(partial(setattr, tensor, "grad", tensor.grad))
            if tensor.grad is not None:
                self.keep_values(tensor.grad)

    def keep_generator(self, generator: torch.Generator) -> None:
        if self._is_new(id(generator)):
            self._steps.append(partial(generator.set_state, generator.get_state()))

    def restore(self) -> None:
        for container, saved in self._containers:
            _refill(container, saved)
        with torch.no_grad(), torch._C.DisableTorchFunction():
            for step in reversed(self._steps):
                step()
