"""The ideas of forecasters: instance norms, decomposition, patches and spectra, and their near misses."""

import einops
import pytest
import torch
import torch.nn.functional as F
from idea_support import SERIES, ideas_of, kinds_of, said, titles_of, weight
from torch import nn

X = (2, 12, 3)


def test_instance_normalisation_and_its_undoing():
    def forward(m, x):
        level, spread = x.mean(1, keepdim=True).detach(), (x.var(1, keepdim=True) + 1e-5).sqrt()
        y = m.f(((x - level) / spread * m.w).mT).mT
        return level[:, 0].unsqueeze(1).repeat(1, 4, 1) + spread * (y / m.w)

    norm, mixing, undoing = ideas_of(forward, X, axes=SERIES, f=nn.Linear(12, 4), w=weight(3))
    assert (said(norm.title), mixing.kind) == ("instance normalisation along seq_len", "time_mixing")
    assert (said(undoing.label, "zh"), len(undoing.ops)) == ("反归一化", 6)


@pytest.mark.parametrize(
    "undo",
    [
        lambda y, level, spread: y * level + spread,
        lambda y, level, spread: y / spread + level,
        lambda y, level, spread: y * spread**2 + level,
        lambda y, level, spread: y * spread + level.flip(0),
        lambda y, level, spread: y * level + level,
    ],
)
def test_what_undoes_no_normalisation(undo):
    def forward(m, x):
        level, spread = x.mean(1, keepdim=True), x.std(1, keepdim=True)
        return undo(((x - level) / spread).tanh(), level, spread)

    assert "undo the normalisation" not in titles_of(forward, X)


def test_the_last_value_as_a_level():
    def forward(m, x):
        last = x[:, -1:].detach()
        return (x - last).tanh() + last

    assert titles_of(forward, X, axes=SERIES) == [
        "subtract the last value along seq_len",
        "add the level back",
    ]
    assert kinds_of(lambda m, x: x - x[:, 3:4], X) == []


def edges(x):
    return torch.cat([x[:, :1].repeat(1, 2, 1), x, x[:, -1:].repeat(1, 2, 1)], 1)


AVERAGES = [
    lambda x: F.avg_pool1d(edges(x).permute(0, 2, 1), 5, 1).permute(0, 2, 1),
    lambda x: F.avg_pool1d(x.mT, 5, 1, 2).mT,
    lambda x: F.pad(x.mT, (4, 0), "replicate").unfold(2, 5, 1).mean(-1).mT,
    lambda x: F.conv1d(x.mT, torch.ones(3, 1, 5) / 5, padding=2, groups=3).mT,
]


@pytest.mark.parametrize("average", AVERAGES)
def test_trend_and_remainder(average):
    whole, inner = ideas_of(lambda m, x: (x - (trend := average(x)), trend), X, axes=SERIES)
    assert (said(whole.label, "zh"), said(inner.title)) == ("序列分解", "moving average of 5 along seq_len")
    assert [part.name for part in whole.parts] == ["trend", "remainder"]


@pytest.mark.parametrize(
    "forward",
    [
        lambda m, x, y: y - AVERAGES[0](x),
        lambda m, x, y: AVERAGES[0](x) - x,
        lambda m, x, y: x - AVERAGES[0](x).exp(),
        lambda m, x, y: x - AVERAGES[0](x).flip(1),
        lambda m, x, y: x - AVERAGES[0](x).mean(0),
        lambda m, x, y: x - AVERAGES[0](x) / 7,
        lambda m, x, y: x - (AVERAGES[0](x) + 5),
        lambda m, x, y: x - (AVERAGES[0](x) + AVERAGES[1](x)),
        lambda m, x, y: x - F.max_pool1d(x.mT, 5, 1, 2).mT,
        lambda m, x, y: x - F.conv1d(x.mT, torch.ones(3, 1, 5), padding=2, groups=3).mT,
    ],
)
def test_what_is_no_decomposition(forward):
    assert "decomposition" not in kinds_of(forward, X, X)


@pytest.mark.parametrize(
    "blend",
    [
        lambda both: sum(both) / 2,
        lambda both: 0.3 * both[0] + both[1] * 0.7,
        lambda both: torch.stack(both).mean(0),
        lambda both: (torch.stack(both, -1) * torch.ones(*X, 2).softmax(-1)).sum(-1),
    ],
)
def test_a_trend_may_blend_averages_with_weights_that_sum_to_one(blend):
    whole, *_ = ideas_of(lambda m, x: x - blend([average(x) for average in AVERAGES[:2]]), X)
    assert said(whole.sentence).startswith("The trend blends 2 moving averages")


def test_a_running_average_needs_weights_that_sum_to_one():
    def averaged(divisor):
        return lambda m, x: (x * (0.5 ** torch.arange(12.0))[:, None]).cumsum(1) / divisor[:, None]

    assert kinds_of(averaged((0.5 ** torch.arange(12.0)).cumsum(0)), X) == ["moving_average"]
    assert kinds_of(averaged(torch.arange(1.0, 13)), X) == []


@pytest.mark.parametrize(
    ("cut", "title"),
    [
        (
            lambda x: F.pad(x.mT, (0, 2), "replicate").unfold(-1, 4, 2).flatten(0, 1),
            "6 overlapping patches of 4",
        ),
        (lambda x: x.mT.reshape(6, 3, 4), "3 patches of 4"),
        (lambda x: einops.rearrange(x, "b (n p) c -> (b c) n p", p=4), "3 patches of 4"),
    ],
)
def test_patching(cut, title):
    def forward(m, x):
        patches = m.f(cut(x))
        return patches + m.w[: patches.shape[1]]

    titles = titles_of(forward, X, axes=SERIES, f=nn.Linear(4, 8), w=weight(10, 8))
    expected = [
        f"cut each channel into {title}",
        "fold the channels into the batch",
        "embed each patch",
        "add positions",
    ]
    assert sorted(titles) == sorted(expected)


def test_a_reshape_without_its_transpose_makes_no_patches_and_folds_no_channels():
    assert kinds_of(lambda m, x: m.f(x.reshape(6, 3, 4)), X, axes=SERIES, f=nn.Linear(4, 8)) == []


def correlation(q, k):
    return torch.fft.irfft(torch.fft.rfft(k.mT).conj() * torch.fft.rfft(q.mT))


def rolled(m, x):
    strengths = correlation(m.a(x), m.b(x)).mean(1)
    lags = strengths.mean(0).topk(2).indices
    weights = torch.stack([strengths[:, lag] for lag in lags], -1).softmax(-1)
    values = m.c(x)
    return sum(values.roll(-int(lag), 1) * weights[:, n, None, None] for n, lag in enumerate(lags))


@pytest.mark.parametrize("seed", [0, 1], ids=["with lag 0", "without"])
def test_auto_correlation(seed):
    torch.manual_seed(seed)
    [idea] = ideas_of(rolled, X, **{name: nn.Linear(3, 4) for name in "abc"})
    assert (said(idea.label, "zh"), said(idea.title)) == (
        "自相关",
        "auto-correlation: the 2 strongest of 12 lags",
    )
    assert [part.name for part in idea.parts] == ["projections", "correlation", "lags", "shifts"]


def test_a_correlation_alone_and_a_convolution():
    assert kinds_of(lambda m, x, y: correlation(x, y), X, X) == ["correlation"]
    assert kinds_of(lambda m, x, y: torch.fft.irfft(torch.fft.rfft(x) * torch.fft.rfft(y)), X, X) == []


def test_filters():
    def low_pass(m, x):
        spectrum = torch.fft.rfft(x, dim=1)
        spectrum[:, 3:] = 0
        return torch.fft.irfft(spectrum, dim=1)

    def learned(m, x):
        return torch.fft.ifft(torch.fft.fft(x, dim=1, norm="ortho") * m.w, dim=1, norm="ortho").real

    assert titles_of(low_pass, X) == ["filter in the frequency domain"]
    assert titles_of(learned, X, w=weight(12, 1)) == ["learned filter in the frequency domain"]
    assert kinds_of(lambda m, x: torch.fft.irfft(torch.fft.rfft(x, dim=1, norm="ortho"), dim=1), X) == []
    assert kinds_of(lambda m, x: torch.fft.ifft(2 * torch.fft.fft(x, dim=1), dim=2), X) == []


@pytest.mark.parametrize(("period", "folds"), [(None, True), (6, False)])
def test_folding_needs_the_period_of_a_strongest_frequency(period, folds):
    def forward(m, x):
        frequency = torch.fft.rfft(x, dim=1).abs().mean((0, 2)).topk(1).indices.item()
        return x.reshape(2, -1, period or 12 // frequency, 3).permute(0, 3, 1, 2)

    wave = torch.sin(torch.arange(12) * torch.pi / 2)[None, :, None].repeat(2, 1, 3)
    assert kinds_of(forward, wave) == ["strongest_frequencies", *["period_folding"] * folds]


def test_statistics_that_are_taken_twice_still_undo_the_normalisation():
    def forward(m, x, axis=1):
        level, spread = x.mean(axis, keepdim=True), x.var(axis, keepdim=True)
        y = ((x - x.mean(1, keepdim=True)) / x.std(1, keepdim=True)).tanh()
        return y * spread.sqrt() + level, y * spread.sqrt()

    assert titles_of(forward, X)[1:] == ["undo the normalisation", "restore the input's scale"]
    assert kinds_of(lambda m, x: forward(m, x, axis=2), X) == ["instance_norm"]


@pytest.mark.parametrize(
    ("meet", "count"),
    [
        (lambda m, trend, rest: m.f(trend) + m.g(rest).relu(), 1),
        (lambda m, trend, rest: m.f(trend) * m.g(rest), 0),
        (lambda m, trend, rest: m.f(trend) + m.g(trend * rest), 0),
        (lambda m, trend, rest: m.f(rest) + m.g(rest), 0),
        (lambda m, trend, rest: trend + AVERAGES[0](m.g(rest)), 0),  # two trends
    ],
)
def test_only_a_sum_of_trend_and_remainder_recombines_them(meet, count):
    def forward(m, x):
        trend = AVERAGES[0](x)
        return meet(m, trend, x - trend)

    assert kinds_of(forward, X, f=nn.Linear(3, 3), g=nn.Linear(3, 3)).count("recombination") == count


def test_a_layer_across_segments_and_not_within_them():
    def cut(x):
        return x.mT.reshape(2, 3, 3, 4)

    [across] = ideas_of(lambda m, x: m.f(cut(x).mT), X, axes=SERIES, f=nn.Linear(3, 2))
    assert "3 values that lie 4 steps apart" in said(across.sentence)
    assert "segment_mixing" not in kinds_of(lambda m, x: m.f(cut(x)), X, axes=SERIES, f=nn.Linear(4, 2))


def test_a_layer_across_frequencies_and_not_across_the_channels_of_a_spectrum():
    def forward(m, x):
        return torch.fft.rfft(x, dim=1).abs().mT @ m.across, torch.fft.rfft(x, dim=1).abs() @ m.beside

    assert kinds_of(forward, X, across=weight(7, 4), beside=weight(3, 4)) == ["frequency_mixing"]


@pytest.mark.parametrize(("length", "end"), [(12, "transformed back."), (18, "back into 18 values.")])
def test_a_filter_says_if_it_changes_the_length(length, end):
    def forward(m, x):
        return torch.fft.irfft(torch.fft.rfft(x, dim=1) * m.w, length, dim=1)

    [idea] = ideas_of(forward, X, w=weight(7, 1))
    assert said(idea.sentence).endswith(end)


def test_a_network_on_each_patch_is_no_patch_embedding():
    scorer = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 1))

    def scores(self, x):
        return self.scorer(x.transpose(1, 2).unfold(-1, 4, 2))

    assert kinds_of(scores, (2, 12, 3), axes=SERIES, scorer=scorer) == ["patching", "feed_forward"]


def test_padding_a_spectrum_resamples_and_does_not_filter():
    def stretched(self, x):
        return torch.fft.irfft(F.pad(torch.fft.rfft(x), (0, 6)))

    assert titles_of(stretched, (2, 3, 12)) == ["resample from 12 to 24 values, by FFT"]
