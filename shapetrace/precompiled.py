"""Keeps what templates and catalogues compile to beside Python's own bytecode, for the next process."""

import marshal
import sys
from collections.abc import Callable
from contextlib import suppress
from importlib.util import cache_from_source, source_hash
from pathlib import Path
from typing import TypeVar

from shapetrace.errors import UsageError
from shapetrace.files import write_whole

_Compiled = TypeVar("_Compiled")
# As Python was started. `sys.dont_write_bytecode` is also set for the sake of a user's checkout.
_MAY_WRITE = not sys.flags.dont_write_bytecode


def precompiled(file: str, inputs: str, compile: Callable[[], _Compiled]) -> _Compiled:
    """What `compile` makes of one of the package's files. `inputs` has the file's text and all else it reads.

    As with a module, nothing is kept if Python is told to write no bytecode, or the folder is read-only.
    """
    kept, key = Path(cache_from_source(f"{file}.py")), source_hash(inputs.encode())
    with suppress(OSError, EOFError, ValueError, TypeError):
        if (stored := kept.read_bytes()).startswith(key):
            return marshal.loads(stored.removeprefix(key))
    compiled = compile()
    if _MAY_WRITE:
        with suppress(UsageError):
            write_whole(kept, key + marshal.dumps(compiled))  # type: ignore[arg-type]
    return compiled
