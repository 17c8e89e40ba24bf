"""Keeps of a large operand the block that an op's first cells are computed from, so that it can be checked.

A corner holds no whole sum. For `linear`, the blocks are `input[0, 0, :]` and `weight[:2, :]`.
"""

from collections.abc import Hashable, Sequence
from math import prod
from operator import le

import torch

from shapetrace.capture.tensors.samples import Sampler
from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import Expr, Index, Shape, bounds
from shapetrace.ops.recorded import call_key
from shapetrace.ops.rewriting import substitute
from shapetrace.records.schema import Op, Run, Tensor

MAX_BLOCK_ELEMENTS = 1 << 14
SUMMING_FAMILIES = frozenset(
    {"linear", "matmul", "conv", "pool", "reduce", "norm", "softmax", "attention", "fft", "recurrent"}
)


class Blocks:
    """Fills in `Tensor.block`. `OpWriter` calls it after each op."""

    def __init__(self, run: Run, sampler: Sampler) -> None:
        self._run, self._sampler = run, sampler
        self._blocks: dict[Hashable, dict[int, Shape]] = {}

    def keep(self, op: Op, operands: Sequence[torch.Tensor]) -> None:
        action, tensors = op.action, self._run.tensors
        if action is None or not (action.family in SUMMING_FAMILIES or op.name == "glu"):
            return
        if op.in_place or not op.outputs or all(map(_needs_no_block, map(tensors.__getitem__, op.inputs))):
            return
        # As a batch norm with fixed statistics. Its first two cells are neighbours, so corners hold them.
        if not any(action.along) and tensors[op.outputs[0]].shape[-1:] > (1,):
            return
        blocks = self._blocks.get(key := call_key(self._run, op))
        if blocks is None:
            blocks = self._blocks[key] = _first_read(BoundOp(self._run, op))
        for place, shape in blocks.items():
            record = tensors[op.inputs[place]]
            held = record.block or record.values
            if held is None or all(map(le, shape, held.shape)):
                continue
            shape = tuple(map(max, shape, held.shape)) if record.block else shape
            if prod(shape) <= MAX_BLOCK_ELEMENTS:
                record.block = self._sampler.read_block(operands[place], shape) or record.block


def _needs_no_block(record: Tensor) -> bool:
    return record.values is None or record.values.shape == record.shape


def _first_read(op: BoundOp) -> dict[int, Shape]:
    """By an operand's place, the leading block that holds what the first two cells of the result read."""
    formula, shapes = op.formula(), dict[int, Shape]()
    if formula is None:
        return shapes
    longer = [index for index in formula.position if index.size > 1]
    first: dict[Index, Expr] = {
        **dict.fromkeys(formula.position, 0),
        **{index: Index(2) for index in longer[-1:]},
    }
    for access in formula.accesses():
        if (place := access.tensor.place) is not None:
            ends = [bounds(substitute(at, first)) for at in access.position]
            sizes = zip(ends, access.tensor.shape, shapes.get(place, (1,) * len(ends)))
            shapes[place] = tuple(
                [max(min(end[1] + 1, size) if end else size, least) for end, size, least in sizes]
            )
    return shapes
