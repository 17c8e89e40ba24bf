"""A run's architecture: the tree of its components, with their links, words and results."""

from functools import cached_property
from math import prod

from shapetrace.analysis.architecture.building import TreeBuilder
from shapetrace.analysis.architecture.captions import Captions
from shapetrace.analysis.architecture.components import Component, ComponentKind, ComponentRun
from shapetrace.analysis.architecture.links import LeafLinks
from shapetrace.analysis.architecture.results import Results
from shapetrace.analysis.architecture.scope import MAX_OUTPUTS, part_of_run, whole_run
from shapetrace.analysis.architecture.skeleton import Skeleton
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.phrases import Phrase, phrase
from shapetrace.records.schema import Call

_MAX_INPUTS = 6
# Ideas that get a box, though they only move cells or may work on indices.
_ALWAYS_SHOWN = ("patching", "period_folding", "repeated_upsampling", "sinusoids")


def _ends(form: ComponentKind, nodes: list[int], most: int) -> list[Component]:
    """A component for each input or output. The last takes all that are too many."""
    shares = [[node] for node in nodes[: most - 1]] + [nodes[most - 1 :]]
    return [Component(form, None, [ComponentRun(share)]) for share in shares if share]


def _drawn_inputs(skeleton: Skeleton, wanted: set[int]) -> list[int]:
    """Those that are used other than for a mask: as numbers, as indices or by a layer."""
    starts: dict[int, set[int]] = {node: {node} for node in skeleton.inputs}
    drawn: set[int] = set()
    for node, feeds in skeleton.feeds.items():
        for source, tensor, is_signal in feeds:
            if source not in starts or tensor is None:
                continue
            is_index = "int" in skeleton.run.tensors[tensor].dtype
            if node not in skeleton.families and node not in skeleton.ends:
                starts.setdefault(node, set()).update(starts[source])
            elif is_signal or is_index or node in wanted or node in skeleton.weights or node in skeleton.ends:
                drawn |= starts[source]
    return sorted(drawn) or [node for node in skeleton.inputs if node in skeleton.users]


def _drawn_outputs(skeleton: Skeleton) -> list[int]:
    """The first few, without those that collect many tensors, such as a cache or every layer's state."""
    further = [node for node in skeleton.outputs[1:] if len(skeleton.ends[node].tensors) <= 2]
    return (skeleton.outputs[:1] + further)[:MAX_OUTPUTS]


class Architecture:
    """All that can be drawn of a run, or of the calls in `focus`. A `Figure` is cut from it.

    `top` holds the inputs, the model (`root`) and the outputs.
    """

    def __init__(self, flow: Dataflow, ideas: Ideas, focus: list[Call] | None = None) -> None:
        self.run, scope = flow.run, whole_run(flow.run, flow.tree.roots)
        wanted = {op for idea in ideas if idea.kind in _ALWAYS_SHOWN for op in idea.ops}
        masking = {op for idea in ideas if idea.role == "mask" for op in idea.ops}
        skeleton = Skeleton(flow, scope, wanted, masking)
        if focus:
            scope = part_of_run(self.run, focus, skeleton.is_data)
            skeleton = Skeleton(flow, scope, wanted, masking)
        self.skeleton, self.captions, self.results = skeleton, Captions(skeleton), Results(skeleton)
        self.root = TreeBuilder(flow.tree, skeleton).build(scope.roots, ideas.outermost)
        self.top = [
            *_ends("input", _drawn_inputs(skeleton, wanted), _MAX_INPUTS),
            *([self.root] if self.root.first.ops else []),
            *_ends("output", _drawn_outputs(skeleton), MAX_OUTPUTS),
        ]
        components = [component for each in self.top for component in each.walk()]
        for number, component in enumerate(components):
            component.number, component.ancestry = number, (component, *component.ancestry)
            for child in component.children:
                child.ancestry = component.ancestry
        leaves = [component for component in components if not component.children]
        self.links = LeafLinks(skeleton, leaves)
        self._first_users = {
            path: leaf for leaf in reversed(leaves) for path in skeleton.weights_in(leaf.ops)
        }
        self._remarks: dict[Component, list[Phrase]] = {}

    def path_of(self, component: Component) -> str:
        """Its module's, with a star where the repeats differ: `layers.*.mlp`, but `layers` for `layers.*`."""
        one, other = (self._call_of(component.occurrences[place]).path.split(".") for place in (0, -1))
        return ".".join(name if name == last else "*" for name, last in zip(one, other)).removesuffix(".*")

    def lists_walked(self, loop: Component) -> list[str]:
        """The names of the module lists from which each round of a loop takes another module."""
        if loop.counts[0] < 2:
            return []
        run, names = self.run, []
        rounds = [set(each.ops) for each in loop.occurrences[:2]]
        for child in loop.children:
            starts = [next((op for op in child.ops if op in ops), child.ops[0]) for ops in rounds]
            one, other = (run.calls[run.ops[op].call].path.split(".") for op in starts)
            steps = zip(one, one[1:], other[1:])
            names += [name for name, first, second in steps if first != second and first.isdigit()][:1]
        return [name for name in dict.fromkeys(names) if name.isidentifier()]

    def _call_of(self, occurrence: ComponentRun) -> Call:
        """Its own, or else the innermost that holds all of it."""
        call = (
            occurrence.calls[0] if occurrence.calls else self.run.calls[self.run.ops[occurrence.ops[0]].call]
        )
        while call.end_op <= occurrence.ops[-1] and call.parent is not None:
            call = self.run.calls[call.parent]
        return call

    def count_parameters(self, component: Component) -> int:
        return sum(self._sizes.get(path, 0) for path in self.skeleton.weights_in(component.ops))

    @cached_property
    def _sizes(self) -> dict[str, int]:
        return {name: prod(parameter.shape) for parameter in self.run.parameters for name in parameter.names}

    def remarks_on(self, component: Component) -> list[Phrase]:
        """How its repeats or its weights relate to others."""
        if component not in self._remarks:
            self._remarks[component] = self._on_repeats(component) + self._on_weights(component)
        return self._remarks[component]

    def _on_repeats(self, component: Component) -> list[Phrase]:
        remarks = list(self.captions.of(component).alternatives) if component.children else []
        count = len(component.counts)
        for parent in component.ancestry[1:2]:
            if count < len(parent.occurrences):
                remarks.append(phrase("figure.partial", count=count, total=len(parent.occurrences)))
        if self.links.are_side_by_side(component):
            remarks.append(phrase("figure.parallel"))
        if self.links.reuses_weights(component):
            is_whole = self.skeleton.sliced.isdisjoint(self.skeleton.weights_in(component.first.ops))
            remarks += [phrase("figure.shared")] * is_whole
        return remarks

    def _on_weights(self, component: Component) -> list[Phrase]:
        """Of a layer whose weights an earlier box has too."""
        if component.form != "layer" or component.repeats:
            return []
        paths = self.skeleton.weights_in(component.first.ops)
        # A layer that shares only its bias, or one of several tables that make its matrix, is not tied.
        taken = {self.run.tensors[tensor].label for tensor in self.run.ops[component.first.ops[0]].inputs}
        matrices = [path for path in taken.intersection(paths) or paths if path and not path.endswith("bias")]
        owners = {self._first_users[path] for path in matrices}
        if len(owners) != 1 or component in owners or not self.skeleton.sliced.isdisjoint(matrices):
            return []
        [owner] = owners
        if self.path_of(owner) == self.path_of(component):
            return [phrase("figure.again")]
        return [phrase("figure.tied", name=self.captions.of(owner).title)]
