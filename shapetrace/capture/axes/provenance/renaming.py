"""Giving a tensor other axes than its op gave it."""

import sys
from collections.abc import Callable
from types import FrameType

import torch

from shapetrace.capture.axes.algebra.polynomials import Axes
from shapetrace.records.schema import Tensor


class Renaming:
    """Used where a loop or a branch shows that the names of a tensor hold only for the path that ran."""

    def __init__(self, axes: dict[int, Axes], record_of: Callable[[torch.Tensor], Tensor | None]) -> None:
        self._axes, self._record_of = axes, record_of
        self.pending: list[tuple[FrameType | None, int, Axes]] = []  # a frame, a tensor's id, its own axes

    def for_good(self, tensor: torch.Tensor, axes: Axes) -> None:
        if record := self._record_of(tensor):
            self._axes[record.id] = axes

    def within(self, frame: FrameType | None, tensor: torch.Tensor, axes: Axes) -> None:
        """Until that frame ends. Its callers know the tensor as it is, whatever the frame takes it for."""
        if record := self._record_of(tensor):
            self.restore()
            self.pending.append((frame, record.id, self._axes[record.id]))
            self._axes[record.id] = axes

    def restore(self, everything: bool = False) -> None:
        """Undo what held within frames that have ended."""
        while self.pending and (everything or not _is_running(self.pending[-1][0])):
            _, tensor, self._axes[tensor] = self.pending.pop()


def _is_running(frame: FrameType | None) -> bool:
    inner: FrameType | None = sys._getframe()
    while inner is not None and inner is not frame:
        inner = inner.f_back
    return inner is not None
