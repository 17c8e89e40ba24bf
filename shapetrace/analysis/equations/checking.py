"""Evaluating an equation on the recorded values, and comparing the outcome with its recorded left side.

The right side is computed in double precision. A cell that is off by more than its dtype's margin is computed
again with a random rounding error at every step. It disagrees unless such errors explain the gap.
"""

import enum
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.analysis.cells.shared_formulas import SharedFormula, SharedFormulas
from shapetrace.analysis.equations.definitions import FunctionDefinition
from shapetrace.ops.evaluation import BlocksOf, Rounding, evaluate
from shapetrace.ops.expressions import CellExpr, Each, Index, Node, Read, Reduce
from shapetrace.ops.rewriting import children, free_indices, walk
from shapetrace.records.schema import Op, Run, Tensor

MAX_CELLS = 96
_MAX_TERMS = 1 << 14  # of all the cells that are evaluated together, unless there are only two
_MAX_CORNER_TERMS = 144  # no longer sum lies within a corner
_TRIALS = 8  # of random rounding, before a cell counts as wrong
_MAX_DOUBT = 0.25  # a cell that rounding may change by a greater share confirms nothing


class CheckResult(enum.IntEnum):
    """The greatest of several verdicts stands for them all."""

    UNKNOWN = 0
    OPS_AGREE = 1  # each op in it that computes gave its own result; the moves were not evaluated
    AGREES = 2
    DISAGREES = 3


class _Precision(NamedTuple):
    """Of a floating dtype."""

    epsilon: float
    margin: float  # how many roundings a result may be off by; kernels sum narrow types in a wider one
    smallest: float
    largest: float


_SINGLE, _DOUBLE = _Precision(2.0**-23, 64, 1e-37, 3.4e38), _Precision(2.0**-52, 1024, 1e-307, 1.7e308)
_PRECISIONS = {
    "float16": _Precision(2.0**-10, 3, 2.0**-23, 65504), "bfloat16": _Precision(2.0**-7, 3, 1e-37, 3.3e38),
    "float32": _SINGLE, "complex64": _SINGLE, "float64": _DOUBLE, "complex128": _DOUBLE,
}  # fmt: skip
_TENSOR_FLOAT = _Precision(2.0**-10, 3, 1e-37, 3.4e38)  # in which a GPU may multiply float32 matrices


class Checker:
    """Evaluates the definitions of one run, each in its own call and in those that did the same."""

    def __init__(self, formulas: SharedFormulas) -> None:
        self._formulas, self._run = formulas, formulas.run
        self._equalities: dict[FunctionDefinition | SharedFormula, _Equality] = {}
        self._of_ops: dict[int, CheckResult] = {}

    def verdict(
        self, definition: FunctionDefinition, tensors: Mapping[int, int], ops: Mapping[int, int]
    ) -> CheckResult:
        """In the call that has these tensors and ops in the places of the definition's.

        Where too little of the tensors is stored to compute any cell from the right side's own operands, each
        op in it that computes is evaluated from the operands that it had.
        """
        run = self._run
        if definition not in self._equalities:
            precision = _precision_of(run, definition.ops, definition.copies)
            self._equalities[definition] = _Equality(definition.left, definition.right, precision)
        equality = self._equalities[definition]
        records = {id: [run.tensors[tensors[id]]] for id in equality.tensors}
        for copy, original in definition.copies.items():
            records.get(original, []).append(run.tensors[tensors[copy]])
        verdict = equality.verdict(records)
        if verdict or all(each[0].is_whole for each in records.values()):
            return verdict
        each_op = [self._of_op(run.ops[ops[op.id]]) for op in definition.ops if self._computes(op)]
        if CheckResult.DISAGREES in each_op:
            return CheckResult.DISAGREES
        return CheckResult.OPS_AGREE if each_op and all(each_op) else CheckResult.UNKNOWN

    def _computes(self, op: Op) -> bool:
        formula = self._formulas.of(op).formula
        return formula is not None and not formula.only_moves

    def _of_op(self, op: Op) -> CheckResult:
        shared = self._formulas.of(op)
        first, formula = shared.first.op, shared.formula
        assert formula is not None
        if shared not in self._equalities:
            left = shared.first.results[0][formula.position]
            self._equalities[shared] = _Equality(left, formula.value, _precision_of(self._run, [op]))
        if op.id not in self._of_ops:
            equality, own = (
                self._equalities[shared],
                dict(zip(first.inputs + first.outputs, op.inputs + op.outputs)),
            )
            self._of_ops[op.id] = equality.verdict(
                {id: [self._run.tensors[own[id]]] for id in equality.tensors}
            )
        return self._of_ops[op.id]


class _Equality:
    """Two sides to compare, and the cells at which to do it."""

    def __init__(self, left: Read, right: CellExpr, precision: _Precision) -> None:
        self._precision = precision
        self._left, self._right, self._free = left, right, free_indices(left)
        self.tensors = {node.tensor.id for side in (left, right) for node in walk(side) if type(node) is Read}
        self._terms = _terms_in(right)

    def verdict(self, records: dict[int, list[Tensor]]) -> CheckResult:
        """`records` has for each tensor its own record, and those of its copies."""
        result = records[self._left.tensor.id][0].values
        if result is None or not result.data:
            return CheckResult.UNKNOWN
        stored = dict(zip(self._left.position, result.shape))
        sizes = tuple([min(index.size, stored.get(index, index.size)) for index in self._free])
        corners = {id: each[0].values.array() for id, each in records.items() if each[0].values}
        blocks = {
            id: [array for record in each for array in record.arrays()]
            for id, each in records.items()
            if id != self._left.tensor.id and any(record.blocks for record in each)
        }
        if not blocks or self._terms <= _MAX_CORNER_TERMS:
            count = min(max(_MAX_TERMS // self._terms, 2), MAX_CELLS)
            if verdict := self._compare(_cells(sizes, count), corners.get):
                return verdict
        if not blocks:
            return CheckResult.UNKNOWN
        return self._compare(_cells(sizes, 2), lambda id: blocks.get(id) or corners.get(id))

    def _compare(self, cells: Sequence[np.ndarray], values: BlocksOf) -> CheckResult:
        at, precision = dict(zip(self._free, cells)), self._precision
        sides = (*evaluate(self._left, at, values), *evaluate(self._right, at, values))
        recorded, is_stored, computed, is_known = np.broadcast_arrays(*map(np.atleast_1d, sides))
        known = is_stored & is_known
        with np.errstate(all="ignore"):
            size, error = abs(computed), abs(computed - recorded)
            is_exact = recorded.dtype.kind == "i"
            allowed = 0 if is_exact else precision.margin * precision.epsilon * size + precision.smallest
            agrees = (computed == recorded) | ((error <= allowed) & np.isfinite(error))
            if agrees[known].all():
                return CheckResult.AGREES if known.any() else CheckResult.UNKNOWN
            wrong = known & ~agrees & ~(np.isnan(computed) & np.isnan(recorded))
            # Terms that cancel, and comparisons on the edge, make more of a rounding error.
            for trial in range(_TRIALS):
                if not wrong.any():
                    break
                rounded = evaluate(self._right, at, values, _rounding(precision, trial)).values
                doubt = np.nan_to_num(abs(rounded - computed) * precision.margin, nan=0.0, posinf=0.0)
                explained = wrong & (error <= allowed + doubt)
                agrees |= explained & (doubt <= _MAX_DOUBT * size)
                overflows = np.isfinite(computed) & ~np.isfinite(rounded) & ~np.isfinite(recorded)
                wrong &= ~explained & ~overflows
        if wrong.any():
            return CheckResult.DISAGREES
        return CheckResult.AGREES if (agrees & known).any() else CheckResult.UNKNOWN


def _precision_of(run: Run, ops: Iterable[Op], copies: Mapping[int, int] | None = None) -> _Precision:
    """That of the narrowest dtype on the way. Integers may be divided or compared as float32."""
    found = [_PRECISIONS.get(run.tensors[id].dtype) for id in copies or ()]
    for op in ops:
        found += [_PRECISIONS.get(run.tensors[id].dtype) for id in op.inputs + op.outputs[:1]]
        if op.multiply_adds and run.device != "cpu" and _SINGLE in found:
            found.append(_TENSOR_FLOAT)
    return max(filter(None, found), default=_SINGLE)


def _rounding(precision: _Precision, seed: int) -> Rounding:
    """Errs at random as each step's rounding may, and overflows. A read errs only if it is cast."""
    generator = np.random.default_rng(seed)

    def rounded(node: Node, values: Any) -> Any:
        if type(node) is Read and _PRECISIONS.get(node.tensor.dtype, precision) >= precision:
            return values
        values = values * (1 + precision.epsilon * generator.uniform(-1, 1, values.shape))
        return np.where(abs(values) > precision.largest, values * np.inf, values)

    return rounded


def _terms_in(expr: CellExpr) -> int:
    """The most values that any of its parts takes on the way to one cell."""
    if not isinstance(expr, Node) or type(expr) is Index:
        return 1
    inner = max(map(_terms_in, children(expr)), default=1)
    return (
        inner * max(prod(index.size for index in expr.over), 1) if isinstance(expr, Reduce | Each) else inner
    )


@lru_cache(maxsize=1024)
def _cells(sizes: tuple[int, ...], count: int) -> tuple[np.ndarray, ...]:
    """An index array for each axis: all cells if there are so few, or the first two, the last and others."""
    total = prod(sizes)
    flat = np.arange(min(total, count))
    if total > count > 2:
        # Steps of the golden ratio spread evenly, and fall into step with no axis.
        flat[2:] = total - 1 - ((flat[2:] - 2) * 0.6180339887 % 1 * total).astype(int)
    return np.unravel_index(flat, sizes) if sizes else ()
