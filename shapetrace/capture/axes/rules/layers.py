"""Whole layers that torch runs as one op: recurrent ones, and multi-head attention before torch 2.13."""

import torch

from shapetrace.capture.axes.rules.products import every
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.step import Result, Step


@rule("recurrent", "lstm gru rnn_tanh rnn_relu")
def recurrent(step: Step) -> Result:
    packed = isinstance(step.args[1], torch.Tensor) and not step.args[1].is_floating_point()
    states = range(1 + packed, 2 + packed + (step.name == "lstm"))
    both_ways = step.args[-1] if packed else step.args[-2]
    axes, first_weight = step.inputs[0], states.stop
    last = len(axes) - 1
    step.agree((0, last), (first_weight, 1))
    time = 0 if packed or not step.args[-1] else 1
    if not packed:
        for state in states:
            step.agree((0, 1 - time), (state, 1))
    step.agree((states[0], 2), (first_weight + 1, 1))
    step.link(0, (*range(last), None), (time, last))
    for place in range(first_weight, len(step.inputs)):
        if len(step.inputs[place]) == 2:
            step.cost(*every(0, range(last)), (place, 1), (place, 0))
    width = step.inputs[states[0]][2] * (2 if both_ways else 1)
    return [(*axes[:-1], width), *(step.inputs[state] for state in states)]


@rule("recurrent", "lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", by_axes=True)
def recurrent_cell(step: Step) -> Result:
    weight = 3 if step.name == "lstm_cell" else 2
    for place, matrix in ((0, weight), (1, weight + 1)):
        step.agree((place, 1), (matrix, 1))
        step.cost((0, 0), (matrix, 1), (matrix, 0))
    for place in range(weight):
        step.link(place, (0, None if place == 0 else 1), (1,) if place < 2 else ())
    return step.agree((0, 0), (1, 0)), step.inputs[1][1]


@rule("attention", "multi_head_attention_forward")
def multi_head_attention(step: Step) -> Result:
    query, key = step.inputs[:2]
    last = len(query) - 1
    step.agree((1, 0), (2, 0))
    out = step.need(11, "out_proj_weight")
    step.agree((0, last), (out, 1))
    step.link(0, (*range(last), None), (last,))
    for place in (1, 2):
        step.link(place, (None, *range(1, last), None), (0, last))
    for place in range(3):
        step.cost(*every(place, range(last + 1)), (out, 1))
    step.cost(*every(0, range(last)), (1, 0), (0, last), factor=2)
    step.cost(*every(0, range(last + 1)), (out, 0))
    # `bias_k` and `add_zero_attn` each add a key.
    keys = key[0] + (step.arg(7, "bias_k") is not None) + bool(step.arg(9, "add_zero_attn"))
    heads = () if step.arg(23, "average_attn_weights", True) else (step.size(step.args[4]),)
    return [query, (*query[1:last], *heads, query[0], keys)]


@rule("other", "_pack_padded_sequence")
def pack(step: Step) -> Result:
    axes = step.inputs[0]
    step.link(0, (0, 0, *range(1, len(axes) - 1)), (0, 1))
    return [(None, *axes[2:]), (None,)]


@rule("other", "_pad_packed_sequence")
def unpack(step: Step) -> Result:
    axes = step.inputs[0]
    step.link(0, (0, *range(2, len(axes) + 1)), (0,))
    return [(None, None, *axes[1:]), (None,)]
