"""The projections around a mixer such as attention, and the heads that their features are split into."""

from collections.abc import Iterable
from itertools import takewhile
from typing import Any, NamedTuple

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, carried, size
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises_layers
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    Projection,
    any_of,
    back,
    entrance,
    is_move,
    is_norm,
    is_regrouping,
    is_scaling,
    onward,
    projection,
    ungrouped,
)

_MOST_STEPS_APART = 100


class Feed(NamedTuple):
    """The way by which queries, keys or values reach a mixer."""

    path: list[Term]  # from the mixer's operand back
    projection: Projection | None

    @property
    def source(self) -> Term:
        return entrance(self.projection.input) if self.projection else self.path[0]

    @property
    def split(self) -> Term:
        """After the projection and the moves that follow it."""
        if self.projection is None:
            return self.path[0]
        after = [term for term in self.path[::-1] if term.number > self.projection.output.number]
        return [self.projection.output, *takewhile(any_of(is_move, is_norm), after)][-1]

    def ancestry(self) -> set[Term]:
        """The nearest terms that it was made from."""
        chain = back(self.source, lambda term: True, limit=16)
        return {*chain, *chain[-1].data}


def _prepares(term: Term) -> bool:
    is_rotated = bool(term.idea and term.idea.kind == "rotary_embedding")
    return term.function in ("move", "gather") or is_scaling(term) or is_norm(term) or is_rotated


def _feed(operand: Term) -> Feed:
    path = back(operand, _prepares)
    if path[-1].function == "join" and path[-1].data:  # a cache, with the new keys or values last
        path += back(path[-1].data[-1], _prepares)
    layer = projection(path[-1])
    return Feed(path, layer if layer and not layer.product.holder else None)


def feeds(*operands: Term) -> list[Feed]:
    """A layer whose whole result serves as queries, keys and values alike is none of their projections."""
    each = [_feed(operand) for operand in operands]
    ends = {feed.path[-1] for feed in each}
    if len(ends) == 1 and ends.pop().count == operands[-1].count:
        return [Feed(feed.path, None) for feed in each]
    return each


def _are_made_from_one(*terms: Term) -> bool:
    """Whether they come from one term and nothing else, in a few steps and through no earlier attention."""
    frontier = set(terms)
    for _ in range(_MOST_STEPS_APART):
        frontier.remove(latest := max(frontier, key=lambda term: term.number))
        if not frontier:
            return True
        if not latest.data or latest.function == "softmax":
            return False
        frontier.update(latest.data)
    return False


def relation(queries: Feed, keys: Feed) -> str:
    """`self`, `cross`, or nothing where keys and queries are different views of one tensor."""
    if ungrouped(queries.source) is ungrouped(keys.source):
        return "self"
    positions = [
        {origin for axis in axes_of(feed.source) for origin in axis.origins() if origin.is_given}
        for feed in (queries, keys)
    ]
    if queries.ancestry().isdisjoint(keys.ancestry()):
        have_own_inputs = all(positions) and positions[0].isdisjoint(positions[1])
        is_projected = queries.projection and keys.projection
        is_cross = have_own_inputs or (is_projected and not _are_made_from_one(queries.source, keys.source))
        return "cross" if is_cross else ""
    is_alike = len(axes_of(queries.source)) == len(axes_of(keys.source))
    return "self" if is_alike and positions[0] == positions[1] else ""


def framed(each: list[Feed], core: dict[str, Any], heads: int) -> dict[str, Any]:
    """The parts of a mixer, with its projections before them and the merging of its heads after them."""
    if not all(feed.projection for feed in each if feed.source.is_data):
        # The projections that there are fall into the first part, which must then be no mere rotation.
        return {name: last for name, last in core.items() if name != "positions"}
    made = "keys_and_values" if not each[0].source.is_data else "heads" if heads > 1 else "projections"
    first = {f"attention.{made}": [feed.split for feed in each]}
    mixed = [*core.values()][-1]
    moved = onward(mixed, is_move)
    path = back(moved, lambda term: term is not mixed)

    def is_merged(axis: TermAxis) -> bool:
        """A reshape that lacks a transpose before it mixes positions in."""
        return axis.is_features and all(part.is_whole or part.is_features for part in carried([axis], path))

    layer = projection(moved.users[0]) if len(moved.users) == 1 else None
    if layer and layer.is_pointwise and layer.summed and all(map(is_merged, layer.summed)):
        last = "attention.merge" if heads > 1 else "attention.output"
        return first | core | {last: onward(layer.output, is_regrouping)}
    is_joined = heads > 1 and any(is_merged(axis) and len(axis.origins()) > 1 for axis in axes_of(moved))
    return first | core | ({"attention.join": moved} if is_joined else {})


def head_count(axes: Iterable[TermAxis], features: Iterable[TermAxis]) -> int:
    """How many positions on some axes were cut from the same features as a head's own."""

    def home(origin: TermAxis) -> tuple[Term, int | None]:
        return origin.term, None if origin.term.is_weight else origin.place

    homes = {home(origin) for axis in features for origin in axis.origins()}
    return size(origin for axis in axes for origin in axis.origins() if home(origin) in homes)


def _split(layer: Projection) -> tuple[Term, int] | None:
    """The result of a layer with its features cut into heads, and their number."""
    split = onward(output := layer.output, is_regrouping)
    heads = [] if split is output else [axis for axis in axes_of(split) if axis.kind == "head"]
    is_cut = heads and len(layer.made) == 1 and 1 < head_count(heads, layer.made) < layer.made[0].size
    return (split, heads[0].size) if is_cut else None


@recognises_layers
def split_heads(layer: Projection) -> IdeaMatch | None:
    """Around a mixer that is not known. Only the name of the axis tells heads from any other split."""
    if not (first := _split(layer)):
        return None
    siblings = [each for user in layer.input.users if not user.holder and (each := projection(user))]
    splits = [split[0] for split in map(_split, siblings) if split]
    return found("split_heads", "attention", layer.input, splits, count=len(splits), heads=first[1])


@recognises_layers
def merge_heads(layer: Projection) -> IdeaMatch | None:
    if len(layer.summed) != 1 or not all(origin.term.is_weight for origin in layer.summed[0].origins()):
        return None
    path = back(layer.input, lambda term: is_regrouping(term) and not term.holder)
    heads = [axis.size for axis in carried(layer.summed, path) if axis.kind == "head"]
    if not heads or len(path) < 2:
        return None
    return found("merge_heads", "attention", path[-1], layer.output, heads=heads[0], width=size(layer.made))
