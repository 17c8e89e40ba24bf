"""Source cells of subscripts, assignments, and ops whose index is a tensor."""

from collections.abc import Callable
from math import prod
from typing import Any

import numpy as np

from shapetrace.analysis.cells.links import NO_SOURCE, Link, Rule, aligned, along, link, same, tabulated
from shapetrace.analysis.cells.operands import Operands, Shape, Unknown, corner, whole
from shapetrace.records.schema import Value

MAX_REPLAYED_CELLS = 1 << 18  # a subscript is replayed on an array of positions, up to this size


def _subscript(call: Operands, items: list[Value], rank: int) -> list[Any]:
    """As ints, slices, None and arrays, with the axes that `...` or nothing stands for written out."""
    index = [_item(call, item) for item in items]
    used = sum(_axes_taken(item) for item in index)
    gap = next((place for place, item in enumerate(index) if item is Ellipsis), len(index))
    if used > rank:
        raise Unknown
    return index[:gap] + [slice(None)] * (rank - used) + index[gap + 1 :]


def _item(call: Operands, item: Value) -> Any:
    if item is None or type(item) is int:
        return item
    if type(item) is list:
        return np.array(item)
    if type(item) is dict and "slice" in item:
        return slice(*map(call.plain, item["slice"]))
    if item in ({"text": "..."}, {"text": "Ellipsis"}):
        return Ellipsis
    tensor = call.as_tensor(item)
    if tensor is None or (not tensor.shape and tensor.dtype in ("bool", "uint8")):
        raise Unknown
    array = whole(tensor)
    return int(array) if not tensor.shape else array.astype(bool) if tensor.dtype == "uint8" else array


def _axes_taken(item: Any) -> int:
    if item is None or item is Ellipsis:
        return 0
    return item.ndim if isinstance(item, np.ndarray) and item.dtype == bool else 1


def _select(array: np.ndarray, index: list[Any]) -> np.ndarray:
    """`array[index]` as torch means it: unlike NumPy, it applies ints before it looks at index arrays."""
    first: list[Any] = []
    then: list[Any] = []
    for item in index:
        if isinstance(item, np.ndarray):
            first += [slice(None)] * _axes_taken(item)
            then.append(item)
        else:
            first.append(item)
            then += [] if type(item) is int else [slice(None)]
    return np.asarray(array[tuple(first)][tuple(then)])


def _readings(value: Value) -> list[list[Value]]:
    """A record does not tell `x[0, 1]` from `x[[0, 1]]`, so both are tried."""
    if type(value) is not list:
        return [[value]]
    return [value, [value]] if value and all(type(item) in (int, bool) for item in value) else [value]


def _getitem(call: Operands) -> list[Link]:
    source = call.tensor()
    for items in _readings(call.op.args[1]):
        try:
            index = _subscript(call, items, len(source.shape))
        except Unknown:
            continue
        by_arrays = any(isinstance(item, np.ndarray) for item in index)
        shape, rules = _replayed(call, source.shape, index) if by_arrays else _sliced(source.shape, index)
        if shape == call.output.shape:
            return [link(source, rules)]
    raise Unknown


def _sliced(shape: Shape, index: list[Any]) -> tuple[Shape, list[Rule]]:
    result: list[int] = []
    rules: list[Rule] = []
    for item in index:
        if item is None:
            result.append(1)
            continue
        size = shape[len(rules)]
        if type(item) is int:
            rules.append(Rule(size, offset=item % size))
        else:
            taken = range(size)[item]
            rules.append(Rule(size, ((len(result), taken.step),), offset=taken.start))
            result.append(len(taken))
    return tuple(result), rules


def _replayed(call: Operands, shape: Shape, index: list[Any]) -> tuple[Shape, list[Rule]]:
    if prod(call.output.shape) > MAX_REPLAYED_CELLS:
        raise Unknown
    places = [_select(np.broadcast_to(axis, shape), index) for axis in np.indices(shape, sparse=True)]
    recorded = tuple(map(slice, call.recorded_shape))
    return places[0].shape, [tabulated(size, at[recorded]) for size, at in zip(shape, places)]


def _setitem(call: Operands) -> list[Link]:
    if prod(call.output.shape) > MAX_REPLAYED_CELLS:
        raise Unknown
    readings = _readings(call.op.args[1])
    origins = []
    for items in readings:
        try:
            origin = _origins(call, items)
        except (Unknown, IndexError, ValueError):
            continue
        if len(readings) == 1 or _explains_result(call, origin):
            origins.append(origin)
    if not origins or not np.array_equal(origins[0], origins[-1]):
        raise Unknown

    origin = np.asarray(origins[0][tuple(map(slice, call.recorded_shape))])
    written = origin != NO_SOURCE
    target, value = call.tensor(), call.optional(2, "value")
    links = [link(target, aligned(target.shape), guard=tabulated(1, np.where(written, NO_SOURCE, 0)))]
    if value:
        places = np.unravel_index(np.maximum(origin, 0), value.shape) if value.shape else ()
        rules = [tabulated(size, np.asarray(at)) for size, at in zip(value.shape, places)]
        links.append(link(value, rules, guard=tabulated(1, np.where(written, 0, NO_SOURCE))))
    return links


def _origins(call: Operands, items: list[Value]) -> np.ndarray:
    """For each cell of an assignment's target, the flat position in the value that was written to it."""
    shape, value = call.output.shape, call.optional(2, "value")
    cells = _select(np.arange(prod(shape)).reshape(shape), _subscript(call, items, len(shape)))
    given = np.arange(prod(value.shape)).reshape(value.shape) if value else np.zeros((), int)
    while given.ndim > cells.ndim:
        given = given.squeeze(0)
    origin = np.full(prod(shape), NO_SOURCE)
    origin[cells] = given
    if not (origin[cells] == given).all():  # a cell was written twice, and torch promises no order
        raise Unknown
    return origin.reshape(shape)


def _explains_result(call: Operands, origin: np.ndarray) -> bool:
    value = call.optional(2, "value")
    given = whole(value).ravel() if value else np.array([call.number(2, "value")])
    result = whole(call.output)
    expected = np.where(origin == NO_SOURCE, whole(call.tensor()), given.astype(result.dtype)[origin])
    return np.array_equal(expected, result)


def _gather(call: Operands) -> list[Link]:
    source = call.tensor()
    if call.name == "gather":
        axis, index = call.axis(1, call.rank), call.tensor(2, "index")
    else:
        axis, index = call.axis(2, call.rank), call.tensor(1, "indices")
    size = source.shape[axis]
    chosen = corner(index, list(map(min, index.shape, call.recorded_shape))) % size
    return [along(source, {axis: tabulated(size, chosen)}), link(index, aligned(index.shape))]


def _index_select(call: Operands) -> list[Link]:
    source, axis, index = call.tensor(), call.axis(1, call.rank), call.tensor(2, "index")
    chosen = corner(index, call.recorded_shape[axis : axis + len(index.shape)]).ravel().tolist()
    return [
        along(source, {axis: Rule(source.shape[axis], ((axis, 1),), table=tuple(chosen))}),
        link(index, [same(size, axis) for size in index.shape]),
    ]


def _embedding(call: Operands) -> list[Link]:
    index, table = call.tensor(), call.tensor(1, "weight")
    if not table.dtype.startswith(("float", "bfloat")):  # `torch.embedding` takes them the other way round
        index, table = table, index
    rows = tabulated(table.shape[0], corner(index, call.recorded_shape[:-1]))
    return [link(index, aligned(index.shape)), link(table, [rows, same(table.shape[1], call.rank - 1)])]


def _ranked(call: Operands) -> list[Link]:
    """`topk` and `sort` say themselves where each result was."""
    source = call.tensor()
    axis = call.axis(2 if call.name == "topk" else 1, call.rank, -1)
    chosen = corner(call.run.tensors[call.op.outputs[-1]], call.recorded_shape)
    return [along(source, {axis: tabulated(source.shape[axis], chosen)})]


def _repeat_interleave(call: Operands) -> list[Link]:
    source, axis, repeats = call.tensor(), call.axis(2, call.rank), call.optional(1, "repeats")
    size = source.shape[axis]
    if repeats is None:
        return [along(source, {axis: Rule(size, ((axis, 1),), divisor=call.number(1, "repeats"))})]
    ends = np.broadcast_to(whole(repeats), size).cumsum()
    chosen = np.searchsorted(ends, np.arange(call.recorded_shape[axis]), side="right").tolist()
    return [along(source, {axis: Rule(size, ((axis, 1),), table=tuple(chosen))})]


FOLLOWERS: dict[str, Callable[[Operands], list[Link]]] = {
    "getitem": _getitem,
    "setitem": _setitem,
    "gather take_along_dim": _gather,
    "index_select": _index_select,
    "embedding": _embedding,
    "topk sort argsort": _ranked,
    "repeat_interleave": _repeat_interleave,
}
