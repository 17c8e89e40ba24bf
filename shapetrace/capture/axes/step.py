"""One op as its rule sees it, and what the rule says about it."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, Expr, constant, unknown
from shapetrace.capture.axes.provenance.context import Context
from shapetrace.capture.axes.provenance.op_site import OpSite
from shapetrace.capture.axes.provenance.shadows import Ratio, exact
from shapetrace.capture.axes.provenance.sizes import Scale, Size
from shapetrace.records.schema import Family

Place = tuple[int, int]
"""An operand's position among the op's tensors, and one of its axes."""
Links = tuple[int | None, ...]
Result = tuple[Expr | None, ...] | list[Any] | None
"""The axes of every output, or a list of them per output. None stands for a size that depends on the data."""

SAME: list[Links] = [tuple(range(rank)) for rank in range(65)]
"""By rank, the links of an operand whose axes all stay where they are."""


class SizesNeeded(Exception):
    """A rule has asked for a size, and must be run again on arguments that carry their names."""


class Step:
    def __init__(self, context: Context) -> None:
        self._equations, self._totals = context.equations, context.totals
        self._growths: dict[ast.AST | None, tuple[Expr, Expr, int]] = {}  # a total, a part, rounds alike

    def begin(
        self,
        name: str,
        args: tuple,
        kwargs: dict,
        operands: list[torch.Tensor],
        inputs: list[Axes],
        shapes: list[tuple[int, ...]],
        site: OpSite | None,
    ) -> None:
        self.name = name
        self.is_repeatable = True  # the answer rests on nothing but the arguments and the place of the call
        self.reads_sizes = False  # it rests on the names of the arguments, and not only on their values
        self.has_sizes = True
        self.args = args
        self.kwargs = kwargs
        self.operands = operands
        self.inputs = inputs
        self.shapes = shapes  # of the outputs; empty if the op failed
        self._site = site  # None where all numbers count as constants
        self.links: list[Links | None] = [None] * len(inputs)
        self.along: list[tuple[int, ...]] = [()] * len(inputs)
        self.costs: tuple[tuple[tuple[Place, ...], int], ...] = ()  # a place of -1 is the first output
        self.clashes: tuple[tuple[Place, Place], ...] = ()
        self.unsure: int | None = None  # an output axis whose name holds only for the ops that follow
        self.family: Family

    def end(self) -> None:
        """Let go of the tensors."""
        self.args = self.kwargs = self.operands = self._site = None  # type: ignore[assignment]

    def arg(self, position: int, name: str, default: Any = None) -> Any:
        value = self.args[position] if position < len(self.args) else self.kwargs.get(name)
        return default if value is None else value

    def dim(self, position: int, default: Any = None) -> Any:
        """The `dim` argument, which torch also takes as `axis`."""
        value = self.arg(position, "dim")
        return self.kwargs.get("axis", default) if value is None else value

    def spread(self, position: int, *names: str) -> Sequence[Any]:
        """Numbers that may be given one by one or as one sequence."""
        values = self.args[position:] or [self.kwargs[name] for name in names if name in self.kwargs]
        return values[0] if len(values) == 1 and isinstance(values[0], tuple | list) else values

    def place(self, position: int, name: str) -> int | None:
        """Where a tensor argument is among the operands."""
        tensor = self.arg(position, name)
        if not isinstance(tensor, torch.Tensor):
            return None
        operands = self.operands
        if position < len(operands) and operands[position] is tensor:
            return position
        places = [place for place, operand in enumerate(operands) if operand is tensor]
        return next((place for place in places if self.links[place] is None), places[-1])

    def need(self, position: int, name: str) -> int:
        place = self.place(position, name)
        if place is None:
            raise LookupError(name)
        return place

    def link(self, place: int, links: Sequence[int | None], along: Sequence[int] = ()) -> None:
        self.links[place] = tuple(links)
        self.along[place] = tuple(along)

    def keep(self, along: Sequence[int] = (), place: int = 0) -> Axes:
        """Say that an operand's axes stay in place, and return them."""
        axes = self.inputs[place]
        self.links[place] = SAME[len(axes)]
        self.along[place] = tuple(along)
        return axes

    def consume(self, place: int = 0) -> None:
        """Say that all of an operand's axes are mixed, and that none becomes an axis of the output."""
        rank = len(self.inputs[place])
        self.link(place, [None] * rank, range(rank))

    def cost(self, *places: Place, factor: int = 1) -> None:
        self.costs += ((places, factor),)

    def equate(self, left: Expr, right: Expr) -> None:
        if left is not right and self.shapes and left.value == right.value:
            self._equations[left, right] = None

    def agree(self, first: Place, second: Place) -> Expr:
        """Two axes that the op needs to be equal. Returns the one that makes the better name."""
        left, right = self.inputs[first[0]][first[1]], self.inputs[second[0]][second[1]]
        if left is right:
            return left
        if left.value != right.value:
            self.clash(first, second)
            return left
        self.equate(left, right)
        return better(left, right)

    def clash(self, first: Place, second: Place) -> None:
        pair = [(place, axis % len(self.inputs[place])) for place, axis in (first, second)]
        self.clashes += ((pair[0], pair[1]),)

    def meet(self, places: Sequence[Place]) -> Expr:
        """The size of axes that are broadcast together."""
        best, first = ONE, places[0]
        for place in places:
            size = self.inputs[place[0]][place[1]]
            if size is best or size is ONE:
                continue
            if best is ONE or (best.value == 1 and size.value != 1):
                best, first = size, place
            elif size.value == best.value != 1:
                self.equate(best, size)
                best = better(best, size)
            elif size.value != 1:
                self.clash(first, place)
            elif best.value == 1:
                best = _either_one(best, size)
        return best

    def broadcast(self, places: Sequence[int], trailing: int = 0) -> Axes:
        """The operands' axes broadcast together, leaving out the last `trailing` of each. Links them."""
        ranks = [max(len(self.inputs[place]) - trailing, 0) for place in places]
        rank = max(ranks)
        for place, own in zip(places, ranks):
            self.links[place] = SAME[rank][rank - own :]
        sizes = []
        for back in range(rank, 0, -1):
            sizes.append(self.meet([(place, own - back) for place, own in zip(places, ranks) if own >= back]))
        return tuple(sizes)

    def size(self, value: Any) -> Expr:
        """An argument that is a size."""
        self._read_a_size()
        if type(value) is Size:
            return value.expr
        return (
            constant(int(value))
            if type(value) is int or not self._site
            else unknown(int(value), computed=True)
        )

    def _read_a_size(self) -> None:
        if not self.has_sizes:
            raise SizesNeeded
        self.reads_sizes = True

    def open_slices(self, items: Sequence[Any]) -> dict[int, Expr | None]:
        """By position, the slices with a bound that is None only at these sizes, and what each cuts off."""
        found = self._site and self._site.open_slices(items)
        self.is_repeatable &= found is None
        return found or {}

    def is_unpacked(self) -> bool:
        """Whether the source takes a fixed number of results."""
        return self._site is None or self._site.is_unpacked()

    def number(self, position: int, name: str) -> Expr:
        """The argument at that position, or of that name, as a size."""
        return self.size(self.arg(position, name))

    def each(self, values: Sequence[Any]) -> Axes:
        """An argument that lists sizes."""
        return tuple(map(self.size, values))

    def option(self, position: int, name: str, count: int, default: int) -> list[Expr]:
        """A window's stride, padding or the like: one size for all of `count` axes, or one for each."""
        value = self.arg(position, name, default)
        sizes = list(self.each(value if isinstance(value, tuple | list) else (value,)))
        return sizes * count if len(sizes) == 1 else sizes

    def scale(self, factor: Any) -> tuple[Expr, Expr]:
        """An argument that may be a float, as a numerator and a denominator."""
        if not isinstance(factor, float):
            return self.size(factor), ONE
        self._read_a_size()
        ratio = factor.ratio if type(factor) is Scale else exact(factor)
        if type(ratio) is Ratio:
            return ratio.above, ratio.below
        above, below = factor.as_integer_ratio()
        return unknown(above), constant(below)

    def count(self, actual: int) -> Expr:
        """How many tensors the first argument holds."""
        if self._site is None or self._site.is_list_written_out():
            return constant(actual)
        self.is_repeatable = False
        return self._site.count(actual)

    def joined_up(self, axis: int, joined: Expr) -> Expr:
        """What a loop joins to one tensor has a part per round, and so depends on the number of rounds."""
        growth = self._site and self._site.accumulation()
        if not growth:
            return joined
        self.is_repeatable = False
        run, call, position = growth
        grown, rounds = self.inputs[position][axis], run.rounds
        part, earlier = joined - grown, self._growths.get(call)
        alike = earlier[2] + 1 if earlier and earlier[:2] == (grown, part) else 1
        self._growths[call] = joined, part, alike
        if rounds is None or (rounds.has_unknown and run.is_over_layers):
            return joined if run.is_over_layers else unknown(joined.value)
        if rounds.is_constant or run.number < rounds.value - 1:
            return joined
        # The first round may only start the tensor. All others must have added the same.
        if alike < max(2, rounds.value - 1):
            return unknown(joined.value, computed=True)
        # At other sizes this round is not the last, which makes the name true only of what comes after it.
        self.unsure = axis
        self._totals.add(total := joined + (rounds - rounds.value) * part)
        return total

    def cut_into(self, pieces: Expr) -> None:
        """How many tensors the op returns."""
        if self._site:
            self.is_repeatable = False
            self._site.returns(pieces)


def better(left: Expr, right: Expr) -> Expr:
    """Of two equal sizes, the one that a reader would rather see; the first, if there is nothing in it."""
    if left.has_unknown != right.has_unknown:
        return right if left.has_unknown else left
    if left.is_constant != right.is_constant:
        return right if left.is_constant else left
    return right if right.weight < left.weight else left


def _either_one(left: Expr, right: Expr) -> Expr:
    """Two axes that are both 1 now. At other sizes either may be the one that is broadcast."""
    if left.has_unknown != right.has_unknown and left.weight == right.weight == 1:
        return better(left, right)
    return unknown(1)


def axes_from(dims: Any, rank: int) -> tuple[int, ...]:
    """A `dim` argument as sorted axes. None and () mean all of them."""
    if dims is None or (isinstance(dims, tuple | list) and not dims) or not rank:
        return tuple(range(rank))
    if isinstance(dims, tuple | list):
        return tuple(sorted([int(dim) % rank for dim in dims]))
    return (int(dims) % rank,)


def replaced(axes: Axes, axis: int, *sizes: Any) -> Axes:
    return (*axes[:axis], *sizes, *axes[axis + 1 :])


Rule = Callable[[Step], Result]
