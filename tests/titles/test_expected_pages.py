"""The titles that a reader expects of well-known pages, on models without comments or annotations."""

from functools import cache

import pytest
import torch
from forecasters import Lagged, Patched
from readings import analysed, page_named, titles


@cache
def patched():
    sizes = {"seq_len": 16, "pred_len": 5, "patch_len": 4, "stride": 2, "d_model": 6, "n_heads": 2}
    return analysed(Patched, sizes, x=(torch.randn(2, 16, 3), "B seq_len enc_in"))


@cache
def lagged():
    sizes = {"label_len": 7, "pred_len": 5, "enc_in": 3, "d_model": 8, "n_heads": 2}
    return analysed(Lagged, sizes, x=(torch.randn(2, 12, 3), "B seq_len enc_in"))


@pytest.mark.parametrize(
    ("model", "page", "expected"),
    [
        (
            patched,
            "DotProduct.forward",
            [
                "attention scores: each query against each key",
                "weights over the keys",
                "weighted sum of the values",
            ],
        ),
        (
            patched,
            "Heads.forward",
            [
                "queries, keys and values, split into heads",
                "self-attention, 2 heads",
                "merge the heads and project",
            ],
        ),
        (
            patched,
            "Pieces.forward",
            ["cut each channel into 8 overlapping patches of 4", "embed each patch", "add positions"],
        ),
        (
            lagged,
            "ByLags.forward",
            ["correlation at every lag, by FFT", "the strongest lags, then sum the shifted values"],
        ),
        (lagged, "ByLags.gather_lags", ["the strongest lags", "sum the shifted values"]),
        (patched, "Layer.forward", ["residual block: self-attention", "residual block: feed-forward"]),
        (patched, "Stack.forward", ["2 layers of self-attention + feed-forward"]),
    ],
)
def test_a_page_reads_as_expected(model, page, expected):
    assert titles(page_named(model(), page)) == expected


def test_the_decoders_start_is_the_third_group_and_holds_its_placeholders():
    page = page_named(lagged(), "Lagged.forward")
    assert titles(page)[2] == "the decoder's start: known steps, then placeholders"
    made = [name for node in page.groups[2].nodes for name in node.step.results.values()]
    assert made == ["blank", "slow", "fast"]


@pytest.mark.parametrize("model", [patched, lagged])
def test_every_page_opens_with_a_sentence_and_no_title_is_a_class(model):
    run = model()
    classes = {call.module for call in run.run.calls if call.module}
    for page in map(run.of, run.outline.variants):
        assert str(page.summary()).endswith(".")
        assert not [title for title in titles(page) for name in classes if name in title]
