"""How the features of all positions become one vector: by pooling, by picking one, or by flattening."""

from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of, names, size, windows
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, recognises_layers, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    any_of,
    back,
    entrance,
    has_one_use,
    is_activation,
    is_dropped,
    is_negated,
    is_norm,
    is_regrouping,
    is_scaling,
    one_slice,
    onward,
    projection,
)

_is_no_layer = any_of(
    is_regrouping, is_scaling, is_norm, is_activation, lambda term: "softmax" in term.function
)


def _pooled(term: Term) -> tuple[str, list[TermAxis]]:
    """How a term makes one position of many, and along which axes."""
    if term.function == "max" and is_negated(term.args[0]):
        return "", []
    if term.function != "move":
        over = [] if windows(term) else along(term)
        is_pool = term.form.family == "pool" and all(own.is_within_a_sample for own in over)
        return term.function, over if is_pool or all(own.is_positions for own in over) else []
    own, at = one_slice(term) or (None, 0)
    return "last" if at else "first", [own] if own and at in (0, own.size - 1) and own.is_positions else []


@recognises("mean", "max", "move")
def pooling(term: Term) -> IdeaMatch | None:
    """If layers lead from there straight to an output, they are the model's head."""
    how, over = _pooled(term) if term.is_embedded else ("", [])
    if not over or is_dropped(term) or not any(own.is_features for own in axes_of(term)):
        return None
    end = onward(term, lambda user: _is_no_layer(user) or bool(projection(user)))
    if end in term.graph.outputs and end is not onward(term, _is_no_layer):
        made = [own for own in axes_of(end) if own.is_features]
        what = "classes" if [own.kind for own in made] == ["class"] else ""
        return found(
            "head", "resampling", term.args[0], {"pool": onward(term, is_regrouping), "project": end}, how,
            wraps=True, count=size(over), result=words("head", "outputs", what, count=size(made)),
        )  # fmt: skip
    if term.function == "move":
        return None
    return found("pooling", "resampling", term.args[0], term, how, axes=names(over), count=size(over))


def flattened_for(layer: Projection) -> list[TermAxis]:
    """The axes that were just flattened for a linear layer, unless they are pieces of one, as heads are."""
    path = back(layer.input, lambda term: _is_no_layer(term) and has_one_use(term))
    merges = (len(own.back(0)) > 1 for term in filter(is_regrouping, path[:-1]) for own in axes_of(term))
    if not layer.is_pointwise or not any(merges):
        return []
    starts = {(origin.term, origin.place) for own in layer.summed for origin in own.origins()}
    factors = [factor for own in layer.summed for factor in own.factors()] if len(starts) > 1 else []
    return factors if len(factors) > 1 else []


@recognises_layers
def flattening(layer: Projection) -> IdeaMatch | None:
    """One layer reads the features of all positions at once."""
    factors = flattened_for(layer)
    features = [factor for factor in factors if factor.is_features]
    positions = [factor for factor in factors if factor.is_given]
    if not features or not positions or len(features) + len(positions) < len(factors):
        return None
    kept = {(origin.term, origin.place) for own in axes_of(layer.product) for origin in own.origins()}
    if any((origin.term, origin.place) in kept for own in positions for origin in own.origins()):
        return None  # it merges neighbours only
    are_channels = [own.kind for own in positions] == ["channel"]
    variant = "channels" if are_channels else "" if all(own.is_positions for own in positions) else "entries"
    new = layer.made[0].extent if len(layer.made) == 1 else size(layer.made)
    return found(
        "flattening", "mixing", entrance(layer.input), layer.output, variant,
        count=size(positions), width=size(features), new=new, total=size(layer.made),
    )  # fmt: skip
