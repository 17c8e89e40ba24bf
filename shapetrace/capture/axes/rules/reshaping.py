"""Ops that rearrange or repeat axes and compute nothing."""

from collections.abc import Sequence

import torch

from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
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
from shapetrace.capture.axes.algebra.rounding import divide, floor_divide, minimum
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import SAME, Links, Result, Step, axes_from, better, replaced


def _reorder(step: Step, order: Sequence[int]) -> Axes:
    axes = step.inputs[0]
    links = [0] * len(axes)
    for position, axis in enumerate(order):
        links[axis] = position
    step.links[0] = tuple(links)
    return tuple([axes[axis] for axis in order])


@rule("permute", "permute")
def permute(step: Step) -> Result:
    return _reorder(step, step.spread(1, "dims"))


@rule("permute", "transpose swapaxes swapdims mT mH adjoint")
def transpose(step: Step) -> Result:
    order = list(range(len(step.inputs[0])))
    first = step.arg(1, "dim0", step.kwargs.get("axis0", -2))
    second = step.arg(2, "dim1", step.kwargs.get("axis1", -1))
    if order:
        order[first], order[second] = order[second], order[first]
    return _reorder(step, order)


@rule("permute", "t T H", by_axes=True)
def reverse(step: Step) -> Result:
    return _reorder(step, range(len(step.inputs[0]))[::-1])


@rule("permute", "movedim moveaxis")
def move(step: Step) -> Result:
    rank = len(step.inputs[0])
    sources, targets = (
        [dim % rank for dim in (dims if isinstance(dims, tuple | list) else (dims,))]
        for dims in (step.arg(1, "source"), step.arg(2, "destination"))
    )
    order = [axis for axis in range(rank) if axis not in sources]
    for target, source in sorted(zip(targets, sources)):
        order.insert(target, source)
    return _reorder(step, order)


@rule("permute", "rot90")
def rot90(step: Step) -> Result:
    order = list(range(len(step.inputs[0])))
    first, second = step.arg(2, "dims", (0, 1))
    if step.arg(1, "k", 1) % 2:
        order[first], order[second] = order[second], order[first]
    step.family = "flip"
    step.along[0] = axes_from((first, second), len(order))
    return _reorder(step, order)


@rule("reshape", "unsqueeze")
def unsqueeze(step: Step) -> Result:
    axes = step.inputs[0]
    axis = step.dim(1) % (len(axes) + 1)
    positions = SAME[len(axes) + 1]
    step.links[0] = positions[:axis] + positions[axis + 1 :]
    return (*axes[:axis], ONE, *axes[axis:])


@rule("reshape", "squeeze")
def squeeze(step: Step) -> Result:
    axes = step.inputs[0]
    dims = axes_from(step.spread(1, "dim", "axis"), len(axes))
    kept = [axis for axis, size in enumerate(axes) if size.value != 1 or axis not in dims]
    step.link(0, [kept.index(axis) if axis in kept else None for axis in range(len(axes))])
    return tuple(axes[axis] for axis in kept)


@rule("reshape", "flatten ravel")
def flatten(step: Step) -> Result:
    axes = step.inputs[0]
    if not axes:
        return (ONE,)
    first, last = step.arg(1, "start_dim", 0) % len(axes), step.arg(2, "end_dim", -1) % len(axes)
    links = [axis if axis < first else max(first, axis - last + first) for axis in range(len(axes))]
    step.link(0, links, range(first, last + 1) if last > first else ())
    return (*axes[:first], product(axes[first : last + 1]), *axes[last + 1 :])


@rule("reshape", "unflatten")
def unflatten(step: Step) -> Result:
    axes = step.inputs[0]
    axis = step.dim(1) % len(axes)
    parts = conserve(step, axes[axis : axis + 1], _requested(step, step.arg(2, "sizes")))
    step.link(0, [old + (len(parts) - 1) * (old > axis) for old in range(len(axes))], (axis,))
    return replaced(axes, axis, *parts)


def _requested(step: Step, sizes: Sequence[int]) -> list[Expr | None]:
    given = iter(step.each([size for size in sizes if not (isinstance(size, int) and size == -1)]))
    return [None if isinstance(size, int) and size == -1 else next(given) for size in sizes]


@rule("reshape", "view reshape")
def reshape(step: Step) -> Result:
    sizes = step.spread(1, "shape", "size", "dtype")
    if sizes and isinstance(sizes[0], torch.dtype):
        return _reinterpret(step, sizes[0])
    return _regroup(step, conserve(step, step.inputs[0], _requested(step, sizes)))


@rule("reshape", "view_as reshape_as", by_axes=True)
def reshape_as(step: Step) -> Result:
    return _regroup(step, conserve(step, step.inputs[0], list(step.inputs[1])))


@rule("reshape", "atleast_1d atleast_2d atleast_3d", by_axes=True)
def at_least(step: Step) -> Result:
    [axes], rank = step.inputs, int(step.name[-2])
    leading = (ONE,) * (min(rank, 2) - len(axes))
    return _regroup(step, (*leading, *axes, *(ONE,) * (rank - len(leading) - len(axes))))


def _reinterpret(step: Step, dtype: torch.dtype) -> Result:
    step.family = "copy"
    before = step.operands[0].element_size()
    if before == dtype.itemsize:
        return step.keep()
    axes = step.keep((len(step.inputs[0]) - 1,))
    return (*axes[:-1], divide(axes[-1] * before, constant(dtype.itemsize)))


def conserve(step: Step, before: Sequence[Expr], after: list[Expr | None]) -> Axes:
    """Sizes that hold as many elements as `before`, with the one that is None worked out."""
    left, spare = _with_heads(step, before, after) if None in after else list(before), []
    for position, size in enumerate(after):
        if size in left and size.value:
            left.remove(size)
        elif size is not None and size is not ONE:
            spare.append(position)
    count = product(left)
    given = product([after[position] for position in spare])  # type: ignore[misc]
    if None in after:
        after[after.index(None)] = exactly(step, count, given)
    elif count is not given:
        step.equate(count, given)
        if not _may_be_equal(count, given):
            # A cache may have handed back an equal int with another name, so only the input is trusted.
            for position in spare:
                after[position] = count if len(spare) == 1 else unknown(after[position].value)  # type: ignore[union-attr]
        elif len(spare) == 1 and count.value == given.value and not is_contingent(given):
            after[spare[0]] = better(given, count)
    return tuple(after)  # type: ignore[arg-type]


def _with_heads(step: Step, before: Sequence[Expr], after: list[Expr | None]) -> list[Expr]:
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


def exactly(step: Step, above: Expr, below: Expr) -> Expr:
    """A quotient that the op could only take because it is whole, which settles the same `//` elsewhere."""
    result = quotient(above, below)
    if result is None:
        result = floor_divide(above, below)
        step.equate(result * below, above)
    elif not result.has_unknown and has_denominator(result):
        step.equate(floor_divide(*as_fraction(result)), result)
    return result


def _regroup(step: Step, after: Axes) -> Axes:
    step.links[0], step.along[0] = regrouping(step.inputs[0], after)
    return after


def regrouping(before: Axes, after: Axes) -> tuple[Links, tuple[int, ...]]:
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


def _aligned(step: Step, rank: int, along: Sequence[int] = ()) -> Axes:
    """The first operand's axes, with leading ones added as broadcasting would."""
    axes = step.inputs[0]
    step.link(0, SAME[rank][rank - len(axes) :], along)
    if isinstance(step.operands[0], torch.nn.Parameter):
        # A class token is one token. The outcome must not be reused for a tensor that is no parameter.
        step.is_repeatable = False
        axes = (*(ONE if size.value == 1 and size.has_unknown else size for size in axes[:-1]), *axes[-1:])
    return (ONE,) * (rank - len(axes)) + axes


@rule("repeat", "expand broadcast_to")
def expand(step: Step) -> Result:
    return _expand(step, _requested(step, step.spread(1, "size")))


@rule("repeat", "expand_as", by_axes=True)
def expand_as(step: Step) -> Result:
    own, other = step.inputs
    for back in range(1, min(len(own), len(other)) + 1):
        if own[-back].value not in (1, other[-back].value):
            step.clash((0, -back), (1, -back))
    return _expand(step, other)


def _expand(step: Step, sizes: Sequence[Expr | None]) -> Axes:
    result = []
    for old, new in zip(_aligned(step, len(sizes)), sizes):
        if new is not None and old.value != 1:
            step.equate(old, new)
            new = better(old, new)
        result.append(old if new is None else new)
    return tuple(result)


@rule("repeat", "repeat tile")
def repeat(step: Step) -> Result:
    counts = list(step.each(step.spread(1, "repeats", "dims")))
    rank = len(step.inputs[0])
    counts = [ONE] * (rank - len(counts)) + counts
    own = counts[len(counts) - rank :]
    axes = _aligned(step, len(counts), [axis for axis, count in enumerate(own) if count.value != 1])
    return tuple([size if count is ONE else size * count for size, count in zip(axes, counts)])


@rule("repeat", "repeat_interleave")
def repeat_interleave(step: Step) -> Result:
    axes, counts, dim = step.inputs[0], step.arg(1, "repeats"), step.dim(2)
    if dim is None:
        step.link(0, [0] * len(axes), range(len(axes)))
        axes, dim = (product(axes),), 0
    else:
        step.keep((dim % len(axes),))
    by_data = counts is None or isinstance(counts, torch.Tensor)
    return replaced(axes, dim % len(axes), None if by_data else axes[dim] * step.number(1, "repeats"))


@rule("unfold", "as_strided")
def as_strided(step: Step) -> Result:
    step.consume()
    return step.each(step.arg(1, "size"))


@rule("reshape", "resize")
def resize(step: Step) -> Result:
    step.consume()
    return step.each(step.spread(1, "size"))


@rule("reshape", "pixel_shuffle pixel_unshuffle")
def pixel_shuffle(step: Step) -> Result:
    rank = len(step.inputs[0])
    *batch, channels, height, width = step.keep(range(rank - 3, rank))
    name = "upscale_factor" if step.name == "pixel_shuffle" else "downscale_factor"
    factor = step.number(1, name)
    if step.name == "pixel_shuffle":
        return (*batch, exactly(step, channels, factor * factor), height * factor, width * factor)
    return (*batch, channels * factor * factor, exactly(step, height, factor), exactly(step, width, factor))


@rule("reshape", "channel_shuffle native_channel_shuffle", by_axes=True)
def channel_shuffle(step: Step) -> Result:
    return step.keep((1,))


@rule("index", "diagonal")
def diagonal(step: Step) -> Result:
    axes = step.inputs[0]
    first, second = step.arg(2, "dim1", 0) % len(axes), step.arg(3, "dim2", 1) % len(axes)
    kept = [axis for axis in range(len(axes)) if axis not in (first, second)]
    links = [kept.index(axis) if axis in kept else len(kept) for axis in range(len(axes))]
    step.link(0, links, sorted((first, second)))
    offset = step.number(1, "offset") if step.arg(1, "offset") is not None else constant(0)
    rows, columns = axes[first], axes[second]
    length = minimum(rows, columns - offset) if offset.value >= 0 else minimum(rows + offset, columns)
    return (*(axes[axis] for axis in kept), length)


@rule("other", "diag diag_embed")
def diag(step: Step) -> Result:
    axes = step.inputs[0]
    if len(step.args) + len(step.kwargs) > 1:
        raise LookupError("off the main diagonal")
    if step.name == "diag" and len(axes) == 2:
        step.link(0, (0, 0), (0, 1))
        return (minimum(*axes),)
    return (*step.keep((len(axes) - 1,)), axes[-1])
