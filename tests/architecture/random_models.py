"""Seeded models that mix branches, residuals, loops, shared modules and values that pass through Python."""

import random

import torch
from torch import nn

WIDTH = 4
STEPS = {
    "add": lambda a, b: a + b,
    "gate": lambda a, b: a * b.sigmoid(),
    "join": lambda a, b: torch.cat([a[..., :2], b[..., 2:]], -1),
    "centre": lambda a, b: a - b.mean(1, keepdim=True),
    "move": lambda a, b: a.transpose(0, 1).contiguous().transpose(0, 1),
    "scale": lambda a, b: a * 0.5,
    "squash": lambda a, b: a.tanh(),
    "escape": lambda a, b: a + b.sum().item(),
    "mask": lambda a, b: a.masked_fill(b > 0, 0),
    "mix": lambda a, b: (a @ b.transpose(1, 2)).softmax(-1) @ b,
    "write": lambda a, b: written(a, b),
}


def written(a, b):
    canvas = torch.zeros_like(a)
    canvas[:, :1], canvas[:, 1:] = a[:, :1], b[:, 1:]
    return canvas


class Stack(nn.Module):
    def __init__(self, layers, side_by_side):
        super().__init__()
        self.layers, self.side_by_side = nn.ModuleList(layers), side_by_side

    def forward(self, x, other):
        if self.side_by_side:
            return sum(layer(x, other) for layer in self.layers)
        for layer in self.layers:
            x = layer(x, other)
        return x


class Program(nn.Module):
    """Each step reads one or two earlier values. Some are never used."""

    def __init__(self, seed, depth, results=1):
        super().__init__()
        draw = random.Random(seed)
        self.parts, self.plan, self.results = nn.ModuleList(), [], results
        self.gain = nn.Parameter(torch.ones(WIDTH))
        for known in range(2, 2 + draw.randint(4, 9)):
            reads = known - 1 if draw.random() < 0.85 else draw.randrange(known), draw.randrange(known)
            kind = draw.choice([*STEPS, "add", "add", "gain", "again", *["part"] * 9])
            if kind == "part":
                self.parts.append(self._part(draw, depth))
            self.plan.append((kind, *reads, len(self.parts) - 1))

    def _part(self, draw, depth):
        kind, seed = (
            draw.choice(["linear", "linear", "norm", *["program", "stack"] * bool(depth)]),
            draw.random(),
        )
        if kind == "stack":
            layers = [Program(seed, depth - 1) for _ in range(draw.randint(2, 3))]
            return Stack(layers[:1] * 3 if draw.random() < 0.3 else layers, draw.random() < 0.3)
        if kind == "program":
            return Program(seed, depth - 1)
        layer = nn.Linear(WIDTH, WIDTH) if kind == "linear" else nn.LayerNorm(WIDTH)
        earlier = [part for part in self.parts if type(part) is type(layer)]
        if earlier and draw.random() < 0.3:
            layer.weight = earlier[0].weight
        return layer

    def forward(self, x, other):
        values = [other, x]
        for kind, first, second, place in self.plan:
            a, b = values[first], values[second]
            if kind in STEPS:
                values.append(STEPS[kind](a, b))
            elif kind == "gain" or place < 0:
                values.append(a * self.gain.exp())
            else:
                part = self.parts[place]
                values.append(part(a, b) if isinstance(part, Program | Stack) else part(a))
        return values[-1] if self.results == 1 else tuple(values[-self.results :])


def random_model(seed):
    """A model and its arguments."""
    torch.manual_seed(seed)
    return Program(seed, seed % 3, 1 + seed % 4 // 3), (torch.randn(2, 3, WIDTH), torch.randn(2, 3, WIDTH))
