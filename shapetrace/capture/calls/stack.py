"""Records what each call is given and hands back, and holds the state that all observers share."""

import sys
from collections.abc import Iterable
from types import TracebackType
from typing import Any

from shapetrace.capture.calls.code import CodeInfo
from shapetrace.capture.calls.modules import code_of
from shapetrace.capture.calls.roles import Role
from shapetrace.capture.calls.roots import FailedOp, Raised, RootCalls
from shapetrace.capture.calls.scopes import OpenCalls, Scope
from shapetrace.capture.encoding import AS_THEY_ARE, GLANCE, PLAIN_OPERANDS, WHOLE, ValueEncoder
from shapetrace.capture.tensors.memory import PLAIN_TENSORS
from shapetrace.capture.tensors.table import TensorTable
from shapetrace.capture.vocabulary import public_docstring
from shapetrace.errors import UsageError
from shapetrace.records.schema import Call, Run, Value, tensors_in


class Abandoned(BaseException):
    """Stops a run whose writes can no longer be logged, and so could not be undone."""


def _holds_data(values: list[Value]) -> bool:
    """A number or an array. The list is used up."""
    for value in values:
        if type(value) is list:
            values += value
        elif type(value) is not dict:
            if isinstance(value, (int, float)):
                return True
        elif "fields" in value:
            values += value["fields"].values()
        elif "float" in value or value.get("text", "").startswith("ndarray"):
            return True
    return False


def _may_carry_a_value(call: Call, info: CodeInfo) -> bool:
    # A cached function runs only in a process's first run, and its result follows from its arguments.
    if info.function is None or info.is_cached:
        return False
    is_closure = not {"__class__"}.issuperset(info.code.co_freevars)
    return (
        is_closure or _holds_data([call.result, *call.arguments.values()]) or bool([*tensors_in(call.result)])
    )


class CallStack:
    """Opens and closes calls for the trace function, and takes the ops that the function mode records."""

    def __init__(
        self, run: Run, open_calls: OpenCalls, table: TensorTable, roots: RootCalls, is_undone: bool
    ) -> None:
        self.scopes, self.open = open_calls.scopes, open_calls.open
        self.add, self.add_opaque = open_calls.add, open_calls.add_opaque
        self.paused = False  # while an op runs, or anything else that is not recorded step by step
        self.has_escapes = False
        self.raised: Raised | None = None
        self.failed_op: FailedOp | None = None
        self.fault: Exception | None = None  # raised by the recorder itself
        self.encode = ValueEncoder(table.identify).encode
        # A local string may be anything that the model has read, and no report needs it.
        self._encode_local = ValueEncoder(table.identify, keeps_strings=False).encode
        self._is_undone = is_undone
        self._run = run
        self._table, self._roots = table, roots
        self.sources: dict[CodeInfo, int] = {}  # each with its id in the run
        self._classes: dict[type, tuple[int | None, str]] = {}

    def abandon(self, fault: Exception) -> None:
        """Stop observing at an error of our own, which the model must neither catch nor be blamed for."""
        if isinstance(fault, UsageError):
            raise fault
        self.fault, self.paused = fault, True
        sys.settrace(None)
        if self._is_undone:
            # Endless recursion overflows in the tracer first, since that stands on top of the model's frames.
            is_overflow = "maximum recursion depth" in str(fault)
            raise RecursionError("maximum recursion depth exceeded") if is_overflow else Abandoned from None

    def encode_variable(self, name: str, value: Any, depth: int = GLANCE, is_local: bool = False) -> Value:
        if type(value) in PLAIN_TENSORS:
            record = self._table.entry(value).record
            encoded: Value = {"tensor": record.id}
        else:
            encoded = (self._encode_local if is_local else self.encode)(value, depth)
            if type(encoded) is not dict or "tensor" not in encoded:
                return encoded
            record = self._run.tensors[encoded["tensor"]]
        if name not in record.names:
            record.names += (name,)
        return encoded

    def encode_arguments(self, arguments: dict[str, Any], depth: int = GLANCE) -> dict[str, Value]:
        encoded = {}
        for name, value in arguments.items():
            encoded[name] = value if type(value) in AS_THEY_ARE else self.encode_variable(name, value, depth)
        return encoded

    def describe_class(self, cls: type) -> tuple[int | None, str]:
        """The source of a module's constructor, and the first paragraph of its docstring."""
        if cls not in self._classes:
            info = code_of(cls.__init__)[0]  # type: ignore[misc]
            constructor = self._source_id(info) if info and info.role is Role.OWN else None
            self._classes[cls] = constructor, public_docstring(cls)
        return self._classes[cls]

    def _source_id(self, info: CodeInfo) -> int:
        if info not in self.sources:
            self.sources[info] = len(self._run.sources)
            self._run.sources.append(info.source)
        return self.sources[info]

    def note_exception(self, error: BaseException, traceback: TracebackType | None) -> None:
        if self.raised is not None and self.raised.error is error:
            self.raised = self.raised._replace(traceback=traceback)
        else:
            scope = self.scopes[-1]
            self.raised = Raised(error, scope.call.id, scope.position()[1], traceback)

    def meet(self, values: Iterable[Any]) -> None:
        """Explain any unknown tensor among these now, while the line that made it is the current one."""
        for value in values:
            if type(value) not in PLAIN_OPERANDS and not self._table.known(value):
                self.encode(value, GLANCE)

    def close(self, result: Any, raised: bool) -> None:
        run, scopes = self._run, self.scopes
        scope = scopes[-1]
        call = scope.call
        if raised:
            call.raised = True
        elif type(result) in PLAIN_TENSORS:
            call.result = {"tensor": self._table.entry(result).record.id}
        elif result is not None:
            call.result = self.encode(result, GLANCE if len(scopes) > 1 else WHOLE)
        call.end_op = len(run.ops)
        scopes.pop()
        is_quiet = call.end_op == call.first_op and not (raised or call.module) and call is run.calls[-1]
        if is_quiet and scopes:
            run.calls.pop()
            # It has no place in the report, but a value that left a tensor may pass through it.
            if self.has_escapes and scope.info and _may_carry_a_value(call, scope.info):
                scopes[-1].call.quiet_calls.append(call)
                scopes[-1].quiet.extend([*scope.quiet, (call, scope.info)])
            return
        for quiet, info in scope.quiet:
            quiet.source = self._source_id(info)
        if scope.info:
            call.source = self._source_id(scope.info)
        elif call.kind == "code":  # it raised before its first line
            call.kind = "layer"
        if not scopes:
            self._roots.end(call, self.raised, self.failed_op)
            self.raised = self.failed_op = None
            return
        scopes[-1].steps.append(call)
        if scope.rebound:
            self._hand_back(scope, scopes[-1])

    def _hand_back(self, scope: Scope, parent: Scope) -> None:
        """To the caller, a tensor that only passed through a no-op in the call is still the one it gave."""
        returned = set(tensors_in(scope.call.result))
        kept = []
        for entry, previous in reversed(scope.rebound):
            live = self._table.known(entry.ref())
            if live and live.record.id in returned:
                kept.append((entry, previous))
            elif live and live.record.same_as == previous.id:
                live.record = previous
        parent.rebound += reversed(kept)
