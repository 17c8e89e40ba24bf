"""The dataflow graph of a run: a path means that one tensor's values can influence another's."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from operator import invert
from typing import TYPE_CHECKING

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.dataflow.influence import Influence
from shapetrace.analysis.dataflow.junctions import MAX_DIRECT
from shapetrace.analysis.dataflow.replay import influence_in
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Run

if TYPE_CHECKING:
    import networkx as nx

Vertex = int
"""A tensor's id, or `~id` for an op or a junction."""


def _reachable(starts: Iterable[Vertex], neighbours: Callable[[Vertex], list[Vertex]]) -> set[Vertex]:
    found = set(starts)
    queue = list(found)
    for vertex in queue:
        for neighbour in neighbours(vertex):
            if neighbour not in found:
                found.add(neighbour)
                queue.append(neighbour)
    return found


class Dataflow:
    """A run's call tree and dataflow, each part worked out when a page, finding or comparison first asks.

    Graph algorithms run on `graph`. Only what every report needs (`useful`) walks the records instead,
    because importing networkx takes longer than writing a small report.
    """

    def __init__(self, run: Run) -> None:
        self.run = run
        self.tree = CallTree(run)

    @cached_property
    def influence(self) -> Influence:
        return influence_in(self.tree)

    def _direct(self, vertex: Vertex) -> tuple[Vertex, ...]:
        if vertex < 0:
            return self.run.ops[~vertex].reads if ~vertex < len(self.run.ops) else ()
        tensor = self.run.tensors[vertex]
        earlier = (*tensor.sources, *map(invert, tensor.writes)) if tensor.writes else tensor.sources
        return earlier if tensor.op is None else (*earlier, ~tensor.op)

    def _through_python(self, vertex: Vertex) -> list[Vertex]:
        if vertex >= 0:
            return []
        table = self.influence.on_ops if ~vertex < len(self.run.ops) else self.influence.junctions.members
        return [~source for source in sorted(table[~vertex])] if ~vertex in table else []

    def parents(self, vertex: Vertex) -> list[Vertex]:
        return [*self._direct(vertex), *self._through_python(vertex)]

    @cached_property
    def choosers(self) -> list[Vertex]:
        """The conditions that selected the outputs.

        One that was itself computed from an output is replaced by what else it read, so that no cycle arises.
        """
        conditions, outputs = {~source for source in self.influence.on_outputs}, set(self.run.outputs)
        upstream = _reachable(conditions, self.parents)
        children = defaultdict(list)
        for vertex in upstream:
            for parent in self.parents(vertex):
                children[parent].append(vertex)
        downstream = _reachable(outputs & upstream, children.__getitem__)
        computed = downstream - outputs
        conditions.update(vertex for vertex in upstream if not computed.isdisjoint(children[vertex]))
        return sorted(conditions - downstream)

    @cached_property
    def useful(self) -> set[Vertex]:
        """Every vertex that reaches an output."""
        return _reachable([*self.run.outputs, *self.choosers], self.parents)

    def _edges(self) -> Iterator[tuple[Vertex, Vertex, bool]]:
        """Start, end, and whether the influence passes through Python."""
        influence, run = self.influence, self.run
        for vertex in range(-len(run.ops), len(run.tensors)):
            yield from ((parent, vertex, False) for parent in self._direct(vertex))
            yield from ((parent, vertex, True) for parent in self._through_python(vertex))
        members = influence.junctions.members
        used = {source for sources in influence.on_ops.values() for source in sources}
        used.update(~chooser for chooser in self.choosers)
        for junction in reversed(members):  # those of values that were only logged are left out
            if junction in used:
                used |= members[junction]
                yield from ((parent, ~junction, True) for parent in self._through_python(~junction))
        choosers, outputs = self.choosers, list(dict.fromkeys(run.outputs))
        if min(len(choosers), len(outputs)) > MAX_DIRECT:
            junction = ~(len(run.ops) + len(members))
            yield from ((chooser, junction, True) for chooser in choosers)
            choosers = [junction]
        for output in outputs:
            direct = set(self._direct(output))
            yield from ((chooser, output, True) for chooser in choosers if chooser not in direct)

    @cached_property
    @collector_paused()
    def graph(self) -> "nx.DiGraph[Vertex]":
        """Acyclic, over every tensor and op. Edges through Python have `python=True`."""
        import networkx as nx

        graph: nx.DiGraph[Vertex] = nx.DiGraph()
        graph.add_nodes_from(range(-len(self.run.ops), len(self.run.tensors)))
        graph.add_edges_from((start, end, {"python": python}) for start, end, python in self._edges())
        return graph

    @collector_paused()
    def to_networkx(self) -> "nx.DiGraph":
        """`graph` as users get it: with attributes, and with ops named "op3" and junctions "python0"."""
        import networkx as nx

        op_count = len(self.run.ops)

        def name(vertex: Vertex) -> int | str:
            return (
                vertex
                if vertex >= 0
                else f"op{~vertex}"
                if ~vertex < op_count
                else f"python{~vertex - op_count}"
            )

        graph: nx.DiGraph = nx.DiGraph()
        graph.add_nodes_from(
            (t.id, {"kind": t.kind, "shape": t.shape, "axes": t.axes}) for t in self.run.tensors
        )
        graph.add_nodes_from((name(~op.id), {"kind": "op", "name": op.name}) for op in self.run.ops)
        graph.add_edges_from(
            (name(start), name(end), {"python": python}) for start, end, python in self._edges()
        )
        for _, attributes in graph.nodes(data=True):
            attributes.setdefault("kind", "python")
        return graph
