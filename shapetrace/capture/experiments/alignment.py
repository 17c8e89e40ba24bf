"""Compares recordings of one model on different inputs, tensor by tensor, also where their paths part."""

from collections import Counter
from collections.abc import Hashable

import numpy as np

from shapetrace.capture.experiments.differences import Tolerance, difference
from shapetrace.records.schema import Op, Run


def counterparts(run: Run, other: Run) -> list[Op | None]:
    """For each op of `run`, the op of `other` that the same expression ran, in the same call and round."""
    numbers: dict[Hashable, int] = {}
    ops = dict(zip(_places(other, numbers), other.ops))
    return [ops.get(place) for place in _places(run, numbers)]


def _places(run: Run, numbers: dict[Hashable, int]) -> list[int]:
    rounds = Counter[Hashable]()

    def number(site: Hashable) -> int:
        rounds[site] += 1
        return numbers.setdefault((site, rounds[site]), len(numbers))

    calls: list[int] = []
    for call in run.calls:
        calls.append(number((None if call.parent is None else calls[call.parent], call.span)))
    return [number((calls[op.call], op.span, op.name)) for op in run.ops]


class Effects:
    """What one changed input did, in the ids of `run`. It keeps none of the values.

    `cells` has the changed cells of each tensor that has some. `uncertain` has the tensors that could not be
    compared, and `escapes` the ops that handed Python something else.
    """

    def __init__(self, run: Run, unchanged: Run, changed: Run, tolerance: Tolerance) -> None:
        self.cells: dict[int, np.ndarray] = {}
        self.uncertain = {tensor.id for tensor in run.tensors if tensor.kind in ("updated", "alias")}
        self.escapes: set[int] = set()
        self.has_other_path = len(unchanged.ops) != len(changed.ops)
        self._run, self._unchanged, self._changed, self._tolerance = run, unchanged, changed, tolerance
        for name, tensors in run.inputs.items():
            for triple in zip(tensors, unchanged.inputs.get(name, ()), changed.inputs.get(name, ())):
                self._compare(*triple)
        for op, before, after in zip(run.ops, counterparts(run, unchanged), counterparts(run, changed)):
            if before and after and len(op.outputs) == len(before.outputs) == len(after.outputs):
                for triple in zip(op.outputs, before.outputs, after.outputs):
                    self._compare(*triple)
                is_whole = isinstance(before.result, int | float)  # a long list is recorded in short
                if op.escapes and (before.result != after.result if is_whole else self.may_change(op)):
                    self.escapes.add(op.id)
            else:
                self.has_other_path = True
                self.uncertain.update(op.outputs)
                if op.escapes:
                    self.escapes.add(op.id)
        del self._run, self._unchanged, self._changed

    def may_change(self, op: Op) -> bool:
        return any(tensor in self.cells or tensor in self.uncertain for tensor in op.inputs)

    def _compare(self, tensor: int, unchanged: int, changed: int) -> None:
        before, after = self._unchanged.tensors[unchanged].values, self._changed.tensors[changed].values
        if not (before and after and before.shape == after.shape == self._run.tensors[tensor].shape):
            self.uncertain.add(tensor)
        elif before.data != after.data:
            cells = difference(before.array(), after.array(), self._tolerance).beyond_rounding
            if cells.any():
                self.cells[tensor] = cells
