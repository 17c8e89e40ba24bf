"""Traces and tools that the tests of the notes share."""

from functools import cache

import awkward
import pytest
import torch

import shapetrace


@cache
def awkward_trace():
    torch.manual_seed(0)
    inputs = (torch.randn(2, 6, 4), {"k": "{{ v }} | <w>"})
    return shapetrace.trace(awkward.__Awkward__(), inputs, axes={"__x__": "B _T_ 通道"})


@cache
def broken_trace():
    with pytest.raises(ValueError, match="not a heading") as raised:
        shapetrace.trace(awkward.Broken(), torch.ones(2))
    return raised.value.trace
