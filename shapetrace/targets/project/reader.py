"""Reads the files of one program for the settings that they state, and for the call that builds the model.

MODEL_HYPER_PARAMS = {"alpha": 0.3}                       # a table
class NetConfig: alpha = 0.3                              # a config class
parser.add_argument("--alpha", type=float, default=0.3)   # an option
args.cut_freq = args.seq_len // 24                        # a setting computed from others
Net(args.alpha, width=args.hidden * 2)                    # the call that builds the model
"""

import ast
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from shapetrace.source.syntax import dotted
from shapetrace.targets.project.expressions import FileTable, Stated, Table
from shapetrace.targets.project.interpreter import Arguments, Interpreter
from shapetrace.targets.project.options import Option, declared_by
from shapetrace.targets.project.python_files import (
    NamedFunction,
    declares_options,
    functions_of,
    is_config_class,
    names_in,
    tree_of,
)

_MODEL = object()  # the value of the model's class


class Reader(Interpreter):
    """Reads the files of one program in turn. A later file's values replace an earlier one's."""

    def __init__(
        self,
        pinned: Mapping[str, Any] | None = None,
        usual: Mapping[str, Any] | None = None,
        folders: Sequence[Path] = (),
    ) -> None:
        super().__init__(pinned or {}, usual or {}, folders)
        self.options: list[Option] = []
        self.model_call: Arguments | None = None
        self.call_is_certain = False
        self.other_calls: list[Arguments] = []  # that may run as well
        self.selected_by: dict[str, str] = {}  # the option by which the script picks this model of several
        self._first_flags: dict[str, tuple[str, ...]] = {}
        self._model_names: Collection[str] = ()
        self._arguments: dict[str, Arguments] = {}  # of the first call of each function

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
        pending = [it for it in functions_of(tree) if self._matters(it, is_script)]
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

    @property
    def knows_any(self) -> bool:
        """Whether it has found an option, a setting or an argument for the model."""
        call = self.model_call
        return bool(
            self.options
            or self.settings
            or self.disputed
            or (call and (any(call.positional) or call.keywords))
        )

    def _matters(self, function: NamedFunction, is_script: bool) -> bool:
        if declares_options(function.node) or is_config_class(function.owner):
            return False  # it was read where it is defined
        if function.node.name == "__init__" and function.owner:
            return self._builds_model(function.owner)
        return self._builds_model(function.node) or (is_script and not function.owner)

    def _builds_model(self, node: ast.AST) -> bool:
        return bool(self._model_names) and not names_in(node).isdisjoint(
            name.rpartition(".")[2] for name in self._model_names
        )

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
