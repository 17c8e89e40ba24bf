"""The trials for one question: which to make next, what each shows, and the verdict that they add up to."""

import random
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import count
from typing import NamedTuple

import numpy as np
import torch

from shapetrace.capture.experiments.budget import FIRST_TRIALS, Budget
from shapetrace.capture.experiments.changes import Change, InputChanger
from shapetrace.capture.experiments.differences import difference, positions_along, tolerance_for
from shapetrace.capture.experiments.guard import OpSignature
from shapetrace.capture.experiments.reruns import Outcome, Reruns
from shapetrace.ops import BoundOp
from shapetrace.records.schema import Experiment, Question, Run, Trial

_MOST_POSITIONS = 64
_MOST_FAILURES = 3  # of one way to change the input, before it is given up
# How many numbers these draw for a cell depends on its value, and so do the numbers that later cells get.
_DRAWS_BY_VALUE = ("poisson", "binomial", "_standard_gamma", "_sample_dirichlet", "rrelu", "rrelu_")


class Witness(NamedTuple):
    """A trial in which a change at `source` reached another position, `target`, of some outputs."""

    source: int
    target: int
    outputs: list[int]
    change: Change
    values: torch.Tensor  # of the changed input
    outcome: Outcome  # of the model's run on those


class _Reach(NamedTuple):
    """Which output positions one trial changed, as a boolean for each."""

    by_output: dict[int, np.ndarray]
    changed: np.ndarray  # in any output
    at_all: np.ndarray  # if only by rounding
    is_drawn_otherwise: bool
    """If data sets how many numbers an op draws, as behind a router, one sample shifts the draws of all
    the others. That is no influence, so such a trial is made again without dropout."""

    def others(self, position: int) -> list[int]:
        return [int(place) for place in np.flatnonzero(self.changed) if place != position]


class TrialMaker:
    """Makes the trials for one question, as far as the budgets that it is given go."""

    def __init__(
        self,
        run: Run,
        question: Question,
        reruns: Reruns,
        baseline: Outcome,
        noise: dict[int, float],
        work: int,
    ) -> None:
        """`noise` is how far rounding may move each output, and `work` what one run costs."""
        self.question = question
        self.witness: Witness | None = None  # of an earlier position if there is one, or else of a later
        self._run, self._reruns, self._baseline, self._work = run, reruns, baseline, work
        self._noise = noise
        tensor, axis = question.input
        self.changer = InputChanger(reruns.inputs[tensor], axis)
        self._positions = _in_trial_order(run.tensors[tensor].shape[axis])
        self._plan = self._planned_trials()
        self._trials: list[Trial] = []
        self._made: set[tuple[int, int]] = set()  # a position, and a hash of the values put there
        self._mapped: set[int] = set()  # the positions that have had an ordinary change
        self._failures = Counter[Change]()
        self._tolerances = {each.size: tolerance_for(run, each.size) for each in self.changer.changes}
        self._is_cut_short = self._has_doubt = False

    @property
    def is_mixed(self) -> bool:
        return self.witness is not None and self.witness.target < self.witness.source

    def _planned_trials(self) -> Iterator[tuple[int, Change]]:
        """Positions, each with a change. The pairing shifts each round, or it would repeat on short axes."""
        positions, changes = self._positions, self.changer.changes
        for number in count():
            yield (
                positions[number % len(positions)],
                changes[(number + number // FIRST_TRIALS) % len(changes)],
            )

    def try_sizes(self, wanted: int, budget: Budget) -> None:
        """Make changes of all sizes, until `wanted` trials count or the axis is known to be mixed."""
        for _ in range(4 * wanted if self.question.is_shared else 0):
            if self.is_mixed or len(self._trials) >= wanted or not self._try(*next(self._plan), budget):
                return

    def try_positions(self, budget: Budget) -> None:
        """Give each position an ordinary change: for a map, and because a leak may start at only one."""
        for position in self._positions:
            for change in self.changer.changes:
                if self.is_mixed and not self.question.wants_map:
                    return
                is_needed = position not in self._mapped and change.size == 1
                if is_needed and not self._try(position, change, budget):
                    return

    def witness_repeats(self) -> bool:
        """A model that is only now and then at random, unseeded, may have been so in just that trial."""
        witness = self.witness
        if witness is None:
            return True
        return witness.outcome.is_identical_to(self._reruns.run((self.question.input[0], witness.values)))

    def _try(self, position: int, change: Change, budget: Budget) -> bool:
        """False if the budget is spent."""
        values = None if self._failures[change] >= _MOST_FAILURES else self.changer.changed(position, change)
        if values is None:
            return True
        key = position, hash(values.view(-1).view(torch.uint8).numpy().tobytes())
        if key in self._made:  # a few booleans can be changed in only so many ways
            return True
        if not budget.spend(self._work):
            self._is_cut_short = True
            return False
        self._made.add(key)
        replacement = self.question.input[0], values
        outcome = self._reruns.run(replacement)
        reach = self._reach(self._baseline, outcome, change)
        if reach and reach.is_drawn_otherwise and reach.others(position) and budget.spend(2 * self._work):
            before, after = (self._reruns.run(each, "no_dropout") for each in (None, replacement))
            reach = self._reach(before, after, change) or reach
        if outcome and reach and not (reach.is_drawn_otherwise and reach.others(position)):
            self._learn(reach, position, change, values, outcome)
        else:
            self._has_doubt |= reach is not None
            self._failures[change] += 1
        return True

    def _learn(
        self, reach: _Reach, position: int, change: Change, values: torch.Tensor, outcome: Outcome
    ) -> None:
        changed, others = reach.changed, reach.others(position)
        self._trials.append(Trial(position, _ranges(changed), bool((reach.at_all & ~changed).any())))
        if change.size == 1:
            self._mapped.add(position)
        if others and self.question.is_shared and not self.is_mixed:
            target = max((place for place in others if place < position), default=others[0])
            if self.witness is None or target < position:
                outputs = [tensor for tensor, reached in reach.by_output.items() if reached[target]]
                self.witness = Witness(position, target, outputs, change, values, outcome)

    def _reach(self, unchanged: Outcome | None, changed: Outcome | None, change: Change) -> _Reach | None:
        """None if the two cannot be compared."""
        outputs = self._run.outputs
        if not (unchanged and changed and len(unchanged.outputs) == len(changed.outputs) == len(outputs)):
            return None
        by_output: dict[int, np.ndarray] = {}
        at_all = []
        for tensor, axis in self.question.outputs:
            before, after = (each.outputs[outputs.index(tensor)] for each in (unchanged, changed))
            if before is None or after is None:
                return None
            if not before.shape == after.shape == self._run.tensors[tensor].shape:
                return None
            if (np.isfinite(before) & ~np.isfinite(after)).any():  # 0 × NaN passes through any mask
                return None
            measured = self._noise.get(tensor, 0.0) * max(change.size, 1.0)
            cells = difference(before, after, self._tolerances[change.size]._replace(measured=measured))
            by_output[tensor] = by_output.get(tensor, False) | positions_along(cells.beyond_rounding, axis)
            at_all.append(positions_along(cells.at_all, axis))
        beyond = np.logical_or.reduce(list(by_output.values()))
        return _Reach(
            by_output, beyond, np.logical_or.reduce(at_all), not self._draw_alike(unchanged, changed)
        )

    def _draw_alike(self, unchanged: Outcome, changed: Outcome) -> bool:
        """Whether each cell is sure to have got the same random numbers in both runs."""
        return (
            unchanged.random_state == changed.random_state
            and self._drawing_ops.isdisjoint(_DRAWS_BY_VALUE)
            and (unchanged.steps == changed.steps or self._draws(unchanged) == self._draws(changed))
        )

    @cached_property
    def _drawing_ops(self) -> set[str]:
        return {op.name for op in self._run.ops if BoundOp(self._run, op).may_draw}

    def _draws(self, outcome: Outcome) -> list[OpSignature]:
        return [step for step in outcome.steps if step[0] in self._drawing_ops]

    def experiment(self) -> Experiment:
        record = Experiment(self.question, self._trials)
        is_enough = len(self._trials) >= (FIRST_TRIALS if self.question.is_shared else 1)
        if self.is_mixed:
            record.verdict = "mixed"
        elif self._is_cut_short and not is_enough:
            record.gave_up = "budget"
        elif self._has_doubt or not self._trials:
            record.gave_up = "failed"
        elif not any(trial.changed for trial in self._trials):
            record.gave_up = "no_effect"
        elif self.question.is_shared:
            record.verdict = "causal" if self.witness else "separate"
        return record


def _in_trial_order(length: int) -> list[int]:
    """The last position first, since only a later one can show that an axis is not causal."""
    first = [length - 1, length // 2, 0, min(1, length - 1)]
    rest = random.Random(0).sample(range(length), min(length, _MOST_POSITIONS))
    return list(dict.fromkeys(first + rest))[:_MOST_POSITIONS]


def _ranges(flags: np.ndarray) -> tuple[tuple[int, int], ...]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return tuple(zip(edges[::2], edges[1::2]))
