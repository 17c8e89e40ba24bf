"""An op's result as an entry sees it, and the formula that the entry makes of it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import Struct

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
    Position,
    Read,
    Reduce,
    Select,
    Shape,
    replaced,
)
from shapetrace.ops.functions import converted, logical_not
from shapetrace.ops.rewriting import children, substitute


class Result(NamedTuple):
    """The result whose cell an entry is asked for. Entries call it `y`."""

    name: str  # the entry's, for a function that serves several ops
    outputs: tuple[Operand, ...]  # all of the op's results
    number: int  # which of them this is
    position: tuple[Index, ...]  # the cell

    @property
    def shape(self) -> Shape:
        return self.outputs[self.number].shape

    @property
    def dtype(self) -> str:
        return self.outputs[self.number].dtype

    def moved(self, axis: int, *to: CellExpr) -> Position:
        """The cell's position, but with other indices in place of that on `axis`."""
        return replaced(self.position, axis, *to)

    def at(self, axes: Iterable[int]) -> Position:
        return tuple(self.position[axis] for axis in axes)

    def unreduced(self, rank: int, axes: Sequence[int]) -> Position:
        """The cell's position in an operand of which `axes` were reduced, whether or not they were kept."""
        if len(self.position) == rank:
            return tuple(0 if axis in axes else index for axis, index in enumerate(self.position))
        kept = iter(self.position)
        return tuple(0 if axis in axes else next(kept) for axis in range(rank))

    def stored(self, value: Any) -> CellExpr:
        """An operand's cell or a number, converted to the result's dtype."""
        if isinstance(value, Read):
            return converted(value, value.tensor.dtype, self.dtype)
        return bool(value) if self.dtype == "bool" else int(value) if "int" in self.dtype else value


class Access(NamedTuple):
    """One `Read` in a formula, with all that surrounds it."""

    tensor: Operand
    position: Position
    guards: tuple[CellExpr, ...]  # it is read only where all of these hold
    binders: Mapping[Index, Reduce | Along]  # the bound indices in scope, outermost first
    steers: bool  # it decides an index or a condition; its value does not flow into the result


class Formula(Struct, frozen=True, dict=True):
    """`value` is the result's cell at `position`."""

    position: tuple[Index, ...]
    value: CellExpr
    is_exact: bool = True  # otherwise it reads cells that may have no part in the result

    def at(self, position: Sequence[CellExpr]) -> CellExpr:
        """The cell at any other position. This is how a move folds into the op that reads its result."""
        return substitute(self.value, dict(zip(self.position, position, strict=True)))

    def accesses(self) -> list[Access]:
        return list(self._accesses)

    @cached_property
    def _accesses(self) -> tuple[Access, ...]:
        return tuple(accesses_in(self.value))

    @property
    def only_moves(self) -> bool:
        """Whether each cell is a copy of an operand's cell, or a constant such as padding."""
        return _is_copy(self.value) and any(not access.steers for access in self._accesses)


def _is_copy(expr: CellExpr) -> bool:
    match expr:
        case Select(cases, otherwise):
            return _is_copy(otherwise) and all(_is_copy(value) for _, value in cases)
        case Reduce("one", _, body):
            return _is_copy(body)
    return isinstance(expr, Read) or not isinstance(expr, Node)


def accesses_in(
    expr: CellExpr,
    guards: tuple[CellExpr, ...] = (),
    binders: Mapping[Index, Reduce | Along] | None = None,
    steers: bool = False,
) -> Iterator[Access]:
    binders = binders or {}
    match expr:
        case Index() | int() | Affine():
            return  # arithmetic on indices reads nothing
        case Read(tensor, position):
            yield Access(tensor, position, guards, binders, steers)
            for index in position:
                if type(index) not in (Index, int):
                    yield from accesses_in(index, guards, binders, True)
        case Select(cases, otherwise):
            for condition, value in cases:
                yield from accesses_in(value, (*guards, *conjuncts(condition)), binders, steers)
                yield from accesses_in(condition, guards, binders, True)
            none = (logical_not(condition) for condition, _ in cases)
            yield from accesses_in(otherwise, (*guards, *none), binders, steers)
        case Reduce(_, over, body, where):
            inner = {**binders, **dict.fromkeys(over, expr)}
            yield from accesses_in(body, (*guards, *conjuncts(where)), inner, steers)
            yield from accesses_in(where, guards, inner, True)
        case Along(_, args, at):
            for arg in args:
                if isinstance(arg, Each):
                    yield from accesses_in(
                        arg.body, guards, {**binders, **dict.fromkeys(arg.over, expr)}, steers
                    )
            for index in at:
                yield from accesses_in(index, guards, binders, True)
        case Named(_, value):
            yield from accesses_in(value, guards, binders, steers)
        case Node():
            for child in children(expr):
                yield from accesses_in(child, guards, binders, steers)


def conjuncts(condition: CellExpr) -> list[CellExpr]:
    if isinstance(condition, Apply) and condition.function == "logical_and":
        return [part for arg in condition.args for part in conjuncts(arg)]
    return [] if condition is True else [condition]
