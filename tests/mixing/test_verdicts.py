"""What structure alone proves, as `Trace.mixing` and `Trace.reads` answer it."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import toy

import shapetrace
from shapetrace import UsageError

AXES = {"x": ("B", "seq_len", "enc_in")}


def traced(model, shape=(2, 6, 3), device="cpu", **options):
    torch.manual_seed(0)
    return shapetrace.trace(model, torch.randn(shape, device=device), axes=AXES, **options)


def verdicts(trace):
    return [(each.verdict, each.proven) for each in trace.mixings]


def attention(hide):
    def model(x):
        future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool, device=x.device).triu(1)
        scores = x @ x.mT
        return hide(scores, future).softmax(-1) @ x

    return model


def test_a_dlinear_forecast_cell_reads_its_own_channel_and_nothing_else():
    trace = toy("dlinear")
    reads, expected = trace.reads((0, 1, 2)), np.zeros((2, 6, 3), bool)
    expected[0, :, 2] = True
    assert np.array_equal(reads["x_enc"][0], expected) and not reads.is_upper_bound
    assert not any(reads[name][0].any() for name in reads if name != "x_enc")
    assert (trace.mixing("x_enc", "enc_in").verdict, trace.mixing("x_enc", -1).proven) == ("separate", True)
    assert "enc_in: Channels never meet." in trace.summary()


@pytest.mark.parametrize("device", ["cpu", "meta"])
@pytest.mark.parametrize("length", [6, 300])
@pytest.mark.parametrize(
    ("hide", "verdict"),
    [
        (lambda scores, future: scores.masked_fill(future, -torch.inf) * 0.5, "causal"),
        (lambda scores, future: scores + torch.where(future, -torch.inf, 0.0), "causal"),
        (lambda scores, future: scores.masked_fill(future.triu(2), -torch.inf), "unknown"),
        (lambda scores, future: scores.masked_fill(future, -1e9), "unknown"),
        (lambda scores, future: scores.masked_fill(future & (scores > 0), -torch.inf), "unknown"),
        (
            lambda scores, future: scores.masked_fill(future & (torch.rand_like(scores) < 2), -torch.inf),
            "unknown",
        ),
    ],
)
def test_only_a_fixed_infinite_mask_proves_attention_causal(hide, verdict, length, device):
    found = traced(attention(hide), (2, length, 3), device).mixing("x", "seq_len")
    assert (found.verdict, found.proven, found.expression) == (verdict, verdict == "causal", "x @ x.mT")


def test_a_weight_that_happens_to_be_zero_proves_nothing():
    layer = nn.Linear(3, 3)
    nn.init.eye_(layer.weight)
    assert traced(lambda x: layer(x)).mixing("x", "enc_in").verdict == "unknown"


def test_a_meeting_that_does_not_reach_the_output_is_passed_over():
    def model(x):
        logged = x.mean(0)
        print(logged.sum().item())
        return x - x.amax(0)

    found = traced(model).mixing("x", "B")
    assert (found.verdict, found.proven, found.expression) == ("unknown", False, "x.amax(0)")


def test_a_branch_on_the_first_position_proves_nothing_of_the_other_path():
    def model(x):
        return x.flip(1) if x[0, 0, 0].item() > 100 else x

    assert verdicts(traced(model)) == [("unknown", False)] * 3


def test_writes_through_views_keep_axes_apart():
    def model(x):
        x = x.clone()
        for step in range(1, 6):
            x[:, step].add_(x[:, step - 1])
        return x

    expected = [("separate", True), ("causal", True), ("separate", True)]
    assert verdicts(traced(model)) == verdicts(traced(model, (64, 6, 4096), "meta")) == expected


def test_a_long_causal_axis_needs_no_table_of_pairs():
    trace = traced(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True), (2, 100_000, 4), "meta")
    assert verdicts(trace)[:2] == [("separate", True), ("causal", True)]


def test_a_huge_run_has_its_reads_bounded_axis_by_axis():
    reads = traced(lambda x: x.repeat(1, 1, 1 << 16).cumsum(1), (2, 4096, 2), "meta").reads((1, 3, 5))
    assert np.argwhere(reads["x"][0]).tolist() == [[1, step, 1] for step in range(4)] and reads.is_upper_bound


def test_like_layers_are_worked_out_once():
    def work(layers):
        trace = traced(lambda x: stack(x, layers))
        assert trace.mixings
        return len(trace._structure._passed)

    def stack(x, layers):
        for _ in range(layers):
            x = x + x.cumsum(1).tanh()
        return x

    assert work(3) == work(30)


def test_a_finite_mask_makes_reads_an_upper_bound():
    exact = traced(attention(lambda scores, future: scores.masked_fill(future, -torch.inf))).reads((1, 2, 0))
    bound = traced(attention(lambda scores, future: scores.masked_fill(future, -1e9))).reads((1, 2, 0))
    assert (exact["x"][0].sum(), exact.is_upper_bound, bound["x"][0].sum(), bound.is_upper_bound) == (
        9,
        False,
        12,
        True,
    )


def test_bad_questions_get_clear_errors():
    trace = toy("dlinear")
    assert trace.mixing("x_enc", "seq_len").verdict == "unknown"
    for ask, message in [
        (lambda: trace.mixing("x", "B"), "The inputs are: x_enc"),
        (lambda: trace.mixing("x_enc", "T"), "Its axes are: B, seq_len, enc_in"),
        (lambda: trace.reads((0, 2, 0)), "shape is"),
        (lambda: trace.reads((0, 0)), "shape is"),
        (lambda: trace.reads((0, 0, 0), output=1), "no output 1"),
    ]:
        with pytest.raises(UsageError, match=message):
            ask()


def clamps_the_weight(self, x):
    if x.abs().max() > 100:
        self.layer.weight.data.clamp_(-0.01, 0.01)
    return self.layer(x)


def replaces_the_bias(self, x):
    if x.abs().max() > 100:
        self.layer.bias.data = torch.zeros(4)
    return self.layer(x)


@pytest.mark.parametrize("forward", [clamps_the_weight, replaces_the_bias])
def test_a_branch_that_would_change_a_stock_layer_s_weight_ends_the_proof(forward):
    model = type("Guarded", (torch.nn.Module,), {"forward": forward})()
    model.layer = torch.nn.Linear(4, 4)
    mixing = shapetrace.trace(model, torch.randn(3, 4), axes={"x": "B C"}).mixing("x", "B")
    assert (mixing.verdict, mixing.proven) == ("unknown", False)
