"""Finds each arrow a free line to run along, with as few bends and crossings as there is room for."""

from shapetrace.report.diagrams.figure.grid import (
    GridBox,
    Level,
    Patch,
    Wire,
    in_rows,
    nearest_free,
)
from shapetrace.report.diagrams.figure.parts import NOTE_SIZE, text_width

CLEARANCE = 13  # between a line and anything beside it
_SIDE_ROOM = 20  # for a bend and an arrowhead
_WRONG_SIDE_COST = 40  # residuals belong on the left, and second results on the right
CROSSING_COST = 150  # as a detour, in pixels


def _in_the_way(wire: Wire, patches: list[Patch]) -> list[Patch]:
    """The frames around its own ends are open to it."""
    own = {*wire.source.frames, *wire.target.frames}
    return [
        p
        for p in patches
        if p not in own and type(p) is not Level and not (p.wire and wire.may_share(p.wire))
    ]


def _is_free(patches: list[Patch], top: int, bottom: int, x: float) -> bool:
    return not any(p.start - CLEARANCE + 1 < x < p.end + CLEARANCE - 1 for p in in_rows(patches, top, bottom))


def _between(patches: list[Patch], row: int, one: float, other: float) -> list[Patch]:
    low, high = (one, other) if one < other else (other, one)
    return [p for p in patches if p.top <= row <= p.bottom and low < p.end and p.start < high]


def crossed_patches(patches: list[Patch], row: int, one: float, other: float) -> list[Patch]:
    """What a level line between two places would cross, other than what stands at those."""
    return [patch for patch in _between(patches, row, one, other) if patch.x not in (one, other)]


def _straight_line(wire: Wire, patches: list[Patch]) -> float | None:
    """Below the source or above the target, if nothing stands there."""
    (row, start), target = wire.start, wire.target
    if row >= target.top:
        return None
    for x in (target.x,) if wire.fork else (start, target.x):
        if not patches or _is_free(patches, row + 1, target.top - 1, x):
            return x
    return None


def _label_room(wire: Wire) -> float:
    return _SIDE_ROOM + sum(text_width(line.text, NOTE_SIZE) for line in wire.arrow.lines)


def _side_line(wire: Wire, patches: list[Patch], everything: list[Patch]) -> float:
    """The cheapest line beside all that stands between the two ends."""
    (row, start), source, target = wire.start, wire.source, wire.target
    first = row + 1 - wire.is_offshoot if row < target.top else target.top
    last = max(target.top, row)
    # It runs outside any frame that holds only one of its ends.
    outlines = set(target.frames).symmetric_difference(wire.origin.frames)
    beside = in_rows([*patches, *outlines.intersection(everything)], first, last)
    if row < target.top:  # it turns in above the target's shape
        beside.remove(target)
    taken = [(patch.start - CLEARANCE, patch.end + CLEARANCE) for patch in beside]
    taken.append((target.x - target.width / 2 - _SIDE_ROOM, target.x + target.width / 2 + _SIDE_ROOM))
    if wire.is_offshoot:
        reach = source.width / 2 + _label_room(wire)
        taken.append((source.x - reach, source.x + reach))
    shared = [
        patch.x
        for patch in in_rows(everything, first, last)
        if wire.may_share(patch.wire) and type(patch) is Patch
    ]

    turn = row + (row < target.top)
    leaving, arriving = in_rows(patches, turn, turn), in_rows(patches, target.top, target.top)

    def cost(x: float) -> float:
        crossed = crossed_patches(leaving, turn, start, x) + crossed_patches(
            arriving, target.top, x, target.x
        )
        is_on_wrong_side = (x > target.x) != wire.is_offshoot
        detour = abs(x - start) + abs(x - target.x)
        return detour + CROSSING_COST * (len(crossed) - (x in shared)) + _WRONG_SIDE_COST * is_on_wrong_side

    return min(dict.fromkeys(nearest_free(taken, dict.fromkeys([target.x, start, *shared]))), key=cost)


def _may_join(wire: Wire, other: Wire) -> bool:
    """On a level stretch: into one box, or out of one."""
    return wire.target is other.target or (wire.owner == other.owner and other.leaves == "side")


def _take_level(wire: Wire, node: GridBox, x: float, room: float, everything: list[Patch]) -> bool:
    """Join `x` to the side of a box, if the row is free between them but for lines that cross it."""
    if abs(x - node.x) < node.width / 2 + room - 1:
        return False
    row = in_rows(everything, node.top, node.top)
    patches = _in_the_way(wire, row)
    patches += [p for p in row if isinstance(p, Level) and p.wire and not _may_join(wire, p.wire)]
    if node is wire.target and wire.start[0] < node.top:  # its shape is written further down
        patches.remove(node)
    crossed = _between(patches, node.top, node.x + (1 if x > node.x else -1), x)
    if not _is_free(patches, node.top, node.top, x):
        return False
    if any(patch is not node and type(patch) is not Patch for patch in crossed):
        return False
    everything.append(Level(node.top, node.top, min(x, node.x), 0, abs(x - node.x), wire))
    return True


def route(wire: Wire, everything: list[Patch]) -> None:
    """Set the wire's line and the sides that it uses, and add the room that it takes to `everything`."""
    (row, start), source, target = wire.start, wire.source, wire.target
    others = [patch.wire for patch in everything if patch.wire and patch.wire.source is source]
    wire.is_offshoot = not wire.fork and any(
        o.arrow.lines != wire.arrow.lines and o.target.x == start for o in others
    )
    wire.is_offshoot |= row >= target.top
    # Most arrows lead to the next row, and nothing can be in their way.
    near = [] if row + 1 == target.top else in_rows(everything, min(row, target.top), max(row, target.top))
    patches = _in_the_way(wire, near) if near else []
    straight = _straight_line(wire, patches)
    x = _side_line(wire, patches, everything) if straight is None else straight
    may_turn_in = not wire.is_trunk and (
        straight is None or target.box.kind == "join" or row + 1 < target.top
    )
    if may_turn_in and _take_level(wire, target, x, _SIDE_ROOM, everything):
        wire.enters = "side"
    if wire.is_offshoot and _take_level(wire, source, x, _label_room(wire), everything):
        wire.leaves = "side"
    if row < target.top:
        stops_above = wire.enters == "top" and straight is not None
        top, bottom = row + (wire.leaves == "bottom"), target.top - stops_above
    else:
        top, bottom = target.top, row
    wire.line = Patch(top, bottom, x, wire=wire)
    everything.append(wire.line)
