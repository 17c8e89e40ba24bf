"""Follows a project's statements as far as plain values go: branches, loops, imports and config objects."""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from shapetrace.errors import UsageError
from shapetrace.source.syntax import dotted, own_parts
from shapetrace.targets.project.assignments import Assignments
from shapetrace.targets.project.data_configs import DATA_SUFFIXES, INI_SUFFIXES, table_in
from shapetrace.targets.project.expressions import CONFIGS_NAME, Stated, Table, UnknownValue
from shapetrace.targets.project.python_files import (
    calls_in,
    declares_options,
    holds_only_values,
    is_config_class,
    is_method_call,
    makes_a_table,
    may_skip_rounds,
)

_MOST_DATA_FILES = 8
_SHORT_LOOP = 8  # lines or rounds; a loop with more of both trains the model, and is read once


class Arguments(NamedTuple):
    """The arguments of a call in the source, such as the one that builds the model. None is unknown."""

    positional: list[Stated | None]
    keywords: Table

    def bound(self, parameters: list[str]) -> dict[str, Stated | None]:
        return dict(zip(parameters, self.positional)) | dict.fromkeys(self.keywords.unknown) | self.keywords


class Interpreter(Assignments):
    """Reads statements without running them. `Reader` extends it with what the calls among them mean."""

    def __init__(self, pinned: Mapping[str, Any], usual: Mapping[str, Any], folders: Sequence[Path]) -> None:
        """`folders` are those that the script may be run from, the project's top last."""
        super().__init__(pinned, usual)
        self._folders = folders
        self.data_files: dict[Path, Table | None] = {}  # those that the program loads
        self._modules: dict[str, Table] = {}  # the variables of the files read so far, by their stems
        self._returned: dict[str, list[Stated | None]] = {}  # by the functions that declare options
        self._files: dict[ast.ClassDef, Path] = {}
        # The values in classes that extend the same ones, as a project has one for each data set.
        self.siblings: dict[tuple[str | None, ...], list[Mapping[str, Stated]]] = defaultdict(list)
        self._is_possible = True  # that the statement being read would run

    def _note_call(self, call: ast.Call) -> None:
        raise NotImplementedError

    def _builds_model(self, node: ast.AST) -> bool:
        raise NotImplementedError

    def _enter(self, function: ast.FunctionDef, call: Arguments | None = None) -> None:
        """Read a function's body, with the arguments of a call or else with its defaults."""
        signature = function.args
        names = [it.arg for it in (*signature.posonlyargs, *signature.args) if it.arg != "self"]
        bound = dict.fromkeys(names) | dict(zip(names[::-1], map(self.known, signature.defaults[::-1])))
        bound |= {it.arg: self.known(value) for it, value in zip(signature.kwonlyargs, signature.kw_defaults)}
        bound |= call.bound(names) if call else {}
        for name, stated in bound.items():
            self._set_variable(name, stated)
        self._run(function.body)

    def _run(self, statements: list[ast.stmt], is_module: bool = False) -> None:
        for statement in statements:
            with suppress(UnknownValue, RecursionError):
                self.spend()
                for part in own_parts(statement):
                    for call in calls_in(part):
                        with suppress(UnknownValue):
                            self._note_call(call)
                self._statement(statement, is_module)

    def _statement(self, statement: ast.stmt, is_module: bool) -> None:
        match statement:
            case ast.Assign(_, value) | ast.AnnAssign(_, _, ast.expr() as value):
                stated = self.known(value)
                parts = self._returned.get(dotted(value.func) or "") if isinstance(value, ast.Call) else None
                if isinstance(value, ast.Tuple) and not stated:
                    parts = list(map(self.known, value.elts))
                for target in statement.targets if isinstance(statement, ast.Assign) else [statement.target]:
                    if any(is_method_call(call, "parse_args") for call in calls_in(value)):
                        self.holders.add(dotted(target) or "args")
                    if isinstance(target, ast.Tuple) and parts:
                        self._assign_each(target.elts, parts)
                    else:
                        self._assign(target, stated, is_module)
            case ast.Import() | ast.ImportFrom():
                self._import(statement)
            case ast.AugAssign(target, op, value):
                self._assign(target, self.known(ast.copy_location(ast.BinOp(target, op, value), value)))
            case ast.Expr(ast.Call(ast.Attribute(target, "append"), [item])):
                longer = ast.BinOp(target, ast.Add(), ast.copy_location(ast.List([item]), item))
                self._assign(target, self.known(ast.copy_location(longer, item)))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name) as target, "update"), others, keywords)):
                entries = [(None, it) for it in (target, *others)] + [(it.arg, it.value) for it in keywords]
                if name in self.variables and self._is_certain:
                    self.variables[name] = self.variables[name]._replace(value=self.table([*entries]))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name), "read"), [path])):  # a ConfigParser
                self._set_variable(name, Stated(self.loaded(self.value(path)), self.file, path.lineno))
            case ast.Expr(ast.Call(ast.Attribute(ast.Name(name)))) if name in self.variables:
                if isinstance(self.variables[name].value, list | dict):  # any other method may change it
                    del self.variables[name]
            case ast.If(test, body, otherwise):
                condition = self.known(test)
                for branch, is_taken in ((body, True), (otherwise, False)):
                    if condition and bool(condition.value) is is_taken:
                        self._run(branch, is_module)
                    elif not condition:
                        self._run_uncertain(branch)
                    elif dotted(getattr(test, "left", test)) != "__name__":
                        self._run_uncertain(branch, is_possible=False)
            case ast.For(target, items, body):
                known = self.known(items)
                is_brief = (statement.end_lineno or 0) - statement.lineno <= _SHORT_LOOP
                if (
                    known
                    and isinstance(known.value, list | tuple | range)
                    and (is_brief or not known.value[_SHORT_LOOP:])
                    and not may_skip_rounds(statement)
                ):
                    for each in known.value:
                        self.spend()
                        self._assign(target, known._replace(value=each, alias=""))
                        self._run(body)
                else:
                    self._assign(target, None)
                    self._run_uncertain(body)
            case ast.With(items, body):
                for opened in items:
                    if opened.optional_vars:
                        self._assign(opened.optional_vars, self.known(opened.context_expr))
                self._run(body, is_module)
            case ast.Try(body):
                self._run(body, is_module)
            case ast.While(_, body):
                self._run_uncertain(body)
            case ast.ClassDef() if holds_only_values(statement) or is_config_class(statement):
                self._config_class(statement)
            case ast.ClassDef(body=body):
                self._run([it for it in body if isinstance(it, ast.FunctionDef)])
            case ast.FunctionDef() if declares_options(statement):
                self._enter(statement)
                if isinstance(last := statement.body[-1], ast.Return) and isinstance(last.value, ast.Tuple):
                    self._returned[statement.name] = list(map(self.known, last.value.elts))
            case ast.FunctionDef(name) if makes_a_table(statement):
                self.functions[name] = statement, self.file

    def _run_uncertain(self, statements: list[ast.stmt], is_possible: bool = True) -> None:
        """Read a branch that may not run, for the model's call. What it may assign becomes unknown."""
        if not is_possible and not any(map(self._builds_model, statements)):
            return
        before, outer = self.variables, (self._is_certain, self._is_possible)
        self.variables, self._is_certain = dict(before), False
        self._is_possible &= is_possible
        try:
            self._run(statements)
        finally:
            kept = {name: it for name, it in before.items() if self.variables.get(name) is it}
            self.variables = kept if is_possible else before
            self._is_certain, self._is_possible = outer

    def _import(self, statement: ast.Import | ast.ImportFrom) -> None:
        """Constants of a file that was read before. An object such as `cfg` stays the program's settings."""
        source = self._modules.get((getattr(statement, "module", None) or "").rpartition(".")[2], Table())
        for it in statement.names:
            for name in source if it.name == "*" else [it.name]:
                if name in source and not CONFIGS_NAME.fullmatch(name):
                    self.variables[it.asname or name] = source[name]
                elif name not in source and (module := self._modules.get(name.rpartition(".")[2])):
                    self.variables[it.asname or name] = Stated(module, self.file, statement.lineno)

    def returned_by(self, name: str, call: ast.Call) -> Any:
        arguments, outer = self._arguments_of(call), (self.file, self.variables, self._is_certain)
        function, file = self.functions.pop(name)  # so that it cannot call itself
        self.file, self.variables, self._is_certain = file, dict(self.variables), True
        settings, self.settings = self.settings, self.settings.changed({})
        defined, self._defined = self._defined, defaultdict(list)
        try:
            self._enter(function, arguments)
            return self.value(function.body[-1].value)  # type: ignore[attr-defined]
        finally:
            self.file, self.variables, self._is_certain = outer
            self.functions[name], self.settings, self._defined = (function, file), settings, defined

    def loaded(self, path: str | Path) -> Table:
        """A config file within the project."""
        if str(path).endswith((*DATA_SUFFIXES, *INI_SUFFIXES)) and self._is_possible:
            for folder in self._folders:
                with suppress(OSError, ValueError, UsageError):
                    file = (folder / path).resolve()
                    if file.is_relative_to(self._folders[-1]) and file.is_file():
                        if file not in self.data_files and len(self.data_files) < _MOST_DATA_FILES:
                            self.data_files[file] = None
                            self.data_files[file] = table_in(file)
                        if table := self.data_files.get(file):
                            return table
        raise UnknownValue

    def _config_class(self, definition: ast.ClassDef) -> None:
        self.classes[definition.name] = definition
        self._files[definition] = self.file
        if is_config_class(definition):
            table = self.instance_of(definition.name)
            lines = range(definition.lineno, (definition.end_lineno or 0) + 1)
            # What it inherits is defined already, and a base is no rival of the class that extends it.
            own = {key: it for key, it in table.items() if not definition.bases or it.line in lines}
            if bases := tuple(it for it in map(dotted, definition.bases) if it in self.classes):
                self.siblings[bases].append(own)
            self._define(own, may_replace=bool(bases))

    def instance_of(self, name: str, call: ast.Call | None = None) -> Table:
        """A config object: the attributes of its class, its arguments, and what its constructor assigns."""
        arguments = self._arguments_of(call) if call else Arguments([], Table())
        lineage = [self.classes[name]]
        for definition in lineage:
            bases = (self.classes.get(dotted(base) or "") for base in definition.bases)
            lineage += [base for base in bases if base and base not in lineage]
        body = [(it, definition) for definition in reversed(lineage) for it in definition.body]
        methods = {it.name: (it, owner) for it, owner in body if isinstance(it, ast.FunctionDef)}

        outer = self.file, self.variables, self.settings, set(self.holders), self._is_certain
        self.variables, self.settings, self._is_certain = dict(self.variables), Table(), True
        self.holders.add("self")
        try:
            fields = {}
            for statement, owner in body:
                self.file = self._files.get(owner, outer[0])
                match statement:
                    case ast.Assign([ast.Name(key)], value) | ast.AnnAssign(ast.Name(key), _, value):
                        self._set_variable(key, stated := self.known(value))
                        fields[key] = stated
            if "__init__" not in methods:
                fields |= {key: it for key, it in arguments.bound(list(fields)).items() if it}
            for key, stated in fields.items():
                self._assign(ast.Attribute(ast.Name("self"), key), stated)
            for method, owner in filter(None, map(methods.get, ("__init__", "__post_init__"))):
                self.file = self._files.get(owner, outer[0])
                self._enter(method, arguments if method.name == "__init__" else None)
            return self.settings
        finally:
            self.file, self.variables, self.settings, self.holders, self._is_certain = outer

    def _arguments_of(self, call: ast.Call) -> Arguments:
        stars = [place for place, it in enumerate(call.args) if isinstance(it, ast.Starred)]
        positional = list(map(self.known, call.args[: min(stars, default=None)]))
        return Arguments(positional, self.table([(it.arg, it.value) for it in call.keywords]))
