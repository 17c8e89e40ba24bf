"""The calls that are open at this moment of a recording, innermost last."""

from collections.abc import Sequence
from types import FrameType
from typing import Literal

from msgspec import Struct
from torch import nn

from shapetrace.capture.calls.code import CodeInfo, LineFacts
from shapetrace.capture.calls.modules import Forward
from shapetrace.capture.tensors.live import LiveTensor
from shapetrace.records.schema import Call, Op, Run, Span, Tensor


class Scope(Struct, gc=False, eq=False):
    """An open call: its record, the frame that runs it, and its steps so far."""

    call: Call
    module: nn.Module | None
    forward: Forward | None  # until that frame begins
    steps: list[Op | Call]
    rebound: list[tuple[LiveTensor, Tensor]]  # what ops handed back untouched, each with its former record
    quiet: list[tuple[Call, CodeInfo]]  # their sources are listed only once this call is sure to be
    info: CodeInfo | None = None
    frame: FrameType | None = None  # says where the call stands: its own, or a lambda's inside it
    spans: Sequence[Span | None] = ()  # of that frame's code
    line: LineFacts | None = None  # of the line that is running
    ends_with_frame: bool = False  # a module's call stays open after its forward, for the hooks

    def position(self) -> tuple[int, Span | None]:
        call = self.call
        if self.frame is not None:
            return len(call.lines) - 1, self.spans[self.frame.f_lasti >> 1]
        return (len(call.lines) - 1, None) if call.kind == "code" else (call.visit, call.span)


class OpenCalls:
    """Adds calls and ops to the run, each at the place where the innermost open call stands."""

    def __init__(self, run: Run) -> None:
        self.scopes: list[Scope] = []
        self._run = run

    def open(
        self,
        name: str,
        kind: Literal["code", "layer", "opaque"],
        path: str,
        module: nn.Module | None,
        forward: Forward | None = None,
    ) -> Scope:
        run, scopes = self._run, self.scopes
        if scopes:
            visit, span = scopes[-1].position()
            call = Call(len(run.calls), name, kind, scopes[-1].call.id, path, visit, span, len(run.ops))
        else:
            call = Call(len(run.calls), name, kind, None, path, -1, None, len(run.ops))
        run.calls.append(call)
        scope = Scope(call, module, forward, [], [], [])
        scopes.append(scope)
        return scope

    def add_opaque(self, name: str, inputs: list[int], span: Span | None) -> Op:
        """An op that stands for code which was not seen."""
        scope, inputs = self.scopes[-1], list(dict.fromkeys(inputs))
        arguments = [{"tensor": tensor} for tensor in inputs]
        place = scope.call.id, scope.position()[0], span
        op = Op(len(self._run.ops), name, *place, tuple(inputs), arguments, {}, opaque=True)
        self.add(op)
        return op

    def add(self, op: Op) -> None:
        self._run.ops.append(op)
        self.scopes[-1].steps.append(op)
