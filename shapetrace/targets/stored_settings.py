"""Stores the settings that a model read with its run, for `run` and `watch`."""

import math
import os
from collections.abc import Mapping
from enum import Enum
from typing import Any

import numpy as np
import torch

from shapetrace.capture.encoding import DictKey
from shapetrace.capture.redaction import Redactor
from shapetrace.records.schema import Run, Value

_MAX_DEPTH = 16


def store_settings(run: Run, settings: Mapping[str, Any], redactor: Redactor) -> None:
    """`redactor` is that of the run's recording, which knows the strings that may be shown."""
    redactor.store_settings(run, {str(key): _encoded(value) for key, value in settings.items()})


def _encoded(value: Any, depth: int = _MAX_DEPTH) -> Value:
    if isinstance(value, Enum):
        return _encoded(value.value if isinstance(value.value, str) else value.name)
    if isinstance(value, np.generic | np.ndarray | torch.Tensor) and math.prod(value.shape) <= 64:
        value = value if getattr(value, "is_meta", False) else value.tolist()
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"float": str(value)}
    if isinstance(value, str | os.PathLike):
        return str(value)
    if isinstance(value, list | tuple) and depth:
        return [_encoded(item, depth - 1) for item in value]
    if isinstance(value, Mapping) and depth:
        keys = (str(key) if isinstance(key, int) else DictKey(key) for key in value)
        return {"object": "dict", "fields": {k: _encoded(v, depth - 1) for k, v in zip(keys, value.values())}}
    # The text of any other object may hold anything, such as a whole namespace of settings.
    return {"text": str(value) if isinstance(value, torch.dtype | torch.device) else type(value).__name__}
