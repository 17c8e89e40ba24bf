"""Connections that carry a tensor past a stretch of the model: residuals, and skips."""

from collections.abc import Iterator

from shapetrace.analysis.ideas.axes import axes_of
from shapetrace.analysis.ideas.finding import Finding, found, recognises
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    any_of,
    back,
    between,
    either_way,
    is_activation,
    is_norm,
    is_regrouping,
    is_scaling,
    projection,
)

_MIXING = frozenset({"product", "recurrent", "fft"})
_MAX_SUMS = 8  # a tensor that is added in more places is a bias, and searching from each would be quadratic


def _is_plain(term: Term) -> bool:
    return is_regrouping(term) or (term.function == "multiply" and len(term.operands) == 1)


def _resamples(term: Term) -> bool:
    return term.function in ("mean", "max", "interpolate") and term.form.family in ("pool", "interpolate")


def _starts(skipped: Term) -> Iterator[tuple[list[Term], bool]]:
    """Ways back from one side of a sum to where the two sides may part, and whether each is projected."""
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
        yield path[: end + 1], True


def _branch(start: Term, end: Term, shortcut: list[Term]) -> list[Term]:
    if (
        len(start.users) < 2
        or sum(user.function == "add" for user in start.users[: 4 * _MAX_SUMS]) > _MAX_SUMS
    ):
        return []
    return between(start, end, avoiding=shortcut[:-1])


def _main(branch: list[Term]) -> Idea | None:
    """The one idea that holds all of a branch's mixing."""
    holders = set()
    for term in branch:
        if term.function in _MIXING:
            idea = term.holder
            while idea and idea.parent:
                idea = idea.parent
            holders.add(idea)
    return holders.pop() if len(holders) == 1 else None


@recognises("add")
def residual(term: Term) -> Finding | None:
    """A tensor plus something that layers made of it."""
    if len(term.data) != 2 or term.holder or any(side.shape != term.shape for side in term.args):
        return None
    for is_projected in (False, True):
        for skipped, other in either_way(term):
            for shortcut, projects in _starts(skipped):
                branch = _branch(shortcut[-1], other, shortcut) if projects == is_projected else []
                mixing = [each for each in branch if each.function in _MIXING or _resamples(each)]
                if mixing and (not is_projected or any(map(is_activation, branch))):
                    return _connection(term, shortcut, other, branch, is_projected)
    return None


def _connection(
    total: Term, shortcut: list[Term], other: Term, branch: list[Term], is_projected: bool
) -> Finding | None:
    start, skipped = shortcut[-1], shortcut[0]
    if _changes_resolution(branch):
        return found("skip", "residual", [skipped, other], total, "added", ops=[total.op])
    main = _main(branch)
    convolutions = sum(term.function == "product" and term.form.family == "conv" for term in branch)
    is_convolutional = convolutions == sum(term.function in _MIXING for term in branch) > 0
    variant = "around" if main else "convolutions" if is_convolutional else ""
    return found(
        "residual", "residual", start, {"branch": other, "shortcut": skipped, "sum": total},
        "projected" if is_projected else variant, wraps=True, main=main and main.label, count=convolutions,
    )  # fmt: skip


def _changes_resolution(branch: list[Term]) -> bool:
    return {"downsampling", "upsampling"} <= {
        term.holder.kind for term in branch if term.holder and not term.holder.parent
    }


@recognises("join")
def skip(term: Term) -> Finding | None:
    """Features joined with those that later layers made of them, as in a U-Net or a DenseNet."""
    parts = sorted(term.data, key=lambda part: part.number)
    if term.form.family != "cat" or len(parts) < 2 or term.holder:
        return None
    joined = [axis for axis in axes_of(term) if parts[-1].shape[axis.place : axis.place + 1] != (axis.size,)]
    earlier = back(parts[-2], lambda term: term.function == "move")[-1]  # a U-Net may crop it
    if (
        len(joined) != 1
        or len(earlier.users) < 2
        or not all(axis.is_features for axis in joined[0].back(term.args.index(parts[-1])))
    ):
        return None
    branch = between(earlier, parts[-1])
    if not any(projection(each) for each in branch):
        return None
    return found(
        "skip", "residual", parts, term, "resolution" if _changes_resolution(branch) else "", ops=[term.op],
        new=parts[-1].shape[joined[0].place], old=joined[0].size - parts[-1].shape[joined[0].place],
    )  # fmt: skip
