"""The overview's section on training, and the backward pass as every other part of a report gets it."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from math import isfinite

from msgspec import Struct

from shapetrace.analysis.cells.numerals import numeral
from shapetrace.analysis.page.variants import paths_in_brief, shared_prefix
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
from shapetrace.report.views.gradient_words import GradientWords, brief_names, norm_text
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.page import VariantView
from shapetrace.report.views.training_findings import TrainingFindings
from shapetrace.report.views.training_updates import UpdatesView, updates_view
from shapetrace.report.wording import Text, Wording

_FEW_ROWS = 16  # so many parameters are listed one by one
_FATES = ("not_finite", "zero", "unreached", "this_step", "these_weights", "frozen", "unknown", "trained")


class ParameterRow(Struct):
    """One parameter, or several with the same fate."""

    name: Text
    count: int
    fate: str
    status: Text
    norm: str  # a range, if they differ
    address: str | None  # of the first step that reads it


def loss_line(backward: Backward, say: Wording) -> Text:
    """Which loss it was, or why there are no gradients."""
    if backward.missing:
        error = Code(shortened(" ".join(backward.error.partition(" Hint: ")[0].split()), 300))
        return say.text(f"no_backward.{backward.missing}", error=error)
    key = "named_function" if backward.function else backward.loss
    sentences = [say.text(f"loss.{key}", name=Code(backward.function))]
    if backward.value is not None:
        sentences.append(say.text("loss.value", value=numeral(backward.value)))
    if backward.passes > 1:
        sentences.append(say.text("loss.passes", count=backward.passes))
    if backward.scale:
        sentences.append(say.text("loss.scaled", scale=f"{backward.scale:g}"))
    return say.sentences(*sentences, *[say.text("loss.partial")] * backward.is_partial)


def tally_line(run: Run, say: Wording) -> Text:
    """How many parameters have each fate. Empty if there are no statuses."""
    counts = Counter(map(fate_of, by_path(run).values()))
    parts = [say.text(f"gradient_count.{fate}", count=counts[fate]) for fate in _FATES[::-1] if counts[fate]]
    if len(counts) == 1 and counts["trained"]:
        return say.text("training.all_trained", count=counts.total())
    return (
        say.text("training.tally", count=counts.total(), counts=say.joined(parts, "list.comma"))
        if parts
        else Text()
    )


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
        self._is_untested = self.has_gradients and bool(self._parameters) and not backward.is_zero_tested
        self._drawings: dict[str, list[BackwardDrawing]] = {}

    def book(self) -> GradientBook | None:
        analysed = self._analysed
        return GradientBook(self._words, analysed.glossary, analysed.labels) if self.has_gradients else None

    @cached_property
    def tally(self) -> Text:
        norm = norm_of(by_path(self._run).values())
        total = self._say.text("training.total", norm=norm_text(norm)) if norm and isfinite(norm) else Text()
        return self._say.sentences(tally_line(self._run, self._say), total)

    @cached_property
    def caveat(self) -> Text:
        """How far the statuses can be trusted, and what the gradients give away."""
        backward = self._words.flow.backward
        applying = {
            "untested": self._is_untested,
            "tested": any(each.status == "zero" for each in self._parameters.values()),
            "labels": backward.loss in ("function", "program") and any(g.values for g in backward.gradients),
        }
        return self._say.sentences(*(self._say.text(f"training.{key}") for key in applying if applying[key]))

    @cached_property
    def plot(self) -> str:
        """The norms by block as SVG. Empty if there is no depth to show."""
        say, blocks = self._say, gradients_by_block(self._run, self._parameters)
        curves = [
            Curve(say("training.of_weights"), [block.of_weights for block in blocks], pen=1),
            Curve(say("training.of_result"), [block.of_result for block in blocks], pen=2),
        ]
        curves = [curve for curve in curves if any(norm is not None for norm in curve.values)]
        if len(blocks) < 2 or not curves:
            return ""
        panel = Panel(curves, say("training.size"), is_log=True)
        prefix = shared_prefix([block.path for block in blocks])
        return line_chart(
            [panel], say("training.depth"), [block.path.removeprefix(prefix) for block in blocks]
        )

    def _row(self, name: Text, paths: list[str]) -> ParameterRow:
        parameters = [self._parameters[path] for path in paths]
        norms = sorted(norm for each in parameters if (norm := norm_of([each])) is not None)
        span = " – ".join(dict.fromkeys(map(norm_text, norms[:1] + norms[-1:]))) or norm_text(None)
        fate, address = (
            fate_of(parameters[0]),
            self.findings.address_for(parameters[0]) if len(paths) == 1 else None,
        )
        return ParameterRow(name, len(paths), fate, self._say.text(f"gradient_status.{fate}"), span, address)

    @cached_property
    def rows(self) -> list[ParameterRow]:
        """One for each parameter."""
        return [self._row(self._say.of(Code(path)), [path]) for path in self._parameters]

    @cached_property
    def brief_rows(self) -> list[ParameterRow]:
        """One for each fate, if there are too many `rows` to read."""
        if len(self._parameters) <= _FEW_ROWS:
            return []
        by_fate = {
            fate: [p for p, each in self._parameters.items() if fate_of(each) == fate] for fate in _FATES
        }
        rest = self._say.text(
            "training.all" if len(by_fate["trained"]) == len(self._parameters) else "training.rest"
        )
        return [
            self._row(
                rest
                if fate == "trained" and len(paths) > _FEW_ROWS
                else self._say.some(brief_names(self._run, paths), _FEW_ROWS),
                paths,
            )
            for fate, paths in by_fate.items()
            if paths
        ]

    @cached_property
    def updates(self) -> UpdatesView:
        return updates_view(self._run, self._say, self._analysed.labels)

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
        return [
            *filter(None, [self.figure]),
            *(drawing.diagram for drawing in drawings if not drawing.is_blank),
        ]

    def summary(self) -> list[Text]:
        """For the terminal: the loss and the tally, and the gravest finding."""
        return [
            self._say.sentences(self.loss, tally_line(self._run, self._say)),
            *[self._say.text("training.untested")] * self._is_untested,
            *(finding.text for finding in self.findings.all[:1]),
        ]
