"""Traces and tools that the tests of the notes share."""

import shutil
from functools import cache
from pathlib import Path

import awkward
import pytest
import torch
from tools import require

import shapetrace

NODE_MODULES = Path(__file__).parent / "node_modules"


def npm_package(name):
    require(shutil.which("node"), "Node is not on PATH")
    require((NODE_MODULES / name).is_dir(), f"{name} is missing: run `make node-tools`")
    return NODE_MODULES / name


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
