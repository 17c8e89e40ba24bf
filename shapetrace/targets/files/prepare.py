"""Preparing the user's own model: a class, a factory or an instance."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from torch import nn

from shapetrace.errors import UsageError
from shapetrace.records.schema import Notice
from shapetrace.targets.factories import parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.builder import Builder
from shapetrace.targets.files.finding import find_target
from shapetrace.targets.files.forecasting import Choice
from shapetrace.targets.inputs import model_name
from shapetrace.targets.messages import cannot_build
from shapetrace.targets.prepared import Prepared, assemble, seed_everything
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings


def prepare_own_model(request: Request) -> Prepared:
    seed_everything(request.seed)  # an instance draws its weights while its file is imported
    target, name, _, full_target = find_target(request.target)
    request = replace(request, target=full_target)
    if _is_model_itself(target, request):
        return _prepare_instance(target, name, request)
    if isinstance(target, type) and not hasattr(target, "forward") and "__call__" not in dir(target):
        raise UsageError(
            f"{target.__name__} is not an nn.Module. Name the network that it wraps, "
            "or run its script under shapetrace watch."
        )

    model, settings, choice = _build(target, request)
    usual_inputs = forecasting.usual_inputs(model, settings.values)
    prepared = assemble(request, name, model, settings, usual_inputs, fresh=isinstance(target, type))
    for key, leader in choice.ties.items():
        prepared.warnings.append(f"{key} is set equal to {leader}, because the model does not run otherwise.")
    if request.toy:
        _note_toy_sizes(prepared, choice.sizes)
    return prepared


def _build(factory: Any, request: Request) -> tuple[Any, Settings, Choice]:
    if isinstance(factory, type) or request.toy:
        return _build_as(factory, request, bool(forecasting.input_roles(factory)))

    # Only a forecaster gets the usual settings, and only a call can tell what a function returns.
    try:
        built = _build_as(factory, request, is_forecaster=False)
    except UsageError as error:
        with suppress(UsageError):
            built = _build_as(factory, request, is_forecaster=True)
            if forecasting.input_roles(built[0]):
                return built
        raise error from None
    return _build_as(factory, request, is_forecaster=True) if forecasting.input_roles(built[0]) else built


def _build_as(factory: Any, request: Request, is_forecaster: bool) -> tuple[Any, Settings, Choice]:
    builder = Builder(factory, request, is_forecaster)
    choice = builder.choose()
    settings = builder.settings(choice)
    try:
        return builder.build(settings), settings, choice
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise cannot_build(model_name(factory), error) from None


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


def _note_toy_sizes(prepared: Prepared, sizes: Mapping[str, Any]) -> None:
    settings = prepared.settings
    involved = [key for key in sizes if key in settings.read or key in settings.used]
    if shrunk := [key for key in involved if key not in settings.given]:
        listed = ", ".join(f"{key}={settings.values[key]}" for key in shrunk)
        prepared.notices.append(Notice("toy_sizes", {"sizes": listed}))
    elif not involved:
        prepared.warnings.append("--toy found no size that it can shrink. Choose small sizes with --set.")
