"""The numbers behind a report's grids, as the data that `templates/scripts/values/tensor.js` reads."""

from base64 import b64encode
from collections.abc import Callable
from typing import Any

import numpy as np

from shapetrace.analysis.axis_labels import AxisLabels
from shapetrace.analysis.cells.numerals import numeral
from shapetrace.analysis.glossary.axes import Glossary
from shapetrace.analysis.local_names import size_texts
from shapetrace.analysis.plots.plot import axes_of, widest
from shapetrace.records.schema import Run, Tensor, Values
from shapetrace.report.views.value_grids import Precision, cropped, plane, stats_text

# Early panels matter most, so their tensors are shown whole; later ones are cropped to leave room for more.
GENEROUS_CELLS, THRIFTY_CELLS = 4096, 384
BYTES_PER_ENTRY = 130

_BYTES_PER_WHOLE_NUMBER = 5
_LARGEST_EXACT_IN_JAVASCRIPT = 2**53


class PanelTensors:
    """The values, or the gradients, that a book of panels shows, and how much of its budget is `spent`."""

    def __init__(self, glossary: Glossary, budget: int, labels: AxisLabels | None = None) -> None:
        self._run, self._glossary, self._budget, self._labels = glossary.run, glossary, budget, labels
        self.spent = 0.0  # bytes of JSON, by estimate
        self.entries: dict[int, dict[str, Any]] = {}
        self._cells: list[Any] = []
        self._cell_numbers: dict[object, int] = {}

    @property
    def is_full(self) -> bool:
        return self.spent >= self._budget

    def add(
        self, key: int, tensor: Tensor, values: Values, precision_of: Callable[[np.ndarray], Precision]
    ) -> None:
        """`values` are the tensor's own, or those of its gradient."""
        if key in self.entries:
            return
        axes = plane(tensor.shape)
        limit = GENEROUS_CELLS if self.spent < self._budget / 3 else THRIFTY_CELLS
        array = cropped(values.array(), limit, axes)
        precision = precision_of(array)
        entry: dict[str, Any] = {
            "shape": tensor.shape,
            "axes": axis_names(self._run, tensor.id),
            "plane": axes,
            "kind": array.dtype.kind,
            "cells": self._add_cells(array),
            "decimals": precision.decimals,
        }
        if array.shape != tensor.shape:
            entry["held"] = array.shape
            entry["sample"] = values.shape != tensor.shape
        if sequences := self._sequences(tensor):
            entry["sequences"] = sequences
        if values is tensor.values and (lines := self._lines(tensor, array.shape, sequences, limit)):
            entry["lines"] = lines
        if stats := values.stats:
            entry |= {"stats": stats_text(stats), "nan": stats.has_nan, "inf": stats.has_inf}
        if precision.is_noise:
            entry["noise"] = numeral(precision.peak)
        if self._labels and (tracks := self._labels.tracks(tensor.id)):
            entry["tracks"] = [(kind, axis, numbers[: array.shape[axis]]) for kind, axis, numbers in tracks]
            self.spent += len(str(entry["tracks"]))
        self.entries[key] = entry
        self.spent += BYTES_PER_ENTRY

    def _sequences(self, tensor: Tensor) -> list[int]:
        """The axes that count steps or tokens, along which a panel plots."""
        return [ref[1] for ref in axes_of(tensor) if self._glossary.kind(*ref) in ("time", "token")]

    def _lines(self, tensor: Tensor, shown: tuple[int, ...], axes: list[int], limit: int) -> dict[int, Any]:
        """By axis, cells that reach further along it than the grid's, in as many of its slices as fit."""
        lines = {}
        for axis in axes:
            held = widest(tensor, (axis,)) if shown[axis] < tensor.shape[axis] else None
            if held and held.shape[axis] > shown[axis]:
                array = held.array()[tuple(slice(None if at == axis else n) for at, n in enumerate(shown))]
                if array.size > limit:
                    array = array[tuple(slice(None if at == axis else 1) for at in range(array.ndim))]
                lines[axis] = {"held": array.shape, "cells": self._add_cells(array)}
        return lines

    def _add_cells(self, array: np.ndarray) -> int:
        """The number under which these cells are stored. A reshape or a copy holds the same ones."""
        key = array.dtype, array.tobytes()
        if key not in self._cell_numbers:
            self._cell_numbers[key] = len(self._cells)
            self._cells.append(cells := _encoded(array))
            self.spent += len(cells["bytes"]) if type(cells) is dict else _BYTES_PER_WHOLE_NUMBER * len(cells)
        return self._cell_numbers[key]

    def data(self) -> dict[str, Any]:
        return {"tensors": {str(key): entry for key, entry in self.entries.items()}, "cells": self._cells}


def axis_names(scope: Run, tensor: int) -> list[str | None]:
    """A name that comes again gets a prime, as the keys' axis does in attention's scores."""
    names = size_texts(scope, tensor)
    if len(set(names)) == len(names):
        return list(names)
    return [name and name + "′" * names[:axis].count(name) for axis, name in enumerate(names)]


def _encoded(array: np.ndarray) -> dict[str, Any] | list[Any]:
    """Floats go unrounded, as bytes, since the browser works cells out from them."""
    if array.dtype.kind in "biu":
        return [
            cell if abs(cell) < _LARGEST_EXACT_IN_JAVASCRIPT else str(cell) for cell in array.ravel().tolist()
        ]
    floats = np.stack([array.real, array.imag], axis=-1) if array.dtype.kind == "c" else array
    width = max(floats.itemsize, 4)
    return {"width": width, "bytes": b64encode(floats.astype(f"<f{width}").tobytes()).decode()}
