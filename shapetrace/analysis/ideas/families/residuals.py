"""Connections that carry a tensor past a stretch of the model: residuals, and skips."""

from collections.abc import Iterator

from shapetrace.analysis.ideas.axes import axes_of
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    any_of,
    back,
    between,
    either_way,
    is_activation,
    is_multiple,
    is_norm,
    is_regrouping,
    is_scaling,
    projection,
    unmoved,
)

_MIXING = frozenset({"product", "recurrent", "fft"})
_BRANCH_ROLES = ("attention", "feed_forward", "frequency", "mixing", "recurrence", "routing")
_MAX_SUMS = 8  # a tensor that is added in more places is a bias, and searching from each would be quadratic


def _is_plain(term: Term) -> bool:
    return is_regrouping(term) or is_multiple(term)


def _resamples(term: Term) -> bool:
    return term.form.family in ("pool", "interpolate")


def _shortcuts(skipped: Term) -> Iterator[tuple[list[Term], bool]]:
    """Paths back from one side of a sum to where the two sides may part, and whether each is projected."""
    plain = back(skipped, _is_plain)
    for end in range(len(plain)):
        yield plain[: end + 1], False
    if (idea := plain[-1].idea) and idea.kind == "residual":  # x + f(x) + g(x)
        yield [*plain, skipped.graph.of(idea.inputs[0])], False
    tidies = any_of(is_regrouping, is_scaling, is_norm, _resamples)
    path = back(skipped, tidies)
    if (layer := projection(path[-1])) and layer.is_pointwise:
        path += back(layer.input, tidies)
    for end in range(len(plain), len(path)):
        if any(term.function == "product" or _resamples(term) for term in path[:end]):
            yield path[: end + 1], True


def _branch(shortcut: list[Term], end: Term) -> list[Term]:
    start = shortcut[-1]
    if len(start.users) < 2 or sum(user.function == "add" for user in start.users[:64]) > _MAX_SUMS:
        return []
    if start.idea and start.idea.role == "decomposition" and start.tensor == start.idea.outputs[0]:
        return []  # successive layers' trends are summed, and each was taken out before the next layer
    if end.function == "subtract" and end.args[1] is start:
        return []  # `x + (y - x).detach()` is y
    is_masked = start.function in ("multiply", "select") and len(start.data) == 1
    if is_masked and between(start.data[0], end, avoiding=[start]):
        return []  # the other side brings what was masked out, as in a coupling layer
    branch = between(start, end, avoiding=shortcut[:-1])
    passed = [term.idea for term in shortcut[:-1] if term.idea and term.idea.kind == "residual"]
    # In `x + f(x) + g(f(x))`, the two branches are not side by side.
    is_chained = any(term.op in idea.ops for idea in passed for term in branch if term.function in _MIXING)
    return [] if is_chained else branch


def _is_block(branch: list[Term], is_projected: bool) -> bool:
    """Two projections that are summed are no residual, and nor are two layers' predictions."""
    mixing = sum(term.function in _MIXING or _resamples(term) for term in branch)
    if not mixing or not any(arg.is_weight for term in branch for arg in term.operands):
        return False
    holds_residual = any(term.idea and term.idea.kind == "residual" for term in branch)
    return not is_projected or (mixing > 1 and any(map(is_activation, branch)) and not holds_residual)


def _outermost(term: Term, within: Idea | None) -> Idea | None:
    idea = term.holder
    while idea and idea.parent is not within:
        idea = idea.parent
    return idea


def _changes_resolution(branch: list[Term]) -> bool:
    """Whether it goes down, and then comes up again."""
    kinds = [term.idea.kind for term in branch if term.idea and term.idea.kind.endswith("sampling")]
    return kinds[:1] == ["downsampling"] and kinds[-1].endswith("upsampling")


@recognises("add", nested=True)
def residual(term: Term) -> IdeaMatch | None:
    """A tensor plus something that layers made of it."""
    if len(term.data) != 2 or any(side.shape != term.shape for side in term.args):
        return None
    if term.holder and term.holder.role not in ("recurrence", "routing"):
        return None
    ways = [(*way, other) for skipped, other in either_way(term) for way in _shortcuts(skipped)]
    for shortcut, is_projected, other in sorted(ways, key=lambda way: way[1]):
        if _is_block(branch := _branch(shortcut, other), is_projected):
            return _connection(term, shortcut, branch, is_projected)
    return None


def _connection(
    total: Term, shortcut: list[Term], branch: list[Term], is_projected: bool
) -> IdeaMatch | None:
    if _changes_resolution(branch):
        return found("skip", "residual", total.args, total, "added", ops=[total.op])
    mixing = [term for term in branch if term.function in _MIXING]
    main, *others = {_outermost(term, total.holder) for term in mixing} or {None}
    if is_projected or not all(map(_is_plain, shortcut[:-1])):
        variant = "projected" if is_projected else "parallel"
    elif main and not others and main.role in _BRANCH_ROLES:
        variant = "around"
    else:
        variant = "convolutions" if mixing and all(term.form.family == "conv" for term in mixing) else ""
    # With `alpha`, one side's last product lies inside the sum's own op.
    other, skipped = (side.data[0] if side.op == total.op else side for side in (branch[-1], shortcut[0]))
    parts = {"branch": other, "shortcut": skipped, "sum": total}
    name = main and main.label
    return found(
        "residual", "residual", shortcut[-1], parts, variant, wraps=True, main=name, count=len(mixing)
    )


@recognises("join")
def skip(term: Term) -> IdeaMatch | None:
    """Features joined with those that later layers made of them, as in a U-Net or a DenseNet."""
    parts = sorted(term.data, key=lambda part: unmoved(part).number)
    if term.form.family != "cat" or len(parts) < 2:
        return None
    earlier, later = unmoved(parts[-2]), parts[-1]  # a U-Net may crop the earlier
    joined = [own for own in axes_of(later) if own.size != term.shape[own.place]]
    if len(joined) != 1 or not joined[0].is_features or len(earlier.users) < 2:
        return None
    branch = between(earlier, later)
    if not any(map(projection, branch)):
        return None
    old, new = term.shape[joined[0].place] - joined[0].size, joined[0].size
    variant = "resolution" if _changes_resolution(branch) else ""
    return found("skip", "residual", parts, term, variant, ops=[term.op], old=old, new=new)
