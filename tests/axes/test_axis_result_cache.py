"""An answer that is restated in another layer's unknowns is the one that the rule would have given."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.capture.axes import result_cache, rule_runner


class Block(nn.Module):
    """Its sizes are unknowns of its own. Only blocks with `is_tied` prove that their width is the input's."""

    def __init__(self, is_tied):
        super().__init__()
        self.is_tied, self.heads = is_tied, 2
        self.norm, self.up, self.down = nn.LayerNorm(4), nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        B, L, _ = x.shape
        hidden = self.up(self.norm(x).view(B * L, -1)).view(B, L, self.heads, -1).transpose(1, 2)
        hidden = F.scaled_dot_product_attention(hidden, hidden, hidden).transpose(1, 2).flatten(2)
        square = hidden.mT @ (x if self.is_tied else hidden)
        result = self.down(hidden @ square).relu()
        return result + (x if self.is_tied else result)


def traced(layers):
    model = nn.Sequential(*(Block(number % 3 == 0) for number in range(layers)))
    return shapetrace.trace(model, torch.randn(4, 4, 4), axes={"input": "B L C"}, values=False).run


def test_names_and_actions_are_those_without_the_cache(monkeypatch):
    cached = traced(9)
    monkeypatch.setattr(result_cache.CallResults, "find", lambda *_: None)
    fresh = traced(9)
    assert [tensor.axes for tensor in cached.tensors] == [tensor.axes for tensor in fresh.tensors]
    assert [(op.action, op.multiply_adds) for op in cached.ops] == [
        (op.action, op.multiply_adds) for op in fresh.ops
    ]
    assert {("B", "L", "C"), ("B", "L", None)} <= {tensor.axes for tensor in cached.tensors}


@pytest.fixture
def rules_run(monkeypatch):
    calls, call = [], rule_runner._invoke
    monkeypatch.setattr(rule_runner, "_invoke", lambda *args: calls.append(1) or call(*args))

    def count(layers):
        calls.clear()
        traced(layers)
        return len(calls)

    return count


def test_further_layers_run_no_rule(rules_run):
    assert rules_run(18) == rules_run(9) > 0
