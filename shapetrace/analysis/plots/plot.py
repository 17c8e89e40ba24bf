"""What a plot shows, and how it gets whole lines and planes from a tensor's record."""

from typing import Literal

import numpy as np
from msgspec import Struct

from shapetrace.records.schema import AxisRef, Tensor, Values

PlotKind = Literal[
    "input", "forecast", "decomposition", "recombination", "spectrum", "frequencies", "lags",
    "attention", "fused_attention", "image", "feature_map",
]  # fmt: skip

_FEWEST = 24  # positions; so short a part of a longer axis is only its corner


class Layer(Struct):
    """One curve or picture, in all the slices that were recorded."""

    role: str  # "trend"
    cells: np.ndarray  # the leading ones, with the plot's axes
    along: AxisRef  # the axis that it runs along; of a picture, the horizontal one
    start: int = 0  # the plot's position of its first cell
    skipped: int = 0  # how many positions of `along` come before that cell
    number: int = 0  # among the model's outputs, if that is its role


class Plot(Struct, eq=False):
    """Cells at the same indices in its layers belong to one slice, such as one channel of one sample."""

    kind: PlotKind
    axes: tuple[AxisRef, ...]  # for each axis of the layers, that of a tensor which it is
    drawn: tuple[int, ...]  # of those, the one along a curve, or a picture's colours, rows and columns
    layers: list[Layer]
    op: int | None = None  # that completes it; None for the model's inputs and outputs
    step: int = 1  # how far apart a picture's cells lie
    is_raw: bool = False  # its data have passed no layer yet
    is_shifted: bool = False  # its positions are no longer the frequencies or lags, as after `x[1:]`
    only: dict[int, int] = {}  # by axis, the index of the one position that the layers have, if it is not 0


def axes_of(tensor: Tensor) -> tuple[AxisRef, ...]:
    return tuple([(tensor.id, axis) for axis in range(len(tensor.shape))])


def widest(tensor: Tensor, axes: tuple[int, ...]) -> Values | None:
    """The part of its record that reaches furthest along these axes, unless that is too little to plot."""

    def reach(held: Values) -> list[int]:
        return [held.shape[axis] * (held.steps[axis] if held.steps else 1) for axis in axes]

    def is_undistorted(held: Values) -> bool:
        """A picture may be thinned, alike in both directions. A curve may not."""
        return not held.steps or (len(axes) > 1 and held.steps[axes[-1]] == held.steps[axes[-2]] > 1)

    enough = [
        held
        for held in (tensor.values, *tensor.blocks)
        if held and held.data and is_undistorted(held)
        if all(far >= min(tensor.shape[axis], _FEWEST) for axis, far in zip(axes, reach(held)))
    ]
    return max(enough, key=lambda held: (reach(held), len(held.data)), default=None)


def curves(axis: int, **tensors: Tensor) -> list[Layer]:
    """A layer for each role, or none unless all were recorded. A complex number gives its magnitude."""
    layers = []
    for role, tensor in tensors.items():
        if (held := widest(tensor, (axis,))) is None:
            return []
        cells = held.array()
        layers.append(Layer(role, abs(cells) if cells.dtype.kind == "c" else cells, (tensor.id, axis)))
    return layers
