"""Axis rules for ops that return the shape that they are given, and do not work cell by cell."""

from collections.abc import Sequence
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Axes
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.registry import cell_by_cell, rule, same_axes
from shapetrace.ops.entries import (
    activations,
    copies,
    gathering,
    norms,
    reductions,
    reshaping,
    shifting,
    sorting,
)

rule(copies.grad, shifting.fill_diagonal)(same_axes)


@rule(copies.set_data)
def set_data(op: OpAxes, data: TensorAxes) -> OutputAxes:
    return data.stays_in_place()


@rule(gathering.searchsorted)
def searchsorted(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return cell_by_cell(op, input)


@rule(activations.prelu)
def prelu(op: OpAxes, input: TensorAxes, weight: TensorAxes) -> OutputAxes:
    if weight.rank and weight.axes[0].value != 1:
        op.require_equal((input, 1), (weight, 0))
        weight.link((1,))
    return input.stays_in_place()


@rule(copies.overwrite, copies.set_part)
def overwrite(op: OpAxes, input: TensorAxes, src: TensorAxes) -> OutputAxes:
    if type(src) is TensorAxes:
        write_into(op, input, input.axes, range(input.rank), src)
    return input.stays_in_place()


def write_into(
    op: OpAxes, target: TensorAxes, region: Axes, origins: Sequence[int | None], value: TensorAxes
) -> None:
    """`value` is broadcast into `region`. `origins` are the axes of `target` that the region's lie along."""
    links: list[int | None] = [None] * value.rank
    for back in range(1, min(value.rank, len(region)) + 1):
        links[-back] = origin = origins[-back]
        if value.axes[-back].value == 1:
            continue
        op.equate(region[-back], value.axes[-back])
        if origin is not None and region[-back].value != value.axes[-back].value:
            op.report_clash((target, origin), (value, -back))
    value.link(links)


@rule(activations.aten_softmax, reductions.cumulative, sorting.sort, sorting.msort, shifting.fftshift)
def along_dim(op: OpAxes, input: TensorAxes, dim: Any = 0) -> OutputAxes:
    return input.stays_in_place(input.axis_set(dim))


@rule(activations.softmax)
def softmax(op: OpAxes, input: TensorAxes, dim: int | None) -> OutputAxes:
    by_rank = 0 if input.rank in (1, 3) else 1
    return along_dim(op, input, by_rank if dim is None else dim)


@rule(activations.gumbel_softmax)
def gumbel_softmax(op: OpAxes, logits: TensorAxes, dim: int) -> OutputAxes:
    return along_dim(op, logits, dim)


@rule(shifting.roll)
def roll(op: OpAxes, input: TensorAxes, dims: Any) -> OutputAxes:
    return along_dim(op, input, dims)


@rule(shifting.flip)
def flip(op: OpAxes, input: TensorAxes, dims: Sequence[int]) -> OutputAxes:
    return input.stays_in_place(input.axis_set(dims) if dims else ())


@rule(shifting.flip_fixed_axis)
def flip_fixed_axis(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return along_dim(op, input, 1 if op.name == "fliplr" else 0)


@rule(reshaping.channel_shuffle, norms.local_response_norm)
def across_channels(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return input.stays_in_place((1,))
