"""Runs a traced model again, from the state that its recording began in, and undoes each run."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.parameter import is_lazy

from shapetrace.capture.calls.roots import Runaway
from shapetrace.capture.compiler import EagerStance
from shapetrace.capture.encoding import WHOLE, ValueEncoder
from shapetrace.capture.experiments.budget import can_afford_trials
from shapetrace.capture.experiments.guard import Control, OpSignature, WriteGuard
from shapetrace.capture.quiet import quietly
from shapetrace.capture.random_state import global_fingerprint
from shapetrace.capture.recorder import Finished, Recorder
from shapetrace.capture.scripted_calls import listening
from shapetrace.capture.tensors.memory import is_dense
from shapetrace.capture.tensors.samples import Sampler
from shapetrace.capture.undo import Undo
from shapetrace.records.schema import Run

_KEPT_BYTES = 1 << 30  # of a run whose tensors are all kept whole
WEIGHT_SHIFT = 0.05  # standard deviation of the noise that takes weights off their special values
_NOISE_PERIOD = 65_521  # a prime, so that the rows of a matrix begin at different places in it
FAILURES = (Exception, SystemExit, Runaway)

Replacement = tuple[int, torch.Tensor]
"""The id of an input, and the values that it is to have."""


class Outcome(NamedTuple):
    """What one run returned, and the ops that led there."""

    outputs: list[np.ndarray | None]  # as in `Run.outputs`; None where there are no plain values
    steps: list[OpSignature]
    random_state: int  # a fingerprint of the generators, as the run left them

    def is_identical_to(self, other: "Outcome | None") -> bool:
        def bits(outcome: Outcome) -> list:
            return [None if each is None else (each.shape, each.tobytes()) for each in outcome.outputs]

        return other is not None and bits(self) == bits(other)


class Reruns:
    """One call of a model, to be repeated. `remember` sees the recorded run just before that is undone.

    A *bare* run has only a `WriteGuard`, and takes little longer than the model. It stands in for a recorded
    one if it gives the recording's very output, and the model writes nowhere that the guard cannot see.
    """

    def __init__(self, target: Callable[..., Any], args: tuple, kwargs: dict[str, Any]) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs
        self._recorded: Outcome | None = None

    def remember(self, finished: Finished) -> None:
        self.inputs, self.modules = finished.inputs, finished.modules
        self.is_bare = not finished.undo.has_hidden_writes
        self._device = finished.run.device
        self._max_ops = 10 * len(finished.run.ops) + 1000  # a changed input may never leave a loop
        if can_afford_trials(finished.run):
            self._recorded = _outcome_of(finished)

    def baseline(self) -> Outcome | None:
        """The outcome for unchanged inputs, or None if two such runs differ in any bit."""
        if self.is_bare and (outcome := self.run()) and outcome.is_identical_to(self._recorded):
            return outcome
        self.is_bare = False
        outcome = self.run()
        # The recording may have been the one run to initialise a lazy module, and have drawn for that.
        if outcome and (outcome.is_identical_to(self._recorded) or outcome.is_identical_to(self.run())):
            return outcome
        return None

    def run(self, replacement: Replacement | None = None, control: Control = None) -> Outcome | None:
        """None if the model raised. Only a bare run can be a control."""
        with self._inputs_copied(replacement):
            if self.is_bare:
                return self._run_bare(control)
            outcomes: list[Outcome] = []
            self._record(False, lambda finished: outcomes.append(_outcome_of(finished)))
            return outcomes[0] if outcomes else None

    def observe(self, replacement: Replacement | None = None) -> Run | None:
        """A recording that has all values of every result. It is for comparing, and is never stored."""
        with self._inputs_copied(replacement):
            return self._record(whole_sampler())

    def _inputs_copied(self, replacement: Replacement | None) -> AbstractContextManager[None]:
        """The inputs themselves are then never written."""

        def copy_of(tensor: torch.Tensor) -> torch.Tensor:
            copy = tensor.data.clone()
            return (
                copy.copy_(replacement[1]) if replacement and tensor is self.inputs[replacement[0]] else copy
            )

        return _pointed_elsewhere(self.inputs.values(), copy_of)

    def weights_shifted(self) -> AbstractContextManager[None]:
        """Meanwhile each trainable weight has other values, as it might after training."""
        generator = torch.Generator().manual_seed(0)

        def shifted(weight: torch.Tensor) -> torch.Tensor:
            return add_noise(weight.data.clone(), WEIGHT_SHIFT, generator)

        weights = (each for module in self.modules for each in module._parameters.values())
        return _pointed_elsewhere(
            (each for each in weights if each is not None and each.requires_grad), shifted
        )

    def _record(
        self, values: bool | Sampler, inspect: Callable[[Finished], None] | None = None
    ) -> Run | None:
        recorder = Recorder(self._target, None, values, self._max_ops)
        try:
            with quietly():
                recorder.run_and_undo(self._args, self._kwargs, inspect)
        except FAILURES:
            return None
        return recorder.run

    def _run_bare(self, control: Control) -> Outcome | None:
        undo = Undo()
        guard = WriteGuard(undo, self._device, self._max_ops, control)
        try:
            keep_state(undo, self.modules, self.inputs.values(), self._args, self._kwargs)
            with quietly(), listening(undo.before_scripted_call), EagerStance() as stance:
                stance.hold()
                with guard:
                    result = self._target(*self._args, **self._kwargs)
            return Outcome(_arrays_in(result), guard.steps, global_fingerprint())
        except FAILURES:
            return None
        finally:
            undo.restore()


@contextmanager
def _pointed_elsewhere(
    tensors: Iterable[torch.Tensor], values_for: Callable[[torch.Tensor], torch.Tensor]
) -> Iterator[None]:
    """Give each tensor other memory for a while. It stays the same object wherever it is held."""
    originals = {id(each): (each, each.data) for each in tensors if not is_lazy(each) and is_plain(each)}
    try:
        for tensor, _ in originals.values():
            with torch.inference_mode(tensor.is_inference()):
                tensor.data = values_for(tensor)
        yield
    finally:
        for tensor, data in originals.values():
            tensor.data = data
        torch.clear_autocast_cache()


def keep_state(
    undo: Undo, modules: list[nn.Module], inputs: Iterable[torch.Tensor], args: tuple, kwargs: dict[str, Any]
) -> None:
    """Save what a recording would have saved by the time that the model starts."""
    for module in modules:
        undo.keep_module(module, vars(module).copy())
        for weight in (*module._parameters.values(), *module._buffers.values()):
            if weight is not None:
                undo.protect(weight)
    for tensor in inputs:
        undo.protect(tensor)
    ValueEncoder(id, undo.keep_container).encode([*args, *kwargs.values()], WHOLE + 1)


def add_noise(copy: torch.Tensor, deviation: float, generator: torch.Generator) -> torch.Tensor:
    """In place, to a tensor without gaps. Drawing is slow, so a large one gets multiples of one draw."""
    cells = copy.as_strided([copy.numel()], [1])
    count = min(len(cells), _NOISE_PERIOD)
    noise = torch.randn(count, generator=generator, dtype=torch.float32, device="cpu").to(copy)
    for number, part in enumerate(cells.split(_NOISE_PERIOD)):
        part.add_(noise[: len(part)], alpha=deviation * (1 + math.sin(number) / 4))
    return copy


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether an input can be given other values."""
    return is_dense(tensor) and not (tensor.is_quantized or tensor.is_meta)


def whole_sampler() -> Sampler:
    return Sampler(whole_elements=_KEPT_BYTES, budget_bytes=2 * _KEPT_BYTES)


def _outcome_of(finished: Finished) -> Outcome:
    run = finished.run
    steps = [(op.name, run.tensors[tensor].shape) for op in run.ops for tensor in op.outputs]
    return Outcome(_arrays_in(finished.result), steps, global_fingerprint())


def _arrays_in(result: Any) -> list[np.ndarray | None]:
    sampler = whole_sampler()
    arrays: list[np.ndarray | None] = []

    def keep(tensor: torch.Tensor) -> int:
        values = None if tensor.is_nested else sampler.read(tensor, tuple(tensor.shape))
        arrays.append(values.array() if values and values.shape == tensor.shape else None)
        return 0

    with torch._C.DisableTorchFunction():
        ValueEncoder(keep).encode(result, WHOLE)
    return arrays
