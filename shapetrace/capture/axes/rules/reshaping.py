"""Axis rules for ops that merge, split, add or drop axes and compute nothing."""

from collections.abc import Sequence
from itertools import accumulate
from operator import mul
from typing import Any

import torch

from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    TWO,
    Axes,
    Expr,
    Unknown,
    as_fraction,
    atoms_within,
    constant,
    has_denominator,
    is_contingent,
    product,
    quotient,
    unknown,
)
from shapetrace.capture.axes.algebra.rounding import divide, floor_divide
from shapetrace.capture.axes.op_axes import (
    IN_PLACE,
    AxisLinks,
    OpAxes,
    OutputAxes,
    Sizes,
    TensorAxes,
    WithSizes,
    better_name,
    replaced,
)
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import activations, reshaping
from shapetrace.ops.parameters import NotCovered


@rule(reshaping.unsqueeze)
def unsqueeze(op: OpAxes, input: TensorAxes, dim: int) -> OutputAxes:
    axis, positions = int(dim) % (input.rank + 1), IN_PLACE[input.rank + 1]
    input.links = positions[:axis] + positions[axis + 1 :]
    return (*input.axes[:axis], ONE, *input.axes[axis:])


@rule(reshaping.squeeze)
def squeeze(op: OpAxes, input: TensorAxes, dim: Any) -> OutputAxes:
    dims = input.axis_set(dim) if len(op.output_shapes[0]) < input.rank else ()  # `squeeze(())` drops none
    kept = [axis for axis, size in enumerate(input.axes) if size.value != 1 or axis not in dims]
    input.link([kept.index(axis) if axis in kept else None for axis in range(input.rank)])
    return tuple([input.axes[axis] for axis in kept])


@rule(reshaping.flatten)
def flatten(op: OpAxes, input: TensorAxes, start_dim: int, end_dim: int) -> OutputAxes:
    if not input.rank:
        return (ONE,)
    axes, first, last = input.axes, input.axis(start_dim), input.axis(end_dim)
    links = [axis if axis < first else max(first, axis - last + first) for axis in range(input.rank)]
    input.link(links, range(first, last + 1) if last > first else ())
    return (*axes[:first], product(axes[first : last + 1]), *axes[last + 1 :])


@rule(reshaping.unflatten)
def unflatten(op: OpAxes, input: TensorAxes, dim: int, sizes: WithSizes) -> OutputAxes:
    axis = input.axis(dim)
    parts = _conserved(op, input.axes[axis : axis + 1], _requested(op, sizes))
    input.link([old + (len(parts) - 1) * (old > axis) for old in range(input.rank)], (axis,))
    return replaced(input.axes, axis, *parts)


def _requested(op: OpAxes, sizes: Sequence[Any]) -> list[Expr | None]:
    """None stands for the size that is left to be worked out."""
    return [None if (size := op.size(number)).value == -1 else size for number in sizes]


@rule(reshaping.reshape)
def reshape(op: OpAxes, input: TensorAxes, size: WithSizes, dtype: torch.dtype | None) -> OutputAxes:
    if op.name == "ravel":
        return flatten(op, input, 0, -1)
    if dtype or (size and isinstance(size[0], torch.dtype)):
        return _reinterpreted(op, input, dtype or size[0])
    return _regrouped(input, _conserved(op, input.axes, _requested(op, size)))


@rule(reshaping.reshape_as)
def reshape_as(op: OpAxes, input: TensorAxes, other: TensorAxes) -> OutputAxes:
    return _regrouped(input, _conserved(op, input.axes, list(other.axes)))


@rule(reshaping.at_least)
def at_least(op: OpAxes, tensors: Sequence[TensorAxes]) -> OutputAxes:
    rank = int(op.name[-2])
    widened = [(ONE,) * (min(rank, 2) - tensor.rank) + tensor.axes for tensor in tensors]
    widened = [axes + (ONE,) * (rank - len(axes)) for axes in widened]
    _regrouped(tensors[0], widened[0])
    return widened


def _reinterpreted(op: OpAxes, input: TensorAxes, dtype: torch.dtype) -> OutputAxes:
    op.family = "copy"
    before = input.tensor.element_size()
    if before == dtype.itemsize:
        return input.stays_in_place()
    *others, last = input.stays_in_place(input.last(1))
    return (*others, divide(last * before, constant(dtype.itemsize)))


def _conserved(op: OpAxes, before: Sequence[Expr], after: list[Expr | None]) -> Axes:
    """Sizes that hold as many elements as `before`, with the one that is None worked out."""
    left, spare = _with_heads(before, after) if None in after else list(before), []
    for position, size in enumerate(after):
        if size in left and size.value:
            left.remove(size)
        elif size is not None and size is not ONE:
            spare.append(position)
    if len(spare) > len(left) > 1 and (run := _run_making(left[0], [after[at] for at in spare])):
        del left[0], spare[:run]  # `(B*L, D)` to `(B, L, E)` proves that D is E
    count = product(left)
    given = product([after[position] for position in spare])  # type: ignore[misc]
    if None in after:
        after[after.index(None)] = exact_quotient(op, count, given)
    elif count is not given:
        op.equate(count, given)
        if not _may_be_equal(count, given):
            # A cache may have handed back an equal int with another name, so only the input is trusted.
            for position in spare:
                after[position] = count if len(spare) == 1 else unknown(after[position].value)  # type: ignore[union-attr]
        elif len(spare) == 1 and count.value == given.value and not is_contingent(given):
            after[spare[0]] = better_name(given, count)
    return tuple(after)  # type: ignore[arg-type]


def _run_making(whole: Expr, factors: list[Any]) -> int:
    """How many of the first factors have that product; 0 if no number of them has."""
    products = list(accumulate(factors[:-1], mul))
    return products.index(whole) + 1 if whole.value and whole in products else 0


def _with_heads(before: Sequence[Expr], after: list[Expr | None]) -> list[Expr]:
    """In `view(B, -1, self.heads, self.width)` of a layer's output, no input can alter the split."""
    parts = [size for size in after[after.index(None) + 1 :] if size is not None]
    if len(parts) < 2 or not before or not before[-1].has_unknown:
        return list(before)
    is_fixed = all(type(atom) is Unknown and atom.of_model for atom in atoms_within(before[-1], *parts))
    if is_fixed and product(parts).value == before[-1].value:
        return [*before[:-1], *parts]
    return list(before)


def _may_be_equal(left: Expr, right: Expr) -> bool:
    """Whether they differ by more than one name standing for another."""
    return (
        left.has_unknown
        or right.has_unknown
        or any(atom.parts for atom in (left - right).atoms)
        or set(left.atoms) <= set(right.atoms)
        or set(right.atoms) <= set(left.atoms)
    )


def exact_quotient(op: OpAxes, above: Expr, below: Expr) -> Expr:
    """A quotient that the op could only take because it is whole, which settles the same `//` elsewhere."""
    if below is ONE:
        return above
    if not below.value:
        raise NotCovered
    result = quotient(above, below)
    if result is None:
        result = floor_divide(above, below)
        op.equate(result * below, above)
    elif not result.has_unknown and has_denominator(result):
        op.equate(floor_divide(*as_fraction(result)), result)
    return result


def _regrouped(input: TensorAxes, after: Axes) -> Axes:
    if 0 in [size.value for size in after]:  # without elements, any axis may have become any other
        input.dissolves()
    else:
        input.links, input.along = _regrouping(input.axes, after)
    return after


def _regrouping(before: Axes, after: Axes) -> tuple[AxisLinks, tuple[int, ...]]:
    """A reshape's links. Axes that are merged all link to the result; a split one links to its first part."""
    links: list[int | None] = [None] * len(before)
    along: list[int] = []
    old = new = 0
    while old < len(before) and new < len(after):
        held, made = before[old].value, after[new].value
        if held == made and (held != 1 or (before[old] is ONE) == (after[new] is ONE)):
            links[old] = new
            old, new = old + 1, new + 1
        elif before[old] is ONE or (
            held == 1 and after[new] is not ONE and not _is_part(before[old], after[new])
        ):
            old += 1
        elif made == 1 and (after[new] is ONE or not _is_part(after[new], before[old])):
            new += 1
        else:
            first = old
            links[old] = new
            while held != made:
                if held < made:
                    old += 1
                    held *= before[old].value
                    links[old] = new
                else:
                    new += 1
                    made *= after[new].value
            along += range(first, old + 1)
            old, new = old + 1, new + 1
    return tuple(links), tuple(along)


def _is_part(factor: Expr, whole: Expr) -> bool:
    return any(atom in whole.atoms for atom in factor.atoms)


@rule(reshaping.as_strided, reshaping.resize)
def of_size(op: OpAxes, input: TensorAxes, size: Sizes) -> OutputAxes:
    input.dissolves()
    return size


@rule(reshaping.resize_as)
def resize_as(op: OpAxes, input: TensorAxes, other: TensorAxes) -> OutputAxes:
    return of_size(op, input, other.axes)


@rule(reshaping.pixel_shuffle)
def pixel_shuffle(op: OpAxes, input: TensorAxes, upscale_factor: Expr) -> OutputAxes:
    *batch, channels, height, width = input.stays_in_place(along=input.last(3))
    channels = exact_quotient(op, channels, upscale_factor * upscale_factor)
    return (*batch, channels, height * upscale_factor, width * upscale_factor)


@rule(reshaping.pixel_unshuffle)
def pixel_unshuffle(op: OpAxes, input: TensorAxes, downscale_factor: Expr) -> OutputAxes:
    *batch, channels, height, width = input.stays_in_place(along=input.last(3))
    height, width = (exact_quotient(op, side, downscale_factor) for side in (height, width))
    return (*batch, channels * downscale_factor * downscale_factor, height, width)


@rule(activations.glu)
def glu(op: OpAxes, input: TensorAxes, dim: int) -> OutputAxes:
    axis = input.axis(dim)
    return replaced(input.stays_in_place((axis,)), axis, divide(input.axes[axis], TWO))


@rule(reshaping.view_as_real)
def view_as_real(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return (*input.stays_in_place(), TWO)


@rule(reshaping.view_as_complex)
def view_as_complex(op: OpAxes, input: TensorAxes) -> OutputAxes:
    input.link((*range(input.rank - 1), None), input.last(1))
    op.equate(input.axes[-1], TWO)
    return input.axes[:-1]
