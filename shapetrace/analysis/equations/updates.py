"""Tensors that changed because something was written through another view of their memory.

    x[0].mul_(2)        x'[b, t] = 2 · x[0, t] if b = 0, and otherwise x[b, t]

No op returned the new `x`, so an `Update` stands in for one.
"""

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from shapetrace.analysis.calls import first_op_of, operands_of, results_of
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.locations import function_of
from shapetrace.ops.expressions import (
    CellExpr,
    Index,
    Operand,
    Position,
    Read,
    all_of,
    as_affine,
    choose,
    equal,
    indices,
    ravel,
    unravel,
    within,
)
from shapetrace.ops.formulas import Formula
from shapetrace.ops.recorded import family_of
from shapetrace.ops.rewriting import substitute
from shapetrace.records.schema import Call, Op, Run, tensor_in

_MAX_WRITES = 4  # that one formula tells apart
_MAX_VIEWS = 16  # of one another


class Update(NamedTuple):
    """The making of a tensor's new version, as an op that bears the id and the place of the last write."""

    op: Op
    formula: Formula | None  # None where it is not known which cells were written
    within: Call | None = None  # the child call that wrote


class _View(NamedTuple):
    """The formula of an op that makes a view: `cell` is the operand's cell that it shows at `position`."""

    position: tuple[Index, ...]
    cell: Read
    is_reshape: bool


class _Place(NamedTuple):
    """Where a tensor's cells lie: in `base`, as seen through each of the views in turn."""

    base: int
    views: tuple[_View, ...]


def is_assigned_back(run: Run, op: Op) -> bool:
    """`x[i] += y` first writes through a view, and then this op assigns what is already there."""
    if op.name != "setitem" or not op.span or (target := run.tensors[op.inputs[0]]).previous is None:
        return False
    function = function_of(run, run.calls[op.call])
    is_augmented = function is not None and isinstance(function.statements.get(op.span[0]), ast.AugAssign)
    return is_augmented and _writes_since(run, target.id) == [run.tensors[op.inputs[-1]].op]


def _writes_since(run: Run, tensor: int) -> list[int]:
    """The ops that wrote into a tensor after its previous version."""
    record = run.tensors[tensor]
    return sorted(id for id in record.writes if max(run.ops[id].outputs, default=0) > (record.previous or 0))


def _replaced_by(op: Op) -> int | None:
    """The version that an op which works in place has replaced."""
    if not op.in_place or len(op.outputs) != 1 or not op.inputs:
        return None
    return tensor_in(op.kwargs["out"]) if "out" in op.kwargs else op.inputs[0]


def _before_call(run: Run, tensor: int, call: Op | Call) -> int | None:
    """The version that a call was given of a tensor that it changed in place."""
    earlier: int | None = tensor
    while isinstance(call, Call) and earlier is not None:
        maker = run.tensors[earlier].op
        if maker is None or maker < call.first_op:
            return None if earlier == tensor else earlier
        earlier = _replaced_by(run.ops[maker])
    return None


def _unexplained(write: Op, tensor: int, given: Sequence[int]) -> Update:
    """`tensor` as a named function of its earlier version and of what was written."""
    op = replace(write, name="updated", inputs=tuple(given), outputs=(tensor,), args=[], kwargs={}, unread=())
    return Update(replace(op, action=None, in_place=False, multiply_adds=()), None)


class Updates:
    """Works out the updates of one run. `Body` puts each after its last write."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self._formulas, self._run = formulas, formulas.run
        self._places: dict[int, _Place | None] = {}

    def within(self, call: Call, items: Sequence[Op | Call]) -> dict[int, list[Update]]:
        """Of the tensors that a call reads or returns, by the place of the writer among its `items`."""
        run, starts = self._run, list(map(first_op_of, items))
        known = {*operands_of(call), *(id for item in items for id in results_of(item))}
        waiting = [*results_of(call), *(id for item in items for id in operands_of(item))]
        for op in (item for item in items if isinstance(item, Op) and is_assigned_back(run, item)):
            known.add(op.inputs[0])
            waiting.append(run.tensors[op.inputs[0]].previous or 0)
        at_hand, found = known.union(waiting), defaultdict(list)
        for tensor in waiting:  # it grows by the earlier versions
            if tensor in known:
                continue
            known.add(tensor)
            record, update = run.tensors[tensor], self._of(tensor)
            write = update.op if update else None if record.op is None else run.ops[record.op]
            if write is None or not call.first_op <= write.id < call.end_op:
                continue
            place = bisect_right(starts, write.id) - 1
            if update is None or not known.issuperset(update.op.inputs[1:]):  # a child call wrote
                earlier = record.previous if update else _before_call(run, tensor, items[place])
                child = items[place]
                if earlier not in at_hand or not isinstance(child, Call):
                    continue
                update = _unexplained(write, tensor, [earlier])._replace(within=child)
            waiting.append(update.op.inputs[0])
            found[place].append(update)
        return {place: sorted(own, key=lambda each: each.op.outputs) for place, own in found.items()}

    def _of(self, tensor: int) -> Update | None:
        run, previous = self._run, self._run.tensors[tensor].previous
        writes = [] if previous is None else [run.ops[id] for id in _writes_since(run, tensor)]
        if previous is None or not writes:
            return None
        # What was written in place again is part of the later write's own equation.
        replaced = set(map(_replaced_by, writes))
        parts = [id for op in writes for id in op.outputs if id not in replaced]
        update = _unexplained(writes[-1], tensor, [previous, *parts])
        return update._replace(formula=self._formula(update.op) if len(parts) <= _MAX_WRITES else None)

    def _formula(self, op: Op) -> Formula | None:
        records = [self._run.tensors[id] for id in op.inputs]
        before, *parts = (Operand(each.id, each.shape, each.dtype, "", at) for at, each in enumerate(records))
        own = self._place(before.id)
        if own is None or before.shape != self._run.tensors[op.outputs[0]].shape or 0 in before.shape:
            return None
        position = indices(before.shape)
        value: CellExpr = before[position]
        for part in parts:
            other = self._place(part.id)
            found = _seen_from(other, own, position) if other and other.base == own.base else None
            if found is None:
                return None
            value = choose(found[0], part[found[1]], value)
        return Formula(position, value)

    def _place(self, tensor: int) -> _Place | None:
        """None behind a view that has no plain formula."""
        trail = []
        while tensor not in self._places and (step := self._step_down(tensor)):
            trail.append((tensor, step[1]))
            tensor = step[0]
        place = self._places.setdefault(tensor, _Place(tensor, ()))
        for tensor, viewer in reversed(trail):
            if place and viewer:
                view = self._view(viewer, tensor) if len(place.views) < _MAX_VIEWS else None
                place = view and _Place(place.base, (*place.views, view))
            self._places[tensor] = place
        return place

    def _view(self, op: Op, tensor: int) -> _View | None:
        formula = self._formulas.of(op, op.outputs.index(tensor)).formula
        if formula is None or type(formula.value) is not Read or len(formula.accesses()) > 1:
            return None
        return _View(formula.position, formula.value, family_of(self._run, op) == "reshape")

    def _step_down(self, tensor: int) -> tuple[int, Op | None] | None:
        """The earlier tensor over the same memory, with the op that made this one a view of it, if any."""
        record = self._run.tensors[tensor]
        if (earlier := record.previous if record.same_as is None else record.same_as) is not None:
            return earlier, None
        op = None if record.op is None else self._run.ops[record.op]
        if op and (earlier := _replaced_by(op)) is not None:
            return earlier, op if family_of(self._run, op) in ("permute", "reshape") else None
        return (op.inputs[0], op) if op and record.is_view and op.inputs else None


def _seen_from(target: _Place, source: _Place, position: Position) -> tuple[CellExpr, Position] | None:
    """Whether a cell of one tensor is also a cell of another over the same base, and which."""
    shared = 0
    while source.views[shared:] and source.views[shared : shared + 1] == target.views[shared : shared + 1]:
        shared += 1
    for view in reversed(source.views[shared:]):
        position = tuple([substitute(at, dict(zip(view.position, position))) for at in view.cell.position])
    conditions: list[CellExpr] = []
    for view in target.views[shared:]:
        found = _inverse(view, position)
        if found is None:
            return None
        conditions += found[0]
        position = found[1]
    return all_of(conditions), position


def _inverse(view: _View, position: Position) -> tuple[list[CellExpr], Position] | None:
    """The conditions on which a view shows a cell of its operand, and where it does."""
    read, shape = view.cell, tuple([index.size for index in view.position])
    if view.is_reshape and prod(shape) == prod(read.tensor.shape):
        return [], unravel(ravel(position, read.tensor.shape), shape)
    conditions: list[CellExpr] = []
    own: dict[Index, CellExpr] = {index: 0 for index in view.position if index.size == 1}
    for at, given, size in zip(map(as_affine, read.position), position, read.tensor.shape):
        if size == 1:
            own |= {term: given for term, _ in at.terms if type(term) is Index and term.size == 1}
            continue
        match [term for term in at.terms if type(term[0]) is not Index or term[0].size > 1]:
            case []:
                conditions.append(equal(given, at.offset))
            case [(Index() as index, step)] if index in own and step > 0:  # a diagonal
                conditions.append(equal(given, own[index] * step + at.offset))
            case [(Index() as index, step)] if step > 0:
                own[index] = (given - at.offset) // step
                conditions += _on_grid(given - at.offset, step, index.size)
            case _:
                return None
    return (conditions, tuple([own[index] for index in view.position])) if len(own) == len(shape) else None


def _on_grid(distance: CellExpr, step: int, count: int) -> Iterator[CellExpr]:
    yield within(distance, step * count)
    if step > 1:
        yield equal(distance % step, 0)
