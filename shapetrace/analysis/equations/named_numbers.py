"""What the numbers in an equation are called: by the source's own expressions, or by the sizes of axes."""

from collections.abc import Iterator
from math import sqrt
from typing import Any

from shapetrace.analysis.equations.body import Body
from shapetrace.analysis.equations.drafts import Number, names_in, parts_of, plus, times
from shapetrace.analysis.equations.notation import Name, Operation, Term
from shapetrace.analysis.equations.source_numbers import Found, axis_size, window_numbers, written_in
from shapetrace.ops import BoundOp
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Op

_SHIFTING = ("roll", "unfold", "index", "assign", "pad")  # families whose numbers end up in indices
_WITH_NUMBERS = ("elementwise", "activation", "attention", "factory", "dropout", *_SHIFTING)
_GATES = 4


class NamedNumbers:
    """The names for the numbers of some ops. A number that has two meanings among them gets neither."""

    def __init__(self, body: Body, ops: list[Op]) -> None:
        self._run = run = body.run
        self._in_values: dict[Any, Term | None] = {}
        self._in_indices: dict[Any, Term | None] = {}
        for op in ops:
            family = family_of(run, op)
            names = self._in_indices if family in _SHIFTING else self._in_values
            found = written_in(run, op) if family in _WITH_NUMBERS else ()
            if family in ("conv", "pool"):
                names, found = self._in_indices, window_numbers(run, op, family)
            for number, term in found:
                is_fixed = names_in(term).isdisjoint(body.changing_in(run.calls[op.call]))
                _merge(names, [(number, term if is_fixed else None)])
            _merge(self._in_indices, self._from_axes(op, family))
            if family == "attention" and op.inputs:
                width = axis_size(run, op.inputs[0], -1)
                self._in_values.setdefault(
                    1 / sqrt(width.value), Operation("divide", (1, Operation("sqrt", (width,))))
                )

    def value(self, number: Any) -> Number:
        return Number(number, None if isinstance(number, bool) else self._in_values.get(number))

    def index(self, number: int) -> Number:
        named, opposite = self._in_indices.get(number), self._in_indices.get(-number)
        return Number(number, _negated(opposite) if named is None and opposite is not None else named)

    def _from_axes(self, op: Op, family: str) -> Found:
        """Where the pieces of an axis begin, and where the axis ends."""
        run = self._run
        if family == "recurrent":
            size = axis_size(run, op.outputs[0], -1)
            yield from ((gate * size.value, _multiple(gate, size)) for gate in range(1, _GATES))
            if len(run.tensors[op.outputs[0]].shape) == 3:
                steps = axis_size(run, op.outputs[0], int(BoundOp(run, op).arguments["batch_first"]))
                yield steps.value - 1, None if steps.named is None else plus(steps.named, -1)
        elif family == "flip":
            for axis in BoundOp(run, op).arguments.get("dims", ()):
                size = axis_size(run, op.outputs[0], axis)
                yield size.value - 1, None if size.named is None else plus(size.named, -1)
        elif family in ("split", "cat") and op.name not in ("unbind", "iter"):
            pieces = op.outputs if family == "split" else op.inputs
            axis = BoundOp(run, op).arguments.get("dim")
            if type(axis) is not int or any(len(run.tensors[id].shape) <= axis for id in pieces):
                return
            sizes = [axis_size(run, id, axis) for id in pieces[: 2 * _GATES]]
            yield from ((size.value, size.named) for size in sizes)
            for count in range(2, len(sizes)):
                if any(size.named is not None for size in sizes[:count]):
                    is_even = len(set(sizes[:count])) == 1
                    total = _multiple(count, sizes[0]) if is_even else plus(*sizes[:count])
                    yield sum(size.value for size in sizes[:count]), total


def _merge(names: dict[Any, Term | None], found: Found) -> None:
    """0 and 1 come about in too many ways to be given a name."""
    for number, term in found:
        if number not in (0, 1, -1):
            named = None if isinstance(term, int | float) else term
            names[number] = named if names.get(number, named) == named else None


def _multiple(count: int, size: Number) -> Term | None:
    return None if size.named is None else times(count, size.named)


def _negated(term: Term) -> Term:
    is_negative = type(term) is Operation and term.function == "negative"
    return term.args[0] if is_negative else Operation("negative", (term,))  # type: ignore[union-attr]


def values_of_names(draft: Any) -> Iterator[tuple[str, Any]]:
    """The names that a draft shows in place of numbers, with their values."""
    for part in parts_of(draft):
        match part:
            case Number(value, Name(text)):
                yield text, value
            case Number(value, Operation("negative", (Name(text),))):
                yield text, -value
            case Number(value, Operation("add", (Name(text), int(offset)))):
                yield text, value - offset
