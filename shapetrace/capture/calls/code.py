"""Describes a code object without running it: its source, its parameters and its positions."""

import ast
import dis
import gc
import inspect
import linecache
import sys
import weakref
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

from shapetrace.capture.calls.roles import TORCH_FOLDER, Role, role_of
from shapetrace.privacy import scrubbed
from shapetrace.records.schema import Source, Span
from shapetrace.source import syntax
from shapetrace.source.masking import masked
from shapetrace.source.matching import VARIADIC, Match, code_within, find_source
from shapetrace.source.mutation import stored_by
from shapetrace.source.safe_getattr import peek

Tracer = Callable[[FrameType, str, Any], Any]
"""A trace function, as `sys.settrace` takes it."""

_FUSED_KERNELS = {
    "_native_multi_head_attention",
    "_transformer_encoder_layer_fwd",
    "_nested_tensor_from_mask",
}
_STORES = {"STORE_FAST", "STORE_DEREF", "DELETE_FAST", "STORE_FAST_STORE_FAST", "STORE_FAST_LOAD_FAST"}
_STORE_OPCODES = {dis.opmap[name]: name for name in _STORES if name in dis.opmap}


@cache
def _display_path(file: str, module: str) -> str:
    """The file as its imports spell it, so that nothing of the machine's folders shows."""
    path = Path(file)
    if file.startswith("<eval_with_key>"):  # numbered in the order that fx made them
        return "<fx>"
    if file.startswith("<") or path.parent.name.startswith("ipykernel_"):
        return "<cell>" if "ipy" in file else f"<{Path(scrubbed(file)).name.strip('<>')}>"
    depth = module.count(".") + 1 + (path.stem == "__init__")
    parts = path.with_suffix("").parts[-depth:]
    spelled = ".".join(parts).removesuffix(".__init__") == module
    return "/".join(path.parts[-depth:]) if spelled else path.name


class StoringStatement(NamedTuple):
    """A statement that puts a call's result into an object: `self.cache = f(x)`, `parts.append(f(x))`."""

    owner: tuple[str, ...]
    key: object  # an attribute's name, an index or a key; or, as a path, the variable that holds it
    first_line: int
    last_line: int

    def continues_at(self, line: int) -> bool:
        return self.first_line < self.last_line and self.first_line <= line <= self.last_line


@dataclass(slots=True)
class LineFacts:
    """What `LineTracer` has to note when one line runs."""

    stores: tuple[str, ...] = ()  # the variables that it assigns or deletes
    change: StoringStatement | None = None
    tests: tuple[tuple[str, tuple[str, ...]], ...] = ()  # what a branch looks at, as text and as a path


class CodeInfo:
    """Facts about one code object, each worked out at most once per process. `describe` gives one."""

    def __init__(self, code: CodeType, module: str) -> None:
        self.code = code
        self.module = module
        self.role = role_of(code, module)
        self.seen_function: weakref.ref[FunctionType] | None = None  # one that has this code
        count = code.co_argcount + code.co_kwonlyargcount
        count += bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
        self.parameters = code.co_varnames[:count]
        self.receiver = code.co_varnames[0] if code.co_argcount else None
        self.name = code.co_qualname.rpartition("<locals>.")[2]
        self.is_variadic = bool(code.co_flags & VARIADIC)
        self.may_fuse = "has_torch_function" in code.co_names and not _FUSED_KERNELS.isdisjoint(code.co_names)
        self.swaps_memory = "set_" in code.co_names
        # A decorator's wrapper, or an overridden __call__, is no step of its own.
        self.hands_on = (
            code.co_flags & VARIADIC == VARIADIC
            and count <= 3
            and (code.co_name == "__call__" or not {"__class__"}.issuperset(code.co_freevars))
            and code.co_name != "forward"
        )
        self._named = self.parameters[self.receiver in ("self", "cls", "ctx") :]

    def arguments(self, variables: Mapping[str, Any], module: object = None) -> dict[str, Any]:
        """A new frame's arguments, less its receiver `module`. Those in **kwargs keep their own names."""
        arguments = {name: variables[name] for name in self._named if name in variables}
        if module is not None and self.receiver and arguments.get(self.receiver) is module:
            del arguments[self.receiver]
        if self.code.co_flags & inspect.CO_VARKEYWORDS:
            arguments.update(arguments.pop(self._named[-1]))
        return arguments

    def gathered(self, variables: Mapping[str, Any]) -> tuple[tuple, dict[str, Any]]:
        """The *args and **kwargs of a function that has both."""
        return variables[self.parameters[-2]], variables[self.parameters[-1]]

    def is_part_of(self, outer: "CodeInfo") -> bool:
        return id(self.code) in outer.inline_code

    @cached_property
    def inline_code(self) -> frozenset[int]:
        """The ids of its lambdas and comprehensions, however deeply nested."""
        found = [self.code]
        for code in found:
            found += [c for c in code.co_consts if isinstance(c, CodeType) and c.co_name.startswith("<")]
        return frozenset(map(id, found[1:]))

    @cached_property
    def spans(self) -> list[Span | None]:
        """The position of each instruction; index with `f_lasti // 2`."""
        return [
            (line, column or 0, end_line or line, end_column or 0) if line else None
            for line, end_line, column, end_column in self.code.co_positions()
        ]

    @cached_property
    def _found(self) -> tuple[Match | None, bool]:
        """The text that this code was compiled from, and whether there was a file to look in."""
        file, namespace = self.code.co_filename, getattr(sys.modules.get(self.module), "__dict__", {})
        linecache.checkcache(file)
        lines = linecache.getlines(file, namespace or None)
        match = (
            find_source(self.code, lines, namespace, lambda: self._function_object(namespace))
            if lines
            else None
        )
        return match, bool(lines)

    def _function_object(self, namespace: Mapping[str, Any]) -> FunctionType | None:
        function = self.seen_function and self.seen_function()
        if function is None:
            first, *rest = self.code.co_qualname.split(".")
            function = peek((first, *rest), namespace)
            while type(function) is FunctionType and function.__code__ is not self.code:
                function = vars(function).get("__wrapped__")
        if type(function) is FunctionType:
            return function
        # It is nested, or from before a reload. Searching all objects is too slow for a library's sake.
        if "-packages" in self.code.co_filename:
            return None
        return next((held for held in gc.get_referrers(self.code) if type(held) is FunctionType), None)

    @cached_property
    def source(self) -> Source:
        """As it is stored: with credentials masked, and with no text unless that is the code that ran."""
        code, (match, has_file) = self.code, self._found
        text = match and match.text
        if match and not code.co_filename.startswith(TORCH_FOLDER):
            text = masked(match.text, code.co_firstlineno, match.tree)
        is_function = bool(code.co_flags & inspect.CO_OPTIMIZED) and not code.co_filename.startswith("<")
        file = _display_path(code.co_filename, self.module)
        is_stale = match is None and has_file and is_function
        return Source(file, code.co_firstlineno, text, self.role is Role.STOCK, is_stale)

    @cached_property
    def function(self) -> syntax.Function | None:
        """The syntax of the code that ran. None for a lambda, and where the source is missing or stale."""
        match = None if self.code.co_name.startswith("<") else self._found[0]
        return match and syntax.parse_function(match.text, self.code.co_firstlineno)

    @cached_property
    def literals(self) -> frozenset[str]:
        """The strings in its source, less any that is masked there."""
        match, text = self._found[0], self.source.text
        if match is None or text is None or ("'" not in text and '"' not in text):
            return frozenset()
        tree: ast.AST = match.tree
        if text != match.text:
            public = syntax.parse_function(text, self.code.co_firstlineno)
            tree = public.tree if public else ast.Pass()
        constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
        return frozenset(value for value in constants if type(value) is str)

    @cached_property
    def names(self) -> frozenset[str]:
        """Its literals, and the names of its variables, attributes and keywords. They need no source."""
        nested = code_within(self.code)
        found = {name for code in nested for name in (*code.co_names, *code.co_varnames)}
        constants = [constant for code in nested for constant in code.co_consts]
        for constant in constants:
            constants += constant if isinstance(constant, tuple | frozenset) else ()
        strings = {constant for constant in constants if type(constant) is str}
        if (match := self._found[0]) and match.text != self.source.text:
            written = {node.value for node in ast.walk(match.tree) if isinstance(node, ast.Constant)}
            strings = {text for text in strings if text.isidentifier() and text not in written}
        return self.literals.union(found, strings)

    @cached_property
    def is_cached(self) -> bool:
        decorators = self.function.tree.decorator_list if self.function else []
        return any("cache" in ast.unparse(decorator) for decorator in decorators)

    @cached_property
    def lines(self) -> dict[int, LineFacts]:
        """Only for the lines that have any."""
        facts: defaultdict[int, LineFacts] = defaultdict(LineFacts)
        for line, names in self.stores.items():
            facts[line].stores = names
        for line, statement in self.function.statements.items() if self.function else ():
            if isinstance(statement, ast.If | ast.While) and line == statement.test.lineno:
                texts = dict.fromkeys(_operands(statement.test))
                facts[line].tests = tuple((text, tuple(text.split("."))) for text in texts)
            elif change := _change_by(statement):
                facts[line].change = change
        return dict(facts)

    @cached_property
    def stores(self) -> dict[int, tuple[str, ...]]:
        """Per line, the variables it assigns or deletes. From the bytecode, so it needs no source."""
        code = self.code
        variables = tuple(dict.fromkeys(code.co_varnames + code.co_cellvars + code.co_freevars))
        stores: dict[int, dict[str, None]] = {}
        bytecode, extension = code.co_code, 0
        for index, opcode in enumerate(bytecode[::2]):
            argument = extension | bytecode[2 * index + 1]
            extension = argument << 8 if opcode == dis.EXTENDED_ARG else 0
            if opcode in _STORE_OPCODES and (span := self.spans[index]):
                slots = {
                    "STORE_FAST_STORE_FAST": (argument >> 4, argument & 15),
                    "STORE_FAST_LOAD_FAST": (argument >> 4,),
                }.get(_STORE_OPCODES[opcode], (argument,))
                stores.setdefault(span[0], {}).update(dict.fromkeys(variables[slot] for slot in slots))
        return {line: tuple(names) for line, names in stores.items()}


def _change_by(statement: ast.stmt) -> StoringStatement | None:
    stored = stored_by(statement)
    path = stored and syntax.dotted(stored.owner)
    if not (stored and path and any(isinstance(node, ast.Call) for node in ast.walk(stored.value))):
        return None
    key: object = stored.key
    if isinstance(key, ast.expr):
        holder = syntax.dotted(key)
        key = holder and tuple(holder.split("."))
    last_line = statement.end_lineno or statement.lineno
    return None if key is None else StoringStatement(tuple(path.split(".")), key, statement.lineno, last_line)


def _operands(node: ast.AST) -> list[str]:
    if name := syntax.dotted(node):
        return [name]
    parts = node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node)
    return [name for part in parts for name in _operands(part)]


# Keyed by id: hashing a code object reads all its constants, and equal ones may lie in different files.
KNOWN_CODE: dict[int, CodeInfo] = {}


def describe(code: CodeType, namespace: dict[str, object]) -> CodeInfo:
    info = KNOWN_CODE.get(id(code))
    if info is None:
        info = KNOWN_CODE[id(code)] = CodeInfo(code, str(namespace.get("__name__", "")))
    return info


def describe_frame(frame: FrameType) -> CodeInfo:
    return describe(frame.f_code, frame.f_globals)
