"""Maps of output position against input position: a causal triangle, a receptive field, a patch's reach."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from shapetrace.analysis.mixing.calls import data_arguments
from shapetrace.analysis.mixing.questions import main_input, past_and_forecast
from shapetrace.analysis.mixing.structure import Spread, Structure
from shapetrace.analysis.mixing.verdicts import SharedAxis
from shapetrace.records.schema import AxisRef, Call, Experiment, tensors_in

MAX_SIDE = 64  # cells; along a longer axis each stands for several positions
_WITHOUT_ORDER = ("batch", "feature", "head", "vocabulary", "class")


class Map(NamedTuple):
    """Rows are positions of the output, and columns of the input."""

    input: AxisRef
    output: AxisRef
    possible: np.ndarray  # what structure allows: an upper bound
    seen: np.ndarray | None = None  # what changed in experiments

    @property
    def has_pattern(self) -> bool:
        """Whether it shows more than that each reads one, or that all read the same."""
        return bool((self.possible.sum(1) > 1).any() and (self.possible != self.possible[:1]).any())


def step_of(length: int) -> int:
    """The positions that one cell of a map stands for."""
    return -(-length // MAX_SIDE)


def _starts(length: int) -> np.ndarray:
    return np.arange(0, length, step_of(length))


def _possible(structure: Structure, spread: Spread, outputs: Sequence[AxisRef]) -> np.ndarray:
    positions, length = spread.positions, structure.run.tensors[outputs[0][0]].shape[outputs[0][1]]
    found = np.zeros((len(_starts(length)), positions.length), bool)
    for tensor, axis in outputs:
        if label := positions.everything if spread.escape is not None else spread.labels.get(tensor):
            found |= positions.members(
                positions.join.reduceat(positions.along(label, axis, length), _starts(length), 1)
            )
    return np.logical_or.reduceat(found, _starts(positions.length), 1)


def _seen(structure: Structure, experiment: Experiment, shape: tuple[int, ...]) -> np.ndarray:
    question, found = experiment.question, np.zeros(shape, bool)
    row, column = (
        step_of(structure.run.tensors[id].shape[axis]) for id, axis in (question.outputs[0], question.input)
    )
    for trial in experiment.trials:
        for start, stop in trial.changed:
            found[start // row : -(-stop // row), trial.position // column] = True
    return found


def _map(structure: Structure, input: AxisRef, outputs: tuple[AxisRef, ...], call: Call | None) -> Map:
    possible = _possible(structure, structure.spread(input, call), outputs)
    made = () if call else structure.run.experiments
    tried = next(
        (e for e in made if e.trials and (e.question.input, e.question.outputs) == (input, outputs)), None
    )
    return Map(input, outputs[0], possible, _seen(structure, tried, possible.shape) if tried else None)


def _patterns(
    structure: Structure, input: int, output: int, axes: Sequence[int], call: Call | None
) -> Iterator[Map]:
    """For each of these axes of the input, against the output's axis that shows most of where it goes."""
    kind = structure.glossary.kind
    for axis in axes:
        if structure.run.tensors[input].shape[axis] > 1 and kind(input, axis) not in _WITHOUT_ORDER:
            label = structure.spread((input, axis), call).labels.get(output)
            maps = [
                _map(structure, (input, axis), ((output, other),), call)
                for other in (label.axes if label else ())
            ]
            if maps := [each for each in maps if each.has_pattern]:
                yield min(maps, key=lambda each: each.possible.mean())


def model_maps(structure: Structure, verdicts: list[SharedAxis]) -> list[Map]:
    """For the main input: each shared axis, past against forecast, and any other axis that has a pattern."""
    if (first := main_input(structure.run, verdicts)) is None or not structure.run.outputs:
        return []
    maps = [
        _map(structure, (first, each.axis), each.outputs, None) for each in verdicts if each.tensor == first
    ]
    if forecast := past_and_forecast(structure, verdicts):
        maps.append(_map(structure, forecast[0], forecast[1:], None))
    drawn = {each.input for each in maps}
    others = [axis for axis in range(len(structure.run.tensors[first].shape)) if (first, axis) not in drawn]
    return [*maps, *_patterns(structure, first, structure.run.outputs[0], others, None)]


def call_maps(structure: Structure, call: Call, verdicts: list[SharedAxis]) -> list[Map]:
    """Only those with a pattern, from the call's main argument to its first result."""
    first, output = next(iter(data_arguments(structure, call)), None), next(tensors_in(call.result), None)
    if first is None or output is None:
        return []
    separate = {each.axis for each in verdicts if each.tensor == first and each.verdict == "separate"}
    axes = [axis for axis in range(len(structure.run.tensors[first].shape)) if axis not in separate]
    return list(_patterns(structure, first, output, axes, call))
