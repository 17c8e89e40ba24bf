"""Made-up series that can be read: small numbers with a trend and a period, and no two alike."""

from math import ceil, log10

import numpy as np

_NOISE = 0.08  # small beside the wave, and enough to part equal amplitudes in a spectrum


def toy_sample(seed: int, sample: int, past: int, future: int, channels: int) -> np.ndarray:
    """`[past + future, channels]`. The past is the same whatever the batch size and the future's length."""
    random = np.random.default_rng([seed % 2**64, sample])
    level, rise, height, phase = random.uniform((-1, 1, 0.6, 0), (1, 2.5, 1.2, 1), (channels, 4)).T
    channel, step = np.arange(channels), np.arange(past + future)[:, None]
    rise = np.where((channel + sample) % 3 == 2, -rise, rise)
    # Whole cycles over the past, so that a spectrum has a clear peak. Each lasts three steps or more.
    cycles = np.minimum(max(past // 24, 2) * (1 + channel % 3 / 2) // 1, max(past // 3, 1))
    time = step / max(past, 1)
    values = level + rise * (time - 0.5) + height * np.sin(2 * np.pi * (cycles * time + phase))
    values += random.normal(0, _NOISE, values.shape)
    decimals = max(ceil(log10(past * channels / 2 + 1)), 1)
    return np.concatenate([_distinct(part, decimals) for part in (values[:past], values[past:])])


def _distinct(values: np.ndarray, decimals: int) -> np.ndarray:
    """Rounded, with each tie moved up to the next free number."""
    order, rank = np.argsort(values, axis=None, kind="stable"), np.arange(values.size)
    units = np.empty(values.size)
    units[order] = np.maximum.accumulate(np.rint(values.ravel()[order] * 10**decimals) - rank) + rank
    return units.reshape(values.shape) / 10**decimals
