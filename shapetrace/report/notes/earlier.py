"""Reading the notes that a folder holds already, to learn what a new run must update and keep."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from shapetrace.ownership import read_existing, require_readable_folder
from shapetrace.report.notes.markers import StoredNote, parse

DIAGRAMS = "diagrams"


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 are kept as surrogates, and so can be written back unchanged."""
    return read_existing(path).decode(errors="surrogateescape")


def read_notes(folder: Path) -> dict[Path, str]:
    """Every Markdown file in `folder` and below. One that cannot be read is an error: it may hold links."""
    require_readable_folder(folder)
    return {path: read_text(path) for path in sorted(folder.rglob("*.md")) if os.path.isfile(path)}


def notes_of_series(texts: Mapping[Path, str], series: str) -> dict[Path, StoredNote]:
    notes = {path: parse(text) for path, text in texts.items()}
    return {path: note for path, note in notes.items() if note and note.key.startswith(f"{series}/")}


def overview_note(folder: Path) -> Path | None:
    """The first of a report's notes, for an index to link to."""
    texts = {path: read_text(path) for path in sorted(folder.glob("0*-Overview.md")) if os.path.isfile(path)}
    notes = notes_of_series(texts, "run")
    return next(
        (path for path, note in notes.items() if note.blocks[:1] and note.blocks[0].key == "title"), None
    )


class EarlierNotes:
    """What stands in `notes/` before a run: whose notes, in which style, and the reader's words."""

    def __init__(self, folder: Path, series: str, will_write: bool) -> None:
        # With no report beside it, a folder called `notes` is none of our business until notes are asked for.
        is_relevant = will_write or (folder.is_dir() and folder.with_name("index.html").exists())
        texts = read_notes(folder) if is_relevant else {}
        ours = notes_of_series(texts, series)
        if will_write or ours:
            require_readable_folder(folder / DIAGRAMS)
            for diagram in filter(os.path.isfile, folder.glob(f"{DIAGRAMS}/*.svg")):
                read_existing(diagram, 0)
        self.exist = any(path == folder / f"{note.name}.md" for path, note in ours.items())

        generated = "\n".join(block.body for note in ours.values() for block in note.blocks)
        self.has_wikilinks = bool(re.search(r"\[\[\d+-(Overview|Layer\d)", generated))
        self.has_mermaid = "```mermaid" in generated
        words = (
            ours[path].words if path in ours and not ours[path].edits() else texts[path] for path in texts
        )
        self.readers_words = unquote("\n".join(words))
