"""Taints: what a Python value owes to the tensors whose values escaped into Python."""

from collections.abc import Mapping

Taint = frozenset[int]
"""The id of each escape or junction that a value was *computed* from, and `~id` of each that *chose* it.

Only a choice can cling to a tensor: `xs[int(i)]` depends on `i`, but the `y` in `(y, loss.item())` is clean.
"""

CLEAN: Taint = frozenset()


class Bundle(frozenset[int]):
    """The taint of a tuple, dict or object whose parts are known one by one. Set operations forget them."""

    parts: Mapping[object, Taint]  # under `...`, that of any part which is not listed


def bundle(parts: Mapping[object, Taint], whole: Taint | None = None) -> Taint:
    """`whole` is a shorter form of the union of the parts, if there is one."""
    taint = Bundle(CLEAN.union(*parts.values()) if whole is None else whole)
    taint.parts = parts
    return taint if taint else CLEAN


def part_of(whole: Taint, key: object) -> Taint:
    if not isinstance(whole, Bundle):
        return whole
    if isinstance(key, int) and key < 0:
        key += len(whole.parts)
    return whole.parts.get(key, whole.parts.get(..., frozenset(whole)))


def joined(first: Taint, second: Taint) -> Taint:
    """Their union, which keeps the parts of `first` apart."""
    if isinstance(first, Bundle) and second:
        return bundle({key: joined(part, second) for key, part in first.parts.items()})
    return first | second if first and second else first or second


def as_choice(taint: Taint) -> Taint:
    return frozenset(min(op, ~op) for op in taint) if taint else CLEAN


def only_choices(taint: Taint) -> Taint:
    return frozenset(op for op in taint if op < 0) if taint else CLEAN


def escapes_in(taint: Taint) -> Taint:
    return frozenset(max(op, ~op) for op in taint) if taint else CLEAN
