"""Which of a project's files import which, found in their text. `programs` follows that to the model."""

import os
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from shapetrace.targets.project.python_files import source_of

# Searching for these is many times quicker than parsing every file.
_IMPORT = re.compile(r"^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]*(\([^)]*|(?:\\\n|[^\n#;])*)", re.M)
_ITEM = re.compile(r"#.*|([\w.*]+)(?:\s+as\s+(\w+))?")
_MOST_FILES = 1_000
_MOST_STEPS = 4  # from a script to the model


class Import(NamedTuple):
    """One name that a file imports from another file of the project."""

    file: Path
    member: str  # empty for the module itself
    name: str  # what the importing file calls it


class ImportGraph:
    """The imports among the files of one project, each read when it is first needed."""

    def __init__(self, folders: list[Path]) -> None:
        """`folders` are those above the model that belong to its project, nearest first."""
        self.folders = folders
        self._imports: dict[Path, list[Import]] = {}
        self._bases, self._stems_in = cache(self._find_bases), cache(_stems_in)

    def imports_of(self, file: Path) -> list[Import]:
        if file not in self._imports and len(self._imports) < _MOST_FILES:
            self._imports[file] = list(self._found_in(file))
        return self._imports.get(file, [])

    def names_for(self, importer: Path, model_file: Path, name: str, depth: int = 3) -> set[str]:
        """What `importer` calls the class `name` of the model's file, which packages may have passed on."""
        if importer == model_file:
            return {name}
        names = set()
        for it in self.imports_of(importer) if depth else ():
            if it.file == model_file or (it.file.stem == "__init__" and it.file != importer):
                for there in self.names_for(it.file, model_file, name, depth - 1):
                    if it.member == "*":
                        names.add(there)
                    elif not it.member:
                        names.add(f"{it.name}.{there}")
                    elif there.partition(".")[0] == it.member:
                        names.add(it.name + there.removeprefix(it.member))
        return names

    def importers(self, script: Path, model_file: Path, name: str) -> list[Path]:
        """The nearest files that import the model, of `script` and all that it imports."""
        level, seen = [script], {script, model_file}
        for _ in range(_MOST_STEPS):
            found = [
                file
                for file in level
                if self.names_for(file, model_file, name)
                or any(it.file == model_file for it in self.imports_of(file))
            ]
            if found:
                return found
            # A package of models imports them all, so that only a name taken from it counts.
            reached = {it.file for file in level for it in self.imports_of(file)} - seen
            level = sorted(it for it in reached if not self._passes_on(it, model_file, name))
            seen |= reached
        return []

    def between(self, script: Path, files: list[Path]) -> list[Path]:
        """Those that import one of the `files`, among all that `script` leads to."""
        reached = [script]
        for file in reached if files and files != [script] else ():
            reached += {it.file: 0 for it in self.imports_of(file) if it.file not in reached}
        return [file for file in reached[1:] if any(it.file in files for it in self.imports_of(file))]

    def _passes_on(self, file: Path, model_file: Path, name: str) -> bool:
        return file.stem == "__init__" and bool(self.names_for(file, model_file, name))

    def _found_in(self, file: Path) -> Iterator[Import]:
        for package, items in _IMPORT.findall(source_of(file)):
            for member, alias in filter(any, _ITEM.findall(items)):
                joined = package + "." * bool(package.strip(".")) + member
                if module := self._module(file.parent, joined):
                    yield Import(module, "", alias or member)
                elif package and (module := self._module(file.parent, package)):
                    yield Import(module, member, alias or member)

    def _module(self, folder: Path, name: str) -> Path | None:
        level, parts = len(name) - len(name.lstrip(".")), name.lstrip(".").split(".")
        for base in [folder, *folder.parents][level - 1 : level] if level else self._bases(folder):
            if not parts[0] or parts[0] in self._stems_in(base):
                place = os.path.join(base, *parts)
                for file in (f"{place}.py", os.path.join(place, "__init__.py")):
                    if os.path.isfile(file):
                        return Path(file)
        return None

    def _find_bases(self, folder: Path) -> list[Path]:
        """The folders from which an absolute import in `folder` may start."""
        inside = [it for it in (folder, *folder.parents) if it.is_relative_to(self.folders[-1])]
        return list(dict.fromkeys([*inside, *self.folders]))


def _stems_in(folder: Path) -> set[str]:
    return {path.name.removesuffix(".py") for path in folder.glob("*")}
