"""All that a project states about one of its models, for the `Defaults` of that model."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from shapetrace.targets.factories import config_class_of, parameters_of
from shapetrace.targets.files.importing import project_folders
from shapetrace.targets.inputs import VARIADIC, model_name
from shapetrace.targets.project.experiments import first_experiment
from shapetrace.targets.project.expressions import ANY_KEY, CONFIGS_NAME, Stated, Table, is_data, plain
from shapetrace.targets.project.imports import ImportGraph
from shapetrace.targets.project.interpreter import Arguments
from shapetrace.targets.project.mentions import Mentions
from shapetrace.targets.project.programs import ProgramFinder, ProjectScript
from shapetrace.targets.project.python_files import source_of
from shapetrace.targets.project.reader import Reader


class ModelProject:
    """Reads the values that one of the project's programs gives the model, and knows their rivals."""

    def __init__(self, factory: Any, file: Path | None, script: Path | None) -> None:
        """`script` is the entry script that the user has named."""
        self._factory, self._file, self._script = factory, file, script
        self.source = source_of(file) if file else ""
        self._folders = _folders_of(file)
        self._wanted: Collection[str] = ()
        self._programs: list[ProjectScript] = []
        self._rival_programs: list[ProjectScript] = []
        self.adopted: dict[str, Stated] = {}  # of the `experiment`, where the defaults did not do
        self.passed: set[str] = set()  # the keys that the project's own call gives the model
        self._disputed: dict[str, list[Stated]] = {}

    def choose_program(self, wanted: Collection[str]) -> None:
        if not (self._file and self._folders):
            return
        finder = ProgramFinder(self._file, model_name(self._factory), ImportGraph(self._folders))
        programs = [finder.program(self._script)] if self._script else finder.programs(wanted)
        # Each script that builds the model is a whole. Those that only stand above it must agree.
        chosen = 1 if programs[0].uses_model else len(programs)
        self._programs, self._rival_programs = programs[:chosen], programs[chosen:]
        self._wanted = wanted
        if programs[0].uses_model:
            # The default of a required option is never in force.
            options = programs[0].read({}, {}).options
            required = [it.key for it in options if it.is_required and it.key in wanted]
            self.adopted = {key: self.experiment[key] for key in required if key in self.experiment}

    def read(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, Stated]:
        """The values that follow if the `pinned` settings are as given."""
        pinned = {key: it.value for key, it in self.adopted.items()} | dict(pinned)
        found, self._disputed = defaultdict(list), {}
        for program in self._programs:
            reader = program.read(pinned, usual)
            stated, self.passed = self._stated_by(reader, reader.model_call)
            self._disputed |= {key: it for key, it in reader.disputed.items() if key not in stated}
            for key, it in stated.items():
                found[key].append(it)
        self._disputed |= {key: its for key, its in found.items() if len(_distinct(its)) > 1}
        undisputed = {key: its[0] for key, its in found.items() if key not in self._disputed}
        for key, it in undisputed.items():
            if (option := it.alias or key) in self.adopted:
                undisputed[key] = self.adopted[option]._replace(follows=it.follows, alias=it.alias)
        return self.adopted | undisputed

    def _stated_by(self, reader: Reader, call: Arguments | None) -> tuple[dict[str, Stated], set[str]]:
        """The program's settings with the arguments of its call over them, and the keys of those."""
        parameters = parameters_of(self._factory)
        # An option such as --config is not the object of that name that the model takes.
        stated = {
            key: it
            for key, it in reader.settings.items()
            if not (key in parameters and CONFIGS_NAME.fullmatch(key))
        }
        passed: dict[str, Stated | None] = {}
        if call:
            names = [name for name, parameter in parameters.items() if parameter.kind not in VARIADIC]
            passed = call.bound(names)
            if passed.pop(ANY_KEY, 0) is None:  # as in Net(**vars(args))
                passed = {
                    name: stated.get(name) for name in names if not CONFIGS_NAME.fullmatch(name)
                } | passed
        for name, it in list(passed.items()):
            if CONFIGS_NAME.fullmatch(name) or (
                name in parameters and config_class_of(self._factory, parameters[name])
            ):
                del passed[name]
                passed |= it.value if it and isinstance(it.value, Table) else {}
        stated |= {key: it for key, it in passed.items() if it}
        return {key: it for key, it in stated.items() if is_data(it.value)}, set(passed)

    def rivals(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> dict[str, list[Stated]]:
        """The settings that the project gives several values, with a place for each, the chosen first."""
        found = {key: [it] for key, it in self.read(pinned, usual).items()}
        found |= {key: list(its) for key, its in self._disputed.items()}
        readers = [program.read(pinned, usual) for program in (*self._programs, *self._rival_programs)]
        for reader in readers:
            for table in (it for tables in reader.siblings.values() if len(tables) > 1 for it in tables):
                for key, it in table.items():
                    found.get(key, []).extend([it] * is_data(it.value))
            for call in (reader.model_call, *reader.other_calls):
                for key, it in self._stated_by(reader, call)[0].items():
                    if it.line or not it.alias:  # or else it is one of the `usual`
                        found.get(key, []).append(it)
        return {key: distinct for key, its in found.items() if len(distinct := _distinct(its)) > 1}

    @cached_property
    def experiment(self) -> dict[str, Stated]:
        if not (self._file and self._programs):
            return {}
        names, program = (self._file.stem, model_name(self._factory)), self._programs[0]
        return first_experiment(
            self._folders, names, program.script if program.uses_model else None, self._wanted
        )

    @cached_property
    def mentions(self) -> Mentions | None:
        """None if no script goes with the model, and so nothing shows where its project begins."""
        if not self._file or not self._programs or self._programs[0].script == self._file:
            return None
        homes = (it for it in self._folders if self._programs[0].script.is_relative_to(it))
        return Mentions(next(homes, self._folders[0]), [model_name(self._factory), self._file.stem])

    def place_of(self, stated: Stated) -> str:
        """As `scripts/run.py:12`, from the folder that the file shares with the model's."""
        file = stated.file.resolve()
        shared = next((it for it in self._folders if file.is_relative_to(it)), file.parent)
        return file.relative_to(shared).as_posix() + f":{stated.line}" * bool(stated.line)


def standing_in_project(classes: list[str], file: str | None) -> dict[str, tuple[bool, ...]]:
    """What speaks for each of a file's classes as the project's model, the strongest sign first."""
    path = Path(file).resolve() if file else None
    if not (path and (folders := _folders_of(path))):
        return {}
    graph = ImportGraph(folders)

    def standing(name: str) -> tuple[bool, ...]:
        program = ProgramFinder(path, name, graph).programs(())[0]
        is_apart = program.script != path
        importers = [source_of(it) for it, names in program.files.items() if names]
        return (
            is_apart and program.builds_model_by_default(),
            bool(program.read({}, {}).model_call),
            any("def forward" not in it for it in importers),
        )

    return {name: standing(name) for name in classes}


def bears_project_name(name: str, file: str | None) -> bool:
    folders = _folders_of(Path(file).resolve() if file else None)
    return bool(folders and re.search(rf"(?i)(^|[\W_]){name}($|[\W_])", folders[-1].name))


def _folders_of(file: Path | None) -> list[Path]:
    """None for an installed library, which is nobody's project."""
    is_installed = file and any(part.endswith("-packages") for part in file.parts)
    return project_folders(file) if file and not is_installed else []


def _distinct(rivals: list[Stated]) -> list[Stated]:
    values = [plain(it.value) for it in rivals]
    return [it for place, it in enumerate(rivals) if values.index(values[place]) == place]
