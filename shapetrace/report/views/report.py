"""The whole report as one view model, with its diagrams laid out at most once."""

from functools import cached_property
from typing import TYPE_CHECKING

from shapetrace.analysis.mixing.structure import Structure
from shapetrace.records.schema import Run
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.figure.view import FigureView
from shapetrace.report.diagrams.svg import svg_by_name
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.call_tree import CallTreeRow, call_tree
from shapetrace.report.views.equations import EquationViews
from shapetrace.report.views.failure import FailureView, failure_view
from shapetrace.report.views.mixing import MixingViews
from shapetrace.report.views.overview import OverviewView, overview_view
from shapetrace.report.views.page import PageView, VariantView, page_view
from shapetrace.report.views.plots import PlotViews

if TYPE_CHECKING:
    from shapetrace.report.views.training import TrainingViews


class Report:
    """A run's views in one language, each made when first asked for. Every output format starts here."""

    def __init__(
        self, run: Run, lang: str = "en", focus: str | None = None, structure: Structure | None = None
    ) -> None:
        self.run = run
        self.analysed = AnalysedRun(run, lang, focus, structure)
        self.say = self.analysed.say
        self.svg = svg_by_name()

    def close(self) -> None:
        """Frees all that was worked out, which takes the cycle collector several times as long."""
        self.analysed.close()
        vars(self).clear()

    @cached_property
    def overview(self) -> OverviewView:
        of_training = self.training.findings.all if self.training else []
        return overview_view(self.analysed, self.tree, self.mixing.findings + of_training)

    @cached_property
    def figure(self) -> FigureView | None:
        """None if there is nothing to draw, as when the model raised at once."""
        view = FigureView(self.analysed, self.mixing.figure_notes) if self.analysed.outline.roots else None
        return view if view and view.figure.boxes else None

    @cached_property
    def figure_diagram(self) -> Diagram | None:
        return self.figure.diagram() if self.figure else None

    @cached_property
    def tree(self) -> list[CallTreeRow]:
        return call_tree(self.analysed)

    @cached_property
    def equations(self) -> EquationViews:
        return EquationViews(self.analysed)

    @cached_property
    def mixing(self) -> MixingViews:
        return MixingViews(self.analysed)

    @cached_property
    def training(self) -> "TrainingViews | None":
        """None for a run without a backward pass, which is spared the imports."""
        if self.run.backward is None:
            return None
        from shapetrace.report.views.training import TrainingViews

        return TrainingViews(self.analysed, self.run.backward, lambda: self.figure)

    @cached_property
    def plots(self) -> PlotViews:
        return PlotViews(self.analysed)

    @cached_property
    def failure(self) -> FailureView | None:
        return failure_view(self.analysed)

    @cached_property
    def pages(self) -> list[PageView]:
        return [page_view(self.analysed, page) for page in self.analysed.outline.pages]

    @property
    def variants(self) -> list[VariantView]:
        """One for each of `outline.variants`: every page, followed by its other variants."""
        return [variant for page in self.pages for variant in (page, *page.others)]

    def name_of(self, variant: str) -> str:
        """What a link calls a variant, whose id is only an address."""
        return self.analysed.outline.first_calls[variant].name

    @property
    def diagrams(self) -> list[Diagram]:
        overview = filter(None, [self.figure_diagram, self.overview.index])
        backward = self.training.diagrams(self.variants) if self.training else []
        return [*overview, *(diagram for view in self.variants for diagram in view.diagrams), *backward]
