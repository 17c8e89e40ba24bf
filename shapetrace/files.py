"""Writing files so that an interrupted run leaves each one whole, and keeping machine paths out of them."""

import os
import re
import shutil
from pathlib import Path

_ABSOLUTE_PATH = re.compile(r"""(?<![\w.:/)\]>…])(?:[A-Za-z]:[\\/]|~?/)(?:[^\s'"\\/:*?<>|()]+[\\/]+)+""")


def write_whole(path: Path, content: str | bytes) -> None:
    """Replace `path` in one step. Text is written as UTF-8 with its line endings untouched."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.draft")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def without_paths(text: str) -> str:
    """Cut each absolute path in `text` down to its last part."""
    return _ABSOLUTE_PATH.sub("…/", text) if "/" in text or "\\" in text else text
