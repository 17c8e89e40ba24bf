"""A formula at one cell, in the recorded numbers: `0.167×(−0.333) + … + 0.167×0.333 + 0`."""

from cmath import isfinite
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from shapetrace.analysis.cells import notation
from shapetrace.analysis.cells.in_symbols import is_given, part_name
from shapetrace.analysis.cells.notation import ATOM, PRODUCT, SIGNED, SUM, Printed
from shapetrace.analysis.cells.numerals import NOISE, Number, noise_floor
from shapetrace.ops.evaluation import BlocksOf, evaluate, with_indices
from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    Each,
    Index,
    Named,
    Node,
    Operand,
    Read,
    Reduce,
    Select,
)
from shapetrace.ops.functions import definition
from shapetrace.ops.numerics import REDUCTIONS, function_named
from shapetrace.ops.rewriting import free_indices, reads_cells

MAX_TERMS, MAX_LISTED = 4, 6  # of a longer sum or list, the first two and the last are shown

At = Mapping[Index, int]


class NotRecorded(Exception):
    """A number that the formula needs is not in the record, or it needs none at all."""


class Working(Struct, frozen=True):
    """Part of a formula with numbers put in, and what it comes to."""

    printed: Printed
    value: Any
    scale: float  # the size of what went into it, which bounds its rounding error
    cell: tuple[Operand, tuple[int, ...]] | None = None  # if it is one recorded cell
    is_recorded: bool = True  # otherwise it depends on constants and positions alone
    is_bare: bool = False  # only its value is printed


class InNumbers(NamedTuple):
    """What `in_numbers` returns."""

    parts: list[str]  # the first of each named part, worked out: "μ = (1 + 2) / 2 = 1.5"
    text: str
    value: Number
    scale: float


def in_numbers(expr: CellExpr, at: At, values: BlocksOf, symbols: Mapping[Operand, str]) -> InNumbers:
    """`at` is the cell. Raises `NotRecorded`."""
    printer = _Printer(values, at, expr)
    with np.errstate(all="ignore"):
        working = printer.work(expr, at)
    text = working.printed.at_least(SIGNED)
    if working.cell and type(expr) is not Apply:  # a copy is explained by where it came from
        text = notation.subscripted(symbols[working.cell[0]], working.cell[1])
    elif not working.is_recorded or working.is_bare:
        raise NotRecorded  # a bare number, such as padding, explains nothing
    return InNumbers(list(filter(None, printer.parts.values())), text, working.value, working.scale)


def _plain(value: Any, scale: float | None = None, floor: float = 0.0, is_recorded: bool = True) -> Working:
    scale = abs(value) if scale is None else scale
    return Working(notation.number(value, floor), value, scale, None, is_recorded, True)


class _Printer:
    """Works one cell out. It goes through the terms that are shown, and leaves the rest to `evaluate`."""

    def __init__(self, values: BlocksOf, cell: At, whole: CellExpr) -> None:
        self._values, self._cell, self._whole = values, cell, whole
        self.parts: dict[str, str] = {}
        self._known_parts: dict[tuple[str, tuple[int, ...]], Working] = {}
        self._own_indices: dict[Named, list[Index]] = {}
        self._depth = 0  # of sums and lists around what is being printed
        self._floor = 0.0  # in a negligible term, cells this small are shown as 0

    def work(self, expr: Any, at: At) -> Working:
        match expr:
            case Read():
                return self._read(expr, at)
            case Apply():
                return self._apply(expr, at)
            case Index() | Affine():
                return _plain(self._index(expr, at), is_recorded=False)
            case Select():
                return self._select(expr, at)
            case Named():
                return self._part(expr, at)
            case Reduce() if self._depth < 2:
                return self._reduce(expr, at)
            case Along() if self._depth < 2:
                place = [str(self._index(index, at)) for index in expr.at]
                value = self._evaluate(expr, at).item()
                printed = notation.of_whole_axes(expr, lambda each: self._vector(each, at), place)
                return Working(printed, value, 8 * abs(value))
            case Node():
                return _plain(self._evaluate(expr, at).item())
        size = abs(expr) if isinstance(expr, Number) else 0
        return Working(notation.constant(expr), expr, size, None, False)

    def _evaluate(self, expr: CellExpr, at: Mapping[Index, Any]) -> np.ndarray:
        found = evaluate(expr, at, self._values)
        if found.known is not np.True_ and not found.known.all():
            raise NotRecorded
        return np.asarray(found.values)

    def _index(self, expr: Any, at: At) -> int:
        if type(expr) is Index:
            return at[expr]
        if type(expr) is Affine:
            return sum([self._index(term, at) * factor for term, factor in expr.terms], expr.offset)
        return expr if type(expr) is int else int(self.work(expr, at).value)

    def _read(self, node: Read, at: At) -> Working:
        cell = tuple([self._index(index, at) for index in node.position])
        held = self._values(node.tensor.id)
        for array in held if isinstance(held, list) else [] if held is None else [held]:
            if all(0 <= index < size for index, size in zip(cell, array.shape)):
                break
        else:
            raise NotRecorded
        value = array.item(cell)
        return Working(notation.number(value, self._floor), value, abs(value), (node.tensor, cell))

    def _apply(self, node: Apply, at: At) -> Working:
        args = [self.work(arg, at) for arg in node.args]
        if function := function_named(node.function):
            value, scale = _computed(node.function, function, args)
        elif (defined := definition(node)) is not None:
            inner = self.work(defined, at)
            value, scale = inner.value, inner.scale
        else:
            raise NotRecorded
        is_recorded = any(arg.is_recorded for arg in args)
        if not is_recorded and free_indices(node):  # such as a weight of an interpolation
            return _plain(value, scale, 1e-12, False)
        printed = [arg.printed for arg in args]
        # Only a tensor can hold rounding noise: an ε that the source adds is shown as it is.
        if node.function in ("add", "subtract") and args[0].is_recorded and args[1].is_recorded:
            floor = noise_floor(scale)
            printed = [
                notation.number(0) if arg.cell and 0 < abs(arg.value) <= floor else arg.printed
                for arg in args
            ]
        text = notation.applied(node.function, printed, "×" if self._depth else " × ")
        return Working(text, value, scale, None, is_recorded)

    def _select(self, node: Select, at: At) -> Working:
        """Only the case that holds is shown, unless choosing by a mask is all that the op does."""
        taken = next((value for case, value in node.cases if self._holds(case, at)), node.otherwise)
        working = self.work(taken, at)
        (condition, value), *others = node.cases
        if others or node is not self._whole or type(condition) is not Read:
            return working
        try:
            mask, first, second = (self.work(part, at).printed for part in (condition, value, node.otherwise))
        except NotRecorded:
            return working
        return Working(notation.chosen([(mask, first)], second), working.value, working.scale)

    def _holds(self, condition: CellExpr, at: At) -> bool:
        return bool(
            self._read(condition, at).value if type(condition) is Read else self._evaluate(condition, at)
        )

    def _part(self, node: Named, at: At) -> Working:
        """A named part stands as its value, and the first of each name gets a line of its own."""
        if node not in self._own_indices:
            self._own_indices[node] = [index for index in free_indices(node) if index not in self._cell]
        subscripts = tuple([at[index] for index in self._own_indices[node]])
        key = node.name, subscripts
        if key in self._known_parts:
            return self._known_parts[key]
        if node.name in self.parts or is_given(node):
            working = _plain(self._evaluate(node, at).item())
        else:
            self.parts[node.name] = ""
            outer, self._depth, self._floor = (self._depth, self._floor), 0, 0.0
            inner = self._explained(node, at)
            self._depth, self._floor = outer
            working = _plain(inner.value, inner.scale, noise_floor(inner.scale))
            name = notation.subscripted(part_name(node), subscripts)
            del self.parts[node.name]  # it comes after the parts that it uses
            self.parts[node.name] = f"{name} = {inner.printed.at_least(SIGNED)} = {working.printed.text}"
        self._known_parts[key] = working
        return working

    def _explained(self, node: Named, at: At) -> Working:
        if node.returned is None or type(node.value) is not Along:
            return self.work(node.value, at)
        place = [str(self._index(index, at)) for index in node.value.at]
        printed = notation.of_whole_axes(node.value, lambda each: self._vector(each, at), place)
        value = self._evaluate(node, at).item()  # the op's own result settles ties
        return Working(printed, value, abs(value))

    def _terms(
        self, over: Sequence[Index], body: CellExpr, where: CellExpr, at: At
    ) -> tuple[np.ndarray, np.ndarray]:
        """The flat places among `over` at which `where` holds, and the values of `body` there."""
        shape = tuple([index.size for index in over])
        if where is True:
            terms = self._evaluate(body, with_indices(at, 0, over))
            terms = (terms if terms.shape == shape else np.broadcast_to(terms, shape)).ravel()
            return np.arange(terms.size), terms
        places = np.flatnonzero(np.broadcast_to(self._evaluate(where, with_indices(at, 0, over)), shape))
        if not places.size:
            return places, np.zeros(0)
        terms = self._evaluate(
            body, {**at, **dict(zip(over, np.unravel_index(places, shape) if over else ()))}
        )
        return places, terms if terms.shape == places.shape else np.broadcast_to(terms, places.shape)

    def _shown(
        self, each: Each | Reduce, at: At, places: np.ndarray, terms: np.ndarray, numbers: Sequence[int],
        floor: float = 0.0,
    ) -> list[Working]:  # fmt: skip
        """The terms of these numbers, with an ellipsis for each stretch that is left out."""
        shown, outer = [], self._floor
        self._depth += 1
        for number in numbers:
            if number and number - 1 not in numbers:
                shown.append(Working(Printed("…"), 0, 0.0))
            inner, place = dict(at), places.item(number)
            for index in reversed(each.over):
                place, inner[index] = divmod(place, index.size)
            self._floor = floor if abs(terms.item(number)) <= floor else outer
            shown.append(self.work(each.body, inner))
        self._depth, self._floor = self._depth - 1, outer
        return shown

    def _vector(self, each: Each, at: At) -> str:
        places, terms = self._terms(each.over, each.body, True, at)
        shown = self._shown(each, at, places, terms, _ends(len(terms), MAX_LISTED))
        return f"[{', '.join([term.printed.text for term in shown])}]"

    def _reduce(self, node: Reduce, at: At) -> Working:
        kind = node.function
        places, terms = self._terms(node.over, node.body, node.where, at)
        count = len(terms)
        if not count or kind == "one":
            value = self._evaluate(node, at).item()
            return self._shown(node, at, places, terms, [0])[0] if count else _plain(value)
        value = REDUCTIONS["sum" if kind == "mean" else kind][0](terms, axis=0).item()
        if kind in ("sum", "mean"):
            size = float(np.abs(terms).sum())
            shown = self._shown(node, at, places, terms, _ends(count, MAX_TERMS), noise_floor(size))
            # A term that is itself a difference has more error than its size suggests.
            scale = size + sum([term.scale - abs(term.value) for term in shown]) * count / len(shown)
            total = _joined(shown, " + ", SUM)
            if kind == "sum" and not reads_cells(node):  # such as a count of the cells in a window
                return _plain(value, is_recorded=False)
            if kind == "sum":
                return Working(total, value, scale)
            return Working(
                Printed(f"{total.at_least(PRODUCT)} / {count}", PRODUCT), value / count, scale / count
            )
        if kind == "prod":
            shown = self._shown(node, at, places, terms, _ends(count, MAX_TERMS))
            return Working(_joined(shown, " × ", PRODUCT), value, abs(value) * count)
        if kind == "logsumexp":
            shown = self._shown(node, at, places, terms, _ends(count, MAX_TERMS))
            powers = [text if (text := term.printed.text) == "…" else f"exp({text})" for term in shown]
            return Working(Printed(f"ln({' + '.join(powers)})"), value, 1 + abs(value))
        # The term that decides is always among those shown.
        winner = int(terms.argmin() if kind in ("min", "argmin", "all") else terms.argmax())
        shown = self._shown(node, at, places, terms, sorted({*_ends(count, MAX_LISTED), winner}))
        value = places.item(winner) if kind.startswith("arg") else value
        return Working(notation.applied(kind, [term.printed for term in shown]), value, abs(value))


def _ends(count: int, limit: int) -> Sequence[int]:
    return range(count) if count <= limit else (0, 1, count - 1)


def _joined(terms: list[Working], joint: str, precedence: int) -> Printed:
    if len(terms) == 1:
        return terms[0].printed
    return Printed(
        joint.join([term.printed.at_least(min(precedence + 1, ATOM)) for term in terms]), precedence
    )


def _computed(name: str, function: Callable[..., Any], args: list[Working]) -> tuple[Any, float]:
    """A function's value, and its scale: how far the arguments' rounding errors can move it."""
    numbers = [+arg.value for arg in args]  # True counts as 1
    value = np.asarray(function(*numbers)).item()
    if name in ("add", "subtract"):
        return value, args[0].scale + args[1].scale
    if name == "multiply":
        return value, max(args[0].scale * abs(numbers[1]), args[1].scale * abs(numbers[0]))
    scale = abs(value)
    if name == "divide" and numbers[1]:
        return value, max(args[0].scale, scale * args[1].scale) / abs(numbers[1])
    for place, arg in enumerate(args):
        if type(arg.value) in (float, complex) and arg.is_recorded and 0 < arg.scale < np.inf:
            # The smaller change is taken, so that a jump, as in rounding, allows no error.
            step = arg.scale * NOISE**2
            moved = ([*numbers[:place], numbers[place] + by, *numbers[place + 1 :]] for by in (step, -step))
            change = min([abs(+np.asarray(function(*each)).item() - value) for each in moved]) / NOISE**2
            scale = max(scale, change) if isfinite(change) else scale
    return value, scale
