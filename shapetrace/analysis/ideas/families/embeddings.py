"""Embeddings of tokens and of positions."""

from typing import Any

from shapetrace.analysis.ideas.axes import TermAxis, axes_of, axis, size
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, recognises_layers
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.values import known_cells
from shapetrace.analysis.ideas.walks import (
    Projection,
    ancestors,
    between,
    either_way,
    is_multiple,
    onward,
    ungrouped,
    unmoved,
    uses,
)

_COPYING = ("move", "join", "assign", "select")


def _lookup(term: Term) -> tuple[Term, Term] | None:
    """The table and the ids, if the term takes whole rows of a table of weights."""
    match term:
        case Term("gather", (Term(is_data=False, shape=(_, width)) as table, Term() as ids)):
            is_table = table.is_weight or term.form.family == "embedding"
            return (table, ids) if is_table and term.shape == (*ids.shape, width) else None
    return None


def _is_vocabulary(table: Term) -> bool:
    """Whether it is the longest of the tables that given sequences of ids select from."""
    graph = table.graph
    if "vocabulary" not in graph.memo:
        given = [each for each in map(_lookup, graph.by_function["gather"]) if each and _are_given(each[1])]
        tables = [
            rows for rows, ids in given if _may_be_tokens(rows, ids) and not (given[1:] and _counts_up(ids))
        ]
        graph.memo["vocabulary"] = max(tables, key=lambda rows: rows.shape[0], default=None)
    return table is graph.memo["vocabulary"]


def _may_be_tokens(table: Term, ids: Term) -> bool:
    """Not if the names of the axes say nothing of the kind, as for the fields of a recommender."""
    return (
        not any(ids.record.axes[-1:]) or axis(ids, -1).kind == "token" or axis(table, 0).kind == "vocabulary"
    )


def _are_given(ids: Term) -> bool:
    """Whether they are an input's own, perhaps shifted or padded, and not counted or computed from it."""
    is_copied = all(
        term.function in _COPYING or not term.is_from_input or term.record.dtype == "bool"
        for term in ancestors(ids)
    )
    return len(ids.shape) >= 2 and ids.is_from_input and not ids.is_data and is_copied


@recognises("gather")
def token_embedding(term: Term) -> IdeaMatch | None:
    if not (lookup := _lookup(term)) or not lookup[1].is_from_input:
        return None
    table, ids = lookup
    if ids.is_embedded and term.form.family != "embedding":
        return None  # rows that the model itself chose, such as the biases of experts
    result = onward(term, is_multiple)
    kind = "token_embedding" if _is_vocabulary(table) else "embedding"
    return found(kind, "embedding", ids, result, rows=table.shape[0], width=table.shape[1])


@recognises_layers
def tied_output(layer: Projection) -> IdeaMatch | None:
    """A projection whose weights are the table of the token embedding."""
    first_use = ungrouped(layer.weight).users[0]
    if not first_use.holder or first_use.holder.kind != "token_embedding":
        return None
    rows, width = first_use.args[0].shape
    if size(layer.made) != rows:
        return None
    return found("tied_output", "embedding", layer.input, layer.output, rows=rows, width=width)


@recognises("sin")
def sinusoids(sine: Term) -> IdeaMatch | None:
    """The sine and the cosine of some numbers, each times a row of frequencies."""
    cosine = next((user for user in sine.args[0].users if user.function == "cos"), None)
    angles = unmoved(sine.args[0])
    angles = unmoved(angles.args[0]) if angles.function == "join" else angles  # rotary tables hold each twice
    if not cosine or angles.function not in ("multiply", "divide", "product") or len(angles.operands) != 2:
        return None
    numbers, frequencies = sorted(
        angles.operands, key=lambda arg: (not arg.is_from_input, arg.shape[-1:] == angles.shape[-1:])
    )
    if frequencies.is_from_input or max(numbers.count, frequencies.count) == angles.count:
        return None
    ends = [onward(end, is_multiple) for end in (sine, cosine)]
    if ends[0].users == ends[1].users and [user.function for user in ends[0].users] == ["join"]:
        ends = ends[0].users
    inside = {term for end in ends for term in between(angles, end)}
    ops = {term.op for term in (*inside, angles, *ancestors(frequencies, private=True))}
    count = size(axes_of(unmoved(frequencies)))
    return found("sinusoids", "embedding", [numbers] if numbers.is_data else [], ends, ops=ops, count=count)


def _counts_up(ids: Term) -> bool:
    values = known_cells(ids)
    if values is None or values.shape[-1:] < (2,):
        return False
    return bool((values[..., 1:] - values[..., :-1] == 1).all(-1).any())


def _is_rescaled(term: Term) -> bool:
    return term.function == "multiply" and any(arg.count == 1 for arg in term.operands)


def _is_position_table(table: Term, x: Term) -> bool:
    source = unmoved(table)
    if lookup := _lookup(source):
        return not _is_vocabulary(lookup[0]) and _counts_up(lookup[1])
    is_affine = x.function == "multiply" and any(a.is_weight and a.shape == table.shape for a in x.operands)
    if table.is_data or is_affine:  # a norm may have a scale and a shift for each position
        return False
    if any(term.function in ("sin", "cos") for term in ancestors(table)):
        return True
    stored = max(source.operands, key=lambda arg: arg.count) if _is_rescaled(source) else source
    while stored.function in ("move", "interpolate", "join") or is_multiple(stored):
        stored = stored.operands[-1]
    is_stored = stored.function in ("parameter", "buffer", "constant")
    return is_stored and (x.is_embedded or source.count > table.count)


@recognises("add")
def position_embedding(term: Term) -> IdeaMatch | None:
    """Data plus a table that has a vector for each position. A bias on the scores of a softmax is none."""
    for x, table in either_way(term) if len(term.operands) == 2 else ():
        if x.is_data and x.shape == term.shape and len(axes_of(table)) > 1 and _is_position_table(table, x):
            varying = [own for own in axes_of(term) if own.sources(term.args.index(table))]
            features = [own for own in varying if own.is_features or not x.is_embedded][-1:]
            places = [own for own in varying if own not in features and _may_be_positions(own)]
            if len(places) > 1 and [origin.place for origin in places[0].origins() if origin.is_given] == [0]:
                del places[0]  # the table is built anew for each sample
            if features and places and all(path[0].function != "softmax" for path in uses(term)):
                count = places[-1].size if unmoved(table).function == "gather" else size(places)
                ops = {term.op, *(each.op for each in ancestors(table, private=True))}
                fields: dict[str, Any] = {"count": count, "width": features[0].size}
                return found("position_embedding", "embedding", x, term, ops=ops, wraps=True, **fields)
    return None


def _may_be_positions(own: TermAxis) -> bool:
    return own.kind == "time" or not (own.is_features or own.kind == "channel")


@recognises("join")
def learned_tokens(term: Term) -> IdeaMatch | None:
    """Vectors of weights that join an embedded sequence as further positions, as a class token does."""
    added = [part for part in term.operands if not part.is_data]
    if term.form.family != "cat" or len(term.data) != 1 or not added:
        return None
    [x] = term.data
    grown = [own for own in axes_of(x) if own.size != term.shape[own.place]]
    if len(grown) != 1 or not grown[0].is_given or not any(own.is_features for own in axes_of(x)):
        return None
    if grown[0].kind == "time" or any(unmoved(part).function != "parameter" for part in added):
        return None  # before a series, it is more likely a first state
    count = term.shape[grown[0].place] - grown[0].size
    return found("learned_tokens", "embedding", x, term, count=count, length=grown[0].size)
