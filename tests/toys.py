"""The built-in toy models, each traced once for all the tests. No test may change such a trace."""

from functools import cache

from shapetrace.targets import prepare


@cache
def toy(target, train=False, seed=0, **settings):
    return prepare(target, True, settings, train=train, seed=seed).trace()
