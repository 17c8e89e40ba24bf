"""Arguments that torch leaves out when it hands a call to a mode."""

import inspect

import pytest
import torch
import torch.nn.functional as F

import shapetrace


@pytest.mark.skipif(
    "weight" not in inspect.signature(F.l1_loss).parameters, reason="this torch has no weight"
)
def test_a_weighted_loss_stays_weighted_inside_and_around_the_model():
    def loss(x):
        return F.l1_loss(x, torch.zeros(3), weight=torch.tensor([1.0, 0.0, 0.0]))

    x = torch.tensor([1.0, 2.0, 6.0])
    assert shapetrace.trace(loss, x).outputs[0].values == loss(x).item() == 1
    with shapetrace.record(torch.nn.ReLU()):
        assert loss(x) == 1
        assert F.l1_loss(x, torch.zeros(3)) == 3
    assert shapetrace.build(lambda: loss(x)) == 1


@pytest.mark.filterwarnings("ignore")
def test_a_product_is_written_to_its_out():
    out = torch.zeros(2, 2)
    with shapetrace.record(torch.nn.ReLU()):
        torch.chain_matmul(torch.ones(2, 3), torch.ones(3, 2), out=out)
    assert out.eq(3).all()
