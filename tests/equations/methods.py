"""Methods whose equations are easy to get wrong. Each takes `x` of shape (B, T, D) = (2, 4, 6)."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.page_equations import EquationDeriver
from shapetrace.analysis.outline import Outline

NUMBERS = {"B": 2, "T": 4, "D": 6, "heads": 3, "scale": 0.7, "steps": 3, "shift": 2}


class Method(nn.Module):
    """Layers for all of them."""

    def __init__(self):
        super().__init__()
        self.heads, self.scale, self.steps, self.shift = 3, 0.7, 3, 2
        self.fc, self.qkv = nn.Linear(6, 6), nn.Linear(6, 18)
        self.each = nn.ModuleList(nn.Linear(6, 6) for _ in range(4))
        self.conv = nn.Conv1d(6, 4, 3, stride=2, padding=1, groups=2)
        self.up = nn.ConvTranspose1d(4, 2, 3, stride=2)


def attention(self, x):
    B, T, _ = x.shape
    q, k, v = (part.view(B, T, self.heads, -1).transpose(1, 2) for part in self.qkv(x).chunk(3, dim=-1))
    scores = q @ k.mT * self.scale
    weights = scores.masked_fill(torch.arange(T)[:, None] < torch.arange(T), -math.inf).softmax(-1)
    return self.fc((weights @ v).transpose(1, 2).reshape(B, T, -1))


def rebinding(self, x):
    x = x - x.mean(1, keepdim=True)
    x = x / torch.sqrt(x.var(1, keepdim=True, unbiased=False) + 1e-5)
    x = x + self.fc(x)
    x = x * x.sigmoid()
    x = x + x.roll(self.shift, 1)
    return x + x.flip(2)


def convolutions(self, x):
    y = self.conv(x.permute(0, 2, 1).tanh())
    return F.max_pool1d(self.up(y), 2) + F.avg_pool1d(x, 3, 3)[:, :2]


def patches(self, x):
    padded = F.pad(x, (0, 2), mode="replicate")
    windows = padded.unfold(-1, 4, self.shift)
    return windows.reshape(8, 3, 4).flatten(1) * 2


def joining(self, x):
    front = x[:, :1].repeat(1, 2, 1)
    y = torch.cat([front, x[:, -self.steps :], torch.zeros(2, 1, 6)], 1)
    return torch.cat([y, -y.exp()], 2)


def recurrence(self, x):
    h, states = x.new_zeros(2, 6), []
    for t in range(x.shape[1]):
        gate = torch.sigmoid(self.fc(h) + x[:, t])
        h = gate * h + (1 - gate) * x[:, t]
        states.append(h)
    return torch.stack(states, 1) + h[:, None]


def running_total(self, x):
    total = x * 2
    for i in range(1, self.steps):
        total = total + x.roll(i, 1) * x[:, i : i + 1]
    return total.tanh()


def from_zero(self, x):
    total, kept = torch.zeros_like(x), torch.zeros_like(x)
    other = kept
    for i in range(self.steps):
        total = total + x.roll(i, 1)
        other = other + x * i
    return total.tanh() + other * kept.exp()


def backwards(self, x):
    h = x[:, 0]
    for layer, row in zip(self.each, x.flip(1).unbind(1)):
        h = layer(h).relu() + row
    return h


def two_back(self, x):
    older, newer = x, x.tanh()
    for _ in range(5):
        older, newer = newer, older * newer + 1
    return newer - older


def nested(self, x):
    h = x[:, 0] * 1.5
    for i in range(self.steps):
        for j in range(2):
            h = (h + x[:, i + j]).tanh()
        h = self.each[i](h)
    return h


def first_differs(self, x):
    for i, layer in enumerate(self.each):
        if i:
            x = x.tanh()
        x = layer(x)
    return x


def filling(self, x):
    out = torch.zeros(2, 4, 6)
    for i in range(4):
        out[:, i] = self.each[i](x[:, i])
    out[:, 1:3, ::2] = x[:, :2, 3:]
    return out + 1


def overwriting(self, x):
    y = x.exp()
    old, first = y.clone(), y[:, 0] * 2
    y[:, 0] = 5.0
    y[:, 1] += first
    return y + old + first[:, None]


def copy_is_written(self, x):
    y = x.clone()
    y[0] = x[1]
    y.mul_(self.scale)
    return y - x


def through_views(self, x):
    y = x.exp()
    y[0].mul_(2)
    y[:, 1::2].add_(x[:, :2])
    first, second = y.chunk(2, -1)
    first.neg_()
    second.transpose(1, 2)[:, 1:].tanh_()
    y.view(2, -1).sub_(0.5)
    return y + x


def under_a_view(self, x):
    y = x.exp()
    left, middle = y[..., :3], y[..., 2:5]
    y.mul_(self.scale)
    left.add_(1).tanh_()
    y[1][2] = 7.0
    y[:, :, :4].diagonal(dim1=1, dim2=2).zero_()
    return (middle * left).sum(-1, keepdim=True) + y


def copying_rows(self, x):
    out = torch.zeros(2, 4, 6)
    for i in range(4):
        out[:, i].copy_(self.each[i](x[:, i]))
    return out + 1


def long_loop(self, x):
    h = x[:, 0]
    for t in range(20):
        h = (h + x[:, t % 4] * t).tanh()
    return h


def idle_at_the_end(self, x):
    for i in range(self.steps):
        if i < 2:
            x = self.each[i](x)
    return x


METHODS = [
    attention, rebinding, convolutions, patches, joining, recurrence, running_total, backwards, two_back,
    nested, first_differs, filling, overwriting, copy_is_written, long_loop, idle_at_the_end, through_views,
    under_a_view, copying_rows, from_zero,
]  # fmt: skip


def model_of(method):
    torch.manual_seed(0)
    return type("Model", (Method,), {"forward": method})().eval()


def traced(method, dtype=torch.float32, **options):
    if method is patches and dtype == torch.float16 and torch.__version__ < "2.5":
        pytest.skip("this torch cannot pad float16 by replication on the CPU")
    model = model_of(method).to(dtype)
    x = torch.randn(2, 4, 6).to(dtype)
    return model, x, shapetrace.trace(model, (x,), axes={"x": "B,T,D"}, **options).run


def equations_of(run, name=None):
    """Of the page of that name, or of all."""
    outline = Outline(CallTree(run))
    equations = EquationDeriver(outline, SharedFormulas(run))
    pages = [page for page in outline.pages if name in (None, page.calls[0].name)]
    return [equation for page in pages for equation in equations.of(page.calls)]
