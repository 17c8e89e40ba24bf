"""The `axes` argument: the forms it may take, and the errors for wrong ones."""

import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.errors import UsageError


class Pair(nn.Module):
    def __init__(self, width=4):
        super().__init__()
        self.width = width

    def forward(self, x, y=None):
        return x, y


def trace_pair(axes, model=None, y=None):
    inputs = torch.ones(2, 6, 4), torch.ones(2, 10) if y is None else y
    return shapetrace.trace(model or Pair(), inputs, axes=axes)


@pytest.mark.parametrize(
    "spec", ["B L _", "B, L, _", "(B, L, 4)", ["B", "L", None], ("B", "L", 4), ["B L _"]]
)
def test_forms_of_one_spec(spec):
    assert trace_pair({"x": spec}).inputs["x"][0].axes == ("B", "L", None)


def test_a_sum_gives_its_one_unknown_name_a_size():
    trace = trace_pair({"y": "B L + extra", "x": "B L _"})
    assert trace.inputs["y"][0].axes == ("B", "L+extra")
    assert trace.sizes == {"B": 2, "L": 6, "extra": 4}


def test_a_sum_of_unknown_names_serves_as_one_name():
    trace = shapetrace.trace(lambda y: y.flatten(), torch.ones(2, 10), axes={"y": "B past+future"})
    assert trace.outputs[0].axes == ("B*(past+future)",)


def test_a_parameter_with_several_tensors():
    several = [torch.ones(2, 3), torch.ones(2, 5)]
    assert [t.axes for t in trace_pair({"y": ["B M", "B N"]}, y=several).inputs["y"]] == [
        ("B", "M"),
        ("B", "N"),
    ]
    assert [t.axes for t in trace_pair({"y": "B _"}, y=several).inputs["y"]] == [("B", None)] * 2


def test_an_input_that_is_none_needs_no_names():
    assert shapetrace.trace(Pair(), torch.ones(2), axes={"x": "B", "y": "B L"}).sizes == {"B": 2}


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"x": "B L"}, r"x has 3 axes, \(2, 6, 4\), but 2 are named"),
        ({"xx": "B L C"}, "xx, which is not a parameter.*Did you mean x"),
        ({"x": "B L C", "y": "B L"}, r"L is 10 in axis 1 of y \(2, 10\), but 6 in axis 1 of x"),
        ({"x": "B B C"}, "B is 6 in axis 1 of x .* but 2 in axis 0 of x"),
        ({"x": "B L C", "y": "B L+B"}, r"Axis 1 of y \(2, 10\) is 10, but L\+B is 8 \(L = 6, B = 2\)"),
        ({"x": "B 7 C"}, "Axis 1 of x .* is 6, but it is given as 7"),
        ({"x": "B 4*n C"}, r"xis 1 of x .* is 6, so 4\*n would make n 3/2"),
        ({"x": "B L.x C"}, "'L.x' in the axes of x is not a name"),
        ({"x": "B in C"}, "'in' in the axes of x is a Python keyword"),
        ({"x": 3}, "The axes of x must be names"),
    ],
)
def test_wrong_axes_are_refused(axes, message):
    with pytest.raises(UsageError, match=message):
        trace_pair(axes)


def test_an_input_cannot_contradict_the_size_that_the_model_was_built_with():
    with pytest.raises(UsageError, match=r"width is 4 in axis 2 of x .* built with 5"):
        trace_pair({"x": "B L width"}, shapetrace.build(Pair, width=5))


def test_a_later_call_at_other_sizes_goes_unnamed():
    model = Pair()
    with shapetrace.record(model, axes={"x": "B"}) as recording:
        for size in (2, 3, 2):
            model(torch.ones(size))
    assert [tensor.axes for tensor in recording.trace.inputs["x"]] == [("B",), (None,), ("B",)]
