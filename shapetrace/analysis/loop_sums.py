"""Adding up costs so that a loop keeps its count: `B·T·d²` for `B·d²` in each round of `for t in range(T)`.

An expression counts so only if it ran once in every round, at the same cost in names. Others are just added.
"""

import ast
from collections import defaultdict
from math import prod

from shapetrace.analysis.local_names import count_text
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import Call, Loop, Op, Run, Span
from shapetrace.source.scopes import loops_around
from shapetrace.source.size_texts import names_in
from shapetrace.source.syntax import span_of

NamedAxes = tuple[tuple[str | None, int], ...]
"""The name and size of each factor in a product."""

OpAmount = tuple[Op, NamedAxes, int]
"""A product that an op costs, and how many times."""

Products = dict[NamedAxes, int]
"""How often each product occurs."""


def sum_over_loops(run: Run, amounts: list[OpAmount]) -> Products:
    is_one_op = amounts[0][0] is amounts[-1][0]
    loops = {} if is_one_op else {(loop.source, loop.series): loop for loop in run.loops}
    if not any(loop.size for loop in loops.values()):
        return _total([{axes: times} for _, axes, times in amounts])
    looping = {source for source, _ in loops}
    by_op: dict[int, list[Products]] = defaultdict(list)
    for op, axes, times in amounts:
        by_op[op.id].append({axes: times})
    # By call and then by expression, the cost of each time that it ran. Callees hand theirs up first.
    costs: dict[int | None, dict[Span | None, list[Products]]] = defaultdict(lambda: defaultdict(list))
    for id, parts in by_op.items():
        costs[run.ops[id].call][run.ops[id].span].append(_total(parts))
    for call in _with_callers(run, {run.ops[id].call for id in by_op}):
        parts = []
        for span, each_time in costs.pop(call.id).items():
            rounds = _rounds(run, call, span, loops) if len(each_time) > 1 and call.source in looping else ()
            is_each_round = rounds and prod(number for _, number in rounds) == len(each_time)
            if is_each_round and _are_alike(run, call, each_time):
                parts.append({_repeated(run, axes, rounds): times for axes, times in each_time[0].items()})
            else:
                parts += each_time
        costs[call.parent][call.span].append(_total(parts))
    return _total([cost for each_time in costs[None].values() for cost in each_time])


def _are_alike(run: Run, call: Call, costs: list[Products]) -> bool:
    """A size that the function takes from the data may be the same in every round only by chance."""
    own = {name for _, name, _ in call.bindings}
    sizes = (run.sizes.get(name) for axes in costs[0] for text, _ in axes for name in names_in(text or ""))
    return all(cost == costs[0] for cost in costs) and not any(
        size and size.binding and not size.definition and size.binding.name in own for size in sizes
    )


def _repeated(run: Run, axes: NamedAxes, rounds: NamedAxes) -> NamedAxes:
    """In a reader's order: `n_layer·B·d²`, but `B·T·d²` for an input `(B, T, d)`."""
    inputs = (run.tensors[id].axes for ids in run.inputs.values() for id in ids)
    follows = bool(axes) and any(each[:1] == axes[0][:1] and rounds[0][0] in each for each in inputs)
    return (*axes[:follows], *rounds, *axes[follows:])


def _with_callers(run: Run, ids: set[int]) -> list[Call]:
    """Callees before their callers."""
    pending = list(ids)
    for id in pending:
        if (parent := run.calls[id].parent) is not None and parent not in ids:
            ids.add(parent)
            pending.append(parent)
    return [run.calls[id] for id in sorted(ids, reverse=True)]


def _rounds(run: Run, call: Call, span: Span | None, loops: dict[tuple[int, Span], Loop]) -> NamedAxes:
    """The counts of the loops around an expression, outermost first. Nothing unless all are known."""
    assert call.source is not None
    function = function_of(run, call)
    node = function.node_at(span) if function else None
    found = []
    for outer in loops_around(function, node) if function and node else ():
        if isinstance(outer, ast.While):
            return ()
        for clause in [outer] if isinstance(outer, ast.For) else outer.generators:
            if (loop := loops.get((call.source, span_of(clause.iter)))) is None:
                return ()
            found.append((loop.size and count_text(run, loop.size, clause.iter), loop.rounds))
    return tuple(found)


def _total(parts: list[Products]) -> Products:
    if len(parts) == 1:
        return parts[0]
    total: Products = {}
    for part in parts:
        for axes, times in part.items():
            total[axes] = total.get(axes, 0) + times
    return total
