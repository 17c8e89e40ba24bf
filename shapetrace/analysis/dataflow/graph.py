"""The dataflow of a run: a path means that one tensor's values can influence another's."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.dataflow.influence import Influence
from shapetrace.gc_pause import collector_paused
from shapetrace.records.schema import Run

if TYPE_CHECKING:
    import networkx as nx

Node = int
"""A tensor's id, or `~id` for an op."""


class Dataflow:
    """Edges are read from the records on demand, so a large run's report need not build the whole graph."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.tree = CallTree(run)

    @cached_property
    def influence(self) -> Influence:
        return Influence(self.tree)

    def _direct(self, node: Node) -> list[Node]:
        if node < 0:
            return list(self.run.ops[~node].reads)
        tensor = self.run.tensors[node]
        return [
            *tensor.sources,
            *(~op for op in tensor.writes),
            *(() if tensor.op is None else (~tensor.op,)),
        ]

    def _through_python(self, node: Node) -> list[Node]:
        return [~op for op in sorted(self.influence.on_ops.get(~node, ()))] if node < 0 else []

    @cached_property
    def _output_choices(self) -> list[tuple[Node, Node]]:
        """Edges from a condition to the outputs that it selected.

        Where it was itself computed from an output, they start at what else it read, so that no cycle arises.
        """
        choosers, outputs = sorted(self.influence.on_outputs), list(dict.fromkeys(self.run.outputs))
        before = self._ancestors(~op for op in choosers)
        children = defaultdict(list)
        for node in before:
            for parent in self._direct(node) + self._through_python(node):
                children[parent].append(node)
        downstream = set(queue := [output for output in outputs if output in before])
        for node in queue:
            queue += [child for child in children[node] if child not in downstream]
            downstream.update(children[node])
        starts = {~op for op in choosers}
        computed = downstream.difference(outputs)
        starts.update(node for node in before if not computed.isdisjoint(children[node]))
        edges = [(start, output) for start in sorted(starts - downstream) for output in outputs]
        return [(start, output) for start, output in edges if start not in self._direct(output)]

    def _ancestors(self, nodes: Iterable[Node]) -> set[Node]:
        found = set(nodes)
        queue = list(found)
        for node in queue:
            for parent in self._direct(node) + self._through_python(node):
                if parent not in found:
                    found.add(parent)
                    queue.append(parent)
        return found

    @cached_property
    def useful(self) -> set[Node]:
        """Every node that reaches an output."""
        return self._ancestors([*self.run.outputs, *(op for op, _ in self._output_choices)])

    def _edges(self) -> Iterator[tuple[Node, Node, bool]]:
        for node in range(-len(self.run.ops), len(self.run.tensors)):
            yield from ((parent, node, False) for parent in self._direct(node))
            yield from ((parent, node, True) for parent in self._through_python(node))
        yield from ((op, output, True) for op, output in self._output_choices)

    @collector_paused()
    def to_networkx(self) -> "nx.DiGraph":
        """A tensor's node is its id, an op's "op" and its id. Edges through Python have `python=True`."""
        import networkx as nx

        def name(node: Node) -> int | str:
            return node if node >= 0 else f"op{~node}"

        graph: nx.DiGraph = nx.DiGraph()
        graph.add_nodes_from(
            (t.id, {"kind": t.kind, "shape": t.shape, "axes": t.axes}) for t in self.run.tensors
        )
        graph.add_nodes_from((name(~op.id), {"kind": "op", "name": op.name}) for op in self.run.ops)
        graph.add_edges_from(
            (name(start), name(end), {"python": python}) for start, end, python in self._edges()
        )
        return graph
