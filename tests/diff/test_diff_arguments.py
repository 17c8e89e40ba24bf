"""Two calls differ if their arguments do, and not if only their spelling does."""

import pytest
import torch
import torch.nn.functional as F

import shapetrace
from shapetrace.ops import BoundOp

X, W = torch.randn(2, 3, 4), torch.randn(3, 3, 2)


def compared(before, after):
    return shapetrace.diff(*(shapetrace.trace(function, (X, W)) for function in (before, after)))


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x, w: F.conv_transpose1d(x, w, None, 2), lambda x, w: F.conv_transpose1d(x, w, stride=2)),
        (lambda x, w: F.conv1d(x, w), lambda x, w: F.conv1d(weight=w, input=x, stride=(1,), padding="valid")),
        (lambda x, w: x.softmax(-1), lambda x, w: torch.softmax(dim=2, input=x)),
        (lambda x, w: x.var(1, unbiased=False), lambda x, w: torch.var(x, dim=[1], correction=0)),
        (lambda x, w: x.where(x > 0, -x), lambda x, w: torch.where(x > 0, x, -x)),
        (lambda x, w: F.avg_pool1d(x, 2), lambda x, w: F.avg_pool1d(x, 2, 2, 0, False, True)),
        (lambda x, w: x[..., -1], lambda x, w: x[:, :, 3]),
        (lambda x, w: x.permute(0, 2, 1), lambda x, w: torch.permute(x, dims=(0, -1, 1))),
    ],
)
def test_another_spelling_is_no_change(before, after):
    assert not compared(before, after).structure_differs


@pytest.mark.parametrize(
    ("before", "after", "argument"),
    [
        (lambda x, w: x.softmax(-1), lambda x, w: x.softmax(1), "dim"),
        (lambda x, w: x.var(1), lambda x, w: x.var(1, unbiased=False), "correction"),
        (lambda x, w: F.pad(x, (1, 0)), lambda x, w: F.pad(x, (0, 1)), "pad"),
        (lambda x, w: x[:, 0], lambda x, w: x[:, 1], "index"),
        (lambda x, w: x.flip(0), lambda x, w: x.flip(0, 1), "dims"),
        (lambda x, w: F.gelu(x), lambda x, w: F.gelu(x, approximate="tanh"), "approximate"),
        (lambda x, w: x.topk(2), lambda x, w: x.topk(2, largest=False), "largest"),
    ],
)
def test_another_argument_is_reported_by_its_name(before, after, argument):
    changes = compared(before, after)
    assert changes.structure_differs and [detail.name for detail in changes.steps[0].details] == [argument]
    assert argument in str(changes)


@pytest.mark.parametrize(
    ("function", "draws"),
    [
        (lambda x: F.dropout(x), True),
        (lambda x: F.dropout(x, 0.5, False), False),
        (lambda x: torch.dropout(x, 0.5, False), False),
        (lambda x: F.rrelu(x), False),
        (lambda x: F.scaled_dot_product_attention(x, x, x, None, 0.5), True),
        (lambda x: F.scaled_dot_product_attention(x, x, x), False),
        (lambda x: torch.randn_like(x), True),
        (lambda x: torch.empty_like(x), False),
        (lambda x: x[0].exp().multinomial(1), True),
        (lambda x: torch._standard_gamma(x.exp()), True),
        (lambda x: F.fractional_max_pool2d(x, 2, 1), True),
        (torch.nn.GRU(4, 2, 2, dropout=0.5), True),
        (torch.nn.GRU(4, 2, 2, dropout=0.5).eval(), False),
    ],
)
def test_which_ops_may_owe_a_difference_to_chance(function, draws):
    run = shapetrace.trace(lambda x: function(x), (X,)).run
    assert BoundOp(run, run.ops[-1]).may_draw is draws
