"""The recorder's one door to axis naming."""

from collections.abc import Mapping
from types import FrameType
from typing import Any

import torch

from shapetrace.schema import Call, Op, Run, Tensor


class AxisTracker:
    """Follows axis names through one run. Torch function handling is off during every method."""

    def __init__(self, run: Run, model: object) -> None:
        self.run = run

    def name_inputs(self, axes: Mapping[str, Any], inputs: Mapping[str, list[Tensor]]) -> None:
        """At the start of a root call. `inputs` has every parameter, also those that hold no tensor."""

    def adopt(self, record: Tensor, owner: torch.nn.Module | None, attribute: str | None) -> None:
        """A tensor that no op made: `owner.attribute`, or one of unknown origin."""

    def inherit(self, record: Tensor, previous: int) -> None:
        """A new version or alias of tensor `previous`, with the same shape."""

    def shape(self, record: Tensor) -> torch.Size:
        """What the model gets for `.shape` and `.size()`."""
        return torch.Size(record.shape)

    def apply(self, op: Op, args: tuple, kwargs: dict, operands: list[torch.Tensor], frame: FrameType) -> None:
        """After every op, failed and opaque ones too. `operands` are the objects behind `op.inputs`.

        `frame` is the innermost Python frame, which may be torch's.
        """

    def see_variable(self, call: Call, name: str, value: int, frame: FrameType) -> None:
        """Inside the trace function, after a line of the model assigned an int to a variable."""

    def finish(self) -> None:
        """Fill in every tensor's `axes`, and the run's `sizes` and `abbreviations`."""
        for tensor in self.run.tensors:
            tensor.axes = (None,) * len(tensor.shape)
