"""Code that resembles a known method is not given its name, and a method's sentence has the run's sizes."""

import pytest
import torch
import torch.nn.functional as F
from idea_support import SERIES, ideas_of, kinds_of, said, titles_of, weight
from torch import nn

X = (2, 5, 6)


def levels(step):
    def forward(m, x):
        state = x.mean(1)
        for level in range(5):
            state = step(m, state, x[:, level], level)
        return m.f(state + 1).softmax(-1)

    return forward


def wavelet(m, state, detail, level):
    return sum(
        F.conv1d(F.pad(each[:, None], (2**level, 0)), m.kernel[:, :1], dilation=2**level)[:, 0]
        for each in (state, detail)
    )


@pytest.mark.parametrize(
    ("step", "is_recurrence"),
    [
        (lambda m, state, detail, level: m.each[0](state + detail), True),
        (lambda m, state, detail, level: m.each[level](state + detail), False),
        (wavelet, False),
    ],
)
def test_a_recurrence_has_one_rule_for_all_steps(step, is_recurrence):
    each = nn.ModuleList(nn.Linear(6, 6) for _ in range(5))
    kinds = kinds_of(levels(step), X, each=each, f=nn.Linear(6, 3), kernel=weight(1, 2, 2))
    assert ("recurrence" in kinds) == is_recurrence


def mlp(*sizes):
    return nn.Sequential(nn.Linear(*sizes[:2]), nn.ReLU(), nn.Linear(*sizes[1:]))


def test_an_mlp_is_named_by_what_it_reads():
    [idea] = ideas_of(lambda m, x: m.f(m.a(x).flatten(1)), X, a=nn.Linear(6, 8), f=mlp(40, 7, 3))
    assert said(idea.title) == "flatten, then an MLP: 40 → 7 → 3"
    assert said(idea.sentence).startswith("5 × 8 values are flattened into one vector")
    assert titles_of(lambda m, x: m.f(x.mT), X, axes=SERIES, f=mlp(5, 7, 3)) == [
        "feed-forward on each whole series: 5 → 7 → 3"
    ]

    def joined_heads(m, x):
        return m.f(m.a(x).view(2, 5, 2, 4).softmax(-1).flatten(2))

    assert titles_of(joined_heads, X, a=nn.Linear(6, 8), f=mlp(8, 7, 3)) == ["feed-forward: 8 → 7 → 3"]


def test_all_hidden_layers_are_in_the_title_of_their_part():
    layers = nn.Sequential(*mlp(6, 9, 8), nn.ReLU(), nn.Linear(8, 1))
    [idea] = ideas_of(lambda m, x: m.f(m.a(x)), X, a=nn.Linear(6, 6), f=layers)
    assert [said(part.title) for part in idea.parts] == [
        "2 hidden layers, each with an activation",
        "project to one number",
    ]


@pytest.mark.parametrize(
    ("axis", "words"), [(1, "10 vectors of 8 features"), (2, "5 vectors of 16 features")]
)
def test_flattening_counts_what_was_joined_before_it(axis, words):
    def forward(m, x):
        return m.f(torch.cat([m.a(x), m.b(x)], axis).flatten(1))

    ideas = ideas_of(forward, X, a=nn.Linear(6, 8), b=nn.Linear(6, 8), f=nn.Linear(80, 3))
    assert words in said(ideas[-1].sentence)


@pytest.mark.parametrize(
    ("cast", "is_centring"),
    [(torch.Tensor.double, True), (torch.Tensor.long, False), (torch.Tensor.bool, False)],
)
def test_a_cast_that_changes_values_is_no_copy(cast, is_centring):
    kinds = kinds_of(lambda m, x: x - cast(x.mean(1, keepdim=True)).float(), X)
    assert ("centring" in kinds) == is_centring


@pytest.mark.parametrize("pool", [lambda h: h.max(1), lambda h: F.max_pool1d(h.mT, 2, return_indices=True)])
def test_the_places_of_maxima_are_no_pooling(pool):
    given = {"a": nn.Linear(6, 8), "axes": ("B", "seq_len", "width")}
    assert kinds_of(lambda m, x: pool(m.a(x))[0], X, **given) in (["pooling"], ["downsampling"])
    assert kinds_of(lambda m, x: pool(m.a(x))[1], X, **given) == []


def test_a_bias_on_scores_is_no_position_embedding():
    def forward(m, x):
        return (m.a(x) + m.table).softmax(-1)

    assert kinds_of(forward, X, a=nn.Linear(6, 5), table=weight(5, 5)) == []


def local_attention(m, x):
    q, k, v = m.q(x), *(F.pad(layer(x), (0, 0, 1, 1)) for layer in (m.k, m.v))
    full, band = q @ k.mT, x.new_zeros(2, 5, 3)
    for row in range(5):
        band[:, row] = full[:, row, row : row + 3]
    return torch.einsum("btw,btdw->btd", band.softmax(-1), v.unfold(1, 3, 1))


def test_attention_in_a_band_is_no_patching():
    [idea] = ideas_of(local_attention, X, **{name: nn.Linear(6, 8) for name in "qkv"})
    assert said(idea.title) == "sparse self-attention: 3 of 5 keys for each query"


@pytest.mark.parametrize(("axis", "kinds"), [(-1, ["memory_read"]), (1, [])])
def test_softmax_weights_times_learned_vectors(axis, kinds):
    assert kinds_of(lambda m, x: (x @ m.bank.T).softmax(axis) @ m.bank, X, bank=weight(9, 6)) == kinds


def test_a_padded_product_of_spectra_is_a_convolution():
    def forward(m, x):
        return torch.fft.irfft(torch.fft.rfft(x, 12) * torch.fft.rfft(m.kernel, 12))[..., :6]

    assert [said(idea.label) for idea in ideas_of(forward, X, kernel=weight(6))] == ["convolution by FFT"]


def test_attention_on_a_spectrum_is_no_filter():
    def forward(m, x):
        spectrum = torch.fft.rfft(x).abs()
        return torch.fft.irfft(F.scaled_dot_product_attention(m.q(spectrum), m.k(spectrum), m.v(spectrum)))

    kinds = kinds_of(forward, X, **{name: nn.Linear(4, 4) for name in "qkv"})
    assert "attention" in kinds and "frequency_filter" not in kinds


@pytest.mark.parametrize(("axes", "kind"), [((2, 3), "squeeze_excitation"), (3, "gate")])
def test_a_squeeze_leaves_one_number_for_each_channel(axes, kind):
    def forward(m, x):
        return x * m.f(x.mean(axes, keepdim=True)).sigmoid()

    assert kinds_of(forward, (2, 3, 4, 5), f=nn.Conv2d(3, 3, 1)) == [kind]


def test_a_softmax_of_keys_in_linear_attention_has_no_learned_queries():
    def forward(m, x):
        return m.q(x) @ (m.k(x).softmax(1).mT @ m.v(x))

    assert kinds_of(forward, X, **{name: nn.Linear(6, 8) for name in "qkv"}) == ["linear_attention"]


def coupling(m, x):
    kept = x * m.mask
    return kept + (1 - m.mask) * (x * m.scale(kept).exp() + m.shift(kept))


def masked_residual(m, x):
    kept = x * m.mask
    return kept + m.mask * m.shift(kept)


@pytest.mark.parametrize(("forward", "is_residual"), [(coupling, False), (masked_residual, True)])
def test_a_coupling_layer_is_no_residual(forward, is_residual):
    kinds = kinds_of(forward, X, mask=torch.arange(6.0) % 2, scale=mlp(6, 8, 6), shift=mlp(6, 8, 6))
    assert ("residual" in kinds) == is_residual


def test_a_layer_does_not_flatten_what_was_flattened_long_before():
    def forward(m, x):
        flat = m.a(x).flatten(1)
        return m.f(flat * flat.cumsum(1))

    assert kinds_of(forward, X, a=nn.Linear(6, 8), f=nn.Linear(40, 3)) == []
