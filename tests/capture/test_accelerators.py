"""What accelerators need, with mocks in their place. test_cuda.py has the tests on a real one."""

from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import shapetrace


class WithoutFloat64(TorchDispatchMode):
    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **(kwargs or {}))
        if getattr(result, "dtype", None) is torch.float64:
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        return result


@pytest.mark.parametrize(
    ("dtype", "largest"),
    [
        (torch.float16, 60_000), (torch.bfloat16, 1e38), (torch.float32, 1e38), (torch.complex64, 9),
        (torch.int64, 1e18), (torch.int32, 2e9), (torch.uint8, 255), (torch.bool, 1),
    ],
)  # fmt: skip
def test_a_large_tensor_keeps_its_values_without_float64(dtype, largest):
    x = (torch.linspace(0, 1, 10_000) * largest).to(dtype).view(100, 100)
    with WithoutFloat64():
        (output,) = shapetrace.trace(torch.clone, x).outputs
    exact = (x.abs() if x.is_complex() else x).double()
    assert output.sample.shape == (12, 12)
    assert (output.stats.max, output.stats.mean) == pytest.approx(
        (exact.max().item(), exact.mean().item()), rel=1e-5
    )


def backend(generators, **more):
    return SimpleNamespace(
        device_count=lambda: len(generators),
        get_rng_state=lambda device: generators[device].get_state(),
        set_rng_state=lambda state, device: generators[device].set_state(state),
        **more,
    )


def draw(generators):
    with torch._C.DisableTorchFunction():  # as a device's default generator is never an op's argument
        return [torch.rand(1, generator=generator).item() for generator in generators]


def seeded():
    return [torch.Generator().manual_seed(seed) for seed in (1, 2)]


@pytest.mark.parametrize("name", ["mps", "xpu", "mtia", torch._C._get_privateuse1_backend_name()])
def test_the_random_state_of_every_device_is_put_back(name, monkeypatch):
    generators, untraced = seeded(), seeded()
    assert draw(generators) == draw(untraced)
    monkeypatch.setattr(torch, name, backend(generators), raising=False)
    shapetrace.trace(lambda x: x + sum(draw(generators)), torch.ones(1))
    assert draw(generators) == draw(untraced)


def test_a_backend_that_the_run_starts_is_seeded_again(monkeypatch):
    generators, drawn = seeded(), []
    lazy = backend(None, is_initialized=lambda: bool(drawn), default_generators=generators)
    monkeypatch.setattr(torch, "xpu", lazy)
    shapetrace.trace(lambda x: drawn.extend(draw(generators)) or x + 1, torch.ones(1))
    assert draw(generators) == drawn
