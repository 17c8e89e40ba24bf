"""Finds the op at which a change at one position, the source, gets to another, the target.

One run changes the source and one the target. They *meet* in a cell that depends on both. Not every meeting
matters: masked scores are discarded, a statistic may only be logged, and a causal layer may come before the
one that leaks. So the search goes back from the output through what the source changed, and stops wherever
that change is still *confined* to the positions that it may reach. The first meeting after that is the one.
"""

from collections.abc import Callable, Iterator
from typing import Protocol

import numpy as np

from shapetrace.capture.experiments.alignment import Effects
from shapetrace.capture.experiments.differences import positions_along
from shapetrace.ops import BoundOp
from shapetrace.ops.reads import cells_read
from shapetrace.records.schema import Meeting, Op, Run, tensors_in


class RunGraph(Protocol):
    """A run's dataflow, with the edges through Python. A vertex is a tensor's id, or `~id` for an op."""

    @property
    def choosers(self) -> list[int]: ...

    def parents(self, vertex: int) -> list[int]: ...


class MeetingSearch:
    """The search in one run's records, given what the two changes did to its tensors."""

    def __init__(
        self, run: Run, graph: RunGraph, length: int, source: tuple[int, Effects], target: tuple[int, Effects]
    ) -> None:
        self._run, self._graph, self._length = run, graph, length
        (self._source, self._of_source), (self._target, self._of_target) = source, target
        places = np.arange(length)
        self._is_forbidden = places < self._source if self._target < self._source else places != self._source

    def find(self, outputs: list[int]) -> Meeting | None:
        """`outputs` are those in which the change reached the target."""
        leading = self._ops_leading_to(outputs, self._is_confined)
        # A scrambled axis looks like a merged one, and so the search for a move may not stop at those.
        moving = self._ops_leading_to(outputs, self._is_confined_on_an_axis)
        escape = next((op for op in leading if op.escapes), None)
        meets = next(filter(self._meets, leading), None)
        is_outside_torch = meets is None or meets.opaque or not self._of_source.may_change(meets)
        firsts = {
            "meets": meets,
            "moves": next(filter(self._displaces, moving), None),
            "escapes": escape if is_outside_torch or self._of_source.has_other_path else None,
        }
        found = [(op.id, kind) for kind, op in firsts.items() if op]
        if not found and (astray := next(filter(self._has_the_axis, moving), None)) and self._moves(astray):
            found = [(astray.id, "moves")]
        if not found:
            return None
        first, kind = min(found)
        meeting = Meeting(self._source, self._target, first, kind)  # type: ignore[arg-type]
        meeting.escape = first if kind == "escapes" else self._escape_for(self._run.ops[first], outputs)
        meeting.mask = self._mask_after(self._run.ops[first], leading) if kind == "meets" else None
        return meeting

    def _escape_for(self, meeting: Op, outputs: list[int]) -> int | None:
        """The op through which the change leaves for Python, unless it also gets to the output without."""
        if meeting in self._ops_leading_to(outputs, self._is_confined_on_an_axis, through_python=False):
            before = self._ops_leading_to(list(meeting.outputs), self._is_confined)
            return next((op.id for op in before if op.escapes and op.id < meeting.id), None)
        after = self._ops_leading_to(outputs, self._is_confined)
        return next((op.id for op in after if op.escapes and op.id > meeting.id), None)

    def _ops_leading_to(
        self, outputs: list[int], is_confined: Callable[[int], bool], through_python: bool = True
    ) -> list[Op]:
        """In order, the ops through which the source's change passed since it was last confined."""
        ops, effects = self._run.ops, self._of_source
        queue = [*outputs, *self._graph.choosers]
        seen, found = set(queue), []
        for vertex in queue:
            if vertex >= 0:
                is_changed = vertex in effects.cells and not is_confined(vertex)
                if not (is_changed or vertex in effects.uncertain or vertex in outputs):
                    continue
            elif ~vertex < len(ops):
                if ops[~vertex].escapes and not (through_python and ~vertex in effects.escapes):
                    continue
                found.append(~vertex)
            fresh = [parent for parent in self._graph.parents(vertex) if parent not in seen]
            seen.update(fresh)
            queue += fresh
        return [ops[op] for op in sorted(found)]

    def _is_confined_on_an_axis(self, tensor: int) -> bool:
        cells = self._of_source.cells[tensor]
        axes = (axis for axis, size in enumerate(cells.shape) if size == self._length)
        return any(not (positions_along(cells, axis) & self._is_forbidden).any() for axis in axes)

    def _is_confined(self, tensor: int) -> bool:
        """Whether the source's change is only where it may be, on a plain axis or a merged one like `B * C`.

        Sizes coincide, so the target's change must show that this is the axis. Indices and masks change in
        too few cells to show anything.
        """
        source, target = self._of_source.cells[tensor], self._of_target.cells.get(tensor)
        dtype = self._run.tensors[tensor].dtype
        if "float" not in dtype and "complex" not in dtype:
            return False
        return any(
            not (self._reach(source, axis, inner) & self._is_forbidden).any()
            and (target is None or (self._reach(target, axis, inner) & self._is_forbidden).any())
            for axis, size in enumerate(source.shape)
            if size % self._length == 0
            for inner in _divisors(size // self._length)
        )

    def _reach(self, cells: np.ndarray, axis: int, inner: int) -> np.ndarray:
        """The positions that have any of the cells, if `inner` neighbours on that axis are one position."""
        return positions_along(positions_along(cells, axis).reshape(-1, self._length, inner), 1)

    def _moves(self, op: Op) -> bool:
        formula = BoundOp(self._run, op).formula() if op.outputs else None
        return formula is not None and formula.only_moves

    def _has_the_axis(self, op: Op) -> bool:
        changed = self._of_source.cells
        return any(self._length in changed[tensor].shape for tensor in op.outputs if tensor in changed)

    def _displaces(self, op: Op) -> bool:
        """It keeps the sizes and takes the change elsewhere: a roll, or a reshape for a transpose."""
        if not (op.reads and op.outputs and op.reads[0] in self._of_source.cells and self._has_the_axis(op)):
            return False
        before, after = (sorted(self._run.tensors[each].shape) for each in (op.reads[0], op.outputs[0]))
        return before == after and self._is_confined_on_an_axis(op.reads[0]) and self._moves(op)

    def _meets(self, op: Op) -> bool:
        changed = [
            (place, tensor) for place, tensor in enumerate(op.outputs) if tensor in self._of_source.cells
        ]
        return bool(changed) and not self._moves(op) and any(self._depends_on_target(op, *c) for c in changed)

    def _depends_on_target(self, op: Op, place: int, tensor: int) -> bool:
        """Whether a cell that the source changed is changed by the target too, or at least reads it.

        Only one of two positions can change a maximum at a time.
        """
        cells, by_target = self._of_source.cells[tensor], self._of_target.cells
        if tensor in by_target and (cells & by_target[tensor]).any():
            return True
        if not any(operand in by_target for operand in op.reads):
            return False
        read = cells_read(BoundOp(self._run, op), cells, output=place)
        return read.is_exact and any(
            operand.id in by_target and (mask & by_target[operand.id]).any()
            for operand, mask in read.cells.items()
        )

    def _mask_after(self, meeting: Op, leading: list[Op]) -> int | None:
        """Follow the meeting's result, cell by cell, to an op that shields some earlier positions from it."""
        changed = self._of_source.cells
        current = next(tensor for tensor in meeting.outputs if tensor in changed)
        for op in leading if self._target < self._source else ():
            if current in op.reads and op.outputs and op.outputs[0] in changed:
                before, after = changed[current], changed[op.outputs[0]]
                if before.shape != after.shape or (after & ~before).any():
                    return None
                if any(
                    positions_along(after, axis).argmax() > first for axis, first, _ in self._extents(before)
                ):
                    return op.id
                current = op.outputs[0]
        return None

    def _extents(self, cells: np.ndarray) -> Iterator[tuple[int, int, int]]:
        """Each axis that is as long as the input's, with the first and last position that has any cell."""
        for axis, size in enumerate(cells.shape):
            if size == self._length:
                reached = np.flatnonzero(positions_along(cells, axis))
                yield axis, int(reached[0]), int(reached[-1])

    def spreads(self) -> Iterator[tuple[int, int, int, int]]:
        """As in `Meeting.spreads`."""
        calls = (call for call in self._run.calls if call.kind == "code")
        values = [value for call in calls for value in (*call.arguments.values(), call.result)]
        for tensor in sorted(set(tensors_in(values))):
            cells = self._of_source.cells.get(tensor)
            if cells is not None or tensor in self._of_source.uncertain:
                ends = [] if cells is None else list(self._extents(cells))
                yield from ((tensor, *each) for each in ends or [(-1, 0, 0)])


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, int(number**0.5) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})
