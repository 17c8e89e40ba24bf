"""The before-and-after panels of a report, as the data that `templates/scripts/values/` draws."""

from functools import partial
from typing import Any

from shapetrace.analysis.axis_labels import AxisLabels
from shapetrace.analysis.cells.following import Following
from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.cells.worked import TOLERANCE, Worked, WorkedElements
from shapetrace.analysis.mixing.structure import Structure
from shapetrace.analysis.mixing.ways import has_ways, ways_through
from shapetrace.analysis.page.steps import STORED
from shapetrace.records.schema import Op, Run, Tensor
from shapetrace.report.views.marks import normalised_axis, picked_part
from shapetrace.report.views.operands import Labelled
from shapetrace.report.views.tensor_table import BYTES_PER_ENTRY, PanelTensors, axis_names
from shapetrace.report.views.value_grids import Grid, Precisions, first_slice, is_sum_of_two
from shapetrace.report.views.workings import recipe_of

BUDGET = 2_000_000  # bytes of JSON, by estimate
MAX_GRIDS = 6  # on either side of a panel
MAX_ROUTE = 12  # tensors that a cell is followed through, in a step of several ops

_KEEP_THE_CURVE = ("permute", "reshape", "unfold", "index", "split", "repeat", "assign", "stack")


class ValueBook:
    """Collects panels, most important first, until the budget is spent."""

    def __init__(
        self,
        run: Run,
        budget: int = BUDGET,
        elements: WorkedElements | None = None,
        structure: Structure | None = None,
        labels: AxisLabels | None = None,
    ) -> None:
        """With `structure`, a cell can be followed across calls."""
        self._structure = structure if structure and has_ways(structure) else None
        self.results: set[int] = set()  # of the ops that have a panel
        self._inputs: list[tuple[str, int]] = []
        self._run, self._labels = run, labels
        self.panels: list[dict[str, Any]] = []
        self._numbers: dict[object, int] = {}
        self._elements = elements or WorkedElements(SharedFormulas(run))
        self._formulas = self._elements.formulas
        self._table = PanelTensors(self._formulas.glossary, budget, labels)
        self._following, self._precisions = Following(self._formulas), Precisions(self._formulas)
        self._recipes: list[Any] = []
        self._recipe_numbers: dict[SharedFormula, int] = {}

    def panel(
        self, before: Labelled, after: Labelled, op: Op | None = None, scope: Run | None = None
    ) -> int | None:
        """Register a panel of (label, tensor id) pairs. None if it has no values, or no room is left.

        `op` is the step's only op, or the one that makes its result after some preparation such as padding.
        `scope` is the run as the page sees it, which has the page's own names for sizes.
        """
        key = (tuple(before), tuple(after), op and op.id, getattr(scope, "names", None))
        if key in self._numbers or self._table.is_full:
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
            if self._structure and (deep := [id for _, id in panel["after"] if id not in panel["follow"]]):
                panel["across"] = deep
        if op is None:
            panel["inside"] = True  # its results were made by steps of their own
        scope = scope or self._run
        shown = (id for side in ("before", "weights", "after") for _, id in panel.get(side, ()))
        if scope is not self._run:
            panel["names"] = {str(id): axis_names(scope, id) for id in shown}
        if op:
            self.results.update(op.outputs)
            panel |= self._about(op, scope)
        self._table.spent += BYTES_PER_ENTRY + 4 * len(panel.get("ends", ()))
        self._numbers[key] = len(self.panels)
        self.panels.append(panel)
        return self._numbers[key]

    def add_inputs(self, inputs: Labelled) -> Labelled:
        """Name the model's inputs, to which any held cell is followed. Returns those that can be shown."""
        self._inputs = self._with_values(inputs) if self._structure else []
        for _, id in self._inputs:
            self._add_tensor(self._run.tensors[id])
        return self._inputs

    @property
    def shown(self) -> list[int]:
        """The tensors whose values it holds."""
        return list(self._table.entries)

    def worked(self, op: Op) -> Worked | None:
        """The worked element that `op`'s panel marks."""
        return self._elements.telling(op)

    def grid(self, tensor_id: int, scope: Run | None = None) -> Grid | None:
        tensor = self._run.tensors[tensor_id]
        return first_slice(tensor, scope or self._run, partial(self._precisions.of, tensor), self._labels)

    def data(self) -> dict[str, Any]:
        ways = ways_through(self._structure, self._following) if self._structure and self.shown else None
        return {
            "ways": ways,
            "inputs": self._inputs,
            "panels": self.panels,
            "labels": self._labels and {"columns": self._labels.columns, "dates": self._labels.dates},
            **self._table.data(),
            "recipes": self._recipes,
            **self._following.data(),
        }

    def _about(self, op: Op, scope: Run) -> dict[str, Any]:
        """What a panel knows from its op's formula: what to plot, what to mark, and how to work cells out."""
        shared, about = self._formulas.of(op), dict[str, Any]()
        if not is_sum_of_two(shared.formula):
            about["along"] = _axes_worked_along(op, scope)
        if shared.formula is None:
            return about
        if picked := picked_part(op, shared.formula):
            about["picked"] = picked
        if (axis := normalised_axis(shared.formula)) is not None:
            about["summed"] = axis
        if worked := self.worked(op):
            about["worked"] = [op.outputs[0], worked.index]
            if shared not in self._recipe_numbers:
                self._recipe_numbers[shared] = len(self._recipes)
                self._recipes.append(recipe_of(shared.formula))
                self._table.spent += len(str(self._recipes[-1]))
            for place in shared.places_read:
                self._add_tensor(self._run.tensors[op.inputs[place]])
            tolerance = TOLERANCE.get(self._run.tensors[op.outputs[0]].dtype, 0)
            about["recipe"] = [self._recipe_numbers[shared], op.inputs, tolerance]
        return about

    def _with_values(self, pairs: Labelled) -> list[tuple[str, int]]:
        return [pair for pair in dict.fromkeys(pairs) if self._run.tensors[pair[1]].values is not None]

    def _weights(self, op: Op, shown: set[int]) -> list[tuple[str, int]]:
        tensors = (self._run.tensors[id] for id in dict.fromkeys(op.reads) if id not in shown)
        return [
            (tensor.label.rpartition(".")[2], tensor.id)
            for tensor in tensors
            if tensor.kind in STORED and tensor.label and tensor.values is not None
        ][:MAX_GRIDS]

    def _add_tensor(self, tensor: Tensor) -> None:
        if tensor.values is not None and tensor.id not in self._table.entries:
            self._table.add(tensor.id, tensor, tensor.values, partial(self._precisions.of, tensor))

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
        self._table.spent += self._following.size - before
        return arrives

    def _has_no_sources(self, tensor: Tensor) -> bool:
        if tensor.op is None:
            return tensor.kind in STORED or tensor.kind == "input"
        op = self._run.ops[tensor.op]
        return not op.reads and not op.opaque


def _axes_worked_along(op: Op, scope: Run) -> list[str]:
    """A plot is drawn unasked only along these, or where sequences are added to one another."""
    if op.action is None or op.action.family in _KEEP_THE_CURVE:
        return []
    inputs = [axis_names(scope, id) for id in op.inputs]
    names = (names[axis] for names, axes in zip(inputs, op.action.along) if names for axis in axes)
    return list(dict.fromkeys(filter(None, names)))
