"""Ways to change one position of an input, so that it stays an input that the model is likely to accept."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch


class Change(NamedTuple):
    """One way to change a position."""

    draw: Callable[[int], torch.Tensor]  # the new values for a position
    size: float = 1.0  # in standard deviations of the input


class InputChanger:
    """Makes changed copies of one input along one axis. It draws from a generator of its own.

    Small changes miss what passes through a top-k or a threshold, and large ones may be refused or overflow,
    so `changes` has several sizes. An ordinary one comes first.
    """

    def __init__(self, tensor: torch.Tensor, axis: int) -> None:
        self._values, self._axis = tensor.detach().cpu(), axis
        self._generator = torch.Generator().manual_seed(0)
        is_continuous = tensor.is_floating_point() or tensor.is_complex()
        wide = self._values.to(torch.complex128 if tensor.is_complex() else torch.float64)
        finite = wide[wide.isfinite()]
        scales = (finite.std(correction=0), finite.abs().mean()) if len(finite) else ()
        self._deviation = next((float(scale) for scale in scales if 0 < scale < torch.inf), 1.0)
        self._is_unsigned = not tensor.is_complex() and bool((finite >= 0).all() and finite.any())

        usual, large, small = (Change(partial(self._with_noise, size), size) for size in (1.0, 30.0, 0.01))
        borrowed = Change(self._borrowed)
        if tensor.is_complex() or not torch.equal(finite, finite.round()):
            self.changes = [usual, large, large, small, large, borrowed]
            return
        # Ids, time marks, counts or a mask, whatever their type.
        self._held = (wide[~wide.isnan()] if is_continuous else self._values).unique().to(tensor.dtype)
        if len(self._held) < 2:
            only = self._held.sum().item()
            pair = [only, 1 if only == 0 else max(only - 1, 0)]
            self._held = torch.tensor(pair, device="cpu").to(tensor.dtype)
        everywhere, lower = Change(partial(self._other_held, 1.0)), Change(self._lower)
        if len(self._held) == 2:  # a model may refuse a sample that is masked whole
            self.changes = [everywhere, Change(partial(self._other_held, 0.5))]
        else:  # on an accelerator, an index past the end of its table would end the process
            self.changes = [everywhere, lower, borrowed] if tensor.is_cpu else [lower]
        if is_continuous and tensor.is_cpu and not bool((wide < -1e3).any()):  # and so no additive mask
            self.changes += [usual, large, large]

    def changed(self, position: int, change: Change) -> torch.Tensor | None:
        """The whole input, on the CPU. None if the change happens to leave it as it is."""
        before, after = self._at(position), change.draw(position).to(self._values.dtype)
        if bool(((before == after) | ((before != before) & (after != after))).all()):
            return None
        copy = self._values.clone(memory_format=torch.contiguous_format)
        copy.select(self._axis, position).copy_(after)
        return copy

    def _at(self, position: int) -> torch.Tensor:
        return self._values.select(self._axis, position)

    def _uniform(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.rand(shape, generator=self._generator, dtype=torch.float64, device="cpu")

    def _with_noise(self, size: float, position: int) -> torch.Tensor:
        """Each cell gets its own, since a normalisation would take out a common shift or factor."""
        before = self._at(position)
        dtype = torch.complex128 if before.is_complex() else torch.float64
        noise = torch.randn(before.shape, generator=self._generator, dtype=dtype, device="cpu")
        after = before.to(dtype) + size * self._deviation * noise
        return after.abs() if self._is_unsigned else after

    def _borrowed(self, position: int) -> torch.Tensor:
        """Another position's values, which meet whatever the model requires of them."""
        count = self._values.shape[self._axis]
        return self._at((position + 1 + int(self._uniform(()) * (count - 1))) % count)

    def _other_held(self, share: float, position: int) -> torch.Tensor:
        """For that share of the cells, another of the values that the input holds."""
        before, held = self._at(position), self._held
        places = (self._uniform(before.shape) * len(held)).long()
        drawn = torch.where(held[places] == before, held[places - 1], held[places])
        return torch.where(self._uniform(before.shape) < share, drawn, before)

    def _lower(self, position: int) -> torch.Tensor:
        """An id between 0 and a valid one is valid too."""
        before = self._at(position).double()
        return torch.where(before > 0, (self._uniform(before.shape) * before).floor(), before + (before == 0))
