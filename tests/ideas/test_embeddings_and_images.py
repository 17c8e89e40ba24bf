"""Embeddings, resampling, skips and pooling, and their near misses."""

import einops
import pytest
import torch
import torch.nn.functional as F
from idea_support import ideas_of, kinds_of, said, titles_of, weight
from torch import nn

IDS = torch.tensor([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3]])
IMAGE = (2, 3, 8, 8)


def tables():
    return {"pos": nn.Embedding(20, 6), "tok": nn.Embedding(8, 6), "w": weight(1, 9, 6), "bias": weight(6)}


def sinusoids():
    angles = torch.arange(5)[:, None] / torch.tensor([1.0, 10, 100])
    return torch.cat([angles.sin(), angles.cos()], -1)


@pytest.mark.parametrize(
    "table", [lambda m: m.tok(torch.arange(5)), lambda m: m.w[:, :5].expand(2, -1, -1), lambda m: sinusoids()]
)
def test_tokens_and_positions_are_told_by_their_ids_and_not_by_their_names(table):
    ideas = ideas_of(lambda m, x: table(m) + m.pos(x) * 6**0.5, IDS, **tables())
    assert {idea.kind: said(idea.sentence)[:44] for idea in ideas if not idea.parent} == {
        "token_embedding": "Each id selects one of 20 vectors of 6 featu",
        "position_embedding": "Each of the 5 positions gets its own vector ",
    }


@pytest.mark.parametrize(
    "table",
    [
        lambda m: m.bias, lambda m: m.bias.expand(2, 5, 6), lambda m: m.tok(torch.zeros(5, dtype=int)),
        lambda m: torch.randn(5, 6), lambda m: torch.zeros(5, 6), lambda m: m.w[:, :5, :1],
    ],
)  # fmt: skip
def test_what_adds_no_positions(table):
    assert kinds_of(lambda m, x: m.pos(x) + table(m), IDS, **tables()) == ["token_embedding"]


def test_other_ids_and_tied_weights():
    def forward(m, x, y):
        return (m.pos(x) + m.tok(y)).tanh() @ m.pos.weight.T

    assert kinds_of(forward, IDS, IDS % 2, **tables()) == ["token_embedding", "embedding", "tied_output"]


def test_patch_embedding_of_an_image():
    by_convolution = titles_of(lambda m, x: m.f(x).flatten(2).mT, IMAGE, f=nn.Conv2d(3, 6, 4, 4))
    assert by_convolution == ["patch embedding: 4 patches of 4 × 4"]
    for cut in (
        lambda x: einops.rearrange(x, "b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4),
        lambda x: x.unfold(2, 4, 4).unfold(3, 4, 4).permute(0, 2, 3, 1, 4, 5).reshape(2, 4, 48),
        lambda x: F.unfold(x, 4, stride=4).mT,
    ):
        patches, embedding = ideas_of(lambda m, x, cut=cut: m.f(cut(x)), IMAGE, f=nn.Linear(48, 6))
        assert (
            said(patches.title) == "cut the input into 4 patches of 4 × 4"
            and embedding.kind == "patch_embedding"
        )


def convolutions():
    return {"a": nn.Conv2d(3, 4, 3, 1, 1), "b": nn.Conv2d(4, 4, 3, 2, 1), "c": nn.ConvTranspose2d(4, 4, 2, 2)}


@pytest.mark.parametrize(
    ("down", "up", "join", "titles"),
    [
        (
            lambda m, x: m.b(x), lambda m, x: m.c(x), lambda *both: torch.cat(both, 1),
            ["a strided convolution", "a transposed convolution", "join"],
        ),
        (
            lambda m, x: F.max_pool2d(x, 2), lambda m, x: F.interpolate(x * 2, scale_factor=2), None,
            ["max pooling", "interpolation"],
        ),
        (
            lambda m, x: F.avg_pool2d(x, 3, 2, 1), lambda m, x: m.c(x), torch.add,
            ["average pooling", "a transposed convolution", "add"],
        ),
    ],
)  # fmt: skip
def test_down_up_and_skip(down, up, join, titles):
    def forward(m, x):
        early = m.a(x)
        late = up(m, down(m, early))
        return join(late, early) if join else late

    assert titles_of(forward, IMAGE, **convolutions()) == [
        f"downsample by {titles[0]}: 8 × 8 → 4 × 4",
        f"upsample by {titles[1]}: 4 × 4 → 8 × 8",
        *(f"skip connection: {verb} features of the same resolution" for verb in titles[2:]),
    ]


def test_up_and_then_down_is_no_skip():
    def forward(m, x):
        return (early := m.a(x)) + m.b(m.c(early))

    assert kinds_of(forward, IMAGE, **convolutions()) == ["residual", "upsampling", "downsampling"]


def test_resampling_goes_one_way_and_padding_does_not_turn_it_round():
    assert kinds_of(lambda m, x: F.interpolate(x, (7, 40)), IMAGE) == []
    assert kinds_of(lambda m, x: m.f(x), IMAGE, f=nn.Conv2d(3, 4, 1, 2, 9)) == []
    assert kinds_of(lambda m, x: m.f(x), IMAGE, f=nn.ConvTranspose2d(3, 4, 1, 2, 5)) == []


def test_borders_and_branches_are_no_resampling_and_no_skip():
    assert kinds_of(lambda m, x: m.f(x), IMAGE, f=nn.Conv2d(3, 4, 5)) == []
    assert kinds_of(lambda m, x: torch.cat([m.a(x), m.a(x.exp())], 1), IMAGE, **convolutions()) == []


@pytest.mark.parametrize(
    ("pool", "title"),
    [
        (lambda x: F.adaptive_avg_pool2d(x, 1).flatten(1), "head: pool the positions, then give 7 outputs"),
        (lambda x: x.flatten(2).amax(2), "head: pool the positions, then give 7 outputs"),
        (lambda x: x.flatten(2).mT[:, 0], "head: from the first position to 7 outputs"),
    ],
)
def test_pooling_to_a_head(pool, title):
    assert titles_of(
        lambda m, x: m.f(pool(m.a(x))).softmax(1), IMAGE, f=nn.Linear(4, 7), **convolutions()
    ) == [title]


def test_a_mean_over_the_batch_or_the_features_is_no_pooling():
    assert kinds_of(lambda m, x: (m.a(x).mean(0), m.a(x).mean(1)), IMAGE, **convolutions()) == []


def test_flattening():
    [idea] = ideas_of(lambda m, x: m.f(m.a(x).flatten(1)), IMAGE, f=nn.Linear(256, 7), **convolutions())
    assert said(idea.sentence) == (
        "One linear layer reads the 4 features of all 64 positions at once, and gives a vector of length 7."
    )


def test_sinusoids_need_a_row_of_frequencies():
    def encoded(m, x):
        angles = x[:, None] * torch.tensor([1.0, 0.1, 0.01])
        return torch.cat([angles.cos(), angles.sin()], -1)

    assert titles_of(encoded, (4,)) == ["sines and cosines at 3 frequencies"]
    assert kinds_of(lambda m, x, y: ((angles := x * y).sin(), angles.cos()), (4, 3), (4, 3)) == []


def test_a_table_of_positions_may_be_longer_than_the_vocabulary():
    def forward(m, x):
        return m.tok(x) + m.pos((x >= 0).cumsum(1))

    assert kinds_of(forward, IDS % 8, **tables()) == ["token_embedding", "position_embedding"]


def test_a_layer_across_positions():
    titles = titles_of(lambda m, x: m.f(m.a(x).flatten(2)), IMAGE, f=nn.Linear(64, 64), **convolutions())
    assert titles == ["mix across positions: 64 → 64"]
