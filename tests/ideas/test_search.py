"""The ideas of whole models and odd runs, and the work that finding them takes."""

import sys
from collections import Counter
from pathlib import Path

import pytest
import torch
from idea_support import ideas_in, kinds_of, run_of, said
from torch import nn

import shapetrace
from shapetrace.analysis.ideas import Ideas, search
from shapetrace.analysis.ideas.families import RECOGNISERS
from shapetrace.analysis.ideas.finding import recognises
from shapetrace.targets import prepare


def test_the_built_in_autoformer():
    ideas = ideas_in(prepare("autoformer", toy=True).trace().run)
    labels = Counter(said(idea.label) for idea in ideas)
    assert labels["cross auto-correlation"] == 1 and labels["auto-correlation"] >= 2
    # The decoder sums its trends, and those sums are no residuals.
    blocks = [idea for idea in ideas if idea.kind == "residual"]
    assert all(len(idea.children) == 1 and not idea.parent for idea in blocks)
    assert len(blocks) == labels["auto-correlation"] + 1 + labels["feed-forward"]


@pytest.mark.parametrize(("device", "values"), [("cpu", True), ("cpu", False), ("meta", True)])
def test_a_stock_transformer_with_or_without_values(device, values):
    def forward(m, x, y):
        return m.f(x, y, tgt_mask=torch.full((4, 4), -torch.inf, device=device).triu(1), tgt_is_causal=True)

    layers = nn.Transformer(8, 2, 1, 1, 16, batch_first=True, device=device)
    inputs = torch.randn(2, 5, 8, device=device), torch.randn(2, 4, 8, device=device)
    ideas = ideas_in(run_of(forward, *inputs, f=layers, values=values))
    assert [said(idea.children[0].label) for idea in ideas.outermost if idea.kind == "residual"] == [
        "self-attention", "feed-forward", "causal self-attention", "cross-attention", "feed-forward",
    ]  # fmt: skip


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("stored/*.json")), ids=lambda path: path.stem
)
def test_released_traces_and_failed_runs(path):
    kinds = {idea.kind for idea in ideas_in(shapetrace.load(path).run)}
    assert "decomposition" in kinds or "failure" in path.stem


def test_empty_tensors_and_scalars():
    def forward(m, x):
        return (
            m.f(x[:0]).softmax(-1) @ x[:0].mT.mT[..., :3, :],
            x.sum() / x.std() - x.mean(),
            x[0, 0, 0].sigmoid() * 2,
        )

    assert kinds_of(forward, (2, 3, 3), f=nn.Linear(3, 3)) == []


def calls_made(run):
    calls = 0

    def count(frame, event, argument):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        Ideas(run)
    finally:
        sys.setprofile(None)
    return calls


def stepped(m, x):
    state, bias, states = x[:, 0], m.f(x[:, 0]), []
    for step in range(x.shape[1]):
        states.append(state := state + (m.f(x[:, step]) + bias).sigmoid() * m.g(state.relu()))
    return torch.stack(states, 1)


def chained(m, x):
    y = first = m.f(x[:, 0])
    for _ in range(x.shape[1]):
        y = m.g(m.f(y).relu()) + first
    return y


@pytest.mark.parametrize("forward", [stepped, chained])
def test_the_work_grows_with_the_ops_and_no_faster(forward):
    short, long = (
        run_of(forward, (2, steps, 4), f=nn.Linear(4, 4), g=nn.Linear(4, 4)) for steps in (40, 160)
    )
    assert calls_made(long) < 4.5 * calls_made(short)


def test_a_recogniser_that_fails_costs_only_its_own_idea(monkeypatch):
    monkeypatch.setattr(search, "RECOGNISERS", (recognises("mean")(lambda term: 1 / 0), *RECOGNISERS))
    run = run_of(lambda m, x: x - x.mean(1, keepdim=True), (2, 3))
    with pytest.warns(search.RecogniserFault):
        assert [idea.kind for idea in Ideas(run)] == ["centring"]
