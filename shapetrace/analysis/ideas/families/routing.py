"""Choosing the best few: top-k, and routing to experts."""

from itertools import islice
from typing import Any

from shapetrace.analysis.ideas.axes import along
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    back,
    between,
    entrance,
    is_scaling,
    onward,
    uses,
)

_HANDLING = (
    "move", "gather", "scatter", "assign", "join", "updated", "select", "softmax", "sigmoid", "sum", "divide",
)  # fmt: skip


def _picked(top: Term) -> list[Term]:
    """The scores that are taken at the chosen places. They may differ from those that were ranked."""
    ends = (path[0] for path in uses(top.results[1]))
    return [end for end in ends if end.function == "gather" and end.args[0].shape == top.args[0].shape]


def _weighted(chosen: list[Term]) -> list[Term]:
    """The products of data with the chosen scores, wherever those were put or however they were rescaled."""

    def handles(term: Term) -> bool:
        return term.function in _HANDLING or is_scaling(term)

    ends = (path[0] for start in chosen for path in uses(start, handles, limit=2000))
    return [term for term in ends if term.function in ("multiply", "product") and len(term.data) == 2]


def _router_inputs(scores: Term) -> list[Term]:
    """What the layers that made the scores were given and others use too, nearest first."""
    chain = back(scores, lambda term: True, limit=24)
    for term in islice(chain, len(chain) - 1, 32):  # the router may see more than the experts do
        chain += term.data if term.function in ("add", "move") else ()
    first = next((place for place, term in enumerate(chain) if _has_weights(term)), len(chain))
    return [term for term in chain[first + 1 :] if len(term.users) > 1]


def _has_weights(term: Term) -> bool:
    return term.function == "product" and any(arg.is_weight for arg in term.operands)


def _total(weighted: list[Term]) -> Term:
    """Where the weighted results have been summed, or put back in the order of their rows."""
    first = min(term.number for term in weighted)

    def collects(term: Term) -> bool:
        is_running_sum = term.function == "add" and all(arg.number >= first for arg in term.data)
        return term.function in ("move", "scatter", "assign", "sum") or (is_running_sum and len(weighted) > 1)

    return onward(max(weighted, key=lambda term: term.number), collects)


def _kept(top: Term, place: int) -> int:
    """How many of the best are used. Noisy gating takes one more than that, and drops it."""
    users = [user for result in top.results for user in result.users]
    is_cut = all(user.form.family == "index" and len(user.shape) == len(top.shape) for user in users)
    return max(user.shape[place] for user in users) if is_cut else top.shape[place]


@recognises("topk")
def routing(term: Term) -> IdeaMatch | None:
    """A layer scores some branches for each row, and the best few scores weight those branches' results."""
    over, results = along(term), term.results
    if len(over) != 1 or not over[0].is_features or term is not results[0]:
        return None
    picked = _picked(term)
    scores, weighted = (picked or [term])[0].args[0], _weighted([term, *picked])
    for source in _router_inputs(scores) if weighted else ():
        experts = {
            arg: product
            for product in weighted
            for arg in product.data
            if any(map(_has_weights, between(source, arg, avoiding=(*results, scores))))
        }
        if experts:
            total = _total([*experts.values()])
            parts: dict[str, Any] = {"router": results, "experts": [*experts], "combine": total}
            count, size = _kept(term, over[0].place), over[0].size
            return found("routing", "routing", entrance(source), parts, wraps=True, count=count, experts=size)
    return None


@recognises("topk")
def top_k(term: Term) -> IdeaMatch | None:
    over = along(term)
    if len(over) != 1 or not term.is_data:
        return None
    count, is_largest = term.shape[over[0].place], term.bound.arguments["largest"]
    variant = "smallest" if not is_largest else "best" if count == 1 else ""
    return found(
        "top_k", "routing", term.args[0], term.results, variant, count=count, total=over[0].size,
        axis=over[0].name,
    )  # fmt: skip
