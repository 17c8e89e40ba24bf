"""Shapes that differ between paired ops. A size that changes is reported once, however far it travels."""

from collections.abc import Hashable, Iterator

from shapetrace.analysis.diff.alignment import Alignment, type_of
from shapetrace.analysis.diff.differences import ShapeChange
from shapetrace.analysis.phrases import axis_name


def _causes(alignment: Alignment, old: int, new: int) -> Iterator[tuple[int | None, Hashable]]:
    (left, left_type), (right, right_type) = alignment.before.type_of(old), alignment.after.type_of(new)
    if left_type != right_type:
        yield None, (left_type, right_type)
    if len(left) != len(right):
        yield None, (left, right)
        return
    for axis, sizes in enumerate(zip(left, right)):
        if sizes[0] != sizes[1]:
            names = axis_name(alignment.before.run, old, axis), axis_name(alignment.after.run, new, axis)
            yield axis, (*sizes, *names)


def shape_changes(alignment: Alignment) -> tuple[list[ShapeChange], set[int]]:
    """The changes, and the later run's ops that show any of them."""
    before, after = alignment.sides
    changes: dict[Hashable, ShapeChange] = {}
    affected = set()
    for old, new in alignment.pairs:
        operands = alignment.operand_pairs(old, new)
        weights = [pair for pair in operands if before.is_stored(pair[0]) and after.is_stored(pair[1])]
        results = zip(before.run.ops[old].outputs, after.run.ops[new].outputs)
        seen = set()
        for left, right in (*results, *weights):
            if before.type_of(left) == after.type_of(right):
                continue
            affected.add(new)
            for axis, cause in _causes(alignment, left, right):
                if cause not in changes:
                    changes[cause] = ShapeChange(
                        axis,
                        type_of(before, left),
                        type_of(after, right),
                        alignment.sites(old, new),
                        after.run.tensors[right].label if after.is_stored(right) else None,
                        all(
                            before.type_of(a) == after.type_of(b)
                            for a, b in operands
                            if (a, b) not in weights
                        ),
                    )
                elif cause not in seen:
                    changes[cause].count += 1
                seen.add(cause)
    return list(changes.values()), affected
