"""An equation shows where a gradient is stopped."""

import pytest
import torch
from test_page_equations import lines
from torch import nn

import shapetrace


class Student(nn.Module):
    def __init__(self):
        super().__init__()
        self.w = nn.Parameter(torch.randn(3))

    def forward(self, x):
        h = x * self.w
        passed = h + (h.round() - h).detach()
        with torch.no_grad():
            target = h.tanh()
        return passed * target


@pytest.mark.parametrize("backward", [False, True])
def test_detach_and_no_grad(backward):
    trace = shapetrace.trace(Student(), (torch.randn(3),), axes={"x": "D"}, backward=backward)
    text = " ".join(lines(trace)).replace("operatorname", "")
    assert "h[d]+sg(round(h[d])-h[d])" in text
    assert ("sg(tanh" in text) == backward  # only a backward pass tells what ran under no_grad
    assert all(equation.checked for equation in trace.equations())


def test_the_target_of_a_write_through_data_is_no_stop():
    def average(old, new):
        old.data.copy_(new.detach() * 0.1)
        return old + new

    trace = shapetrace.trace(average, (torch.randn(3), torch.randn(3)))
    text = " ".join(lines(trace))
    assert "sg(new[" in text and "sg(old[" not in text
