"""What an index says of one model, taken from its report, or of one that failed."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from shapetrace.analysis.costs import parameter_totals
from shapetrace.analysis.local_names import size_text
from shapetrace.analysis.model_name import title_of
from shapetrace.analysis.phrases import Code
from shapetrace.analysis.training.parameters import DeadCount, dead_parameters
from shapetrace.report.diagrams.diagram import Diagram
from shapetrace.report.views.overview import PortRow, ports_of
from shapetrace.report.views.report import Report
from shapetrace.report.wording import Text

# Every model of a kind has these, so they tell none apart.
_PLAIN_ROLES = ("activation", "mask")
_PLAIN_KINDS = ("split_heads", "merge_heads")


class FailedTarget(Struct, frozen=True):
    """A target that gave no report. An index is published, so this holds no text of the model's errors."""

    name: str
    cause: Literal["missing", "refused", "crashed", "timeout", "unreadable"]
    detail: str = ""  # the package, the signal or the seconds


class AxisVerdict(Struct):
    """Whether the positions along one axis meet, and whether that is proven."""

    verdict: str
    proven: bool


class IndexEntry(Struct):
    """One report in one language. It is small, so that a worker process can hand it to the index."""

    trace: Path
    title: str
    inputs: list[PortRow]
    outputs: list[PortRow]
    parameters: int
    multiply_adds: int
    ideas: list[str]
    axes: dict[str, AxisVerdict]
    dead: DeadCount | None  # None if it was not measured
    figure: Diagram | None
    error: Text  # if the model raised. The numbers are then of part of a run, and are not shown


def entry_of(report: Report, trace: Path) -> IndexEntry:
    """What the report has worked out already is not worked out again."""
    if report.analysed.focus:
        report = Report(report.run, report.say.lang)
    run, analysed, say = report.run, report.analysed, report.say
    ideas = [
        idea for idea in analysed.ideas if idea.role not in _PLAIN_ROLES and idea.kind not in _PLAIN_KINDS
    ]
    axes = {
        size_text(run, each.tensor, each.axis) or f"{each.input}:{each.axis}": AxisVerdict(
            each.verdict, each.proven
        )
        for each in report.mixing.by_axis
    }
    return IndexEntry(
        trace,
        title_of(run),
        *ports_of(analysed),
        parameters=parameter_totals(run).total,
        multiply_adds=analysed.cost_of(*analysed.outline.roots).multiply_adds.number,
        ideas=list(dict.fromkeys(str(say.of(idea.label)) for idea in ideas)),
        axes=axes,
        dead=dead_parameters(run),
        figure=report.figure_diagram,
        error=_error(report),
    )


def _error(report: Report) -> Text:
    if (failure := report.failure) is None:
        return Text()
    key = "index.raised_at" if failure.place else "index.raised"
    return report.say.text(key, type=Code(failure.type), place=Code(failure.place))
