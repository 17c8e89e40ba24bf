"""The cells whose values are the same for any input and any weights, and the terms that those discard.

    scores.masked_fill(future, -inf)     -inf above the diagonal, whatever the scores
    softmax                              0 there
    weights @ values                     reads no value that is multiplied by such a 0

A *table* holds a tensor's fixed cells, with NaN for the others and length 1 on each axis that makes no
difference. Only whole numbers and infinities are kept, since rounding cannot change those.
"""

from collections.abc import Collection, Hashable, Mapping
from math import inf, nan, prod
from typing import Any

import numpy as np

from shapetrace.analysis.dataflow.graph import Vertex
from shapetrace.analysis.mixing.origins import CellFormula, Origins, VertexSources
from shapetrace.analysis.mixing.tables import MAX_CELLS, KeyedArray, Tables, compact, grid_of
from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import (
    Along,
    Apply,
    CellExpr,
    Index,
    Named,
    Node,
    Operand,
    Read,
    Select,
    choose,
)
from shapetrace.ops.formulas import Access, accesses_in
from shapetrace.ops.functions import element, is_floating
from shapetrace.ops.numerics import function_named
from shapetrace.ops.rewriting import free_indices, reads_cells, rewrite, walk
from shapetrace.records.schema import Run, Tensor

_ABSORBING = {"multiply": 0, "add": -inf, "logical_and": 0, "logical_or": 1}
"""By function, the value of one operand that makes the other irrelevant."""
_MASKING = ("elementwise", "matmul")  # the families in which a mask is applied
_LARGEST_WHOLE = {"bfloat16": 1 << 8, "float16": 1 << 11, "float32": 1 << 24}
_UNKNOWN = np.array(nan)

Arrays = dict[int, np.ndarray]
"""Tables' arrays, by the ids that a rule has for its tensors."""


def is_mask_input(tensor: Tensor) -> bool:
    """Whether it holds positions, flags, or what is added to scores to hide some."""
    if not is_floating(tensor.dtype):
        return True
    values = tensor.values.array() if tensor.values and tensor.is_whole else np.zeros(0)
    return bool((values == -inf).any() and ((values == -inf) | (values == 0)).all())


def _value(expr: Any, grid: Mapping[Index, np.ndarray], arrays: Arrays) -> np.ndarray:
    """An expression over a grid of indices, with NaN where the tables do not settle it."""
    match expr:
        case Read(tensor, position):
            return _looked_up(arrays.get(tensor.id), position, grid, arrays)
        case Named(_, value):
            return _value(value, grid, arrays)
        case Select(cases, otherwise):
            result = _value(otherwise, grid, arrays)
            for condition, value in cases:
                holds, chosen = _value(condition, grid, arrays), _value(value, grid, arrays)
                if not _fits(holds, chosen, result):
                    return _UNKNOWN
                either = np.where(chosen == result, result, nan)
                result = np.where(np.isnan(holds), either, np.where(holds != 0, chosen, result))
            return result
        case Along("softmax", (scores,), at):
            return np.where(_value(element(scores, at), grid, arrays) == -inf, 0, nan)
        case Apply(name, args) if function := function_named(name):
            parts = [_value(arg, grid, arrays) for arg in args]
            return _applied(name, function, parts) if _fits(*parts) else _UNKNOWN
        case Node():
            operands = {node.tensor for node in walk(expr) if type(node) is Read}
            if not all(each.id in arrays and not np.isnan(arrays[each.id]).any() for each in operands):
                return _UNKNOWN
            whole = {each.id: np.broadcast_to(arrays[each.id], each.shape) for each in operands}
            values, known = evaluate(expr, grid, whole.get)
            return np.where(known, values, nan) if np.isrealobj(values) else _UNKNOWN
    return np.array(float(expr)) if isinstance(expr, int | float) else _UNKNOWN


def _fits(*arrays: np.ndarray) -> bool:
    return prod(np.broadcast_shapes(*(array.shape for array in arrays))) <= MAX_CELLS


def _looked_up(
    array: np.ndarray | None, position: tuple[CellExpr, ...], grid: Mapping[Index, np.ndarray], arrays: Arrays
) -> np.ndarray:
    if array is None:
        return _UNKNOWN
    places = [
        _value(at, grid, arrays) if size > 1 else np.zeros(()) for at, size in zip(position, array.shape)
    ]
    if not _fits(*places) or any(np.isnan(place).any() for place in places):
        return _UNKNOWN
    # A position outside the axis is under a guard, and what is read there is never used.
    inside = [np.clip(place, 0, size - 1).astype(np.intp) for place, size in zip(places, array.shape)]
    return np.asarray(array[tuple(inside)])


def _applied(name: str, function: Any, parts: list[np.ndarray]) -> np.ndarray:
    is_open: Any = False
    for part in parts:
        is_open = is_open | np.isnan(part)
    result = _UNKNOWN
    if not is_open.all():
        numbers = [np.where(np.isnan(part), 0, part) for part in parts]
        is_bitwise = name.startswith(("bitwise", "invert", "left_shift", "right_shift", "gcd", "lcm"))
        result = np.where(is_open, nan, function(*(n.astype(np.int64) if is_bitwise else n for n in numbers)))
    for part in parts if name in _ABSORBING else ():
        if (absorbs := part == _ABSORBING[name]).any():
            result = np.where(absorbs & is_open, _ABSORBING[name], result)
    return result


class Masks:
    """The tables of a run's tensors. Buffers, constants and the inputs in `held` are taken as recorded."""

    def __init__(self, origins: Origins, tables: Tables, held: Collection[int] = ()) -> None:
        self._run: Run = origins.run
        self._interned = tables
        self._settled: set[Vertex] = set()  # all of their cells are fixed, known or not
        self._tables: dict[int, KeyedArray | None] = {}
        self._computed: dict[Hashable, KeyedArray | None] = {}
        self._accesses: dict[Hashable, list[Access]] = {}
        self.lookups: dict[int, np.ndarray] = {}
        """The arrays of the operands that `_tabulated` makes up, whose ids are negative."""
        self.touched: set[int] = set()
        """The tensors that have, or may have, a table."""
        for vertex, origin in origins.items():
            if origin.op is None and vertex >= 0 and not origin.parents:
                is_settled = vertex in held or self._run.tensors[vertex].kind in ("buffer", "constant")
            else:
                is_settled = self._settled.issuperset(origin.parents) and self._is_repeatable(vertex, origin)
            if is_settled:
                self._settled.add(vertex)
            if vertex < 0 or not (is_settled or self._may_be_masked(origin)):
                continue
            if is_settled and self._run.tensors[vertex].is_whole:
                self.touched.add(vertex)
            elif self._settled.issuperset(origin.steering) and not origin.whole:
                self._compute(self._run.tensors[vertex], origin)

    def _is_repeatable(self, vertex: Vertex, origin: VertexSources) -> bool:
        if vertex < 0:
            return origin.op is None or self._run.ops[origin.op].escapes
        rule = origin.rule
        return rule is not None and not (rule.bound and rule.bound.may_draw) and not origin.whole

    def _may_be_masked(self, origin: VertexSources) -> bool:
        if origin.rule is None:
            return False
        entry = origin.rule.bound.entry if origin.rule.bound else None
        if entry and entry.name in ("tril", "triu"):
            return True
        if self.touched.isdisjoint(origin.read):
            return False
        is_partial = any(tensor in self.touched and tensor not in self._settled for tensor in origin.read)
        return is_partial or bool(entry and entry.family in _MASKING)

    def _kept(self, tensor: Tensor, array: np.ndarray) -> KeyedArray | None:
        if not array.size or np.iscomplexobj(array):
            return None
        array = array.astype(float)
        is_exact = (np.abs(array) <= _LARGEST_WHOLE.get(tensor.dtype, 1 << 53)) & (array == np.floor(array))
        if not (is_exact := is_exact | np.isinf(array)).any():
            return None
        array = np.where(is_exact, array + 0.0, nan).reshape(
            (1,) * (len(tensor.shape) - array.ndim) + array.shape
        )
        return self._interned.of(compact(array))

    def table(self, id: int) -> KeyedArray | None:
        if id in self.touched and id not in self._tables:
            tensor = self._run.tensors[id]
            self._tables[id] = self._kept(tensor, tensor.values.array()) if tensor.values else None
        return self._tables.get(id)

    def _given(self, rule: CellFormula, origin: VertexSources) -> dict[int, KeyedArray]:
        pairs = zip(rule.ids, origin.tensors)
        return {own: table for own, id in pairs if id in origin.read and (table := self.table(id))}

    def _compute(self, tensor: Tensor, origin: VertexSources) -> None:
        if (rule := origin.rule) is None:
            return
        given = self._given(rule, origin)
        if (key := (rule, *given.items())) not in self._computed:
            arrays = {id: table.array for id, table in given.items()}
            with np.errstate(all="ignore"):
                found = _value(rule.formula.value, grid_of(rule.formula.position), arrays)
                self._computed[key] = self._kept(tensor, found)
        if table := self._computed[key]:
            self._tables[tensor.id] = table
            self.touched.add(tensor.id)

    def accesses(self, rule: CellFormula, origin: VertexSources, settle: bool = False) -> list[Access]:
        """The rule's, with a guard on each that a fixed 0 or -inf discards. Like origins get the same list.

        With `settle`, no guard or index reads a tensor: each is looked up in `lookups`, or is given up.
        """
        given = {} if self.touched.isdisjoint(origin.read) else self._given(rule, origin)
        if (key := (rule, settle, *given.items())) not in self._accesses:
            arrays = {id: table.array for id, table in given.items()}
            accesses = rule.formula.accesses()
            with np.errstate(all="ignore"):
                if any(((array == 0) | (array == -inf)).any() for array in arrays.values()):
                    masked = rewrite(rule.formula.value, lambda node: self._discarding(node, arrays))
                    accesses = [access for access in accesses_in(masked) if access.tensor.id >= 0]
                if settle and any(access.steers or access.guards for access in accesses):
                    accesses = [self._settled_access(access, arrays) for access in accesses]
            self._accesses[key] = accesses
        return self._accesses[key]

    def _over(self, expr: CellExpr, arrays: Arrays) -> tuple[list[Index], np.ndarray]:
        over = free_indices(expr)
        return over, _value(expr, grid_of(over), self.lookups | arrays)

    def _tabulated(self, over: list[Index], array: np.ndarray) -> Read:
        array = compact(array.reshape((1,) * (len(over) - array.ndim) + array.shape))
        position = tuple([index for index, size in zip(over, array.shape) if size > 1])
        self.lookups[id := ~len(self.lookups)] = array = array.squeeze()
        return Operand(id, array.shape, array.dtype.name)[position]

    def _discarding(self, node: Node, arrays: Arrays) -> CellExpr:
        if type(node) is not Apply or node.function not in _ABSORBING or len(node.args) != 2:
            return node
        args, absorbing = [], _ABSORBING[node.function]
        for arg, other in zip(node.args, node.args[::-1]):
            if reads_cells(arg) and reads_cells(other):
                over, values = self._over(other, arrays)
                if not (counts := values != absorbing).all():
                    arg = choose(self._tabulated(over, counts), arg, absorbing)
            args.append(arg)
        return Apply(node.function, tuple(args))

    def _settled_access(self, access: Access, arrays: Arrays) -> Access:
        guards, position = list[CellExpr](), list(access.position)
        for guard in access.guards:
            if reads_cells(guard) and not (type(guard) is Read and guard.tensor.id < 0):
                over, values = self._over(guard, arrays)
                if not (may_hold := values != 0).all():
                    guards.append(self._tabulated(over, may_hold))
            else:
                guards.append(guard)
        for axis, at in enumerate(position):
            if type(at) is not Index and reads_cells(at):
                over, values = self._over(at, arrays)
                is_known = np.isfinite(values).all()
                size = access.tensor.shape[axis]
                position[axis] = self._tabulated(over, values.astype(np.intp)) if is_known else Index(size)
        return access._replace(position=tuple(position), guards=tuple(guards))
