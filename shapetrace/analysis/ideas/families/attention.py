"""Attention: a softmax over scores of queries against keys, which weights a sum of values."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product
from typing import Any

from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of, carried, size
from shapetrace.analysis.ideas.families.heads import Feed, feeds, framed, head_count, relation
from shapetrace.analysis.ideas.families.masks import Mask, masks_on, ops_that_build
from shapetrace.analysis.ideas.families.weighted_sums import is_summary, sum_weighted_by
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    back,
    between,
    is_activation,
    is_move,
    is_scaling,
    onward,
    unmoved,
)

_MAX_REARRANGED = 60  # terms between scores and their softmax


@dataclass
class Scores:
    """A product of queries and keys, on the way to a softmax over the keys."""

    path: list[Term]  # from the argument of the softmax back to the product
    key: TermAxis  # of the first of those
    keys_arg: int

    @property
    def product(self) -> Term:
        return self.path[-1]

    def sides(self, arg: int, axes: list[TermAxis]) -> list[TermAxis]:
        """What axes of the scores are in the queries or the keys."""
        return [read for axis in carried(axes, self.path) for read in axis.back(arg)]

    def heads(self, arg: int) -> int:
        """How many the queries have, or the keys."""
        arg = arg if self.product.args[arg].is_data else self.keys_arg  # learned queries show none
        others = [axis for axis in axes_of(self.path[0]) if axis != self.key]
        features, keys = along(self.product, arg), self.sides(self.keys_arg, [self.key])
        are_features = all(key.is_features for key in keys) and not any(own.is_features for own in features)
        if arg == self.keys_arg and are_features:
            features = keys  # the features are compared with one another, and the sum runs over positions
        return head_count(self.sides(arg, others), features)

    @cached_property
    def query_axes(self) -> list[TermAxis]:
        """Those along which the keys stay the same, other than the heads that share them."""
        own = [axis for axis in axes_of(self.path[0]) if not self.sides(self.keys_arg, [axis])]
        is_learned = not self.product.args[1 - self.keys_arg].is_data
        features = [] if is_learned else along(self.product, 1 - self.keys_arg)
        return [axis for axis in own if head_count(self.sides(1 - self.keys_arg, [axis]), features) == 1]

    @property
    def masks(self) -> list[Mask]:
        queries = self.query_axes
        return masks_on(self.path, queries[0] if len(queries) == 1 else None, self.key)


def _adds_sink(term: Term) -> bool:
    return term.function == "join" and len(term.data) == 1 and any(arg.is_weight for arg in term.operands)


def scores_of(softmax: Term) -> Scores | None:
    """Past any scale, bias, mask or cap, and past a learned score that stands for no key (a sink)."""
    keys, paths, seen = along(softmax), [[softmax.args[0]]], set[Term]()
    while len(keys) == 1 and paths and len(seen) < 40:
        path = paths.pop()
        term = path[-1]
        if term.function == "product" and term.form.family != "conv":
            having = [arg for arg in (0, 1) if any(axis.back(arg) for axis in carried(keys, path))]
            if len(having) == 1 and term.args[having[0]].is_data and not term.args[1 - having[0]].is_constant:
                return Scores(path, keys[0], having[0])
        elif term not in seen and (is_move(term) or term.form.is_pointwise or _adds_sink(term)):
            seen.add(term)
            paths += ([*path, arg] for arg in reversed(term.data))
    return None


@recognises("softmax")
def attention_mask(softmax: Term) -> IdeaMatch | None:
    scores = scores_of(softmax)
    for mask in scores.masks if scores and sum_weighted_by(softmax) else ():
        if ops := ops_that_build(mask.term):
            return found("mask", "mask", (), mask.term, mask.kind, ops=ops)
    return None


@recognises("softmax")
def attention(softmax: Term) -> IdeaMatch | None:
    scores, summed = scores_of(softmax), sum_weighted_by(softmax)
    if not scores or not summed:
        return None
    (mixed, value), keys_arg = summed, scores.keys_arg
    queries, keys, _ = each = feeds(scores.product.args[1 - keys_arg], scores.product.args[keys_arg], value)
    if not queries.source.is_data and (is_summary(mixed) or not _has_learned_queries(scores, keys, *summed)):
        return None
    key_heads = max(scores.heads(keys_arg), _value_heads(mixed, value))
    heads, query_count = max(scores.heads(1 - keys_arg), key_heads), size(scores.query_axes)
    core = _core(softmax, scores, mixed, queries, keys)
    mask = min((mask.kind for mask in scores.masks), default="")  # "causal" before "masked"
    source = relation(queries, keys) if queries.source.is_data else "learned"
    name = words(
        "attention", "_".join(filter(None, ["name", "sparse" if core["selection"] else mask, source]))
    )
    if scope := _scope(scores):
        name = words("attention", scope, name=name)
    return found(
        "attention", "attention", [feed.source for feed in each if feed.source.is_data],
        framed(each, core, heads), "single" if heads == 1 else "grouped" if key_heads < heads else "",
        wraps=True, name=name, heads=heads, key_heads=key_heads, width=size(along(scores.product, keys_arg)),
        queries=words("attention", "queries", count=query_count), chosen=query_count, scored=scores.key.size,
        keys=size(carried([scores.key], scores.path)), limit=words("attention", "limit", mask),
    )  # fmt: skip


def _rearranged_product(softmax: Term) -> Term | None:
    """The product of data whose cells reach a softmax, though by writes that hide which go where."""
    terms = [softmax.args[0]]
    for term in islice(terms, _MAX_REARRANGED):
        if term.function == "product":
            return term if len(term.data) == 2 else None
        if term.function in ("move", "join", "assign", "updated", "select", "add") or is_scaling(term):
            terms += [arg for arg in term.data if arg not in terms]
    return None


@recognises("softmax")
def local_attention(softmax: Term) -> IdeaMatch | None:
    """Attention in which a query has fewer scores than there are positions, as in a sliding window."""
    summed = sum_weighted_by(softmax)
    scores = summed and _rearranged_product(softmax)
    if not summed or not scores:
        return None
    (mixed, value), features, count = summed, along(scores), size(along(softmax))
    queries, keys, _ = each = feeds(*scores.args, value)
    if not all(feed.projection for feed in each) or not all(own.is_features for own in features):
        return None
    # The two operands cannot be told apart, and need not be where they have one source.
    lengths = [own.size for own in axes_of(keys.path[-1]) if own.is_within_a_sample]
    if relation(queries, keys) != "self" or len(lengths) != 1 or count >= lengths[0]:
        return None
    heads = _value_heads(mixed, value)
    return found(
        "attention", "attention", [feed.source for feed in each],
        framed(each, {"scores": softmax.args[0], "weights": softmax, "values": mixed}, heads), "local",
        wraps=True, name=words("attention", "name_sparse_self"), heads=heads, width=size(features),
        keys=count, scored=count, length=lengths[0], limit="",
    )  # fmt: skip


def _core(softmax: Term, scores: Scores, mixed: Term, queries: Feed, keys: Feed) -> dict[str, Any]:
    """The parts between the projections, each by its last terms."""
    prepared = [term for feed in (queries, keys) for term in between(feed.path[-1], feed.path[0])]
    rotated = [term for term in prepared if term.idea and term.idea.kind == "rotary_embedding"]
    chosen = [term for term in queries.path if term.function == "gather" and _is_ranked(term)]
    core = {"positions": rotated, "selection": chosen}
    if mixed.op == scores.product.op:
        return core | {"fused": mixed}
    if chosen:  # their results go into a tensor that has a default for all other queries
        mixed = onward(mixed, lambda term: term.function in ("assign", "scatter"))
    return core | {"scores": softmax.args[0], "weights": softmax, "values": mixed}


def _has_learned_queries(scores: Scores, keys: Feed, mixed: Term, value: Term) -> bool:
    """Weights that score the values themselves pool them. Those after an activation score additively."""
    if size(own for own in axes_of(mixed) if not own.back(mixed.args.index(value))) < size(scores.query_axes):
        return False  # each "query" would have values of its own, as where softmax masks blend images
    has_all = all(scores.sides(1 - scores.keys_arg, [axis]) for axis in scores.query_axes)
    has_own_values = bool(keys.projection) and unmoved(value) not in keys.ancestry() | set(keys.path)
    return has_all and not is_activation(keys.path[-1]) and (has_own_values or size(scores.query_axes) > 1)


def _value_heads(mixed: Term, value: Term) -> int:
    arg = mixed.args.index(value)
    shared, features = (
        [read for own in axes_of(mixed) if bool(own.back(1 - arg)) == is_shared for read in own.back(arg)]
        for is_shared in (True, False)
    )
    return head_count(shared, features)


def _is_ranked(gather: Term) -> bool:
    return any(back(place)[-1].function == "topk" for place in gather.operands[1:])


def _scope(scores: Scores) -> str | None:
    """What the keys are, where they are not simply all positions."""
    keys = scores.sides(scores.keys_arg, [scores.key])
    if [key.kind for key in keys] == ["channel"]:
        return "across_channels"
    origins = [origin for key in keys for origin in key.origins()]
    if all(origin.term.is_weight for origin in origins):
        is_transposed = all(axis.is_given for axis in along(scores.product, scores.keys_arg))
        return "across_features" if is_transposed else None
    shared = scores.sides(scores.keys_arg, [axis for axis in axes_of(scores.path[0]) if axis != scores.key])
    for key, group in product(origins, (origin for axis in shared for origin in axis.origins())):
        if key.term.function == "input" and (key.term, key.place) == (group.term, group.place):
            if group.step == key.step * key.size:
                return "in_windows"
            if key.step == group.step * group.size:
                return "on_a_grid"
    return None
