"""Titles that say what a result is for, and the sentences that open pages."""

import pytest
import torch
import torch.nn.functional as F
from readings import first_page, titles
from torch import nn

SERIES = torch.randn(2, 6, 3), "B seq_len enc_in"


class Forecaster(nn.Module):
    def __init__(self, seq_len, pred_len):
        super().__init__()
        self.linear = nn.Linear(seq_len, pred_len)

    def forward(self, x):
        level, spread = x.mean(1, keepdim=True), x.std(1, keepdim=True)
        x = (x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)
        y = self.linear(x.mT).mT
        return y * spread + level, y.cumsum(1).sum()


def test_a_forecaster_opens_with_its_task_and_tells_what_its_side_results_are_for():
    page = first_page(Forecaster, {"seq_len": 6, "pred_len": 4}, x=SERIES)
    assert str(page.summary()).startswith("Forecasts the next pred_len steps from the last seq_len. Its main")
    assert titles(page)[0] == "level: take the mean over time, to undo the normalisation later"
    scalar = [title for title in titles(page) if title.endswith(", for the scalar output")]
    assert scalar == titles(page)[-2:]


def test_an_adjacency_is_prepared_for_mixing_and_the_features_are_not():
    def propagate(x, adj):
        x = x.cumsum(1)
        looped = adj.cumsum(0)
        return looped @ x

    page = first_page(propagate, x=(torch.randn(5, 3), "N D"), adj=(torch.rand(5, 5), "N N"))
    assert [title.endswith("for the mixing matrix") for title in titles(page)] == [False, True, False]


@pytest.mark.parametrize(
    ("layer", "axes"),
    [(nn.Linear(4, 6), ["axis 1", "the features"]), (nn.Conv1d(5, 6, 2), ["the features", "the positions"])],
)
def test_an_axis_without_a_name_is_called_by_its_origin_if_that_tells(layer, axes):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = layer

        def forward(self, x):
            return self.layer(x.cumsum(1)).cumsum(1).cumsum(2).cumsum(0)

    raw, _, *inner, batch = titles(first_page(Model, x=torch.randn(2, 5, 4)))
    assert inner == [f"accumulate along {axis}" for axis in axes]
    assert "axis 1" in raw and "axis 0" in batch


def test_a_loop_names_what_it_walks_over_and_takes_in_the_join_of_its_results():
    def each(x):
        return torch.stack([F.softmax(x[:, :, channel], 1) for channel in range(3)], 2)

    [title] = titles(first_page(each, x=SERIES))
    assert title.startswith("for each channel: ")


def test_a_cache_that_is_still_empty():
    def begin(x):
        return torch.cat([torch.empty(0), x], 1)

    assert titles(first_page(begin, x=SERIES)) == ["append to a tensor that is still empty"]


def test_a_sum_is_weighted_only_by_numbers():
    def fixed(x, y):
        return x * 0.3 + 0.7 * y

    def varying(x, y):
        return x * y + 0.7 * y

    assert titles(first_page(fixed, x=SERIES, y=SERIES)) == ["weighted sum of x and y, with fixed weights"]
    assert "fixed" not in titles(first_page(varying, x=SERIES, y=SERIES))[0]


def test_a_reminder_of_a_shape_is_no_title():
    def commented(x):
        # input size: batch, length, channels
        x = x.cumsum(1)

        # output b, seq_len, c
        return x.cumsum(0)

    assert titles(first_page(commented, x=SERIES)) == ["accumulate along time", "accumulate along the batch"]


@pytest.mark.parametrize(
    "doc", ["x is the series that was observed", "Based on the code at https://a.example"]
)
def test_a_docstring_that_does_not_say_what_the_code_does_opens_no_page(doc):
    class Model(nn.Module):
        __doc__ = doc

        def forward(self, x):
            return x.cumsum(1)

    assert str(first_page(Model, x=SERIES).summary()).startswith("Transforms x and keeps its shape")


def test_a_grouped_kernel_of_one_extracts_no_local_features():
    [title] = titles(first_page(nn.Sequential(nn.Conv1d(6, 6, 1, groups=2)), x=torch.randn(2, 6, 3)))
    assert title == "mix the channels at each position, within each of 2 groups"


def test_a_repeated_edge_is_padding_and_other_data_is_not():
    def padded(x):
        return torch.cat([x, x[:, -1:].repeat(1, 2, 1)], 1)

    def joined(x):
        return torch.cat([x, x[:, -2:].repeat(1, 2, 1)], 1)

    def started(x):
        return torch.cat([torch.zeros(2, 1, 3), x], 1)

    assert titles(first_page(started, x=SERIES))[0].startswith("join")
    assert titles(first_page(padded, x=SERIES)) == ["pad along time with repeated values"]
    assert titles(first_page(joined, x=SERIES))[0].startswith("join")


class Block(nn.Module):
    def __init__(self, attends=False):
        super().__init__()
        self.attends, self.up, self.down = attends, nn.Linear(3, 8), nn.Linear(8, 3)

    def finish(self, hidden, x):
        return self.down(hidden) + x

    def forward(self, x):
        x = F.scaled_dot_product_attention(x, x, x) if self.attends else x
        return self.finish(self.up(x).relu(), x)


def test_a_call_that_ends_in_a_residual_sum_is_more_than_that_sum():
    page = first_page(Block, x=SERIES)
    assert "add the residual" not in titles(page)
    assert str(page.summary()).endswith("It is a residual block around feed-forward across channels.")


def test_a_stack_mentions_the_attention_that_only_some_layers_have():
    page = first_page(nn.Sequential(Block(), Block(), Block(attends=True)), x=torch.randn(2, 6, 3))
    assert "3 layers of feed-forward (some with self-attention)" in str(page.summary())


def test_a_sum_with_a_tensor_that_has_no_name():
    def add(x, offset):
        return x.cumsum(1) + offset

    assert titles(first_page(add, x=SERIES, offset=SERIES))[-1] == "add in offset"


@pytest.mark.parametrize(
    ("forward", "is_plain"),
    [
        (lambda x, y: (x + y).relu(), True),
        (lambda x, y: x.relu() + y.sigmoid(), False),
        (lambda x, y: torch.add(x, y, alpha=-1), False),
        (lambda x, y: torch.div(x, y, rounding_mode="floor"), False),
    ],
)
def test_only_plain_arithmetic_on_two_variables_is_titled_as_that(forward, is_plain):
    [title] = titles(first_page(forward, x=SERIES, y=(SERIES[0] + 1, SERIES[1])))
    assert (title in ("add x and y", "divide x by y")) == is_plain
