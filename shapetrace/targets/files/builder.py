"""Building the user's model from a class or factory, at sizes and with inputs found by trial."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import Incomplete, UsageError
from shapetrace.targets.configs import MissingSetting, ask_for
from shapetrace.targets.factories import call_with_settings, lend_globals
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.defaults import Defaults
from shapetrace.targets.files.finding import require_forward
from shapetrace.targets.files.free_axes import named_by_layers
from shapetrace.targets.files.input_options import InputOptions
from shapetrace.targets.files.input_search import NOT_OF_SIZES, InputSearch, progress_of
from shapetrace.targets.files.missing_settings import MissingSettings
from shapetrace.targets.files.series_inputs import input_roles, usual_inputs
from shapetrace.targets.files.stand_ins import RAN, furthest
from shapetrace.targets.files.toy_sizes import NARROW_CHOICES, TrialSettings, toy_choices
from shapetrace.targets.inputs import make_inputs, model_name
from shapetrace.targets.messages import describe, failing_line, other_version
from shapetrace.targets.prepared import constructing
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec
from shapetrace.targets.trials import TOO_LARGE, Place, Trials
from shapetrace.targets.watchdog import SearchTooCostly

_TRIAL_MEGABYTES = 512
_MOST_RUNS = 900  # of the model, in wide searches for its inputs


class _Failure(NamedTuple):
    """A trial at which the model did not run."""

    choice: TrialSettings
    values: dict[str, Any]  # the settings that had a part in it
    place: Place


class Builder:
    """Finds the sizes and inputs at which a class or factory runs, and builds it, for `prepare_own_model`."""

    def __init__(self, defaults: Defaults) -> None:
        self.defaults, self.factory, self.request = defaults, defaults.factory, defaults.request
        self.found_no_sizes = False
        self.read_in_trial: list[str] = []  # by the last one, whose forward may have read more than a build
        self.found_inputs: dict[str, Spec] | None = None  # at which a trial ran
        self.furthest_inputs: dict[str, Spec] = {}  # otherwise, those with which the last came furthest
        self.missing = MissingSettings(defaults)
        self.may_be_missing: list[str] = []  # those that the source reads past where the trials came
        self.last_error, self._sizes_may_cure = "", True
        self.fails_at_any_size = False
        self.other_version = ""  # a sentence, if the last error shows that the code needs one of a library
        self._is_wide = False  # a forecaster too gets all options for its inputs
        self._was_built = False  # in any trial
        self._runs = 0  # in wide searches
        self._progress: list[Any] = []  # of the last trial
        self._lacking: Incomplete | None = None  # in the last trial

    def build(self, settings: Settings, is_trial: bool = False) -> Any:
        with constructing(self.request, is_trial) as adopt:
            lend_globals(self.factory, self.defaults.project.source, settings)
            model = call_with_settings(self.factory, settings)
            if not callable(model):
                raise UsageError(
                    f"{model_name(self.factory)} returned a {type(model).__name__}, not a model."
                )
            require_forward(model)
            adopt(model)
        if input_roles(model) and not settings.is_handed_over:
            forecasting.take_sizes_from(model, settings)
        return model

    def choose(self) -> TrialSettings:
        """The first toy sizes, and ties between settings, at which the model runs."""
        if self.request.toy:
            return self._choose_toy()
        if self.defaults.is_forecaster:
            with suppress(SearchTooCostly):  # the user has asked for these sizes, whatever they cost
                return replace(self._search(NARROW_CHOICES), sizes={}, unit=0)
        return TrialSettings()

    def _choose_toy(self) -> TrialSettings:
        self.missing.make_up_optional_graphs()
        choice = self._search(choices := self._toy_choices())
        if self._may_go_on and not self._runs:
            own_lengths = [it for it in choices if "seq_len" not in it.sizes]
            choice = self._with_any_inputs(choices[:3] + own_lengths[:1]) or choice
        if self._may_go_on and self.missing.mentioned:
            self.missing.drop_mentions()
            self._runs, self._is_wide = 0, False
            return self._choose_toy()
        return choice

    @property
    def settings_to_ask_for(self) -> list[str]:
        """With those that were made up, unless the model has run on them."""
        if self._may_go_on:  # the others, such as a graph, are named in the report of the failure
            return self.missing.doubtful if self._was_built else list(self.missing.stand_ins)
        return self.missing.to_ask_for and self.missing.to_ask_for + self.missing.guessed

    @property
    def _may_go_on(self) -> bool:
        """Whether the model has not run, and other choices could change that."""
        return self.found_no_sizes and not (self.missing.to_ask_for or self.other_version)

    def find_missing(self) -> None:
        """Learn all the settings that are missing, where `choose` had no need of a trial."""
        with suppress(SearchTooCostly):
            self._first_that_runs([TrialSettings()])

    def _toy_choices(self) -> list[TrialSettings]:
        own = self.defaults.settings(TrialSettings())
        choices = toy_choices(
            lambda it: own.defaults | self.defaults.sizes(it) | own.given, self.defaults.spelled
        )
        # A checkpoint fits only the widths that it was trained at.
        return [replace(it, unit=0) for it in choices] if self.request.weights else choices

    def _search(self, choices: list[TrialSettings]) -> TrialSettings:
        choice, project = self._first_that_runs(choices), self.defaults.project
        if self._may_go_on and project.experiment.keys() - project.adopted.keys():
            # Its authors never run it at the defaults either.
            before = project.adopted
            self.defaults.adopt(before | project.experiment)
            with suppress(SearchTooCostly):
                second = self._first_that_runs(choices)
                if not self.found_no_sizes:
                    return second
            self.defaults.adopt(before)
        return choice

    def _with_any_inputs(self, choices: list[TrialSettings]) -> TrialSettings | None:
        """For a model that seemed a forecaster, and does not run on the likely inputs of one."""
        before, self._is_wide = (self.last_error, self.fails_at_any_size, self.furthest_inputs), True
        with suppress(SearchTooCostly):
            choice = self._search(choices)
            if not self.found_no_sizes:
                return choice
        self.last_error, self.fails_at_any_size, self.furthest_inputs = before
        return None

    def _first_that_runs(self, choices: list[TrialSettings]) -> TrialSettings:
        trials = Trials(self.request.device, self.request.train, _TRIAL_MEGABYTES << 20)
        failures: list[_Failure] = []
        hopeless: list[TrialSettings] = []  # at any of the toy lengths
        for choice in choices:
            if replace(choice, sizes={}, unit=0) in hopeless and "seq_len" in choice.sizes:
                continue
            values = self.defaults.settings(choice).values
            if any(_agree(failure.values, values) for failure in failures):
                continue
            settings, place = self._completed_trial(trials, choice)
            is_new = place and all(failure.place != place for failure in failures)
            if is_new and any(len(options) > 1 for options in self.missing.stand_ins.values()):
                self.defaults.supplied |= furthest(
                    self.missing.stand_ins, partial(self._progress_with, trials, choice)
                )
                settings, place = self._completed_trial(trials, choice)
            self.read_in_trial = list(settings.read)
            if place is None:
                self.found_no_sizes = False
                self.may_be_missing = self.may_be_missing if self._lacking else []
                return choice
            values = settings.values
            involved = {key: values.get(key) for key in (*settings.read, *settings.used)}
            if not self._sizes_may_cure and any(failure.place == place for failure in failures):
                hopeless.append(replace(choice, sizes={}, unit=0))
            failures.append(_Failure(choice, involved, place))
            if trials.is_exhausted or self._runs >= _MOST_RUNS or self.other_version:
                break

        self.found_no_sizes = True
        self.fails_at_any_size = not self._sizes_may_cure
        errors = [it for it in failures if it.place != TOO_LARGE and it.choice.changes_only_sizes]
        if not errors:
            raise SearchTooCostly(
                f"at its smallest sizes {model_name(self.factory)} still allocates more than "
                f"{_TRIAL_MEGABYTES} MB, or computes too much for a toy"
            )
        # The largest sizes fail for the model's own reasons. Show that at the smallest that fail alike.
        return next(error.choice for error in errors if error.place == errors[-1].place)

    def _completed_trial(self, trials: Trials, choice: TrialSettings) -> tuple[Settings, Place | None]:
        """Repeats the trial for as long as it shows a missing setting that can be supplied."""
        while True:
            settings = self.defaults.settings(choice)
            place = self._trial(trials, settings)
            if self._lacking:
                self.may_be_missing = list(self._lacking.perhaps)
            if not (self._lacking and self.missing.supply(self._lacking.settings, settings)):
                return settings, place

    def _progress_with(self, trials: Trials, choice: TrialSettings, stand_ins: dict[str, Any]) -> list[Any]:
        self.defaults.supplied |= stand_ins
        before = self.last_error  # that of a stand-in which is then dropped is not to be shown
        place = self._trial(trials, self.defaults.settings(choice))
        self.last_error = before
        # A value with which the model outgrows the budget is better than one of the wrong kind.
        return self._progress + RAN * (place == TOO_LARGE) if place else RAN

    def _trial(self, trials: Trials, settings: Settings) -> Place | None:
        self._lacking, self._sizes_may_cure, self._progress, self.other_version = None, True, [0], ""
        sizes = ", ".join(f"{key}={settings.values.get(key)}" for key in ("seq_len", "pred_len", "d_model"))
        try:
            return trials.run(partial(self._attempt, settings), sizes)
        except SearchTooCostly as error:
            error.args = (
                (f"{error} The last trial failed with {self.last_error}.",) if self.last_error else error.args
            )
            raise

    def _attempt(self, settings: Settings) -> None:
        try:
            try:
                model = self.build(settings, is_trial=True)
                self._progress, self._was_built = [1], True
                self._run(model, settings)
            except MissingSetting as error:
                raise error.for_user(model_name(self.factory), settings) from None
        except Incomplete as error:
            self._lacking = error
            raise
        except (Exception, SystemExit) as error:
            self.last_error, self.other_version = describe(error), other_version(error)
            self._progress += progress_of(error)
            self._sizes_may_cure = not isinstance(error, NOT_OF_SIZES)
            if self.request.toy and "NoneType" in str(error):
                self._lacking = ask_for("", settings, self.defaults.left_empty(failing_line(error), settings))
            raise

    @property
    def given(self) -> list[str]:
        """The names of the user's inputs and settings, either of which may fill a parameter of `forward`."""
        return [*self.request.inputs, *self.request.new_settings().given]

    def input_options(self, model: Any, settings: Settings, is_wide: bool = False) -> InputOptions:
        names = self.defaults.series_names if self.defaults.usual else {}
        return InputOptions(model, settings.values, names, self.given, self.request.train, is_wide)

    def likely_inputs(self, model: Any, settings: Settings) -> dict[str, Spec]:
        """A forecaster's likeliest inputs; none for another model."""
        return self.input_options(model, settings).specs() if self.defaults.usual else {}

    def _run(self, model: Any, settings: Settings) -> None:
        if isinstance(model, nn.Module):
            model.train(self.request.train).to(self.request.device)
            layers = (it for it in model.modules() if type(it) is nn.Linear)
            may_shrink = self.request.toy and settings.values.get("pred_len") != 0  # as in imputation
            if may_shrink and any(0 in (it.in_features, it.out_features) for it in layers):
                raise ValueError("a linear layer is empty at these sizes")
        # Sizes are chosen for the usual inputs: a wrong one from the user should crash, not be accommodated.
        usual = usual_inputs(model, settings.values) if self.defaults.usual else {}
        given = {name: it for name, it in self.request.inputs.items() if name not in usual or it.is_none}
        defaults = dict(settings.defaults)

        def run(specs: dict[str, Spec]) -> None:
            with_sizes(settings, specs)
            inputs = make_inputs(model, specs, given, settings, self.request.seed, self.request.device)
            settings.defaults = dict(defaults)
            args, kwargs = inputs.arrange(model)
            if model(*args, **kwargs) is None and "task_name" in settings.read:
                raise NotImplementedError("the model returns None for this task_name")

        is_wide = self.request.toy and (self._is_wide or not self.likely_inputs(model, settings))
        options = self.input_options(model, settings, is_wide)
        if not (self.defaults.usual and options.options):
            run({})
            return
        search = InputSearch(run, settings, min(_MOST_RUNS // 3, _MOST_RUNS - self._runs))
        best = search.best(options, may_resize=is_wide)
        self._runs += len(search.attempts) * is_wide
        if options.takes_series:
            self.furthest_inputs = best.specs
        if best.error:
            raise best.error
        self.found_inputs = named_by_layers(model, best.specs, settings.values, run)


def with_sizes(settings: Settings, specs: Mapping[str, Spec]) -> None:
    """Make the sizes that inputs found by trial have brought with them known by name."""
    settings.defaults |= {name: size for spec in specs.values() for name, size in spec.sizes.items()}


def _agree(some: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return all(values.get(key) == value for key, value in some.items())
