"""Reads from the source which call an unseen step was, and which tensors that call was given."""

import ast
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from operator import itemgetter

from shapetrace.records.schema import Call, Op, Span, Value, tensors_in
from shapetrace.source import syntax
from shapetrace.source.assignments import targets_of, variables_assigned
from shapetrace.source.mutation import stored_by
from shapetrace.source.scopes import Comprehension

_SHAPE_ATTRIBUTES = {"shape", "size", "dtype", "device", "ndim", "dim", "numel", "requires_grad"}
_SHAPE_FUNCTIONS = {"len", "isinstance", "type"}
_MAKE_NO_TENSOR = {"int", "float", "bool", "range", "print", "list", "tuple", "zip", "enumerate", "super"}
_MAX_STATEMENTS = 200


@dataclass
class StatementRun:
    """One execution of a statement, with the recorded steps of each of its expressions."""

    node: ast.stmt
    first_visit: int
    steps: dict[ast.AST | None, list[Op | Call]]

    @property
    def parts(self) -> list[ast.AST]:
        if isinstance(self.node, ast.FunctionDef):
            return list(self.node.body)
        return list(syntax.own_parts(self.node))

    def unrecorded_calls(self, nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
        """The outermost ones. In a comprehension or lambda, that stands for them."""
        for node in nodes:
            if isinstance(node, ast.Call) and node not in self.steps and not _is_harmless(node):
                yield node
            elif isinstance(node, Comprehension | ast.Lambda):
                if any(self.unrecorded_calls(ast.iter_child_nodes(node))):
                    yield node
            else:
                yield from self.unrecorded_calls(ast.iter_child_nodes(node))

    def escaping_calls(self, nodes: Iterable[ast.AST]) -> Iterator[ast.expr]:
        for node in (inner for outer in nodes for inner in ast.walk(outer)):
            steps = self.steps.get(node)
            if isinstance(node, ast.Call) and steps and all(isinstance(s, Op) and s.escapes for s in steps):
                yield node


@dataclass
class Makers:
    """The unrecorded calls that may have made a tensor, and the tensors that they were given."""

    calls: list[ast.expr]
    tensors: list[int]
    span: Span | None

    @property
    def _only_call(self) -> ast.Call | None:
        return self.calls[0] if len(self.calls) == 1 and isinstance(self.calls[0], ast.Call) else None

    @property
    def callee(self) -> str | None:
        return syntax.dotted(self._only_call.func) if self._only_call else None

    @property
    def is_given_items(self) -> bool:
        """`torch.Tensor([2, 3])`, as against `torch.Tensor(2, 3)`. One variable may be either."""
        arguments = self._only_call.args if self._only_call else []
        return len(arguments) == 1 and not isinstance(arguments[0], ast.Constant | ast.Starred)


def _is_harmless(call: ast.Call) -> bool:
    if isinstance(call.func, ast.Attribute):
        return call.func.attr in _SHAPE_ATTRIBUTES
    return isinstance(call.func, ast.Name) and call.func.id in _MAKE_NO_TENSOR | _SHAPE_FUNCTIONS


def _is_opaque(value: Value) -> bool:
    """Whether there may be more to a variable than its record shows: lists grow, and objects are closed."""
    if isinstance(value, dict):
        return "tensor" not in value and not value.get("text", "").startswith(("ndarray", "torch."))
    return isinstance(value, list)


def _stored_value(statement: ast.stmt, variable: str | None) -> list[ast.AST] | None:
    """The part of a statement that computes what it stores, or what it stores in `variable`."""
    match statement:
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            paired = [value for target, value in zip(targets, values) if syntax.dotted(target) == variable]
            return list(paired or values)
        case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value):
            return [value]
    stored = stored_by(statement)
    return [stored.value] if stored else None


class VariableLog:
    """An open call's assignments by variable, indexed as the call goes on."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self._bindings: dict[str, list[tuple[int, str, Value]]] = {}
        self._bindings_read = 0

    def value_before(self, name: str, visit: int) -> Value:
        for binding in self.call.bindings[self._bindings_read :]:
            self._bindings.setdefault(binding[1], []).append(binding)
        self._bindings_read = len(self.call.bindings)
        values = self._bindings.get(name, ())
        place = bisect_left(values, visit, key=itemgetter(0))
        return values[place - 1][2] if place else self.call.arguments.get(name)


class History:
    """Searches the statements that an open call has run. `held_by` gives the tensors under a name now."""

    def __init__(
        self,
        variables: VariableLog,
        steps: list[Op | Call],
        function: syntax.Function,
        held_by: Callable[[str], list[int]],
    ) -> None:
        self._variables, self._steps, self._function, self._held_by = variables, steps, function, held_by

    def _statements(self) -> Iterator[StatementRun]:
        """From the present one backwards."""
        lines, owners, steps = self._variables.call.lines, self._function.statements, reversed(self._steps)
        step, visit = next(steps, None), len(lines) - 1
        while visit >= 0:
            node = owners.get(lines[visit])
            while visit and owners.get(lines[visit - 1]) is node:
                visit -= 1
            done: dict[ast.AST | None, list[Op | Call]] = {}
            while step is not None and step.visit >= visit:
                if isinstance(step, Call) or not step.opaque:
                    done.setdefault(self._function.node_at(step.span), []).append(step)
                step = next(steps, None)
            if node is not None:
                yield StatementRun(node, visit, done)
            visit -= 1

    def _given(
        self, nodes: Iterable[ast.AST], statement: StatementRun, through_python: bool
    ) -> tuple[list[int], set[str]]:
        """The tensors whose values some expressions use, and the names in them that may hide more."""
        tensors: list[int] = []
        names: set[str] = set()
        queue = list(nodes)
        for node in queue:
            if node in statement.steps:
                for step in statement.steps[node]:
                    if isinstance(step, Call):
                        tensors += tensors_in(step.result)
                    else:
                        tensors += step.reads if step.escapes and through_python else step.outputs
            elif isinstance(node, ast.Attribute) and node.attr in _SHAPE_ATTRIBUTES:
                continue
            elif name := syntax.dotted(node):
                variable = name.partition(".")[0]
                value = self._variables.value_before(variable, statement.first_visit)
                # A function's variables may have been bound after it was defined.
                if value is None or _is_opaque(value):
                    tensors += self._held_by(name) or (self._held_by(variable) if variable != "self" else [])
                tensors += tensors_in(value)
                if _is_opaque(value) or (through_python and value is not None and not [*tensors_in(value)]):
                    names.add(variable)
                elif variable == "self":
                    names.add(name)
            elif not (isinstance(node, ast.Call) and syntax.dotted(node.func) in _SHAPE_FUNCTIONS):
                queue += ast.iter_child_nodes(node)
        return tensors, names

    def _chase(self, names: set[str], earlier: Iterable[StatementRun], through_python: bool) -> list[int]:
        """The tensors that earlier statements brought together with these names."""
        tensors: list[int] = []
        for statement in islice(earlier, _MAX_STATEMENTS):
            if not names:
                break
            if names & _names_in(statement):
                found, more = self._given(statement.parts, statement, through_python)
                tensors += found
                names |= more
                if not isinstance(statement.node, ast.AugAssign):  # which builds on the earlier value
                    names -= variables_assigned(statement.node)
        return tensors

    def makers(self, position: Span | None, variable: str | None) -> Makers | None:
        """For a tensor met as an operand at `position`, or else as what the statement stored or returned."""
        statements = self._statements()
        statement = next(statements, None)
        if statement is None:
            return None
        node = self._function.node_at(position)
        if isinstance(node, ast.expr):
            roots = list(ast.iter_child_nodes(node))
        else:
            roots = _stored_value(statement.node, variable) or statement.parts
        calls = list(statement.unrecorded_calls(roots))
        if not calls and isinstance(node, ast.expr):  # a comprehension's or lambda's variable
            calls = [call for call in statement.unrecorded_calls(statement.parts) if call is not node]
        if not calls:  # from_dlpack(x) and Tensor([x]) show only as the escapes inside them
            calls = list(islice(statement.escaping_calls(roots), 1))
        tensors, names = self._given(calls or roots, statement, through_python=False)
        tensors += self._chase(names, statements, through_python=False)
        if len(calls) == 1:
            return Makers(calls, tensors, syntax.span_of(calls[0]))
        whole = roots[0] if len(roots) == 1 else node
        return Makers(calls, tensors, syntax.span_of(whole) if isinstance(whole, ast.expr) else None)

    def writers(self, is_over_it: Callable[[str], bool], is_certain: bool) -> list[int] | None:
        """What was given to the unseen code that was also given the tensor. None if there was none."""
        statements = list(islice(self._statements(), _MAX_STATEMENTS))
        found: list[int] | None = None
        for place, statement in enumerate(statements):
            if place == 0 and not is_certain:  # the call that will fill it may be the one now being prepared
                continue
            nodes: list[ast.AST] = list(statement.unrecorded_calls(statement.parts))
            is_write = isinstance(statement.node, ast.AugAssign) or any(
                isinstance(target, ast.Subscript) for target in targets_of(statement.node)
            )
            if is_write and is_certain and not _is_recorded_write(statement):
                nodes = [statement.node]
            for node in nodes:
                if any(map(is_over_it, _dotted_names([node]))):
                    tensors, names = self._given([node], statement, through_python=True)
                    found = (found or []) + tensors + self._chase(names, statements[place + 1 :], True)
        return found


def _is_recorded_write(statement: StatementRun) -> bool:
    return any(isinstance(step, Op) and step.in_place for steps in statement.steps.values() for step in steps)


def _dotted_names(nodes: Iterable[ast.AST]) -> set[str]:
    """Less those of which only the shape is used."""
    names: set[str] = set()
    queue = list(nodes)
    for node in queue:
        if not (isinstance(node, ast.Attribute) and node.attr in _SHAPE_ATTRIBUTES):
            names.add(syntax.dotted(node) or "")
            queue += ast.iter_child_nodes(node)
    return names - {""}


def _names_in(statement: StatementRun) -> set[str]:
    return _dotted_names(statement.parts) | variables_assigned(statement.node)
