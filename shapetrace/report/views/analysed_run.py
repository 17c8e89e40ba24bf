"""One run with everything that has been worked out about it, shared by all the views of a report."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from shapetrace.analysis import annotations
from shapetrace.analysis.annotations import LocalisedText
from shapetrace.analysis.calls import ops_in
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.costs import Cost, cost_of
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.meaning.contents import MOVE, Contents
from shapetrace.analysis.meaning.descriptions import Describer
from shapetrace.analysis.outline import Outline, Variant
from shapetrace.analysis.phrases import Phrase
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Call, Run
from shapetrace.report.views.analysed_page import AnalysedPage, lines_matching
from shapetrace.report.views.translations import Translations
from shapetrace.report.wording import Wording

if TYPE_CHECKING:
    from shapetrace.analysis.axis_labels import AxisLabels
    from shapetrace.analysis.cells.worked import WorkedElements
    from shapetrace.analysis.mixing.structure import Structure


class AnalysedRun:
    """A run with its dataflow, pages, annotations and language. A report makes one for all its views."""

    @collector_paused()
    def __init__(
        self, run: Run, lang: str = "en", focus: str | None = None, structure: "Structure | None" = None
    ) -> None:
        """`structure` is the run's, if it has been worked out already."""
        self.run, self.focus, self._structure = run, focus, structure
        self.say = Wording(lang)
        self.flow = structure.flow if structure else Dataflow(run)
        self.tree = self.flow.tree
        self.formulas = structure.formulas if structure else SharedFormulas(run)
        self.describer, self.glossary = Describer(self.tree, self.formulas), self.formulas.glossary
        self.annotations = annotations.of_run(run)
        self.translations = Translations(self.annotations.comments, lang)
        self.outline = Outline(self.tree, focus, kept=self.annotations.pages)
        self._costs: dict[tuple[range, ...], Cost] = {}
        self._pages: dict[Variant, AnalysedPage] = {}

    def close(self) -> None:
        if "ideas" in vars(self):
            self.ideas.close()
        vars(self).clear()

    def of(self, variant: Variant) -> AnalysedPage:
        if variant not in self._pages:
            self._pages[variant] = AnalysedPage(self, variant)
        return self._pages[variant]

    def titles_below(self, call: Call) -> list[Phrase]:
        """Those of the groups that compute on the page of a call, if it has one."""
        variant = self.outline.variant_below(call)
        page = variant and self.of(variant)
        return [group.title for group in page.groups if page.words.effort(group.main) > MOVE] if page else []

    @cached_property
    @collector_paused()
    def ideas(self) -> Ideas:
        return Ideas(self.run, self.formulas)

    @cached_property
    def contents(self) -> Contents:
        return Contents(self.tree, self.ideas)

    @cached_property
    def elements(self) -> "WorkedElements":
        """For the panels and the notes. A comparison has neither, and is spared the imports."""
        from shapetrace.analysis.cells.worked import WorkedElements

        return WorkedElements(self.formulas)

    @cached_property
    def structure(self) -> "Structure":
        from shapetrace.analysis.mixing.structure import Structure

        return self._structure or Structure(self.flow, self.formulas)

    @cached_property
    def labels(self) -> "AxisLabels | None":
        """The dates and column names of axes, if the inputs were cut from a series."""
        if self.run.series is None:
            return None
        from shapetrace.analysis.axis_labels import AxisLabels

        return AxisLabels(self.run.series, self.structure.origins)

    def cost_of(self, *calls: Call) -> Cost:
        """The overview and the first page mostly ask for the same, which is the whole run."""
        key = tuple([ops_in(call) for call in calls])
        if key not in self._costs:
            self._costs[key] = cost_of(self.run, [op for call in calls for op in self.tree.ops_of(call)])
        return self._costs[key]

    def words(self, words: LocalisedText | None) -> str:
        return annotations.in_language(words, self.say.lang)

    def unmatched_annotations(self) -> list[str]:
        """The entries that name nothing in this run."""
        run, notes = self.run, self.annotations
        names = {*run.sizes, *(variable.name for variable in run.variables)}
        missing = [f"axes: {name}" for name in notes.axes if name not in names]
        calls_by_name = defaultdict(list)
        for call in run.calls:
            calls_by_name[call.name].append(call)
        for name, page in notes.pages.items():
            if not (calls := calls_by_name.get(name)):
                missing.append(f"pages: {name}")
                continue
            variables = {
                "return",
                *(v for call in calls for v in (*call.arguments, *(b[1] for b in call.bindings))),
            }
            missing += [
                f"{name}: tensors: {key}"
                for key in page.tensors
                if key.partition("[")[0].partition(".")[0] not in variables
            ]
            for kind, entries in (("groups", page.groups), ("paper", page.paper)):
                missing += [
                    f"{name}: {kind}: at: {e.at}" for e in entries if not lines_matching(run, calls[0], e.at)
                ]
        return missing
