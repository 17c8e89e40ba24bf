"""Ops that take cells from positions that another tensor holds, or that find such positions."""

from math import prod

from shapetrace.ops.entries.norms import shrinkage
from shapetrace.ops.entries.subscripts import true_cell
from shapetrace.ops.expressions import (
    Along,
    CellExpr,
    Each,
    Index,
    Operand,
    Reduce,
    all_of,
    apply,
    broadcast_shape,
    choose,
    equal,
    indices,
    select,
    total,
    unravel,
)
from shapetrace.ops.formulas import Result
from shapetrace.ops.functions import floor, minimum, norm, wrapped
from shapetrace.ops.parameters import Axis, Cell, Data, Ignored, Integers, NotCovered, Size
from shapetrace.ops.registry import Trait, op


@op("gather")
def gather(y: Result, input: Operand, dim: Axis, index: Operand, *, sparse_grad: Ignored = False) -> CellExpr:
    return input[y.moved(dim, index[y.position])]


@op("gather", wording="gather")
def take_along_dim(y: Result, input: Operand, indices: Operand, dim: Axis | None = None) -> CellExpr:
    if dim is None:
        return input[unravel(indices[unravel(y.position[0], indices.shape)], input.shape)]
    return input.broadcast(y.moved(dim, wrapped(indices.broadcast(y.position), input.shape[dim])))


@op("gather", wording="gather")
def index_select(y: Result, input: Operand, dim: Axis, index: Operand) -> CellExpr:
    if not input.rank:
        raise NotCovered
    return input[y.moved(dim, index.broadcast(y.at([dim])))]


@op("gather", wording="gather")
def take(y: Result, input: Operand, index: Cell) -> CellExpr:
    return input[unravel(wrapped(index, prod(input.shape)), input.shape)]


def _row(
    weight: Operand, row: CellExpr, column: CellExpr, max_norm: float | None, norm_type: float
) -> CellExpr:
    if max_norm is None:
        return weight[row, column]
    return weight[row, column] * shrinkage(norm(weight.along([1], (row, 0)), norm_type), max_norm)


def _renormalised(arguments: dict[str, object]) -> tuple[str, ...]:
    return () if arguments["max_norm"] is None else ("weight",)


@op("embedding", writes_aside=_renormalised)
def embedding(
    y: Result, input: Integers, weight: Operand, padding_idx: Ignored = None, max_norm: float | None = None,
    norm_type: float = 2.0, scale_grad_by_freq: Ignored = False, sparse: Ignored = False,
) -> CellExpr:  # fmt: skip
    return _row(weight, input[y.position[:-1]], y.position[-1], max_norm, norm_type)


@op("embedding", "embedding", wording="embedding", aliases={"indices": "input"})
def torch_embedding(
    y: Result, weight: Operand, input: Integers, padding_idx: Ignored = -1,
    scale_grad_by_freq: Ignored = False, sparse: Ignored = False,
) -> CellExpr:  # fmt: skip
    return embedding(y, input, weight)


@op("embedding", writes_aside=_renormalised)
def embedding_bag(
    y: Result, input: Integers, weight: Operand, offsets: Operand | None = None,
    max_norm: float | None = None, norm_type: float = 2, scale_grad_by_freq: Ignored = False,
    mode: str = "mean", sparse: Ignored = False, per_sample_weights: Operand | None = None,
    include_last_offset: bool = False, padding_idx: int | None = None,
) -> CellExpr:  # fmt: skip
    bag, column = y.position
    member = Index(input.shape[-1])
    place = (bag, member)[-input.rank :]
    conditions = (
        [] if padding_idx is None else [apply("not_equal", input[place], padding_idx % weight.shape[0])]
    )
    if offsets and input.rank == 1:
        end = choose(bag + 1 < offsets.shape[0], offsets[bag + 1], input.shape[0])
        conditions += [offsets[bag] <= member, member < end]
    value = _row(weight, input[place], column, max_norm, norm_type)
    pooled = Reduce(
        mode, (member,), value * (per_sample_weights[place] if per_sample_weights else 1), all_of(conditions)
    )
    return choose(Reduce("any", (member,), all_of(conditions)), pooled, 0) if conditions else pooled


@op("embedding")
def one_hot(y: Result, input: Operand, num_classes: Size = -1) -> CellExpr:
    return equal(input[y.position[:-1]], y.position[-1])


@op("gather", sized_by="mask")
def masked_select(y: Result, input: Operand, mask: Operand) -> CellExpr:
    over = indices(broadcast_shape(input.shape, mask.shape))
    return input.broadcast(true_cell(Each(over, mask.broadcast(over)), y.position[0]))


@op("other", "nonzero argwhere", sized_by="input")
def nonzero(y: Result, input: Operand, *, as_tuple: bool = False) -> CellExpr:
    cell = true_cell(input.whole(), y.position[0]) or (0,)
    if as_tuple:
        return cell[y.number]
    return select([(equal(y.position[1], axis), index) for axis, index in enumerate(cell[:-1])], cell[-1])


@op("other", "where", sized_by="condition", wording="nonzero")
def where_true(y: Result, condition: Operand) -> CellExpr:
    return nonzero(y, condition, as_tuple=True)


@op("gather", "unique unique_consecutive", Trait.UPPER_BOUND, sized_by="input")
def unique(
    y: Result, input: Operand, *, sorted: bool = True, return_inverse: bool = False,
    return_counts: bool = False, dim: Axis | None = None,
) -> CellExpr:  # fmt: skip
    results = ["values", *["inverse"] * return_inverse, "counts"]
    return Along(f"{y.name}_{results[y.number]}", (input.whole(), dim), y.position)


@op("gather", sized_by="input")
def bincount(y: Result, input: Operand, weights: Operand | None = None, minlength: Size = 0) -> CellExpr:
    item = Index(input.shape[0])
    return total([item], weights[item] if weights else 1, equal(input[item], y.position[0]))


@op("gather")
def histc(y: Result, input: Operand, bins: Size = 100, min: float = 0, max: float = 0) -> CellExpr:
    values, count = input.whole(), y.shape[0]
    low, high = (input.whole().reduce("min"), input.whole().reduce("max")) if min == max else (min, max)
    bin = choose(equal(low, high), count // 2, floor((values.body - low) * count / (high - low)))
    is_counted = all_of(
        [values.body >= low, values.body <= high, equal(minimum(bin, count - 1), y.position[0])]
    )
    return total(values.over, is_counted)


def _place_among(boundaries: Each, value: CellExpr, right: bool) -> CellExpr:
    return boundaries.map(lambda boundary: boundary <= value if right else boundary < value).reduce("sum")


@op("other", aliases={"self": "input"})
def searchsorted(
    y: Result, sorted_sequence: Operand, input: Cell, *, out_int32: Ignored = False, right: bool = False,
    side: str | None = None, sorter: Ignored = None,
) -> CellExpr:  # fmt: skip
    last = sorted_sequence.rank - 1
    return _place_among(
        sorted_sequence.along([last], (*y.position[:last], 0)), input, right or side == "right"
    )


@op("elementwise")
def bucketize(
    input: Cell, boundaries: Operand, *, out_int32: Ignored = False, right: bool = False
) -> CellExpr:
    return _place_among(boundaries.whole(), input, right)


@op("elementwise", aliases={"element": "elements", "test_element": "test_elements"})
def isin(
    elements: Cell, test_elements: Data, *, assume_unique: Ignored = False, invert: bool = False
) -> CellExpr:
    tests = test_elements.whole() if isinstance(test_elements, Operand) else Each((), test_elements)
    found = tests.map(lambda test: equal(elements, test)).reduce("any")
    return apply("logical_not", found) if invert else found


@op("other", draws=lambda _: True)
def multinomial(y: Result, input: Operand, num_samples: Size, replacement: bool = False) -> CellExpr:
    return Along("multinomial", (input.along([input.rank - 1], y.position), replacement), y.position[-1:])
