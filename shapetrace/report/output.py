"""Writing a report's folder."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from shapetrace.errors import UsageError
from shapetrace.files import write_whole
from shapetrace.gc_pause import collector_paused
from shapetrace.ownership import holds_an_index, require_own_report
from shapetrace.records import storage
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.embedded import embedded_diagrams
from shapetrace.report.diagrams.files import DiagramFolder
from shapetrace.report.html import html_in_pieces
from shapetrace.report.notes.earlier import EarlierNotes
from shapetrace.report.options import FORMATS
from shapetrace.report.terminal import summary
from shapetrace.report.views.report import Report
from shapetrace.report.wording import Wording

_MAX_UNMATCHED_LISTED = 10


@dataclass
class Written:
    """What `write` returns: the path of the HTML file, warnings for the user, and a run's summary."""

    report: Path
    warnings: list[str] = field(default_factory=list)
    summary: str = field(default="", repr=False)


def checked_formats(formats: Iterable[str] | str) -> set[str]:
    chosen = set(formats.split(",") if isinstance(formats, str) else formats)
    if unknown := chosen.difference(FORMATS):
        raise UsageError(f"Unknown format {min(unknown)!r}. Choose from {', '.join(FORMATS)}.")
    return chosen


class OutputFolder:
    """A folder that a report or a comparison is about to be written into, and what it holds already.

    Making one reads all that will be updated, so that a file in the way stops the work before any is changed.
    `formats` has those asked for and those that are there, since none may go on showing an earlier run.
    """

    def __init__(self, folder: Path, formats: Iterable[str], series: str = "run") -> None:
        self.formats = checked_formats(formats)
        require_own_report(folder)
        if holds_an_index(folder):
            raise UsageError(
                f"{folder} holds an index of reports, which this one would replace. "
                f"Write it to a folder within, such as {folder / 'NAME'}, and run shapetrace index {folder}."
            )
        self._diagrams = DiagramFolder(folder / "diagrams")
        self.notes = EarlierNotes(folder / "notes", series, will_write="md" in self.formats)
        self.formats |= self._diagrams.formats | ({"md"} if self.notes.exist else set())

    def write_diagrams(
        self, diagrams: list[Diagram], svg: Callable[[Diagram], str], say: Wording
    ) -> list[str]:
        """Returns warnings."""
        return self._diagrams.update(diagrams, svg, self.formats, say, self.notes.readers_words)


@collector_paused()
def write_report(
    report: Report, folder: Path, formats: Iterable[str], wikilinks: bool = False, mermaid: bool = False
) -> Written:
    asked = checked_formats(formats)
    output, written = OutputFolder(folder, asked), Written(folder / "index.html")
    # The trace goes first: whatever happens to the rendering, the run is not lost.
    write_whole(folder / "trace.json", storage.encode_in_pieces(report.run))
    write_whole(written.report, html_in_pieces(report))
    embedded = embedded_diagrams(report.analysed, output.notes.readers_words)
    diagrams = {diagram.name: diagram for diagram in (*embedded, *report.diagrams)}
    written.warnings += output.write_diagrams(list(diagrams.values()), report.svg, report.say)
    if "md" in output.formats:
        from shapetrace.report.notes.folder import write_notes
        from shapetrace.report.notes.pages import NoteRenderer

        if "md" not in asked:
            wikilinks, mermaid = wikilinks or output.notes.has_wikilinks, mermaid or output.notes.has_mermaid
        notes = NoteRenderer(report, wikilinks, mermaid, embedded)
        written.warnings += write_notes(folder / "notes", notes.all(), notes.images, report.say)
    if not report.analysed.annotations.partial and (entries := report.analysed.unmatched_annotations()):
        listed = [" ".join(entry.split()) for entry in entries[:_MAX_UNMATCHED_LISTED]]
        listed += ["…"] * (len(entries) > len(listed))
        written.warnings.append(
            report.say("terminal.unmatched", count=len(entries), entries="; ".join(listed))
        )
    written.summary = summary(report)
    return written
