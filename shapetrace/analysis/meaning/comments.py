"""The author's comments, each with the lines of code that it heads."""

import ast
import re
from collections.abc import Iterable
from typing import NamedTuple

from shapetrace.source import syntax

_DECORATION = "#-=* \t"
_CJK = re.compile(r"[\u4e00-\u9fff]")
_NOT_PROSE = re.compile(
    r"=|^\W|->|^(todo|fixme|note|noqa|type:|fmt:|\w+: *(ignore|disable)|pylint|pragma|copied|http)"
    r"|\w\(.*\)$|\[.*(,| x ).*\]|\w\.\w+\(|\b(size|shape)s?( *:| \w+ x )|(\b[a-z], *\w+,|, *\w+, *[a-z]\b)",
    re.IGNORECASE,
)
_SEVERAL_WORDS = re.compile(r"([A-Za-z]{2,} ){2}[A-Za-z]{2}|[\u4e00-\u9fff]{4}")
_PART_OF_CODE = re.compile(
    r"^(else:|elif .*:|try:|except.*:|[)\]}]+,?|[\w.]+(, [\w.]+)* [-+*/]?= .*[(\[{,]|[\w.]+\()$"
)
_MAX_TITLE = 72
_DISCUSSION = re.compile(
    r"\b(i|we|you|our|this|that|it|if|when|because|since|but|not|no|should|must|may|might|can|needs?|see"
    r"|is|are|only|otherwise|always|compat\w*|workaround|hack|bug|fix|version|onnx|jit|torchscript)\b"
    r"|[.;?!] | - |n't|[。？！；]",
    re.IGNORECASE,
)
# It may have been written for other sizes than the run's. "Step 2" states none.
_QUANTITY = re.compile(r"\w+ \w+ \d+(x\d+)*\b|\b\d+(x\d+)* \w+s\b")


def _is_prose(text: str) -> bool:
    """Not a shape reminder such as `B L D`, a formula, or a directive."""
    return not _NOT_PROSE.search(text) and bool(_CJK.search(text) or re.search(r"[A-Za-z]{4}", text))


def _is_code(text: str) -> bool:
    """Whether a line of comment is code that was commented out. A word or two is valid Python too."""
    if _PART_OF_CODE.match(text):
        return True
    try:
        statement = syntax.parse(text + " pass" * text.endswith(":")).body[0]
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        return False
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Call) and " (" not in text
    return not isinstance(statement, ast.AnnAssign) or statement.value is not None


def _is_aside(line: str) -> bool:
    """Whether a line is a comment that starts nothing new, such as a shape reminder."""
    text = line.strip(_DECORATION)
    return bool(text) and not (_is_prose(text) or _SEVERAL_WORDS.search(text) or _is_code(text))


def _prose_of(comment: list[str]) -> str | None:
    """What stands above code that was commented out is about that code."""
    texts = [line.strip(_DECORATION) for line in comment]
    last_code = max((place for place, text in enumerate(texts) if _is_code(text)), default=-1)
    texts = [text for text in texts[last_code + 1 :] if _is_prose(text) or _SEVERAL_WORDS.search(text)]
    return " ".join(texts) if texts and _is_prose(texts[0]) else None


class Heading(NamedTuple):
    """A comment that heads some code."""

    line: int  # of the first statement under it
    text: str

    @property
    def is_title(self) -> bool:
        """Whether it names what the code does, briefly, rather than discusses it or states a size."""
        text = self.text.rstrip(".:。：")
        return len(self.text) <= _MAX_TITLE and not (_DISCUSSION.search(text) or _QUANTITY.search(text))


class Headings:
    """The comment that each line of one call stands under, for the titles of its groups.

    A comment heads the statements right below it, as far as a blank line, another comment, the end of the
    block or a statement that ran no op. Over an `if`, a loop or a `with`, it heads that body alone.
    """

    def __init__(self, function: syntax.Function | None, lines_with_ops: Iterable[int]) -> None:
        self._headings: dict[int, Heading] = {}
        if function is not None:
            self._function, self._lines_with_ops = function, set(lines_with_ops)
            self._read(function.tree.body, None)

    def over(self, line: int | None) -> Heading | None:
        return self._headings.get(line or 0)

    def _read(self, block: list[ast.stmt], heading: Heading | None) -> None:
        for statement in block:
            gap, is_opening = self._gap_above(statement), statement is block[0]
            if not all(map(_is_aside, gap)) and (any(map(str.strip, gap)) or not is_opening):
                heading = self._heading_in(gap, statement, is_opening)
            body: list[ast.stmt] = getattr(statement, "body", [])
            lines = range(statement.lineno, syntax.span_of(body[-1] if body else statement)[2] + 1)
            if self._lines_with_ops.isdisjoint(lines) or isinstance(statement, ast.Match):
                heading = None
            if heading:
                self._headings.update((line, heading) for line in lines if not body or line < body[0].lineno)
            for other in _other_blocks(statement):
                self._read(other, None)
            if body:
                self._read(body, heading)
                heading = None

    def _gap_above(self, statement: ast.stmt) -> list[str]:
        """The comments and blank lines right above a statement that begins its line."""
        function = self._function
        end = start = statement.lineno - function.first_line
        if function.lines[end].encode()[: statement.col_offset].strip():
            return []
        while function.lines[start - 1].strip()[:1] in ("", "#") and (
            function.first_line + start - 1 not in function.statements
        ):
            start -= 1
        return function.lines[start:end]

    def _heading_in(self, gap: list[str], statement: ast.stmt, is_opening: bool) -> Heading | None:
        written = [place for place, line in enumerate(gap) if line.strip()]
        if not written:
            return None
        start = end = written[-1]
        while start - 1 in written:
            start -= 1
        # One that clings to the code above and stands apart from the code below is a remark on the former.
        is_afterword = start == 0 and end < len(gap) - 1 and not is_opening
        is_aligned = len(gap[end]) - len(gap[end].lstrip()) == statement.col_offset
        text = _prose_of(gap[start : end + 1]) if is_aligned and not is_afterword else None
        return Heading(statement.lineno, text) if text else None


def _other_blocks(statement: ast.stmt) -> list[list[ast.stmt]]:
    """Its `else`, `except`, `finally` and `case` blocks, of which a comment above it says nothing."""
    clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
    return [getattr(statement, "orelse", []), getattr(statement, "finalbody", []), *(c.body for c in clauses)]
