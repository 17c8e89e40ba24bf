"""What a call's source calls each of its tensors, for the symbols of its equations."""

import ast
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from msgspec import Struct

from shapetrace.analysis.calls import operands_of
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import Call, Op, Run, Value, tensor_in, tensors_in
from shapetrace.source.expressions import callee_name
from shapetrace.source.scopes import LoopNode
from shapetrace.source.size_texts import names_in
from shapetrace.source.syntax import Function


class SourceName(Struct, frozen=True):
    """What the source calls a tensor: `x`, or `xs` and a place in that list."""

    name: str
    places: tuple[int, ...] = ()


RETURNED = SourceName("return")


def variables_in(call: Call) -> dict[int, SourceName]:
    """A tensor's first variable, or its place in a list if it has none or a loop goes through that list."""
    # Of `y = x = f(x)`, it is `x` that goes on.
    bound = sorted(enumerate(call.bindings), key=lambda pair: (pair[1][0], -pair[0]))
    held = [*call.arguments.items(), *((name, value) for _, (_, name, value) in bound if name != "_")]
    plain: dict[int, SourceName] = {}
    contained: dict[int, SourceName] = {}
    for name, value in held:
        if (tensor := tensor_in(value)) is not None:
            plain.setdefault(tensor, SourceName(name))
            continue
        for tensor, variable in _contents(SourceName(name), value):
            if tensor not in plain:
                contained.setdefault(tensor, variable)
    taken = {tensor: (plain[tensor], contained[tensor].name) for tensor in contained if tensor in plain}
    places = {(pair, contained[tensor].places) for tensor, pair in taken.items()}
    times = Counter(pair for pair, _ in places)
    walked = {name for (_, name), count in times.items() if count > 1}
    return contained | plain | {tensor: each for tensor, each in contained.items() if each.name in walked}


def returned_by(call: Call) -> Iterator[tuple[int, SourceName]]:
    results = set(tensors_in(call.result))
    return _contents(RETURNED, {"tensor": results.pop()} if len(results) == 1 else call.result)


def kept_as(run: Run, item: Op | Call) -> str | None:
    """The attribute that the result of an op or a call is assigned to, or the list that it is appended to."""
    match _placed(run, item)[1]:
        case ast.Assign([ast.Attribute(_, name)]) | ast.Call(ast.Attribute(ast.Name(name), "append")):
            return name
    return None


def changing_names(run: Run, call: Call) -> set[str]:
    """The variables and attributes that may hold one number here and another there, and so can name none."""
    function = function_of(run, call)
    names = set(assigned_in_loops(function)) if function else set()
    numbers = numbers_known_in(run, call)
    return names.union(name for name, value in _numbers_held(call) if numbers[name] != value)


def numbers_known_in(run: Run, call: Call) -> dict[str, Value]:
    """What a reader takes a name to be on a call's page: a size that it may show, or else its variable."""
    given = {
        name for id in operands_of(call) for size in run.tensors[id].axes for name in names_in(size or "")
    }
    sizes = {
        name: size.value for name, size in run.sizes.items() if size.origin != "variable" or name in given
    }
    return dict(_numbers_held(call)) | sizes


def _numbers_held(call: Call) -> list[tuple[str, Value]]:
    held = (*call.arguments.items(), *(binding[1:] for binding in call.bindings))
    return [(name, value) for name, value in held if type(value) in (int, float)]


@lru_cache(maxsize=256)
def assigned_in_loops(function: Function) -> frozenset[str]:
    inside = (node for loop in function.parents if isinstance(loop, LoopNode) for node in ast.walk(loop))
    stored = [node for node in inside if isinstance(getattr(node, "ctx", None), ast.Store)]
    return frozenset(getattr(node, "id", None) or getattr(node, "attr", "") for node in stored)


def called_as(run: Run, call: Call) -> str | None:
    node = _placed(run, call)[0]
    return callee_name(node) if isinstance(node, ast.Call) else None


def _placed(run: Run, item: Op | Call) -> tuple[ast.AST | None, ast.AST | None]:
    """Its expression in its caller's source, and what stands around that."""
    caller = item.call if isinstance(item, Op) else item.parent
    function = None if caller is None else function_of(run, run.calls[caller])
    node = function.node_at(item.span) if function else None
    return node, function.parents.get(node) if function and node else None


def _contents(variable: SourceName, value: Value) -> Iterator[tuple[int, SourceName]]:
    if (tensor := tensor_in(value)) is not None:
        yield tensor, variable
    elif type(value) is list:
        for place, item in enumerate(value):
            yield from _contents(SourceName(variable.name, (*variable.places, place)), item)
    elif type(value) is dict:
        for key, item in value.get("fields", {}).items():
            yield from _contents(SourceName(key if key.isidentifier() else f"{variable.name}.{key}"), item)
