"""Experiments give the right verdict, at the line where positions first meet."""

import pytest
import torch
from leaky_models import (
    AXES,
    Attention,
    C,
    ChannelAttention,
    DelayAggregator,
    Mixer,
    PatchModel,
    PeriodFinder,
    Recurrent,
    Stack,
    T,
    experiment,
    line_of,
    probed,
    series,
)
from torch import nn

import shapetrace


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def here(mark):
    return line_of(mark, __file__)


@pytest.mark.parametrize("axes", [AXES, None])
@pytest.mark.parametrize(
    ("model", "train", "axis", "mark", "expression"),
    [
        (PeriodFinder, False, 0, "spectrum", "abs(spectrum).mean(0)"),
        (DelayAggregator, True, 0, "delays", "torch.mean(scores, dim=0)"),
        (DelayAggregator, False, 0, None, None),
        (PatchModel, True, 0, "batch norm", "self.norm(patches.transpose(1, 2))"),
        (PatchModel, False, 2, None, None),
        (
            ChannelAttention,
            False,
            2,
            "channel scores",
            'torch.einsum("bld,bsd->bls", tokens, self.key(tokens))',
        ),
        (Mixer, False, 2, "channel mixer", "self.channel(x)"),
    ],
)
def test_the_mechanisms_of_well_known_forecasters(model, train, axis, mark, expression, axes):
    found = probed(model().train(train), axes=axes).mixing("x", axis)
    assert (found.verdict, found.expression) == ("mixed" if mark else "separate", expression)
    assert found.line == (mark and line_of(mark))
    assert found.proven or not mark


@pytest.mark.parametrize("fill", [-torch.inf, -1e9, -1e4])
def test_masked_scores_meet_and_are_discarded(fill):
    assert probed(Stack(Attention(fill=fill), Attention(fill=fill))).mixing("x", "T").verdict == "causal"


@pytest.mark.parametrize("leaking", range(3))
def test_a_mask_that_is_off_by_one_is_found_in_its_own_layer(leaking):
    trace = probed(Stack(*(Attention(ahead=int(layer == leaking)) for layer in range(3))))
    found, meeting = trace.mixing("x", "T"), experiment(trace, 1).meeting
    assert (found.verdict, found.proven, found.line) == ("mixed", True, line_of("scores"))
    assert trace.ops[meeting.op].call.path == f"layers.{leaking}"
    assert trace.ops[meeting.mask].line == line_of("mask")
    assert meeting.target == meeting.source - 1


def test_the_trials_map_a_mask():
    trials = experiment(probed(Attention(ahead=1)), 1).trials
    assert {trial.position for trial in trials} == set(range(T))
    assert all(trial.changed == ((max(trial.position - 1, 0), T),) for trial in trials)


def test_spreads_tell_the_leaking_call_from_the_causal_one_before_it():
    trace = probed(Stack(Attention(), Attention(ahead=1)))
    meeting = experiment(trace, 1).meeting
    first = {tensor: first for tensor, axis, first, _ in meeting.spreads if axis == 1}
    results = [call.outputs[0].id for call in trace.calls if call.name == "Attention.forward"]
    assert [first[result] for result in results] == [meeting.source, meeting.source - 1]


def test_a_forgotten_batch_first():
    found = probed(Recurrent()).mixing("x", "B")
    assert (found.verdict, found.proven, found.line) == ("mixed", True, line_of("lstm"))
    layer = nn.TransformerEncoderLayer(C, 2, 8)
    found = probed(Stack(nn.Linear(C, C), layer).eval()).mixing("x", "B")
    assert (found.verdict, found.proven, found.line) == ("mixed", True, line_of("layer"))


def through_item(x):
    logged = x.std().item()
    print(logged)
    largest = x.abs().max()  # largest
    scale = largest.item()  # item
    return x.relu() / scale


def through_one_sample(x):
    level = x[1].mean().item()
    return x - level  # level


def through_a_skipped_branch(x):
    if x.abs().max() > 10:  # clipped
        x = x / 10
    return x.tanh()


def through_a_taken_branch(x):
    if x[1].abs().sum() < 100:  # decided
        x = x / 10
    return x.tanh()


def after_an_unused_meeting(x):
    x.mean(0)
    padded = torch.cat([x, x.sum(0, keepdim=True)]).relu()
    x = padded[:-1]
    return x - x.median(0).values  # median


def after_a_discarded_meeting(x):
    tokens = x.flatten(0, 1)
    apart = ~torch.block_diag(*torch.ones(len(x), T, T, dtype=torch.bool))
    tokens = (tokens @ tokens.T).masked_fill(apart, -torch.inf).softmax(-1) @ tokens
    return (tokens / tokens.norm(dim=0)).view_as(x)  # norm


def through_numpy(x):
    array = x.numpy()  # numpy
    return torch.from_numpy(array - array.mean(0))


def through_a_write(x):
    result = x.clone()
    first = result[0]
    first += x[1]  # written
    return result


def rolled(x):
    y = x.relu().roll(1, 0)  # rolled
    return y * 2


@pytest.mark.parametrize(
    ("function", "mark", "kind"),
    [
        (through_item, "largest", "meets"),
        (through_one_sample, "level", "meets"),
        (through_a_skipped_branch, "clipped", "meets"),
        (through_a_taken_branch, "decided", "escapes"),
        (after_an_unused_meeting, "median", "meets"),
        (after_a_discarded_meeting, "norm", "meets"),
        (through_numpy, "numpy", "escapes"),
        (through_a_write, "written", "meets"),
        (rolled, "rolled", "moves"),
    ],
)
def test_a_leak_between_samples(function, mark, kind):
    trace = probed(function)
    found = trace.mixing("x", "B")
    assert (found.verdict, found.proven, found.line) == ("mixed", True, here(mark))
    assert experiment(trace, 0).meeting.kind == kind


def test_the_escape_is_the_one_that_reaches_the_output():
    trace = probed(through_item)
    assert trace.ops[experiment(trace, 0).meeting.escape].line == here("item")


def test_an_escape_is_named_only_if_the_leak_needs_it():
    trace = probed(PeriodFinder())
    assert trace.ops[experiment(trace, 0).meeting.escape].name == "numpy"
    trace = probed(Stack(nn.Linear(C, C), PeriodFinder()))
    assert experiment(trace, 2).meeting.escape is None
    trace = probed(through_one_sample)
    assert trace.ops[experiment(trace, 0).meeting.escape].name == "item"


class Scrambler(nn.Module):
    def __init__(self, length, last):
        super().__init__()
        self.last = last(length, length)

    def forward(self, x):
        rows = x.tanh().reshape(len(x), x.shape[2], x.shape[1])  # reshape
        return self.last(rows).transpose(1, 2)


@pytest.mark.parametrize("last", [nn.Identity, nn.Linear])
@pytest.mark.parametrize("length", [6, 7])
def test_a_reshape_for_a_transpose(length, last):
    trace = probed(Scrambler(length, last), series(2, length, 3))
    found = trace.mixing("x", 2)
    assert (found.verdict, found.line) == ("mixed", here("reshape"))
    assert experiment(trace, 2).meeting.kind == "moves"


def test_tensors_too_large_to_be_stored_and_no_values():
    model = Stack(nn.Linear(C, 2000), nn.Linear(2000, C), Attention(), Attention(ahead=1))
    with_values, without = probed(model), probed(model, values=False)
    assert with_values.run.experiments == without.run.experiments
    assert without.ops[experiment(without, 1).meeting.op].call.path == "layers.3"
    assert not any(tensor.values or tensor.blocks for tensor in without.run.tensors)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize(("family", "verdict"), [("GPT2", "causal"), ("Bert", "mixed")])
def test_language_models(family, verdict, attention):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 50, "hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(**sizes, attn_implementation=attention)
    model = getattr(transformers, f"{family}Model")(config).eval()
    inputs = {"input_ids": torch.randint(50, (2, 7)), "attention_mask": torch.ones(2, 7, dtype=torch.long)}
    trace = shapetrace.trace(model, (), inputs, axes=dict.fromkeys(inputs, "B T"), probe=True)
    for name in inputs:
        assert (trace.mixing(name, "T").verdict, trace.mixing(name, "B").verdict) == (verdict, "separate")
    assert ("matmul" if attention == "eager" else "dot_product") in trace.mixing("input_ids", "T").expression
