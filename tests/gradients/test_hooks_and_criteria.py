"""The user's hooks and loss function run many times under `trace`, and are left as by one run."""

import pytest
import torch
from gradient_checks import Net, zeros
from torch import nn

import shapetrace

calls = 0


def bias_before_norm():
    """It is run again for its zero gradient, and for the samples that it mixes."""
    return nn.Sequential(nn.Conv1d(3, 3, 1), nn.BatchNorm1d(3))


def test_what_a_gradient_hook_writes_to_the_model_is_undone(x):
    def forward(m, x):
        def note(gradient):
            m.importance += gradient.abs().sum()
            m.steps += 1

        y = m.body(x)
        y.register_hook(note)
        return y

    model = Net(forward, body=bias_before_norm())
    model.register_buffer("importance", torch.zeros(2))
    model.register_buffer("steps", torch.tensor(0))
    assert zeros(shapetrace.trace(model, x, backward=True))
    assert not model.importance.any() and model.steps == 0


class Collector:
    def __init__(self):
        self.seen = []

    def __call__(self, module, *tensors):
        self.seen.append(tensors[-1])


@pytest.mark.filterwarnings("ignore:Full backward hook")
def test_hooks_keep_what_the_traced_run_gave_them(x):
    model, latest, results, gradients, of_weight = bias_before_norm(), {}, Collector(), Collector(), []
    expected, calls_before = model[0](x), calls

    def keep(module, args, result):
        global calls
        calls += 1
        latest["conv"] = result

    model[0].register_forward_hook(keep)
    model[0].register_forward_hook(results)
    model[1].register_full_backward_hook(gradients)
    model[0].weight.register_hook(of_weight.append)
    trace = shapetrace.trace(model, x, axes={"input": "B C T"}, backward=True, probe=True)
    assert zeros(trace) and trace.run.backward.updates and trace.run.experiments
    assert torch.equal(latest["conv"], expected)
    assert (calls - calls_before, len(results.seen), len(gradients.seen), len(of_weight)) == (1, 1, 1, 1)


class Centred(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("centre", torch.zeros(()))

    def forward(self, y):
        self.centre = self.centre + 1
        return (y - self.centre).sin().sum()


@pytest.mark.parametrize(
    "wrap", [lambda each: each, lambda each: each.forward, lambda each: lambda y: each(y)]
)
def test_a_criterion_with_state_takes_one_step(wrap, x):
    criterion = Centred()
    assert zeros(shapetrace.trace(bias_before_norm(), x, backward=wrap(criterion)))
    assert criterion.centre == 1 and criterion.centre.dtype == torch.float32
