"""A reshape that stands where a permute was meant is a finding, and no other reshape is."""

import pytest
import torch
import torch.nn.functional as F

import shapetrace
from shapetrace.result import report_of

AXES = {"x": ("B", "seq_len", "enc_in")}


def swapped(x):
    B, T, C = x.shape
    return x.reshape(B, C, T).relu()


def merged_with_the_wrong_neighbour(x):
    B, T, C = x.shape
    return x.reshape(B * C, T)


def heads_without_a_transpose(x):
    B, T, C = x.shape
    return x.view(B, 2, T, C // 2)


def unmerged_in_the_other_order(x):
    B, T, C = x.shape
    return x.permute(0, 2, 1).reshape(B * C, T).tanh().view(C, B, T)


def swapped_by_numbers(x):
    return x.view(3, 4, -1)


def channels_through_the_batch(x):
    B, T, C = x.shape
    return x.permute(0, 2, 1).reshape(B * C, T).tanh().view(B, C, T).permute(0, 2, 1)


def heads(x):
    B, T, C = x.shape
    return (
        x.view(B, T, 2, C // 2)
        .transpose(1, 2)
        .flatten(0, 1)
        .view(B, 2, T, -1)
        .transpose(1, 2)
        .reshape(B, T, C)
    )


def shuffled_pixels(x):
    B, T, C = x.shape
    image = x.view(B, T, C, 1).expand(B, T, C, 4).permute(0, 3, 1, 2).contiguous()
    by_hand = image.view(B, 1, 2, 2, T, C).permute(0, 1, 4, 2, 5, 3).reshape(B, 1, T * 2, C * 2)
    return by_hand + F.pixel_shuffle(image, 2)


def cut_anew(x):
    B, T, C = x.shape
    return x.reshape(B, T // 2, C * 2), x.reshape(B * T, C).view(B, T, C), x.flatten(1).view_as(x)


def relative_shift(x):
    B, T, C = x.shape
    return F.pad(x, (1, 0)).view(B, C + 1, T)[:, 1:].reshape(B, T, C)


@pytest.mark.parametrize(
    ("model", "meant", "axes"),
    [
        (swapped, ".permute(0, 2, 1)", ("B", None, None)),
        (merged_with_the_wrong_neighbour, ".permute(0, 2, 1).reshape(B*enc_in, seq_len)", (None, None)),
        (
            unmerged_in_the_other_order,
            ".reshape(B, enc_in, seq_len).permute(1, 0, 2)",
            (None, None, "seq_len"),
        ),
        (heads_without_a_transpose, ".permute(0, 2, 1, 3)", None),
        (swapped_by_numbers, ".permute(0, 2, 1)", None),
    ],
)
def test_a_scramble_is_a_finding_with_the_permute_that_was_meant(model, meant, axes, tmp_path):
    shapetrace.trace(model, torch.randn(3, 6, 4), axes=AXES).save(tmp_path / "trace.json")
    trace = shapetrace.load(tmp_path)
    [finding] = report_of(trace).mixing.scrambles
    line = trace.ops[trace.run.scrambles[0].op].line
    assert f"test_scrambles.py:{line})" in str(finding.text) and finding.address
    assert str(finding.text).endswith(f"{meant} was probably meant.")
    assert str(finding.text) in trace.summary()
    assert trace.outputs[0].axes == axes or (axes is None and "seq_len" not in trace.outputs[0].axes)


def test_names_tell_it_even_where_the_sizes_are_equal():
    assert shapetrace.trace(swapped, torch.randn(3, 4, 4), axes=AXES).run.scrambles


def test_sizes_tell_it_where_there_are_no_names():
    assert shapetrace.trace(swapped, torch.randn(3, 6, 4)).run.scrambles[0].order == (0, 2, 1)


@pytest.mark.parametrize(
    "model", [channels_through_the_batch, heads, shuffled_pixels, cut_anew, relative_shift]
)
@pytest.mark.parametrize("shape", [(3, 6, 4), (2, 2, 2), (4, 4, 2), (1, 4, 2), (2, 4, 2)])
def test_an_honest_reshape_is_not_flagged(model, shape):
    assert not shapetrace.trace(model, torch.randn(shape), axes=AXES).run.scrambles


def test_a_trace_that_was_stored_with_the_labels_gets_the_finding():
    trace = shapetrace.trace(swapped, torch.randn(3, 6, 4), axes=AXES)
    trace.run.scrambles = None
    trace.run.tensors[1].axes = ("B", "enc_in", "seq_len")
    assert "scrambles the axes seq_len and enc_in" in trace.summary()


def test_unnamed_sizes_that_may_only_have_been_regrouped_are_not_flagged():
    assert not shapetrace.trace(lambda rows: rows.view(2, 4 * 2), torch.randn(2 * 4, 2)).run.scrambles
