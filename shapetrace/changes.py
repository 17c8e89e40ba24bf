"""Two runs compared, as users see it from Python."""

from __future__ import annotations

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from shapetrace.analysis.costs import Cost
from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.analysis.diff.differences import (
    BranchChange,
    ChangedValue,
    ModelPort,
    OutputCheck,
    ShapeChange,
    StepChange,
    ValueChanges,
)
from shapetrace.result import Trace

if TYPE_CHECKING:
    from shapetrace.analysis.diff.gradients import GradientChanges
    from shapetrace.report.comparison.view import ComparisonView
    from shapetrace.report.output import Written


class Changes:
    """What differs between two traces. It is true if anything does, be it only a setting or a value.

    `focus` is a module's path, and limits the comparison to what ran inside that module.
    """

    settings: list[ChangedValue]
    """Settings and sizes that differ, with `training` and `device`."""
    branches: list[BranchChange]
    """Conditions that both runs test, with different outcomes."""
    steps: list[StepChange]
    """Steps added, removed or edited. One that recurs in several layers is listed once, with a count."""
    shapes: list[ShapeChange]
    """Each change of a size, rank or dtype, at the first step that shows it."""
    inputs: list[ModelPort]
    outputs: list[ModelPort]
    """All of them, with their shapes and how their values compare."""
    values: ValueChanges
    """How many results and weights were compared, how far, and the first that differs."""
    costs: tuple[Cost, Cost]
    """The weights, biases and multiply-adds that each run used."""
    pairs: list[tuple[int, int]]
    """The ids of the ops that stand for one another, in `before` and in `after`."""
    little_aligned: bool
    """The models have so little in common that the pairs are mostly chance."""
    structure_differs: bool
    """The model differs: in its ops, arguments, wiring, shapes or the layout of its result, or in the output
    that it gives for the same inputs and parameters, or in how it trains. `diff --check` tests it."""
    output_check: OutputCheck | None
    """Whether the outputs agree, how much of them was compared, and why they differ. None if the ops do."""
    hidden: list[str]
    """Settings, steps and results with text that was not compared, since a trace withholds it."""
    values_differ: bool
    """Some recorded values differ by more than rounding."""
    gradients: GradientChanges | None
    """The parameters whose status or gradient differs. None unless both runs had a backward pass."""

    def __init__(self, before: Trace, after: Trace, *, focus: str | None = None) -> None:
        for trace in (before, after):
            if not isinstance(trace, Trace):
                raise TypeError(f"diff compares traces, not {type(trace).__name__}; see shapetrace.load")
        self.before, self.after = before, after
        self._comparison = found = Comparison(before.run, after.run, focus)
        self.settings, self.branches = found.settings, found.branches
        self.steps, self.shapes, self.values = found.steps, found.shapes, found.values
        self.inputs, self.outputs, self.costs = found.inputs, found.outputs, found.costs
        self.pairs, self.little_aligned = found.alignment.pairs, found.little_aligned
        self.structure_differs, self.values_differ = found.fails_check, found.values_differ
        self.output_check, self.hidden = found.output_check, found.hidden
        self.gradients = found.gradients

    def _view(self, lang: str, title: str | None = None) -> ComparisonView:
        from shapetrace.report.comparison.view import ComparisonView

        return ComparisonView(self._comparison, lang, title)

    def summary(self, lang: str = "en") -> str:
        """A few lines of plain text."""
        from shapetrace.report.comparison.terminal import summary

        return summary(self._view(lang))

    def write(
        self,
        folder: str | PathLike[str],
        formats: Iterable[str] = ("html",),
        lang: str = "en",
        *,
        title: str | None = None,
    ) -> Written:
        """Write `index.html` and `diagrams/`, and whatever `formats` adds to those.

        If `folder` holds a run's own report, they go to `comparison/` inside it.
        """
        from shapetrace.report.comparison.output import write_comparison

        return write_comparison(self._view(lang, title), Path(folder), formats)

    def __bool__(self) -> bool:
        return self._comparison.anything_differs

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        counts = {name: len(getattr(self, name)) for name in ("settings", "branches", "steps", "shapes")}
        listed = ", ".join(f"{name}={count}" for name, count in counts.items())
        is_compared = self.values_differ or self.values.results.compared
        values = f"values_differ={self.values_differ}" if is_compared else "values not compared"
        return f"<Changes {listed}, {values}>"

    def _repr_html_(self) -> str:
        from shapetrace.report.comparison.output import to_html
        from shapetrace.report.notebook import framed

        view = self._view("en")
        return framed(view.title, to_html(view))
