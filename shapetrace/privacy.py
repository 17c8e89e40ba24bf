"""Keeping secrets out of what is stored, since reports are made to be published."""

import os
import re

from shapetrace.files import without_paths

HIDDEN = "(hidden)"
_SECRET_NAME = re.compile(r"(?i)secret|passw|credential|(^|[\W_]|api|access|auth|hf)(key|token|auth|pwd)s?$")
_SHORTEST_SECRET = 12


def public_text(text: str, name: str = "") -> str:
    """A string without absolute paths, or a mark if its name or the environment says that it is secret."""
    is_long = len(text) >= _SHORTEST_SECRET and not os.path.isabs(text)
    if (len(text) > 3 and _SECRET_NAME.search(name)) or (is_long and text in os.environ.values()):
        return HIDDEN
    return without_paths(text)
