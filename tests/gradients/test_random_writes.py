"""In random programs of views and writes, each result's gradient is right, or is said to be unknown."""

import random

import pytest
import torch
from gradient_checks import Net, gradient_of
from torch import nn

import shapetrace

STEPS = [
    lambda y: y.t(),
    lambda y: y[len(y) // 2 :],
    lambda y: y[:, :2],
    lambda y: y.view(y.shape),
    lambda y: y * 3,
    lambda y: y.mul_(2),
    lambda y: y.add_(1),
]
LENGTH = 9


def program(seed, probed=None, probe=None):
    """`probe` is added to the result of step `probed`, and so gets its gradient."""

    def forward(m, x):
        chooser, pool = random.Random(seed), [x * m.w]
        for step in range(LENGTH):
            pool.append(chooser.choice(STEPS)(chooser.choice(pool)))
            if step == probed:
                pool[-1].add_(probe)
        return [each * 1 for each in chooser.sample(pool, 3)]

    return Net(forward, w=nn.Parameter(torch.arange(16.0).view(4, 4)))


def loss(outputs):
    return sum(place * each.square().sum() for place, each in enumerate(outputs, 1))


@pytest.mark.parametrize("seed", range(40))
def test_each_result(seed):
    x = torch.ones(4, 4)
    trace = shapetrace.trace(program(seed), x, backward=loss)
    for step, op in enumerate(trace.ops[1 : LENGTH + 1]):
        result = op.outputs[0]
        found = gradient_of(trace, result)
        if result.id in trace.run.backward.unknown:
            assert found is None
        elif result.record.is_view:  # a probe would also get what is read through the base
            readers = [each for each in trace.ops if result.id in each.record.reads]
            assert found is not None or all(gradient_of(trace, each.outputs[0]) is None for each in readers)
        else:
            probe = torch.zeros(result.shape, requires_grad=True)
            expected = torch.autograd.grad(loss(program(seed, step, probe)(x)), probe, materialize_grads=True)
            torch.testing.assert_close(torch.zeros(result.shape) if found is None else found, expected[0])
