"""Feed-forward networks, residuals, norms, gates, routing and recurrences, and their near misses."""

import math

import pytest
import torch
import torch.nn.functional as F
from idea_support import SERIES, ideas_of, kinds_of, said, titles_of, weight
from torch import nn

X = (2, 5, 6)


def layers():
    return {
        "a": nn.Linear(6, 8), "b": nn.Linear(6, 8), "c": nn.Linear(8, 6), "d": nn.Linear(6, 6),
        "wide": nn.Linear(6, 16), "u": weight(6, 8), "v": weight(8, 6), "up": nn.Conv1d(6, 8, 1),
        "down": nn.Conv1d(8, 6, 1), "norm": nn.LayerNorm(6), "scale": weight(6), "shift": weight(6),
    }  # fmt: skip


def gelu(x):
    return 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.c(F.dropout(m.a(x).relu_(), 0.1)),
        lambda m, x: torch.einsum("fd,btf->btd", m.v, (x @ m.u).tanh()),
        lambda m, x: m.down(F.gelu(m.up(x.mT))).mT,
        lambda m, x: m.c(gelu(m.a(x.flatten(0, 1)))),
        lambda m, x: m.c(m.a(x).relu().square()),
    ],
)
def test_feed_forward(forward):
    idea = ideas_of(forward, X, **layers())[0]
    assert (said(idea.title), said(idea.label, "zh")) == ("feed-forward: 6 → 8 → 6", "前馈网络")
    assert [part.name for part in idea.parts] == ["widen", "back"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.c(F.silu(m.a(x)) * m.b(x)),
        lambda m, x: m.c(m.b(x) * gelu(m.a(x))),
        lambda m, x: m.c(F.glu(m.wide(x))),
        lambda m, x: m.c((halves := m.wide(x).chunk(2, -1))[0] * F.gelu(halves[1])),
    ],
)
def test_gated_feed_forward(forward):
    assert titles_of(forward, X, **layers())[0] == "gated feed-forward: 6 → 8 → 6"


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: m.c(2 * m.a(x)),
        lambda m, x: m.c(m.a(x) * m.b(x)),
        lambda m, x: m.d(m.d(x.mT[:, :, :1].expand(2, 6, 6)).relu().mT),  # the two layers take different axes
        lambda m, x: (m.c(hidden := m.a(x).relu()), hidden.mean()),
    ],
)
def test_what_is_no_feed_forward(forward):
    assert not [kind for kind in kinds_of(forward, X, **layers()) if "feed_forward" in kind]


def test_a_deep_network_is_one_idea():
    net = nn.Sequential(
        nn.Linear(6, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 4), nn.Tanh(), nn.Linear(4, 2)
    )
    assert titles_of(lambda m, x: m.f(x), (3, 6), f=net) == ["feed-forward: 6 → 8 → 4 → 2"]


def test_along_time_needs_an_axis_that_is_known_to_be_time():
    def forward(m, x):
        return m.f(x.mT).mT

    def net():
        return nn.Sequential(nn.Linear(5, 7), nn.ReLU(), nn.Linear(7, 5))

    assert titles_of(forward, X, axes=SERIES, f=net()) == ["mix along time: feed-forward 5 → 7 → 5"]
    assert titles_of(forward, X, f=net()) == ["feed-forward: 5 → 7 → 5"]
    assert kinds_of(forward, X, axes=SERIES, f=nn.Linear(5, 3)) == ["time_mixing"]
    assert kinds_of(forward, X, axes=("B", "rows", "columns"), f=nn.Linear(5, 3)) == []


def test_activations_written_out():
    def names(curve):
        return [said(idea.label) for idea in ideas_of(lambda m, x: curve(x), X)]

    assert names(gelu) == names(lambda x: x * 0.5 * (1 + torch.erf(x / math.sqrt(2)))) == ["GELU"]
    assert names(lambda x: x.sigmoid() * x) == ["SiLU"]
    assert (
        names(lambda x: x * (1.702 * x).sigmoid())
        == names(lambda x: x * (x / 1.4142).erf())
        == ["activation"]
    )


def branch(m, x):
    return m.c(m.a(m.norm(x)).relu())


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x + branch(m, x),
        lambda m, x: branch(m, x).add_(x),
        lambda m, x: torch.add(x, F.dropout(branch(m, x), 0.2), alpha=0.5),
        lambda m, x: 1.2 * x + m.scale * branch(m, x),
        lambda m, x: x.mT + branch(m, x.double().float()).mT,
    ],
)
def test_a_residual_holds_its_branch(forward):
    residual, inner = ideas_of(forward, X, **layers())
    assert (said(residual.title), inner.parent) == ("residual block: feed-forward", residual)
    assert residual.parts[0].ops > inner.ops and residual.inputs == (0,)


def test_kinds_of_residual():
    assert (
        titles_of(lambda m, x: m.d(x) + branch(m, x), X, **layers())[0]
        == "residual block, with a projected shortcut"
    )
    assert (
        titles_of(lambda m, x: x + m.d(x) + branch(m, x), X, **layers())[0]
        == "residual block with parallel branches"
    )


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, y: x + branch(m, y),
        lambda m, x, y: m.a(x) + m.b(x),
        lambda m, x, y: x + x.sin() * m.scale,
        lambda m, x, y: x * branch(m, x),
        lambda m, x, y: m.a(x) + m.b(x).exp() * torch.randn(2, 5, 8),
        lambda m, x, y: x.flip(1) + branch(m, x),
        lambda m, x, y: x + branch(m, x).mean(1, keepdim=True),
    ],
)
def test_what_is_no_residual(forward):
    assert "residual" not in kinds_of(forward, X, X, **layers())


def mean(x, dim=-1):
    return x.mean(dim, keepdim=True)


NORMS = [
    (
        "layer_norm",
        lambda m, x: (x - mean(x)) / torch.sqrt(x.var(-1, keepdim=True) + 1e-5) * m.scale + m.shift,
    ),
    ("layer_norm", lambda m, x: m.scale * (x - mean(x)) / (x.std(-1, keepdim=True) + 1e-6) + m.shift),
    ("layer_norm", lambda m, x: torch.rsqrt(mean((x - mean(x)).pow(2)) + 1e-5) * (x - mean(x))),
    ("layer_norm", lambda m, x: (x - mean(x)) * (mean(x * x) - mean(x) ** 2 + 1e-5) ** -0.5),
    ("layer_norm", lambda m, x: (x - (both := torch.std_mean(x, -1))[1][..., None]) / both[0].unsqueeze(-1)),
    ("rms_norm", lambda m, x: m.scale * (x.float() * torch.rsqrt(mean(x.float().pow(2)) + 1e-6)).type_as(x)),
    ("rms_norm", lambda m, x: x / (x.square().sum(-1, keepdim=True) / 6).sqrt()),
    ("unit_length", lambda m, x: x / x.norm(dim=-1, keepdim=True).clamp(min=1e-8)),
    ("instance_norm", lambda m, x: (x - mean(x, 1)).div_(x.std(1, keepdim=True))),
    ("standardisation", lambda m, x: (x - x.mean((0, 1))) / x.std((0, 1))),
    ("scaling", lambda m, x: x / x.std(-1, keepdim=True)),
    ("centring", lambda m, x: x - mean(x, 1)),
]


@pytest.mark.parametrize(("kind", "forward"), NORMS)
def test_norms_by_hand(kind, forward):
    is_on_features = kind == "layer_norm"
    assert kinds_of(lambda m, x: forward(m, m.d(x) if is_on_features else x), X, **layers()) == [kind]


def test_an_inputs_last_axis_may_be_anything_unless_it_has_weights():
    def standardised(x):
        return (x - mean(x)) / x.std(-1, keepdim=True)

    assert kinds_of(lambda m, x: standardised(x), X) == ["standardisation"]
    assert kinds_of(lambda m, x: standardised(x) * m.scale, X, **layers()) == ["layer_norm"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, y: (x - mean(x)) / x.var(-1, keepdim=True),
        lambda m, x, y: (x - mean(x)) * x.std(-1, keepdim=True),
        lambda m, x, y: (x - mean(x, 1)) / x.std(-1, keepdim=True),
        lambda m, x, y: (x - mean(y)) / y.std(-1, keepdim=True),
        lambda m, x, y: x / mean(x.abs()),
        lambda m, x, y: x / x.norm(1, dim=-1, keepdim=True),
        lambda m, x, y: x / (mean(x**2) + 3.0).sqrt(),
        lambda m, x, y: x[:1, :, :5] @ x[:1, :, :5] / 2,
    ],
)
def test_what_is_no_norm(forward):
    assert set(kinds_of(forward, X, X)) <= {"centring"}


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x: x - x.sum(1, keepdim=True) / 4,
        lambda m, x: x - x.sum(1, keepdim=True) / torch.ones(9).sum(),
        lambda m, x: x - mean(x, 1)[:1],
        lambda m, x: x - mean(x, 1).flip(0),
        lambda m, x: x - x[:, -1:].flip(0),
        lambda m, x: x / x.std(1, keepdim=True).roll(1, 2),
        lambda m, x: x / (mean(x * x) + -0.2).sqrt(),
    ],
)
def test_a_statistic_of_other_cells_or_another_count_normalises_nothing(forward):
    assert kinds_of(forward, X) == []


def test_a_variance_may_count_one_less_and_a_mask_may_give_the_count():
    def unbiased(m, x):
        centred = x - mean(x)
        return centred / (centred.square().sum(-1, keepdim=True) / 5).sqrt()

    def masked(m, x, y):
        return x - x.sum(1, keepdim=True) / y.sum(1, keepdim=True)

    assert kinds_of(unbiased, X) == ["standardisation"]
    assert kinds_of(masked, X, torch.ones(X, dtype=torch.bool)) == ["centring"]


def test_a_statistic_that_is_broadcast_along_the_wrong_axis_normalises_nothing():
    assert kinds_of(lambda m, x: (x - x.mean(1)) / x.std(1), (4, 4)) == []


def test_gates():
    def blend(m, x, y):
        share = m.d(y).sigmoid()
        return (1 - share) * y + x * share

    def excited(m, x):
        return x * m.c(m.a(x.mean((2, 3))).relu()).sigmoid()[:, :, None, None]

    assert titles_of(lambda m, x, y: m.d(y).sigmoid() * x, X, X, **layers()) == [
        "gate: scale by a factor between 0 and 1"
    ]
    assert titles_of(blend, X, X, **layers()) == ["gate: blend two tensors"]
    assert kinds_of(excited, (2, 6, 3, 3), **layers()) == ["squeeze_excitation"]
    assert kinds_of(lambda m, x: x * m.scale.sigmoid(), X, **layers()) == []


def test_modulation_comes_from_other_data():
    def modulated(x, by):
        scale, shift = by[:, None].chunk(2, -1)
        return x * (1 + scale) + shift

    assert kinds_of(lambda m, x, y: modulated(m.a(x), m.wide(y)), X, (2, 6), **layers()) == ["modulation"]
    assert kinds_of(lambda m, x, y: modulated(x, y), X, (2, 12)) == []


def experts():
    return nn.ModuleList(nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 6)) for _ in range(4))


def dispatched(m, x):
    scores, chosen = m.f(x).softmax(-1).topk(2)
    result = torch.zeros_like(x)
    for number, expert in enumerate(m.g):
        rows, ranks = torch.where(chosen == number)
        result.index_add_(0, rows, expert(x[rows]) * scores[rows, ranks, None])
    return result


def added_in_place(m, x):
    scores, chosen = m.f(x).topk(2)
    scores, result = scores.softmax(-1), torch.zeros_like(x)
    for number, expert in enumerate(m.g):
        rows, ranks = torch.where(chosen == number)
        result[rows] += scores[rows, ranks, None] * expert(x[rows])
    return result


def dense(m, x):
    scores, chosen = m.f(x).topk(3)
    gates = torch.zeros(len(x), 4).scatter(1, chosen[:, :2], scores[:, :2].softmax(-1))
    return torch.einsum("ne,ned->nd", gates, torch.stack([expert(x) for expert in m.g], 1))


@pytest.mark.parametrize("forward", [dispatched, added_in_place, dense])
def test_routing(forward):
    routing, *inside = ideas_of(forward, (20, 6), f=nn.Linear(6, 4), g=experts())
    assert said(routing.title) == "mixture of experts: 2 of 4"
    assert [(idea.kind, idea.parent) for idea in inside] == [("feed_forward", routing)] * 4


def test_a_top_k_that_routes_nothing():
    def sparse_code(m, x):
        values, places = m.a(x).topk(2)
        return m.c(torch.zeros(2, 5, 8).scatter(-1, places, values))

    assert kinds_of(lambda m, x: m.a(x).softmax(-1).topk(3), X, **layers()) == ["top_k"]
    assert kinds_of(sparse_code, X, **layers()) == ["top_k"]


def looped(step, order=lambda x: x.unbind(1)):
    def forward(m, x):
        state, states = torch.zeros(2, 6), []
        for each in order(x):
            states.append(state := step(m, state, each))
        return torch.stack(states, 1).tanh() * m.scale

    return forward


@pytest.mark.parametrize(
    "forward",
    [
        looped(lambda m, h, x: (m.d(h) + x).tanh()),
        looped(lambda m, h, x: 0.9 * h + 0.1 * x, lambda x: (x[:, t] for t in reversed(range(5)))),
        looped(lambda m, h, x: m.cell(x, h), lambda x: x.transpose(0, 1)),
        looped(lambda m, h, x: m.wide(torch.cat([h[:, :3], x[:, :3]], 1))[:, :6]),
    ],
)
def test_a_loop_that_carries_a_state(forward):
    ideas = ideas_of(forward, X, axes=SERIES, cell=nn.GRUCell(6, 6), **layers())
    assert [said(idea.title) for idea in ideas if not idea.parent] == ["recurrence along seq_len: 5 steps"]


@pytest.mark.parametrize("step", [lambda m, h, x: m.d(x).tanh(), lambda m, h, x: h + m.d(x)])
def test_a_loop_that_maps_or_sums_is_no_recurrence(step):
    assert "recurrence" not in kinds_of(looped(step), X, **layers())


def test_stock_recurrent_layers():
    layer = nn.LSTM(6, 4, batch_first=True, bidirectional=True)
    [idea] = ideas_of(lambda m, x: m.f(x)[0], X, axes=SERIES, f=layer)
    assert said(idea.title) == "bidirectional LSTM: carry a state along seq_len"
    assert said(idea.sentence) == "A state of 4 features is carried through the 5 steps along seq_len."
