"""Settings in the form that a run stores."""

import math
from collections.abc import Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from shapetrace.privacy import public_text
from shapetrace.targets.messages import one_line


def plain(value: Any, name: str = "") -> Any:
    """A setting as a run stores it: JSON, with no named sizes, secrets or paths of this machine."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, str | Path):
        return public_text(str(value), name)
    if isinstance(value, list | tuple):
        return [plain(item, name) for item in value]
    if isinstance(value, Mapping):
        return {"object": "dict", "fields": {str(key): plain(item, str(key)) for key, item in value.items()}}
    # The text of any other object may hold anything, such as a whole namespace of settings.
    is_simple = isinstance(value, Enum) or type(value).__module__.partition(".")[0] in ("torch", "numpy")
    is_simple = is_simple and " at 0x" not in str(value)
    return {"text": one_line(public_text(str(value), name), 80) if is_simple else type(value).__name__}
