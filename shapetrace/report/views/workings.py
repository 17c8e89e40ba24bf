"""Formulas as data, from which `templates/scripts/values/working.js` works out whichever cell a reader holds.

A *recipe* is a formula in prefix form. How each function is written comes from `analysis/cells/notation.py`:

    ["index", 2]                                  the result's axis 2; bound indices follow its axes
    ["constant", text, precedence, value]         a complex value is `[real, imaginary]`
    ["affine", offset, [[term, factor], …]]
    ["read", place among the op's inputs, position]
    ["apply", function, args, [pattern, precedence, the least precedence of each arg], definition or None]
    ["select", [[condition, value], …], otherwise]
    ["reduce", function, [[index, size], …], body, where]
    ["ranked", [[index, size]], body, whether descending, rank, pattern]       an index of `argsort`
    ["part", name, its own indices, value, whether it gets a line of its own]
"""

from cmath import isfinite
from functools import cache
from typing import Any

from shapetrace.analysis.cells import notation
from shapetrace.analysis.cells.in_symbols import is_given, part_name
from shapetrace.analysis.cells.notation import ATOM, Printed
from shapetrace.analysis.cells.writing_out import written_out
from shapetrace.ops.expressions import Affine, Along, Apply, Each, Index, Named, Node, Read, Reduce, Select
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import definition
from shapetrace.ops.rewriting import free_indices

_MAX_TERMS = 600  # in one recipe; a definition repeats its arguments, so nested ones grow fast


class _NoRecipe(Exception):
    """The formula holds something that only NumPy computes, such as a determinant, or is too long."""


def recipe_of(formula: Formula) -> Any:
    """None if the script could not compute it."""
    try:
        return _Compiler(formula.position).term(written_out(formula.value, in_numbers=True))
    except _NoRecipe:
        return None


@cache
def _writing(function: str, args: tuple[Printed | None, ...]) -> tuple[str, int, list[int]]:
    """What `notation` makes of the function, found by printing it with `{}` for all but constant `args`."""

    def printed(loosened: int = -1, precedence: int = ATOM) -> Printed:
        filled = [
            arg or Printed(f"{{{place}}}", precedence if place == loosened else ATOM)
            for place, arg in enumerate(args)
        ]
        return notation.applied(function, filled)

    plain = printed()
    least = [next(p for p in range(ATOM + 1) if printed(place, p) == plain) for place in range(len(args))]
    return plain.text, plain.precedence, least


def _number(value: Any) -> Any:
    """JSON has no infinities, but JavaScript's `Number` reads their names."""
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, int | float):
        return None  # an option, which only a definition reads
    return +value if isfinite(value) else str(value).replace("inf", "Infinity")


class _Compiler:
    """Turns one formula into its recipe, numbering the indices as they appear."""

    def __init__(self, position: tuple[Index, ...]) -> None:
        self._position = position
        self._numbers = {index: axis for axis, index in enumerate(position)}
        self._room = _MAX_TERMS

    def _number_of(self, index: Index) -> int:
        return self._numbers.setdefault(index, len(self._numbers))

    def _bound(self, over: tuple[Index, ...]) -> list[tuple[int, int]]:
        return [(self._number_of(index), index.size) for index in over]

    def term(self, expr: Any) -> Any:
        term = self.term
        self._room -= 1
        match expr:
            case _ if self._room < 0:
                raise _NoRecipe
            case Index():
                return "index", self._number_of(expr)
            case Affine(terms, offset):
                return "affine", offset, [(term(part), factor) for part, factor in terms]
            case Read(tensor, position) if tensor.place is not None:
                return "read", tensor.place, [term(at) for at in position]
            case Apply(function, args):
                constants = tuple([None if isinstance(arg, Node) else notation.constant(arg) for arg in args])
                defined = definition(expr)
                meaning = None if defined is None else term(defined)
                return "apply", function, [term(arg) for arg in args], _writing(function, constants), meaning
            case Select(cases, otherwise):
                return "select", [(term(case), term(value)) for case, value in cases], term(otherwise)
            case Reduce(function, over, body, where):
                return "reduce", function, self._bound(over), term(body), term(where)
            case Named(_, value):
                own = [self._number_of(index) for index in free_indices(expr) if index not in self._position]
                return "part", part_name(expr), own, term(value), not is_given(expr)
            case Along("argsort", (Each(over, body), is_descending, _), (rank,)):
                pattern = notation.of_whole_axes(expr, lambda _: "{0}", ["{1}"]).text
                return "ranked", self._bound(over), term(body), is_descending, term(rank), pattern
            case Along() if (defined := definition(expr)) is not None:
                return term(defined)
            case Node():
                raise _NoRecipe
        printed = notation.constant(expr)
        return "constant", printed.text, printed.precedence, _number(expr)
