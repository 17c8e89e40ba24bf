"""The single `configs` object that research code takes, and a way to see what a model reads from one."""

import argparse
import copy
from collections.abc import Iterator
from typing import Any

from shapetrace.capture.axes.building import named
from shapetrace.errors import UsageError
from shapetrace.targets.messages import did_you_mean
from shapetrace.targets.settings import Settings


class MissingSetting(AttributeError, KeyError):
    """Both of these, so that `getattr(configs, key, default)` and `except KeyError` work as usual."""

    def for_user(self, model_name: str, settings: Settings) -> UsageError:
        return missing_settings(model_name, [self.args[0]], settings)


def missing_settings(model_name: str, keys: list[str], settings: Settings) -> UsageError:
    options = " ".join(f"--set {key}=VALUE" for key in keys)
    slips = [key for key in settings.unused() if did_you_mean(key, keys) and key not in settings.defaults]
    aside = f" (it was given {', '.join(slips)})" if slips else ""
    noun = "setting" if len(keys) == 1 else "settings"
    return UsageError(
        f"{model_name} needs the {noun} {', '.join(keys)}{aside}. Add {options}, or use --config FILE."
    )


class Section(dict[str, Any]):
    """A nested part of a config: a dict that also answers to attributes."""

    def __init__(self, prefix: str = "", values: Any = ()) -> None:
        self.__dict__["_prefix"] = prefix
        super().__init__({key: _nested(f"{prefix}{key}.", value) for key, value in dict(values).items()})

    def __missing__(self, key: str) -> Any:
        raise MissingSetting(self.__dict__.get("_prefix", "") + str(key))

    def __getattr__(self, key: str) -> Any:
        return self[key]


def _nested(prefix: str, value: Any) -> Any:
    if not isinstance(value, dict):
        return copy.copy(value)  # a model may change a list in place, and may be built again
    return Section(prefix, {key: sized(key, item) for key, item in value.items()})


class Configs(argparse.Namespace):
    """Settings as attributes, like the result of an argument parser, and also by key."""

    def __init__(self, values: dict[str, Any]) -> None:
        vars(self).update({key: _nested(f"{key}.", value) for key, value in values.items()})

    def __getattr__(self, key: str) -> Any:
        raise MissingSetting(key)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    def __setitem__(self, key: str, value: Any) -> None:
        setattr(self, key, value)

    def keys(self) -> Any:
        return vars(self).keys()

    def items(self) -> Any:
        return vars(self).items()


def sized(key: object, value: Any) -> Any:
    """`value` as a named size, if it can be one."""
    return named(key, value) if type(value) is int and isinstance(key, str) and key.isidentifier() else value


class Observed:
    """Stands in for a settings object: notes each setting that is read, and hands out whole numbers as named sizes."""

    def __init__(self, subject: Any, read: dict[str, Any], used: set[str]) -> None:
        object.__setattr__(self, "state", (subject, read, used, set()))

    def __getattribute__(self, key: str) -> Any:
        subject, read, used, written = _state(self)
        if key in ("__deepcopy__", "__copy__", "__reduce_ex__"):
            return object.__getattribute__(self, key)
        if isinstance(subject, Configs) and key not in subject:
            if key == "get":
                return lambda key, default=None: getattr(self, key, default)
            if key in ("__dict__", "items"):  # taken wholesale, so any of them may matter
                used.update(vars(subject))
        value = getattr(subject, key)
        if key.startswith("_") or key in written or callable(value):
            return value
        read.setdefault(key, value)
        return sized(key, value)

    def __setattr__(self, key: str, value: Any) -> None:
        subject, _, _, written = _state(self)
        written.add(key)
        setattr(subject, key, value)

    def __delattr__(self, key: str) -> None:
        delattr(_state(self)[0], key)

    def __getitem__(self, key: str) -> Any:
        subject, read, _, written = _state(self)
        value = subject[key]
        if key not in written:
            read.setdefault(key, value)
        return sized(key, value)

    def __setitem__(self, key: str, value: Any) -> None:
        subject, _, _, written = _state(self)
        written.add(key)
        subject[key] = value

    def __contains__(self, key: str) -> bool:
        return key in _state(self)[0]

    def __iter__(self) -> Iterator[Any]:
        subject = _state(self)[0]
        return iter(vars(subject) if isinstance(subject, Configs) else subject)

    def __repr__(self) -> str:
        return repr(_state(self)[0])

    def __copy__(self) -> "Observed":
        subject, read, used, _ = _state(self)
        return Observed(copy.copy(subject), read, used)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Observed":
        subject, read, used, _ = _state(self)
        return Observed(copy.deepcopy(subject, memo), read, used)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return copy.copy, (_state(self)[0],)  # a pickle holds the real object


def _state(observed: Observed) -> tuple[Any, dict[str, Any], set[str], set[str]]:
    return object.__getattribute__(observed, "state")
