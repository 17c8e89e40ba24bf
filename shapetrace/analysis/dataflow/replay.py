"""Finds the influence through Python by replaying the executed statements with taints in place of values.

A value that is only printed or logged reaches no op, and so influences nothing.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, groupby

from shapetrace.analysis.calls import CallTree, first_op_of
from shapetrace.analysis.dataflow.blocks import effects_of, jumps, rest_of_loop, sharing_lines
from shapetrace.analysis.dataflow.evaluator import TaintEvaluator
from shapetrace.analysis.dataflow.influence import Influence
from shapetrace.analysis.dataflow.taint import CLEAN, Taint, as_choice, escapes_in, joined, only_choices
from shapetrace.analysis.dataflow.variables import SharedTaints, TaintedVariables
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import Call, Op
from shapetrace.source import syntax
from shapetrace.source.assignments import targets_of

_FRAMES_PER_CALL = 30


def influence_in(tree: CallTree) -> Influence:
    influence = Influence(tree.run)
    if any(op.escapes for op in tree.run.ops):
        replay = RunReplay(tree, influence)
        with _room_for_calls(tree):
            for root in tree.roots:
                choices = escapes_in(only_choices(replay.invoke(root, {}, CLEAN)))
                influence.on_outputs = influence.bounded(influence.on_outputs | choices)
    return influence


@contextmanager
def _room_for_calls(tree: CallTree) -> Iterator[None]:
    """Replaying a call takes many frames where the model took one."""
    depths: list[int] = []
    for call in tree.run.calls:
        depths.append(0 if call.parent is None else depths[call.parent] + 1)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + _FRAMES_PER_CALL * max(depths, default=0))
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


class RunReplay:
    """Goes down the call tree, and replays each call that a taint can reach."""

    def __init__(self, tree: CallTree, influence: Influence) -> None:
        self._tree, self._influence, self._shared = tree, influence, SharedTaints(influence)
        self._escapes_before = list(accumulate((op.escapes for op in tree.run.ops), initial=0))

    def invoke(self, invocation: Op | Call, arguments: dict[str, Taint], control: Taint) -> Taint:
        """Replay an op or a call, and return what its result carries outside the tensor graph.

        The taints in `arguments` are updated where a call puts something into an object that it was given.
        """
        given = control.union(*arguments.values())
        if isinstance(invocation, Op):
            return self._influence.mark(invocation, given | self._shared.of_weights(invocation))
        call, shared, escapes = invocation, self._shared, self._escapes_before
        if escapes[call.end_op] == 0:
            return CLEAN
        function = function_of(self._tree.run, call)
        if function is None:
            return self._without_source(call, given)
        variables = TaintedVariables(shared, call, function, arguments)
        has_escapes = escapes[call.end_op] > escapes[call.first_op]
        if not (given or has_escapes or shared.names or shared.modules or variables.enclosing):
            return CLEAN
        shared.open_calls.append(variables)
        result = CallReplay(variables, self._invocations_of(call), control, self).run()
        shared.open_calls.pop()
        return result

    def is_inert(self, invocation: Op | Call) -> bool:
        """Whether it can neither start a taint nor come upon one: an op or a stock layer with no escape."""
        if isinstance(invocation, Op):
            return not (invocation.escapes or self._shared.of_weights(invocation))
        return invocation.kind == "layer" and all(map(self.is_inert, self._invocations_of(invocation)))

    def _without_source(self, call: Call, given: Taint) -> Taint:
        """With no source to say otherwise, whatever escaped may affect all that follows."""
        if call.kind == "code":
            given = given.union(*self._shared.names.values(), *self._shared.modules.values())
        escaped = CLEAN
        for invocation in self._invocations_of(call):
            escaped = self._influence.bounded(escaped | self.invoke(invocation, {}, given | escaped))
        if call.end_op == call.first_op:
            return given
        return CLEAN if call.result is None else escaped | as_choice(escaped)

    def _invocations_of(self, call: Call) -> list[Op | Call]:
        calls = self._tree.run.calls
        is_listed = call.id < len(calls) and calls[call.id] is call
        invocations = self._tree.invocations[call.id] if is_listed else []
        return sorted([*call.quiet_calls, *invocations], key=first_op_of) if call.quiet_calls else invocations


class CallReplay:
    """Replays the statements that one call executed, and keeps track of which conditions govern each."""

    def __init__(
        self,
        variables: TaintedVariables,
        invocations: list[Op | Call],
        control: Taint,
        run: RunReplay,
    ) -> None:
        self._variables, self._function, self._invocations = variables, variables.function, invocations
        self._run = run
        self._evaluator = TaintEvaluator(variables, run.invoke)
        self._bounded = variables.shared.influence.bounded
        self._control = self._bounded(as_choice(control))
        self._guards: dict[ast.AST, Taint] = {}  # a block → what decided that it runs
        self._exits: dict[ast.AST, Taint] = {}  # a loop → what decided against a `break`
        self._result = CLEAN

    def run(self) -> Taint:
        call, statements = self._variables.call, self._function.statements
        invocations, bindings = defaultdict(list), defaultdict(list)
        for invocation in self._invocations:
            invocations[invocation.visit].append(invocation)
        for visit, name, value in call.bindings:
            bindings[visit].append((name, value))
        for invocation in invocations[-1]:
            self._run.invoke(invocation, {}, self._control)
        for statement, group in groupby(enumerate(call.lines), lambda visit: statements.get(visit[1])):
            visits = [visit for visit, _ in group]
            self._run_statement(
                statement, [invocation for visit in visits for invocation in invocations.get(visit, ())]
            )
            self._variables.values.update(pair for visit in visits for pair in bindings.get(visit, ()))
        return self._result

    def _run_statement(self, statement: ast.stmt | None, invocations: list[Op | Call]) -> None:
        control, neighbours = self._control_at(statement), sharing_lines(self._function).get(statement, ())
        is_clean = (
            not (control or neighbours)
            and all(map(self._run.is_inert, invocations))
            and statement is not None
            and self._variables.are_clean_in(statement)
        )
        self._evaluator.begin(statement, invocations, is_clean)
        carried = self._execute(statement, control) if statement else CLEAN
        self._variables.is_unsure = True
        for neighbour in neighbours:
            self._execute(neighbour, self._control_at(neighbour))
        self._variables.is_unsure = False
        self._evaluator.finish(carried, control)

    def _control_at(self, node: ast.AST | None) -> Taint:
        control = self._control
        while self._guards and node is not None:
            node = self._function.parents.get(node)
            control |= self._guards.get(node, CLEAN) if node else CLEAN
        return control

    def _execute(self, statement: ast.stmt, control: Taint) -> Taint:
        evaluator = self._evaluator
        match statement:
            case ast.If(test=test) | ast.While(test=test) | ast.Match(subject=test):
                return self._branch(statement, evaluator.test(test, statement, control))
            case ast.For():
                # Its items come from the first visit; a generator's steps come with each later one.
                taint = evaluator.test(statement.iter, statement, control)
                taint |= self._guards.get(statement.iter, CLEAN)
                self._guards[statement.iter] = taint = self._bounded(taint)
                evaluator.assign(statement.target, taint, control)
                self._variables.note_aliases(statement)
                self._branch(statement, taint if evaluator.counts_by(statement.iter, taint) else CLEAN)
                return taint
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.AugAssign(value=value) if value:
                taint = evaluator.evaluate(value, control)
                if isinstance(statement, ast.AugAssign):
                    taint = evaluator.apply(
                        statement, taint | evaluator.evaluate(statement.target, control), control
                    )
                for target in targets_of(statement):
                    evaluator.assign(target, taint, control)
                if not isinstance(statement, ast.AugAssign):
                    self._variables.note_aliases(statement)
                return taint
            case ast.Return(value=value):
                taint = evaluator.evaluate(value, control) if value else CLEAN
                # A result computed here already depends on the condition; one handed on unchanged does not.
                chosen = CLEAN if self._computed(value) else control - self._control
                self._result = self._bounded(joined(taint, chosen))
                return taint
            case ast.FunctionDef():
                return CLEAN
        header = syntax.header_of(statement)
        parts = ast.iter_child_nodes(statement) if header is None else header
        return CLEAN.union(*(evaluator.evaluate(part, control) for part in parts))

    def _branch(self, statement: ast.stmt, taint: Taint) -> Taint:
        choice = as_choice(taint)
        self._guards[statement] = choice | self._exits.get(statement, CLEAN)
        if not choice:
            return taint
        # A variable that the other branch would have changed depends on the condition as well.
        skipped: list[ast.AST] = [statement]
        if jumps(statement, (ast.Return,)):
            self._govern(self._function.tree, choice)
        elif not isinstance(statement, ast.For | ast.While) and jumps(statement, (ast.Break, ast.Continue)):
            loop, rest = rest_of_loop(self._function, statement)
            self._govern(loop, choice)  # until its header runs again
            if jumps(statement, (ast.Break,)):
                self._exits[loop], rest = self._guards[loop], [loop]
            skipped += rest
        for block in skipped:
            assigned, calls = effects_of(self._function, block)
            changed = (name for call in calls for name in self._variables.changed_by(call))
            for name in dict.fromkeys([*assigned, *changed]):
                self._variables.change(name, choice)
        return taint

    def _govern(self, block: ast.AST, choice: Taint) -> None:
        self._guards[block] = self._bounded(self._guards.get(block, CLEAN) | choice)

    def _computed(self, value: ast.expr | None) -> bool:
        last = self._invocations[-1] if self._invocations else None
        return isinstance(last, Op) and bool(last.outputs) and self._function.node_at(last.span) is value
