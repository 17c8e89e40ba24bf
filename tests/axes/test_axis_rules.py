"""Each family's rule: the names it gives, what it says about axes, its costs and its clashes."""

import math

import pytest
import torch
from axis_cases import CASES, DISTINCT, TIED, inputs_at, load_case, spelled, trace_case
from oracles.axis_scoring import score
from torch.utils.flop_counter import FlopCounterMode


@pytest.mark.parametrize("code", CASES)
def test_names_are_followed_where_sizes_tie_and_hold_at_other_sizes(tmp_path, code):
    factory = load_case(tmp_path, code)
    (tied, _), (distinct, model) = trace_case(factory, TIED), trace_case(factory, DISTINCT)
    assert spelled(tied.outputs[0]) == CASES[code]
    assert not score(tied.run, distinct.run, DISTINCT, model).wrong
    assert_links_fit(distinct.run)

    plain, _ = trace_case(factory, TIED, build=False)
    same_model = DISTINCT | {name: TIED[name] for name in ("C", "D", "k", "s")}
    other, model = trace_case(factory, same_model, build=False)
    assert not score(plain.run, other.run, same_model, model).wrong


def assert_links_fit(run):
    for op in (op for op in run.ops if op.outputs):
        assert op.action, op.name
        output = run.tensors[op.outputs[0]].shape
        for tensor, links, along in zip(op.inputs, op.action.links, op.action.along, strict=True):
            for axis, (size, link) in enumerate(zip(run.tensors[tensor].shape, links, strict=True)):
                assert link is None or 0 <= link < len(output), op.name
                if link is not None and axis not in along:
                    assert size in (1, output[link]), op.name


ACTIONS = {
    "x.permute(2, 0, 1)": ("permute", ((1, 2, 0),), ((),)),
    "x + w[0]": ("elementwise", ((0, 1, 2), (2,)), ((), ())),
    "x.mean(1)": ("reduce", ((0, None, 1),), ((1,),)),
    "x.mean(1, True)": ("reduce", ((0, 1, 2),), ((1,),)),
    "x.view(B * L, C)": ("reshape", ((0, 0, 1),), ((0, 1),)),
    "x.view(B, L, 2, -1)": ("reshape", ((0, 1, 2),), ((2,),)),
    "x.view(B, 1, L, C)": ("reshape", ((0, 2, 3),), ((),)),
    "F.linear(x, w)": ("linear", ((0, 1, None), (2, None)), ((2,), (1,))),
    "x @ x.mT": ("matmul", ((0, 1, None), (0, None, 2)), ((2,), (1,))),
    "F.avg_pool1d(x, 2)": ("pool", ((0, 1, 2),), ((2,),)),
    "x[:, 1:, 0]": ("index", ((0, 1, None),), ((1, 2),)),
    "torch.stack([x, x], 1)": ("stack", ((0, 2, 3), (0, 2, 3)), ((), ())),
    "einops.rearrange(x, 'b l c -> c b l')": ("permute", ((1, 2, 0),), ((),)),
}


@pytest.mark.parametrize("code", ACTIONS)
def test_an_action_says_which_axes_are_kept_and_mixed(tmp_path, code):
    action = trace_case(load_case(tmp_path, code), TIED)[0].run.ops[-1].action
    assert (action.family, action.links, action.along) == ACTIONS[code]


def multiply_adds(run):
    return sum(
        product.factor * math.prod(run.tensors[tensor].shape[axis] for tensor, axis in product.axes)
        for op in run.ops
        for product in op.multiply_adds
    )


@pytest.mark.parametrize(
    "code",
    [
        "layer = nn.Linear(C, D); layer(x)",
        "x[:, None] @ x.mT",
        "torch.addmm(w[:, 0], x[0], w.T)",
        "torch.baddbmm(x[..., :1], x, x.mT)",
        "torch.einsum('blc,dc->bd', x, w)",
        "torch.einsum('blc,bmc,bmd->bld', x, x, x)",
        "torch.einsum('blc,bl->blc', x, ids.float())",
        "torch.tensordot(x, w, ([2], [1]))",
        "layer = nn.Conv2d(C, D, k, s, groups=2); layer(image)",
        "layer = nn.ConvTranspose2d(C, D, k, s, groups=2); layer(image)",
        "layer = nn.Conv1d(C, D, k); layer(x[0].T)",
        "layer = nn.GRU(C, D, 2, bidirectional=True); layer(x)",
        "layer = nn.LSTMCell(C, D); layer(x[0])",
        "layer = nn.MultiheadAttention(C, 2); layer(x, x[:2], x[:2])",
    ],
)
def test_multiply_adds_are_half_of_torchs_flops(tmp_path, code):
    with torch.backends.opt_einsum.flags(enabled=False):
        trace, model = trace_case(load_case(tmp_path, code), DISTINCT)
        with FlopCounterMode(display=False) as counter:
            model(*inputs_at(DISTINCT))
    assert 2 * multiply_adds(trace.run) == counter.get_total_flops()


def test_attention_costs_two_products(tmp_path):
    trace, _ = trace_case(load_case(tmp_path, "F.scaled_dot_product_attention(x, w, w[:, :2])"), DISTINCT)
    assert multiply_adds(trace.run) == 3 * 13 * 20 * (10 + 2)


CLASHES = {
    "layer = nn.Linear(D, k); layer(x)": ("C", "D"),
    "x @ w": ("C", "D"),
    "x + w": ("L", "D"),
    "torch.einsum('blc,cd->bld', x, w)": ("C", "D"),
    "layer = nn.Conv1d(C, D, 1); layer(x)": ("L", "C"),
    "layer = nn.Conv1d(D, D, 1, groups=2); layer(x.mT)": ("C", "D/2"),
    "torch.cat([x[0], w], 1)": ("L", "D"),
    "torch.stack([x[0], w])": ("L", "D"),
    "layer = nn.LayerNorm(D); layer(x)": ("C", "D"),
    "layer = nn.BatchNorm1d(C); layer(x)": ("L", "C"),
    "y = x.clone(); y[0] = w; y": ("L", "D"),
    "x[0].clone().copy_(w)": ("L", "D"),
    "x[w > 0]": ("B", "D"),
    "F.scaled_dot_product_attention(x, w.T, w.T)": ("C", "D"),
}


@pytest.mark.parametrize("code", CLASHES)
def test_a_failed_op_names_the_axes_that_disagree(tmp_path, code):
    with pytest.raises((RuntimeError, IndexError)) as caught:
        trace_case(load_case(tmp_path, code), DISTINCT)
    run = caught.value.trace.run
    clash = run.ops[run.error.op].clashes[0]
    assert tuple(run.tensors[tensor].axes[axis] for tensor, axis in clash) == CLASHES[code]


def test_an_op_without_a_rule_leaves_numbers(tmp_path):
    trace, _ = trace_case(load_case(tmp_path, "torch.vander(x[0, 0]) + 1"), TIED)
    assert trace.run.ops[-2].action is None
    assert spelled(trace.outputs[0]) == "_ _"
