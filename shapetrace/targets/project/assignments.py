"""What an assignment in a project's source does to its variables and settings, for `Interpreter`."""

import ast
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from shapetrace.source.syntax import dotted
from shapetrace.targets.project.expressions import FileTable, SourceEvaluator, Stated, Table
from shapetrace.targets.project.python_files import names_a_table


class Assignments(SourceEvaluator):
    """Stores values under their names, and notes which are unknown or disputed."""

    def __init__(self, pinned: Mapping[str, Any], usual: Mapping[str, Any]) -> None:
        super().__init__(pinned, usual)
        self.unknown_variables: set[str] = set()
        self.disputed: dict[str, list[Stated]] = {}  # keys to which one file's tables give different values
        self._defined: dict[str, list[Stated]] = defaultdict(list)
        self._is_certain = True  # that the statement being read would run

    def _assign(self, target: ast.expr, stated: Stated | None, is_module: bool = False) -> None:
        if isinstance(target, ast.Tuple | ast.List):
            values = stated.value if stated and isinstance(stated.value, list | tuple) else ()
            self._assign_each(target.elts, [stated and stated._replace(value=it, alias="") for it in values])
        elif key := self.setting_named(target):
            if stated and self._is_certain:
                self.settings[key] = stated._replace(follows=stated.follows - {key}, alias="")
            elif self._is_certain and key in self.settings and self.settings[key].value is None:
                del self.settings[key]  # it only held the place for this value
        elif stated and isinstance(stated.value, Table) and names_a_table(target) and self._is_certain:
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
