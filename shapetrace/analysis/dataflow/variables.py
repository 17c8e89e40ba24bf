"""The variables of a call that is being replayed, each with its taint."""

import ast
import re
from collections.abc import Mapping
from functools import cached_property

from shapetrace.analysis.dataflow.blocks import mentions_of, origins_of
from shapetrace.analysis.dataflow.influence import Influence
from shapetrace.analysis.dataflow.taint import CLEAN, Bundle, Taint, bundle, joined, part_of
from shapetrace.records.schema import Call, Op, Value, tensor_in
from shapetrace.source import syntax
from shapetrace.source.assignments import bindings_in, local_names
from shapetrace.source.expressions import arguments_of, callee_name, elements_of, literal_key
from shapetrace.source.mutation import MUTATING_METHODS, READING_METHODS, mutated_by, stored_by

# The names of what only prints or logs.
_REPORTS = re.compile(r"_*(p?print|log|warn(ing)?|debug|info|error)(_|$)")


class SharedTaints:
    """The taints that outlive a call: of globals, and of attributes. All replayed calls use one of these."""

    def __init__(self, influence: Influence) -> None:
        self.influence = influence
        # An attribute goes by ".name" alone, since another call may know the same object by another name.
        self.names: dict[str, Taint] = {}
        self.modules: dict[str, Taint] = {}  # by a module's path, what any of its attributes may carry
        self.open_calls: list[TaintedVariables] = []

    @cached_property
    def weights_and_modules(self) -> set[str]:
        """The attributes that are known to hold a tensor or a module."""
        run = self.influence.run
        paths = {tensor.label for tensor in run.tensors} | {call.path for call in run.calls}
        return {path.rpartition(".")[2] for path in paths if path}

    def of_weights(self, op: Op) -> Taint:
        """What the attributes that hold its operands carry. A stock layer reads them in no statement."""
        if not self.names:
            return CLEAN
        labels = filter(None, [self.influence.run.tensors[id].label for id in op.inputs])
        return CLEAN.union(*[self.names.get(f".{label.rpartition('.')[2]}", CLEAN) for label in labels])


class TaintedVariables:
    """One call's variables during its replay: their taints, their recorded values, and which are aliases."""

    def __init__(
        self, shared: SharedTaints, call: Call, function: syntax.Function, arguments: dict[str, Taint]
    ) -> None:
        self.shared, self.call, self.function, self._arguments = shared, call, function, arguments
        unmatched = arguments.get("*", CLEAN)
        self._taints = {name: joined(arguments.get(name, CLEAN), unmatched) for name in call.arguments}
        self.values: dict[str, Value] = dict(call.arguments)  # as recorded, to tell tensors from numbers
        self.enclosing = next((outer for outer in reversed(shared.open_calls) if outer._encloses(self)), None)
        self._aliases: dict[str, set[str]] = {}  # a variable → the objects that it is, or is part of
        self.is_unsure = False  # whether the statement ran: the `b` of a one-line `if a: b` has no visit

    def _encloses(self, inner: "TaintedVariables") -> bool:
        sources, outer, nested = self.shared.influence.run.sources, self.function, inner.function
        is_inside = outer.first_line < nested.first_line < outer.first_line + len(outer.lines)
        return is_inside and sources[self.call.source or 0].file == sources[inner.call.source or 0].file

    def _owner_of(self, variable: str) -> "TaintedVariables | None":
        """The call whose local variable it is; None for a global."""
        scope: TaintedVariables | None = self
        while scope and variable not in local_names(scope.function):
            scope = scope.enclosing
        return scope

    def load(self, name: str, is_called: bool = False) -> Taint:
        variable, *attributes = name.split(".")
        owner, shared = self._owner_of(variable), self.shared.names
        taint = owner._taints.get(variable, CLEAN) if owner else shared.get(variable, CLEAN)
        if variable == "self" and len(attributes) > is_called:
            taint = joined(taint, self.shared.modules.get(self.call.path, CLEAN))
        for attribute in attributes:
            taint = joined(part_of(taint, attribute), shared.get(f".{attribute}", CLEAN))
        return taint

    def are_clean_in(self, statement: ast.stmt) -> bool:
        """Whether nothing that a statement mentions has a taint."""
        variables, attributes = mentions_of(statement)
        if "self" in variables and self.call.path in self.shared.modules:
            return False
        return self.shared.names.keys().isdisjoint(attributes) and not any(map(self.load, variables))

    def store(self, name: str, taint: Taint) -> None:
        bounded = self.shared.influence.bounded
        if "." not in name and (owner := self._owner_of(name)):
            kept = owner._taints.get(name, CLEAN) if self.is_unsure else CLEAN
            owner._taints[name] = bounded(joined(taint, kept))
        elif taint:
            self.shared.names[f".{name.rpartition('.')[2]}" if "." in name else name] = bounded(taint)

    def change(self, name: str, taint: Taint, key: object = None) -> None:
        """Put something into an object, under `key` if that is known."""
        if name == "self" and key is None:
            modules, path = self.shared.modules, self.call.path
            if taint:
                modules[path] = self.shared.influence.bounded(modules.get(path, CLEAN) | taint)
            return
        before = self.load(name)
        if isinstance(key, str) and (isinstance(before, Bundle) or not before):
            parts: Mapping[object, Taint] = before.parts if isinstance(before, Bundle) else {...: CLEAN}
            self.store(name, bundle({**parts, key: taint}))
        elif taint:
            self.store(name, before | taint)
        if not (taint and self._holds_object(name)):
            return
        for alias in self._aliases.get(name, ()):
            self.store(alias, self.load(alias) | taint)
        for changed in (name, *self._aliases.get(name, ())):
            if changed in self.call.arguments:
                self._arguments[changed] = self.load(changed)

    def note_aliases(self, statement: ast.stmt) -> None:
        """`row = rows[0]`, `for row in rows`: what is put into the one is in the other."""
        for name, (value, whole, _) in bindings_in(statement).items():
            if value is None or "." in name:
                continue
            parts = [value] if whole else elements_of(value) or [value]
            origins = [origin for part in parts for origin in origins_of(part)]
            farther = (far for near in origins for far in self._aliases.get(near, ()))
            self._aliases[name] = {*origins, *farther} - {name}
            if whole and isinstance(value, ast.Name):
                self._aliases.setdefault(value.id, set()).add(name)

    def _holds_object(self, name: str) -> bool:
        """Whether a variable is known to hold a container or another object, and no tensor or number."""
        owner = self._owner_of(name)
        value = owner.values.get(name) if owner else None
        return isinstance(value, list | dict) and tensor_in(value) is None

    def _may_be_state(self, name: str) -> bool:
        """Whether a name may stand for a Python object that code out of sight can change."""
        variable, _, path = name.partition(".")
        if not path:
            return self._holds_object(name)
        is_ours = variable == "self" or self._holds_object(variable)
        return is_ours and path.rpartition(".")[2] not in self.shared.weights_and_modules

    def changed_by(self, call: ast.Call) -> list[str]:
        """What a call may change if its inside is not seen. In doubt, a method changes its object."""
        name = callee_name(call) or ""
        owner = call.func.value if isinstance(call.func, ast.Attribute) else None
        statement = self.function.parents[call]
        stored = stored_by(statement) if isinstance(statement, ast.Expr) else None
        if stored and isinstance(stored.key, str) and syntax.dotted(stored.owner) == "self":
            return [f"self.{stored.key}"]
        if known := mutated_by(call):
            is_tensor_method = name in MUTATING_METHODS and known == [owner] and self._is_tensor(known[0])
            return [] if is_tensor_method else [origin for changed in known for origin in origins_of(changed)]
        if name in READING_METHODS or _REPORTS.match(name):
            return []
        owners = origins_of(owner) if owner and not self._is_tensor(owner) else []
        if not isinstance(statement, ast.Expr):
            held = self.recorded(owner) if owner else None
            is_array = isinstance(held, dict) and held.get("text", "").startswith("ndarray")
            return [] if is_array else list(filter(self._may_be_state, owners))
        # A call whose result is dropped is made for its effect, on its object or on what it is given.
        given = [origin for argument in arguments_of(call) for origin in origins_of(argument)]
        if isinstance(call.func, ast.Name) and self._holds_object(name):
            owners = [name]
        is_library = any(origin.partition(".")[0] in ("torch", "F", "nn", "np") for origin in owners)
        return [*([] if is_library else owners), *filter(self._may_be_state, given)]

    def _is_tensor(self, node: ast.expr) -> bool:
        return tensor_in(self.recorded(node)) is not None

    def recorded(self, node: ast.AST) -> Value:
        """What a variable, or a part of one, held when it was assigned. None if that is not known."""
        if isinstance(node, ast.Name):
            return self.values.get(node.id)
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        whole = self.recorded(node.value)
        key = node.attr if isinstance(node, ast.Attribute) else literal_key(node.slice)
        if isinstance(whole, list):
            return whole[key] if isinstance(key, int) and -len(whole) <= key < len(whole) else None
        return whole.get("fields", {}).get(str(key)) if isinstance(whole, dict) else None
