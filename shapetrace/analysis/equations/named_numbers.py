"""What the numbers in an equation are called: by the source's own expressions, or by the sizes of axes."""

from collections.abc import Iterator
from math import sqrt
from typing import Any

from shapetrace.analysis.equations.body import Body
from shapetrace.analysis.equations.cuts import Made
from shapetrace.analysis.equations.drafts import NamedNumber, names_in, parts_of, plus, times
from shapetrace.analysis.equations.notation import MathTerm, Name, Operation
from shapetrace.analysis.equations.source_numbers import Found, axis_size, window_numbers, written_in
from shapetrace.analysis.equations.structure import spans_an_axis
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Affine, Along, Apply, Index, Read, Select, bounds
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import definition
from shapetrace.ops.recorded import family_of
from shapetrace.ops.rewriting import walk
from shapetrace.records.schema import Op

_SHIFTING = ("roll", "unfold", "index", "assign", "pad")  # families whose numbers end up in indices
_WITH_NUMBERS = ("elementwise", "activation", "attention", "factory", "dropout", *_SHIFTING)
_GATES = 4

Names = dict[Any, MathTerm | None]
"""By number, what it is called. None where it is a literal, or has several meanings."""


class NamedNumbers:
    """The names for the numbers of some ops. A number that has two meanings among them gets neither."""

    def __init__(self, body: Body, parts: list[Made]) -> None:
        self._run, self._body = body.run, body
        self._in_values, self._in_indices = Names(), Names()
        own = [self._of_op(part.op) for part in parts]
        for side, names in enumerate((self._in_values, self._in_indices)):
            for by_op in own:
                _merge(names, by_op[side].items())
            for part, by_op in zip(parts, own) if parts[1:] and any(names.values()) else ():
                # A formula has numbers that are none of its op's arguments or sizes, such as the 2 of a norm.
                named = {abs(number) for number, term in by_op[side].items() if term is not None}
                named.update(size.value for size in self._sizes(part) if size.named == names.get(size.value))
                for number in _numbers_in(part.form.formula)[side] - named:
                    names[number] = names[-number] = None

    def _sizes(self, part: Made) -> list[NamedNumber]:
        """Those of its result's axes that have names."""
        result = part.op.outputs[part.output]
        sizes = (axis_size(self._run, result, axis) for axis in range(len(self._run.tensors[result].shape)))
        return [size for size in sizes if size.named is not None]

    def _of_op(self, op: Op) -> tuple[Names, Names]:
        """What one op calls the numbers in its values, and those in its indices."""
        run, in_values, in_indices = self._run, Names(), Names()
        family = family_of(run, op)
        names = in_indices if family in _SHIFTING else in_values
        found = written_in(run, op) if family in _WITH_NUMBERS else ()
        if family in ("conv", "pool"):
            names, found = in_indices, window_numbers(run, op, family)
        for number, term in found:
            _merge(names, [(number, term if self._is_unambiguous(number, term, op) else None)])
        _merge(in_indices, self._from_axes(op, family))
        if family == "attention" and op.inputs:
            width = axis_size(run, op.inputs[0], -1)
            in_values.setdefault(1 / sqrt(width.value), Operation("divide", (1, Operation("sqrt", (width,)))))
        return in_values, in_indices

    def _is_unambiguous(self, number: Any, term: MathTerm | None, op: Op) -> bool:
        """`self.k`, `self.inner.k` and a variable `k` all read `k`, which only one value may have."""
        body, values = self._body, values_of_names(NamedNumber(number, term))
        is_fixed = names_in(term).isdisjoint(body.changing_in(self._run.calls[op.call]))
        return is_fixed and all(body.numbers.setdefault(name, value) == value for name, value in values)

    def value(self, number: Any) -> NamedNumber:
        return NamedNumber(number, None if isinstance(number, bool) else self._in_values.get(number))

    def index(self, number: int) -> NamedNumber:
        named, opposite = self._in_indices.get(number), self._in_indices.get(-number)
        return NamedNumber(number, _negated(opposite) if named is None and opposite is not None else named)

    def _from_axes(self, op: Op, family: str) -> Found:
        """Where the pieces of an axis begin, and where the axis ends."""
        run = self._run
        if family == "recurrent":
            size = axis_size(run, op.outputs[0], -1)
            yield from ((gate * size.value, _multiple(gate, size)) for gate in range(1, _GATES))
            if len(run.tensors[op.outputs[0]].shape) == 3:
                steps = axis_size(run, op.outputs[0], int(BoundOp(run, op).arguments["batch_first"]))
                yield steps.value - 1, None if steps.named is None else plus(steps.named, -1)
        elif family == "conv" and (arguments := BoundOp(run, op).arguments).get("groups", 1) > 1:
            rows, columns = arguments["weight"].shape[:2]
            yield from ((rows // arguments["groups"], None), (columns, None))  # the channels of one group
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


def _numbers_in(formula: Formula) -> tuple[set[float], set[float]]:
    """The numbers that it may show among its values, and those among its indices, without their signs."""
    in_values, in_indices = list[Any](), list[Any]()
    nodes = set(walk(formula.value))
    written_out = (definition(node) for node in nodes if type(node) is Along)
    for node in nodes.union(*(walk(expr) for expr in written_out if expr is not None)):
        match node:
            case Index(size) if not spans_an_axis(node, formula.value):
                in_indices.append(size)
            case Affine(terms, offset):
                in_indices += offset, *(factor for _, factor in terms)
            case Read(_, position):
                in_indices += position
            case Apply(_, args):
                (in_values if None in map(bounds, args) else in_indices).extend(args)
            case Select(cases, otherwise):
                in_values += otherwise, *(value for _, value in cases)
    values, places = (
        {abs(each) for each in found if type(each) in (int, float)} for found in (in_values, in_indices)
    )
    return values, places


def _merge(names: Names, found: Found) -> None:
    """0 and 1 come about in too many ways to be given a name."""
    for number, term in found:
        if number not in (0, 1, -1):
            named = None if isinstance(term, int | float) else term
            names[number] = named if names.get(number, named) == named else None


def _multiple(count: int, size: NamedNumber) -> MathTerm | None:
    return None if size.named is None else times(count, size.named)


def _negated(term: MathTerm) -> MathTerm:
    is_negative = type(term) is Operation and term.function == "negative"
    return term.args[0] if is_negative else Operation("negative", (term,))  # type: ignore[union-attr]


def values_of_names(draft: Any) -> Iterator[tuple[str, Any]]:
    """The names that a draft shows in place of numbers, with their values."""
    for number in [part for part in parts_of(draft) if type(part) is NamedNumber]:
        match number:
            case NamedNumber(value, Name(text)):
                yield text, value
            case NamedNumber(value, Operation("negative", (Name(text),))):
                yield text, -value
            case NamedNumber(value, Operation("add", (Name(text), int(offset)))):
                yield text, value - offset
