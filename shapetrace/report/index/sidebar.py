"""The notes of many reports as the items of a VitePress sidebar."""

import html
import re
from pathlib import Path
from typing import Any

from shapetrace.report.index.output import index_note
from shapetrace.report.index.view import names_of, relative
from shapetrace.report.notes.earlier import notes_of_series, read_notes
from shapetrace.report.notes.markers import StoredNote

_HEADING = re.compile(r"^# (.+)", re.MULTILINE)


def sidebar_items(titles: dict[Path, str], folder: Path, base: str) -> list[dict[str, Any]]:
    """`titles` are by trace. `folder` holds the index, and has the address `base` on the site."""

    def item(path: Path, note: StoredNote) -> dict[str, Any]:
        link = "/".join(filter(None, [base.strip("/"), relative(path, folder).removesuffix(".md")]))
        return {"text": _heading(note), "link": f"/{link}"}

    own = index_note(folder)
    items = [item(folder / "index.md", own)] if own else []
    for trace, name in names_of(titles, folder).items():
        notes = notes_of_series(read_notes(trace.with_name("notes")), "run") if trace.stem == "trace" else {}
        # A signpost has no title, and a copy has another name.
        pages = [
            item(path, note) for path, note in notes.items() if path.stem == note.name and _heading(note)
        ]
        if pages:
            overview, *others = pages
            items.append({**overview, "text": html.escape(name), "collapsed": True, "items": others})
    return items


def _heading(note: StoredNote) -> str:
    """As HTML, which is how VitePress reads the text of an item."""
    found = _HEADING.search(note.blocks[0].body) if note.blocks else None
    return html.escape(html.unescape(re.sub(r"\\(.)|`", r"\1", found[1].strip()))) if found else ""
