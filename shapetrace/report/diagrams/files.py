"""The `diagrams/` folder of a report or a comparison, which after a run holds only that run's diagrams."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.ownership import is_own_diagram, require_readable_folder, sealed, sealed_png
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.dot import to_dot
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.png import lacks_chinese_font, to_png
from shapetrace.report.wording import Wording

# A file of ours under any other name is a copy that the reader wants to keep.
_GENERATED_NAME = re.compile(
    r"\S+\.(architecture|backward(-\d+)?|calls|sequence|groups|steps-\d+-\d+|A|B)\.(svg|dot|mmd|png)"
)
_OPTIONAL_FORMATS = {".png": "png", ".mmd": "mermaid"}


class DiagramFolder:
    """The diagrams that earlier runs left in a folder. Made before anything is written, then updated once."""

    def __init__(self, folder: Path) -> None:
        require_readable_folder(folder)
        self._folder = folder
        named = (path for path in folder.glob("*") if _GENERATED_NAME.fullmatch(path.name))
        self._earlier = set(filter(is_own_diagram, named))

    @property
    def formats(self) -> set[str]:
        """The optional formats that are there."""
        return {_OPTIONAL_FORMATS[path.suffix] for path in self._earlier if path.suffix in _OPTIONAL_FORMATS}

    def update(
        self,
        diagrams: list[Diagram],
        svg: Callable[[Diagram], str],
        formats: set[str],
        say: Wording,
        readers_words: str,
    ) -> list[str]:
        """Write `diagrams`, and remove earlier ones that `readers_words` do not name. Returns warnings."""
        warnings, written, lacks_png = [], set(), False
        for diagram in diagrams:
            texts = {".svg": svg(diagram), ".dot": to_dot(diagram)}
            if "mermaid" in formats:
                texts[".mmd"] = to_mermaid(diagram)
            files: dict[str, str | bytes] = {suffix: sealed(text, suffix) for suffix, text in texts.items()}
            if "png" in formats and (image := to_png(diagram)):
                files[".png"] = sealed_png(image)
            elif "png" in formats:
                lacks_png = True
            for suffix, content in files.items():
                path = self._folder / f"{diagram.name}{suffix}"
                if path in self._earlier or not os.path.exists(path) or is_own_diagram(path):
                    write_whole(path, content)
                else:
                    warnings.append(say("terminal.kept", file=path))
                written.add(path.name.casefold())
        # On a case-insensitive disk, an earlier file of another spelling is one that was just written.
        for path in sorted(self._earlier):
            if path.name.casefold() not in written and path.name not in readers_words:
                _remove(path)
        if lacks_png:
            warnings.append(say("notes.no_png"))
        elif "png" in formats and lacks_chinese_font(diagrams):
            warnings.append(say("notes.no_font"))
        return warnings


def _remove(path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot remove the outdated {path}: {error.strerror}.") from None
