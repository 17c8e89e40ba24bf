"""Explains what the function mode did not see: a tensor that no op returned, or a write that no op made."""

from typing import Any, Protocol

import numpy as np
import torch

from shapetrace.capture.calls.modules import Holder, ModuleIndex
from shapetrace.capture.calls.scopes import OpenCalls, Scope
from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.capture.tensors.constants import ConstantSearch
from shapetrace.capture.tensors.live import LiveTensor, LiveTensors
from shapetrace.capture.tensors.memory import addresses_of, overlap, storage_of
from shapetrace.capture.tensors.untraced_inputs import History, VariableLog
from shapetrace.records.schema import Op, Run, tensors_in
from shapetrace.source.safe_getattr import MISSING, peek

_RECENT_STEPS = 8


def _name_for(callee: Any) -> str:
    if callee is torch.from_numpy:
        return "from_numpy"
    if isinstance(callee, torch.jit.ScriptFunction | torch.ScriptMethod):
        return "scripted"
    is_constructor = isinstance(callee, type) and callee.__module__ == "torch"
    return callee.__name__ if is_constructor and callee.__name__.endswith("Tensor") else "untraced"


class Versions(Protocol):
    """Gives a tensor the record of its present values. `TensorTable` passes itself as this."""

    def identify(self, tensor: torch.Tensor) -> int: ...
    def caught_up(self, tensor: torch.Tensor, old: LiveTensor) -> LiveTensor: ...


class UntracedSteps:
    """Finds who held an unknown tensor, or adds an opaque op for the code that made or wrote it.

    `TensorTable` asks. `LineTracer` says which variable or object is being given a value at that moment.
    """

    def __init__(self, run: Run, open_calls: OpenCalls, index: ModuleIndex, live: LiveTensors) -> None:
        self.storing: str | None = None  # the variable whose new value is being met
        self.changing: object = None  # the object whose new item is being met
        self._run, self._calls, self._index, self._live = run, open_calls, index, live
        self._constants = ConstantSearch(index, live)
        self._variables: dict[int, VariableLog] = {}  # of the latest call at each depth

    def holder_of(self, tensor: torch.Tensor) -> Holder | None:
        modules = [scope.module for scope in reversed(self._calls.scopes) if scope.module is not None]
        return self._constants.find(tensor, modules, self.storing, self.changing)

    def maker_of(self, tensor: torch.Tensor, versions: Versions) -> tuple[Op, bool]:
        """An op for whatever made the tensor, and whether that left it without values."""
        scope = self._calls.scopes[-1]
        history, position = self._history(scope, versions), scope.position()[1]
        is_finished = self.storing is not None or self.changing is not None
        found = history.makers(None if is_finished else position, self.storing) if history else None
        # NumPy may hand back memory that has been written since it left.
        inputs = self._sharing_memory_with(tensor, versions)
        if found is None or not (found.calls or found.tensors):
            return self._calls.add_opaque("untraced", inputs + self._everything(scope), position), False
        if scope.info and scope.frame and scope.frame.f_code is not scope.info.code:  # inside a lambda
            inputs += self._tensors_within(list(scope.frame.f_locals.values()), versions)
        if storage_of(tensor) is None:  # a wrapper is given what it wraps after it is made
            inputs += tensors_in(list(scope.call.arguments.values()))
        callee = self._peek(scope, found.callee) if found.callee else MISSING
        name = _name_for(callee)
        op = self._calls.add_opaque(name, inputs + found.tensors, found.span or position)
        return op, name.endswith("Tensor") and not found.is_given_items

    def writer_of(
        self, tensor: torch.Tensor, entry: LiveTensor, versions: Versions, is_certain: bool = True
    ) -> Op | None:
        """An op for whatever changed the tensor. Unless that `is_certain`, only if a call was given it."""
        scope = self._calls.scopes[-1]
        history, extent = self._history(scope, versions), addresses_of(tensor)

        def is_over_it(name: str) -> bool:
            value = self._peek(scope, name)
            return any(self._is_over(item, entry, extent) for item in _items(value))

        inputs = history.writers(is_over_it, is_certain) if history else None
        others = self._sharing_memory_with(tensor, versions)
        if inputs is None and not is_certain:
            return None
        if inputs is None and not others:
            escaped = [tensor for op in self._run.ops if op.escapes for tensor in op.reads]
            inputs = self._everything(scope) + escaped
        return self._calls.add_opaque("unseen_write", (inputs or []) + others, scope.position()[1])

    def _is_over(self, value: Any, entry: LiveTensor, extent: range) -> bool:
        if isinstance(value, np.ndarray):
            return value.__array_interface__["data"][0] in extent
        other = self._live.known(value)
        return other is not None and other.memory is entry.memory

    def _history(self, scope: Scope, versions: Versions) -> History | None:
        if not (scope.info and scope.info.function and scope.frame and scope.call.lines):
            return None
        depth = len(self._calls.scopes)
        if depth not in self._variables or self._variables[depth].call is not scope.call:
            self._variables[depth] = VariableLog(scope.call)
        return History(
            self._variables[depth],
            scope.steps,
            scope.info.function,
            lambda name: self._tensors_within(self._peek(scope, name), versions),
        )

    def _peek(self, scope: Scope, name: str) -> Any:
        frame = scope.frame
        return peek(tuple(name.split(".")), frame.f_locals, frame.f_globals) if frame else MISSING

    def _tensors_within(self, value: Any, versions: Versions) -> list[int]:
        """Those that the run already knows, and weights."""
        found = []

        def note(tensor: torch.Tensor) -> int:
            if entry := self._live.known(tensor):
                found.append(versions.caught_up(tensor, entry).record.id)
            elif id(tensor) in self._index.holders:
                found.append(versions.identify(tensor))
            return 0

        ValueEncoder(note).encode(
            list(value.parameters()) if isinstance(value, torch.nn.Module) else value, WHOLE
        )
        return found

    def _sharing_memory_with(self, tensor: torch.Tensor, versions: Versions) -> list[int]:
        """Written tensors that reach the same addresses through NumPy, under another storage object."""
        extent, own = addresses_of(tensor), self._live.known(tensor)
        return [
            versions.caught_up(other, entry).record.id
            for other, entry in self._live.shared()
            if entry.memory.epoch and not (own and own.memory is entry.memory)
            if overlap(extent, addresses_of(other))
        ]

    def _everything(self, scope: Scope) -> list[int]:
        """Where the source singles nothing out, every tensor that the call holds counts as an input."""
        call = scope.call
        held = [*call.arguments.values(), *{name: value for _, name, value in call.bindings}.values()]
        for step in scope.steps[-_RECENT_STEPS:]:
            held += [{"tensor": tensor} for tensor in step.outputs] if isinstance(step, Op) else [step.result]
        return list(tensors_in(held))


def _items(value: Any) -> list[Any]:
    return list(value) if type(value) in (list, tuple) else [value]
