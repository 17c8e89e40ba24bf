"""The ES modules of `templates/scripts/` joined into one script, which an offline HTML file can hold inline.

The modules share one scope afterwards, so their top-level names must differ, and an import cannot rename.
"""

import posixpath
import re
from functools import cache
from importlib.resources import files

from markupsafe import Markup

_IMPORT = re.compile(r'\nimport [^"]*"(.+)";')  # every module opens with a comment


@cache
def script(entry: str) -> Markup:
    """The module at `entry`, after all that it imports."""
    folder, texts = files("shapetrace.templates") / "scripts", dict[str, str]()

    def include(path: str) -> None:
        text = folder.joinpath(path).read_text(encoding="utf-8")
        for relative in _IMPORT.findall(text):
            if (imported := posixpath.normpath(posixpath.join(path, "..", relative))) not in texts:
                include(imported)
        texts[path] = _IMPORT.sub("", text).replace("\nexport ", "\n")

    include(entry)
    return Markup("\n".join(texts.values()))
