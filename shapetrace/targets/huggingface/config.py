"""Reading a Hugging Face configuration as plain data, so that nothing in it can bring in code."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError
from shapetrace.targets.config_files import read_config
from shapetrace.targets.messages import one_line
from shapetrace.targets.settings import Settings, as_kind

try:
    import transformers as transformers
except ImportError:
    raise UsageError("hf: targets need transformers. Install it: pip install 'transformers>=4.57'") from None


def read_configuration(source: str) -> dict[str, Any]:
    path = Path(source)
    if not source or (not path.exists() and (source.startswith(".") or path.is_absolute())):
        raise UsageError(
            f"hf:{source}: there is no such folder. Give one with a config.json, or a model's id."
        )
    if path.is_dir() and not (path / "config.json").is_file():
        raise UsageError(f"hf:{source}: the folder has no config.json.")
    try:
        if path.exists():
            stored = read_config(path / "config.json" if path.is_dir() else path, "hf:")
        else:
            stored, _ = transformers.PretrainedConfig.get_config_dict(source)
    except UsageError:
        raise
    except Exception as error:  # the hub's client has many: a wrong id, a gated model, no network
        raise UsageError(f"hf:{source}: cannot get its config.json: {one_line(error)}.") from None

    kind = stored.get("model_type")
    if str(kind) in transformers.CONFIG_MAPPING:
        return _without_code(stored)
    if "auto_map" in stored:
        raise UsageError(
            f"hf:{source} needs remote code, which shapetrace never runs. "
            "If you trust that code, download it and name its class, as in modeling_x.py:Name."
        )
    if kind is None:
        raise UsageError(
            f"hf:{source}: its config.json has no model_type, so it is not a transformers model."
        )
    raise UsageError(
        f"hf:{source} has the model_type {kind!r}, unknown to transformers {transformers.__version__}. "
        "Try: pip install --upgrade transformers"
    )


def _without_code(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Drop the entries by which a configuration can ask for code or kernels from the hub."""
    return {
        key: _without_code(value) if isinstance(value, dict) else value
        for key, value in stored.items()
        if key not in ("auto_map", "quantization_config") and "_implementation" not in str(key)
    }


def make_configuration(stored: Mapping[str, Any], *changes: Mapping[str, Any]) -> Any:
    values = dict(stored)
    for change in changes:
        values = _merged(values, change)
        if "num_labels" in change:
            values = {key: value for key, value in values.items() if key not in ("id2label", "label2id")}
    return transformers.CONFIG_MAPPING[stored["model_type"]].from_dict(copy.deepcopy(_without_code(values)))


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        is_section = isinstance(value, dict) and isinstance(base.get(key), dict)
        merged[key] = _merged(base[key], value) if is_section else value
    return merged


def given_entries(original: Any, settings: Settings) -> dict[str, Any]:
    """The user's settings that are entries of this configuration, under the names that it stores."""
    known = original.to_dict() | {"num_labels": 2}
    entries = {}
    for key, value in settings.given.items():
        stored_key = original.attribute_map.get(key, key)
        if stored_key in known:
            is_scalar = value is not None and not isinstance(value, list | dict)
            entries[stored_key] = as_kind(key, value, type(known[stored_key])) if is_scalar else value
            settings.used.add(key)
    return entries
