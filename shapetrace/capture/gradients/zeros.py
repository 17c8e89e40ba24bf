"""Tells the gradients that are zero at any weights from those that are small, or zero only here.

In float32 an exact zero comes out as rounding noise, and a real gradient may be smaller than that. So the
model runs again in float64 with other weights, where noise is tiny and changes with every last place.
"""

import math
from collections.abc import Callable, Collection
from functools import partial

from shapetrace.capture.experiments.budget import WORK, Budget, can_keep_all_results, count_weights, work_of
from shapetrace.capture.gradients.float64 import Draw, Float64Runs
from shapetrace.capture.gradients.stirring import Inconclusive, OpenGatesMode, StirringMode
from shapetrace.capture.gradients.sums import norm_of
from shapetrace.capture.gradients.vanishing import find_cancellations, mark_noise
from shapetrace.capture.gradients.widening import Float64Mode
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run

_SHIFTED, _REDRAWN = Draw(10), Draw(20, is_new=True)
_DROPS = {"float16": 3e-2, "bfloat16": 1e-1}  # to this share, by the run's coarsest type
_DROP_IN_FLOAT32 = 1e-4
_NOISE_BELOW = 1e-9  # of the loss, in float64
REPEATS_WITHIN = 1e-3  # a real gradient is the same after a jitter, to this share
_WORK_PER_WEIGHT = 10  # for drawing it
_MOST_WEIGHTS = 1 << 27  # their twins and gradients take 2 GiB
_RUNS = 4  # as many as a verdict usually takes


def explain_zeros(run: Run, backward: Backward, runs: Float64Runs) -> None:
    """Give parameters the status `zero` where that is certain, and say where their gradients vanish."""
    real = _surely_real(run, backward)
    measured = {
        place: each
        for place, each in enumerate(backward.parameters)
        if each.norm is not None and 0 not in run.parameters[place].shape
    }
    # A parameter that no op reads is the loss function's own affair, unless its gradient is exactly zero.
    if all(each.tensor in real or (each.tensor is None and each.norm) for each in measured.values()):
        backward.is_zero_tested = True
        return
    weights = count_weights(run)
    drawing = _WORK_PER_WEIGHT * weights
    is_affordable = _RUNS * (drawing + 3 * work_of(run, is_bare=True)) <= WORK
    if not (is_affordable and weights <= _MOST_WEIGHTS and can_keep_all_results(run)):
        return
    test = _ZeroTest(runs, list(measured))  # all of them, since that costs no more runs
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
    mark_noise(run, backward, real)
    recordings, work = Budget(WORK // 2), drawing + work_of(run, is_bare=False)

    def record(nudged: Collection[int]) -> Run | None:
        return runs.record(_SHIFTED._replace(nudged=nudged)) if recordings.spend(work) else None

    find_cancellations(run, backward, record)


def noise_share(run: Run) -> float:
    """A gradient that falls to this share of another may be rounding noise."""
    dtypes = {tensor.dtype for tensor in run.tensors}
    return max((_DROPS.get(dtype, _DROP_IN_FLOAT32) for dtype in dtypes), default=0.0)


def _surely_real(run: Run, backward: Backward) -> set[int]:
    """The tensors whose gradient is large, or has only faded. Noise begins with a steep drop at one op."""
    share = noise_share(run)
    norms = {each.tensor: each.norm for each in backward.gradients if each.norm is not None}
    large = share * max(norms.values(), default=0.0)
    reached = {tensor for tensor, norm in norms.items() if norm > large}
    for op in reversed(run.ops):
        if given := [norms[result] for result in op.outputs if result in reached]:
            reached.update(operand for operand in op.reads if norms.get(operand, 0) > share * min(given))
    return reached


class _ZeroTest:
    """Strikes out each parameter that has a real gradient in some run, and each that is in doubt."""

    def __init__(self, runs: Float64Runs, places: list[int]) -> None:
        self.real_when_shifted: set[int] = set()
        self._runs, self._left = runs, set(places)
        self._noisy: set[int] = set()  # terms that are not zero cancel. The others have been exactly zero

    def zero_at_any_weights(self, has_escapes: bool) -> set[int] | None:
        """None if the model does not run that way."""
        try:
            self.real_when_shifted = self._try(self._left, _SHIFTED, Float64Mode)
            self._try(self._left, _REDRAWN, StirringMode)
        except Inconclusive:
            return None
        exact = self._left - self._noisy
        try:
            self._try(exact, _REDRAWN, partial(OpenGatesMode, has_escapes or self._runs.draws_in_python))
        except Inconclusive:
            self._left -= exact
        return self._left

    def _try(self, places: set[int], draw: Draw, mode: Callable[[], Float64Mode]) -> set[int]:
        """Returns those that have a real gradient in this run."""
        if not places:
            return set()
        loss, gradients = self._runs.differentiate(sorted(places), draw, mode())
        norms = {place: norm_of(each) for place, each in gradients.items()}
        if not all(map(math.isfinite, (loss, *norms.values()))):
            raise Inconclusive
        real = {place for place, norm in norms.items() if norm > _NOISE_BELOW * max(abs(loss), 1.0)}
        gradients = {place: gradients[place] for place in norms.keys() - real - self._noisy if norms[place]}
        if gradients:
            again = self._runs.differentiate(sorted(gradients), draw._replace(is_jittered=True), mode())[1]
            moved = {place: norm_of(each - gradients[place]) for place, each in again.items()}
            self._noisy |= {
                place for place in moved if REPEATS_WITHIN * norms[place] < moved[place] < math.inf
            }
            real |= gradients.keys() - self._noisy
        self._left = self._left - real - (places - norms.keys())
        return real
