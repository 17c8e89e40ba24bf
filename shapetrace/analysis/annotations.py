"""What people add to a report: meanings, titles, reasons, and the paper's statements."""

from os import PathLike
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from shapetrace.errors import UsageError

MAX_BYTES = 1 << 20

Words = str | dict[Literal["en", "zh"], str]
"""One text for every language, or one for each."""


class Entry(Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class GroupNote(Entry):
    at: str  # a piece of the source line of any step in the group, or that line's number
    title: Words | None = None
    why: Words | None = None


class PaperRow(Entry):
    says: Words
    at: str
    why: Words | None = None


class PageNotes(Entry):
    summary: Words | None = None
    why: Words | None = None
    tensors: dict[str, Words] = {}  # by variable; "return" is the result
    groups: list[GroupNote] = []
    paper: list[PaperRow] = []


class Annotations(Entry):
    axes: dict[str, Words] = {}
    pages: dict[str, PageNotes] = {}  # by call name: "DLinear.encoder"
    partial: bool = False  # written for several variants of a model, so not every entry need match


def in_language(words: Words | None, lang: str) -> str:
    if isinstance(words, dict):
        words = max(words.items(), key=lambda entry: entry[0] == lang, default=("", ""))[1]
    return (words or "").strip()


def read(path: str | PathLike[str]) -> dict[str, Any]:
    """Check an annotations file, and return it as the plain data that a run stores."""
    import yaml

    class Loader(yaml.CBaseLoader):
        """Every scalar stays the text that was typed, and a repeated key loses nothing silently."""

        def construct_mapping(self, node: Any, deep: bool = False) -> Any:
            keys = [key.value for key, _ in node.value]
            for place, (key, _) in enumerate(node.value):
                if key.value in keys[:place]:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} stands twice", problem_mark=key.start_mark
                    )
            return {key: value for key, value in super().construct_mapping(node, deep).items() if value != ""}

    file = Path(path)
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UsageError(f"{file} is larger than {MAX_BYTES >> 20} MB, the limit for annotations.")
        data = yaml.load(file.read_text(encoding="utf-8-sig"), Loader)
        return msgspec.to_builtins(msgspec.convert(data or {}, Annotations, strict=False))
    except OSError as error:
        raise UsageError(f"Cannot read the annotations {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UsageError(f"{file}{line}: {error.problem}.") from None
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise UsageError(f"{file} is not a valid annotations file: {error}") from None


def of_run(stored: dict[str, Any]) -> Annotations:
    try:
        return msgspec.convert(stored, Annotations)
    except msgspec.ValidationError as error:
        raise UsageError(f"The trace's annotations are not valid: {error}") from None
