"""Small models and edits of them, for comparing."""

import torch
import torch.nn.functional as F
from torch import nn

import shapetrace


def sample(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def traced(factory, *args, **options):
    """The trace of a seeded model, also if it raises."""
    torch.manual_seed(0)
    try:
        return shapetrace.trace(factory().eval(), args or sample(2, 4, 4), **options)
    except RuntimeError as error:
        return error.trace


def compared(before, after, *args, **options):
    return shapetrace.diff(traced(before, *args, **options), traced(after, *args, **options))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key, self.out = nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 4)
        self.act, self.drop = nn.ReLU(), nn.Dropout(0.5)

    def forward(self, x):
        q = self.query(x)
        k = self.key(x)
        weights = torch.softmax(q @ k.transpose(1, 2), dim=-1)
        mixed = self.act(weights @ x)
        return x + self.drop(self.out(mixed))


class Reordered(Block):
    def forward(self, tokens):
        # The keys come first now.
        keys = self.key(tokens).transpose(-1, -2)
        scores = self.query(tokens) @ keys
        return self.drop(self.out(torch.relu(scores.softmax(2) @ tokens))) + tokens


class WithHelper(Block):
    def attend(self, x):
        return F.softmax(self.query(x) @ self.key(x).transpose(1, 2), dim=-1) @ x

    def forward(self, x):
        return x + self.drop(self.out(self.act(self.attend(x))))


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.to_q, self.to_k = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, x):
        k = self.to_k(x).transpose(1, 2)
        return torch.softmax(self.to_q(x) @ k, dim=-1) @ x


class WithModules(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(Attention(), nn.ReLU(), nn.Linear(4, 4), nn.Dropout(0.5))

    def forward(self, x):
        return x + self.body(x)


class Scaled(Block):
    def forward(self, x):
        q = self.query(x)
        k = self.key(x)
        weights = torch.softmax(q @ k.transpose(1, 2) / 2, dim=-1)
        mixed = self.act(weights @ x)
        return x + self.drop(self.out(mixed))


class ScaledInHelper(Block):
    def attend(self, tokens):
        keys = self.key(tokens).transpose(1, 2)
        return (self.query(tokens) @ keys / 2).softmax(-1) @ tokens

    def forward(self, x):
        return x + self.drop(self.out(self.act(self.attend(x))))


class OtherDim(Block):
    def forward(self, x):
        q = self.query(x)
        k = self.key(x)
        weights = torch.softmax(q @ k.transpose(1, 2), dim=1)
        mixed = self.act(weights @ x)
        return x + self.drop(self.out(mixed))


class Rewired(Block):
    def forward(self, x):
        q = self.query(x)
        k = self.key(x)
        weights = torch.softmax(q @ k.transpose(1, 2), dim=-1)
        mixed = self.act(weights @ q)
        return x + self.drop(self.out(mixed))


class Swapped(Block):
    def forward(self, x):
        q = self.query(x)
        k = self.key(x)
        weights = torch.softmax(k @ q.transpose(1, 2), dim=-1)
        mixed = self.act(weights @ x)
        return x + self.drop(self.out(mixed))


class OtherActivation(Block):
    def __init__(self):
        super().__init__()
        self.act = nn.GELU()


class Broken(Block):
    def forward(self, x):
        q = self.query(x)
        k = self.key(x)[:, :, :3]
        weights = torch.softmax(q @ k.transpose(1, 2), dim=-1)
        mixed = self.act(weights @ x)
        return x + self.drop(self.out(mixed))


class Stack(nn.Module):
    def __init__(self, block=Block, depth=3):
        super().__init__()
        self.layers = nn.ModuleList(block() for _ in range(depth))
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.norm(x)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def of(function):
    return lambda: Function(function)
