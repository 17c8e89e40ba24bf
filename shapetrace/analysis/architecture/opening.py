"""Decides which components of an architecture are open: by default, and after a reader's click."""

from collections import defaultdict
from collections.abc import Hashable
from heapq import heappop, heappush
from typing import NamedTuple

from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.model import Architecture

MAX_BOXES = 36
_FEW_BOXES = 3  # besides inputs and outputs. With no more than these, even ideas are opened


class State(NamedTuple):
    """Which components are replaced by their children."""

    opened: frozenset[Component]
    chosen: frozenset[Component] = frozenset()  # opened by the reader, and so framed in any case


def _kind(component: Component) -> Hashable:
    """Equal for components whose insides are alike."""
    return frozenset(child.key for child in component.children)


def _is_worth_opening(architecture: Architecture, component: Component) -> bool:
    """An idea stays shut, and so does a module that has neither weights nor ideas."""
    if component.first.idea:
        return False
    has_weights = any(op in architecture.skeleton.weights for op in component.first.ops)
    return has_weights or component.form == "group" or any(child.first.idea for child in component.children)


def _steps(architecture: Architecture, start: Component, room: int) -> list[list[Component]]:
    """What to open below `start` while it adds no more than `room` boxes, from the top down.

    Two that are alike open together. Of more, only the first opens, unless each holds a repeat to be counted.
    """
    alike: dict[Hashable, list[Component]] = defaultdict(list)
    for component in start.walk():
        alike[_kind(component)].append(component)
    steps: list[list[Component]] = []
    visible: set[Component] = set()
    decided: set[Component] = set()
    waiting: list[tuple[int, int, int, Component]] = []

    def reveal(parent: Component, depth: int) -> None:
        for child in parent.children:
            size = len(child.ops)
            if child.children and _is_worth_opening(architecture, child):
                visible.add(child)
                # The bulk of a module is no deeper than the module.
                heappush(waiting, (depth + (2 * size < len(parent.ops)), -size, architecture.numbers[child], child))

    reveal(start, 0)
    while waiting:
        depth, _, _, component = heappop(waiting)
        if component in decided:
            continue
        twins = [twin for twin in alike[_kind(component)] if twin in visible and twin not in decided]
        holds_repeat = any(child.repeats and child.children for child in component.children)
        is_common = len(alike[_kind(component)]) > 2 and not holds_repeat
        decided.update(alike[_kind(component)] if is_common else twins)
        step = twins[:1] if is_common else twins
        if (added := sum(len(each.children) - 1 for each in step)) <= room:
            room -= added
            steps.append(step)
            for each in step:
                reveal(each, depth)
    return steps


def default_states(architecture: Architecture) -> list[State]:
    """The fullest state that has at most `MAX_BOXES`, and then ever more folded ones, for where it is too large."""
    root = architecture.root
    if not root.children:
        return [State(frozenset())]
    room = MAX_BOXES - (len(architecture.top.children) - 1) - len(root.children)
    steps = [[root], *_steps(architecture, root, room)]
    opened = {component for step in steps for component in step}
    boxes = [child for parent in opened for child in parent.children if child not in opened]
    if len(boxes) <= _FEW_BOXES and sum(len(box.children) for box in boxes) <= room:
        steps += [[box] for box in sorted(boxes, key=architecture.numbers.__getitem__) if box.children]
    return [State(frozenset().union(*steps[:count])) for count in range(len(steps), 0, -1)]


def toggled(architecture: Architecture, state: State, component: Component, default: State) -> State:
    """With an open component closed, or a closed one opened as far as it is, or would be, by default."""
    inside = set(component.walk())
    if component in state.opened:
        return State(state.opened - inside, state.chosen - inside)
    if component in default.opened:
        return State(state.opened | (default.opened & inside), state.chosen)
    steps = _steps(architecture, component, MAX_BOXES // 2 - len(component.children))
    return State(state.opened.union([component], *steps), state.chosen | {component})
