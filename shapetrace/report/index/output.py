"""An index as `index.html` and `index.md`, written without replacing anything of the reader's."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.gc_pause import collector_paused
from shapetrace.ownership import holds_an_index, is_own_file, require_own_report
from shapetrace.report import html
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.index.view import IndexModel, IndexView
from shapetrace.report.notes import markdown
from shapetrace.report.notes.earlier import DIAGRAMS, read_text
from shapetrace.report.notes.folder import write_notes
from shapetrace.report.notes.markers import Note, StoredNote, parse
from shapetrace.report.output import Written

_SERIES = "index"


def require_room_for_index(folder: Path) -> None:
    """Stop if the folder's `index.html` is anything but an earlier index."""
    require_own_report(folder)
    has_report = is_own_file(folder / "index.html", ".html") and not holds_an_index(folder)
    if has_report or (folder / "trace.json").exists():
        raise UsageError(
            f"{folder} holds a single report, which an index would replace. Choose a folder with -o DIR."
        )


def index_note(folder: Path) -> StoredNote | None:
    """The `index.md` that an earlier command wrote."""
    file = folder / "index.md"
    return parse(read_text(file)) if file.is_file() else None


def _to_note(view: IndexView, wikilinks: bool, mermaid: bool) -> Note:
    def link(model: IndexModel) -> str:
        name = markdown.prose(model.name)
        if model.note and wikilinks:
            return f"{name} [[{unquote(model.note).removeprefix('./').removesuffix('.md')}]]"
        if model.note:
            return f"[{name}]({model.note})"
        # VitePress refuses to build with a Markdown link to an HTML file.
        return f'<a href="{model.html}" target="_blank">{name}</a>' if model.html else name

    def figure(model: IndexModel) -> str:
        if model.entry.figure and mermaid:
            return markdown.fenced(to_mermaid(model.entry.figure), "mermaid")
        return model.svg and f"![{markdown.prose(model.name)}](./{DIAGRAMS}/{_figure_name(model)}.svg)"

    shared = {"view": view, "say": view.say, "link": link, "figure": figure}
    macros: Any = markdown.environment().get_template("index.md.j2").make_module(shared)
    blocks = {key: getattr(macros, key)() for key in ("title", "table", "failures", "figures")}
    blocks |= {f"model-{each.key}": macros.model(each) for each in view.models}
    # Words on a model that is gone keep a heading, so that they do not seem to be about its neighbour.
    earlier = index_note(view.folder)
    for block in earlier.blocks if earlier else ():
        if block.key.startswith("model-") and block.key not in blocks and block.after.strip():
            blocks[block.key] = macros.gone(block.key.removeprefix("model-"))
    return Note("index", "index", blocks)


def _figure_name(model: IndexModel) -> str:
    return f"{model.key}.figure"


@collector_paused()
def write_index(view: IndexView, wikilinks: bool = False, mermaid: bool = False) -> Written:
    require_room_for_index(view.folder)
    svgs = {_figure_name(model): model.svg for model in view.models if model.svg and not mermaid}
    warnings = write_notes(view.folder, [_to_note(view, wikilinks, mermaid)], svgs, view.say, _SERIES)
    template = html.environment().get_template("index.html.j2")
    page = view.folder / "index.html"
    write_whole(page, template.render(view=view, say=view.say, data={"words": view.say.table("ui")}))
    return Written(page, warnings)
