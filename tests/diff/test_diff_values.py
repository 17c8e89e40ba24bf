import diff_models as m
import pytest
import torch
from diff_models import compared, of, sample, traced

import shapetrace


def on_inputs(before, after, function=torch.clone):
    return shapetrace.diff(traced(of(function), before), traced(of(function), after))


def test_the_first_difference_names_the_weight_that_causes_it():
    def nudged():
        block = m.Block()
        block.key.bias.data[3] += 0.5
        return block

    changes = compared(m.Block, nudged)
    first = changes.values.first
    assert (first.after.expression, first.cause, first.name) == ("self.key(x)", "weight", "key.bias")
    index, before, after = first.values.example
    assert index[-1] == 3 and after - before == pytest.approx(0.5)
    assert changes and changes.values_differ and not changes.structure_differs


def test_an_input_or_an_edit_can_be_the_cause():
    first = on_inputs(sample(3), sample(3, seed=1)).values.first
    assert (first.cause, first.name, first.values.extent) == ("input", "x", "whole")
    first = compared(m.Block, m.OtherDim).values.first
    assert (first.after.name, first.cause) == ("softmax", "step")
    assert compared(m.Block, m.Scaled).values.first.cause == "upstream"


def test_random_numbers_have_no_recorded_cause():
    runs = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        runs.append(shapetrace.trace(torch.nn.Dropout(0.5), sample(64)))
    assert shapetrace.diff(*runs).values.first.cause == "unknown"


@pytest.mark.parametrize(
    ("dtype", "gap", "verdict"),
    [
        (torch.float32, 1e-6, "close"),
        (torch.float32, 1e-3, "different"),
        (torch.float64, 1e-6, "different"),
        (torch.float16, 1e-3, "close"),
        (torch.bfloat16, 1e-2, "close"),
        (torch.bfloat16, 1e-1, "different"),
        (torch.complex64, 1j, "different"),
    ],
)
def test_tolerance_follows_the_dtype(dtype, gap, verdict):
    ones = torch.ones(3, dtype=dtype)
    assert on_inputs(ones, ones + gap).outputs[0].values.verdict == verdict


def test_integers_and_booleans_must_agree_exactly():
    assert on_inputs(torch.tensor(2**60), torch.tensor(2**60 + 1)).values_differ
    assert on_inputs(torch.tensor([True]), torch.tensor([False])).values_differ


def test_nan_agrees_with_nan_alone():
    nan, inf = float("nan"), float("inf")
    same = on_inputs(torch.tensor([nan, inf, 1.0]), torch.tensor([nan, inf, 1.000001]))
    assert not same and "holds NaN" in str(same)
    for before, after in [(nan, 1.0), (inf, -inf), (inf, 1e30), (inf, nan)]:
        first = on_inputs(torch.tensor([0.0, before]), torch.tensor([0.0, after])).values.first
        assert first.values.example[0] == (1,)


def test_a_sample_is_never_passed_off_as_the_whole():
    large = sample(100, 100)
    hidden = large.clone()
    hidden[90, 90], hidden[91, 91] = large[91, 91], large[90, 90]
    changes = on_inputs(large, hidden)
    assert changes.outputs[0].values.extent == "sample" and changes.values.results.whole == 0
    assert "Output: the same" in str(changes) and "the rest was not compared" in str(changes)
    hidden[90, 90] = 1e3
    by_statistics = on_inputs(large, hidden).values.first.values
    assert (by_statistics.verdict, by_statistics.example) == ("different", None)


def test_without_values_nothing_is_called_the_same():
    changes = shapetrace.diff(traced(m.Block), traced(m.Block, values=False))
    assert changes.values.results.compared == 0 and changes.outputs[0].values.verdict == "unknown"
    assert "B holds no values" in str(changes) and "the same" not in str(changes)
