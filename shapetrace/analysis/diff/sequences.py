"""Two sequences aligned in order, in linear time."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Gap = tuple[range, range]

# A long stretch is better evidence than one common item, so long ones are looked for first.
_STRETCHES = (4, 2, 1)


def _nearest_agreement(left: Sequence, right: Sequence, gap: Gap, length: int) -> tuple[int, int] | None:
    """The first places at which `length` items agree. It costs no more than the distance to them."""
    lefts, rights = gap
    seen_left: dict[tuple, int] = {}
    seen_right: dict[tuple, int] = {}
    for offset in range(max(len(lefts), len(rights)) - length + 1):
        i, j = lefts.start + offset, rights.start + offset
        if j + length <= rights.stop:
            seen_right.setdefault(tuple(right[j : j + length]), j)
        if i + length <= lefts.stop:
            stretch = tuple(left[i : i + length])
            seen_left.setdefault(stretch, i)
            if stretch in seen_right:
                return i, seen_right[stretch]
        if j + length <= rights.stop and (found := seen_left.get(tuple(right[j : j + length]))) is not None:
            return found, j
    return None


def _narrowed(left: Sequence, right: Sequence, gap: Gap, length: int, pairs: dict[int, int]) -> Iterator[Gap]:
    """Add what agrees within `gap` to `pairs`, and yield the gaps that remain."""
    (i, left_end), (j, right_end) = ((side.start, side.stop) for side in gap)
    while True:
        while i < left_end and j < right_end and left[i] == right[j]:
            pairs[i] = j
            i, j = i + 1, j + 1
        found = _nearest_agreement(left, right, (range(i, left_end), range(j, right_end)), length)
        stop_i, stop_j = found or (left_end, right_end)
        is_anchored = found or length < _STRETCHES[0]  # a common end alone is weak evidence
        while is_anchored and i < stop_i and j < stop_j and left[stop_i - 1] == right[stop_j - 1]:
            stop_i, stop_j = stop_i - 1, stop_j - 1
            pairs[stop_i] = stop_j
        if i < stop_i and j < stop_j:
            yield range(i, stop_i), range(j, stop_j)
        if found is None:
            return
        i, j = found


def align(
    left: Sequence[Item],
    right: Sequence[Item],
    left_keys: Callable[[Item], Sequence[Hashable]],
    right_keys: Callable[[Item], Sequence[Hashable]],
) -> list[tuple[Item, Item]]:
    """Pairs that keep both orders. An item's keys come strictest first, and each fills the gaps so far."""
    pairs: dict[int, int] = {}
    gaps = [(range(len(left)), range(len(right)))]
    for lefts, rights in zip(zip(*map(left_keys, left)), zip(*map(right_keys, right))):
        for length in _STRETCHES:
            gaps = [rest for gap in gaps for rest in _narrowed(lefts, rights, gap, length, pairs)]
    return [(item, right[pairs[place]]) for place, item in enumerate(left) if place in pairs]
