"""Phrases in one language. In a catalogue, `backticks` mark code and {braces} mark fields."""

import re
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from types import SimpleNamespace

from msgspec import Struct

from shapetrace.analysis.phrases import Code, Phrase, catalogue_file
from shapetrace.errors import UsageError
from shapetrace.report.options import LANGUAGES

_MARKS = re.compile(r"(`[^`]*`|\{\w+\})")
# These two take milliseconds to compile, and so wait until a report is in Chinese.
_CHINESE = "[\u3001-\u9fff\uff00-\uffef]"
_HAN_BESIDE_LATIN = (
    "[\u4e00-\u9fff][^\u2010-\u201f\u3001-\uffef]|[^\u2010-\u201f\u3001-\uffef][\u4e00-\u9fff]"
)


class Text(Struct, frozen=True):
    """Prose with pieces of code in it. It holds no markup: each format escapes the pieces its own way."""

    pieces: tuple[str | Code, ...] = ()

    def __str__(self) -> str:
        return "".join([piece if isinstance(piece, str) else piece.text for piece in self.pieces])

    def __bool__(self) -> bool:
        return bool(self.pieces)


def from_author(text: str) -> Text:
    """A docstring, comment or annotation, in which `backticks` mark code and nothing else is markup."""
    parts = re.split(r"`+([^`]+)`+", " ".join(text.split()))
    return Text(tuple(Code(part) if place % 2 else part for place, part in enumerate(parts) if part))


def paragraphs(text: str) -> list[Text]:
    return [from_author(part) for part in re.split(r"\n\s*\n", text) if part.strip()]


@cache
def catalogue(lang: str) -> dict[str, dict[str, str]]:
    if lang not in LANGUAGES:
        raise UsageError(f"Unknown language {lang!r}. Choose one of {', '.join(LANGUAGES)}.")
    folder = files("shapetrace.templates").joinpath(f"lang/{lang}")
    parts = [part.name for part in folder.iterdir() if part.name.endswith(".toml")]
    return {name: table for part in parts for name, table in catalogue_file(lang, part).items()}


@cache
def _parts(template: str) -> list[str]:
    return [part for part in _MARKS.split(template) if part]


def _spaced_as_chinese(pieces: list[str | Code]) -> list[str | Code]:
    """Where pieces meet, a space parts Chinese from code; none stands within Chinese or at its marks."""
    spaced: list[str | Code] = []
    for piece in pieces:
        before = spaced[-1] if spaced else ""
        left = "x" if isinstance(before, Code) else before.rstrip(" ")[-1:]
        right = "x" if isinstance(piece, Code) else piece.lstrip(" ")[:1]
        gap = ""
        if left and right and re.search(_CHINESE, left + right):
            gap = " " * bool(re.fullmatch(_HAN_BESIDE_LATIN, left + right))
            piece = piece if isinstance(piece, Code) else piece.lstrip(" ")
            spaced[-1] = before = before if isinstance(before, Code) else before.rstrip(" ")
        if spaced and isinstance(before, str):
            spaced[-1] = before + gap + piece if isinstance(piece, str) else before + gap
            spaced += [piece] * isinstance(piece, Code)
        else:
            spaced += [gap + piece] if isinstance(piece, str) else [piece]
    return spaced


class Wording:
    """One language's catalogue. Views call it, as `say(key, **fields)`, for every phrase."""

    def __init__(self, lang: str) -> None:
        self.lang = lang
        self._tables = catalogue(lang)
        self._plain: dict[str, str] = {}  # the entries without fields, which every page asks for again

    def table(self, name: str) -> Mapping[str, str]:
        return self._tables[name]

    def for_templates(self) -> dict[str, SimpleNamespace]:
        """The tables that a template reads as `ui.next`. Jinja looks for an attribute before a key."""
        return {name: SimpleNamespace(**self._tables[name]) for name in ("ui", "section", "column")}

    def has(self, key: str) -> bool:
        table, _, entry = key.partition(".")
        return entry in self._tables.get(table, ())

    def _template(self, key: str) -> str:
        table, _, entry = key.partition(".")
        return self._tables[table][entry]

    def __call__(self, key: str, /, **fields: object) -> str:
        if not fields and key in self._plain:
            return self._plain[key]
        words = str(self.text(key, **fields))
        return words if fields else self._plain.setdefault(key, words)

    def text(self, key: str, /, **fields: object) -> Text:
        """An entry `key_one` is used instead where the field `count` is 1."""
        if fields.get("count") == 1 and self.has(f"{key}_one"):
            key = f"{key}_one"
        pieces: list[str | Code] = []
        for part in _parts(self._template(key)):
            if part[0] == "`":
                used = {name: self.of(value) for name, value in fields.items() if name in part}
                pieces.append(Code(part[1:-1].format(**used)))
            elif part[0] == "{":
                value = fields[part[1:-1]]
                pieces += (value,) if type(value) is Code or type(value) is str else self.of(value).pieces
            else:
                pieces.append(part)
        return self._spaced(pieces)

    def _spaced(self, pieces: list[str | Code]) -> Text:
        return Text(tuple(_spaced_as_chinese(pieces) if self.lang == "zh" else pieces))

    def of(self, value: object) -> Text:
        if type(value) is Text:
            return value
        if type(value) is Phrase:
            return self.text(value.key, **dict(value.fields))
        if isinstance(value, (tuple, list)):
            return self.joined(value, "list.comma", "list.last")
        return Text((value if type(value) is Code else f"{value:,}" if type(value) is int else str(value),))

    def some(self, names: list[str], limit: int) -> Text:
        """The first few names as code, and the number of the others."""
        return self.of([*map(Code, names[:limit]), *self.more(len(names) - limit)])

    def further(self, count: int) -> str:
        """The last row of a table that leaves out `count`, or nothing if it leaves out none."""
        return f"… {self('page.more', count=count)}" if count > 0 else ""

    def more(self, count: int) -> list[Text]:
        """The last item of a list that leaves out `count`, or no item if it leaves out none."""
        return [self.text("page.more", count=count)] if count > 0 else []

    def sentences(self, *sentences: object) -> Text:
        """One after another, without the empty ones."""
        return self.joined(filter(None, sentences), "list.space")

    def joined(self, values: Iterable[object], joint: str, last: str | None = None) -> Text:
        items = list(values)
        pieces: list[str | Code] = []
        for place, item in enumerate(items):
            if place:
                pieces.append(self._template(last if last and place == len(items) - 1 else joint))
            pieces += self.of(item).pieces
        return self._spaced(pieces)
