"""The overview's section on training, and the backward pass as every other part of a report gets it."""

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import cached_property

from msgspec import Struct

from shapetrace.analysis.cells.numerals import numeral
from shapetrace.analysis.diff.weights import without_indices
from shapetrace.analysis.page.variants import paths_in_brief
from shapetrace.analysis.phrases import Code
from shapetrace.analysis.training.flow import GradientFlow
from shapetrace.analysis.training.parameters import by_path, fate_of, gradients_by_block, norm_of
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Run
from shapetrace.report.diagrams.backward import BackwardDrawing, BackwardFigure, backward_drawings
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.diagrams.figure.parts import FigureDiagram
from shapetrace.report.diagrams.figure.view import FigureView
from shapetrace.report.plots.lines import Curve, Panel, line_chart
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.gradient_steps import GradientBook
from shapetrace.report.views.gradient_words import GradientWords, norm_text
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.page import VariantView
from shapetrace.report.views.training_findings import TrainingFindings
from shapetrace.report.views.training_updates import UpdatesView, updates_view
from shapetrace.report.wording import Text, Wording

_FEW_ROWS = 16  # so many parameters are listed one by one
_FATES = ("not_finite", "zero", "unreached", "this_step", "these_weights", "frozen", "unknown", "trained")


class ParameterRow(Struct):
    """One parameter, or the same one of several layers if their fate is the same."""

    name: str
    count: int
    fate: str
    status: Text
    norm: str  # a range, if they differ
    address: str | None  # of the step that explains its fate, or else first reads it


def loss_line(backward: Backward, say: Wording) -> Text:
    """Which loss it was, or why there are no gradients."""
    if backward.missing:
        error = Code(shortened(" ".join(backward.error.split()), 300))
        return say.text(f"no_backward.{backward.missing}", error=error)
    key = "named_function" if backward.function else backward.loss
    sentences = [say.text(f"loss.{key}", name=Code(backward.function))]
    if backward.value is not None:
        sentences.append(say.text("loss.value", value=numeral(backward.value)))
    if backward.passes > 1:
        sentences.append(say.text("loss.passes", count=backward.passes))
    if backward.scale:
        sentences.append(say.text("loss.scaled", scale=f"{backward.scale:g}"))
    return say.joined(sentences + [say.text("loss.partial")] * backward.is_partial, "diff.space")


def counts_text(run: Run, say: Wording) -> Text:
    """How many parameters have each fate."""
    counts = Counter(map(fate_of, by_path(run).values()))
    parts = [say.text(f"gradient_count.{fate}", count=counts[fate]) for fate in _FATES[::-1] if counts[fate]]
    return say.joined(parts, "list.comma")


def depth_plot(panels: dict[str, dict[str, list[float | None]]], names: list[str], say: Wording) -> str:
    """The norms by block, in panels by title and curves by label. Empty if there is no depth to show."""
    drawn = [
        Panel(
            [Curve(label, norms, pen=1 + n) for n, (label, norms) in enumerate(curves.items())], title, True
        )
        for title, curves in panels.items()
        if any(norm is not None for norms in curves.values() for norm in norms)
    ]
    return line_chart(drawn, say("training.depth"), names) if drawn and len(names) > 1 else ""


class TrainingViews:
    """All that a report shows of the backward pass. A report of a run that has none never makes one."""

    def __init__(
        self, analysed: AnalysedRun, backward: Backward, figure: Callable[[], FigureView | None]
    ) -> None:
        self._analysed, self._run, self._say, self._figure = analysed, analysed.run, analysed.say, figure
        self._words = GradientWords(GradientFlow(analysed.flow, backward), analysed.say)
        self.has_gradients = backward.missing is None
        self.loss = loss_line(backward, analysed.say)
        self.findings = TrainingFindings(analysed, self._words)
        self._parameters = self.findings.parameters
        self._drawings: dict[str, list[BackwardDrawing]] = {}

    def book(self) -> GradientBook | None:
        return GradientBook(self._words) if self.has_gradients else None

    @cached_property
    def tally(self) -> Text:
        run, say = self._run, self._say
        if not by_path(run):
            return Text()
        text = say.text("training.tally", count=len(run.parameters), counts=counts_text(run, say))
        norm = norm_of(by_path(run).values())
        total = say.text("training.total", norm=norm_text(norm)) if norm and norm == norm else Text()
        return self._words.sentences(text, total)

    @cached_property
    def caveat(self) -> Text:
        """That a status of `trained` is weaker than it may be."""
        is_weak = self.has_gradients and self._parameters and not self._words.flow.backward.is_zero_tested
        return self._say.text("training.untested") if is_weak else Text()

    @cached_property
    def plot(self) -> str:
        blocks = gradients_by_block(self._run, self._parameters)
        curves = {
            self._say("training.of_weights"): [block.of_weights for block in blocks],
            self._say("training.of_result"): [block.of_result for block in blocks],
        }
        known = {label: norms for label, norms in curves.items() if any(norm is not None for norm in norms)}
        return depth_plot({self._say("training.size"): known}, [block.path for block in blocks], self._say)

    def _row(self, paths: list[str]) -> ParameterRow:
        parameters = [self._parameters[path] for path in paths]
        norms = sorted(norm for each in parameters if (norm := norm_of([each])) is not None)
        span = " – ".join(dict.fromkeys(map(norm_text, norms[:1] + norms[-1:]))) or norm_text(None)
        fate, name = fate_of(parameters[0]), ", ".join(paths_in_brief(paths))
        status = self._say.text(f"gradient_status.{fate}")
        return ParameterRow(name, len(paths), fate, status, span, self.findings.address_for(parameters[0]))

    @cached_property
    def rows(self) -> list[ParameterRow]:
        """Those that are not trained come first."""
        alike = defaultdict(list)
        for path, parameter in self._parameters.items():
            stem = without_indices(path) if len(self._parameters) > _FEW_ROWS else path
            alike[stem, fate_of(parameter)].append(path)
        return sorted(map(self._row, alike.values()), key=lambda row: _FATES.index(row.fate))

    @cached_property
    def single_rows(self) -> list[ParameterRow]:
        """One for each parameter, if `rows` are not that already."""
        return (
            [self._row([path]) for path in self._parameters] if len(self.rows) < len(self._parameters) else []
        )

    @cached_property
    def updates(self) -> UpdatesView:
        return updates_view(self._run, self._say)

    def drawings_of(self, variant: str) -> list[BackwardDrawing]:
        if variant not in self._drawings and self.has_gradients:
            found = next(each for each in self._analysed.outline.variants if each.id == variant)
            self._drawings[variant] = backward_drawings(self._analysed, self._words, found)
        return self._drawings.get(variant, [])

    def calls_text(self, drawing: BackwardDrawing, paths: list[str]) -> Text:
        """Which of a page's calls a drawing is of. `paths` are their modules'."""
        numbers = paths_in_brief([str(place + 1) for place in drawing.calls])[0].strip("{}")
        names = paths_in_brief([paths[place] for place in drawing.calls if paths[place]])
        text = self._say.text("training.of_calls", numbers=numbers, count=len(drawing.calls))
        return self._say.text("diff.aside", text=text, aside=self._say.some(names, 3)) if names else text

    @cached_property
    def _backward_figure(self) -> BackwardFigure | None:
        view = self._figure() if self.has_gradients else None
        return BackwardFigure(view, self._words) if view else None

    @cached_property
    def figure(self) -> Diagram | None:
        """For files and notes."""
        return self._backward_figure.diagram() if self._backward_figure else None

    @property
    def figure_views(self) -> list[FigureDiagram]:
        """For the HTML report, one for each of the forward figure's."""
        return self._backward_figure.views() if self._backward_figure else []

    def diagrams(self, variants: list[VariantView]) -> list[Diagram]:
        drawings = (drawing for view in variants if view.is_whole for drawing in self.drawings_of(view.id))
        return [*filter(None, [self.figure]), *(drawing.diagram for drawing in drawings)]

    def summary(self) -> list[Text]:
        """For the terminal: the loss and the tally, and the gravest finding."""
        return [
            self._words.sentences(self.loss, self.tally),
            *(finding.text for finding in self.findings.all[:1]),
        ]
