"""Following one call statement by statement, from its trace events."""

import ast
from collections.abc import Iterable
from types import FrameType
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr
from shapetrace.capture.axes.faults import tolerate
from shapetrace.capture.axes.provenance import control_flow, loops
from shapetrace.capture.axes.provenance.arithmetic import operate
from shapetrace.capture.axes.provenance.assignment import Assignment
from shapetrace.capture.axes.provenance.context import ShadowFrame, SizeContext
from shapetrace.capture.axes.provenance.evaluator import Evaluator, scope_around
from shapetrace.capture.axes.provenance.loops import LoopRun
from shapetrace.capture.axes.provenance.program import NO_LINE, Statement, StatementLine, program_of
from shapetrace.capture.axes.provenance.rounds import item_of_last_round
from shapetrace.capture.axes.provenance.sequences import item_at, length_of
from shapetrace.capture.axes.provenance.shadows import (
    ITSELF,
    KINDS,
    UNREADABLE,
    Choice,
    Items,
    Shadow,
    settle,
)
from shapetrace.capture.axes.provenance.treatments import caller_of
from shapetrace.capture.calls.code import Tracer
from shapetrace.source.safe_getattr import MISSING

_GROWING = (Expr, tuple, Items)


class Follower:
    """The local trace function of one call. A statement is worked out once it has run."""

    __slots__ = ("_done", "_line", "_result", "context", "inner", "scope")

    def __init__(self, context: SizeContext, scope: ShadowFrame, inner: Tracer | None) -> None:
        self.context, self.scope = context, scope
        self.inner = inner  # the recorder's own, which gets every event too
        self._line = NO_LINE
        self._done = 0  # how many of that line's statements are worked out
        self._result: Shadow = UNREADABLE

    def on_event(self, frame: FrameType, event: str, argument: Any) -> None:
        try:
            if event == "line":
                scope, before = self.scope, self._line
                line = scope.program.lines[frame.f_lineno]
                if line is not before or line.loop:
                    # Most statements only put tensors into variables, and this is all that they cost.
                    is_over = before.is_plain and (
                        not before.variables or self._holds_no_sizes(before.variables)
                    )
                    if is_over and line.is_single and not scope.runs:
                        self._line = line
                        if scope.seen:
                            scope.seen.clear()
                    else:
                        self._move_to(line, frame.f_lineno, is_over)
            elif event == "return":
                self._leave(frame, argument)
            elif event == "exception" and not issubclass(argument[0], StopIteration):
                # Some of the line may have run.
                self.scope.variables.update(dict.fromkeys(self._line.variables, UNREADABLE))
                self._line, self._done = NO_LINE, 0
        except Exception as fault:
            tolerate(fault)
            self._line, self._done = NO_LINE, 0
            self.scope.variables = dict.fromkeys(self.scope.program.stored_at, UNREADABLE)
        if self.inner is not None:
            self.inner(frame, event, argument)

    def catch_up(self) -> None:
        """In a line with several statements, work out those before the one that is running."""
        line, scope = self._line, self.scope
        running = scope.program.site(scope.frame.f_lasti).statement
        nodes = [statement.node for statement in line.statements]
        if running in nodes:
            end = nodes.index(running)
            for statement in line.statements[self._done : end]:
                self._finish(statement, 0)
            self._done = max(self._done, end)

    def _holds_no_sizes(self, names: Iterable[str]) -> bool:
        """If so, the variables' shadows are now up to date."""
        values, shadows = self.scope.frame.f_locals, self.scope.variables
        for name in names:
            if KINDS[type(values.get(name))] > ITSELF:
                return False
        for name in names:
            value = values.get(name, MISSING)
            shadows[name] = value if KINDS[type(value)] else UNREADABLE
        return True

    def _move_to(self, line: StatementLine, number: int, is_over: bool = False) -> None:
        """`is_over`: the line before needs no more working out."""
        before, scope = self._line, self.scope
        if before.loop:
            self._pass_loop_line(before)
        elif not is_over:
            for statement in before.statements[self._done :]:
                self._finish(statement, number)
            self.context.crowded.pop(id(self), None)
        scope.seen.clear()
        while scope.runs and not scope.runs[-1].contains(number):
            run = scope.runs.pop()
            run.has_ended = True
            control_flow.end_round(run, Evaluator(self.context, scope))
        self._line, self._done = line, 0
        for name in line.captured:
            scope.variables[name] = UNREADABLE
        if line.loop:
            self._pass_loop_line(line)
        elif not line.is_single:
            self.context.crowded[id(self)] = self.catch_up

    def _pass_loop_line(self, line: StatementLine) -> None:
        """A loop on one line shows no more than that something of it has run."""
        evaluator, loop = Evaluator(self.context, self.scope), line.loop
        for statement in line.statements:
            self.scope.variables.update(statement.unread)
        if isinstance(loop, ast.For):
            if not self.scope.runs or self.scope.runs[-1].loop is not loop:
                self.scope.runs.append(
                    LoopRun(loop, UNREADABLE, None, loops.is_over_layers(loop, evaluator.peek))
                )
            run = self.scope.runs[-1]
            control_flow.end_round(run, evaluator)
            run.before = {} if run.is_over_layers else control_flow.held_in(loop, evaluator)

    def _finish(self, statement: Statement, next_line: int) -> None:
        node, scope = statement.node, self.scope
        evaluator = Evaluator(self.context, scope, statement)
        function = scope.program.function
        for remainder in statement.remainders:
            control_flow.learn_from_remainder(remainder, function, evaluator)  # type: ignore[arg-type]
        if statement.equalities and self.context.renaming is None:
            control_flow.learn_from_equalities(statement.equalities, evaluator)
        if type(node) is ast.For:
            self._next_round(node, evaluator, next_line)
            return
        assignment = Assignment(evaluator, node)
        shadow = self._value_of(statement, evaluator, assignment)
        for call, holder in statement.mutations:
            assignment.mutate(call, holder)
        if shadow is MISSING:
            return
        if type(shadow) in _GROWING and self._counts_rounds(statement, shadow):
            shadow = UNREADABLE
        stored = []
        for target in statement.targets:
            stored.append(
                (target, Choice((evaluator.shadow(target), shadow)) if statement.is_optional else shadow)
            )
        for walrus in statement.walruses:
            value = evaluator.shadow(walrus)
            if walrus.target.id in scope.variables:  # it keeps what it held if `or` or `if` has skipped this
                value = Choice((evaluator.shadow(walrus.target), value))
            stored.append((walrus.target, value))
        scope.variables.update(statement.unread)
        for target, value in stored:
            assignment.store(target, value, statement.computes)

    def _counts_rounds(self, statement: Statement, shadow: Shadow) -> bool:
        """As `size *= 2` does in a `while` loop, and `parts = parts + [x]` in any whose rounds may vary."""
        is_size, scope = type(shadow) is Expr, self.scope
        if not is_size and any(not run.is_over_layers and run.is_variable() for run in scope.runs):
            return statement.is_update
        is_open = (statement.computes or not is_size) and scope.program.is_in_open_loop(statement.node)
        return is_open and statement.is_update

    def _value_of(self, statement: Statement, evaluator: Evaluator, assignment: Assignment) -> Shadow:
        """What the statement's targets get; MISSING if they keep the list that they hold."""
        node = statement.node
        if type(node) is ast.AugAssign:
            operand = evaluator.iterated(node.value)
            if type(node.op) in (ast.Add, ast.BitOr) and assignment.extend_in_place(node.target, operand):
                return MISSING
            return operate(type(node.op), evaluator.shadow(node.target), operand)
        shadow = evaluator.shadow(statement.value) if statement.value else UNREADABLE
        if type(node) is ast.Return and node.value:
            self._result = shadow
        return shadow

    def _next_round(self, loop: ast.For, evaluator: Evaluator, next_line: int) -> None:
        """The `for` line is seen as each round begins, and once more at the end."""
        if not self.scope.runs or self.scope.runs[-1].loop is not loop:
            series = evaluator.iterated(loop.iter)
            Assignment(evaluator, loop).use_up(loop.iter)
            self.scope.runs.append(
                LoopRun(loop, series, length_of(series), loops.is_over_layers(loop, evaluator.peek))
            )
        run = self.scope.runs[-1]
        now = Evaluator(self.context, self.scope)
        if next_line < loop.body[0].lineno or not run.contains(next_line):
            return
        run.number += 1
        # A constructor's loops make the layers, and the third layer is the third however many there are.
        makes_layers = self.context.renaming is None and loops.makes_calls(loop)
        control_flow.end_round(run, now)
        if makes_layers or not run.may_end():
            item = item_at(run.series, run.number)
        else:
            is_surely_last = run.rounds is not None and not loops.leaves_early(loop)
            item = item_of_last_round(run.series, run.number, run.rounds, is_surely_last)
        Assignment(now, loop).store(loop.target, item)
        if not makes_layers and not run.is_over_layers and run.may_end():
            run.before = control_flow.held_in(loop, now)

    def _leave(self, frame: FrameType, result: Any) -> None:
        context, scope, program = self.context, self.scope, self.scope.program
        try:
            if program.is_generator:  # it may go on
                return
            has_sizes, line = KINDS[type(result)] > ITSELF, self._line
            if type(result) is tuple and line.returns_tuple:  # most hold only tensors
                has_sizes = max(map(KINDS.__getitem__, map(type, result)), default=0) > ITSELF
            if has_sizes or scope.runs or not line.only_returns:
                self._move_to(NO_LINE, 0)
            if has_sizes:
                self._hand_back(frame, result)
            for name in program.code.co_cellvars:
                if type(size := Evaluator(context, scope).variable(name)) is Expr:
                    for code in program.inner_code:
                        context.attributes.capture(code, name, size)
            if context.on_return:
                context.on_return(frame)
        finally:
            context.scopes.pop(id(frame), None)
            context.crowded.pop(id(self), None)
            if not program.is_generator:
                # This refers to the frame, which would then keep its tensors until a collection.
                frame.f_trace = None

    def _hand_back(self, frame: FrameType, result: Any) -> None:
        context = self.context
        caller = caller_of(frame)
        scope = caller and scope_around(context, caller)
        if caller and scope and self._result is not UNREADABLE:
            scope.seen[program_of(caller).site(caller.f_lasti).node] = settle(self._result, result)
