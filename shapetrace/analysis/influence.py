"""Influence through Python: which ops depend on a value that left a tensor by `item()`, a condition or NumPy.

The executed statements are replayed with sets of escaping ops in place of values. A value that is only printed
or logged reaches no op, and so influences nothing.
"""

import ast
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from shapetrace import syntax
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.places import function_of
from shapetrace.schema import Call, Op

Taint = frozenset[int]
_CLEAN: Taint = frozenset()
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.GeneratorExp, ast.DictComp)
_SIZES = {"shape", "dtype", "device", "ndim"}


def _variable(node: ast.AST) -> str | None:
    """What an assignment to `node`, or a method called on it, may change."""
    while isinstance(node, ast.Subscript | ast.Starred):
        node = node.value
    return syntax.dotted(node)


def _assigned(block: Iterable[ast.AST]) -> set[str]:
    nodes = (node for part in block for node in ast.walk(part))
    names = (_variable(node) for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return {name for name in names if name}


def _jumps(branch: ast.AST, kinds: tuple[type, ...]) -> bool:
    """Whether a branch can leave early. Raising does not count: it changes no result."""
    for child in ast.iter_child_nodes(branch):
        inner = (ast.Return,) if isinstance(child, ast.For | ast.While) else kinds
        if isinstance(child, kinds) or (not isinstance(child, ast.FunctionDef) and _jumps(child, inner)):
            return True
    return False


class Influence:
    """`on_ops` maps an op to the escapes it depends on; `on_outputs` are those that chose what is returned."""

    def __init__(self, tree: CallTree) -> None:
        self.tree = tree
        self.on_ops: dict[int, Taint] = {}
        self.on_outputs: Taint = _CLEAN
        self.attributes: dict[str, Taint] = {}  # by last name, since any call may read an object's attribute
        self._escapes = [0]
        for op in tree.run.ops:
            self._escapes.append(self._escapes[-1] + op.escapes)
        if self._escapes[-1]:
            for root in tree.roots:
                self.on_outputs |= self.follow(root, {}, _CLEAN)

    def mark(self, op: Op, taint: Taint) -> Taint:
        """Note what an op depends on, and return what its Python result then carries."""
        if taint:
            self.on_ops[op.id] = self.on_ops.get(op.id, _CLEAN) | taint
        return frozenset((op.id,)) if op.escapes else _CLEAN

    def follow(self, call: Call, arguments: dict[str, Taint], control: Taint) -> Taint:
        """Replay one call, and return what its result carries outside the tensor graph."""
        given = control.union(*arguments.values())
        if not (given or self.attributes or self._escapes[call.end_op] > self._escapes[call.first_op]):
            return _CLEAN
        function = function_of(self.tree.run, call)
        if function:
            return _Replay(self, call, function, arguments, control).run()
        # With no source to say otherwise, whatever escaped may affect all that follows.
        escaped = _CLEAN
        for step in self.tree.steps[call.id]:
            escaped |= self.step(step, {}, given | escaped)
        return escaped if call.end_op > call.first_op else given

    def step(self, step: Op | Call, arguments: dict[str, Taint], control: Taint) -> Taint:
        if isinstance(step, Op):
            return self.mark(step, control.union(*arguments.values()))
        return self.follow(step, arguments, control)


class _Replay:
    def __init__(
        self,
        influence: Influence,
        call: Call,
        function: syntax.Function,
        arguments: dict[str, Taint],
        control: Taint,
    ):
        self.influence, self.call, self.function = influence, call, function
        self.variables = dict(arguments)
        self.unmatched = self.variables.pop("*", _CLEAN)
        self.variables |= {name: self.variables.get(name, _CLEAN) | self.unmatched for name in call.arguments}
        self.control = control
        self.guards: dict[ast.AST, Taint] = {}  # a block → what decided that it runs
        self.result = _CLEAN
        self.pending: dict[ast.AST | None, list[Op | Call]] = {}

    def run(self) -> Taint:
        function = self.function
        by_visit = defaultdict(list)
        for step in self.influence.tree.steps[self.call.id]:
            by_visit[step.visit].append(step)
        for step in by_visit[-1]:
            self.influence.step(step, {}, self.control)
        for statement, visits in groupby(
            enumerate(self.call.lines), lambda visit: function.statements.get(visit[1])
        ):
            self.pending = defaultdict(list)
            for visit, _ in visits:
                for step in by_visit.get(visit, ()):
                    self.pending[function.node_at(step.span)].append(step)
            control = self._control_at(statement)
            carried = self._execute(statement, control) if statement else _CLEAN
            for step in [step for steps in self.pending.values() for step in steps]:
                self.influence.step(step, {}, control | carried)
        return self.result

    def _control_at(self, node: ast.AST | None) -> Taint:
        control = self.control
        while self.guards and node is not None:
            node = self.function.parents.get(node)
            control |= self.guards.get(node, _CLEAN) if node else _CLEAN
        return control

    def _execute(self, statement: ast.stmt, control: Taint) -> Taint:
        match statement:
            case ast.If(test=test) | ast.While(test=test) | ast.Match(subject=test):
                return self._branch(statement, self._test(test, statement, control), control)
            case ast.For():
                taint = self._evaluate(statement.iter, control) | self.guards.get(statement, _CLEAN)
                self._assign(statement.target, taint, control)
                return self._branch(statement, taint, control)
            case ast.Assign(value=value) | ast.AnnAssign(value=value) | ast.AugAssign(value=value) if value:
                targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
                taint = self._evaluate(value, control)
                if isinstance(statement, ast.AugAssign):
                    taint = self._apply(statement, taint | self._evaluate(statement.target, control), control)
                for target in targets:
                    self._assign(target, taint, control)
                return taint
            case ast.Return(value=value):
                taint = self._evaluate(value, control) if value else _CLEAN
                # A result computed here already depends on the condition; one handed on unchanged does not.
                self.result |= taint | (control - self.control if not self._computed(value) else _CLEAN)
                return taint
        header = syntax.header_of(statement)
        parts = ast.iter_child_nodes(statement) if header is None else header
        return _CLEAN.union(*(self._evaluate(part, control) for part in parts))

    def _computed(self, value: ast.expr | None) -> bool:
        steps = self.influence.tree.steps[self.call.id]
        last = steps[-1] if steps else None
        return isinstance(last, Op) and bool(last.outputs) and self.function.node_at(last.span) is value

    def _test(self, test: ast.expr, owner: ast.AST, control: Taint) -> Taint:
        """Python asks a tensor for its truth at the test's position or at the whole statement's."""
        return self._apply(owner, self._evaluate(test, control), control)

    def _branch(self, statement: ast.stmt, taint: Taint, control: Taint) -> Taint:
        self.guards[statement] = taint
        if taint:
            # A variable that the other branch would have changed depends on the condition as well.
            for name in _assigned(ast.iter_child_nodes(statement)):
                self._store(name, self._load(name) | taint)
            if _jumps(statement, (ast.Return,)):
                self.guards[self.function.tree] = self.guards.get(self.function.tree, _CLEAN) | taint
            elif isinstance(statement, ast.If) and _jumps(statement, (ast.Break, ast.Continue)):
                loop: ast.AST = statement
                while not isinstance(loop, ast.For | ast.While):
                    loop = self.function.parents[loop]
                self._branch(loop, taint, control)
        return taint

    def _load(self, name: str) -> Taint:
        root, dot, _ = name.partition(".")
        attribute = self.influence.attributes.get(name.rpartition(".")[2], _CLEAN) if dot else _CLEAN
        return self.variables.get(root, _CLEAN) | attribute

    def _store(self, name: str, taint: Taint) -> None:
        if "." not in name:
            self.variables[name] = taint
        elif taint:
            self.influence.attributes[name.rpartition(".")[2]] = taint

    def _assign(self, target: ast.expr, taint: Taint, control: Taint) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            for part in target.elts:
                self._assign(part, taint, control)
        elif isinstance(target, ast.Subscript):
            taint |= self._evaluate(target.slice, control)
            self._evaluate(target.value, control)
            is_tensor = target in self.pending
            self._apply(target, taint, control)
            if not is_tensor and (name := _variable(target)):
                self._store(name, self._load(name) | taint | control)
        elif name := _variable(target):
            self._store(name, taint | control)

    def _evaluate(self, node: ast.AST, control: Taint) -> Taint:
        if isinstance(node, ast.Name | ast.Attribute) and (name := syntax.dotted(node)):
            is_size = isinstance(node, ast.Attribute) and node.attr in _SIZES
            return self._apply(node, _CLEAN if is_size else self._load(name), control)
        if isinstance(node, ast.Call):
            return self._call(node, control)
        if isinstance(node, ast.IfExp):
            taint = self._test(node.test, node, control)
            return (
                taint
                | self._evaluate(node.body, control | taint)
                | self._evaluate(node.orelse, control | taint)
            )
        if isinstance(node, ast.BoolOp):
            taint = _CLEAN
            for part in node.values:
                taint |= self._test(part, node, control | taint)
            return taint
        if isinstance(node, _COMPREHENSIONS):
            taint = _CLEAN
            for loop in node.generators:
                taint |= self._evaluate(loop.iter, control | taint)
                self._assign(loop.target, taint, _CLEAN)
                taint = taint.union(*(self._test(test, node, control | taint) for test in loop.ifs))
            parts = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
            return self._apply(
                node, taint.union(*(self._evaluate(part, control | taint) for part in parts)), control
            )
        taint = _CLEAN.union(*(self._evaluate(child, control) for child in ast.iter_child_nodes(node)))
        if isinstance(node, ast.NamedExpr):
            self._assign(node.target, taint, control)
        return self._apply(node, taint, control)

    def _call(self, node: ast.Call, control: Taint) -> Taint:
        callee = self._evaluate(node.func, control)
        positional = [self._evaluate(argument, control) for argument in node.args]
        named = {keyword.arg or "*": self._evaluate(keyword.value, control) for keyword in node.keywords}
        taint = callee.union(*positional, *named.values())
        steps = self.pending.get(node, ())
        if len(steps) == 1 and isinstance(child := steps[0], Call):
            del self.pending[node]
            if any(isinstance(argument, ast.Starred) for argument in node.args) or len(positional) > len(
                child.arguments
            ):
                named, positional = {"*": taint}, []
            return self.influence.follow(
                child, dict(zip(child.arguments, positional)) | named, control | callee
            )
        if not steps and isinstance(node.func, ast.Attribute) and (owner := _variable(node.func.value)):
            # values.append(x) leaves x in values. `self` and imported modules hold nothing in this way.
            is_local = owner in self.variables or "." in owner
            if is_local and (taint or (control and isinstance(self.function.parents[node], ast.Expr))):
                self._store(owner, self._load(owner) | taint | control)
        return self._apply(node, taint, control)

    def _apply(self, node: ast.AST, taint: Taint, control: Taint) -> Taint:
        """Run the steps recorded at `node`. A tensor result takes the taint into the graph with it."""
        steps = self.pending.pop(node, ())
        result = _CLEAN if any(isinstance(step, Op) and step.outputs for step in steps) else taint
        for step in steps:
            result |= self.influence.step(step, {"*": taint}, control)
        return result
