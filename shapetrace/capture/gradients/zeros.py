"""Tells the gradients that are zero at any weights from those that are small, or zero only here.

In float32 an exact zero comes out as rounding noise, and a real gradient may be smaller than that. Where one
looks like noise (`noise`), the ops' formulas may prove it zero (`invariance`). For the rest the model runs
again in float64, where noise is tiny and changes with every last place. A parameter is `zero` if none of
these runs gives it a real gradient:

- Every weight is shifted. That rules out a zero start, as in LoRA, and a gradient that has only faded.
- Weights and inputs are new, and products, masks and activations disturbed. That rules out an input of zeros,
  a warm-up's factor in a buffer, a ReLU that is always on, a dropout that kept everything, and a soft mask.
- For exact zeros, every gate is also open. That rules out a dead ReLU, and an expert that got no token.
"""

import math
from collections.abc import Callable, Collection, Mapping
from functools import partial

from shapetrace.capture.experiments.budget import (
    WORK,
    Budget,
    can_keep_all_results,
    count_weights,
    work_of,
    work_of_shifting,
)
from shapetrace.capture.gradients.float64 import Draw, Float64Runs
from shapetrace.capture.gradients.invariance import cancelling_ops
from shapetrace.capture.gradients.noise import doubtful_parameters, noise_share, surely_real
from shapetrace.capture.gradients.stirring import Inconclusive, OpenGatesMode, StirringMode
from shapetrace.capture.gradients.sums import norm_of
from shapetrace.capture.gradients.vanishing import find_cancellations, mark_noise
from shapetrace.capture.gradients.widening import Float64Mode
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run

_SHIFTED, _REDRAWN = Draw(10), Draw(20, is_new=True)
_NOISE_BELOW = 1e-9  # of the loss, in float64
REPEATS_WITHIN = 1e-3  # a real gradient is the same after a jitter, to this share
_MOST_WEIGHTS = 1 << 27  # their twins and gradients take 2 GiB
_RUNS = 4  # as many as a verdict usually takes


def prove_zeros(run: Run, backward: Backward, exits: set[int]) -> None:
    """Give the status `zero` where the ops are proven to cancel a parameter before it reaches `exits`."""
    share = _wide_share(run)
    doubtful = doubtful_parameters(run, backward, share)
    proven = cancelling_ops(run, backward, doubtful, exits, share) if doubtful else {}
    _call_zero(run, backward, proven)
    backward.is_zero_tested = len(proven) == len(doubtful)


def explain_zeros(run: Run, backward: Backward, runs: Float64Runs, untestable: set[int]) -> None:
    """Settle by reruns what is still in doubt, and say where the gradients that are `zero` vanish.

    The parameters at `untestable` may also act in a way that no rerun shows.
    """
    if not (doubtful := doubtful_parameters(run, backward, noise_share(run))):
        backward.is_zero_tested = True
        return
    drawing = work_of_shifting(run)
    is_affordable = _RUNS * (drawing + 3 * work_of(run, is_bare=True)) <= WORK
    if not (is_affordable and count_weights(run) <= _MOST_WEIGHTS and can_keep_all_results(run)):
        return
    test = _ZeroTest(runs, set(doubtful_parameters(run, backward, _wide_share(run))) - untestable)
    zeros = test.zero_at_any_weights(any(op.escapes for op in run.ops))
    backward.is_zero_tested = zeros is not None and untestable.isdisjoint(doubtful)
    for place in test.real_when_shifted:
        if backward.parameters[place].zero:
            backward.parameters[place].zero = "these_weights"
    if not zeros:
        return
    _call_zero(run, backward, dict.fromkeys(zeros))
    recordings, work = Budget(WORK // 2), drawing + work_of(run, is_bare=False)

    def record(nudged: Collection[int]) -> Run | None:
        return runs.record(_SHIFTED._replace(nudged=nudged)) if recordings.spend(work) else None

    find_cancellations(run, backward, sorted(zeros), record)


def _wide_share(run: Run) -> float:
    """A gradient that drops only this far calls for no rerun, but is tried wherever that costs little."""
    return math.sqrt(noise_share(run))


def _call_zero(run: Run, backward: Backward, vanishing: Mapping[int, int | None]) -> None:
    """`vanishing` has the places of the parameters, each with its op if that is known."""
    for place, op in vanishing.items():
        parameter = backward.parameters[place]
        parameter.status, parameter.zero, parameter.vanishes_at = "zero", "any_weights", op
    for axis in backward.updates:  # noise is no update
        axis.parameters = [sorted(set(found).difference(vanishing)) for found in axis.parameters]
    if vanishing:
        mark_noise(run, backward, surely_real(run, backward, noise_share(run)))


class _ZeroTest:
    """Strikes out each parameter that has a real gradient in some run, and each that is in doubt."""

    def __init__(self, runs: Float64Runs, places: set[int]) -> None:
        self.real_when_shifted: set[int] = set()
        self._runs, self._left = runs, places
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
            self._try(exact, _REDRAWN, partial(OpenGatesMode, has_escapes))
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
