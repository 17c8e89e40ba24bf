"""Carries the dates and column names of a forecaster's inputs to the axes of the tensors made from them.

A position keeps its label where an op's formula reads it from one position of a labelled axis, or from the
middle of a window. Sizes play no part: after `Linear(seq_len, seq_len)` the axis has no dates.
"""

from collections.abc import Container, Hashable
from math import prod
from typing import Literal, NamedTuple

import numpy as np

from shapetrace.analysis.mixing.origins import CellFormula, Origins
from shapetrace.analysis.mixing.tables import grid_of
from shapetrace.gc_pause import collector_paused
from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import Affine, Along, Index
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.functions import softmax
from shapetrace.ops.rewriting import free_indices
from shapetrace.records.schema import Series, SeriesInput

_NONE, _SEVERAL = -1, -2  # in place of a number: padding, and a position where labels that differ have met
_MAX_POSITIONS = 1 << 20

LabelKind = Literal["sample", "step", "column"]


class Track(NamedTuple):
    """For each position along one axis, the number of its sample, of its step or of its column."""

    kind: LabelKind
    axis: int
    numbers: tuple[int, ...]


class AxisLabels:
    """The labels of one run's tensors, for the headers of grids and for plots."""

    @collector_paused()
    def __init__(self, series: Series, origins: Origins) -> None:
        self.columns, self.dates = series.channels + series.marks, series.dates
        self._series = series
        self._is_one_sample = False
        self._tracks = {
            each.tensor: self._of_input(each, origins.run.tensors[each.tensor].shape)
            for each in series.inputs
        }
        passed: dict[Hashable, tuple[Track, ...]] = {}
        for vertex, origin in origins.items():
            if (
                origin.rule
                and not origin.whole
                and any(given := tuple(map(self._tracks.get, origin.tensors)))
            ):
                if (key := (origin.rule, given)) not in passed:
                    passed[key] = _through(origin.rule, given)
                self._tracks[vertex] = passed[key]

    def _of_input(self, given: SeriesInput, shape: tuple[int, ...]) -> tuple[Track, ...]:
        series, tracks = self._series, []
        first, count = (
            (len(series.channels), len(series.marks)) if "marks" in given.role else (0, len(series.channels))
        )
        for axis, (letter, size) in enumerate(zip(given.layout, shape)):
            if letter == "b" and series.dates:
                tracks.append(Track("sample", axis, tuple(range(size))))
            elif letter == "t" and series.dates:
                tracks.append(Track("step", axis, tuple(range(given.first_step, given.first_step + size))))
            elif letter == "c" and size == count:
                tracks.append(Track("column", axis, tuple(range(first, first + size))))
        self._is_one_sample = all(size == 1 for letter, size in zip(given.layout, shape) if letter == "b")
        return tuple(tracks)

    def tracks(self, tensor: int) -> list[Track]:
        """Those that label some position. A step has a date only where its sample is known."""
        tracks = [track for track in self._tracks.get(tensor, ()) if max(track.numbers, default=_NONE) >= 0]
        samples = [track for track in tracks if track.kind == "sample"]
        if self._is_one_sample:
            return [track for track in tracks if track.kind != "sample"]
        steps = [track for track in tracks if track.kind == "step" and len(samples) == 1]
        return [track for track in tracks if track.kind == "column"] + (steps + samples if steps else [])

    def along(self, tensor: int, axis: int, sample: int = 0, across: Container[int] = ()) -> list[str] | None:
        """A name or date for each position, empty where it has none. None if the axis has no labels.

        `sample` is the position along the axis that holds the samples. Labels that are to hold `across` that
        axis cannot be dates.
        """
        tracks = self.tracks(tensor)
        track = next((track for track in tracks if track.axis == axis and track.kind != "sample"), None)
        if track is None:
            return None
        if track.kind == "column":
            return [_entry(self.columns, number) for number in track.numbers]
        samples = next((each for each in tracks if each.kind == "sample"), None)
        if samples and samples.axis == axis:
            return [_entry(self.dates, *pair) for pair in zip(track.numbers, samples.numbers)]
        if samples and samples.axis in across:
            return None
        shift = samples.numbers[sample] if samples else 0
        return [_entry(self.dates, number, shift) for number in track.numbers]


def _entry(texts: tuple[str, ...], number: int, shift: int = 0) -> str:
    return texts[number + shift] if min(number, shift) >= 0 and number + shift < len(texts) else ""


def _through(rule: CellFormula, given: tuple[tuple[Track, ...] | None, ...]) -> tuple[Track, ...]:
    """The tracks of a formula's result, from those of the tensors in `rule.ids`."""
    own = dict(zip(rule.ids, given))
    found: dict[tuple[LabelKind, int], tuple[int, ...]] = {}
    for access in rule.formula.accesses():
        for track in () if access.steers else own.get(access.tensor.id) or ():
            if read := _read(rule.formula, access, track):
                axis, numbers = read
                if (before := found.setdefault((track.kind, axis), numbers)) != numbers:
                    found[track.kind, axis] = tuple(map(_agreed, before, numbers))
    return tuple(Track(kind, axis, numbers) for (kind, axis), numbers in found.items())


def _agreed(first: int, second: int) -> int:
    return second if first in (_NONE, second) else first if second == _NONE else _SEVERAL


def _read(formula: Formula, access: Access, track: Track) -> tuple[int, tuple[int, ...]] | None:
    """The one axis of the result along which the access reads the track, and the numbers that it reads."""
    place = access.position[track.axis]
    binder = access.binders.get(place) if isinstance(place, Index) else None
    if isinstance(binder, Along) and binder.function == softmax.__name__:
        place = binder.at[0]  # unlike a sort or an FFT, it leaves each position what it was
    is_kept = isinstance(place, Index) and place.size == len(track.numbers) and not access.guards
    if is_kept and place in formula.position:
        return formula.position.index(place), track.numbers  # as most axes are read
    free = [index for index in free_indices(place) if index in formula.position]
    taps = [index for index in free_indices(place) if index not in free]
    is_wide = any(tap.size > 1 for tap in taps)
    is_window = isinstance(place, Affine) and track.kind == "step" and all(tap.size % 2 for tap in taps)
    if not free or (is_wide and not is_window) or prod(index.size for index in free) > _MAX_POSITIONS:
        return None
    at = grid_of(free) | {tap: np.full([1] * len(free), tap.size // 2) for tap in taps}
    places, is_known = evaluate(place, at, lambda _: None)
    if not (np.all(is_known) and track.numbers):
        return None
    is_read = (places >= 0) & (places < len(track.numbers))
    for guard in access.guards:
        if set(free_indices(guard)) <= at.keys():
            holds, is_known = evaluate(guard, at, lambda _: None)
            is_read = is_read & ((holds != 0) | ~is_known)
    numbers = np.where(is_read, np.take(track.numbers, places.astype(np.intp), mode="clip"), _NONE)
    numbers = np.broadcast_to(numbers, [index.size for index in free])
    if not numbers.size or (line := _only_line(free, numbers)) is None:
        return None
    index, numbers = line
    # A window that is padded on one side, or that strides, is not the step in its middle.
    if is_wide and (numbers[0] < 0 or (np.diff(numbers) != 1).any()):
        return None
    return formula.position.index(index), tuple(numbers.tolist())


def _only_line(free: list[Index], numbers: np.ndarray) -> tuple[Index, np.ndarray] | None:
    """Where an axis is split into several, the one along which its numbers change, if it is one alone."""
    changing = [axis for axis in range(len(free)) if len(free) == 1 or np.ptp(numbers, axis).any()]
    if len(changing) != 1:
        return None
    return free[changing[0]], np.moveaxis(numbers, changing[0], -1)[(0,) * (len(free) - 1)]
