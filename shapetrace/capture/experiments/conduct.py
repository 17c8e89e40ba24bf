"""Conducts the experiments for a finished recording: checks that it repeats, makes trials, finds meetings."""

from collections.abc import Callable
from functools import cached_property

from msgspec.structs import replace

from shapetrace.capture.experiments import budget
from shapetrace.capture.experiments.alignment import Effects, counterparts
from shapetrace.capture.experiments.differences import noise_between, tolerance_for
from shapetrace.capture.experiments.meeting import MeetingSearch, RunGraph
from shapetrace.capture.experiments.reruns import Outcome, Reruns, is_plain
from shapetrace.capture.experiments.trials import TrialMaker, Witness
from shapetrace.records.schema import Experiment, Meeting, Question, Run


def conduct(
    run: Run, reruns: Reruns, questions: list[Question], graph_of: Callable[[Run], RunGraph]
) -> list[Experiment]:
    """One experiment for each question. The earlier questions have the first claim on the budget."""
    if not questions or not budget.can_afford_trials(run):
        return [
            Experiment(each, gave_up="no_values" if run.device == "meta" else "budget") for each in questions
        ]
    unrepeatable = [Experiment(each, gave_up="unrepeatable") for each in questions]
    baseline = reruns.baseline()
    if baseline is None:
        return unrepeatable

    noise = _rounding_noise(run, reruns, baseline)
    work = budget.work_of(run, reruns.is_bare)
    main, spare = budget.Budget(budget.WORK - budget.CONTROL_RUNS * work), budget.Budget(budget.SPARE_WORK)
    possible = [each for each in questions if is_plain(reruns.inputs[each.input[0]])]
    series = [TrialMaker(run, each, reruns, baseline, noise, work) for each in possible]
    for trials in series:
        trials.try_sizes(budget.FIRST_TRIALS, main)
    for trials in series:
        trials.try_sizes(3 * budget.FIRST_TRIALS, spare)
    for trials in series:
        trials.try_positions(spare)
    # State that cannot be undone may tell only after a while.
    if not (all(trials.witness_repeats() for trials in series) and baseline.is_identical_to(reruns.run())):
        return unrepeatable

    locator, found = _Locator(run, reruns, graph_of, main), {}
    for trials in series:
        experiment = found[id(trials.question)] = trials.experiment()
        if trials.witness and experiment.verdict != "unknown":
            experiment.meeting = locator.locate(trials, trials.witness)
    _try_other_weights(run, reruns, list(found.values()), main)
    return [found.get(id(each)) or Experiment(each, gave_up="failed") for each in questions]


def _rounding_noise(run: Run, reruns: Reruns, baseline: Outcome) -> dict[int, float]:
    jittered = reruns.run(control="jitter") or baseline
    return dict(zip(run.outputs, map(noise_between, baseline.outputs, jittered.outputs)))


def _try_other_weights(run: Run, reruns: Reruns, experiments: list[Experiment], left: budget.Budget) -> None:
    """Withdraw each verdict that holds only because a weight, such as a gate at 0, hides a path."""
    unproven = [each for each in experiments if each.verdict in ("separate", "causal")]
    work = budget.work_of(run, reruns.is_bare)
    if not (unproven and run.parameters and left.spend(2 * work + budget.work_of_shifting(run))):
        return
    with reruns.weights_shifted():
        if (baseline := reruns.run()) is None:
            return
        noise = _rounding_noise(run, reruns, baseline)
        for experiment in unproven:
            trials = TrialMaker(run, experiment.question, reruns, baseline, noise, work)
            trials.try_sizes(budget.SHIFTED_TRIALS, left)
            if trials.is_mixed or (trials.witness and experiment.verdict == "separate"):
                experiment.verdict, experiment.gave_up, experiment.meeting = "unknown", "other_weights", None


class _Locator:
    """Makes the recorded runs that `MeetingSearch` compares: two for each witness, and one unchanged."""

    def __init__(
        self, run: Run, reruns: Reruns, graph_of: Callable[[Run], RunGraph], left: budget.Budget
    ) -> None:
        self._run, self._reruns, self._graph_of, self._budget = run, reruns, graph_of, left
        self._work = budget.work_of(run, is_bare=False)

    @cached_property
    def _unchanged(self) -> Run | None:
        is_affordable = budget.can_keep_all_results(self._run) and self._budget.spend(self._work)
        return self._reruns.observe() if is_affordable else None

    @cached_property
    def _graph(self) -> RunGraph:
        return self._graph_of(self._run)

    def locate(self, trials: TrialMaker, witness: Witness) -> Meeting | None:
        unchanged = self._unchanged
        if unchanged is None or not self._budget.spend(2 * self._work):
            return None
        tensor, axis = trials.question.input
        at_source = self._reruns.observe((tensor, witness.values))
        if at_source is None:
            return None
        # The first change is to every cell of the position. The witness's is one that the model accepts.
        changes = dict.fromkeys([trials.changer.changes[0], witness.change])
        drawn = (trials.changer.changed(witness.target, change) for change in changes)
        observed = (self._reruns.observe((tensor, values)) for values in drawn if values is not None)
        at_target = next(filter(None, observed), unchanged)

        def search(run: Run, graph: RunGraph) -> MeetingSearch:
            tolerance = tolerance_for(self._run, witness.change.size)
            source = witness.source, Effects(run, unchanged, at_source, tolerance)
            target = witness.target, Effects(run, unchanged, at_target, tolerance)
            return MeetingSearch(run, graph, self._run.tensors[tensor].shape[axis], source, target)

        recorded = search(self._run, self._graph)
        meetings = [recorded.find(witness.outputs)]
        in_recording = counterparts(at_source, self._run)
        if None in in_recording:  # a branch that the recording skipped has no edges in its graph
            outputs = [at_source.outputs[self._run.outputs.index(output)] for output in witness.outputs]
            other = search(at_source, self._graph_of(at_source)).find(outputs)
            if other and (op := in_recording[other.op]):
                escape = None if other.escape is None else in_recording[other.escape]
                meetings.append(replace(other, op=op.id, escape=escape.id if escape else None, mask=None))
        meeting = min(filter(None, meetings), key=lambda each: each.op, default=None)
        if meeting:
            meeting.spreads = tuple(recorded.spreads())
        return meeting
