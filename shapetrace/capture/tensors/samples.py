"""Copies tensors' values for their records: small ones whole, large ones as a corner with statistics."""

import functools
import math
from operator import mul

import torch

from shapetrace.capture.tensors.memory import PLAIN_TENSORS, storage_of
from shapetrace.capture.tensors.readout import read_out
from shapetrace.records.schema import Stats, Values

WHOLE_ELEMENTS = 4096
BUDGET_BYTES = 32 << 20
_NUMPY_AXES = 32
_CORNER_SIDE = 12
_CORNER_ELEMENTS = 2 * _CORNER_SIDE**2


@functools.lru_cache(maxsize=1024)
def corner_of(shape: tuple[int, ...]) -> tuple[int, ...]:
    limits = (_CORNER_ELEMENTS,) if len(shape) == 1 else (1,) * len(shape) + (2, _CORNER_SIDE, _CORNER_SIDE)
    return tuple(map(min, shape, limits[-len(shape) :]))


class Sampler:
    """Reads values for `TensorTable` until the budget is spent. Past half of it, only corners are kept."""

    def __init__(self, whole_elements: int | None = None, budget_bytes: int | None = None) -> None:
        """The limits are those of a trace unless given. A weight's are always."""
        self.spent = 0
        self.has_cut = False  # of some tensor it has kept only a corner
        self._whole_elements, self._budget = whole_elements or WHOLE_ELEMENTS, budget_bytes or BUDGET_BYTES

    @property
    def exhausted(self) -> bool:
        return self.spent >= self._budget

    def reuse(self, values: Values) -> Values | None:
        """The same values for another record. They take no more memory, but as much room in a file."""
        self.spent += len(values.data)
        return None if self.exhausted else values

    def read(self, tensor: torch.Tensor, shape: tuple[int, ...], stats: Stats | bool = True) -> Values | None:
        """`stats` says whether to measure a large tensor, or is the result if that is already known."""
        if self.spent >= self._budget or tensor.is_meta or tensor.is_nested or len(shape) > _NUMPY_AXES:
            return None
        if type(tensor) not in PLAIN_TENSORS and storage_of(tensor) is None:
            return None
        count = math.prod(shape)
        try:
            if tensor.layout is not torch.strided or tensor.is_quantized:
                if count > WHOLE_ELEMENTS:
                    return None
                tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
            most = self._whole_elements if stats else WHOLE_ELEMENTS
            if count <= (most if self.spent < self._budget // 2 else _CORNER_ELEMENTS):
                values = read_out(tensor, shape, shape)
            else:
                values, self.has_cut = read_out(tensor, shape, corner_of(shape), stats), True
        except (RuntimeError, TypeError, ValueError):
            # Under vmap, and in nested or wrapper tensors, there are no plain values to read.
            return None
        self.spent += len(values.data)
        return values

    def read_block(
        self, tensor: torch.Tensor, shape: tuple[int, ...], steps: tuple[int, ...]
    ) -> Values | None:
        """A leading block, its cells `steps` apart if given, of a tensor whose corner could be read."""
        if self.spent >= self._budget // 2 or tensor.layout is not torch.strided:
            return None
        if steps:
            tensor = tensor.detach().as_strided(shape, list(map(mul, tensor.stride(), steps)))
        values = read_out(tensor, tuple(tensor.shape), shape)
        values.steps = steps
        self.spent += len(values.data)
        return values
