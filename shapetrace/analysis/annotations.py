"""What people add to a report: meanings, titles, reasons, and the paper's statements."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shapetrace.data_files import parse_yaml, read_data
from shapetrace.errors import UsageError

_MAX_MEGABYTES = 1

Words = str | dict[Literal["en", "zh"], str]
"""One text for every language, or one for each."""


class AnnotationPart(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A part of an annotations file. An unknown key in it is an error, since it is usually a slip."""


class GroupNote(AnnotationPart):
    """The user's title and reason for one group of steps."""

    at: str  # a piece of the source line of any step in the group, or that line's number
    title: Words | None = None
    why: Words | None = None


class PaperRow(AnnotationPart):
    """A statement of the paper, and the source line that carries it out."""

    says: Words
    at: str
    why: Words | None = None


class PageNotes(AnnotationPart):
    """All that the user says about one function, shown on each of its pages."""

    summary: Words | None = None
    why: Words | None = None
    tensors: dict[str, Words] = {}  # by variable; "return" is the result
    groups: list[GroupNote] = []
    paper: list[PaperRow] = []


class Annotations(AnnotationPart):
    """A whole annotations file, as the views of a report read it."""

    axes: dict[str, Words] = {}
    pages: dict[str, PageNotes] = {}  # by call name: "DLinear.encoder"
    comments: dict[str, Words] = {}  # other words for a comment or a docstring of the source, by its text
    partial: bool = False  # written for several variants of a model, so not every entry need match


def in_language(words: Words | None, lang: str) -> str:
    if isinstance(words, dict):
        words = max(words.items(), key=lambda entry: entry[0] == lang, default=("", ""))[1]
    return (words or "").strip()


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """Check an annotations file, and return it as the plain data that a run stores."""
    label = f"The annotations file {path}"
    data = read_data(Path(path), _parse, label, _MAX_MEGABYTES)
    try:
        return msgspec.to_builtins(msgspec.convert(data or {}, Annotations, strict=False))
    except msgspec.ValidationError as error:
        raise UsageError(f"{label} is not valid: {error}") from None


def _parse(text: str) -> Any:
    import yaml

    class Loader(yaml.CSafeLoader):
        """Every scalar stays the text that was typed, and an entry with no text is left out."""

        def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
            return super().resolve(kind, value, implicit if value == "<<" else (False, False))

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            return {key: value for key, value in super().construct_mapping(node, deep).items() if value != ""}

    return parse_yaml(text, Loader)


def of_run(stored: dict[str, Any]) -> Annotations:
    try:
        return msgspec.convert(stored, Annotations)
    except msgspec.ValidationError as error:
        raise UsageError(f"The trace's annotations are not valid: {error}") from None
