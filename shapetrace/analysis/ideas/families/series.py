"""Smoothing a series, and taking its trend out."""

from functools import partial
from heapq import heappop, heappush
from math import isclose, nan, prod
from typing import Any

from shapetrace.analysis.ideas.axes import TermAxis, Window, along, axis, windows
from shapetrace.analysis.ideas.families.patches import cuts
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises
from shapetrace.analysis.ideas.idea import Idea
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import known_cells
from shapetrace.analysis.ideas.walks import (
    either_way,
    entrance,
    is_regrouping,
    is_shift,
    onward,
    ungrouped,
    unpadded,
)

_SPLITTING = ("moving_average", "decomposition")
_MAX_BRANCH = 300  # terms
_MAX_BLENDED = 20  # averages in one trend, and terms between it and each


def _averaged(term: Term) -> list[Window]:
    """The windows of which a term is the mean: by a pool, by `unfold`, or by a flat kernel."""
    match term.form.family, term:
        case "reduce", Term("mean", (Term("move", (x,)) as unfolded,)) if unfolded.form.family == "unfold":
            inside = [read for own in along(term) for read in own.back(0)]
            slides = (cut for cut in cuts([unfolded, x]) if [cut.inside] == inside)
            return [Window(axis(x, at.place), taps.size, at.step, at) for at, taps in slides]
        case "pool", (Term("mean") as total) | Term("divide", (Term("sum") as total, _)):
            return windows(total) if total.args[0].op != term.op else []  # not `lp_pool`
        case "conv", Term("product", (Term(is_constant=True, shape=(_, 1, *taps)) as kernel, _)):
            values = known_cells(kernel)
            return (
                windows(term, 1) if values is not None and abs(values * prod(taps) - 1).max() < 1e-4 else []
            )
    return []


@recognises("mean", "divide", "product")
def moving_average(term: Term) -> IdeaMatch | None:
    """The mean of a window that slides along one axis, a step at a time."""
    match _averaged(term):
        case [window] if window.stride == 1 and term.is_data:
            source = entrance(unpadded(entrance(window.axis.term)))
            steps = next((own for own in window.axis.lineage() if own.term is source), window.axis)
            result = onward(term, is_regrouping)
            return found(
                "moving_average", "decomposition", source, result, axis=steps.name, window=window.size
            )
    return None


@recognises("divide")
def running_average(term: Term) -> IdeaMatch | None:
    """`cumsum(x * w) / cumsum(w)`, as an exponential moving average is written without a loop."""
    match term.args:
        case Term("cumulative", (Term("multiply", data=[x]) as weighted,)) as sums, Term() as divisor:
            constants = [known_cells(arg) for arg in (*weighted.operands, divisor) if arg.is_constant]
            if len(constants) == 2 and sums.bound.op.name.startswith("cumsum"):
                steps = next((own for own in along(sums) if _sum_to(constants[0], constants[1], own)), None)
                if steps:
                    return found("moving_average", "decomposition", x, term, "running", axis=steps.name)
    return None


def _sum_to(weights: Any, totals: Any, steps: TermAxis) -> bool:
    """Whether the totals are the running sums of weights, none of which is negative."""
    place = steps.place - len(steps.term.shape)
    if weights is None or totals is None or weights.ndim < -place or weights.shape[place] != steps.size:
        return False
    return bool((weights >= 0).all() and (abs(weights.cumsum(place) - totals) <= 1e-4 * abs(totals)).all())


def _blend(term: Any, averages: list[Idea], depth: int = 0) -> float:
    """The sum of the weights with which a term adds up moving averages, which go into `averages`.

    It is NaN if the term holds anything else.
    """
    if not isinstance(term, Term) or depth > _MAX_BLENDED or len(averages) > _MAX_BLENDED:
        return 0 if term == 0 else nan
    if term.idea and term.idea.kind == "moving_average":
        averages.append(term.idea)
        return 1
    weight = partial(_blend, averages=averages, depth=depth + 1)
    match term:
        case Term("move", (x,)) if not is_shift(term):
            return weight(x)
        case Term("mean", (x,)) if all(axis.origins()[0].term.function == "join" for axis in along(term)):
            return weight(x)
        case Term("join", parts):
            weights = set(map(weight, parts))
            return weights.pop() if len(weights) == 1 else nan
        case Term("add", parts):
            return sum(map(weight, parts))
        case Term("divide", (x, int() | float() as count)) if count:
            return weight(x) / count
        case Term("multiply", (x, int() | float() as share)) | Term(
            "multiply", (int() | float() as share, x)
        ):
            return weight(x) * share
        case Term("product"):
            blended = [x for x, shares in either_way(term) if ungrouped(shares).function == "softmax"]
            return weight(blended[0]) if blended else nan
    return nan


@recognises("subtract")
def decomposition(term: Term) -> IdeaMatch | None:
    """A series less its own moving average."""
    if len(term.data) != 2:
        return None
    x, trend = term.args
    averages: list[Idea] = []
    if not isclose(_blend(trend, averages), 1, rel_tol=0.01):
        return None
    if any(ungrouped(x.graph.of(idea.inputs[0])) is not ungrouped(x) for idea in averages):
        return None
    parts, variant = {"trend": trend, "remainder": term}, "several" if len(averages) > 1 else ""
    return found(
        "decomposition", "decomposition", x, parts, variant, outputs=(trend, term), wraps=True,
        average=averages[0].title, count=len(averages),
    )  # fmt: skip


@recognises("subtract", nested=True)
def recombination(remainder: Term) -> IdeaMatch | None:
    """The sum in which a trend and its remainder first meet again, after layers have worked on either."""
    split = remainder.idea
    if not split or split.kind != "decomposition":
        return None
    sides = _descendants(remainder.graph.of(split.outputs[0])), _descendants(remainder)
    total = min(sides[0] & sides[1], key=lambda term: term.number, default=None)
    if not total or total.function != "add" or total.holder or len(total.data) != 2 or not total.is_learned:
        return None
    if not all(len(side.intersection(total.data)) == 1 for side in sides):
        return None
    trend_first = sorted(total.data, key=lambda term: term not in sides[0])
    return found("recombination", "decomposition", trend_first, total, ops=[total.op])


def _descendants(start: Term) -> set[Term]:
    """The nearest terms that are made from it, short of any further decomposition."""
    waiting, seen = [(start.number, start)], {start}
    while waiting and len(seen) < _MAX_BRANCH:
        for user in heappop(waiting)[1].users:
            if user not in seen and not (user.holder and user.holder.kind in _SPLITTING):
                seen.add(user)
                heappush(waiting, (user.number, user))
    return seen
