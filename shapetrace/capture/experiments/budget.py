"""What the experiments may cost. Work is counted from shapes and not timed, so every machine does the same.

A unit of work is one element read or written, which takes a CPU core about a nanosecond.
"""

from math import prod

from shapetrace.records.schema import Run

WORK = 10_000_000_000  # for the first trials of each question, and for finding where positions meet
SPARE_WORK = 1_000_000_000  # for further trials, and for maps
FIRST_TRIALS = 6

_MULTIPLY_ADDS_PER_UNIT = 16
_BARE_OP, _RECORDED_OP = 20_000, 150_000  # what Python spends on an op
_MOST_OBSERVED_ELEMENTS = 1 << 27  # two runs' results are in memory at once


def _elements_made(run: Run) -> int:
    return sum(prod(tensor.shape) for tensor in run.tensors if tensor.op is not None)


def work_of(run: Run, is_bare: bool) -> int:
    """Of running the model once more."""
    tensors = run.tensors
    products = (product for op in run.ops for product in op.multiply_adds)
    multiply_adds = sum(each.factor * prod(tensors[id].shape[a] for id, a in each.axes) for each in products)
    weights = sum(prod(tensor.shape) for tensor in tensors if tensor.op is None)
    overhead = (len(run.ops) + 50) * (_BARE_OP if is_bare else _RECORDED_OP)
    return multiply_adds // _MULTIPLY_ADDS_PER_UNIT + weights + 2 * _elements_made(run) + overhead


def can_afford_trials(run: Run) -> bool:
    """The two unchanged runs, and one trial between them."""
    return run.device != "meta" and 3 * work_of(run, is_bare=True) <= WORK


def can_keep_all_results(run: Run) -> bool:
    return _elements_made(run) <= _MOST_OBSERVED_ELEMENTS


class Budget:
    """The work that is left for one purpose."""

    def __init__(self, work: int) -> None:
        self._left = work

    def spend(self, work: int) -> bool:
        """False, and nothing is spent, if that is more than is left."""
        is_affordable = work <= self._left
        self._left -= work * is_affordable
        return is_affordable
