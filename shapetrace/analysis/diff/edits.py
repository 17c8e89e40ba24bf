"""Paired ops that do not do the same: another op, other arguments, operands or weights."""

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property

from shapetrace.analysis.diff.alignment import Alignment, tensor_name
from shapetrace.analysis.diff.compared_run import UNPAIRED
from shapetrace.analysis.diff.differences import ChangedValue, ShapeChange, StepChange
from shapetrace.ops import BoundOp
from shapetrace.ops.recorded import frozen_value, is_axis
from shapetrace.privacy import same_value
from shapetrace.records.schema import Op, Value

_PYTHON_ROUNDING = 1e-12  # `n ** -0.5` against `1 / math.sqrt(n)`
_READ_ROUNDING = 1e-5  # of a number that was computed from tensors


def _differing_leaves(old: Value, new: Value) -> Iterator[tuple[Value, Value]]:
    if type(old) is type(new) is dict and "slice" in old and "slice" in new:
        old, new = old["slice"], new["slice"]
    if type(old) is type(new) is list and len(old) == len(new):
        for pair in zip(old, new):
            yield from _differing_leaves(*pair)
    elif frozen_value(old) != frozen_value(new):
        yield old, new


def _given(op: BoundOp) -> dict[str, Value]:
    """The arguments as they were written, by name, each as one recorded value."""
    given = {name: list(value) if type(value) is tuple else value for name, value in op.written.items()}
    if op.entry and (extra := op.entry.signature.extra) in given:
        given[extra] = {"object": "dict", "fields": given[extra]}
    return given


def _plain_settings(op: BoundOp, names: list[str]) -> dict[str, Value]:
    return {name: value for name in names if isinstance(value := op.settings.get(name), int | float | str)}


def _magnitudes(old: Value, new: Value) -> tuple[float, float] | None:
    return (abs(old), abs(new)) if type(old) in (int, float) and type(new) in (int, float) else None


class Edits:
    """Checks each pair of ops. `changes` lists each edit once; `affected` has the later run's edited ops."""

    def __init__(self, alignment: Alignment, shapes: list[ShapeChange]) -> None:
        self.alignment = alignment
        self.before, self.after = alignment.sides
        self._sizes = {(s.before.shape[s.axis], s.after.shape[s.axis]) for s in shapes if s.axis is not None}
        self._weights: tuple[dict[str, str], dict[str, str]] = {}, {}
        self._found: dict[Hashable, StepChange] = {}
        self.affected: set[int] = set()
        for old, new in alignment.pairs:
            self._check(self.before.run.ops[old], self.after.run.ops[new])
        self.changes = list(self._found.values())

    def _check(self, old: Op, new: Op) -> None:
        if (old.error is None) != (new.error is None):
            self._add(
                "raised", old, new, [ChangedValue("raised", old.error is not None, new.error is not None)]
            )
        if self.before.names[old.id] != self.after.names[new.id]:
            self._add("op", old, new, [ChangedValue("op", old.name, new.name)])
            return
        if self.before.signatures[old.id] != self.after.signatures[new.id] and (
            arguments := self._arguments(old, new)
        ):
            self.affected.add(new.id)
            if not self._follow_sizes(old, new, arguments):
                self._add("arguments", old, new, arguments)
        if len(old.inputs) != len(new.inputs):
            self.affected.add(new.id)
            if self.before.signatures[old.id] == self.after.signatures[new.id]:
                self._add("arguments", old, new, [ChangedValue("inputs", len(old.inputs), len(new.inputs))])
            return
        rewired: dict[str, list[tuple[int, int, int]]] = {"operands": [], "weights": []}
        for place, (left, right) in enumerate(self.alignment.operand_pairs(old.id, new.id), 1):
            are_stored = self.before.is_stored(left) and self.after.is_stored(right)
            if self.alignment.is_rewired(left, right) or (
                are_stored and self._is_shared_otherwise(left, right)
            ):
                rewired["weights" if are_stored else "operands"].append((place, left, right))
        for kind, operands in rewired.items():
            if operands:
                names = [
                    ChangedValue(str(place), tensor_name(self.before, left), tensor_name(self.after, right))
                    for place, left, right in operands[:4]
                ]
                self._add(kind, old, new, names)

    def _is_shared_otherwise(self, left: int, right: int) -> bool:
        """Whether one run uses a single parameter where the other uses two."""
        old, new = self.before.run.tensors[left], self.after.run.tensors[right]
        if not (old.kind == new.kind == "parameter" and old.label and new.label):
            return False
        forward, backward = self._weights
        partners = forward.setdefault(old.label, new.label), backward.setdefault(new.label, old.label)
        return partners != (new.label, old.label)

    def _arguments(self, old: Op, new: Op) -> list[ChangedValue]:
        before, after = BoundOp(self.before.run, old), BoundOp(self.after.run, new)
        names = [
            name
            for name in before.settings | after.settings
            if before.settings.get(name) != after.settings.get(name)
        ]
        left, right = _given(before), _given(after)
        if not any(frozen_value(left.get(name)) != frozen_value(right.get(name)) for name in names):
            # The same words mean something else. Unless the shapes differ, as for `dim=-1`, another argument
            # decided these, as `unbiased` decides `correction`.
            if [o.shape for o in before.ordered_operands] != [o.shape for o in after.ordered_operands]:
                return []
            left, right = (_plain_settings(op, names) for op in (before, after))
        return [
            ChangedValue.between(name, left, right)
            for name in names
            if frozen_value(left.get(name)) != frozen_value(right.get(name))
            and not self._is_alike(new, left.get(name), right.get(name))
            and not self._is_computed(old, new, left.get(name), right.get(name))
        ]

    def _is_alike(self, new: Op, left: Value, right: Value) -> bool:
        """Whether two arguments differ only by rounding, or by text that one trace withholds."""
        tolerance = _READ_ROUNDING if new.id in self.after.flow.influence.on_ops else _PYTHON_ROUNDING
        return all(
            math.isclose(a, b, rel_tol=tolerance) if type(a) is type(b) is float else same_value(a, b) is None
            for a, b in _differing_leaves(left, right)
        )

    def _is_computed(self, old: Op, new: Op, left: Value, right: Value) -> bool:
        """Whether the numbers were read from tensors, as in `roll(x, -int(lag))`, and so are values."""
        influences = self.before.flow.influence, self.after.flow.influence
        sources, deciders = influences[0].on_ops.get(old.id, ()), influences[1].on_ops.get(new.id, ())
        if not (sources and deciders):
            return False
        escapes = influences[0].direct_escapes(old.id)
        if len(escapes) == len(sources) and len(influences[1].direct_escapes(new.id)) == len(deciders):
            read = self._numbers_read(
                escape for escape in escapes if self.before.partners[escape] in deciders
            )
        else:  # looking through a junction for each op would take quadratic time
            read = self._all_numbers_read
        return all(_magnitudes(*pair) in read for pair in _differing_leaves(left, right))

    def _numbers_read(self, escapes: Iterable[int]) -> set[tuple[float, float]]:
        """Each number that one of the earlier run's escapes gave, with what its partner gave instead."""
        read = set()
        for escape in escapes:
            if (partner := self.before.partners[escape]) != UNPAIRED:
                results = self.before.run.ops[escape].result, self.after.run.ops[partner].result
                read |= {_magnitudes(*pair) for pair in _differing_leaves(*results)}
        return {pair for pair in read if pair and pair[0] != pair[1]}

    @cached_property
    def _all_numbers_read(self) -> set[tuple[float, float]]:
        return self._numbers_read(op.id for op in self.before.run.ops if op.escapes)

    def _follow_sizes(self, old: Op, new: Op, arguments: list[ChangedValue]) -> bool:
        """Whether the same expression, such as `% L`, merely holds a size whose change is reported anyway."""
        is_direct = isinstance(self.after.step_of(new.id)[1], Op)  # a layer's arguments are its settings
        return (is_direct and self.before.spelling(old.id) == self.after.spelling(new.id)) and all(
            not is_axis(argument.name) and _magnitudes(*pair) in self._sizes
            for argument in arguments
            for pair in _differing_leaves(argument.before, argument.after)
        )

    def _add(self, kind: str, old: Op, new: Op, details: list[ChangedValue]) -> None:
        self.affected.add(new.id)
        call, step = self.after.step_of(new.id)
        # Operands are named after their own layer or iteration, which must not keep repeats apart.
        what = [
            (d.name, frozen_value(d.before), frozen_value(d.after)) if kind in ("op", "arguments") else d.name
            for d in details
        ]
        key = kind, call.source, step.span, step.name, new.name, *what
        if key in self._found:
            self._found[key].count += 1
        else:
            sites = self.alignment.sites(old.id, new.id)
            self._found[key] = StepChange(kind, *sites, details=tuple(details))  # type: ignore[arg-type]
