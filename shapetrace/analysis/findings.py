"""What a reader should know about the run as a whole: waste, and numbers gone wrong."""

import ast
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate

import numpy as np
from msgspec import Struct

from shapetrace.analysis.calls import CallTree, ops_in
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.page.steps import outputs_of
from shapetrace.analysis.value_parts import inputs_by_name
from shapetrace.ops.functions import is_floating
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, Run, Tensor, Value, Values, tensors_in
from shapetrace.source.assignments import targets_of


def unused_inputs(flow: Dataflow) -> list[str]:
    """The arguments whose values never reach an output, or of one that partly does, its other tensors."""
    if flow.run.error or not flow.run.outputs:
        return []
    whole = {name: tensors for name, tensors in flow.run.inputs.items() if flow.useful.isdisjoint(tensors)}
    told = {tensor for tensors in whole.values() for tensor in tensors}
    parts = inputs_by_name(flow.run).items()
    return [*whole, *(name for name, tensor in parts if tensor not in flow.useful and tensor not in told)]


def unused_parameters(run: Run) -> list[str]:
    seen = {tensor.label for tensor in run.tensors if tensor.kind == "parameter"}
    return [] if run.error else [item.names[0] for item in run.parameters if seen.isdisjoint(item.names)]


def as_modules(run: Run, parameters: list[str]) -> list[str]:
    """The same parameters in fewer paths: a module stands for its own if they are all among them."""
    chosen = set(parameters)
    others = [item.names[0] for item in run.parameters if item.names[0] not in chosen]
    mixed = {module for path in others for module in paths_down_to(path)}
    outermost = (next(each for each in paths_down_to(path) if each not in mixed) for path in parameters)
    return list(dict.fromkeys(outermost))


def paths_down_to(path: str) -> Iterator[str]:
    return accumulate(path.split("."), "{}.{}".format)


class DroppedResults(Struct):
    """The results that one expression of the source makes, and that nothing uses afterwards."""

    places: tuple[int, ...]  # among its results
    is_used_inside: bool  # the call that returns them read them itself
    steps: list[Op | Call] = []  # each time that it happened
    runs: int = 0  # how often the expression ran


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


def _dropped_places(run: Run, step: Op | Call, last_use: dict[int, int], returned: set[int]) -> list[int]:
    """The places of the results that the step made and no later op takes, but for by-products."""
    if isinstance(step, Op) and step.in_place:
        return []
    ops, outputs = ops_in(step), outputs_of(step)
    places = [
        place
        for place, tensor in enumerate(outputs)
        if last_use.get(tensor, -1) < ops.stop
        and tensor not in returned
        and _is_new(run.tensors[tensor], ops)
    ]
    if len(places) in (0, len(outputs)):
        return places
    # `max`, `topk` and a recurrent layer return more than most callers want, and so do helpers for indices.
    if (family_of(run, step) != "split") if isinstance(step, Op) else step.kind != "code":
        return []
    return [place for place in places if is_floating(run.tensors[outputs[place]].dtype)]


def _is_new(tensor: Tensor, ops: range) -> bool:
    return tensor.op is not None and tensor.op in ops and tensor.same_as is None and all(tensor.shape)


def _worth_telling(
    step: Op | Call, places: list[int], targets: list[ast.expr], last_use: dict[int, int]
) -> DroppedResults | None:
    """`targets` are those of the step's statement. An attribute keeps the result for after the run."""
    if any(isinstance(target, ast.Attribute) for target in targets):
        return None
    outputs = outputs_of(step)
    used_inside = {place for place in places if last_use.get(outputs[place], -1) >= 0}
    # What a call used itself is no waste, unless its caller unpacks it only to let it go.
    if len(places) < len(outputs) and not any(isinstance(target, ast.Tuple | ast.List) for target in targets):
        places, used_inside = [place for place in places if place not in used_inside], set()
    return DroppedResults(tuple(places), bool(used_inside)) if places else None


def _calls_within(tree: CallTree, roots: list[Call]) -> Iterator[Call]:
    waiting = roots[::-1]
    while waiting:
        if (call := waiting.pop()).kind == "code":
            yield call
            waiting += [step for step in reversed(tree.invocations[call.id]) if isinstance(step, Call)]


def dropped_results(tree: CallTree, roots: list[Call]) -> list[DroppedResults]:
    """Results that nothing uses afterwards, once for each place in the source that lets go of them."""
    run = tree.run
    last_use = _last_uses(run)
    found: dict[tuple, DroppedResults] = {}
    runs: Counter[tuple] = Counter()
    for call in () if run.error else _calls_within(tree, roots):
        returned = set(tensors_in(call.result))
        for step in tree.invocations[call.id]:
            expression = call.source, step.span, step.name
            runs[expression] += 1
            places = _dropped_places(run, step, last_use, returned)
            if places and (dropped := _worth_telling(step, places, _targets(run, call, step), last_use)):
                key = expression, dropped.places, dropped.is_used_inside
                found.setdefault(key, dropped).steps.append(step)
    for (expression, *_), dropped in found.items():
        dropped.runs = runs[expression]
    return list(found.values())


def _targets(run: Run, call: Call, step: Op | Call) -> list[ast.expr]:
    function = function_of(run, call)
    statement = function.statements.get(step.span[0]) if function and step.span else None
    return targets_of(statement) if statement else []


def _are_finite(arrays: list[Values]) -> bool:
    """Those of one dtype are looked at together, since a call of NumPy costs more than a small array."""
    for dtype in {values.dtype for values in arrays}:
        data = b"".join([values.data for values in arrays if values.dtype == dtype])
        if not np.isfinite(np.frombuffer(data, dtype)).all():
            return False
    return True


def _not_finite(run: Run) -> Iterator[tuple[Tensor, bool, bool]]:
    """Each tensor with a NaN or an infinity, and which of the two it holds."""
    floats = [(t, t.values) for t in run.tensors if t.values and t.values.dtype[0] in "fc"]
    all_finite = _are_finite([values for _, values in floats if not values.stats])
    for tensor, values in floats:
        if values.stats:
            if values.stats.has_nan or values.stats.has_inf:
                yield tensor, values.stats.has_nan, values.stats.has_inf
        elif not (all_finite or _are_finite([values])):
            yield tensor, bool(np.isnan(values.array()).any()), bool(np.isinf(values.array()).any())


def _spells_infinity(value: Value) -> bool:
    if isinstance(value, list):
        return any(map(_spells_infinity, value))
    return value in ({"float": "inf"}, {"float": "-inf"})


def _is_intended(run: Run, tensor: Tensor, infinite: set[int]) -> bool:
    """Whether its infinity was stored or spelled out, as a mask's is, or only comes from an earlier one."""
    if tensor.op is None:
        return tensor.kind not in ("input", "parameter")
    op = run.ops[tensor.op]
    return not infinite.isdisjoint(op.reads) or _spells_infinity([*op.args, *op.kwargs.values()])


def first_not_finite(run: Run) -> tuple[Tensor | None, Tensor | None]:
    """The first tensor that holds a NaN, and the first with an infinity that a reader should know of.

    An intended one counts only if it may explain a NaN, or if an output holds one.
    """
    nan, infinite = None, []
    for tensor, has_nan, has_inf in _not_finite(run):
        infinite += [tensor] * has_inf
        if has_nan:
            nan = tensor
            break
    ids = {tensor.id for tensor in infinite}
    arisen = [tensor for tensor in infinite if not _is_intended(run, tensor, ids)]
    candidates = arisen or (infinite if nan or not ids.isdisjoint(run.outputs) else [])
    return nan, next(iter(candidates), None)
