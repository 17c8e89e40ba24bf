"""What an axis rule works with: the axes of each operand, and a place for what it finds out about the op."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Annotated, Any

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, Expr, constant, unknown
from shapetrace.capture.axes.provenance.shadows import Ratio, exact
from shapetrace.capture.axes.provenance.sizes import Scale, SizeArgument
from shapetrace.ops.parameters import NotCovered
from shapetrace.records.schema import Family

Shape = tuple[int, ...]
AxisLinks = tuple[int | None, ...]
"""Per axis of an operand, the axis of the first output that it becomes, if any."""
OutputAxes = tuple[Expr | None, ...] | list[Any]
"""What a rule returns: the axes that all outputs have, or a list with those of each.

None stands for a size that depends on the data.
"""
AxisByPosition = tuple[int, int]
"""An operand's position among the op's tensors, or -1 for the first output, and one of its axes."""

Sizes = Annotated[Axes, "one size or several"]
"""A rule's parameter that it gets as a tuple of expressions. One that is annotated `Expr` is a single one."""
WithSizes = Annotated[Any, "holds sizes"]
"""A rule's parameter that it gets as it was given, and whose numbers it may pass to `OpAxes.size`."""

IN_PLACE: list[AxisLinks] = [tuple(range(rank)) for rank in range(65)]
"""By rank, the links of an operand whose axes all stay where they are."""


class TensorAxes:
    """Stands for a tensor among a rule's arguments. The rule tells it what becomes of its axes."""

    __slots__ = ("along", "axes", "links", "position", "rank", "tensor")

    def __init__(self, tensor: torch.Tensor, axes: Axes, position: int) -> None:
        self.tensor = tensor
        self.axes = axes
        self.rank = len(axes)
        self.position = position  # among the op's tensors
        self.links: AxisLinks = (None,) * self.rank
        self.along: tuple[int, ...] = ()  # the axes that the op mixes, resizes or reorders

    def __index__(self) -> int:
        """A tensor may be given in place of a number."""
        return int(self.tensor)

    def axis(self, dim: Any) -> int:
        """A `dim` argument, counted from 0."""
        if not self.rank or isinstance(dim, str):
            raise NotCovered  # the axis of a scalar, or a named dimension
        return index(dim) % self.rank

    def axis_set(self, dims: Any) -> tuple[int, ...]:
        """One `dim` or several, counted from 0 and sorted. None and () mean all of them."""
        if isinstance(dims, (tuple, list)) and dims and self.rank:
            return tuple(sorted(map(self.axis, dims)))
        if dims is None or isinstance(dims, (tuple, list)) or not self.rank:
            return tuple(range(self.rank))
        return (self.axis(dims),)

    def last(self, count: int) -> range:
        return range(self.rank - count, self.rank)

    def link(self, links: Iterable[int | None], along: Iterable[int] = ()) -> None:
        self.links, self.along = tuple(links), tuple(along)

    def stays_in_place(self, along: Iterable[int] = ()) -> Axes:
        """Say that each axis becomes the output's axis of the same number. Returns the axes."""
        self.links, self.along = IN_PLACE[self.rank], tuple(along)
        return self.axes

    def dissolves(self) -> None:
        """Say that all axes are mixed, and that none becomes an axis of the output."""
        self.link([None] * self.rank, range(self.rank))


OperandAxis = tuple[TensorAxes, int]
"""An operand and one of its axes, which may be counted from the end."""

OUTPUT = TensorAxes(None, (), -1)  # type: ignore[arg-type]
"""Stands for the first output in a count of multiply-adds."""


class OpAxes:
    """One call of an op, which its rule gets first. It gathers equations, clashes and multiply-adds."""

    __slots__ = (
        "_is_nameless", "clashes", "equations", "family", "has_read_sizes", "is_reusable", "multiply_adds",
        "name", "output_shapes", "provisional_axis",
    )  # fmt: skip

    def __init__(self, name: str, family: Family, output_shapes: list[Shape], is_nameless: bool) -> None:
        self.name = name  # of its entry, so without the marks of in-place and other forms
        self.family = family  # its entry's, unless the rule knows better
        self.output_shapes = output_shapes  # empty if the op failed
        self._is_nameless = is_nameless  # nothing in the run has a name, so every number is a constant
        self.equations: list[tuple[Expr, Expr]] = []  # sizes that are equal whenever the op succeeds
        self.multiply_adds: tuple[tuple[tuple[AxisByPosition, ...], int], ...] = ()  # axes, and a factor
        self.clashes: tuple[tuple[AxisByPosition, AxisByPosition], ...] = ()  # should be equal, and are not
        self.provisional_axis: int | None = None  # of the output; its name holds only for the ops that follow
        self.is_reusable = True  # the answer holds for the same arguments at the same place in the source
        self.has_read_sizes = False  # it rests on the names of the arguments, and not only on their values

    def size(self, number: Any) -> Expr:
        """The expression of a number from a `WithSizes` parameter."""
        self.has_read_sizes = True
        if type(number) is SizeArgument:
            return number.expr
        if type(number) is int or self._is_nameless:
            return constant(int(number))
        return unknown(int(number), computed=True)

    def sizes(self, numbers: Any) -> Axes:
        """The same for one number or several."""
        return tuple(map(self.size, numbers)) if isinstance(numbers, (tuple, list)) else (self.size(numbers),)

    def fraction(self, number: Any) -> tuple[Expr, Expr]:
        """The same for a number that may be a float, as a numerator and a denominator."""
        if not isinstance(number, float):
            return self.size(number), ONE
        self.has_read_sizes = True
        ratio = number.ratio if type(number) is Scale else exact(number)
        if type(ratio) is Ratio:
            return ratio.above, ratio.below
        above, below = number.as_integer_ratio()
        return unknown(above), constant(below)

    def unless_rounded(self, size: Expr, axis: int) -> Expr | None:
        """A size of the output that torch works out in floats, and may have rounded the other way."""
        return size if size.value == self.output_shapes[0][axis] else None

    def count_multiply_adds(self, *spans: tuple[TensorAxes, Iterable[int]], factor: int = 1) -> None:
        """Add the product of these axes of these tensors to the op's cost."""
        axes = tuple([(operand.position, axis) for operand, own in spans for axis in own])
        self.multiply_adds += ((axes, factor),)

    def equate(self, left: Expr, right: Expr) -> None:
        """Two sizes that are equal whenever the op succeeds."""
        if left is not right and left.value == right.value:
            self.equations.append((left, right))

    def require_equal(self, first: OperandAxis, second: OperandAxis) -> Expr:
        """Two axes that the op needs to be equal. Returns the one that makes the better name."""
        left, right = first[0].axes[first[1]], second[0].axes[second[1]]
        if left is right:
            return left
        if left.value != right.value:
            self.report_clash(first, second)
            return left
        self.equate(left, right)
        return better_name(left, right)

    def report_clash(self, first: OperandAxis, second: OperandAxis) -> None:
        one, other = ((operand.position, axis % operand.rank) for operand, axis in (first, second))
        self.clashes += ((one, other),)

    def broadcast_size(self, axes: Sequence[OperandAxis]) -> Expr:
        """The size of axes that are broadcast together."""
        best, first = ONE, axes[0]
        for each in axes:
            size = each[0].axes[each[1]]
            if size is best or size is ONE:
                continue
            if best is ONE or (best.value == 1 and size.value != 1):
                best, first = size, each
            elif size.value == best.value != 1:
                self.equate(best, size)
                best = better_name(best, size)
            elif size.value != 1:
                self.report_clash(first, each)
            elif best.value == 1:
                best = _either_one(best, size)
        return best

    def broadcast(self, operands: Sequence[TensorAxes], trailing: int = 0) -> Axes:
        """The operands' axes broadcast together, leaving out the last `trailing` of each. Links them."""
        sizes: Axes = ()
        for operand in operands:
            if operand.rank - trailing > len(sizes):
                sizes = operand.axes[: operand.rank - trailing]
        rank, is_settled = len(sizes), True
        for operand in operands:
            own = operand.axes[:-trailing] if trailing else operand.axes
            operand.links = IN_PLACE[rank][rank - len(own) :]
            is_settled = is_settled and own == sizes[rank - len(own) :]
        if is_settled:
            return sizes
        backs = range(-rank - trailing, -trailing)
        return tuple([self.broadcast_size([(o, at) for o in operands if o.rank >= -at]) for at in backs])


def better_name(left: Expr, right: Expr) -> Expr:
    """Of two equal sizes, the one that a reader would rather see; the first, if there is nothing in it."""
    if left.has_unknown != right.has_unknown:
        return right if left.has_unknown else left
    if not left.has_unknown and left.is_constant != right.is_constant:
        return right if left.is_constant else left
    return right if right.weight < left.weight else left


def _either_one(left: Expr, right: Expr) -> Expr:
    """Two axes that are both 1 now. At other sizes either may be the one that is broadcast."""
    if left.has_unknown != right.has_unknown and left.weight == right.weight == 1:
        return better_name(left, right)
    return unknown(1)


def replaced(axes: Axes, axis: int, *sizes: Any) -> Axes:
    return (*axes[:axis], *sizes, *axes[axis + 1 :])
