"""What a reader should know about the run as a whole: waste, and numbers gone wrong."""

import ast
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.records.schema import Call, Op, Run, Tensor, Values, tensors_in
from shapetrace.source.assignments import targets_of


def unused_inputs(flow: Dataflow) -> list[str]:
    """The parameters none of whose tensors' values reach an output."""
    if flow.run.error or not flow.run.outputs:
        return []
    return [name for name, tensors in flow.run.inputs.items() if flow.useful.isdisjoint(tensors)]


def unused_parameters(run: Run) -> list[str]:
    seen = {tensor.label for tensor in run.tensors if tensor.kind == "parameter"}
    return [] if run.error else [item.names[0] for item in run.parameters if seen.isdisjoint(item.names)]


class DroppedResult(Struct):
    """A result that nothing uses, with the step that made it and how often that happened there."""

    step: Op | Call
    tensor: int
    times: int = 0


def _last_uses(run: Run) -> dict[int, int]:
    """Per tensor, the last op that takes it; an output counts as taken after them all."""
    last_use = dict.fromkeys(run.outputs, len(run.ops))
    for op in reversed(run.ops):
        for tensor in op.inputs:
            last_use.setdefault(tensor, op.id)
    for record in reversed(run.tensors):  # an alias, or a no-op's result, stands in for its source
        for source in record.sources if record.same_as is None else (*record.sources, record.same_as):
            last_use[source] = max(last_use.get(source, -1), last_use.get(record.id, -1))
    return last_use


def _unused_results(run: Run, step: Op | Call, last_use: dict[int, int]) -> Iterator[int]:
    if isinstance(step, Op) and step.in_place:
        return
    ops = ops_in(step)
    for tensor in outputs_of(step):
        record = run.tensors[tensor]
        is_new = record.op is not None and record.op >= ops.start and record.same_as is None
        if is_new and last_use.get(tensor, -1) < ops.stop:
            yield tensor


def dropped_results(flow: Dataflow, outline: Outline) -> list[DroppedResult]:
    """Results that nothing uses afterwards, once for each place in the source that lets go of them."""
    run = flow.run
    last_use = _last_uses(run)
    found: dict[tuple, DroppedResult] = {}
    read = (call for call in run.calls if outline.own_variant(call) or outline.folded_as(call) == "wrapper")
    for call in () if run.error else read:
        returned = set(tensors_in(call.result))
        for step in flow.tree.invocations[call.id]:
            if dropped := [
                tensor for tensor in _unused_results(run, step, last_use) if tensor not in returned
            ]:
                found.setdefault((call.source, step.span), DroppedResult(step, dropped[0])).times += 1
    return [each for each in found.values() if not _is_stored(run, each.step)]


def _is_stored(run: Run, step: Op | Call) -> bool:
    """Whether the statement keeps the result in an attribute, for use after the run."""
    function = function_of(run, run.calls[step.call if isinstance(step, Op) else step.parent or 0])
    statement = function.statements.get(step.span[0]) if function and step.span else None
    return statement is not None and any(
        isinstance(target, ast.Attribute) for target in targets_of(statement)
    )


def _are_finite(arrays: list[Values]) -> bool:
    """Those of one dtype are looked at together, since a call of NumPy costs more than a small array."""
    for dtype in {values.dtype for values in arrays}:
        data = b"".join([values.data for values in arrays if values.dtype == dtype])
        if not np.isfinite(np.frombuffer(data, dtype)).all():
            return False
    return True


def first_not_finite(run: Run) -> tuple[Tensor | None, Tensor | None]:
    """The first tensor that holds a NaN, and the first that holds an infinity."""
    nan = inf = None
    floats = [(t, t.values) for t in run.tensors if t.values and t.values.dtype[0] in "fc"]
    all_finite = _are_finite([values for _, values in floats if not values.stats])
    for tensor, values in floats:
        if values.stats:
            has_nan, has_inf = values.stats.has_nan, values.stats.has_inf
        elif all_finite or _are_finite([values]):
            continue
        else:
            has_nan, has_inf = bool(np.isnan(values.array()).any()), bool(np.isinf(values.array()).any())
        nan, inf = nan or (tensor if has_nan else None), inf or (tensor if has_inf else None)
        if nan:
            break
    return nan, inf
