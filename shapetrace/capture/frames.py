"""The frame tracer: calls, executed lines, variables and results of the model's own code.

Module boundaries come from the frames of `Module._call_impl`. They give what forward hooks give, and also the
result after a user's own hooks, for this thread only, with nothing to install in the model or remove from it.
"""

import dis
import inspect
from collections.abc import Callable
from types import FrameType
from typing import Any, Protocol

import torch
from torch import nn
from torch._C import DisableTorchFunction

from shapetrace.capture.axes.tracker import AxisTracker
from shapetrace.capture.code import KNOWN_CODE, CodeInfo, Role, describe_frame
from shapetrace.capture.encoding import GLANCE, WHOLE, Encoder
from shapetrace.capture.modules import Forward, ModuleIndex, code_of
from shapetrace.capture.tensors import Entry, TensorTable
from shapetrace.schema import Call, Op, Run, Span, Tensor, Value, tensors_in

Tracer = Callable[[FrameType, str, Any], Any]

_RETURNS = {dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap}
_MISSING = object()


class Listener(Protocol):
    """The recorder's part in a call."""

    def root_begins(self, arguments: dict[str, Any]) -> None: ...
    def root_ends(self, call: Call, result: Any) -> None: ...
    def module_begins(self, module: nn.Module, call: Call) -> None: ...
    def opaque_ends(self, module: nn.Module, call: Call, result: Any) -> None: ...
    def einops_begins(
        self, frame: FrameType, info: CodeInfo
    ) -> Callable[[Any, BaseException | None], None]: ...
    def too_long(self) -> None: ...


class Scope:
    """An open call."""

    __slots__ = ("call", "forward", "frame", "info", "module", "rebound", "steps", "stores", "tests")

    def __init__(self, call: Call, module: nn.Module | None, forward: Forward | None = None) -> None:
        self.call = call
        self.module = module
        self.forward = forward  # until that frame begins
        self.frame: FrameType | None = None  # the one whose position says where the call stands
        self.info: CodeInfo | None = None
        self.stores: dict[int, tuple[str, ...]] = {}
        self.tests: dict[int, tuple[str, ...]] = {}
        self.steps: list[Op | Call] = []
        self.rebound: list[tuple[Entry, Tensor]] = []  # objects that an op handed back untouched

    def position(self) -> tuple[int, Span | None]:
        call = self.call
        if self.frame is not None:
            return len(call.lines) - 1, self.info.spans[self.frame.f_lasti >> 1]  # type: ignore[union-attr]
        return (len(call.lines) - 1, None) if call.kind == "code" else (call.visit, call.span)


def _peek(variables: Any, path: str) -> Any:
    """The value of `a.b.c`, if it can be read without running any of the model's code."""
    first, *rest = path.split(".")
    value = variables.get(first, _MISSING)
    for name in rest:
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return _MISSING
        tables = (
            attributes,
            *(attributes.get(table, ()) for table in ("_modules", "_parameters", "_buffers")),
        )
        value = next((table[name] for table in tables if name in table), _MISSING)
    return value


def bind_arguments(function: Any, args: tuple, kwargs: dict) -> dict[str, Any]:
    """Arguments by parameter name. Those gathered by **kwargs keep their own names."""
    if schema := getattr(function, "schema", None):
        return (
            dict(zip((argument.name for argument in schema.arguments if argument.name != "self"), args))
            | kwargs
        )
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except (TypeError, ValueError):
        return {"args": args, **kwargs}
    bound.apply_defaults()
    gathered = [name for name, p in bound.signature.parameters.items() if p.kind is p.VAR_KEYWORD]
    extra = bound.arguments.pop(gathered[0]) if gathered else {}
    return bound.arguments | extra


class CallStack:
    def __init__(
        self,
        run: Run,
        target: Any,
        index: ModuleIndex,
        table: TensorTable,
        axes: AxisTracker,
        listener: Listener,
        max_lines: int,
    ) -> None:
        self.scopes: list[Scope] = []
        self.paused = False  # while an op runs, or anything else that is not recorded step by step
        self.raised: tuple[BaseException, int, Span | None] | None = None  # where it was first seen
        self.target_code = None if isinstance(target, nn.Module) else code_of(target)[0]
        self._run = run
        self._index = index
        self._table = table
        self._axes = axes
        self._listener = listener
        self._encode = Encoder(table.identify).encode
        self._sources: dict[CodeInfo, int] = {}
        self._classes: dict[type, tuple[int | None, str]] = {}
        self._lines_left = max_lines
        self._line_tracer = self._on_line

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        if self.paused:
            return None
        info = KNOWN_CODE.get(id(frame.f_code)) or describe_frame(frame)
        if info.role is Role.IGNORED:
            return None
        with DisableTorchFunction():
            return self._enter(frame, info)

    def _enter(self, frame: FrameType, info: CodeInfo) -> Tracer | None:
        role = info.role
        scope = self.scopes[-1] if self.scopes else None
        if scope and scope.forward:
            if info is scope.forward.info:
                scope.forward = None
                if scope.call.kind == "code":
                    return self._watch_lines(frame, info, scope, self._line_tracer)
                if role is Role.LAYER:
                    return None
            elif id(info.code) in scope.forward.decorators:
                return None
        if role is Role.MODULE_CALL:
            variables = frame.f_locals
            return self._enter_module(frame, variables["self"], variables["args"], variables["kwargs"])
        if role is Role.LAZY_INIT:
            return self._pause_until_return(frame, None)
        if role is Role.EINOPS:
            return (
                self._pause_until_return(frame, self._listener.einops_begins(frame, info)) if scope else None
            )
        if scope and scope.info and role is Role.INLINE and info.is_part_of(scope.info):
            return self._enter_inline(frame, info, scope)
        if (
            info.name == "multi_head_attention_forward"
            and frame.f_back.f_code.co_name != "__torch_function__"
        ):  # type: ignore[union-attr]
            return None  # this frame only hands the call to the torch function mode
        return self._enter_function(frame, info, scope)

    def _open(
        self, name: str, kind: Any, path: str, module: nn.Module | None, forward: Forward | None = None
    ) -> Scope:
        run = self._run
        parent = self.scopes[-1] if self.scopes else None
        visit, span = parent.position() if parent else (-1, None)
        call = Call(
            len(run.calls), name, kind, parent.call.id if parent else None, path, visit, span, len(run.ops)
        )
        run.calls.append(call)
        scope = Scope(call, module, forward)
        self.scopes.append(scope)
        return scope

    def open_plain_root(self, name: str, arguments: dict[str, Any]) -> None:
        """For a target that has no Python frame of its own, such as a scripted function."""
        self._listener.root_begins(arguments)
        self._open(name, "layer", "", None).call.arguments = self._encode_arguments(arguments)

    def _path_of(self, module: nn.Module) -> str:
        path = self._index.paths.get(id(module))
        if path is None:
            caller = self.scopes[-1]
            path = self._index.path(module, caller.module, caller.call.path)
        return path

    def _enter_module(self, frame: FrameType, module: nn.Module, args: tuple, kwargs: dict) -> Tracer | None:
        forward = self._index.forward(module)
        if forward.kind == "wrapper" or not (self.scopes or id(module) in self._index.paths):
            return None
        arguments = None
        if not self.scopes or forward.info is None:
            arguments = bind_arguments(module.forward, args, kwargs)
        elif forward.kind == "layer":
            arguments = dict(zip(forward.info.parameters[1:], args), **kwargs)
        if not self.scopes and arguments is not None:
            self._listener.root_begins(arguments)
        encoded = self._encode_arguments(arguments) if arguments else {}
        name = getattr(module, "original_name", "") if forward.kind == "opaque" else type(module).__name__
        call = self._open(f"{name}.forward", forward.kind, self._path_of(module), module, forward).call
        call.module, call.arguments = name, encoded
        self._listener.module_begins(module, call)
        frame.f_trace_lines = False
        return self._on_boundary

    def _enter_function(self, frame: FrameType, info: CodeInfo, caller: Scope | None) -> Tracer | None:
        variables = frame.f_locals
        receiver = variables.get(info.receiver) if info.receiver == "self" else None
        module = receiver if isinstance(receiver, nn.Module) else None
        if info.code.co_name == "__init__" and (module is not None or caller is None):
            return None
        if caller is None:
            if info is not self.target_code and id(module) not in self._index.paths:
                return None
            self._listener.root_begins(info.arguments(variables))
        is_forward = module is not None and info.code.co_name == "forward"
        if info.role is Role.LAYER and caller and caller.module is module and caller.call.kind != "code":
            return None
        # super().forward() keeps the name of the class that defines it.
        is_inherited = (
            caller is not None and caller.module is module and caller.call.name.endswith(info.code.co_name)
        )
        name = (
            f"{type(module).__name__}.{info.code.co_name}"
            if module is not None and not is_inherited
            else info.name
        )
        path = self._path_of(module) if module is not None else caller.call.path if caller else ""
        kind = "layer" if info.role is Role.LAYER else "code"
        encoded = self._encode_arguments(info.arguments(variables))
        scope = self._open(name, kind, path, module if module is not None else caller and caller.module)  # type: ignore[arg-type]
        scope.call.arguments = encoded
        if module is not None:
            if is_forward:
                scope.call.module = name.rpartition(".")[0]
                self._listener.module_begins(module, scope.call)
            if kind == "code":
                scope.call.constructor = self._describe_class(type(module))[0]
        if kind == "layer":
            frame.f_trace_lines = False
            return self._on_boundary
        return self._watch_lines(frame, info, scope, self._on_own_frame, bound=True)

    def _watch_lines(
        self, frame: FrameType, info: CodeInfo, scope: Scope, tracer: Tracer, bound: bool = False
    ) -> Tracer:
        call = scope.call
        if not bound:
            call.arguments = self._encode_arguments(info.arguments(frame.f_locals))
            call.constructor, call.doc = self._describe_class(type(scope.module))
        scope.frame, scope.info, scope.stores, scope.tests = frame, info, info.stores, info.tests
        return tracer

    def _source_id(self, info: CodeInfo) -> int:
        if info not in self._sources:
            self._sources[info] = len(self._run.sources)
            self._run.sources.append(info.source)
        return self._sources[info]

    def _describe_class(self, cls: type) -> tuple[int | None, str]:
        if cls not in self._classes:
            info = code_of(cls.__init__)[0]  # type: ignore[misc]
            constructor = self._source_id(info) if info and info.role is Role.OWN else None
            self._classes[cls] = constructor, inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0]
        return self._classes[cls]

    def _encode_arguments(self, arguments: dict[str, Any]) -> dict[str, Value]:
        depth = GLANCE if self.scopes else WHOLE
        return {name: self._encode_variable(name, value, depth) for name, value in arguments.items()}

    def _encode_variable(self, name: str, value: Any, depth: int = GLANCE) -> Value:
        encoded = self._encode(value, depth)
        if type(encoded) is dict and "tensor" in encoded:
            record = self._run.tensors[encoded["tensor"]]
            if name not in record.names:
                record.names += (name,)
        return encoded

    def _enter_inline(self, frame: FrameType, info: CodeInfo, scope: Scope) -> Tracer:
        outer = scope.frame, scope.info

        def leave(frame: FrameType, event: str, argument: Any) -> Tracer:
            if event == "return":
                scope.frame, scope.info = outer
            elif event == "exception":
                self._note_exception(argument[1])
            return leave

        scope.frame, scope.info = frame, info
        frame.f_trace_lines = False
        return leave

    def _pause_until_return(
        self, frame: FrameType, finish: Callable[[Any, BaseException | None], None] | None
    ) -> Tracer:
        error: BaseException | None = None

        def leave(frame: FrameType, event: str, argument: Any) -> Tracer:
            nonlocal error
            if event == "exception":
                error = argument[1]
            elif event == "return":
                self.paused = False
                if finish:
                    with DisableTorchFunction():
                        finish(argument, error if _is_unwinding(frame) else None)
            return leave

        self.paused = True
        frame.f_trace_lines = False
        return leave

    def _on_line(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        """The tracer of a frame whose lines are recorded. Returning None leaves it in place."""
        scope = self.scopes[-1]
        if event == "exception":
            self._note_exception(argument[1])
            return None
        call = scope.call
        lines = call.lines
        if lines and (names := scope.stores.get(lines[-1])):
            self._note_bindings(frame, call, names)
        if event == "line":
            line = frame.f_lineno
            lines.append(line)
            if line in scope.tests:
                self._note_conditions(frame, call, scope.tests[line])
            self._lines_left -= 1
            if self._lines_left < 0:
                self._listener.too_long()
        else:
            scope.frame = None
        return None

    def _on_own_frame(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        self._on_line(frame, event, argument)
        return self._on_boundary(frame, event, argument) if event == "return" else None

    def _on_boundary(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        if event == "return":
            with DisableTorchFunction():
                self.close(argument, argument is None and _is_unwinding(frame))
        elif event == "exception":
            self._note_exception(argument[1])
        return None

    def _note_bindings(self, frame: FrameType, call: Call, names: tuple[str, ...]) -> None:
        variables, visit = frame.f_locals, len(call.lines) - 1
        with DisableTorchFunction():
            # Encoded before any is noted: an untraced result is explained from the variables as they were.
            bindings = [
                (visit, name, self._encode_variable(name, variables[name]))
                for name in names
                if name in variables
            ]
            for _, name, encoded in bindings:
                if type(encoded) is int:
                    self._axes.see_variable(call, name, variables[name], frame)
        call.bindings += bindings

    def _note_conditions(self, frame: FrameType, call: Call, paths: tuple[str, ...]) -> None:
        variables, visit = frame.f_locals, len(call.lines) - 1
        with DisableTorchFunction():
            for path in paths:
                value = _peek(variables, path)
                if isinstance(value, torch.Tensor):
                    call.conditions.append((visit, path, {"text": "Tensor"}))
                elif value is not _MISSING:
                    call.conditions.append((visit, path, self._encode(value, 0)))

    def _note_exception(self, error: BaseException) -> None:
        if self.raised is None or self.raised[0] is not error:
            scope = self.scopes[-1]
            self.raised = error, scope.call.id, scope.position()[1]

    def close(self, result: Any, raised: bool) -> None:
        run, scope = self._run, self.scopes[-1]
        call = scope.call
        call.raised = raised
        is_root = len(self.scopes) == 1
        if call.kind == "opaque" and scope.module is not None:
            self._listener.opaque_ends(scope.module, call, result)
        if not raised:
            call.result = self._encode(result, WHOLE if is_root else GLANCE)
        call.end_op = len(run.ops)
        self.scopes.pop()
        did_nothing = call.end_op == call.first_op and call is run.calls[-1]
        if did_nothing and not (is_root or raised or call.module):
            run.calls.pop()
            return
        if scope.info:
            call.source = self._source_id(scope.info)
        elif call.kind == "code":  # it raised before its first line
            call.kind = "layer"
        if is_root:
            self._listener.root_ends(call, result)
            self.raised = None
            return
        parent = self.scopes[-1]
        parent.steps.append(call)
        if scope.rebound:
            # To the caller, a tensor that only passed through a no-op in here is still the one it gave.
            returned = set(tensors_in(call.result))
            for entry, previous in reversed(scope.rebound):
                live = self._table.entries.get(id(entry.ref()))
                if live and live.record.same_as == previous.id and live.record.id not in returned:
                    live.record = previous
            parent.rebound += [pair for pair in scope.rebound if returned and pair[0].ref() is not None]


def _is_unwinding(frame: FrameType) -> bool:
    return frame.f_code.co_code[frame.f_lasti] not in _RETURNS
