"""Shapes that differ between paired ops. A size that changes is reported once, however far it travels."""

from collections.abc import Hashable, Iterator

from shapetrace.analysis.diff.alignment import Alignment, site_of, type_of
from shapetrace.analysis.diff.compared_run import UNPAIRED, ComparedRun
from shapetrace.analysis.diff.differences import ShapeChange, StepSite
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


def _unpaired_maker(side: ComparedRun, tensor: int, axis: int) -> StepSite | None:
    """The step that gave an axis its size, if the other run does not have it."""
    run, size = side.run, side.run.tensors[tensor].shape[axis]
    while (maker := run.tensors[tensor].op) is not None:
        op = run.ops[maker]
        if op.action is None or op.outputs[0] != tensor:
            return None
        kept = (
            (operand, place)
            for operand, links in zip(op.inputs, op.action.links)
            for place, link in enumerate(links)
            if link == axis and run.tensors[operand].shape[place] == size
        )
        if (earlier := next(kept, None)) is None:
            return site_of(side, *side.step_of(maker)) if side.partners[maker] == UNPAIRED else None
        tensor, axis = earlier
    return None


def shape_changes(alignment: Alignment) -> tuple[list[ShapeChange], dict[int, bool]]:
    """The changes, and the later run's ops that show any, each with whether its own step is the cause."""
    before, after = alignment.sides

    def differ(pair: tuple[int, int]) -> bool:
        return before.type_of(pair[0]) != after.type_of(pair[1])

    changes: dict[Hashable, ShapeChange] = {}
    affected = {}
    for old, new in alignment.pairs:
        operands = alignment.operand_pairs(old, new)
        weights = [pair for pair in operands if before.is_stored(pair[0]) and after.is_stored(pair[1])]
        results = zip(before.run.ops[old].outputs, after.run.ops[new].outputs)
        if not (differing := list(filter(differ, (*results, *weights)))):
            continue
        starts_here = not any(differ(pair) for pair in operands if pair not in weights)
        affected[new] = starts_here or any(map(differ, weights))
        seen = set()
        for left, right in differing:
            for axis, cause in _causes(alignment, left, right):
                if cause not in changes:
                    changes[cause] = change = ShapeChange(
                        axis,
                        type_of(before, left),
                        type_of(after, right),
                        alignment.sites(old, new),
                        after.run.tensors[right].label if after.is_stored(right) else None,
                        starts_here,
                    )
                    if axis is not None:
                        change.maker = _unpaired_maker(after, right, axis) or _unpaired_maker(
                            before, left, axis
                        )
                elif cause not in seen:
                    changes[cause].count += 1
                seen.add(cause)
    return list(changes.values()), affected
