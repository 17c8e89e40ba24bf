"""What happens when -o names a folder that holds the report of another model."""

from pathlib import Path

from shapetrace.analysis.model_name import without_settings
from shapetrace.errors import UsageError
from shapetrace.records import storage
from shapetrace.records.schema import Run, Source
from shapetrace.report.notes.earlier import notes_of_series, read_notes


def check_replacement(folder: Path, run: Run) -> list[str]:
    """Returns a warning, or stops if the reader has written in its notes, which would lose their subject.

    A model that was edited keeps its name, and one that was renamed keeps its code.
    """
    stored = storage.read_code(folder / "trace.json")
    if stored is None:
        return []
    old, new = without_settings(stored.name), without_settings(run.name)
    if old.casefold() == new.casefold() or _own_code(stored.sources) == _own_code(run.sources) != set():
        return []
    notes = notes_of_series(read_notes(folder / "notes"), "run") if (folder / "notes").is_dir() else {}
    if any(note.words or note.edits() for note in notes.values()):
        raise UsageError(
            f"{folder} holds the report of {old} with your own words, so {new} is not written there. "
            f"Choose another folder, or if this is the same model, delete {folder / 'trace.json'} first."
        )
    return [f"{folder} held the report of {old}, which that of {new} has replaced."]


def _own_code(sources: list[Source]) -> set[str | None]:
    return {source.text for source in sources if not source.stock}
