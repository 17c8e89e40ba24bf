"""Finds which weights the loss at each position of an output updates, with one backward pass per position."""

import math
from contextlib import suppress
from typing import Any

import torch

from shapetrace.capture.experiments.budget import SPARE_WORK, work_of
from shapetrace.capture.gradients.engine import Graph
from shapetrace.capture.gradients.float64 import OTHER_ROUNDING
from shapetrace.capture.gradients.losses import TARGET_SEED, outputs_of
from shapetrace.capture.gradients.noise import noise_share
from shapetrace.capture.gradients.observer import GradientObserver
from shapetrace.capture.gradients.sums import norm_of
from shapetrace.capture.gradients.zeros import REPEATS_WITHIN
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.records.gradients import AxisUpdates, Backward
from shapetrace.records.schema import Run

_MOST_POSITIONS = 16  # of one axis
_WORK_WITHOUT_PROBE = SPARE_WORK // 8

_Norms = dict[int, float]
"""Of the gradients that are not zero, by the places of their parameters."""


def updates_by_position(
    run: Run, backward: Backward, result: Any, loss: torch.Tensor, observer: GradientObserver, probe: bool
) -> list[AxisUpdates]:
    """For the axes of the first output that the loss reaches and that is no scalar, within a budget."""
    outputs, places = outputs_of(result)
    reached = {each.tensor for each in backward.gradients if not each.zero}
    place = next((p for p in places if run.outputs[p] in reached and outputs[p].numel() > 1), None)
    trained = [place for place, each in enumerate(backward.parameters) if each.status == "trained"]
    passes = (SPARE_WORK if probe else _WORK_WITHOUT_PROBE) // work_of(run, is_bare=True)
    if place is None or not trained or passes < 2 or backward.non_finite or not is_dense(outputs[place]):
        return []
    with suppress(Exception):  # a custom backward may not bear being repeated
        positions = _Positions(outputs[place], loss, trained, observer)
        tried = positions.try_axes(passes)
        positions.drop_noise(tried, noise_share(run))
        return [
            AxisUpdates(run.outputs[place], axis, sorted(found), [list(found[at]) for at in sorted(found)])
            for axis, found in sorted(tried.items())
        ]
    return []


class _Positions:
    """Differentiates one position of an output at a time, with a random gradient in the loss's cells."""

    def __init__(
        self, output: torch.Tensor, loss: torch.Tensor, trained: list[int], observer: GradientObserver
    ) -> None:
        self._graph = Graph(output, observer.parameters, observer.input_edges)
        self._trained, self._weights = trained, [observer.parameters[place] for place in trained]
        generator = torch.Generator().manual_seed(TARGET_SEED)
        is_in_loss = torch.autograd.grad(loss, output, retain_graph=True)[0] != 0
        self._seed = torch.randn(output.shape, generator=generator, device="cpu").to(output) * is_in_loss

    def try_axes(self, passes: int) -> dict[int, dict[int, _Norms]]:
        """First both ends of each axis. Then the rest, where the ends differ first, and short axes first."""
        shape = self._seed.shape
        axes = [axis for axis in reversed(range(len(shape))) if shape[axis] > 1][: passes // 2]
        tried = {axis: {end: self._norms(axis, end) for end in (0, shape[axis] - 1)} for axis in axes}
        passes -= 2 * len(axes)
        ends_agree = {axis: tried[axis][0].keys() == tried[axis][shape[axis] - 1].keys() for axis in axes}
        for axis in sorted(axes, key=lambda axis: (ends_agree[axis], shape[axis])):
            for position in range(1, min(shape[axis], _MOST_POSITIONS) - 1)[:passes]:
                tried[axis][position] = self._norms(axis, position)
                passes -= 1
        return tried

    def drop_noise(self, tried: dict[int, dict[int, _Norms]], share: float) -> None:
        """Rounding noise is tiny beside another position's gradient, and changes with the rounding.

        The queries of causal attention get some from the first position, which has one key to choose from.
        """
        for axis, found in tried.items():
            largest = {place: max(each.get(place, 0) for each in found.values()) for place in self._trained}
            for position, norms in found.items():
                tiny = [place for place, norm in norms.items() if norm < share * largest[place]]
                again = self._norms(axis, position, OTHER_ROUNDING) if tiny else {}
                for place in tiny:
                    if not math.isclose(
                        again.get(place, 0), norms[place], rel_tol=max(share, REPEATS_WITHIN)
                    ):
                        del norms[place]

    def _norms(self, axis: int, position: int, scale: float = 1.0) -> _Norms:
        seed = torch.zeros_like(self._seed)
        seed.select(axis, position).copy_(self._seed.select(axis, position) * scale)
        gradients = zip(self._trained, self._graph.gradients(self._weights, seed))
        with torch._C.DisableTorchFunction():
            norms = [(place, norm_of(each) / scale) for place, each in gradients if each is not None]
        return {place: norm for place, norm in norms if norm}
