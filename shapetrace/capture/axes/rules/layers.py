"""Axis rules for attention, and for the recurrent layers that torch runs as one op."""

from collections.abc import Sequence
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import Expr
from shapetrace.capture.axes.op_axes import IN_PLACE, OUTPUT, OpAxes, OutputAxes, TensorAxes
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.ops.entries import attention, recurrent
from shapetrace.ops.parameters import as_tuple


def _recurrent_layers(
    op: OpAxes, input: TensorAxes, time: int, hx: Any, params: Sequence[TensorAxes], bidirectional: bool
) -> OutputAxes:
    states, last = as_tuple(hx), input.rank - 1
    op.require_equal((input, last), (params[0], 1))
    op.require_equal((states[0], 2), (params[1], 1))
    input.link((*range(last), None), (time, last))
    for weight in params:
        if weight.rank == 2:
            op.count_multiply_adds((input, range(last)), (weight, (1, 0)))
    width = states[0].axes[2] * (2 if bidirectional else 1)
    return [(*input.axes[:-1], width), *(state.axes for state in states)]


@rule(recurrent.recurrent)
def on_padded(
    op: OpAxes, input: TensorAxes, hx: Any, params: Any, bidirectional: bool, batch_first: bool
) -> OutputAxes:
    time = 1 if batch_first else 0
    for state in as_tuple(hx):
        op.require_equal((input, 1 - time), (state, 1))
    return _recurrent_layers(op, input, time, hx, params, bidirectional)


@rule(recurrent.packed)
def on_packed(op: OpAxes, data: TensorAxes, hx: Any, params: Any, bidirectional: bool) -> OutputAxes:
    return _recurrent_layers(op, data, 0, hx, params, bidirectional)


@rule(recurrent.cell)
def cell(op: OpAxes, input: TensorAxes, hx: Any, w_ih: TensorAxes, w_hh: TensorAxes) -> OutputAxes:
    hidden, *memory = as_tuple(hx)
    for vector, matrix in ((input, w_ih), (hidden, w_hh)):
        op.require_equal((vector, 1), (matrix, 1))
        op.count_multiply_adds((input, (0,)), (matrix, (1, 0)))
    input.link((0, None), (1,))
    hidden.stays_in_place((1,))
    for state in memory:
        state.stays_in_place()
    return op.require_equal((input, 0), (hidden, 0)), hidden.axes[1]


@rule(recurrent.pack)
def pack(op: OpAxes, input: TensorAxes) -> OutputAxes:
    input.link((0, 0, *range(1, input.rank - 1)), (0, 1))
    return [(None, *input.axes[2:]), (None,)]


@rule(recurrent.unpack)
def unpack(op: OpAxes, data: TensorAxes) -> OutputAxes:
    data.link((0, *range(2, data.rank + 1)), (0,))
    return [(None, None, *data.axes[1:]), (None,)]


@rule(attention.attention)
def scaled_dot_product(
    op: OpAxes, query: TensorAxes, key: TensorAxes, value: TensorAxes, attn_mask: TensorAxes | None,
    enable_gqa: bool,
) -> OutputAxes:  # fmt: skip
    op.require_equal((query, -1), (key, -1))
    op.require_equal((key, -2), (value, -2))
    # With grouped queries, keys and values have fewer heads, and each serves several.
    grouped = bool(enable_gqa)
    batch = op.broadcast((query, key, value), trailing=2 + grouped) + query.axes[-3:-2] * grouped
    rank = len(batch) + 2
    query.link((*IN_PLACE[rank][-query.rank : -1], None), query.last(1))
    key.link((*IN_PLACE[rank][-key.rank : -2], None, None), key.last(2 + grouped))
    value.link((*IN_PLACE[rank][-value.rank : -2], None, rank - 1), value.last(2 + grouped)[:-1])
    if attn_mask and attn_mask.rank:
        attn_mask.link((*IN_PLACE[rank][-attn_mask.rank : -1], None), attn_mask.last(1))
        for back in range(1, min(attn_mask.rank, query.rank) + 1):
            op.broadcast_size([(key, -2) if back == 1 else (query, -back), (attn_mask, -back)])
    scores = (OUTPUT, range(rank - 1)), (key, (key.rank - 2,))
    op.count_multiply_adds(*scores, (query, query.last(1)))
    op.count_multiply_adds(*scores, (OUTPUT, (rank - 1,)))
    return (*batch, query.axes[-2], value.axes[-1])


@rule(attention.multi_head_attention_forward)
def multi_head(
    op: OpAxes, query: TensorAxes, key: TensorAxes, value: TensorAxes, num_heads: Expr,
    bias_k: TensorAxes | None, add_zero_attn: bool, out_proj_weight: TensorAxes, static_k: TensorAxes | None,
    average_attn_weights: bool,
) -> OutputAxes:  # fmt: skip
    last = query.rank - 1
    op.require_equal((key, 0), (value, 0))
    op.require_equal((query, last), (out_proj_weight, 1))
    query.link((*range(last), None), (last,))
    for operand in (key, value):
        operand.link((None, *range(1, last), None), (0, last))
    for operand in (query, key, value):
        op.count_multiply_adds((operand, range(last + 1)), (out_proj_weight, (1,)))
    op.count_multiply_adds((query, range(last)), (key, (0,)), (query, (last,)), factor=2)
    op.count_multiply_adds((query, range(last + 1)), (out_proj_weight, (0,)))
    # `bias_k` and `add_zero_attn` each add a key.
    keys = (static_k.axes[1] if static_k else key.axes[0]) + (bias_k is not None) + bool(add_zero_attn)
    heads = () if average_attn_weights else (num_heads,)
    return [query.axes, (*query.axes[1:last], *heads, query.axes[0], keys)]
