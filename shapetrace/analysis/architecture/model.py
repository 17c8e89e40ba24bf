"""A run's architecture: the tree of its components, and the links along which values flow between them."""

from collections import defaultdict
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import NamedTuple

from shapetrace.analysis.architecture.building import TreeBuilder
from shapetrace.analysis.architecture.captions import Captions
from shapetrace.analysis.architecture.components import Component, Form, Occurrence
from shapetrace.analysis.architecture.scope import part_of_run, whole_run
from shapetrace.analysis.architecture.skeleton import Skeleton
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.records.schema import Call, tensors_in

_MAX_INPUTS, _MAX_OUTPUTS = 6, 4


class Link(NamedTuple):
    """The first flow of values from one leaf to another."""

    node: int  # of the skeleton, that it starts at
    tensor: int | None  # as it arrives; None if it goes through Python
    is_signal: bool  # as opposed to a mask or an index

    def is_stronger_than(self, other: "Link") -> bool:
        return (self.is_signal, self.tensor is not None) > (other.is_signal, other.tensor is not None)


def _ends(form: Form, nodes: list[int], most: int) -> list[Component]:
    """A component for each input or output. The last takes all that are too many."""
    shares = [[node] for node in nodes[: most - 1]] + [nodes[most - 1 :]]
    return [Component(form, None, [Occurrence(share)]) for share in shares if share]


class Architecture:
    """All that can be drawn of a run, or of the calls in `focus`. `folding` cuts figures from it.

    `top` holds the inputs, the model and the outputs. `links` leaves out the flow from one repeat to the
    next, which "×N" implies.
    """

    def __init__(self, flow: Dataflow, ideas: Ideas, focus: list[Call] | None = None) -> None:
        self.run, self.scope = flow.run, whole_run(flow.run, flow.tree.roots)
        patching = {op for idea in ideas if idea.role == "layout" and "patch" in idea.kind for op in idea.ops}
        masking = {op for idea in ideas if idea.role == "mask" for op in idea.ops}
        skeleton = Skeleton(flow, self.scope, patching, masking)
        if focus:
            self.scope = part_of_run(self.run, focus, skeleton.is_data)
            skeleton = Skeleton(flow, self.scope, patching, masking)
        self.skeleton = skeleton
        self.captions = Captions(skeleton)
        self.root = TreeBuilder(flow.tree, skeleton).build(self.scope.roots, ideas.outermost)
        body = [self.root] if self.root.first.ops else []
        inputs = _ends("input", self._drawn_inputs(), _MAX_INPUTS)
        outputs = _ends("output", self._drawn_outputs(), _MAX_OUTPUTS)
        self.top = Component("group", None, [Occurrence([])], inputs + body + outputs)
        self.numbers = {component: number for number, component in enumerate(self.top.walk())}
        """Parents come before their children, and a link's start before its end."""
        self.parents = {child: parent for parent in self.numbers for child in parent.children}
        self.leaves = [component for component in self.numbers if not component.children]
        self.links: dict[tuple[Component, Component], Link] = {}
        self.carried: dict[tuple[Component, Component], Link] = {}
        """From one round to the next of a recurrence: a repeat with the same weights each time."""
        self._chained: set[Component] = set()  # repeats that work on the one before
        self._owners = {path: leaf for leaf in reversed(self.leaves) for path in self.weights_of(leaf)}
        self._link()

    def _drawn_inputs(self) -> list[int]:
        """Those that are used other than for a mask: as numbers, as indices or by a layer."""
        skeleton, tensors = self.skeleton, self.run.tensors
        starts: dict[int, set[int]] = {node: {node} for node in skeleton.inputs}
        drawn: set[int] = set()
        for node, feeds in skeleton.feeds.items():
            for source, tensor, is_signal in feeds:
                if source not in starts or tensor is None:
                    continue
                is_index = "int" in tensors[tensor].dtype
                if node not in skeleton.families and node not in skeleton.outputs:
                    starts.setdefault(node, set()).update(starts[source])
                elif is_signal or is_index or node in skeleton.weights or node in skeleton.outputs:
                    drawn |= starts[source]
        return sorted(drawn) or [node for node in skeleton.inputs if node in skeleton.users]

    def _drawn_outputs(self) -> list[int]:
        """Without those after the first that collect many tensors, such as a cache or every layer's state."""
        names = self.skeleton.outputs
        return [
            node for place, node in enumerate(names) if not place or len(self.scope.outputs[names[node]]) <= 2
        ]

    def _link(self) -> None:
        leaf_of = {node: leaf for leaf in self.leaves for node in leaf.ops}
        arriving: dict[int | Component, dict[Component, Link]] = defaultdict(dict)  # at each hub and leaf
        for node, feeds in self.skeleton.feeds.items():
            known = arriving[leaf_of.get(node, node)]
            for source, tensor, is_signal in feeds:
                own = {leaf_of[source]: Link(source, tensor, is_signal)} if source in leaf_of else None
                for leaf, first in (own or arriving[source]).items():
                    link = Link(
                        first.node, None if first.tensor is None else tensor, is_signal and first.is_signal
                    )
                    if leaf not in known or link.is_stronger_than(known[leaf]):
                        known[leaf] = link
        for end in self.leaves:
            for start, link in arriving[end].items():
                if self.numbers[start] < self.numbers[end]:
                    self.links[start, end] = link
                elif start is not end or (start.form != "join" and self._feeds_its_next(start)):
                    around = self.ancestry(self.common_parent(start, end))
                    self._chained.update(around)
                    if link.is_signal and self._reuses_weights(next((c for c in around if c.repeats), end)):
                        self.carried[start, end] = link
            if end.form == "join" and self.is_partial(end):
                self._link_late_join(end, leaf_of)

    def _feeds_its_next(self, leaf: Component) -> bool:
        pairs = pairwise(leaf.occurrences[:3])
        return any(self.skeleton.is_fed_by(later.ops, earlier.ops) for earlier, later in pairs)

    def _link_late_join(self, join: Component, leaf_of: dict[int, Component]) -> None:
        """A residual sum that the first repeat lacks gets the arrow that it would have had there."""
        repeat, op = next((each for each in self.ancestry(join) if each.repeats), join), join.first.ops[0]
        own = next(occurrence.ops for occurrence in repeat.occurrences if op in occurrence.ops)
        skipped = self.skeleton.sources_of(op).difference(own) if own is not repeat.first.ops else ()
        entries = {leaf_of.get(user) for node in skipped for user in self.skeleton.users[node] if user in own}
        for (source, entry), link in list(self.links.items()):
            if entry in entries and entry is not join and self.numbers[source] < self.numbers[repeat]:
                self.links.setdefault((source, join), link)

    def ancestry(self, component: Component) -> list[Component]:
        """From the component itself up to, but without, `top`."""
        chain = [component]
        while (parent := self.parents[chain[-1]]) is not self.top:
            chain.append(parent)
        return chain

    def common_parent(self, one: Component, other: Component) -> Component:
        above = set(self.ancestry(other))
        return next((component for component in self.ancestry(one) if component in above), self.top)

    def path_of(self, component: Component) -> str:
        """Its module's, with a star where the repeats differ: `layers.*.mlp`, but `layers` for `layers.*`."""
        calls, ends = self.run.calls, (component.first, component.occurrences[-1])
        one, other = (
            (each.calls or [calls[self.run.ops[each.ops[0]].call]])[0].path.split(".") for each in ends
        )
        return ".".join(name if name == last else "*" for name, last in zip(one, other)).removesuffix(".*")

    def has_weights(self, component: Component) -> bool:
        return not self.skeleton.weights.keys().isdisjoint(component.first.ops)

    def leads_to(self, start: Component, end: Component) -> bool:
        reached = set(start.walk())
        for source, target in sorted(self.links, key=lambda link: self.numbers[link[0]]):
            if source in reached:
                reached.add(target)
        return not reached.isdisjoint(end.walk())

    def count_parameters(self, component: Component) -> int:
        return sum(self._sizes.get(path, 0) for path in self.weights_of(component))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: prod(parameter.shape) for parameter in self.run.parameters for name in parameter.names}

    def weights_of(self, component: Component) -> list[str]:
        """The paths of the parameters that it uses, in all its repeats."""
        return self._weights(component.ops)

    def _weights(self, ops: list[int]) -> list[str]:
        weights = self.skeleton.weights
        return list(dict.fromkeys(path for op in ops if op in weights for path in sorted(weights[op])))

    def is_partial(self, component: Component) -> bool:
        """Whether some repeats of a frame around it lack it."""
        chain = self.ancestry(component)
        return any(len(part.counts) < len(parent.occurrences) for part, parent in pairwise(chain))

    def _reuses_weights(self, repeat: Component) -> bool:
        first, *second = (self._weights(occurrence.ops) for occurrence in repeat.occurrences[:2])
        return bool(first) and [first] == second

    def remarks_on(self, component: Component) -> list[Phrase]:
        """How its repeats or its weights relate to others."""
        remarks, parent = [], self.parents[component]
        if parent is not self.top and len(component.counts) < len(parent.occurrences):
            remarks.append(
                phrase("figure.partial", count=len(component.counts), total=len(parent.occurrences))
            )
        if component.repeats:
            remarks += [phrase("figure.parallel")] * (component not in self._chained)
            remarks += [phrase("figure.shared")] * self._reuses_weights(component)
        for path in self._weights(component.first.ops) if not component.children else ():
            if (owner := self._owners[path]) is not component and not component.repeats:
                is_same_module = self.path_of(owner) == self.path_of(component)
                name = self.captions.of(owner).title
                return [
                    *remarks,
                    phrase("figure.again") if is_same_module else phrase("figure.tied", name=name),
                ]
        return remarks

    def tensors_of(self, end: Component) -> list[int]:
        """Those that an input or output stands for."""
        skeleton, scope = self.skeleton, self.scope
        names, tensors = (
            (skeleton.inputs, scope.inputs) if end.form == "input" else (skeleton.outputs, scope.outputs)
        )
        return [tensor for node in end.first.ops for tensor in tensors[names[node]]]

    def result_of(self, component: Component) -> int | None:
        """The tensor that it hands on. None if it has no single shape, as in repeats of different sizes."""
        if component.form in ("input", "output"):
            results = self.tensors_of(component)
        else:
            results = [tensor for each in component.occurrences for tensor in self._results(each)]
        return results[0] if len({self.run.tensors[tensor].shape for tensor in results}) == 1 else None

    def _results(self, occurrence: Occurrence) -> list[int]:
        """Those of its call or idea that are used later, or else its last op's."""
        skeleton, own = self.skeleton, set(occurrence.ops)
        ends = [tensor for call in occurrence.calls[:1] for tensor in tensors_in(call.result)]
        ends = ends or list(occurrence.idea.outputs if occurrence.idea else ())
        made = [(tensor, node) for tensor in ends if (node := skeleton.origin_of(tensor)) in own]
        used = [tensor for tensor, node in made if not own.issuperset(skeleton.users.get(node or 0, ()))]
        return used or list(self.run.ops[occurrence.ops[-1]].outputs[:1])

    def name_of_result(self, box: Component, op: int) -> str:
        """The variable that held one of a box's results, if it has a telling name."""
        results = [
            tensor for each in box.occurrences[-1:] + box.occurrences[:1] for tensor in self._results(each)
        ]
        own = [tensor for tensor in results if self.skeleton.origin_of(tensor) == op]
        names = (
            name for tensor in (*own, *self.run.ops[op].outputs) for name in self.run.tensors[tensor].names
        )
        return next((name for name in names if len(name) > 1 and name != "input"), "")
