"""The gradients of each step: as panels for the HTML report, and as grids for the notes."""

from collections import Counter
from math import floor, log10
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from shapetrace.analysis.axis_labels import AxisLabels
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.training.parameters import norm_of
from shapetrace.records.gradients import TensorGradient
from shapetrace.records.schema import Call, Op, Run
from shapetrace.records.values import Values
from shapetrace.report.views.gradient_words import GradientWords, norm_text
from shapetrace.report.views.operands import Labelled
from shapetrace.report.views.stepper import pieces_of
from shapetrace.report.views.tensor_table import BYTES_PER_ENTRY, PanelTensors, axis_names
from shapetrace.report.views.value_grids import DECIMALS, Grid, Precision, finite_peak, first_slice
from shapetrace.report.views.values import BUDGET, MAX_GRIDS
from shapetrace.report.wording import Text


class StepGradients(Struct):
    """What one step has of the backward pass. Its tensors are labelled as in the close reading."""

    events: list[Text]
    excuse: Text  # why it has no gradient, unless an event says so
    before: Labelled = []  # the operands to which it sends one
    weights: Labelled = []
    after: Labelled = []


def _precision(array: np.ndarray) -> Precision:
    """At least three digits of the largest cell."""
    peak = finite_peak(array)
    return Precision(peak, min(max(DECIMALS, DECIMALS - 1 - floor(log10(peak or 1))), 300), False)


def _without_noise(gradient: TensorGradient, values: Values) -> Values:
    """What rounding leaves of a zero gradient would read as a small one."""
    return Values(bytes(len(values.data)), values.dtype, values.shape) if gradient.zero else values


class GradientBook:
    """Collects panels until the budget is spent. In them the gradient of tensor `id` goes by `~id`."""

    def __init__(self, words: GradientWords, glossary: Glossary, labels: AxisLabels | None) -> None:
        self._words, self._flow, self._run, self._say = words, words.flow, words.run, words.say
        self._labels, self._table = labels, PanelTensors(glossary, BUDGET, labels)
        self._panels: list[dict[str, Any]] = []
        self._notes: dict[Text, int] = {}

    def of_step(self, item: Op | Call, before: Labelled, after: Labelled, has_page: bool) -> StepGradients:
        """A call that `has_page` of its own shows its weights there."""
        flow, events = self._flow, self._words.events_in(item)
        before = [(name, id) for name, id in before if flow.through(item, id) != "blocked"]
        weights = flow.weights_in(item) if flow.passes(item) and not has_page else []
        if any(id in flow.gradients for id in (*weights, *(id for _, id in (*before, *after)))):
            return StepGradients(events, Text(), before, self._weight_labels(weights), after)
        return StepGradients(events, self._excuse(item, after[0][1]) if after else Text())

    def _excuse(self, item: Op | Call, result: int) -> Text:
        key, stop = self._flow.why_none(result)
        if key == "bypassed":
            return self._words.why_none(result)
        if any(key == "whole" or (stop and stop.op == event.op) for event in self._flow.events_in(item)):
            return Text()
        is_frozen = key == "constant" and self._flow.weights_in(item)
        why = self._say.text("no_gradient.frozen_step") if is_frozen else self._words.why_none(result)
        return self._say.text("training.none", why=why)

    def _weight_labels(self, weights: list[int]) -> Labelled:
        """The last part of the path, or two where that does not tell them apart."""
        paths = [(self._run.tensors[id].label or "").split(".") for id in weights]
        counts = Counter(path[-1] for path in paths)
        return [(".".join(path[-1 - (counts[path[-1]] > 1) :]), id) for path, id in zip(paths, weights)]

    @staticmethod
    def label(name: str) -> str:
        return f"∂L/∂{name or '·'}"

    def remark(self, tensor: int) -> Text:
        """The size of a tensor's gradient, or why it has none."""
        say, gradient = self._say, self._flow.gradients.get(tensor)
        if gradient is None:
            return self._words.why_none(tensor)
        if gradient.zero:
            return say.text(f"gradient_status.{gradient.zero}")
        summed = [say.text("training.summed")] * (tensor in self._flow.summed)
        return say.joined(
            [say.text("training.norm", norm=norm_text(norm_of([gradient]))), *summed], "list.dot"
        )

    def grid(self, tensor: int, scope: Run) -> Grid | None:
        gradient = self._flow.gradients.get(tensor)
        if gradient is None or gradient.values is None or gradient.zero:
            return None
        record = replace(self._run.tensors[tensor], values=gradient.values)
        return first_slice(record, scope, _precision, self._labels)

    def moment(self, step: StepGradients, values: dict[str, Any], scope: Run) -> dict[str, Any]:
        """The step's `notes` and `panel`. That opens at the same slice as the panel of its `values`."""
        notes, found = [*step.events, *filter(None, [step.excuse])], dict[str, Any]()
        if self._table.is_full and (step.after or step.before):
            notes.append(self._say.text("ui.omitted"))
        elif step.after or step.before:
            found["panel"] = len(self._panels)
            self._panels.append(self._panel(step, values, scope))
        numbers = [self._notes.setdefault(note, len(self._notes)) for note in notes]
        return found | ({"notes": numbers} if numbers else {})

    def _panel(self, step: StepGradients, values: dict[str, Any], scope: Run) -> dict[str, Any]:
        sides = {"before": step.before, "weights": step.weights, "after": step.after}
        panel: dict[str, Any] = {"backward": True, "along": []}
        for side, pairs in sides.items():
            panel[side] = [(self.label(label), self._add(id)) for label, id in pairs[:MAX_GRIDS]]
        if left_out := len(step.weights[MAX_GRIDS:]):
            panel["more"] = left_out
        if scope is not self._run:
            panel["names"] = {str(key): axis_names(scope, ~key) for side in sides for _, key in panel[side]}
        panel |= {key: [~values[key][0], values[key][1]] for key in ("picked", "worked") if key in values}
        self._table.spent += BYTES_PER_ENTRY
        return panel

    def _add(self, id: int) -> int:
        tensor, gradient = self._run.tensors[id], self._flow.gradients.get(id)
        if ~id in self._table.entries:
            return ~id
        if gradient and gradient.values:
            self._table.add(~id, tensor, _without_noise(gradient, gradient.values), _precision)
            self._table.entries[~id]["remark"] = str(self.remark(id))
        else:  # it keeps its place, so that a held cell stays with its result
            absent = str(self.remark(id))
            self._table.entries[~id] = {"shape": [], "axes": [], "plane": [], "kind": "", "absent": absent}
        return ~id

    def data(self) -> dict[str, Any]:
        notes = [pieces_of(note) for note in self._notes]
        return {"panels": self._panels, "notes": notes, **self._table.data()}
