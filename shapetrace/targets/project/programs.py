"""Finds the program that a project runs its model with, and reads the settings that it gives the model."""

import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError
from shapetrace.targets.project.data_configs import DATA_SUFFIXES, stated_in_data_file
from shapetrace.targets.project.expressions import Stated
from shapetrace.targets.project.imports import ImportGraph
from shapetrace.targets.project.python_files import CLASS_NAME, FORECASTING, TABLE_NAME, source_of
from shapetrace.targets.project.reader import Reader

_STATES_SETTINGS = re.compile(
    rf"(?im)add_argument|ConfigParser|^class {CLASS_NAME}\b"
    rf"|^[ \t]*{TABLE_NAME} *(:.*)?= *(\{{|[\w.]*(dict|namespace|config)\()"
)
_TRAINS = re.compile(r"(?i)train|main|run")
_DOES_NOT_TRAIN = re.compile(r"(?i)test|eval|predict|infer|sample|demo|plot|vis|bench")
_MOST_FILES = 300  # in a folder, and in its subfolders together


@dataclass
class ProjectScript:
    """A script, with the files that it takes settings from and those in which it builds the model."""

    script: Path
    files: dict[Path, Collection[str]]  # in reading order, each with its names for the model's class
    uses_model: bool  # otherwise it only stands above the model, and may load any by name
    folders: list[Path]  # from which it may be run
    data_file: Mapping[str, Stated] = field(default_factory=dict)  # a YAML or JSON file that it reads
    _readers: list[Reader] = field(default_factory=list)  # most trials change nothing that it computes from

    def read(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> Reader:
        reader = self._read(pinned, usual)
        return self._read(reader.selected_by | dict(pinned), usual) if reader.selected_by else reader

    def builds_model_by_default(self) -> bool:
        reader = self._read({}, {})
        defaults = {key: it.value for key, it in reader.settings.items()}
        return reader.call_is_certain and all(
            defaults.get(key) == it for key, it in reader.selected_by.items()
        )

    def _read(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> Reader:
        usual = {key: it.value for key, it in self.data_file.items()} | dict(usual)
        for reader in self._readers:
            if reader.would_read_alike(pinned, usual):
                return reader
        self._readers.append(reader := Reader(dict(pinned), usual, self.folders))
        reader.settings |= self.data_file
        for file, model_names in self.files.items():
            reader.read(file, file == self.script, model_names)
        # An option with no default is there to override the file.
        reader.settings |= {
            key: it for key, it in self.data_file.items() if reader.settings.get(key, it).value is None
        }
        return reader


class ProgramFinder:
    """Looks for the programs of one model in the folders above it."""

    def __init__(self, model_file: Path, name: str, graph: ImportGraph) -> None:
        self._model_file, self._name, self._folders = model_file, name, graph.folders
        self._graph = graph

    def programs(self, wanted: Collection[str]) -> list[ProjectScript]:
        """Those of the nearest folder that has any, the likeliest first. `wanted`: the model's settings."""
        only_calls: list[ProjectScript] = []
        for folder in self._folders:
            beside = sorted(islice(folder.glob("*.py"), _MOST_FILES))
            users = self._users(beside)
            if stating := list(filter(self._states_settings, users)):
                return self._ranked(stating, wanted)
            general = [self.program(script) for script in beside if self._serves_all_models(script)]
            if general := [it for it in general if _has_any(it.read({}, {}), wanted)]:
                return general
            users += self._users(self._in_subfolders(folder))
            if stating := list(filter(self._states_settings, users)):
                return self._ranked(stating, wanted)
            only_calls = only_calls or [it for it in users if it.read({}, {}).model_call]
        if not only_calls:  # as in experiments/ett/train.py
            deeper = self._users(self._in_subfolders(self._folders[-1], "[!.]*/*/*.py"))
            only_calls = [it for it in deeper if it.read({}, {}).model_call]
        return self._ranked(only_calls, wanted) or [self.program(self._model_file)]

    def program(self, script: Path) -> ProjectScript:
        model = self._model_file
        importers = self._graph.importers(script, model, self._name)
        if script == model:  # unless it is a script too, its calls are in factories, each for a variant
            importers = [model] * ("__main__" in source_of(model) or "add_argument" in source_of(model))
        # Of a module for each task only one is read, and the others' settings do not belong with it.
        importers = sorted(importers, key=lambda it: not FORECASTING.search(it.stem))[:1]
        on_the_way = [model, *importers, *self._graph.between(script, importers), script]
        imported = [it.file for file in on_the_way for it in self._graph.imports_of(file)]
        helpers = [
            file
            for file in dict.fromkeys(imported)
            if _has_settings(file) and "def forward" not in source_of(file)
        ]
        own = [model] if _STATES_SETTINGS.search(source_of(model)) else []
        # The model's own table yields to a script that builds it, but not to one that serves any model.
        order = [*helpers, *own, script, *importers] if importers else [*helpers, script, *own]
        files = {
            file: self._graph.names_for(file, model, self._name) if file in importers else ()
            for file in reversed(dict.fromkeys(reversed(order)))
        }
        if importers and not files[importers[0]]:  # it builds the model through a function beside the class
            files = {file: it for file, it in files.items() if file != model} | {model: {self._name}}
        folders = [it for it in script.parents if it.is_relative_to(self._folders[-1])]
        program = ProjectScript(script, dict(files), bool(importers), folders)
        program.data_file = self._data_file(program)
        return program

    def _users(self, files: list[Path]) -> list[ProjectScript]:
        """The scripts among `files` that import the model, themselves or through others."""
        scripts = [
            file
            for file in files
            if file != self._model_file and file.stem != "__init__" and not _is_a_model(file)
            if self._graph.importers(file, self._model_file, self._name)
        ]
        imported = {it.file for script in scripts for it in self._graph.imports_of(script)}
        programs = [self.program(script) for script in scripts if script not in imported]
        # Another model's file may borrow a layer from this one, and have options for its own demonstration.
        return [
            it for it in programs if "def forward" not in source_of(it.script) or it.read({}, {}).model_call
        ]

    def _states_settings(self, program: ProjectScript) -> bool:
        files = (file for file in program.files if file != self._model_file)
        return bool(program.data_file) or (any(map(_has_settings, files)) and program.read({}, {}).knows_any)

    def _serves_all_models(self, script: Path) -> bool:
        """Whether a file above the models states settings, and neither imports another model nor is one."""
        folder, source = self._model_file.parent, source_of(script)
        if script.parent == folder or not _STATES_SETTINGS.search(source) or "def forward" in source:
            return False
        imports = self._graph.imports_of(script)
        if any(it.file.parent == folder for it in imports):
            return False
        # A file of the same name elsewhere is the one that it serves.
        further = [it for direct in imports for it in self._graph.imports_of(direct.file)]
        return all(it.file.name != self._model_file.name for it in (*imports, *further))

    def _in_subfolders(self, folder: Path, pattern: str = "[!.]*/*.py") -> list[Path]:
        files = (
            file
            for file in folder.glob(pattern)
            if file.parent not in self._folders and not file.parent.name.startswith("test")
        )
        return sorted(islice(files, _MOST_FILES))

    def _ranked(self, programs: list[ProjectScript], wanted: Collection[str]) -> list[ProjectScript]:
        def rank(program: ProjectScript) -> tuple[Any, ...]:
            reader, name = program.read({}, {}), program.script.stem
            call = reader.model_call
            unknown = call.positional.count(None) + len(call.keywords.unknown) if call else 0
            stated = sum(key in reader.settings for key in wanted)
            is_for_training = not _DOES_NOT_TRAIN.search(name), bool(_TRAINS.search(name))
            return bool(call), *is_for_training, -unknown if call and any(call.keywords) else stated

        return sorted(programs, key=rank, reverse=True) if len(programs) > 1 else programs

    def _data_file(self, program: ProjectScript) -> dict[str, Stated]:
        """The settings of the YAML, JSON or TOML file that the script names, or that is the model's."""
        for file in self._data_files(program):
            with suppress(UsageError):
                return stated_in_data_file(file, opens_sections=True)
        return {}

    def _data_files(self, program: ProjectScript) -> Iterator[Path]:
        source, home = source_of(program.script), program.script.parent
        named = set(
            re.findall(
                r"""(?i)(?:config|cfg|yaml|param).{0,200}["']([\w./-]+\.(?:ya?ml|json|toml))["']""", source
            )
        )
        places = [folder / name for name in named for folder in (home, *self._folders)] * (len(named) == 1)
        if not (places or "add_argument" in source) or re.search(r"\b(yaml|OmegaConf|hydra)\b", source):
            stems = dict.fromkeys(
                case(it) for it in (self._model_file.stem, self._name) for case in (str, str.lower)
            )
            places += [
                folder / f"{stem}{suffix}"
                for folder in (self._model_file.parent, home / "configs", home / "config", home / "conf")
                for stem in stems
                for suffix in DATA_SUFFIXES
            ]
        may_load = re.search(r"\b(yaml|json|toml|OmegaConf)\b", source)
        loaded = replace(program, _readers=[]).read({}, {}).data_files if may_load else {}
        return filter(Path.is_file, [*loaded, *places])


def _has_settings(file: Path) -> bool:
    return bool(
        re.fullmatch(f"{TABLE_NAME}|constants", file.stem) or _STATES_SETTINGS.search(source_of(file))
    )


def _has_any(reader: Reader, wanted: Collection[str]) -> bool:
    """Whether it has options, or a table with one of the `wanted` keys."""
    return bool(reader.options) or any(key in reader.settings or key in reader.disputed for key in wanted)


def _is_a_model(file: Path) -> bool:
    return "def forward" in (source := source_of(file)) and "add_argument" not in source
