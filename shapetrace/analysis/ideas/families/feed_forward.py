"""Feed-forward networks, plain and gated."""

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, sides, size
from shapetrace.analysis.ideas.families.pooling import flattened_for
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    any_of,
    back,
    caller_of,
    entrance,
    has_one_use,
    is_activation,
    is_norm,
    is_regrouping,
    is_scaling,
    onward,
    projection,
    ungrouped,
    unmoved,
)


def _layer(term: Term) -> Projection | None:
    layer = projection(term)
    return layer if layer and layer.is_pointwise and layer.summed and not layer.product.holder else None


def _scales_features(term: Term) -> bool:
    """A term that differs from row to row, such as a recurrent layer's first state, is no bias."""
    return is_scaling(term) and all(arg.is_data or len(axes_of(arg)) <= 1 for arg in term.operands)


def _hidden(term: Term) -> tuple[Term, bool]:
    """What a term was before activations, norms and moves, and whether there was an activation."""
    passes = any_of(is_regrouping, _scales_features, is_norm, is_activation)
    path = back(term, lambda each: passes(each) and has_one_use(each))
    return path[-1], any(map(is_activation, path[:-1]))


def _feeds(first: Projection, second: Projection) -> bool:
    """Whether the second sums over the very axis that the first makes."""
    made = {origin.term for axis in first.made for origin in axis.origins()}
    return all(origin.term in made for axis in second.summed for origin in axis.origins())


def _begins_anew(layers: list[Projection]) -> bool:
    """Whether the layers before the last are a module of their own, whose result another activates."""
    earlier = {caller_of(layer.product) for layer in layers[:-1]}
    later = {caller_of(ungrouped(layers[-1].input)), caller_of(layers[-1].product)}
    return len(layers) > 2 and len(earlier) == 1 and earlier.isdisjoint(later)


@recognises("product", backward=True)
def feed_forward(term: Term) -> IdeaMatch | None:
    """Linear layers on one axis, with an activation after each but the last."""
    layers = [last] if (last := _layer(term)) else []
    while layers:
        before, is_curved = _hidden(layers[0].input)
        if not (is_curved and has_one_use(before) and (layer := _layer(before)) and _feeds(layer, layers[0])):
            break
        layers.insert(0, layer)
    if len(layers) < 2 or _begins_anew(layers):
        return None
    first, last = layers[0], layers[-1]
    hidden, direction = size(last.summed), _direction(first, last)
    is_back = not direction and size(last.made) == size(first.summed)
    opening = "hidden" if len(layers) > 2 else "widen" if hidden > size(first.summed) else "compress"
    parts = {
        opening: ungrouped(last.input),
        "back" if is_back else "output": onward(last.output, is_regrouping),
    }
    return found(
        "feed_forward", "feed_forward", entrance(first.input), parts, direction,
        count=len(layers), axis=first.summed[0].name, hidden=hidden, width=size(last.made),
        sizes=_sizes(first.summed, *(layer.made for layer in layers)), depth=len(layers) - 1,
        features=words("feed_forward", "features", count=size(last.made)),
        flattened=sides(factor.size for factor in flattened_for(first)),
    )  # fmt: skip


@recognises("product")
def gated_feed_forward(term: Term) -> IdeaMatch | None:
    """Two projections of one input, of which one passes an activation and scales the other; then a third."""
    last = _layer(term)
    gated = last and _hidden(last.input)[0]
    if not last or not gated or gated.function != "multiply" or len(gated.data) != 2:
        return None
    branches = [_hidden(side) for side in gated.data]
    left, right = (_layer(unmoved(before)) for before, _ in branches)
    if not (left and right and any(is_curved for _, is_curved in branches)):
        return None
    if ungrouped(left.input) is not ungrouped(right.input) or not (_feeds(left, last) or _feeds(right, last)):
        return None
    return found(
        "gated_feed_forward", "feed_forward", [entrance(left.input), entrance(right.input)],
        {"gate": gated, "output": onward(last.output, is_regrouping)},
        sizes=_sizes(left.summed, last.summed, last.made), hidden=size(last.summed), width=size(last.made),
    )  # fmt: skip


def _sizes(*axes: list[TermAxis]) -> str:
    return " → ".join(str(size(each)) for each in axes)


def _direction(first: Projection, last: Projection) -> str:
    """What it scores or mixes, if it does not just take the features of each position to others."""
    summed, axes = first.summed[0], axes_of(first.input)
    if [own.kind for own in last.made] in (["class"], ["expert"]):
        return str(last.made[0].kind)
    if size(last.made) != summed.size and (
        not summed.kind or [own.kind for own in last.made] != [summed.kind]
    ):
        if flattened_for(first):
            return "flattened"
        return "series" if summed.kind == "time" else "values" if summed.is_given else ""
    if summed.kind in ("time", "channel"):
        return str(summed.kind)
    if summed.is_given and any(own.is_features for own in axes):
        return "positions" if summed.is_positions else "values"
    return ""
