"""Ideas in which two paths meet, and where an idea ends."""

import torch
import torch.nn.functional as F
from idea_support import ideas_of, kinds_of, said, titles_of, weight
from torch import nn

X = (2, 5, 4)


def test_a_blend_needs_shares_that_add_up_to_one():
    def kinds(other):
        return kinds_of(lambda m, x: m.a * x + x.sin() * other(m), X, a=weight(1), b=weight(1))

    assert kinds(lambda m: 1 - m.a) == ["blend"]
    assert kinds(lambda m: 1 - m.b) == kinds(lambda m: 1 + m.a) == kinds(lambda m: m.a - 1) == []


def test_two_branches_gate_each_other_but_a_square_is_no_gate():
    layers = {"f": nn.Linear(4, 4), "g": nn.Linear(4, 4)}
    assert titles_of(lambda m, x: m.f(x) * F.gelu(m.g(x)), X, **layers) == [
        "gate: scale one branch by another"
    ]
    assert kinds_of(lambda m, x: (y := m.f(x)) * y, X, **layers) == []


def test_a_learned_token_joins_the_positions_and_not_the_features():
    def joined(axis, shape):
        def forward(m, x):
            return torch.cat([m.token.expand(*shape), m.f(x)], axis)

        return titles_of(forward, X, f=nn.Linear(4, 6), token=weight(1, 1, 6))

    assert joined(1, (2, 1, 6)) == ["add a learned token to the sequence"]
    assert joined(2, (2, 5, 6)) == []


def test_positions_are_counted_without_the_batch_and_may_be_weighted():
    def for_each_sample(m, x):
        return m.f(x) + torch.arange(60.0).view(2, 5, 6).sin()

    def weighted(m, x):
        return m.f(x) + (1 - m.share) * m.table

    for forward in (for_each_sample, weighted):
        [idea] = ideas_of(forward, X, f=nn.Linear(4, 6), share=weight(1), table=weight(5, 6))
        assert said(idea.sentence).startswith("Each of the 5 positions")


def test_a_feed_forward_network_does_not_run_on_into_the_layer_that_uses_it():
    network = nn.Sequential(nn.Linear(4, 6), nn.SiLU(), nn.Linear(6, 6))
    titles = titles_of(lambda m, x: m.film(F.silu(m.network(x))), X, network=network, film=nn.Linear(6, 8))
    assert titles == ["feed-forward: 4 → 6 → 6"]


def test_patching_does_not_reach_into_the_function_that_takes_the_patches():
    def rows(patches):
        return patches.mT.flatten(0, 1).sum(-1)

    [idea] = ideas_of(lambda m, x: rows(x.unfold(1, 2, 1)), X)
    assert (idea.kind, len(idea.ops)) == ("patching", 1)


def test_linear_attention_sums_over_the_positions_first():
    def kinds(product):
        def forward(m, x):
            return product(m.q(x).relu(), m.k(x).relu(), m.v(x))

        return kinds_of(forward, X, q=nn.Linear(4, 3), k=nn.Linear(4, 3), v=nn.Linear(4, 6))

    assert kinds(lambda q, k, v: q @ (k.mT @ v)) == ["linear_attention"]
    assert kinds(lambda q, k, v: torch.einsum("bed,bnd->bne", v.mT @ k, q)) == ["linear_attention"]
    assert kinds(lambda q, k, v: (q @ k.mT) @ v) == kinds(lambda q, k, v: q @ (k.mT @ k)) == []
