"""Reading settings from a YAML, JSON or TOML file."""

import re
from pathlib import Path
from typing import Any

from shapetrace.data_files import parse_json, parse_yaml, read_data
from shapetrace.errors import UsageError

_MAX_MEGABYTES = 8


def read_config(path: Path, option: str = "--config ") -> dict[str, Any]:
    import tomllib

    parsers = {".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": parse_json, ".toml": tomllib.loads}
    parse: Any = parsers.get(path.suffix.lower())
    if parse is None:
        raise UsageError(f"{option}{path}: expected a .yaml, .yml, .json or .toml file.")
    config = read_data(path, parse, f"{option}{path}", _MAX_MEGABYTES)
    if config is None:
        raise UsageError(f"{option}{path} is empty.")
    if not isinstance(config, dict):
        raise UsageError(f"{option}{path} must map names to values, as in `seq_len: 96`.")
    return {str(key): value for key, value in config.items()}


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        """YAML 1.1 takes `1e-3` and `None` for text, which is never what a model's config means."""

    exponent = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+.0123456789"))
    Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
    return parse_yaml(text, Loader)
