"""Follows a project's statements as far as plain values go, and notes the settings that they state.

MODEL_HYPER_PARAMS = {"alpha": 0.3}                       # a table
class NetConfig: alpha = 0.3                              # a config class
parser.add_argument("--alpha", type=float, default=0.3)   # an option
args.cut_freq = args.seq_len // 24                        # a setting computed from others
Net(args.alpha, width=args.hidden * 2)                    # the call that builds the model
"""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from importlib.util import decode_source
from pathlib import Path
from typing import Any, NamedTuple

from shapetrace.errors import UsageError
from shapetrace.source.syntax import children, dotted, own_parts, parse
from shapetrace.targets.project.data_configs import DATA_SUFFIXES, INI_SUFFIXES, table_in
from shapetrace.targets.project.expressions import (
    CONFIGS_NAME,
    FileTable,
    SourceEvaluator,
    Stated,
    Table,
    UnknownValue,
)
from shapetrace.targets.project.options import Option, declared_by

TABLE_NAME = r"(?!kwargs\b)\w*(?:param(?:eter)?s?|configs?|cfg|defaults|settings|args)"
CLASS_NAME = r"\w*(?:configs?|configuration|cfg|args|arguments|params|settings|options)"
_MOST_BYTES = 1 << 20
_MOST_DATA_FILES = 8
_MODEL = object()  # the value of the model's class


class Arguments(NamedTuple):
    """The arguments of a call in the source, such as the one that builds the model. None is unknown."""

    positional: list[Stated | None]
    keywords: Table

    def bound(self, parameters: list[str]) -> dict[str, Stated | None]:
        return dict(zip(parameters, self.positional)) | dict.fromkeys(self.keywords.unknown) | self.keywords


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
def _calls_in(node: ast.AST) -> list[ast.Call]:
    nodes = [node]
    for each in nodes:
        if not _is_method_call(each, "add_argument"):
            nodes += children(each)
    return [each for each in nodes if isinstance(each, ast.Call)]


def _is_method_call(node: ast.AST, name: str) -> bool:
    return isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr == name


class Reader(SourceEvaluator):
    """Reads the files of one program in turn. A later file's values replace an earlier one's."""

    def __init__(
        self,
        pinned: Mapping[str, Any] | None = None,
        usual: Mapping[str, Any] | None = None,
        folders: Sequence[Path] = (),
    ) -> None:
        """`folders` are those that the script may be run from, the project's top last."""
        super().__init__(pinned or {}, usual or {})
        self._folders = folders
        self.data_files: dict[Path, Table | None] = {}  # those that the program loads
        self._modules: dict[str, Table] = {}  # the variables of the files read so far, by their stems
        self._returned: dict[str, list[Stated | None]] = {}  # by the functions that declare options
        self._first_flags: dict[str, tuple[str, ...]] = {}
        self._files: dict[ast.ClassDef, Path] = {}
        self.unknown_variables: set[str] = set()
        self.options: list[Option] = []
        self.disputed: dict[str, list[Stated]] = {}  # keys to which one file's tables give different values
        self.model_call: Arguments | None = None
        self.other_calls: list[Arguments] = []  # that may run as well
        self.selected_by: dict[str, str] = {}  # the option by which the script picks this model of several
        self._model_names: Collection[str] = ()
        self._arguments: dict[str, Arguments] = {}  # of the first call of each function
        self._is_certain, self._is_possible, self.call_is_certain = True, True, False
        self._defined: dict[str, list[Stated]] = defaultdict(list)

    def read(self, file: Path, is_script: bool, model_names: Collection[str] = ()) -> None:
        """`model_names` are what the file calls the model's class. Only a script is `__main__`."""
        self.file, self._model_names = file, model_names
        self._defined.clear()
        self.variables = {"__name__": Stated("__main__" if is_script else file.stem, file, 0)}
        self.variables |= {name: Stated(_MODEL, file, 0) for name in model_names}
        tree = tree_of(file)
        self._run(tree.body, is_module=True)

        module = self.variables
        self._modules[file.stem] = FileTable({name: it for name, it in module.items() if it.line})
        pending = [it for it in _functions(tree) if self._matters(it, is_script)]
        while pending:
            called = [it for it in pending if it.name in self._arguments]
            function = (called or pending)[0]
            pending.remove(function)
            # Beside the class stand factories for its variants, of which only the one called counts.
            may_run = is_script or all(getattr(it, "name", "") not in model_names for it in tree.body)
            is_entry = self._builds_model(function.node) or function.node.name in ("__init__", "main")
            if called or (is_entry and may_run):
                attributes = {name: it for name, it in self.variables.items() if name.startswith("self.")}
                self.variables = module | attributes
                self._enter(function.node, self._arguments.get(function.name))
        self.variables = module

    def _matters(self, function: "_Function", is_script: bool) -> bool:
        if _declares_options(function.node) or _is_config_class(function.owner):
            return False  # it was read where it is defined
        if function.node.name == "__init__" and function.owner:
            return self._builds_model(function.owner)
        return self._builds_model(function.node) or (is_script and not function.owner)

    def _builds_model(self, node: ast.AST) -> bool:
        return bool(self._model_names) and not _names_in(node).isdisjoint(
            name.rpartition(".")[2] for name in self._model_names
        )

    def _enter(self, function: ast.FunctionDef, call: Arguments | None = None) -> None:
        """Read a function's body, with the arguments of a call or else with its defaults."""
        signature = function.args
        names = [parameter.arg for parameter in signature.args if parameter.arg != "self"]
        bound = dict.fromkeys(names) | dict(zip(names[::-1], map(self.known, signature.defaults[::-1])))
        bound |= call.bound(names) if call else {}
        for name, stated in bound.items():
            self._set_variable(name, stated)
        self._run(function.body)

    def _run(self, statements: list[ast.stmt], is_module: bool = False) -> None:
        for statement in statements:
            with suppress(UnknownValue, RecursionError):
                self.spend()
                for part in own_parts(statement):
                    for call in _calls_in(part):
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
                    if any(_is_method_call(call, "parse_args") for call in _calls_in(value)):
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
                if known and isinstance(known.value, list | tuple | range):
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
            case ast.ClassDef() if _holds_only_values(statement) or _is_config_class(statement):
                self._config_class(statement)
            case ast.ClassDef(body=body):
                self._run([it for it in body if isinstance(it, ast.FunctionDef)])
            case ast.FunctionDef() if _declares_options(statement):
                self._enter(statement)
                if isinstance(last := statement.body[-1], ast.Return) and isinstance(last.value, ast.Tuple):
                    self._returned[statement.name] = list(map(self.known, last.value.elts))
            case ast.FunctionDef(name) if _makes_a_table(statement):
                self.functions[name] = statement, self.file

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
        if Path(path).suffix in (*DATA_SUFFIXES, *INI_SUFFIXES) and self._is_possible:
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

    def _assign(self, target: ast.expr, stated: Stated | None, is_module: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            values = stated.value if stated and isinstance(stated.value, list | tuple) else ()
            self._assign_each(target.elts, [stated and stated._replace(value=it, alias="") for it in values])
        elif key := self.setting_named(target):
            if stated and self._is_certain:
                self.settings[key] = stated._replace(follows=stated.follows - {key}, alias="")
            elif key not in (*self.settings, *self.settings.unknown):
                self.settings.unknown += (key,)
        elif stated and isinstance(stated.value, Table) and _names_a_table(target) and self._is_certain:
            if not isinstance(stated.value, FileTable):
                self._define(stated.value, may_replace=not is_module)
            self._set_variable(str(dotted(target)), stated)
        elif isinstance(target, ast.Attribute | ast.Subscript) and (owner := self.known(target.value)):
            index = self.known(target.slice) if isinstance(target, ast.Subscript) else None
            entry = target.attr if isinstance(target, ast.Attribute) else index and index.value
            is_entry = isinstance(owner.value, Table) and isinstance(entry, str)
            table = owner.value.changed({entry: stated}) if is_entry else None
            changed = owner._replace(value=table) if table is not None else None
            if self._is_certain and isinstance(target.value, ast.Name):
                self._set_variable(target.value.id, changed)
            elif self._is_certain:
                self._assign(target.value, changed)
        elif name := dotted(target):
            self._set_variable(name, stated)

    def _assign_each(self, targets: list[ast.expr], values: list[Stated | None]) -> None:
        for place, target in enumerate(targets):
            self._assign(target, values[place] if len(values) == len(targets) else None)

    def _set_variable(self, name: str, stated: Stated | None) -> None:
        if stated:
            self.variables[name] = stated
        else:
            self.variables.pop(name, None)
            self.unknown_variables.add(name)

    def _define(self, table: Mapping[str, Stated], may_replace: bool = False) -> None:
        for key, stated in table.items():
            rivals = self._defined[key]
            rivals[:] = [stated] if may_replace else [*rivals, stated]
            if all(it.value == stated.value for it in rivals):
                self.settings[key] = stated
                self.disputed.pop(key, None)
            else:
                self.settings.pop(key, None)
                self.disputed[key] = list(rivals)

    def _config_class(self, definition: ast.ClassDef) -> None:
        self.classes[definition.name] = definition
        self._files[definition] = self.file
        if _is_config_class(definition):
            table = self.instance_of(definition.name)
            lines = range(definition.lineno, (definition.end_lineno or 0) + 1)
            # What it inherits is defined already, and a base is no rival of the class that extends it.
            own = {key: it for key, it in table.items() if not definition.bases or it.line in lines}
            self._define(own, may_replace=any(dotted(it) in self.classes for it in definition.bases))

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

    def _note_call(self, call: ast.Call) -> None:
        name = call.func.attr if isinstance(call.func, ast.Attribute) else getattr(call.func, "id", "")
        if name == "add_argument":
            option, default = declared_by(call, self)
            # Of two flags for one key, such as --norm and --no-norm, the first gives the default.
            is_second = self._first_flags.setdefault(option.key, option.flags) != option.flags
            self.options.append(option)
            if default and not is_second:
                self._define({option.key: default}, may_replace=True)
        elif name == "set_defaults":
            self._define(self.table([(it.arg, it.value) for it in call.keywords]), may_replace=True)
        elif self._model_names and self._is_model(call.func):
            if not self.model_call or (self._is_certain and not self.call_is_certain):
                self.model_call, self.call_is_certain = self._arguments_of(call), self._is_certain
            elif self._is_possible and (self._is_certain or not self.call_is_certain):
                self.other_calls.append(self._arguments_of(call))
        elif name not in self._arguments and name not in ("print", "format"):
            self._arguments[name] = self._arguments_of(call)

    def _arguments_of(self, call: ast.Call) -> Arguments:
        stars = [place for place, it in enumerate(call.args) if isinstance(it, ast.Starred)]
        positional = list(map(self.known, call.args[: min(stars, default=None)]))
        return Arguments(positional, self.table([(it.arg, it.value) for it in call.keywords]))

    def _is_model(self, function: ast.expr) -> bool:
        if isinstance(function, ast.Subscript):  # models[args.model](...)
            registry = self.known(function.value)
            entries = registry.value if registry and isinstance(registry.value, Table) else {}
            names = [name for name, it in entries.items() if it.value is _MODEL]
            if names and (key := self.setting_named(function.slice)):
                self.selected_by = {key: names[0]}
            return bool(names)
        if isinstance(function, ast.Attribute) and not dotted(function):  # models[args.model].Model(...)
            return any(name.endswith(f".{function.attr}") for name in self._model_names)
        known = self.known(function)
        return bool(known and known.value is _MODEL)


class _Function(NamedTuple):
    """A function or method of a file, under the name by which it is called."""

    name: str
    node: ast.FunctionDef
    owner: ast.ClassDef | None


def _functions(tree: ast.Module) -> Iterator[_Function]:
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef):
            yield _Function(statement.name, statement, None)
        elif isinstance(statement, ast.ClassDef):
            methods = [it for it in statement.body if isinstance(it, ast.FunctionDef)]
            if all(method.name != "forward" for method in methods):
                for it in methods:
                    yield _Function(statement.name if it.name == "__init__" else it.name, it, statement)


@lru_cache(maxsize=1024)
def _names_in(node: ast.AST) -> frozenset[str]:
    nodes = [node]
    for each in nodes:
        nodes += children(each)
    return frozenset(getattr(each, "id", None) or getattr(each, "attr", "") for each in nodes)


def _declares_options(node: ast.AST) -> bool:
    return "add_argument" in _names_in(node)


def _makes_a_table(function: ast.FunctionDef) -> bool:
    """By its name, as `get_base_config`, and if it returns only at its end."""
    if not re.fullmatch(TABLE_NAME, function.name, re.IGNORECASE):
        return False
    return [it for it in ast.walk(function) if isinstance(it, ast.Return)] == function.body[-1:]


def _is_config_class(definition: ast.ClassDef | None) -> bool:
    is_named_so = definition and re.fullmatch(CLASS_NAME, definition.name, re.IGNORECASE)
    return bool(definition and is_named_so and not _declares_options(definition))


def _holds_only_values(definition: ast.ClassDef) -> bool:
    return not any(isinstance(it, ast.FunctionDef) and it.name != "__post_init__" for it in definition.body)


def _names_a_table(target: ast.expr) -> bool:
    return isinstance(target, ast.Name) and bool(re.fullmatch(TABLE_NAME, target.id, re.IGNORECASE))
