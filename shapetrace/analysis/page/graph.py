"""The folded steps of a call as a small graph: what both diagrams and the groups are drawn from."""

from collections import Counter
from typing import Literal

from msgspec import Struct

from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.local_names import as_seen_from
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.loops import FoldedStep, fold_loops, nodes_in
from shapetrace.analysis.page.spelling import Speller
from shapetrace.analysis.page.steps import MAX_RESULTS, CallInput, CallSteps, Step, StepInput
from shapetrace.records.schema import Call


class PageEdge(Struct, eq=False):
    """An edge of a page's graph: a tensor or Python value that passes between two folded steps."""

    source: FoldedStep | CallInput
    target: FoldedStep | None  # None is the call's result
    tensor: int | None  # as it was the first time
    kind: Literal["values", "shape", "python"]
    name: str  # the variable by which its target takes it, if any
    slot: int | None  # which of its source's results it carries

    @property
    def is_carried(self) -> bool:
        """Whether it leads from one iteration of a loop to the next."""
        return (
            isinstance(self.source, FoldedStep)
            and self.target is not None
            and self.source.number >= self.target.number
        )


def _is_inherited(taken: StepInput, step: Step) -> bool:
    """A condition governs all that follows it; one arrow to where that starts says so."""
    producers = (other.source for other in step.inputs if other.tensor is not None)
    return any(
        isinstance(producer, Step) and any(other.source is taken.source for other in producer.inputs)
        for producer in producers
    )


class PageGraph:
    """One call's folded steps and the edges between them. A page's groups and diagrams are made from it."""

    def __init__(self, flow: Dataflow, outline: Outline, call: Call) -> None:
        self.run, self.tree, self.call = as_seen_from(flow.run, call), flow.tree, call
        self.steps = steps = CallSteps(flow, call)
        self.block = fold_loops(steps, outline)
        self.nodes = list(nodes_in(self.block))
        self.node_of: dict[Step, FoldedStep] = {step: node for node in self.nodes for step in node.steps}
        self._edges: dict[tuple, PageEdge] = {}
        self.into: dict[FoldedStep | None, list[PageEdge]] = {node: [] for node in [*self.nodes, None]}
        sources: list[FoldedStep | CallInput] = [*self.nodes, *steps.given.values()]
        self.out_of: dict[FoldedStep | CallInput, list[PageEdge]] = {source: [] for source in sources}
        for step in steps.all:
            for taken in step.inputs:
                if not (taken.kind == "python" and _is_inherited(taken, step)):
                    self._connect(taken, self.node_of[step], step.operands)
        for taken in steps.returned:
            self._connect(taken, None, taken.source.results if isinstance(taken.source, Step) else {})
        self.edges = list(self._edges.values())
        speller = Speller(steps)
        self.texts = {node: speller.text(node) for node in self.nodes}
        # The expressions that several nodes stand at, and read the same in.
        counts = Counter((node.step.node, self.texts[node]) for node in self.nodes if node.step.node)
        self.repeated = {expression for (expression, _), count in counts.items() if count > 1}

    def _connect(self, taken: StepInput, target: FoldedStep | None, names: dict[int, str]) -> None:
        origin = taken.source
        source = self.node_of[origin] if isinstance(origin, Step) else origin
        slot = (
            origin.outputs.index(taken.tensor)
            if isinstance(origin, Step) and taken.tensor in origin.outputs[:MAX_RESULTS]
            else None
        )
        key = source, target, slot, taken.kind
        if key in self._edges:
            return
        name = "" if taken.tensor is None else names.get(taken.tensor, "")
        edge = self._edges[key] = PageEdge(source, target, taken.tensor, taken.kind, name, slot)
        self.into[target].append(edge)
        self.out_of[source].append(edge)

    def dropped(self, node: FoldedStep) -> list[int]:
        """The node's results that nothing in this call uses."""
        item, outputs = node.step.item, node.step.outputs
        if getattr(item, "in_place", False) or self.call.raised:
            return []
        used = {edge.slot for edge in self.out_of[node]}
        told_apart = () if None in used else dict.fromkeys(outputs[:MAX_RESULTS])
        return [tensor for tensor in told_apart if outputs.index(tensor) not in used]

    def producers(self, node: FoldedStep) -> list[FoldedStep]:
        """The earlier nodes whose values it reads."""
        edges = (edge for edge in self.into[node] if edge.kind != "shape" and not edge.is_carried)
        return [edge.source for edge in edges if isinstance(edge.source, FoldedStep)]

    def consumers(self, node: FoldedStep) -> list[FoldedStep]:
        return [edge.target for edge in self.out_of[node] if edge.target and not edge.is_carried]
