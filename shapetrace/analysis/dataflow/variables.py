"""The variables of a call that is being replayed, each with its taint."""

import ast
from collections.abc import Mapping
from typing import TYPE_CHECKING

from shapetrace.analysis.dataflow.taint import (
    CLEAN,
    Bundle,
    Taint,
    bundle,
    changed_by,
    joined,
    key_of,
    local_names,
    origins_of,
    part_of,
)
from shapetrace.records.schema import Call, Value
from shapetrace.source import syntax

if TYPE_CHECKING:
    from shapetrace.analysis.dataflow.influence import Influence


def is_tensor(value: Value) -> bool:
    return isinstance(value, dict) and "tensor" in value


class Variables:
    def __init__(
        self, influence: "Influence", call: Call, function: syntax.Function, arguments: dict[str, Taint]
    ) -> None:
        self.influence, self.call, self.function, self.arguments = influence, call, function, arguments
        unmatched = arguments.get("*", CLEAN)
        self.variables = {name: joined(arguments.get(name, CLEAN), unmatched) for name in call.arguments}
        self.values: dict[str, Value] = dict(call.arguments)  # as recorded, to tell tensors from numbers
        self.enclosing = next((outer for outer in reversed(influence.replays) if outer._encloses(self)), None)
        self.aliases: dict[str, set[str]] = {}  # a variable → the objects that it is, or is part of
        self.is_unsure = False  # whether the statement ran: the `b` of a one-line `if a: b` has no visit

    def _encloses(self, inner: "Variables") -> bool:
        sources, outer, nested = self.influence.tree.run.sources, self.function, inner.function
        is_inside = outer.first_line < nested.first_line < outer.first_line + len(outer.lines)
        return is_inside and sources[self.call.source or 0].file == sources[inner.call.source or 0].file

    def _owner_of(self, variable: str) -> "Variables | None":
        """The call whose local variable it is; None for a global."""
        replay: Variables | None = self
        while replay and variable not in local_names(replay.function):
            replay = replay.enclosing
        return replay

    def _load(self, name: str) -> Taint:
        variable, *attributes = name.split(".")
        owner, shared = self._owner_of(variable), self.influence.shared
        taint = owner.variables.get(variable, CLEAN) if owner else shared.get(variable, CLEAN)
        for attribute in attributes:
            taint = joined(part_of(taint, attribute), shared.get(f".{attribute}", CLEAN))
        return taint

    def _store(self, name: str, taint: Taint) -> None:
        if "." not in name and (owner := self._owner_of(name)):
            kept = owner.variables.get(name, CLEAN) if self.is_unsure else CLEAN
            owner.variables[name] = self.influence.pruned(joined(taint, kept))
        elif taint:
            # By its last name only, since another call may know the same object by another.
            self.influence.shared[f".{name.rpartition('.')[2]}" if "." in name else name] = taint

    def _change(self, name: str, taint: Taint, key: object = None) -> None:
        """Put something into an object, under `key` if that is known."""
        before = self._load(name)
        if isinstance(key, str) and (isinstance(before, Bundle) or not before):
            parts: Mapping[object, Taint] = before.parts if isinstance(before, Bundle) else {...: CLEAN}
            self._store(name, bundle({**parts, key: taint}))
        elif taint:
            self._store(name, before | taint)
        if not (taint and self._is_container(name)):
            return
        for alias in self.aliases.get(name, ()):
            self._store(alias, self._load(alias) | taint)
        for changed in (name, *self.aliases.get(name, ())):
            if changed in self.call.arguments:
                self.arguments[changed] = self._load(changed)

    def _note_alias(self, target: ast.expr, value: ast.expr) -> None:
        """`row = rows[0]`, `for row in rows`: what is put into the one is in the other."""
        origins = [name for name in map(changed_by, origins_of(value)) if name]
        for name in (
            part.id
            for part in ast.walk(target)
            if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)
        ):
            self.aliases[name] = {
                *origins,
                *(far for near in origins for far in self.aliases.get(near, ())),
            } - {name}
            if isinstance(value, ast.Name) and isinstance(target, ast.Name):
                self.aliases.setdefault(value.id, set()).add(name)

    def _is_container(self, name: str) -> bool:
        return isinstance(value := self.values.get(name), list | dict) and not is_tensor(value)

    def _recorded(self, node: ast.AST) -> Value:
        """What a variable, or a part of one, held when it was assigned. None if that is not known."""
        if isinstance(node, ast.Name):
            return self.values.get(node.id)
        if not isinstance(node, ast.Attribute | ast.Subscript):
            return None
        whole = self._recorded(node.value)
        key = node.attr if isinstance(node, ast.Attribute) else key_of(node.slice)
        if isinstance(whole, list):
            return whole[key] if isinstance(key, int) and -len(whole) <= key < len(whole) else None
        return whole.get("fields", {}).get(str(key)) if isinstance(whole, dict) else None
