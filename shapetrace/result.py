"""A run as users see it from Python: records linked to one another, and the ways to save and show them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from shapetrace.analysis.locations import expression_at, location_of
from shapetrace.files import write_whole
from shapetrace.gc_pause import collector_paused
from shapetrace.ownership import require_replaceable
from shapetrace.records import schema, storage

if TYPE_CHECKING:
    import networkx as nx
    import numpy as np

    from shapetrace.analysis.mixing.answers import Mixing, ParameterReads
    from shapetrace.analysis.mixing.structure import Structure
    from shapetrace.records.gradients import Status, Zero
    from shapetrace.report.notebook import EmbeddedDiagram, EmbeddedReport
    from shapetrace.report.output import Written
    from shapetrace.report.views.report import Report


class Tensor:
    """One version of a tensor, as `Trace.tensors` gives it to users."""

    def __init__(self, record: schema.Tensor) -> None:
        self.record = record
        self.id, self.shape, self.dtype, self.kind = record.id, record.shape, record.dtype, record.kind
        self.axes, self.names, self.label = record.axes, record.names, record.label

    @property
    def values(self) -> np.ndarray | None:
        """The whole array, if the tensor is small."""
        return self.record.values.array() if self.record.values and self.record.is_whole else None

    @property
    def sample(self) -> np.ndarray | None:
        """The leading corner, if the tensor is large."""
        return self.record.values.array() if self.record.values and not self.record.is_whole else None

    @property
    def stats(self) -> schema.Stats | None:
        return self.record.values.stats if self.record.values else None

    def __repr__(self) -> str:
        axes = ", ".join(axis or str(size) for axis, size in zip(self.axes, self.shape))
        return f"<Tensor {self.id} {self.dtype} {self.shape}{f' = ({axes})' if any(self.axes) else ''}>"


class _Placed:
    """An op or a call: something that stands at an expression of the model's code."""

    def __init__(self, trace: Trace, caller: int | None, span: schema.Span | None) -> None:
        self._trace, self._caller, self._span = trace, caller, span

    @property
    def file(self) -> str | None:
        return location_of(self._trace.run, self._caller, self._span).file

    @property
    def line(self) -> int | None:
        return location_of(self._trace.run, self._caller, self._span).line

    @property
    def expression(self) -> str | None:
        return expression_at(self._trace.run, location_of(self._trace.run, self._caller, self._span))


class Op(_Placed):
    """One torch function or operator that ran, linked to its tensors and its call."""

    def __init__(self, trace: Trace, record: schema.Op) -> None:
        super().__init__(trace, record.call, record.span)
        self.record, self.id, self.name, self.opaque = record, record.id, record.name, record.opaque
        self.inputs = [trace.tensors[tensor] for tensor in record.inputs]
        self.outputs = [trace.tensors[tensor] for tensor in record.outputs]

    @property
    def call(self) -> Call:
        return self._trace.calls[self.record.call]

    def __repr__(self) -> str:
        return f"<Op {self.id} {self.name} → {', '.join(str(tensor.shape) for tensor in self.outputs)}>"


class Call(_Placed):
    """One call of a module, method or function, linked to its caller, tensors and ops."""

    def __init__(self, trace: Trace, record: schema.Call) -> None:
        super().__init__(trace, record.parent, record.span)
        self.record, self.id, self.name, self.path = record, record.id, record.name, record.path

    @property
    def parent(self) -> Call | None:
        return None if self.record.parent is None else self._trace.calls[self.record.parent]

    @property
    def inputs(self) -> dict[str, list[Tensor]]:
        found = {name: list(schema.tensors_in(value)) for name, value in self.record.arguments.items()}
        return {name: [self._trace.tensors[tensor] for tensor in ids] for name, ids in found.items() if ids}

    @property
    def outputs(self) -> list[Tensor]:
        return [self._trace.tensors[tensor] for tensor in schema.tensors_in(self.record.result)]

    @property
    def ops(self) -> list[Op]:
        """Its own and its children's."""
        return self._trace.ops[self.record.first_op : self.record.end_op]

    def __repr__(self) -> str:
        return f"<Call {self.id} {self.name} at {self.path!r}>"


@dataclass(frozen=True)
class Equation:
    """One equation of a page, as `Trace.equations` gives it to users. A notebook displays it typeset."""

    latex: str
    checked: bool  # evaluated on the recorded values, and found to agree with them
    page: str
    ops: list[Op] = field(repr=False)  # all that it stands for, in every call and iteration
    op_by_op: bool = False  # it is checked, but only each of its ops by itself, since the tensors are large

    def _repr_latex_(self) -> str:
        return f"$${self.latex}$$"


class Error(NamedTuple):
    """The exception that ended the run, and where in the model it was raised."""

    type: str
    message: str
    file: str | None
    line: int | None


class Gradient(NamedTuple):
    """What the backward pass did for one parameter, as `Trace.gradients` gives it to users."""

    status: Status
    norm: float | None  # None if no gradient arrived, or it could not be measured
    zero: Zero | None  # when it is zero, if it is
    vanishes_at: Op | None
    values: np.ndarray | None  # the whole gradient, if the parameter is small


class Trace:
    """One recorded run. `run` holds the plain records, as they are stored."""

    def __init__(self, run: schema.Run) -> None:
        self.run = run

    def __reduce__(self) -> tuple[type[Trace], tuple[schema.Run]]:
        """A copy or a pickle leaves behind what has been derived from the records."""
        return type(self), (self.run,)

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Trace:
        return cls(storage.read(Path(path) / "trace.json" if Path(path).is_dir() else Path(path)))

    def save(self, path: str | PathLike[str]) -> None:
        require_replaceable(Path(path), ".json")
        write_whole(Path(path), storage.encode_in_pieces(self.run))

    @property
    def title(self) -> str:
        """The heading of its reports: the model's name, unless one was set. It is saved with the trace."""
        from shapetrace.analysis.model_name import title_of

        return title_of(self.run)

    @title.setter
    def title(self, text: str) -> None:
        from shapetrace.report.views.labels import printable

        self.run.title = " ".join(printable(text).split())

    @cached_property
    def tensors(self) -> list[Tensor]:
        return [Tensor(record) for record in self.run.tensors]

    @cached_property
    def ops(self) -> list[Op]:
        return [Op(self, record) for record in self.run.ops]

    @cached_property
    def calls(self) -> list[Call]:
        return [Call(self, record) for record in self.run.calls]

    @property
    def inputs(self) -> dict[str, list[Tensor]]:
        return {name: [self.tensors[tensor] for tensor in ids] for name, ids in self.run.inputs.items()}

    @property
    def outputs(self) -> list[Tensor]:
        return [self.tensors[tensor] for tensor in self.run.outputs]

    @property
    def sizes(self) -> dict[str, int]:
        """The value of each name that axes use."""
        return {name: size.value for name, size in self.run.sizes.items()}

    @property
    def error(self) -> Error | None:
        failure = self.run.error
        if failure is None:
            return None
        place = location_of(self.run, failure.call, failure.span)
        return Error(failure.type, failure.message, place.file, place.line)

    @cached_property
    def gradients(self) -> dict[str, Gradient]:
        """By parameter path, a shared parameter under its first. Empty if there was no backward pass."""
        backward = self.run.backward
        if backward is None:
            return {}
        values = {each.tensor: each.values for each in backward.gradients}
        found = {}
        for parameter, each in zip(self.run.parameters, backward.parameters):
            kept = None if each.tensor is None else values.get(each.tensor)
            found[parameter.names[0]] = Gradient(
                each.status,
                math.nan if each.has_nan else math.inf if each.has_inf else each.norm,
                each.zero,
                None if each.vanishes_at is None else self.ops[each.vanishes_at],
                kept.array() if kept and kept.shape == parameter.shape else None,
            )
        return found

    @cached_property
    def graph(self) -> nx.DiGraph:
        from shapetrace.analysis.dataflow.graph import Dataflow

        return Dataflow(self.run).to_networkx()

    @cached_property
    @collector_paused()
    def architecture(self) -> nx.DiGraph:
        """The boxes and arrows of the overview's figure. A notebook displays it as that figure."""
        import networkx as nx

        with closing(report_of(self)) as report:
            if report.figure is None:
                return nx.DiGraph()
            graph = report.figure.to_networkx()
        vars(graph)["_repr_svg_"] = partial(self.show, "overview", "svg")
        return graph

    @collector_paused()
    def equations(self, page: str | None = None) -> list[Equation]:
        """Those of one page, which is named as for `show`, or by default of every page in reading order."""
        from shapetrace.report.excerpt import find_page

        report = report_of(self)
        outline = report.analysed.outline
        return [
            Equation(
                report.equations.latex(found),
                found.checked,
                each.id,
                [self.ops[op] for op in found.ops],
                found.op_by_op,
            )
            for each in ([find_page(outline, page).page] if page else outline.pages)
            for found in report.equations.derived.of(each.calls)
        ]

    @cached_property
    def _structure(self) -> Structure:
        from shapetrace.analysis.dataflow.graph import Dataflow
        from shapetrace.analysis.mixing.structure import Structure

        return Structure(Dataflow(self.run))

    def mixing(self, input: str, axis: str | int) -> Mixing:
        """Whether the positions along an axis of an input affect one another on their way to the outputs.

        `axis` is a name or a place. The verdict is `unknown` for one that no output has, or of length 1.
        """
        from shapetrace.analysis.mixing.answers import mixing_asked
        from shapetrace.analysis.mixing.verdicts import verdicts_of

        return mixing_asked(self.run, verdicts_of(self._structure), input, axis)

    @property
    def mixings(self) -> list[Mixing]:
        """One for each axis that an input shares with an output."""
        from shapetrace.analysis.mixing.answers import mixing_of
        from shapetrace.analysis.mixing.verdicts import verdicts_of

        return [mixing_of(self.run, shared) for shared in verdicts_of(self._structure)]

    def reads(self, cell: int | Sequence[int], output: int = 0) -> ParameterReads:
        """The cells of the inputs that one cell of an output can read. Changing others leaves it as it is."""
        from shapetrace.analysis.mixing.answers import reads_asked

        return reads_asked(self._structure, cell, output)

    def annotate(self, path: str | PathLike[str]) -> None:
        """Use an annotations file in this trace's reports. It is saved with the trace."""
        from shapetrace.analysis import annotations

        self.run.annotations = annotations.read(path)

    @collector_paused()  # until the report is garbage, so that the collector goes through it only once
    def write(
        self,
        folder: str | PathLike[str],
        formats: Iterable[str] = ("html",),
        lang: str = "en",
        *,
        focus: str | None = None,
        title: str | None = None,
        wikilinks: bool = False,
        mermaid: bool = False,
    ) -> Written:
        """Write `trace.json`, `index.html` and `diagrams/`, and whatever `formats` adds to those."""
        from shapetrace.report.output import write_report

        if title is not None:
            self.title = title
        with closing(report_of(self, lang, focus)) as report:
            return write_report(report, Path(folder), formats, wikilinks, mermaid)

    @collector_paused()
    def show(
        self, page: str | None = None, form: str = "mermaid", *, groups: bool = False, lang: str = "en"
    ) -> str:
        """One page's diagram as `mermaid`, `dot` or `svg`, its shapes as a `table`, or its `latex`.

        `page` is a page's id, a call's name or a module's path. It defaults to the top call, and
        `overview` is the figure of the whole model.
        """
        from shapetrace.report.excerpt import excerpt

        with closing(report_of(self, lang)) as report:
            return excerpt(report, page, form, groups)

    def diagram(self, page: str | None = None, groups: bool = False, lang: str = "en") -> EmbeddedDiagram:
        """One page's sequence diagram or groups, or the `overview`'s figure, for a notebook to display."""
        from shapetrace.report.notebook import EmbeddedDiagram

        return EmbeddedDiagram(self.show(page, "svg", groups=groups, lang=lang))

    def report(self, lang: str = "en", focus: str | None = None, height: int = 720) -> EmbeddedReport:
        """The report for a notebook to display, as the trace itself does with these defaults."""
        from shapetrace.report.notebook import EmbeddedReport

        return EmbeddedReport(report_of(self, lang, focus), height)

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()

    @collector_paused()
    def summary(self, lang: str = "en", focus: str | None = None) -> str:
        """The call tree with shapes and the verdicts, or what went wrong if the model raised."""
        from shapetrace.report.terminal import summary

        with closing(report_of(self, lang, focus)) as report:
            return summary(report)

    def __str__(self) -> str:
        return self.summary()

    def __repr__(self) -> str:
        return f"<Trace of {self.run.name}: {len(self.run.ops)} ops in {len(self.run.calls)} calls>"


def report_of(trace: Trace, lang: str = "en", focus: str | None = None) -> Report:
    """The views of a trace, for its own methods and for the commands."""
    from shapetrace.report.views.report import Report

    # Experiments and `mixings` leave the structure behind. A report alone does not, as it may be large.
    return Report(trace.run, lang, focus, vars(trace).get("_structure"))
