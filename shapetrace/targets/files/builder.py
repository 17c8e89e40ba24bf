"""Building the user's model from a class or factory, at sizes and with inputs found by trial."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import Incomplete, UsageError
from shapetrace.targets.configs import MissingSetting
from shapetrace.targets.factories import call_with_settings
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.defaults import Defaults
from shapetrace.targets.files.first_layers import inputs_by_trial, progress_of
from shapetrace.targets.files.series_inputs import LikelyInputs, input_roles, required_inputs, usual_inputs
from shapetrace.targets.files.stand_ins import RAN, furthest, stand_ins_for
from shapetrace.targets.files.toy_sizes import NARROW_CHOICES, TrialSettings, size_for, toy_choices
from shapetrace.targets.inputs import make_inputs, model_name
from shapetrace.targets.messages import describe
from shapetrace.targets.prepared import constructing
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec
from shapetrace.targets.trials import TOO_LARGE, Place, Trials
from shapetrace.targets.watchdog import SearchTooCostly

_TRIAL_MEGABYTES = 512
_NOT_OF_SIZES = (AttributeError, NameError, TypeError, NotImplementedError)
_PLACEHOLDER = 1  # for a missing setting, to learn what else is: it passes for a size, a rate or a flag
_MOST_BLIND_STAND_INS = 2  # with more, it is likelier that the project was not understood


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
        self.missing: list[str] = []  # settings for which the user must be asked
        self.stand_ins: dict[str, list[Any]] = {}  # the values to try, for those that --toy makes up
        self.may_be_missing: list[str] = []  # those that the source reads past where the trials came
        self.last_error, self._sizes_may_cure = "", True
        self.fails_at_any_size = False
        self._takes_series = bool(defaults.usual)  # as far as is known
        self._progress: list[Any] = []  # of the last trial
        self._lacking: Incomplete | None = None  # in the last trial

    def build(self, settings: Settings) -> Any:
        with constructing(self.request) as adopt:
            model = call_with_settings(self.factory, settings)
            if not callable(model):
                raise UsageError(
                    f"{model_name(self.factory)} returned a {type(model).__name__}, not a model."
                )
            adopt(model)
        if input_roles(model) and not settings.is_handed_over:
            forecasting.take_sizes_from(model, settings)
        return model

    def choose(self) -> TrialSettings:
        """The first toy sizes, and ties between settings, at which the model runs."""
        if self.request.toy:
            choice = self._search(choices := self._toy_choices())
            names = self.defaults.series_names
            if self.found_no_sizes and names and "pred_len" not in names and not input_roles(self.factory):
                choice = self._without_series(choices[:3]) or choice
            if self.found_no_sizes or self.missing:
                self.missing += self._blind_stand_ins()
            return choice
        if self.defaults.is_forecaster:
            with suppress(SearchTooCostly):  # the user has asked for these sizes, whatever they cost
                return replace(self._search(NARROW_CHOICES), sizes={}, unit=0)
        return TrialSettings()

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
        if self.found_no_sizes and not self.missing and project.experiment.keys() - project.adopted.keys():
            # Its authors never run it at the defaults either.
            before = project.adopted
            self.defaults.adopt(project.experiment)
            with suppress(SearchTooCostly):
                second = self._first_that_runs(choices)
                if not self.found_no_sizes:
                    return second
            self.defaults.adopt(before)
        return choice

    def _without_series(self, choices: list[TrialSettings]) -> TrialSettings | None:
        """For a model that has only loose names for a series' sizes, and so may take something else."""
        before, self._takes_series = (self.last_error, self.fails_at_any_size), False
        with suppress(SearchTooCostly):
            choice = self._first_that_runs(choices)
            if not self.found_no_sizes:
                return choice
        (self.last_error, self.fails_at_any_size), self._takes_series = before, True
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
            if is_new and any(len(options) > 1 for options in self.stand_ins.values()):
                self.defaults.supplied |= furthest(
                    self.stand_ins, partial(self._progress_with, trials, choice)
                )
                settings, place = self._completed_trial(trials, choice)
            self.read_in_trial = list(settings.read)
            if place is None:
                self.found_no_sizes = False
                self.may_be_missing = self.may_be_missing if self._lacking else []
                return choice
            values = self.defaults.settings(choice).values  # without the sizes that inputs have brought
            involved = {key: values.get(key) for key in (*settings.read, *settings.used)}
            if not self._sizes_may_cure and any(failure.place == place for failure in failures):
                hopeless.append(replace(choice, sizes={}, unit=0))
            failures.append(_Failure(choice, involved, place))
            if trials.is_exhausted:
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
            if not (self._lacking and self._supply(self._lacking, settings)):
                return settings, place

    def _progress_with(self, trials: Trials, choice: TrialSettings, stand_ins: dict[str, Any]) -> list[Any]:
        self.defaults.supplied |= stand_ins
        return self._progress if self._trial(trials, self.defaults.settings(choice)) else RAN

    def _trial(self, trials: Trials, settings: Settings) -> Place | None:
        self._lacking, self._sizes_may_cure, self._progress = None, True, [0]
        sizes = ", ".join(f"{key}={settings.values.get(key)}" for key in ("seq_len", "pred_len", "d_model"))
        try:
            return trials.run(partial(self._attempt, settings), sizes)
        except SearchTooCostly as error:
            error.args = (
                (f"{error} The last trial failed with {self.last_error}.",) if self.last_error else error.args
            )
            raise

    def _supply(self, lacking: Incomplete, settings: Settings) -> bool:
        """Give missing settings a shell script's value, a toy size or a stand-in. False if none is new."""
        defaults, project = self.defaults, self.defaults.project
        keys = [
            key
            for key in lacking.settings
            if key not in (*self.missing, *defaults.supplied, *project.adopted)
        ]
        for key in keys:
            taken = [*settings.values.values(), *defaults.supplied.values()]
            may_choose = self.request.toy and key not in defaults.rivals
            if key in project.experiment:
                defaults.adopt(project.adopted | {key: project.experiment[key]})
            elif may_choose and not stand_ins_for(key) and (size := size_for(key, taken)):
                defaults.supplied[key] = size
            elif may_choose and (options := self._stand_ins_for(key)):
                self.stand_ins[key], defaults.supplied[key] = options, options[0]
            else:
                defaults.supplied[key] = _PLACEHOLDER
                self.missing.append(key)
        self.may_be_missing = list(lacking.perhaps)
        return bool(keys)

    def _stand_ins_for(self, key: str) -> list[Any]:
        """If its name says nothing, only for what the project itself works out while it runs."""
        may_try = (
            key in self.defaults.project.left_to_run and len(self._blind_stand_ins()) < _MOST_BLIND_STAND_INS
        )
        return stand_ins_for(key) or [_PLACEHOLDER] * may_try

    def _blind_stand_ins(self) -> list[str]:
        return [key for key in self.stand_ins if not stand_ins_for(key)]

    def _attempt(self, settings: Settings) -> None:
        try:
            try:
                model = self.build(settings)
                self._progress = [1]
                self._run(model, settings)
            except MissingSetting as error:
                raise error.for_user(model_name(self.factory), settings) from None
        except Incomplete as error:
            self._lacking = error
            raise
        except Exception as error:
            self.last_error = describe(error)
            self._progress += progress_of(error)
            self._sizes_may_cure = not isinstance(error, _NOT_OF_SIZES)
            raise

    def undescribed(self, model: Any) -> list[str]:
        """The inputs that the model needs and the user has not given."""
        given = (*self.request.inputs, *self.request.new_settings().given)
        return [name for name in required_inputs(model) if name not in given]

    def likely_inputs(
        self, model: Any, settings: Settings, chosen: Mapping[str, Any] | None = None
    ) -> dict[str, Spec]:
        """A forecaster's inputs at the `chosen` options, or else at the likeliest; none for another model."""
        if not self.defaults.usual:
            return {}
        usual, wanted = usual_inputs(model, settings.values), self.undescribed(model)
        specs = LikelyInputs(model, settings.values, self.defaults.series_names).specs(chosen)
        return {name: it for name, it in specs.items() if name in (*usual, *wanted) or (wanted and it.role)}

    def _run(self, model: Any, settings: Settings) -> None:
        if isinstance(model, nn.Module):
            model.train(self.request.train).to(self.request.device)
            layers = (it for it in model.modules() if type(it) is nn.Linear)
            if self.request.toy and any(0 in (it.in_features, it.out_features) for it in layers):
                raise ValueError("a linear layer is empty at these sizes")
        # Sizes are chosen for the usual inputs: a wrong one from the user should crash, not be accommodated.
        usual = usual_inputs(model, settings.values) if self.defaults.usual else {}
        given = {name: it for name, it in self.request.inputs.items() if name not in usual or it.is_none}

        def run(specs: dict[str, Spec]) -> None:
            with_sizes(settings, specs)
            inputs = make_inputs(model, specs, given, settings, self.request.seed, self.request.device)
            args, kwargs = inputs.arrange(model)
            model(*args, **kwargs)

        wanted = self.undescribed(model)
        options = LikelyInputs(model, settings.values, self.defaults.series_names).options
        if self._takes_series and options:
            self._try_options(options, partial(self.likely_inputs, model, settings), run)
        elif wanted and self.request.toy:
            self.found_inputs = inputs_by_trial(model, wanted, dict(settings.values), run)
        else:
            run({})

    def _try_options(
        self,
        options: Mapping[str, list[Any]],
        specs_at: Callable[[Mapping[str, Any]], dict[str, Spec]],
        run: Callable[[dict[str, Spec]], None],
    ) -> None:
        errors: dict[str, Exception] = {}  # several options come to the same, where the user gave an input

        def progress(chosen: Mapping[str, Any]) -> list[Any]:
            if (key := repr(specs := specs_at(chosen))) not in errors:
                try:
                    run(specs)
                except (UsageError, MissingSetting):
                    raise
                except Exception as error:
                    errors[key] = error
            return progress_of(errors[key]) if key in errors else RAN

        self.furthest_inputs = specs_at(furthest(options, progress))
        if repr(self.furthest_inputs) in errors:
            raise errors[repr(self.furthest_inputs)]
        self.found_inputs = self.furthest_inputs


def with_sizes(settings: Settings, specs: Mapping[str, Spec]) -> None:
    """Make the sizes that inputs found by trial have brought with them known by name."""
    settings.defaults |= {name: size for spec in specs.values() for name, size in spec.sizes.items()}


def _agree(some: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return all(values.get(key) == value for key, value in some.items())
