"""The author's comments that head a stretch of a function."""

import re
from bisect import bisect_right

from shapetrace.source import syntax

_CJK = re.compile(r"[\u4e00-\u9fff]")
_NOT_PROSE = re.compile(
    r"=|^\W|->|^(todo|fixme|note|noqa|type:|fmt:|pylint|pragma|copied|http)|\w\(.*\)$|\[.*,.*\]|\w\.\w+\(",
    re.IGNORECASE,
)


def _is_prose(text: str) -> bool:
    """Not commented-out code, a shape reminder such as `B L D`, or a directive."""
    return not _NOT_PROSE.search(text) and bool(_CJK.search(text) or re.search(r"[A-Za-z]{4}", text))


class Headings:
    """Each comment on lines of its own heads the code down to the next one, or to the end of its block."""

    def __init__(self, function: syntax.Function | None) -> None:
        self._starts: list[int] = []
        self._texts: list[str | None] = []
        if function is None:
            return
        indent, previous = 0, ""
        for number, line in enumerate(function.lines, function.first_line):
            text = line.strip()
            depth = len(line) - len(line.lstrip())
            if text.startswith("#") and number not in function.statements:
                text = text.strip("#-=* \t")
                if previous.startswith("#") and self._texts and self._texts[-1]:
                    self._texts[-1] += f" {text}" if _is_prose(text) else ""
                elif _is_prose(text):
                    self._mark(number, text)
                    indent = depth
            elif depth < indent and (text == "else:" or (text and number in function.statements)):
                self._mark(number, None)
                indent = 0
            previous = line.strip()

    def _mark(self, line: int, text: str | None) -> None:
        self._starts.append(line)
        self._texts.append(text)

    def over(self, line: int | None) -> tuple[int, str] | None:
        """The heading that a line stands under, with its own line."""
        place = bisect_right(self._starts, line or 0) - 1
        text = self._texts[place] if place >= 0 else None
        return (self._starts[place], text) if text else None
