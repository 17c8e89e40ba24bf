"""Python 3.11's parser fails if a collection, in the middle of it, runs code that parses too."""

import ast
import gc
from contextlib import contextmanager

import torch

import shapetrace


@contextmanager
def finalizers_that_parse():
    """Every collection finds an object whose finalizer parses, as printing a traceback does."""

    class Garbage:
        is_renewed = True

        def __init__(self):
            self.cycle = self

        def __del__(self):
            if Garbage.is_renewed:
                ast.parse("x")
                Garbage()

    thresholds = gc.get_threshold()
    Garbage()
    gc.collect()
    gc.set_threshold(20, 10**6, 10**6)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
        Garbage.is_renewed = False
        gc.collect()


def test_reading_a_factory_s_source_survives_finalizers():
    with finalizers_that_parse():
        layer = shapetrace.build(lambda width: torch.nn.Linear(width, 2 * width), width=3)
    assert shapetrace.trace(layer, torch.ones(3)).outputs[0].axes == ("2*width",)
