"""`x[index]`, `x[index] = value` and their relatives."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from shapetrace.ops.expressions import (
    CellExpr,
    Each,
    External,
    Index,
    ListItem,
    Operand,
    Position,
    Reduce,
    Shape,
    all_of,
    broadcast_shape,
    choose,
    equal,
    indices,
    inserted,
    ravel,
    total,
    unravel,
    within,
)
from shapetrace.ops.formulas import Formula, Result
from shapetrace.ops.functions import numeric, wrapped
from shapetrace.ops.parameters import Axis, Context, Data, DescribedArgument, Kind, NotCovered, Size, is_mask
from shapetrace.ops.registry import Write, op

WHOLE = slice(None)


def _is_list_of_rows(index: tuple[Any, ...], context: Context) -> bool:
    """`x[[0, 1]]` and `x[0, 1]` are recorded alike, but the axis rule saw which it was."""
    if not all(isinstance(item, int) for item in index):
        return False
    if context.op.name == "getitem":
        return len(context.result) == context.arguments["input"].rank and (bool(index) or 0 in context.result)
    if len(index) > 1 and context.op.action is None:
        raise NotCovered
    return len(index) > 1 and context.op.action is not None and context.op.action.along[0] == (0,)


def _flat(items: Any) -> list[Any]:
    return [leaf for item in items for leaf in _flat(item)] if isinstance(items, tuple | range) else [items]


def _shape_of(array: Any) -> Shape:
    if isinstance(array, Operand):
        return array.shape
    if isinstance(array, DescribedArgument):  # "ndarray(3, 2)" or "list[100]"
        return tuple(map(int, re.findall(r"\d+", array.text)))
    return (len(array), *(_shape_of(array[0]) if array else ())) if isinstance(array, tuple | range) else ()


def _is_mask(item: Any) -> bool:
    return (
        is_mask(item.dtype) if isinstance(item, Operand) else all(type(n) is bool for n in _flat(item) or [0])
    )


def _is_array(item: Any) -> bool:
    return type(item) is not slice and type(item) is not int and bool(_shape_of(item))


def _axes_taken(item: Any) -> int:
    if type(item) is slice or type(item) is int:
        return 1
    return 0 if item is None or item is ... else len(_shape_of(item)) if _is_mask(item) else 1


def _tightest(taken: range) -> slice:
    return slice(taken[0], taken[-1] + 1, taken.step if len(taken) > 1 else 1) if taken else slice(0, 0, 1)


def _normal_subscript(index: Any, context: Context) -> tuple[Any, ...]:
    is_one_item = not isinstance(index, tuple) or _is_list_of_rows(index, context)
    items = [index] if is_one_item else list(index)
    shape = context.arguments["input"].shape
    gap = items.index(...) if ... in items else len(items)
    items[gap : gap + 1] = [WHOLE] * (len(shape) - sum(map(_axes_taken, items)))
    if ... in items or sum(map(_axes_taken, items)) != len(shape):
        raise NotCovered
    axis = 0
    for place, item in enumerate(items):
        if isinstance(item, slice):
            if item != WHOLE:
                taken = range(shape[axis])[slice(*context.plain((item.start, item.stop, item.step)))]
                items[place] = WHOLE if len(taken) == shape[axis] else _tightest(taken)
        elif type(item) is int:
            items[place] = item % shape[axis]
        elif (_is_mask(item) or isinstance(item, DescribedArgument)) and not _is_array(item):
            raise NotCovered
        elif isinstance(item, tuple | range):
            items[place] = context.plain(tuple(item))
        axis += _axes_taken(item)
    return tuple(items)


Subscript = Annotated[tuple[Any, ...], Kind(_normal_subscript, holds_tensors=True)]
"""Items that are None, an int, a slice, a tensor or a tuple, with all axes written out and counted from 0."""


@numeric
def nonzero(mask: Any, rank: int) -> Any:
    """The flat positions of the true cells, in order."""
    flat = mask.reshape(*mask.shape[: mask.ndim - rank], -1)
    return (flat == 0).argsort(-1, kind="stable")


def true_cell(mask: Each, number: CellExpr) -> Position:
    """Where the true cell of that number is."""
    return unravel(nonzero(mask, len(mask.over), at=(number,)), mask.shape)


def _element(array: Any, position: Position) -> CellExpr:
    shape = _shape_of(array)
    if isinstance(array, Operand):
        return array.broadcast(position)
    own = position[len(position) - len(shape) :]
    if isinstance(array, DescribedArgument):
        return External("data", (), own)
    return ListItem(
        tuple(_flat(array)), ravel([0 if size == 1 else at for size, at in zip(shape, own)], shape)
    )


def _layout(items: tuple[Any, ...]) -> tuple[int, int]:
    """The first of the selection's axes that index arrays make, and how many those are."""
    kept = [item for item in items if item is None or isinstance(item, slice) or _is_array(item)]
    arrays = [place for place, item in enumerate(kept) if _is_array(item)]
    rank = max((1 if _is_mask(kept[place]) else len(_shape_of(kept[place])) for place in arrays), default=0)
    # Arrays that stand together are replaced where they stand; otherwise their axes come first.
    return arrays[0] if arrays and arrays[-1] - arrays[0] < len(arrays) else 0, rank


def _source(input: Operand, items: tuple[Any, ...], position: Position) -> Position:
    """The cell of `input` that stands at a position of `input[items]`."""
    first, rank = _layout(items)
    picked, others = position[first : first + rank], [*position[:first], *position[first + rank :]]
    if len(others) != sum(item is None or isinstance(item, slice) for item in items):
        raise NotCovered  # a NumPy array was a mask, which its description does not say
    source: list[CellExpr] = []
    for item in items:
        if item is None:
            others.pop(0)
        elif item == WHOLE:
            source.append(others.pop(0))
        elif isinstance(item, slice):
            source.append(others.pop(0) * (item.step or 1) + (item.start or 0))
        elif isinstance(item, int):
            source.append(item)
        elif _is_mask(item):
            over = indices(_shape_of(item))
            mask = Each(over, _element(item, over))
            is_alone = sum(map(_is_array, items)) == 1  # otherwise a single true cell may be broadcast
            source += true_cell(mask, picked[-1] if is_alone else picked[-1] % mask.reduce("sum"))
        else:
            source.append(wrapped(_element(item, picked), input.shape[len(source)]))
    return tuple(source)


@op("index", sized_by="index", wording="index")
def getitem(y: Result, input: Operand, index: Subscript) -> CellExpr:
    return input[_source(input, index, y.position)]


def _assignment(
    y: Result, input: Operand, items: tuple[Any, ...]
) -> tuple[tuple[Index, ...], CellExpr, Position]:
    """Indices, a condition on them, and where the result's cell stands in `input[items]` if that holds."""
    arrays = [item for item in items if _is_array(item)]
    if any(isinstance(item, DescribedArgument) or (_is_mask(item) and len(arrays) > 1) for item in arrays):
        raise NotCovered  # the shape of the selection is not known
    over = indices(broadcast_shape(*(_shape_of(item) for item in arrays if not _is_mask(item))))
    picked: Position = over
    conditions: list[CellExpr] = []
    region: list[CellExpr] = []
    axis = 0
    for item in items:
        own = y.position[axis : axis + _axes_taken(item)]
        if item is None:
            region.append(0)
        elif item == WHOLE:
            region.append(own[0])
        elif isinstance(item, slice):
            taken = range(input.shape[axis])[item]
            offset = own[0] - taken.start
            region.append(offset // taken.step)
            conditions += [within(region[-1], len(taken)), equal(offset % taken.step, 0)]
        elif isinstance(item, int):
            conditions.append(equal(own[0], item))
        elif _is_mask(item):
            earlier, shape = indices(_shape_of(item)), _shape_of(item)
            conditions.append(_element(item, own))
            picked = (total(earlier, _element(item, earlier), ravel(earlier, shape) < ravel(own, shape)),)
        else:
            conditions.append(equal(wrapped(_element(item, over), input.shape[axis]), own[0]))
        axis += len(own)
    return over, all_of(conditions), inserted(region, _layout(items)[0], *picked)


def written(over: tuple[Index, ...], where: CellExpr, value: CellExpr, old: CellExpr) -> CellExpr:
    """A cell that gets `value` if `where` holds for some values of `over`, and otherwise stays as it was."""
    if not over:
        return choose(where, value, old)
    return choose(Reduce("any", over, where), Reduce("one", over, value, where), old)


def _value_at(y: Result, value: Any, region: Position) -> CellExpr:
    if isinstance(value, Operand):
        return y.stored(value.broadcast((0,) * (value.rank - len(region)) + region))
    if isinstance(value, tuple | DescribedArgument):
        raise NotCovered
    return y.stored(value)


@op("assign", write=Write.ASSIGN, wording="assign")
def setitem(y: Result, input: Operand, index: Subscript, value: Data) -> CellExpr:
    over, where, region = _assignment(y, input, index)
    return written(over, where, _value_at(y, value, region), input[y.position])


def assigned_cells(arguments: Mapping[str, Any]) -> tuple[Formula, Position] | None:
    """`setitem` as the source writes it: the value for a cell of the selection, and where that is put.

    None for a mask, of whose selection the shape is not known.
    """
    input, items, value = arguments["input"], arguments["index"], arguments["value"]
    arrays = [item for item in items if _is_array(item)]
    if any(isinstance(item, DescribedArgument) or _is_mask(item) for item in arrays):
        return None
    sizes = iter(input.shape)
    taken = [(item, 1 if item is None else next(sizes)) for item in items]
    kept = [len(range(size)[item or WHOLE]) for item, size in taken if item is None or type(item) is slice]
    first = _layout(items)[0]
    region = indices([*kept[:first], *broadcast_shape(*map(_shape_of, arrays)), *kept[first:]])
    y = Result("setitem", (input,), 0, region)
    return Formula(region, _value_at(y, value, region)), _source(input, items, region)


@op("scatter")
def index_put(
    y: Result, input: Operand, indices: Subscript, values: Operand, accumulate: bool = False
) -> CellExpr:
    if None in indices:
        raise NotCovered  # it stands for a whole axis here
    if not accumulate:
        return setitem(y, input, indices, values)
    over, where, region = _assignment(y, input, indices)
    return input[y.position] + total(over, _value_at(y, values, region), where)


def _only(input: Operand, dim: int, item: Any) -> tuple[Any, ...]:
    return tuple(item if axis == dim else WHOLE for axis in range(input.rank))


@op("index")
def select(y: Result, input: Operand, dim: Axis, index: int) -> CellExpr:
    return input[inserted(y.position, dim, index % input.shape[dim])]


@op("index")
def narrow(y: Result, input: Operand, dim: Axis, start: int, length: Size) -> CellExpr:
    return input[y.moved(dim, y.position[dim] + start % input.shape[dim])]


@op("scatter")
def select_scatter(y: Result, input: Operand, src: Operand, dim: Axis, index: int) -> CellExpr:
    return setitem(y, input, _only(input, dim, index % input.shape[dim]), src)


@op("scatter")
def slice_scatter(
    y: Result, input: Operand, src: Operand, dim: Axis = 0, start: int | None = None, end: int | None = None,
    step: int = 1,
) -> CellExpr:  # fmt: skip
    return setitem(y, input, _only(input, dim, slice(start, end, step)), src)
