"""An op's formula, cut into the few functions that ideas are made of.

`linear`, `addmm`, `einsum` and a convolution all hold a `product`, and fused attention holds two with a
`softmax` between them. So a recogniser never asks for an op by name.

| Function | Stands for |
|---|---|
| `same` | A copy, a cast that keeps the values, dropout, a slice of everything |
| `move`, `join` | Cells of one operand, or of several, in other places |
| `gather` | Cells of its first argument, at places that the others hold |
| `product` | A sum of products of two arguments |
| `positions` | Arithmetic on indices alone, such as the condition of `tril` |
| `add`, `gelu`, `select`, `mean`, `softmax`, `fft`, ... | That function in the formula |
| `norm`, `topk`, `recurrent`, ... | A whole op of that family |
"""

from dataclasses import dataclass, field
from functools import cached_property
from math import gcd, prod
from typing import Any, NamedTuple

from shapetrace.ops import BoundOp
from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    Each,
    External,
    Index,
    Named,
    Node,
    Position,
    Read,
    Reduce,
    Select,
    indices,
)
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.rewriting import free_indices, reads_cells, substitute
from shapetrace.records.schema import Family

_KEPT_WHOLE = (
    "norm",
    "topk",
    "sort",
    "recurrent",
    "interpolate",
    "scatter",
    "assign",
    "cumulative",
    "factory",
)
_TRANSFORMS = ("fft", "ifft", "irfft")

Stretch = tuple[int, int, int]
"""An axis, and the step and the count of some positions on it."""


class FormArgument(NamedTuple):
    """One argument of a form, and the cell of it that is read."""

    source: "int | Form"  # a place among the op's inputs, or an inner form
    position: Position


@dataclass(eq=False)
class Form:
    """One function in a formula. All ops that were called alike share theirs."""

    function: str
    family: Family  # of the op
    position: tuple[Index, ...]
    args: tuple[Any, ...]  # links and constants
    over: tuple[Index, ...] = ()  # what it sums or takes a function along
    at: Position = ()  # where each of `over` stands in the result, if it keeps them as softmax does
    is_pointwise: bool = False
    _stretches: dict[tuple[int, Index, int, int], list[Stretch]] = field(default_factory=dict)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple([index.size for index in self.position])

    @cached_property
    def starts(self) -> list[Any]:
        """The cell of its first argument that the result's first cell reads."""
        first = dict.fromkeys((*self.position, *self.over), 0)
        return [substitute(at, first) for at in self.args[0].position]

    def stretches(self, arg: int, index: Index, step: int, size: int) -> list[Stretch]:
        """The cells of an argument that are read while one index takes `size` values, `step` apart."""
        key = arg, index, step, size
        if (found := self._stretches.get(key)) is None:
            running = {index, *[bound for bound, at in zip(self.over, self.at) if at is index]}
            covered = [_covered(at, running, step, size) for at in self.args[arg].position]
            found = self._stretches[key] = [
                (axis, gap, min(count, size)) for axis, (gap, count) in enumerate(covered) if count > 1
            ]
        return found


def _covered(at: CellExpr, running: set[Index], step: int, size: int) -> tuple[int, int]:
    """The step between the values of arithmetic on indices, and their count, while only some indices run."""
    match at:
        case Index():
            return (step, size) if at in running else (1, 1)
        case Affine(terms):
            each = [(abs(factor), *_covered(term, running, step, size)) for term, factor in terms]
            gaps = [factor * gap for factor, gap, count in each if count > 1]
            return min(gaps, default=1), prod(count for *_, count in each)
        case Apply("wrapped" | "clamped" | "reflected", (inner, _)):
            return _covered(inner, running, step, size)
        case Apply("remainder", (whole, int(divisor))):
            gap, count = _covered(whole, running, step, size)
            return gcd(gap, divisor), min(count, divisor // gcd(gap, divisor))
        case Apply("floor_divide", (whole, int(divisor))):
            gap, count = _covered(whole, running, step, size)
            return max(gap // divisor, 1), min(count, (count - 1) * gap // divisor + 1)
    return 1, 1


def form_of(op: BoundOp, output: int) -> Form:
    family = op.entry.family if op.entry else "other"
    formula = op.formula(output)
    if formula is None or family in _KEPT_WHOLE:
        return _whole(op, output, family, formula)
    accesses = formula.accesses()
    if len(accesses) == 1 and (family == "dropout" or (family == "copy" and formula.only_moves)):
        return Form("same", family, formula.position, (_link(accesses[0]),))
    if formula.only_moves and family not in ("elementwise", "activation", "reduce"):
        return _moving(formula, family, accesses)
    try:
        found = _Cutter(formula.position, family).cut(formula.value)
    except _Uncut:
        return _whole(op, output, family, formula)
    if isinstance(found, FormArgument):
        is_inner = isinstance(found.source, Form)
        return found.source if is_inner else _moving(formula, family, accesses)  # type: ignore[return-value]
    return _whole(op, output, family, formula)


def _link(read: Read | Access) -> FormArgument:
    if read.tensor.place is None:
        raise _Uncut
    return FormArgument(read.tensor.place, read.position)


def _one_each(accesses: list[Access]) -> list[Access]:
    """For each operand, the access that reads most of it. Those that only steer come last."""
    widest: dict[int | None, Access] = {}
    for access in accesses:
        known = widest.get(access.tensor.place)
        if access.tensor.place is not None and (known is None or len(access.binders) > len(known.binders)):
            widest[access.tensor.place] = access
    steering = {a.tensor.place for a in accesses} - {a.tensor.place for a in accesses if not a.steers}
    return sorted(widest.values(), key=lambda access: access.tensor.place in steering)


def _moving(formula: Formula, family: Family, accesses: list[Access]) -> Form:
    reads = _one_each(accesses)
    if any(access.steers for access in accesses):
        function = "gather"
    elif len(accesses) > 1:
        function, reads = "join", accesses
    else:
        stays = reads[0].tensor.shape == tuple(index.size for index in formula.position) and all(
            at is index or index.size == 1 for at, index in zip(reads[0].position, formula.position)
        )
        function = "same" if stays and not reads[0].guards else "move"
    return Form(function, family, formula.position, tuple(map(_link, reads)))


def _whole(op: BoundOp, output: int, family: Family, formula: Formula | None) -> Form:
    function = family if family in _KEPT_WHOLE else "other"
    if formula is None:
        shape = op.run.tensors[op.op.outputs[output]].shape
        places = [place for place in range(len(op.op.inputs)) if place not in op.op.unread]
        return Form(function, family, indices(shape), tuple(FormArgument(place, ()) for place in places))
    reads = _one_each(formula.accesses())
    if not reads:
        return Form("random" if op.may_draw else function, family, formula.position, ())
    over, cell = tuple(reads[0].binders), reads[0].position
    keeps_rank = len(cell) == len(formula.position)
    keeps_axes = family in ("norm", "cumulative") and keeps_rank and all(index in cell for index in over)
    at = tuple(formula.position[cell.index(index)] for index in over) if keeps_axes else ()
    return Form(function, family, formula.position, tuple(map(_link, reads)), over, at)


class _Uncut(Exception):
    """A formula holds something for which there is no form."""


class _Cutter:
    """Cuts one formula into forms, from the outside in."""

    def __init__(self, position: tuple[Index, ...], family: Family) -> None:
        self.position, self.family = position, family

    def cut(self, expr: Any) -> Any:
        match expr:
            case Read():
                return _link(expr)
            case Named(_, value) | Select(((_, value),), External()):
                return self.cut(value)
            case Node() if not reads_cells(expr):
                return self._form("positions", expr, (expr,))
            case Apply(function, args):
                return self._pointwise(function, expr, args)
            case Select(((condition, value),), otherwise):
                return self._pointwise("select", expr, (condition, value, otherwise))
            case Reduce("sum", over, Apply("multiply", (left, right))) if reads_cells(left) and reads_cells(
                right
            ):
                return self._form("product", expr, (self.cut(left), self.cut(right)), over)
            case Reduce(function, over, body):
                return self._form(function, expr, (self.cut(body),), over)
            case Along(function, (Each(over, body), *_), at):
                keeps_axes = function not in _TRANSFORMS and len(at) == len(over)
                return self._form(function, expr, (self.cut(body),), over, at if keeps_axes else ())
            case Node():
                raise _Uncut
        return expr

    def _pointwise(self, function: str, expr: CellExpr, args: tuple[Any, ...]) -> FormArgument:
        def argument(arg: Any) -> Any:
            """`glu` reads two halves of its operand, and each is a move."""
            is_moved = isinstance(arg, Read) and any(
                not (size == 1 or (isinstance(at, Index) and at.size == size))
                for at, size in zip(arg.position, arg.tensor.shape)
            )
            return self._form("move", arg, (_link(arg),)) if is_moved else self.cut(arg)

        return self._form(function, expr, tuple(map(argument, args)), is_pointwise=True)

    def _form(
        self, function: str, expr: CellExpr, args: tuple[Any, ...], over: tuple[Index, ...] = (),
        at: Position = (), is_pointwise: bool = False,
    ) -> FormArgument:  # fmt: skip
        """Its axes are the result's, or inside a sum the indices that it uses."""
        free = free_indices(expr)
        position = self.position if set(free) <= set(self.position) else tuple(free)
        return FormArgument(Form(function, self.family, position, args, over, at, is_pointwise), position)


def summed_product(total: Form, product: Form) -> Form:
    """`(a * b).sum()` as one product of `a` and `b`."""
    values = dict(zip(product.position, total.args[0].position))
    args = tuple(
        FormArgument(link.source, tuple(substitute(at, values) for at in link.position))
        for link in product.args
    )
    return Form("product", total.family, total.position, args, total.over)


def softmax_by_hand(quotient: Form, axes: tuple[int, ...]) -> Form:
    """`exp(x) / exp(x).sum()` as a softmax of `x`."""
    at = tuple(quotient.position[axis] for axis in axes)
    over = {index: Index(index.size) for index in at}
    link = FormArgument(0, tuple(over.get(index, index) for index in quotient.position))
    return Form("softmax", "softmax", quotient.position, (link,), tuple(over.values()), at)
