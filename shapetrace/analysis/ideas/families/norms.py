"""Normalisation written by hand, and its undoing. A stock layer norm is one op, and needs no recognising."""

from typing import Any

from shapetrace.analysis.ideas.axes import axes_of, axis, names, size
from shapetrace.analysis.ideas.families.statistics import (
    Statistic,
    lines_up,
    mean_in,
    mean_taken_out,
    spread_in,
)
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    back,
    data_pairs,
    displaces,
    either_way,
    is_move,
    is_scaling,
    is_shift,
    one_slice,
    unmoved,
)

_UNCENTRED = {"mean_square": "rms_norm", "sum_of_squares": "unit_length", "variance": "scaling"}


@recognises("divide", "multiply")
def normalisation(term: Term) -> IdeaMatch | None:
    """A tensor, centred or not, divided by its own spread."""
    is_quotient = term.function == "divide"
    for scaled, scale in ([term.args] if is_quotient else either_way(term)) if len(term.data) == 2 else ():
        spread = spread_in(scale, -1 if is_quotient else 1)
        if spread is None or not spread.axes or not lines_up(spread, term):
            continue
        if scaled is not spread.of and scaled.function == "multiply" and is_scaling(scaled):
            scaled = scaled.data[0]  # `weight * (x - mean) / std`
        mean = mean_taken_out(scaled)
        if mean and _is_variance(spread, mean):
            return _normalised(_standardisation(mean, term), mean, term, [scaled.args[1], scale])
        if spread.of is scaled:
            return _normalised(_UNCENTRED[spread.name], spread, term, [scale])
    return None


def _is_variance(spread: Statistic, mean: Statistic) -> bool:
    """Whether a spread is the variance of what that is the mean of."""
    own = mean_taken_out(spread.of)
    is_centred = bool(own and own.of is mean.of and own.places == mean.places)
    is_same = is_centred or (spread.name == "variance" and spread.of is mean.of)
    return is_same and spread.name != "sum_of_squares" and spread.places == mean.places


def _standardisation(mean: Statistic, result: Term) -> str:
    """Its usual name, which depends on the axes that the statistics are taken over."""
    x, kinds = mean.of, {own.kind for own in mean.axes}
    if "batch" in kinds or (0 in mean.places and len(x.shape) > 1):
        return "standardisation"
    if kinds <= {"time", "height", "width", "space"}:
        return "instance_norm"
    are_features = all(own.is_features and own.origins()[0].is_whole for own in mean.axes)
    end = _with_affine(result)
    has_weight_for_each = end is not result and all(
        any(origin.term.is_weight for arg in (0, 1) for origin in axis(end, place).sources(arg))
        for place in mean.places
    )
    if are_features or has_weight_for_each or kinds == {"feature"}:
        return "layer_norm"
    is_of_series = not x.is_embedded and kinds == {None} and mean.places != {len(x.shape) - 1}
    return "instance_norm" if is_of_series else "standardisation"


def _with_affine(term: Term) -> Term:
    """After the learned scale and shift that follow it."""
    for function in ("multiply", "add"):
        match term.users:
            case [user] if user.function == function and any(map(_is_vector_of_weights, user.operands)):
                term = user
    return term


def _normalised(kind: str, statistic: Statistic, term: Term, taken: list[Term]) -> IdeaMatch | None:
    result = _with_affine(term)
    affine = words("norm", "affine", "" if result is term else "learned")
    axes = statistic.axes
    parts: dict[str, Any] = (
        {"statistics": taken, "rescale": result} if kind == "instance_norm" else {"": result}
    )
    return found(kind, "norm", statistic.of, parts, axes=names(axes), count=size(axes), affine=affine)


def _is_vector_of_weights(term: Term) -> bool:
    return term.is_weight and len(axes_of(term)) <= 1


@recognises("subtract")
def centring(term: Term) -> IdeaMatch | None:
    """A tensor less its own mean, or less its last step."""
    if len(term.data) != 2:
        return None
    if mean := mean_taken_out(term):
        return found("centring", "norm", mean.of, term, axes=names(mean.axes), count=size(mean.axes))
    x, level = term.args
    path = back(level, lambda each: each is not x and is_move(each))
    last, at = (one_slice(path[-2]) if path[1:] and path[-1] is x else None) or (None, 0)
    if last and at == last.size - 1 and not any(map(displaces, path[:-2])):
        return found("centring", "norm", x, term, "last", axes=last.name, count=last.size)
    return None


def _only_reshapes(term: Term) -> bool:
    """A slice counts too: a forecast of one channel gets that channel's level back."""
    return is_move(term) and not is_shift(term)


def _is_level(term: Term) -> bool:
    """Whether it is, but for moves, what a centring subtracted."""
    inner = next((each for each in back(term, _only_reshapes) if each.holder), None)
    if not (inner and inner.holder and inner.holder.kind == "centring"):
        return False
    return inner.count < term.graph.of(inner.holder.inputs[0]).count


def _taken_out_by(statistic: Statistic | None, term: Term) -> Idea | None:
    """The normalisation that took the same statistic as a term holds, in the same ops or in its own."""
    if statistic is None or is_move(back(term, _only_reshapes)[-1]):
        return None
    x = (mean_taken_out(statistic.of) or statistic).of
    for user in x.users:
        mean, earlier = mean_taken_out(user), user.holder
        if mean and mean.places == statistic.places and earlier and earlier.role == "norm":
            return earlier
    return None


def _rescaled(product: Term) -> tuple[Term, Idea, set[int]] | None:
    """If a tensor is multiplied by the spread that a normalisation took out: both, and the ops that do so."""
    for scaled, scale in data_pairs(product) if product.function == "multiply" else ():
        spread = spread_in(scale, -1)
        earlier = _taken_out_by(spread, scale) if spread and spread.name != "sum_of_squares" else None
        if earlier and earlier.kind != "centring":
            *affine, start = _before_affine(scaled, earlier)
            ops = {product.op, *_moves_of(scale), *(step.op for step in affine)}
            return start, earlier, ops | {step.args[1].op for step in affine if step.args[1].args}
    return None


@recognises("add")
def denormalisation(term: Term) -> IdeaMatch | None:
    """The level that a normalisation took out is added again, after its spread was multiplied in."""
    for result, level in data_pairs(term):
        if _is_level(level):
            return found("denormalisation", "norm", result, term, "level", ops={term.op, *_moves_of(level)})
        if (earlier := _taken_out_by(mean_in(level), level)) and (rescaled := _rescaled(result)):
            start, by, ops = rescaled
            if by is earlier:
                ops |= {term.op, *_moves_of(level)}
                return found("denormalisation", "norm", start, term, ops=ops, earlier=earlier.label)
    return None


@recognises("multiply")
def rescaling(term: Term) -> IdeaMatch | None:
    """Only the spread is multiplied in again."""
    if not (rescaled := _rescaled(term)):
        return None
    start, earlier, ops = rescaled
    return found("denormalisation", "norm", start, term, "spread", ops=ops, earlier=earlier.label)


def _moves_of(statistic: Term) -> list[int]:
    """The ops that only bring it into shape, or take the root of a variance."""
    *path, source = back(
        statistic, lambda term: (is_move(term) or term.function == "sqrt") and not term.holder
    )
    return [term.op for term in path if term.op != source.op]


def _before_affine(term: Term, earlier: Idea) -> list[Term]:
    """The path back through the steps that subtract or divide by a normalisation's own weights."""

    def undoes(step: Term) -> bool:
        match step:
            case Term("divide" | "subtract", (_, Term(is_weight=True) as weight)):
                weights = map(unmoved, [weight, *weight.operands])
                return any(user.op in earlier.ops for each in weights for user in each.users)
        return False

    return back(term, undoes)
