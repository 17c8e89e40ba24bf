"""The ES modules of `templates/scripts/` joined into one script, which an offline HTML file can hold inline.

The modules share one scope afterwards, so their top-level names must differ, and an import cannot rename.
"""

import posixpath
import re
from functools import cache
from importlib.resources import files

from markupsafe import Markup

_IMPORT = re.compile(r'^import [^"]*"(.+)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


@cache
def script(entry: str) -> Markup:
    """The module at `entry`, after all that it imports."""
    texts: dict[str, str] = {}

    def include(path: str) -> None:
        text = files("shapetrace.templates").joinpath("scripts", path).read_text(encoding="utf-8")
        for relative in _IMPORT.findall(text):
            if (imported := posixpath.normpath(posixpath.join(path, "..", relative))) not in texts:
                include(imported)
        texts[path] = _EXPORT.sub("", _IMPORT.sub("", text))

    include(entry)
    return Markup("\n".join(texts.values()))
