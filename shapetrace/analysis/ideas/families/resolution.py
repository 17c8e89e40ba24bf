"""Changes of resolution, and the pooling or flattening that leads to a model's head."""

from typing import Any

from shapetrace.analysis.ideas.axes import Axis, along, axes_of, axis, names, sides, size, windows
from shapetrace.analysis.ideas.finding import Finding, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    any_of,
    entrance,
    is_activation,
    is_norm,
    is_regrouping,
    is_scaling,
    onward,
    projection,
    unpadded,
)


def _means(term: Term) -> str | None:
    """How an op resamples, if it does so by more than its borders."""
    match term.form.family, term.function:
        case "conv", "product":
            return "convolution" if max(term.bound.arguments["stride"]) > 1 else None
        case "pool", "max" | "mean" | "sum":
            is_strided = any(window.stride > 1 for window in windows(term))
            return ("max_pool" if term.function == "max" else "average_pool") if is_strided else None
    return "interpolation" if term.function == "interpolate" and len(term.operands) == 1 else None


@recognises("product", "max", "mean", "sum", "interpolate")
def resampling(term: Term) -> Finding | None:
    if term.form.family not in ("conv", "pool", "interpolate") or len(term.data) != 1 or term.holder:
        return None
    [x] = term.data
    first = len(x.shape) - len(term.args[0].shape) + 2 if term.form.family == "conv" else 0
    changed = [axis(x, place) for place in range(first, len(x.shape)) if x.shape[place] != term.shape[place]]
    if (
        not changed
        or any(own.is_features and own.kind != "time" for own in changed)
        or not (means := _means(term))
    ):
        return None
    source = unpadded(x) if x.form.family == "pad" else x
    old, new = ([each.shape[own.place] for own in changed] for each in (source, term))
    if old == new:
        return None
    result = onward(term, lambda user: user.op == term.op)
    if means == "convolution":
        result = onward(
            result, lambda user: (user.function == "norm" or is_activation(user)) and not user.holder
        )
    kind = "downsampling" if new < old else "upsampling"
    return found(
        kind, "resampling", source, result, means, means=words("resampling", means, kind), old=sides(old),
        new=sides(new), **_kernel(term),
    )  # fmt: skip


def _kernel(term: Term) -> dict[str, Any]:
    arguments = term.bound.arguments
    if term.form.family == "conv":
        return {"kernel": sides(arguments["weight"].shape[2:]), "stride": sides(arguments["stride"])}
    slides = windows(term)
    return {"kernel": sides(each.size for each in slides), "stride": sides(each.stride for each in slides)}


def _are_positions(axes: list[Axis]) -> bool:
    origins = [origin for own in axes for origin in own.origins()]
    is_named_otherwise = any(own.kind in ("batch", "channel") for own in axes)
    return (
        bool(axes)
        and all(own.is_positions for own in axes)
        and not is_named_otherwise
        and all(origin.place > 0 for origin in origins)
    )


def _pooled(term: Term) -> tuple[str, list[Axis]] | None:
    """How all positions become one, and their axes."""
    x = term.args[0]
    if term.function != "move":
        return None if windows(term) else (term.function, along(term))
    if term.form.family != "index" or term.count == x.count:
        return None
    kept = {read.place for own in axes_of(term) for read in own.back(0)}
    match [own for own in axes_of(x) if own.place not in kept]:
        case [own] if term.count * own.size == x.count and term.form.starts[own.place] in (0, own.size - 1):
            return ("last" if term.form.starts[own.place] else "first"), [own]
    return None


@recognises("mean", "max", "move")
def pooling(term: Term) -> Finding | None:
    """The features of all positions become one vector. The layers from there to the output are the head."""
    if not term.is_embedded or term.holder or not (pooled := _pooled(term)):
        return None
    how, over = pooled
    if not _are_positions(over) or not any(own.is_features for own in axes_of(term)):
        return None
    passes = any_of(
        is_regrouping,
        is_scaling,
        is_norm,
        is_activation,
        lambda user: bool(projection(user)) or user.function.endswith("softmax"),
    )
    end = onward(term, passes)
    fields: dict[str, Any] = {
        "axes": names(over),
        "count": size(over),
        "width": end.shape[-1] if end.shape else 1,
    }
    if (
        end in term.graph.outputs
        and end.number > onward(term, lambda user: passes(user) and not projection(user)).number
    ):
        parts = {"pool": onward(term, is_regrouping), "project": end}
        what = "classes" if end.shape and axis(end, -1).kind == "class" else ""
        fields["result"] = words("head", "outputs", what, width=fields["width"])
        return found("head", "resampling", term.args[0], parts, how, wraps=True, **fields)
    return (
        None if term.function == "move" else found("pooling", "resampling", term.args[0], term, how, **fields)
    )


@recognises("product")
def flattening(term: Term) -> Finding | None:
    """One layer reads the features of all positions at once."""
    layer = None if term.holder else projection(term)
    origins = (
        [origin for own in layer.summed for origin in own.origins()] if layer and layer.is_pointwise else []
    )
    features = [origin for origin in origins if origin.term.is_weight]
    positions = [origin for origin in origins if origin.term.function == "input"]
    if not layer or not features or not positions or len(features) + len(positions) < len(origins):
        return None
    kept = {(origin.term, origin.place) for own in axes_of(term) for origin in own.origins()}
    if any((origin.term, origin.place) in kept for origin in positions):
        return None  # it merges neighbours only
    new = layer.made[0].extent if len(layer.made) == 1 else size(layer.made)
    return found(
        "flattening", "mixing", entrance(layer.input), layer.output, count=size(positions),
        width=size(features), new=new, total=size(layer.made),
    )  # fmt: skip
