"""Tells from its ops whether a call is too slight for a page, and is one step of its caller instead.

Such a call wraps one computation or stock layer, is an activation that is written out, or builds a mask.
"""

from functools import cached_property
from itertools import filterfalse
from typing import Literal

from shapetrace.analysis.calls import CallTree
from shapetrace.ops.functions import is_floating
from shapetrace.ops.recorded import family_of
from shapetrace.records.schema import Call, Op, tensors_in

Inlined = Literal["wrapper", "mask", "check"]
"""wrapper: one computation. mask: it builds one. check: it looks at masks or indices, and makes no tensor."""

_UNCHANGED = ("copy", "dropout")
_VIEWS = ("permute", "reshape", "index", "split")
_CELL_BY_CELL = ("elementwise", "activation")
_KEEPING_VALUES = (*_UNCHANGED, *_VIEWS, "elementwise", "repeat", "pad", "cat", "flip", "assign", "factory")
_MAX_VIEWS = 2  # one on either side; with more, the rearranging is itself worth reading
_MAX_WRAPPED_OPS = 16
_BLOCKING = -1e4  # what softmax turns into 0, as in `(1 - mask) * -1e9`


class Inliner:
    """Judges the calls of one run, for `Outline`."""

    def __init__(self, tree: CallTree) -> None:
        self._tree, self._run = tree, tree.run

    def reason_for(self, call: Call) -> Inlined | None:
        if call.raised:
            return None
        return self._as_mask_helper(call) or ("wrapper" if self._is_wrapper(call) else None)

    def _is_wrapper(self, call: Call) -> bool:
        if call.end_op - call.first_op > _MAX_WRAPPED_OPS:
            return False
        ops = self._tree.ops_of(call)
        families = {op.id: family_of(self._run, op) for op in ops}
        views = [op for op in ops if families[op.id] in _VIEWS]
        working = [op for op in ops if families[op.id] not in _VIEWS + _UNCHANGED]
        if len(views) > _MAX_VIEWS:
            return False
        if len({self._computation_of(op, families[op.id]) for op in working}) <= 1:
            return True
        # An activation that is written out, such as GELU by its tanh formula.
        is_cell_by_cell = not views and all(families[op.id] in _CELL_BY_CELL for op in working)
        return is_cell_by_cell and len({t for op in ops for t in op.reads if self._is_given(call, t)}) == 1

    def _computation_of(self, op: Op, family: str) -> object:
        """The ops of one stock layer count once, and so do all that only make new tensors."""
        if family == "factory":
            return family
        return op.id if self._run.calls[op.call].kind == "code" else ~op.call

    def _is_given(self, call: Call, tensor: int) -> bool:
        record = self._run.tensors[tensor]
        if record.op is None and record.writes:
            return max(record.writes) < call.first_op
        return record.op is None or record.op < call.first_op

    def _is_boolean(self, tensor: int) -> bool:
        return self._run.tensors[tensor].dtype == "bool"

    def _is_float(self, tensor: int) -> bool:
        return is_floating(self._run.tensors[tensor].dtype)

    def _as_mask_helper(self, call: Call) -> Inlined | None:
        """It computes with no weight or activation, and hands on only booleans or constants."""
        run = self._run
        graded: set[int] = set()  # tensors whose cells may hold any number, such as positions
        selects = False
        for op in map(run.ops.__getitem__, range(call.first_op, call.end_op)):
            reads = [part for t in op.reads for part in (t, *run.tensors[t].sources)]
            given = [tensor for tensor in reads if self._is_given(call, tensor)]
            tests = bool(op.outputs) and all(map(self._is_boolean, op.outputs))
            if op.opaque or (not tests and any(map(self._is_float, given))):
                return None
            graded.update(filterfalse(self._is_boolean, given))
            written = [made for t in reads for w in run.tensors[t].writes for made in run.ops[w].outputs]
            keeps_values = family_of(run, op) in _KEEPING_VALUES and graded.isdisjoint(reads + written)
            is_constant = keeps_values if reads else self._fills(op)
            blocks = op.name == "mul" and any(
                type(arg) in (int, float) and arg <= _BLOCKING for arg in op.args
            )
            selects = selects or tests or blocks or op.name.rstrip("_") in ("triu", "tril")
            graded.update(() if is_constant or tests or blocks else op.outputs)
        if not selects:
            return None
        returned = set(tensors_in(call.result))
        made = (tensor for op in self._tree.ops_of(call) for tensor in op.outputs)
        leaving = [t for t in made if t in returned or self._last_reads.get(t, -1) >= call.end_op]
        if not graded.isdisjoint(leaving):
            return None
        return "mask" if leaving else "check"

    @staticmethod
    def _fills(op: Op) -> bool:
        """Whether an op that reads no tensor makes one with the same number in every cell."""
        kind = op.name.removeprefix("new_").removesuffix("_like").rstrip("_")
        is_scalar = kind in ("tensor", "scalar_tensor") and not any(type(arg) is list for arg in op.args)
        return is_scalar or kind in ("zeros", "ones", "full", "empty", "fill", "zero")

    @cached_property
    def _last_reads(self) -> dict[int, int]:
        return {tensor: op.id for op in self._run.ops for tensor in op.inputs}
