"""Copies and measures the elements of one strided tensor, for `Sampler`.

A call of torch costs microseconds, and every op gives a tensor to read. So the usual one, on the CPU and of a
type that NumPy has, is read through NumPy. Any other is first cut down and converted to such a one.
"""

import ctypes
import math

import numpy as np
import torch

from shapetrace.records.schema import Stats, Values

_NUMPY_TYPES = {
    getattr(torch, name): (name, np.dtype(name))
    for name in "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()  # noqa: SIM905
}
_memory_at = (ctypes.c_char * (1 << 48)).from_address
_LARGEST_FLOAT32 = torch.finfo(torch.float32).max
_ONE_THREAD_ELEMENTS = 1 << 20  # torch takes longer to start than NumPy, but has more threads


def read_out(
    tensor: torch.Tensor, shape: tuple[int, ...], block: tuple[int, ...], stats: Stats | bool = False
) -> Values:
    """The leading `block` of a tensor of that `shape`. `stats` are its own, or say whether to measure it.

    Raises RuntimeError if the tensor has no memory of its own, as under vmap.
    """
    known = _NUMPY_TYPES.get(tensor.dtype)
    if 0 in shape and known:
        return Values(b"", known[0], block)
    storage = tensor.untyped_storage()
    if not (size := storage.nbytes()) and 0 not in shape:  # freed, as sharded weights are
        raise RuntimeError("the tensor has no memory")
    if known is None or not tensor.is_cpu or tensor.is_neg() or tensor.is_conj():
        tensor = tensor.detach()
        part = tensor if block == shape else tensor.as_strided(block, tensor.stride())
        if known is None:
            part = part.to(torch.complex64 if part.is_complex() else torch.float32)
        measured = _measure(tensor) if stats is True else stats
        return read_out(part.resolve_conj().resolve_neg().cpu(), block, block, measured)
    name, dtype = known
    if not (address := storage.data_ptr()):
        raise RuntimeError("the tensor has no memory of its own")
    # Not .numpy(): that would forbid the model to resize the tensor afterwards.
    width = dtype.itemsize
    strides = None if tensor.is_contiguous() else [stride * width for stride in tensor.stride()]
    memory = memoryview(_memory_at(address))[:size]
    array = np.ndarray(shape, dtype, memory, tensor.storage_offset() * width, strides)
    if stats is True:
        tensor = tensor.detach() if tensor.requires_grad else tensor
        is_usual = name == "float32" and strides is None and array.size <= _ONE_THREAD_ELEMENTS
        stats = _measure_usual(tensor, array) if is_usual else _measure(tensor)
    if block != shape:
        array = array[tuple(map(slice, block))]
    return Values(array.tobytes(), name, block, stats or None)


def _measure_usual(tensor: torch.Tensor, array: np.ndarray) -> Stats:
    low, high = array.item(array.argmin()), array.item(array.argmax())  # NaN, if there is one
    if max(-low, high) * array.size < _LARGEST_FLOAT32:
        return Stats(low, high, tensor.sum().item() / array.size)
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
    is_float32 = tensor.dtype is torch.float32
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
