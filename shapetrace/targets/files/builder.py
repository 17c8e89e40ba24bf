"""Building the user's model from a class or factory, at sizes found by trial where it needs them."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.targets.factories import call_with_settings, own_defaults, parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.forecasting import Choice
from shapetrace.targets.inputs import make_inputs, model_name
from shapetrace.targets.prepared import constructing
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings
from shapetrace.targets.trials import Place, try_out


class _Failure(NamedTuple):
    choice: Choice
    values: dict[str, Any]  # the settings that had a part in it
    place: Place


class Builder:
    def __init__(self, factory: Any, request: Request, is_forecaster: bool) -> None:
        self.factory, self.request, self._is_forecaster = factory, request, is_forecaster
        self.stated = own_defaults(factory, request.new_settings())

    def settings(self, choice: Choice) -> Settings:
        """The usual defaults, under the factory's own, under the chosen sizes, under what the user gave."""
        settings = self.request.new_settings()
        settings.require_like(own_defaults(self.factory, settings))
        if not (self._is_forecaster or self.request.toy):
            settings.defaults |= self.stated
            return settings

        parameters = parameters_of(self.factory)
        optional = [key for key, parameter in parameters.items() if parameter.default is not parameter.empty]
        forecasting.check_settings(settings, exempt=optional)
        sizes = {key: size for key, size in choice.sizes.items() if _shrinks(size, self.stated.get(key))}
        settings.defaults |= forecasting.USUAL | self.stated | sizes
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

    def choose(self) -> Choice:
        """The first toy sizes, and ties between settings, at which the model runs."""
        if self.request.toy:
            choices = forecasting.toy_choices(lambda choice: self.settings(choice).values)
            # Last come its own sizes, which the given inputs may assume.
            return self._first_that_runs(choices if self._is_forecaster else [*choices, Choice()])
        if self._is_forecaster:
            return Choice(ties=self._first_that_runs(forecasting.NARROW_CHOICES).ties)
        return Choice()

    def _first_that_runs(self, choices: list[Choice]) -> Choice:
        failures: list[_Failure] = []
        for choice in choices:
            settings = self.settings(choice)
            values = settings.values
            if any(_agree(failure.values, values) for failure in failures):
                continue
            place = try_out(partial(self._run, settings), self.request.device, self.request.train)
            if place is None:
                return choice
            if not choice.ties:
                involved = {key: values.get(key) for key in (*settings.read, *settings.used)}
                failures.append(_Failure(choice, involved, place))
        # The largest sizes fail for the model's own reasons. Show that at the smallest that fail alike.
        return next(failure.choice for failure in failures if failure.place == failures[-1].place)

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
