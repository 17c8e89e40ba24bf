"""Steps that only one run has. A whole call is one step, and the extra rounds of a loop one change."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import replace

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.diff.alignment import Alignment, site_of
from shapetrace.analysis.diff.compared_run import ComparedRun
from shapetrace.analysis.diff.differences import StepChange
from shapetrace.analysis.locations import function_of
from shapetrace.records.schema import Call, Op
from shapetrace.source import scopes


def _lone_steps(alignment: Alignment, side: ComparedRun) -> Iterator[tuple[Call, list[Op | Call]]]:
    """Each call that has steps without a partner, with those steps."""
    waiting = []
    for root in alignment.roots[side][::-1]:
        if root.parent is None or alignment.has_partners(side, root):
            waiting.append(root)
        elif root.first_op < min(root.end_op, alignment.reached[side]):
            yield side.run.calls[root.parent], [root]
    while waiting:
        call = waiting.pop()
        lone, inner = [], []
        for step in side.flow.tree.invocations[call.id]:
            ops = ops_in(step)
            if alignment.has_partners(side, step):
                inner += [step] if isinstance(step, Call) else []
            elif ops and ops.start < alignment.reached[side]:
                lone.append(step)
        if lone:
            yield call, lone
        waiting += inner[::-1]


def _innermost_loop(side: ComparedRun, call: Call, step: Op | Call) -> scopes.LoopNode | None:
    function = function_of(side.run, call)
    node = function.node_at(step.span) if function else None
    loops = scopes.loops_around(function, node) if function and node else []
    return loops[-1] if loops else None


def _changes_in(
    alignment: Alignment, side: ComparedRun, call: Call, lone: list[Op | Call]
) -> Iterator[tuple[Hashable, StepChange]]:
    def place(step: Op | Call) -> Hashable:
        return step.span, step.name, step.settings if isinstance(step, Call) else ""

    runs = Counter(map(place, side.flow.tree.invocations[call.id]))
    extra = Counter(map(place, lone))
    first = {place(step): step for step in reversed(lone)}
    found: dict[Hashable, StepChange] = {}
    for where, count in extra.items():
        step = first[where]
        # A stock container runs all its layers from one line, which makes none a repeat of another.
        is_partial = count < runs[where] and bool(side.expression(call, step))
        loop = _innermost_loop(side, call, step) if is_partial else None
        key = (loop, count, runs[where]) if loop else where
        if loop and key in found:
            change = found[key]
            site = change.after or change.before
            assert site
            site = replace(site, expression=scopes.loop_header(loop), name="", line=loop.lineno)
            change.before, change.after = change.before and site, change.after and site
            change.steps += 1
        elif side is alignment.before:
            found[key] = StepChange("removed", site_of(side, call, step), None, count)
        else:
            found[key] = StepChange("added", None, site_of(side, call, step), count)
        found[key].runs = runs[where] if is_partial else 0
    for key, change in found.items():
        yield (call.source, key, change.steps, bool(change.runs)), change


def unpaired_steps(alignment: Alignment, side: ComparedRun) -> list[StepChange]:
    found: dict[Hashable, StepChange] = {}
    for call, lone in _lone_steps(alignment, side):
        for key, change in _changes_in(alignment, side, call, lone):
            if (earlier := found.setdefault(key, change)) is not change:
                earlier.count += change.count
                earlier.runs += change.runs
    return list(found.values())
