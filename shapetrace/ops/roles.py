"""What an op does to each axis of its operands, read off its formula. Sentences are made from these."""

from collections import Counter
from math import prod
from typing import Literal, NamedTuple

from shapetrace.ops.expressions import (
    Affine,
    Along,
    Apply,
    CellExpr,
    External,
    Index,
    ListItem,
    Operand,
    Position,
    Read,
    as_affine,
    bounds,
)
from shapetrace.ops.formulas import Access, Formula
from shapetrace.ops.rewriting import free_indices, walk

RoleKind = Literal[
    "kept",  # element i stays element i, though the axis may change its place
    "broadcast",  # it has size 1, and becomes no axis of the result
    "picked",  # one position, `start`
    "sliced",  # from `start`, every `step`
    "padded",  # or joined to others. The result's i is `start + i`; outside, the border `function` holds
    "reversed",
    "rolled",  # position i of the result is `start + i`, wrapped round
    "repeated",
    "split",  # into several axes
    "merged",  # with other axes
    "regrouped",  # both
    "diagonal",  # read at the same position as another axis
    "gathered",  # at positions that a tensor or list holds
    "scattered",  # to such positions
    "reduced",  # `function` of the whole axis, which disappears
    "mixed",  # each position of the result comes from `function` of the whole axis
    "accumulated",  # each position of the result comes from those up to its own
    "windowed",  # `size` taps `dilation` apart, from `start`, every `step`; `size` is None if irregular
    "grouped",  # each position of the result comes from its own group of `size`
    "other",
]


class AxisRole(NamedTuple):
    """What becomes of one axis of an operand."""

    kind: RoleKind
    to: tuple[int, ...] = ()  # the axes of the result that decide where it is read
    function: str | None = None  # of the `Reduce`, `Along` or border that it goes through
    start: int = 0
    step: int = 1
    size: int | None = None
    dilation: int = 1


class OperandRoles(NamedTuple):
    """What becomes of all axes of one operand."""

    axes: tuple[AxisRole, ...]
    reused_along: tuple[int, ...]  # the result's axes, longer than 1, along which the same cells are read
    steers: bool  # it only decides indices and conditions

    @property
    def is_reordered(self) -> bool:
        order = [role.to for role in self.axes if role.kind == "kept"]
        return order != sorted(order)


class Roles(NamedTuple):
    """The roles of all axes in one formula."""

    operands: dict[Operand, OperandRoles]  # those that it reads, in the order of the op's inputs
    made: tuple[int, ...]  # the result's axes that no operand's axis becomes


def axis_roles(formula: Formula) -> Roles:
    axes = {index: axis for axis, index in enumerate(formula.position)}
    by_operand: dict[Operand, list[Access]] = {}
    for access in sorted(formula.accesses(), key=lambda access: access.tensor.place or 0):
        by_operand.setdefault(access.tensor, []).append(access)
    operands, used = {}, set[int]()
    for operand, accesses in by_operand.items():
        each = [tuple([_role(access, axis, axes) for axis in range(operand.rank)]) for access in accesses]
        roles = each[0] if len(each) == 1 else tuple(map(_combined, zip(*each)))
        reached = {axis for role in roles for axis in role.to}
        reused = tuple(axis for index, axis in axes.items() if index.size > 1 and axis not in reached)
        operands[operand] = OperandRoles(roles, reused, all(access.steers for access in accesses))
        used |= reached
    return Roles(operands, tuple(axis for axis in axes.values() if axis not in used))


def _combined(roles: tuple[AxisRole, ...]) -> AxisRole:
    """Of an axis that is read in several places, as in `x / norm(x)`."""
    if len(set(roles)) == 1:
        return roles[0]
    wide = next((role for role in roles if role.kind in ("reduced", "mixed")), None)
    # The place that a top-k picks depends on every axis of the result, but the axis does not become those.
    to = tuple(sorted({axis for role in roles if not (wide and role.kind == "gathered") for axis in role.to}))
    if wide:
        return AxisRole("mixed" if to else "reduced", to, wide.function)
    changed = {role for role in roles if role.kind != "kept"}
    return changed.pop()._replace(to=to) if len(changed) == 1 else AxisRole("other", to)


def _reads_data(expr: CellExpr) -> bool:
    is_arithmetic = bounds(expr) is not None
    return not is_arithmetic and any(isinstance(node, Read | ListItem | External) for node in walk(expr))


def _stands_alone(index: Index, position: Position) -> bool:
    """Whether one axis only is read by it."""
    uses = 0
    for other in position:
        uses += other is index or (type(other) not in (Index, int) and index in free_indices(other))
    return uses == 1


def _role(access: Access, axis: int, axes: dict[Index, int]) -> AxisRole:
    index, size = access.position[axis], access.tensor.shape[axis]
    if isinstance(index, int):
        return AxisRole("broadcast") if size == 1 else AxisRole("picked", start=index)
    if isinstance(index, Index) and index not in axes:
        return _bound_role(access, index, axes)
    if isinstance(index, Index) and index.size == size and _stands_alone(index, access.position):
        return AxisRole("kept", (axes[index],))  # most axes, so they are spared what follows
    free = free_indices(index)
    to = tuple(axes[each] for each in free if each in axes)
    if _reads_data(index):
        return AxisRole("gathered", to)
    if len(to) < len(free):
        return _window_role(access, index, to)
    # An index of the result that several axes share was merged from them.
    uses = Counter(
        each for other in access.position if not _reads_data(other) for each in free_indices(other)
    )
    is_shared = any(uses[each] > 1 for each in free)
    if len(free) == 1:
        return _moved_role(index, free[0].size, size, to, is_shared)
    terms = as_affine(index).terms
    if bounds(index) == (0, size - 1) and prod((bounds(term) or (0, 0))[1] + 1 for term, _ in terms) == size:
        return AxisRole("regrouped" if is_shared else "split", to)
    if len(terms) == 2 and bounds(index):
        return _window(as_affine(index), to, None)
    return AxisRole("regrouped" if is_shared else "other", to)


def _moved_role(index: CellExpr, length: int, size: int, to: tuple[int, ...], is_shared: bool) -> AxisRole:
    """Of an axis whose index depends on one index of the result, which has that `length`."""
    match index:
        case Apply(
            "wrapped" | "clamped" | "reflected" as border, (Index() | Affine(((Index(), 1),)) as inner, _)
        ):
            is_roll = border == "wrapped" and length == size
            return AxisRole("rolled" if is_roll else "padded", to, border, as_affine(inner).offset)
        case Index() | Affine(((Index(), _),)):
            ((_, step),), start = as_affine(index).terms, as_affine(index).offset
            if is_shared and length > 1:
                return AxisRole("diagonal", to, start=start)
            if (start, step, length) == (0, 1, size):
                return AxisRole("kept", to)
            is_inside = start >= 0 and start + step * (length - 1) < size
            return AxisRole(
                "reversed" if step < 0 else "sliced" if is_inside else "padded", to, None, start, step
            )
        case Apply("floor_divide" | "remainder", (Index() | Apply("floor_divide", (Index(), _)), _)):
            return AxisRole("merged" if is_shared else "repeated", to)
    return AxisRole("other", to)


def _bound_role(access: Access, index: Index, axes: dict[Index, int]) -> AxisRole:
    binder = access.binders[index]
    for guard in access.guards:
        free = free_indices(guard)
        to = tuple(axes[each] for each in free if each in axes and each not in access.position)
        match guard:
            case Apply("less_equal", (Index() as earlier, Index())) if earlier is index and to:
                return AxisRole("accumulated", to, binder.function)
            case Apply("equal", (target, Index() | Affine())) if index in free and _reads_data(target):
                return AxisRole("scattered", to, binder.function)
    at = binder.at if isinstance(binder, Along) else ()
    siblings = [each for each, other in access.binders.items() if other is binder]
    at = at[siblings.index(index) :][:1] if len(at) == len(siblings) else at
    to = tuple(dict.fromkeys(axes[each] for part in at for each in free_indices(part) if each in axes))
    return AxisRole("mixed" if to else "reduced", to, binder.function)


def _window_role(access: Access, index: CellExpr, to: tuple[int, ...]) -> AxisRole:
    """Of an axis whose index is arithmetic on bound indices, and perhaps on the result's."""
    taps = [each for each in free_indices(index) if each in access.binders]
    function = access.binders[taps[-1]].function
    match index:
        case Affine(((Apply("floor_divide", (Index(), _)), members), (Index(size), 1)), 0) if members == size:
            return AxisRole("grouped", to, function, size=size)
        case Affine(((Index(), _), (Index() as tap, _))) if to and taps == [tap]:
            return _window(index, to, function)
    return AxisRole("windowed", to, function) if to else AxisRole("reduced", to, function)


def _window(index: Affine, to: tuple[int, ...], function: str | None) -> AxisRole:
    (_, step), (tap, dilation) = index.terms
    return AxisRole("windowed", to, function, index.offset, step, (bounds(tap) or (0, 0))[1] + 1, dilation)
