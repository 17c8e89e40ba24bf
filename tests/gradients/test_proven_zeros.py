"""What the formulas prove to be zero is zero, and takes no further run of the model."""

import math
import random

import pytest
import torch
from gradient_checks import Net, layers, loss, zeros
from torch import nn
from torch.nn import functional as F

import shapetrace
from shapetrace.capture.experiments.reruns import _NOISE_PERIOD
from shapetrace.capture.gradients.float64 import Float64Runs
from shapetrace.capture.gradients.invariance import cancelling_ops
from shapetrace.targets import prepare


@pytest.fixture
def no_reruns(monkeypatch):
    monkeypatch.setattr(Float64Runs, "differentiate", lambda *_: pytest.fail("the model ran again"))


def scores(m, x):
    return m.a(x) @ m.b(x).mT


LATER = torch.ones(3, 3, dtype=torch.bool).triu(1)
PROVEN = {
    "masked": (lambda m, x: scores(m, x).masked_fill(LATER, -1e9).softmax(-1), "softmax"),
    "less the largest": (lambda m, x: (s := scores(m, x)) - s.amax(-1, keepdim=True), "sub"),
    "the best two": (lambda m, x: scores(m, x).topk(2).values.log_softmax(-1), "log_softmax"),
    "centred": (lambda m, x: (y := m.a(x) + m.b(x)) - y.mean(1).unsqueeze(1).repeat(1, 3, 1), "sub"),
    "differences": (lambda m, x: (y := m.b(x))[:, 1:] - y[:, :-1], "sub"),
    "instance norm": (lambda m, x: F.instance_norm(m.b(x).mT), "instance_norm"),
}


@pytest.mark.parametrize("name", PROVEN)
def test_a_cancelled_bias_is_proven(name, x, no_reruns):
    forward, op = PROVEN[name]
    trace = shapetrace.trace(layers(forward), x, backward=True)
    assert trace.gradients["b.bias"].status == "zero" and trace.gradients["b.bias"].vanishes_at.name == op
    assert trace.run.backward.is_zero_tested


def test_the_autoformers_zeros_are_all_proven(no_reruns):
    trace = prepare("autoformer", toy=True).trace(backward=True)
    assert len(zeros(trace)) == 14 and trace.run.backward.is_zero_tested


def test_faded_activations_put_no_weight_in_doubt(x, no_reruns):
    model = nn.Sequential(*(nn.Linear(4, 4, bias=False) for _ in range(12)))
    for weight in model.parameters():
        nn.init.normal_(weight, std=0.05)
    trace = shapetrace.trace(model, x, backward=True)
    assert trace.gradients["11.weight"].norm < 1e-9 and trace.run.backward.is_zero_tested


def test_nor_does_a_layer_scale(x, no_reruns):
    model = layers(lambda m, x: x + m.b(m.a(x)) * m.scale.view(1, 1, 4))
    model.scale = nn.Parameter(torch.full((4,), 1e-6))
    assert shapetrace.trace(model, x, backward=True).run.backward.is_zero_tested


def test_which_hides_no_zero_either(x):
    model = layers(lambda m, x: x + scores(m, x).softmax(-1) @ x * m.scale)
    model.scale = nn.Parameter(torch.full((4,), 1e-6))
    assert zeros(shapetrace.trace(model, x, backward=True)) == {"b.bias"}


def test_but_activations_that_are_noise_do(x):
    def forward(m, x):
        centred = x - x.mean(-1, keepdim=True)
        return m.a(centred.mean(-1, keepdim=True).expand(2, 3, 4))

    assert zeros(shapetrace.trace(layers(forward), x, backward=True)) == {"a.weight"}


def test_and_so_does_a_bias_beside_faded_ones(x):
    model = Net(lambda m, x: F.batch_norm(m.a(x * 1e-3 * 1e-3)[0].exp().log(), None, None, training=True))
    model.a = nn.Linear(4, 4)
    assert "a.bias" in zeros(shapetrace.trace(model, x, backward=True))


def test_a_weight_decay_reaches_a_bias_that_starts_at_zero(x):
    model = layers(lambda m, x: scores(m, x).softmax(-1))
    nn.init.zeros_(model.b.bias)
    assert not zeros(shapetrace.trace(model, x, backward=lambda y: loss(y) + model.b.bias.square().sum()))


@pytest.mark.parametrize("add", [torch.add, torch.Tensor.add_])
def test_so_does_a_faint_loss_on_an_inner_result(add, x):
    kept = []

    def forward(m, x):
        kept.append(m.b(x))
        return (m.a(x) @ kept[-1].mT).softmax(-1) * 1

    trace = shapetrace.trace(layers(forward), x, backward=lambda y: loss(add(y, 1e-6 * kept[-1].sum())))
    assert not zeros(trace)


def test_a_branch_that_other_weights_take_is_not_proven_away(x):
    def forward(m, x):
        keys = m.b(x)
        return (m.a(x) @ (keys.tanh() if m.gain.any() else keys).mT).softmax(-1)

    model = layers(forward)
    model.gain = nn.Parameter(torch.zeros(1))
    assert not zeros(shapetrace.trace(model, x, backward=True))


@pytest.mark.parametrize(
    ("condition", "is_proven"),
    [
        (lambda x: torch.ones(3).all(), True),
        (lambda x: torch.rand(()) < 2, False),
        (lambda x: x.any(), False),
    ],
)
def test_only_a_condition_that_cannot_change_allows_a_proof(condition, is_proven, x, monkeypatch):
    monkeypatch.setattr("shapetrace.capture.gradients.own_pass.explain_zeros", lambda *_: None)
    model = layers(lambda m, x: scores(m, x).softmax(-1) if condition(x) else m.b(x))
    assert bool(zeros(shapetrace.trace(model, x, backward=True))) is is_proven


def test_a_hook_that_undoes_the_cancellation_is_believed(x):
    def forward(m, x):
        keys = m.b(x)
        keys.register_hook(lambda gradient: 1e-6 * gradient.abs())
        return (m.a(x) @ keys.mT).softmax(-1)

    assert not zeros(shapetrace.trace(layers(forward), x, backward=True))


HOOKS = {
    "on the tensor": lambda keys, change: keys.register_hook(change),
    "before its node": lambda keys, change: keys.grad_fn.register_prehook(lambda given: (change(given[0]),)),
    "after its node": lambda keys, change: keys.grad_fn.register_hook(
        lambda made, _: (change(made[0]), *made[1:])
    ),
}


@pytest.mark.parametrize("when", ["before the use", "after it", "in the loss"])
@pytest.mark.parametrize("name", HOOKS)
@pytest.mark.parametrize("factor", [0, 1])
def test_so_is_one_that_undoes_it_only_at_other_weights(factor, name, when, x):
    def hook(keys, now):
        if now == when:
            HOOKS[name](keys, lambda given: given * (1 + factor * model.gain.detach() * x.view(given.shape)))
        return keys

    def forward(m, x):
        keys = hook(m.b(x), "before the use")
        return (m.a(x) @ keys.mT).softmax(-1), hook(keys, "after it")

    model = layers(forward)
    model.gain = nn.Parameter(torch.zeros(1))
    trace = shapetrace.trace(model, x, backward=lambda y: (hook(y[1], "in the loss"), loss(y[0]))[1])
    assert zeros(trace) == (set() if factor else {"b.bias"})


def test_a_weights_own_hook_acts_at_other_weights_too(x):
    model = layers(lambda m, x: scores(m, x).softmax(-1))
    nn.init.zeros_(model.b.bias)
    model.b.bias.register_hook(lambda gradient: gradient + 0.1 * model.b.bias.detach())
    model.a.weight.register_hook(torch.zeros_like)
    assert zeros(shapetrace.trace(model, x, backward=True)) == {"a.weight"}


def test_the_largest_of_a_fully_masked_row_cancels_nothing(x):
    def forward(m, x):
        y, is_padding = m.b(x), torch.tensor([False, True]).view(2, 1, 1)
        lower = y - y.masked_fill(is_padding, -1e9).amax(1, keepdim=True)
        return lower[0] + m.gain * lower[1].sin()

    model = layers(forward)
    model.gain = nn.Parameter(torch.zeros(1))
    assert not zeros(shapetrace.trace(model, x, backward=loss))


@pytest.mark.parametrize("reader", ["model", "input", "loss"])
def test_a_bias_that_also_acts_through_an_older_tensor_is_left_untested(reader, x):
    def through(name):
        return 1e-6 * older.sum() if name == reader else 0

    model = layers(lambda m, x: scores(m, x).softmax(-1) + through("model"))
    older = model.b.bias.sin()
    trace = shapetrace.trace(model, x + through("input"), backward=lambda y: loss(y) + through("loss"))
    assert not zeros(trace) and not trace.run.backward.is_zero_tested


@pytest.mark.parametrize("scale", [1e-4, 1e-6])
def test_a_faint_second_use_hides_no_zero(scale, x, no_reruns):
    def attend(m, x):
        return scores(m, x).softmax(-1) @ x

    model = layers(lambda m, x: (y := attend(m, x)) + m.scale * attend(m, y))
    model.scale = nn.Parameter(torch.full((4,), scale))
    assert zeros(shapetrace.trace(model, x, backward=True)) == {"b.bias"}


def test_distant_cells_of_a_large_weight_get_other_numbers(x):
    model = layers(lambda m, x: m.a(m.table[0] - m.table[_NOISE_PERIOD]) * x, "a")
    model.table = nn.Parameter(torch.zeros(_NOISE_PERIOD + 1, 4))
    assert shapetrace.trace(model, x, backward=True).gradients["a.weight"].status == "trained"


@pytest.mark.parametrize("is_in_loss", [False, True])
def test_keys_that_are_also_returned(is_in_loss, x, no_reruns):
    model = layers(lambda m, x: ((m.a(x) @ (keys := m.b(x)).mT).softmax(-1), keys))
    trace = shapetrace.trace(model, x, backward=lambda y: sum(map(loss, y[: 1 + is_in_loss])))
    assert zeros(trace) == (set() if is_in_loss else {"b.bias"})


def test_lending_its_shape_is_no_effect(x, no_reruns):
    model = layers(lambda m, x: (y := m.b(x)).softmax(1).reshape_as(y))
    assert shapetrace.trace(model, x, backward=True).gradients["b.bias"].vanishes_at.name == "softmax"


def written(y, z):
    y = y.clone()
    y[:, 0] = z[:, 1]
    return y


def through_a_view(y, z):
    y = y * 1
    y[0].mul_(z[0])
    return y


def unseen_by_autograd(y, z):
    y = y * 1
    with torch.no_grad():
        y.copy_(z)
    return y


MASK = torch.arange(64).view(4, 4, 4) % 5 == 0
MOVES = [
    *(lambda y, z: y + z, lambda y, z: y - z, lambda y, z: z - y, lambda y, z: y * z, lambda y, z: -y),
    *(lambda y, z: y / (z * z + 1), lambda y, z: y @ z, lambda y, z: z @ y.mT, lambda y, z: 2 * y),
    *(lambda y, z: y.mT, lambda y, z: y.transpose(0, 1), lambda y, z: y.flip(1), lambda y, z: y.roll(1, 2)),
    *(written, through_a_view, unseen_by_autograd, lambda y, z: y.clone().sub_(z), lambda y, z: y.tanh()),
    lambda y, z: y.view_as(y).reshape(2, 8, 4).mT.reshape(4, 4, 4),
    lambda y, z: torch.cat([y[:, :1], z[:, 1:]], 1),
    lambda y, z: torch.where(MASK, y, z),
    lambda y, z: y.masked_fill(MASK, 0),
    lambda y, z: y.masked_fill(MASK, -torch.inf).softmax(1),
    lambda y, z: y.gather(1, z.argsort(1)),
    lambda y, z: y.sort(1).values,
    lambda y, z: y.cumsum(1),
    lambda y, z: F.dropout(y, 0.3),
    lambda y, z: F.avg_pool1d(y.mT, 3, 1, 1).mT,
    lambda y, z: F.avg_pool1d(F.pad(y.mT, (1, 1), "replicate"), 3, 1).mT,
    lambda y, z: F.conv1d(y.mT, z[..., :3].detach(), padding=1).mT,
    lambda y, z: torch.fft.irfft(torch.fft.rfft(y, dim=1) * torch.fft.rfft(z, dim=1).conj(), dim=1),
    lambda y, z: torch.fft.irfft(torch.fft.rfft(y, 6, dim=1), 4, dim=1),
    lambda y, z: torch.fft.ifft(torch.fft.fft(y, dim=1).roll(1, 1), dim=1).real,
    lambda y, z: torch.fft.fft(y, dim=1).real,
]
CANCELS = [
    *(lambda y, z, axis=axis: y.softmax(axis) for axis in range(3)),
    *(lambda y, z, axis=axis: y - z.mean(axis, keepdim=True) for axis in range(3)),
    lambda y, z: y - y.mean(1, keepdim=True).detach(),
    lambda y, z: y - y.sum(1, keepdim=True),
    lambda y, z: y - y.logsumexp(1, keepdim=True),
    lambda y, z: y - y[:, :1],
    lambda y, z: z * y.var(1, keepdim=True),
    lambda y, z: F.layer_norm(y.mT, (4,)),
    lambda y, z: F.group_norm(y.mT, 2),
    lambda y, z: F.batch_norm(y.mT, None, None, training=True),
    lambda y, z: F.scaled_dot_product_attention(z, y, z, is_causal=True),
]


def random_model(seed):
    chance = random.Random(seed)
    steps = [*chance.choices(MOVES, k=chance.randint(0, 3)), *chance.choices(CANCELS, k=chance.randint(1, 2))]
    others = [chance.randrange(-2, 3) for _ in steps]

    def forward(m, x):
        results = [x, m.a(x), m.b(x)]
        for step, other in zip(steps, others):
            results.append(step(results[-1], results[other]))
        return results[-1]

    return layers(forward).double()


def test_no_proof_is_false_in_random_models(monkeypatch, seeds=range(300)):
    """Here every parameter is tried, however large its gradient."""
    monkeypatch.setattr("shapetrace.capture.gradients.own_pass.explain_zeros", lambda *_: None)
    proven, x = 0, torch.randn(4, 4, 4, dtype=torch.float64)
    for seed in seeds:
        run = shapetrace.trace(random_model(seed), x, values=False, backward=loss).run
        places = range(len(run.parameters))
        for place in cancelling_ops(run, run.backward, places, set(run.outputs), math.inf):
            assert run.backward.parameters[place].norm < 1e-9, seed
            proven += 1
    assert proven > len(seeds) // 5
