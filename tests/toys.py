"""The built-in toy models, each traced once for all the tests. No test may change such a trace."""

from functools import cache

import torch

from shapetrace.targets import prepare


@cache
def toy(target, train=False, seed=0, **settings):
    prepared = prepare(target, True, settings, train=train, seed=seed)
    if target == "dlinear":  # each element spells its position, so that tests can state results on paper
        series = prepared.args[0]
        b, t, c = torch.meshgrid(*map(torch.arange, series.shape), indexing="ij")
        series.copy_(1 + t + 10 * c + 100 * b)
    return prepared.trace()
