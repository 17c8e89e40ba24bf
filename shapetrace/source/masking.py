"""Masks credentials and machine paths in a function's text, leaving every line and column where it was."""

import ast
import io
import re
import tokenize
from collections.abc import Iterator
from itertools import accumulate, pairwise

from shapetrace.privacy import MENTIONS_CREDENTIAL, names_a_credential, private_ranges
from shapetrace.source import syntax
from shapetrace.source.assignments import targets_of
from shapetrace.source.expressions import callee_name, defaults_of, literal_key

MASK = "*"
_OPENING = re.compile(r"""(\w*)('''|\"\"\"|'|")""")
_ESCAPE = r"\\(?:x\w\w|u\w{4}|U\w{8}|N\{[^}'\"]*\}|[^{}])"
# What is masked as a whole or not at all, so that the text still parses: an escape, or one character.
_UNIT = re.compile(rf"{_ESCAPE}|(?s:.)")
_FORMAT_UNIT = re.compile(rf"{_ESCAPE}|\{{\{{|\}}\}}|(?P<field>\{{(?:[^{{}}]|\{{[^{{}}]*\}})*\}})|(?s:.)")


def masked(text: str, first_line: int, tree: ast.expr | ast.stmt) -> str:
    """`tree` is the text's own. Only the insides of strings and comments change, a star for each byte."""
    ranges = list(private_ranges(text))
    lines = text.split("\n")
    starts = [0, *accumulate(len(line) + 1 for line in lines)]

    def offset(line: int, column: int) -> int:
        return starts[line - first_line] + len(lines[line - first_line].encode()[:column].decode())

    quoted = {number for number, line in enumerate(lines, first_line) if "'" in line or '"' in line}
    if quoted and MENTIONS_CREDENTIAL.search(text):
        spans = map(syntax.span_of, _credential_literals(tree, quoted))
        ranges += [(offset(*span[:2]), offset(*span[2:])) for span in spans]
    if not ranges:
        return text
    private = {place for start, end in ranges for place in range(start, end)}
    characters = list(text)
    for start, end in _maskable_units(text, starts):
        if "\n" not in text[start:end] and not private.isdisjoint(range(start, end)):
            characters[start:end] = [MASK * len(character.encode()) for character in text[start:end]]
    return "".join(characters)


def _maskable_units(text: str, starts: list[int]) -> Iterator[tuple[int, int]]:
    """The parts of strings and comments, less quotes and the fields of f-strings."""
    # Within brackets, indentation does not matter to the tokenizer.
    tokens = list(tokenize.generate_tokens(io.StringIO(f"(\n{text}\n)").readline))[2:]
    for token, following in pairwise(tokens):
        kind = tokenize.tok_name[token.type]
        if kind not in ("COMMENT", "STRING", "FSTRING_MIDDLE", "TSTRING_MIDDLE"):
            continue
        start, end = (starts[line - 2] + column for line, column in (token.start, token.end))
        units = _UNIT
        if kind == "COMMENT":
            start += 1
        elif kind == "STRING" and (opening := _OPENING.match(token.string)):
            start, end = start + opening.end(), end - len(opening[2])
            units = _FORMAT_UNIT if "f" in opening[1].lower() else _UNIT
        else:  # from Python 3.12 the text of an f-string is a token, which may end amid a doubled brace
            end = starts[following.start[0] - 2] + following.start[1]
        yield from (unit.span() for unit in units.finditer(text, start, end) if not unit.lastgroup)


def _name_of(node: ast.AST) -> str:
    """What a target or a key goes by: `password` for `self.password`, `x["password"]` and `"password"`."""
    if isinstance(node, ast.Subscript):
        node = node.slice
    if isinstance(node, ast.Attribute):
        return node.attr
    return node.id if isinstance(node, ast.Name) else str(literal_key(node) or "")


def _paired(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        for pair in zip(target.elts, value.elts):
            yield from _paired(*pair)
    else:
        yield _name_of(target), value


def _named_values(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    """The expressions to which a node gives a name."""
    match node:
        case ast.Assign() | ast.AnnAssign() | ast.AugAssign() | ast.NamedExpr() if node.value:
            for target in targets_of(node):
                yield from _paired(target, node.value)
        case ast.keyword(str(name), value):
            yield name, value
        case ast.arguments():
            yield from defaults_of(node).items()
        case ast.Dict(keys, values):
            yield from ((_name_of(key), value) for key, value in zip(keys, values) if key)
        case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
            yield (_name_of(right), left) if isinstance(left, ast.Constant) else (_name_of(left), right)
        case ast.Call(args=arguments):
            callee = callee_name(node) or ""
            if callee in ("get", "getenv", "pop", "setdefault", "putenv", "getattr", "setattr"):
                yield from ((_name_of(key), value) for key, value in zip(arguments[-2:-1], arguments[-1:]))
            elif callee in ("login", "authenticate") or callee.endswith("Auth") or callee.startswith("set_"):
                name = callee if callee.startswith("set_") else "password"
                yield from ((name, value) for value in arguments)


def _literals_of(value: ast.AST) -> Iterator[ast.expr]:
    """The strings that make up a value. Those that only look one up, as in `environ["KEY"]`, do not."""
    match value:
        case ast.Constant(str() | bytes()) | ast.JoinedStr():
            yield value
        case ast.IfExp(_, body, orelse):
            yield from (*_literals_of(body), *_literals_of(orelse))
        case ast.Dict(_, parts) | ast.BoolOp(_, parts) | ast.Tuple(parts) | ast.List(parts) | ast.Set(parts):
            for part in parts:
                yield from _literals_of(part)
        case ast.BinOp(left, _, right):
            yield from (*_literals_of(left), *_literals_of(right))
        case ast.Call(function, arguments):
            is_lookup = callee_name(value) in ("get", "getenv", "pop", "getattr")
            parts = [function.value] if isinstance(function, ast.Attribute) else []
            for part in parts + arguments[is_lookup + (callee_name(value) == "getattr") :]:
                yield from _literals_of(part)


def _credential_literals(tree: ast.AST, quoted_lines: set[int]) -> Iterator[ast.expr]:
    waiting = [tree]
    for node in waiting:
        is_simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
        if is_simple and quoted_lines.isdisjoint(range(node.lineno, node.end_lineno + 1)):  # type: ignore[attr-defined]
            continue
        waiting += syntax.children(node)
        for name, value in _named_values(node):
            if MENTIONS_CREDENTIAL.search(name):
                yield from (part for part in _literals_of(value) if names_a_credential(name, _text_of(part)))


def _text_of(literal: ast.expr) -> str:
    return "".join(str(part.value) for part in ast.walk(literal) if isinstance(part, ast.Constant))
