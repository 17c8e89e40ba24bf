"""Ops that sum up axes, and the normalisations and losses that are built on that."""

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, Axes
from shapetrace.capture.axes.rules.elementwise import elementwise
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import Result, Step, axes_from, replaced


def _reduce(step: Step, dims: object, axes: Axes | None = None) -> Axes:
    """Whether the op kept the reduced axes shows in its result, wherever it takes `keepdim`."""
    axes = step.inputs[0] if axes is None else axes
    along = axes_from(dims, len(axes))
    if len(step.shapes[0]) == len(axes):
        step.keep(along)
        return tuple([ONE if axis in along else size for axis, size in enumerate(axes)])
    kept = [axis for axis in range(len(axes)) if axis not in along]
    step.link(0, [None if axis in along else kept.index(axis) for axis in range(len(axes))], along)
    return tuple([axes[axis] for axis in kept])


@rule(
    "reduce",
    """sum mean prod amax amin aminmax argmax argmin all any logsumexp nansum nanmean count_nonzero median
    nanmedian std var std_mean var_mean trace""",
)
def reduce(step: Step) -> Result:
    dims = step.dim(1)
    # In `std(x, False)` the second argument is `unbiased`.
    return _reduce(step, None if isinstance(dims, bool) else dims)


@rule("reduce", "max min")
def extreme(step: Step) -> Result:
    if not isinstance(step.arg(1, "other"), torch.Tensor):
        return reduce(step)
    step.family = "elementwise"
    return elementwise(step)


@rule("reduce", "norm vector_norm frobenius_norm")
def norm(step: Step) -> Result:
    return _reduce(step, step.dim(2))


@rule("reduce", "matrix_norm det logdet slogdet")
def of_each_matrix(step: Step) -> Result:
    return _reduce(step, step.dim(2, (-2, -1)))


@rule("reduce", "mode kthvalue")
def pick(step: Step) -> Result:
    return _reduce(step, step.dim(1 if step.name == "mode" else 2, -1))


@rule("reduce", "quantile nanquantile")
def quantile(step: Step) -> Result:
    if len(step.inputs) > 1 and step.inputs[1]:
        raise LookupError("several quantiles")
    return _reduce(step, step.dim(2))


@rule("reduce", "cosine_similarity pairwise_distance vecdot")
def compare(step: Step) -> Result:
    axes = step.broadcast((0, 1))
    dim = (
        -1 if step.name == "pairwise_distance" else step.dim(2, 1 if step.name == "cosine_similarity" else -1)
    )
    axis = dim % len(axes)
    kept = len(step.shapes[0]) == len(axes)
    for place in (0, 1):
        links = step.links[place] or ()
        moved = [at if kept or at < axis else None if at == axis else at - 1 for at in links]  # type: ignore[operator]
        step.link(place, moved, [links.index(axis)] if axis in links else ())
    return replaced(axes, axis, *[ONE] * kept)


@rule("other", "diff")
def diff(step: Step) -> Result:
    [axis] = axes_from(step.dim(2, -1), len(step.inputs[0]))
    length = -step.number(1, "n") if step.arg(1, "n") is not None else -ONE
    for place in range(len(step.inputs)):
        length += step.keep((axis,), place)[axis]
    return replaced(step.inputs[0], axis, length)


@rule(
    "reduce",
    """mse_loss l1_loss smooth_l1_loss huber_loss kl_div binary_cross_entropy binary_cross_entropy_with_logits
    poisson_nll_loss soft_margin_loss hinge_embedding_loss margin_ranking_loss gaussian_nll_loss""",
)
def pointwise_loss(step: Step) -> Result:
    axes = step.broadcast((0, 1))
    if step.shapes[0]:
        step.family = "elementwise"
        return axes
    for place in (0, 1):
        step.consume(place)
    return ()


@rule("reduce", "cross_entropy nll_loss")
def class_loss(step: Step) -> Result:
    scores, target = step.inputs[:2]
    classes = min(1, len(scores) - 1)
    others = [axis for axis in range(len(scores)) if axis != classes]
    for position, axis in enumerate(range(len(scores)) if len(target) == len(scores) else others):
        step.agree((0, axis), (1, position))
    if step.shapes[0] and len(target) < len(scores):
        step.keep(place=1)
    return _reduce(step, classes if step.shapes[0] else None)


@rule("norm", "layer_norm rms_norm")
def layer_norm(step: Step) -> Result:
    axes, shape = step.inputs[0], step.arg(1, "normalized_shape")
    shape = (shape,) if isinstance(shape, int) else shape
    along = range(len(axes) - len(shape), len(axes))
    for place in range(1, len(step.inputs)):
        step.link(place, along)
        for position, axis in enumerate(along):
            if place == 1 or step.shapes:
                step.agree((0, axis), (place, position))
    return step.keep(along)


def _per_channel(step: Step) -> None:
    for place in range(1, len(step.inputs)):
        step.link(place, (1,))
        if place == 1 or step.shapes:
            step.agree((0, 1), (place, 0))


@rule("norm", "batch_norm")
def batch_norm(step: Step) -> Result:
    _per_channel(step)
    # With stored statistics, each element is only scaled and shifted.
    from_batch = step.arg(5, "training", False)
    return step.keep((0, *range(2, len(step.inputs[0]))) if from_batch else ())


@rule("norm", "instance_norm")
def instance_norm(step: Step) -> Result:
    _per_channel(step)
    from_input = step.arg(5, "use_input_stats", True)
    return step.keep(range(2, len(step.inputs[0])) if from_input else ())


@rule("norm", "group_norm", by_axes=True)
def group_norm(step: Step) -> Result:
    _per_channel(step)
    return step.keep(range(1, len(step.inputs[0])))


@rule("norm", "local_response_norm", by_axes=True)
def local_response_norm(step: Step) -> Result:
    return step.keep((1,))


@rule("norm", "normalize")
def normalize(step: Step) -> Result:
    return step.keep(axes_from(step.dim(2, 1), len(step.inputs[0])))


@rule("norm", "_weight_norm")
def weight_norm(step: Step) -> Result:
    rank = len(step.inputs[0])
    step.broadcast((0, 1))
    return step.keep([axis for axis in range(rank) if axis != step.dim(2, 0) % rank])


@rule("norm", "norm_except_dim")
def norm_except_dim(step: Step) -> Result:
    rank = len(step.inputs[0])
    return _reduce(step, [axis for axis in range(rank) if axis != step.dim(2, 0)])
