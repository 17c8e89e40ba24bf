"""One function's source as a syntax tree, addressed by the positions that the interpreter reports."""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, lru_cache
from typing import Any

from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Span

_STRING_OR_COMMENT = re.compile(r"""("[^"]*"|'[^']*')|#.*""")

Definition = ast.FunctionDef | ast.AsyncFunctionDef


def span_of(node: ast.expr | ast.stmt) -> Span:
    return node.lineno, node.col_offset, node.end_lineno or node.lineno, node.end_col_offset or 0


def encloses(outer: Span, inner: Span) -> bool:
    return outer[:2] <= inner[:2] and inner[2:] <= outer[2:]


def dotted(node: ast.AST) -> str | None:
    """`self.config.size` for that chain of attributes; None for anything else."""
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute) and (owner := dotted(node.value)):
        return f"{owner}.{node.attr}"
    return None


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes` in half the time, less operators and contexts such as `Add` and `Load`."""
    found = []
    for field in node._fields:
        value = getattr(node, field, None)
        for child in value if type(value) is list else (value,):
            if isinstance(child, ast.AST) and (child._fields or isinstance(child, ast.stmt)):
                found.append(child)
    return found


def header_of(statement: ast.stmt) -> list[ast.expr] | None:
    """The expressions that a compound statement evaluates itself; None for a simple statement."""
    match statement:
        case ast.If() | ast.While():
            return [statement.test]
        case ast.For() | ast.AsyncFor():
            return [statement.iter, statement.target]
        case ast.With() | ast.AsyncWith():
            return [
                part for item in statement.items for part in (item.context_expr, item.optional_vars) if part
            ]
        case ast.Match():
            return [statement.subject]
    return [] if hasattr(statement, "body") else None


def own_parts(statement: ast.stmt) -> Sequence[ast.AST]:
    """A simple statement itself, or a compound one's header."""
    header = header_of(statement)
    return [statement] if header is None else header


class Function:
    """A parsed function whose nodes have the line and column numbers of its file."""

    def __init__(self, text: str, first_line: int, tree: Definition) -> None:
        self.lines = text.split("\n")
        self.first_line = first_line
        self.tree = tree

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        """Every node's parent; outer nodes come first."""
        parents: dict[ast.AST, ast.AST] = {}
        queue: list[ast.AST] = [self.tree]
        for node in queue:
            for child in children(node):
                parents[child] = node
                queue.append(child)
        return parents

    @cached_property
    def statements(self) -> dict[int, ast.stmt]:
        """The statement that each line belongs to. A compound statement owns only its header."""
        owners: dict[int, ast.stmt] = {}
        for node in self.parents:
            if isinstance(node, ast.stmt):
                header = header_of(node)
                parts: list[ast.expr] | list[ast.stmt] = [node] if header is None else header
                last = max((span_of(part)[2] for part in parts), default=node.lineno)
                for line in range(node.lineno, last + 1):
                    owners.setdefault(line, node)
        return owners

    @cached_property
    def _nodes_by_end(self) -> dict[tuple[int, int], list[ast.expr | ast.stmt]]:
        nodes: dict[tuple[int, int], list[ast.expr | ast.stmt]] = {}
        for node in self.parents:
            if isinstance(node, ast.expr | ast.stmt):
                nodes.setdefault(span_of(node)[2:], []).append(node)
        return nodes

    def node_at(self, span: Span | None) -> ast.expr | ast.stmt | None:
        """The innermost node at an instruction's position.

        A method call that is spread over lines is reported from its name on, so only the ends must agree.
        """
        if span is None:
            return None
        for node in reversed(self._nodes_by_end.get(span[2:], ())):
            if (node.lineno, node.col_offset) <= span[:2]:
                return node
        return None

    def text_of(self, span: Span) -> str:
        return text_at(self.lines, self.first_line, span)


def one_line(code: str) -> str:
    """Code that was spread over lines, on one and without its comments."""
    if "\n" not in code:
        return code
    lines = (_STRING_OR_COMMENT.sub(r"\1", line).strip(" \t\\") for line in code.split("\n"))
    return re.sub(r"(?<=[(\[]) |,? (?=[)\]])| (?=\.\w)", "", " ".join(filter(None, lines)))


def text_at(source_lines: list[str], first_line: int, span: Span) -> str:
    lines = [line.encode() for line in source_lines[span[0] - first_line : span[2] - first_line + 1]]
    if not lines:
        return ""
    lines[-1] = lines[-1][: span[3]]
    lines[0] = lines[0][span[1] :]
    return b"\n".join(lines).decode(errors="replace")


@contextmanager
def without_warnings() -> Iterator[None]:
    """For compiling code again. After `catch_warnings`, the model's warnings would each show once more."""
    filters: Any = warnings.filters
    filters.insert(0, ignore := ("ignore", None, Warning, None, 0))
    try:
        yield
    finally:
        filters.remove(ignore)


def parse(text: str | bytes) -> ast.Module:
    """Python 3.11's parser raises SystemError if a collection within it runs code that parses too."""
    with without_warnings(), collector_paused():
        return ast.parse(text)


@lru_cache(maxsize=1024)
def parse_function(text: str | None, first_line: int) -> Function | None:
    """Parse a `def` as it stands in its file. None for a lambda, or for code that has no source."""
    if not text:
        return None
    # A block around an indented def keeps its columns; blank lines before it keep its line numbers.
    opener = "if 1:\n" if text[0] in " \t" else ""
    try:
        node = parse("\n" * (first_line - 1 - bool(opener)) + opener + text).body[0]
    except (SyntaxError, IndexError):
        return None
    if opener and isinstance(node, ast.If):
        node = node.body[0]
    return Function(text, first_line, node) if isinstance(node, Definition) else None
