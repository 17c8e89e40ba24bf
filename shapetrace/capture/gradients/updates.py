"""Finds which weights the loss at each position of an output updates, with one backward pass per position."""

from contextlib import suppress
from typing import Any

import torch

from shapetrace.capture.experiments.budget import SPARE_WORK, work_of
from shapetrace.capture.gradients.engine import Graph
from shapetrace.capture.gradients.losses import TARGET_SEED, outputs_of
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.quiet import quietly
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.records.gradients import AxisUpdates, Backward
from shapetrace.records.schema import Run

MOST_POSITIONS = 16  # of one axis
_WORK_WITHOUT_PROBE = SPARE_WORK // 8


def updates_by_position(
    run: Run, backward: Backward, result: Any, observer: GradientObserver, probe: bool
) -> list[AxisUpdates]:
    """For the axes of the first output that the loss reaches and that is no scalar, within a budget."""
    outputs, places = outputs_of(result)
    reached = {each.tensor for each in backward.gradients}
    place = next((p for p in places if run.outputs[p] in reached and outputs[p].numel() > 1), None)
    trained = [place for place, each in enumerate(backward.parameters) if each.status == "trained"]
    passes = (SPARE_WORK if probe else _WORK_WITHOUT_PROBE) // work_of(run, is_bare=True)
    if place is None or not trained or passes < 2 or backward.non_finite or not is_dense(outputs[place]):
        return []
    with suppress(Exception), quietly():  # a custom backward may not bear being repeated
        tried = _Positions(outputs[place], trained, observer).try_axes(passes)
        return [
            AxisUpdates(run.outputs[place], axis, sorted(found), [found[each] for each in sorted(found)])
            for axis, found in sorted(tried.items())
        ]
    return []


class _Positions:
    """Differentiates one position of an output at a time, with a random gradient in each of its cells."""

    def __init__(self, output: torch.Tensor, trained: list[int], observer: GradientObserver) -> None:
        self._graph = Graph(output, observer.parameters, observer.input_edges)
        self._trained, self._weights = trained, [observer.parameters[place] for place in trained]
        generator = torch.Generator().manual_seed(TARGET_SEED)
        self._seed = torch.randn(output.shape, generator=generator, device="cpu").to(output)

    def try_axes(self, passes: int) -> dict[int, dict[int, list[int]]]:
        """First both ends of each axis. Then the rest, where the ends differ first, and short axes first."""
        shape = self._seed.shape
        axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1][: passes // 2]
        tried = {axis: {end: self._updated(axis, end) for end in (0, shape[axis] - 1)} for axis in axes}
        passes -= 2 * len(axes)
        ends_agree = {axis: tried[axis][0] == tried[axis][shape[axis] - 1] for axis in axes}
        for axis in sorted(axes, key=lambda axis: (ends_agree[axis], shape[axis])):
            for position in range(1, min(shape[axis], MOST_POSITIONS) - 1)[:passes]:
                tried[axis][position] = self._updated(axis, position)
                passes -= 1
        return tried

    def _updated(self, axis: int, position: int) -> list[int]:
        seed = torch.zeros_like(self._seed)
        seed.select(axis, position).copy_(self._seed.select(axis, position))
        gradients = self._graph.gradients(self._weights, seed)
        return [place for place, each in zip(self._trained, gradients) if each is not None and each.any()]
