"""Tells the gradients that are zero at any weights from those that are small, or zero only here.

In float32 an exact zero comes out as rounding noise, and a real gradient may be smaller than that. So the
model runs again in float64 with other weights, where noise is tiny and changes with every last place.
"""

import math
from collections.abc import Collection

import torch

from shapetrace.capture.experiments.budget import WORK, Budget, can_keep_all_results, work_of
from shapetrace.capture.gradients.float64 import Differentiated, Draw, Float64Runs
from shapetrace.capture.gradients.sums import norm_of
from shapetrace.capture.gradients.vanishing import find_cancellations, mark_noise
from shapetrace.capture.gradients.widening import OpenGatesMode
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run

_SHIFTED, _STEEP, _FLAT = Draw(10), Draw(20, gain=2.0), Draw(30, gain=0.5)
_SUSPECT_BELOW = {"float16": 3e-2, "bfloat16": 1e-1}  # of the largest norm, by the run's coarsest type
_SUSPECT_IN_FLOAT32 = 3e-4
_NOISE_BELOW = 1e-9  # of the loss, in float64
_REPEATS_WITHIN = 1e-3  # a real gradient is the same after a jitter, to this share
_WORK_PER_WEIGHT = 10  # for drawing it
_RUNS = 5  # as many as a verdict may take


def explain_zeros(run: Run, backward: Backward, runs: Float64Runs) -> None:
    """Give parameters the status `zero` where that is certain, and say where their gradients vanish."""
    dtypes = {tensor.dtype for tensor in run.tensors}
    share = max((_SUSPECT_BELOW.get(dtype, _SUSPECT_IN_FLOAT32) for dtype in dtypes), default=0.0)
    small = share * max((each.norm or 0.0 for each in backward.gradients), default=0.0)
    norms = {
        place: each.norm
        for place, each in enumerate(backward.parameters)
        if each.norm is not None and 0 not in run.parameters[place].shape
    }
    if all(norm > small for norm in norms.values()):
        backward.is_zero_tested = True
        return
    drawing = _WORK_PER_WEIGHT * sum(math.prod(each.shape) for each in run.parameters)
    budget = Budget(WORK)
    if not (can_keep_all_results(run) and budget.spend(_RUNS * (drawing + 3 * work_of(run, is_bare=True)))):
        return
    test = _ZeroTest(runs, list(norms))  # all of them, since that costs no more runs
    zeros = test.zero_at_any_weights(any(op.escapes for op in run.ops))
    backward.is_zero_tested = zeros is not None
    for place in test.real_when_shifted:
        if backward.parameters[place].zero:
            backward.parameters[place].zero = "these_weights"
    if not zeros:
        return
    for place in zeros:
        parameter = backward.parameters[place]
        parameter.status, parameter.zero, parameter.vanishes_at = "zero", "any_weights", None
    for axis in backward.updates:  # noise is no update
        axis.parameters = [sorted(set(found).difference(zeros)) for found in axis.parameters]
    mark_noise(run, backward, small)
    recordings, work = Budget(WORK // 2), drawing + work_of(run, is_bare=False)

    def record(nudged: Collection[int]) -> Run | None:
        return runs.record(_SHIFTED._replace(nudged=nudged)) if recordings.spend(work) else None

    find_cancellations(run, backward, record)


class _ZeroTest:
    """Strikes out each parameter that has a real gradient in some run, and each that is in doubt."""

    def __init__(self, runs: Float64Runs, places: list[int]) -> None:
        self.real_when_shifted: list[int] = []
        self._runs, self._left = runs, places
        self._noisy: set[int] = set()  # terms that are not zero cancel. The others have been exactly zero

    def zero_at_any_weights(self, has_escapes: bool) -> list[int] | None:
        """None if the model does not run that way."""
        if (real := self._try(_SHIFTED)) is None:
            return None
        self.real_when_shifted = real
        # Steep weights bring out what depth has shrunk. Flat ones bring out what saturation hides.
        is_settled = self._try(_STEEP) is not None
        if not is_settled or self._exact():
            is_settled |= self._try(_FLAT) is not None
        if not is_settled:
            return None
        if exact := self._exact():
            mode = OpenGatesMode(has_escapes)
            # With these hooks autograd lets the mode add to a result that an op in place has saved.
            with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved):
                found = self._runs.differentiate(exact, _FLAT, mode)
            norms = _norms(found) if found and not mode.has_shut_gate else {}
            # Noise would do no harm, but the leaks may be all that a real gradient is made of.
            self._left = [place for place in self._left if place in self._noisy or norms.get(place) == 0]
        return self._left

    def _exact(self) -> list[int]:
        return [place for place in self._left if place not in self._noisy]

    def _try(self, draw: Draw) -> list[int] | None:
        """The parameters that are shown to have a real gradient, or None if the run shows nothing."""
        if not self._left:
            return []
        found = self._runs.differentiate(self._left, draw)
        if found is None or not all(map(math.isfinite, (found.loss, *(norms := _norms(found)).values()))):
            return None
        real = {place for place, norm in norms.items() if norm > _NOISE_BELOW * max(abs(found.loss), 1.0)}
        tiny = {
            place: each
            for place, each in found.gradients.items()
            if each is not None and norms[place] and place not in real and place not in self._noisy
        }
        del found
        again = self._runs.differentiate(list(tiny), draw._replace(is_jittered=True)) if tiny else None
        for place, gradient in tiny.items():
            other = again.gradients[place] if again else None
            if other is not None and _REPEATS_WITHIN * norms[place] < norm_of(other - gradient) < math.inf:
                self._noisy.add(place)
            else:
                real.add(place)
        self._left = [place for place in self._left if place in norms and place not in real]
        return sorted(real)


def _norms(found: Differentiated) -> dict[int, float]:
    """Of the gradients that arrived."""
    return {place: norm_of(each) for place, each in found.gradients.items() if each is not None}
