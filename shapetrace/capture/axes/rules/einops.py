"""Axis rules for einops, read from its patterns: its reshapes come from a cache that knows sizes by value."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from shapetrace.capture.axes.algebra.polynomials import product
from shapetrace.capture.axes.call_source import CallSource
from shapetrace.capture.axes.op_axes import AxisLinks, OpAxes, OutputAxes, TensorAxes, WithSizes, better_name
from shapetrace.capture.axes.rules.products import contract, labels_of
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.reshaping import exact_quotient
from shapetrace.ops.entries import einops
from shapetrace.ops.parameters import NotCovered, as_tuple
from shapetrace.ops.patterns import Groups, einops_pattern


@rule(einops.rearrange, einops.reduce)
def rearrange(
    op: OpAxes, source: CallSource, tensor: Any, pattern: str, axes_lengths: WithSizes
) -> OutputAxes:
    operands, is_stacked = as_tuple(tensor), isinstance(tensor, list | tuple)
    if type(operands[0]) is not TensorAxes:
        raise NotCovered  # an array of another library
    axes = (source.list_length(len(operands)), *operands[0].axes) if is_stacked else tensor.axes
    before, after, numbers = einops_pattern(pattern, len(axes))
    sizes = {name: op.size(length) for name, length in (axes_lengths | numbers).items()}
    for group, size in zip(before, axes, strict=True):
        known = product([sizes[name] for name in group if name in sizes])
        if missing := [name for name in group if name not in sizes]:
            sizes[missing[0]] = exact_quotient(op, size, known)
        else:
            op.equate(size, known)
            if len(group) == 1:
                sizes[group[0]] = better_name(size, known)
    for operand in operands:
        operand.links, operand.along = _links(before[is_stacked:], after)
    if is_stacked:
        op.family = "stack"
    elif op.family == "reshape" and sorted(before) == sorted(after):
        op.family = "permute"
    return tuple([product([sizes[name] for name in group]) for group in after])


@lru_cache(maxsize=1024)
def _links(before: Groups, after: Groups) -> tuple[AxisLinks, tuple[int, ...]]:
    homes = {name: axis for axis, group in enumerate(after) for name in group}
    links = tuple(next((homes[name] for name in group if name in homes), None) for group in before)
    return links, tuple(axis for axis, group in enumerate(before) if group and group not in after)


@rule(einops.einsum)
def einsum(op: OpAxes, tensors_and_pattern: Sequence[Any]) -> OutputAxes:
    *operands, pattern = tensors_and_pattern
    return contract(op, operands, *labels_of(pattern, tuple(each.rank for each in operands), words=True))
