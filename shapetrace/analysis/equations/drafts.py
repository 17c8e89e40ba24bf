"""Notation before its loops are folded: numbers and symbols keep what may differ between iterations.

`generalised` turns the drafts of all iterations into one, and `finished` turns that into plain notation.
"""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple, replace

from shapetrace.analysis.equations.notation import (
    Indexed,
    Listed,
    MathTerm,
    Name,
    Notation,
    Operation,
    Scripted,
)
from shapetrace.analysis.equations.op_forms import MAX_LISTED


class NamedNumber(Notation, frozen=True):
    """A number, with the source's or an axis's expression for it if one is known."""

    value: Any
    named: MathTerm | None = None


class TensorSymbol(Notation, frozen=True):
    """A tensor. `below` has its place in a list, or the iteration of each loop in which it was made."""

    name: Name
    below: tuple[MathTerm, ...] = ()
    above: tuple[MathTerm, ...] = ()


class Letter(Notation, frozen=True):
    """An index. Iterations may name it differently, after their axes, but agree in its number."""

    number: int
    name: Name


class Unlike(Exception):
    """Drafts differ in more than a counter can tell."""


def plus(*terms: MathTerm) -> Operation:
    return Operation("add", terms)


def times(*factors: MathTerm) -> Operation:
    return Operation("multiply", factors)


def parts_of(draft: Any) -> list[Any]:
    """A draft or finished notation, and every part of it, outer ones first."""
    parts, waiting = [], [draft]
    while waiting:
        kind = type(part := waiting.pop())
        if kind is tuple:
            waiting += part
        elif kind is Letter or kind is Name:
            parts.append(part)
        elif kind is not str and isinstance(part, Struct):
            parts.append(part)
            waiting += astuple(part)
    return parts


def names_in(draft: Any) -> set[str]:
    """Of tensors and numbers, but not of indices."""
    return {part.text for part in parts_of(draft) if type(part) is Name}


def generalised(
    drafts: Sequence[Any], counter: MathTerm, at: Sequence[int], starts: list[Operation] | None = None
) -> Any:
    """One draft that is each of them when `counter` has the value beside it in `at`.

    A recurrence first reads another tensor than its own last result. If `starts` is given, it gets the
    equations that say which.
    """
    first = drafts[0]
    if all(draft == first for draft in drafts[1:]):
        return first
    if any(type(draft) is not type(first) for draft in drafts):
        raise Unlike
    if type(first) is Letter and all(draft.number == first.number for draft in drafts):
        return first
    if type(first) is NamedNumber:
        return _varying(drafts, counter, at)
    if (
        type(first) is TensorSymbol
        and starts is not None
        and drafts[1].below[-1:] == (plus(counter, NamedNumber(-1)),)
    ):
        later = generalised(drafts[1:], counter, at[1:])
        starts.append(
            Operation("equal", (replace(later, below=(*later.below[:-1], NamedNumber(at[0] - 1))), first))
        )
        return later
    if not isinstance(first, tuple | Struct):
        raise Unlike
    fields = drafts if type(first) is tuple else list(map(astuple, drafts))
    if len(set(map(len, fields))) > 1:
        raise Unlike
    parts = [generalised(column, counter, at, starts) for column in zip(*fields)]
    return tuple(parts) if type(first) is tuple else type(first)(*parts)


def _varying(numbers: Sequence[NamedNumber], counter: MathTerm, at: Sequence[int]) -> MathTerm:
    values = [number.value for number in numbers]
    if len(set(values)) == 1:
        return NamedNumber(values[0])
    if all(type(value) is int for value in values):
        step = (values[1] - values[0]) // (at[1] - at[0])
        offsets = {value - step * place for value, place in zip(values, at)}
        # Any two numbers lie on a line, so between two only the plainest is taken for a rule.
        if len(offsets) == 1 and (values[2:] or abs(step) == 1 or offsets == {0}):
            return plus(times(NamedNumber(step), counter), NamedNumber(offsets.pop()))
    if len(values) > MAX_LISTED or at[-1] - at[0] >= len(at):
        raise Unlike
    return Indexed(Listed(tuple(map(NamedNumber, values))), (plus(counter, NamedNumber(-at[0])),))


def substituted(draft: Any, old: Name | TensorSymbol, new: MathTerm) -> Any:
    """With `new` for a loop's counter or for a symbol. A tensor that has the counter's name stays."""
    if draft == old:
        return new
    if type(draft) is tuple:
        return tuple([substituted(part, old, new) for part in draft])
    if not isinstance(draft, Struct) or type(draft) in (Name, Letter):
        return draft
    if type(draft) is TensorSymbol:
        return replace(draft, below=substituted(draft.below, old, new))
    return type(draft)(*substituted(astuple(draft), old, new))


def finished(draft: Any) -> Any:
    """Plain notation, without the zeros and ones that kept the drafts of all iterations alike."""
    kind = type(draft)
    if kind is tuple:
        return tuple([finished(part) for part in draft])
    if kind is Name or not issubclass(kind, Struct):
        return draft
    if kind is Letter:
        return draft.name
    if kind is NamedNumber:
        return draft.value if draft.named is None else finished(draft.named)
    if kind is TensorSymbol:
        return (
            Scripted(draft.name, *finished((draft.below, draft.above)))
            if draft.below or draft.above
            else draft.name
        )
    if kind is Operation and draft.function in ("add", "multiply"):
        return (_sum if draft.function == "add" else _product)(finished(draft.args))
    return kind(*finished(astuple(draft)))


def _spread(function: str, args: Sequence[MathTerm]) -> list[MathTerm]:
    return [
        part
        for arg in args
        for part in (arg.args if type(arg) is Operation and arg.function == function else [arg])
    ]


def _sum(args: Sequence[MathTerm]) -> MathTerm:
    terms = _spread("add", args)
    for term in list(terms):
        if type(term) is Operation and term.function == "negative" and term.args[0] in terms:
            terms.remove(term)
            terms.remove(term.args[0])
    whole = [term for term in terms if type(term) is int]
    if len(whole) > 1 or whole == [0]:
        terms = [term for term in terms if type(term) is not int] + [sum(whole)] * bool(sum(whole))
    if terms[1:] and _is_negative(terms[0]) and not _is_negative(terms[1]):
        terms.append(terms.pop(0))
    return plus(*terms) if terms[1:] else terms[0] if terms else 0


def _product(args: Sequence[MathTerm]) -> MathTerm:
    factors = [factor for factor in _spread("multiply", args) if type(factor) is not int or factor != 1]
    match factors:
        case [-1, other]:
            return Operation("negative", (other,))
        case [Name() as count, Operation("divide", (Name() as whole, divisor))] if divisor == count:
            return whole
    return times(*factors) if factors[1:] else factors[0] if factors else 1


def _is_negative(term: MathTerm) -> bool:
    if type(term) is Operation:
        return term.function == "negative" or (term.function == "multiply" and _is_negative(term.args[0]))
    return type(term) is int and term < 0
