"""Saves the state of random number generators, as steps for `Undo` that put it back."""

import pickle
import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_ACCELERATORS = ("cuda", "mps", "xpu", "mtia")


def global_state() -> list[Callable[[], object]]:
    """Of Python, NumPy, and torch on the CPU and on every accelerator."""
    steps: list[Callable[[], object]] = [
        partial(torch.set_rng_state, torch.get_rng_state()),
        partial(random.setstate, random.getstate()),
        partial(np.random.set_state, _numpy_state()),
    ]
    for name in (*_ACCELERATORS, torch._C._get_privateuse1_backend_name()):
        backend: Any = getattr(torch, name, None)
        if not hasattr(backend, "get_rng_state"):
            continue
        # Asking for the state would start a backend that starts lazily, which takes seconds and memory.
        if hasattr(backend, "is_initialized") and not backend.is_initialized():
            steps.append(partial(_reseed, backend))
            continue
        for device in range(backend.device_count()):
            steps.append(partial(backend.set_rng_state, backend.get_rng_state(device), device))
    return steps


def global_fingerprint() -> int:
    """Equal after two runs from one state, if both drew equally many numbers on the CPU."""
    return hash((torch.get_rng_state().numpy().tobytes(), python_fingerprint()))


def python_fingerprint() -> int:
    """The same for the generators of Python and NumPy alone."""
    return hash((random.getstate(), pickle.dumps(_numpy_state())))


def _numpy_state() -> Any:
    return np.random.get_state(legacy=False)


def _reseed(backend: Any) -> None:
    """If the run was the first to use a backend, its generators had been seeded and no more."""
    if backend.is_initialized():
        for generator in getattr(backend, "default_generators", ()):
            generator.manual_seed(generator.initial_seed())


def generator_state(generator: Any) -> list[Callable[[], object]]:
    """Of one of the `GENERATORS`."""
    if isinstance(generator, random.SystemRandom):
        return []
    if isinstance(generator, random.Random):
        return [partial(generator.setstate, generator.getstate())]
    if isinstance(generator, np.random.Generator):
        return [partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)]
    return [partial(generator.set_state, generator.get_state())]
