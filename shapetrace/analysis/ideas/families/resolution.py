"""Downsampling and upsampling."""

from typing import Any

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, axis, carried, sides, size, windows
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, recognises_layers, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    any_of,
    back,
    is_activation,
    is_dropped,
    is_negated,
    is_norm,
    is_regrouping,
    onward,
    unpadded,
)


def _method(term: Term) -> str | None:
    """How an op resamples, if it does so by more than its borders."""
    match term.form.family, term.function:
        case "conv", "product":
            return "convolution" if max(term.bound.arguments["stride"]) > 1 else None
        case "pool", "max" if is_negated(term.args[0]):
            return None  # it keeps the minima
        case "pool", "max" | "mean" | "sum":
            is_strided = any(window.stride > 1 for window in windows(term))
            return ("max_pool" if term.function == "max" else "average_pool") if is_strided else None
    return "interpolation" if term.function == "interpolate" and len(term.operands) == 1 else None


@recognises("product", "max", "mean", "sum", "interpolate")
def resampling(term: Term) -> IdeaMatch | None:
    if term.form.family not in ("conv", "pool", "interpolate") or len(term.data) != 1:
        return None
    [x] = term.data
    if x.op == term.op or is_dropped(term):
        return None  # a pool of powers is neither of the usual two
    first = len(x.shape) - len(term.args[0].shape) + 2 if term.form.family == "conv" else 0
    changed = [axis(x, place) for place in range(first, len(x.shape)) if x.shape[place] != term.shape[place]]
    are_features = any(own.is_features and own.kind != "time" for own in changed)
    if not changed or are_features or not (means := _method(term)):
        return None
    source = unpadded(x) if x.form.family == "pad" else x
    old, new = ([each.shape[own.place] for own in changed] for each in (source, term))
    grows = {after > before for before, after in zip(old, new) if after != before}
    # Padding may turn a convolution round, and interpolation may shrink one axis and stretch another.
    if len(grows) != 1 or (means != "interpolation" and grows != {"transpose" in term.bound.op.name}):
        return None
    result = onward(term, lambda user: user.op == term.op)
    if means == "convolution":
        result = onward(
            result, lambda user: (user.function == "norm" or is_activation(user)) and not user.holder
        )
    kind = "upsampling" if any(grows) else "downsampling"
    return found(
        kind, "resampling", source, result, means, means=words("resampling", means, kind), old=sides(old),
        new=sides(new), **_kernel(term),
    )  # fmt: skip


def _repeats_positions(term: Term) -> bool:
    if term.form.family != "repeat" or term.bound.op.name != "repeat_interleave" or len(term.operands) != 1:
        return False
    grown = _grown(term.operands[0], term)
    return term.is_data and len(grown) == 1 and grown[0].is_positions


def _grown(old: Term, new: Term) -> list[TermAxis]:
    has_same_axes = len(old.shape) == len(new.shape)
    return [own for own in axes_of(old) if has_same_axes and own.size < new.shape[own.place]]


@recognises("move")
def repeated_upsampling(term: Term) -> IdeaMatch | None:
    """Each position is repeated in place, along one axis or along one after the other."""
    if not _repeats_positions(term):
        return None
    x, end = term.operands[0], onward(term, _repeats_positions)
    grown = _grown(x, end)
    return found(
        "repeated_upsampling", "resampling", x, end,
        old=sides(own.size for own in grown), new=sides(end.shape[own.place] for own in grown),
    )  # fmt: skip


@recognises_layers
def subpixel_upsampling(layer: Projection) -> IdeaMatch | None:
    """A layer whose features are then spread over neighbouring positions, as by a pixel shuffle."""
    output = layer.output
    last = onward(output, any_of(is_regrouping, is_activation, is_norm))
    path = back(last, lambda term: term is not output)
    # The last term that shows it: the rows and the columns may be spread one after the other.
    for end in filter(is_regrouping, path[:-1]):
        if not any(_spread_from(own, [end, *end.data]) for own in axes_of(end)):
            continue
        spread = {own: old for own in axes_of(end) if (old := _spread_from(own, back(end, is_regrouping)))}
        count = size(spread) // size(spread.values())
        if 1 < count < size(layer.made):
            return found(
                "subpixel_upsampling", "resampling", layer.input, end, count=count, made=size(layer.made),
                old=sides(own.size for own in spread.values()), new=sides(own.size for own in spread),
                width=size(layer.made) // count,
            )  # fmt: skip
    return None


def _spread_from(own: TermAxis, path: list[Term]) -> TermAxis | None:
    """The positions that an axis was made of, if some features have come to lie between each two."""
    match sorted(carried([own], path), key=lambda part: part.is_features):
        case [old, features] if features.is_features and any(part.is_positions for part in old.factors()):
            neighbours = carried([TermAxis(own.term, own.place, 1, features.size)], path)
            return old if neighbours == [features] else None
    return None


def _kernel(term: Term) -> dict[str, Any]:
    arguments = term.bound.arguments
    if term.form.family == "conv":
        return {"kernel": sides(arguments["weight"].shape[2:]), "stride": sides(arguments["stride"])}
    slides = windows(term)
    return {"kernel": sides(each.size for each in slides), "stride": sides(each.stride for each in slides)}
