"""einops calls, named from their patterns: its reshapes come from a cache that knows sizes by value."""

import re
from functools import lru_cache

from shapetrace.capture.axes.algebra.polynomials import Expr, constant, product
from shapetrace.capture.axes.rules.products import labelled
from shapetrace.capture.axes.rules.registry import rule
from shapetrace.capture.axes.rules.reshaping import exactly
from shapetrace.capture.axes.step import Result, Step, better

Groups = list[list[str]]
"""Per axis, the pattern's names for its parts. A number is a name too, made unique by a suffix."""

_TOKENS = re.compile(r"\(|\)|\.\.\.|…|\w+")


def _groups(text: str, hidden: int, side: str) -> Groups:
    groups: Groups = []
    inside = False
    for position, token in enumerate(_TOKENS.findall(text)):
        names = [f"...{axis}" for axis in range(hidden)] if token in ("...", "…") else [token]
        if token.isdecimal():
            names = [] if token == "1" else [f"{token} {side}{position}"]
        if token in "()":
            inside = token == "("
            groups += [[]] * inside
        elif inside:
            groups[-1] = groups[-1] + names
        else:
            groups += [[name] for name in names] if token != "1" else [[]]
    return groups


@lru_cache(maxsize=1024)
def _parse(pattern: str, rank: int) -> tuple[Groups, Groups]:
    before, after = pattern.split("->")
    hidden = rank - len(_groups(before, 0, "<"))
    return _groups(before, hidden, "<"), _groups(after, hidden, ">")


@rule("reshape", "einops.rearrange")
@rule("reduce", "einops.reduce")
@rule("repeat", "einops.repeat")
def rearrange(step: Step) -> Result:
    axes, data = step.inputs[0], step.arg(0, "tensor")
    stacked = isinstance(data, list | tuple)
    if stacked:
        axes = (step.count(len(data)), *axes)
    before, after = _parse(step.arg(1, "pattern"), len(axes))
    sizes: dict[str, Expr] = {}
    for name in (name for group in before + after for name in group):
        if name in step.kwargs:
            sizes[name] = step.size(step.kwargs[name])
        elif name[0].isdecimal():
            sizes[name] = constant(int(name.split()[0]))
    for group, size in zip(before, axes, strict=True):
        known = product(sizes[name] for name in group if name in sizes)
        if missing := [name for name in group if name not in sizes]:
            sizes[missing[0]] = exactly(step, size, known)
        else:
            step.equate(size, known)
            if len(group) == 1:
                sizes[group[0]] = better(size, known)
    _link(step, before[stacked:], after)
    if stacked:
        step.family = "stack"
    elif step.family == "reshape" and sorted(before) == sorted(after):
        step.family = "permute"
    return tuple(product(sizes[name] for name in group) for group in after)


def _link(step: Step, before: Groups, after: Groups) -> None:
    homes = {name: axis for axis, group in enumerate(after) for name in group}
    links = [next((homes[name] for name in group if name in homes), None) for group in before]
    along = [axis for axis, group in enumerate(before) if group and group not in after]
    for place in range(len(step.inputs)):
        step.link(place, links, along)


@rule("matmul", "einops.einsum")
def einsum(step: Step) -> Result:
    inputs, output = step.args[-1].split("->")
    return labelled(step, [_TOKENS.findall(term) for term in inputs.split(",")], _TOKENS.findall(output))
