"""Cuts a forecaster's inputs from a series, as the libraries' loaders and training loops do."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from shapetrace.privacy import typed_text
from shapetrace.records.schema import Notice, Series, SeriesInput, Values
from shapetrace.targets.series.data_file import DataFile
from shapetrace.targets.series.marks import mark_names, time_marks, toy_dates
from shapetrace.targets.series.toy import toy_sample
from shapetrace.targets.specs import Spec

_LARGEST_TOY = 1 << 24  # elements; larger inputs are drawn at random
_STORED_FUTURE = 1 << 16


@dataclass
class Windows:
    """The samples of one batch, each a past and its future. `make_inputs` takes a forecaster's from them."""

    specs: Mapping[str, Spec]  # of the inputs that have a role
    settings: Mapping[str, Any]
    past: int
    values: np.ndarray  # [sample, step, channel]
    dates: np.ndarray | None  # [sample, step]
    notices: list[Notice]
    data: DataFile | None = None

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The inputs by name, but for any whose shape does not fit its role."""
        return {name: array for name, spec in self.specs.items() if (array := self._cut(spec)) is not None}

    @property
    def _mark_settings(self) -> tuple[object, object]:
        return self.settings.get("freq", "h"), self.settings.get("embed", "timeF")

    def _first_step(self, spec: Spec) -> int:
        is_past = spec.role in ("past", "past_marks")
        return 0 if is_past else self.values.shape[1] - _extents(spec, self.settings)[1]

    def _cut(self, spec: Spec) -> np.ndarray | None:
        samples, steps, width = _extents(spec, self.settings)
        if spec.role in ("past", "decoder"):
            source = self.values.copy()
            source[:, self.past :] = 0
        elif spec.role == "future":
            source = self.values
        elif self.dates is None:
            source = np.zeros((*self.values.shape[:2], width))
        else:
            source = time_marks(self.dates, *self._mark_settings)
        first, shape = self._first_step(spec), spec.shape(self.settings)
        block = source[:, first : first + steps]
        if first < 0 or block.shape != (samples, steps, width):
            return None
        order = sorted(range(len(shape)), key=lambda axis: "bt.c".index(spec.layout[axis]))
        return block.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def record(self, ids: Mapping[str, int], has_values: bool) -> Series:
        """What the trace keeps of them, once the run has given the inputs their `ids`."""
        series = Series(self.past)
        for name, spec in self.specs.items():
            if spec.role and name in self.arrays and name in ids:
                series.inputs.append(SeriesInput(ids[name], spec.role, spec.layout, self._first_step(spec)))
        if self.dates is not None:
            series.marks = mark_names(*self._mark_settings)
        if self.data:
            series.target = self.data.target
        elif self.settings.get("features") == "MS":
            series.target = self.values.shape[2] - 1
        if not has_values:  # a file's names and dates are as private as its numbers
            return series
        if self.data:
            series.channels = tuple(map(typed_text, self.data.channels))
        if self.data and self.dates is not None:
            series.dates = _as_text(np.concatenate([self.dates[0], self.dates[1:, -1]]))
        future = self.values[:, self.past :]
        is_forecast = "forecast" in str(self.settings.get("task_name", "forecast"))
        if future.size and is_forecast and any(each.role == "past" for each in series.inputs):
            series.future = _stored_future(future, series.target)
        return series


def _stored_future(future: np.ndarray, target: int | None) -> Values:
    """If it is large, the first sample's leading channels, or its first channel and the target."""
    steps: tuple[int, ...] = ()
    if future.size > _STORED_FUTURE:
        steps = (1, 1, target) if target else ()
        future = future[:1, :, :: target or 1][:, :, : max(_STORED_FUTURE // future.shape[1], 2)]
    return Values(future.astype("<f4").tobytes(), "float32", future.shape, steps=steps)


def toy_windows(specs: Mapping[str, Spec], settings: Mapping[str, Any], seed: int) -> Windows | None:
    """A made-up batch for the inputs that have a role. None if it fills none."""
    specs = {name: spec for name, spec in specs.items() if spec.role}
    if not specs:
        return None
    samples, past, future, channels = _batch_sizes(specs, settings)
    if not 0 < samples * (past + future) * channels <= _LARGEST_TOY:
        return None
    values = np.stack([toy_sample(seed, sample, past, future, channels) for sample in range(samples)])
    dates = toy_dates(samples, past + future, settings.get("freq"))
    windows = Windows(specs, settings, past, values, dates, [])
    windows.notices.append(Notice("toy_series", {"seed": str(seed), "names": ", ".join(windows.arrays)}))
    return windows if windows.arrays else None


def data_windows(
    usual: Mapping[str, Spec], given: Mapping[str, Spec], settings: Mapping[str, Any], data: DataFile
) -> Windows:
    """A batch from the file. An input that the user described by its shape is filled too."""
    specs = _with_roles(usual, given, settings, data)
    samples, past, future, _ = _batch_sizes(specs, settings)
    rows = data.rows_for(samples, past, future)
    steps = np.arange(samples)[:, None] + np.arange(past + future)
    dates = None if data.dates is None else data.dates[rows][steps]
    windows = Windows(specs, settings, past, data.scaled(rows)[steps], dates, data.notices(rows), data)
    marks = mark_names(*windows._mark_settings)
    for name, spec in specs.items():
        is_marks = spec.role in ("past_marks", "decoder_marks")
        if name not in windows.arrays:
            held = f"{len(marks)} time marks" if is_marks else f"{data.values.shape[1]} series"
            sizes = f"{spec.shape(settings)} = ({', '.join(spec.dims or ())})"
            raise data.error(
                f"{past} past steps of {held} cannot fill {name}, which is {sizes}. Change that with --set."
            )
        if spec.role == "past_marks":
            notice = Notice("data_marks", {"freq": str(settings.get("freq")), "names": ", ".join(marks)})
            windows.notices.append(Notice("data_undated") if dates is None else notice)
    return windows


def _with_roles(
    usual: Mapping[str, Spec], given: Mapping[str, Spec], settings: Mapping[str, Any], data: DataFile
) -> dict[str, Spec]:
    specs = {name: spec for name, spec in usual.items() if spec.role and name not in given}
    for name, spec in given.items():
        if not spec.dims or spec.file or spec.bounds or "float" not in (spec.dtype or "float"):
            continue
        role = usual[name].role if name in usual else None
        if role and len(spec.dims) == len(usual[name].layout) and role != "past":
            specs[name] = replace(spec, role=role, layout=usual[name].layout)
        elif all(each.role != "past" for each in (*specs.values(), *(usual[n] for n in usual if n != name))):
            specs[name] = replace(spec, role="past", layout=_layout_of(spec, settings, data.values.shape[1]))
    if all(spec.role != "past" for spec in specs.values()):
        raise data.error(
            "no input is left to take the series. Give one a shape and no values, as in "
            "--input x=B,seq_len=96,enc_in."
        )
    return specs


def _layout_of(spec: Spec, settings: Mapping[str, Any], channels: int) -> str:
    """Where an input that the user described has its samples, steps and channels."""
    dims, shape = spec.dims or (), spec.shape(settings)
    letters = {
        dims.index(dim): letter for dim, letter in zip(("B", "seq_len", "enc_in"), "btc") if dim in dims
    }
    if len(dims) > 2 and "b" not in letters.values():
        letters.setdefault(0, "b")
    for letter, fits in (("c", lambda size: size == channels), ("t", lambda size: size > 1)):
        free = [axis for axis, size in enumerate(shape) if axis not in letters and fits(size)]
        if letter not in letters.values() and len(free) == 1:
            letters[free[0]] = letter
    if "t" not in letters.values() or any(size > 1 for axis, size in enumerate(shape) if axis not in letters):
        raise spec.error(
            f"cannot tell where the steps and the file's {channels} series go in {shape}. "
            "Call those axes seq_len and enc_in, as in B,seq_len=96,enc_in."
        )
    return "".join(letters.get(axis, ".") for axis in range(len(dims)))


def _batch_sizes(specs: Mapping[str, Spec], settings: Mapping[str, Any]) -> tuple[int, int, int, int]:
    """The numbers of samples, past steps, future steps and channels."""
    extents = {spec.role: _extents(spec, settings) for spec in specs.values()}
    past, future = (
        max(settings[name], 0) if type(settings.get(name)) is int else 0 for name in ("seq_len", "pred_len")
    )
    samples, _, channels = extents.get("past") or extents.get("decoder") or next(iter(extents.values()))
    return samples, extents["past"][1] if "past" in extents else past, future, channels


def _extents(spec: Spec, settings: Mapping[str, Any]) -> tuple[int, ...]:
    """An input's numbers of samples, of steps, and of values in each step."""
    sizes = list(zip(spec.layout, spec.shape(settings)))
    return tuple(prod(size for letter, size in sizes if letter in kind) for kind in ("b", "t", "c."))


def _as_text(dates: np.ndarray) -> tuple[str, ...]:
    """As finely as they need, and no more."""
    coarsest = next(
        each for unit in ("D", "m", "s", "ms") if ((each := dates.astype(f"M8[{unit}]")) == dates).all()
    )
    return tuple(text.replace("T", " ") for text in np.datetime_as_string(coarsest).tolist())
