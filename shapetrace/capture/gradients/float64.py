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
from shapetrace.capture.experiments.reruns import FAILURES, WEIGHT_SHIFT, is_plain, keep_state, whole_sampler
from shapetrace.capture.gradients.engine import Graph
from shapetrace.capture.gradients.losses import Loss
from shapetrace.capture.gradients.stirring import Inconclusive
from shapetrace.capture.gradients.widening import Float64Mode, widened
from shapetrace.capture.quiet import quietly
from shapetrace.capture.random_state import python_fingerprint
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
        self.draws_in_python = False  # a run has taken random numbers from Python or NumPy
        self._device, self._max_ops = run.device, 100 * len(run.ops) + 1000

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
            before = python_fingerprint()
            with quietly():
                yield undo, args, kwargs
            self.draws_in_python |= python_fingerprint() != before
        finally:
            undo.restore()

    def _make_twins(self, draw: Draw, mode: Float64Mode) -> None:
        numbers, others = _Numbers(draw.seed), _Numbers(draw.seed + 1)
        for place, tensor in enumerate((*self._state.parameters, *self._state.inputs)):
            if not (tensor.is_floating_point() or tensor.is_complex()):
                continue
            is_weight, twin = place < len(self._state.parameters), widened(tensor.detach()).clone()
            if draw.is_new:
                twin = numbers.new_weight(twin) if is_weight else numbers.new_input(twin)
            elif is_weight:
                twin.add_(numbers.normal(twin), alpha=WEIGHT_SHIFT)
            if draw.is_jittered:
                twin.mul_(1 + _JITTER * widened(others.normal(twin)))
            if place in draw.nudged:
                twin.add_(others.normal(twin), alpha=_NUDGE)
            if is_weight:
                twin = nn.Parameter(twin, tensor.requires_grad)
            elif tensor.requires_grad:
                twin = twin.requires_grad_().clone()  # no leaf, since the model may write to it
            mode.replace(tensor, twin)
        for module in self._state.modules if draw.is_new else ():
            for buffer in filter(_may_be_scheduled, module.buffers(recurse=False)):
                mode.replace(buffer, numbers.new_input(widened(buffer.detach())))


def _may_be_scheduled(buffer: torch.Tensor) -> bool:
    """Whether training may well give it other values, as it does a warm-up's factor or an empty memory."""
    return buffer.is_floating_point() and is_plain(buffer) and (buffer.numel() == 1 or not buffer.any())


class _Numbers:
    """Random numbers from a generator of their own. They are drawn in float32, which is faster."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        numbers = torch.randn(like.shape, generator=self._generator, dtype=torch.float32, device="cpu")
        return numbers.to(like.device)

    def new_weight(self, old: torch.Tensor) -> torch.Tensor:
        """A vector keeps its signs, since it may be a variance."""
        if old.dim() > 1:
            return self.normal(old).to(old.dtype) / math.sqrt(max(math.prod(old.shape[1:]), 1))
        size = self.normal(old).to(old.dtype).abs() * 0.3 + 0.2
        return torch.where(old == 0, size - 0.4, old.sgn() * size)

    def new_input(self, old: torch.Tensor) -> torch.Tensor:
        """Below 1 in size and nowhere 0. Signs and infinities stay, since it may be a time or a mask."""
        size = self.normal(old).to(old.dtype).abs().tanh()
        return torch.where(old.isfinite(), torch.where(old == 0, size, old.sgn() * size), old)
