"""Evaluates a replayed statement's expressions on taints, and replays the ops and calls that ran at each."""

import ast
from collections import defaultdict
from collections.abc import Callable
from itertools import chain

from shapetrace.analysis.calls import first_op_of
from shapetrace.analysis.dataflow.blocks import in_lambdas
from shapetrace.analysis.dataflow.influence import holds_only_tensors
from shapetrace.analysis.dataflow.taint import (
    CLEAN,
    Bundle,
    Taint,
    as_choice,
    bundle,
    joined,
    only_choices,
    part_of,
)
from shapetrace.analysis.dataflow.variables import TaintedVariables
from shapetrace.ops import Trait
from shapetrace.ops.recorded import traits_of_op
from shapetrace.records.schema import Call, Op, tensor_in
from shapetrace.source import syntax
from shapetrace.source.assignments import holder_of
from shapetrace.source.expressions import callee_name, has_starred, literal_key
from shapetrace.source.mutation import REARRANGING

_METADATA = {"shape", "dtype", "device", "ndim"}
_DEFERRED = ({"text": "<lambda>"}, {"text": "generator"})
_SELECTORS = {"get", "pop", "getattr", "max", "min", "sorted", "filter", "compress", "islice", "choice"}

ReplayInvocation = Callable[[Op | Call, dict[str, Taint], Taint], Taint]
"""Replays an op or a call, given the taints of its arguments and of control, and returns its result's."""


class TaintEvaluator:
    """Evaluates the expressions of one call. `CallReplay` frames each statement with `begin` and `finish`."""

    def __init__(self, variables: TaintedVariables, replay_invocation: ReplayInvocation) -> None:
        self._variables, self._function = variables, variables.function
        self._replay_invocation = replay_invocation
        self._bounded = variables.shared.influence.bounded
        self._pending: dict[ast.AST | None, list[Op | Call]] = {}  # by node, what is yet to replay
        self._strays: list[Op | Call] = []  # run by this statement, but written in a lambda or generator
        self._is_clean = False

    def begin(self, statement: ast.stmt | None, invocations: list[Op | Call], is_clean: bool) -> None:
        """Take on what one execution of a statement ran. Most meet no taint, and so need no evaluating."""
        function = self._function
        self._pending, self._strays, self._is_clean = defaultdict(list), [], is_clean
        for invocation in invocations:
            if is_clean:
                self._replay_invocation(invocation, {}, CLEAN)
                continue
            node = function.node_at(invocation.span)
            is_elsewhere = invocation.span and function.statements.get(invocation.span[0]) is not statement
            is_stray = is_elsewhere or node in in_lambdas(function)
            (self._strays if is_stray else self._pending[node]).append(invocation)

    def finish(self, carried: Taint, control: Taint) -> None:
        """Replay what no expression claimed. It may depend on all that the statement `carried`."""
        for invocation in [*chain(self._strays, *self._pending.values())]:
            self._replay_invocation(invocation, {}, control | (carried if invocation.span else CLEAN))

    def counts_by(self, iterable: ast.expr, taint: Taint) -> bool:
        """Whether a taint may decide how often a loop runs, and is not just in the items of a list."""
        is_listed = isinstance(self._variables.recorded(iterable), list) or isinstance(
            iterable, ast.Tuple | ast.List
        )
        return bool(only_choices(taint) if is_listed else taint)

    def test(self, test: ast.expr, owner: ast.AST, control: Taint) -> Taint:
        """Python asks a tensor for its truth at the test's position or at the whole statement's."""
        return self.apply(owner, self.evaluate(test, control), control)

    def assign(self, target: ast.expr, taint: Taint, control: Taint) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            is_paired = not has_starred(target.elts)
            for position, part in enumerate(target.elts):
                self.assign(part, part_of(taint, position) if is_paired else frozenset(taint), control)
        elif isinstance(target, ast.Subscript):
            place = as_choice(self.evaluate(target.slice, control))
            self.evaluate(target.value, control)
            is_written = any(isinstance(invocation, Op) for invocation in self._pending.get(target, ()))
            self.apply(target, taint | place, control)
            if name := holder_of(target):
                key = literal_key(target.slice) if syntax.dotted(target.value) else None
                if name.endswith(".__dict__") and isinstance(key, str):
                    self._variables.store(f"{name}.{key}", taint | control)
                # Where a write lands matters also to the cells that it missed.
                self._variables.change(
                    name, place if is_written else taint | place | control, None if is_written else key
                )
        elif name := holder_of(target):
            self._variables.store(name, joined(taint, control))
            owner, _, attribute = name.rpartition(".")
            if taint and owner not in ("", "self"):  # it may be a stock layer, whose reading is not recorded
                self._variables.change(owner, taint, attribute)

    def evaluate(self, node: ast.AST, control: Taint) -> Taint:
        """The taint of an expression's value. `control` holds the choices that made it run."""
        if self._is_clean or not node._fields:  # such as an operator
            return CLEAN
        match node:
            case ast.Constant():
                taint = CLEAN
            case ast.Attribute(value=value, attr=attribute) if attribute in _METADATA:
                self.evaluate(value, control)
                return self.apply(node, CLEAN, control)
            case ast.Name() | ast.Attribute() if name := syntax.dotted(node):
                if isinstance(node, ast.Attribute):
                    self.evaluate(node.value, control)
                is_called = getattr(self._function.parents.get(node), "func", None) is node
                taint = self._variables.load(name, is_called)
            case ast.Subscript(value=value, slice=index):
                whole, key = self.evaluate(value, control), literal_key(index)
                taint = frozenset(whole) if key is None else part_of(whole, key)
                taint = joined(taint, as_choice(self.evaluate(index, control)))
            case ast.Call():
                return self._call(node, control)
            case ast.Tuple(elts=items) | ast.List(elts=items) if not has_starred(items):
                taint = bundle({place: self.evaluate(item, control) for place, item in enumerate(items)})
            case ast.Dict(keys=keys, values=items) if all(
                key and literal_key(key) is not None for key in keys
            ):
                taint = bundle(
                    {literal_key(key): self.evaluate(item, control) for key, item in zip(keys, items) if key}
                )
            case ast.BinOp(ast.List() | ast.Tuple() as repeated, ast.Mult(), count):
                return self.evaluate(repeated, control) | as_choice(self.evaluate(count, control))
            case ast.BinOp(operand, _, ast.Constant()) | ast.BinOp(ast.Constant(), _, operand):
                taint = self.evaluate(operand, control)
                taint = only_choices(taint) if node in self._pending else frozenset(taint)
            case ast.IfExp():
                choice = as_choice(self.test(node.test, node, control))
                options = (self.evaluate(option, control | choice) for option in (node.body, node.orelse))
                return choice.union(*options)
            case ast.BoolOp():
                taint = CLEAN
                for part in node.values:
                    taint |= as_choice(self.test(part, node, control | taint))
                return taint
            case ast.ListComp() | ast.SetComp() | ast.GeneratorExp() | ast.DictComp():
                taint = self._comprehension(node, control)
            case _:
                taint = CLEAN.union(*(self.evaluate(child, control) for child in ast.iter_child_nodes(node)))
                if isinstance(node, ast.NamedExpr):
                    self.assign(node.target, taint, control)
        if taint and tensor_in(self._variables.recorded(node)) is not None:
            taint = only_choices(taint)
        return self.apply(node, taint, control)

    def _comprehension(
        self, node: ast.ListComp | ast.SetComp | ast.GeneratorExp | ast.DictComp, control: Taint
    ) -> Taint:
        choice = CLEAN
        for loop in node.generators:
            items = self.evaluate(loop.iter, control | choice)
            self.assign(loop.target, frozenset(items), CLEAN)
            choice |= as_choice(items) if self.counts_by(loop.iter, items) else CLEAN
            choice = choice.union(*(as_choice(self.test(test, node, control | choice)) for test in loop.ifs))
        parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
        return choice.union(*(self.evaluate(part, control | choice) for part in parts))

    def _call(self, node: ast.Call, control: Taint) -> Taint:
        callee = self.evaluate(node.func, control)
        positional = [self.evaluate(argument, control) for argument in node.args]
        named = {keyword.arg or "*": self.evaluate(keyword.value, control) for keyword in node.keywords}
        given = CLEAN.union(*positional, *named.values())
        invocations = self._pending.get(node, ())
        if len(invocations) == 1 and isinstance(child := invocations[0], Call) and not _only_builds(child):
            del self._pending[node]
            return self._call_child(node, child, callee, positional, named, control)
        if (
            isinstance(node.func, ast.Attribute)
            and invocations
            and _gives_the_value(invocations[-1])
            and not getattr(invocations[-1], "opaque", False)
        ):
            # Whichever is the op's first operand, a tensor carries no number.
            is_function = (holder_of(node.func) or "").startswith(("torch.", "F."))
            if is_function and positional and all(map(_starts_with_tensors, invocations)):
                given = only_choices(positional[0]).union(*positional[1:], *named.values())
            callee = only_choices(callee)
        taint = callee | given
        if self._strays and self._may_run_strays(node):
            return self._call_with_strays(node, taint, control)
        if all(isinstance(invocation, Call) and _only_builds(invocation) for invocation in invocations):
            name = callee_name(node)
            if put_in := given | control | (as_choice(given) if name in REARRANGING else CLEAN):
                for changed in self._variables.changed_by(node):
                    if changed != "self":  # its own methods are seen when they run
                        self._variables.change(changed, put_in)
            if (
                name == "setattr"
                and len(node.args) == 3
                and isinstance(key := literal_key(node.args[1]), str)
            ):
                self._variables.store(f"object.{key}", positional[2] | control)
            if name in _SELECTORS:
                return self.apply(node, taint | as_choice(taint), control)
            if name == "dict" and not (positional or "*" in named):
                return bundle(dict(named.items()))
        return self.apply(node, taint, control)

    def _may_run_strays(self, node: ast.Call) -> bool:
        parts = [node.func, *node.args, *(keyword.value for keyword in node.keywords)]
        return not isinstance(node.func, ast.Name | ast.Attribute) or any(
            isinstance(part, ast.Lambda) or self._variables.recorded(part) in _DEFERRED for part in parts
        )

    def _call_with_strays(self, node: ast.Call, taint: Taint, control: Taint) -> Taint:
        """Which of the statement's strays this call ran is not known, so it stands for them all."""
        invocations = [*self._pending.pop(node, ()), *self._strays]
        for invocation in sorted(invocations, key=first_op_of):
            taint = self._bounded(taint | self._replay_invocation(invocation, {"*": taint}, control))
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
        if has_starred(node.args) or len(positional) > len(names) or not set(named) <= set(names):
            arguments = {"*": CLEAN.union(*positional, *named.values())}
        else:
            arguments = dict(zip(names, positional)) | named
        before = dict(arguments)
        # A number put into an object's attribute does not concern its methods unless they read it.
        is_apart = isinstance(callee, Bundle) and child.kind == "code"
        result = self._replay_invocation(
            child, arguments, control | (only_choices(callee) if is_apart else callee)
        )
        passed = [*zip(names, node.args), *((keyword.arg or "*", keyword.value) for keyword in node.keywords)]
        for parameter, argument in passed:
            if arguments.get(parameter) is not before.get(parameter) and (name := syntax.dotted(argument)):
                self._variables.store(name, arguments[parameter])
        if child.kind == "layer" and child.name.endswith("__init__"):  # the new object may keep a number
            return CLEAN.union(*before.values())
        return joined(result, callee) if child.end_op == child.first_op else result

    def apply(self, node: ast.AST, taint: Taint, control: Taint) -> Taint:
        """Run the invocations recorded at `node`. A tensor result takes the taint into the graph with it."""
        if not (invocations := self._pending.pop(node, ())):
            return taint
        result = CLEAN if _gives_the_value(invocations[-1]) else taint
        bounds = CLEAN  # a slice's bounds leave their tensors just before they are used
        for invocation in invocations:
            is_escape = isinstance(invocation, Op) and invocation.escapes
            escaped = self._replay_invocation(
                invocation, {"*": taint if is_escape else joined(taint, bounds)}, control
            )
            result = self._bounded(joined(result, escaped))
            bounds = self._bounded(bounds | escaped) if is_escape else CLEAN
        return result


def _gives_the_value(invocation: Op | Call) -> bool:
    """Whether the expression's value is this op's tensor. Iterating over a tensor shows as `unbind`."""
    return (
        isinstance(invocation, Op)
        and bool(invocation.outputs)
        and Trait.ITERATES not in traits_of_op(invocation)
    )


def _starts_with_tensors(invocation: Op | Call) -> bool:
    return isinstance(invocation, Op) and bool(invocation.args) and holds_only_tensors(invocation.args[0])


def _only_builds(call: Call) -> bool:
    """A constructor that ran no op: the new object holds what it was given."""
    return call.end_op == call.first_op and call.name.endswith(("__init__", "<lambda>", "__new__"))
