"""Follows a frame of the model's own code: the lines that it runs, what they assign and what they test."""

import dis
import inspect
from types import FrameType
from typing import Any

import torch

from shapetrace.capture.calls.code import StoringStatement
from shapetrace.capture.calls.roots import Runaway
from shapetrace.capture.calls.stack import CallStack
from shapetrace.capture.encoding import GLANCE
from shapetrace.capture.tensors.untraced import UntracedSteps
from shapetrace.records.schema import Call
from shapetrace.source.safe_getattr import MISSING, item_of, peek

_RETURNS = {dis.opmap[name] for name in ("RETURN_VALUE", "RETURN_CONST") if name in dis.opmap}
_PAUSES = {dis.opmap["YIELD_VALUE"], dis.opmap["RESUME"]}  # where a generator stands when it is closed


def is_unwinding(frame: FrameType) -> bool:
    """At a frame's "return" event: whether an exception is what ends it."""
    code = frame.f_code
    opcode = code.co_code[frame.f_lasti]
    return opcode not in _RETURNS and not (opcode in _PAUSES and code.co_flags & inspect.CO_GENERATOR)


class LineTracer:
    """Its `on_event` is the local trace function of every frame whose lines are recorded."""

    def __init__(self, stack: CallStack, untraced: UntracedSteps, max_lines: int) -> None:
        self._stack, self._scopes, self._untraced = stack, stack.scopes, untraced
        self._lines_left = self._max_lines = max_lines
        self._unobserved = torch._C.DisableTorchFunction()

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        """A local trace function. Returning None leaves it in place."""
        try:
            if event == "exception":
                self._stack.note_exception(*argument[1:])
                return
            scope = self._scopes[-1]
            call, facts = scope.call, scope.line
            line = frame.f_lineno if event == "line" else 0
            if facts is not None and (facts.stores or facts.change):
                with self._unobserved:
                    if facts.stores:
                        self._note_bindings(frame, call, facts.stores)
                    if facts.change and not facts.change.continues_at(line):
                        self._note_change(frame, facts.change)
            if line:
                call.lines.append(line)
                scope.line = facts = scope.info.lines.get(line)  # type: ignore[union-attr]
                if facts is not None and facts.tests:
                    self._note_conditions(frame, call, facts.tests)
                self._lines_left -= 1
                if self._lines_left < 0:
                    raise Runaway(self._max_lines, "lines of Python")
            elif event == "return":
                with self._unobserved:
                    if scope.ends_with_frame:
                        self._stack.close(argument, argument is None and is_unwinding(frame))
                    else:
                        self._stack.meet((argument,))
                        scope.frame = None
        except Exception as fault:
            self._stack.abandon(fault)

    def _note_bindings(self, frame: FrameType, call: Call, names: tuple[str, ...]) -> None:
        variables, visit = frame.f_locals, len(call.lines) - 1
        for name in names:
            if name in variables:
                value = variables[name]
                self._untraced.storing = name
                encoded = self._stack.encode_variable(name, value, GLANCE, True)
                call.bindings.append((visit, name, encoded))
        self._untraced.storing = None

    def _note_change(self, frame: FrameType, change: StoringStatement) -> None:
        """Meet what a call has put into an object now, while the statement can still explain it."""
        variables = frame.f_locals
        owner = peek(change.owner, variables, frame.f_globals)
        if owner is MISSING or issubclass(type(owner), torch.Tensor):
            return
        key = peek(change.key, variables) if isinstance(change.key, tuple) else change.key
        value = item_of(owner, key)
        if value is not MISSING:
            self._untraced.changing = owner
            self._stack.encode(value, GLANCE)
            self._untraced.changing = None

    def _note_conditions(
        self, frame: FrameType, call: Call, tests: tuple[tuple[str, tuple[str, ...]], ...]
    ) -> None:
        variables, visit = frame.f_locals, len(call.lines) - 1
        for text, path in tests:
            value = peek(path, variables)
            if value is None or type(value) is bool:
                call.conditions.append((visit, text, value))
            elif issubclass(type(value), torch.Tensor):
                call.conditions.append((visit, text, {"text": "Tensor"}))
            elif value is not MISSING:
                with self._unobserved:
                    call.conditions.append((visit, text, self._stack.encode(value, 0)))
