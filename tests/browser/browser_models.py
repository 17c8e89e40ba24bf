"""Small models with what the built-in toys lack: heads, unrelated loops, and more layers than have values."""

import torch
from torch import nn


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.key = nn.Linear(8, 8), nn.Linear(8, 8)

    def forward(self, x):
        B, L, _ = x.shape
        n_heads = 2
        queries = self.query(x).view(B, L, n_heads, -1)
        keys = self.key(x).view(B, L, n_heads, -1)
        scores = torch.einsum("blhe,bshe->bhls", queries, keys)
        weights = scores.softmax(-1)
        return torch.einsum("bhls,bshe->blhe", weights, keys)


def two_loops(x):
    for i in range(3):
        x = x * (i + 2)
        x = x - 1
    for j in range(3):
        x = x + j
    return x


class Half(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Linear(3, 3), nn.Linear(3, 3)

    def forward(self, x):
        return x + self.second(self.first(x).relu())


def halved(x):
    return x / 2


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.early, self.late = Half(), Half()

    def forward(self, x):
        x = self.early(x)
        return halved(self.late(x))


class ManyLayers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([Layer() for _ in range(20)])
        self.last = Half()

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return self.last(x[:1])
