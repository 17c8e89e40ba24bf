"""The single `configs` object that research code takes, and a way to see what a model reads from one."""

import argparse
import copy
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from shapetrace.capture.axes.construction.building import current_construction
from shapetrace.capture.axes.provenance.attributes import stored_name
from shapetrace.errors import Incomplete
from shapetrace.targets.messages import did_you_mean, some_of
from shapetrace.targets.random_graph import RandomGraph
from shapetrace.targets.settings import Settings


class MissingSetting(AttributeError, KeyError):
    """Both of these, so that `getattr(configs, key, default)` and `except KeyError` work as usual."""

    def for_user(self, model_name: str, settings: Settings) -> Incomplete:
        others = [key for key in self._read_alike() if key not in (self.args[0], *settings.values)]
        return ask_for(model_name, settings, [self.args[0]], perhaps=others)

    def _read_alike(self) -> list[str]:
        """The attributes that the same file reads from the same variable, to spare one run for each."""
        frames = [frame for frame in traceback.extract_tb(self.__traceback__) if frame.filename != __file__]
        line = (frames[-1].line or "") if frames else ""
        holders = [
            name for name in re.findall(rf"(\w+)\.{re.escape(self.args[0])}\b", line) if name != "self"
        ]
        if not holders:
            return []
        source = "".join(line.partition("#")[0] + "\n" for line in linecache.getlines(frames[-1].filename))
        return list(dict.fromkeys(re.findall(rf"\b{holders[-1]}\.(\w+)\b(?!\(| *=[^=])", source)))


def ask_for(
    model_name: str,
    settings: Settings,
    keys: Sequence[str],
    inputs: Sequence[str] = (),
    perhaps: Sequence[str] = (),
    notes: Sequence[str] = (),
) -> Incomplete:
    """One message for all that a model lacks. `perhaps` are settings that it has not yet come to read."""
    needs = [
        f"the {noun}{'s' * (len(names) > 1)} {', '.join(names)}"
        for noun, names in (("setting", keys), ("input", inputs))
        if names
    ]
    slips = [key for key in settings.unused() if did_you_mean(key, keys) and key not in settings.defaults]
    sentences = [
        f"{model_name} needs {' and '.join(needs)}"
        + f" (it was given {', '.join(slips)})" * bool(slips)
        + ".",
        *(settings.unsettled[key] for key in keys if key in settings.unsettled),
        f"It may also need: {some_of(perhaps, 20)}." * bool(perhaps),
        *notes,
        "DIMS is a shape such as B,16,8 or B,16:int64:0..100." * bool(inputs),
    ]
    return Incomplete(" ".join(filter(None, sentences)), keys, inputs, perhaps)


class ConfigSection(dict[str, Any]):
    """A nested part of a config: a dict that also answers to attributes."""

    def __init__(self, prefix: str = "", values: Any = ()) -> None:
        self.__dict__["_prefix"] = prefix
        super().__init__({key: _nested(f"{prefix}{key}.", value) for key, value in dict(values).items()})

    def __missing__(self, key: str) -> Any:
        raise MissingSetting(self.__dict__.get("_prefix", "") + str(key))

    def __getattr__(self, key: str) -> Any:
        return self[key]


def _nested(prefix: str, value: Any) -> Any:
    return ConfigSection(prefix, value) if isinstance(value, dict) else for_model(value)


def for_model(value: Any) -> Any:
    """A setting as the model gets it: a copy, since it may change a list in place and be built again."""
    return value.made() if isinstance(value, RandomGraph) else copy.copy(value)


def call_named(
    factory: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], settings: Mapping[str, Any]
) -> Any:
    """`factory(*args, **kwargs)`. If a model is being built, the `settings` among them name its sizes."""
    construction = current_construction()
    if construction is None:
        return factory(*args, **kwargs)
    # B is left for the inputs to settle, and a section's `d_model` is what --input calls `d_model`.
    construction.names.reserved, construction.names.prefixes_all = {"B"}, False
    return construction.call(factory, args, kwargs, settings)


class Configs(argparse.Namespace):
    """Settings as attributes, like an argument parser's result, and by key. Notes which are read."""

    __slots__ = ("_settings", "_written")

    def __init__(self, settings: Settings) -> None:
        object.__setattr__(self, "_settings", settings)
        object.__setattr__(self, "_written", set())
        _contents(self).update({key: _nested(f"{key}.", value) for key, value in settings.values.items()})

    def __getattribute__(self, key: str) -> Any:
        if key == "__dict__":  # taken wholesale, so all that the user gave may matter
            self._settings.read |= self._settings.given
        elif key in _contents(self) and key not in self._written:
            self._settings.read[key] = self._settings.values[key]
        return object.__getattribute__(self, key)

    def __getattr__(self, key: str) -> Any:
        raise MissingSetting(key)

    def __setattr__(self, key: str, value: Any) -> None:
        self._written.add(key)
        object.__setattr__(self, key, value)

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)

    __setitem__ = __setattr__

    def __contains__(self, key: object) -> bool:
        return key in _contents(self)

    def __repr__(self) -> str:
        return repr(argparse.Namespace(**_contents(self)))

    def __copy__(self) -> "Configs":
        twin = Configs(self._settings)
        _contents(twin).update(_contents(self))
        twin._written.update(self._written)
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Configs":
        twin = copy.copy(self)
        _contents(twin).update(copy.deepcopy(_contents(self), memo))
        return twin

    def __reduce__(self) -> Any:
        return argparse.Namespace, (), _contents(self)

    def get(self, key: str, default: Any = None) -> Any:
        return getattr(self, key, default)

    def keys(self) -> Any:
        return _contents(self).keys()

    def items(self) -> Any:
        return vars(self).items()


class ConfigsDict(ConfigSection):
    """The same for a model that asks for a dict."""

    def __init__(self, settings: Settings) -> None:
        super().__init__("", settings.values)
        self.__dict__["_settings"] = settings

    def __getitem__(self, key: str) -> Any:
        settings = self.__dict__["_settings"]
        if key in settings.values:
            settings.read[key] = settings.values[key]
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __iter__(self) -> Iterator[str]:
        return super().__iter__()  # overriding it makes `**config` read through __getitem__


def _contents(configs: Configs) -> dict[str, Any]:
    return object.__getattribute__(configs, "__dict__")


@contextmanager
def observing(classes: Mapping[type, str], read: dict[str, Any], readers: str = "") -> Iterator[None]:
    """Note what is read from other people's settings objects.

    The objects stay as they are: their `classes`, each with a prefix for its keys, are patched for the block.
    Only modules whose name starts with `readers` count.
    """

    def patch(kind: Any, prefix: str) -> None:
        original = kind.__getattribute__

        def __getattribute__(self: Any, key: str) -> Any:
            value = original(self, key)
            if key.startswith("_") or callable(value) or type(self) is not kind:
                return value
            reader = sys._getframe(1).f_globals.get("__name__", "")
            if (
                not reader.startswith(readers)
                or reader.startswith("shapetrace.capture")
                or type(value) in classes
            ):
                return value
            read.setdefault(prefix + stored_name(self, key), value)
            return value

        kind.__getattribute__ = __getattribute__

    own = {kind: vars(kind).get("__getattribute__") for kind in classes}
    for kind, prefix in classes.items():
        patch(kind, prefix)
    try:
        yield
    finally:
        for kind, method in own.items():
            if method:
                kind.__getattribute__ = method  # type: ignore[method-assign]
            else:
                del kind.__getattribute__
