"""Attention, its masks and rotary embedding, however they are written, and their near misses."""

import math

import einops
import pytest
import torch
import torch.nn.functional as F
from idea_support import SERIES, ideas_of, kinds_of, said, titles_of, weight
from torch import nn

B, T, H, E = 2, 5, 3, 4
D = H * E
X = (B, T, D)


def projections(kv=D):
    return {"a": nn.Linear(D, D), "b": nn.Linear(D, kv), "c": nn.Linear(D, kv), "d": nn.Linear(D, D)}


def heads(x):
    return x.view(len(x), x.shape[1], -1, E).transpose(1, 2)


def around(core):
    def forward(m, x, y=None):
        y = x if y is None else y
        return m.d(core(heads(m.a(x)), heads(m.b(y)), heads(m.c(y))).transpose(1, 2).flatten(2))

    return forward


def by_bmm(q, k, v):
    q, k, v = (each.reshape(B * H, -1, E) for each in (q, k, v))
    scores = torch.baddbmm(torch.zeros(1), q, k.transpose(1, 2), beta=0, alpha=0.5)
    return torch.bmm(scores.softmax(2), v).view(B, H, -1, E)


def by_exp(q, k, v):
    scores = q @ k.mT
    powers = (scores - scores.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True) @ v


CORES = {
    "matmul": lambda q, k, v: torch.softmax(q @ k.transpose(-1, -2) / math.sqrt(E), -1) @ v,
    "einsum": lambda q, k, v: torch.einsum(
        "bhsd,bhls->bhld", v, torch.einsum("bhse,bhle->bhls", k, q).softmax(3)
    ),
    "keys first": lambda q, k, v: (v.mT @ (k @ (q * 0.5).mT).softmax(-2)).mT,
    "fused": F.scaled_dot_product_attention,
    "bmm": by_bmm,
    "in place, cast, dropped": lambda q, k, v: (
        F.dropout((q @ k.mT).mul_(0.5).double().softmax(-1).float(), 0.5) @ v
    ),
    "broadcast and summed": lambda q, k, v: (
        (q[..., None, :] * k[:, :, None]).sum(-1).softmax(-1)[..., None] * v[:, :, None]
    ).sum(-2),
    "softmax by hand": by_exp,
    "capped": lambda q, k, v: (30 * torch.tanh(q @ k.mT / 30)).softmax(-1) @ v,
}


@pytest.mark.parametrize("core", CORES)
def test_attention_is_one_idea_however_it_is_written(core):
    [own] = ideas_of(around(CORES[core]), X, **projections())
    assert said(own.title) == "self-attention, 3 heads"
    assert "3 heads of width 4, each of 5 queries is scored against 5 keys" in said(own.sentence)
    middle = ["fused"] if core == "fused" else ["scores", "weights", "values"]
    assert [part.name for part in own.parts] == ["heads", *middle, "merge"]
    [cross] = ideas_of(around(CORES[core]), X, (B, 7, D), **projections())
    assert said(cross.title, "zh").startswith("交叉注意力")
    assert "each of 5 queries is scored against 7 keys" in said(cross.sentence)


def test_an_idea_holds_exactly_its_ops():
    def forward(m, x):
        return around(CORES["matmul"])(m, x.exp()).sin()

    [idea] = ideas_of(forward, X, **projections())
    assert [len(part.ops) for part in idea.parts] == [10, 2, 1, 1, 3]
    assert idea.ops == set(range(1, 18))


@pytest.mark.parametrize("need_weights", [False, True])
@pytest.mark.parametrize("batch_first", [False, True])
def test_the_stock_layer(batch_first, need_weights):
    layer = nn.MultiheadAttention(D, H, batch_first=batch_first)
    length = T if batch_first else B
    mask = torch.ones(length, length, dtype=torch.bool).triu(1)
    own = titles_of(lambda m, x: m.f(x, x, x, need_weights=need_weights), X, f=layer)
    cross = titles_of(lambda m, x, y: m.f(x, y, y, need_weights=need_weights), X, X, f=layer)
    causal = titles_of(lambda m, x: m.f(x, x, x, need_weights=need_weights, attn_mask=mask), X, f=layer)
    assert (own, cross) == (["self-attention, 3 heads"], ["cross-attention, 3 heads"])
    assert "causal self-attention, 3 heads" in causal


def test_one_projection_for_all_three_and_einops():
    def forward(m, x):
        q, k, v = einops.rearrange(m.f(x), "b t (n h e) -> n (b h) t e", n=3, h=H)
        return einops.rearrange((q @ k.mT).softmax(-1) @ v, "(b h) t e -> b t (h e)", h=H)

    [idea] = ideas_of(forward, X, f=nn.Linear(D, 3 * D))
    assert (said(idea.title), idea.parts[-1].name) == ("self-attention, 3 heads", "join")


@pytest.mark.parametrize(
    "core",
    [
        CORES["matmul"],
        lambda q, k, v: CORES["fused"](q, k.repeat_interleave(3, 1), v.repeat_interleave(3, 1)),
    ],
)
def test_heads_that_share_keys(core):
    assert titles_of(around(core), X, **projections(kv=E)) == [
        "self-attention, 3 heads for queries and 1 for keys and values"
    ]


def test_one_head_and_no_projections():
    assert titles_of(lambda m, x: (x @ x.mT).softmax(-1) @ x, X) == ["self-attention"]


def hidden_by(hide):
    return around(lambda q, k, v: hide(q @ k.mT).softmax(-1) @ v)


def below(n, diagonal=0):
    return torch.ones(n, n).tril(diagonal)


CAUSAL = {
    "filled": lambda s: s.masked_fill(below(s.shape[-1]) == 0, -math.inf),
    "filled in place": lambda s: s.masked_fill_(~below(s.shape[-1]).bool(), -1e9),
    "where": lambda s: torch.where(below(s.shape[-1]).bool(), s, torch.tensor(-1e30)),
    "added": lambda s: torch.full(s.shape[-2:], -math.inf).triu(1) + s,
    "subtracted": lambda s: s - 1e9 * (1 - below(s.shape[-1])),
    "compared": lambda s: s.masked_fill(
        torch.arange(s.shape[-1]) > torch.arange(s.shape[-1])[:, None], -math.inf
    ),
    "scaled and floored": lambda s: (CAUSAL["filled"](s) * 0.5).clamp(-5e4, 5e4),
    "capped first": lambda s: CAUSAL["filled"](s.tanh()),
    "a sliding window": lambda s: s.masked_fill(below(s.shape[-1]) == below(s.shape[-1], -3), -math.inf),
}


@pytest.mark.parametrize("length", [T, 80])  # a mask of 80 × 80 is too large to be recorded
@pytest.mark.parametrize("mask", CAUSAL)
def test_causal_is_proved_from_the_masks_values_or_formula(mask, length):
    assert "causal self-attention, 3 heads" in titles_of(
        hidden_by(CAUSAL[mask]), (B, length, D), **projections()
    )


def test_causal_by_argument():
    core = around(lambda *qkv: F.scaled_dot_product_attention(*qkv, is_causal=True))
    assert titles_of(core, X, **projections()) == ["causal self-attention, 3 heads"]


NOT_CAUSAL = {
    "the past is hidden": (lambda s: s.masked_fill(below(T).T == 0, -math.inf), "masked "),
    "one step ahead is seen": (lambda s: s.masked_fill(below(T, 1) == 0, -math.inf), "masked "),
    "padding": (lambda s: s.masked_fill(torch.arange(T) > 0, -math.inf), "masked "),
    "filled with 0": (lambda s: s.masked_fill(below(T) == 0, 0), ""),
    "a boolean mask is added": (lambda s: s + (below(T) == 0), ""),
    "multiplied": (lambda s: s * below(T), ""),
    "capped afterwards": (lambda s: CAUSAL["filled"](s).tanh(), ""),
    "floored afterwards": (lambda s: CAUSAL["filled"](s).clamp(min=-5), ""),
    "negated afterwards": (lambda s: CAUSAL["filled in place"](s) * -1, ""),
    "flipped afterwards": (lambda s: CAUSAL["filled"](s).flip(-1), ""),
}


@pytest.mark.parametrize("mask", NOT_CAUSAL)
def test_other_masks_are_not_called_causal(mask):
    hide, word = NOT_CAUSAL[mask]
    titles = titles_of(hidden_by(hide), X, **projections())
    assert f"{word}self-attention, 3 heads" in titles and "causal" not in " ".join(titles)


def test_a_stored_mask_that_is_too_large_to_record_is_only_a_mask():
    stored = below(80) == 0
    stored[40, 60] = False
    titles = titles_of(hidden_by(lambda s: s.masked_fill(stored, -math.inf)), (B, 80, D), **projections())
    assert titles == ["masked self-attention, 3 heads"]


def test_two_filters_of_one_input_make_no_cross_attention():
    def forward(m, x):
        one, other = (torch.cat([x.tanh()[..., :6], x.sin()[..., 6:] * scale], -1) for scale in (2, 3))
        return CORES["fused"](heads(m.a(one)), heads(m.b(other)), heads(m.c(other)))

    [idea] = [each for each in ideas_of(forward, X, **projections()) if each.kind == "attention"]
    assert said(idea.title) == "attention, 3 heads"


def test_a_cache_makes_no_cross_attention():
    def forward(m, x, past):
        keys, values = torch.cat([past, heads(m.b(x))], 2), torch.cat([past, heads(m.c(x))], 2)
        return CORES["fused"](heads(m.a(x)), keys, values)

    [idea] = ideas_of(forward, (B, 1, D), (B, H, 6, E), **projections())
    assert said(idea.title) == "self-attention, 3 heads"
    assert "one query is scored against 7 keys" in said(idea.sentence)


NOT_ATTENTION = {
    "softmax over the queries": lambda q, k, v: (q @ k.mT).softmax(-2) @ v,
    "softmax over the heads": lambda q, k, v: (q @ k.mT).softmax(1) @ v,
    "no softmax": lambda q, k, v: (q @ k.mT).relu() @ v,
    "log_softmax": lambda q, k, v: (q @ k.mT).log_softmax(-1) @ v,
    "no sum": lambda q, k, v: (q @ k.mT).softmax(-1)[..., :E] * v,
}


@pytest.mark.parametrize("core", NOT_ATTENTION)
def test_near_misses_are_not_attention(core):
    assert "attention" not in kinds_of(around(NOT_ATTENTION[core]), X, **projections())


def test_a_reshape_without_its_transpose_merges_no_heads():
    def forward(m, x):
        return m.d(CORES["matmul"](heads(m.a(x)), heads(m.b(x)), heads(m.c(x))).reshape(B, 6, D))

    [idea] = ideas_of(forward, (B, 6, D), **projections())
    assert idea.parts[-1].name == "values"


def test_what_the_keys_are():
    def across(m, x):
        return around(CORES["fused"])(m, m.f(x.mT))

    def windowed(m, x):
        return around(CORES["fused"])(m, x.view(-1, 4, D))

    assert (
        titles_of(across, (B, 8, 5), axes=SERIES, f=nn.Linear(8, D), **projections())[-1]
        == "self-attention across channels, 3 heads"
    )
    assert titles_of(windowed, (B, 8, D), **projections()) == ["self-attention within windows, 3 heads"]


def test_learned_queries_and_pooling():
    def pooled(m, x):
        return (m.g(m.f(x).tanh()).softmax(1) * x).sum(1)

    def latent(m, x):
        return (m.w @ m.b(x).mT).softmax(-1) @ m.c(x)

    assert kinds_of(pooled, X, f=nn.Linear(D, 6), g=nn.Linear(6, 1))[0] == "attention_pooling"
    assert titles_of(latent, X, w=weight(3, D), **projections()) == ["attention with learned queries"]


def test_additive_attention():
    def bahdanau(m, x, y):
        return m.g((m.a(y)[:, None] + m.b(x)).tanh()).mT.softmax(-1) @ x

    def on_a_graph(m, x):
        nodes = m.a(x)
        return F.leaky_relu(m.g(nodes) + m.f(nodes).mT).softmax(-1) @ nodes

    layers = {"f": nn.Linear(D, 1), "g": nn.Linear(D, 1), **projections()}
    assert (
        kinds_of(bahdanau, X, (B, D), **layers) == kinds_of(on_a_graph, X, **layers) == ["additive_attention"]
    )


def halves(x, cos, sin):
    first, second = x.chunk(2, -1)
    return sin.repeat(1, 2) * torch.cat([-second, first], -1) + x * cos.repeat(1, 2)


def pairs(x, cos, sin):
    even, odd = x[..., ::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)


def interleaved(x, cos, sin):
    turned = torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2)
    return x * cos.repeat_interleave(2, -1) + turned * sin.repeat_interleave(2, -1)


def as_complex(x, cos, sin):
    return torch.view_as_real(
        torch.view_as_complex(x.unflatten(-1, (-1, 2))) * torch.complex(cos, sin)
    ).flatten(-2)


def rotary(turn):
    angles = torch.outer(torch.arange(T), torch.tensor([1.0, 0.1]))
    cos, sin = angles.cos(), angles.sin()
    return around(lambda q, k, v: CORES["matmul"](turn(q, cos, sin), turn(k, cos, sin), v))


@pytest.mark.parametrize("turn", [halves, pairs, interleaved, as_complex])
def test_rotary_embedding(turn):
    attention, *inside = ideas_of(rotary(turn), X, **projections())
    assert said(attention.title) == "self-attention, 3 heads"
    assert [part.name for part in attention.parts][:3] == ["heads", "positions", "scores"]
    assert [(idea.kind, idea.parent) for idea in inside] == [("rotary_embedding", attention)] * 2
    assert "2 pairs" in said(inside[0].sentence)


@pytest.mark.parametrize(
    "turn",
    [
        lambda x, cos, sin: x * cos.repeat(1, 2) + torch.cat(x.chunk(2, -1)[::-1], -1) * sin.repeat(1, 2),
        lambda x, cos, sin: (
            x * cos.repeat(1, 2) + torch.cat([-x[..., :2], x[..., 2:]], -1) * sin.repeat(1, 2)
        ),
        lambda x, cos, sin: halves(x, cos * 2, sin),
        lambda x, cos, sin: as_complex(x, cos * 2, sin),
    ],
)
def test_what_is_no_rotation(turn):
    titles = titles_of(rotary(turn), X, **projections())
    assert "rotary" not in " ".join(titles) and "cross" not in " ".join(titles)
