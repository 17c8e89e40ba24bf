"""What an expression spells out, read from its syntax alone: numbers, keys, arguments and elements."""

import ast
from collections.abc import Iterable


def literal(node: ast.AST) -> int | float | None:
    """The number that is written out, with its sign; None for anything else, `True` included."""
    if isinstance(node, ast.Constant):
        return node.value if type(node.value) is int or type(node.value) is float else None
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        number = literal(node.operand)
        return None if number is None else -number
    return None


def is_literal(node: ast.AST) -> bool:
    """Whether it is a constant, or a tuple, list or slice of constants."""
    if isinstance(node, ast.Tuple | ast.List | ast.Slice):
        return all(map(is_literal, elements_of(node) or ()))
    return isinstance(node, ast.Constant) or literal(node) is not None


def literal_key(index: ast.AST) -> str | int | None:
    """The key or position that an index spells out; None if it does not."""
    if isinstance(index, ast.Constant) and isinstance(index.value, str | int):
        return index.value
    return number if type(number := literal(index)) is int else None


def arguments_of(node: ast.AST | None) -> list[ast.expr]:
    """A call's arguments, positional ones first, or a subscript's index."""
    if isinstance(node, ast.Call):
        return [*node.args, *(keyword.value for keyword in node.keywords)]
    return [node.slice] if isinstance(node, ast.Subscript) else []


def defaults_of(signature: ast.arguments) -> dict[str, ast.expr]:
    """By parameter, the default that a function's header gives it."""
    positional = zip(reversed(signature.posonlyargs + signature.args), reversed(signature.defaults))
    pairs = (*positional, *zip(signature.kwonlyargs, signature.kw_defaults))
    return {parameter.arg: default for parameter, default in pairs if default is not None}


def elements_of(node: ast.AST) -> list[ast.expr] | None:
    """What a tuple, list, slice or `*x` is written to contain; None for any other expression."""
    if isinstance(node, ast.Tuple | ast.List):
        return node.elts
    if isinstance(node, ast.Slice):
        return [part for part in (node.lower, node.upper, node.step) if part]
    return [node.value] if isinstance(node, ast.Starred) else None


def has_starred(items: Iterable[ast.expr]) -> bool:
    """Whether a `*x` hides how many items there are, and so which is which."""
    return ast.Starred in map(type, items)


def callee_name(call: ast.Call) -> str | None:
    """The last name of what is called: `heappush` for both `heappush(...)` and `heapq.heappush(...)`."""
    if isinstance(call.func, ast.Attribute):
        return call.func.attr
    return call.func.id if isinstance(call.func, ast.Name) else None
