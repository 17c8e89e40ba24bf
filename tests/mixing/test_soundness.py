"""What structure allows, against the influences that real runs of random programs show."""

import numpy as np
import pytest
import torch
from random_programs import SHAPE, STEPS, Program, influences

import shapetrace
from shapetrace.analysis.mixing.verdicts import by_structure


@pytest.mark.parametrize("seed", range(4 * len(STEPS)))
def test_no_real_influence_lies_outside_what_structure_allows(seed):
    program, x = Program(seed), torch.randn(SHAPE, generator=torch.Generator().manual_seed(seed))
    torch.manual_seed(0)
    trace, real = shapetrace.trace(program, x), influences(program, x)
    for cell in list(np.ndindex(SHAPE))[seed % 3 :: 3]:
        assert not (real[cell] & ~trace.reads(cell)["x"][0]).any(), cell
    for shared in by_structure(trace._structure):
        [(_, axis)] = shared.outputs
        matrix = real.any(tuple(other for other in range(6) if other not in (axis, 3 + shared.axis)))
        assert not (shared.proven and np.triu(matrix, 1).any())
        assert not (shared.verdict == "separate" and np.tril(matrix, -1).any())
