"""Computing an expression with NumPy, in double precision, at one cell or over a grid of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np

from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    Each,
    Index,
    ListItem,
    Named,
    Node,
    Read,
    Reduce,
    Select,
    broadcast_shape,
)
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import definition
from shapetrace.ops.numerics import REDUCTIONS, function_named
from shapetrace.ops.rewriting import free_indices
from shapetrace.records.schema import Run

MAX_ELEMENTS = 1 << 23  # of any array on the way; what needs more is not known
_LARGE_GRID = 1024  # cells

ValuesOf = Callable[[int], np.ndarray | None]
"""By a tensor's id, its elements or their leading corner."""
BlocksOf = Callable[[int], np.ndarray | list[np.ndarray] | None]
"""The same, or several leading blocks of it, as `Tensor.arrays` gives them."""
Rounding = Callable[[Node, np.ndarray], np.ndarray]
"""Changes the floating values of a part of an expression, to show how much rounding there can matter."""


class Evaluated(NamedTuple):
    """Numbers, and which of them could be worked out. The others are arbitrary."""

    values: Any
    known: Any  # False where a cell was not recorded, a draw is random, or torch promises nothing


_UNKNOWN = Evaluated(np.int64(0), np.False_)
_WIDEST = {"b": np.int64, "u": np.int64, "i": np.int64, "f": np.float64, "c": np.complex128}


class _TooLarge(Exception):
    """An array would have more than `MAX_ELEMENTS`."""


def recorded_values(run: Run) -> ValuesOf:
    return lambda id: values.array() if (values := run.tensors[id].values) else None


def evaluate_result(formula: Formula, values: ValuesOf, cells: Sequence[Any] | None = None) -> Evaluated:
    """The whole result, or some cells: an int or an array of ints for each axis, as in NumPy's indexing."""
    if cells is None:
        cells = np.indices([index.size for index in formula.position], sparse=True)
    found = evaluate(formula.value, dict(zip(formula.position, cells, strict=True)), values)
    shape = np.broadcast_shapes(*map(np.shape, cells))
    return Evaluated(np.broadcast_to(found.values, shape), np.broadcast_to(found.known, shape))


def evaluate(
    expr: CellExpr, at: Mapping[Index, Any], values: BlocksOf, rounding: Rounding | None = None
) -> Evaluated:
    """Any part of a formula. `at` gives each free index an int or an array, and arrays are broadcast."""
    if type(expr) is int or type(expr) is Index:  # as most subscripts are
        return Evaluated(_widened(at[expr] if type(expr) is Index else expr), np.True_)
    try:
        with np.errstate(all="ignore"):
            rank = max([0 if type(index) is int else np.ndim(index) for index in at.values()], default=0)
            return _Grid(at, rank, values, rounding).evaluate(expr)
    except _TooLarge:
        return _UNKNOWN


def with_indices(at: Mapping[Index, Any], rank: int, over: Sequence[Index]) -> dict[Index, Any]:
    """A grid of that rank, with a new leading axis for each index of `over`."""
    grid = dict(at)
    for after, index in enumerate(reversed(over), rank):
        grid[index] = np.arange(index.size).reshape(index.size, *[1] * after)
    return grid


def _joint_shape(*arrays: Any) -> tuple[int, ...]:
    shapes = {array.shape for array in arrays if array.shape}
    shape = broadcast_shape(*shapes) if len(shapes) > 1 else shapes.pop() if shapes else ()
    if prod(shape) > MAX_ELEMENTS:
        raise _TooLarge
    return shape


def _all_known(parts: Sequence[Evaluated]) -> Any:
    doubtful = [part.known for part in parts if part.known is not np.True_]
    return reduce(np.logical_and, doubtful) if doubtful else np.True_


def _widened(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values.astype(_WIDEST[values.dtype.kind], copy=False)


class _Grid:
    """Values for the indices in scope. An array has length 1 on the axes that it does not depend on."""

    def __init__(
        self, at: Mapping[Index, Any], rank: int, values: BlocksOf, rounding: Rounding | None
    ) -> None:
        self._at, self._rank, self._values, self._rounding = at, rank, values, rounding
        self._done: dict[int, tuple[Node, Evaluated]] = {}  # a definition repeats its arguments

    def evaluate(self, expr: Any) -> Evaluated:
        if not isinstance(expr, Node):
            return Evaluated(_widened(expr), np.True_)
        if (done := self._done.get(id(expr))) is None:
            values, known = self._compute(expr)
            done = self._done[id(expr)] = expr, Evaluated(self._rounded(expr, _widened(values)), known)
        return done[1]

    def _rounded(self, node: Node, values: np.ndarray) -> np.ndarray:
        if self._rounding and values.dtype.kind in "fc" and type(node) not in (Select, Named):
            return np.asarray(self._rounding(node, values))
        return values

    def _compute(self, node: Node) -> tuple[Any, Any]:
        match node:
            case Index():
                return self._at[node], np.True_
            case Affine(terms, offset):
                parts = [self.evaluate(term).values * factor for term, factor in terms]
                _joint_shape(*parts)
                return sum(parts, offset), np.True_
            case Read(tensor, position):
                held = self._values(tensor.id)
                return (
                    self._look_in(held, position) if isinstance(held, list) else self._look_up(held, position)
                )
            case ListItem(values, at):
                return self._look_up(np.array(values), [at])
            case Select():
                return self._select(node)
            case Reduce():
                return self._reduce(node)
            case Named(_, value, returned):
                recorded = _UNKNOWN if returned is None else self.evaluate(returned)
                return (
                    recorded
                    if recorded.known.all()
                    else _either(recorded.known, recorded, self.evaluate(value))
                )
            case Apply() | Along():
                if function := function_named(node.function):
                    return (
                        self._along(node, function)
                        if isinstance(node, Along)
                        else self._apply(node, function)
                    )
                if (written_out := definition(node)) is not None:
                    return self.evaluate(written_out)
        return _UNKNOWN

    def _look_in(self, blocks: list[np.ndarray], position: Sequence[CellExpr]) -> tuple[Any, Any]:
        found = _UNKNOWN
        for block in reversed(blocks):
            more = Evaluated(*self._look_up(block, position))
            if more.known.all():
                return more
            found = _either(more.known, more, found)
        return found

    def _look_up(self, array: np.ndarray | None, position: Sequence[CellExpr]) -> tuple[Any, Any]:
        """A position under a guard may lie outside, and what is read there is never used."""
        if array is None or not array.size:
            return _UNKNOWN
        known: Any = np.True_
        inside, varying = list[Any](), list[np.ndarray]()
        for expr, size in zip(position, array.shape):
            fixed = self._at[expr] if type(expr) is Index else expr
            if type(fixed) is int and 0 <= fixed < size:  # most axes of a worked element
                inside.append(fixed)
                continue
            index, is_known = self.evaluate(expr)
            varying.append(index)
            if type(expr) is Index and expr.size <= size:  # most others, and they cannot lie outside
                inside.append(index)
                continue
            _joint_shape(*varying)
            if is_known is not np.True_:
                known = known & is_known
            inside.append(np.minimum(np.maximum(index, 0), size - 1).astype(np.intp))
            if not (is_inside := inside[-1] == index).all():
                known = known & is_inside
        _joint_shape(*varying)
        return array[tuple(inside)], known

    def _apply(self, node: Apply, function: Callable[..., Any]) -> tuple[Any, Any]:
        parts = [self.evaluate(arg) for arg in node.args]
        _joint_shape(*(part.values for part in parts))
        known = _all_known(parts)
        for part in parts if node.function == "logical_and" else ():
            known = known | (part.known & (part.values == 0))  # a guard that fails settles it
        return function(*(part.values for part in parts)), known

    def _select(self, node: Select) -> tuple[Any, Any]:
        result, conditions = self.evaluate(node.otherwise), []
        for condition, value in node.cases:
            conditions.append(self.evaluate(condition))
            if (holds := conditions[-1].values != 0).any():
                result = _either(holds, self.evaluate(value), result)
        return result.values, result.known & _all_known(conditions)

    def _spread(self, over: Sequence[Index], *exprs: CellExpr) -> list[np.ndarray]:
        """The values and the `known` of each expression, with a full leading axis for each of `over`."""
        at = with_indices(self._at, self._rank, over)
        inner = _Grid(at, self._rank + len(over), self._values, self._rounding)
        full = np.broadcast_to(0, tuple(index.size for index in over) + (1,) * self._rank)
        arrays = [array for expr in exprs for array in inner.evaluate(expr)]
        shape = _joint_shape(full, *arrays)
        return [array if array.shape == shape else np.broadcast_to(array, shape) for array in arrays]

    def _lacks_terms(self, over: Sequence[Index], body: CellExpr) -> bool:
        """Whether `over` plainly runs past what was recorded, as most sums over a large tensor do."""
        if type(body) is Apply and body.function in ("add", "subtract", "multiply"):
            return any(self._lacks_terms(over, arg) for arg in body.args)
        if type(body) is not Read:
            return False
        held = self._values(body.tensor.id)
        needed = [
            (axis, at.size) for axis, at in enumerate(body.position) if type(at) is Index and at in over
        ]
        blocks = held if isinstance(held, list) else [] if held is None else [held]
        return not any(all(block.shape[axis] >= size for axis, size in needed) for block in blocks)

    def _sum_of_products(self, node: Reduce) -> np.ndarray | None:
        """A matrix product over a large grid, without an array of all its terms."""
        match node:
            case Reduce("sum", (_,), Apply("multiply", (left, right)), True) if self._rank > 1:
                cells = prod(np.size(self._at[index]) for index in free_indices(node))
                if cells >= _LARGE_GRID and not self._rounding:
                    (a, has_a), (b, has_b) = self._spread(node.over, left), self._spread(node.over, right)
                    _joint_shape(a[0], b[0])
                    return np.einsum("k...,k...->...", a, b) if has_a.all() and has_b.all() else None
        return None

    def _reduce(self, node: Reduce) -> tuple[Any, Any]:
        count, axes = prod(index.size for index in node.over), len(node.over)
        if not count and node.function in ("max", "min", "argmax", "argmin", "logsumexp"):
            return _UNKNOWN
        if count and node.where is True and self._lacks_terms(node.over, node.body):
            return _UNKNOWN
        if (products := self._sum_of_products(node)) is not None:
            return products, np.True_
        if node.where is True and node.function in ("sum", "mean"):  # most, and they need no counting
            terms, known = self._spread(node.over, node.body)
            terms, along = self._rounded(node, terms), tuple(range(axes))
            return terms.sum(along) / count if node.function == "mean" else terms.sum(along), known.all(along)
        arrays = self._spread(node.over, node.body, node.where)
        terms, known, counts, is_sure = (array.reshape(count, *array.shape[axes:]) for array in arrays)
        counts = counts != 0
        known = (is_sure & (known | ~counts)).all(0)
        if node.function == "one":
            first = np.take_along_axis(terms, counts.argmax(0)[None], 0) if count else np.zeros(1)
            agree = ((terms == first) | ~counts).all(0) | (counts.sum(0) == 1)
            return first[0], known & agree & counts.any(0)
        function, neutral = REDUCTIONS["sum" if node.function == "mean" else node.function]
        terms = self._rounded(node, terms) if node.function in ("sum", "mean", "prod") else terms
        result = function(terms if node.where is True else np.where(counts, terms, neutral), axis=0)
        return result / counts.sum(0) if node.function == "mean" else result, known

    def _along(self, node: Along, function: Callable[..., Any]) -> tuple[Any, Any]:
        args: list[Any] = []
        known: Any = np.True_
        for arg in node.args:
            if isinstance(arg, Each):
                if not arg.count or self._lacks_terms(arg.over, arg.body):
                    return _UNKNOWN
                axes = tuple(range(len(arg.over)))
                values, is_known = self._spread(arg.over, arg.body)
                known = known & is_known.all(axes)
                arg = np.moveaxis(self._rounded(arg, values), axes, range(-len(axes), 0))
            args.append(arg)
        if not known.any():
            return _UNKNOWN
        try:
            result = function(*args)
        except np.linalg.LinAlgError:
            return _UNKNOWN
        outer = np.indices(result.shape[: result.ndim - len(node.at)], sparse=True)
        parts = [self.evaluate(index) for index in node.at]
        sizes = result.shape[len(outer) :]
        at = (
            *outer,
            *(np.clip(part.values, 0, size - 1).astype(np.intp) for part, size in zip(parts, sizes)),
        )
        _joint_shape(*at)
        known = known & _all_known(parts)
        if type(result) is not np.ndarray and np.ma.isMaskedArray(result):  # `np.ma` is slow to import
            return result.data[at], known & ~np.ma.getmaskarray(result)[at]
        return result[at], known


def _either(condition: Any, first: Evaluated, second: Evaluated) -> Evaluated:
    _joint_shape(condition, first.values, second.values)
    return Evaluated(*(np.where(condition, one, other) for one, other in zip(first, second)))
