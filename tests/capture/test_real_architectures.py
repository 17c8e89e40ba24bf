"""A few of the thirty architectures, chosen for caches, routing, writes and two stacks."""

import pytest
import torch
from oracles import architectures

pytest.importorskip("transformers")


@pytest.mark.parametrize("kind", ["gpt2", "mixtral", "longformer", "t5"])
def test_it_traces_truly_and_renders(kind):
    torch.manual_seed(0)
    with torch.no_grad():
        _, faults = architectures.check(*architectures.from_transformers(kind))
    assert faults == []
