"""Cuts a forecaster's inputs from a series, as the libraries' loaders and training loops do."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from shapetrace.records.schema import Run, Series, SeriesInput, Values
from shapetrace.targets.series.marks import mark_names, time_marks, toy_dates
from shapetrace.targets.series.toy import toy_sample
from shapetrace.targets.specs import Spec

_STORED_FUTURE = 1 << 16  # elements


@dataclass
class Windows:
    """The samples of one batch, each a past and its future. `make_inputs` cuts the inputs from them."""

    values: np.ndarray  # [sample, step, channel]
    dates: np.ndarray  # [sample, step]
    past: int
    settings: Mapping[str, Any]
    specs: Mapping[str, Spec]  # of the inputs that have a role

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """The inputs by name, but for any whose shape does not fit its role."""
        return {name: array for name, spec in self.specs.items() if (array := self._cut(spec)) is not None}

    def _cut(self, spec: Spec) -> np.ndarray | None:
        shape = spec.shape(self.settings)
        samples, steps, width = _extents(spec, shape)
        first = self._first_step(spec, steps)
        if spec.role in ("past", "decoder"):
            source = self.values[..., -width:].copy()
            source[:, self.past :] = 0
        else:
            source = time_marks(self.dates, *self._mark_settings)
        block = source[:, first : first + steps]
        if first < 0 or block.shape != (samples, steps, width):
            return None
        order = sorted(range(len(shape)), key=lambda axis: "bt.c".index(spec.layout[axis]))
        return block.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def record(self, run: Run, has_values: bool) -> Series:
        """What the trace keeps of them, once the run has given the inputs their ids."""
        series = Series(self.past)
        for name, spec in self.specs.items():
            ids = run.inputs.get(name, [])
            if len(ids) == 1 and spec.role and name in self.arrays:
                steps = _extents(spec, run.tensors[ids[0]].shape)[1]
                series.inputs.append(
                    SeriesInput(ids[0], spec.role, spec.layout, self._first_step(spec, steps))
                )
        series.marks = mark_names(*self._mark_settings)
        future = self.values[:, self.past :].astype("<f4")
        if has_values and future.size and "forecast" in str(self.settings.get("task_name", "forecast")):
            if future.size > _STORED_FUTURE:
                future = future[:1, :, : max(_STORED_FUTURE // future.shape[1], 1)]
            series.future = Values(future.tobytes(), "float32", future.shape)
        return series

    @property
    def _mark_settings(self) -> tuple[object, object]:
        return self.settings.get("freq", "h"), self.settings.get("embed", "timeF")

    def _first_step(self, spec: Spec, steps: int) -> int:
        return 0 if spec.role in ("past", "past_marks") else self.values.shape[1] - steps


def windows_for(specs: Mapping[str, Spec], settings: Mapping[str, Any], seed: int) -> Windows | None:
    """The batch for those inputs that have a role. None if none has."""
    specs = {name: spec for name, spec in specs.items() if spec.role}
    if not specs:
        return None
    extents = {spec.role: _extents(spec, spec.shape(settings)) for spec in specs.values()}
    samples = max(extent[0] for extent in extents.values())
    channels = max(extents.get(role, (0, 0, 1))[2] for role in ("past", "decoder"))
    past = extents["past"][1] if "past" in extents else _length(settings, "seq_len")
    future = _length(settings, "pred_len")
    values = np.stack([toy_sample(seed, sample, past, future, channels) for sample in range(samples)])
    # Each sample begins where the last one ended.
    dates = toy_dates(samples * (past + future), settings.get("freq")).reshape(samples, -1)
    return Windows(values, dates, past, settings, specs)


def _length(settings: Mapping[str, Any], name: str) -> int:
    return max(settings[name], 0) if type(settings.get(name)) is int else 0


def _extents(spec: Spec, shape: tuple[int, ...]) -> tuple[int, int, int]:
    """The numbers of samples, of steps, and of values in each step."""
    samples, steps, width = (
        prod(size for size, letter in zip(shape, spec.layout) if letter in letters)
        for letters in ("b", "t", "c.")
    )
    return samples, steps, width
