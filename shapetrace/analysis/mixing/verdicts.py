"""A verdict for each axis that an input shares with an output: separate, causal, mixed or unknown."""

from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.mixing.structure import Spread, Structure
from shapetrace.records.schema import AxisRef, Call, Experiment, Tensor

Verdict = Literal["separate", "causal", "mixed", "unknown"]
"""Output position i depends on input position i alone; on none after i; or on one after i."""


class SharedAxis(Struct, frozen=True):
    """An axis of an input that outputs have too, and how its positions are known to affect one another."""

    input: str  # the parameter
    tensor: int
    axis: int
    name: str | None
    outputs: tuple[AxisRef, ...]  # the same axis in each output that has it
    verdict: Verdict = "unknown"
    proven: bool = False
    op: int | None = None  # where positions first meet, or for `unknown` where they first could
    reaches: bool = True  # whether the input can affect those outputs at all
    is_batch: bool = False  # samples have no order, so any influence among them counts as mixed
    experiment: Experiment | None = None
    meets_elsewhere: bool = False  # its positions can meet in an output that lacks the axis, such as a loss


def _name(tensor: Tensor, axis: int) -> str | None:
    return tensor.axes[axis] if tensor.axes else None


def _candidates(input: Tensor, axis: int, output: Tensor) -> list[int]:
    """The axes of the output that may be this one, the likeliest first. Names decide where there are any."""
    size, name = input.shape[axis], _name(input, axis)
    alike = [other for other, length in enumerate(output.shape) if length == size]
    if named := [other for other in alike if name and _name(output, other) == name]:
        twins = [other for other in range(len(input.shape)) if _name(input, other) == name]
        return [named[twins.index(axis)]] if len(twins) == len(named) else named
    free = [other for other in alike if _name(output, other) not in set(input.axes) - {None}]
    is_same_place = len(input.shape) == len(output.shape) or axis == 0
    free = [
        other for other in free if not (name and _name(output, other)) or (is_same_place and other == axis)
    ]
    return sorted(free, key=lambda other: other != axis)


def _counterpart(input: Tensor, axis: int, output: Tensor, spread: Spread) -> int | None:
    """Among axes that only have the same length, the one along which the positions are seen to lie."""
    candidates, label = _candidates(input, axis, output), spread.labels.get(output.id)
    if followed := [other for other in candidates if label and other in label.axes]:
        return followed[0]
    if not candidates:
        return None
    first, name = candidates[0], _name(input, axis)
    is_only = len(candidates) == input.shape.count(input.shape[axis]) == 1
    return first if first == axis or is_only or (name and _name(output, first) == name) else None


def _judged(shared: SharedAxis, spread: Spread) -> SharedAxis:
    positions, at = spread.positions, np.arange(spread.positions.length)
    reached = [(tensor, axis) for tensor, axis in shared.outputs if tensor in spread.labels]
    crossed, ahead = [], False
    for tensor, axis in reached:
        label = spread.labels[tensor]
        if label != ((axis,), positions.own):
            first, last = positions.ends(positions.along(label, axis, positions.length))
            ahead |= bool((last > at).any())
            crossed += [tensor] * bool(((last > at) | (first < at)).any())
    is_open = ahead or spread.escape is not None or (shared.is_batch and crossed)
    verdict: Verdict = "unknown" if is_open else "causal" if crossed else "separate"
    places = (find(crossed) for find in (spread.first_meeting, spread.first_move))
    op = next((place for place in places if place is not None), spread.escape)
    reaches = bool(reached) or spread.escape is not None
    return replace(shared, verdict=verdict, proven=verdict != "unknown", op=op, reaches=reaches)


def shared_axis(
    structure: Structure, parameter: str, ref: AxisRef, outputs: Sequence[int], call: Call | None = None
) -> SharedAxis | None:
    """What structure alone says. None if no output has the axis, or if it has no second position."""
    tensors = structure.run.tensors
    input, axis = tensors[ref[0]], ref[1]
    if input.shape[axis] < 2 or not all(input.shape):
        return None
    results = [tensors[id] for id in dict.fromkeys(outputs) if all(tensors[id].shape)]
    if not any(_candidates(input, axis, output) for output in results):
        return None
    spread = structure.spread(ref, call)
    found = [(output.id, _counterpart(input, axis, output, spread)) for output in results]
    pairs = tuple([(id, other) for id, other in found if other is not None])
    is_batch = structure.glossary.kind(*ref) == "batch"
    others = filter(None, (spread.labels.get(id) for id, other in found if other is None))
    meets = any(spread.positions.meets(label.table) for label in others)
    shared = SharedAxis(parameter, *ref, _name(input, axis), pairs, is_batch=is_batch, meets_elsewhere=meets)
    return _judged(shared, spread) if pairs else None


def by_structure(structure: Structure) -> list[SharedAxis]:
    """Every shared axis of the model, before any experiment."""
    run = structure.run
    found = (
        shared_axis(structure, parameter, (id, axis), run.outputs)
        for parameter, ids in run.inputs.items()
        for id in ids
        for axis in range(len(run.tensors[id].shape))
    )
    return [] if run.error else list(filter(None, found))


def _with_experiment(shared: SharedAxis, experiment: Experiment | None) -> SharedAxis:
    if experiment is None or shared.proven:
        return shared
    verdict = "mixed" if shared.is_batch and experiment.verdict == "causal" else experiment.verdict
    op = experiment.meeting.op if experiment.meeting else None if verdict == "separate" else shared.op
    return replace(shared, verdict=verdict, proven=verdict == "mixed", op=op, experiment=experiment)


def verdicts_of(structure: Structure) -> list[SharedAxis]:
    """The model's verdicts as every reader gets them: structure's, refined by the stored experiments."""
    made = {each.question.input: each for each in structure.run.experiments if each.question.is_shared}
    return [_with_experiment(each, made.get((each.tensor, each.axis))) for each in by_structure(structure)]


def weakest(verdicts: Iterable[SharedAxis]) -> SharedAxis:
    """The one that is true of them all."""
    order = "mixed", "unknown", "causal", "separate"
    return min(verdicts, key=lambda each: (order.index(each.verdict), each.proven, not each.reaches))
