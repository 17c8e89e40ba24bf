"""Preparing the user's own model: a class, a factory or an instance."""

import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from torch import nn

from shapetrace.errors import AbsentPackage, Incomplete, UsageError
from shapetrace.targets.configs import ask_for
from shapetrace.targets.factories import parameters_of
from shapetrace.targets.files import forecasting
from shapetrace.targets.files.builder import Builder, with_sizes
from shapetrace.targets.files.defaults import Defaults
from shapetrace.targets.files.finding import FoundTarget, find_target, require_forward
from shapetrace.targets.files.origins import describe_rivals, note_inputs, note_origins, note_rival_models
from shapetrace.targets.files.series_inputs import input_roles, required_inputs, usual_inputs
from shapetrace.targets.files.toy_sizes import TrialSettings
from shapetrace.targets.inputs import check_input_names, model_name
from shapetrace.targets.messages import cannot_build
from shapetrace.targets.prepared import Prepared, assemble, seed_everything
from shapetrace.targets.request import Request
from shapetrace.targets.settings import Settings
from shapetrace.targets.specs import Spec


def prepare_own_model(request: Request) -> Prepared:
    seed_everything(request.seed)  # an instance draws its weights while its file is imported
    found = find_target(request.target)
    try:
        return _prepare(found, request)
    except UsageError as error:
        if not (request.toy and found.variants):
            raise
        # Its authors build the class only through these.
        place, _, name = found.full_target.rpartition(":")
        variant = find_target(f"{place}:{found.variants[0]}")
        try:
            return _prepare(variant._replace(rivals=found.variants[1:] or [name]), request)
        except AbsentPackage:
            raise
        except UsageError:
            raise error from None


def _prepare(found: FoundTarget, request: Request) -> Prepared:
    target, name, file, full_target, rivals, _ = found
    request = replace(request, target=full_target)
    if _is_model_itself(target, request):
        require_forward(target)
        return _prepare_instance(target, name, request)
    if isinstance(target, type) and not hasattr(target, "forward") and "__call__" not in dir(target):
        raise UsageError(
            f"{target.__name__} is not an nn.Module. Name the network that it wraps, "
            "or run its script under shapetrace watch."
        )

    try:
        model, settings, choice, builder = _build(target, file, request)
    except UsageError:
        require_forward(target)  # or no setting would help
        raise
    inputs = _inputs(model, settings, builder)
    prepared = assemble(request, name, model, settings, inputs, fresh=isinstance(target, type))
    note_origins(prepared, builder, choice)
    note_inputs(prepared, builder, inputs)
    note_rival_models(prepared, rivals)
    return prepared


class _Built(NamedTuple):
    """A model, with the settings that it got and how they were chosen."""

    model: Any
    settings: Settings
    choice: TrialSettings
    builder: Builder


def _build(factory: Any, file: Path | None, request: Request) -> _Built:
    def build_as(may_forecast: bool) -> _Built:
        builder = Builder(Defaults(factory, file, request, may_forecast))
        choice = builder.choose()
        try:
            return _build_at(choice, builder)
        except Incomplete:
            if not builder.settings_to_ask_for:
                builder.find_missing()
            return _build_at(choice, builder)

    if isinstance(factory, type) or request.toy:
        return build_as(may_forecast=False)

    # Only a forecaster gets the usual settings, and only a call can tell what a function returns.
    try:
        built = build_as(may_forecast=False)
    except UsageError as error:
        with suppress(UsageError):
            built = build_as(may_forecast=True)
            if input_roles(built.model):
                return built
        raise error from None
    return build_as(may_forecast=True) if input_roles(built.model) else built


def _build_at(choice: TrialSettings, builder: Builder) -> _Built:
    settings = builder.defaults.settings(choice)
    if builder.settings_to_ask_for:
        is_class = isinstance(builder.factory, type)
        raise _asking(
            builder, settings, _missing_inputs(builder.factory, settings, builder) if is_class else []
        )
    try:
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # meant for its authors
            return _Built(builder.build(settings), settings, choice, builder)
    except UsageError:
        raise
    except (Exception, SystemExit) as error:
        raise cannot_build(model_name(builder.factory), error) from None


def _inputs(model: Any, settings: Settings, builder: Builder) -> dict[str, Spec]:
    if missing := _missing_inputs(model, settings, builder):
        check_input_names(model, builder.request.inputs)
        if builder.other_version:
            raise UsageError(f"{model_name(model)} fails: {builder.last_error}. {builder.other_version}")
        raise _asking(builder, settings, missing)
    inputs = builder.found_inputs or builder.furthest_inputs or builder.likely_inputs(model, settings)
    with_sizes(settings, inputs)
    return inputs


def _missing_inputs(model: Any, settings: Settings, builder: Builder) -> list[str]:
    """Those that no trial has found. A forecaster's series is not among them: its failure is to be shown."""
    if builder.found_inputs is not None:
        return []
    likeliest = builder.furthest_inputs or builder.likely_inputs(model, settings)
    wanted = required_inputs(model, builder.given)
    return [name for name in wanted if name not in likeliest or likeliest[name].is_none]


def _asking(builder: Builder, settings: Settings, inputs: list[str]) -> Incomplete:
    perhaps = [key for key in builder.may_be_missing if key not in builder.settings_to_ask_for]
    notes = [describe_rivals(builder.defaults, builder.settings_to_ask_for)]
    if builder.found_no_sizes and builder.last_error and not builder.missing.to_ask_for:
        notes.append(f"With the likeliest that were tried, it fails: {builder.last_error}.")
    return ask_for(model_name(builder.factory), settings, builder.settings_to_ask_for, inputs, perhaps, notes)


def _is_model_itself(target: Any, request: Request) -> bool:
    """An instance, or a function whose parameters are the inputs, as opposed to something that builds one."""
    if isinstance(target, type):
        return False
    return isinstance(target, nn.Module) or bool(request.inputs.keys() & parameters_of(target).keys())


def _prepare_instance(model: Any, name: str, request: Request) -> Prepared:
    settings = request.new_settings()
    settings.require_at_least("B", 1)
    if input_roles(model):
        forecasting.check_settings(settings)
        settings.defaults |= {
            key: forecasting.USUAL[key] for key in (*forecasting.SERIES_SIZES, "freq", "embed")
        }
        forecasting.take_sizes_from(model, settings)
        forecasting.complete(settings, {})
    prepared = assemble(request, name, model, settings, usual_inputs(model, settings.values), fresh=False)
    if request.toy:
        prepared.warnings.append("--toy has no effect on a model that is already built.")
    return prepared
