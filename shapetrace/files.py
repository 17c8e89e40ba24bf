"""Writes files so that an interrupted run leaves each one whole."""

import os
import shutil
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from shapetrace.errors import UsageError


def write_whole(path: Path, content: str | bytes | Iterable[bytes]) -> None:
    """Replace `path` in one step. Text is written as UTF-8 with its line endings untouched."""
    # A report has hundreds of small files, for which pathlib would take longer than the writing.
    folder = os.path.dirname(path) or os.curdir
    draft = os.path.join(folder, f".{threading.get_native_id()}.draft")
    try:
        if not os.path.isdir(folder):
            os.makedirs(folder, exist_ok=True)
        with open(draft, "wb") as file:
            content = content.encode() if isinstance(content, str) else content
            file.writelines([content] if isinstance(content, bytes) else content)
        if os.path.exists(path):
            shutil.copymode(path, draft)
        os.replace(draft, path)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            os.unlink(draft)
