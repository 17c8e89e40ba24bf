"""Reads what `--config` names: a data file, a table in a Python file, or a command of a shell script."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from shapetrace.data_files import read_data
from shapetrace.errors import UsageError
from shapetrace.source.syntax import parse
from shapetrace.targets.messages import did_you_mean, some_of
from shapetrace.targets.project.data_configs import DATA_SUFFIXES, stated_in_data_file
from shapetrace.targets.project.expressions import ANY_KEY, Stated, Table, is_data, plain
from shapetrace.targets.project.reader import Reader
from shapetrace.targets.project.shell import UNKNOWN, Command, commands_in


@dataclass(frozen=True)
class GivenConfig:
    """The content of `--config`, as `Request` holds it."""

    stated: Mapping[str, Stated] = field(default_factory=dict)
    # Settings that the file leaves open, each with the message for a model that turns out to read it.
    unsettled: Mapping[str, str] = field(default_factory=dict)
    script: Path | None = None  # the entry script to take for the project's, in place of any values

    @property
    def values(self) -> dict[str, Any]:
        return {key: plain(it.value) for key, it in self.stated.items()}


def read_given_config(text: str, target: str, assigned: Mapping[str, Any]) -> GivenConfig:
    """Of a shell script's commands, those count that agree with the `target` and the `assigned` settings."""
    match = re.fullmatch(r"(?is)(.+\.(?:py|sh|bash)):(\w*)", text)
    file, part = (Path(match[1]), match[2]) if match else (Path(text), "")
    if file.suffix.lower() == ".py":
        return _from_python(file, part)
    if file.suffix.lower() in (".sh", ".bash"):
        return _from_shell(file, part, re.split(r"[/\\]", target)[-1], assigned)
    if file.suffix.lower() not in DATA_SUFFIXES:
        raise UsageError(f"--config {file}: expected a .yaml, .yml, .json, .toml, .py or .sh file.")
    return GivenConfig(stated_in_data_file(file))


def _from_python(file: Path, name: str) -> GivenConfig:
    def check_syntax(text: str) -> None:
        try:
            parse(text)
        except SyntaxError as error:
            raise ValueError(f"{error.msg} (line {error.lineno})") from None
        except MemoryError:  # the parser's answer to deep nesting
            raise RecursionError from None

    read_data(file, check_syntax, f"--config {file}", 1)
    reader = Reader()
    reader.read(file, is_script=True)
    if reader.options and name in ("", "parser", *reader.holders):
        return GivenConfig(script=file.resolve())
    tables = {key: it.value for key, it in reader.variables.items() if isinstance(it.value, Table)}
    tables |= {key: reader.instance_of(key) for key in reader.classes}
    if name and name not in tables:
        hint = did_you_mean(name, tables) or f" It has: {some_of(tables) or 'none'}."
        raise UsageError(f"--config {file} has no dict or config class {name} that can be read unrun.{hint}")
    constants = Table({key: it for key, it in reader.variables.items() if it.line and key not in tables})
    constants.unknown = tuple(reader.unknown_variables - constants.keys())
    if not name and (len(tables) > 1 or (tables and constants)):
        raise UsageError(
            f"--config {file} holds several sets of settings. Name one of {some_of(tables)}, "
            f"as in --config {file}:{next(iter(tables))}"
        )
    table = tables[name] if name else next(iter(tables.values()), constants)
    if not table:
        raise UsageError(f"--config {file} states no settings that can be read without running it.")
    if ANY_KEY in table.unknown:
        raise UsageError(f"--config {file}: only running it could tell all that {name or 'its table'} holds.")
    unsettled = {
        key: f"--config {file}: only running it could tell {key}. Add --set {key}=VALUE."
        for key in table.unknown
    }
    return GivenConfig({key: it for key, it in table.items() if is_data(it.value)}, unsettled)


def _from_shell(file: Path, line: str, model: str, assigned: Mapping[str, Any]) -> GivenConfig:
    if not (commands := commands_in(file)):
        raise UsageError(f"--config {file} has no command such as `python run.py --flag value`.")
    if line:
        starts = _starts(commands)
        commands = [it for it in commands if line.isdecimal() and int(line) in it.lines]
        if not commands:
            raise UsageError(f"--config {file} has no command at line {line}. Commands start at {starts}.")
    names = re.findall(r"\w+", model.lower().replace(".py", ""))
    commands = [it for it in commands if it.models.intersection(names)] or commands
    for key, value in assigned.items():
        commands = [
            it for it in commands if key in it.settings and it.settings[key].value == value
        ] or commands

    stated, unsettled = {}, {}
    by_line = f", or one command with --config {file}:LINE (they start at {_starts(commands)})"
    for key in dict.fromkeys(key for command in commands for key in command.settings):
        found = [it.settings[key] for it in commands if key in it.settings]
        values = dict.fromkeys(
            str(it.settings[key].value) if key in it.settings else "no value" for it in commands
        )
        if UNKNOWN in values:
            unsettled[key] = (
                f"--config {file}: only the shell could tell {key} (line {found[0].line}). "
                f"Add --set {key}=VALUE."
            )
            continue
        stated[key] = found[0]
        if len(values) > 1:
            unsettled[key] = (
                f"--config {file} gives {key} several values: {some_of(values)}. Choose one with "
                f"--set {key}={found[0].value}{by_line * (len({it.lines for it in commands}) > 1)}."
            )
    return GivenConfig(stated, unsettled)


def _starts(commands: list[Command]) -> str:
    return some_of(dict.fromkeys(str(command.lines.start) for command in commands))
