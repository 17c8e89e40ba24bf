"""Fourier transforms."""

import math
from typing import Annotated, Any

from shapetrace.ops.entries.shifting import BORDERS
from shapetrace.ops.expressions import (
    CellExpr,
    Each,
    Index,
    Operand,
    Position,
    apply,
    choose,
    equal,
    total,
    within,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import bordered, conjugate, defines, exp, numeric
from shapetrace.ops.parameters import Axis, Context, Ignored, Ints, Kind, NotCovered, as_tuple, axis_in
from shapetrace.ops.registry import op


def _numpy(name: str, values: Any, lengths: tuple[int, ...]) -> Any:
    import numpy as np

    return getattr(np.fft, name)(values, lengths, range(-len(lengths), 0))


@numeric
def fft(values: Any, lengths: tuple[int, ...]) -> Any:
    """Of values that are padded with zeros to those lengths. It is not scaled."""
    return _numpy("fftn", values, lengths)


@numeric
def ifft(values: Any, lengths: tuple[int, ...]) -> Any:
    return _numpy("ifftn", values, lengths)


@numeric
def irfft(values: Any, lengths: tuple[int, ...]) -> Any:
    """The real signal of those lengths, from the first half of its spectrum."""
    return _numpy("irfftn", values, lengths)


def _wave(values: Each, lengths: tuple[int, ...], at: Position, sign: int) -> CellExpr:
    turns = sum(apply("multiply", j, k) / length for j, k, length in zip(at, values.over, lengths))
    return values.body * exp(apply("multiply", sign * 2j * math.pi, turns))


@defines("fft")
def _fft_as_sum(values: Each, lengths: tuple[int, ...], *, at: Position) -> CellExpr:
    return total(values.over, _wave(values, lengths, at, -1))


@defines("ifft")
def _ifft_as_sum(values: Each, lengths: tuple[int, ...], *, at: Position) -> CellExpr:
    return total(values.over, _wave(values, lengths, at, 1)) / math.prod(lengths)


@defines("irfft")
def _irfft_as_sum(values: Each, lengths: tuple[int, ...], *, at: Position) -> CellExpr:
    """A frequency also stands for its mirror image, unless it is its own."""
    times = choose(equal(2 * values.over[-1] % lengths[-1], 0), 1, 2)
    return total(values.over, times * apply("real", _wave(values, lengths, at, 1))) / math.prod(lengths)


def _transform(y: Result, input: Operand, lengths: Any, axes: tuple[int, ...], norm: str) -> CellExpr:
    kind = y.name.removeprefix("fft_").rstrip("2n")
    from_half, to_half = kind in ("irfft", "hfft"), kind in ("rfft", "ihfft")
    full = [y.shape[axis] for axis in axes]
    if to_half:
        full[-1] = lengths[-1] if lengths and lengths[-1] not in (None, -1) else input.shape[axes[-1]]
    needed = [*full[:-1], full[-1] // 2 + 1 if from_half else full[-1]]
    over = {axis: Index(min(input.shape[axis], count)) for axis, count in zip(axes, needed)}
    cell: CellExpr = input[[over.get(axis, index) for axis, index in enumerate(y.position)]]
    values = Each(tuple(over.values()), conjugate(cell, input.dtype) if kind == "hfft" else cell)

    is_inverse, count = kind.startswith("i"), math.prod(full)
    function = irfft if from_half else ifft if is_inverse else fft
    wanted = 0.5 if norm == "ortho" else int(is_inverse == (norm == "backward"))  # the power of 1/count
    excess = (function is not fft) - wanted
    value = function(values, tuple(full), at=y.at(axes))
    return value * count**excess if excess >= 0 else value / count**-excess


def _names(kinds: str, *suffixes: str) -> str:
    return " ".join(f"fft_{kind}{suffix}" for kind in kinds.split() for suffix in suffixes)


@op("fft", "fft_fft fft_rfft")
@op("fft", "fft_ifft fft_irfft", wording="inverse_fourier")
@op("fft", "fft_hfft fft_ihfft", wording="hermitian_fourier")
def fourier(
    y: Result, input: Operand, n: int | None = None, dim: Axis = -1, norm: str = "backward"
) -> CellExpr:
    return _transform(y, input, (n,), (dim,), norm)


def _transformed_axes(dims: Any, context: Context) -> tuple[int, ...]:
    count = 2 if context.op.name.endswith("2") else len(context.arguments["s"] or range(context.rank))
    return tuple(axis_in(dim, context.rank) for dim in as_tuple(range(-count, 0) if dims is None else dims))


@op("fft", _names("fft rfft", "2", "n"), wording="fourier")
@op("fft", _names("ifft irfft", "2", "n"), wording="inverse_fourier")
@op("fft", _names("hfft ihfft", "2", "n"), wording="hermitian_fourier")
def fourier_of_several(
    y: Result, input: Operand, s: Ints | None = None, dim: Annotated[Any, Kind(_transformed_axes)] = None,
    norm: str = "backward",
) -> CellExpr:  # fmt: skip
    return _transform(y, input, s, dim, norm) if dim else input[y.position]


@op("fft")
def stft(
    y: Result, input: Operand, n_fft: int, hop_length: int | None = None, win_length: int | None = None,
    window: Operand | None = None, center: bool = True, pad_mode: str = "reflect", normalized: bool = False,
    onesided: bool | None = None, return_complex: Ignored = None, align_to_window: bool | None = None,
) -> CellExpr:  # fmt: skip
    if align_to_window:
        raise NotCovered
    *batch, bin, frame = y.position[: input.rank + 1]
    tap, length = Index(win_length or n_fft), input.shape[-1]
    in_frame = tap + (n_fft - tap.size) // 2
    time = frame * (hop_length or n_fft // 4) + in_frame - n_fft // 2 * center
    time = bordered(BORDERS[pad_mode], time, length) if pad_mode in BORDERS else time
    term = (
        input[*batch, time]
        * (window[tap] if window else 1)
        * exp(apply("multiply", bin * in_frame, -2j * math.pi / n_fft))
    )
    value = total([tap], term, True if pad_mode in BORDERS else within(time, length)) / (
        math.sqrt(n_fft) if normalized else 1
    )
    if "complex" in y.dtype:
        return value
    return choose(equal(y.position[-1], 0), apply("real", value), apply("imag", value))
