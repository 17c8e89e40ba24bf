"""Curves of the ideas in a run: decompositions, spectra, and the frequencies or lags that are chosen."""

from collections.abc import Iterator

import numpy as np

from shapetrace.analysis.ideas import Idea
from shapetrace.analysis.ideas.axes import TermAxis, along, axes_of
from shapetrace.analysis.ideas.terms import Term, TermGraph
from shapetrace.analysis.plots import plot
from shapetrace.analysis.plots.plot import Layer, Plot, PlotKind, curves
from shapetrace.records.schema import Tensor

_RANKINGS: dict[str, PlotKind] = {"strongest_frequencies": "frequencies", "auto_correlation": "lags"}


def _operands(result: Term, *terms: Term) -> list[Tensor]:
    """The very tensors that its op took for these terms, which stand for copies and dropout too.

    There are none unless all have its shape, so that the op pairs their cells one to one.
    """
    graph = result.graph
    given = {graph.of(id): graph.run.tensors[id] for id in graph.run.ops[result.op].inputs}
    found = [given[term] for term in terms if term in given and given[term].shape == result.record.shape]
    return found if len(found) == len(terms) else []


def _curves_of(
    kind: PlotKind, term: Term, axis: int, layers: list[Layer], is_shifted: bool = False
) -> Iterator[Plot]:
    if layers:
        axes = plot.axes_of(term.graph.run.tensors[layers[0].along[0]])
        yield Plot(kind, axes, (axis,), layers, term.op, is_raw=not term.is_embedded, is_shifted=is_shifted)


def _beginnings(axis: TermAxis) -> set[tuple[Term, int]]:
    return {(origin.term, origin.place) for origin in axis.origins()}


def decomposition_plots(graph: TermGraph, ideas: list[Idea]) -> Iterator[Plot]:
    """Along the one axis of the series that the average slides along."""
    sums: dict[int, list[Term]] = {}
    for function in ("mean", "sum", "product", "cumulative"):
        for term in graph.by_function.get(function, ()):
            sums.setdefault(term.op, []).append(term)
    for idea in (idea for idea in ideas if idea.kind == "decomposition"):
        series, trend, remainder = map(graph.of, idea.inputs + idea.outputs)
        averaging = [op for child in idea.children if child.kind == "moving_average" for op in child.ops]
        terms = [term for op in averaging for term in sums.get(op, ())]
        windows = [axis for term in terms for arg in term.data for axis in along(term, term.args.index(arg))]
        slid = {beginning for axis in windows for beginning in _beginnings(axis)}
        axes = [axis.place for axis in axes_of(series) if _beginnings(axis) & slid]
        if len(axes) == 1 and (given := _operands(remainder, series, trend)):
            layers = curves(axes[0], input=given[0], trend=given[1], remainder=remainder.record)
            yield from _curves_of("decomposition", remainder, axes[0], layers)


def recombination_plots(graph: TermGraph, ideas: list[Idea]) -> Iterator[Plot]:
    for idea in (idea for idea in ideas if idea.kind == "recombination"):
        trend, remainder, total = map(graph.of, idea.inputs + idea.outputs)
        axes = [axis.place for axis in axes_of(total) if axis.kind == "time"]
        if len(axes) == 1 and (given := _operands(total, trend, remainder)):
            layers = curves(axes[0], sum=total.record, from_trend=given[0], from_remainder=given[1])
            yield from _curves_of("recombination", total, axes[0], layers)


def spectrum_plots(graph: TermGraph) -> Iterator[Plot]:
    for term in graph.by_function.get("fft", ()):
        if term.is_data and len(axes := along(term)) == 1 and term.shape == term.record.shape:
            layers = curves(axes[0].place, amplitude=term.record) if term.shape[axes[0].place] > 2 else []
            yield from _curves_of("spectrum", term, axes[0].place, layers)


def ranking_plots(graph: TermGraph) -> Iterator[Plot]:
    """What a top-k ranks, with the places that it chose."""
    for term in graph.by_function.get("topk", ()):
        kind, places = term.holder and _RANKINGS.get(term.holder.kind), term.record
        if not kind or places.dtype != "int64" or len(axes := along(term)) != 1:
            continue
        axis, ranked = axes[0].place, graph.run.tensors[graph.run.ops[term.op].inputs[0]]
        layers = curves(axis, **{"amplitude" if kind == "frequencies" else "correlation": ranked})
        if layers and places.values and places.is_whole:
            cells = layers[0].cells
            slices = tuple(slice(None if at == axis else size) for at, size in enumerate(cells.shape))
            chosen = np.moveaxis(places.values.array()[slices], axis, -1)
            is_chosen = (chosen[..., None] == np.arange(cells.shape[axis])).any(-2)
            marked = np.where(np.moveaxis(is_chosen, -1, axis), cells, np.array(None))
            layers.append(Layer("chosen", marked, layers[0].along))
        yield from _curves_of(kind, term, axis, layers, _may_be_shifted(axes[0]))


def _may_be_shifted(axis: TermAxis) -> bool:
    return any(
        each.term.shape[each.place] != axis.size or each.term.form.family in ("roll", "flip")
        for each in axis.lineage()
    )
