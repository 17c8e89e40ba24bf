"""Finding the rule for an op's name."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import torch

from shapetrace.capture.axes.step import Rule
from shapetrace.records.schema import Family


class Entry(NamedTuple):
    rule: Rule
    family: Family
    by_axes: bool  # it looks at nothing but the operands' axes, so its answer can be reused


_RULES: dict[str, Entry] = {}


def rule(family: Family, names: str, by_axes: bool = False) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), Entry(function, family, by_axes)))
        return function

    return register


@cache
def rule_for(name: str) -> Entry | None:
    plain = name.removesuffix("_").removesuffix("_copy")
    # In-place, reflected and namespaced forms do to axes what the plain form does.
    for candidate in (name, plain, plain.removeprefix("special_"), plain.removeprefix("linalg_")):
        if candidate in _RULES:
            return _RULES[candidate]
    return _RULES["add"] if _is_pointwise(plain) or _is_pointwise(plain.removeprefix("special_")) else None


def _is_pointwise(name: str) -> bool:
    """Torch's own word on the long tail of elementwise ops."""
    packet = getattr(torch.ops.aten, name, None) if name.isidentifier() else None
    overloads = packet.overloads() if hasattr(packet, "overloads") else ()  # type: ignore[union-attr]
    return any(torch.Tag.pointwise in getattr(packet, overload).tags for overload in overloads)
