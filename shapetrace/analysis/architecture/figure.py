"""What is seen of an architecture when some of its components are open: boxes, arrows, shapes and frames."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from functools import cached_property
from operator import attrgetter

from shapetrace.analysis.architecture.building import sign_of
from shapetrace.analysis.architecture.captions import CaptionText
from shapetrace.analysis.architecture.components import Component, naming_call
from shapetrace.analysis.architecture.links import Ends, LeafLink
from shapetrace.analysis.architecture.model import Architecture
from shapetrace.analysis.architecture.opening import State
from shapetrace.analysis.calls import has_own_class
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.ops import BoundOp

_MAX_SOURCES = 5  # of one box. Beyond that, arrows that other arrows imply are left out
_MAX_CARRIED = 4
_NUMBER = attrgetter("number")
_MAX_NESTING = 2  # of frames that only name a module


def _in_any_order(shape: Iterable[str]) -> list[str]:
    return sorted(size for size in shape if size != "1")


def _ending(path: list[str], length: int) -> str:
    """The last names of a path, and more if it would begin with a number or a star."""
    while length < len(path) and not path[-length].isidentifier():
        length += 1
    return ".".join(path[-length:])


class Figure:
    """The boxes, arrows and frames that are seen in one state. `FigureView` words and draws it."""

    def __init__(self, architecture: Architecture, state: State) -> None:
        self.architecture, self.state = architecture, state
        self.boxes: list[Component] = []
        """In an order in which all arrows lead forwards."""
        self._box_of: dict[Component, Component] = {}
        waiting = architecture.top[::-1]
        while waiting:
            if (component := waiting.pop()) in state.opened:
                waiting += reversed(component.children)
            else:
                self.boxes.append(component)
                self._box_of |= dict.fromkeys(component.walk(), component)
        self.arrows = self._arrows()

    def _arrows(self) -> dict[Ends, LeafLink]:
        into: dict[Component, dict[Component, LeafLink]] = {box: {} for box in self.boxes}
        for (start, end), link in self.architecture.links.forward.items():
            source, target = self._box_of[start], self._box_of[end]
            if source is not target and (
                source not in into[target] or link.is_stronger_than(into[target][source])
            ):
                into[target][source] = link
        above: dict[Component, set[Component]] = {}
        arrows: dict[Ends, LeafLink] = {}
        for target, links in into.items():
            implied = set().union(*map(above.__getitem__, links))
            above[target] = implied | links.keys()
            if implied.isdisjoint(links):
                arrows |= {(source, target): link for source, link in links.items()}
                continue
            signals = sorted((source for source in links if links[source].is_signal), key=_NUMBER)
            kept = signals if len(signals) <= _MAX_SOURCES else [signals[0], signals[-1]]
            for partial in (other for other in links if other.is_partial):
                # Where a repeat lacks a box, the flow passes it by, as its dashed outline says.
                kept = [s for s in kept if s not in into[partial] or self._reads_both(target, s, partial)]
            for source, link in links.items():
                if source not in implied or source in kept:
                    arrows[source, target] = link
        return arrows

    def _reads_both(self, target: Component, one: Component, other: Component) -> bool:
        """Whether one op takes values from both boxes, as a residual sum does."""
        first, second = set(one.ops), set(other.ops)
        sources = map(self.architecture.skeleton.sources_of, target.ops)
        return any(nodes & first and nodes & second for nodes in sources)

    def carried(self) -> dict[Ends, LeafLink]:
        """The arrows that lead back, to the next round of a recurrence. Many of them would only confuse."""
        links, found = self.architecture.links, {}
        leading_on = {source for source, _ in self.arrows}
        for (start, end), link in links.carried.items():
            source, target = self._box_of[start], self._box_of[end]
            is_wanted = target is end or source not in leading_on or links.is_recurrent(start, end)
            if source is not target and is_wanted:
                found[source, target] = link
        return found if len(found) <= _MAX_CARRIED else {}

    def is_subtracted(self, source: Component, target: Component) -> bool:
        """Whether an arrow brings a ⊖ its second operand, and not its first."""
        skeleton, op = self.architecture.skeleton, target.first.ops[0]
        if target.form != "join" or sign_of(skeleton, op) != "−":
            return False
        operands = BoundOp(skeleton.run, skeleton.run.ops[op]).ordered_operands
        origins = (skeleton.origin_of(operand.id) for operand in operands)
        return [origin in source.ops for origin in origins] == [False, True]

    def shapes(self) -> dict[Component, int]:
        """A tensor for each box whose shape a reader could not tell from the boxes before it.

        A new order of the axes is no change. A join states it for its parts, and an output for its source.
        """
        architecture = self.architecture
        results = {box: tensor for box in self.boxes if (tensor := architecture.results.of(box)) is not None}
        sources, targets = defaultdict(list), defaultdict(list)
        for start, end in self.arrows:
            sources[end].append(start)
            targets[start].append(end)
        known: dict[Component, list[str]] = {}
        stated = {}
        for box, tensor in results.items():
            shape, caption = architecture.captions.shape_of(tensor), architecture.captions.of(box)
            before = _in_any_order((*shape[:-1], caption.width_before) if caption.width_before else shape)
            is_plain = any(known.get(source) == before for source in sources[box])
            later = [
                end for end in targets[box] if end in results and self._states_shape(end, results[end], shape)
            ]
            if box.is_end or not (is_plain or (later and later == targets[box])):
                stated[box] = tensor
            if is_plain or box in stated:
                known[box] = _in_any_order(shape)
        return stated

    def _states_shape(self, end: Component, result: int, shape: list[str]) -> bool:
        if end.form == "join":
            return True
        own = self.architecture.captions.shape_of(result)
        return end.form == "output" and _in_any_order(own) == _in_any_order(shape)

    @cached_property
    def arrow_names(self) -> dict[Ends, Phrase | str]:
        """For each arrow from a box with several results, the variable that first held its own."""
        leaving: dict[Component, dict[Component, int]] = defaultdict(dict)
        for (start, end), link in self.arrows.items():
            if link.tensor is not None and start.children:
                leaving[start][end] = link.node
        names: dict[Ends, Phrase | str] = {}
        for start, nodes in leaving.items():
            if len(set(nodes.values())) > 1:
                names |= {
                    (start, end): self.architecture.results.name_of(start, node)
                    for end, node in nodes.items()
                }
        # A join with one arrow would seem to have nothing to join.
        arriving = Counter(end for _, end in (*self.arrows, *self.carried()))
        for start, end in self.arrows:
            left = (each for each in start.ancestry if each.repeats and each not in end.ancestry)
            if end.form == "join" and arriving[end] == 1 and any(left):
                names.setdefault((start, end), phrase("figure.each_repeat"))
        return names

    def details(self) -> dict[Component, list[CaptionText]]:
        """What each box and frame says besides its title. An idea's contents are listed only once."""
        architecture, paths = self.architecture, self._telling_paths()
        details: dict[Component, list[CaptionText]] = {}
        listed = set()
        for component in (*self.frames, *self.boxes):
            caption, path = architecture.captions.of(component), paths.get(component)
            is_known = component.children and (path or component in self.frames or caption.title in listed)
            if component.first.idea and not is_known:
                listed.add(caption.title)
            own = () if is_known else caption.details
            details[component] = [*filter(None, [path]), *own, *architecture.remarks_on(component)]
        return details

    def _telling_paths(self) -> dict[Component, str]:
        """The shortest paths that tell apart modules of one name, and like layers with one source."""
        architecture = self.architecture
        alike: dict[Hashable, list[Component]] = defaultdict(list)
        for component in (*self.boxes, *self.frames):
            if (
                component.children
                and not component.first.idea
                and architecture.skeleton.has_weights(component.first.ops)
            ):
                alike[self.frame_around(component), architecture.captions.of(component).title].append(
                    component
                )
        for source, box in self.arrows:
            if box.form == "layer" and not self.arrow_names.get((source, box)):
                alike[self.frame_around(box), source, architecture.captions.of(box)].append(box)
        told: dict[Component, str] = {}
        for group in alike.values():
            paths = [architecture.path_of(component).split(".") for component in group] if group[1:] else []
            for length in range(1, max(map(len, paths), default=0) + 1):
                endings = [_ending(path, length) for path in paths]
                if len(set(endings)) == len(endings) and all(endings):
                    # A bare number, as in a `Sequential`, would be taken for a count.
                    told |= {each: end for each, end in zip(group, endings) if re.search(r"[^\d.*]", end)}
                    break
        return told

    def frame_around(self, component: Component) -> Component | None:
        return next(filter(self.frames.__contains__, component.ancestry[1:]), None)

    @cached_property
    def frames(self) -> list[Component]:
        """Those that get an outline, outermost first: repeats, chosen ones and the main modules."""
        architecture = self.architecture
        sizes = Counter(above for box in self.boxes for above in box.ancestry[1:])
        folded = {architecture.captions.of(box).title for box in self.boxes if box.form == "call"}
        framed: list[Component] = []
        for component in sorted(sizes, key=_NUMBER):
            outer = [above for above in component.ancestry if above in framed]
            explains = component.form == "call" and architecture.captions.of(component).title in folded
            explains &= component is not architecture.root
            if (
                component.repeats
                or component in self.state.chosen
                or component.first.idea
                or explains
                or _is_main(component, outer, sizes)
            ):
                framed.append(component)
        return framed


def _is_main(component: Component, outer: list[Component], sizes: Counter[Component]) -> bool:
    """Whether an outline around a module would say more than those around it and inside it do."""
    call, size = naming_call(component.first), sizes[component]
    named = [frame for frame in outer if frame.form != "group"]
    smallest = 4 if any(frame.repeats for frame in named) else 3
    if not (call and has_own_class(call)) or size < smallest or len(named) >= _MAX_NESTING:
        return False
    is_in_loop = bool(outer) and outer[0].form == "group"  # whose frame does not have the module's name
    is_wrapper = not is_in_loop and size > 0.75 * (sizes[named[0]] if named else max(sizes.values()))
    holds_stack = any(
        child.repeats and child.children and max(sizes[child], 1) + 2 >= size for child in component.children
    )
    return not is_wrapper and not holds_stack
