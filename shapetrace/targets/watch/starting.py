"""Starts a watched script in this process as `python` would have started it."""

import builtins
import os
import runpy
import sys
import traceback
import zipfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

from shapetrace.errors import UsageError


def script_starter(command: list[str]) -> Callable[[], None]:
    """The script keeps the process as it leaves it, since its threads and exit handlers are still to run."""
    if command and Path(command[0]).name.startswith("python") and not command[0].endswith(".py"):
        command = command[2:] if command[1:2] == ["-u"] else command[1:]
    is_module = command[:1] == ["-m"]
    command = command[is_module:]
    if not command:
        raise UsageError("watch needs a script after --, as in: shapetrace watch --class Model -- train.py")
    if not (is_module or Path(command[0]).is_file()):
        raise UsageError(f"{command[0]}: there is no such script.")

    def start() -> None:
        sys.argv = list(command)
        sys.path.insert(0, os.getcwd() if is_module else str(Path(command[0]).resolve().parent))
        sys.dont_write_bytecode = True  # leaves no __pycache__ in the user's checkout
        if is_module:
            runpy.run_module(command[0], run_name="__main__", alter_sys=True)
        elif command[0].endswith(".pyc") or zipfile.is_zipfile(command[0]):
            runpy.run_path(command[0], run_name="__main__")
        else:
            _run_source(os.path.abspath(command[0]))

    return start


def _run_source(path: str) -> None:
    """`runpy.run_path` would give `sys.argv[0]` and `__file__` one value, and take `__main__` away again."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    loader = SourceFileLoader("__main__", path)
    vars(module).update(__file__=path, __cached__=None, __loader__=loader, __builtins__=builtins)
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    exec(compile(loader.get_data(path), path, "exec", dont_inherit=True), vars(module))


@contextmanager
def restoring_process() -> Iterator[None]:
    """Takes back what starting a script changes, for a Python program that goes on afterwards."""
    before = sys.argv, list(sys.path), sys.dont_write_bytecode, sys.modules["__main__"]
    try:
        with chdir("."):
            yield
    finally:
        sys.argv, sys.path[:], sys.dont_write_bytecode, sys.modules["__main__"] = before


def print_traceback(error: BaseException) -> None:
    """As Python would have, without the frames that started the script."""
    start = error.__traceback__
    while start and str(start.tb_frame.f_globals.get("__name__")).startswith((__package__, "runpy")):
        start = start.tb_next
    traceback.print_exception(type(error), error, start)
