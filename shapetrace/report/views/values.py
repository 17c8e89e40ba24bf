"""The before-and-after panels of a report, as the data that `templates/values/` draws."""

from collections.abc import Sequence
from math import isfinite
from typing import Any

import numpy as np

from shapetrace.analysis.cells.following import Following
from shapetrace.analysis.cells.numerals import NOISE, numeral
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.cells.worked import Worked, WorkedElements
from shapetrace.analysis.page.steps import STORED
from shapetrace.analysis.phrases import abbreviated
from shapetrace.records.schema import Op, Run, Tensor
from shapetrace.report.views.value_grids import (
    Grid,
    Rounded,
    cropped,
    grid_of,
    is_sum_of_two,
    plane,
    rounded,
    stats_text,
)
from shapetrace.report.wording import Wording

BUDGET = 2_000_000  # bytes of JSON, by estimate
MAX_GRIDS = 6  # on either side of a panel
MAX_ROUTE = 12  # tensors that a cell is followed through, in a step of several ops
# Early panels matter most, so their tensors are shown whole; later ones are cropped to leave room for more.
GENEROUS_CELLS, THRIFTY_CELLS = 4096, 384

_BYTES_PER_CELL, _BYTES_PER_ENTRY = 6.5, 110
_KEEP_THE_CURVE = ("permute", "reshape", "unfold", "index", "split", "repeat", "assign", "stack")
_LARGEST_EXACT_IN_JAVASCRIPT = 2**53

Labelled = Sequence[tuple[str, int]]


class ValueBook:
    """Collects panels, most important first, until the budget is spent."""

    def __init__(
        self, run: Run, say: Wording, budget: int = BUDGET, elements: WorkedElements | None = None
    ) -> None:
        self._run = run
        self._say = say
        self._budget = budget
        self._spent = 0.0
        self._panels: list[dict[str, Any]] = []
        self._numbers: dict[object, int] = {}
        self._tensors: dict[str, dict[str, Any]] = {}
        self._elements = elements or WorkedElements(SharedFormulas(run))
        self._formulas = self._elements.formulas
        self._following = Following(self._formulas)
        self._rounded: dict[object, tuple[Rounded, dict[str, Any]]] = {}
        self._grids: dict[int, Grid | None] = {}

    def panel(self, before: Labelled, after: Labelled, op: Op | None = None) -> int | None:
        """Register a panel of (label, tensor id) pairs. None if it has no values, or no room is left.

        `op` is the step's only op, or the one that makes its result after some preparation such as padding.
        """
        key = (tuple(before), tuple(after), op and op.id)
        if key in self._numbers or self._spent >= self._budget:
            return self._numbers.get(key)
        inputs, outputs = self._with_values(before), self._with_values(after)
        if not inputs and not outputs:
            return None
        panel: dict[str, Any] = {"before": inputs[:MAX_GRIDS], "after": outputs[:MAX_GRIDS]}
        if left_out := len(inputs[MAX_GRIDS:] + outputs[MAX_GRIDS:]):
            panel["more"] = left_out
        if op and (weights := self._weights(op, {id for _, id in inputs})):
            panel["weights"] = weights
        starts = {id for _, id in panel["before"] + panel.get("weights", [])}
        for id in sorted(starts | {id for _, id in panel["after"]}):
            self._add_tensor(self._run.tensors[id])

        if starts:
            ends = starts | {id for _, id in before}
            if op and any(id in op.inputs for _, id in before):
                ends.update(op.inputs)
            panel["follow"] = [id for _, id in panel["after"] if self._add_route(id, ends)]
            panel["ends"] = sorted(ends)
        if op and not is_sum_of_two(self._formulas.of(op).formula):
            panel["along"] = self._axes_worked_along(op)
        if op and (worked := self.worked(op)):
            panel["worked"] = [op.outputs[0], worked.index]
        self._spent += _BYTES_PER_ENTRY + 4 * len(panel.get("ends", ()))
        self._numbers[key] = len(self._panels)
        self._panels.append(panel)
        return self._numbers[key]

    def worked(self, op: Op) -> Worked | None:
        """The worked element that `op`'s panel marks."""
        return self._elements.telling(op)

    def grid(self, tensor_id: int) -> Grid | None:
        if tensor_id not in self._grids:
            self._grids[tensor_id] = grid_of(self._formulas, self._run.tensors[tensor_id])
        return self._grids[tensor_id]

    def data(self) -> dict[str, Any]:
        return {
            "words": dict(self._say.table("values")),
            "panels": self._panels,
            "tensors": self._tensors,
            **self._following.data(),
        }

    def _with_values(self, pairs: Labelled) -> list[tuple[str, int]]:
        return [pair for pair in dict.fromkeys(pairs) if self._run.tensors[pair[1]].values is not None]

    def _weights(self, op: Op, shown: set[int]) -> list[tuple[str, int]]:
        tensors = (self._run.tensors[id] for id in dict.fromkeys(op.reads) if id not in shown)
        return [
            (tensor.label.rpartition(".")[2], tensor.id)
            for tensor in tensors
            if tensor.kind in STORED and tensor.label and tensor.values is not None
        ][:MAX_GRIDS]

    def _axes_worked_along(self, op: Op) -> list[str]:
        """A plot is drawn unasked only along these, or where sequences are added to one another."""
        if op.action is None or op.action.family in _KEEP_THE_CURVE:
            return []
        inputs = [self._axis_names(self._run.tensors[id]) for id in op.inputs]
        names = (names[axis] for names, axes in zip(inputs, op.action.along) if names for axis in axes)
        return list(dict.fromkeys(filter(None, names)))

    def _axis_names(self, tensor: Tensor) -> list[str | None]:
        return [abbreviated(self._run, name) for name in tensor.axes]

    def _add_tensor(self, tensor: Tensor) -> None:
        if str(tensor.id) in self._tensors or tensor.values is None:
            return
        axes = plane(tensor.shape)
        limit = GENEROUS_CELLS if self._spent < self._budget / 3 else THRIFTY_CELLS
        array = cropped(tensor.values.array(), limit, axes)
        # A reshape or a copy holds the same numbers. Only tiny ones are rounded by where they came from.
        same = tensor.values.data, array.dtype, None if array.shape == tensor.values.shape else tensor.id
        if same not in self._rounded or self._rounded[same][0].peak < NOISE:
            shown = rounded(self._formulas, tensor, array)
            self._rounded[same] = shown, _encoded(shown)
        shown, cells = self._rounded[same]
        entry: dict[str, Any] = {
            "shape": tensor.shape,
            "axes": self._axis_names(tensor),
            "plane": axes,
            "kind": array.dtype.kind,
            **cells,
        }
        if array.shape != tensor.shape:
            entry["held"] = array.shape
            entry["sample"] = not tensor.is_whole
        if stats := tensor.values.stats:
            entry |= {"stats": stats_text(stats), "nan": stats.has_nan, "inf": stats.has_inf}
        if shown.noise:
            entry["noise"] = numeral(shown.peak)
        self._tensors[str(tensor.id)] = entry
        self._spent += _BYTES_PER_ENTRY + _BYTES_PER_CELL * shown.cells.size

    def _add_route(self, start: int, ends: set[int]) -> bool:
        """Store the way from tensor `start` back to `ends`, if an op accounts for every tensor on it."""
        route: dict[int, tuple[Op, int]] = {}
        waiting, earliest, arrives = [start], min(ends), False
        while waiting:
            tensor = self._run.tensors[waiting.pop()]
            if tensor.id in ends:
                arrives = True
            elif tensor.id not in route and tensor.id > earliest and not self._has_no_sources(tensor):
                # The browser goes through the cells on the way one by one, so there must be few.
                if len(route) == MAX_ROUTE or not (tensor.id == start or tensor.is_whole):
                    return False
                op = None if tensor.op is None else self._run.ops[tensor.op]
                if op is None or tensor.id not in op.outputs:
                    return False
                route[tensor.id] = op, op.outputs.index(tensor.id)
                if (operands := self._following.operands_read(*route[tensor.id])) is None:
                    return False
                waiting += operands
        before = self._following.size
        for op, output in route.values() if arrives else ():
            self._following.add(op, output)
        self._spent += self._following.size - before
        return arrives

    def _has_no_sources(self, tensor: Tensor) -> bool:
        if tensor.op is None:
            return tensor.kind in STORED or tensor.kind == "input"
        op = self._run.ops[tensor.op]
        return not op.reads and not op.opaque


def _encoded(shown: Rounded) -> dict[str, Any]:
    """Cells as JSON. Where all have the same last decimal they are whole numbers, to be divided by `per`."""
    if shown.finite and shown.per:
        return {"cells": np.rint(shown.cells * shown.per).astype(int).ravel().tolist(), "per": shown.per}
    cells = shown.cells.ravel().tolist()
    if not shown.finite:
        cells = [cell if isfinite(cell) else numeral(cell) for cell in cells]
    elif shown.cells.dtype.kind in "iu" and shown.peak >= _LARGEST_EXACT_IN_JAVASCRIPT:
        cells = [numeral(cell) for cell in cells]
    return {"cells": cells}
