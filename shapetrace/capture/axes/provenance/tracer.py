"""The door to this package: which calls to follow, and what their frames pass to ops."""

import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Axes
from shapetrace.capture.axes.faults import tolerate
from shapetrace.capture.axes.provenance import comprehensions, conditions, expressions  # noqa: F401  (they register with the evaluator)
from shapetrace.capture.axes.provenance.arguments import WrittenArguments
from shapetrace.capture.axes.provenance.context import ShadowFrame, SizeContext
from shapetrace.capture.axes.provenance.evaluator import Evaluator, scope_around
from shapetrace.capture.axes.provenance.follower import Follower
from shapetrace.capture.axes.provenance.program import program_of
from shapetrace.capture.axes.provenance.shadows import KINDS
from shapetrace.capture.axes.provenance.treatments import COPYING, treatment_of
from shapetrace.capture.calls.code import Tracer


class Provenance:
    """Follows sizes through the Python of one construction or one recording."""

    def __init__(self, context: SizeContext) -> None:
        self.context = context

    def enter(self, frame: FrameType, inner: Tracer | None) -> Tracer | None:
        """At a "call" event: the frame's local trace function, which also serves `inner`."""
        context = self.context
        try:
            if not treatment_of(frame).is_followed:
                return self._on_copy if id(frame.f_code) in COPYING else inner
            self.catch_up()
            follower = getattr(frame.f_trace, "__self__", None)  # a generator's, as it goes on
            if type(follower) is not Follower or follower.context is not context:
                follower = Follower(context, ShadowFrame(frame, program_of(frame), True), inner)
                self._begin(follower.scope, frame)
            context.scopes[id(frame)] = follower.scope
            frame.f_trace_lines = True
            return follower.on_event
        except Exception as fault:
            tolerate(fault)
            return inner

    def _begin(self, scope: ShadowFrame, frame: FrameType) -> None:
        caller = frame.f_back
        # A constructor's comprehension may make several layers from settings that have the same value.
        if self.context.renaming is None and caller and (outer := scope_around(self.context, caller)):
            key = program_of(caller).site(caller.f_lasti).node, id(frame.f_code)
            scope.turn = outer.seen[key] = outer.seen.get(key, -1) + 1
        # An argument is worked out when it is first read, which for these may be too late to check it.
        for name in scope.program.changed_parameters:
            if KINDS[type(frame.f_locals.get(name, frame))]:
                scope.variables[name] = Evaluator(self.context, scope).variable(name)

    def _on_copy(self, frame: FrameType, event: str, argument: Any) -> None:
        frame.f_trace_lines = False
        if (
            event == "return"
            and argument is not None
            and (original := frame.f_locals.get("x")) is not argument
        ):
            self.context.attributes.copied(original, argument)

    def catch_up(self) -> None:
        """Something is about to be read in the middle of a line."""
        if self.context.crowded:
            try:
                for catch_up in list(self.context.crowded.values()):
                    catch_up()
            except Exception as fault:
                tolerate(fault)

    def see_shape(self, frame: FrameType, axes: Axes) -> None:
        """The frame has asked for the sizes of a tensor, which it may not hold in any variable."""
        while frame.f_code.co_name in ("handle_torch_function", "__len__") and frame.f_back:
            frame = frame.f_back
        if scope := scope_around(self.context, frame):
            self.catch_up()
            scope.seen[program_of(frame).site(frame.f_lasti).node,] = axes

    def clear(self) -> None:
        """After a recording. A setting's size outlives it, and the next one may not make the same checks."""
        for size, divisors in self.context.divisors_before.items():
            size.divisors = divisors
        # An interruption may have left frames open.
        self.context.scopes.clear()
        self.context.crowded.clear()

    def call(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        shadows: WrittenArguments,
    ) -> Any:
        """`function(*args, **kwargs)`, whose arguments have these shadows."""
        key = id(sys._getframe())
        self.context.given[key] = shadows
        try:
            return function(*args, **kwargs)
        finally:
            del self.context.given[key]
