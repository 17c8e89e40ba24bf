"""Where a tensor may have come from when no recorded op made it: scripted code, NumPy, another thread."""

import ast
from collections.abc import Iterator

from shapetrace import syntax
from shapetrace.schema import Call, Op, Span, Value, tensors_in

_SHAPE_ATTRIBUTES = {"shape", "size", "dtype", "device", "ndim", "dim", "numel"}


def _variables(node: ast.AST) -> Iterator[str]:
    """The variables whose values, not just shapes, an expression uses."""
    if isinstance(node, ast.Name):
        yield node.id
    elif isinstance(node, ast.Attribute) and node.attr in _SHAPE_ATTRIBUTES:
        return
    elif not (isinstance(node, ast.Call) and syntax.dotted(node.func) == "len"):
        for child in ast.iter_child_nodes(node):
            yield from _variables(child)


def _may_hide_tensors(value: Value) -> bool:
    """Lists grow after they are bound, and other objects are closed. NumPy's values are followed later."""
    if isinstance(value, dict):
        return "tensor" not in value and not value.get("text", "").startswith(("ndarray", "torch."))
    return value == []


def suspects(
    call: Call, steps: list[Op | Call], function: syntax.Function | None, position: Span | None
) -> tuple[Span | None, list[int]]:
    """The unrecorded call in the running statement, and the tensors that it was given.

    Where the source does not single one out, every tensor that the enclosing call holds is a suspect.
    """
    variables = call.arguments | {name: value for _, name, value in call.bindings}
    statement = function.statements.get(call.lines[-1]) if function and call.lines else None
    if function and statement:
        start = len(call.lines) - 1
        while start and function.statements.get(call.lines[start - 1]) is statement:
            start -= 1
        done: dict[ast.AST | None, Op | Call] = {}
        for step in reversed(steps):
            if step.visit < start:
                break
            done[function.node_at(step.span)] = step
        unrecorded = [
            node
            for part in syntax.header_of(statement) or [statement]
            for node in ast.walk(part)
            if isinstance(node, ast.Call)
            and node not in done
            and not (position and syntax.encloses(syntax.span_of(node), position))
        ]
        given = [variables[name] for node in unrecorded for name in _variables(node) if name in variables]
        if unrecorded and not any(map(_may_hide_tensors, given)):
            tensors = list(tensors_in(given))
            for inner in (inner for node in unrecorded for inner in ast.walk(node) if inner in done):
                step = done[inner]
                tensors += step.outputs if isinstance(step, Op) else tensors_in(step.result)
            return syntax.span_of(unrecorded[0]), list(dict.fromkeys(tensors))
        position = syntax.span_of(unrecorded[0]) if unrecorded else position
    held = [*call.arguments.values(), *variables.values()]
    latest = [tensor for step in steps[-8:] if isinstance(step, Op) for tensor in step.outputs]
    return position, list(dict.fromkeys([*tensors_in(held), *latest]))
