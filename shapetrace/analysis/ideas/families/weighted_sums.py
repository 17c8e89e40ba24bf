"""Weighted sums other than softmax attention: pooling, additive and linear attention, softmax blends."""

from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of, carried, names, size
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, recognises_layers
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    back,
    between,
    data_pairs,
    entrance,
    is_move,
    is_regrouping,
    is_scaling,
    projection,
    unmoved,
    uses,
)


def sum_weighted_by(softmax: Term) -> tuple[Term, Term] | None:
    """The product that sums data along the axis of a softmax, and that data, which is not made from it."""

    def keeps_weights(term: Term) -> bool:
        return is_move(term) or is_scaling(term) or term.function == "select"

    for path in uses(softmax, keeps_weights):
        product, arg = path[0], int(path[0].args[0] is not path[1])
        if product.function == "product" and product.args[1 - arg].is_data and along(product, 1 - arg):
            summed = carried(along(product, arg), path[1:])
            if summed and all(softmax.form.position[axis.place] in softmax.form.at for axis in summed):
                values = product.args[1 - arg]
                if values is not softmax and not between(softmax, values):
                    return product, values
    return None


def _added_pair(path: list[Term], over: list[TermAxis]) -> list[Term]:
    """If a path back from the scores ends at a query plus each key: those, before any projection."""
    total = path[-1]
    if total.function != "add" or len(total.data) != 2 or not total.is_embedded:
        return []
    keys = [axis for each in over for axis in each.lineage() if axis.term is total]
    if sum(any(key.sources(arg) for key in keys) for arg in (0, 1)) != 1:
        return []
    sides = [(side, projection(unmoved(side))) for side in total.args]
    return [layer.input if layer and not layer.product.holder else side for side, layer in sides]


@recognises("softmax")
def weighted_sum(softmax: Term) -> IdeaMatch | None:
    summed = sum_weighted_by(softmax) if softmax.is_data else None
    if not summed or is_summary(summed[0]):
        return None
    (mixed, value), over = summed, along(softmax)
    data = back(value, lambda term: is_move(term) and len(term.users) <= 2 and not term.holder)[-1]
    scored = back(softmax.args[0], lambda term: term is not data, limit=12)
    parts = {"scores": softmax.args[0], "weights": softmax, "sum": mixed}
    if pair := _added_pair(scored, over):
        return found("additive_attention", "attention", [*pair, data], parts, count=size(over))
    is_pooled = all(axis.is_given for axis in over) and len(axes_of(mixed)) < len(axes_of(value))
    if scored[-1] is data and is_pooled:
        return found("attention_pooling", "attention", data, parts, axes=names(over), count=size(over))
    inputs, parts = [entrance(value), softmax.args[0]], {"weights": softmax, "sum": mixed}
    return found("weighted_sum", "mixing", inputs, parts, axes=names(over), count=size(over))


@recognises_layers
def memory_read(layer: Projection) -> IdeaMatch | None:
    """Softmax weights times a matrix of parameters, as a memory or a codebook is read."""
    path = back(layer.input, is_regrouping)
    if (softmax := path[-1]).function != "softmax" or softmax.holder or not layer.is_pointwise:
        return None
    over = carried(layer.summed, path)
    if not over or softmax.form.at != tuple(softmax.form.position[own.place] for own in over):
        return None
    parts = {"weighted_sum.weights": softmax, "sum": layer.output}
    return found("memory_read", "mixing", softmax.args[0], parts, count=size(over), width=size(layer.made))


@recognises("product")
def linear_attention(term: Term) -> IdeaMatch | None:
    """`q @ (k.T @ v)`: keys times values are summed over the positions before any query reads them."""
    for queries, read in data_pairs(term):
        path, over = back(read, is_regrouping), along(term, term.args.index(read))
        summary = path[-1]
        if summary.function != "product" or summary.holder or len(summary.data) != 2 or len(over) != 1:
            continue
        positions, matched = along(summary), carried(over, path)
        keys = [side for arg, side in enumerate(summary.args) if any(own.back(arg) for own in matched)]
        is_over_positions = bool(positions) and all(own.is_given and own.kind != "batch" for own in positions)
        # Pooling a graph into clusters has the same products, but leaves no query for each position.
        origins = (origin for own in axes_of(queries) if own.is_given for origin in own.origins())
        if (
            is_over_positions
            and any(origin.place > 0 for origin in origins)
            and over[0].is_features
            and len(keys) == 1
            and len(set(map(unmoved, summary.args))) == 2
        ):
            inputs = [entrance(each) for each in (queries, *summary.args)]
            return found(
                "linear_attention", "attention", inputs, {"summary": summary, "read": term},
                count=size(positions), width=over[0].size,
            )  # fmt: skip
    return None


def is_summary(product: Term) -> bool:
    """Whether queries read it, as where linear attention first takes a softmax of its keys."""
    readers = (path[0] for path in uses(product, is_regrouping) if path[0].function == "product")
    return any(map(linear_attention.find, readers))
