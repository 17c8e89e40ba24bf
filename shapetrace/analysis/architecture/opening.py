"""Decides which components of an architecture are open: by default, and after a reader's click."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache
from heapq import heappop, heappush
from typing import NamedTuple

from shapetrace.analysis.architecture.components import Component, naming_call
from shapetrace.analysis.architecture.model import Architecture
from shapetrace.analysis.calls import has_own_class

MAX_BOXES = 36
_SMALL = 2  # children of a module that is told as well by its name
_ENOUGH_BOXES = 8  # with more, arithmetic is not opened just to have something to show
_FEW_BOXES = 3  # besides inputs and outputs. With no more than these, even ideas are opened


class State(NamedTuple):
    """Which components are replaced by their children."""

    opened: frozenset[Component]
    chosen: frozenset[Component] = frozenset()  # opened by the reader, and so framed in any case


Excess = Callable[[State], float]
"""By how much the figure in a state is too large or too tangled for a page: 0 if it fits."""


def _kind(component: Component) -> Hashable:
    """Equal for modules of one class, and for other components whose insides are alike."""
    call = naming_call(component.first)
    if call and has_own_class(call):
        return call.module
    return frozenset(child.key for child in component.children)


def _is_worth_opening(architecture: Architecture, component: Component) -> bool:
    """False for an idea, for attention with a few more layers, and for a call that is all arithmetic."""
    if component.first.idea or (
        architecture.captions.of(component).role == "attention" and not component.repeats
    ):
        return False
    parts = list(component.walk())
    has_layer = any(
        part.form == "layer" and architecture.skeleton.has_weights(part.first.ops) for part in parts
    )
    has_idea = any(part.first.idea and part.children for part in parts)
    return has_layer or has_idea or {"join", "norm"} <= {part.form for part in parts}


def _is_mostly_arithmetic(component: Component) -> bool:
    """Whether a module within a block would open into boxes that say less than its name."""
    formulas = sum(part.form == "formula" and not part.first.idea for part in component.walk())
    is_in_block = any(each.repeats and each.form != "group" for each in component.ancestry[1:])
    return formulas > 1 and is_in_block and not component.repeats


def _is_block(component: Component) -> bool:
    return component.repeats or any(child.form == "join" for child in component.children)


def _holds_blocks(component: Component) -> bool:
    return 2 * sum(_is_block(child) for child in component.children) >= len(component.children)


class _Opener:
    """Opens the components below `start` from the top down, so that the deepest and smallest stay folded."""

    def __init__(
        self,
        architecture: Architecture,
        start: Component,
        most: int,
        fits: Callable[[State], bool] | None = None,
    ) -> None:
        self.architecture, self._most, self._fits = architecture, most, fits
        self.opened = frozenset([start])
        self.boxes = set(start.children)
        self.history = [State(self.opened)]
        self._alike: dict[Hashable, list[Component]] = defaultdict(list)
        for component in start.walk():
            if component.children and not component.first.idea:
                self._alike[_kind(component)].append(component)
        self._waiting: list[tuple[float, int, int, Component]] = []
        self._reveal(start, 0)
        self._open_all()

    def _reveal(self, parent: Component, depth: int) -> None:
        for child in parent.children:
            if child.children and _is_worth_opening(self.architecture, child):
                # The bulk of a module is no deeper than the module.
                own = depth + (2 * len(child.ops) < len(parent.ops))
                heappush(self._waiting, (-len(child.ops) / 2**own, child.number, own, child))

    def _open_all(self) -> None:
        decided: set[Component] = set()
        while self._waiting:
            _, _, depth, component = heappop(self._waiting)
            if component in decided or (len(self.boxes) > _ENOUGH_BOXES and _is_mostly_arithmetic(component)):
                continue
            alike = self._alike[_kind(component)]
            step = [each for each in alike if each in self.boxes and each not in decided]
            if self._is_drawn_once(alike):
                # The fullest block explains the others. A plain chain of layers is told by its name.
                blocks = (each for each in step if _is_block(each) or _holds_blocks(each))
                step = sorted(blocks, key=lambda each: -len(each.children))[:1]
                decided.update(alike)
            decided.update(step)
            if step and not self.try_opening(step):
                is_large = len(step) > 1 and len(step[0].children) > 2 * _SMALL
                step = step[:1] if is_large and self.try_opening(step[:1]) else []
            for each in step:
                self._reveal(each, depth)

    def _is_drawn_once(self, alike: list[Component]) -> bool:
        """Whether to open only one of these like modules. Stages, wrappers and twin towers all open."""
        children = [child for each in alike for child in each.children]
        if len(alike) == 1 or any(child.repeats and child.children for child in children):
            return False
        if len(children) <= _SMALL * len(alike) and not alike[0].repeats:
            has_name = any(map(has_own_class, alike[0].first.calls))
            return has_name and len(alike) > 2 and not any(child.children for child in children)
        if len(alike) > 2:
            return True
        one, other = ({child.key for child in each.children} for each in alike)
        return (
            one == other
            and (alike[0].repeats or len(one) > 2 * _SMALL)
            and self.architecture.links.leads(*alike)
        )

    def try_opening(self, step: list[Component]) -> bool:
        opened = self.opened.union(step)
        boxes = self.boxes.difference(step).union(*(each.children for each in step))
        if len(boxes) > self._most or (self._fits and not self._fits(State(opened))):
            return False
        self.opened, self.boxes = opened, boxes
        self.history.append(State(opened))
        return True


def _opened_in_turn(architecture: Architecture, fits: Callable[[State], bool] | None) -> list[State]:
    ends = len(architecture.top) - 1
    opener = _Opener(architecture, architecture.root, MAX_BOXES - ends, fits)
    if len(opener.boxes) <= _FEW_BOXES and (closed := [box for box in opener.boxes if box.children]):
        opener.try_opening(closed)
    return opener.history


def default_state(architecture: Architecture, excess: Excess) -> State:
    """As far open as `MAX_BOXES` and the size of a page allow."""
    if not 0 < len(architecture.root.children) <= MAX_BOXES + 1 - len(architecture.top):
        return State(frozenset())
    # A fuller figure can be the narrower one, so the search goes back from the fullest, and then on again.
    states, excess = _opened_in_turn(architecture, None)[::-1], cache(excess)
    best = next((state for state in states if not excess(state)), None) or min(states, key=excess)
    if best is states[0]:
        return best
    return _opened_in_turn(
        architecture, lambda state: state.opened <= best.opened or excess(state) <= excess(best)
    )[-1]


def toggled(architecture: Architecture, state: State, component: Component, default: State) -> State:
    """With an open component closed, or a closed one opened as far as it is, or would be, by default."""
    inside = set(component.walk())
    if component in state.opened:
        return State(state.opened - inside, state.chosen - inside)
    if component in default.opened:
        return State(state.opened | (default.opened & inside), state.chosen)
    opened = _Opener(architecture, component, MAX_BOXES // 2).opened
    return State(state.opened | opened, state.chosen | {component})
