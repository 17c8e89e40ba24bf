"""A project's Python files as text and syntax, and what their definitions are for, going by name and form."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import NamedTuple

from shapetrace.source.syntax import children, parse

TABLE_NAME = r"(?!kwargs\b)\w*(?:param(?:eter)?s?|configs?|cfg|defaults|settings|args)"
CLASS_NAME = r"\w*(?:configs?|configuration|cfg|args|arguments|params|settings|options)"
FORECASTING = re.compile(r"(?i)forecast|long|lts?f")  # in the path of a file for that task
_MOST_BYTES = 1 << 20


def source_of(file: Path) -> str:
    """Empty if it cannot be read, or is too large to have been written by hand."""
    with suppress(OSError, SyntaxError, ValueError):
        if file.is_file() and file.stat().st_size <= _MOST_BYTES:
            return decode_source(file.read_bytes())
    return ""


@lru_cache(maxsize=64)
def _parsed(source: str) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):
        return parse(source)
    return ast.Module([], [])


def tree_of(file: Path) -> ast.Module:
    return _parsed(source_of(file))


@lru_cache(maxsize=4096)
def calls_in(node: ast.AST) -> list[ast.Call]:
    nodes = [node]
    for each in nodes:
        if not is_method_call(each, "add_argument"):
            nodes += children(each)
    return [each for each in nodes if isinstance(each, ast.Call)]


def is_method_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == name


class NamedFunction(NamedTuple):
    """A function or method of a file, under the name by which it is called."""

    name: str
    node: ast.FunctionDef
    owner: ast.ClassDef | None


def functions_of(tree: ast.Module) -> Iterator[NamedFunction]:
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            yield NamedFunction(statement.name, statement, None)
        elif isinstance(statement, ast.ClassDef):
            methods = [it for it in statement.body if isinstance(it, ast.FunctionDef)]
            if all(method.name != "forward" for method in methods):
                for it in methods:
                    yield NamedFunction(statement.name if it.name == "__init__" else it.name, it, statement)


@lru_cache(maxsize=1024)
def names_in(node: ast.AST) -> frozenset[str]:
    nodes = [node]
    for each in nodes:
        nodes += children(each)
    return frozenset(getattr(each, "id", None) or getattr(each, "attr", "") for each in nodes)


@lru_cache(maxsize=1024)
def may_skip_rounds(loop: ast.For) -> bool:
    nodes: list[ast.AST] = list(loop.body)
    for each in nodes:
        if not isinstance(each, ast.For | ast.While | ast.expr):
            nodes += children(each)
    return any(isinstance(each, ast.Break | ast.Continue) for each in nodes)


def declares_options(node: ast.AST) -> bool:
    return "add_argument" in names_in(node)


def makes_a_table(function: ast.FunctionDef) -> bool:
    """By its name, as `get_base_config`, and if it returns only at its end."""
    if not re.fullmatch(TABLE_NAME, function.name, re.IGNORECASE):
        return False
    return [it for it in ast.walk(function) if isinstance(it, ast.Return)] == function.body[-1:]


def is_config_class(definition: ast.ClassDef | None) -> bool:
    is_named_so = definition and re.fullmatch(CLASS_NAME, definition.name, re.IGNORECASE)
    return bool(definition and is_named_so and not declares_options(definition))


def holds_only_values(definition: ast.ClassDef) -> bool:
    return not any(isinstance(it, ast.FunctionDef) and it.name != "__post_init__" for it in definition.body)


def names_a_table(target: ast.expr) -> bool:
    return isinstance(target, ast.Name) and bool(re.fullmatch(TABLE_NAME, target.id, re.IGNORECASE))
