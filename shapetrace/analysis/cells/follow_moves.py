"""Source cells of the ops that only move data, to places that their settings fix."""

import re
from collections.abc import Callable
from math import prod

import numpy as np

from shapetrace.analysis.cells.links import (
    Link,
    Rule,
    aligned,
    along,
    link,
    per_index,
    reshaped,
    same,
    tabulated,
)
from shapetrace.analysis.cells.operands import Operands, Unknown


def _reshape(call: Operands) -> list[Link]:
    source = call.tensor()
    if source.dtype != call.output.dtype or len(call.op.outputs) > 1:
        raise Unknown
    return [link(source, reshaped(source.shape, call.output.shape))]


def _repeat(call: Operands) -> list[Link]:
    source = call.tensor()
    rules = [
        same(size, axis) if size in (1, call.output.shape[axis]) else Rule(size, ((axis, 1),), modulus=size)
        for axis, size in enumerate(source.shape, call.rank - len(source.shape))
    ]
    return [link(source, rules)]


def _copy(call: Operands) -> list[Link]:
    source = call.tensor(1, "src other")
    return [link(source, aligned(source.shape, call.rank))]


def _cat(call: Operands) -> list[Link]:
    axis = call.axis(1, call.rank, 0)
    links, start = [], 0
    for value in call.get(0, "tensors"):
        part = call.run.tensors[value["tensor"]]
        if 0 not in part.shape:
            links.append(along(part, {axis: Rule(part.shape[axis], ((axis, 1),), offset=-start)}))
            start += part.shape[axis]
    return links


def _stack(call: Operands) -> list[Link]:
    new = call.axis(1, call.rank, 0)
    rules = [same(size, axis) for axis, size in enumerate(call.output.shape) if axis != new]
    return [
        link(call.run.tensors[value["tensor"]], rules, guard=Rule(1, ((new, 1),), offset=-place))
        for place, value in enumerate(call.get(0, "tensors"))
    ]


def _split(call: Operands) -> list[Link]:
    source = call.tensor()
    axis = call.axis(2, call.rank, 0)
    sizes = [call.run.tensors[part].shape[axis] for part in call.op.outputs]
    if sum(sizes) != source.shape[axis]:  # `tensor_split` lets parts overlap
        raise Unknown
    return [along(source, {axis: Rule(source.shape[axis], ((axis, 1),), offset=sum(sizes[: call.place]))})]


def _one_index(call: Operands) -> list[Link]:
    source = call.tensor()
    axis = call.axis(1, len(source.shape), 0)
    index = call.place if call.name == "unbind" else call.number(2, "index")
    rules = aligned(call.output.shape)
    rules.insert(axis, Rule(source.shape[axis], offset=index % source.shape[axis]))
    return [link(source, rules)]


def _narrow(call: Operands) -> list[Link]:
    source = call.tensor()
    axis = call.axis(1, call.rank)
    size = source.shape[axis]
    return [along(source, {axis: Rule(size, ((axis, 1),), offset=call.number(2, "start") % size)})]


def _pad(call: Operands) -> list[Link]:
    source = call.tensor()
    mode = call.get(2, "mode", "constant")
    changed = {}
    for back, before in enumerate(call.integers(1, "pad")[::2]):
        axis = call.rank - 1 - back
        size = source.shape[axis]
        places = range(-before, call.recorded_shape[axis] - before)
        if mode == "constant":
            changed[axis] = Rule(size, ((axis, 1),), offset=-before)
        elif mode == "circular" and min(call.integers(1, "pad")) >= 0:
            changed[axis] = Rule(size, ((axis, 1),), shift=-before % size, modulus=size)
        elif mode == "replicate":
            changed[axis] = per_index(size, axis, ([min(max(at, 0), size - 1)] for at in places))
        elif mode == "reflect":
            changed[axis] = per_index(size, axis, ([size - 1 - abs(size - 1 - abs(at))] for at in places))
        else:
            raise Unknown
    return [along(source, changed)]


def _roll(call: Operands) -> list[Link]:
    source = call.tensor()
    shape, shifts, axes = source.shape, call.integers(1, "shifts"), call.integers(2, "dims")
    if not axes:
        flat = np.ravel_multi_index(tuple(np.indices(call.recorded_shape)), shape)
        places = np.unravel_index((flat - shifts[0]) % prod(shape), shape)
        return [link(source, map(tabulated, shape, places))]
    total = [0] * call.rank
    for axis, shift in zip(axes, shifts):
        total[axis] += shift
    rules = [
        Rule(size, ((axis, 1),), shift=-shift % size, modulus=size) if shift else same(size, axis)
        for axis, (size, shift) in enumerate(zip(shape, total))
    ]
    return [link(source, rules)]


def _flip(call: Operands) -> list[Link]:
    source = call.tensor()
    fixed = {"flipud": [0], "fliplr": [1]}.get(call.name)
    axes = [axis % call.rank for axis in fixed or call.integers(1, "dims") + call.op.args[2:]]
    shape = source.shape
    return [along(source, {axis: Rule(shape[axis], ((axis, -1),), shift=shape[axis] - 1) for axis in axes})]


def _unfold(call: Operands) -> list[Link]:
    source = call.tensor()
    if call.rank != len(source.shape) + 1:
        return _image_patches(call)
    axis = call.axis(1, len(source.shape))
    terms = ((axis, call.number(3, "step")), (call.rank - 1, 1))
    return [along(source, {axis: Rule(source.shape[axis], terms)})]


def _image_patches(call: Operands) -> list[Link]:
    """`F.unfold`: (channel, kernel row, kernel column) by (patch row, patch column)."""
    source = call.tensor()
    kernel, dilation = call.integers(1, "kernel_size", None, 2), call.integers(2, "dilation", 1, 2)
    padding, stride = call.integers(3, "padding", 0, 2), call.integers(4, "stride", 1, 2)
    *batch, channels, height, width = source.shape
    across = (width + 2 * padding[1] - dilation[1] * (kernel[1] - 1) - 1) // stride[1] + 1
    *_, feature, patch = np.indices(call.recorded_shape, sparse=True)
    rules = [*aligned(batch), Rule(channels, ((call.rank - 2, 1),), divisor=prod(kernel))]
    taps, patches = divmod(feature % prod(kernel), kernel[1]), divmod(patch, across)
    for side, size in enumerate((height, width)):
        at = patches[side] * stride[side] + taps[side] * dilation[side] - padding[side]
        rules.append(tabulated(size, np.where((at >= 0) & (at < size), at, -1)))
    return [link(source, rules)]


def _einops(call: Operands) -> list[Link]:
    """Take each output index apart into the pattern's elementary axes, and put the input's together."""
    source = call.tensor()
    left, right = call.get(1, "pattern").split("->")
    hidden = len(source.shape) - len(_groups(left, 0)) if "..." in left else 0
    before, after = _groups(left, hidden), _groups(right, hidden)
    if (len(before), len(after)) != (len(source.shape), call.rank):
        raise Unknown
    sizes = {name: int(name) for names in before + after for name in names if name.isdigit()}
    sizes |= {name: size for name, size in call.op.kwargs.items() if type(size) is int}
    for names, size in zip(before + after, source.shape + call.output.shape):
        if missing := [name for name in names if name not in sizes]:
            sizes[missing[0]] = size // prod(sizes[name] for name in names if name != missing[0])

    at = {}
    for names, index in zip(after, np.indices(call.recorded_shape, sparse=True)):
        for name in reversed(names):
            index, at[name] = divmod(index, sizes[name])
    rules = []
    for names, size in zip(before, source.shape):
        index = np.zeros((1,) * call.rank, int)
        for name in names:
            index = index * sizes[name] + at[name]
        rules.append(tabulated(size, index))
    return [link(source, rules)]


def _groups(side: str, hidden: int) -> list[list[str]]:
    """One side of an einops pattern, as the elementary axes of each real axis."""
    side = side.replace("...", " ".join(f".{place}" for place in range(hidden)))
    tokens = re.findall(r"\([^)]*\)|[^\s()]+", side)
    return [[name for name in token.strip("()").split() if name != "1"] for token in tokens]


FOLLOWERS: dict[str, Callable[[Operands], list[Link]]] = {
    "reshape reshape_as view view_as flatten unflatten ravel squeeze unsqueeze": _reshape,
    "repeat tile expand expand_as broadcast_to": _repeat,
    "copy": _copy,
    "cat concat concatenate": _cat,
    "stack": _stack,
    "split split_with_sizes chunk tensor_split": _split,
    "select unbind": _one_index,
    "narrow": _narrow,
    "pad": _pad,
    "roll": _roll,
    "flip flipud fliplr": _flip,
    "unfold": _unfold,
    "einops.rearrange einops.repeat": _einops,
}
