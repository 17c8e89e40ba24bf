"""Copies tensors' values for their records: small ones whole, large ones as a corner with statistics."""

import ctypes
import functools
import math

import torch

from shapetrace.capture.tensors.memory import PLAIN_TENSORS, storage_of
from shapetrace.records.schema import Stats, Values

WHOLE_ELEMENTS = 4096
BUDGET_BYTES = 32 << 20
_NUMPY_AXES = 32
_CORNER_SIDE = 12
_CORNER_ELEMENTS = 2 * _CORNER_SIDE**2

_NUMPY_NAMES = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}


def _copy(tensor: torch.Tensor, shape: tuple[int, ...], stats: Stats | None = None) -> Values:
    dtype = _NUMPY_NAMES.get(tensor.dtype)
    if dtype is None:
        return _copy(tensor.to(torch.complex64 if tensor.is_complex() else torch.float32), shape, stats)
    if not tensor.is_cpu or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.resolve_conj().resolve_neg().cpu()
    # Not .numpy(): that would forbid the model to resize the tensor afterwards.
    tensor = tensor.contiguous()
    address, size = tensor.data_ptr(), tensor.nbytes
    if size and not address:
        raise RuntimeError("the tensor has no memory of its own")
    return Values(ctypes.string_at(address, size), dtype, shape, stats)


@functools.lru_cache(maxsize=1024)
def _corner(shape: tuple[int, ...]) -> tuple[int, ...]:
    limits = (_CORNER_ELEMENTS,) if len(shape) == 1 else (1,) * len(shape) + (2, _CORNER_SIDE, _CORNER_SIDE)
    return tuple(map(min, shape, limits[-len(shape) :]))


def _in_memory_order(tensor: torch.Tensor) -> torch.Tensor:
    """Without broadcast copies, too, so that a pass over it needs no copy of its own."""
    steps = sorted(
        ((stride, size) for stride, size in zip(tensor.stride(), tensor.shape) if stride), reverse=True
    )
    return tensor.as_strided([size for _, size in steps], [stride for stride, _ in steps])


def _mean(tensor: torch.Tensor, largest: float) -> float:
    """Without float64, which MPS and some other accelerators lack."""
    count = tensor.numel()
    if not tensor.is_floating_point() and largest * count < 1 << 63:
        return tensor.sum().item() / count
    wide = torch.float64 if tensor.dtype is torch.float64 else torch.float32
    if largest * count < torch.finfo(wide).max:
        return tensor.sum(dtype=wide).item() / count
    return (tensor.to(wide) / largest).mean().item() * largest


def _measure(tensor: torch.Tensor) -> Stats:
    is_float32 = tensor.dtype is torch.float32
    if not tensor.is_contiguous():
        tensor = _in_memory_order(tensor)
    if not is_float32 and tensor.is_complex():
        tensor = tensor.abs()
    elif not is_float32 and tensor.dtype not in _NUMPY_NAMES and tensor.dtype is not torch.bfloat16:
        tensor = tensor.float()
    low, high = float(tensor.amin().item()), float(tensor.amax().item())  # faster than one aminmax
    if math.isfinite(low) and math.isfinite(high):
        return Stats(low, high, _mean(tensor, max(-low, high)))
    finite = tensor[tensor.isfinite()]
    stats = _measure(finite) if finite.numel() else Stats(None, None, None)
    stats.has_nan, stats.has_inf = math.isnan(low), bool(tensor.isinf().any())
    return stats


class Sampler:
    """Reads values for `TensorTable` until the budget is spent. Past half of it, only corners are kept."""

    def __init__(self, whole_elements: int | None = None, budget_bytes: int | None = None) -> None:
        """The limits are those of a trace unless given. A weight's are always."""
        self.spent = 0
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
            if tensor.requires_grad:
                tensor = tensor.detach()
            if tensor.layout is not torch.strided or tensor.is_quantized:
                if count > WHOLE_ELEMENTS:
                    return None
                tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            elif count and not tensor.untyped_storage().nbytes():  # freed, as sharded weights are
                return None
            most = self._whole_elements if stats else WHOLE_ELEMENTS
            if count <= (most if self.spent < self._budget // 2 else _CORNER_ELEMENTS):
                values = _copy(tensor, shape)
            else:
                corner = _corner(shape)
                measured = _measure(tensor) if stats is True else stats or None
                values = _copy(tensor.as_strided(corner, tensor.stride()), corner, measured)
        except (RuntimeError, TypeError):
            # Under vmap, and in nested or wrapper tensors, there are no plain values to read.
            return None
        self.spent += len(values.data)
        return values

    def read_block(self, tensor: torch.Tensor, shape: tuple[int, ...]) -> Values | None:
        """The leading block of that shape, of a tensor whose corner could be read."""
        if self.spent >= self._budget // 2:
            return None
        values = _copy(tensor.detach().as_strided(shape, tensor.stride()), shape)
        self.spent += len(values.data)
        return values
