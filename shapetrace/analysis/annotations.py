"""What people add to a report: meanings, titles, reasons, and the paper's statements."""

import re
from os import PathLike
from pathlib import Path, PurePosixPath
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shapetrace.data_files import parse_yaml, read_data
from shapetrace.errors import UsageError
from shapetrace.records.schema import Run

_MAX_MEGABYTES = 1
_MOST = 0.75

LocalisedText = str | dict[Literal["en", "zh"], str]
"""One text for every language, or one for each."""


class AnnotationPart(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A part of an annotations file. An unknown key in it is an error, since it is usually a slip."""


class GroupNote(AnnotationPart):
    """The user's title and reason for one group of steps."""

    at: str  # a piece of the source line of any step in the group, or that line's number
    title: LocalisedText | None = None
    why: LocalisedText | None = None


class PaperRow(AnnotationPart):
    """A statement of the paper, and the source line that carries it out."""

    says: LocalisedText
    at: str
    why: LocalisedText | None = None


class PageNotes(AnnotationPart):
    """All that the user says about one function, shown on each of its pages."""

    summary: LocalisedText | None = None
    why: LocalisedText | None = None
    tensors: dict[str, LocalisedText] = {}  # by variable; "return" is the result
    groups: list[GroupNote] = []
    paper: list[PaperRow] = []


class Annotations(AnnotationPart):
    """A whole annotations file, as the views of a report read it."""

    axes: dict[str, LocalisedText] = {}
    pages: dict[str, PageNotes] = {}  # by call name: "DLinear.encoder"
    comments: dict[
        str, LocalisedText
    ] = {}  # other words for a comment or a docstring of the source, by its text
    partial: bool = False  # written for several variants of a model, so not every entry need match


def in_language(words: LocalisedText | None, lang: str) -> str:
    if isinstance(words, dict):
        words = max(words.items(), key=lambda entry: entry[0] == lang, default=("", ""))[1]
    return (words or "").strip()


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """Check an annotations file, or a built-in model's, and return it as the plain data that a run stores."""
    label = f"The annotations file {path}"
    data = read_data(_file_for(Path(path)), _parse, label, _MAX_MEGABYTES)
    try:
        notes = msgspec.convert(data or {}, Annotations, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(f"{label} is not valid: {error}") from None
    # What `annotate` printed and nobody filled in must not change the report.
    for page in notes.pages.values():
        page.groups = [group for group in page.groups if group.title or group.why]
    notes.pages = {name: page for name, page in notes.pages.items() if page != PageNotes()}
    return msgspec.to_builtins(notes)


def _built_ins() -> dict[str, Path]:
    return {file.stem: file for file in sorted(Path(__file__).parents[1].glob("models/*.yaml"))}


def _file_for(path: Path) -> Path:
    """A bare word that is no file names a built-in model."""
    if path.is_file() or path.suffix or len(path.parts) != 1:
        return path
    built_ins = _built_ins()
    if path.name.lower() not in built_ins:
        raise UsageError(
            f"There is no annotations file {path}. The built-in ones are {' and '.join(built_ins)}."
        )
    return built_ins[path.name.lower()]


def built_in_for(run: Run) -> str | None:
    """The built-in annotations that fit a run which has none: most of their pages are among its calls."""
    if run.annotations:
        return None
    calls = {*(call.name for call in run.calls), *_by_file(run)}
    for name, file in _built_ins().items():
        # Parsing the files would take longer than the rest of a small report.
        pages = re.findall(r"(?m)^  (\w+\.\w+):$", file.read_text("utf-8"))
        if sum(page in calls for page in pages) >= _MOST * len(pages):
            return name
    return None


def _by_file(run: Run) -> dict[str, str]:
    """`DLinear.forward` for `Model.forward` in DLinear.py, as a library may call every model `Model`."""
    sources = {call.name: call.source for call in run.calls}
    names = {
        PurePosixPath(run.sources[source].file).stem + name.removeprefix("Model"): name
        for name, source in sources.items()
        if name.startswith("Model.") and source is not None
    }
    return {by_file: name for by_file, name in names.items() if by_file not in sources}


def _parse(text: str) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Every scalar stays the text that was typed, and an entry with no text is left out."""

        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            return super().resolve(kind, value, implicit if value == "<<" else (False, False))

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return {key: value for key, value in super().construct_mapping(node, deep).items() if value != ""}

    return parse_yaml(text, Loader)


def of_run(run: Run) -> Annotations:
    """The run's annotations, with each page under the name that its calls have."""
    try:
        notes = msgspec.convert(run.annotations, Annotations)
    except msgspec.ValidationError as error:
        raise UsageError(f"The trace's annotations are not valid: {error}") from None
    own = _by_file(run) if notes.pages else {}
    for name in [name for name in notes.pages if name in own and own[name] not in notes.pages]:
        notes.pages[own[name]] = notes.pages.pop(name)
    return notes
