"""One recording: starts and stops the observers, and notes what concerns the run as a whole."""

import contextlib
import sys
import threading
from collections.abc import Callable, Mapping
from types import FrameType, TracebackType
from typing import Any

import torch
from torch import nn
from torch._C import DisableTorchFunction

from shapetrace.capture import unseen
from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.code import CodeInfo, Role
from shapetrace.capture.encoding import WHOLE, Encoder
from shapetrace.capture.frames import CallStack, bind_arguments
from shapetrace.capture.functions import Behaviour
from shapetrace.capture.modules import Holder, ModuleIndex
from shapetrace.capture.ops import OpMode, Runaway
from shapetrace.capture.tensors import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.errors import OpLimitError, UsageError
from shapetrace.files import without_paths
from shapetrace.schema import Call, Failure, Notice, Op, Run, tensors_in

_LINES_PER_OP = 20
_COPIED_INPUT_BYTES = 16 << 20
_this_thread = threading.local()


class Recorder:
    """A context manager that records the calls of `target` into `run`."""

    def __init__(self, target: Any, axes: Mapping[str, Any] | None, values: bool, max_ops: int) -> None:
        if not callable(target):
            raise UsageError(f"Expected a module or a function to trace, got {type(target).__name__}.")
        if axes is not None and not isinstance(axes, Mapping):
            raise UsageError('axes must map parameters to axis names, as in {"x": "B seq_len enc_in"}.')
        self.run = Run()
        self._target, self._input_axes, self._values, self._max_ops = target, axes or {}, values, max_ops
        self._undo: Undo | None = None
        self._inputs: list[torch.Tensor] = []
        self._layer_settings: dict[int, str] = {}

    def run_and_undo(self, args: tuple, kwargs: dict[str, Any]) -> None:
        self._undo = Undo()
        target = self._target
        try:
            with self:
                code = self._stack.target_code
                if isinstance(target, nn.Module) or (code and code.role is not Role.IGNORED):
                    target(*args, **kwargs)
                    return
                name = getattr(target, "__name__", None) or getattr(target, "name", type(target).__name__)
                with DisableTorchFunction():
                    self._stack.open_plain_root(name, bind_arguments(target, args, kwargs))
                result = target(*args, **kwargs)
                with DisableTorchFunction():
                    self._stack.close(result, raised=False)
        finally:
            self._undo.restore()
            self._undo = None

    def __enter__(self) -> "Recorder":
        if getattr(_this_thread, "recording", False):
            raise UsageError(
                "A recording is already running in this thread, and recordings cannot be nested."
            )
        run, undo = self.run, self._undo
        self._index = index = ModuleIndex(self._target, undo)
        self._axes = AxisTracker(run, index.model)
        self._table = TensorTable(run, index, self._axes, self._values, undo)
        self._table.find_holder, self._table.unseen_op = self._find_holder, self._unseen_op
        self._stack = CallStack(
            run, self._target, index, self._table, self._axes, self, self._max_ops * _LINES_PER_OP
        )
        self._mode = OpMode(run, self._stack, self._table, self._axes, undo, self._max_ops)
        self._mode.before_backward = self._keep_gradients
        is_module = isinstance(index.model, nn.Module)
        run.name = (
            type(index.model).__name__
            if is_module
            else getattr(self._target, "__name__", "function").strip("<>")
        )
        run.training = is_module and index.model.training
        with contextlib.ExitStack() as cleanup:
            # Importing the compiler doubles start-up, and where it is not loaded nothing is compiled.
            if "torch._dynamo" in sys.modules:
                cleanup.enter_context(_eager())
            cleanup.callback(setattr, _this_thread, "recording", False)
            _this_thread.recording = True
            cleanup.enter_context(self._mode)
            self._previous_tracer = sys.gettrace()
            self._cleanup = cleanup.pop_all()
        sys.settrace(self._stack.on_call)
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        sys.settrace(self._previous_tracer)
        self._cleanup.close()
        stack = self._stack
        with DisableTorchFunction():
            # Calls are still open if the exception came from inside the tracer, as Ctrl-C may.
            if stack.scopes and error is not None and (stack.raised is None or stack.raised[0] is not error):
                stack.raised = error, stack.scopes[-1].call.id, stack.scopes[-1].position()[1]
            while stack.scopes:
                stack.close(None, raised=True)
            self._finish()
        if isinstance(error, Runaway):
            raise OpLimitError(*error.args) from None

    def _finish(self) -> None:
        run = self.run
        self._axes.finish()
        run.parameters = self._index.parameters()
        if self._mode.kept_off_cuda:
            self._notice("cuda_kept")
        if run.device == "meta":
            self._notice("meta")
        elif self._table.sampler is None:
            self._notice("no_values")
        elif self._table.sampler.exhausted:
            self._notice("value_budget")
        # The observers refer to one another; parting them frees the model and the inputs at once.
        self._inputs.clear()
        self._table.forget()
        for part in (self._mode, self._stack, self._table):
            vars(part).clear()
        del self._mode, self._stack, self._table, self._index, self._axes

    def _notice(self, kind: str) -> None:
        if all(notice.kind != kind for notice in self.run.notices):
            self.run.notices.append(Notice(kind))

    def root_begins(self, arguments: dict[str, Any]) -> None:
        run, undo = self.run, self._undo
        self._table.forget()  # whatever happened between two root calls was not seen

        def identify(tensor: torch.Tensor) -> int:
            if undo:
                self._inputs.append(tensor)
                # Scripted code can write to an input unannounced, so a small one is copied in advance.
                if (
                    tensor.layout is torch.strided
                    and not tensor.is_nested
                    and tensor.nbytes <= _COPIED_INPUT_BYTES
                ):
                    undo.keep_values(tensor)
            if run.device == "cpu":
                run.device = tensor.device.type
            return self._table.identify_input(tensor)

        encode = Encoder(identify, undo.keep_container if undo else None).encode
        inputs = {name: list(tensors_in(encode(value, WHOLE))) for name, value in arguments.items()}
        weight = next(iter(self._index.holders.values()), None)
        if run.device == "cpu" and weight:
            run.device = weight.tensor.device.type
        is_first = not run.calls
        records = {name: [run.tensors[tensor] for tensor in tensors] for name, tensors in inputs.items()}
        try:
            self._axes.name_inputs(self._input_axes, records)
        except UsageError:
            if is_first:  # a later call may have other parameters or sizes, and then goes unnamed
                raise
        for name, tensors in inputs.items():
            if tensors:
                run.inputs.setdefault(name, []).extend(tensors)

    def root_ends(self, call: Call, result: Any) -> None:
        self.run.outputs += tensors_in(call.result)
        if call.raised and self._stack.raised:
            error, innermost, span = self._stack.raised
            failed = self._mode.failed
            op = failed[1] if failed and failed[0] is error else None
            name = OpLimitError.__name__ if isinstance(error, Runaway) else type(error).__name__
            message = without_paths(str(error))
            if op is not None and self.run.device == "meta" and self.run.ops[op].name in _VALUE_READERS:
                advice = (
                    "The model reads a tensor's values here, and on the meta device tensors have only shapes."
                )
                advice += " Trace it on the CPU instead, at smaller sizes if need be."
                error.add_note(advice)
                message = f"{message}\n{advice}"
            self.run.error = Failure(name, message, innermost, op, span)
        self._mode.failed = None

    def module_begins(self, module: nn.Module, call: Call) -> None:
        if call.kind == "layer":
            if id(module) not in self._layer_settings:
                self._layer_settings[id(module)] = without_paths(module.extra_repr())
            call.settings = self._layer_settings[id(module)]
        elif call.kind == "opaque" and self._undo:
            arguments = [self._table.entries.get(id(tensor)) for tensor in self._inputs]
            held = [entry.ref() for entry in arguments if entry]
            for tensor in (*module.parameters(), *module.buffers(), *held):
                if tensor is not None:
                    self._undo.keep_values(tensor)
        elif isinstance(module, nn.MultiheadAttention) and module.batch_first and not module.training:
            if not (torch.is_grad_enabled() and any(weight.requires_grad for weight in module.parameters())):
                self._notice("fused_attention")

    def opaque_ends(self, module: nn.Module, call: Call, result: Any) -> None:
        weights = [self._table.identify(weight) for weight in module.parameters()]
        inputs = (*tensors_in(list(call.arguments.values())), *weights)
        op = self._add_opaque("scripted", call.visit, call.span, inputs)
        outputs = []

        def adopt(tensor: torch.Tensor) -> int:
            record = self._table.add_result(tensor, op, []).record
            self._axes.adopt(record, None, None)
            outputs.append(record.id)
            return record.id

        Encoder(adopt).encode(result, WHOLE)
        op.outputs = tuple(outputs)

    def einops_begins(self, frame: FrameType, info: CodeInfo) -> Callable[[Any, BaseException | None], None]:
        variables = frame.f_locals
        name = info.code.co_name
        if name == "forward":
            layer = variables["self"]
            name = info.name.partition(".")[0].lower()
            reduction = (layer.reduction,) if name == "reduce" else ()
            args, kwargs = (variables["input"], layer.pattern, *reduction), layer.axes_lengths
        elif name == "einsum":
            args, kwargs = variables[info.parameters[0]], {}
        else:
            args, kwargs = (
                tuple(variables[key] for key in info.parameters[:-1]),
                variables[info.parameters[-1]],
            )
        behaviour = Behaviour(f"einops.{name}")
        pending = self._mode.begin(behaviour.name, args, dict(kwargs))
        caller = frame.f_back or frame

        def finish(result: Any, error: BaseException | None) -> None:
            if error is None:
                self._mode.end(pending, behaviour, result, caller)
            else:
                self._mode.fail(pending, error, caller)

        return finish

    def too_long(self) -> None:
        self._mode.refuse(f"The model ran more than {self._max_ops * _LINES_PER_OP:,} lines of Python.")

    def _keep_gradients(self) -> None:
        if self._undo:
            for tensor in (*self._inputs, *(holder.tensor for holder in self._index.holders.values())):
                self._undo.keep_gradient(tensor)

    def _find_holder(self, tensor: torch.Tensor) -> Holder | None:
        namespaces: list[tuple[Any, dict[str, Any]]] = []
        for scope in reversed(self._stack.scopes):
            if scope.module is not None:
                namespaces.append((scope.module, vars(scope.module)))
                namespaces += [(child, vars(child)) for child in scope.module.children()]
                namespaces.append((scope.module, dict(vars(type(scope.module)))))
            if scope.frame is not None:
                code, variables, outside = scope.frame.f_code, scope.frame.f_locals, scope.frame.f_globals
                visible = {name: outside[name] for name in code.co_names if name in outside}
                visible |= {name: variables[name] for name in code.co_freevars if name in variables}
                if "self" in variables and scope.module is not variables["self"]:
                    visible |= getattr(variables["self"], "__dict__", {})
                namespaces.append((None, visible))
                namespaces += [
                    (owner, vars(owner)) for owner in visible.values() if isinstance(owner, nn.Module)
                ]
        return self._index.find_constant(tensor, namespaces)

    def _unseen_op(self, name: str) -> Op:
        scope = self._stack.scopes[-1]
        visit, position = scope.position()
        function = scope.info.function if scope.info else None
        span, inputs = unseen.suspects(scope.call, scope.steps, function, position)
        if name == "unseen_write":
            inputs += [tensor for op in self.run.ops if op.escapes for tensor in op.inputs]
        return self._add_opaque(name, visit, span, tuple(dict.fromkeys(inputs)))

    def _add_opaque(self, name: str, visit: int, span: Any, inputs: tuple[int, ...]) -> Op:
        call = self._stack.scopes[-1].call
        arguments = [{"tensor": tensor} for tensor in inputs]
        op = Op(len(self.run.ops), name, call.id, visit, span, inputs, arguments, {}, opaque=True)
        self._mode.add(op)
        return op


_VALUE_READERS = {"item", "bool", "int", "float", "index", "tolist", "numpy", "array", "equal", "allclose"}
_VALUE_READERS |= {"nonzero", "unique", "masked_select", "cpu", "is_nonzero", "contains"}


def _eager() -> contextlib.AbstractContextManager:
    """Keep torch.compile from tracing the tracer."""
    if hasattr(torch.compiler, "set_stance"):
        return torch.compiler.set_stance("force_eager")
    return torch._dynamo.config.patch(disable=True)
