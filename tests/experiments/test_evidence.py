"""What trials claim, and what they refuse to, on awkward inputs and models."""

import itertools
import random

import numpy as np
import pytest
import torch
from leaky_models import Attention, B, C, Experts, Mixer, Stack, T, experiment, probed, series
from torch import nn

import shapetrace
from shapetrace.capture.experiments import budget
from shapetrace.capture.experiments.changes import InputChanger


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def hidden(x):
    """The same values, by a way that structure cannot follow."""
    return torch.from_numpy(x.detach().numpy().copy())


def test_no_change_is_evidence_and_not_proof():
    found = probed(lambda x: hidden(x).tanh()).mixing("x", "B")
    assert (found.verdict, found.proven, found.line) == ("separate", False, None)
    assert found.trials >= budget.FIRST_TRIALS


def through_a_shared_maximum(x):
    weights = (x - x.max()).double().exp()
    return (weights / weights.sum(-1, keepdim=True)).float()


def through_an_fft(x):
    kernel = torch.fft.rfft(series(T, C), 2 * T, dim=0)
    return nn.functional.layer_norm(torch.fft.irfft(torch.fft.rfft(x, 2 * T, 1) * kernel, dim=1)[:, :T], (C,))


@pytest.mark.parametrize(
    ("function", "axis", "verdict"),
    [(through_a_shared_maximum, 0, "separate"), (through_an_fft, 1, "causal")],
)
def test_rounding_is_no_influence(function, axis, verdict):
    found = experiment(probed(function), axis)
    assert found.verdict == verdict
    assert any(trial.rounding for trial in found.trials)


class GatedLongConvolution(nn.Module):
    """Causal, but every position passes through one FFT, and the gate amplifies its rounding."""

    def __init__(self, length):
        super().__init__()
        self.kernel, self.norm, self.out = (
            nn.Parameter(torch.randn(length, C)),
            nn.LayerNorm(C),
            nn.Linear(C, C),
        )

    def forward(self, x):
        length = 2 * x.shape[1]
        spectrum = torch.fft.rfft(x, length, 1) * torch.fft.rfft(self.kernel, length, 0)
        return self.norm(x + self.out(x * torch.fft.irfft(spectrum, dim=1)[:, : x.shape[1]]))


def test_nor_is_rounding_that_a_deep_model_amplifies():
    model = Stack(nn.Embedding(50, C), *(GatedLongConvolution(256) for _ in range(8)))
    assert experiment(probed(model, torch.randint(50, (1, 256)), "B T"), 1).verdict == "causal"


def test_a_leak_shows_beside_a_large_offset():
    assert experiment(probed(lambda x: x + 0.01 * (x - 1000).mean(0), series() + 1000), 0).verdict == "mixed"


@pytest.mark.parametrize("ahead", [0, 1])
def test_a_mask_in_half_precision(ahead):
    model = Stack(Attention(), Attention(ahead), Attention()).bfloat16()
    assert probed(model, series().bfloat16()).mixing("x", "T").verdict == ("mixed" if ahead else "causal")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize("train", [False, True])
def test_a_router_shifts_roundings_and_random_draws_but_mixes_nothing(train, dtype):
    trace = probed(Experts().to(dtype).train(train), series(3, 4, 64).to(dtype))
    assert [trace.mixing("x", axis).verdict for axis in "BT"] == ["separate"] * 2


def test_shifted_draws_that_cannot_be_skipped_leave_it_unknown():
    def noisy(x):
        result, chosen = x.clone(), x > 0
        result[chosen] += torch.randn_like(x[chosen])
        return result

    assert experiment(probed(noisy), 0).gave_up == "failed"


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: torch.distributions.Gamma(x.abs() + 0.1, 1.0).sample(),
        lambda x: torch.distributions.Beta(x.abs() + 0.1, 1.0).sample(),
        lambda x: torch.poisson(hidden(x).abs() * 5),
        lambda x: nn.functional.rrelu(hidden(x), training=True),
        lambda x: torch.stack([row * random.random() if row.sum() > 0 else row for row in x]),
        lambda x: torch.stack([row * np.random.rand() if row.sum() > 0 else row for row in x]),
    ],
)
def test_draws_whose_number_depends_on_values_prove_no_mixing(draw):
    random.seed(0), np.random.seed(0)
    assert probed(draw).mixing("x", "B").verdict in ("separate", "unknown")


def test_one_stray_run_proves_no_mixing():
    calls = itertools.count()
    assert experiment(probed(lambda x: hidden(x) + (next(calls) == 4)), 0).gave_up == "unrepeatable"


def test_a_real_leak_shows_through_shifted_draws():
    def leaky(x):
        kept = int(x.mean(0).abs().mean(-1).argmax()) + 1
        return nn.functional.pad(nn.functional.dropout(x[:, :kept]), (0, 0, 0, T - kept))

    assert experiment(probed(leaky, axes=None), 0).verdict == "mixed"


@pytest.mark.parametrize("strength", [1e-1, 1e-3])
def test_a_weak_leak_is_more_than_rounding(strength):
    assert experiment(probed(lambda x: x + strength * x.mean(0)), 0).verdict == "mixed"


def test_a_leak_from_one_position_of_many():
    def leaky(x):
        result = hidden(x)
        result[:, 20] += x[:, 37]
        return result

    found = experiment(probed(leaky, series(2, 50, 3)), 1)
    assert (found.verdict, found.meeting.source, found.meeting.target) == ("mixed", 37, 20)


def test_a_model_that_does_not_repeat_gets_no_verdict():
    trace = probed(lambda x: hidden(x) + np.random.default_rng().random())
    assert {each.gave_up for each in trace.run.experiments} == {"unrepeatable"}
    assert trace.mixing("x", "B").verdict == "unknown"


def test_nor_does_one_that_drifts_only_later():
    calls = itertools.count()
    assert experiment(probed(lambda x: hidden(x) + (next(calls) > 3)), 0).gave_up == "unrepeatable"


def test_an_output_that_never_moves_shows_nothing():
    assert experiment(probed(lambda x: x.mean(0) * torch.nan + x), 0).gave_up == "no_effect"


class Gated(torch.nn.Module):
    """Mixes channels through a matrix that starts as the identity, and time through a gate at 0."""

    def __init__(self, channels):
        super().__init__()
        self.gate, self.mix = torch.nn.Parameter(torch.zeros(1)), torch.nn.Parameter(torch.eye(channels))

    def forward(self, x):
        return x.cumsum(1) @ self.mix + self.gate * x.flip(1)


@pytest.mark.parametrize("is_trained", [True, False])
def test_a_path_that_the_starting_weights_hide(is_trained):
    x = series()
    model = Gated(x.shape[2]).requires_grad_(is_trained)
    memory = [each.data_ptr() for each in model.parameters()]
    trace = probed(model, x)
    verdicts = [trace.mixing("x", axis).verdict for axis in (1, 2)]
    assert verdicts == (["unknown", "unknown"] if is_trained else ["causal", "separate"])
    assert ("other weights" in trace.summary()) == is_trained
    assert [each.data_ptr() for each in model.parameters()] == memory
    assert not model.gate.any() and torch.equal(model.mix, torch.eye(x.shape[2]))


def test_a_model_that_refuses_most_changes():
    def strict(x):
        assert torch.allclose(x.sum(-1), torch.ones(())), "not probabilities"
        return hidden(x) - x.mean(0)

    trace = probed(strict, series().softmax(-1))
    assert (experiment(trace, 0).verdict, experiment(trace, 2).gave_up) == ("mixed", "failed")
    assert trace.error is None


def test_a_changed_input_that_never_leaves_a_loop():
    def settle(x):
        while x.abs().max() > 10:
            x = x * 1
        return x

    assert experiment(probed(settle), 0).verdict == "separate"


def test_nan_from_a_change_does_not_pass_for_a_leak():
    class Root(nn.Module):
        def forward(self, x):
            return (hidden(x) + 4).sqrt()

    assert experiment(probed(Stack(Root(), Attention())), 1).verdict == "causal"


def test_missing_values_in_the_input():
    x = series()
    x[0, 2] = x[1, :, 1] = torch.nan
    assert experiment(probed(hidden, x), 0).verdict == "separate"
    assert experiment(probed(lambda x: x - x.nanmean(0), x), 0).verdict == "mixed"


INPUTS = {
    "ids": torch.randint(9, (B, T), generator=torch.Generator().manual_seed(0)),
    "zero ids": torch.zeros(B, T, dtype=torch.long),
    "bytes": torch.full((B, T), 8, dtype=torch.uint8),
    "booleans": torch.ones(B, T, dtype=torch.bool),
    "ids as floats": torch.arange(T).repeat(B, 1).float(),
    "expanded": torch.arange(T).expand(B, T),
}


@pytest.mark.parametrize("x", INPUTS.values(), ids=INPUTS)
def test_inputs_that_index_a_table(x):
    table = nn.Embedding(9, C)
    model = Stack(Attention(), Attention(ahead=1))
    assert experiment(probed(lambda x: model(table(x.long())), x, "B T"), 1).verdict == "mixed"
    assert experiment(probed(lambda x: hidden(table(x.long())), x, "B T"), 0).verdict == "separate"


@pytest.mark.parametrize(
    ("x", "allowed"),
    [
        (torch.tensor([[0.0, -torch.inf], [0, 0]]), {0, -np.inf}),
        (torch.tensor([[0.0, -1e9], [0, 0]]), {0, -1e9}),
        (torch.ones(2, 3, dtype=torch.long), {0, 1}),
        (torch.tensor([[5, 3, -100], [0, 4, 2]]), {-100, *range(6)}),
    ],
)
def test_masks_and_ids_stay_valid(x, allowed):
    changer = InputChanger(x, 0)
    changed = [changer.changed(1, change) for change in changer.changes * 10]
    changed = [each for each in changed if each is not None]
    assert changed
    for each in changed:
        assert set(each.flatten().tolist()) <= allowed
        assert torch.equal(each[0], x[0]) and not torch.equal(each[1], x[1])


@pytest.mark.parametrize("dtype", [torch.float16, torch.complex64])
def test_other_number_types(dtype):
    assert experiment(probed(lambda x: x - x.mean(0), series().to(dtype)), 0).verdict == "mixed"


def test_each_input_that_has_the_axis_gets_its_own_verdict():
    def model(x, extras):
        return {"sum": hidden(x) + extras["marks"][0].mean(0), "loss": x.sum()}

    trace = shapetrace.trace(model, (series(), {"marks": [series() + 1]}), probe=True)
    assert (experiment(trace, 0).verdict, experiment(trace, 0, "extras").verdict) == ("separate", "mixed")


def test_a_fused_encoder_is_tried_as_it_really_runs():
    class Padded(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(C, 2, 8, batch_first=True), 2)

        def forward(self, x):
            return self.encoder(x, src_key_padding_mask=torch.arange(T) >= torch.tensor([[T], [T - 2]]))

    with torch.no_grad():
        trace = probed(Padded().eval())
    assert [trace.mixing("x", axis).verdict for axis in "BT"] == ["separate", "mixed"]


def test_a_lazy_module_draws_its_weights_only_once():
    assert probed(Stack(nn.LazyLinear(C), nn.Dropout())).mixing("x", 2).verdict == "mixed"


def test_past_the_budget_nothing_is_claimed(monkeypatch):
    model, runs = Mixer(), itertools.count()
    model.register_forward_pre_hook(lambda _, args: (args, next(runs))[0])
    monkeypatch.setattr(budget, "WORK", 1000)
    trace = probed(model)
    assert {each.gave_up for each in trace.run.experiments} == {"budget"}
    assert (trace.mixing("x", "C").verdict, next(runs)) == ("unknown", 1)


def test_too_few_trials_are_no_evidence(monkeypatch):
    work = budget.work_of(probed(hidden).run, is_bare=True)
    monkeypatch.setattr(budget, "WORK", (budget.CONTROL_RUNS + 2) * work)
    monkeypatch.setattr(budget, "SPARE_WORK", 0)
    found = experiment(probed(hidden), 0)
    assert (found.verdict, found.gave_up, len(found.trials)) == ("unknown", "budget", 2)


def test_the_meta_device_has_no_values_to_change():
    trace = probed(Mixer().to("meta"), series().to("meta"))
    assert {each.gave_up for each in trace.run.experiments} == {"no_values"}
