"""An assignment writes the cells that torch writes, however its subscript is spelled."""

import pytest
import torch
from dataflow_checks import reaching

import shapetrace

pytestmark = pytest.mark.filterwarnings("ignore:Using a non-tuple sequence")


@pytest.mark.parametrize("index", [[[0], [1]], ([0], ..., 1, ...), ([0], 1), [0], ((0,), 1)])
def test_a_cell_depends_on_what_was_put_there(index):
    written = torch.zeros(2, 2, dtype=torch.bool)
    written[index] = True

    def model(old, new, row, column):
        target = old.clone()
        target[index] = new
        return target[row, column].exp()

    for row, column in (~written).nonzero().tolist():
        assert "old" in reaching(shapetrace.trace(model, (torch.ones(2, 2), torch.ones(()), row, column)))
    row, column = written.nonzero()[0].tolist()
    assert "new" in reaching(shapetrace.trace(model, (torch.ones(2, 2), torch.ones(()), row, column)))


@pytest.mark.parametrize("index", [torch.tensor([[0], [1]]), (slice(None), None)])
def test_an_axis_of_size_one_in_the_selection_does_not_cost_the_equation(index):
    def model(target, index):
        target[index] = torch.arange(4.0).view(2, 1, 2)
        return target

    equations = shapetrace.trace(model, (torch.ones(2, 2), index)).equations()
    assert any(r"\leftarrow" in equation.latex and equation.checked for equation in equations)
