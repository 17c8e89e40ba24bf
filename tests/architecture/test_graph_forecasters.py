"""The figures of models that learn a graph, shrink their series layer by layer, or begin from zeros."""

import torch
from test_captions import headings
from test_contents import texts, traced
from torch import nn

from shapetrace.report.views.report import Report


class GraphCell(nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes = nn.Parameter(torch.randn(7, 3))
        self.gates, self.update = nn.Linear(5, 8), nn.Parameter(torch.randn(4, 5))

    def forward(self, x, state):
        graph = (self.nodes @ self.nodes.T).softmax(1)
        reset, keep = self.gates(graph @ torch.cat([x, state], -1)).sigmoid().chunk(2, -1)
        candidate = (torch.cat([x, reset * state], -1) @ self.update.T).tanh()
        return keep * state + (1 - keep) * candidate


class GraphRecurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell = GraphCell()

    def forward(self, x):
        state = torch.zeros(2, 7, 4)
        for step in range(x.shape[1]):
            state = self.cell(x[:, step], state)
        return state


def test_a_product_by_a_learned_graph_is_no_linear_layer():
    boxes = texts(traced(GraphRecurrence(), torch.ones(2, 5, 7, 1)))
    assert [box for box in boxes if box.startswith(("matrix", "linear"))] == [
        "matrix product | nodes",
        "linear | 5 → 8 · sigmoid",
        "linear | 5 → 4 · tanh",
    ]


def test_the_first_step_of_a_recurrence_has_the_boxes_of_the_others():
    trace = traced(GraphRecurrence(), torch.ones(2, 5, 7, 1))
    assert ("GraphCell", "×5") in headings(trace)
    figure = Report(trace.run).figure
    assert not any(part.is_partial for part in figure.architecture.root.walk())


class Shrinking(nn.Module):
    """Each layer shortens the series, and its skip takes in all that is left."""

    def __init__(self, lengths):
        super().__init__()
        self.filters, self.gates = (nn.ModuleList(nn.Conv1d(4, 4, 3) for _ in lengths) for _ in "fg")
        self.skips = nn.ModuleList(nn.Conv1d(4, 6, length) for length in lengths)
        self.norms = nn.ModuleList(nn.LayerNorm(length) for length in lengths)

    def forward(self, x):
        total = x.new_zeros(2, 6, 1)
        for filter, gate, skip, norm in zip(self.filters, self.gates, self.skips, self.norms):
            h = filter(x).tanh() * gate(x).sigmoid()
            total = total + skip(h)
            x = norm(h + x[..., 2:])
        return total, x


def test_many_layers_of_changing_sizes_are_one_loop_and_not_cut_into_arbitrary_groups():
    trace = traced(Shrinking([14, 12, 10, 8, 6]), torch.ones(2, 4, 16))
    assert [badge for _, badge in headings(trace)] == ["×5"]
    assert any(box.startswith("conv, width 14 | or conv, width 12") for box in texts(trace))
