"""Seeded stacks of causal layers, with a leak planted in one of them: the experiments must name that one."""

import random

import pytest
import torch
from leaky_models import Stack, probed, series
from torch import nn
from torch.nn import functional as F


def attend(x, ahead=0):
    seen = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).tril(ahead)
    return (x @ x.mT / 8).masked_fill(~seen, -torch.inf).softmax(-1) @ x


def pool(x, ahead=0):
    return F.avg_pool1d(F.pad(x.mT, (2 - ahead, ahead)), 3, 1).mT


def recur(x):
    states = [x[:, 0]]
    for step in x.unbind(1)[1:]:
        states.append((states[-1] / 2 + step).tanh())
    return torch.stack(states, 1)


def route(x):
    tokens = x.flatten(0, 1).clone()
    tokens[tokens[:, 0] > 0] *= 2
    return tokens.view_as(x)


def by_sample(x):
    return torch.stack([row / row[0].abs().sum().item() for row in x])


CAUSAL = [
    attend,
    pool,
    recur,
    route,
    by_sample,
    lambda x: x.cumsum(1) / 4,
    lambda x: F.dropout(x, 0.1),
    lambda x: F.layer_norm(x.flatten(0, 1), x.shape[2:]).view_as(x),
]
LEAKS = [
    (1, lambda x: attend(x, 1)),
    (1, lambda x: pool(x, 1)),
    (1, lambda x: x - x.mean(1, keepdim=True)),
    (1, lambda x: recur(x.flip(1)).flip(1)),
    (1, lambda x: x.roll(-1, 1)),
    (0, lambda x: F.batch_norm(x.flatten(0, 1), None, None, training=True).view_as(x)),
    (0, lambda x: x / x.std().item()),
    (0, lambda x: x / x.abs().amax(0).add(1)),
    (0, lambda x: attend(x.transpose(0, 1), 9).transpose(0, 1)),
]


class Residual(nn.Module):
    def __init__(self, function, width):
        super().__init__()
        self.function, self.linear = function, nn.Linear(width, width)

    def forward(self, x):
        return x + self.function(self.linear(x))


@pytest.mark.parametrize("seed", range(18))
def test_the_leak_is_found_in_its_layer(seed):
    choices = random.Random(seed)
    torch.manual_seed(seed)
    shape = choices.randint(2, 4), choices.randint(4, 8), choices.randint(3, 6)
    functions, place = choices.choices(CAUSAL, k=4), choices.randrange(4)
    axis, functions[place] = LEAKS[seed % len(LEAKS)]
    trace = probed(Stack(*(Residual(function, shape[2]) for function in functions)), series(*shape), None)
    (found,) = [each for each in trace.run.experiments if each.question.input[1] == axis]
    assert (found.verdict, trace.ops[found.meeting.op].call.path) == ("mixed", f"layers.{place}")
    if axis:
        assert trace.mixing("x", 0).verdict == "separate"
