"""Expressions for one cell of an op's result, over cells of its operands.

    linear    y[b, j] = sum(k, input[b, k] * weight[j, k]) + bias[j]
    permute   y[b, c, t] = input[b, t, c]

Nodes are immutable, and constants are plain Python values. Python's operators build nodes, and simplify
arithmetic on indices as they go, so that splitting an axis and merging it again gives back the plain index.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from math import prod
from typing import Any, TypeAlias

from msgspec import Struct

Shape = tuple[int, ...]


class Node(Struct, frozen=True):
    """Any expression but a constant. `==` compares structure, so an equality is written `equal(a, b)`."""

    def __add__(self, other: "CellExpr") -> "CellExpr":
        return apply("add", self, other)

    def __radd__(self, other: "CellExpr") -> "CellExpr":
        return apply("add", other, self)

    def __sub__(self, other: "CellExpr") -> "CellExpr":
        return apply("subtract", self, other)

    def __rsub__(self, other: "CellExpr") -> "CellExpr":
        return apply("subtract", other, self)

    def __mul__(self, other: "CellExpr") -> "CellExpr":
        return apply("multiply", self, other)

    def __rmul__(self, other: "CellExpr") -> "CellExpr":
        return apply("multiply", other, self)

    def __truediv__(self, other: "CellExpr") -> "CellExpr":
        return apply("divide", self, other)

    def __rtruediv__(self, other: "CellExpr") -> "CellExpr":
        return apply("divide", other, self)

    def __floordiv__(self, other: "CellExpr") -> "CellExpr":
        return apply("floor_divide", self, other)

    def __rfloordiv__(self, other: "CellExpr") -> "CellExpr":
        return apply("floor_divide", other, self)

    def __mod__(self, other: "CellExpr") -> "CellExpr":
        return apply("remainder", self, other)

    def __rmod__(self, other: "CellExpr") -> "CellExpr":
        return apply("remainder", other, self)

    def __pow__(self, other: "CellExpr") -> "CellExpr":
        return apply("power", self, other)

    def __rpow__(self, other: "CellExpr") -> "CellExpr":
        return apply("power", other, self)

    def __neg__(self) -> "CellExpr":
        return apply("negative", self)

    def __abs__(self) -> "CellExpr":
        return apply("abs", self)

    def __lt__(self, other: "CellExpr") -> "CellExpr":
        return apply("less", self, other)

    def __le__(self, other: "CellExpr") -> "CellExpr":
        return apply("less_equal", self, other)

    def __gt__(self, other: "CellExpr") -> "CellExpr":
        return apply("greater", self, other)

    def __ge__(self, other: "CellExpr") -> "CellExpr":
        return apply("greater_equal", self, other)


CellExpr: TypeAlias = Node | float
Position = tuple[CellExpr, ...]
"""An index for each axis of a tensor."""


class Index(Node, frozen=True, eq=False):
    """A variable that runs over `range(size)`: an axis of the result, or one that is summed over."""

    size: int


class Affine(Node, frozen=True):
    """A sum of whole multiples of indices. In a window, the term for its place comes before the tap's."""

    terms: tuple[tuple[Node, int], ...]
    offset: int = 0


class Operand(Struct, frozen=True):
    """A tensor among an op's arguments. Subscripting it gives the expression for one of its cells."""

    id: int  # of its record
    shape: Shape
    dtype: str
    name: str = ""  # the parameter that it was passed as
    place: int | None = None  # in `op.inputs`; None for one of the op's own results

    __iter__ = None

    @property
    def rank(self) -> int:
        return len(self.shape)

    def __getitem__(self, position: CellExpr | Sequence[CellExpr]) -> "Read":
        position = (position,) if isinstance(position, (Node, int, float)) else tuple(position)
        if len(position) != len(self.shape):
            raise IndexError(f"{len(position)} indices for `{self.name}` of shape {self.shape}")
        return Read(self, position)

    def broadcast(self, position: Sequence[CellExpr]) -> "Read":
        """The cell that broadcasting puts at a position of a larger tensor."""
        own = position[len(position) - self.rank :]
        return self[[0 if size == 1 and bounds(at) != (0, 0) else at for size, at in zip(self.shape, own)]]

    def along(self, axes: Iterable[int], position: Sequence[CellExpr]) -> "Each":
        """All the cells that differ from `position` only on `axes`."""
        over = {axis: Index(self.shape[axis]) for axis in axes}
        return Each(tuple(over.values()), self[[over.get(axis, at) for axis, at in enumerate(position)]])

    def whole(self) -> "Each":
        over = indices(self.shape)
        return Each(over, self[over])


class Read(Node, frozen=True):
    """One cell of an operand. An index that itself reads a tensor makes it a gather."""

    tensor: Operand
    position: Position


class Apply(Node, frozen=True):
    """A function of numbers, under NumPy's name for it or a name that `functions.py` knows."""

    function: str
    args: tuple[Any, ...]


class Select(Node, frozen=True):
    """The value of the case whose condition holds. The conditions exclude one another."""

    cases: tuple[tuple[CellExpr, CellExpr], ...]
    otherwise: CellExpr


class Reduce(Node, frozen=True):
    """`body` combined over all values of the indices `over` at which `where` holds.

    The functions are sum, mean, prod, max, min, any, all, logsumexp, argmax and argmin, which count through
    `over` in C order, and `one`: any one of the terms, where torch does not promise which.
    """

    function: str
    over: tuple[Index, ...]
    body: CellExpr
    where: CellExpr = True


class Each(Node, frozen=True):
    """`body` at all values of the indices `over`: a vector or a matrix, as an argument of `Along`."""

    over: tuple[Index, ...]
    body: CellExpr

    @property
    def shape(self) -> Shape:
        return tuple(index.size for index in self.over)

    @property
    def count(self) -> int:
        return prod(self.shape)

    def map(self, change: Callable[[CellExpr], CellExpr]) -> "Each":
        return Each(self.over, change(self.body))

    def reduce(self, function: str, where: CellExpr = True) -> Reduce:
        return Reduce(function, self.over, self.body, where)


class Along(Node, frozen=True):
    """Element `at` of a function of whole axes, such as softmax or a Fourier transform."""

    function: str
    args: tuple[Any, ...]  # each is an `Each` or a constant
    at: Position = ()


class Named(Node, frozen=True):
    """A part of a formula that has a name of its own, such as attention's scores."""

    name: str
    value: CellExpr
    returned: Read | None = None  # where the op also returns it, which settles ties as torch did


class ListItem(Node, frozen=True):
    """One of the numbers that were passed as a Python list."""

    values: tuple[Any, ...]
    at: CellExpr


class External(Node, frozen=True):
    """A number that no operand holds: a random draw, uninitialised memory, or data that was not recorded."""

    source: str  # a distribution, "empty" or "data"
    args: tuple[Any, ...]  # the distribution's parameters
    at: Position  # there is another for each value of these


def indices(shape: Iterable[int]) -> tuple[Index, ...]:
    return tuple(map(Index, shape))


def total(over: Sequence[Index], body: CellExpr, where: CellExpr = True) -> CellExpr:
    return Reduce("sum", tuple(over), body, where) if over else select([(where, body)], 0)


def select(cases: Iterable[tuple[CellExpr, CellExpr]], otherwise: CellExpr) -> CellExpr:
    possible = []
    for condition, value in cases:
        if isinstance(condition, Node):
            possible.append((condition, value))
        elif condition:
            return value
    return Select(tuple(possible), otherwise) if possible else otherwise


def choose(condition: CellExpr, value: CellExpr, otherwise: CellExpr) -> CellExpr:
    return select([(condition, value)], otherwise)


def equal(left: CellExpr, right: CellExpr) -> CellExpr:
    return apply("equal", left, right)


def within(index: CellExpr, size: int) -> CellExpr:
    """Whether `0 <= index < size`: the guard of a read that may fall on padding."""
    return apply("within", index, size)


def all_of(conditions: Iterable[CellExpr]) -> CellExpr:
    result: CellExpr = True
    for condition in conditions:
        result = apply("logical_and", result, condition)
    return result


def apply(function: str, *args: Any) -> CellExpr:
    """An `Apply`, or something simpler that is equal to it."""
    first, last = args[0], args[-1]
    if type(first) is Index and type(last) is int and _NEUTRAL.get(function) == last:  # as in most subscripts
        return first
    if function in _ON_CONSTANTS and not (isinstance(first, Node) or isinstance(last, Node)):
        try:
            return _ON_CONSTANTS[function](*args)
        except ArithmeticError:  # torch gives inf or nan where Python raises
            return Apply(function, args)
    ranges = list(map(bounds, args))
    if None not in ranges and (simpler := _on_indices(function, args, ranges)) is not None:
        return simpler
    call: tuple[Any, ...] = (function, *args)
    match call:
        case ("add" | "subtract", kept, 0) | ("add", 0, kept):
            return kept
        case ("multiply" | "divide" | "power", kept, 1) | ("multiply", 1, kept):
            return kept
        case ("logical_and", bool(holds), other) | ("logical_and", other, bool(holds)):
            return other if holds else False
    return Apply(function, args)


_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "floor_divide": 1}
_ON_CONSTANTS: dict[str, Callable[..., Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "negative": operator.neg,
    "equal": operator.eq, "logical_not": operator.not_,
}  # fmt: skip


def bounds(expr: Any) -> tuple[int, int] | None:
    """The least and the greatest value of arithmetic on indices; None for any other expression."""
    if type(expr) is int:
        return expr, expr
    if type(expr) is Index:
        return 0, max(expr.size - 1, 0)
    if type(expr) is Affine:
        low = high = expr.offset
        for term, factor in expr.terms:
            least, most = (bounds(term) or (0, 0))[:: 1 if factor > 0 else -1]
            low, high = low + least * factor, high + most * factor
        return low, high
    if type(expr) is Apply and expr.function in ("floor_divide", "remainder"):
        inner, divisor = bounds(expr.args[0]), expr.args[1]
        if inner and type(divisor) is int and divisor > 0:
            is_remainder = expr.function == "remainder"
            return (0, divisor - 1) if is_remainder else (inner[0] // divisor, inner[1] // divisor)
    return None


def as_affine(expr: Any) -> Affine:
    """Arithmetic on indices as a sum, even if it is one index or one number."""
    return expr if type(expr) is Affine else Affine((), expr) if type(expr) is int else Affine(((expr, 1),))


def _on_indices(function: str, args: tuple[Any, ...], ranges: list[Any]) -> CellExpr | None:
    match (function, *args):
        case ("add" | "subtract", left, right):
            return _weighted_sum([(left, 1), (right, 1 if function == "add" else -1)])
        case ("negative", term):
            return _weighted_sum([(term, -1)])
        case ("multiply", int(factor), term) | ("multiply", term, int(factor)):
            return _weighted_sum([(term, factor)])
        case ("floor_divide" | "remainder", term, int(divisor)) if divisor > 0:
            return _divided(term, divisor)[function == "remainder"]
        case ("within", _, int(size)):
            low, high = ranges[0]
            return True if low >= 0 and high < size else False if high < 0 or low >= size else None
        case ("less_equal", left, right) if left == right:
            return True
        case ("equal", _, _) if ranges[0][1] < ranges[1][0] or ranges[1][1] < ranges[0][0]:
            return False
    return None


def _weighted_sum(parts: Iterable[tuple[Any, int]]) -> CellExpr:
    terms: dict[Any, int] = {}
    offset = 0
    for part, weight in parts:
        if type(part) is int:
            offset += part * weight
        elif type(part) is Affine:
            offset += part.offset * weight
            for term, factor in part.terms:
                terms[term] = terms.get(term, 0) + factor * weight
        else:
            terms[part] = terms.get(part, 0) + weight
    if 0 in terms.values():
        terms = {term: factor for term, factor in terms.items() if factor}
    for term, factor in terms.items() if len(terms) > 1 else ():
        if type(term) is Apply and term.function == "remainder":  # (i // d) * d + i % d is i
            whole, divisor = term.args
            quotient = _divided(whole, divisor)[0]
            if terms.get(quotient) == factor * divisor:
                others = [(other, times) for other, times in terms.items() if other not in (term, quotient)]
                return _weighted_sum([(whole, factor), *others, (offset, 1)])
    if list(terms.values()) == [1] and not offset:
        return next(iter(terms))
    return Affine(tuple(terms.items()), offset) if terms else offset


def _divided(expr: Any, divisor: int) -> tuple[CellExpr, CellExpr]:
    """The quotient and the remainder, with the terms that `divisor` divides taken out of the division."""
    if type(expr) is int:
        return divmod(expr, divisor)
    affine = as_affine(expr)
    whole = _weighted_sum([(term, times // divisor) for term, times in affine.terms if not times % divisor])
    rest = _weighted_sum([*(term for term in affine.terms if term[1] % divisor), (affine.offset, 1)])
    low, high = bounds(rest) or (0, 0)
    if low // divisor == high // divisor:
        return whole + low // divisor, rest - low // divisor * divisor
    quotient = Apply("floor_divide", (rest, divisor))
    if type(rest) is Apply and rest.function == "floor_divide":
        quotient = Apply("floor_divide", (rest.args[0], rest.args[1] * divisor))
    return whole + quotient, Apply("remainder", (rest, divisor))


def broadcast_shape(*shapes: Shape) -> Shape:
    from_the_right = zip_longest(*(shape[::-1] for shape in shapes), fillvalue=1)
    return tuple([max(sizes) if all(sizes) else 0 for sizes in from_the_right])[::-1]


def ravel(position: Sequence[CellExpr], shape: Sequence[int]) -> CellExpr:
    """The place of a cell in C order."""
    return sum(at * prod(shape[axis + 1 :]) for axis, at in enumerate(position))


def unravel(flat: CellExpr, shape: Sequence[int]) -> Position:
    """The cell at a place in C order."""
    digits = [flat // step if (step := prod(shape[axis + 1 :])) > 1 else flat for axis in range(len(shape))]
    return (*digits[:1], *(digit % size for digit, size in zip(digits[1:], shape[1:])))


def replaced(position: Sequence[CellExpr], axis: int, *by: CellExpr) -> Position:
    """`position` with the index on `axis` replaced by any number of others."""
    return (*position[:axis], *by, *position[axis + 1 :])


def inserted(position: Sequence[CellExpr], axis: int, *new: CellExpr) -> Position:
    return (*position[:axis], *new, *position[axis:])
