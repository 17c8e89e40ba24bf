"""How finely a tensor's recorded values are shown, and its first slice as a table for the notes."""

from collections.abc import Callable, Sequence
from math import floor, isfinite, log10, prod

import numpy as np
from msgspec import Struct

from shapetrace.analysis.axis_labels import AxisLabels
from shapetrace.analysis.cells.numerals import NOISE, numeral
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.local_names import size_text
from shapetrace.ops.expressions import Apply, Node, Read
from shapetrace.ops.formulas import Formula
from shapetrace.records.schema import Run, Stats, Tensor

MAX_ROWS, MAX_COLUMNS = 8, 12
DECIMALS = 3
_SUMMING = frozenset({"reduce", "linear", "matmul", "conv", "pool", "norm", "fft", "cumulative"})


class Grid(Struct, frozen=True):
    """The first slice of a tensor as a table of text."""

    caption: str  # "[0, :, :]"; empty for a scalar
    row_axis: str | None  # its name, if it has one
    column_axis: str | None
    rows: tuple[int, ...]  # the indices shown; empty for a vector or scalar, which is one row of cells
    columns: tuple[int, ...]  # empty for a scalar
    cells: tuple[tuple[str, ...], ...]
    cut: bool  # the slice has more rows or columns than these
    row_labels: Sequence[str] = ()  # a date or a column name for each, or none at all
    column_labels: Sequence[str] = ()


def plane(shape: tuple[int, ...]) -> tuple[int, ...]:
    """The axes drawn as rows and columns: the last two, passing over trailing axes of size 1."""
    rank = len(shape)
    while rank > 2 and shape[rank - 1] == 1:
        rank -= 1
    return tuple(range(max(rank - 2, 0), rank))


def cropped(array: np.ndarray, limit: int, keep: tuple[int, ...]) -> np.ndarray:
    """A leading corner of at most `limit` cells. The axes in `keep` give way last."""
    if array.size <= limit:
        return array
    shape = list(array.shape)
    while prod(shape) > limit:
        others = [axis for axis, size in enumerate(shape) if axis not in keep and size > 2]
        longest = max(others or range(len(shape)), key=shape.__getitem__)
        shape[longest] = (shape[longest] + 1) // 2
    return array[tuple(map(slice, shape))]


def finite_peak(array: np.ndarray) -> float:
    sizes = np.abs(array)
    peak = float(sizes.max(initial=0))
    return peak if isfinite(peak) else float(np.max(sizes, where=np.isfinite(sizes), initial=0))


def is_sum_of_two(formula: Formula | None) -> bool:
    """Whether each cell is one cell plus or minus another, or a number."""
    match formula and formula.value:
        case Apply("add" | "subtract", terms):
            return all(type(term) is Read or not isinstance(term, Node) for term in terms)
    return False


class Precision(Struct):
    """How a grid rounds a tensor's cells, in the notes and in `templates/scripts/values/tensor.js` alike."""

    peak: float  # the largest finite magnitude
    decimals: int  # one fewer from 10, from 100 and from 1000 on
    is_noise: bool


class Precisions:
    """Chooses the precision of each tensor of one run, for a `ValueBook`."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self._formulas, self._run = formulas, formulas.run
        self._peaks: dict[int, float] = {}
        self._noise: dict[tuple[int, float], bool] = {}  # by tensor and peak, which a cropped grid may lower

    def of(self, tensor: Tensor, array: np.ndarray) -> Precision:
        """At most three decimals and four digits; of small values, three digits of the largest."""
        peak = finite_peak(array)
        noise = peak < NOISE and self._is_noise(tensor.id, peak)
        is_small = 0 < peak < 0.01 and not noise
        return Precision(peak, min(DECIMALS - 1 - floor(log10(peak)), 300) if is_small else DECIMALS, noise)

    def _peak(self, tensor: int) -> float:
        """The largest finite magnitude among the recorded cells."""
        if tensor not in self._peaks:
            values = self._run.tensors[tensor].values
            self._peaks[tensor] = finite_peak(values.array()) if values else 0.0
        return self._peaks[tensor]

    def _is_noise(self, tensor: int, peak: float) -> bool:
        """Whether tiny values are what rounding left of a sum that cancels, rather than tiny in earnest."""
        trail: list[tuple[int, float]] = []  # back through the largest operands; all have the same answer
        while (answer := self._noise.get((tensor, peak))) is None:
            trail.append((tensor, peak))
            self._noise[tensor, peak] = False
            operands, sums = self._operands(tensor) if 0 < peak < NOISE else ((), False)
            if sums and peak < NOISE * min(filter(None, map(self._peak, operands)), default=0):
                self._noise[tensor, peak] = True
            elif operands:
                tensor = operands[0] if sums else max(operands, key=self._peak)
                peak = self._peak(tensor)
        self._noise.update(dict.fromkeys(trail, answer))
        return answer

    def _operands(self, tensor: int) -> tuple[Sequence[int], bool]:
        """Those of the op that made a tensor, and whether it sums them."""
        if (maker := self._run.tensors[tensor].op) is None:
            return (), False
        op = self._run.ops[maker]
        family = op.action and op.action.family
        # An assignment does not read the tensor that it writes to, but leaves the rest of it as it was.
        operands = op.inputs if family == "assign" else op.reads
        return operands, family in _SUMMING or is_sum_of_two(self._formulas.of(op).formula)


def _rounded(array: np.ndarray, decimals: int) -> np.ndarray:
    if array.dtype.kind in "biu":
        return array
    if array.dtype.kind == "c":
        parts = _rounded(np.stack([array.real, array.imag], axis=-1), decimals)
        return parts.view(np.complex128)[..., 0]
    sizes = np.abs(array := array.astype(np.float64))
    scale = 10.0 ** (decimals - np.searchsorted([10, 100, 1000], sizes, "right"))
    return np.rint(array * scale) / scale + 0.0  # adding 0 turns −0 into 0


def stats_text(stats: Stats) -> dict[str, str]:
    if stats.min is None or stats.max is None or stats.mean is None:
        return {}
    cancelled = 1e-6 * min(max(-stats.min, stats.max), 1.0)  # a mean below this is rounding noise
    return {"min": numeral(stats.min), "max": numeral(stats.max), "mean": numeral(stats.mean, cancelled)}


def first_slice(
    tensor: Tensor, scope: Run, precision: Callable[[np.ndarray], Precision], labels: AxisLabels | None = None
) -> Grid | None:
    """`scope` is the run as the page sees it, which has the page's own names for sizes."""
    if tensor.values is None or not tensor.values.data:
        return None
    axes = plane(tensor.shape)
    limits = dict(zip(reversed(axes), (MAX_COLUMNS, MAX_ROWS)))
    array = tensor.values.array()
    index = tuple(slice(limits[axis]) if axis in axes else 0 for axis in range(array.ndim))
    cells = _rounded(np.asarray(array[index]), precision(array).decimals)
    sizes = dict(zip(axes, cells.shape))

    def subscript(axis: int) -> str:
        return "0" if axis not in axes else ":" if sizes[axis] == tensor.shape[axis] else f":{sizes[axis]}"

    row_axis, column_axis = [None, None, *(size_text(scope, tensor.id, axis) for axis in axes)][-2:]
    named = [(labels and labels.along(tensor.id, axis, across=axes)) or () for axis in axes]
    row_labels, column_labels = [(), (), *named][-2:]
    return Grid(
        caption=f"[{', '.join(map(subscript, range(array.ndim)))}]" if axes else "",
        row_axis=row_axis,
        column_axis=column_axis,
        rows=tuple(range(cells.shape[0])) if len(axes) == 2 else (),
        columns=tuple(range(cells.shape[-1])) if axes else (),
        cells=tuple(tuple(map(numeral, row)) for row in np.atleast_2d(cells).tolist()),
        cut=any(size < tensor.shape[axis] for axis, size in sizes.items()),
        row_labels=row_labels[:MAX_ROWS],
        column_labels=column_labels[:MAX_COLUMNS],
    )
