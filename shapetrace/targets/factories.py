"""Calling a model's class or factory with settings, as keyword arguments or as one `configs` object."""

import dataclasses
import inspect
import re
import sys
import typing
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from shapetrace.errors import UnknownSettings
from shapetrace.source.signatures import signature_of
from shapetrace.targets.configs import Configs, ConfigsDict, MissingSetting, ask_for, call_named, for_model
from shapetrace.targets.inputs import VARIADIC, Parameter, model_name
from shapetrace.targets.messages import did_you_mean
from shapetrace.targets.project.expressions import CONFIGS_NAME
from shapetrace.targets.settings import Settings

_SIMPLE_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)}


def parameters_of(factory: Callable[..., Any]) -> dict[str, Parameter]:
    if getattr(factory, "__init__", None) is nn.Module.__init__:
        return {}
    try:
        return dict(signature_of(factory).parameters)
    except (TypeError, ValueError):
        return {}


def own_defaults(factory: Callable[..., Any], settings: Settings) -> dict[str, Any]:
    """The defaults that the factory states. Checks the given settings against its annotations on the way."""
    defaults: dict[str, Any] = {}
    for name, parameter in parameters_of(factory).items():
        if config_class := config_class_of(factory, parameter):
            defaults |= own_defaults(config_class, settings)
        elif isinstance(parameter.default, bool | int | float | str | list | tuple):
            defaults[name] = parameter.default
        kind = _SIMPLE_TYPES.get(getattr(parameter.annotation, "__name__", str(parameter.annotation)))
        if kind and settings.given.get(name) is not None:
            settings.require_kind(name, kind)
    return defaults


def call_with_settings(factory: Callable[..., Any], settings: Settings) -> Any:
    parameters = parameters_of(factory)
    arguments = _arguments(factory, settings)
    takes_any = any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters.values())
    if takes_any and not settings.is_handed_over:
        keys = [key for key in settings.values if key in settings.given or key in settings.keywords]
        for name in [key for key in keys if key not in (*parameters, *settings.used, "B")]:
            arguments[name] = _argument(name, settings)
    positional = [
        key for key in arguments if key in parameters and parameters[key].kind is Parameter.POSITIONAL_ONLY
    ]
    keywords = {name: value for name, value in arguments.items() if name not in positional}
    try:
        return call_named(factory, [arguments[name] for name in positional], keywords, arguments)
    except MissingSetting as error:
        raise error.for_user(model_name(factory), settings) from None
    except KeyError as error:
        key = str(error.args[0]) if error.args else ""
        if takes_any and key.isidentifier() and key not in settings.given.values():
            raise ask_for(model_name(factory), settings, [key]) from None
        raise
    except TypeError as error:  # it has passed its **kwargs on to something that refuses one
        for key in (key for key in settings.assigned if key not in parameters):
            if f"unexpected keyword argument {key!r}" in str(error):
                problem = f"{model_name(factory)} has no such setting.{did_you_mean(key, parameters)}"
                raise UnknownSettings(f"--set {key}: {problem}", [key]) from None
        raise


def _arguments(factory: Callable[..., Any], settings: Settings) -> dict[str, Any]:
    arguments, missing = {}, []
    for name, parameter in parameters_of(factory).items():
        if parameter.kind in VARIADIC:
            continue
        config_class = config_class_of(factory, parameter)
        if config_class or _takes_all_settings(factory, parameter, settings):
            # A config file may keep the model's settings in a section named after the parameter.
            if isinstance(settings.given.get(name), dict):
                settings.given = settings.given.pop(name) | settings.given
            if config_class:
                arguments[name] = call_with_settings(config_class, settings)
            else:
                is_dict = re.search(r"\b(dict|Dict|Mapping)\b", str(parameter.annotation))
                arguments[name] = ConfigsDict(settings) if is_dict else Configs(settings)
                settings.is_handed_over = True
        elif name in settings.values:
            arguments[name] = _argument(name, settings)
        elif parameter.default is Parameter.empty:
            missing.append(name)
    if missing:
        raise ask_for(model_name(factory), settings, missing)
    return arguments


def _argument(name: str, settings: Settings) -> Any:
    settings.read[name] = settings.values[name]
    return for_model(settings.values[name])


def _constructor(factory: Any) -> Any:
    return factory.__init__ if inspect.isclass(factory) else factory


def config_class_of(factory: Callable[..., Any], parameter: Parameter) -> type | None:
    """The dataclass of settings with which a parameter is annotated, if any."""
    is_optional_part = parameter.default is not Parameter.empty and not CONFIGS_NAME.fullmatch(parameter.name)
    if is_optional_part or parameter.annotation is Parameter.empty:
        return None
    try:
        hint = typing.get_type_hints(_constructor(factory)).get(parameter.name)
    except Exception:  # annotations may name things that exist only for type checkers
        return None
    options = [hint, *typing.get_args(hint)]
    return next((kind for kind in options if isinstance(kind, type) and dataclasses.is_dataclass(kind)), None)


def _takes_all_settings(factory: Callable[..., Any], parameter: Parameter, settings: Settings) -> bool:
    """Whether the parameter is a `configs` object, by its name or by the settings that are read from it."""
    name, values = parameter.name, settings.values
    is_required = parameter.default is Parameter.empty
    if name in values and (name in settings.given or not isinstance(values[name], str)):
        return isinstance(values[name], dict) and bool(CONFIGS_NAME.fullmatch(name)) and is_required
    if CONFIGS_NAME.fullmatch(name) and name not in values:
        # One like conv_params=None may be for a part, and is filled only for the user's own settings.
        offered = settings.given if "_" in name and not _keys_read(factory, name) else values
        has_more_to_give = bool(offered.keys() - parameters_of(factory).keys() - {"B"})
        return is_required or (parameter.default is None and has_more_to_give)
    return is_required and any(it in values or not hasattr(Tensor, it) for it in _keys_read(factory, name))


def _keys_read(factory: Callable[..., Any], name: str) -> list[str]:
    """From a parameter, as in `data.m` or `data["m"]`."""
    try:
        source = inspect.getsource(_constructor(factory))
    except (OSError, TypeError):
        return []
    found = re.findall(rf"""(?<![\w.]){name}(?:\.(\w+)\b(?!\()|(?:\[|\.get\()["'](\w+)["'])""", source)
    return [attribute or key for attribute, key in found]


def lend_globals(factory: Callable[..., Any], source: str, settings: Settings) -> None:
    """A script's model may read the `args` and the `device` that only its main block would define."""
    space = getattr(sys.modules.get(factory.__module__), "__dict__", {})
    main = source.partition("__main__")[2]
    for name in re.findall(r"(?m)^\s+(\w+) *= *\w+\.parse_args\(", main):
        if re.search(rf"\b{name}\.", source.removesuffix(main)) and isinstance(
            space.get(name), Configs | None
        ):
            space[name], settings.is_handed_over = Configs(settings), True
    if re.search(r"(?m)^\s+device *=", main) and "device" in settings.values:
        space.setdefault("device", settings.values["device"])
