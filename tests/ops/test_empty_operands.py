"""An axis of size 0 may cost an op its formula, but is no fault."""

import pytest
import torch
import torch.nn.functional as F

import shapetrace
from shapetrace.report.html import to_html
from shapetrace.report.views.report import Report

pytestmark = pytest.mark.filterwarnings("error::shapetrace.ops.EntryFault")


@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (F.cross_entropy, [(2, 0), (2, 0)]),
        (lambda x, t: F.cross_entropy(x, t, reduction="sum", label_smoothing=0.1), [(2, 0), (2, 0)]),
        (F.scaled_dot_product_attention, [(4, 0), (2, 0), (2, 3)]),
        (F.scaled_dot_product_attention, [(4, 2), (0, 2), (0, 3)]),
        (lambda x: x.histc(4), [(0, 3)]),
        (torch.median, [(2, 0)]),
        (lambda x: torch.linalg.matrix_norm(x, 1), [(2, 3, 0)]),
    ],
)
def test_an_op_on_an_empty_operand_is_described(function, shapes):
    trace = shapetrace.trace(lambda tensors: function(*tensors), ([torch.ones(shape) for shape in shapes],))
    report = Report(trace.run)
    assert to_html(report) and report.pages[0].groups[0].title
