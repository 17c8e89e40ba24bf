"""A state that is carried along an axis: by a stock recurrent layer, or by a loop."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable

from shapetrace.analysis.ideas.axes import axis
from shapetrace.analysis.ideas.finding import Finding, found, recognises, words
from shapetrace.analysis.ideas.terms import Term

_TRANSFORMING = ("multiply", "product", "recurrent")
_MIN_STEPS = 3


@recognises("recurrent")
def recurrent_layer(term: Term) -> Finding | None:
    op = term.bound
    arguments = op.arguments
    if term.holder or "batch_first" not in arguments or op.entry is None or term.tensor != op.op.outputs[0]:
        return None
    x = term.graph.of(arguments["input"].id)
    steps = axis(x, 1 if arguments["batch_first"] else 0)
    name = words("recurrence", "name", op.entry.name)
    if arguments["bidirectional"]:
        name = words("recurrence", "both_ways", name=name)
    results = term.results
    return found(
        "recurrence",
        "recurrence",
        x,
        results,
        "layer" if steps.size > 1 else "step",
        ops=[term.op],
        name=name,
        axis=steps.name,
        count=steps.size,
        width=results[1].shape[-1],
    )


def _position(term: Term) -> tuple[int, int] | None:
    """The axis and the position, if the term is one slice of its argument."""
    if term.function != "move" or term.form.family not in ("index", "split"):
        return None
    source = term.args[0]
    cut = [
        (place, at)
        for place, at in enumerate(term.form.starts)
        if source.shape[place] >= _MIN_STEPS
        and term.count * source.shape[place] == source.count
        and not any(read.place == place for n in range(len(term.shape)) for read in axis(term, n).back(0))
    ]
    return cut[0] if len(cut) == 1 else None


def _site(term: Term) -> Hashable:
    return term.function, term.shape, term.graph.run.ops[term.op].span


@recognises("move")
def loop(term: Term) -> Finding | None:
    """The slices of a tensor are used one by one, and each meets what was made of all the earlier ones."""
    source = term.args[0]
    if len(source.users) < _MIN_STEPS or term.holder or not term.is_data or not (first := _position(term)):
        return None
    place = first[0]
    if first[1] not in (0, source.shape[place] - 1):
        return None
    slices = [
        (user, at[1]) for user in source.users if user.users and (at := _position(user)) and at[0] == place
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
    steps = axis(source, place)
    return found(
        "recurrence", "recurrence", source, body[-1], ops=ops, wraps=True, axis=steps.name, count=len(turns)
    )


def _loop_body(slices: dict[Term, int]) -> list[Term]:
    """What is computed from slices, each given with its turn; nothing unless a state passes through all."""
    last = max(slices.values())
    starts = [term.users[0].number for term in slices]
    horizon = max(starts) + 4 * (max(starts) - min(starts)) // last + 8
    spans = {
        term: (turn, turn) for term, turn in slices.items()
    }  # the first and last turn that it is made of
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
        low, high = min(known)[0], max(high for _, high in known)
        if high == last and sites[_site(term)] <= 0:
            continue
        sites[_site(term)] += (high == last - 1) - (high == last)
        spans[term] = low, high
        body.append(term)
        if low == 0 and term.function in _TRANSFORMING:
            carrying[_site(term)].add(high)
        for user in term.users:
            heapq.heappush(waiting, user.number)
    is_carried = any(len(turns) >= 2 and turns >= set(range(1, last)) for turns in carrying.values())
    return body if is_carried else []
