"""Proves from the recorded ops alone that a parameter has no effect on the output, at any weights.

It follows the parameter's shift (see `shifts`) forwards until ops have cancelled all of it, as a softmax does
a key's bias. Where the records do not tell all that autograd did, it proves nothing.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from shapetrace.capture.gradients.shifts import TensorShift, shift_of
from shapetrace.ops import BoundOp, entries_named
from shapetrace.ops.functions import is_floating
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Op, Run, Tensor


def cancelling_ops(
    run: Run, backward: Backward, places: Iterable[int], exits: set[int], share: float
) -> dict[int, int]:
    """For those parameters at `places` that are proven to have no effect, the last op that they reach.

    Gradients must enter the run only at the tensors `exits`, and no custom function or hook may lie on the
    way. As a check, the measured one must agree: its terms must cancel to `share`.
    """
    if any(op.opaque or op.name in ("grad", "backward") for op in run.ops) or _may_run_otherwise(run):
        return {}
    follower = _Follower(run, backward, exits, share)
    return {place: op for place in places if (op := follower.cancelling_op(place)) is not None}


def _may_run_otherwise(run: Run) -> bool:
    """Whether other weights, inputs of real numbers or random draws could lead to other ops or sizes."""
    deciding = [tensor for op in run.ops for tensor in _deciding_operands(run, op)]
    seen = set(deciding)
    for tensor in map(run.tensors.__getitem__, deciding):
        makers = [run.ops[op] for op in (tensor.op, *tensor.writes) if op is not None]
        if (tensor.op is None and is_floating(tensor.dtype)) or any(
            BoundOp(run, op).may_draw for op in makers
        ):
            return True
        deciding += (earlier := {*tensor.sources, *(each for op in makers for each in op.reads)} - seen)
        seen |= earlier
    return False


def _deciding_operands(run: Run, op: Op) -> Iterable[int]:
    """Those whose values go to Python, or decide the size of the result."""
    if op.escapes:
        return op.reads
    if not _may_be_sized_by_values(op.name) or (op.name == "getitem" and len(op.inputs) == 1):
        return ()
    bound = BoundOp(run, op)
    sizes = (each for each in bound.operands if bound.entry is None or each.name == bound.entry.sized_by)
    return [each.id for each in sizes if op.name != "getitem" or each.dtype in ("bool", "uint8")]


@cache
def _may_be_sized_by_values(name: str) -> bool:
    return any(entry.sized_by for entry in entries_named(name))


def _long_axes(tensor: Tensor) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(tensor.shape) if size > 1)


class _Follower:
    """Follows one parameter's shift at a time through the tensors that have a gradient."""

    def __init__(self, run: Run, backward: Backward, exits: set[int], share: float) -> None:
        self._run, self._share = run, share
        self._bound = cache(lambda op: BoundOp(run, run.ops[op]))
        self._norms = {each.tensor: each.norm or 0.0 for each in backward.gradients}
        self._with_gradient = {*self._norms, *backward.unknown}
        self._readers: dict[int, list[int]] = defaultdict(list)
        self._records: dict[str | None, list[Tensor]] = defaultdict(list)  # of parameters
        # A shift must reach no exit, nothing that autograd goes around, and no memory that is shared.
        self._barred = {*exits, *backward.unknown}
        for op in run.ops:
            for operand in op.reads:
                self._readers[operand].append(op.id)
            if op.in_place and op.unread:  # under `no_grad`, what is overwritten keeps its gradient
                self._barred.update(op.inputs)
            if len(op.outputs) > 1 and not exits.isdisjoint(op.outputs):  # one node for them all
                self._barred.update(op.outputs)
        for tensor in run.tensors:
            if tensor.kind == "parameter":
                self._records[tensor.label].append(tensor)
            if tensor.sources or tensor.writes:
                self._barred.update(tensor.sources, *(run.ops[op].outputs for op in tensor.writes))
            if tensor.previous is not None:
                self._barred.add(tensor.previous)

    def cancelling_op(self, place: int) -> int | None:
        records = self._records[self._run.parameters[place].names[0]]
        shifts = {each.id: TensorShift(each.id, _long_axes(each)) for each in records}
        if not self._barred.isdisjoint(shifts):
            return None
        waiting, done, last = sorted(op for tensor in shifts for op in self._readers[tensor]), -1, None
        while waiting:
            if (op := heapq.heappop(waiting)) == done:
                continue
            done, results = op, self._run.ops[op].outputs
            if self._with_gradient.isdisjoint(results):
                continue
            if (shifted := self._shifted_results(self._bound(op), shifts)) is None:
                return None
            last = None if shifted else op
            shifts |= shifted
            for reader in (each for tensor in shifted for each in self._readers[tensor]):
                heapq.heappush(waiting, reader)
        return last if last is not None and self._is_measured_as_cancelled(list(shifts)) else None

    def _is_measured_as_cancelled(self, path: list[int]) -> bool:
        """The terms are the gradient of the first tensor that the parameter, `path[0]`, is spread over."""
        cells = [math.prod(self._run.tensors[tensor].shape) for tensor in path]
        spread = next((tensor for tensor, count in zip(path, cells) if count > cells[0]), path[0])
        return self._norms.get(path[0], math.inf) < self._share * self._norms.get(spread, 0.0)

    def _shifted_results(self, op: BoundOp, shifts: dict[int, TensorShift]) -> dict[int, TensorShift] | None:
        """None if no proof can come of them."""
        shifted = {}
        for number, result in enumerate(map(self._run.tensors.__getitem__, op.op.outputs)):
            if result.id not in self._with_gradient:
                continue
            formula = op.formula(number)
            if formula is None or not formula.is_exact or op.has_numbers_in_tensors or 0 in result.shape:
                return None
            if shift := shift_of(formula, result.id, shifts):
                # New numbers in every cell are hardly ever cancelled, and would lead through the whole run.
                is_new = shift.origin == result.id and shift.peak is None
                is_anything = is_new and len(shift.axes) == len(_long_axes(result))
                if result.id in self._barred or (is_anything and not formula.only_moves):
                    return None
                shifted[result.id] = shift
        return shifted
