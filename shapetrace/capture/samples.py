"""Copies of tensors' values: small ones whole, large ones as a corner with statistics."""

import ctypes
import math

import torch

from shapetrace.capture.memory import storage_of
from shapetrace.schema import Stats, Values

WHOLE_ELEMENTS = 4096
BUDGET_BYTES = 32 << 20
_CORNER_SIDE = 12
_CORNER_ELEMENTS = 2 * _CORNER_SIDE**2

_NUMPY_NAMES = {
    getattr(torch, name): name
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}


def _copy(tensor: torch.Tensor, shape: tuple[int, ...], stats: Stats | None = None) -> Values:
    if tensor.dtype not in _NUMPY_NAMES:
        tensor = tensor.detach().to(torch.complex64 if tensor.is_complex() else torch.float32)
    if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.detach().resolve_conj().resolve_neg().cpu().contiguous()
    # Not .numpy(): that would forbid the model to resize the tensor afterwards.
    address, size = tensor.data_ptr(), tensor.nbytes
    if size and (not address or tensor.untyped_storage().nbytes() < size):
        raise RuntimeError("the tensor has no memory of its own")
    return Values(ctypes.string_at(address, size), _NUMPY_NAMES[tensor.dtype], shape, stats)


def _corner(shape: tuple[int, ...]) -> tuple[int, ...]:
    limits = (_CORNER_ELEMENTS,) if len(shape) == 1 else (1,) * len(shape) + (2, _CORNER_SIDE, _CORNER_SIDE)
    return tuple(map(min, shape, limits[-len(shape) :]))


def _measure(tensor: torch.Tensor) -> Stats:
    strides = tensor.stride()
    if not tensor.is_contiguous():
        # In memory order, and without broadcast copies, the passes below need no copy of their own.
        order = sorted(
            (axis for axis, stride in enumerate(strides) if stride), key=lambda axis: -strides[axis]
        )
        tensor = tensor.as_strided([tensor.shape[axis] for axis in order], [strides[axis] for axis in order])
    if tensor.is_complex():
        tensor = tensor.abs()
    elif tensor.dtype not in _NUMPY_NAMES and tensor.dtype != torch.bfloat16:
        tensor = tensor.float()
    low, high = map(
        float, torch.aminmax(tensor) if tensor.is_contiguous() else (tensor.amin(), tensor.amax())
    )
    if math.isfinite(low) and math.isfinite(high):
        total = float(tensor.sum(dtype=None if tensor.dtype == torch.float32 else torch.float64))
        if not math.isfinite(total):
            total = float(tensor.sum(dtype=torch.float64))
        return Stats(low, high, total / tensor.numel() if math.isfinite(total) else None)
    finite = tensor[tensor.isfinite()]
    stats = _measure(finite) if finite.numel() else Stats(None, None, None)
    stats.has_nan, stats.has_inf = math.isnan(low), bool(tensor.isinf().any())
    return stats


class Sampler:
    """Reads values until the budget is spent. Its second half goes to corners only, so late ops get some."""

    def __init__(self) -> None:
        self.spent = 0

    @property
    def exhausted(self) -> bool:
        return self.spent >= BUDGET_BYTES

    def reuse(self, values: Values) -> Values | None:
        """The same values for another record. They take no more memory, but as much room in a file."""
        self.spent += len(values.data)
        return None if self.exhausted else values

    def read(self, tensor: torch.Tensor, shape: tuple[int, ...], stats: Stats | bool = True) -> Values | None:
        """`stats` says whether to measure a large tensor, or is the result if that is already known."""
        if self.spent >= BUDGET_BYTES or tensor.is_meta or tensor.is_nested:
            return None
        if (
            type(tensor) is not torch.Tensor
            and type(tensor) is not torch.nn.Parameter
            and storage_of(tensor) is None
        ):
            return None
        count = math.prod(shape)
        try:
            if tensor.layout is not torch.strided or tensor.is_quantized:
                if count > WHOLE_ELEMENTS:
                    return None
                tensor = tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense()
            if count <= (WHOLE_ELEMENTS if self.spent < BUDGET_BYTES // 2 else _CORNER_ELEMENTS):
                values = _copy(tensor, shape)
            else:
                tensor, corner = tensor.detach(), _corner(shape)
                measured = _measure(tensor) if stats is True else stats or None
                values = _copy(tensor.as_strided(corner, tensor.stride()), corner, measured)
        except (RuntimeError, TypeError):
            # Under vmap, and in nested or wrapper tensors, there are no plain values to read.
            return None
        self.spent += len(values.data)
        return values
