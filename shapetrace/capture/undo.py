"""Puts back what a run under `trace` changed: values, layouts, attributes, gradients and random state."""

import dataclasses
import operator
import warnings
from collections import deque
from functools import partial
from itertools import chain, filterfalse
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import nn

from shapetrace.capture.backups import Backups, Restore, storage_copy
from shapetrace.capture.encoding import is_lazy, tensors_among
from shapetrace.capture.random_state import GENERATORS, generator_state, global_state
from shapetrace.capture.scripted_calls import attributes_of, effects_of
from shapetrace.capture.tensors.memory import PLAIN_TENSORS, is_dense, storage_of, unwrapped
from shapetrace.source.safe_getattr import own_attributes

_MUTABLE = (dict, list, set, deque, bytearray)
_SETTLED = frozenset((type(None), bool, int, float, str))
_BASE_ATTRIBUTES = frozenset(vars(nn.Module()))
_TABLES = operator.itemgetter(
    "_parameters", "_buffers", "_modules", "_forward_hooks", "_forward_pre_hooks", "_backward_hooks",
    "_backward_pre_hooks", "_forward_hooks_with_kwargs", "_forward_pre_hooks_with_kwargs",
    "_forward_hooks_always_called",
)  # fmt: skip
_HELD_ELSEWHERE = (torch.Tensor, nn.Module, int)
_MAX_NESTED_OBJECTS = 100_000  # a model may hold a whole data set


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
    if list(map(len, tables)) != list(map(len, saved)):
        return False
    flat = chain.from_iterable
    return list(flat(tables)) == list(flat(saved)) and all(
        map(operator.is_, flat(map(dict.values, tables)), flat(map(dict.values, saved)))
    )


def _restore_layout(tensor: torch.Tensor, data: torch.Tensor, was_leaf: bool, required_grad: bool) -> None:
    if was_leaf and not tensor.is_leaf and not tensor._is_view():
        tensor.detach_()
    if is_dense(tensor) and not (tensor.dtype == data.dtype and tensor.is_set_to(data)):
        tensor.data = data
    if tensor.is_leaf and tensor.requires_grad != required_grad:
        tensor.requires_grad_(required_grad)


def _restore_history(tensor: torch.Tensor, history: Any, copy: torch.Tensor) -> None:
    """An in-place op has become part of the tensor's graph. The copy leads to the graph as it was."""
    if tensor.grad_fn is not history:
        with torch.enable_grad():
            tensor.detach_().copy_(copy)


def _swap(first: torch.Tensor, second: torch.Tensor) -> None:
    first.__class__, second.__class__ = second.__class__, first.__class__
    first.__dict__, second.__dict__ = second.__dict__, first.__dict__
    torch._C._swap_tensor_impl(first, second)


def _package_of(value: object) -> str:
    return type(value).__module__.partition(".")[0]


class Undo:
    """A log of steps that restore the state before a run. The observers add to it; `Recorder` replays it.

    Values are copied only just before a write, or before code whose writes cannot be seen.
    """

    def __init__(self) -> None:
        self.has_hidden_writes = False  # the run may write where a function mode alone would not notice
        self._protected: list[tuple[torch.Tensor, int | None]] = []  # the inputs and weights, with versions
        self._gradient_hooks: list[tuple[torch.Tensor, dict]] = []
        self._seen: dict[object, object] = {}  # holds each object, so that its id is not reused
        self._containers: list[tuple[Any, Any]] = []
        self._tables: list[dict] = []  # of modules; there are many, and they are compared all at once
        self._saved_tables: list[dict] = []
        self._empty_tables: list[dict] = []  # as those of hooks mostly are
        self._objects_left = _MAX_NESTED_OBJECTS
        self._backups = Backups()
        self._grad_mode = torch.is_grad_enabled()
        self._steps: list[Restore] = global_state()
        self._version_counters: list[Any] = []
        self._scripted_writers: set[int] = set()

    def protect(self, tensor: torch.Tensor) -> None:
        """An input or a weight."""
        is_counted = type(tensor) in PLAIN_TENSORS and not tensor.is_inference()
        self._protected.append((tensor, tensor._version if is_counted else None))
        if is_counted and tensor.requires_grad:
            self._gradient_hooks.append((tensor, dict(tensor._backward_hooks or ())))

    def _is_new(self, key: object, holder: object) -> bool:
        if key in self._seen:
            return False
        self._seen[key] = holder
        return True

    def keep_container(self, container: Any) -> None:
        """A list, dict, set or NumPy array, without what it holds."""
        if isinstance(container, np.ndarray):
            is_in_memory = container.flags.writeable and not isinstance(container, np.memmap)
            if is_in_memory and self._is_new(id(container), container):
                self._steps += self._backups.of_array(container)
        elif isinstance(container, _MUTABLE) and self._is_new(id(container), container):
            self._containers.append(
                (container, dict(container) if isinstance(container, dict) else list(container))
            )

    def keep_module(self, module: nn.Module, attributes: dict[str, Any]) -> None:
        """Its mode, its hooks, which tensors and children it holds, and its other `attributes`, a copy."""
        if "_initialize_hook" in attributes or isinstance(module, torch.jit.ScriptModule):
            return  # a lazy module stays initialised, and a scripted one keeps its state elsewhere
        tables = _TABLES(attributes)
        self._empty_tables += filterfalse(None, tables)
        self._tables += vars(module), *filter(None, tables)
        self._saved_tables += attributes, *map(dict, filter(None, tables))
        if attributes["_buffers"]:
            self.keep_container(attributes["_non_persistent_buffers_set"])
        for name in attributes.keys() - _BASE_ATTRIBUTES:
            value = attributes[name]
            if type(value) not in _SETTLED and not (
                type(value) is tuple and _SETTLED.issuperset(map(type, value))
            ):
                self.keep_attribute(value, _package_of(module))

    def keep_attribute(self, attribute: Any, package: str) -> None:
        """Containers, arrays, generators and the model's own helper objects, but no logger or pool."""
        queue = [attribute]
        for value in queue:
            cls = type(value)
            if id(value) in self._seen or issubclass(cls, _HELD_ELSEWHERE):
                continue
            if issubclass(cls, GENERATORS):
                self.keep_generator(value)
                continue
            if not issubclass(cls, (*_MUTABLE, tuple, np.ndarray)):
                is_plain = issubclass(cls, SimpleNamespace) or dataclasses.is_dataclass(cls)
                if not (is_plain or _package_of(value) == package) or not self._is_new(id(value), value):
                    continue
                value = own_attributes(value)
            self.keep_container(value)
            items = (
                ()
                if issubclass(cls, np.ndarray)
                else dict.values(value)
                if isinstance(value, dict)
                else value
            )
            if len(items) <= self._objects_left and not _SETTLED.issuperset(map(type, items)):
                self._objects_left -= len(items)
                queue += [item for item in items if type(item) not in _SETTLED]

    def before_scripted_call(self, function: Any, args: tuple, kwargs: dict) -> None:
        """Scripted code writes to its arguments and assigns its attributes inside torch, unannounced."""
        with torch._C.DisableTorchFunction():
            if self._is_new(id(function), function):
                self._keep_scripted_state(function)
            if id(function) in self._scripted_writers:
                for tensor in tensors_among([args, kwargs]):
                    self._keep_in_advance(tensor)

    def _keep_scripted_state(self, function: Any) -> None:
        effects = effects_of(function)
        if effects.writes:
            self._scripted_writers.add(id(function))
        if isinstance(function, torch._C.ScriptMethod) and (effects.writes or effects.attributes_set):
            names = effects.attributes_read | effects.attributes_set
            for owner, name, value in attributes_of(function.owner, names):
                if name in effects.attributes_set or isinstance(value, list | dict):
                    self._steps.append(partial(owner.setattr, name, value))
                for tensor in tensors_among(value) if effects.writes else ():
                    self._keep_in_advance(tensor)

    def before_other_thread(self) -> None:
        """What the model hands to another thread is not seen."""
        self.has_hidden_writes = True
        if self._is_new("thread", None):
            for tensor, _ in self._protected:
                self._keep_in_advance(tensor)

    def _keep_in_advance(self, tensor: torch.Tensor) -> None:
        if not is_lazy(tensor):
            self.keep_layout(tensor)
            self.keep_values(tensor, is_certain=False)

    def keep_values(self, tensor: torch.Tensor, is_certain: bool = True) -> None:
        """`is_certain`: the tensor is about to be written."""
        if tensor.is_meta:
            return
        storage = storage_of(tensor)
        if storage is None:
            if self._is_new(("values", id(tensor)), tensor):
                self._steps.append(partial(tensor.copy_, tensor.detach().clone()))
        elif self._is_new(("storage", storage._cdata), storage):
            self._steps += [storage_copy(storage)] if is_certain else self._backups.of_storage(storage)

    def keep_history(self, tensor: torch.Tensor) -> None:
        """Before a write to an input that is itself the result of differentiable ops."""
        whole = tensor if tensor._base is None else tensor._base
        is_tracked = whole.grad_fn is not None and torch.is_grad_enabled() and unwrapped(tensor) is None
        if is_tracked and self._is_new(("history", id(whole)), whole):
            self._steps.append(partial(_restore_history, whole, whole.grad_fn, whole.clone()))

    def keep_swap(self, first: torch.Tensor, second: torch.Tensor) -> None:
        """After `torch.utils.swap_tensors`."""
        self.has_hidden_writes = True
        self._steps.append(partial(_swap, first, second))

    def keep_layout(self, tensor: torch.Tensor) -> None:
        is_real = not (is_lazy(tensor) or tensor.is_meta) and unwrapped(tensor) is None
        if is_real and self._is_new(("layout", id(tensor)), tensor):
            with torch._C._DisableFuncTorch():
                state = tensor.detach(), tensor.is_leaf, tensor.requires_grad
            self._steps.append(partial(_restore_layout, tensor, *state))
            if not tensor.is_inference():  # or a backward pass that is still to come would refuse the tensor
                counter = torch.autograd._unsafe_preserve_version_counter(state[0])
                self._version_counters.append(counter)

    def keep_gradient(self, tensor: torch.Tensor) -> None:
        if tensor.is_leaf and self._is_new(("gradient", id(tensor)), tensor):
            self._steps.append(partial(setattr, tensor, "grad", tensor.grad))
            if tensor.grad is not None:
                self.keep_values(tensor.grad)

    def keep_gradients(self) -> None:
        """Before a backward pass."""
        for tensor, _ in self._protected:
            self.keep_gradient(tensor)

    def keep_layouts(self) -> None:
        """Before code that may call `set_`, which no mode sees."""
        self.has_hidden_writes = True
        if self._is_new("layouts", None):
            for tensor, _ in self._protected:
                self.keep_layout(tensor)

    def keep_generator(self, generator: Any) -> None:
        if self._is_new(id(generator), generator):
            self._steps += generator_state(generator)

    def restore(self) -> None:
        if not _hold_the_same(self._tables, self._saved_tables):
            self._containers += zip(self._tables, self._saved_tables)
        for table in filter(None, self._empty_tables):
            table.clear()
        for container, saved in self._containers:
            _refill(container, saved)
        with torch.no_grad(), torch._C.DisableTorchFunction():
            while self._steps:  # an interrupted replay goes on where it stopped
                self._steps[-1]()
                self._steps.pop()
            for tensor, hooks in reversed(self._gradient_hooks):
                if tensor._backward_hooks is not None:
                    _refill(tensor._backward_hooks, hooks)
            for counter in reversed(self._version_counters):
                counter.__exit__()
            missed = [
                tensor
                for tensor, version in self._protected
                if version is not None and version != tensor._version and not self._has_values_of(tensor)
            ]
        torch.set_grad_enabled(self._grad_mode)
        self._backups.close()
        if missed:
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in missed[:4])
            message = f"An extension or another thread wrote to weights or inputs of shape {shapes}, unseen."
            warnings.warn(f"{message} trace() could not undo that.", RuntimeWarning, stacklevel=2)

    def _has_values_of(self, tensor: torch.Tensor) -> bool:
        storage = storage_of(tensor)
        return storage is None or tensor.is_meta or ("storage", storage._cdata) in self._seen
