"""A comparison as HTML and Markdown, and its folder."""

from collections.abc import Iterable
from pathlib import Path

from shapetrace.files import write_whole
from shapetrace.report import html
from shapetrace.report.comparison.view import ComparisonView
from shapetrace.report.notes import markdown
from shapetrace.report.notes.earlier import DIAGRAMS
from shapetrace.report.notes.folder import write_notes
from shapetrace.report.notes.markers import Note
from shapetrace.report.output import OutputFolder, Written


def to_html(view: ComparisonView) -> str:
    template = html.environment().get_template("comparison.html.j2")
    return template.render(view=view, say=view.say, data={"words": view.say.table("ui")})


def to_note(view: ComparisonView) -> Note:
    template = markdown.environment().get_template("comparison.md.j2")
    blocks = {part.key: template.render(section=part, folder=DIAGRAMS) for part in view.sections}
    return Note("comparison", "comparison", blocks)


def write_comparison(view: ComparisonView, folder: Path, formats: Iterable[str]) -> Written:
    warnings = []
    while (folder / "trace.json").exists():  # then index.html and diagrams/ are that run's own
        folder /= "comparison"
        warnings = [view.say("diff.beside_report", folder=folder)]
    output = OutputFolder(folder, formats, series="diff")
    write_whole(folder / "index.html", to_html(view))
    warnings += output.write_diagrams(view.diagrams, view.svg, view.say)
    if "md" in output.formats:
        svgs = {diagram.name: view.svg(diagram) for diagram in view.diagrams}
        warnings += write_notes(folder / "notes", [to_note(view)], svgs, view.say, series="diff")
    return Written(folder / "index.html", warnings)
