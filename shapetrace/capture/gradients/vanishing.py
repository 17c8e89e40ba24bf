"""Finds the op at which a zero gradient vanishes: the last one that its parameter still has an effect on."""

import re
from collections.abc import Callable, Collection, Container, Iterator

import numpy as np

from shapetrace.capture.experiments.alignment import counterparts
from shapetrace.capture.experiments.differences import MASKED
from shapetrace.records.gradients import Backward
from shapetrace.records.schema import Op, Run, Values

_MOST_ROUNDS = 4
_CHANGE_ABOVE = 1e-11  # of a tensor's largest number


def find_exact_zeros(run: Run, backward: Backward) -> None:
    """For gradients that are exactly zero: the op whose result has a gradient, and passes none of it on."""
    places = [place for place, each in enumerate(backward.parameters) if each.zero]
    if places:
        zero = {each.tensor for each in backward.gradients if each.zero}
        _locate(run, backward, places, zero.union(backward.unknown))


def find_cancellations(
    run: Run, backward: Backward, zeros: list[int], record: Callable[[Collection[int]], Run | None]
) -> None:
    """For gradients that are zero at any weights: the op at which a nudge to the parameter dies out.

    A key's bias has no gradient because the softmax ignores it, although every tensor in between has one.
    `record` runs the model with the parameters at some places nudged.
    """
    kinds: dict[str, list[int]] = {}  # the same parameter of every layer
    for place in zeros:
        kinds.setdefault(re.sub(r"\d+", "", run.parameters[place].names[0]), []).append(place)
    still = record(())
    # Neighbours go into different rounds, since one's nudge would hide where the other's ends.
    for first in range(min(len(kinds), _MOST_ROUNDS)):
        places = [place for kind in list(kinds.values())[first::_MOST_ROUNDS] for place in kind]
        if still and (nudged := record(set(places))):
            _locate(run, backward, places, set(range(len(run.tensors))) - set(_unchanged(run, still, nudged)))


def mark_noise(run: Run, backward: Backward, real: Container[int]) -> None:
    """Mark the gradients that are not `real`, of tensors that depend only on `zero` parameters."""
    marks = {"zero": 1, "trained": 2}
    seeds = {place: marks.get(each.status, 0) for place, each in enumerate(backward.parameters)}
    owners = _spread(run, seeds, range(len(run.tensors)))
    for each in backward.gradients:
        is_noise = each.tensor not in real or run.tensors[each.tensor].kind == "parameter"
        if owners[each.tensor] == marks["zero"] and each.norm is not None and is_noise:
            each.zero = "any_weights"


def _locate(run: Run, backward: Backward, places: list[int], passing: Container[int]) -> None:
    """Follow the parameters at `places` through the tensors that are `passing`, to the op where they end."""
    with_gradient = {each.tensor for each in backward.gradients}.union(backward.unknown)
    passing = {tensor for tensor in with_gradient if tensor in passing}
    owners = _spread(run, {place: 1 << bit for bit, place in enumerate(places)}, passing)
    left = ~_union(owners, backward.starts or run.outputs)  # what reaches an output vanishes in the loss
    for op in reversed(run.ops):
        results = with_gradient.intersection(op.outputs)
        operands = op.inputs if op.in_place else op.reads  # what is overwritten ends there too
        if results and passing.isdisjoint(results) and (ending := left & _union(owners, operands)):
            left &= ~ending
            for bit, place in enumerate(places):
                if ending >> bit & 1:
                    backward.parameters[place].vanishes_at = op.id


def _spread(run: Run, seeds: dict[int, int], passing: Container[int]) -> list[int]:
    """For each tensor, the union of the bits in `seeds` of the parameters that reach it."""
    by_label = {run.parameters[place].names[0]: bits for place, bits in seeds.items()}
    owners = [0] * len(run.tensors)
    for tensor in run.tensors:
        if tensor.kind == "parameter":
            owners[tensor.id] = by_label.get(tensor.label or "", 0)
        elif tensor.id in passing:
            makers = [run.ops[op] for op in (tensor.op, *tensor.writes) if op is not None]
            owners[tensor.id] = _union(
                owners, [*tensor.sources, *(each for op in makers for each in op.reads)]
            )
    return owners


def _union(owners: list[int], tensors: Collection[int]) -> int:
    bits = 0
    for tensor in tensors:
        bits |= owners[tensor]
    return bits


def _unchanged(run: Run, still: Run, nudged: Run) -> Iterator[int]:
    pairs: Iterator[tuple[Op, Op | None, Op | None]] = zip(
        run.ops, counterparts(run, still), counterparts(run, nudged)
    )
    for op, before, after in pairs:
        for tensor, first, second in (
            zip(op.outputs, before.outputs, after.outputs) if before and after else ()
        ):
            if _agree(still.tensors[first].values, nudged.tensors[second].values):
                yield tensor


def _agree(first: Values | None, second: Values | None) -> bool:
    if not (first and second and first.shape == second.shape):
        return False
    if first.data == second.data or first.array().dtype.kind not in "fc":
        return first.data == second.data
    usual = np.abs(first.array()) < MASKED
    before, after = first.array()[usual], second.array()[usual]
    return bool(np.abs(after - before).max(initial=0) <= _CHANGE_ABOVE * np.abs(before).max(initial=0))
