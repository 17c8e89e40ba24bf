"""A cost's formula keeps a loop's count by name, and is then right at other sizes too."""

import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.analysis.costs import cost_of


class Cells(nn.Module):
    def __init__(self, d, depth, run):
        super().__init__()
        self.cell = nn.Linear(d, d, bias=False)
        self.layers = nn.ModuleList([nn.Linear(d, d, bias=False) for _ in range(depth)])
        self.run = run

    def forward(self, x):
        return self.run(self, x)


def recurrent(self, x):
    h = x[:, 0]
    for t in range(x.shape[1]):
        h = self.cell(h + x[:, t])
    return h


def after_the_first(self, x):
    h = x[:, 0]
    for step in x.unbind(1)[1:]:
        h = self.cell(h + step)
    return h


def listed(self, x):
    return torch.stack([self.cell(x[:, t]) for t in range(x.shape[1])])


def stacked(self, x):
    for layer in self.layers: x = layer(x)  # fmt: skip  # noqa: E701
    return x


def nested(self, x):
    h = x[:, 0]
    for t in range(x.shape[1]):
        for _ in self.layers:
            h = self.cell(h + x[:, t])
    return h


def fixed(self, x):
    for _ in range(3):
        x = self.cell(x)
    return x


def stops_early(self, x):
    for t in range(x.shape[1]):
        if t == 2:
            break
        h = self.cell(x[:, t])
    return h


def triangular(self, x):
    for t in range(x.shape[1]):
        for s in range(t):
            h = self.cell(x[:, s])
    return h


def growing(self, x):
    return [self.cell(x[:, : t + 1]) for t in range(x.shape[1])]


def cost(run, B=2, T=3, d=4, depth=3):
    model = shapetrace.build(Cells, d=d, depth=depth, run=run)
    run = shapetrace.trace(model, torch.ones(B, T, d), axes={"x": "B T d"}, values=False).run
    return cost_of(run, run.ops)


@pytest.mark.parametrize(
    ("run", "multiply_adds", "weights"),
    [
        (recurrent, "B·T·d²", "d²"),
        (after_the_first, "(T-1)·B·d²", "d²"),
        (listed, "B·T·d²", "d²"),
        (stacked, "depth·B·T·d²", "depth·d²"),
        (nested, "B·T·depth·d²", "d²"),
        (fixed, "3·B·T·d²", "d²"),
        (stops_early, "2·B·d²", "d²"),
    ],
)
def test_the_formula_holds_at_other_sizes(run, multiply_adds, weights):
    first, sizes = cost(run), {"B": 3, "T": 7, "d": 5, "depth": 2}
    assert (first.multiply_adds.formula, first.weights.formula) == (multiply_adds, weights)
    other = cost(run, **sizes)
    for formula, count in ((multiply_adds, other.multiply_adds), (weights, other.weights)):
        assert eval(formula.replace("·", "*").replace("²", "**2"), dict(sizes)) == count.number


@pytest.mark.parametrize("run", [triangular, growing])
def test_rounds_that_differ_are_not_multiplied(run):
    assert "T" not in cost(run).multiply_adds.formula


def test_rounds_that_the_data_makes_alike_are_not_multiplied():
    def by_data(self, x):
        for _ in self.layers:
            n = int(x.max()) + 1
            h = self.cell(x[0, :1].repeat(n, 1))
        return h

    assert cost(by_data).multiply_adds.formula == "3·n·d²"
