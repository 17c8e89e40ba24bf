"""Ops that make a tensor from sizes."""

import torch

from shapetrace.capture.axes.algebra.polynomials import ONE, ZERO, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide
from shapetrace.capture.axes.rules.elementwise import elementwise, half_spectrum
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import Result, Step


@rule("factory", "zeros ones empty rand randn new_zeros new_ones new_empty")
def filled(step: Step) -> Result:
    if step.name == "rand" and step.args and isinstance(step.args[0], torch.Tensor) and step.args[0].ndim:
        step.family = "elementwise"  # `other & tensor`, whose `__rand__` loses its underscores
        return elementwise(step)
    return step.each(step.spread(step.name.startswith("new"), "size"))


@rule("factory", "full new_full empty_strided new_empty_strided")
def full(step: Step) -> Result:
    return step.each(step.arg(step.name.startswith("new"), "size"))


@rule("factory", "new")
def legacy_new(step: Step) -> Result:
    sizes = step.args[1] if len(step.args) == 2 and isinstance(step.args[1], torch.Size) else step.args[1:]
    return step.each(sizes) if all(isinstance(size, int) for size in sizes) else None


@rule("factory", "randint normal")
def sampled(step: Step) -> Result:
    sizes = step.kwargs.get("size") or next((arg for arg in step.args if isinstance(arg, tuple | list)), None)
    return elementwise(step) if sizes is None else step.each(sizes)


@rule("factory", "arange")
def arange(step: Step) -> Result:
    start, end = step.arg(0, "start"), step.arg(1, "end")
    if end is None:
        start, end = None, start
    bounds = (start, end, step.arg(2, "step"))
    first, stop, stride = (
        (default, ONE) if bound is None else step.scale(bound)
        for bound, default in zip(bounds, (ZERO, ZERO, ONE))
    )
    span = stop[0] * first[1] - first[0] * stop[1]
    return (ceil_divide(span * stride[1], stride[0] * stop[1] * first[1]),)


@rule("factory", "linspace logspace")
def linspace(step: Step) -> Result:
    return (step.number(2, "steps"),)


@rule(
    "factory", "randperm fft_fftfreq hann_window hamming_window blackman_window bartlett_window kaiser_window"
)
def vector(step: Step) -> Result:
    return (step.size(step.arg(0, "n", step.kwargs.get("window_length"))),)


@rule("factory", "fft_rfftfreq")
def frequencies(step: Step) -> Result:
    return (half_spectrum(step.number(0, "n")),)


@rule("factory", "eye")
def eye(step: Step) -> Result:
    rows = step.number(0, "n")
    return rows, rows if step.arg(1, "m") is None else step.number(1, "m")


@rule("factory", "tensor as_tensor asarray new_tensor scalar_tensor")
def from_data(step: Step) -> Result:
    own = step.name == "new_tensor"
    data = step.arg(own, "data", step.kwargs.get("obj"))
    if isinstance(data, torch.Tensor):
        step.family = "copy"
        return step.keep(place=own)
    axes = tuple(map(unknown, step.shapes[0]))
    return (step.count(len(data)), *axes[1:]) if isinstance(data, list | tuple | range) else axes
