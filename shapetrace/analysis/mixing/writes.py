"""A formula for a tensor that was changed through a view of the same memory, as `x` is by `x[:, 0] *= 2`.

The record does not say where a view lies. Unless it is a plain subscript, that is worked out by numbering
the cells of the tensor that owns the memory, and passing the numbers through the formulas of the views.
"""

from collections.abc import Mapping
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from shapetrace.ops.entries.subscripts import setitem
from shapetrace.ops.evaluation import evaluate_result
from shapetrace.ops.expressions import ListItem, Operand, equal, indices, ravel, select, unravel
from shapetrace.ops.formulas import Formula, Result
from shapetrace.ops.recorded import first_operand
from shapetrace.records.schema import Op, Run, Tensor

if TYPE_CHECKING:
    from shapetrace.analysis.mixing.origins import VertexSources

MAX_PLACED = 1 << 21  # cells in a whole run; after that, a write may have gone to any cell of its tensor

Placement = tuple[int, np.ndarray]
"""The tensor that owns a memory, and the number in it of each cell of another."""


class Writes:
    """Places views in their memory. `Origins` asks it for each tensor that a write updated."""

    def __init__(self, run: Run, origins: Mapping[int, "VertexSources"]) -> None:
        self._run, self._origins = run, origins
        self._placed: dict[int, Placement | None] = {}
        self._left = MAX_PLACED

    def _base(self, tensor: Tensor) -> int | None:
        """The record whose memory a tensor took over."""
        op = None if tensor.op is None else self._run.ops[tensor.op]
        if op and op.inputs and (tensor.is_view or op.in_place):
            return first_operand(self._run, op)
        return tensor.previous if tensor.same_as is None else tensor.same_as

    def _placement(self, id: int) -> Placement | None:
        chain = [id]
        while (
            chain[-1] not in self._placed and (base := self._base(self._run.tensors[chain[-1]])) is not None
        ):
            chain.append(base)
        found = None
        for each in reversed(chain):
            if each not in self._placed:
                self._placed[each] = self._place(self._run.tensors[each])
            found = self._placed[each]
        return found

    def _spend(self, tensor: Tensor) -> bool:
        self._left -= (size := prod(tensor.shape)) * (size <= MAX_PLACED // 8)
        return self._left > 0 and 0 < size <= MAX_PLACED // 8

    def _place(self, tensor: Tensor) -> Placement | None:
        if (base := self._base(tensor)) is None:
            is_owner = tensor.kind != "alias" and self._spend(tensor)
            return (tensor.id, np.arange(prod(tensor.shape)).reshape(tensor.shape)) if is_owner else None
        below, origin = self._placed[base], self._origins[tensor.id]
        if below is None:
            return None
        if not tensor.is_view:
            is_alone = tensor.op is None or len(self._run.ops[tensor.op].outputs) == 1
            return below if is_alone and below[1].shape == tensor.shape else None
        rule = origin.rule
        if rule is None or origin.steering or origin.read != (base,) or not rule.formula.only_moves:
            return None
        numbers = evaluate_result(rule.formula, lambda _: below[1]) if self._spend(tensor) else None
        return (below[0], numbers.values) if numbers and numbers.known.all() else None

    def formula(self, tensor: Tensor, previous: int) -> tuple[Formula, tuple[int, ...]] | None:
        """With the tensors that it reads: `previous`, and the results of the writes. None if not known."""
        writes = [self._run.ops[op] for op in sorted(tensor.writes)]
        ops = [op for op in writes if not op.outputs or op.outputs[0] > previous]  # it holds the earlier ones
        if not all(op.in_place and len(op.outputs) == 1 and op.inputs for op in ops):
            return None
        ids = previous, *(op.outputs[0] for op in ops)
        records = [self._run.tensors[id] for id in ids]
        operands = [Operand(each.id, each.shape, each.dtype, "", place) for place, each in enumerate(records)]
        found = (len(ops) == 1 and self._assigned(ops[0], *operands)) or self._numbered(tensor, operands)
        return (found, ids) if found else None

    def _assigned(self, write: Op, old: Operand, new: Operand) -> Formula | None:
        """`x[index] += z` is an assignment, at any size."""
        view = self._run.tensors[first_operand(self._run, write)]
        origin = self._origins[view.id]
        made = origin.rule.bound if origin.rule and view.is_view and not origin.steering else None
        if made is None or made.op.name != "getitem" or origin.read != (old.id,) or view.shape != new.shape:
            return None
        y = Result("setitem", (old,), 0, indices(old.shape))
        return Formula(y.position, setitem(y, old, made.arguments["index"], new))

    def _numbered(self, tensor: Tensor, operands: list[Operand]) -> Formula | None:
        old, *new = operands
        if (own := self._placement(old.id)) is None or not self._spend(tensor):
            return None
        numbers = own[1].ravel()
        writer, source = np.zeros(numbers.size, int), np.zeros(numbers.size, int)
        for place, each in enumerate(new, 1):
            if (target := self._placement(each.id)) is None or target[0] != own[0]:
                return None
            cells = np.full(prod(self._run.tensors[own[0]].shape), -1)
            cells[target[1].ravel()] = np.arange(target[1].size)
            is_written = cells[numbers] >= 0
            writer[is_written], source[is_written] = place, cells[numbers][is_written]
        position = indices(tensor.shape)
        which, where = (
            ListItem(tuple(each.tolist()), ravel(position, tensor.shape)) for each in (writer, source)
        )
        cases = [(equal(which, place), each[unravel(where, each.shape)]) for place, each in enumerate(new, 1)]
        return Formula(position, select(cases, old[position]))
