"""Writing a report's folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.ownership import is_replaceable_diagram, require_own_report, sealed, sealed_png
from shapetrace.records import schema
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.dot import to_dot
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.png import lacks_chinese_font, to_png
from shapetrace.report.html import to_html
from shapetrace.report.options import FORMATS
from shapetrace.report.views.report import Report
from shapetrace.report.wording import Wording


@dataclass
class Written:
    report: Path
    warnings: list[str] = field(default_factory=list)


def checked_formats(formats: Iterable[str] | str) -> set[str]:
    chosen = set(formats.split(",") if isinstance(formats, str) else formats)
    if unknown := chosen.difference(FORMATS):
        raise UsageError(f"Unknown format {min(unknown)!r}. Choose from {', '.join(FORMATS)}.")
    return chosen


def write_diagrams(
    folder: Path, diagrams: list[Diagram], svg: Callable[[Diagram], str], formats: set[str], say: Wording
) -> list[str]:
    """Write `diagrams/` inside `folder`. Returns warnings."""
    warnings = [say("notes.no_font")] if "png" in formats and lacks_chinese_font(diagrams) else []
    for diagram in diagrams:
        texts = {".svg": svg(diagram), ".dot": to_dot(diagram)}
        if "mermaid" in formats:
            texts[".mmd"] = to_mermaid(diagram)
        files: dict[str, str | bytes] = {suffix: sealed(text, suffix) for suffix, text in texts.items()}
        if "png" in formats:
            files[".png"] = sealed_png(to_png(diagram))
        for suffix, content in files.items():
            path = folder / "diagrams" / f"{diagram.name}{suffix}"
            if is_replaceable_diagram(path):
                write_whole(path, content)
            else:
                warnings.append(say("terminal.kept", file=path))
    return warnings


def write_report(
    report: Report, folder: Path, formats: Iterable[str], wikilinks: bool = False, mermaid: bool = False
) -> Written:
    chosen = checked_formats(formats)
    written = Written(folder / "index.html")
    require_own_report(folder)
    # The trace goes first: whatever happens to the rendering, the run is not lost.
    write_whole(folder / "trace.json", schema.encode(report.run))
    write_whole(written.report, to_html(report))
    written.warnings += write_diagrams(folder, report.diagrams, report.svg, chosen, report.say)
    if "md" in chosen:
        from shapetrace.report.notes.folder import write_notes
        from shapetrace.report.notes.pages import Notes

        notes = Notes(report, wikilinks, mermaid)
        written.warnings += write_notes(folder / "notes", notes.all(), notes.images, report.say)
    if not report.study.annotations.partial:
        written.warnings += [
            report.say("terminal.unmatched", entry=entry) for entry in report.study.unmatched_annotations()
        ]
    return written
