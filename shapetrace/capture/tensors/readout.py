"""Copies and measures the elements of one strided tensor, for `Sampler`.

A call of torch costs microseconds, and every op gives a tensor to read. So the usual one, on the CPU and of a
type that NumPy has, is read through NumPy. Any other is first cut down and converted to such a one.
"""

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shapetrace.records.schema import Stats, Values

_NUMPY_TYPES = {
    getattr(torch, name): (name, np.dtype(name))
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}
_memory_at: Callable[[int], Any] = (ctypes.c_char * (1 << 48)).from_address
_LARGEST_FLOAT32 = torch.finfo(torch.float32).max
_ONE_THREAD_ELEMENTS = 1 << 20  # torch takes longer to start than NumPy, but has more threads


def read_out(
    tensor: torch.Tensor, shape: tuple[int, ...], block: tuple[int, ...], stats: Stats | bool = False
) -> Values:
    """The leading `block` of a tensor of that `shape`. `stats` are its own, or say whether to measure it.

    Raises RuntimeError if the tensor has no memory of its own, as under vmap.
    """
    known, storage = _NUMPY_TYPES.get(tensor.dtype), tensor.untyped_storage()
    if not storage.nbytes() and 0 not in shape:
        raise RuntimeError("the tensor's memory was freed, as that of sharded weights is")
    if known is None or not tensor.is_cpu or tensor.is_neg() or tensor.is_conj():
        return _converted(tensor.detach(), block, stats)
    if not storage.data_ptr() and 0 not in shape:
        raise RuntimeError("the tensor has no memory of its own")
    name, dtype = known
    # Not .numpy(): that would forbid the model to resize the tensor afterwards.
    memory = _memory_at(tensor.data_ptr())
    if block == shape and stats is not True and tensor.is_contiguous():
        return Values(memory[: tensor.nbytes], name, block, stats or None)
    strides, count = _layout(shape, tensor.stride(), dtype.itemsize)
    if stats is True:
        is_usual = name in ("float32", "complex64") and 0 < count <= _ONE_THREAD_ELEMENTS
        stats = _measure_usual(tensor, np.ndarray(count, dtype, memory)) if is_usual else _measure(tensor)
    return Values(np.ndarray(block, dtype, memory, 0, strides).tobytes(), name, block, stats or None)


@functools.lru_cache(maxsize=1024)
def _layout(shape: tuple[int, ...], strides: tuple[int, ...], width: int) -> tuple[tuple[int, ...], int]:
    """The strides in bytes, and the number of cells if they lie side by side in some order, or else 0."""
    count = 1
    for stride, size in sorted(zip(strides, shape)):
        count *= size if stride == count or size == 1 else 0
    return tuple(stride * width for stride in strides), count


def _converted(tensor: torch.Tensor, block: tuple[int, ...], stats: Stats | bool) -> Values:
    part = tensor if block == tensor.shape else tensor.as_strided(block, tensor.stride())
    if part.dtype not in _NUMPY_TYPES:
        part = part.to(torch.complex64 if part.is_complex() else torch.float32)
    part = part.resolve_conj().resolve_neg().cpu()
    return read_out(part, block, block, _measure(tensor) if stats is True else stats)


def _measure_usual(tensor: torch.Tensor, cells: np.ndarray) -> Stats:
    if cells.dtype.kind == "c":
        with np.errstate(all="ignore"):
            cells = np.abs(cells)  # several times as fast as torch's
        tensor = torch.from_numpy(cells)
    low, high = cells.item(cells.argmin()), cells.item(cells.argmax())  # NaN, if there is one
    if max(-low, high) * cells.size < _LARGEST_FLOAT32:
        total = (tensor.detach() if tensor.requires_grad else tensor).sum().item()
        return Stats(low, high, total / cells.size)
    return _measure(tensor)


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
    tensor, is_float32 = tensor.detach(), tensor.dtype is torch.float32
    if not tensor.is_contiguous():
        tensor = _in_memory_order(tensor)
    if not is_float32 and tensor.is_complex():
        tensor = tensor.abs()
    elif not is_float32 and tensor.dtype not in _NUMPY_TYPES and tensor.dtype is not torch.bfloat16:
        tensor = tensor.float()
    low, high = float(tensor.amin().item()), float(tensor.amax().item())  # faster than one aminmax
    if math.isfinite(low) and math.isfinite(high):
        return Stats(low, high, _mean(tensor, max(-low, high)))
    finite = tensor[tensor.isfinite()]
    stats = _measure(finite) if finite.numel() else Stats(None, None, None)
    stats.has_nan, stats.has_inf = math.isnan(low), bool(tensor.isinf().any())
    return stats
