"""One option of an argument parser, as its `add_argument` call declares it."""

import ast
from contextlib import suppress
from typing import Any, NamedTuple

from shapetrace.source.syntax import dotted
from shapetrace.targets.project.expressions import SourceEvaluator, Stated, UnknownValue
from shapetrace.targets.settings import parse_value

_TYPES = {kind.__name__: kind for kind in (int, float, str, bool)}
_SWITCHES = {"store_true": True, "store_false": False}


class Option(NamedTuple):
    """What a flag sets, and how. `Reader` takes its default, and a shell script's words go through it."""

    key: str
    flags: tuple[str, ...] = ()
    kind: str = ""  # the name of its `type`
    takes_list: bool = False
    is_required: bool = False
    constant: tuple[Any, ...] = ()  # what the flag alone stores, if anything

    def value_of(self, words: list[str]) -> Any:
        """What the parser would store for the words after the flag. Raises ValueError if they do not fit."""
        if not words and not self.takes_list:
            return self.constant[0] if self.constant else True
        # The project's own converters, such as str2bool, mostly read a literal.
        values = list(map(_TYPES.get(self.kind, parse_value), words))
        return values if self.takes_list or len(values) > 1 else values[0]


def declared_by(call: ast.Call, evaluator: SourceEvaluator) -> tuple[Option, Stated | None]:
    """The option of an `add_argument` call, and its default. Raises `UnknownValue` for a computed name."""
    given = {keyword.arg: keyword.value for keyword in call.keywords}

    def literal(name: str) -> Any:
        return getattr(given.get(name), "value", None)

    flags = tuple(str(evaluator.value(flag)) for flag in call.args)
    if not flags:
        raise UnknownValue
    first = min(flags, key=lambda flag: not flag.startswith("--"))
    action, count = literal("action"), literal("nargs")
    constant = evaluator.known(given.get("const"))
    option = Option(
        key=str(literal("dest") or first.lstrip("-").replace("-", "_")),
        flags=flags,
        kind=(dotted(given["type"]) or "") if "type" in given else "str",
        takes_list=count not in (None, "?"),
        is_required=bool(literal("required")) or not first.startswith("-"),
        constant=(_SWITCHES[action],) if action in _SWITCHES else (constant.value,) if constant else (),
    )
    if "default" not in given:
        value = not _SWITCHES[action] if action in _SWITCHES else None
        return option, None if option.is_required else Stated(value, evaluator.file, call.lineno)
    default = evaluator.known(given["default"])
    if default and isinstance(default.value, str):  # argparse passes a default that is text through `type`
        with suppress(ValueError):
            return option, default._replace(value=option._replace(takes_list=False).value_of([default.value]))
        return option, None
    return option, default
