"""Matching the arguments that an op received with the expressions that were written for them."""

import ast
from typing import Any

from shapetrace.capture.axes.evaluation import is_plain

_LONGEST_SIZE_LIST = 64


def plain_ints(value: Any) -> list[int]:
    """The plain ints in a number, a slice, or nested tuples and lists of them."""
    if type(value) is slice:
        value = value.start, value.stop, value.step
    elif not isinstance(value, tuple | list):
        return [int(value)] if is_plain(value) else []
    numbers = []
    for item in value if len(value) <= _LONGEST_SIZE_LIST else ():
        if type(item) is int:
            numbers.append(item)
        elif isinstance(item, tuple | list | slice) or is_plain(item):
            numbers += plain_ints(item)
    return numbers


def written_for(value: int, call: ast.AST | None, args: tuple, kwargs: dict) -> list[ast.expr]:
    """For each time that a plain int occurs among the arguments, the expression that it came from."""
    if isinstance(call, ast.Subscript) and len(args) > 1:
        return _holding(value, call.slice, args[1])
    if not isinstance(call, ast.Call):
        return []
    positional = ast.Tuple(call.args)
    # A method's own tensor is among the arguments, but is not written among them.
    nodes = _holding(value, positional, args[1:] if len(args) == len(call.args) + 1 else args, shifted=True)
    for keyword in call.keywords:
        nodes += _holding(value, keyword.value, kwargs.get(keyword.arg, list(kwargs.values())))
    return nodes


def _holding(value: int, node: ast.expr, actual: Any, shifted: bool = False) -> list[ast.expr]:
    """`shifted`: `actual` may begin with an item that is not written."""
    if isinstance(node, ast.Tuple | ast.List) and isinstance(actual, tuple | list):
        stars = [place for place, member in enumerate(node.elts) if isinstance(member, ast.Starred)]
        items = list(actual)
        if stars == [0] or (len(stars) == 1 and not shifted):
            end = len(items) - (len(node.elts) - stars[0] - 1)
            items[stars[0] : end] = [items[stars[0] : end]]
            stars.clear()
        if not stars and len(items) == len(node.elts):
            return [found for pair in zip(node.elts, items) for found in _holding(value, *pair)]
    return [node] * plain_ints(actual).count(value)
