"""A code object's statements by line, and its expressions by instruction. Each is worked out once."""

import ast
import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from types import CodeType, FrameType
from typing import Any

from msgspec import Struct

from shapetrace.capture.axes.provenance import sites
from shapetrace.capture.axes.provenance.divisibility_branches import branch_at
from shapetrace.capture.axes.provenance.loops import leaves_early
from shapetrace.capture.axes.provenance.shadows import UNREADABLE
from shapetrace.capture.calls.code import CodeInfo, describe_frame
from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in, holder_of, targets_of, variables_assigned
from shapetrace.source.bytecode import Decompiled, decompile
from shapetrace.source.expressions import (
    arguments_of,
    defaults_of,
    elements_of,
    has_starred,
    is_literal,
    literal,
)
from shapetrace.source.matching import code_within
from shapetrace.source.mutation import mutated_by
from shapetrace.source.scopes import Comprehension, ancestors, loops_around, scope_of

_MAY_BE_NOTABLE = {ast.Call, ast.BinOp, ast.Compare, ast.NamedExpr}


class Statement:
    """One statement, or the header of a compound one, with all that is to be done when it has run."""

    def __init__(self, node: ast.stmt, notable: Sequence[ast.AST], is_optional: bool) -> None:
        """`notable` are those of its expressions that `_is_notable` picks."""
        self.node = node
        self.is_optional = is_optional  # as in `if a: n = 1` on one line, where nothing tells whether it ran
        self.targets = targets_of(node)
        self.value = node.value if isinstance(node, ast.Assign | ast.AnnAssign | ast.Return) else None
        self.mutations = [
            (call, owner) for call in notable if type(call) is ast.Call for owner in mutated_by(call)
        ]
        self.remainders = [part for part in notable if type(part) is ast.BinOp]
        self.equalities = [part for part in notable if type(part) is ast.Compare]
        self.walruses = [part for part in notable if type(part) is ast.NamedExpr]
        parts = [part for target in self.targets for part in elements_of(target) or [target]]
        only_names = all(type(part) is ast.Name for part in parts) and len(notable) == len(self.walruses)
        self.variables = (
            frozenset(bindings_in(node)) if only_names and not notable else variables_assigned(node)
        )
        self.unread = dict.fromkeys(self.variables, UNREADABLE)  # their shadows, until they are stored
        self.is_plain = only_names and type(node) not in (ast.For, ast.Return)  # it only assigns `variables`

    @cached_property
    def changed(self) -> set[str | None]:
        """What no longer holds the value that the statement read."""
        mutated = {syntax.dotted(owner) for _, owner in self.mutations} - {None}
        return {*self.variables, *bindings_in(self.node), *mutated}

    @cached_property
    def is_update(self) -> bool:
        """Whether it makes a target's new value from the old one."""
        if not isinstance(node := self.node, ast.Assign):
            return isinstance(node, ast.AugAssign)
        return not bindings_in(node).keys().isdisjoint(map(syntax.dotted, ast.walk(node.value)))

    @cached_property
    def computes(self) -> bool:
        """Whether it does arithmetic, and does not only hand values on."""
        parts = (part for whole in syntax.own_parts(self.node) for part in ast.walk(whole))
        return isinstance(self.node, ast.AugAssign) or any(type(part) is ast.BinOp for part in parts)


def _is_notable(node: ast.AST, function: syntax.Function | None) -> bool:
    """A call that mutates, a `:=`, or a remainder or an equality that the function insists or branches on."""
    if type(node) is ast.Call:
        return bool(mutated_by(node))
    if type(node) is ast.BinOp:
        is_remainder = type(node.op) is ast.Mod
        return bool(
            function
            and is_remainder
            and (sites.demands(function, node, truth=False) or branch_at(function, node))
        )
    if type(node) is ast.Compare:
        return function is not None and sites.is_demanded_equality(function, node)
    return type(node) is ast.NamedExpr


class StatementLine:
    """The statements that share one line, or the one statement that is spread over several."""

    __slots__ = (
        "captured",
        "is_plain",
        "is_single",
        "loop",
        "only_returns",
        "returns_tuple",
        "statements",
        "variables",
    )

    def __init__(self, statements: list[Statement], captured: Sequence[str] = ()) -> None:
        self.statements = statements
        self.captured = captured  # the variables that a `case` on this line may assign
        self.is_single = len(statements) <= 1 and not captured
        first = statements[0].node if statements else None
        # A loop with its body on the same line, whose rounds cannot be counted.
        self.loop = first if isinstance(first, ast.For | ast.While) and len(statements) > 1 else None
        self.only_returns = self.is_single and isinstance(first, ast.Return) and not statements[0].mutations
        self.returns_tuple = (
            isinstance(first, ast.Return)
            and isinstance(first.value, ast.Tuple)
            and not has_starred(first.value.elts)
        )
        self.is_plain = self.is_single and all(statement.is_plain for statement in statements)
        self.variables = tuple(name for statement in statements for name in statement.variables)


NO_LINE = StatementLine([])


class _Lines(dict[int, StatementLine]):
    """Makes each line when it first runs."""

    def __init__(self, make: Callable[[int], dict[int, StatementLine]]) -> None:
        self._make = make

    def __missing__(self, number: int) -> StatementLine:
        self.update(self._make(number))
        return self[number]


class Site(Struct, frozen=True, gc=False):
    """The expression that an instruction evaluates."""

    node: ast.AST | None
    statement: ast.AST | None = None
    generators: tuple[ast.comprehension, ...] = ()  # whose variables it sees, outermost first
    runs_every_round: bool = False  # of its one generator, and calls the same function each time
    is_literal_index: bool = False  # as in `x[:, 1:, None]`
    is_plain_call: bool = False  # with no `*` or `**`
    whole_numbers: frozenset[ast.AST] = frozenset()  # those of a call's arguments that are written out


class Program:
    """What the source, or else the bytecode, says about one function, lambda or comprehension."""

    def __init__(self, info: CodeInfo, function: syntax.Function | None) -> None:
        self.info, self.code, self.function = info, info.code, function
        self.is_generator = bool(info.code.co_flags & inspect.CO_GENERATOR)
        self.lines = _Lines(self._make_line)
        self._in_open_loop: dict[ast.stmt, bool] = {}
        self._sites: dict[int, Site] = {}

    @cached_property
    def _decompiled(self) -> Decompiled:
        return decompile(self.code)

    @cached_property
    def tree(self) -> Any:
        """The `def` or lambda."""
        if self.function is None or not self.code.co_name.startswith("<"):
            return self.function and self.function.tree
        nodes = [self.function.node_at(span) for span in self.info.spans if span and span[:2] != span[2:]]
        scopes = [scope_of(self.function, node) for node in nodes if node]
        lambdas = [scope for scope in scopes if isinstance(scope, ast.Lambda)]
        return min(lambdas, key=syntax.span_of, default=None)

    @cached_property
    def _groups(self) -> dict[int, list[ast.stmt]]:
        groups: dict[int, list[ast.stmt]] = {}
        if self.function is None:
            statements = self._decompiled.statements
        elif isinstance(self.tree, ast.Lambda):
            statements = [ast.copy_location(ast.Return(self.tree.body), self.tree.body)]
        else:
            statements = list(_statements_in(self.tree)) if self.tree else []
        for node in statements:
            ends = [syntax.span_of(part)[2] for part in syntax.own_parts(node)]  # type: ignore[arg-type]
            group = groups.setdefault(node.lineno, [])
            group.append(node)
            groups.update(dict.fromkeys(range(node.lineno, max(ends, default=node.lineno) + 1), group))
        return groups

    @cached_property
    def _notable(self) -> dict[ast.AST, list[ast.AST]]:
        """By statement, its expressions that matter beyond their values."""
        function = self.function
        if function is None or isinstance(self.tree, ast.Lambda):
            statements = {statement for group in self._groups.values() for statement in group}
            return {each: [node for node in ast.walk(each) if _is_notable(node, None)] for each in statements}
        found: dict[ast.AST, list[ast.AST]] = {}
        for node in function.parents:
            if type(node) in _MAY_BE_NOTABLE and _is_notable(node, function):
                statement = next(outer for outer in ancestors(function, node) if isinstance(outer, ast.stmt))
                found.setdefault(statement, []).append(node)
        return found

    def is_in_open_loop(self, statement: ast.stmt) -> bool:
        """As in a `while` loop, whose number of rounds nothing shows."""
        if statement not in self._in_open_loop:
            self._in_open_loop[statement] = any(
                isinstance(loop, ast.While) or (isinstance(loop, ast.For) and leaves_early(loop))
                for loop in (loops_around(self.function, statement) if self.function else ())
            )
        return self._in_open_loop[statement]

    @cached_property
    def _captured(self) -> dict[int, list[str]]:
        """By line, the variables of the patterns of `match` statements."""
        captured: dict[int, list[str]] = {}
        for node in self.function.parents if self.function else ():
            if isinstance(node, ast.pattern):
                captured.setdefault(node.lineno, []).extend(bindings_in(node))
        return captured

    def _make_line(self, number: int) -> dict[int, StatementLine]:
        """The line with that number, under all the numbers that it has."""
        group, captured = self._groups.get(number), self._captured.get(number, ())
        if not group:
            return {number: StatementLine([], captured) if captured else NO_LINE}
        first, function = group[0], self.function
        may_skip = hasattr(first, "body") if function else first.lineno in self._decompiled.branching_lines
        line = StatementLine(
            [
                Statement(
                    node,
                    self._notable.get(node, ()),
                    bool(captured) or (may_skip and not (function and node is first)),
                )
                for node in group
            ],
            captured,
        )
        return {other: line for other, each in self._groups.items() if each is group}

    def site(self, instruction: int) -> Site:
        site = self._sites.get(instruction)
        if site is None:
            site = self._sites[instruction] = self._find_site(instruction)
        return site

    def _find_site(self, instruction: int) -> Site:
        function = self.function
        if function is None:
            expression, owner = self._decompiled.sites.get(instruction, (None, None))
            return Site(expression, owner, is_plain_call=_is_plain_call(expression))
        node = function.node_at(self.info.spans[instruction // 2])
        if node is None:
            return Site(None)
        around = [node, *ancestors(function, node)]
        statement = next((outer for outer in around if isinstance(outer, ast.stmt)), None)
        own = around[: around.index(scope_of(function, node))]
        loops = [
            loop for loop in loops_around(function, node) if isinstance(loop, Comprehension) and loop in own
        ]
        generators = tuple(generator for loop in loops for generator in loop.generators)
        return Site(
            node,
            statement,
            generators,
            len(generators) == 1 and _runs_every_round(own, loops[0]),
            type(node) is ast.Subscript and is_literal(node.slice),
            _is_plain_call(node),
            frozenset(argument for argument in arguments_of(node) if type(literal(argument)) is int),
        )

    @cached_property
    def stored_at(self) -> dict[str, int]:
        """The first line at which each variable is assigned."""
        return {
            name: line for line, names in sorted(self.info.stores.items(), reverse=True) for name in names
        }

    @cached_property
    def changed_parameters(self) -> list[str]:
        """Those that it assigns, or changes in place."""
        statements = {statement for group in self._groups.values() for statement in group}
        changed: set[str | None] = {
            *self.stored_at,
            *(name for node in statements for name in bindings_in(node)),
        }
        calls = (node for nodes in self._notable.values() for node in nodes if type(node) is ast.Call)
        changed |= {holder_of(owner) for call in calls for owner in mutated_by(call)}
        return [name for name in self.info.parameters if name in changed]

    @cached_property
    def defaults(self) -> dict[str, ast.expr]:
        return defaults_of(self.tree.args) if self.tree else {}

    def has_constant_default(self, name: str, value: Any, is_left_out: bool) -> bool:
        """Whether the parameter's default is written out, and is that value."""
        if self.function is None:  # as for a dataclass's constructor. An inner function's may be any size
            return is_left_out and (self.code.co_name == "__init__" or "<" not in self.code.co_qualname)
        with contextlib.suppress(KeyError, ValueError, TypeError):
            return _is_same(ast.literal_eval(self.defaults[name]), value)
        return False

    @cached_property
    def inner_code(self) -> list[CodeType]:
        """Its functions, lambdas and comprehensions, however deeply nested."""
        return code_within(self.code)[1:]


def _is_plain_call(node: ast.AST | None) -> bool:
    return type(node) is ast.Call and not has_starred(node.args) and all(each.arg for each in node.keywords)


def _is_same(written: Any, value: Any) -> bool:
    """Compares without running any code of the value's."""
    if type(written) is not type(value) or type(written) in (dict, set):
        return False
    if type(written) in (tuple, list):
        return len(written) == len(value) and all(map(_is_same, written, value))
    return written == value


def _statements_in(block: ast.AST) -> Iterator[ast.stmt]:
    """In the order written, less those inside inner functions and classes."""
    for child in ast.iter_child_nodes(block):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr | syntax.Definition | ast.ClassDef):
            yield from _statements_in(child)


def _runs_every_round(around: list[ast.AST], loop: Any) -> bool:
    [generator], call = loop.generators, around[0]
    is_conditional = any(isinstance(node, ast.IfExp | ast.BoolOp) for node in around[: around.index(loop)])
    callee = {syntax.dotted(node) for node in ast.walk(call.func)} if isinstance(call, ast.Call) else set()
    return not (generator.ifs or is_conditional) and callee.isdisjoint(bindings_in(generator))


_PROGRAMS: dict[int, Program] = {}
"""By the id of a code object."""


def program_of(frame: FrameType) -> Program:
    program = _PROGRAMS.get(id(frame.f_code))
    if program is None:
        program = _PROGRAMS[id(frame.f_code)] = Program(describe_frame(frame), _function_of(frame))
    return program


def _function_of(frame: FrameType) -> syntax.Function | None:
    """For a lambda or a comprehension, the function around it, if that is running."""
    code = frame.f_code
    if not code.co_name.startswith("<"):
        return describe_frame(frame).function
    outer = frame.f_back
    while outer is not None and not any(inner is code for inner in outer.f_code.co_consts):
        outer = outer.f_back
    return program_of(outer).function if outer is not None and outer.f_code.co_name != "<module>" else None
