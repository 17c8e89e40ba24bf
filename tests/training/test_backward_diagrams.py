"""Which arrows carry a gradient, and where it stops."""

import pytest
import torch
from torch import nn
from training_models import Frozen, Gan, LoneNorm, Nan, Stack, Taught, Vq, trained

from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.views.report import Report


def text_of(box):
    return " ".join(line.text for line in box.lines)


def box_with(diagram, words):
    return next(box for box in diagram.boxes if words in text_of(box))


def flow(diagram, source, target):
    ends = box_with(diagram, source).id, box_with(diagram, target).id
    (arrow,) = [arrow for arrow in diagram.arrows if (arrow.source, arrow.target) == ends]
    return arrow.flow


def diagram_of(model, page):
    return Report(trained(model).run).training.drawings_of(f"{page}.forward")[0].diagram


@pytest.mark.parametrize(
    ("model", "page", "box", "reason"),
    [
        (Gan, "Gan", "fake.detach()", "stops: detach"),
        (Vq, "Quantiser", "argmin", "stops: index or mask"),
        (Frozen, "Frozen", "self.teacher", "stops: no_grad"),
        (Frozen, "Frozen", ".item()", "stops: through Python"),
        (Frozen, "Frozen", "block(x)", "some weights frozen"),
        (LoneNorm, "LoneNorm", "self.norm", "vanishes for 3 parameters"),
        (Nan, "Nan", "torch.sqrt", "first infinity"),
    ],
)
def test_a_box_says_why_the_gradient_stops(model, page, box, reason):
    assert reason in text_of(box_with(diagram_of(model, page), box))


def test_a_straight_through_gradient_goes_around_the_codebook():
    diagram = diagram_of(Vq, "Quantiser")
    assert flow(diagram, "z (5, 4)", "detach") == "gradient"
    assert flow(diagram, "z (5, 4)", "cdist") == flow(diagram, "self.codebook(", "detach") == "blocked"
    assert box_with(diagram, "self.codebook(").kind == "idle"


def test_a_returned_tensor_gets_no_arrow_for_its_uses_inside():
    class Inner(nn.Module):
        def forward(self, x):
            weights = x.softmax(-1)
            mixed = weights * x
            return mixed, weights

    class Outer(Stack):
        def __init__(self):
            super().__init__(0)
            self.inner = Inner()

        def forward(self, x):
            mixed, _ = self.inner(self.stem(x))
            return torch.tanh(mixed)

    diagram = diagram_of(Outer, "Inner")
    assert flow(diagram, "mixed =", "return") == flow(diagram, "softmax", "mixed =") == "gradient"
    assert flow(diagram, "softmax", "return") == "blocked"


def test_calls_in_which_the_gradient_goes_other_ways_have_their_own_diagrams():
    drawings = Report(trained(Frozen).run).training.drawings_of("Block.forward")
    assert [drawing.calls for drawing in drawings] == [[0], [1, 2], [3], [4]]
    flows = [flow(drawing.diagram, "x (2, 3, 4)", "self.norm") for drawing in drawings]
    assert flows == ["blocked", "blocked", "blocked", "gradient"]
    assert len(Report(trained(Stack).run).training.drawings_of("Block.forward")) == 1


@pytest.mark.parametrize(("model", "reason"), [(Gan, "stops: detach"), (Frozen, "stops: through Python")])
def test_the_figure_names_a_stop_that_has_no_box_on_its_arrow(model, reason):
    figure = Report(trained(model).run).training.figure
    assert [
        (arrow.flow, arrow.lines[0].text)
        for arrow in figure.arrows
        if arrow.lines and "stops" in arrow.lines[0].text
    ] == [("blocked", reason)]


def test_the_figure_of_one_module_has_the_gradient_that_arrives_from_outside():
    figure = Report(trained(Stack).run, focus="blocks.0").training.figure
    assert {arrow.flow for arrow in figure.arrows} == {"gradient"}


def test_mermaid_draws_the_arrows_from_the_result_up():
    diagram = diagram_of(Gan, "Gan")
    last = box_with(diagram, "F.softplus").id
    lines = to_mermaid(diagram).splitlines()
    assert lines[0] == "flowchart BT"
    assert any(line.startswith("  result -->") and line.endswith(last) for line in lines)


def test_a_teacher_does_not_show_its_students_gradient():
    figure = Report(trained(Taught).run).training.figure
    assert [box.kind == "idle" for box in figure.boxes if "∂L/∂W" in text_of(box)] == [False]
