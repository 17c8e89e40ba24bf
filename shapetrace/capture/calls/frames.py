"""The trace function: which frames begin and end a call of the model.

Module boundaries come from the frames of `Module._call_impl`. They give what forward hooks give, and also the
result after a user's own hooks, for this thread only, with nothing to install in the model or remove from it.
"""

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch
from torch import nn

from shapetrace.capture.calls.code import KNOWN_CODE, CodeInfo, Tracer, describe_frame
from shapetrace.capture.calls.leaf_calls import LeafCalls
from shapetrace.capture.calls.lines import LineTracer, is_unwinding
from shapetrace.capture.calls.modules import ModuleIndex, bind_arguments
from shapetrace.capture.calls.roles import Role
from shapetrace.capture.calls.roots import RootCalls
from shapetrace.capture.calls.scopes import Scope
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.encoding import GLANCE, WHOLE
from shapetrace.capture.fused_attention import FusedAttention
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.undo import Undo
from shapetrace.source.safe_getattr import own_attributes

Finish = Callable[[Any, BaseException | None], None]

# Looking up an enum's member takes longer than all else that is done for a frame of no interest.
_IGNORED, _MODULE_CALL, _LAYER = Role.IGNORED, Role.MODULE_CALL, Role.LAYER


class FrameTracer:
    """Python calls `on_call` for every new frame. It opens a call for those that belong to the model."""

    def __init__(
        self,
        stack: CallStack,
        index: ModuleIndex,
        table: TensorTable,
        lines: LineTracer,
        roots: RootCalls,
        leaves: LeafCalls,
        attention: FusedAttention,
        stance: EagerStance,
        undo: Undo | None,
    ) -> None:
        self._stack, self._scopes, self._index, self._table = stack, stack.scopes, index, table
        self._roots, self._leaves, self._stance, self._undo = roots, leaves, stance, undo
        self._on_line, self._attention = lines.on_event, attention
        self._unobserved = torch._C.DisableTorchFunction()

    def on_call(self, frame: FrameType, event: str, argument: Any) -> Tracer | None:
        info = KNOWN_CODE.get(id(frame.f_code))
        if (info is not None and info.role is _IGNORED) or self._stack.paused:
            return None
        try:
            info = info or describe_frame(frame)
            scope = self._scopes[-1] if self._scopes else None
            if scope is None and torch._C._is_tracing():  # torch.jit.trace's sizes are tensors
                return None
            if scope is not None and (forward := scope.forward) is not None:
                if info is forward.info or (forward.decorators and forward.is_replaced_by(info)):
                    scope.forward = None
                    if scope.call.kind == "code":
                        with self._unobserved:
                            return self._enter_forward(frame, info, scope)
                    if info.role is _LAYER:
                        return None
                elif forward.decorators and forward.is_wrapped_in(info.code):
                    return None
            with self._unobserved:
                if info.role is _MODULE_CALL:
                    return self._enter_module(frame)
                return self._enter_other(frame, info, scope)
        except Exception as fault:
            self._stack.abandon(fault)
            return None

    def _enter_other(self, frame: FrameType, info: CodeInfo, scope: Scope | None) -> Tracer | None:
        match info.role:
            case Role.OWN if info.hands_on:
                return None if scope else self._enter_decorated_root(frame, info)
            case Role.INLINE if scope and scope.info and info.is_part_of(scope.info):
                return self._enter_inline(frame, info, scope)
            case Role.STOCK if info.name == "multi_head_attention_forward":
                # Torch's own frame only hands the call to the mode, which then runs its twin.
                is_twin = frame.f_globals is not vars(torch.nn.functional)
                return self._enter_function(frame, info, scope) if is_twin else None
            case Role.OWN | Role.INLINE | Role.STOCK | Role.LAYER:
                return self._enter_function(frame, info, scope)
            case Role.EINOPS if scope:
                return self._pause_until_return(frame, self._leaves.einops_begins(frame, info))
            case Role.LAZY_INIT:
                module = frame.f_locals["self"]
                return self._pause_until_return(frame, lambda *_: self._leaves.initialised(module))
            case Role.IMPORT:
                return self._pause_until_return(frame, lambda *_: self._stance.hold())
            case Role.LOGGING:
                return self._pause_until_return(frame, lambda *_: None)
            case Role.SWAP:
                return self._pause_until_return(
                    frame, self._leaves.swap_begins(*info.arguments(frame.f_locals).values())
                )
            case Role.NEW_THREAD if self._undo and frame.f_back:
                if describe_frame(frame.f_back).role in (Role.OWN, Role.INLINE):
                    self._undo.before_other_thread()
            case Role.MARK_DIRTY if scope:
                self._table.mark_dirty(frame.f_locals["args"], since=scope.call.first_op)
        return None

    def _path_of(self, module: nn.Module) -> str:
        path = self._index.paths.get(id(module))
        if path is None:
            caller = self._scopes[-1] if self._scopes else None
            path = self._index.path(module, caller and caller.module, caller.call.path if caller else "")  # type: ignore[arg-type]
        return path

    def _enter_module(self, frame: FrameType) -> Tracer | None:
        stack, variables = self._stack, frame.f_locals
        module, args, kwargs = variables["self"], variables["args"], variables["kwargs"]
        forward = self._index.forward(module)
        kind = forward.kind
        if not self._scopes:
            if not self._index.is_in_model(module) or (kind == "wrapper" and module is not self._index.model):
                return None
            arguments = bind_arguments(module.forward, args, kwargs)
            self._roots.begin(arguments, is_target=module is self._index.model)
            encoded = stack.encode_arguments(arguments, WHOLE)
        elif kind == "wrapper":
            return None
        elif kind == "code":
            stack.meet((*args, *kwargs.values()) if kwargs else args)  # its own frame will name them
            encoded = {}
        elif forward.info is None or forward.info.is_variadic:
            encoded = stack.encode_arguments(bind_arguments(module.forward, args, kwargs))
        else:
            encoded = stack.encode_arguments(dict(zip(forward.info.parameters[1:], args), **kwargs))
        name = getattr(module, "original_name", "Scripted") if kind == "opaque" else type(module).__name__
        kind = "layer" if kind == "wrapper" else kind
        path = self._index.paths.get(id(module)) or self._path_of(module)
        call = stack.open(f"{name}.forward", kind, path, module, forward).call
        call.module, call.arguments = name, encoded
        self._leaves.module_begins(module, call)
        frame.f_trace_lines = False
        return self._on_boundary

    def _enter_decorated_root(self, frame: FrameType, info: CodeInfo) -> Tracer | None:
        """What a decorator does around the target is part of the target's call."""
        index, variables = self._index, frame.f_locals
        forward = index.decorated_by(info, [variables.get(name) for name in info.code.co_freevars])
        if forward is None or forward.info is None:
            return self._enter_function(frame, info, None)
        args, kwargs = info.gathered(variables)
        is_bound = bool(args) and args[0] is getattr(index.entry, "__self__", ())
        arguments = bind_arguments(index.entry, args[is_bound:], kwargs)
        self._roots.begin(arguments, is_target=True)
        module, function = (
            index.model if isinstance(index.model, nn.Module) else None,
            forward.info.code.co_name,
        )
        name = forward.info.name if module is None else f"{type(module).__name__}.{function}"
        call = self._stack.open(name, "code", "", module, forward).call
        call.module = type(module).__name__ if module is not None and function == "forward" else None
        frame.f_trace_lines = False
        return self._on_boundary

    def _enter_forward(self, frame: FrameType, info: CodeInfo, scope: Scope) -> Tracer:
        call = scope.call
        depth = WHOLE if call.parent is None else GLANCE
        call.arguments = self._stack.encode_arguments(info.arguments(frame.f_locals, scope.module), depth)
        if scope.module is not None:
            call.constructor, call.doc = self._stack.describe_class(type(scope.module))
        return self._watch(frame, info, scope)

    def _watch(self, frame: FrameType, info: CodeInfo, scope: Scope) -> Tracer:
        scope.frame, scope.info, scope.spans = frame, info, info.spans
        if info.swaps_memory and self._undo:
            self._undo.keep_layouts()
        return self._attention.follow(info.code, self._on_line) if info.may_fuse else self._on_line

    def _enter_function(self, frame: FrameType, info: CodeInfo, caller: Scope | None) -> Tracer | None:
        stack, variables, function = self._stack, frame.f_locals, info.code.co_name
        receiver = variables.get(info.receiver) if info.receiver else None
        module = receiver if issubclass(type(receiver), nn.Module) else None
        if module is not None and "_modules" not in own_attributes(module):  # its constructor has only begun
            return None
        is_method = module is not None and self._index.is_method(module, info)
        if not is_method and info.receiver != "self":  # a plain function that is given a module
            module = None
        elif is_method and self._index.forward(module).info is info:  # type: ignore[arg-type]
            function = "forward"
        if function == "__init__" and (module is not None or caller is None):
            return None
        is_same_module = caller is not None and caller.module is module
        if (
            info.role is _LAYER
            and caller
            and caller.call.kind != "code"
            and (is_same_module or module is None)
        ):
            return None
        arguments = info.arguments(variables, module)
        if caller is None:
            is_target = info is self._index.target_code
            if not (is_target or self._index.is_in_model(module)):
                return self._attention.follow(info.code, None) if info.may_fuse else None
            if module is not None and info.hands_on and function == "__call__":
                arguments = bind_arguments(module.forward, *info.gathered(variables))
            is_entry = is_method and module is self._index.model and function in ("forward", "__call__")
            self._roots.begin(arguments, is_target or is_entry)
        # super().forward() keeps the name of the class that defines it.
        is_inherited = caller is not None and is_same_module and caller.call.name.endswith(f".{function}")
        name = info.name if module is None or is_inherited else f"{type(module).__name__}.{function}"
        path = self._path_of(module) if module is not None else caller.call.path if caller else ""
        encoded = stack.encode_arguments(arguments, GLANCE if caller else WHOLE)
        owner = caller.module if module is None and caller else module
        scope = stack.open(name, "layer" if info.role is _LAYER else "code", path, owner)
        call = scope.call
        call.arguments = encoded
        if module is not None and is_method and function == "forward":
            call.module = name.rpartition(".")[0]
            self._leaves.module_begins(module, call)
        if call.kind == "layer":
            frame.f_trace_lines = False
            return self._on_boundary
        if module is not None:
            call.constructor = stack.describe_class(type(module))[0]
        scope.ends_with_frame = True
        return self._watch(frame, info, scope)

    def _enter_inline(self, frame: FrameType, info: CodeInfo, scope: Scope) -> Tracer:
        outer = scope.frame, scope.spans

        def leave(frame: FrameType, event: str, argument: Any) -> None:
            if event == "return":
                scope.frame, scope.spans = outer
            elif event == "exception":
                self._stack.note_exception(*argument[1:])

        scope.frame, scope.spans = frame, info.spans
        frame.f_trace_lines = False
        return leave

    def _pause_until_return(self, frame: FrameType, finish: Finish) -> Tracer:
        error: BaseException | None = None

        def leave(frame: FrameType, event: str, argument: Any) -> None:
            nonlocal error
            if event == "exception":
                error = argument[1]
            elif event == "return":
                self._stack.paused = False
                try:
                    with self._unobserved:
                        finish(argument, error if is_unwinding(frame) else None)
                except Exception as fault:
                    self._stack.abandon(fault)

        self._stack.paused = True
        frame.f_trace_lines = False
        return leave

    def _on_boundary(self, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if event == "return":
                with self._unobserved:
                    if self._scopes[-1].call.kind == "opaque":
                        self._leaves.scripted_ends(argument)
                    elif self._index.quantized:
                        self._leaves.layer_ends(self._scopes[-1])
                    self._stack.close(argument, argument is None and is_unwinding(frame))
            elif event == "exception":
                self._stack.note_exception(*argument[1:])
        except Exception as fault:
            self._stack.abandon(fault)
