"""Finds a setting's value anywhere in a project's text, where following its scripts has not found it.

parser.add_argument("--order", default=3)      config.order = 3      order: 3      --order 3
"""

import ast
import os
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path

from shapetrace.targets.project.data_configs import DATA_SUFFIXES, INI_SUFFIXES
from shapetrace.targets.project.expressions import Stated
from shapetrace.targets.project.python_files import source_of
from shapetrace.targets.settings import parse_value

_MOST_FOLDERS, _MOST_FILES = 500, 1_000
_SHORTEST_KEY = 3  # a shorter one has too many meanings
_BEFORE_VALUE = r"""(?:--{key}["'].*\bdefault *= *|--{key}[ =]|\b{key}["']?\]? *[:=] *)"""
_VALUE = r"""(\[[^][\n]{0,200}\]|"[^"\n]{0,80}"|'[^'\n]{0,80}'|[\w.+-]+)[ \t]*(?=[,;#\\})]|$| -)"""


class Mentions:
    """The text of a project's scripts and config files, those that bear the model's name first."""

    def __init__(self, top: Path, names: Collection[str]) -> None:
        files = []
        for folder, inner, leaves in islice(os.walk(top), _MOST_FOLDERS):
            inner[:] = sorted(name for name in inner if name[0] != "." and not name.endswith("-packages"))
            files += [Path(folder, name) for name in sorted(leaves)]
        files = [it for it in files if it.suffix in (".py", ".sh", *DATA_SUFFIXES, *INI_SUFFIXES)]
        files.sort(key=lambda it: not any(name.lower() in str(it.relative_to(top)).lower() for name in names))
        texts = {file: source_of(file) for file in files[:_MOST_FILES] if not file.is_symlink()}
        # A layer's own defaults and calls say nothing of the model's setting of that name.
        self._texts = {file: text for file, text in texts.items() if "def forward" not in text}

    def first(self, key: str) -> Stated | None:
        pattern = r"(?m)^[^#\n]*?" + _BEFORE_VALUE.format(key=re.escape(key)) + _VALUE
        for file, text in self._texts.items() if len(key) >= _SHORTEST_KEY else ():
            for match in re.finditer(pattern, text) if key in text else ():
                with suppress(ValueError, SyntaxError):
                    value = ast.literal_eval(match[1]) if file.suffix == ".py" else parse_value(match[1])
                    if value not in (None, []):
                        return Stated(value, file, text.count("\n", 0, match.end()) + 1)
        return None
