"""The status `zero` goes to gradients that are zero at any weights, and to no others."""

import random

import pytest
import torch
from gradient_checks import Net, gradient_of, layers, op_named, zeros
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import shapetrace
from shapetrace.capture.gradients import zeros as zero_test


def attention(m, x):
    return (m.q(x) @ m.k(x).mT).softmax(-1) @ m.v(x)


def spelled_out(m, x):
    """The formulas prove nothing of this softmax, so it takes the reruns."""
    weights = (m.q(x) @ m.k(x).mT).exp()
    return weights / weights.sum(-1, keepdim=True) @ m.v(x)


def in_float32(m, x):
    scores = (m.q(x.float()) @ m.k(x).mT).to(torch.float32) @ torch.eye(3)
    return F.softmax(scores, -1, dtype=torch.float32).type_as(x) @ m.v(x)


def normalised(x):
    return F.batch_norm(x.flatten(0, 1), None, None, training=True)


def overwritten(m, x):
    y = m.a(x) * 2
    y[:] = m.b(x)
    return y


ALL_OF_A = ("a.weight", "a.bias")
ZERO = {
    "key bias": (lambda: layers(attention, "qkv"), {"k.bias": "softmax"}),
    "spelled out": (lambda: layers(spelled_out, "qkv"), {"k.bias": "div"}),
    "hard-coded float32": (lambda: layers(in_float32, "qkv"), {"k.bias": "softmax"}),
    "checkpointed": (
        lambda: layers(lambda m, x: checkpoint(in_float32, m, x, use_reentrant=False), "qkv"),
        {"k.bias": "softmax"},
    ),
    "beside a recurrent layer": (
        lambda: Net(lambda m, x: normalised(m.a(m.rnn(x)[0])), rnn=nn.LSTM(4, 4), a=nn.Linear(4, 4)),
        {"a.bias": "batch_norm"},
    ),
    "writes its input": (lambda: layers(lambda m, x: attention(m, x.mul_(2)), "qkv"), {"k.bias": "softmax"}),
    "two causes": (
        lambda: layers(
            lambda m, x: normalised(F.scaled_dot_product_attention(m.q(x), m.k(x), m.v(x))), "qkv"
        ),
        {"k.bias": "scaled_dot_product_attention", "v.bias": "batch_norm"},
    ),
    "bias before batch norm": (
        lambda: nn.Sequential(nn.Conv1d(3, 4, 2), nn.BatchNorm1d(4), nn.ReLU(inplace=True)),
        {"0.bias": "batch_norm"},
    ),
    "norm over one element": (
        lambda: layers(lambda m, x: F.layer_norm(m.a(x).relu_()[..., None], (1,))[..., 0] + m.b(x)),
        dict.fromkeys(ALL_OF_A, "layer_norm"),
    ),
    "softmax over one element": (
        lambda: layers(lambda m, x: m.a(x).sum(-1, keepdim=True).softmax(-1) * m.b(x)),
        dict.fromkeys(ALL_OF_A, "softmax"),
    ),
    "times zero": (lambda: layers(lambda m, x: 0 * m.a(x) + m.b(x)), dict.fromkeys(ALL_OF_A, "mul")),
    "sign": (lambda: layers(lambda m, x: m.b(m.a(x).sign())), dict.fromkeys(ALL_OF_A, "sign")),
    "overwritten": (lambda: layers(overwritten), dict.fromkeys(ALL_OF_A, "setitem")),
    "last step of a layer that runs both ways": (
        lambda: Net(lambda m, x: m.a(x)[0][-1], a=nn.LSTM(4, 4, bidirectional=True)),
        {"a.weight_hh_l0_reverse": "getitem"},
    ),
    "sliced away": (
        lambda: layers(lambda m, x: torch.cat([m.a(x), m.b(x)], 1).relu()[:, 3:]),
        dict.fromkeys(ALL_OF_A, "getitem"),
    ),
}


@pytest.fixture(params=["with proofs", "by reruns alone"])
def either_way(request, monkeypatch):
    if request.param == "by reruns alone":
        monkeypatch.setattr(zero_test, "cancelling_ops", lambda *_: {})


@pytest.mark.parametrize("name", ZERO)
def test_zero_at_any_weights_and_where(name, x, either_way):
    build, expected = ZERO[name]
    model = build()
    before = {key: (value, value.clone()) for key, value in model.state_dict(keep_vars=True).items()}
    random_state = torch.get_rng_state()
    trace = shapetrace.trace(model, x, backward=True)
    assert {path: trace.gradients[path].vanishes_at.name for path in zeros(trace)} == expected
    assert trace.run.backward.is_zero_tested and torch.equal(torch.get_rng_state(), random_state)
    for key, value in model.state_dict(keep_vars=True).items():
        assert value is before[key][0] and torch.equal(value, before[key][1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64])
def test_in_other_types(dtype, x, either_way):
    trace = shapetrace.trace(layers(attention, "qkv").to(dtype), x.to(dtype), backward=True)
    assert zeros(trace) == {"k.bias"}


def test_a_gradient_that_the_loss_cancels_vanishes_at_no_op(x):
    model = Net(lambda m, x: m.a(x) + m.shift, a=nn.Linear(4, 4), shift=nn.Parameter(torch.zeros(1)))
    target = torch.full((6, 4), 0.25)
    trace = shapetrace.trace(model, x, backward=lambda y: F.cross_entropy(y.flatten(0, 1), target))
    assert zeros(trace) == {"shift"} and trace.gradients["shift"].vanishes_at is None


def test_only_tensors_behind_the_zero_are_marked(x):
    trace = shapetrace.trace(ZERO["norm over one element"][0](), x, backward=True)
    marked = {each.tensor for each in trace.run.backward.gradients if each.zero == "any_weights"}
    assert trace.ops[0].outputs[0].id in marked
    assert op_named(trace, "layer_norm").outputs[0].id not in marked


def test_lora_at_its_start_is_not_dead(x):
    model = Net(lambda m, x: m.base(x) + m.up(m.down(x)), base=nn.Linear(4, 4).requires_grad_(False))
    model.down, model.up = nn.Linear(4, 2, bias=False), nn.Linear(2, 4, bias=False)
    nn.init.zeros_(model.up.weight)
    trace = shapetrace.trace(model, x, backward=True)
    down = trace.gradients["down.weight"]
    assert down[:3] == ("trained", 0.0, "these_weights") and down.vanishes_at.call.path == "up"
    assert trace.gradients["base.weight"].status == "frozen" and trace.gradients["up.weight"].zero is None
    assert gradient_of(trace, down.vanishes_at.outputs[0]).any()


def dead_relu():
    model = layers(lambda m, x: m.b(m.a(x).relu_()))
    nn.init.constant_(model.a.bias, -100)
    return model


def experts(combine):
    def forward(m, x):
        return combine(m.router(x[0, :1]), m.experts, x[0, :1])

    return Net(forward, router=nn.Linear(4, 24), experts=nn.ModuleList(nn.Linear(4, 4) for _ in range(24)))


def by_mask(scores, experts, x):
    weights = F.one_hot(scores.argmax(-1), 24).float() * scores
    return sum(weights[:, [number]] * expert(x) for number, expert in enumerate(experts))


def by_scatter(scores, experts, x):
    top = scores.topk(1)
    weights = torch.zeros_like(scores).scatter_(1, top.indices, top.values)
    return weights @ torch.cat([expert(x) for expert in experts])


def by_rows(scores, experts, x):
    output = torch.zeros_like(x)
    for number, expert in enumerate(experts):
        rows = (scores.argmax(-1) == number).nonzero()[:, 0]
        output.index_add_(0, rows, expert(x[rows]))
    return output


def by_python(scores, experts, x):
    return torch.stack([expert(x) for expert in experts])[scores.argmax().item()]


def by_cold_softmax(scores, experts, x):
    return (scores * 1e6).softmax(-1) @ torch.cat([expert(x) for expert in experts])


def with_buffer(function, buffer):
    model = layers(function)
    model.register_buffer("buffer", buffer)
    return model


def zeroed(y, mask):
    y[mask] = 0
    return y


def deep(block, depth):
    return nn.Sequential(*(block() for _ in range(depth)))


NOT_ZERO = {
    "dead relu": dead_relu,
    "closed clamp": lambda: layers(lambda m, x: m.a(x).clamp(min=1e3) + m.b(x)),
    "saturated": lambda: layers(lambda m, x: (m.a(x) * 1e9).tanh() + m.b(x)),
    "experts by mask": lambda: experts(by_mask),
    "experts by scatter": lambda: experts(by_scatter),
    "experts by rows": lambda: experts(by_rows),
    "experts by python": lambda: experts(by_python),
    "experts by a cold softmax": lambda: experts(by_cold_softmax),
    "dropout": lambda: layers(lambda m, x: F.dropout(m.a(x), 0.9999) + m.b(x)),
    "drop path": lambda: layers(lambda m, x: m.b(x) + m.a(x) * (torch.rand(2, 1, 1) + 0.01).floor_()),
    "layer drop": lambda: layers(lambda m, x: m.a(x) * (random.random() < 1e-9) + m.b(x)),
    "a norm that is nearly always chosen": lambda: layers(
        lambda m, x: normalised(m.a(x)) if random.random() > 1e-9 else m.a(x)
    ),
    "nothing is masked": lambda: layers(lambda m, x: torch.where(x > 100, m.a(x), m.b(x))),
    "only padding": lambda: Net(lambda m, x: m.a((x > 100).long()), a=nn.Embedding(4, 4, padding_idx=0)),
    "warming up": lambda: with_buffer(lambda m, x: m.a(x) * m.buffer + m.b(x), torch.zeros(())),
    "faded in": lambda: with_buffer(lambda m, x: m.a(x) * (1 - m.buffer) + m.b(x), torch.ones(1)),
    "an empty memory": lambda: with_buffer(lambda m, x: m.a(x) @ m.buffer + m.b(x), torch.zeros(4, 4)),
    "tiny factor": lambda: layers(lambda m, x: m.a(x) * 1e-60 + m.b(x)),
    "deep sigmoids": lambda: deep(lambda: nn.Sequential(nn.Linear(4, 4), nn.Sigmoid()), 70),
    "deep attention": lambda: deep(lambda: Net(attention, **{n: nn.Linear(4, 4, False) for n in "qkv"}), 8),
    "all paths kept before a norm": lambda: layers(
        lambda m, x: normalised(m.a(x) * x.new_empty(2, 1, 1).bernoulli_(0.999))
    ),
    "nothing dropped before a norm": lambda: layers(lambda m, x: normalised(F.dropout(m.a(x), 1e-4))),
    "no padding before a norm": lambda: layers(lambda m, x: normalised(m.a(x) * (x < 100))),
    "none filled before a norm": lambda: layers(lambda m, x: normalised(m.a(x).masked_fill(x > 100, 0))),
    "none replaced before a norm": lambda: layers(lambda m, x: normalised(torch.where(x > 100, x, m.a(x)))),
    "none assigned before a norm": lambda: layers(lambda m, x: normalised(zeroed(m.a(x), x > 100))),
    "a mask of ones before a norm": lambda: layers(lambda m, x: normalised(m.a(x) * (x < 100).long())),
    "always active before a norm": lambda: layers(lambda m, x: normalised((m.a(x) + 30).relu())),
}


@pytest.mark.parametrize("name", NOT_ZERO)
def test_zero_or_tiny_here_is_not_zero_everywhere(name, x):
    trace = shapetrace.trace(NOT_ZERO[name](), x, backward=True)
    assert min(each.norm for each in trace.gradients.values() if each.norm is not None) < 1e-5
    assert not zeros(trace)


def by_exp(scores):
    return (weights := scores.exp_()) / weights.sum(-1, keepdim=True)


OTHERS = ~torch.eye(3, dtype=torch.bool)
SOFTLY_MASKED = {
    "added": lambda q, k, v, mask: (q @ k.mT + mask).softmax(-1) @ v,
    "fused": lambda q, k, v, mask: F.scaled_dot_product_attention(q, k, v, mask),
    "spelled out": lambda q, k, v, mask: by_exp(q @ k.mT + mask) @ v,
    "as logarithms": lambda q, k, v, mask: ((s := q @ k.mT + mask) - s.logsumexp(-1, True)).exp() @ v,
}


@pytest.mark.parametrize("penalty", [-30.0, -35.0, -100.0, -1e4])
@pytest.mark.parametrize("name", SOFTLY_MASKED)
def test_larger_scores_would_overcome_a_soft_mask(name, penalty, x):
    model = layers(lambda m, x: SOFTLY_MASKED[name](m.q(x), m.k(x), x, OTHERS * penalty), "qk")
    assert zeros(shapetrace.trace(model, x, backward=True)) <= {"k.bias"}


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        (lambda scores, later: scores - 30 * later, {"k.bias"}),
        (lambda scores, later: scores.masked_fill(later, -30), set()),
        (lambda scores, later: scores.masked_fill(later, -1e9), {"k.bias"}),
    ],
    ids=["added", "filled", "filled for good"],
)
def test_a_key_bias_counts_only_against_a_score_that_it_does_not_shift(mask, expected, x, either_way):
    model = layers(lambda m, x: mask(m.q(x) @ m.k(x).mT, OTHERS.triu()).softmax(-1), "qk")
    assert zeros(shapetrace.trace(model, x, backward=True)) == expected


def test_an_input_of_zeros_says_nothing_of_the_weights():
    trace = shapetrace.trace(nn.Linear(4, 4), torch.zeros(2, 4), backward=True)
    assert trace.gradients["weight"][:3] == ("trained", 0.0, "this_step")


def test_a_hinge_that_is_met(x):
    trace = shapetrace.trace(nn.Linear(4, 4), x, backward=lambda y: F.relu(y - 100).sum())
    assert not zeros(trace) and trace.gradients["weight"].zero == "this_step"


def test_without_suspects_the_model_runs_once(x):
    calls = iter(range(10))
    shapetrace.trace(layers(lambda m, x: (next(calls), m.a(x))), x, backward=True)
    assert next(calls) == 1


def test_past_the_budget_nothing_is_claimed(x, monkeypatch):
    monkeypatch.setattr(zero_test, "WORK", 1000)
    trace = shapetrace.trace(layers(spelled_out, "qkv"), x, backward=True)
    assert not zeros(trace) and not trace.run.backward.is_zero_tested


def test_nor_of_a_model_that_refuses_float64(x):
    def forward(m, x):
        assert x.element_size() == 4
        return spelled_out(m, x)

    trace = shapetrace.trace(layers(forward, "qkv"), x, backward=True)
    assert not zeros(trace) and not trace.run.backward.is_zero_tested
