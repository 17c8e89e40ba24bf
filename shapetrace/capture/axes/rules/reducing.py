"""Axis rules for ops that sum up axes, and for the losses that are built on that."""

from typing import Any

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes, Expr, total, unknown
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes, replaced
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import losses, reductions, sorting


@rule(
    reductions.reduce, reductions.extreme, reductions.aminmax, reductions.reduce_numbers,
    reductions.count_nonzero, reductions.trace, reductions.spread, reductions.spread_of_all, reductions.norm,
    reductions.frobenius_norm, reductions.matrix_norm, reductions.linalg_norm, sorting.kthvalue,
    sorting.median, sorting.mode,
)  # fmt: skip
def reduce(op: OpAxes, input: TensorAxes, dim: Any = (), keepdim: bool = False) -> Axes:
    if op.name in ("any", "all") and not keepdim and list(map(len, op.output_shapes)) == [input.rank]:
        return input.stays_in_place()  # only these two take an empty `dim` for no axis
    along = input.axis_set(dim)
    if keepdim:
        return tuple(
            [ONE if axis in along else size for axis, size in enumerate(input.stays_in_place(along))]
        )
    kept = [axis for axis in range(input.rank) if axis not in along]
    input.link([None if axis in along else kept.index(axis) for axis in range(input.rank)], along)
    return tuple([input.axes[axis] for axis in kept])


@rule(sorting.quantiles)
def quantiles(op: OpAxes, input: TensorAxes, q: Any, dim: Any, keepdim: bool) -> OutputAxes:
    axes = reduce(op, input, dim, keepdim)
    if type(q) is not TensorAxes or not q.rank:
        return axes
    input.links = tuple(None if link is None else link + 1 for link in input.links)
    return q.stays_in_place() + axes


@rule(reductions.cosine_similarity, reductions.pairwise_distance)
def compare(op: OpAxes, x1: TensorAxes, x2: TensorAxes, dim: int = -1, keepdim: bool = False) -> OutputAxes:
    axes = op.broadcast((x1, x2))
    if not axes:
        return ()
    axis = dim % len(axes)
    for operand in (x1, x2):
        links = range(len(axes) - operand.rank, len(axes))
        moved = [at if keepdim or at < axis else None if at == axis else at - 1 for at in links]
        operand.link(moved, [links.index(axis)] if axis in links else ())
    return replaced(axes, axis, *[ONE] * keepdim)


@rule(reductions.vecdot)
def vecdot(op: OpAxes, input: TensorAxes, other: TensorAxes, dim: int) -> OutputAxes:
    return compare(op, input, other, dim)


@rule(reductions.diff)
def diff(
    op: OpAxes, input: TensorAxes, n: Expr, dim: int, prepend: TensorAxes | None, append: TensorAxes | None
) -> OutputAxes:
    axis = input.axis(dim)
    parts = [input, *filter(None, (prepend, append))] if n.value else [input]
    length = total(part.stays_in_place((axis,))[axis] for part in parts) - n
    return replaced(input.axes, axis, length if length.value >= 0 else unknown(0))


@rule(
    losses.distance_loss, losses.huber_loss, losses.smooth_l1_loss, losses.kl_div,
    losses.binary_cross_entropy, losses.binary_cross_entropy_with_logits, losses.poisson_nll_loss,
    losses.gaussian_nll_loss, losses.soft_margin_loss, losses.hinge_embedding_loss,
)  # fmt: skip
def pointwise_loss(
    op: OpAxes, input: TensorAxes, target: TensorAxes, weight: TensorAxes | None = None
) -> OutputAxes:
    operands = [input, target, *filter(None, [weight])]
    axes = op.broadcast(operands)
    if op.output_shapes[0]:  # the older `reduce=False` keeps the axes too
        op.family = "elementwise"
        return axes
    for operand in operands:
        operand.dissolves()
    return ()


@rule(losses.margin_ranking_loss)
def ranking_loss(op: OpAxes, input1: TensorAxes, input2: TensorAxes, target: TensorAxes) -> OutputAxes:
    return pointwise_loss(op, input1, input2, target)


@rule(losses.class_loss)
def class_loss(op: OpAxes, input: TensorAxes, target: TensorAxes) -> OutputAxes:
    classes = min(1, input.rank - 1)
    others = [axis for axis in range(input.rank) if axis != classes]
    has_probabilities = target.tensor.is_floating_point()
    for position, axis in enumerate(range(input.rank) if has_probabilities else others):
        op.require_equal((input, axis), (target, position))
    if op.output_shapes[0] and not has_probabilities:
        target.stays_in_place()
    return reduce(op, input, classes if op.output_shapes[0] else None)
