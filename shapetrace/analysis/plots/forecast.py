"""The series that a model was given, and beside it the forecast and the truth. Axes go by their names."""

from collections.abc import Container, Iterable

import numpy as np

from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.plots.plot import Layer, Plot, axes_of, curves, widest
from shapetrace.records.schema import Tensor, Values
from shapetrace.source.size_texts import names_in

_KINDS_OF_LETTERS = {"b": "batch", "t": "time", "c": "channel"}
_MAX_OUTPUTS = 3


def _name(tensor: Tensor, axis: int) -> str:
    return (tensor.axes[axis] if tensor.axes else None) or ""


def _sense(glossary: Glossary, name: str) -> str | None:
    sense = glossary.sense(name) if name.isidentifier() else None
    return sense.key if sense else None


def _laid_out(cells: np.ndarray, places: list[int | None]) -> np.ndarray:
    """With the axes at these places, and a new one for each None. The others have one position."""
    kept = [place for place in places if place is not None]
    moved = cells.transpose(kept + [axis for axis in range(cells.ndim) if axis not in kept])
    return moved.reshape([1 if place is None else cells.shape[place] for place in places])


def _at_index(kept: Iterable[Values | None], axis: int, index: int) -> np.ndarray | None:
    """The cells at one index along an axis, from the first of these that has them."""
    for held in filter(None, kept):
        place, rest = divmod(index, max(held.steps[axis], 1) if held.steps else 1)
        if not rest and place < held.shape[axis]:
            return held.array().take([place], axis)
    return None


class _Past:
    """The input that is a series of measurements. It lays out the other curves with its own axes."""

    def __init__(self, glossary: Glossary, tensor: Tensor, kinds: list[str | None]) -> None:
        self._glossary, self._tensor, self._kinds = glossary, tensor, kinds
        series = glossary.run.series
        self._time, self._future = kinds.index("time"), series.future if series else None
        self._steps = tensor.shape[self._time]
        self._only: dict[int, int] = {}  # the one channel that is to be forecast, if the others only help
        if series and series.target and "channel" in kinds:
            self._only[kinds.index("channel")] = series.target

    def plot(self) -> Plot | None:
        """Without a clear forecast, it shows the input."""
        run, past, time = self._glossary.run, self._tensor, self._time
        if self._steps < 2 or not (input := curves(time, input=past)):
            return None
        found = {run.outputs.index(id): self._forecast(run.tensors[id]) for id in dict.fromkeys(run.outputs)}
        forecasts = {number: layer for number, layer in found.items() if layer}
        cells = self._lines(past, list(range(len(past.shape))))
        if cells is None or not 0 < len(forecasts) <= _MAX_OUTPUTS:
            return Plot("input", axes_of(past), (time,), input)
        if len(forecasts) > 1:  # one of them may be a spread, or a part of the forecast
            for number, layer in forecasts.items():
                layer.role, layer.number = "output", number
        truth = self._truth(next(iter(forecasts.values())))
        layers = [Layer("past", cells, (past.id, time)), *truth, *forecasts.values()]
        return Plot("forecast", axes_of(past), (time,), layers, only=self._only)

    def _lines(self, tensor: Tensor, places: list[int | None]) -> np.ndarray | None:
        """Its cells along time. `places` has its axis, if any, for each axis of the past."""
        time = places[self._time] or 0
        held = widest(tensor, (time,))
        cells = held.array() if held else None
        for axis, index in self._only.items():
            if (place := places[axis]) is not None:
                whole = [block for block in tensor.blocks if block.shape[time] == tensor.shape[time]]
                cells = _at_index([held, *whole], place, index)
        return None if cells is None else _laid_out(cells, places)

    def _forecast(self, output: Tensor) -> Layer | None:
        """An output along the horizon, each of whose other axes is one of the past's."""
        places = self._places(output)
        horizon, paired = places[self._time], [place for place in places if place is not None]
        # The output may have the target's channel alone.
        wanted = [axis for axis, size in enumerate(self._tensor.shape) if size > 1 and axis not in self._only]
        spare = [axis for axis, size in enumerate(output.shape) if size > 1 and axis not in paired]
        if horizon is None or spare or len(set(paired)) < len(paired) or "float" not in output.dtype:
            return None
        if any(places[axis] is None for axis in wanted) or (cells := self._lines(output, places)) is None:
            return None
        skipped = self._steps_before_horizon(output, horizon)
        if skipped and cells.shape[self._time] < output.shape[horizon]:
            return None
        cells = np.delete(cells, np.s_[:skipped], self._time)
        return Layer("forecast", cells, (output.id, horizon), self._steps, skipped)

    def _steps_before_horizon(self, output: Tensor, axis: int) -> int:
        """Of an axis such as `seq_len+pred_len`, the libraries' training loops take only the last steps."""
        senses = {_sense(self._glossary, name) for name in names_in(_name(output, axis))}
        is_joined = {"horizon"} < senses <= {"horizon", "past", "sequence", "label_len"}
        return max(output.shape[axis] - self._future.shape[1], 0) if self._future and is_joined else 0

    def _places(self, output: Tensor) -> list[int | None]:
        """For each axis of the past, the output's: by name, or else by the truth's shape."""
        axes, own = range(len(output.shape)), range(len(self._kinds))
        named = [[other for other in axes if self._is_named_alike(axis, output, other)] for axis in own]
        free = [other for other in axes if not any(other in found for found in named)]
        partners = (
            found or [other for other in free if self._fits_truth(axis, output, other)]
            for axis, found in enumerate(named)
        )
        return [found[0] if len(found) == 1 else None for found in partners]

    def _is_named_alike(self, axis: int, output: Tensor, other: int) -> bool:
        past, kind, name = self._tensor, self._kinds[axis], _name(output, other)
        if kind == "time":
            return _sense(self._glossary, name) == "horizon" or self._steps_before_horizon(output, other) > 0
        has_kind = kind is not None and kind == self._glossary.kind(output.id, other)
        is_alike = has_kind or (name != "" and name == _name(past, axis))
        return is_alike and output.shape[other] == past.shape[axis] > 1

    def _fits_truth(self, axis: int, output: Tensor, other: int) -> bool:
        """An axis as long as the past needs a name of its own, or it may be the past's."""
        past, name = self._tensor, _name(output, other)
        if not self._future or _sense(self._glossary, name):
            return False
        size = self._future.shape[1] if axis == self._time else past.shape[axis]
        has_own_name = name.isidentifier() and name != _name(past, self._time)
        return output.shape[other] == size > 1 and (size != self._steps or has_own_name)

    def _truth(self, forecast: Layer) -> list[Layer]:
        future, kinds, order = self._future, self._kinds, list(_KINDS_OF_LETTERS.values())
        if not future or any(size > 1 and not kind for kind, size in zip(kinds, self._tensor.shape)):
            return []
        cells = _at_index([future], 2, *self._only.values()) if self._only else future.array()
        if cells is None or ("channel" not in kinds and cells.shape[2] > 1):
            return []
        places = [order.index(kind) if kind else None for kind in kinds]
        cells = _laid_out(cells[: None if "batch" in kinds else 1], places)
        return [Layer("truth", cells, forecast.along, forecast.start, forecast.skipped)]


def _past(glossary: Glossary, useful: Container[int]) -> tuple[Tensor, list[str | None]] | None:
    """The one input that is a series of measurements, and what each of its axes counts."""
    run = glossary.run
    for given in run.series.inputs if run.series else ():
        if given.role == "past":
            return run.tensors[given.tensor], [_KINDS_OF_LETTERS.get(letter) for letter in given.layout]
    found: list[tuple[Tensor, list[str | None]]] = []
    for tensor in (run.tensors[id] for ids in run.inputs.values() for id in ids if id in useful):
        senses = {_sense(glossary, name or "") for name in tensor.axes}
        if "float" in tensor.dtype and senses & {"past", "sequence"} and "time_features" not in senses:
            found.append((tensor, [glossary.kind(*axis) for axis in axes_of(tensor)]))
    return found[0] if len(found) == 1 else None


def forecast_plot(glossary: Glossary, useful: Container[int]) -> Plot | None:
    """`useful` has the tensors that reach the output."""
    found = _past(glossary, useful)
    return _Past(glossary, *found).plot() if found and found[1].count("time") == 1 else None
