"""One expression per form of op, with the axes that a reader would write for it.

`x` is (B, L, C), `image` is (B, C, H, W), `w` is (D, C), `ids` is (B, L), and `k` and `s` are named sizes.
"""

import runpy

import torch

import shapetrace

SOURCE = """
import math
import einops
import numpy as np
import torch
import torch.nn.functional as F
from einops.layers.torch import Rearrange, Reduce
from torch import nn


class Model(nn.Module):
    def __init__(self, C, D, k, s):
        super().__init__()
        self.k, self.s = k, s
        self.w = nn.Parameter(torch.randn(D, C))
        self.layer = {layer}

    def forward(self, x, image, ids):
        w, k, s, layer = self.w, self.k, self.s, self.layer
        B, L, C = x.shape
        {before}
        return {expression}
"""
AXES = {"x": "B L C", "image": "B C H W", "ids": "B L"}
TIED = {"B": 2, "L": 6, "C": 6, "D": 6, "H": 6, "W": 6, "k": 3, "s": 2}
DISTINCT = {"B": 3, "L": 13, "C": 10, "D": 20, "H": 17, "W": 11, "k": 5, "s": 4}


def load_case(folder, code):
    """`code` is an expression, after any statements and `layer = ...`, separated by semicolons."""
    *statements, expression = code.split("; ")
    layer = statements.pop(0).removeprefix("layer = ") if code.startswith("layer = ") else None
    file = folder / "case.py"
    file.write_text(SOURCE.format(layer=layer, before="; ".join(statements), expression=expression))
    return runpy.run_path(str(file))["Model"]


def inputs_at(sizes):
    x, image, ids = (torch.rand([sizes[name] for name in axes.split()]) for axes in AXES.values())
    return x, image, ids.long()


def trace_case(factory, sizes, build=True):
    settings = {name: sizes[name] for name in ("C", "D", "k", "s")}
    model = shapetrace.build(factory, **settings) if build else factory(**settings)
    return shapetrace.trace(model.eval(), inputs_at(sizes), axes=AXES, values=False), model


def spelled(tensor):
    return " ".join(name.replace(" ", "") if name else "_" for name in tensor.axes)


CASES = {
    # Elementwise
    "x[:, :, None] - x[:, None]": "B L L C",
    "x * torch.div(L, 2)": "B L C",
    "2 / x ** 2": "B L C",
    "torch.max(x, w[0])": "B L C",
    "(x > 0) & (x < 1)": "B L C",
    "torch.special.erfinv(x).lerp(x, 0.5)": "B L C",
    "x.clone().mul_(2).masked_fill(ids[..., None] > 0, 0)": "B L C",
    "torch.add(x, 1, out=torch.empty(0))": "B L C",
    "F.glu(torch.cat([x, x], -1))": "B L C",
    "torch.view_as_real(torch.fft.fft(x))": "B L C _",
    "x.to(w).double().cumsum(1).roll(1, 2).softmax(axis=1).sort(0).indices": "B L C",
    "torch.broadcast_tensors(ids[..., None], w[0])[1]": "B L C",
    # Moving and regrouping
    "x.mT": "B C L",
    "w.T": "C D",
    "torch.permute(x, (2, 0, 1))": "C B L",
    "image.movedim((0, 1), (-1, 0))": "C H W B",
    "image.rot90(1, (2, 3))": "B C W H",
    "x.reshape(-1, C)": "B*L C",
    "x.view(B, -1).view_as(x)": "B L C",
    "x.view(*x.shape[:-1], 1, -1).squeeze(2)": "B L C",
    "x.view(x.shape[:2] + (2, C // 2))": "B L _ C/2",
    "x.reshape(x.numel())": "B*L*C",
    "x.reshape(np.prod(x.shape[:2]), -1)": "B*L C",
    "x.permute(1, 2, 0).reshape(math.prod(x.shape[1:]), len(x))": "L*C B",
    "x.unflatten(2, (k, -1))": "B L k C/k",
    "image.flatten(2)": "B C H*W",
    "F.pixel_shuffle(image.repeat(1, s * s, 1, 1), s)": "B C H*s W*s",
    "layer = nn.Unflatten(2, (2, -1)); layer(x)": "B L _ C/2",
    "x.expand(k, -1, -1, -1)": "k B L C",
    "w[:1].expand_as(x[0])": "L C",
    "x.repeat(k, 1, 2, 1)": "k B 2*L C",
    "x.repeat_interleave(k)": "B*L*C*k",
    "x.as_strided((B, k), (1, 1))": "B k",
    "(x @ x.mT).diagonal(dim1=1, dim2=2)": "B L",
    "torch.diag_embed(x)": "B L C C",
    # Indexing
    "x[:, -1]": "B C",
    "x[..., None, 1:]": "B L _ C-1",
    "x[:, 1:-1:2]": "B (L-1)//2 C",
    "x[:, k:]": "B L-k C",
    "x[:, :k]": "B min(L,k) C",
    "x[:, :L // 2]": "B L//2 C",
    "x[:, :k] + w[0].expand(k, C)": "B k C",
    "w[ids]": "B L C",
    "x[torch.arange(B)[:, None], ids]": "B L C",
    "image[:, ids, :, ids]": "B L B H",
    "image[:, 0, :, ids[0]]": "B H L",
    "x[[0, 1, 0]]": "_ L C",
    "x[x[..., 0] > -1]": "_ C",
    "rows = x[x[..., 0] > -1]; count = len(rows); rows": "count C",
    "y = torch.zeros(B, k, C); y[:, 0] = x[:, 0]; y": "B k C",
    "x.select(1, 0).narrow(1, 0, k)": "B k",
    "x.index_select(2, ids[0])": "B L L",
    "x.gather(2, ids[..., None].expand(B, L, k))": "B L k",
    "torch.take_along_dim(x, ids[..., None], 2)": "B L _",
    "x.scatter(2, ids[..., None], 1.0)": "B L C",
    "x.topk(k, dim=1).indices": "B k C",
    "F.embedding(ids, w)": "B L C",
    "F.one_hot(ids, k)": "B L k",
    "layer = nn.EmbeddingBag(k, D); layer(ids)": "B D",
    # Joining and cutting
    "torch.cat([x, x[:, :1], x], dim=1)": "B 2*L+1 C",
    "torch.cat([x] * k, axis=-1)": "B L C*k",
    "torch.stack([x for _ in range(k)], 1)": "B k L C",
    "torch.stack([x[i] for i in range(len(x))])": "B L C",
    "layer = nn.ModuleList([nn.ReLU() for _ in range(k)]); torch.cat([f(x) for f in layer], 2)": "B L C*k",
    "torch.stack([row + 1 for row in x.transpose(0, 1)], 2)": "B C L",
    "torch.cat([step[:, None] for step in x.unbind(2)], 1)": "B C L",
    "torch.cat([part.relu() for part in x.chunk(2, 1)], 1)": "B L C",
    "torch.stack([part.sum(1) for part in x.split(k, 1)])": "(L-1)//k+1 B C",
    "torch.vstack([w, x[0]])": "L+D C",
    "x.split([k, L - k], 1)[1]": "B L-k C",
    "x.repeat(1, 1, 3).split(C, dim=2)[2]": "B L C",
    "x.repeat(1, 1, 3).chunk(3, -1)[2]": "B L C",
    "x.unbind(1)[0]": "B C",
    "torch.meshgrid(ids[0], ids[:, 0], indexing='xy')[0]": "B L",
    # Reducing
    "x.mean(1)": "B C",
    "torch.sum(x, dim=(0, -1), keepdim=True)": "_ L _",
    "x.max(1).indices": "B C",
    "x.std(False)": "",
    "x.norm(2, 1)": "B C",
    "torch.linalg.norm(x, dim=0)": "L C",
    "x.kthvalue(1, 1).values": "B C",
    "F.cosine_similarity(x, x, dim=2)": "B L",
    "x.diff(dim=1)": "B L-1 C",
    "F.mse_loss(x, x, reduction='none')": "B L C",
    "F.cross_entropy(x.mT, ids, reduction='none')": "B L",
    "layer = nn.GroupNorm(2, C); layer(image)": "B C H W",
    "layer = nn.BatchNorm2d(C); F.normalize(F.instance_norm(layer(image)))": "B C H W",
    # Products
    "x @ w.T": "B L D",
    "x @ w[0]": "B L",
    "torch.baddbmm(x[..., :1], x, x.mT)": "B L L",
    "torch.einsum('blc,dc->bdl', x, w)": "B D L",
    "torch.einsum('...c,dc', x, w)": "B L D",
    "torch.tensordot(x, w, ([2], [1]))": "B L D",
    "torch.outer(w[0], ids[0].float())": "C L",
    "torch.cdist(x, w)": "B L D",
    "layer = nn.Bilinear(C, C, D); layer(x, x)": "B L D",
    "F.scaled_dot_product_attention(x, w, w[:, :1], ids[..., None].float())": "B L _",
    "layer = nn.MultiheadAttention(C, 2); layer(x, x, x, average_attn_weights=False)[1]": "L _ B B",
    "layer = nn.TransformerEncoderLayer(C, 2, D); layer(x)": "B L C",
    "layer = nn.LSTM(C, D, s, batch_first=True, bidirectional=True); layer(x)[0]": "B L 2*D",
    "layer = nn.GRU(C, D, s); layer(x)[1]": "s L D",
    "layer = nn.LSTMCell(C, D); layer(x[0])[1]": "L D",
    "torch.linalg.svd(x, full_matrices=False).U": "B L min(C,L)",
    # Windows
    "layer = nn.Conv1d(C, D, k, s); layer(x.mT)": "B D (L-k)//s+1",
    "layer = nn.Conv2d(C, D, 3, 2, 1); layer(image)": "B D (H+1)//2 (W+1)//2",
    "layer = nn.Conv2d(C, C, k, padding='same', groups=C); layer(image)": "B C H W",
    "layer = nn.Conv2d(C, C, k, padding=k // 2); layer(image) + image": "B C H W",
    "layer = nn.Conv1d(C, D, 3, padding=2, padding_mode='circular'); layer(x.mT)": "B D L+2",
    "layer = nn.Conv1d(C, D, int(k / 2)); layer(x.mT)": "B D L-k//2+1",
    "layer = nn.ConvTranspose2d(C, D, s, s, groups=2); layer(image)": "B D H*s W*s",
    "layer = nn.Conv2d(C, D, 3); layer(image).flatten(1)": "B D*(H-2)*(W-2)",
    "layer = nn.MaxPool2d(2); layer(layer(image))": "B C H//4 W//4",
    "F.max_pool2d(image, (k, 1), return_indices=True)[1]": "B C H//k W",
    "F.avg_pool1d(x, 2, ceil_mode=True)": "B L (C+1)//2",
    "layer = nn.AdaptiveAvgPool2d((k, None)); layer(image)": "B C k W",
    "layer = nn.ReplicationPad1d((0, k)); layer(x)": "B L C+k",
    "layer = nn.Upsample(scale_factor=2); layer(image)": "B C 2*H 2*W",
    "F.interpolate(image, scale_factor=0.5)": "B C H//2 W//2",
    "F.interpolate(image, (L, k))": "B C L k",
    "F.grid_sample(image, x[..., None].repeat(1, 1, 1, 2), align_corners=True)": "B C L C",
    "x.unfold(1, k, s)": "B (L-k)//s+1 C k",
    "F.unfold(image, 2, stride=2)": "B 4*C (H//2)*(W//2)",
    "F.fold(F.unfold(image, k), image.shape[2:], k)": "B C H W",
    "torch.fft.irfft(torch.fft.rfft(x, dim=1), dim=1)": "B 2*(L//2) C",
    "torch.fft.irfft2(torch.fft.rfft2(image), s=image.shape[2:])": "B C H W",
    "torch.stft(x.flatten(1), 4, s, window=torch.hann_window(4), return_complex=True)": "B _ L*C//s+1",
    # Factories
    "torch.zeros(size=(B, 3, k))": "B _ k",
    "x.new_full((L,), 2.0)": "L",
    "torch.arange(1, L, 2)": "L//2",
    "torch.arange(0.0, L, 0.5)": "2*L",
    "torch.linspace(0, 1, L)": "L",
    "torch.eye(L)": "L L",
    "torch.randint(0, 5, (B, k))": "B k",
    "torch.tensor([i for i in range(L)])": "L",
    "n = int((L - k) / s + 2); torch.ones(n)": "(L-k)//s+2",
    "top = int(2 * math.log(L)); torch.ones(B * top)": "B*top",
    # einops
    "einops.rearrange(x, 'b l (h e) -> (b h) l e', h=2)": "2*B L C/2",
    "einops.rearrange([x, x], 'n b ... -> b n (...)')": "B _ L*C",
    "einops.reduce(image, 'b c h w -> b () c', 'max')": "B _ C",
    "einops.repeat(w, 'd c -> b (d 2) c', b=B)": "B 2*D C",
    "einops.einsum(x, w, 'batch step c, out c -> step batch out')": "L B D",
    "layer = Rearrange('b l (k e) -> b k l e', k=k); layer(x)": "B k L C/k",
}
