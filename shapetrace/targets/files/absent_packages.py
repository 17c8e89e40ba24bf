"""Lets a project's files import what is not installed, or no longer in a library, until something uses it.

A model's file often imports what only its plots, its demonstration or its other models need.
"""

import ast
import builtins
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

from shapetrace.errors import AbsentPackage
from shapetrace.targets.messages import advice_to_install, failing_line, is_users_file, other_version
from shapetrace.targets.project.python_files import tree_of


class _Absent(ModuleType):
    """Stands for such a package or name, and for all in it. Any use but a look-up raises."""

    def __init__(self, name: str, cause: ImportError) -> None:
        super().__init__(name)
        self._cause = cause

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        return self

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        package = str(self._cause.name).partition(".")[0]
        problem = f"The model's code uses {package}, which is not installed. {advice_to_install(package)}"
        if package in sys.modules or not isinstance(self._cause, ModuleNotFoundError):
            problem = (
                f"The model's code uses an import that fails: {self._cause}. {other_version(self._cause)}"
            )
        error = AbsentPackage(problem.strip())
        error.name = package
        raise error

    __call__ = __mro_entries__ = __getitem__ = __setitem__ = __bool__ = __iter__ = __eq__ = __str__ = _refuse
    __index__ = __float__ = __add__ = __radd__ = __mul__ = __rmul__ = __or__ = __ror__ = __lt__ = __gt__ = (
        _refuse
    )
    __hash__ = ModuleType.__hash__


class _Importer:
    """Takes the place of `__import__`, and hands out `_Absent` for what a library cannot give."""

    def __init__(self) -> None:
        self.real = builtins.__import__

    def __call__(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        try:
            module = self.real(name, globals, locals, fromlist, level)
        except ImportError as error:
            if level or failing_line(error) or not (_is_library(name) and _is_unguarded_import()):
                raise
            if fromlist or name.partition(".")[0] not in sys.modules:
                return _Absent(name, error)
            return sys.modules[name.partition(".")[0]]
        if level or not fromlist or not is_users_file(str((globals or {}).get("__file__", "<"))):
            return module
        lacking = [it for it in fromlist if it != "*" and not hasattr(module, it)]
        if not (lacking and _is_library(name) and _is_unguarded_import()):
            return module
        errors = {it: ImportError(f"cannot import name {it!r} from {name!r}", name=name) for it in lacking}
        return SimpleNamespace(
            **{it: _Absent(it, errors[it]) if it in errors else getattr(module, it) for it in fromlist}
        )


def _is_library(name: str) -> bool:
    """Whether the module is none of the project's, installed or not."""
    top = sys.modules.get(name.partition(".")[0])
    return top is None or not is_users_file(
        str([*getattr(top, "__path__", ()), vars(top).get("__file__", "<")][0])
    )


def _is_unguarded_import() -> bool:
    """Whether import statements of the user's files have led here, none of which is ready to fail."""
    places = [(frame.f_code.co_filename, line) for frame, line in traceback.walk_stack(None)]
    places = [place for place in places if not place[0].startswith("<") and place[0] != __file__]
    for depth, (file, line) in enumerate(places):
        if not is_users_file(file):
            return depth > 0
        statements = (it for it in ast.walk(tree_of(Path(file))) if isinstance(it, ast.stmt))
        kinds = {type(it) for it in statements if it.lineno <= line <= (it.end_lineno or 0)}
        if kinds & {ast.Try, ast.With} or not kinds & {ast.Import, ast.ImportFrom}:
            return False
    return False


@contextmanager
def forgiving_absent_packages() -> Iterator[None]:
    importer = builtins.__import__ = _Importer()
    try:
        yield
    finally:
        builtins.__import__ = importer.real
