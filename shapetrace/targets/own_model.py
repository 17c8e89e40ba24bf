"""Preparing the user's own model: a class, a factory or an instance."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.schema import Notice
from shapetrace.targets import forecasting
from shapetrace.targets.configs import missing_settings
from shapetrace.targets.factories import call_with_settings, own_defaults, parameters_of
from shapetrace.targets.finding import find_target
from shapetrace.targets.importing import explain_failure
from shapetrace.targets.inputs import make_inputs, model_name
from shapetrace.targets.prepared import Prepared, assemble, constructing, seed_everything
from shapetrace.targets.probing import Place, try_out
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings


def prepare_own_model(request: Request) -> Prepared:
    seed_everything(request.seed)  # an instance draws its weights while its file is imported
    target, name = find_target(request.target)
    if _is_model_itself(target, request):
        return _prepare_instance(target, name, request)
    if isinstance(target, type) and not hasattr(target, "forward") and "__call__" not in dir(target):
        raise UsageError(
            f"{target.__name__} is not an nn.Module. Name the network that it wraps, "
            "or run its script under shapetrace watch."
        )

    builder = _Builder(target, request)
    sizes, ties = builder.choose_sizes()
    settings = builder.settings(sizes, ties)
    try:
        model = builder.build(settings)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        advice = "" if isinstance(error, ImportError) else " Check its settings (--set, --config)."
        raise UsageError(f"Cannot build {model_name(target)}: {explain_failure(error)}{advice}") from None

    usual_inputs = forecasting.usual_inputs(model, settings.values)
    if not (usual_inputs or request.toy):
        # A factory was offered the forecasting defaults before its model's signature could be seen.
        stated = own_defaults(target, settings)
        if borrowed := [key for key in settings.read if key not in (*settings.given, *stated, "B")]:
            raise missing_settings(model_name(target), borrowed, settings)
    prepared = assemble(request, name, model, settings, usual_inputs, fresh=isinstance(target, type))
    for key, leader in ties.items():
        prepared.warnings.append(f"{key} is set equal to {leader}, because the model does not run otherwise.")
    if request.toy:
        _note_toy_sizes(prepared, sizes)
    return prepared


def _is_model_itself(target: Any, request: Request) -> bool:
    """An instance, or a function whose parameters are the inputs, as opposed to something that builds one."""
    if isinstance(target, type):
        return False
    return isinstance(target, nn.Module) or bool(request.inputs.keys() & parameters_of(target).keys())


def _prepare_instance(model: Any, name: str, request: Request) -> Prepared:
    settings = Settings(request.settings, request.config)
    _check_settings(settings, {})
    if forecasting.input_roles(model):
        kept = {
            key: getattr(model, key) for key in forecasting.SIZES if type(getattr(model, key, None)) is int
        }
        settings.defaults |= {
            key: forecasting.USUAL[key]
            for key in ("seq_len", "label_len", "pred_len", "enc_in", "freq", "embed")
        } | kept
        forecasting.complete(settings, {}, request.device)
    prepared = assemble(
        request, name, model, settings, forecasting.usual_inputs(model, settings.values), fresh=False
    )
    if request.toy:
        prepared.warnings.append("--toy has no effect on a model that is already built.")
    return prepared


def _check_settings(settings: Settings, defaults: Mapping[str, Any]) -> None:
    """Catch a value that cannot be what the default is. A list or None may stand for a number in research code."""
    settings.require_at_least("B", 1)
    for key, default in defaults.items():
        value = settings.given.get(key)
        if value is None:
            continue
        if isinstance(default, bool) and not isinstance(value, int):
            settings.require_kind(key, bool)
        elif isinstance(default, int | float) and isinstance(value, str):
            settings.require_kind(key, type(default))
        elif isinstance(default, list | tuple):
            settings.require_kind(key, list)


def _note_toy_sizes(prepared: Prepared, sizes: Mapping[str, Any]) -> None:
    settings = prepared.settings
    shrunk = [
        key for key in sizes if key not in settings.given and (key in settings.read or key in settings.used)
    ]
    if shrunk:
        listed = ", ".join(f"{key}={settings.values[key]}" for key in shrunk)
        prepared.notices.append(Notice("toy_sizes", {"sizes": listed}))
    elif not (sizes.keys() & settings.given.keys()):
        prepared.warnings.append("--toy found no size that it can shrink. Choose small sizes with --set.")


@dataclass
class _Builder:
    factory: Any
    request: Request

    @property
    def offers_usual_settings(self) -> bool:
        is_class = isinstance(self.factory, type)
        return self.request.toy or not is_class or bool(forecasting.input_roles(self.factory))

    def settings(self, sizes: Mapping[str, Any], ties: Mapping[str, str]) -> Settings:
        """The usual defaults, under the factory's own, under `sizes`, under what the user gave."""
        settings = Settings(self.request.settings, self.request.config)
        stated = own_defaults(self.factory, settings)
        _check_settings(settings, stated)
        if not self.offers_usual_settings:
            settings.defaults |= stated
            return settings

        # An optional parameter keeps its own default, even None, unless an input takes its size from it.
        optional = [
            key
            for key, parameter in parameters_of(self.factory).items()
            if parameter.default is not parameter.empty
        ]
        _check_settings(
            settings, {key: value for key, value in forecasting.USUAL.items() if key not in optional}
        )
        for key in forecasting.SIZES:
            if isinstance(settings.given.get(key, 1), int | float | str) or key in (
                "seq_len",
                "d_model",
                "n_heads",
            ):
                settings.require_at_least(key, 1 if key in forecasting.POSITIVE_SIZES else 0)
        lists = [key for key, value in stated.items() if type(value) is not type(sizes.get(key, value))]
        settings.defaults |= (
            forecasting.USUAL | stated | {key: sizes[key] for key in sizes if key not in lists}
        )
        forecasting.complete(settings, ties, self.request.device)
        for key in optional:
            follows = key in (*sizes, *ties) or (sizes and key in ("dec_in", "c_out"))
            if key in stated and not follows:
                settings.defaults[key] = stated[key]
            elif key not in stated and key not in ("seq_len", "label_len", "pred_len", "enc_in"):
                settings.defaults.pop(key, None)
        return settings

    def build(self, settings: Settings) -> Any:
        with constructing(self.request) as adopt:
            model = call_with_settings(self.factory, settings)
            if not callable(model):
                raise UsageError(
                    f"{model_name(self.factory)} returned a {type(model).__name__}, not a model."
                )
            adopt(model)
        return model

    def choose_sizes(self) -> tuple[dict[str, Any], dict[str, str]]:
        """The first toy sizes, and ties between settings, at which the model runs."""
        given = self.settings({}, {}).given
        if self.request.toy:
            candidates = [*forecasting.toy_candidates(given)]
            if not forecasting.input_roles(self.factory):
                candidates.append(({}, {}))  # its own sizes, which the given inputs may assume
        elif isinstance(self.factory, type) and forecasting.input_roles(self.factory):
            candidates = [*forecasting.narrow_candidates()]
        else:
            return {}, {}

        failures: list[
            tuple[dict[str, Any], dict[str, Any], Place]
        ] = []  # sizes, the values that mattered, where
        for sizes, ties in candidates:
            settings = self.settings(sizes, ties)
            values = settings.values
            if any(all(values.get(key) == mattered[key] for key in mattered) for _, mattered, _ in failures):
                continue
            place = try_out(lambda: self._run(settings), self.request.device, self.request.train)  # noqa: B023
            if place is None:
                return (sizes if self.request.toy else {}), ties
            if not ties:
                failures.append(
                    (sizes, {key: values.get(key) for key in (*settings.read, *settings.used)}, place)
                )
        # It fails at every size. Show the failure of the usual sizes, at the smallest sizes that share it.
        sizes = next(sizes for sizes, _, place in failures if place == failures[-1][2])
        return (sizes if self.request.toy else {}), {}

    def _run(self, settings: Settings) -> None:
        model = self.build(settings)
        usual = forecasting.usual_inputs(model, settings.values)
        # Sizes are chosen for the usual inputs: a wrong one from the user should crash, not be accommodated.
        given = {
            name: spec
            for name, spec in self.request.inputs.items()
            if name not in usual or spec.dims is None and not spec.file
        }
        inputs = make_inputs(model, usual, given, settings, self.request.seed, self.request.device)
        if isinstance(model, nn.Module):
            model.train(self.request.train).to(self.request.device)
        args, kwargs = inputs.arrange(model)
        model(*args, **kwargs)
