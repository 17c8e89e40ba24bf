"""Importing a model's file as its own project would, from any working directory."""

import ast
import importlib
import importlib.util
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any

from shapetrace.errors import UsageError
from shapetrace.source.syntax import without_warnings
from shapetrace.targets.files.absent_packages import forgiving_absent_packages
from shapetrace.targets.messages import did_you_mean, explain_failure

_PROJECT_MARKS = (".git", "pyproject.toml", "setup.py", "setup.cfg")
_STAND_IN_PACKAGE = "_project"

# Folders that the last import put on sys.path. Projects share names such as `layers` and `utils`.
_roots_in_use: list[str] = []


def import_file(file: Path) -> ModuleType:
    if not file.is_file():
        siblings = [path.name for path in file.parent.glob("*.py")]
        raise UsageError(f"{file}: there is no such file.{did_you_mean(file.name, siblings)}")
    file = file.resolve()
    with _explaining(file.name):
        tree = ast.parse(file.read_bytes(), str(file))
    folders = project_folders(file)
    roots = _import_roots(tree, file, folders)
    levels = [node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]

    # The module's name starts at the folder that its absolute imports start from, or else above its packages.
    packages = [folder for folder in folders if (folder / "__init__.py").is_file()]
    base = roots[-1] if roots else packages[-1].parent if packages else file.parent
    height = min(max([file.parents.index(base), *levels]), len(file.parents) - 1)
    # What the file imports may itself import from any folder up to the project's top.
    first = [*roots, *([] if roots else [file.parents[height]]), *filter(_is_project_top, folders)]
    nearby = folders if _is_project_top(folders[-1]) else folders[: height + 3]

    with _explaining(file.name) as failed_packages:
        for base in file.parents[height:]:
            _use_roots(first, [*nearby, base])
            try:
                with _forgiving_packages([*folders, base], failed_packages), forgiving_absent_packages():
                    return _import_below(base, file)
            except ImportError as error:
                # A relative import in another of the project's files may reach higher than this file's do.
                if "relative import" not in str(error) or base not in folders:
                    raise
    raise UsageError(f"{file.name} has a relative import that leaves the file system.")


def import_module(name: str) -> ModuleType:
    """An installed module, or one below the working directory, as `python -m` would find it."""
    with _explaining(name) as failed_packages:
        _use_roots([Path.cwd()], [])
        with _forgiving_packages([Path.cwd()], failed_packages):
            try:
                return importlib.import_module(name)
            except ModuleNotFoundError as error:
                if f"{name}.".startswith(f"{error.name}."):
                    raise UsageError(
                        f"There is no module {error.name} here or among the installed packages. "
                        "Give the model's file instead, as in path/to/file.py:Name."
                    ) from None
                raise


def _is_project_top(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _PROJECT_MARKS)


def project_folders(file: Path) -> list[Path]:
    """The folders above `file` that may belong to its project, nearest first."""
    folders = [file.parent]
    for folder in file.parents[1:]:
        # The sticky bit marks a folder such as /tmp.
        is_shared = folder in (Path.home(), folder.parent) or folder.stat().st_mode & stat.S_ISVTX
        if is_shared or _is_project_top(folders[-1]):
            break
        folders.append(folder)
    return folders


def _import_roots(tree: ast.Module, file: Path, folders: list[Path]) -> list[Path]:
    """For each of the file's absolute imports, the nearest folder from which it resolves."""
    modules = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and not node.level and node.module:
            modules.append(node.module)
    roots = {next((folder for folder in folders if _provides(folder, name, file)), None) for name in modules}
    return [folder for folder in folders if folder in roots]


def _provides(folder: Path, module: str, importer: Path) -> bool:
    top, place = module.partition(".")[0], folder.joinpath(*module.split("."))
    is_file = place.with_suffix(".py").is_file() and place.with_suffix(".py") != importer
    if not (is_file or any(place.glob("*.py"))) or top in sys.stdlib_module_names:
        return False
    # An import means the installed library, not a package's member or a bare folder of the same name.
    is_bare = not (is_file or (place / "__init__.py").exists())
    return not ((is_bare or (folder / "__init__.py").exists()) and _is_installed(top))


def _is_installed(name: str) -> bool:
    return PathFinder.find_spec(name, [entry for entry in sys.path if entry not in _roots_in_use]) is not None


def _use_roots(first: list[Path], last: list[Path]) -> None:
    """Search `first` before the installed packages and `last` after them, and forget the previous project."""
    for name in [name for name in sys.modules if "." not in name]:
        module = vars(sys.modules[name]) if isinstance(sys.modules[name], ModuleType) else {}
        places = [*(module.get("__path__") or ()), module.get("__file__")]
        if name == _STAND_IN_PACKAGE or any(
            place and str(Path(place).parent) in _roots_in_use for place in places
        ):
            for loaded in [loaded for loaded in sys.modules if loaded.partition(".")[0] == name]:
                del sys.modules[loaded]
    others = [entry for entry in sys.path if entry not in _roots_in_use]
    # Modules that were loaded from a folder before it became a root, shapetrace among them, must stay.
    homes = {str(Path(file).parents[Path(file).stem == "__init__"]) for file in _top_level_files()}
    front, back = ([str(folder) for folder in folders] for folders in (first, last))
    _roots_in_use[:] = [entry for entry in dict.fromkeys(front + back) if entry not in {*others, *homes}]
    sys.path[:] = dict.fromkeys([*front, *others, *back])
    sys.dont_write_bytecode = True  # leaves no __pycache__ in the user's checkout
    importlib.invalidate_caches()


def _top_level_files() -> list[str]:
    modules = [
        module for name, module in sys.modules.items() if "." not in name and isinstance(module, ModuleType)
    ]
    return [file for module in modules if (file := vars(module).get("__file__")) and Path(file).is_absolute()]


def _import_below(base: Path, file: Path) -> ModuleType:
    parts = list(file.relative_to(base).with_suffix("").parts)
    if parts[-1] == "__init__" and len(parts) > 1:
        parts.pop()
    if not any("." in part for part in parts) and _resolves_into(parts[0], base):
        return importlib.import_module(".".join(parts))

    # Its own name is taken (models/code.py) or cannot be spelled (v1.2/net.py): give it a package of its own.
    while any("." in part for part in parts[:-1]):
        base /= parts.pop(0)
    package = ModuleSpec(_STAND_IN_PACKAGE, None, is_package=True)
    package.submodule_search_locations = [str(base)]
    sys.modules[package.name] = importlib.util.module_from_spec(package)
    parent = importlib.import_module(".".join([package.name, *parts[:-1]]))
    spec = importlib.util.spec_from_file_location(f"{parent.__name__}.{parts[-1].replace('.', '_')}", file)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _resolves_into(name: str, base: Path) -> bool:
    spec = (
        getattr(sys.modules[name], "__spec__", None)
        if name in sys.modules
        else importlib.util.find_spec(name)
    )
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return any(place and Path(place) in (base / name, base / f"{name}.py") for place in places[:1])


@contextmanager
def _forgiving_packages(roots: list[Path], failed: dict[str, BaseException]) -> Iterator[None]:
    """Let a project's package load although its `__init__.py` fails.

    That file often imports every model of the project, and with them libraries that this model does not need.
    """

    class Loader(SourceFileLoader):
        """Runs a package's `__init__.py`, and notes its error instead of raising it."""

        def exec_module(self, module: ModuleType) -> None:
            try:
                super().exec_module(module)
            except Exception as error:
                if "relative import" in str(error):
                    raise
                failed[module.__name__] = error

    class Finder:
        """Gives that loader to the packages of the project, and to no others."""

        @staticmethod
        def find_spec(name: str, path: Sequence[str] | None = None, target: Any = None) -> ModuleSpec | None:
            parts = name.removeprefix(f"{_STAND_IN_PACKAGE}.").split(".")
            files = [str(file) for root in roots if (file := root.joinpath(*parts, "__init__.py")).is_file()]
            spec = PathFinder.find_spec(name, path) if files else None
            if spec and spec.origin in files:
                spec.loader = Loader(name, spec.origin)
                return spec
            return None

    sys.meta_path.insert(sys.meta_path.index(PathFinder), Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(Finder)


@contextmanager
def _explaining(name: str) -> Iterator[dict[str, BaseException]]:
    """Turn a failed import into a message. Yields a place for the errors of forgiven packages."""
    failed: dict[str, BaseException] = {}
    arguments, sys.argv = sys.argv, [name]  # some files parse the command line as they are imported
    try:
        # These are for the project's authors, and often of files that have nothing to do with the model.
        with without_warnings():
            yield failed
    except UsageError:
        raise
    except SystemExit:
        raise UsageError(
            f"{name} exits while it is imported. "
            f"If it is a script, use: shapetrace watch --class NAME -- {name}"
        ) from None
    except Exception as error:
        # A name that is missing from a forgiven package is explained by that package's own error.
        package = getattr(getattr(error, "obj", None), "__name__", None) or getattr(error, "name", None)
        raise UsageError(
            f"Cannot import {name}: {explain_failure(failed.get(str(package), error))}"
        ) from None
    finally:
        sys.argv = arguments
