"""Axis rules for Fourier transforms."""

from typing import Any

from shapetrace.capture.axes.algebra.polynomials import ONE, TWO, ZERO, Expr, constant
from shapetrace.capture.axes.algebra.rounding import floor_divide
from shapetrace.capture.axes.op_axes import IN_PLACE, OpAxes, OutputAxes, Sizes, TensorAxes
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.windows import window_count
from shapetrace.ops.entries import factories, fourier
from shapetrace.ops.parameters import as_tuple


def _half_spectrum(length: Expr) -> Expr:
    return floor_divide(length, TWO) + ONE


@rule(fourier.fourier)
def of_one_axis(op: OpAxes, input: TensorAxes, n: Sizes | None, dim: int) -> OutputAxes:
    return of_several_axes(op, input, n, dim)


@rule(fourier.fourier_of_several)
def of_several_axes(op: OpAxes, input: TensorAxes, s: Sizes | None, dim: Any) -> OutputAxes:
    kind = op.name.removeprefix("fft_")
    dims = as_tuple(input.last(2 if kind[-1] == "2" else len(s or input.axes)) if dim is None else dim)
    axes, last = list(input.stays_in_place(input.axis_set(dims))), input.axis(dims[-1])
    given = {input.axis(each): length for each, length in zip(dims, s or ()) if length.value != -1}
    for axis, length in given.items():
        axes[axis] = length
    if kind.startswith(("rfft", "ihfft")):
        axes[last] = _half_spectrum(axes[last])
    elif kind.startswith(("irfft", "hfft")) and last not in given:
        axes[last] = (axes[last] - ONE) * TWO
    return tuple(axes)


@rule(factories.frequencies)
def frequencies(op: OpAxes, n: Expr) -> OutputAxes:
    return (_half_spectrum(n) if op.name == "fft_rfftfreq" else n,)


@rule(fourier.stft)
def stft(
    op: OpAxes,
    input: TensorAxes,
    n_fft: Expr,
    hop_length: Expr | None,
    window: TensorAxes | None,
    center: bool,
    onesided: bool | None,
) -> OutputAxes:
    *batch, length = input.axes
    input.link((*IN_PLACE[len(batch)], len(batch) + 1), input.last(1))
    hop = hop_length or floor_divide(n_fft, constant(4))
    frames = window_count(length, n_fft, hop, floor_divide(n_fft, TWO) if center else ZERO)
    if onesided is None:
        onesided = not any(each.tensor.is_complex() for each in (input, window) if each)
    return (*batch, _half_spectrum(n_fft) if onesided else n_fft, frames, TWO)[: len(op.output_shapes[0])]
