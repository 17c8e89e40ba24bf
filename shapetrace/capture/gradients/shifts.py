"""Works out from an op's formula how its result shifts when its operands do, for `invariance`.

A *shift* is the first-order change of a tensor as one parameter changes. Its numbers are never known, only
the indices along which they may vary. A bias shifts `x @ W + b` alike at every step, so a softmax over the
steps does not shift at all. Every rule holds for any values, and where none applies all indices may matter.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from shapetrace.capture.experiments.differences import MASKED
from shapetrace.ops.expressions import Along, Apply, CellExpr, Each, Index, Named, Node, Read, Reduce, Select
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import LINEAR_FUNCTIONS
from shapetrace.ops.rewriting import children, free_indices

_IGNORE_AN_OFFSET = {"softmax", "log_softmax", "standardised", "variance"}
_PASS_AN_OFFSET_ON = {"mean", "max", "min", "logsumexp"}


class TensorShift(NamedTuple):
    """A tensor's shift: at each cell, that of the table `origin` at the cell's indices on `axes`."""

    origin: int  # the id of the tensor that first shifted by these numbers
    axes: tuple[int, ...]
    peak: int | None = None  # an axis along which only position 0 shifts, as in the spectrum of a constant


class _Shift(NamedTuple):
    """The same for an expression. Without an origin, its numbers are equal to no others."""

    origin: int | None
    at: tuple[CellExpr, ...]
    peak: CellExpr | None = None


def shift_of(formula: Formula, result: int, shifts: Mapping[int, TensorShift]) -> TensorShift | None:
    """None if the tensor `result` does not shift. `shifts` has the tensors that do."""
    shift = _Rules(shifts, formula.position).shift(formula.value)
    if shift is None:
        return None
    axes = {index: axis for axis, index in enumerate(formula.position) if index.size > 1}
    peak = axes.get(shift.peak) if type(shift.peak) is Index else None
    kept = [axes[each] for each in shift.at if type(each) is Index and each in axes]
    if shift.origin is not None and len(kept) == len(shift.at):
        return TensorShift(shift.origin, tuple(kept), peak)
    return TensorShift(result, tuple(axes[each] for each in _indices_in(shift.at)), peak)


def _indices_in(parts: Iterable[CellExpr]) -> list[Index]:
    return list(dict.fromkeys(index for part in parts for index in free_indices(part) if index.size > 1))


def _new(*parts: CellExpr, without: tuple[Index, ...] = (), peak: CellExpr | None = None) -> _Shift:
    """A shift that may vary with whatever the parts do."""
    return _Shift(None, tuple(index for index in _indices_in(parts) if index not in without), peak)


def _is_uniform(shift: _Shift, over: tuple[Index, ...]) -> bool:
    return set(over).isdisjoint(_indices_in(shift.at))


class _Rules:
    """Finds the shifts of the parts of one formula."""

    def __init__(self, shifts: Mapping[int, TensorShift], position: tuple[Index, ...]) -> None:
        self._shifts, self._position = shifts, position

    def shift(self, expr: CellExpr) -> _Shift | None:
        if not isinstance(expr, Node) or type(expr) is Index:
            return None
        match expr:
            case Read(tensor, position):
                if tensor.place is None:  # another result of the same op
                    return _new(*self._position, *position)
                if (known := self._shifts.get(tensor.id)) is None:
                    return None
                peak = None if known.peak is None else position[known.peak]
                return _Shift(known.origin, tuple(position[axis] for axis in known.axes), peak)
            case Named(_, value):
                return self.shift(value)
            case Apply("add" | "subtract" as function, (left, right)):
                return self._of_sum(self.shift(left), self.shift(right), function == "subtract")
            case Apply("multiply" | "divide" as function, (left, right)):
                first, second = self.shift(left), self.shift(right)
                if second and (first or function == "divide"):
                    return _new(expr)
                shift, factor = (first, right) if first else (second, left)
                return shift and _new(*shift.at, factor, peak=shift.peak)
            case Apply(function, (argument,)) if function in LINEAR_FUNCTIONS:
                return (shift := self.shift(argument)) and shift._replace(origin=None)
            case Select():
                return self._of_choice(expr)
            case Reduce(function, over, body, where):
                if (shift := self.shift(body)) is None:
                    return None
                if function in _PASS_AN_OFFSET_ON and where is True and _is_uniform(shift, over):
                    return shift
                return _new(*shift.at, where, without=over) if function in ("sum", "mean") else _new(expr)
            case Along(_, (Each() as values, *others)) if not any(isinstance(each, Node) for each in others):
                return self._along(expr, values)
        return _new(expr) if any(map(self.shift, children(expr))) else None

    def _of_sum(self, first: _Shift | None, second: _Shift | None, is_difference: bool) -> _Shift | None:
        if second is None:
            return first
        if first is None:
            return second._replace(origin=None) if is_difference else second
        if is_difference and first.origin is not None and first == second:
            return None
        return _new(*first.at, *second.at)

    def _of_choice(self, choice: Select) -> _Shift | None:
        """A masked score may be taken to shift with the others, since a softmax gives it no gradient.

        It has not really shifted, so the result cancels against no tensor from before the mask.
        """
        values = (*(value for _, value in choice.cases), choice.otherwise)
        shifts = [self.shift(each) for each in values if not (type(each) in (int, float) and each <= -MASKED)]
        if not any(shifts):
            return None
        if (first := shifts[0]) and (len(shifts) == 1 or (first.origin is not None and {*shifts} == {first})):
            return first if len(shifts) == len(values) else first._replace(origin=None)
        conditions = (condition for condition, _ in choice.cases)
        return _new(*conditions, *(each for shift in filter(None, shifts) for each in shift.at))

    def _along(self, expr: Along, values: Each) -> _Shift | None:
        if (shift := self.shift(values.body)) is None:
            return None
        is_uniform = _is_uniform(shift, values.over)
        if is_uniform and expr.function in _IGNORE_AN_OFFSET:
            return None
        if expr.function in ("fft", "ifft", "irfft") and len(values.over) == 1:
            if shift.peak is values.over[0]:
                return _new(*shift.at, without=values.over)
            if is_uniform and expr.function != "irfft" and expr.args[1] == values.shape:  # it is not padded
                return _new(*shift.at, *expr.at, peak=expr.at[0])
        return _new(expr)
