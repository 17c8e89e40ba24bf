"""One call's executed statements, run again with taints in place of values."""

import ast
from collections import defaultdict
from itertools import groupby
from typing import TYPE_CHECKING

from shapetrace.analysis.dataflow.taint import (
    CHANGING_METHODS,
    CLEAN,
    Bundle,
    Taint,
    as_choice,
    bundle,
    changed_by,
    changed_in,
    holds_only_tensors,
    in_lambdas,
    is_spread,
    joined,
    jumps,
    key_of,
    only_choices,
    order_of,
    part_of,
    rest_of_loop,
    sharing_lines,
)
from shapetrace.analysis.dataflow.variables import Variables, is_tensor
from shapetrace.records.schema import Call, Op
from shapetrace.source import syntax

if TYPE_CHECKING:
    from shapetrace.analysis.dataflow.influence import Influence

_SIZES = {"shape", "dtype", "device", "ndim"}
_DEFERRED = ({"text": "<lambda>"}, {"text": "generator"})
_SELECTORS = {"get", "pop", "getattr", "max", "min", "sorted", "filter", "compress", "islice", "choice"}


class Replay(Variables):
    def __init__(
        self,
        influence: "Influence",
        call: Call,
        function: syntax.Function,
        arguments: dict[str, Taint],
        control: Taint,
    ) -> None:
        super().__init__(influence, call, function, arguments)
        self.control = as_choice(control)
        self.guards: dict[ast.AST, Taint] = {}  # a block → what decided that it runs
        self.exits: dict[ast.AST, Taint] = {}  # a loop → what decided against a `break`
        self.result = CLEAN
        self.pending: dict[ast.AST | None, list[Op | Call]] = {}
        self.strays: list[Op | Call] = []  # run by this statement, but written in a lambda or generator

    def run(self) -> Taint:
        influence, function = self.influence, self.function
        influence.replays.append(self)
        steps, bindings = defaultdict(list), defaultdict(list)
        for step in influence.steps_of(self.call):
            steps[step.visit].append(step)
        for visit, name, value in self.call.bindings:
            bindings[visit].append((name, value))
        for step in steps[-1]:
            influence.step(step, {}, self.control)
        lines = enumerate(self.call.lines)
        for statement, group in groupby(lines, lambda visit: function.statements.get(visit[1])):
            visits = [visit for visit, _ in group]
            self._run_statement(statement, [step for visit in visits for step in steps.get(visit, ())])
            self.values.update(pair for visit in visits for pair in bindings.get(visit, ()))
        influence.replays.pop()
        return self.result

    def _run_statement(self, statement: ast.stmt | None, steps: list[Op | Call]) -> None:
        self.pending, self.strays = defaultdict(list), []
        for step in steps:
            node = self.function.node_at(step.span)
            is_elsewhere = step.span and self.function.statements.get(step.span[0]) is not statement
            is_stray = is_elsewhere or node in in_lambdas(self.function)
            (self.strays if is_stray else self.pending[node]).append(step)
        control = self._control_at(statement)
        carried = self._execute(statement, control) if statement else CLEAN
        self.is_unsure = True
        for neighbour in sharing_lines(self.function).get(statement, ()):
            self._execute(neighbour, self._control_at(neighbour))
        self.is_unsure = False
        for step in [*self.strays, *(step for steps in self.pending.values() for step in steps)]:
            self.influence.step(step, {}, control | (carried if step.span else CLEAN))

    def _control_at(self, node: ast.AST | None) -> Taint:
        control = self.control
        while self.guards and node is not None:
            node = self.function.parents.get(node)
            control |= self.guards.get(node, CLEAN) if node else CLEAN
        return control

    def _execute(self, statement: ast.stmt, control: Taint) -> Taint:
        match statement:
            case ast.If(test=test) | ast.While(test=test) | ast.Match(subject=test):
                return self._branch(statement, self._test(test, statement, control))
            case ast.For():
                # Its items come from the first visit; a generator's steps come with each later one.
                taint = self._test(statement.iter, statement, control) | self.guards.get(
                    statement.iter, CLEAN
                )
                self.guards[statement.iter] = taint = self.influence.pruned(taint)
                self._assign(statement.target, taint, control)
                self._note_alias(statement.target, statement.iter)
                self._branch(statement, taint if self._counts_by(statement.iter, taint) else CLEAN)
                return taint
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.AugAssign(value=value) if value:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                taint = self._evaluate(value, control)
                if isinstance(statement, ast.AugAssign):
                    taint = self._apply(statement, taint | self._evaluate(statement.target, control), control)
                for target in targets:
                    self._assign(target, taint, control)
                    if not isinstance(statement, ast.AugAssign):
                        self._note_alias(target, value)
                return taint
            case ast.Return(value=value):
                taint = self._evaluate(value, control) if value else CLEAN
                # A result computed here already depends on the condition; one handed on unchanged does not.
                self.result = joined(taint, CLEAN if self._computed(value) else control - self.control)
                return taint
            case ast.FunctionDef():
                return CLEAN
        header = syntax.header_of(statement)
        parts = ast.iter_child_nodes(statement) if header is None else header
        return CLEAN.union(*(self._evaluate(part, control) for part in parts))

    def _counts_by(self, iterable: ast.expr, taint: Taint) -> bool:
        """Whether a taint may decide how often a loop runs, and is not just in the items of a list."""
        is_listed = isinstance(self._recorded(iterable), list) or isinstance(iterable, ast.Tuple | ast.List)
        return bool(only_choices(taint) if is_listed else taint)

    def _computed(self, value: ast.expr | None) -> bool:
        steps = self.influence.steps_of(self.call)
        last = steps[-1] if steps else None
        return isinstance(last, Op) and bool(last.outputs) and self.function.node_at(last.span) is value

    def _test(self, test: ast.expr, owner: ast.AST, control: Taint) -> Taint:
        """Python asks a tensor for its truth at the test's position or at the whole statement's."""
        return self._apply(owner, self._evaluate(test, control), control)

    def _branch(self, statement: ast.stmt, taint: Taint) -> Taint:
        choice = as_choice(taint)
        self.guards[statement] = choice | self.exits.get(statement, CLEAN)
        if not choice:
            return taint
        # A variable that the other branch would have changed depends on the condition as well.
        skipped: list[ast.AST] = [statement]
        if jumps(statement, (ast.Return,)):
            self._govern(self.function.tree, choice)
        elif not isinstance(statement, ast.For | ast.While) and jumps(statement, (ast.Break, ast.Continue)):
            loop, rest = rest_of_loop(self.function, statement)
            self._govern(loop, choice)  # until its header runs again
            if jumps(statement, (ast.Break,)):
                self.exits[loop], rest = self.guards[loop], [loop]
            skipped += rest
        for name in (name for block in skipped for name in changed_in(block)):
            self._change(name, choice)
        return taint

    def _govern(self, block: ast.AST, choice: Taint) -> None:
        self.guards[block] = self.influence.pruned(self.guards.get(block, CLEAN) | choice)

    def _assign(self, target: ast.expr, taint: Taint, control: Taint) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = not any(isinstance(part, ast.Starred) for part in target.elts)
            for position, part in enumerate(target.elts):
                self._assign(part, part_of(taint, position) if is_paired else frozenset(taint), control)
        elif isinstance(target, ast.Subscript):
            place = as_choice(self._evaluate(target.slice, control))
            self._evaluate(target.value, control)
            is_written = any(isinstance(step, Op) for step in self.pending.get(target, ()))
            self._apply(target, taint | place, control)
            if name := changed_by(target):
                key = key_of(target.slice) if syntax.dotted(target.value) else None
                if name.endswith(".__dict__") and isinstance(key, str):
                    self._store(f"{name}.{key}", taint | control)
                # Where a write lands matters also to the cells that it missed.
                self._change(
                    name, place if is_written else taint | place | control, None if is_written else key
                )
        elif name := changed_by(target):
            self._store(name, joined(taint, control))
            owner, _, attribute = name.rpartition(".")
            if taint and owner not in ("", "self"):  # it may be a stock layer, whose reading is not recorded
                self._change(owner, taint, attribute)

    def _evaluate(self, node: ast.AST, control: Taint) -> Taint:
        match node:
            case ast.Attribute(value=value, attr=attribute) if attribute in _SIZES:
                self._evaluate(value, control)
                return self._apply(node, CLEAN, control)
            case ast.Name() | ast.Attribute() if name := syntax.dotted(node):
                if isinstance(node, ast.Attribute):
                    self._evaluate(node.value, control)
                taint = self._load(name)
            case ast.Subscript(value=value, slice=index):
                whole, key = self._evaluate(value, control), key_of(index)
                taint = frozenset(whole) if key is None else part_of(whole, key)
                taint = joined(taint, as_choice(self._evaluate(index, control)))
            case ast.Call():
                return self._call(node, control)
            case ast.Tuple(elts=items) | ast.List(elts=items) if not is_spread(items):
                taint = bundle({place: self._evaluate(item, control) for place, item in enumerate(items)})
            case ast.Dict(keys=keys, values=items) if all(key and key_of(key) is not None for key in keys):
                taint = bundle(
                    {key_of(key): self._evaluate(item, control) for key, item in zip(keys, items) if key}
                )
            case ast.BinOp(ast.List() | ast.Tuple() as repeated, ast.Mult(), count):
                return self._evaluate(repeated, control) | as_choice(self._evaluate(count, control))
            case ast.BinOp(operand, _, ast.Constant()) | ast.BinOp(ast.Constant(), _, operand):
                taint = self._evaluate(operand, control)
                taint = only_choices(taint) if node in self.pending else frozenset(taint)
            case ast.IfExp():
                choice = as_choice(self._test(node.test, node, control))
                options = (self._evaluate(option, control | choice) for option in (node.body, node.orelse))
                return choice.union(*options)
            case ast.BoolOp():
                taint = CLEAN
                for part in node.values:
                    taint |= as_choice(self._test(part, node, control | taint))
                return taint
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                taint = self._comprehension(node, control)
            case _:
                taint = CLEAN.union(*(self._evaluate(child, control) for child in ast.iter_child_nodes(node)))
                if isinstance(node, ast.NamedExpr):
                    self._assign(node.target, taint, control)
        if taint and is_tensor(self._recorded(node)):
            taint = only_choices(taint)
        return self._apply(node, taint, control)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, control: Taint
    ) -> Taint:
        choice = CLEAN
        for loop in node.generators:
            items = self._evaluate(loop.iter, control | choice)
            self._assign(loop.target, frozenset(items), CLEAN)
            choice |= as_choice(items) if self._counts_by(loop.iter, items) else CLEAN
            choice = choice.union(*(as_choice(self._test(test, node, control | choice)) for test in loop.ifs))
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return choice.union(*(self._evaluate(part, control | choice) for part in parts))

    def _call(self, node: ast.Call, control: Taint) -> Taint:
        callee = self._evaluate(node.func, control)
        positional = [self._evaluate(argument, control) for argument in node.args]
        named = {keyword.arg or "*": self._evaluate(keyword.value, control) for keyword in node.keywords}
        given = CLEAN.union(*positional, *named.values())
        steps = self.pending.get(node, ())
        if len(steps) == 1 and isinstance(child := steps[0], Call) and not _only_builds(child):
            del self.pending[node]
            return self._call_child(node, child, callee, positional, named, control)
        if (
            isinstance(node.func, ast.Attribute)
            and steps
            and _gives_the_value(steps[-1])
            and not getattr(steps[-1], "opaque", False)
        ):
            # Whichever is the op's first operand, a tensor carries no number.
            is_function = (changed_by(node.func) or "").startswith(("torch.", "F."))
            if is_function and positional and all(map(_starts_with_tensors, steps)):
                given = only_choices(positional[0]).union(*positional[1:], *named.values())
            callee = only_choices(callee)
        taint = callee | given
        if self.strays and self._may_run_strays(node):
            return self._call_with_strays(node, taint, control)
        if all(isinstance(step, Call) and _only_builds(step) for step in steps):
            name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
            if isinstance(self.function.parents[node], ast.Expr):
                for changed in self._changed_by_call(node, name):
                    self._change(changed, given | control)
            if name == "setattr" and len(node.args) == 3 and isinstance(key := key_of(node.args[1]), str):
                self._store(f"object.{key}", positional[2] | control)
            if name in _SELECTORS:
                return self._apply(node, taint | as_choice(taint), control)
            if name == "dict" and not (positional or "*" in named):
                return bundle(dict(named.items()))
        return self._apply(node, taint, control)

    def _changed_by_call(self, node: ast.Call, name: str | None) -> list[str]:
        """`values.append(x)` and `heappush(values, x)` leave x in values; `self` holds nothing so."""
        owner = changed_by(node.func.value) if isinstance(node.func, ast.Attribute) else None
        if owner and (name in CHANGING_METHODS or self._owner_of(owner.partition(".")[0])):
            return [] if owner == "self" else [owner]
        targets = [keyword.value for keyword in node.keywords if keyword.arg == "out"] or node.args[:1]
        names = (changed_by(target) for target in targets if name != "print")
        return [changed for changed in names if changed and self._is_container(changed)]

    def _may_run_strays(self, node: ast.Call) -> bool:
        parts = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        return not isinstance(node.func, ast.Name | ast.Attribute) or any(
            isinstance(part, ast.Lambda) or self._recorded(part) in _DEFERRED for part in parts
        )

    def _call_with_strays(self, node: ast.Call, taint: Taint, control: Taint) -> Taint:
        """Which of the statement's strays this call ran is not known, so it stands for them all."""
        steps = [*self.pending.pop(node, ()), *self.strays]
        for step in sorted(steps, key=order_of):
            taint |= self.influence.step(step, {"*": taint}, control)
        return taint | as_choice(taint) if getattr(node.func, "id", None) in _SELECTORS else taint

    def _call_child(
        self,
        node: ast.Call,
        child: Call,
        callee: Taint,
        positional: list[Taint],
        named: dict[str, Taint],
        control: Taint,
    ) -> Taint:
        names = list(child.arguments)
        if is_spread(node.args) or len(positional) > len(names) or not set(named) <= set(names):
            arguments = {"*": CLEAN.union(*positional, *named.values())}
        else:
            arguments = dict(zip(names, positional)) | named
        before = dict(arguments)
        # A number put into an object's attribute does not concern its methods unless they read it.
        is_apart = isinstance(callee, Bundle) and child.kind == "code"
        result = self.influence.follow(
            child, arguments, control | (only_choices(callee) if is_apart else callee)
        )
        passed = [*zip(names, node.args), *((keyword.arg or "*", keyword.value) for keyword in node.keywords)]
        for parameter, argument in passed:
            if arguments.get(parameter) is not before.get(parameter) and (name := syntax.dotted(argument)):
                self._store(name, arguments[parameter])
        if child.kind == "layer" and child.name.endswith("__init__"):  # the new object may keep a number
            return CLEAN.union(*before.values())
        return joined(result, callee) if child.end_op == child.first_op else result

    def _apply(self, node: ast.AST, taint: Taint, control: Taint) -> Taint:
        """Run the steps recorded at `node`. A tensor result takes the taint into the graph with it."""
        steps = self.pending.pop(node, ())
        result = CLEAN if steps and _gives_the_value(steps[-1]) else taint
        bounds = CLEAN  # a slice's bounds leave their tensors just before they are used
        for step in steps:
            is_escape = isinstance(step, Op) and step.escapes
            escaped = self.influence.step(step, {"*": taint if is_escape else joined(taint, bounds)}, control)
            result, bounds = joined(result, escaped), bounds | escaped if is_escape else CLEAN
        return result


def _gives_the_value(step: Op | Call) -> bool:
    """Whether the expression's value is this op's tensor. Iterating over a tensor shows as `unbind`."""
    return isinstance(step, Op) and bool(step.outputs) and step.name != "unbind"


def _starts_with_tensors(step: Op | Call) -> bool:
    return isinstance(step, Op) and bool(step.args) and holds_only_tensors(step.args[0])


def _only_builds(call: Call) -> bool:
    """A constructor that ran no op: the new object holds what it was given."""
    return call.end_op == call.first_op and call.name.endswith(("__init__", "<lambda>", "__new__"))
