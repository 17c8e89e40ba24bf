"""Finds the text of a code object in its file, and only if that text compiles to the same code.

A file may have been edited since it was imported, so its lines alone prove nothing.
"""

import __future__

import ast
import copy
import dis
import inspect
import re
import symtable
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import lru_cache
from operator import itemgetter
from types import CodeType, FunctionType, ModuleType
from typing import NamedTuple

from shapetrace.source import syntax
from shapetrace.source.expressions import defaults_of

VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_INLINE_NODES: dict[str, type[ast.expr]] = {
    "<lambda>": ast.Lambda, "<genexpr>": ast.GeneratorExp, "<listcomp>": ast.ListComp,
    "<setcomp>": ast.SetComp, "<dictcomp>": ast.DictComp,
}  # fmt: skip
_NAMING = frozenset((*dis.hasname, *dis.haslocal, *dis.hasfree))
_IMPORT = re.compile(r"import (\([^)]*|.*)")
_OPERATORS = ("BINARY_OP", "COMPARE_OP", "IS_OP", "CONTAINS_OP")


class Match(NamedTuple):
    """A function's text, and its tree with the line numbers that it had when it was compiled."""

    text: str
    tree: ast.expr | ast.stmt


def find_source(
    code: CodeType,
    lines: list[str],
    namespace: Mapping[str, object],
    function: Callable[[], FunctionType | None],
) -> Match | None:
    """`namespace` has the globals of its module. `function` gives a function that has this code."""
    with syntax.without_warnings():
        for match in _candidates(code, lines):
            if _compiles_to(match.tree, code, namespace, lines) and _has_defaults(match.tree, function):
                return match
    return None


def code_within(code: CodeType) -> list[CodeType]:
    """The code itself and all that is nested in it, outer ones first."""
    found = [code]
    for outer in found:
        found += [constant for constant in outer.co_consts if isinstance(constant, CodeType)]
    return found


def _candidates(code: CodeType, lines: list[str]) -> Iterator[Match]:
    """What stands at the code's own lines, and then its namesakes: an edit above may have moved it."""
    first = code.co_firstlineno
    inline = _INLINE_NODES.get(code.co_name)
    if inline is None:
        last = max(filter(None, map(itemgetter(1), code.co_positions())), default=first)
        yield from _definition(code, lines, first, max(first, last))
    nodes = [node for node in _scopes_in("".join(lines)) if isinstance(node, inline or syntax.Definition)]
    for node in sorted(nodes, key=lambda node: abs(node.lineno - first)):
        if not isinstance(node, syntax.Definition):
            yield Match(_alone(node, lines), ast.increment_lineno(copy.deepcopy(node), first - node.lineno))
        elif node.name == code.co_name:
            # An import hook may have compiled it without its decorators.
            for start in dict.fromkeys(part.lineno for part in (*node.decorator_list[:1], node)):
                yield from _definition(code, lines, start, syntax.span_of(node)[2])


@lru_cache(maxsize=4)
def _scopes_in(file_text: str) -> list[ast.expr | ast.stmt]:
    try:
        nodes = ast.walk(syntax.parse(file_text))
    except (SyntaxError, ValueError):
        return []
    scopes = (node for node in nodes if isinstance(node, ast.expr | ast.stmt))
    return [
        node for node in scopes if isinstance(node, syntax.Definition) or type(node) in _INLINE_NODES.values()
    ]


def _definition(code: CodeType, lines: list[str], first: int, last: int) -> Iterator[Match]:
    if last > len(lines):
        return
    # Lines that compile to nothing, such as code after a return, still belong to the function.
    indent = len(lines[first - 1]) - len(lines[first - 1].lstrip())
    for number in range(last, len(lines)):
        if lines[number].strip():
            if not lines[number][: indent + 1].isspace():
                break
            last = number + 1
    text = "".join(lines[first - 1 : last]).rstrip("\n")
    function = syntax.parse_function(text, code.co_firstlineno)
    if function and function.tree.name == code.co_name:
        yield Match(text, function.tree)


def _alone(node: ast.expr | ast.stmt, lines: list[str]) -> str:
    """An expression at its own columns, without the rest of its lines, which is not the model's code."""
    whole = [line.rstrip("\n") for line in lines]
    return " " * node.col_offset + syntax.text_at(whole, 1, syntax.span_of(node))


def _compiles_to(
    tree: ast.expr | ast.stmt, code: CodeType, namespace: Mapping[str, object], lines: list[str]
) -> bool:
    compiled: list[CodeType] = []
    names = set(filter(str.isidentifier, _names(code)))
    for imported in _imported_names(names, namespace, lines):
        compiled = _compile(tree, code, imported & names)
        if any(_is_identical(each, code) for each in compiled):
            return True
    return any(_is_instrumented(each, code, tree) for each in compiled)


def _imported_names(names: set[str], namespace: Mapping[str, object], lines: list[str]) -> Iterator[set[str]]:
    """`a.f()` compiles differently if the file imports `a`. These are the possibilities, cheapest first."""
    modules = {name for name in names if issubclass(type(namespace.get(name)), ModuleType)}
    yield modules
    yield modules | _words_of_imports("".join(lines))
    yield set()  # a notebook compiles each statement by itself
    yield _imported_by("".join(lines))


@lru_cache(maxsize=16)
def _words_of_imports(file_text: str) -> set[str]:
    return set(re.findall(r"\w+", " ".join(_IMPORT.findall(file_text))))


@lru_cache(maxsize=4)
def _imported_by(file_text: str) -> set[str]:
    try:
        symbols = symtable.symtable(file_text, "<file>", "exec").get_symbols()
    except (SyntaxError, ValueError):
        return set()
    return {symbol.get_name() for symbol in symbols if symbol.is_imported()}


def _compile(tree: ast.expr | ast.stmt, code: CodeType, imported: Collection[str]) -> list[CodeType]:
    """Compile a function within empty classes and functions like those that `code` was defined in."""
    body = tree if isinstance(tree, ast.stmt) else ast.copy_location(ast.Expr(tree), tree)
    *outer, _ = code.co_qualname.replace(".<locals>", "()").split(".")
    variables = ", ".join(name for name in code.co_freevars if name != "__class__")
    for scope in reversed(outer):
        name = scope.removesuffix("()") if scope[0] != "<" else "_"
        header = f"class {name}" if scope.isidentifier() else f"def {name}({variables})"
        try:
            wrapper = syntax.parse(f"{header}: pass").body[0]
        except SyntaxError:
            return []
        wrapper.body, body = [body], wrapper  # type: ignore[attr-defined]
    module = syntax.parse("".join(f"import {name}\n" for name in imported))
    module.body.append(body)
    flags = code.co_flags & __future__.annotations.compiler_flag
    try:
        compiled = compile(module, code.co_filename, "exec", flags, dont_inherit=True)
    except (SyntaxError, ValueError):
        return []
    return [each for each in code_within(compiled) if each.co_name == code.co_name]


def _is_identical(compiled: CodeType, code: CodeType) -> bool:
    if (compiled.co_flags ^ code.co_flags) & VARIADIC:
        return False
    return compiled.replace(co_flags=code.co_flags) == code and compiled.co_linetable == code.co_linetable


def _instructions(code: CodeType) -> Iterator[tuple[dis.Instruction, tuple[int, int]]]:
    """Each with the place where its expression ends."""
    for inner in code_within(code):
        for instruction in dis.get_instructions(inner):
            place = instruction.positions
            if place and place.end_lineno and place.end_col_offset:
                yield instruction, (place.end_lineno, place.end_col_offset)


def _terms(code: CodeType) -> set[tuple[object, tuple[int, int]]]:
    """The names, constants and operators of the code, each with its place."""
    terms: set[tuple[object, tuple[int, int]]] = set()
    for instruction, place in _instructions(code):
        value = instruction.argval
        if instruction.opcode in _NAMING:
            terms.add((value[0] if isinstance(value, tuple) else value, place))
        elif instruction.opname in _OPERATORS:
            terms.add(((instruction.opname, value), place))
        elif "LOAD_CONST" in instruction.opname or instruction.opname == "LOAD_SMALL_INT":
            terms.update([(repr(value), place)] * isinstance(value, int | float | str | bytes | tuple))
    return terms


def _names(code: CodeType) -> set[str]:
    return {name for inner in code_within(code) for name in (*inner.co_names, *inner.co_varnames)}


def _is_instrumented(compiled: CodeType, code: CodeType, tree: ast.expr | ast.stmt) -> bool:
    """Whether `code` is the text plus checks, as pytest's and typeguard's import hooks make it.

    Then it has names of its own, all terms of the text are in their places, and what was added stands at some
    node of the text. What an edit has removed from the text would stand at none.
    """
    added = _names(code) - _names(compiled)
    if not added:
        return False
    nodes = [node for node in ast.walk(tree) if hasattr(node, "end_col_offset")]
    spans = [syntax.span_of(node) for node in nodes]  # type: ignore[arg-type]
    edges = {edge for span in spans for edge in (span[:2], span[2:])}
    if any(place not in edges and place[0] > code.co_firstlineno for _, place in _instructions(code)):
        return False
    missing = _terms(compiled) - _terms(code)
    if "@pytest_ar" not in added:
        return not missing
    rebuilt = [syntax.span_of(node) for node in nodes if isinstance(node, ast.Assert)]
    return all(any(span[:2] <= place <= span[2:] for span in rebuilt) for _, place in missing)


def _has_defaults(tree: ast.expr | ast.stmt, find_function: Callable[[], FunctionType | None]) -> bool:
    """Defaults belong to the function and not to its code. Those that are spelled out can be compared."""
    if not isinstance(tree, syntax.Definition | ast.Lambda):
        return True
    spelled = {}
    for name, node in defaults_of(tree.args).items():
        try:
            hash(value := ast.literal_eval(node))  # a list or dict may have been changed by a call
        except (ValueError, TypeError):
            continue
        spelled[name] = value
    function = find_function() if spelled else None
    if function is None:
        return True
    positional = [argument.arg for argument in (*tree.args.posonlyargs, *tree.args.args)][::-1]
    actual = dict(zip(positional, (function.__defaults__ or ())[::-1])) | (function.__kwdefaults__ or {})
    return all(name in actual and _is_same(actual[name], value) for name, value in spelled.items())


def _is_same(actual: object, spelled: object) -> bool:
    return type(actual) is type(spelled) and repr(actual) == repr(spelled)
