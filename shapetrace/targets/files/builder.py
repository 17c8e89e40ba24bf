"""Building the user's model from a class or factory, at sizes found by trial where it needs them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.targets.factories import call_with_settings, own_defaults, parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.forecasting import TrialSettings
from shapetrace.targets.files.project_settings import ProjectDefault, keys_with_fallbacks, project_defaults
from shapetrace.targets.inputs import make_inputs, model_name
from shapetrace.targets.prepared import constructing
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings
from shapetrace.targets.trials import TOO_LARGE, Place, Trials
from shapetrace.targets.watchdog import SearchTooCostly

_TRIAL_MEGABYTES = 512


class _Failure(NamedTuple):
    """A trial at which the model did not run."""

    choice: TrialSettings
    values: dict[str, Any]  # the settings that had a part in it
    place: Place


class Builder:
    """Works out the settings of one class or factory and builds its model, for `prepare_own_model`."""

    def __init__(self, factory: Any, file: Path | None, request: Request, is_forecaster: bool) -> None:
        self.factory, self.request, self._file, self._is_forecaster = factory, request, file, is_forecaster
        self.stated = own_defaults(factory, request.new_settings())
        self.fills_in_defaults = is_forecaster or request.toy
        self.found_no_sizes = False
        self.read_in_trial: list[str] = []  # by the last one, whose forward may have read more than a build

    @cached_property
    def project(self) -> dict[str, ProjectDefault]:
        found = project_defaults(self._file) if self._file and self.fills_in_defaults else {}
        return {key: default for key, default in found.items() if forecasting.can_use(key, default.value)}

    @cached_property
    def _usual(self) -> dict[str, Any]:
        own = keys_with_fallbacks(self._file).difference(forecasting.OF_THE_RUN) if self._file else ()
        return {key: value for key, value in forecasting.USUAL.items() if key not in own}

    def settings(self, choice: TrialSettings) -> Settings:
        """Weakest first: the usual defaults, the project's, the factory's, `choice`, the user's."""
        settings = self.request.new_settings()
        settings.require_like(own_defaults(self.factory, settings))
        if not self.fills_in_defaults:
            settings.defaults |= self.stated
            return settings

        parameters = parameters_of(self.factory)
        optional = [key for key, parameter in parameters.items() if parameter.default is not parameter.empty]
        forecasting.check_settings(settings, exempt=optional)
        own = {
            key: value
            for key, (value, _) in self.project.items()
            if not (choice.switches_on and value in (0, 1, None) and key in self._usual)
        } | self.stated
        defaults = self._usual | own
        sizes = {
            key: size
            for key, size in choice.sizes.items()
            if (key in defaults or key in forecasting.USUAL) and _shrinks(size, own.get(key))
        }
        settings.defaults |= defaults | sizes
        forecasting.complete(settings, choice.ties, self.request.device)
        # An optional parameter keeps its own default, even None, unless it must agree with the inputs.
        for key in optional:
            if key in self.stated and not (key in (*sizes, *choice.ties) or self._follows_a_leader(key)):
                settings.defaults[key] = self.stated[key]
            elif key not in self.stated and key not in forecasting.SERIES_SIZES:
                settings.defaults.pop(key, None)
        return settings

    def _follows_a_leader(self, key: str) -> bool:
        """Whether `key` is a synonym with the same default as its leader, like c_out=7 beside enc_in=7."""
        leader = forecasting.SYNONYMS.get(key)
        return leader in self.stated and self.stated[leader] == self.stated[key]

    def build(self, settings: Settings) -> Any:
        with constructing(self.request) as adopt:
            model = call_with_settings(self.factory, settings)
            if not callable(model):
                raise UsageError(
                    f"{model_name(self.factory)} returned a {type(model).__name__}, not a model."
                )
            adopt(model)
        if forecasting.input_roles(model) and not settings.is_handed_over:
            forecasting.take_sizes_from(model, settings)
        return model

    def choose(self) -> TrialSettings:
        """The first toy sizes, and ties between settings, at which the model runs."""
        if self.request.toy:
            choices = forecasting.toy_choices(lambda choice: self.settings(choice).values)
            # Last come its own sizes, which the given inputs may assume.
            return self._first_that_runs(choices if self._is_forecaster else [*choices, TrialSettings()])
        if self._is_forecaster:
            with suppress(SearchTooCostly):  # the user has asked for these sizes, whatever they cost
                return replace(self._first_that_runs(forecasting.NARROW_CHOICES), sizes={})
        return TrialSettings()

    def _first_that_runs(self, choices: list[TrialSettings]) -> TrialSettings:
        trials = Trials(self.request.device, self.request.train, _TRIAL_MEGABYTES << 20)
        failures: list[_Failure] = []
        for choice in choices:
            settings = self.settings(choice)
            values = settings.values
            if any(_agree(failure.values, values) for failure in failures):
                continue
            sizes = ", ".join(f"{key}={values.get(key)}" for key in ("seq_len", "pred_len", "d_model"))
            place = trials.run(partial(self._run, settings), sizes)
            self.read_in_trial = list(settings.read)
            if place is None:
                return choice
            involved = {key: values.get(key) for key in (*settings.read, *settings.used)}
            failures.append(_Failure(choice, involved, place))
            if trials.is_exhausted:
                break

        self.found_no_sizes = True
        errors = [
            it for it in failures if it.place != TOO_LARGE and it.choice == TrialSettings(it.choice.sizes)
        ]
        if not errors:
            raise SearchTooCostly(
                f"at its smallest sizes {model_name(self.factory)} still allocates more than "
                f"{_TRIAL_MEGABYTES} MB, or computes too much for a toy"
            )
        # The largest sizes fail for the model's own reasons. Show that at the smallest that fail alike.
        return next(error.choice for error in errors if error.place == errors[-1].place)

    def _run(self, settings: Settings) -> None:
        model = self.build(settings)
        usual = forecasting.usual_inputs(model, settings.values)
        # Sizes are chosen for the usual inputs: a wrong one from the user should crash, not be accommodated.
        given = {
            name: spec for name, spec in self.request.inputs.items() if name not in usual or spec.is_none
        }
        inputs = make_inputs(model, usual, given, settings, self.request.seed, self.request.device)
        if isinstance(model, nn.Module):
            model.train(self.request.train).to(self.request.device)
        args, kwargs = inputs.arrange(model)
        model(*args, **kwargs)


def _shrinks(size: Any, stated: Any) -> bool:
    return stated is None or (type(size) is type(stated) and size < stated)


def _agree(some: Mapping[str, Any], values: Mapping[str, Any]) -> bool:
    return all(values.get(key) == value for key, value in some.items())
