"""Random models, as source text: chains of ops that run at many sizes."""

import random
from collections.abc import Callable

HEADER = """
import math
import einops
import torch
import torch.nn.functional as F
from torch import nn


class Model(nn.Module):
    def __init__(self, k, n, d):
        super().__init__()
        self.k, self.n, self.d = k, n, d
        self.two = 2
        self.half = int(d / 2)
        self.root = int(math.sqrt(d))
        self.table = nn.Parameter(torch.randn(d, n))

    def forward(self, x):
"""

# Each is a line or two that leaves `x` with three axes. `{a}` and `{b}` are different axes, `{c}` the third.
STEPS = [
    "x = x.transpose({a}, {b})",
    "x = x.permute({a}, {b}, {c})",
    "x = x.movedim({a}, {b})",
    "x = x + x.mean({a}, keepdim=True)",
    "x = x.sum({a}).unsqueeze({b})",
    "x = x * x.amax(({a}, {b}), True)",
    "x = torch.where(x > 0, x, x.flip({a}))",
    "x = x.flatten(0, 1).unsqueeze({a})",
    "x = x.reshape(-1, x.shape[{a}], 1)",
    "x = x.contiguous().view(x.size({a}), x.size({b}), -1)",
    "x = x.reshape(len(x), 1, -1)",
    "x = x.reshape(int(x.shape[{a}]), -1, 1)",
    "x = x.repeat(1, {size}, 1)",
    "x = x.repeat({size}, 1, {size2})",
    "x = x.tile(({size},))",
    "x = x.repeat_interleave({size}, dim={a})",
    "x = x[:, :1].expand(-1, {size}, -1)",
    "x = x[:, :{size}]",
    "x = x[..., -{size}:]",
    "x = x[::{size}]",
    "x = x[:, :, 1::2]",
    "x = x[:, x.shape[1] // 2:]",
    "x = x[:, None, 0]",
    "x = x[:, torch.arange({size}) % x.shape[1]]",
    "x = x.narrow({a}, 0, (x.shape[{a}] + 1) // 2)",
    "x = torch.cat([x, x], {a})",
    "x = torch.cat([x] * {size}, dim={a})",
    "x = torch.cat([x + i for i in range({size})], {a})",
    "x = torch.stack([x[0] for _ in range({size})], {a})",
    "parts{i} = []\nfor i in range({size}):\n    parts{i}.append(x)\nx = torch.cat(parts{i}, {a})",
    "x = torch.cat((x, x.new_zeros(x.shape[0], {size}, x.shape[2])), 1)",
    "x = torch.stack([row * 2 for row in x.transpose(0, {a})], {b})",
    "rows{i} = []\nfor row in x.unbind({a}):\n    rows{i}.append(row[None])\nx = torch.cat(rows{i}, {b})",
    "part = x\nfor _ in range({size}):\n    x = torch.cat([x, part], {a})",
    "x = x.chunk(2, {a})[0]",
    "x = x.tensor_split(2, {a})[1]",
    "x = x.topk(min({size}, x.shape[{a}]), {a}).values",
    "m = min(x.shape[{a}], {size})\nx = x.narrow({a}, 0, m)",
    "m = max(x.shape[{a}] // 2, 1)\nx = x.narrow({a}, 0, m)",
    "m = math.ceil(x.shape[{a}] / {size})\nx = x.narrow({a}, 0, m)",
    "m = int(math.log(x.shape[{a}] + 2))\nx = x.repeat(1, 1, m)",
    "x = x.gather({a}, x.argmax({a}, keepdim=True))",
    "x = x @ x.mT",
    "x = torch.einsum('abc,abd->acd', x, x)",
    "x = x.mean(-1, True) @ self.table[:1]",
    "x = F.linear(x.sum(-1, True).expand(-1, -1, self.n), self.table)",
    "x = F.scaled_dot_product_attention(x, x[:, :{size}], x[:, :{size}])",
    "x = F.pad(x, ({size}, {size2}))",
    "x = F.pad(x, (0, -x.shape[2] % {size}))",
    "x = F.pad(x, (0, -x.shape[2] % self.k)).unflatten(2, (-1, self.k)).sum(1)",
    "x = F.avg_pool1d(F.pad(x, ({size}, 0)), {size}, {size2})",
    "x = F.max_pool1d(x, 3, {size}, 1, ceil_mode=True)",
    "x = F.conv1d(x, x.new_ones({size}, x.shape[1], self.k), stride={size2}, padding=self.k // 2)",
    "x = F.conv_transpose1d(x, x.new_ones(x.shape[1], 2, {size}), stride={size2})",
    "x = F.adaptive_avg_pool1d(x, {size})",
    "x = F.interpolate(x, scale_factor=1.5)",
    "x = F.interpolate(x, size={size})",
    "x = F.pad(x, (0, {size})).unfold(2, {size}, {size2}).mean({a})",
    "x = torch.fft.rfft(x, dim={a}).abs()",
    "x = torch.fft.irfft(torch.fft.rfft(F.pad(x, (1, 1))))",
    "x = einops.rearrange(x, 'a b c -> c 1 (a b)')",
    "x = einops.repeat(x, 'a b c -> a (b r) c', r={size})",
    "x = einops.reduce(x, 'a ... c -> c ... 1', 'sum')",
]
SIZES = ["self.k", "self.n", "self.two", "self.half", "self.root", "2", "3", "x.shape[0]", "(self.k + 1)"]

Runs = Callable[[str], bool]


def random_program(seed: int, runs: Runs, length: int = 7) -> str:
    """A model's source. `runs` says whether a source runs at all the sizes that will be tried."""
    rng = random.Random(seed)
    body = ""
    for number in range(length * 2):
        a, b, c = rng.sample(range(3), 3)
        step = rng.choice(STEPS).format(
            a=a, b=b, c=c, i=number, size=rng.choice(SIZES), size2=rng.choice(SIZES)
        )
        longer = body + "".join(f"        {line}\n" for line in step.split("\n"))
        if runs(HEADER + longer + "        return x\n"):
            body, length = longer, length - 1
        if not length:
            break
    return HEADER + body + "        return x\n"
