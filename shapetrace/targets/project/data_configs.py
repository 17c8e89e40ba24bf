"""Reads settings from a YAML, JSON, TOML or INI file, with the line that states each."""

import re
from pathlib import Path
from typing import Any

from shapetrace.data_files import read_data
from shapetrace.targets.config_files import read_config
from shapetrace.targets.project.expressions import FileTable, IniFile, Stated

DATA_SUFFIXES = (".yaml", ".yml", ".json", ".toml")
INI_SUFFIXES = (".ini", ".conf", ".cfg")
_MODEL_SECTION = re.compile(r"(?i)(model|net|network|arch)(_?(args|params|config|cfg|kwargs))?|params")


def stated_in_data_file(file: Path, opens_sections: bool = False) -> dict[str, Stated]:
    """`opens_sections`: the entries of a section such as `model` count as settings too."""
    config = read_config(file)
    entries = dict(config)
    for name, section in (sections := list(config.items())):
        if opens_sections and isinstance(section, dict) and _MODEL_SECTION.fullmatch(name):
            entries |= {str(key): value for key, value in section.items()}
            sections += [(str(key), value) for key, value in section.items()]
    lines = _lines_in(file)
    return {key: Stated(value, file, lines.get(key, 0)) for key, value in entries.items()}


def table_in(file: Path) -> FileTable:
    """The file as the project's own loader would return it."""

    def table(entries: dict[str, Any], kind: type[FileTable] = FileTable) -> FileTable:
        return kind({key: Stated(nested(it), file, lines.get(key, 0)) for key, it in entries.items()})

    def nested(value: Any) -> Any:
        return table(value) if isinstance(value, dict) and all(type(key) is str for key in value) else value

    is_ini = file.suffix in INI_SUFFIXES
    config = read_data(file, _parse_ini, str(file), 1) if is_ini else read_config(file)
    lines = _lines_in(file)
    return table(config, IniFile if is_ini else FileTable)


def _parse_ini(text: str) -> dict[str, dict[str, str]]:
    import configparser

    # Interpolation can multiply a small file into any size, so a value that needs it is left out.
    parser = configparser.ConfigParser(interpolation=None)
    parser.optionxform = str  # type: ignore[assignment,method-assign]
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ValueError(error) from None
    return {
        name: {key: value for key, value in section.items() if not re.search(r"%\(|\$\{", value)}
        for name, section in parser.items()
    }


def _lines_in(file: Path) -> dict[str, int]:
    lines: dict[str, int] = {}
    for number, line in enumerate(file.read_text("utf-8-sig").splitlines(), 1):
        for key in re.findall(r"""(?:^|[{,])\s*["']?(\w+)["']?\s*[:=]""", line):
            lines[key] = 0 if key in lines else number  # no line, for a key that stands in several sections
    return lines
