"""The plots of the overview and of each page, drawn for each call and slice that a reader can choose."""

from itertools import product
from math import prod
from typing import Any

from msgspec import Struct

from shapetrace.analysis.plots.plot import Layer, Plot
from shapetrace.analysis.plots.search import plots_of
from shapetrace.records.schema import AxisRef, Call, Op, tensors_in
from shapetrace.report.plots.lines import Curve, Panel, line_chart
from shapetrace.report.plots.pictures import picture
from shapetrace.report.views.addresses import address_of
from shapetrace.report.views.analysed_run import AnalysedRun
from shapetrace.report.views.labels import shortened
from shapetrace.report.views.places import place_and_expression
from shapetrace.report.views.stepper import choices
from shapetrace.report.views.tensor_table import axis_names

OVERVIEW = "overview"
MAX_PLOTS = 4  # on a page
MAX_SLICES, MAX_RAW_SLICES = 12, 24  # of a plot, and of one of the data's own channels
# In the whole HTML report. Past either limit a plot has its first slice only, and past twice that, none.
BUDGET_BYTES, BUDGET_DRAWINGS = 300_000, 64

_CODE_LENGTH = 56
_PENS = {"past": 0, "input": 0, "sum": 0, "truth": 3, "forecast": 1, "remainder": 4}
_PENS_OF_OUTPUTS = (1, 2, 4)
_OWN_PANEL = ("remainder",)  # it lies around 0, wherever its series does


class PlotView(Struct):
    """A plot's first slice, for the notes. `name` is that of its file among their diagrams."""

    name: str
    caption: str
    code: str  # of the step that completes it
    remark: str
    svg: str


class _Drawer:
    """Words and draws one plot."""

    def __init__(self, analysed: AnalysedRun, plot: Plot) -> None:
        self._analysed, self._run, self._say, self.plot = analysed, analysed.run, analysed.say, plot
        self._others = [axis for axis in range(len(plot.axes)) if axis not in plot.drawn]
        self._choosable = [axis for axis in self._others if self._size(plot.axes[axis]) > 1]
        self._drawings: dict[tuple[int, ...], str] = {}

    def _size(self, ref: AxisRef) -> int:
        return self._run.tensors[ref[0]].shape[ref[1]]

    def _own_name(self, ref: AxisRef) -> str | None:
        names = axis_names(self._run, ref[0])
        return names[ref[1]] if names else None

    def _name(self, ref: AxisRef) -> str:
        return self._own_name(ref) or self._say("values.axis", axis=ref[1])

    def _columns(self, axis: int) -> list[str]:
        """The data file's name for each position, if they are its columns."""
        labels, (tensor, place) = self._analysed.labels, self.plot.axes[axis]
        tracks = labels.tracks(tensor) if labels else []
        is_named = any(track.kind == "column" and track.axis == place for track in tracks)
        return (labels.along(tensor, place) if labels and is_named else None) or []

    def _positions(self, axis: int, count: int) -> list[str]:
        """The first indices that the layers have along an axis, each with its name if it has one."""
        first, names = self.plot.only.get(axis, 0), dict(enumerate(self._columns(axis)))
        return [f"{at} ({names[at]})" if names.get(at) else str(at) for at in range(first, first + count)]

    def _dates(self, at: dict[int, int]) -> list[str]:
        """Of the first step and the last."""
        labels, layer = self._analysed.labels, self.plot.layers[0]
        tensor, axis = layer.along
        tracks = {track.kind: track.axis for track in labels.tracks(tensor)} if labels else {}
        if not labels or tracks.get("step") != axis:
            return []
        sample, series = at.get(tracks.get("sample", -1), 0), self._run.series
        is_forecast = self.plot.kind == "forecast"  # its dates go on past the input's
        dates = series.dates[sample:] if series and is_forecast else labels.along(tensor, axis, sample) or []
        count = max(each.start + each.cells.shape[axis] for each in self.plot.layers)
        return [*dates[:1], *dates[count - 1 : count]]

    def caption(self) -> str:
        plot, say = self.plot, self._say
        notes = [say(f"plot_title.{'outputs' if plot.layers[-1].role == 'output' else plot.kind}")]
        for layer in plot.layers:
            for axis in plot.drawn[-2:]:
                ref = layer.along if axis == plot.drawn[-1] else plot.axes[axis]
                if (held := layer.cells.shape[axis] * plot.step) < self._size(ref):
                    key = "plot.last" if layer.skipped else "plot.cut"
                    notes.append(say(key, held=held, size=self._size(ref), axis=self._name(ref)))
        notes += [say("plot.thinned", step=plot.step)] * (plot.step > 1)
        return " · ".join(dict.fromkeys(notes))

    def first_slice(self) -> str:
        axes = self.plot.axes
        return ", ".join(
            f"{self._name(axes[axis])}={self._positions(axis, 1)[0]}" for axis in self._choosable
        )

    def data(self, most: int) -> dict[str, Any]:
        """For `templates/scripts/plots.js`: up to so many slices, the later axes' first."""
        extents: dict[int, int] = {}
        for axis in reversed(self._choosable):
            held = min(layer.cells.shape[axis] for layer in self.plot.layers)
            extents = {axis: min(held, most // prod(extents.values())), **extents}
        refs = [self.plot.axes[axis] for axis in extents]
        return {
            "caption": self.caption(),
            "axes": [
                {
                    "key": self._own_name(ref) or f"{ref[1]}of{self._size(ref)}",
                    "name": self._name(ref),
                    "size": self._size(ref),
                    "first": self.plot.only.get(axis, 0),
                    "positions": self._positions(axis, count),
                }
                for ref, (axis, count) in zip(refs, extents.items())
            ],
            "drawings": [self.drawing(at) for at in product(*map(range, extents.values()))],
        }

    def drawing(self, chosen: tuple[int, ...] = ()) -> str:
        chosen = chosen or (0,) * len(self._choosable)
        if chosen not in self._drawings:
            at = dict.fromkeys(self._others, 0) | dict(zip(self._choosable, chosen))
            self._drawings[chosen] = self._chart(at) if len(self.plot.drawn) == 1 else self._picture(at)
        return self._drawings[chosen]

    def _cells(self, layer: Layer, at: dict[int, int]) -> Any:
        return layer.cells[tuple([at.get(axis, slice(None)) for axis in range(layer.cells.ndim)])]

    def _chart(self, at: dict[int, int]) -> str:
        plot, say = self.plot, self._say
        panels: list[list[Curve]] = [[]]
        output_pens = iter(_PENS_OF_OUTPUTS)
        for layer in plot.layers:
            panels += [[]] * (layer.role in _OWN_PANEL)
            label = say(f"plot_role.{layer.role}", number=layer.number)
            pen = next(output_pens) if layer.role == "output" else _PENS.get(layer.role)
            panels[-1].append(Curve(label, self._cells(layer, at), layer.start, pen, layer.role != "chosen"))
        names = ", ".join(
            dict.fromkeys("…" if each.skipped else self._name(each.along) for each in plot.layers)
        )
        key = "plot_axis.positions" if plot.is_shifted else f"plot_axis.{plot.kind}"
        axis = say(key if say.has(key) else "plot_axis.steps", axis=names)
        return line_chart([Panel(curves) for curves in panels], axis, ends=self._dates(at))

    def _picture(self, at: dict[int, int]) -> str:
        plot, [layer] = self.plot, self.plot.layers
        *colours, rows, columns = (sorted(plot.drawn).index(axis) for axis in plot.drawn)
        cells = self._cells(layer, at).transpose(rows, columns, *colours)
        down, across = (self._name(plot.axes[axis]) for axis in plot.drawn[-2:])
        if is_attention := layer.role == "attention":
            down, across = self._say("plot_axis.queries", axis=down), self._say("plot_axis.keys", axis=across)
        return picture(cells, down, across, plot.step, is_attention, [*map(self._columns, plot.drawn[-2:])])


class _Placed(Struct):
    """A plot on a page, with the step there that completes it."""

    drawer: _Drawer
    step: Op | Call | None
    has_more: bool = False  # the step makes further such plots, or runs again in a loop


def _place_of(step: Op | Call) -> object:
    """The same in each round of a loop, but for the layers of an `nn.Sequential`."""
    return step.span, step.name, isinstance(step, Call) and step.kind == "layer" and step.path


def _most_slices(plot: Plot) -> int:
    if plot.kind == "feature_map":  # there are many, and one channel says as much as another
        return 1
    is_raw = plot.is_raw or plot.kind in ("input", "forecast")
    return MAX_RAW_SLICES if is_raw else MAX_SLICES


class PlotViews:
    """Places a run's plots. A plot stands on the page whose step completes it."""

    def __init__(self, analysed: AnalysedRun) -> None:
        self._analysed, self._run = analysed, analysed.run
        self._choices = {
            variant.calls[place].id: (variant.id, place)
            for variant in analysed.outline.variants
            for place in choices(len(variant.calls))
        }
        # By page, call and place in the code, which the rounds of a loop share.
        self._placed: dict[str, dict[int, dict[object, _Placed]]] = {OVERVIEW: {}}
        for plot in plots_of(analysed.ideas, analysed.flow.useful, self._is_shown):
            self._place(_Drawer(analysed, plot))

    def _is_shown(self, op: int) -> bool:
        shown = self._analysed.outline.shown_at(self._run.ops[op])
        return shown is not None and shown[1].id in self._choices

    def _place(self, drawer: _Drawer) -> None:
        plot, outline = drawer.plot, self._analysed.outline
        op = None if plot.op is None else self._run.ops[plot.op]
        is_main = plot.op is None or (plot.is_raw and plot.kind == "decomposition")
        if is_main and not self._analysed.focus:
            self._add(OVERVIEW, 0, (plot.kind, plot.op is None and plot.axes), _Placed(drawer, op))
        shown = outline.shown_at(op) if op else None
        while shown and shown[1].id in self._choices:
            _, call, step = shown
            self._add(*self._choices[call.id], (plot.kind, _place_of(step)), _Placed(drawer, step))
            shown = outline.shown_at(call) if self._is_all_of(plot, call) else None

    def _is_all_of(self, plot: Plot, call: Call) -> bool:
        """Whether a call takes and returns all its curves. They are then the caller's variables too."""
        ends = {*tensors_in([*call.arguments.values(), call.result])}
        return plot.kind == "decomposition" and all(layer.along[0] in ends for layer in plot.layers)

    def _add(self, page: str, call: int, place: object, plot: _Placed) -> None:
        placed = self._placed.setdefault(page, {}).setdefault(call, {})
        if place in placed:
            placed[place].has_more = page != OVERVIEW
        elif len(placed) < MAX_PLOTS:
            placed[place] = plot
            plot.has_more = page != OVERVIEW and plot.step is not None and self._runs_again(plot.step)

    def _runs_again(self, step: Op | Call) -> bool:
        """Its later rounds may have no plots, as less is kept of them."""
        owner = step.call if isinstance(step, Op) else step.parent
        others = self._analysed.tree.invocations[owner or 0]
        return any(each.visit > step.visit and _place_of(each) == _place_of(step) for each in others)

    def _about_step(self, plot: _Placed) -> tuple[str, str]:
        """Its code, and a remark if it makes more such plots."""
        code = place_and_expression(self._run, plot.step)[1] if plot.step else ""
        remark = self._analysed.say("plot.first_of_several") if plot.has_more else ""
        return shortened(code, _CODE_LENGTH), remark

    def of(self, page: str) -> list[PlotView]:
        """Those of a variant's first call, or of the overview."""
        return [
            PlotView(
                f"{page}.plot-{number}",
                " · ".join(filter(None, [each.drawer.caption(), each.drawer.first_slice()])),
                *self._about_step(each),
                each.drawer.drawing(),
            )
            for number, each in enumerate(self._placed.get(page, {}).get(0, {}).values(), 1)
        ]

    def data(self) -> dict[str, Any]:
        """`pages[page][call]` has each plot's number in `plots`, and its step's address, code and remark.

        What pages open with is drawn first.
        """
        numbers: dict[_Drawer, int] = {}
        pages: dict[str, dict[int, list[Any]]] = {}
        plots, size, count = list[dict[str, Any]](), 0, 0
        wanted = [(call, page, each) for page, calls in self._placed.items() for call, each in calls.items()]
        for call, page, placed in sorted(wanted, key=lambda each: each[0]):
            for each in placed.values():
                drawer, step = each.drawer, each.step
                spent = max(size / BUDGET_BYTES, count / BUDGET_DRAWINGS)
                if drawer not in numbers and spent < 2:
                    numbers[drawer] = len(plots)
                    plots.append(drawer.data(1 if spent >= 1 else _most_slices(drawer.plot)))
                    size += sum(map(len, plots[-1]["drawings"]))
                    count += len(plots[-1]["drawings"])
                if drawer in numbers:
                    link = [address_of(self._analysed, step), *self._about_step(each)] if step else []
                    pages.setdefault(page, {}).setdefault(call, []).append([numbers[drawer], *link])
        return {"pages": pages, "plots": plots}
