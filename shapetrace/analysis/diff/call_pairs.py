"""Which call of one run stands for which of the other: modules before the ops are paired, the rest after."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from itertools import chain

from shapetrace.analysis.diff.compared_run import UNPAIRED, ComparedRun
from shapetrace.analysis.diff.sequences import align
from shapetrace.analysis.diff.weights import without_indices
from shapetrace.records.schema import Call

_MAX_UNWRAPPED = 4  # levels of modules that one run may have around what both share
_MAX_LEVELS = 6
_MIN_OVERLAP = 0.25  # for calls of different names


def _name(call: Call) -> Hashable:
    return without_indices(call.path).rpartition(".")[2], call.module


class _Modules:
    """The calls of modules that have code. Methods and functions between them are looked through."""

    def __init__(self, side: ComparedRun) -> None:
        self.side, calls = side, side.run.calls
        self.children: dict[int | None, list[Call]] = defaultdict(list)
        nearest: dict[int | None, int | None] = {None: None}
        for call in calls:
            is_module = call.parent is not None and call.kind == "code" and call.module is not None
            nearest[call.id] = call.id if is_module else nearest[call.parent]
            if is_module:
                self.children[nearest[call.parent]].append(call)
        contents: list[list[int]] = [[] for _ in calls]
        for op in side.run.ops:
            contents[op.call].append(side.signatures[op.id])
        self.contents = [0] * len(calls)
        for call in reversed(calls):
            self.contents[call.id] = side.numbers[tuple(contents[call.id])]
            if call.parent is not None:
                contents[call.parent].append(self.contents[call.id])

    def keys(self, call: Call) -> tuple[Hashable, ...]:
        return (_name(call), self.contents[call.id]), _name(call)

    def keys_if_renamed(self, call: Call) -> tuple[Hashable, ...]:
        return self.contents[call.id], call.module

    def inside(self, calls: list[Call]) -> list[Call]:
        return [inner for call in calls for inner in self.children.get(call.id) or [call]]

    def scopes(self, numbers: dict[int, int]) -> list[int]:
        """For each op, the number of the nearest call around it that has one."""
        nearest: dict[int | None, int] = {None: 0}
        for call in self.side.run.calls:
            nearest[call.id] = numbers.get(call.id, nearest[call.parent])
        return [nearest[op.call] for op in self.side.run.ops]


def _paired_by_path(left: list[Call], right: list[Call]) -> list[tuple[Call, Call]]:
    """A module that has a name of its own and runs once is found wherever its line has moved."""
    times = Counter(call.path for call in left), Counter(call.path for call in right)
    by_path = {(call.path, call.module): call for call in right}
    return [
        (call, by_path[call.path, call.module])
        for call in left
        if times[0][call.path] == times[1][call.path] == 1 and not call.path[-1:].isdecimal()
        if (call.path, call.module) in by_path
    ]


def _paired_siblings(old: _Modules, new: _Modules, parents: tuple) -> list[tuple[Call, Call]]:
    left, right = old.children[parents[0]], new.children[parents[1]]
    pairs: list[tuple[Call, Call]] = []
    for _ in range(_MAX_UNWRAPPED):
        pairs += _paired_by_path(left, right)
        left, right = _unpaired(left, right, pairs)
        pairs += align(left, right, old.keys, new.keys)
        left, right = _unpaired(left, right, pairs)
        if not (left and right):
            break
        # One side's modules may wrap what the other has at this level.
        if _share_a_name(old.inside(left), right):
            left = old.inside(left)
        elif _share_a_name(left, new.inside(right)):
            right = new.inside(right)
        else:
            pairs += align(left, right, old.keys_if_renamed, new.keys_if_renamed)
            left, right = _unpaired(left, right, pairs)
            left, right = old.inside(left), new.inside(right)
    return pairs


def _share_a_name(left: list[Call], right: list[Call]) -> bool:
    return not set(map(_name, left)).isdisjoint(map(_name, right))


def _unpaired(left: list[Call], right: list[Call], pairs: list[tuple[Call, Call]]) -> tuple[list, list]:
    lefts, rights = {call.id for call, _ in pairs}, {call.id for _, call in pairs}
    return [call for call in left if call.id not in lefts], [call for call in right if call.id not in rights]


def shared_scopes(before: ComparedRun, after: ComparedRun) -> tuple[list[int], list[int]]:
    """A number for each op of each run, equal for ops that ran in corresponding modules."""
    old, new = _Modules(before), _Modules(after)
    pairs: list[tuple] = [(None, None)]
    for parents in pairs:
        pairs += [(left.id, right.id) for left, right in _paired_siblings(old, new, parents)]
    return (
        old.scopes({left: number for number, (left, _) in enumerate(pairs)}),
        new.scopes({right: number for number, (_, right) in enumerate(pairs)}),
    )


def _upwards(side: ComparedRun, call: int) -> list[int]:
    calls = [call]
    while len(calls) < _MAX_LEVELS and (parent := side.run.calls[calls[-1]].parent) is not None:
        calls.append(parent)
    return calls


def paired_calls(before: ComparedRun, after: ComparedRun) -> dict[int, int]:
    """Calls with code whose ops are largely each other's partners."""
    owners = Counter(
        (before.step_of(op)[0].id, after.step_of(partner)[0].id)
        for op, partner in enumerate(before.partners)
        if partner != UNPAIRED
    )
    shared: Counter[tuple[int, int]] = Counter()
    for (left, right), count in owners.items():
        rights = _upwards(after, right)
        for outer in _upwards(before, left):
            for other in rights:
                shared[outer, other] += count

    ranked = []
    for (left, right), count in shared.items():
        old, new = before.run.calls[left], after.run.calls[right]
        overlap = 2 * count / (old.end_op - old.first_op + new.end_op - new.first_op or 1)
        if old.name == new.name or overlap >= _MIN_OVERLAP:
            other_method = old.name.rpartition(".")[2] != new.name.rpartition(".")[2]
            ranked.append((old.name != new.name, -overlap, other_method, left, right))
    roots = [(old.id, new.id) for old, new in zip(before.flow.tree.roots, after.flow.tree.roots)]
    pairs: dict[int, int] = {}
    taken: set[int] = set()
    for left, right in chain(roots, (entry[-2:] for entry in sorted(ranked))):
        if left not in pairs and right not in taken:
            pairs[left] = right
            taken.add(right)
    return dict(sorted(pairs.items()))
