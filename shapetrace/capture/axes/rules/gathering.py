"""Axis rules for ops that pick or write elements at positions that a tensor gives, or that values decide."""

from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr, constant, product, unknown
from shapetrace.capture.axes.op_axes import OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.indexing import resize_axis
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import gathering, scattering, sorting, subscripts
from shapetrace.ops.parameters import NotCovered


@rule(gathering.index_select)
def index_select(op: OpAxes, input: TensorAxes, dim: int, index: TensorAxes) -> OutputAxes:
    index.link([input.axis(dim)] * index.rank)
    return resize_axis(input, dim, product(index.axes))


@rule(gathering.gather)
def gather(op: OpAxes, input: TensorAxes, dim: int, index: TensorAxes) -> OutputAxes:
    # The index may be smaller than the source on any axis, so the two prove nothing about each other.
    input.stays_in_place(input.axis_set(dim))
    return index.stays_in_place()


@rule(gathering.take_along_dim)
def take_along_dim(op: OpAxes, input: TensorAxes, indices: TensorAxes, dim: int | None) -> OutputAxes:
    if dim is None:
        input.link([0] * input.rank, range(input.rank))
        return (product(indices.axes),)
    axis = input.axis(dim)
    input.stays_in_place((axis,))
    return tuple(
        size if at == axis else op.broadcast_size([(input, at), (indices, at)])
        for at, size in enumerate(indices.stays_in_place())
    )


@rule(gathering.take)
def take(op: OpAxes, input: TensorAxes, index: TensorAxes) -> OutputAxes:
    input.dissolves()
    return index.stays_in_place()


def _count_by_data(op: OpAxes, input: TensorAxes) -> Expr:
    """The length of the output, where the values of `input` decide it."""
    input.dissolves()
    return unknown(op.output_shapes[0][0], computed=True)


@rule(gathering.masked_select, gathering.bincount)
def vector_by_data(op: OpAxes, input: TensorAxes) -> OutputAxes:
    return (_count_by_data(op, input),)


@rule(gathering.where_true)
def where_true(op: OpAxes, condition: TensorAxes) -> OutputAxes:
    return (_count_by_data(op, condition),)


@rule(gathering.nonzero)
def nonzero(op: OpAxes, input: TensorAxes, as_tuple: bool) -> OutputAxes:
    count = _count_by_data(op, input)
    return (count,) if as_tuple else (count, constant(input.rank))


@rule(gathering.unique)
def unique(op: OpAxes, input: TensorAxes, return_inverse: bool, dim: int | None) -> OutputAxes:
    if dim is None:
        count = _count_by_data(op, input)
        values, inverse = (count,), input.axes
    else:
        count = unknown(op.output_shapes[0][dim], computed=True)
        values, inverse = resize_axis(input, dim, count), (input.axes[dim],)  # type: ignore[assignment]
    return [values, *[inverse] * bool(return_inverse), (count,)]


@rule(gathering.histc)
def histc(op: OpAxes, input: TensorAxes, bins: Expr) -> OutputAxes:
    input.dissolves()
    return (bins,)


@rule(scattering.scatter, scattering.scatter_add, scattering.scatter_reduce)
def scatter(op: OpAxes, input: TensorAxes, dim: int, index: TensorAxes, src: Any) -> OutputAxes:
    for operand in (input, index, src):
        if type(operand) is TensorAxes and operand.rank == input.rank:
            operand.stays_in_place(input.axis_set(dim))
    return input.axes


@rule(scattering.index_add, scattering.index_copy, scattering.index_reduce)
def scatter_slices(op: OpAxes, input: TensorAxes, dim: int, index: TensorAxes, source: Any) -> OutputAxes:
    scatter(op, input, dim, index, source)
    if type(source) is TensorAxes and source.rank == input.rank:
        for axis in range(input.rank):
            if axis not in input.along:
                op.require_equal((input, axis), (source, axis))
            elif index.rank:
                op.require_equal((source, axis), (index, 0))
    return input.axes


@rule(
    subscripts.index_put, subscripts.slice_scatter, subscripts.select_scatter, scattering.put,
    scattering.masked_scatter, scattering.diagonal_scatter,
)  # fmt: skip
def write_anywhere(op: OpAxes, input: TensorAxes) -> OutputAxes:
    if op.output_shapes[0] != tuple(size.value for size in input.axes):
        raise NotCovered  # `masked_scatter` has broadcast it
    return input.stays_in_place(range(input.rank))


@rule(sorting.topk)
def topk(op: OpAxes, input: TensorAxes, k: Expr, dim: int) -> OutputAxes:
    return resize_axis(input, dim, k)


@rule(gathering.multinomial)
def multinomial(op: OpAxes, input: TensorAxes, num_samples: Expr) -> OutputAxes:
    return resize_axis(input, -1, num_samples)


@rule(gathering.embedding, gathering.torch_embedding)
def embedding(op: OpAxes, input: TensorAxes, weight: TensorAxes, max_norm: float | None = None) -> OutputAxes:
    weight.link((None, input.rank), (0,) if max_norm is None else (0, 1))
    return [(*input.stays_in_place(), weight.axes[1])]


@rule(gathering.embedding_bag)
def embedding_bag(
    op: OpAxes, input: TensorAxes, weight: TensorAxes, offsets: TensorAxes | None, max_norm: float | None,
    include_last_offset: bool,
) -> OutputAxes:  # fmt: skip
    weight.link((None, 1), (0,) if max_norm is None else (0, 1))
    if offsets is None:
        input.link((0, None), (1,))
        return [(input.axes[0], weight.axes[1])]
    input.dissolves()
    return [(offsets.axes[0] - int(include_last_offset), weight.axes[1])]


@rule(gathering.one_hot)
def one_hot(op: OpAxes, input: TensorAxes, num_classes: Expr) -> OutputAxes:
    return (*input.stays_in_place(), None if num_classes.value == -1 else num_classes)
