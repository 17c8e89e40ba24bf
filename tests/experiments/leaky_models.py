"""Small models that keep positions apart, or fail to in one known way. `line_of` finds a marked line."""

from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

import shapetrace

B, T, C = 2, 8, 6
AXES = "B T C"


def line_of(mark, file=__file__):
    (number,) = [
        n for n, line in enumerate(Path(file).read_text().splitlines(), 1) if line.endswith(f"# {mark}")
    ]
    return number


def series(*shape):
    return torch.randn(shape or (B, T, C), generator=torch.Generator().manual_seed(1))


def probed(model, x=None, axes=AXES, **options):
    x = series() if x is None else x
    return shapetrace.trace(model, x, axes=axes and {"x": axes}, probe=True, **options)


def experiment(trace, axis, input="x"):
    wanted = trace.inputs[input][0].id, axis
    (found,) = [each for each in trace.run.experiments if each.question.input == wanted]
    return found


class PeriodFinder(nn.Module):
    """Folds each series by the period that is strongest in the whole batch."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(C, C, 3, padding=1)

    def forward(self, x):
        spectrum = torch.fft.rfft(x, dim=1)
        strength = abs(spectrum).mean(0).mean(-1)  # spectrum
        strength[0] = 0
        period = x.shape[1] // int(strength.topk(2).indices.numpy()[0])
        length = -(-x.shape[1] // period) * period
        folded = F.pad(x, (0, 0, 0, length - x.shape[1])).reshape(len(x), -1, period, C)
        return self.conv(folded.permute(0, 3, 1, 2)).flatten(2).transpose(1, 2)[:, : x.shape[1]]


class DelayAggregator(nn.Module):
    """Rolls each series by its best delay, which in training the batch chooses together."""

    def forward(self, x):
        spectrum = torch.fft.rfft(x, dim=1)
        scores = torch.fft.irfft(spectrum * spectrum.roll(1, -1).conj(), dim=1).mean(-1)
        if self.training:
            delay = torch.mean(scores, dim=0).topk(1).indices  # delays
            return x.roll(-int(delay), 1)
        places = (torch.arange(x.shape[1]) + scores.topk(1).indices) % x.shape[1]
        return x.gather(1, places[..., None].expand_as(x))


class PatchModel(nn.Module):
    """Each channel is a sample of its own. It normalises its input in place."""

    def __init__(self):
        super().__init__()
        self.embed, self.norm, self.head = nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Linear(10, T)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        x /= x.std(1, keepdim=True)
        patches = self.dropout(self.embed(x.transpose(1, 2).reshape(-1, 2, 4)))
        hidden = self.norm(patches.transpose(1, 2))  # batch norm
        return self.head(hidden.flatten(1)).view(len(x), C, T).transpose(1, 2)


class ChannelAttention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.key, self.head = nn.Linear(T, 4), nn.Linear(4, 4), nn.Linear(4, T)

    def forward(self, x):
        tokens = self.embed(torch.cat([x, torch.ones(len(x), T, 1)], -1).transpose(1, 2))
        scores = torch.einsum("bld,bsd->bls", tokens, self.key(tokens))  # channel scores
        return self.head(scores.softmax(-1) @ tokens).transpose(1, 2)[..., :C]


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.temporal, self.channel = nn.Linear(T, T), nn.Linear(C, C)

    def forward(self, x):
        x = x + self.temporal(x.transpose(1, 2)).transpose(1, 2)
        return x + self.channel(x)  # channel mixer


class Attention(nn.Module):
    """Each position sees `ahead` later ones."""

    def __init__(self, ahead=0, fill=-torch.inf):
        super().__init__()
        self.qkv, self.ahead, self.fill = nn.Linear(C, 3 * C), ahead, fill

    def forward(self, x):
        q, k, v = self.qkv(x).chunk(3, -1)
        hidden = torch.ones(T, T, dtype=torch.bool).triu(1 + self.ahead)
        scores = q @ k.transpose(1, 2)  # scores
        scores = (scores / C**0.5).masked_fill(hidden, self.fill)  # mask
        return x + scores.softmax(-1) @ v


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)  # layer
        return x


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(C, C)

    def forward(self, x):
        return self.lstm(x)[0]  # lstm


class Experts(nn.Module):
    """Each token goes to one expert, so other samples set the size of its matrix product."""

    def __init__(self, width=64):
        super().__init__()
        self.router, self.dropout = nn.Linear(width, 4), nn.Dropout(0.5)
        self.experts = nn.ModuleList(nn.Linear(width, width) for _ in range(4))

    def forward(self, x):
        tokens = x.flatten(0, 1)
        choice, result = self.router(tokens).argmax(-1), torch.zeros_like(tokens)
        for number, expert in enumerate(self.experts):
            if (chosen := choice == number).any():
                result[chosen] = self.dropout(expert(tokens[chosen]))
        return result.view_as(x)
