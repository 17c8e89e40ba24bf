"""Annotations that cannot be evaluated stop neither a signature nor a trace."""

import sys

import pytest
import torch

import shapetrace
from shapetrace.source.signatures import signature_of

# Before 3.14 such annotations need the future import; from then on they need nothing.
HEADER = "" if sys.version_info >= (3, 14) else "from __future__ import annotations\n"
MODEL = """\
from typing import TYPE_CHECKING
import torch
if TYPE_CHECKING:
    from somewhere import Batch

class Net(torch.nn.Module):
    def forward(self, x: {annotation}, gain: int = 2) -> Batch:
        return x * gain
"""


@pytest.mark.parametrize("annotation", ["Batch", "Batch | None", "torch.Missing", "Batch['b t']", "int[3]"])
def test_an_annotation_that_cannot_be_evaluated_is_its_text(annotation):
    namespace = {}
    exec(HEADER + MODEL.format(annotation=annotation), namespace)
    model = namespace["Net"]()
    parameters = signature_of(model.forward).parameters
    assert (parameters["x"].annotation, parameters["gain"].default) == (annotation, 2)
    assert list(shapetrace.trace(model, torch.ones(2)).inputs) == ["x"]


def test_a_callable_without_a_signature_raises_as_usual():
    with pytest.raises(ValueError, match="no signature"):
        signature_of(torch.add)
