"""A formula in symbols: `y[…, i] = Σₖ weight[i, k]·x[…, k] + bias[i]`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain, count
from math import prod
from typing import Any

from shapetrace.analysis.cells import notation
from shapetrace.analysis.cells.notation import ATOM, LOGIC, OPEN_ENDED, PRODUCT, SIGNED, SUM, Printed
from shapetrace.analysis.cells.writing_out import MEAN, VARIANCE
from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    Each,
    External,
    Index,
    ListItem,
    Named,
    Operand,
    Position,
    Read,
    Reduce,
    Select,
)
from shapetrace.ops.formulas import conjuncts
from shapetrace.ops.functions import DEFINITIONS, wrapped
from shapetrace.ops.rewriting import free_indices

_RESULT_LETTERS, _BOUND_LETTERS = "ijmnpq", "krstuv"
_LOWERED = str.maketrans(_BOUND_LETTERS + "0123456789", "ₖᵣₛₜᵤᵥ₀₁₂₃₄₅₆₇₈₉")


def in_symbols(
    position: tuple[Index, ...], value: CellExpr, symbols: Mapping[Operand, str]
) -> tuple[str, ...]:
    """The equation, and then one for each named part. Subscripts that would tell nothing are left out."""
    full = _Printer(position, symbols)
    equations = full.equations(value)
    if full.is_cell_by_cell():
        return _Printer(position, symbols, has_subscripts=False).equations(value)
    elided = max(filter(full.only_lead, range(len(position) + 1))) if len(position) > 2 else 0
    lettered = [index for index in position[elided:] if full.uses[index] or index.size > 1]
    if len(lettered) == len(position) and not full.is_complex:
        return equations
    return _Printer(position, symbols, elided, lettered, full.is_complex).equations(value)


def part_name(part: Named) -> str:
    return part.name.replace(" ", "_")


def is_given(part: Named) -> bool:
    """Whether a part is only looked up, or carried over from elsewhere, and so has nothing to explain."""
    match part.value:
        case Select(cases, otherwise):
            values = [otherwise, *(value for _, value in cases)]
            return all(is_given(Named("", value)) for value in values)
        case Along(function):
            return function not in DEFINITIONS and part.returned is None
    return type(part.value) is Read


class _Printer:
    """Prints one formula once, and notes how its indices were used, which `in_symbols` decides by."""

    def __init__(
        self, position: tuple[Index, ...], symbols: Mapping[Operand, str], elided: int = 0,
        lettered: list[Index] | None = None, is_complex: bool = False, has_subscripts: bool = True,
    ) -> None:  # fmt: skip
        self._position, self._symbols, self._has_subscripts = position, symbols, has_subscripts
        self._leading = position[:elided]
        letters = chain(_RESULT_LETTERS[is_complex:], (f"j{number}" for number in count(2)))
        self._letters = dict(zip(position if lettered is None else lettered, letters))
        self._parts: dict[str, Named] = {}
        self._times = " × "
        self.is_complex = is_complex  # then i is not free for an index
        self.uses: Counter[Index] = Counter()
        self._subscripts: list[Position] = []

    def equations(self, value: CellExpr) -> tuple[str, ...]:
        result = ["…"] * bool(self._leading)
        result += [self._letters.get(index, "0") for index in self._position[len(self._leading) :]]
        left = notation.subscripted("y", result * self._has_subscripts)
        equations = {"": f"{left} = {self._print(value).at_least(SIGNED if type(value) is Apply else 0)}"}
        while part := next((part for part in self._parts.values() if part.name not in equations), None):
            with self._binding([at for at in free_indices(part) if at not in self._position]):
                equations[part.name] = f"{self._print(part).text} = {self._print(part.value).text}"
        return tuple(equations.values())

    def is_cell_by_cell(self) -> bool:
        """Whether one operand is read at the result's own position, or all are broadcast to it."""
        plain = Counter(at for position in self._subscripts for at in position if at in self._position)
        if plain != self.uses:
            return False
        own = [tuple(at for at in position if at != 0) for position in self._subscripts]
        if any(each != tuple(index for index in self._position if index in each) for each in own):
            return False
        pairs = (pair for position in self._subscripts for pair in zip(position[::-1], self._position[::-1]))
        return self._position in own or all(at in (0, index) for at, index in pairs)

    def only_lead(self, length: int) -> bool:
        """Whether the result's first indices only ever stand together, at the start of a subscript."""
        leading = self._position[:length]
        times = sum(position[:length] == leading for position in self._subscripts)
        return all(self.uses[index] == times > 0 for index in leading)

    def _print(self, expr: Any) -> Printed:
        match expr:
            case Index():
                self.uses[expr] += 1
                return Printed(self._letters[expr])
            case Read(tensor, position):
                return Printed(self._cell(self._symbols[tensor], position))
            case Affine():
                return self._affine(expr)
            case Apply("divide", (left, Reduce("sum") as right)):
                return Printed(
                    f"{self._print(left).at_least(PRODUCT)} / {self._print(right).text}", OPEN_ENDED
                )
            case Apply(wrapped.__name__, (Read() | ListItem() as index, _)):  # as in Python, −1 is the last
                return self._print(index)
            case Apply(function, args):
                return notation.applied(function, list(map(self._print, args)), self._times)
            case Select(cases, otherwise):
                printed = [(self._print(condition), self._print(value)) for condition, value in cases]
                return notation.chosen(printed, self._print(otherwise))
            case Reduce():
                with self._binding(expr.over) as letters:
                    return self._reduce(expr, letters)
            case Along(at=at):
                return notation.of_whole_axes(expr, self._vector, [self._print(index).text for index in at])
            case Named():
                if not expr.name.startswith((MEAN, VARIANCE)) and not is_given(expr):
                    self._parts.setdefault(expr.name, expr)
                bound = [self._print(at).text for at in free_indices(expr) if at not in self._position]
                return Printed(notation.subscripted(part_name(expr), bound))
            case ListItem(values, at):
                items = [notation.constant(value).text for value in values[:4]] + ["…"] * (len(values) > 4)
                return Printed(f"[{', '.join(items)}][{self._print(at).text}]")
            case External(source):
                return Printed("?" if source == "data" else source)
        self.is_complex |= isinstance(expr, complex)
        return notation.constant(expr)

    @contextmanager
    def _binding(self, over: Sequence[Index]) -> Iterator[list[str]]:
        """Gives bound indices the first letters that no enclosing sum has taken."""
        outer = self._letters
        letters = chain(_BOUND_LETTERS, (f"k{number}" for number in count(2)))
        new = dict(zip(over, (letter for letter in letters if letter not in outer.values())))
        self._letters = outer | new
        yield list(new.values())
        self._letters = outer

    def _cell(self, symbol: str, position: Position) -> str:
        if not self._has_subscripts:
            return symbol
        self._subscripts.append(position)
        skipped = len(self._leading) if position[: len(self._leading)] == self._leading else 0
        times, self._times = self._times, "·"
        subscripts = ["…"] * bool(skipped) + [self._print(at).text for at in position[skipped:]]
        self._times = times
        return notation.subscripted(symbol, subscripts)

    def _affine(self, affine: Affine) -> Printed:
        pieces = []
        for term, factor in affine.terms:
            is_plain = factor == 1 and type(term) is Index
            text = self._print(term).at_least(0 if is_plain else ATOM)
            pieces.append((factor < 0, text if abs(factor) == 1 else f"{abs(factor)}{text}"))
        if affine.offset:
            pieces.append((affine.offset < 0, str(abs(affine.offset))))
        pieces.sort(key=lambda piece: piece[0])
        text = "".join(f" {'−' if is_negative else '+'} {piece}" for is_negative, piece in pieces)
        if pieces[0][0]:
            return Printed("−" + text[3:], SIGNED)
        return Printed(text[3:], SUM if pieces[1:] else PRODUCT)

    def _vector(self, each: Each) -> str:
        with self._binding(each.over) as letters:
            body = self._print(each.body).text
        return f"[{body} for {', '.join(letters)}]" if letters else body

    def _reduce(self, node: Reduce, letters: list[str]) -> Printed:
        if node.function == "one":  # the condition beside it says which
            return self._print(node.body)
        times, self._times = self._times, "·"
        body, conditions = self._print(node.body), self._conditions(node.where)
        self._times = times
        if node.function == "any":
            stated = [*conditions, body.at_least(LOGIC)]
            return Printed(f"∃{', '.join(letters)}: {' and '.join(stated)}", LOGIC)
        over = f"({', '.join(letters)}: {' and '.join(conditions)})" if conditions else ""
        over = over or "".join(letters).translate(_LOWERED)
        total = f"Σ{over} {body.at_least(PRODUCT)}"
        match node.function:
            case "sum":
                return Printed(total, PRODUCT)
            case "mean" if node.where is True:
                return Printed(f"{total} / {prod(index.size for index in node.over)}", PRODUCT)
            case "prod":
                return Printed("Π" + total[1:], OPEN_ENDED)
            case "logsumexp":
                return Printed(f"ln Σ{over} exp({body.text})", OPEN_ENDED)
        return Printed(f"{node.function}{over} {body.at_least(ATOM)}", OPEN_ENDED)

    def _conditions(self, where: CellExpr) -> list[str]:
        """That a term lies inside its tensor goes without saying."""
        stated = (each for each in conjuncts(where) if type(each) is not Apply or each.function != "within")
        return [self._print(condition).at_least(notation.COMPARISON) for condition in stated]
