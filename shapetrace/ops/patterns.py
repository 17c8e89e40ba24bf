"""Parsing the patterns of einops and the equations of einsum, for entries and axis rules alike."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

Groups = tuple[tuple[str, ...], ...]
"""Per axis, the names of its parts. An axis of size 1 that has no name has no parts."""

_WORDS = re.compile(r"\(|\)|\.\.\.|…|\w+")
_LETTERS = re.compile(r"\.\.\.|\w")


class Pattern(NamedTuple):
    """An einops pattern, with `...` written out and a name of its own for each number in it."""

    before: Groups
    after: Groups
    numbers: dict[str, int]


@lru_cache(maxsize=1024)
def einops_pattern(pattern: str, rank: int) -> Pattern:
    """`rank` is the operand's. The axes of `...` are named "...0", "...1" and so on."""
    left, right = pattern.split("->")
    hidden = rank - len(_groups(left, 0, {}))
    numbers: dict[str, int] = {}
    return Pattern(_groups(left, hidden, numbers), _groups(right, hidden, numbers), numbers)


def _groups(side: str, hidden: int, numbers: dict[str, int]) -> Groups:
    groups: list[tuple[str, ...]] = []
    is_inside = False
    for token in _WORDS.findall(side):
        names = [f"...{axis}" for axis in range(hidden)] if token in ("...", "…") else [token]
        if token.isdecimal():
            names = [f"#{len(numbers)}"] * (token != "1")
            numbers |= dict.fromkeys(names, int(token))
        if token in "()":
            is_inside = token == "("
            groups += [()] * is_inside
        elif is_inside:
            groups[-1] += tuple(names)
        else:
            groups += [()] if token == "1" else [(name,) for name in names]
    return tuple(groups)


def einsum_labels(
    equation: str, ranks: Sequence[int], words: bool = False
) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each operand, and of the result. einops has `words`, and torch letters.

    The axes of `...` are counted from the right, as they are broadcast.
    """
    tokens = (_WORDS if words else _LETTERS).findall
    left, arrow, right = equation.partition("->")
    terms = [tokens(term) for term in left.split(",")]
    widths = [rank - len(term) + 1 if "..." in term else 0 for term, rank in zip(terms, ranks, strict=True)]
    named = [label for term in terms for label in term if label != "..."]
    output = tokens(right) if arrow else ["...", *sorted(label for label in named if named.count(label) == 1)]

    def spelled(term: list[str], width: int) -> list[str]:
        hidden = [f"...{back}" for back in range(width, 0, -1)]
        return [each for label in term for each in (hidden if label == "..." else [label])]

    return list(map(spelled, terms, widths)), spelled(output, max(widths))
