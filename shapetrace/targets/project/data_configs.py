"""Reads settings from a YAML, JSON or TOML file, with the line that states each."""

import re
from pathlib import Path

from shapetrace.targets.config_files import read_config
from shapetrace.targets.project.expressions import Stated

DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
_MODEL_SECTION = re.compile(r"(?i)(model|net|network|arch)(_?(args|params|config|cfg|kwargs))?|params")


def stated_in_data_file(file: Path, opens_sections: bool = False) -> dict[str, Stated]:
    """`opens_sections`: the entries of a section such as `model` count as settings too."""
    config = read_config(file)
    entries = dict(config)
    for name, section in (sections := list(config.items())):
        if opens_sections and isinstance(section, dict) and _MODEL_SECTION.fullmatch(name):
            entries |= {str(key): value for key, value in section.items()}
            sections += [(str(key), value) for key, value in section.items()]

    lines: dict[str, int] = {}
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
        for key in re.findall(r"""(?:^|[{,])\s*["']?(\w+)["']?\s*[:=]""", line):
            lines[key] = 0 if key in lines else number  # no line, for a key that stands in several sections
    return {key: Stated(value, file, lines.get(key, 0)) for key, value in entries.items()}
