"""Rotary position embedding: pairs of features, each turned by an angle that the data do not set."""

from typing import Any, NamedTuple

from shapetrace.analysis.ideas.axes import axes_of
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import cells
from shapetrace.analysis.ideas.walks import back, either_way, is_move, unmoved


class Rotation(NamedTuple):
    """What is turned, by which tables, and the result."""

    x: Term
    tables: tuple[Term, ...]  # cosines and sines, or complex numbers
    result: Term


def _times_table(term: Any) -> tuple[Term, Term] | None:
    """The data and the table, if the term is their product."""
    for x, table in either_way(term) if isinstance(term, Term) and term.function == "multiply" else ():
        if isinstance(x, Term) and isinstance(table, Term) and x.is_data:
            return (x, table) if not table.is_data and axes_of(table) else None
    return None


def _offset(piece: Term, whole: Term) -> tuple[int, ...]:
    """Where the slice starts that a term is of another."""
    cuts = [
        term
        for term in back(piece, lambda term: term is not whole and is_move(term))[:-1]
        if term.count < term.args[0].count
    ]
    return tuple(cuts[0].form.starts) if cuts else ()


def _by_halves(term: Term) -> Rotation | None:
    """`x * cos + (-x₂, x₁) * sin`"""
    for plain, turned in either_way(term):
        match _times_table(plain), _times_table(turned):
            case (x, cos), (swapped, sin) if (joined := unmoved(swapped)).function == "join":
                match list(map(unmoved, joined.args)), joined.args:
                    case [Term("negative", (second,)), source], (_, first) if (
                        source is unmoved(second) is unmoved(x)
                    ):
                        is_swapped = _offset(first, x) < _offset(second, x)
                        return Rotation(x, (cos, sin), term) if is_swapped else None
    return None


def _in_pairs(term: Term) -> Rotation | None:
    """`(x₁ * cos - x₂ * sin, x₁ * sin + x₂ * cos)`"""
    match list(map(unmoved, term.args)):
        case [Term("subtract", real), Term("add", imaginary)]:
            products = list(filter(None, map(_times_table, (*real, *imaginary))))
        case _:
            return None
    if len(products) < 4:
        return None
    (first, cos), (second, sin) = products[:2]
    x = next((each for each in back(first)[1:] if each in back(second)[1:]), None)
    if x is None or _offset(first, x) == _offset(second, x):
        return None
    crossed = {(_offset(piece, x), unmoved(table)) for piece, table in products[2:] if x in back(piece)}
    is_rotation = crossed == {(_offset(first, x), unmoved(sin)), (_offset(second, x), unmoved(cos))}
    return Rotation(x, (cos, sin), term) if is_rotation else None


def _as_complex(term: Term) -> Rotation | None:
    """Pairs of features viewed as complex numbers, multiplied, and viewed as pairs again."""
    match _times_table(term):
        case Term("add", (Term("move", (pairs,)), _)) as numbers, table if numbers.form.family == "reshape":
            result = next((user for part in term.users for user in part.users if user.op == part.op), term)
            return Rotation(pairs.args[0] if is_move(pairs) else pairs, (table,), result)
    return None


def _keeps_lengths(tables: tuple[Term, ...]) -> bool:
    """Whether cos² + sin² is one number wherever it is known. Long-context variants scale both."""
    graph, key = tables[0].graph, ("keeps lengths", *map(unmoved, tables))
    if key not in graph.memo:
        graph.memo[key] = is_fixed = not any(table.is_learned for table in tables)
        recorded = [found for table in tables if (found := cells(table))]
        if len(recorded) == len(tables) and len({found.values.shape for found in recorded}) == 1:
            squares: Any = sum(abs(found.values) ** 2 for found in recorded)
            squares = squares[recorded[0].known & recorded[-1].known]
            graph.memo[key] = (
                squares.max() - squares.min() < 0.05 * squares.max() if squares.size else is_fixed
            )
    return bool(graph.memo[key])


_SPELLINGS = {"add": _by_halves, "join": _in_pairs, "multiply": _as_complex}


@recognises(*_SPELLINGS)
def rotary_embedding(term: Term) -> IdeaMatch | None:
    rotation = _SPELLINGS[term.function](term) if len(term.operands) == 2 else None
    if not rotation or not _keeps_lengths(rotation.tables):
        return None
    return found(
        "rotary_embedding", "embedding", rotation.x, rotation.result, pairs=rotation.x.shape[-1] // 2
    )
