"""Settings: reading them from the command line, and keeping track of which were used."""

import ast
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shapetrace.data_files import MAX_DEPTH, TOO_DEEP, dict_without_repeats
from shapetrace.errors import UnknownSettings, UsageError
from shapetrace.targets.messages import did_you_mean, one_line, some_of

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text", list: "a list"}


def split_assignments(option: str, texts: Iterable[str]) -> dict[str, str]:
    """`["a=1"]` → `{"a": "1"}`."""
    pairs = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (equals and re.fullmatch(r"\w[\w.]*", key.strip())):
            example = "x=B,seq_len,7" if option == "--input" else "seq_len=96"
            raise UsageError(f"{option} {text}: expected NAME=VALUE, as in {option} {example}.")
        pairs[key.strip()] = value.strip()
    return pairs


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """The values of the --set options, by key."""
    settings = {}
    for key, text in split_assignments("--set", texts).items():
        try:
            settings[key] = parse_value(text)
        except ValueError as error:
            raise UsageError(f"--set {one_line(key, 60)}: {error}.") from None
    return settings


def parse_value(text: str) -> Any:
    """A number, true, false, none, a list or a mapping where the text is one; otherwise the text.

    Raises UsageError for a list or mapping that is too deep or repeats a key.
    """

    def literal(node: ast.expr, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise UsageError(TOO_DEEP)
        if isinstance(node, ast.Name):
            return _WORDS.get(node.id.lower(), node.id)
        if isinstance(node, ast.List | ast.Tuple):
            return [literal(item, depth + 1) for item in node.elts]
        if isinstance(node, ast.Dict):
            pairs = [(key, value) for key, value in zip(node.keys, node.values) if key]
            return dict_without_repeats([(literal(k, depth + 1), literal(v, depth + 1)) for k, v in pairs])
        return ast.literal_eval(node)

    try:
        return literal(ast.parse(text, mode="eval").body, 0)
    except UsageError:
        raise
    except (RecursionError, MemoryError):  # the parser's answers to a long chain of operators
        raise UsageError(TOO_DEEP) from None
    except (SyntaxError, ValueError, TypeError) as error:
        if "too many nested" in str(error):
            raise UsageError(TOO_DEEP) from None
        return text


def as_kind(key: str, value: Any, kind: type) -> Any:
    """`value` as a setting of that type. Types that the command line cannot spell are not checked."""
    if type(value) is str and kind is not str and parse_value(value) is not None:
        value = parse_value(value)  # a number in quotes
    number = type(value) in (int, float)
    if kind not in _KINDS or type(value) is kind:
        return value
    if kind is bool and number and value in (0, 1):
        return bool(value)
    if kind is int and number and float(value).is_integer():
        return int(value)
    if kind is float and number:
        return value
    if kind is list and (number or type(value) is tuple):
        return [value] if number else value
    if kind is str and number:
        return str(value)
    raise UsageError(f"{key} must be {_KINDS[kind]}, not {value!r}. Correct it with --set {key}=VALUE.")


class Settings:
    """The values in force for one run: --set over --config over defaults."""

    def __init__(self, assigned: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self.assigned = list(assigned)
        self.given = dict(config)
        for key, value in assigned.items():
            if key.count(".") >= MAX_DEPTH:
                raise UsageError(f"--set {one_line(key, 60)}: {TOO_DEEP}.")
            self.given = _with_value(self.given, key.split("."), value)
        self.defaults: dict[str, Any] = {"B": 2}
        self.read: dict[str, Any] = {}  # by the model; the report lists these
        self.is_handed_over = False  # as one object, from which the model may yet read any
        self.used: set[str] = set()  # in some other way, such as for the size of an input
        self.sources: dict[str, set[str]] = {}  # those that the project computes each from
        self.spelled: list[str] = []  # in the model's source, which may read them on another path
        self.keywords: set[str] = set()  # defaults that a constructor gets in its **kwargs
        self.unsettled: Mapping[str, str] = {}  # left open by --config, each with a message that says so

    @property
    def values(self) -> dict[str, Any]:
        return self.defaults | self.given

    def require_kind(self, key: str, kind: type) -> None:
        if key in self.given:
            self.given[key] = as_kind(key, self.given[key], kind)

    def require_at_least(self, key: str, lowest: int) -> None:
        self.require_kind(key, int)
        if self.given.get(key, lowest) < lowest:
            raise UsageError(
                f"{key} must be at least {lowest}, not {self.given[key]}. Correct it with --set {key}=N."
            )

    def require_like(self, defaults: Mapping[str, Any]) -> None:
        """Catch a value that cannot be what its default is. Research code is loose about the rest."""
        self.require_at_least("B", 1)
        for key, default in defaults.items():
            value = self.given.get(key)
            if value is None:
                continue
            if isinstance(default, bool) and not isinstance(value, int):
                self.require_kind(key, bool)
            elif isinstance(default, int | float) and isinstance(value, str):
                self.require_kind(key, type(default))
            elif type(default) is int and type(value) is float and value.is_integer():
                self.require_kind(key, int)
            elif isinstance(default, list | tuple):
                self.require_kind(key, list)

    def unused(self) -> list[str]:
        """The settings that the user gave and that had no effect."""
        reached = self._reached()
        return [key for key in self.given if key not in reached]

    def _reached(self) -> set[str]:
        direct = {key.partition(".")[0] for key in (*self.read, *self.used)}
        return direct.union(*(self.sources.get(key, ()) for key in direct))

    def reject_unsettled(self) -> None:
        """Stop if the model has used a setting to which --config gives no single value."""
        reached = self._reached().difference(self.assigned)
        if messages := [message for key, message in self.unsettled.items() if key in reached]:
            raise UsageError(" ".join(messages))

    def reject_unknown(self, model_name: str) -> None:
        """Stop at a --set key that nothing used and that has no default."""
        self.reject_unsettled()
        choices = list(dict.fromkeys([*self.read, *self.defaults, *sorted(self.used)]))
        unused = self.unused()
        keys = (key.partition(".")[0] for key in self.assigned)
        if unknown := [key for key in keys if key in unused and key not in (*choices, *self.spelled)]:
            key = unknown[0]
            hint = did_you_mean(key, choices) or f" Its settings are: {some_of(choices, 20) or 'none'}."
            raise UnknownSettings(f"--set {key}: {model_name} has no such setting.{hint}", unknown)


def _with_value(section: Any, path: list[str], value: Any) -> dict[str, Any]:
    section = section if isinstance(section, dict) else {}
    key, *rest = path
    return {**section, key: _with_value(section.get(key), rest, value) if rest else value}
