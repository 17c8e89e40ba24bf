"""Reading settings from a YAML, JSON or TOML file."""

import json
import re
from pathlib import Path
from typing import Any

from shapetrace.errors import UsageError
from shapetrace.targets.messages import one_line


def read_config(path: Path, option: str = "--config ") -> dict[str, Any]:
    import tomllib

    parsers = {".yaml": _parse_yaml, ".yml": _parse_yaml, ".json": json.loads, ".toml": tomllib.loads}
    parse: Any = parsers.get(path.suffix.lower())
    if parse is None:
        raise UsageError(f"{option}{path}: expected a .yaml, .yml, .json or .toml file.")
    try:
        config = parse(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{option}{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{option}{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:
        raise UsageError(f"{option}{path} is malformed: {one_line(error)}.") from None
    if config is None:
        raise UsageError(f"{option}{path} is empty.")
    if not isinstance(config, dict):
        raise UsageError(f"{option}{path} must map names to values, as in `seq_len: 96`.")
    return {str(key): value for key, value in config.items()}


def _parse_yaml(text: str) -> Any:
    import yaml

    class Loader(yaml.SafeLoader):
        """YAML 1.1 takes `1e-3` and `None` for text, which is never what a model's config means."""

    exponent = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$")
    Loader.add_implicit_resolver("tag:yaml.org,2002:float", exponent, list("-+.0123456789"))
    Loader.add_implicit_resolver("tag:yaml.org,2002:null", re.compile("None$"), ["N"])
    try:
        return yaml.load(text, Loader)
    except yaml.MarkedYAMLError as error:
        line = f" (line {error.problem_mark.line + 1})" if error.problem_mark else ""
        raise ValueError(f"{error.problem}{line}") from None
    except yaml.YAMLError as error:
        raise ValueError(error) from None
