"""Markdown in which any text stays text, on GitHub, in Obsidian and in VitePress alike."""

import re
from functools import cache, lru_cache
from itertools import groupby

from shapetrace.report.templating import Templates
from shapetrace.report.views.labels import printable
from shapetrace.report.wording import Text

# Only what one of the three would read as syntax, because people edit these files.
_SYNTAX = re.compile(
    r"""
    [\\`*\[\]<{}|~$^] | &(?=[\w#])
    | (?<![^\W_])_ | _(?![^\W_])    # emphasis, which cannot start inside a word
    | \#(?!\ \S) | (?<=[=%])[=%]    # Obsidian's tags, highlights and comments
    | :(?=\S) | (?<=[;=-])[()] | @  # VitePress's emoji; addresses, which would become links
    | ^[-+=>#] | (?<=www)\.
    """,
    re.VERBOSE,
)
_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")
# A backslash before these does not hide them from Vue, or from the parser of tables.
_ENTITIES = {"<": "&lt;", "&": "&amp;", "{": "&#123;", "}": "&#125;", "|": "&#124;"}


@lru_cache(maxsize=4096)
def _escaped(text: str) -> str:
    text = _SYNTAX.sub(lambda found: _ENTITIES.get(found[0], "\\" + found[0]), printable(text))
    return _LIST_NUMBER.sub(r"\1\\\2", text)


def _backticks(text: str, fewest: int) -> str:
    runs = re.findall("`+", text) if "`" in text else ()
    return "`" * max([fewest, *[len(run) + 1 for run in runs]])


def code(text: str) -> str:
    """A piece of code within a line, which may be a row of a table."""
    text = printable(text).strip()
    if "{{" in text or "|" in text:
        return f"<code v-pre>{_escaped(text)}</code>"
    ticks, gap = _backticks(text, 1), " " * ("`" in text)
    return text and f"{ticks}{gap}{text}{gap}{ticks}"


def prose(text: Text | str) -> str:
    """Words on one line, for a paragraph, a heading or a cell."""
    if isinstance(text, str):
        return _escaped(text.strip())
    runs = groupby(text.pieces, lambda piece: isinstance(piece, str))
    return "".join(
        (_escaped if is_words else code)(str(Text(tuple(pieces)))) for is_words, pieces in runs
    ).strip()


def fenced(text: str, language: str = "text") -> str:
    lines = "\n".join(printable(line.expandtabs(4)).rstrip() for line in text.strip("\n").split("\n"))
    ticks = _backticks(lines, 3)
    return f"{ticks}{language}\n{lines}\n{ticks}"


def row(cells: list[str]) -> str:
    """A row of a table, from cells that are Markdown already."""
    return f"| {' | '.join(cells)} |"


def header(titles: list[str]) -> str:
    return f"{row([prose(title) for title in titles])}\n{row(['---'] * len(titles))}"


@cache
def environment() -> Templates:
    """For `*.md.j2`. Nothing is escaped unasked, so each value goes through one of the filters."""
    env = Templates(autoescape=False)
    env.filters |= {"prose": prose, "code": code, "fenced": fenced, "row": row, "header": header}
    return env
