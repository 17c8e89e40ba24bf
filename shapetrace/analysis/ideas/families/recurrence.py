"""A state that is carried along an axis: by a stock recurrent layer, or by a loop."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable

from shapetrace.analysis.ideas.axes import axis
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import one_slice, unmoved

_TRANSFORMING = ("multiply", "product", "recurrent")
_MIN_STEPS = 3


@recognises("recurrent")
def recurrent_layer(term: Term) -> IdeaMatch | None:
    op = term.bound
    arguments = op.arguments
    if "batch_first" not in arguments or op.entry is None or term.tensor != op.op.outputs[0]:
        return None
    x = term.graph.of(arguments["input"].id)
    steps = axis(x, 1 if arguments["batch_first"] else 0)
    name = words("recurrence", "name", op.entry.name)
    if arguments["bidirectional"]:
        name = words("recurrence", "both_ways", name=name)
    return found(
        "recurrence", "recurrence", x, term.results, "layer" if steps.size > 1 else "step", ops=[term.op],
        name=name, axis=steps.name, count=steps.size, width=term.results[1].shape[-1],
    )  # fmt: skip


def _site(term: Term) -> Hashable:
    return term.function, term.shape, term.graph.run.ops[term.op].span


def _rule(term: Term) -> Hashable:
    """Equal for the same op with the same options and parameters."""
    return (
        _site(term),
        term.form,
        *(arg for arg in map(unmoved, term.operands) if arg.function == "parameter"),
    )


@recognises("move")
def loop(term: Term) -> IdeaMatch | None:
    """The slices of a tensor are used one by one, and each meets what was made of all the earlier ones.

    Every turn must treat that by the same rule, which the levels of a wavelet transform or a pyramid do not.
    """
    source = term.args[0]
    steps, first = (one_slice(term) if len(source.users) >= _MIN_STEPS else None) or (None, 0)
    if not steps or not term.is_from_input or first not in (0, steps.size - 1):
        return None
    slices = [
        (user, at[1]) for user in source.users if user.users and (at := one_slice(user)) and at[0] == steps
    ]
    slices.sort(key=lambda each: each[0].users[0].number)
    turns = {at: turn for turn, at in enumerate(dict.fromkeys(at for _, at in slices))}
    if len(turns) < _MIN_STEPS or slices[0][0] is not term:
        return None
    body = _loop_body({user: turns[at] for user, at in slices})
    if not body:
        return None
    start, end = min(each.op for each in body), max(each.op for each in body)
    if start - term.op < (end - start) // len(turns):  # the slices are taken inside the loop
        start = term.op
    ops = {*range(start, end + 1), *(user.op for user, _ in slices)}
    return found(
        "recurrence",
        "recurrence",
        source,
        body[-1],
        "loop",
        ops=ops,
        wraps=True,
        axis=steps.name,
        count=len(turns),
    )


def _loop_body(slices: dict[Term, int]) -> list[Term]:
    """What is computed from slices, each given with its turn; nothing unless a state passes through all."""
    last = max(slices.values())
    starts = [term.users[0].number for term in slices]
    horizon = max(starts) + 4 * (max(starts) - min(starts)) // last + 8  # well past the last turn
    # For each term, the first and the last turn that it is made of.
    spans = {term: (turn, turn) for term, turn in slices.items()}
    waiting = sorted({user.number for term in slices for user in term.users})
    terms, body = next(iter(slices)).graph.terms, []
    carrying: dict[Hashable, set[int]] = defaultdict(set)
    sites = Counter[Hashable]()  # of the turn before the last, which tell where the last one ends
    previous = None
    while waiting and waiting[0] <= horizon:
        term = terms[heapq.heappop(waiting)]
        if term in spans or term is previous:
            continue
        previous = term
        known = [spans[arg] for arg in term.operands if arg in spans]
        low, high = min(known)[0], max([high for _, high in known])
        if high >= last - 1:
            if high == last and sites[_site(term)] <= 0:
                continue
            sites[_site(term)] += -1 if high == last else 1
        spans[term] = low, high
        body.append(term)
        if low == 0 and term.function in _TRANSFORMING:
            carrying[_rule(term)].add(high)
        for user in term.users:
            heapq.heappush(waiting, user.number)
    is_carried = any(len(turns) >= 2 and turns >= set(range(1, last)) for turns in carrying.values())
    return body if is_carried and (0, last) in spans.values() else []
