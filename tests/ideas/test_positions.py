"""An axis counts positions only if its name or its treatment shows that, and upsampling adds to them."""

import einops
import pytest
import torch
import torch.nn.functional as F
from idea_support import ideas_of, kinds_of, said, titles_of, weight
from torch import nn

X, IMAGE = (2, 5, 6), (2, 3, 4, 5)


def layers():
    return {
        "linear": nn.Linear(6, 8),
        "conv": nn.Conv1d(6, 8, 1),
        "table": weight(5, 8),
        "tokens": nn.Embedding(9, 8),
        "across": nn.Sequential(nn.Linear(5, 7), nn.GELU(), nn.Linear(7, 5)),
        "square": nn.Linear(5, 5),
    }


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda m, h: h.mean(1), "average over all 5 positions"),
        (lambda m, h: m.across(h.mT), "mix across positions: feed-forward 5 → 7 → 5"),
        (lambda m, h: m.square(h.mT), "mix across positions: 5 → 5"),
    ],
)
@pytest.mark.parametrize(
    ("embed", "are_positions"),
    [
        (lambda m, x: m.linear(x), False),  # they may be the examples of a class, or the channels of a series
        (lambda m, x: m.linear(x) + m.table, True),
        (lambda m, x: m.conv(x.mT).mT, True),
    ],
)
def test_an_unnamed_axis_counts_positions_only_if_it_is_treated_so(embed, are_positions, use, words):
    titles = titles_of(lambda m, x: use(m, embed(m, x)), X, **layers())
    assert words in titles if are_positions else "positions" not in str(titles)


@pytest.mark.parametrize(("name", "is_pooled"), [("seq_len", True), ("shots", False), ("enc_in", False)])
def test_a_name_tells_whether_an_axis_counts_positions(name, is_pooled):
    kinds = kinds_of(lambda m, x: m.linear(x).mean(1), X, axes=("B", name, "width"), **layers())
    assert ("pooling" in kinds) == is_pooled


def test_tokens_are_positions():
    assert "pooling" in kinds_of(lambda m, x: m.tokens(x).mean(1), torch.randint(9, (2, 5)), **layers())


@pytest.mark.parametrize(("axis", "is_pooled"), [(1, False), (2, True)])
def test_patches_are_positions_and_the_axis_beside_them_is_not(axis, is_pooled):
    kinds = kinds_of(lambda m, x: m.linear(x.mT.unfold(2, 6, 6)).mean(axis), (2, 24, 3), **layers())
    assert ("pooling" in kinds) == is_pooled


def by_hand(h):
    return h.view(2, 2, 2, 2, 4, 5).permute(0, 1, 4, 2, 5, 3).reshape(2, 2, 8, 10)


@pytest.mark.parametrize(
    "spread",
    [
        lambda h: F.pixel_shuffle(h, 2),
        lambda h: F.pixel_shuffle(h.relu(), 2).flatten(2).mT,
        lambda h: einops.rearrange(h, "b (p q c) h w -> b (h p) (w q) c", p=2, q=2),
        lambda h: h.view(2, 2, 2, 2, 4, 5).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3),
        by_hand,
    ],
)
def test_a_layer_whose_features_become_positions_upsamples(spread):
    [idea] = ideas_of(lambda m, x: spread(m.conv(x)), IMAGE, conv=nn.Conv2d(3, 8, 3, padding=1))
    assert said(idea.title) == "upsample by a layer and a reshape: 4 × 5 → 8 × 10"
    assert said(idea.sentence).endswith("8 features, which are then laid out as 4 positions of 2 features.")


@pytest.mark.parametrize(
    "reshape",
    [
        lambda h: h.view(2, 2, 16, 5),  # whole feature maps, one below the other
        lambda h: h.permute(0, 2, 3, 1).flatten(2),  # no features are left
        lambda h: h.flatten(2),
        lambda h: F.pixel_unshuffle(h[..., :4], 2),
    ],
)
def test_other_reshapes_do_not_upsample(reshape):
    assert kinds_of(lambda m, x: reshape(m.conv(x)), IMAGE, conv=nn.Conv2d(3, 8, 3, padding=1)) == []


def test_upsampled_positions_are_upsampled_again_and_end_a_skip():
    def forward(m, x):
        early = m.first(x)
        return early + F.pixel_shuffle(m.up(F.pixel_shuffle(m.up(F.max_pool2d(early, 4)), 2)), 2)

    assert titles_of(forward, (2, 3, 8, 8), first=nn.Conv2d(3, 2, 1), up=nn.Conv2d(2, 8, 1))[1:] == [
        "upsample by a layer and a reshape: 2 × 2 → 4 × 4",
        "upsample by a layer and a reshape: 4 × 4 → 8 × 8",
        "skip connection: add features of the same resolution",
    ]
