"""Reads settings from a YAML, JSON or TOML file, with the line that states each."""

import re
from pathlib import Path

from shapetrace.targets.config_files import read_config
from shapetrace.targets.project.expressions import Stated

DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml")


def stated_in_data_file(file: Path, open_sections: re.Pattern[str] | None = None) -> dict[str, Stated]:
    """The entries of a section whose name matches `open_sections` count as settings too."""
    config = read_config(file)
    entries = dict(config)
    for name, section in (sections := list(config.items())):
        if open_sections and isinstance(section, dict) and open_sections.fullmatch(name):
            entries |= {str(key): value for key, value in section.items()}
            sections += [(str(key), value) for key, value in section.items()]

    lines: dict[str, int] = {}
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
        for key in re.findall(r"""(?:^|[{,])\s*["']?(\w+)["']?\s*[:=]""", line):
            lines[key] = 0 if key in lines else number  # no line, for a key that stands in several sections
    return {key: Stated(value, file, lines.get(key, 0)) for key, value in entries.items()}
