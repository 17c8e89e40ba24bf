"""Two small forecasters in the manner of the time-series libraries, without comments or docstrings."""

import math

import torch
from torch import nn


class DotProduct(nn.Module):
    def __init__(self):
        super().__init__()
        self.drop = nn.Dropout(0.1)

    def forward(self, q, k, v):
        factor = 1 / math.sqrt(q.shape[-1])
        logits = torch.einsum("bihe,bjhe->bhij", q, k)
        share = self.drop(torch.softmax(factor * logits, dim=-1))
        mixed = torch.einsum("bhij,bjhd->bihd", share, v)
        return mixed.contiguous()


class ByLags(nn.Module):
    def gather_lags(self, v, agreement):
        size, heads, width, steps = v.shape
        start = torch.arange(steps).view(1, 1, 1, -1).repeat(size, heads, width, 1)
        score = agreement.mean(1).mean(1)
        best, lags = torch.topk(score, 2, dim=-1)
        share = best.softmax(-1)
        twice = v.repeat(1, 1, 1, 2)
        total = torch.zeros_like(v)
        for rank in range(2):
            shifted = twice.gather(-1, start + lags[:, rank].view(-1, 1, 1, 1))
            total = total + shifted * share[:, rank].view(-1, 1, 1, 1)
        return total

    def forward(self, q, k, v):
        steps = q.shape[1]
        k, v = k[:, :steps], v[:, :steps]
        first = torch.fft.rfft(q.permute(0, 2, 3, 1).contiguous(), dim=-1)
        second = torch.fft.rfft(k.permute(0, 2, 3, 1).contiguous(), dim=-1)
        product = first * torch.conj(second)
        agreement = torch.fft.irfft(product, dim=-1)
        mixed = self.gather_lags(v.permute(0, 2, 3, 1).contiguous(), agreement).permute(0, 3, 1, 2)
        return mixed.contiguous()


class Heads(nn.Module):
    def __init__(self, core, d_model, n_heads):
        super().__init__()
        self.core, self.n_heads = core, n_heads
        self.a, self.b, self.c, self.d = (nn.Linear(d_model, d_model) for _ in range(4))

    def forward(self, x, memory):
        size, steps, _ = x.shape
        q = self.a(x).view(size, steps, self.n_heads, -1)
        k = self.b(memory).view(size, memory.shape[1], self.n_heads, -1)
        v = self.c(memory).view(size, memory.shape[1], self.n_heads, -1)
        out = self.core(q, k, v)
        out = out.view(size, steps, -1)
        return self.d(out)


class Layer(nn.Module):
    def __init__(self, core, d_model, n_heads):
        super().__init__()
        self.first = Heads(core, d_model, n_heads)
        self.up, self.down = nn.Linear(d_model, 2 * d_model), nn.Linear(2 * d_model, d_model)
        self.norm1, self.norm2 = nn.LayerNorm(d_model), nn.LayerNorm(d_model)

    def forward(self, x, memory=None):
        x = self.norm1(x + self.first(x, x if memory is None else memory))
        return self.norm2(x + self.down(self.up(x).relu()))


class Stack(nn.Module):
    def __init__(self, d_model, n_heads):
        super().__init__()
        self.layers = nn.ModuleList(Layer(DotProduct(), d_model, n_heads) for _ in range(2))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Table(nn.Module):
    def __init__(self, d_model):
        super().__init__()
        self.register_buffer("rows", torch.randn(1, 50, d_model))

    def forward(self, x):
        return self.rows[:, : x.size(1)]


class Pieces(nn.Module):
    def __init__(self, patch_len, stride, d_model):
        super().__init__()
        self.patch_len, self.stride = patch_len, stride
        self.extend, self.drop = nn.ReplicationPad1d((0, stride)), nn.Dropout(0.1)
        self.project, self.table = nn.Linear(patch_len, d_model, bias=False), Table(d_model)

    def forward(self, x):
        x = self.extend(x)
        x = x.unfold(-1, self.patch_len, self.stride)
        x = x.reshape(x.shape[0] * x.shape[1], x.shape[2], x.shape[3])
        x = self.project(x) + self.table(x)
        return self.drop(x)


class Patched(nn.Module):
    def __init__(self, seq_len, pred_len, patch_len, stride, d_model, n_heads):
        super().__init__()
        self.pieces, self.encoder = Pieces(patch_len, stride, d_model), Stack(d_model, n_heads)
        self.head = nn.Linear(d_model * ((seq_len - patch_len) // stride + 2), pred_len)

    def forward(self, x):
        size, _, channels = x.shape
        hidden = self.encoder(self.pieces(x.transpose(1, 2)))
        return self.head(hidden.reshape(size, channels, -1)).transpose(1, 2)


class Split(nn.Module):
    def forward(self, x):
        extended = torch.cat([x[:, :1], x, x[:, -1:]], 1)
        slow = nn.functional.avg_pool1d(extended.transpose(1, 2), 3, 1).transpose(1, 2)
        return x - slow, slow


class Refiner(nn.Module):
    def __init__(self, enc_in, d_model, n_heads):
        super().__init__()
        self.layer, self.out = Layer(ByLags(), d_model, n_heads), nn.Linear(d_model, enc_in)

    def forward(self, x, memory, slow):
        return self.out(self.layer(x, memory)) + slow


class Lagged(nn.Module):
    def __init__(self, label_len, pred_len, enc_in, d_model, n_heads):
        super().__init__()
        self.label_len, self.pred_len, self.split = label_len, pred_len, Split()
        self.embed_past, self.embed_start = nn.Linear(enc_in, d_model), nn.Linear(enc_in, d_model)
        self.encoder, self.decoder = Layer(ByLags(), d_model, n_heads), Refiner(enc_in, d_model, n_heads)

    def forward(self, x):
        level = x.mean(1).unsqueeze(1).repeat(1, self.pred_len, 1)
        blank = torch.zeros(x.shape[0], self.pred_len, x.shape[2])
        fast, slow = self.split(x)
        slow = torch.cat([slow[:, -self.label_len :], level], 1)
        fast = torch.cat([fast[:, -self.label_len :], blank], 1)
        memory = self.encoder(self.embed_past(x))
        return self.decoder(self.embed_start(fast), memory, slow)[:, -self.pred_len :]
