"""Lets a project's files import packages that are not installed, for as long as nothing uses them.

A model's file often imports what only its plots, its demonstration or its other models need.
"""

import ast
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from shapetrace.errors import AbsentPackage
from shapetrace.targets.messages import advice_to_install, is_users_file
from shapetrace.targets.project.reader import tree_of


class _Absent(ModuleType):
    """Stands for such a package and for all in it. Any use but a look-up raises."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__all__":
            raise AttributeError(name)
        return self

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        package = self.__name__.partition(".")[0]
        error = AbsentPackage(
            f"The model's code uses {package}, which is not installed. {advice_to_install(package)}"
        )
        error.name = package
        raise error

    __call__ = __mro_entries__ = __getitem__ = __setitem__ = __bool__ = __iter__ = __eq__ = __str__ = _refuse
    __index__ = __float__ = __add__ = __radd__ = __mul__ = __rmul__ = __or__ = __ror__ = __lt__ = __gt__ = (
        _refuse
    )
    __hash__ = ModuleType.__hash__


class _Finder:
    """Is asked last, and so only for what nothing else has found."""

    def find_spec(self, name: str, *_: Any) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        is_absent = not parent or isinstance(sys.modules.get(parent), _Absent)
        return ModuleSpec(name, self, is_package=True) if is_absent and _is_unguarded_import() else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return _Absent(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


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
    sys.meta_path.append(finder := _Finder())
    try:
        yield
    finally:
        sys.meta_path.remove(finder)
        for name in [name for name, module in sys.modules.items() if isinstance(module, _Absent)]:
            del sys.modules[name]
