"""Axis rules for ops that make a tensor from sizes or from Python data."""

from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr, unknown
from shapetrace.capture.axes.algebra.rounding import ceil_divide
from shapetrace.capture.axes.call_source import CallSource
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, Sizes, TensorAxes, WithSizes
from shapetrace.capture.axes.rules.registry import cell_by_cell, rule
from shapetrace.ops.entries import factories
from shapetrace.ops.parameters import NotCovered


@rule(
    factories.filled, factories.full, factories.new_full, factories.empty_strided,
    factories.new_empty_strided, factories.randint, factories.randint_from_zero,
)  # fmt: skip
def of_size(op: OpAxes, size: Sizes) -> OutputAxes:
    return size


@rule(factories.filled_like)
def filled_like(op: OpAxes, input: TensorAxes, size: Sizes) -> OutputAxes:
    return size if op.name.startswith("new") else input.stays_in_place()


@rule(factories.new)
def new(op: OpAxes, size: WithSizes) -> OutputAxes:
    if not size or not all(isinstance(each, int) for each in size):
        raise NotCovered  # an empty vector, or one over a storage
    return op.sizes(size)


@rule(factories.normal)
def normal(op: OpAxes, mean: Any, std: Any, size: Sizes | None) -> OutputAxes:
    return cell_by_cell(op, mean, std) if size is None else size


@rule(factories.arange, factories.arange_from_zero)
def arange(op: OpAxes, start: WithSizes, end: WithSizes, step: WithSizes) -> OutputAxes:
    if any(type(bound) is TensorAxes and bound.tensor.is_floating_point() for bound in (start, end, step)):
        return (None,)
    first, stop, stride = map(op.fraction, (start, end, step))
    if not stride[0].value:  # a fraction of a kind that is not Python's float
        return (None,)
    span = stop[0] * first[1] - first[0] * stop[1]
    return (op.unless_rounded(ceil_divide(span * stride[1], stride[0] * stop[1] * first[1]), 0),)


@rule(factories.linspace)
def linspace(op: OpAxes, steps: Expr) -> OutputAxes:
    return (steps,)


@rule(factories.randperm)
def randperm(op: OpAxes, n: Expr) -> OutputAxes:
    return (n,)


@rule(factories.window, factories.hamming_window, factories.kaiser_window)
def window(op: OpAxes, window_length: Expr) -> OutputAxes:
    return (window_length,)


@rule(factories.eye)
def eye(op: OpAxes, n: Expr, m: Expr | None) -> OutputAxes:
    return n, m or n


@rule(factories.from_data, factories.new_tensor, factories.new_from_data)
def from_data(op: OpAxes, source: CallSource, data: Any) -> OutputAxes:
    if type(data) is TensorAxes:
        op.family = "copy"
        return data.stays_in_place()
    axes = tuple(map(unknown, op.output_shapes[0]))
    return (source.list_length(len(data)), *axes[1:]) if isinstance(data, list | tuple | range) else axes
