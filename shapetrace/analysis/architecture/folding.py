"""Cuts a figure from an architecture: which components are open, and what is then seen."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from functools import cached_property
from heapq import heappop, heappush
from typing import NamedTuple

from shapetrace.analysis.architecture.captions import naming_call
from shapetrace.analysis.architecture.components import Component
from shapetrace.analysis.architecture.model import Architecture, Link

MAX_BOXES = 36
_FEW_BOXES = 4  # besides inputs and outputs. With fewer, even ideas are opened
_MAX_SOURCES = 3  # of one box. Beyond that, arrows that other arrows imply are left out


class State(NamedTuple):
    """Which components are replaced by their children."""

    opened: frozenset[Component]
    chosen: frozenset[Component] = frozenset()  # opened by the reader, and so framed in any case


class Figure:
    """The boxes, arrows and frames that are seen in one state. `FigureView` words and draws it."""

    def __init__(self, architecture: Architecture, state: State) -> None:
        self.architecture, self.state = architecture, state
        self.boxes: list[Component] = []
        """In an order in which all arrows lead forwards."""
        self._box_of: dict[Component, Component] = {}
        for component in architecture.numbers:
            parent = architecture.parents.get(component)
            if parent in self._box_of:
                self._box_of[component] = self._box_of[parent]
            elif parent and component not in state.opened:
                self._box_of[component] = component
                self.boxes.append(component)
        self.arrows = self._arrows()

    def _arrows(self) -> dict[tuple[Component, Component], Link]:
        into: dict[Component, dict[Component, Link]] = {box: {} for box in self.boxes}
        for (start, end), link in self.architecture.links.items():
            source, target = self._box_of[start], self._box_of[end]
            if source is not target and (source not in into[target] or into[target][source].tensor is None):
                into[target][source] = link
        above: dict[Component, set[Component]] = {}
        arrows = {}
        for target, links in into.items():
            implied = set().union(*(above[source] for source in links))
            above[target] = implied | links.keys()
            for source, link in links.items():
                if source not in implied or (link.tensor is not None and len(links) <= _MAX_SOURCES):
                    arrows[source, target] = link
        return arrows

    def shapes(self) -> dict[Component, int]:
        """A tensor for each box at which the shape changes by more than the order of its axes."""
        architecture, tensors = self.architecture, self.architecture.run.tensors
        results = {box: architecture.result_of(box) for box in self.boxes}
        sizes = {box: sorted(tensors[tensor].shape) for box, tensor in results.items() if tensor is not None}
        unchanged = {
            end for start, end in self.arrows if (sizes.get(start) == sizes.get(end) and end.form != "output")
        }
        # The output states it, directly below.
        unchanged |= {
            start
            for start, end in self.arrows
            if end.form == "output" and start.form != "input" and sizes.get(start) == sizes.get(end)
        }
        return {box: tensor for box, tensor in results.items() if tensor is not None and box not in unchanged}

    def arrow_names(self) -> dict[tuple[Component, Component], str]:
        """For each arrow from a box with several results, the variable that first held its own."""
        leaving: dict[Component, dict[Component, int]] = defaultdict(dict)
        for (start, end), link in self.arrows.items():
            if link.tensor is not None and start.form != "input":
                leaving[start][end] = link.node
        names: dict[tuple[Component, Component], str] = {}
        for start, nodes in leaving.items():
            if len(set(nodes.values())) > 1:
                names |= {(start, end): self.architecture.name_of_result(node) for end, node in nodes.items()}
        return names

    @cached_property
    def frames(self) -> list[Component]:
        """Those that get an outline, outermost first: repeats, chosen ones and the main modules."""
        architecture = self.architecture
        sizes = Counter(above for box in self.boxes for above in architecture.ancestry(box)[1:])
        framed: list[Component] = []
        for component in sorted(sizes, key=architecture.numbers.__getitem__):
            outer = [above for above in architecture.ancestry(component) if above in framed]
            call = naming_call(component.first)
            is_module = component.first.idea is not None or (call is not None and call.module is not None)
            is_wrapper = sizes[component] > 0.75 * sizes[outer[0] if outer else architecture.root]
            is_main = is_module and not is_wrapper and len(outer) < 2 and not any(o.repeats for o in outer)
            is_mostly_one = any(
                child.repeats and sizes[child] + 2 >= sizes[component] > 3 for child in component.children
            )
            if (
                component.repeats
                or component in self.state.chosen
                or (is_main and sizes[component] > 2 and not is_mostly_one)
            ):
                framed.append(component)
        return framed


class _Opener:
    """Opens components from the top down while they fit, and so leaves the deepest folded."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.opened: set[Component] = set()
        self.boxes = len(architecture.top.children)
        self._drawn: set[Hashable] = set()

    def _outline(self, component: Component) -> Hashable:
        """Equal for components whose insides would be drawn alike."""
        captions = self.architecture.captions
        return frozenset(captions.of(leaf).title for leaf in component.walk() if not leaf.children)

    def _is_worth_opening(self, component: Component) -> bool:
        """Ideas stay shut, and so do modules that have no weights, or whose like is open already."""
        weights = self.architecture.skeleton.weights
        if component is self.architecture.root or any(
            child.repeats and child.children for child in component.children
        ):
            return not component.first.idea or component is self.architecture.root
        if component.first.idea or (component.form != "group" and self._outline(component) in self._drawn):
            return False
        return any(op in weights for op in component.first.ops) or any(
            c.first.idea for c in component.children
        )

    def open_from(self, starts: list[Component], everything: bool, most: int) -> None:
        numbers = self.architecture.numbers
        waiting: list[tuple[int, int, Component]] = []
        for start in starts:
            heappush(waiting, (0, numbers[start], start))
        while waiting:
            depth, _, component = heappop(waiting)
            boxes = self.boxes + len(component.children) - 1
            if component.children and boxes <= most and (everything or self._is_worth_opening(component)):
                self.opened.add(component)
                self.boxes = boxes
                if component is not self.architecture.root and boxes > 3:
                    self._drawn.add(self._outline(component))
                for child in () if everything else component.children:
                    # A method of the same module is no level of its own.
                    is_method = child.form == "call" and not any(call.module for call in child.first.calls)
                    heappush(waiting, (depth + (not is_method), numbers[child], child))


def default_figure(architecture: Architecture, most: int = MAX_BOXES) -> Figure:
    opener = _Opener(architecture)
    opener.open_from(architecture.top.children, False, most)
    figure = Figure(architecture, State(frozenset(opener.opened)))
    if sum(box.form not in ("input", "output") for box in figure.boxes) < _FEW_BOXES:
        opener.open_from(figure.boxes, True, most)
        figure = Figure(architecture, State(frozenset(opener.opened)))
    return figure


def toggled(architecture: Architecture, state: State, component: Component, default: State) -> State:
    """With an open component closed, or a closed one opened as far as it is, or would be, by default."""
    inside = set(component.walk())
    if component in state.opened:
        return State(state.opened - inside, state.chosen - inside)
    if component in default.opened:
        return State(state.opened | (default.opened & inside), state.chosen)
    opener = _Opener(architecture)
    opener.boxes = len(component.children)
    opener.open_from(component.children, False, MAX_BOXES // 2)
    return State(state.opened | opener.opened | {component}, state.chosen | {component})
