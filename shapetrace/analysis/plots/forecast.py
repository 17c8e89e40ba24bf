"""The series that a model was given, and beside it the forecast and the truth. Axes go by their names."""

from collections.abc import Container

import numpy as np

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.plots.plot import Layer, Plot, axes_of, curves
from shapetrace.records.schema import Tensor

_KINDS_OF_LETTERS = {"b": "batch", "t": "time", "c": "channel"}


def _sense(glossary: Glossary, tensor: Tensor, axis: int) -> str | None:
    name = tensor.axes[axis] if tensor.axes else None
    sense = glossary.sense(name) if name and name.isidentifier() else None
    return sense.key if sense else None


def _kinds(glossary: Glossary, tensor: Tensor) -> list[str | None]:
    return [glossary.kind(*axis) for axis in axes_of(tensor)]


def _past(glossary: Glossary, useful: Container[int]) -> tuple[Tensor, list[str | None]] | None:
    """The one input that is a series of measurements, and what each of its axes counts."""
    run = glossary.run
    for given in run.series.inputs if run.series else ():
        if given.role == "past":
            return run.tensors[given.tensor], [_KINDS_OF_LETTERS.get(letter) for letter in given.layout]
    found = []
    for tensor in (run.tensors[id] for ids in run.inputs.values() for id in ids if id in useful):
        senses = {_sense(glossary, tensor, axis) for axis in range(len(tensor.shape))}
        if "float" in tensor.dtype and senses & {"past", "sequence"} and "time_features" not in senses:
            found.append((tensor, _kinds(glossary, tensor)))
    return found[0] if len(found) == 1 else None


def _laid_out(cells: np.ndarray, places: list[int | None]) -> np.ndarray:
    """With the axes at these places, and a new one for each None. The others have one position."""
    kept = [place for place in places if place is not None]
    moved = cells.transpose(kept + [axis for axis in range(cells.ndim) if axis not in kept])
    return moved.reshape([1 if place is None else cells.shape[place] for place in places])


def _places(glossary: Glossary, past: Tensor, kinds: list[str | None], output: Tensor) -> list[int | None]:
    """For each axis of the past, the output's of the same name or kind; for time, the one named a horizon."""
    own, names = _kinds(glossary, output), output.axes or (None,) * len(output.shape)

    def is_partner(axis: int, other: int) -> bool:
        if kinds[axis] == "time":
            return _sense(glossary, output, other) == "horizon"
        has_name = bool(names[other] and past.axes) and past.axes[axis] == names[other]
        has_kind = own[other] is not None and own[other] == kinds[axis]
        return output.shape[other] == past.shape[axis] > 1 and (has_name or has_kind)

    partners = ([other for other in range(len(own)) if is_partner(axis, other)] for axis in range(len(kinds)))
    return [found[0] if len(found) == 1 else None for found in partners]


def _forecast(glossary: Glossary, past: Tensor, kinds: list[str | None], output: Tensor) -> Layer | None:
    """An output along the horizon, each of whose other axes is one of the past's."""
    places, time, series = _places(glossary, past, kinds, output), kinds.index("time"), glossary.run.series
    wanted = [axis for axis, place in enumerate(places) if place is None and past.shape[axis] > 1]
    spare = [axis for axis, size in enumerate(output.shape) if axis not in places and size > 1]
    # The truth has the forecast's shape. That settles a last axis whose name says nothing else.
    if series and series.future and len(wanted) == len(spare) == 1 and not _sense(glossary, output, spare[0]):
        size = series.future.shape[1] if wanted[0] == time else past.shape[wanted[0]]
        if output.shape[spare[0]] == size != past.shape[time]:
            places[wanted.pop()] = spare.pop()
    if series and series.target and not spare:  # the output may have that channel alone
        wanted = [axis for axis in wanted if kinds[axis] != "channel"]
    paired, horizon = [place for place in places if place is not None], places[time]
    if wanted or spare or horizon is None or len(set(paired)) < len(paired) or "float" not in output.dtype:
        return None
    for layer in curves(horizon, forecast=output):
        return Layer(layer.role, _laid_out(layer.cells, places), layer.along, past.shape[time])
    return None


def forecast_plot(glossary: Glossary, useful: Container[int]) -> Plot | None:
    """`useful` has the tensors that reach the output. Without one clear forecast, it shows the input."""
    run, found = glossary.run, _past(glossary, useful)
    if found is None or found[1].count("time") != 1:
        return None
    past, kinds = found
    time = kinds.index("time")
    if past.shape[time] < 2 or not (layers := curves(time, past=past)):
        return None
    outputs = (run.tensors[id] for id in dict.fromkeys(run.outputs))
    forecasts = [layer for output in outputs if (layer := _forecast(glossary, past, kinds, output))]
    input_alone = Plot("input", axes_of(past), (time,), curves(time, input=past))
    if len(forecasts) != 1:
        return input_alone
    [forecast], future = forecasts, run.series and run.series.future
    if future and all(kind or size == 1 for kind, size in zip(kinds, past.shape)):
        order = list(_KINDS_OF_LETTERS.values())
        if "channel" in kinds or future.shape[2] == 1:
            cells = future.array()[: None if "batch" in kinds else 1]
            truth = _laid_out(cells, [order.index(kind) if kind else None for kind in kinds])
            layers.append(Layer("truth", truth, forecast.along, forecast.start))
    plot = Plot("forecast", axes_of(past), (time,), [*layers, forecast])
    if run.series and run.series.target and "channel" in kinds:
        channel, output = kinds.index("channel"), run.tensors[forecast.along[0]]
        is_alone = sum(size > 1 for size in output.shape) < sum(size > 1 for size in past.shape)
        return _of_target(plot, channel, run.series.target, is_alone) or input_alone
    return plot


def _of_target(plot: Plot, axis: int, target: int, is_alone: bool) -> Plot | None:
    """The one channel that is to be forecast, if it was recorded. `is_alone` if the output has no other."""
    for layer in plot.layers[: -1 if is_alone else None]:
        if layer.cells.shape[axis] <= target:
            return None
        layer.cells = layer.cells.take([target], axis)
    plot.only = {axis: target}
    return plot
