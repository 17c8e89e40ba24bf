"""What the source says at the place where a frame stands. Nothing here looks at a value."""

import ast
import linecache
import warnings
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from types import FrameType
from typing import NamedTuple

from shapetrace.capture.calls.code import describe_frame
from shapetrace.source import syntax

_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda, ast.Module)
COMPREHENSIONS = (ast.ListComp, ast.GeneratorExp, ast.SetComp, ast.DictComp)


class Site(NamedTuple):
    node: ast.AST | None
    function: syntax.Function | None
    literals: dict[int, int]  # how often each int is written out among the arguments
    choices: list[ast.expr]  # the arguments that involve `min` or `max`
    listed: int | None  # the length of the first argument, if it is a list that is written out


_SITES: dict[tuple[int, int], Site] = {}


def site_of(frame: FrameType) -> Site:
    key = id(frame.f_code), frame.f_lasti
    site = _SITES.get(key)
    if site is None:
        function = function_of(frame)
        node = function.node_at(describe_frame(frame).spans[frame.f_lasti // 2]) if function else None
        leaves = [leaf for part in arguments_of(node) for leaf in _leaves(part)]
        written = Counter(number for number in map(literal, leaves) if type(number) is int)
        site = _SITES[key] = Site(node, function, written, list(filter(chooses, leaves)), _listed(node))
    return site


def _listed(node: ast.AST | None) -> int | None:
    first = next(iter(arguments_of(node)), None)
    if not isinstance(first, ast.List | ast.Tuple) or any(
        isinstance(item, ast.Starred) for item in first.elts
    ):
        return None
    return len(first.elts)


def function_of(frame: FrameType) -> syntax.Function | None:
    code = frame.f_code
    if not code.co_name.startswith("<"):
        return describe_frame(frame).function
    parent = frame.f_back
    if parent is not None and any(inner is code for inner in parent.f_code.co_consts):
        return function_of(parent)
    return _parse_file("".join(linecache.getlines(code.co_filename, frame.f_globals)))


@lru_cache(maxsize=32)
def _parse_file(text: str) -> syntax.Function | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return syntax.Function(text, 1, ast.parse(text)) if text else None  # type: ignore[arg-type]
    except (SyntaxError, ValueError):
        return None


def literal(node: ast.AST) -> int | float | None:
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int or type(node.value) is float else None
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = literal(node.operand)
        return None if number is None else -number
    return None


def arguments_of(node: ast.AST | None) -> list[ast.expr]:
    if isinstance(node, ast.Call):
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    return [node.slice] if isinstance(node, ast.Subscript) else []


def members_of(node: ast.AST) -> list[ast.expr] | None:
    """What a tuple, list or slice is written to contain; None for any other expression."""
    if isinstance(node, ast.Tuple | ast.List):
        return node.elts
    if isinstance(node, ast.Slice):
        return [part for part in (node.lower, node.upper, node.step) if part]
    return [node.value] if isinstance(node, ast.Starred) else None


def _leaves(node: ast.expr) -> Iterator[ast.expr]:
    members = members_of(node)
    if members is None:
        yield node
    for member in members or ():
        yield from _leaves(member)


@cache
def chooses(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Call) and syntax.dotted(n.func) in ("min", "max") for n in ast.walk(node))


def ancestors(function: syntax.Function, node: ast.AST) -> Iterator[ast.AST]:
    while (node := function.parents.get(node)) is not None:  # type: ignore[assignment]
        yield node


def scope_of(function: syntax.Function, node: ast.AST) -> ast.AST:
    return next((outer for outer in ancestors(function, node) if isinstance(outer, _SCOPES)), function.tree)


class Binding(NamedTuple):
    """One place where a name or attribute gets a value."""

    value: ast.expr | None  # None where the source does not show it
    whole: bool  # the name gets that value itself, and not one of its items
    statement: ast.AST


def _bind(
    target: ast.expr, value: ast.expr | None, whole: bool = True
) -> Iterator[tuple[str, ast.expr | None, bool]]:
    if name := syntax.dotted(target):
        yield name, value, whole
    elif isinstance(target, ast.Subscript) and (name := syntax.dotted(target.value)):
        yield name, None, False
    elif (targets := members_of(target)) is not None:
        values = value.elts if whole and isinstance(value, ast.Tuple | ast.List) else []
        paired = len(values) == len(targets) and not any(isinstance(n, ast.Starred) for n in targets + values)
        for place, member in enumerate(targets):
            yield from _bind(member, values[place]) if paired else _bind(member, value, False)


@cache
def bindings_in(statement: ast.AST) -> dict[str, Binding]:
    """What one statement assigns, leaving out the statements inside it."""
    found: list[tuple[str, ast.expr | None, bool]] = []
    if isinstance(statement, ast.Assign):
        found = [entry for target in statement.targets for entry in _bind(target, statement.value)]
    elif isinstance(statement, ast.AnnAssign | ast.NamedExpr) and statement.value:
        found = list(_bind(statement.target, statement.value))
    elif isinstance(statement, ast.AugAssign):
        found = list(_bind(statement.target, ast.BinOp(statement.target, statement.op, statement.value)))
    elif isinstance(statement, ast.For | ast.comprehension):
        found = list(_bind(statement.target, statement.iter, False))
    elif isinstance(statement, ast.Delete):
        found = [entry for target in statement.targets for entry in _bind(target, None)]
    return {name: Binding(value, whole, statement) for name, value, whole in found}


_LINES: dict[tuple[int, int], dict[str, Binding]] = {}


def bindings_at(frame: FrameType, line: int) -> dict[str, Binding]:
    """What a line of the frame's function assigns."""
    found = _LINES.get((id(frame.f_code), line))
    if found is None:
        function = function_of(frame)
        first = function.statements.get(line) if function else None
        # Several statements may share the line.
        on_line = (
            [n for n in function.parents if isinstance(n, ast.stmt) and n.lineno == line] if function else []
        )
        statements = [first, *on_line] if first else []
        found = {name: binding for each in statements for name, binding in bindings_in(each).items()}
        _LINES[id(frame.f_code), line] = found
    return found


def is_literal(node: ast.expr | None) -> bool:
    """Whether an expression only chooses among numbers that are written out."""
    if isinstance(node, ast.IfExp):
        return is_literal(node.body) and is_literal(node.orelse)
    return node is not None and literal(node) is not None


class Uses(NamedTuple):
    bindings: list[Binding]
    changes: list[ast.Call]  # calls of methods that change a list


_CHANGING = {"append", "extend", "insert", "pop", "remove", "clear", "add_module", "appendleft", "popleft"}
_UNUSED = Uses([], [])


@cache
def _uses_in(scope: ast.AST) -> dict[str, Uses]:
    uses: dict[str, Uses] = {}
    for node in ast.walk(scope):
        if isinstance(node, ast.Call):
            method = node.func
            if isinstance(method, ast.Attribute) and method.attr in _CHANGING:
                uses.setdefault(syntax.dotted(method.value) or "", Uses([], [])).changes.append(node)
        elif isinstance(node, ast.stmt | ast.NamedExpr | ast.comprehension):
            for name, binding in bindings_in(node).items():
                uses.setdefault(name, Uses([], [])).bindings.append(binding)
    return uses


def uses_of(function: syntax.Function, place: ast.AST, name: str) -> Uses:
    """Everything that gives `name` a value or changes it, in the function around `place`."""
    return _uses_in(scope_of(function, place)).get(name, _UNUSED)


def comprehension_binding(function: syntax.Function, node: ast.Name) -> Binding | None:
    for outer in ancestors(function, node):
        for generator in outer.generators if isinstance(outer, COMPREHENSIONS) else ():
            if node.id in bindings_in(generator):
                return bindings_in(generator)[node.id]
    return None


@cache
def accumulation(function: syntax.Function, call: ast.AST) -> tuple[ast.For, int] | None:
    """For `out = cat([out, new])` in a loop: the loop, and the position of `out` in the list."""
    parts = [syntax.dotted(part) for first in arguments_of(call)[:1] for part in members_of(first) or ()]
    statement = next((outer for outer in ancestors(function, call) if isinstance(outer, ast.stmt)), None)
    loop = next((outer for outer in ancestors(function, call) if isinstance(outer, ast.For)), None)
    assigned = bindings_in(statement) if statement else {}
    position = next((position for position, name in enumerate(parts) if name in assigned), None)
    return None if loop is None or position is None else (loop, position)


def branches_on(frame: FrameType, name: str) -> bool:
    """Whether the frame's function tests if that variable equals another size, and goes on either way."""
    function = function_of(frame)
    return function is not None and name in _compared(function)


@cache
def _compared(function: syntax.Function) -> set[str]:
    names = set()
    for node in function.parents:
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq | ast.NotEq):
            sides = node.left, node.comparators[0]
            is_test = not any(isinstance(side, ast.Constant) for side in sides)
            if is_test and not (demands(function, node, True) or demands(function, node, False)):
                names |= {side.id for side in sides if isinstance(side, ast.Name)}
    return names


@cache
def is_unpacked(function: syntax.Function, call: ast.AST) -> bool:
    """As in `q, k, v = call()`, which raises for any other number of results."""
    statement = function.parents.get(call)
    targets = members_of(statement.targets[0]) if isinstance(statement, ast.Assign) else None
    return targets is not None and not any(isinstance(target, ast.Starred) for target in targets)


@cache
def optional_bounds(node: ast.AST | None) -> dict[int, ast.Slice]:
    """By position in a subscript, the slices with a bound such as `-pad or None`."""
    items = (
        (node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice])
        if isinstance(node, ast.Subscript)
        else []
    )
    return {
        position: item
        for position, item in enumerate(items)
        if isinstance(item, ast.Slice)
        and any(isinstance(bound, ast.BoolOp | ast.IfExp) for bound in (item.lower, item.upper))
    }


def demands(function: syntax.Function, node: ast.AST, truth: bool) -> bool:
    """Whether the function raises unless this expression has that truth value."""
    for outer in ancestors(function, node):
        if isinstance(outer, ast.Compare) and len(outer.ops) == 1 and literal(outer.comparators[0]) == 0:
            if not isinstance(outer.ops[0], ast.Eq | ast.NotEq | ast.Gt):
                return False
            truth ^= isinstance(outer.ops[0], ast.Eq)
        elif isinstance(outer, ast.UnaryOp) and isinstance(outer.op, ast.Not):
            truth = not truth
        elif isinstance(outer, ast.Assert):
            return truth
        elif isinstance(outer, ast.If):
            return any(isinstance(line, ast.Raise) for line in (outer.orelse if truth else outer.body))
        elif not (isinstance(outer, ast.BoolOp) and isinstance(outer.op, ast.And) == truth):
            return False
    return False


@cache
def demanded_equalities(function: syntax.Function) -> dict[int, list[ast.Compare]]:
    """Per line, the comparisons whose two sides must be equal for the function to go on."""
    found: dict[int, list[ast.Compare]] = {}
    for node in function.parents:
        operator = node.ops[0] if isinstance(node, ast.Compare) and len(node.ops) == 1 else None
        if isinstance(operator, ast.Eq | ast.NotEq) and demands(function, node, isinstance(operator, ast.Eq)):
            found.setdefault(node.lineno, []).append(node)  # type: ignore[attr-defined, arg-type]
    return found


@cache
def attributes_set_in(method: ast.AST) -> dict[str, ast.Attribute]:
    """For each attribute of `self` that a method assigns, a node that stands for it."""
    return {
        node.attr: node
        for node in ast.walk(method)
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and syntax.dotted(node.value) == "self"
    }
