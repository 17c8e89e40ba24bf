"""Seeded random programs over a (3, 4, 3) tensor, and the influences that real runs of them show."""

import random

import numpy as np
import torch
import torch.nn.functional as F

SHAPE = (3, 4, 3)
FUTURE = torch.ones(4, 4, dtype=torch.bool).triu(1)
ADDED = torch.zeros(4, 4).masked_fill(FUTURE, -torch.inf)
WEIGHT = torch.linspace(-1, 1, 9).reshape(3, 3)


def written_through_view(x, z, axis):
    x = x.clone()
    x.select(axis, 1).add_(z.select(axis, 0))
    return x


def written_through_reshaped_view(x, z, axis):
    x = x.contiguous().clone()
    part = x.transpose(0, axis)[1:]
    x.view(-1)[5::7].mul_(z.reshape(-1)[:5])
    return x + part.sum(0, keepdim=True).transpose(0, axis)


def accumulated(x, z, axis):
    x = x.clone()
    for step in range(1, 4):
        x[:, step] += x[:, step - 1] * z[:, step]
    return x


def written_where_chosen(x, z, axis):
    x = x.clone()
    x[z[0, 0].argmax()].zero_()
    return x


def branched(x, z, axis):
    if z[0, 0, 0].item() > 0:
        return x.flip(axis)
    return x


def branched_in_place(x, z, axis):
    x = x.clone()
    if z[1, 1, 1] > 0:
        x[0] = 0
    return x


def cut_by_value(x, z, axis):
    count = int((z[0, :, 0] > 0).sum())
    return torch.cat([x[:, :count], z, x], 1)[:, 2:6]


def cut_by_tensor(x, z, axis):
    return torch.cat([x[:, : (z[0, :, 0] > 0).sum()], z, x], 1)[:, 2:6]


def counted_by_shape(x, z, axis):
    count = int((z[0, :, 0] > 0).sum())
    return x * len(FUTURE[:count])


def assigned_by_mask(x, z, axis):
    x = x.clone()
    x[z > 0] = z[z > 0] * 2
    return x


def recurrent(x, z, axis):
    weights = [WEIGHT, WEIGHT.T] * (1 + (axis == 2))
    state = torch.zeros(len(weights) // 2, SHAPE[axis == 0], 3)
    return torch.rnn_tanh(x, state, weights, False, 1, 0.0, False, axis == 2, axis != 0)[0][..., -3:]


STEPS = [
    written_through_view, written_through_reshaped_view, accumulated, written_where_chosen, branched,
    branched_in_place, cut_by_value, cut_by_tensor, counted_by_shape, assigned_by_mask,
    lambda x, z, axis: x + z,
    lambda x, z, axis: x * z.tanh(),
    lambda x, z, axis: x * FUTURE[1][:, None],
    lambda x, z, axis: x @ WEIGHT,
    lambda x, z, axis: x @ WEIGHT.triu(),
    lambda x, z, axis: x - z.mean(axis, keepdim=True),
    lambda x, z, axis: x.cumsum(axis),
    lambda x, z, axis: x.cummax(axis).values,
    lambda x, z, axis: x.softmax(axis),
    lambda x, z, axis: x.flip(axis),
    lambda x, z, axis: x.roll(1, axis),
    lambda x, z, axis: x.transpose(0, 2),
    lambda x, z, axis: x.reshape(3, 3, 4).transpose(1, 2),
    lambda x, z, axis: x.permute(0, 2, 1).reshape(9, 4).cumsum(1).view(3, 3, 4).permute(0, 2, 1),
    lambda x, z, axis: F.pad(x, (0, 0, 1, 0))[:, :4],
    lambda x, z, axis: F.pad(x, (1, 1), mode="replicate")[..., axis : axis + 3],
    lambda x, z, axis: torch.cat([x, z], axis).narrow(axis, 1, SHAPE[axis]),
    lambda x, z, axis: torch.stack([x, z.flip(axis)], 3)[..., axis % 2],
    lambda x, z, axis: torch.stack([part * 2 for part in x.unbind(axis)], axis),
    lambda x, z, axis: F.conv1d(F.pad(x.mT, (2, 0)), WEIGHT[:, None], groups=3).mT,
    lambda x, z, axis: F.conv1d(x.mT, WEIGHT[:, None, :2], padding=1, dilation=2, groups=3).mT,
    lambda x, z, axis: F.max_pool1d(x.mT, 3, 1, 1).mT,
    lambda x, z, axis: F.interpolate(x.mT[..., ::2], 4, mode="linear").mT,
    lambda x, z, axis: F.layer_norm(x, (3,)),
    lambda x, z, axis: F.batch_norm(x, None, None, training=True),
    lambda x, z, axis: torch.fft.irfft(torch.fft.rfft(x, dim=axis) * 1j, SHAPE[axis], axis),
    lambda x, z, axis: x.sort(axis).values,
    lambda x, z, axis: x.gather(axis, z.argsort(axis)),
    lambda x, z, axis: x.index_select(axis, torch.arange(SHAPE[axis]) // 2),
    lambda x, z, axis: x[:, z.mean((0, 2)).topk(2).indices].repeat(1, 2, 1),
    lambda x, z, axis: x[torch.arange(3)[:, None], z[..., 0].argsort(1)],
    lambda x, z, axis: x[torch.randperm(3)],
    lambda x, z, axis: torch.zeros(SHAPE).scatter_add(axis, (z > 0).long(), x),
    lambda x, z, axis: torch.where(z > 0, x, x.flip(axis)),
    lambda x, z, axis: torch.cat([z[0, 0][z[0, 0] > 0], x.flatten()])[3:30].view(3, 3, 3)[:, [0, 1, 2, 2]],
    lambda x, z, axis: x + torch.ones_like(z[0][z[0] > 0]).sum(),
    lambda x, z, axis: x * z[1, 2, 0].item(),
    lambda x, z, axis: x + torch.from_numpy(np.flip(z.numpy(), axis).copy()),
    lambda x, z, axis: F.dropout(x, 0.3),
    lambda x, z, axis: (x @ z.mT).masked_fill(FUTURE, -torch.inf).softmax(-1) @ x,
    lambda x, z, axis: (x @ z.mT).masked_fill(FUTURE.triu(2), -torch.inf).softmax(-1) @ x,
    lambda x, z, axis: (x @ z.mT).masked_fill(FUTURE, -3.0).softmax(-1) @ x,
    lambda x, z, axis: (x @ z.mT).softmax(-1).tril() @ x,
    lambda x, z, axis: F.dropout(((x @ z.mT + ADDED) / 2).softmax(-1), 0.2) @ x,
    lambda x, z, axis: (x @ z.mT + ADDED).softmax(-2) @ x,
    lambda x, z, axis: F.scaled_dot_product_attention(x, z, x, is_causal=True),
    lambda x, z, axis: F.scaled_dot_product_attention(x, z, x, [ADDED, ~FUTURE, ADDED.T][axis]),
    recurrent,
]  # fmt: skip


class Program(torch.nn.Module):
    def __init__(self, seed):
        super().__init__()
        draw = random.Random(seed)
        # Each step leads some program, so that every one is also met alone.
        steps = [STEPS[seed % len(STEPS)], *draw.choices(STEPS, k=seed // len(STEPS) % 4)]
        self.steps = [
            (step, draw.randrange(place + 1), draw.randrange(3)) for place, step in enumerate(steps)
        ]

    def forward(self, x):
        made = [x]
        for step, other, axis in self.steps:
            made.append(step(made[-1], made[other], axis))
        return made[-1]


def run(program, x):
    torch.manual_seed(0)
    return program(x.clone())


def influences(program, x):
    """Whether a change to each input cell moved each output cell, as (*output cell, *input cell)."""
    base, found = run(program, x), np.zeros(SHAPE + SHAPE, bool)
    for cell in np.ndindex(SHAPE):
        for change in (0.7, -6.0, 6.0):
            changed = x.clone()
            changed[cell] += change
            found[(..., *cell)] |= ~torch.isclose(run(program, changed), base, 1e-4, 1e-5).numpy()
    return found
