"""Keeping the shadows of what a statement has stored: in a variable, an attribute, a list or a dict."""

import ast
from typing import Any

import torch

from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import (
    ONE,
    Expr,
    Unknown,
    atoms_within,
    constant,
    contingent,
    product,
    unknown,
)
from shapetrace.capture.axes.provenance import sites
from shapetrace.capture.axes.provenance.evaluator import Evaluator
from shapetrace.capture.axes.provenance.known_functions import BlankTensor
from shapetrace.capture.axes.provenance.loops import LoopRun, skips_statements
from shapetrace.capture.axes.provenance.reading import attribute_in, item_in
from shapetrace.capture.axes.provenance.rounds import unpacked
from shapetrace.capture.axes.provenance.sequences import Zipped, length_of, listed, plain_key
from shapetrace.capture.axes.provenance.shadows import (
    DICT,
    KINDS,
    MAX_ITEMS,
    UNREADABLE,
    Entries,
    Items,
    Shadow,
    items_of,
    settle,
)
from shapetrace.source.expressions import callee_name
from shapetrace.source.safe_getattr import MISSING
from shapetrace.source.scopes import ancestors


class Assignment:
    """One statement that has just run."""

    __slots__ = ("_evaluator", "_statement")

    def __init__(self, evaluator: Evaluator, statement: ast.stmt) -> None:
        self._evaluator, self._statement = evaluator, statement

    def store(self, target: ast.expr, shadow: Shadow, is_computed: bool = False) -> None:
        """`is_computed`: the statement worked the value out, and did not only hand it on."""
        for part, item in [(target, shadow)] if type(target) is ast.Name else unpacked(target, shadow):
            if type(part) is ast.Name:
                self._store_variable(part.id, item, is_computed)
            elif type(part) is ast.Attribute:
                self._store_attribute(part.value, part.attr, item)
            elif type(part) is ast.Subscript:
                self._store_item(part.value, self._evaluator.shadow(part.slice), item)

    def _settled(self, shadow: Shadow, real: Any, name: str) -> Shadow:
        evaluator = self._evaluator
        shadow = evaluator.context.attributes.settled(shadow, real)
        if type(shadow) is Expr and (self._statement, name) in evaluator.context.contingent:
            return contingent(shadow.value, computed=True)  # the branch's other arm may assign it otherwise
        if type(shadow) is Items and shadow.made_at[1] is None:
            shadow.made_at = evaluator.scope.identity, self._statement
        return shadow

    def _store_variable(self, name: str, shadow: Shadow, is_computed: bool) -> None:
        evaluator = self._evaluator
        real = evaluator.value_of(name)
        is_settled = type(shadow) is Expr and type(real) is int and shadow.value == real
        if not is_settled or evaluator.context.contingent:
            shadow = self._settled(shadow, real, name)
        if type(shadow) is Expr:
            function, is_computed = evaluator.scope.program.function, is_computed and shadow.has_unknown
            if is_computed and _rounds_data(shadow):
                shadow = unknown(shadow.value, computed=True)
            elif (
                is_computed and shadow.has_unknown and function and name in sites.compared_variables(function)
            ):
                shadow = _unprovable(shadow)
            evaluator.context.note(name, shadow, evaluator.frame, self._statement.lineno)
        evaluator.scope.variables[name] = shadow

    def _store_attribute(self, holder: ast.expr, name: str, shadow: Shadow) -> None:
        evaluator, context = self._evaluator, self._evaluator.context
        owner = evaluator.peek(holder)
        name, real = attribute_in(owner, name)
        if type(shadow) is BlankTensor and issubclass(type(real), torch.Tensor):
            context.made(real, shadow.axes)
        if not KINDS[type(real)]:
            return
        shadow = context.attributes.of(owner)[name] = self._settled(shadow, real, f"self.{name}")
        if KINDS[type(owner)] == DICT and type(table := evaluator.shadow(holder)) is Entries:
            table.entries[name] = shadow
        if type(shadow) is Expr and context.renaming is None:
            context.note(name, shadow, evaluator.frame, self._statement.lineno)

    def _store_item(self, holder: ast.expr, key: Shadow, shadow: Shadow) -> None:
        container = self._evaluator.shadow(holder)
        if type(container) not in (Items, Entries):
            return
        if type(key) is slice and type(container) is Items:
            self._store_slice(container, key, listed(shadow), self._evaluator.peek_now(holder))
            return
        key = plain_key(key)
        real = item_in(self._evaluator.peek_now(holder), key)
        if real is MISSING:
            _forget(container)
        elif type(container) is Entries:
            container.entries[key] = settle(shadow, real)
        elif container.items is not None and -len(container.items) <= key < len(container.items):
            container.items[key] = settle(shadow, real)

    def _store_slice(self, container: Items, bounds: slice, added: Shadow, real: Any) -> None:
        parts = bounds.start, bounds.stop
        is_readable = bounds.step is None and all(part is None or type(part) is Expr for part in parts)
        if not (is_readable and type(real) is list and container.items and items_of(added) is not None):
            _forget(container)
            return
        is_fixed = container.length.is_constant and added.length.is_constant
        container.items[slice(*[part and part.value for part in parts])] = added.items
        container.items, container.count = list(map(settle, container.items, real)), len(container.items)
        container.lose_length()
        if is_fixed and all(part is None or part.is_constant for part in parts):
            container.base_length = constant(container.count)

    def extend_in_place(self, target: ast.expr, added: Shadow) -> bool:
        """`parts += more` or `table |= more`, which other variables may hold too. True for a list."""
        shadow = self._evaluator.shadow(target)
        if type(shadow) is Entries:
            _forget(shadow)
        is_list = type(shadow) is Items and shadow.address == id(self._evaluator.peek_now(target))
        if is_list:
            self._insert(shadow, shadow.count, added, target)
        return is_list

    def mutate(self, call: ast.Call, holder: ast.expr) -> None:
        """A call that changes an object in place. Only a whole statement has surely run once."""
        evaluator, name = self._evaluator, callee_name(call)
        is_whole = isinstance(self._statement, ast.Expr) and self._statement.value is call
        if name in ("setattr", "__setattr__") and len(call.args) == 3:
            self._set_attribute(call.args[0], call.args[1], call.args[2], is_whole)
            return
        shadow = evaluator.shadow(holder)
        self.use_up(holder)
        if type(shadow) not in (Items, Entries):
            return
        arguments = evaluator.arguments(call)
        match shadow, name if is_whole or name == "pop" else None, arguments.positional:
            case Items(), "append", [item]:
                self._insert(shadow, shadow.count, (item,), holder)
            case Items(), "extend", [added]:
                self._insert(shadow, shadow.count, added, holder)
            case Items(), "insert", [Expr(value=0), item]:
                self._insert(shadow, 0, (item,), holder)
            case Entries(), "pop", [str(key), *_]:
                shadow.entries.pop(key, None)
            case Entries(), "update", [Entries(is_complete=True)] | [] as tables if (
                arguments.has_all_keywords
            ):
                shadow.entries |= {**(tables[0].entries if tables else {}), **arguments.keywords}
            case Entries(), "setdefault", [str(key), item] if shadow.is_complete:
                shadow.entries.setdefault(key, item)
            case _:
                _forget(shadow)

    def use_up(self, holder: ast.expr) -> None:
        """An iterator that has been advanced no longer starts where its shadow does."""
        variables = self._evaluator.scope.variables
        if type(holder) is ast.Name and type(variables.get(holder.id)) is Zipped:
            variables[holder.id] = UNREADABLE

    def _set_attribute(self, holder: ast.expr, name: ast.expr, value: ast.expr, is_whole: bool) -> None:
        evaluator = self._evaluator
        key = evaluator.shadow(name) if is_whole else None
        if type(key) is str:
            self._store_attribute(holder, key, evaluator.shadow(value))
        elif type(fields := evaluator.fields(holder)) is Entries:
            _forget(fields)

    def _insert(self, shadow: Items, position: int, added: Shadow, holder: ast.expr) -> None:
        length, added = length_of(added), listed(added)
        if length is None:
            _forget(shadow)
            return
        shadow.count += length.value
        real = self._evaluator.peek_now(holder)
        if shadow.items is None or added.items is None or shadow.count > MAX_ITEMS or type(real) is not list:
            shadow.items = None
        else:
            shadow.items[position:position] = map(
                settle, added.items, real[position:] + [MISSING] * length.value
            )
        runs = self._loops_since(shadow)
        if runs != [] and position + length.value < shadow.count and self._evaluator.context.renaming:
            shadow.items = None  # each round moves the earlier ones
        key = self._statement, runs[0] if runs else None
        in_all_rounds = None if runs is None else length * product([run.rounds or ONE for run in runs])
        is_repeated = not runs and key in shadow.additions
        if (
            in_all_rounds is None
            or is_repeated
            or shadow.additions.setdefault(key, in_all_rounds) is not in_all_rounds
        ):
            shadow.lose_length()

    def _loops_since(self, shadow: Items) -> list[LoopRun] | None:
        """The loops that repeat this statement for one list; None unless it runs in each round."""
        scope = self._evaluator.scope
        (maker, made_by), function = shadow.made_at, scope.program.function
        if function is None or made_by is None or maker is not scope.identity:
            return None
        outside = set(ancestors(function, made_by))
        blocks = [
            node
            for node in ancestors(function, self._statement)
            if node not in outside and not isinstance(node, ast.With)
        ]
        while blocks and isinstance(blocks[-1], ast.If):
            blocks.pop()  # whether it ran is a matter of the path taken
        runs = [
            run for run in scope.runs if run.loop in blocks and run.rounds and not skips_statements(run.loop)
        ]
        return runs if len(runs) == len(blocks) else None


def _forget(shadow: Items | Entries) -> None:
    if isinstance(shadow, Entries):
        shadow.entries.update(dict.fromkeys(shadow.entries, UNREADABLE))
        shadow.is_complete = False
    else:
        shadow.items = None
        shadow.lose_length()


def _rounds_data(size: Expr) -> bool:
    """Such a size is better shown by its own variable's name: `length`, not `period*(L//period+1)`."""
    unknowns = [atom for atom in atoms_within(size) if type(atom) is Unknown] if size.has_unknown else []
    rounds = any(type(atom) is rounding.Floor and atom.expr.has_unknown for atom in size.atoms)
    return rounds and all(atom.computed for atom in unknowns) and (size.weight > 6 or len(size.terms) > 1)


def _unprovable(size: Expr) -> Expr:
    """After `if p != n: fill_up()` is skipped, ops need `p` to be `n`, but only on this path."""
    if not any(type(atom) is Unknown and atom.computed and not atom.span for atom in size.atoms):
        return size
    return contingent(size.value)
