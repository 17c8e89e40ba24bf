"""What the experiments may cost. Work is counted from shapes and not timed, so every machine does the same.

A unit of work is one element read or written, which takes a CPU core about a nanosecond.
"""

from collections.abc import Iterable
from itertools import chain
from math import prod

from shapetrace.records.schema import Run

WORK = 10_000_000_000  # for the first trials of each question, and for finding where positions meet
SPARE_WORK = 1_000_000_000  # for further trials, and for maps
FIRST_TRIALS = 6
SHIFTED_TRIALS = 3  # with other weights, of a verdict that rests on trials alone
CONTROL_RUNS = 3  # unchanged before and after the trials, and once with other rounding

_MULTIPLY_ADDS_PER_UNIT = 16
_SHIFT = 8  # of one weight: copying it, and adding a random number
_UNKNOWN_OP_PASSES = 16  # over its operands: scripted code may hold any number of matrix products
_RUN, _LINE, _BARE_OP, _RECORDED_OP = 4_000_000, 200, 20_000, 150_000  # what Python spends on each
_MOST_HELD_ELEMENTS = 1 << 27  # of one run; a few runs' values are in memory at once


def _elements(run: Run, tensors: Iterable[int]) -> int:
    return sum(prod(run.tensors[tensor].shape) for tensor in tensors)


def _results(run: Run) -> list[int]:
    return [tensor.id for tensor in run.tensors if tensor.op is not None]


def work_of(run: Run, is_bare: bool) -> int:
    """The work of running the model once more, bare or recorded."""
    tensors = run.tensors
    products = (product for op in run.ops for product in op.multiply_adds)
    multiply_adds = sum(each.factor * prod(tensors[id].shape[a] for id, a in each.axes) for each in products)
    unexplained = [tensor for op in run.ops if op.action is None for tensor in op.reads]
    passes = (
        _elements(run, range(len(tensors)))
        + _elements(run, _results(run))
        + _elements(run, unexplained) * _UNKNOWN_OP_PASSES
    )
    lines = sum(len(call.lines) for call in run.calls)
    python = _RUN + lines * _LINE + len(run.ops) * (_BARE_OP if is_bare else _RECORDED_OP)
    return multiply_adds // _MULTIPLY_ADDS_PER_UNIT + passes + python


def count_weights(run: Run) -> int:
    return sum(prod(parameter.shape) for parameter in run.parameters)


def work_of_shifting(run: Run) -> int:
    return _SHIFT * count_weights(run)


def can_afford_trials(run: Run) -> bool:
    """Whether the budget covers the control runs and one trial."""
    held = _elements(run, chain(run.outputs, *run.inputs.values()))
    return (
        run.device != "meta"
        and held <= _MOST_HELD_ELEMENTS
        and (CONTROL_RUNS + 1) * work_of(run, is_bare=True) <= WORK
    )


def can_keep_all_results(run: Run) -> bool:
    return _elements(run, _results(run)) <= _MOST_HELD_ELEMENTS


class Budget:
    """The work that is left for one purpose."""

    def __init__(self, work: int) -> None:
        self._left = work

    def spend(self, work: int) -> bool:
        """False, and nothing is spent, if that is more than is left."""
        is_affordable = work <= self._left
        self._left -= work * is_affordable
        return is_affordable
