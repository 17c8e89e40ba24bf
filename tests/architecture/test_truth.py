import networkx as nx
import pytest
import torch
from hard_models import CASES
from oracles.figure_drawing import drawing_faults
from oracles.figure_truth import truth_faults
from random_models import random_model
from torch import nn
from toys import toy

import shapetrace
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.views.report import Report


def faults(trace):
    diagram = Report(trace.run).figure.diagram()
    return truth_faults(trace, trace.architecture) + drawing_faults(to_svg(diagram), diagram)


@pytest.mark.parametrize("seed", range(48))
def test_the_figure_of_a_random_model_is_true(seed):
    assert faults(shapetrace.trace(*random_model(seed), values=False)) == []


@pytest.mark.parametrize("name", CASES)
def test_the_figure_of_a_hard_model_is_true(name):
    torch.manual_seed(0)
    case = CASES[name]()
    assert faults(shapetrace.trace(case.model, case.args, case.kwargs)) == []


@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("target", ["dlinear", "autoformer", "autoformer-encoder"])
def test_the_figure_of_a_built_in_model_is_true(target, train):
    assert faults(toy(target, train)) == []


def test_every_view_of_the_report_is_drawn_without_overlap():
    for view in Report(toy("autoformer").run).figure.views:
        assert drawing_faults(to_svg(view), view) == []


def test_a_model_on_meta_has_the_figure_that_it_has_with_values():
    def traced():
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        model = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False).eval()
        return shapetrace.trace(model, torch.zeros(2, 5, 8))

    with torch.device("meta"):
        on_meta = traced()
    assert faults(on_meta) == []
    assert list(on_meta.architecture.nodes(data="title")) == list(traced().architecture.nodes(data="title"))


def test_a_failed_run_ends_at_the_layer_that_failed():
    with pytest.raises(RuntimeError) as raised:
        shapetrace.trace(nn.Sequential(nn.Linear(4, 5), nn.ReLU(), nn.Linear(6, 2)), torch.ones(2, 4))
    trace = raised.value.trace
    *_, last = nx.topological_sort(trace.architecture)
    assert faults(trace) == []
    assert trace.architecture.nodes[last]["role"] == "failed"
    assert trace.architecture.nodes[last]["parameters"] == ["2.bias", "2.weight"]


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (lambda x: x, [torch.ones(2)]),
        (lambda: torch.randn(3).exp(), []),
        (lambda n: (n * n).cumsum(0), [torch.arange(3)]),
        (lambda *xs: [x.exp() for x in xs], list(torch.ones(40, 2).clone().unbind())),
        (lambda a, b: {"sum": a + b, "largest": torch.maximum(a, b).max()}, [torch.ones(2), torch.ones(2)]),
    ],
    ids=["identity", "no input", "integers", "many", "named results"],
)
def test_the_figure_of_a_plain_function_is_true(function, arguments):
    assert faults(shapetrace.trace(function, tuple(arguments))) == []


def test_a_function_that_does_nothing_has_no_figure():
    assert not shapetrace.trace(lambda x: None, torch.ones(2)).architecture


def test_a_long_flat_model_folds_to_fit():
    layers = [nn.Conv1d(2, 2, 1 + 2 * place, padding="same") for place in range(200)]
    assert faults(shapetrace.trace(nn.Sequential(*layers), torch.ones(1, 2, 4), values=False)) == []


def box_titled(figure, title):
    return next(name for name, own in figure.nodes(data="title") if own.startswith(title))


@pytest.mark.parametrize(
    ("spoil", "fault"),
    [
        (
            lambda figure: figure.remove_edge(box_titled(figure, "+"), box_titled(figure, "output")),
            "not shown",
        ),
        (lambda figure: figure.add_edge(*figure.predecessors(box_titled(figure, "+"))), "no path"),
        (lambda figure: figure.nodes[box_titled(figure, "projection")].update(parameters=[]), "in no box"),
    ],
)
def test_the_oracle_notices_a_false_figure(spoil, fault):
    figure = toy("dlinear").architecture.copy()
    spoil(figure)
    assert any(fault in found for found in truth_faults(toy("dlinear"), figure))


@pytest.mark.parametrize("projects_input", [False, True])
def test_a_later_shortcut_is_drawn_if_it_leaves_elsewhere_than_the_first(projects_input):
    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.norm, self.inner, self.outer = nn.LayerNorm(width), nn.Linear(width, 4), nn.Linear(4, 8)
            self.project = nn.Linear(width, 8) if width != 8 else None

        def forward(self, x):
            normed = self.norm(x)
            shortcut = self.project(x if projects_input else normed) if self.project else x
            return shortcut + self.outer(self.inner(normed))

    trace = shapetrace.trace(nn.Sequential(Block(6), Block(8), Block(8)), (torch.ones(2, 6),))
    figure = trace.architecture
    boxes = {role: box for box, role in figure.nodes(data="role")}
    assert truth_faults(trace, figure) == []
    assert figure.has_edge(boxes["input"], boxes["join"]) != projects_input
