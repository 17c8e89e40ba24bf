"""Runs a traced model again in float64 with other weights, and undoes each run.

The model is not copied. For one run its modules hold wide twins in place of their weights, so the weights
themselves are never touched, and tied ones stay tied.
"""

import math
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.utils._pytree import tree_map_only

from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.experiments.guard import WriteGuard
from shapetrace.capture.experiments.reruns import (
    FAILURES,
    WEIGHT_SHIFT,
    add_noise,
    is_plain,
    keep_state,
    whole_sampler,
)
from shapetrace.capture.gradients.engine import Graph
from shapetrace.capture.gradients.losses import Loss
from shapetrace.capture.gradients.stirring import Inconclusive
from shapetrace.capture.gradients.widening import Float64Mode, widened, wider
from shapetrace.capture.quiet import quietly
from shapetrace.capture.recorder import Recorder
from shapetrace.capture.scripted_calls import listening
from shapetrace.capture.undo import Undo
from shapetrace.records.schema import Run

OTHER_ROUNDING = 0.7310585786  # a factor for the loss. Any number will do that rounds otherwise than 1
_JITTER = 1e-10
_NUDGE = 1e-5


class ModelState(NamedTuple):
    """The objects that a recorded run used."""

    modules: list[nn.Module]
    parameters: list[torch.Tensor]  # in the order of `Run.parameters`
    inputs: list[torch.Tensor]


class Draw(NamedTuple):
    """How one run's weights and inputs are chosen."""

    seed: int
    is_new: bool = False  # weights and inputs are drawn anew. Otherwise the model's own weights are shifted
    is_jittered: bool = False  # all is off in its last places, so that rounding goes otherwise
    nudged: Container[int] = ()  # places of parameters that move a little further


class Float64Runs:
    """One call of a model and its loss, to be repeated."""

    def __init__(
        self,
        target: Callable[..., Any],
        args: tuple,
        kwargs: dict[str, Any],
        state: ModelState,
        loss_of: Callable[[Any], Loss],
        run: Run,
    ) -> None:
        self._target, self._arguments, self._state, self._loss_of = target, (args, kwargs), state, loss_of
        self._device, self._max_ops = run.device, 100 * len(run.ops) + 1000
        self._memory: dict[int, torch.Tensor] = {}  # of the twins, by their places

    def differentiate(
        self, places: list[int], draw: Draw, mode: Float64Mode
    ) -> tuple[float, dict[int, torch.Tensor]]:
        """The loss, and the gradients that arrive for the parameters at `places`."""
        scale = OTHER_ROUNDING if draw.is_jittered else 1.0
        try:
            with self._twinned(draw, mode) as (undo, args, kwargs), EagerStance() as stance:
                stance.hold()
                guard = WriteGuard(undo, self._device, self._max_ops)
                # With these hooks autograd lets a mode add to a result that an op in place has saved.
                unchecked = saved_tensors_hooks(torch.Tensor.detach, lambda saved: saved)
                with unchecked, guard, listening(undo.before_scripted_call), mode:
                    loss = self._loss_of(self._target(*args, **kwargs)).value
                if loss is None:
                    raise Inconclusive
                twins = list(map(mode.twin_of, self._state.parameters))
                graph, seed = Graph(loss, twins), torch.full_like(loss, scale)
                with guard, mode:
                    found = graph.gradients([twins[place] for place in places], seed)
                arrived = ((place, each) for place, each in zip(places, found) if each is not None)
                return loss.item(), {
                    place: each / scale if draw.is_jittered else each for place, each in arrived
                }
        except FAILURES:
            raise Inconclusive from None

    def record(self, draw: Draw) -> Run | None:
        """A recording of the forward pass that has all values. None if the model raised."""
        mode = Float64Mode()
        try:
            with self._twinned(draw, mode) as (_, args, kwargs), mode:
                recorder = Recorder(self._target, None, whole_sampler(), self._max_ops)
                recorder.run_and_undo(args, kwargs)
        except FAILURES:
            return None
        return recorder.run

    @contextmanager
    def _twinned(self, draw: Draw, mode: Float64Mode) -> Iterator[tuple[Undo, tuple, dict[str, Any]]]:
        undo, state = Undo(), self._state
        try:
            keep_state(undo, state.modules, state.inputs, *self._arguments)
            self._make_twins(draw, mode)
            for module in state.modules:
                if isinstance(module, torch.jit.ScriptModule) or "_initialize_hook" in vars(module):
                    continue  # `Undo` leaves these as they are
                for table in (vars(module)["_parameters"], vars(module)["_buffers"]):
                    table.update(
                        {name: mode.twin_of(each) for name, each in table.items() if each is not None}
                    )
            if draw.is_new:
                torch.default_generator.manual_seed(draw.seed)  # so that dropout falls otherwise
            args, kwargs = tree_map_only(torch.Tensor, mode.twin_of, self._arguments)
            with quietly():
                yield undo, args, kwargs
        finally:
            undo.restore()

    def _make_twins(self, draw: Draw, mode: Float64Mode) -> None:
        numbers, others = (torch.Generator().manual_seed(draw.seed + offset) for offset in (0, 1))
        for place, tensor in enumerate((*self._state.parameters, *self._state.inputs)):
            if not (tensor.is_floating_point() or tensor.is_complex()):
                continue
            is_weight, twin = place < len(self._state.parameters), self._wide_copy(place, tensor.detach())
            if draw.is_new:
                twin = _new_weight(twin, numbers) if is_weight else _new_input(twin, numbers)
            elif is_weight:
                add_noise(twin, WEIGHT_SHIFT, numbers)
            if draw.is_jittered:
                twin.mul_(1 + _JITTER * math.sin(place + 1))
            if place in draw.nudged:
                add_noise(twin, _NUDGE, others)
            if is_weight:
                twin = nn.Parameter(twin, tensor.requires_grad)
                for hook in (tensor._backward_hooks or {}).values() if tensor.requires_grad else ():
                    twin.register_hook(hook)
            elif tensor.requires_grad:
                twin = twin.requires_grad_().clone()  # no leaf, since the model may write to it
            mode.replace(tensor, twin)
        for module in self._state.modules if draw.is_new else ():
            for buffer in filter(_may_be_scheduled, module.buffers(recurse=False)):
                mode.replace(buffer, _new_input(widened(buffer.detach()), numbers))

    def _wide_copy(self, place: int, tensor: torch.Tensor) -> torch.Tensor:
        """All runs use the same memory, since new memory takes longer to get than to fill."""
        if place not in self._memory:
            self._memory[place] = torch.empty_like(tensor, dtype=wider(tensor.dtype))
        return self._memory[place].copy_(tensor).detach()


def _may_be_scheduled(buffer: torch.Tensor) -> bool:
    """Whether training may well give it other values, as it does a warm-up's factor or an empty memory."""
    return buffer.is_floating_point() and is_plain(buffer) and (buffer.numel() == 1 or not buffer.any())


def _sizes_like(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    return add_noise(torch.zeros_like(old), 1.0, generator).abs()


def _new_weight(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """A matrix is overwritten. A vector keeps its signs, since it may be a variance."""
    if old.dim() > 1:
        return add_noise(old.zero_(), max(math.prod(old.shape[1:]), 1) ** -0.5, generator)
    size = _sizes_like(old, generator) * 0.3 + 0.2
    return torch.where(old == 0, size - 0.4, old.sgn() * size)


def _new_input(old: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Below 1 in size and nowhere 0. Signs and infinities stay, since it may be a time or a mask."""
    size = _sizes_like(old, generator).tanh()
    return torch.where(old.isfinite(), torch.where(old == 0, size, old.sgn() * size), old)
