"""Calling a model's class or factory with settings, as keyword arguments or as one `configs` object."""

import copy
import dataclasses
import inspect
import re
import typing
from collections.abc import Callable
from typing import Any

from torch import nn

from shapetrace.targets.configs import Configs, MissingSetting, missing_settings, sized
from shapetrace.targets.inputs import VARIADIC, Parameter, model_name
from shapetrace.targets.settings import Settings

CONFIGS_NAME = re.compile(r"(\w+_)?(configs?|cfgs?|conf|args|opts?|options|h?params|hp|settings)")
_SIMPLE_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


def parameters_of(factory: Callable[..., Any]) -> dict[str, Parameter]:
    if getattr(factory, "__init__", None) is nn.Module.__init__:
        return {}
    try:
        return dict(inspect.signature(factory).parameters)
    except (TypeError, ValueError):
        return {}


def _config_class(factory: Callable[..., Any], name: str) -> type | None:
    """The dataclass with which a parameter is annotated, if any."""
    try:
        hint = typing.get_type_hints(factory.__init__ if isinstance(factory, type) else factory).get(name)  # type: ignore[misc]
    except Exception:  # annotations may name things that exist only for type checkers
        return None
    options = [hint, *typing.get_args(hint)]
    return next((kind for kind in options if isinstance(kind, type) and dataclasses.is_dataclass(kind)), None)


def own_defaults(factory: Callable[..., Any], settings: Settings) -> dict[str, Any]:
    """The defaults that the factory states. Checks the given settings against its annotations on the way."""
    defaults: dict[str, Any] = {}
    for name, parameter in parameters_of(factory).items():
        if config_class := _config_class(factory, name):
            defaults |= own_defaults(config_class, settings)
        elif isinstance(parameter.default, bool | int | float | str | list | tuple):
            defaults[name] = parameter.default
        kind = _SIMPLE_TYPES.get(getattr(parameter.annotation, "__name__", str(parameter.annotation)))
        if kind and settings.given.get(name) is not None:
            settings.require_kind(name, kind)
    return defaults


def call_with_settings(factory: Callable[..., Any], settings: Settings) -> Any:
    parameters = parameters_of(factory)
    values = settings.values
    arguments: dict[str, Any] = {}
    missing = []
    for name, parameter in parameters.items():
        required = parameter.default is Parameter.empty
        if parameter.kind in VARIADIC:
            continue
        if name not in values and (config_class := _config_class(factory, name)):
            arguments[name] = call_with_settings(config_class, settings)
        elif (
            CONFIGS_NAME.fullmatch(name)
            and isinstance(values.get(name, {}), dict)
            and (
                required
                or name in values
                or (parameter.default is None and values.keys() - parameters.keys() - {"B"})
            )
        ):
            arguments[name] = _configs_object(name, settings)
        elif name in values:
            settings.read[name] = values[name]
            arguments[name] = sized(name, copy.copy(values[name]))
        elif required:
            missing.append(name)
    if missing:
        raise missing_settings(model_name(factory), missing, settings)

    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    if takes_any and not any(isinstance(value, Configs) for value in arguments.values()):
        for name in [key for key in settings.given if key not in (*parameters, *settings.used, "B")]:
            settings.read[name] = values[name]
            arguments[name] = sized(name, values[name])
    positional = [
        name
        for name in arguments
        if name in parameters and parameters[name].kind is Parameter.POSITIONAL_ONLY
    ]
    try:
        return factory(*[arguments.pop(name) for name in positional], **arguments)
    except MissingSetting as error:
        raise error.for_user(model_name(factory), settings) from None
    except KeyError as error:
        if (
            takes_any
            and error.args
            and str(error.args[0]).isidentifier()
            and error.args[0] not in values.values()
        ):
            raise missing_settings(model_name(factory), [error.args[0]], settings) from None
        raise


def _configs_object(name: str, settings: Settings) -> Configs:
    """All the settings, or the section of a config file that is named after the parameter."""
    section = settings.given.pop(name, {})
    settings.given = section | settings.given
    return Configs(settings)
