"""Measures the gradients that arrive for one tensor, without keeping more of them than it must."""

import math

import torch

from shapetrace.capture.tensors.memory import is_dense
from shapetrace.capture.tensors.samples import Sampler
from shapetrace.records.gradients import TensorGradient
from shapetrace.records.schema import Tensor

_HELD_BYTES = 1 << 30
_BLOCK = 1 << 20  # a float32 sum of many more squares is off in its third digit
_SAFE_NORMS = 1e-12, 1e12  # beyond these, the squares may have underflowed or overflowed


def norm_of(gradient: torch.Tensor) -> float:
    """NaN if it holds one, and otherwise infinite if it holds an infinity."""
    if gradient.layout is not torch.strided:
        gradient = (gradient.coalesce() if gradient.is_sparse else gradient).values()
    if gradient.is_complex():
        gradient = torch.view_as_real(gradient.resolve_conj())  # many times as fast
    if gradient.element_size() < 4:
        gradient = gradient.float()
    if gradient.numel() > _BLOCK and gradient.is_contiguous():
        norms = list(map(norm_of, gradient.view(-1).split(_BLOCK)))
        return math.nan if any(map(math.isnan, norms)) else math.hypot(*norms)
    norm = torch.linalg.vector_norm(gradient).item()
    if _SAFE_NORMS[0] < norm < _SAFE_NORMS[1] or not gradient.numel():
        return norm
    if gradient.dtype is torch.float32:
        return torch.linalg.vector_norm(gradient.cpu(), dtype=torch.float64).item()
    largest = gradient.abs().max().item()
    if not 0 < largest < math.inf:
        return largest
    return torch.linalg.vector_norm(gradient / largest).item() * largest


def _has_gaps(gradient: torch.Tensor) -> bool:
    is_plain = type(gradient) is torch.Tensor and is_dense(gradient)
    return is_plain and not gradient.is_contiguous() and gradient.untyped_storage().nbytes() > gradient.nbytes


class GradientSum:
    """The gradient so far of one place in the autograd graph, which several records may share."""

    __slots__ = ("comes_in_parts", "measured", "record", "total", "view_version")

    def __init__(self, record: Tensor | None, view_version: int | None = None) -> None:
        self.record = record  # the first; a parameter that no op reads has none
        self.view_version = view_version  # of the memory, if the place is a view's own node
        self.measured: TensorGradient | None = None
        self.total: torch.Tensor | None = None  # only if more may arrive
        self.comes_in_parts = False  # even within one pass

    def give_up(self) -> None:
        """A gradient has arrived, but the sum is unknown from now on."""
        self.measured, self.total = TensorGradient(-1), None


class Meter:
    """Adds to sums and measures them. It holds copies for later additions on the CPU, up to a limit."""

    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self._bytes_left = _HELD_BYTES

    def add(self, target: GradientSum, gradient: torch.Tensor, expects_more: bool) -> TensorGradient:
        """What cannot be measured has no norm. It never raises, since it runs in the program's own pass."""
        is_first, target.measured = target.measured is None, TensorGradient(-1)
        try:
            if target.total is not None:
                gradient = target.total = target.total + gradient.cpu()
            elif not is_first:
                return target.measured
            elif expects_more or target.comes_in_parts:
                self._hold(target, gradient)
            self._measure(gradient, target.record, target.measured)
        except (RuntimeError, TypeError):  # under vmap, or in a subclass that has no plain values
            target.total = None
        return target.measured

    def _hold(self, target: GradientSum, gradient: torch.Tensor) -> None:
        size = 0 if gradient.is_sparse else gradient.numel() * gradient.element_size()
        if size <= self._bytes_left:
            self._bytes_left -= size
            target.total = gradient.to("cpu", copy=True)

    def _measure(self, gradient: torch.Tensor, record: Tensor | None, measured: TensorGradient) -> None:
        if _has_gaps(gradient):  # as a part of a `cat`'s has. Copying it is faster than going round them
            gradient = gradient.clone()
        norm = norm_of(gradient)
        if math.isfinite(norm):
            measured.norm, measured.zero = norm, None if norm or not gradient.numel() else "this_step"
        else:
            measured.has_nan = math.isnan(norm)
            measured.has_inf = math.isinf(norm) or bool(gradient.isinf().any())
        if self._sampler and record and record.values and gradient.shape == record.shape:
            measured.values = self._sampler.read(gradient, record.shape, stats=record.kind != "parameter")
