"""Writes files so that an interrupted run leaves each one whole."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from shapetrace.errors import UsageError


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step. Text is written as UTF-8 with its line endings untouched."""
    draft = path.with_name(f".{os.getpid()}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
