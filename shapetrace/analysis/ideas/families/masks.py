"""What hides keys from queries on the way from attention's scores to their softmax."""

from itertools import pairwise
from typing import Literal, NamedTuple

from shapetrace.analysis.ideas.axes import TermAxis, carried
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import cells
from shapetrace.analysis.ideas.walks import is_shift

_HIDES = -1e4  # a score this low gets a weight of exactly 0
_DAMPS = -100  # and one this low, as Swin writes it, next to none


class Mask(NamedTuple):
    """A term that decides which scores count."""

    term: Term
    kind: Literal["causal", "masked"]


def masks_on(path: list[Term], query: TermAxis | None, key: TermAxis) -> list[Mask]:
    """Those on a path from the argument of a softmax back to the scores. The axes are its first term's."""
    masks = []
    for end, (term, scores) in enumerate(pairwise(path), 1):
        if _may_uncover(term, scores):
            break
        match term:
            case Term("select", (Term(), first, second)) if _is_low(first if second is scores else second):
                arg, use = 0, "hides" if second is scores else "keeps"
            case Term("add", (Term(), Term())):
                arg, use = int(term.args[0] is scores), "added"
            case Term("subtract", (first, Term(is_data=False))) if first is scores:
                arg, use = 1, "subtracted"
            case _:
                continue
        rows, columns = (
            [read for axis in carried(filter(None, [own]), path[:end]) for read in axis.back(arg)]
            for own in (query, key)
        )
        is_grid = len(rows) == len(columns) == 1 and rows[0].is_whole and columns[0].is_whole
        mask, grid = term.args[arg], (rows[0].place, columns[0].place) if is_grid else None
        # Each layer has its own term for `is_causal`, but they share a form, which alone decides the cells.
        question = mask.form if mask.function == "positions" else mask, use, grid
        if question not in term.graph.memo:
            term.graph.memo[question] = _kind(mask, use, grid)
        if kind := term.graph.memo[question]:
            masks.append(Mask(mask, kind))
    return masks


def _may_uncover(term: Term, scores: Term) -> bool:
    """Whether a step may bring back the scores that a mask before it has hidden, as a cap by `tanh` does."""
    others = [arg for arg in term.args if arg is not scores]
    match term.function:
        case "multiply" | "divide":
            return any(not isinstance(factor, Term) and factor <= 0 for factor in others)
        case "maximum":
            return not all(map(_is_low, others))
        case "subtract":
            return term.args[0] is not scores
    return is_shift(term) or term.function not in ("move", "join", "add", "select", "minimum")


def _is_low(value: Term | float) -> bool:
    if not isinstance(value, Term):
        return value <= _DAMPS
    found = None if value.is_data else cells(value)
    return bool(found and found.known.all() and (found.values <= _DAMPS).all())


def _kind(mask: Term, use: str, grid: tuple[int, int] | None) -> str | None:
    """`grid` has the mask's axes for the queries and the keys."""
    import numpy as np

    is_choice, found = use in ("hides", "keeps"), cells(mask)
    if found is None:
        return "masked" if is_choice else None
    if is_choice:
        added = np.where((found.values != 0) == (use == "hides"), -np.inf, 0)
    else:
        added = found.values if use == "added" else -found.values
    if grid:
        hidden = np.moveaxis(found.known & (added <= _HIDES), grid, (-2, -1))
        queries, keys = (mask.shape[place] for place in grid)
        # With more keys than queries, as from a cache, the queries are the last positions.
        ahead = np.arange(keys) - np.arange(queries)[:, None] - (keys - queries)
        if keys >= queries and (hidden | (ahead <= 0)).all() and not (hidden | (ahead >= 0)).all():
            return "causal"
    return "masked" if is_choice or (found.known & (added <= _DAMPS)).any() else None


def ops_that_build(mask: Term) -> set[int]:
    """Those that no other idea holds."""
    graph, tensors = mask.graph, [mask.tensor] if mask.graph.of(mask.tensor) is mask else []
    ops = set[int]()
    for tensor in tensors:
        term, record = graph.of(tensor), graph.run.tensors[tensor]
        is_taken = record.op in ops or record.op in graph.innermost
        if not (term.is_data or term.is_learned or record.op is None or is_taken):
            ops.add(record.op)
            tensors += graph.sources_of(record)
    return ops
