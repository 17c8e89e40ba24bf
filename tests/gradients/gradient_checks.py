"""Small models and comparisons that the tests of gradients share."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Net(nn.Module):
    """A model made of a function and its parts: `Net(lambda m, x: m.a(x), a=nn.Linear(4, 4))`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def layers(function, names="ab"):
    return Net(function, **{name: nn.Linear(4, 4) for name in names})


def loss(output):
    """Every cell has its own weight, so that nothing cancels."""
    return (output * torch.arange(1, output.numel() + 1).view(output.shape).sin()).sum()


def statuses(trace):
    return {path: each.status for path, each in trace.gradients.items()}


def zeros(trace):
    return {path for path, each in trace.gradients.items() if each.status == "zero"}


def gradient_of(trace, tensor):
    found = next((each for each in trace.run.backward.gradients if each.tensor == tensor.id), None)
    return found and torch.tensor(found.values.array())


def op_named(trace, name):
    return next(op for op in trace.ops if op.name == name)


def assert_as_autograd(trace, model, x):
    model, x = copy.deepcopy((model, x))
    loss(model(x)).backward()
    assert_as_accumulated(trace, model)


def assert_as_accumulated(trace, model):
    assert list(trace.gradients) == [path for path, _ in model.named_parameters()]
    for path, weight in model.named_parameters():
        found = trace.gradients[path]
        if weight.grad is None:
            assert found.status in ("unreached", "frozen") and found.norm is None, path
        else:
            assert found.norm == pytest.approx(weight.grad.to_dense().norm().item(), rel=1e-5), path
            if found.values is not None:
                torch.testing.assert_close(torch.tensor(found.values), weight.grad.to_dense())


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * x * x

    @staticmethod
    def backward(ctx, gradient):
        return 3 * ctx.saved_tensors[0] ** 2 * gradient


class DoubleInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, gradient):
        return 2 * gradient


def written_by_parts(m, x):
    canvas = torch.zeros(2, 3, 4)
    canvas[:, :2] = m.a(x)[:, 1:]
    canvas[:, 1] += m.b(x)[:, 0]
    canvas[0].tanh_()
    return canvas


def stale_view(m, x):
    whole = m.a(x) * 1
    row = whole[0]
    whole.mul_(m.b(x))
    return row


def tied():
    model = layers(lambda m, x: m.b(m.a(x).tanh()))
    model.b.weight = model.a.weight
    return model


def twice_checkpointed(reentrant):
    def forward(m, x):
        hidden = checkpoint(m.b, m.a(x), use_reentrant=reentrant).tanh()
        return checkpoint(m.b, hidden, use_reentrant=reentrant)

    return layers(forward)


def forces(m, x):
    x = x.clone().requires_grad_()
    return torch.autograd.grad(m.a(x).tanh().sum(), x, create_graph=True)[0]


MODELS = {
    "in place": lambda: layers(lambda m, x: m.b(F.relu(m.a(x), inplace=True)).mul_(2)),
    "writes its input": lambda: layers(lambda m, x: m.b(m.a(x.sub_(x.mean()).div_(2)))),
    "parts": lambda: layers(written_by_parts),
    "stale view": lambda: layers(stale_view),
    "layout in place": lambda: layers(lambda m, x: m.b(m.a(x).unsqueeze_(0).transpose_(1, 2))),
    "written as real": lambda: layers(lambda m, x: torch.view_as_real(torch.fft.fft(m.a(x))).mul_(2)),
    "tied": tied,
    "checkpoint": lambda: twice_checkpointed(False),
    "reentrant checkpoint": lambda: twice_checkpointed(True),
    "custom": lambda: layers(lambda m, x: Cube.apply(m.b(Cube.apply(m.a(x))))),
    "custom in place": lambda: layers(lambda m, x: m.b(DoubleInPlace.apply(m.a(x).sin()))),
    "split": lambda: layers(lambda m, x: m.b(m.a(x).unbind(1)[2])),
    "recurrent": lambda: Net(lambda m, x: m.a(x)[0], a=nn.LSTM(4, 4)),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval(),
    "sparse": lambda: Net(lambda m, x: m.a(x.argmax(-1)), a=nn.Embedding(4, 4, sparse=True)),
    "complex": lambda: Net(
        lambda m, x: torch.fft.irfft(torch.fft.rfft(x) * m.w), w=nn.Parameter(torch.randn(3) + 1j)
    ),
    "vmap": lambda: layers(lambda m, x: m.b(torch.vmap(m.a)(x))),
    "scripted": lambda: Net(lambda m, x: m.b(m.a(x)), a=nn.Linear(4, 4), b=torch.jit.script(nn.Tanh())),
    "inner gradient": lambda: layers(forces),
}
