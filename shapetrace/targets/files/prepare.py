"""Preparing the user's own model: a class, a factory or an instance."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.factories import parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.builder import Builder
from shapetrace.targets.files.finding import find_target
from shapetrace.targets.files.forecasting import TrialSettings
from shapetrace.targets.inputs import model_name
from shapetrace.targets.messages import cannot_build
from shapetrace.targets.prepared import Prepared, assemble, seed_everything
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings


def prepare_own_model(request: Request) -> Prepared:
    seed_everything(request.seed)  # an instance draws its weights while its file is imported
    target, name, file, full_target = find_target(request.target)
    request = replace(request, target=full_target)
    if _is_model_itself(target, request):
        return _prepare_instance(target, name, request)
    if isinstance(target, type) and not hasattr(target, "forward") and "__call__" not in dir(target):
        raise UsageError(
            f"{target.__name__} is not an nn.Module. Name the network that it wraps, "
            "or run its script under shapetrace watch."
        )

    model, settings, choice, builder = _build(target, file, request)
    usual_inputs = forecasting.usual_inputs(model, settings.values)
    prepared = assemble(request, name, model, settings, usual_inputs, fresh=isinstance(target, type))
    for key, leader in choice.ties.items():
        prepared.warnings.append(f"{key} is set equal to {leader}, because the model does not run otherwise.")
    if request.toy:
        _note_toy_sizes(prepared, choice.sizes, builder.found_no_sizes)
    if builder.fills_in_defaults:
        _note_origins(prepared, builder, choice)
    return prepared


class _Built(NamedTuple):
    """A model, with the settings that it got and how they were chosen."""

    model: Any
    settings: Settings
    choice: TrialSettings
    builder: Builder


def _build(factory: Any, file: Path | None, request: Request) -> _Built:
    def build_as(is_forecaster: bool) -> _Built:
        builder = Builder(factory, file, request, is_forecaster)
        choice = builder.choose()
        settings = builder.settings(choice)
        try:
            return _Built(builder.build(settings), settings, choice, builder)
        except UsageError:
            raise
        except (Exception, SystemExit) as error:
            raise cannot_build(model_name(factory), error) from None

    if isinstance(factory, type) or request.toy:
        return build_as(bool(forecasting.input_roles(factory)))

    # Only a forecaster gets the usual settings, and only a call can tell what a function returns.
    try:
        built = build_as(is_forecaster=False)
    except UsageError as error:
        with suppress(UsageError):
            built = build_as(is_forecaster=True)
            if forecasting.input_roles(built.model):
                return built
        raise error from None
    return build_as(is_forecaster=True) if forecasting.input_roles(built.model) else built


def _is_model_itself(target: Any, request: Request) -> bool:
    """An instance, or a function whose parameters are the inputs, as opposed to something that builds one."""
    if isinstance(target, type):
        return False
    return isinstance(target, nn.Module) or bool(request.inputs.keys() & parameters_of(target).keys())


def _prepare_instance(model: Any, name: str, request: Request) -> Prepared:
    settings = request.new_settings()
    settings.require_at_least("B", 1)
    if forecasting.input_roles(model):
        forecasting.check_settings(settings)
        settings.defaults |= {
            key: forecasting.USUAL[key] for key in (*forecasting.SERIES_SIZES, "freq", "embed")
        }
        forecasting.take_sizes_from(model, settings)
        forecasting.complete(settings, {}, request.device)
    usual_inputs = forecasting.usual_inputs(model, settings.values)
    prepared = assemble(request, name, model, settings, usual_inputs, fresh=False)
    if request.toy:
        prepared.warnings.append("--toy has no effect on a model that is already built.")
    return prepared


def _note_toy_sizes(prepared: Prepared, sizes: Mapping[str, Any], found_no_sizes: bool) -> None:
    settings = prepared.settings
    involved = [key for key in sizes if key in settings.read or key in settings.used]
    shrunk = [key for key in involved if key not in settings.given and settings.values.get(key) == sizes[key]]
    if shrunk:
        listed = ", ".join(f"{key}={settings.values[key]}" for key in shrunk)
        prepared.notices.append(Notice("toy_sizes", {"sizes": listed}))
    if found_no_sizes:
        prepared.warnings.append(
            "--toy found no sizes at which the model runs, and shows one failure. If the sizes cause it, "
            "choose others with --set."
        )
    elif not shrunk and settings.given.keys().isdisjoint(involved):
        prepared.warnings.append("--toy found no size that it can shrink. Choose small sizes with --set.")


def _note_origins(prepared: Prepared, builder: Builder, choice: TrialSettings) -> None:
    """Say which settings came from the model's project, and which were only assumed."""
    settings, from_project, assumed = prepared.settings, [], []
    for key in dict.fromkeys([*settings.read, *builder.read_in_trial]):
        value = settings.defaults.get(key)
        if key in (*settings.given, *builder.stated, *choice.ties) or key not in settings.defaults:
            continue
        if key in builder.project and builder.project[key].value == value:
            from_project.append(key)
        elif key in forecasting.USUAL and key not in (*forecasting.OF_THE_RUN, *choice.sizes):
            assumed.append(key)
    if from_project:
        files = ", ".join(dict.fromkeys(builder.project[key].file for key in from_project))
        prepared.notices.append(
            Notice("project_settings", {"files": files, "names": ", ".join(from_project)})
        )
    if assumed:
        prepared.notices.append(Notice("usual_settings", {"names": ", ".join(assumed)}))
        listed = ", ".join(f"{key}={settings.defaults[key]}" for key in assumed)
        prepared.warnings.append(
            f"The model's project gives no usable value for these settings, so they are assumed: {listed}. "
            "Give its own with --set."
        )
