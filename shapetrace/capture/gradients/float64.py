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
from torch.utils._pytree import tree_map_only

from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.experiments.guard import WriteGuard
from shapetrace.capture.experiments.reruns import FAILURES, keep_state, whole_sampler
from shapetrace.capture.gradients.engine import Graph
from shapetrace.capture.gradients.losses import LossFunction, loss_of
from shapetrace.capture.gradients.widening import Float64Mode, widened
from shapetrace.capture.quiet import quietly
from shapetrace.capture.recorder import Recorder
from shapetrace.capture.scripted_calls import listening
from shapetrace.capture.undo import Undo
from shapetrace.records.schema import Run

SHIFT = 0.05
_JITTER = 1e-10
_JITTERED_SCALE = 0.7310585786  # of the loss. Any number will do that rounds otherwise than 1
_NUDGE = 1e-5


class ModelState(NamedTuple):
    """The objects that a recorded run used."""

    modules: list[nn.Module]
    parameters: list[torch.Tensor]  # in the order of `Run.parameters`
    inputs: list[torch.Tensor]


class Draw(NamedTuple):
    """How one run's weights and inputs are chosen."""

    seed: int
    gain: float | None = None  # of weights that are drawn anew, with new inputs. None shifts the model's own
    is_jittered: bool = False  # all is off in its last places, so that rounding goes otherwise
    nudged: Container[int] = ()  # places of parameters that move a little further


class Differentiated(NamedTuple):
    """A loss, and the gradients that were asked for."""

    loss: float
    gradients: dict[int, torch.Tensor | None]


class Float64Runs:
    """One call of a model and its loss, to be repeated. A run that raises gives None."""

    def __init__(
        self,
        target: Callable[..., Any],
        args: tuple,
        kwargs: dict[str, Any],
        state: ModelState,
        loss: LossFunction | None,
        run: Run,
    ) -> None:
        self._target, self._arguments, self._state, self._loss = target, (args, kwargs), state, loss
        self._device, self._max_ops = run.device, 100 * len(run.ops) + 1000

    def differentiate(
        self, places: list[int], draw: Draw, mode: Float64Mode | None = None
    ) -> Differentiated | None:
        """The gradients of the parameters at `places`."""
        mode, scale = mode or Float64Mode(), _JITTERED_SCALE if draw.is_jittered else 1.0
        try:
            with self._twinned(draw, mode) as (undo, args, kwargs), EagerStance() as stance:
                stance.hold()
                with (
                    WriteGuard(undo, self._device, self._max_ops, None),
                    listening(undo.before_scripted_call),
                    mode,
                ):
                    loss = loss_of(self._target(*args, **kwargs), self._loss).value
                if loss is None:
                    return None
                twins = list(map(mode.twin_of, self._state.parameters))
                graph, seed = Graph(loss, twins), torch.full_like(loss, scale)
                with mode:
                    found = graph.gradients([twins[place] for place in places], seed)
                gradients = (None if each is None else each.to_dense() / scale for each in found)
                return Differentiated(loss.item(), dict(zip(places, gradients)))
        except FAILURES:
            return None

    def record(self, draw: Draw) -> Run | None:
        """A recording of the forward pass that has all values. It is for comparing, and is never stored."""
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
            if draw.gain:
                torch.default_generator.manual_seed(draw.seed)  # so that dropout falls otherwise
            args, kwargs = tree_map_only(torch.Tensor, mode.twin_of, self._arguments)
            with quietly():
                yield undo, args, kwargs
        finally:
            undo.restore()

    def _make_twins(self, draw: Draw, mode: Float64Mode) -> None:
        numbers, others = _Numbers(draw.seed), _Numbers(draw.seed + 1)
        for place, tensor in enumerate((*self._state.parameters, *self._state.inputs)):
            if not (tensor.is_floating_point() or tensor.is_complex()):
                continue
            is_weight, twin = place < len(self._state.parameters), widened(tensor.detach()).clone()
            if draw.gain:
                twin = numbers.new_weight(twin, draw.gain) if is_weight else numbers.new_input(twin)
            elif is_weight:
                twin.add_(numbers.normal(twin), alpha=SHIFT)
            if draw.is_jittered:
                twin.mul_(1 + _JITTER * widened(others.normal(twin)))
            if place in draw.nudged:
                twin.add_(others.normal(twin), alpha=_NUDGE)
            if is_weight:
                twin = nn.Parameter(twin, tensor.requires_grad)
            elif tensor.requires_grad:
                twin = twin.requires_grad_().clone()  # no leaf, since the model may write to it
            mode.replace(tensor, twin)


class _Numbers:
    """Random numbers from a generator of their own. They are drawn in float32, which is faster."""

    def __init__(self, seed: int) -> None:
        self._generator = torch.Generator().manual_seed(seed)

    def normal(self, like: torch.Tensor) -> torch.Tensor:
        return torch.randn(like.shape, generator=self._generator, dtype=torch.float32, device="cpu").to(
            like.device
        )

    def new_weight(self, old: torch.Tensor, gain: float) -> torch.Tensor:
        """A vector keeps its signs, since it may be a variance."""
        if old.dim() > 1:
            return self.normal(old).to(old.dtype) * (gain / math.sqrt(max(math.prod(old.shape[1:]), 1)))
        size = self.normal(old).to(old.dtype).abs() * 0.3 + 0.2
        return torch.where(old == 0, size - 0.4, old.sgn() * size)

    def new_input(self, old: torch.Tensor) -> torch.Tensor:
        """Below 1 in size and nowhere 0. Signs and infinities stay, since it may be a time or a mask."""
        size = self.normal(old).to(old.dtype).abs().tanh()
        return torch.where(old.isfinite(), torch.where(old == 0, size, old.sgn() * size), old)
