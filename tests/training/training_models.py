"""Small models in which the gradient stops, vanishes or goes wrong, and their traces."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.targets import prepare


class Gan(nn.Module):
    def __init__(self):
        super().__init__()
        self.generator = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 4))
        self.critic = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 1))

    def forward(self, noise, real):
        fake = self.generator(noise)
        fake_score = self.critic(fake.detach())
        real_score = self.critic(real)
        return F.softplus(fake_score).mean() + F.softplus(-real_score).mean()


class Quantiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.codebook = nn.Embedding(6, 4)

    def forward(self, z):
        distances = torch.cdist(z, self.codebook.weight)
        codes = distances.argmin(-1)
        q = self.codebook(codes)
        return z + (q - z).detach()


class Vq(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.Linear(3, 4)
        self.quantiser = Quantiser()
        self.decoder = nn.Linear(4, 3)

    def forward(self, x):
        return self.decoder(self.quantiser(self.encoder(x)))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(4)
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        h = self.norm(x)
        return x + torch.tanh(self.mix(h))


class Frozen(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(4))
        self.teacher = Block()
        self.gain = nn.Linear(4, 1)
        self.spare = nn.Linear(4, 4)
        self.head = nn.Linear(4, 2)
        self.blocks[:2].requires_grad_(False)
        self.blocks[3].mix.requires_grad_(False)

    def forward(self, x):
        with torch.no_grad():
            hint = self.teacher(x)
        for block in self.blocks:
            x = block(x)
        scale = self.gain(x).mean().item()
        return self.head(x + hint) * scale


class Moe(nn.Module):
    def __init__(self):
        super().__init__()
        self.router = nn.Linear(4, 4)
        self.experts = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))

    def forward(self, x):
        weights, chosen = self.router(x).softmax(-1).topk(1, dim=-1)
        weights = weights / weights.sum(-1, keepdim=True)
        out = torch.zeros_like(x)
        for e, expert in enumerate(self.experts):
            rows = torch.where(chosen[:, 0] == e)[0]
            if len(rows):
                out[rows] += weights[rows] * expert(x[rows])
        return out


class Lora(nn.Module):
    def __init__(self):
        super().__init__()
        self.base = nn.Linear(4, 4).requires_grad_(False)
        self.down = nn.Linear(4, 2, bias=False)
        self.up = nn.Parameter(torch.zeros(4, 2))

    def forward(self, x):
        return self.base(x) + self.down(x) @ self.up.T


class Nan(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(4, 4)
        self.last = nn.Linear(4, 2)

    def forward(self, x):
        h = self.first(x)
        distance = torch.sqrt((h[:, None] - h[None]).pow(2).sum(-1))
        return self.last(distance @ h)


class LoneNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Linear(4, 1)
        self.norm = nn.LayerNorm(1)
        self.skip = nn.Linear(4, 1)

    def forward(self, x):
        return self.norm(self.body(x)) + self.skip(x)


class Stack(nn.Module):
    def __init__(self, depth=2):
        super().__init__()
        self.stem = nn.Linear(4, 4)
        self.blocks = nn.ModuleList(Block() for _ in range(depth))

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = block(x)
        return x


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 3)
        self.head = nn.Linear(3, 2)

    def forward(self, x):
        _, (state, _) = self.lstm(x)
        return self.head(state)


SHAPES = {Gan: [(2, 3), (2, 4)], Vq: [(5, 3)], Moe: [(3, 4)], Nan: [(3, 4)]}


class Taught(nn.Module):
    def __init__(self):
        super().__init__()
        self.student, self.teacher = nn.Linear(4, 4, False), nn.Linear(4, 4, False)

    def forward(self, x):
        average = self.student.weight.data * 0.01
        self.teacher.weight.data.mul_(0.99).add_(average)
        with torch.no_grad():
            target = self.teacher(x)
        return self.student(x) - target


def built(model, *arguments):
    torch.manual_seed(0)
    return model(*arguments), tuple(torch.randn(shape) for shape in SHAPES.get(model, [(2, 3, 4)]))


def squares(result):
    return result.pow(2).sum()


@cache
def trained(model, *arguments):
    axes = {} if model in SHAPES else {"x": ("B", "T", "width")}
    return shapetrace.trace(*built(model, *arguments), axes=axes, backward=squares)


@cache
def dlinear(individual):
    return prepare("dlinear", True, {"individual": individual}).trace(backward=True)
