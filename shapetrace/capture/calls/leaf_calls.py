"""Records calls that are shown as one step or as none: stock layers, scripted code, einops, swap_tensors."""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn

from shapetrace.capture.calls.code import CodeInfo
from shapetrace.capture.calls.modules import Holder, ModuleIndex, join_path
from shapetrace.capture.calls.quantized import unpacked_weights
from shapetrace.capture.calls.scopes import Scope
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.effects import OpWriter
from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.capture.functions import Behaviour
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.records.schema import Call, Op, tensors_in


def _settings_of(layer: nn.Module) -> str:
    try:
        return str(layer.extra_repr())
    except Exception:  # a subclass may describe itself from attributes that it lacks
        return ""


class LeafCalls:
    """Describes a call whose inside is not read. `FrameTracer` says when one begins and ends."""

    def __init__(
        self, stack: CallStack, index: ModuleIndex, table: TensorTable, ops: OpWriter, undo: Undo | None
    ) -> None:
        self._stack, self._index, self._table, self._ops, self._undo = stack, index, table, ops, undo
        self.descriptions: dict[tuple[type, str], nn.Module] = {}  # a stock layer that gave each
        self._packed: dict[int, dict[str, int]] = {}  # the weights' records, by the id of a quantized layer
        self._operands: dict[int, list[torch.Tensor]] = {}  # of each open scripted call

    def module_begins(self, module: nn.Module, call: Call) -> None:
        if call.kind == "layer":
            call.settings = _settings_of(module)  # anew each time, as the model may change an option
            self.descriptions[type(module), call.settings] = module
        elif call.kind == "opaque":
            self.scripted_begins(call, module)

    def layer_ends(self, scope: Scope) -> None:
        """The op of a quantized layer is given its weights in a closed object. Put them among its inputs."""
        layer, path = scope.module, scope.call.path
        if layer is None or id(layer) not in self._index.quantized:
            return
        if id(layer) not in self._packed:
            self._packed[id(layer)] = {
                name: self._table.identify_weight(
                    Holder(tensor, "parameter", join_path(path, name), None, None)
                )
                for name, tensor in unpacked_weights(layer).items()
                if id(tensor) not in self._index.holders
            }
        weights = self._packed[id(layer)]
        for op in scope.steps:
            if isinstance(op, Op) and "ScriptObject" in repr(op.args):
                op.kwargs["packed"] = [{"tensor": weight} for weight in weights.values()]
                op.inputs, op.action = (*op.inputs, *weights.values()), None

    def swap_begins(self, first: Any, second: Any) -> Callable[[Any, BaseException | None], None]:
        """`torch.utils.swap_tensors` refuses a tensor that has a weak reference, as a recorded one does."""
        pair, live = (first, second), self._table.live
        if self._stack.scopes and all(isinstance(tensor, torch.Tensor) for tensor in pair):
            for tensor in pair:
                self._table.entry(tensor)
        for scope in self._stack.scopes:
            scope.rebound[:] = [each for each in scope.rebound if all(each[0].ref() is not t for t in pair)]
        entries = [live.release(tensor) for tensor in pair]

        def finish(result: Any, error: BaseException | None) -> None:
            for tensor, entry in zip(pair if error else pair[::-1], entries):
                if entry:
                    live.attach(tensor, entry)
            if self._undo and not error:
                self._undo.keep_swap(first, second)

        return finish

    def initialised(self, module: nn.Module) -> None:
        """A lazy module has become what it will stay, in the middle of its first call."""
        self._index.keep_state(module)
        scope = self._stack.scopes[-1] if self._stack.scopes else None
        if scope and scope.module is module:
            scope.call.module, scope.call.name = type(module).__name__, f"{type(module).__name__}.forward"
            self.module_begins(module, scope.call)

    def scripted_begins(self, call: Call, module: nn.Module | None) -> None:
        given = self._table.live.with_records(set(tensors_in(list(call.arguments.values()))))
        weights = [] if module is None else [*module.parameters(), *module.buffers()]
        self._operands[call.id] = [*given, *weights]
        for tensor in self._operands[call.id]:
            self._table.entry(tensor)

    def scripted_ends(self, result: Any) -> None:
        table, scope = self._table, self._stack.scopes[-1]
        operands = self._operands.pop(scope.call.id)
        entries = [entry for tensor in operands if (entry := table.known(tensor))]
        op = self._stack.add_opaque("scripted", [entry.record.id for entry in entries], scope.call.span)
        for tensor, entry in zip(operands, entries):
            if entry.version is not None and entry.version != tensor._version:
                entry.memory.write(op.id, None, replaces=False)
        outputs = []

        def adopt(tensor: torch.Tensor) -> int:
            entry = table.entry(tensor) if table.known(tensor) else table.add_result(tensor, op, entries)
            if entry.record.op == op.id:
                outputs.append(entry.record.id)
            return entry.record.id

        ValueEncoder(adopt).encode(result, WHOLE)
        op.outputs = tuple(dict.fromkeys(outputs))

    def einops_begins(self, frame: FrameType, info: CodeInfo) -> Callable[[Any, BaseException | None], None]:
        variables = frame.f_locals
        name = info.code.co_name
        args: tuple
        if name == "forward":
            layer = variables["self"]
            name = info.name.partition(".")[0].lower()
            reduction = (layer.reduction,) if name == "reduce" else ()
            args, kwargs = (variables["input"], layer.pattern, *reduction), layer.axes_lengths
        elif name == "einsum":
            args, kwargs = variables[info.parameters[0]], {}
        else:
            args = tuple(variables[key] for key in info.parameters[:-1])
            kwargs = variables[info.parameters[-1]]
        behaviour = Behaviour(f"einops.{name}")
        pending = self._ops.begin(behaviour, args, dict(kwargs), frame.f_back or frame)

        def finish(result: Any, error: BaseException | None) -> None:
            if error is None:
                self._ops.end(pending, result)
            else:
                self._ops.fail(pending, error)

        return finish
