"""What a reader should know about the run as a whole: its main path, waste, and numbers gone wrong."""

from dataclasses import dataclass
from math import prod

import numpy as np

from shapetrace.analysis.graph import Dataflow
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.steps import STORED, outputs_of
from shapetrace.schema import Call, Op, Run, Tensor, tensors_in

_MAX_JOURNEY = 22


def unused_inputs(flow: Dataflow) -> list[str]:
    """The parameters none of whose tensors' values reach an output."""
    if flow.run.error or not flow.run.outputs:
        return []
    return [name for name, tensors in flow.run.inputs.items() if flow.useful.isdisjoint(tensors)]


def unused_parameters(run: Run) -> list[str]:
    seen = {tensor.label for tensor in run.tensors if tensor.kind == "parameter"}
    return [] if run.error else [item.names[0] for item in run.parameters if seen.isdisjoint(item.names)]


@dataclass
class Dropped:
    step: Op | Call
    tensor: int
    times: int = 1


def dropped_results(flow: Dataflow, outline: Outline) -> list[Dropped]:
    """Results that nothing uses afterwards, once for each place in the source."""
    run = flow.run
    if run.error:
        return []
    last_use = dict.fromkeys(run.outputs, len(run.ops))
    for op in reversed(run.ops):
        for tensor in op.inputs:
            last_use.setdefault(tensor, op.id)
    for record in reversed(run.tensors):  # an alias, or a no-op's result, stands in for its source
        for source in (*record.sources, *(() if record.same_as is None else (record.same_as,))):
            last_use[source] = max(last_use.get(source, -1), last_use.get(record.id, -1))
    found: dict[tuple, Dropped] = {}
    for page in outline.pages:
        for call in page.calls:
            returned = set(tensors_in(call.result))
            for step in flow.tree.steps[call.id]:
                is_op = isinstance(step, Op)
                first, end = (step.id, step.id + 1) if isinstance(step, Op) else (step.first_op, step.end_op)
                if is_op and step.in_place:  # type: ignore[union-attr]
                    continue
                for slot, tensor in enumerate(outputs_of(step)):
                    if last_use.get(tensor, -1) < end and tensor not in returned:
                        record = run.tensors[tensor]
                        if record.op is not None and record.op >= first and record.same_as is None:
                            key = call.source, step.span, min(slot, 8)
                            if key in found:
                                found[key].times += 1
                            else:
                                found[key] = Dropped(step, tensor)
    return list(found.values())


def first_not_finite(run: Run) -> tuple[Tensor | None, Tensor | None]:
    """The first tensor that holds a NaN, and the first that holds an infinity."""
    nan = inf = None
    for tensor in run.tensors:
        values = tensor.values
        if values is None or values.dtype[0] not in "fc":
            continue
        if values.stats:
            has_nan, has_inf = values.stats.has_nan, values.stats.has_inf
        else:
            array = np.frombuffer(values.data, values.dtype)
            if np.count_nonzero(np.isfinite(array)) == len(array):
                continue
            has_nan, has_inf = bool(np.isnan(array).any()), bool(np.isinf(array).any())
        nan, inf = nan or (tensor if has_nan else None), inf or (tensor if has_inf else None)
        if nan:
            break
    return nan, inf


def _main_path(run: Run, root: Call) -> list[int]:
    """The tensors from an input to the first output along the most matrix products, by the shortest way."""
    score: dict[int, tuple[int, int]] = dict.fromkeys(tensors_in(list(root.arguments.values())), (0, 0))
    previous: dict[int, int] = {}

    def reach(tensor: int, depth: int = 4) -> int | None:
        sources = run.tensors[tensor].sources
        if tensor in score or not sources or not depth:
            return tensor if tensor in score else None
        writes = [out for op in run.tensors[tensor].writes[-1:] for out in run.ops[op].outputs]
        found = [near for other in (*writes, *sources[:4]) if (near := reach(other, depth - 1)) is not None]
        return max(found, key=score.__getitem__, default=None)

    last = None
    for op in run.ops[root.first_op : root.end_op]:
        operands = op.inputs if op.action and op.action.family == "index" else op.reads
        reached = [
            near for t in operands if run.tensors[t].kind not in STORED and (near := reach(t)) is not None
        ]
        if reached:
            best = max(
                reached,
                key=lambda tensor: (score[tensor][0], prod(run.tensors[tensor].shape), score[tensor][1]),
            )
            for tensor in op.outputs:
                score[tensor], previous[tensor] = (
                    (score[best][0] + bool(op.multiply_adds), score[best][1] - 1),
                    best,
                )
                last = tensor
    ends = [near for tensor in tensors_in(root.result) if (near := reach(tensor)) is not None]
    path = [ends[0]] if ends else [] if last is None else [last]
    while path and path[-1] in previous:
        path.append(previous[path[-1]])
    return path[::-1]


def journey(outline: Outline, root: Call) -> list[tuple[Op | Call | None, int]]:
    """Each change of shape on the main path, with the step that made it; as deep into calls as fits one table."""
    run, tree = outline.run, outline.tree
    path = _main_path(run, root)
    if not path:
        return []
    depth_of_root = len(tree.ancestry(root))
    chains: dict[int, list[Call]] = {}
    rows: list[tuple[Op | Call | None, int]] = []
    for limit in range(min(max(page.layer for page in outline.pages), 12), -1, -1):
        stops: list[tuple[Op | Call | None, int]] = [(None, path[0])]
        for tensor in path[1:]:
            op = run.ops[run.tensors[tensor].op]  # type: ignore[index]
            if op.call not in chains:
                chains[op.call] = tree.ancestry(run.calls[op.call])[depth_of_root:]
            step = next((call for call in chains[op.call] if _is_closed(outline, call, limit)), op)
            if stops[-1][0] is step:
                stops.pop()
            stops.append((step, tensor))
        shapes = [(run.tensors[tensor].shape, run.tensors[tensor].axes) for _, tensor in stops]
        rows = [stop for place, stop in enumerate(stops) if not place or shapes[place] != shapes[place - 1]]
        if len(rows) <= _MAX_JOURNEY:
            break
    return rows


def _is_closed(outline: Outline, call: Call, limit: int) -> bool:
    """Whether a call counts as one step: a layer, one too deep, or a repeat of one already opened."""
    page = outline.own_page(call)
    if page is None:
        return not outline.passes_on(call)
    return page.layer > limit or page.call is not call
