"""Finds the reshapes that stand in for a permute, as `x.reshape(B, C, T)` does for an `x` of `(B, T, C)`.

A reshape moves nothing, so an axis that it keeps has the same stride before and after. One that has its old
name at another stride is scrambled. A merge, a split or a pixel shuffle changes no such stride.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations, pairwise, permutations
from math import prod
from typing import NamedTuple

from msgspec.structs import replace

from shapetrace.ops.registry import entries_named
from shapetrace.records.schema import AxisRef, Op, Run, Scramble, Tensor

_MAX_RANK = 6  # for which all orders are tried
_RESHAPES = ("reshape", "reshape_as", "flatten", "unflatten")


class _Factor(NamedTuple):
    """An axis, or one of those that were merged into it."""

    name: str | None
    size: int


_Layout = list[tuple[_Factor, ...]]
"""Each axis as its factors, outermost first."""
_Merged = dict[int, tuple[_Factor, ...]]
"""The same for only those axes of a tensor that were merged from several."""


def _strides(layout: _Layout) -> list[tuple[_Factor, int]]:
    strides, stride = [], 1
    for axis in reversed(layout):
        for factor in reversed(axis):
            if factor.size > 1:
                strides.append((factor, stride))
                stride *= factor.size
    return strides[::-1]


def _misplaced(before: _Layout, after: _Layout) -> list[tuple[_Factor, int]]:
    """The named factors that both have but at different strides, with each of those."""
    old, new = _strides(before), _strides(after)
    lost, found = [each for each in old if each not in new], [each for each in new if each not in old]
    if not (both := {factor for factor, _ in lost if factor.name} & {factor for factor, _ in found}):
        return []
    # In `(r, H*r)` to `(r*H, r)`, the `r` that is found may be the one that was inside `H*r`.
    inner = {part for (name, _), _ in lost + found if name and "*" in name for part in name.split("*")}
    return [
        (factor, stride) for factor, stride in lost + found if factor in both and factor.name not in inner
    ]


def _is_honest(before: _Layout, after: _Layout) -> bool:
    """Whether it only merges and splits: no axis is cut across another."""
    cuts = sorted({stride for layout in (before, after) for _, stride in _strides(layout)})
    return not _misplaced(before, after) and all(b % a == 0 for a, b in pairwise(cuts))


def _meant(before: _Layout, after: _Layout) -> tuple[tuple[int, ...], bool]:
    """The smallest permute that makes the reshape honest, and whether it comes first."""
    options = [
        (sum(a > b for a, b in combinations(order, 2)), not is_first, order)
        for layout, is_first in ((before, True), (after, False))
        if len(layout) <= _MAX_RANK
        for order in permutations(range(len(layout)))
        if _is_honest(
            *(([before[a] for a in order], after) if is_first else (before, [after[a] for a in order]))
        )
    ]
    if not options:
        return (), True
    _, is_last, order = min(options)
    return tuple(map(order.index, range(len(order)))) if is_last else order, not is_last


def _by_size(before: _Layout, after: _Layout) -> tuple[_Layout, _Layout] | None:
    """Where sizes only change places and names do not say otherwise, an unnamed axis is known by its size."""
    old, new = ([factor for factor, _ in _strides(layout)] for layout in (before, after))
    if len(old) != len(new):
        return None
    changed = [(one, other) for one, other in zip(old, new) if one.size != other.size]
    sizes = [sorted(pair[side].size for pair in changed) for side in (0, 1)]
    is_named = all(one.name and other.name for one, other in changed)
    if sizes[0] != sizes[1] or is_named or len(set(sizes[0])) < len(changed):
        return None
    if _is_honest(before, after) and not all(one.name for one, _ in changed):
        return None  # (8, 2) to (2, 8) may be (2*4, 2) to (2, 4*2)
    first, second = (
        [
            tuple([_Factor(str(size) if size in sizes[0] else name, size) for name, size in axis])
            for axis in layout
        ]
        for layout in (before, after)
    )
    return first, second


def _kept_axes(run: Run, op: Op) -> Iterator[tuple[AxisRef, AxisRef]]:
    """Each axis of an operand that the op leaves as it is, with the axis of the result that it becomes."""
    if op.action and op.outputs:
        shape = run.tensors[op.outputs[0]].shape
        for tensor, links, along in zip(op.inputs, op.action.links, op.action.along):
            for axis, (link, size) in enumerate(zip(links, run.tensors[tensor].shape)):
                if link is not None and axis not in along and shape[link] == size:
                    yield (tensor, axis), (op.outputs[0], link)


def _layout(tensor: Tensor, merged: _Merged) -> _Layout:
    names = [None if name is None or name.isdecimal() else name for name in tensor.axes]
    sizes = zip(names or [None] * len(tensor.shape), tensor.shape)
    return [merged.get(axis) or (_Factor(name, size),) for axis, (name, size) in enumerate(sizes)]


@cache
def _is_reshape(name: str) -> bool:
    return any(each.function.__name__ in _RESHAPES for each in entries_named(name))


def _scramble(op: Op, result: Tensor, before: _Layout, after: _Layout) -> Scramble | None:
    if not (misplaced := _misplaced(before, after)):
        if (sized := _by_size(before, after)) is None or not (misplaced := _misplaced(*sized)):
            return None
        before, after = sized
    low, high = min(at for _, at in misplaced), max(at * factor.size for factor, at in misplaced)
    strides = [prod(result.shape[axis + 1 :]) for axis in range(len(result.shape))]
    axes = [
        a for a, size in enumerate(result.shape) if size > 1 and strides[a] < high and strides[a] * size > low
    ]
    sizes = [name or str(size) for name, size in zip(result.axes or [None] * len(strides), result.shape)]
    names = dict.fromkeys(factor.name or "" for factor, _ in misplaced)
    return Scramble(op.id, tuple(names), tuple(axes), tuple(sizes), *_meant(before, after))


def _without_shears(run: Run, found: list[Scramble]) -> list[Scramble]:
    """Relative attention shifts each row by its index on purpose, by a reshape with a row more or less."""
    outermost = {run.ops[each.op].outputs[0]: each.axes[0] for each in found}
    sheared = set()
    for op in run.ops if found else ():
        if op.action and op.action.family in ("index", "pad") and op.outputs:
            before, after = (run.tensors[ids[0]].shape for ids in (op.inputs, op.outputs))
            changes = {axis: new - old for axis, (old, new) in enumerate(zip(before, after)) if new != old}
            if op.action.family == "pad" and list(changes.values()) == [1]:
                sheared.add(op.outputs[0])
            elif len(before) == len(after) and changes == {outermost.get(op.inputs[0]): -1}:
                sheared |= {op.inputs[0], op.outputs[0]}
    ops = [run.ops[each.op] for each in found]
    return [each for each, op in zip(found, ops) if sheared.isdisjoint((op.inputs[0], op.outputs[0]))]


def _merged_by(links: Sequence[int | None], before: _Layout, shape: Sequence[int]) -> _Merged:
    merged = {}
    for link, size in enumerate(shape):
        parts = [part for part, to in zip(before, links) if to == link]
        if len(parts) > 1 and prod(factor.size for part in parts for factor in part) == size:
            merged[link] = sum(parts, ())
    return merged


def find_scrambles(run: Run) -> list[Scramble]:
    """By the names that the run's tensors have. It remembers the order in which axes were merged."""
    found, tensors = [], run.tensors
    merged: dict[int, _Merged] = {}
    checked: dict[object, tuple[Scramble | None, _Merged]] = {}
    for op in run.ops:
        if not (op.action and op.action.links and op.inputs and op.outputs):
            continue
        if merged and not merged.keys().isdisjoint(op.inputs):
            for (tensor, axis), (result, link) in _kept_axes(run, op):
                if factors := merged.get(tensor, {}).get(axis):
                    merged.setdefault(result, {}).setdefault(link, factors)
        if op.action.family == "reshape" and _is_reshape(op.name):
            input, output, links = tensors[op.inputs[0]], tensors[op.outputs[0]], op.action.links[0]
            given, kept = merged.get(input.id, {}), merged.get(output.id, {})
            key = (
                input.shape,
                input.axes,
                output.shape,
                output.axes,
                links,
                *given.items(),
                None,
                *kept.items(),
            )
            if key not in checked:
                before, after = _layout(input, given), _layout(output, kept)
                scramble = _scramble(op, output, before, after) if all(output.shape) else None
                checked[key] = scramble, _merged_by(links, before, output.shape)
            scramble, made = checked[key]
            if scramble:
                found.append(replace(scramble, op=op.id))
            elif made:
                merged[output.id] = kept | made
    return _without_shears(run, found)


def unname_scrambled_axes(run: Run, scrambles: Sequence[Scramble]) -> None:
    """Such an axis has the length of the one that it was named after, and none of its data."""
    unnamed = {(run.ops[each.op].outputs[0], axis) for each in scrambles for axis in each.axes}
    for op in run.ops[scrambles[0].op :] if scrambles else ():
        kept = list(_kept_axes(run, op))
        unnamed |= {to for ref, to in kept if ref in unnamed} - {to for ref, to in kept if ref not in unnamed}
    for id, axis in unnamed:
        axes = run.tensors[id].axes
        run.tensors[id].axes = (*axes[:axis], None, *axes[axis + 1 :])
