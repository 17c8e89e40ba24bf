"""Formulas as one line of plain text, for docs, tests and debugging."""

from typing import Any

from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    Each,
    External,
    Index,
    Named,
    Read,
    Reduce,
    Select,
    Table,
)
from shapetrace.ops.formulas import Formula

_INFIX = {
    "add": "+", "subtract": "-", "multiply": "*", "divide": "/", "floor_divide": "//", "remainder": "%",
    "power": "**", "equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">",
    "greater_equal": ">=", "logical_and": "and",
}  # fmt: skip


def plain_text(formula: Formula) -> str:
    """The result's indices are i0, i1, ..., and bound ones k0, k1, ... in order of appearance."""
    names = {index: f"i{axis}" for axis, index in enumerate(formula.position)}

    def listed(items: Any) -> str:
        return ", ".join(map(text, items))

    def bracketed(expr: Any) -> str:
        is_compound = isinstance(expr, Affine | Select) or (
            isinstance(expr, Apply) and expr.function in _INFIX
        )
        return f"({text(expr)})" if is_compound else text(expr)

    def text(expr: Any) -> str:
        match expr:
            case Index():
                return names.setdefault(expr, f"k{len(names) - len(formula.position)}")
            case Affine(terms, offset):
                parts = [text(term) if times == 1 else f"{times}*{bracketed(term)}" for term, times in terms]
                return " + ".join(parts + [str(offset)] * bool(offset)).replace("+ -", "- ")
            case Read(tensor, position):
                return f"{tensor.name}[{listed(position)}]"
            case Apply(function, (left, right)) if function in _INFIX:
                return f"{bracketed(left)} {_INFIX[function]} {bracketed(right)}"
            case Apply(function, args) | Along(function, args, ()):
                return f"{function}({listed(args)})"
            case Along(function, args, at) | External(function, args, at):
                return f"{function}({listed(args)})[{listed(at)}]"
            case Select(cases, otherwise):
                return "".join(f"{text(value)} if {text(case)} else " for case, value in cases) + text(
                    otherwise
                )
            case Reduce(function, over, body, where):
                return (
                    f"{function}({text(Each(over, body))}{'' if where is True else f' where {text(where)}'})"
                )
            case Each(over, body):
                return f"{listed(over)}: {text(body)}"
            case Named(name, value):
                return f"({name} := {text(value)})"
            case Table(values, at):
                return f"{list(values)}[{text(at)}]"
        return repr(expr)

    return f"y[{listed(formula.position)}] = {text(formula.value)}"
