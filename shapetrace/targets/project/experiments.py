"""Finds the first experiment that a project keeps for a model: a shell script's command, or a config file.

A model gets these values only where its project's defaults are missing or do not run.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shapetrace.errors import UsageError
from shapetrace.targets.project.data_configs import DATA_SUFFIXES, INI_SUFFIXES, stated_in_data_file, table_in
from shapetrace.targets.project.expressions import Stated, is_data
from shapetrace.targets.project.python_files import FORECASTING, source_of
from shapetrace.targets.project.reader import Reader
from shapetrace.targets.project.shell import UNKNOWN, commands_in
from shapetrace.targets.settings import parse_value

_MOST_FOLDERS, _MOST_CONFIGS = 2_000, 100


def first_experiment(
    folders: list[Path], names: Collection[str], script: Path | None, wanted: Collection[str]
) -> dict[str, Stated]:
    """`names` are the model's, `script` builds it, and `wanted` are the settings that it reads."""
    names = [name.lower() for name in names if name.lower() not in ("model", "models", "net")]
    clues = [*names, *([script.name.lower()] if script else [])]
    for file in _files(folders, "[sS]cript*", (".sh",)):
        if any(clue in source_of(file).lower() for clue in clues):
            with suppress(UsageError):
                for command in commands_in(file):
                    is_own = script and Path(command.script).name == script.name and not command.models
                    if is_own or not command.models.isdisjoint(names):
                        return {key: it for key, it in command.settings.items() if it.value != UNKNOWN}

    # In a project that bears the model's name, a config file need not.
    is_its_project = any(name in folders[-1].name.lower() for name in names)
    files = list(_files(folders, "[cC][of][ng]*", DATA_SUFFIXES + INI_SUFFIXES))
    files += [it for it in _files(folders, "[cC][of][ng]*", (".py",)) if it.parent not in folders]
    named = [
        it for it in files if set(names) & set(re.split(r"[\W_]", str(it.relative_to(folders[-1])).lower()))
    ]
    for file in islice(named or files, _MOST_CONFIGS):
        with suppress(UsageError):
            stated = _stated_in(file)
            # Nor need one that has most of a long list of settings.
            shared = len(stated.keys() & set(wanted))
            if shared and (named or is_its_project or shared > max(len(set(wanted)) / 2, 3)):
                return stated
    return {}


def _stated_in(file: Path) -> dict[str, Stated]:
    if file.suffix in INI_SUFFIXES:
        entries = (entry for section in table_in(file).values() for entry in section.value.items())
        return {key: it._replace(value=parse_value(it.value)) for key, it in entries}
    if file.suffix != ".py":
        return stated_in_data_file(file, opens_sections=True)
    (reader := Reader()).read(file, is_script=False)
    return {key: it for key, it in reader.settings.items() if is_data(it.value)}


def _files(folders: list[Path], subfolders: str, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Nearest first, and those for forecasting before those for other tasks."""
    for folder in folders:
        files = list(folder.glob("*"))
        for subfolder in folder.glob(subfolders):
            for below, inner, names in islice(os.walk(subfolder), _MOST_FOLDERS):
                inner[:] = [name for name in inner if name[0] != "."]  # editors keep old copies there
                files += [Path(below, name) for name in names]
        files = [file for file in files if file.suffix in suffixes]
        yield from sorted(files, key=lambda it: (not FORECASTING.search(str(it.relative_to(folder))), it))
