"""Gathers each computation of a page with the lighter steps that prepare for it or finish it off."""

from collections.abc import Collection, Iterable
from itertools import pairwise

from msgspec import Struct

from shapetrace.analysis.meaning.comments import Heading, Headings
from shapetrace.analysis.meaning.contents import HEAVY, LIGHT, MOVE, Telling, is_finishing
from shapetrace.analysis.meaning.steps import StepWords
from shapetrace.analysis.page.loops import FoldedStep

FORMULA = ("elementwise", "activation", "reduce", "stack")
"""The families of steps that read as one formula where they feed each other."""
_TRIFLES = ("dropout", "copy", "escape")
_LAYERS = ("linear", "conv")
_MIN_TABLE = 2  # computing steps, from which the building of a constant is a stage of its own


class Cluster(Struct, eq=False):
    """Steps that will stay together. `find_groups` makes a page's groups of them."""

    nodes: list[FoldedStep]
    main: FoldedStep
    told: Telling | None = None  # the idea that they were gathered as
    is_loop: bool = False
    is_pinned: bool = False  # an annotation gives it a title, and so it joins no other


class Clusterer:
    """Joins light clusters to their neighbours, among those of one level of loops."""

    def __init__(self, words: StepWords) -> None:
        self.words, self.graph = words, words.graph
        spans = (node.step.item.span for node in self.graph.nodes)
        self._headings = Headings(self.graph.steps.function, (span[0] for span in spans if span))
        working = (
            node for node in self.graph.nodes if words.effort(node) > MOVE or words.family(node) == "mask"
        )
        self._working = set(map(self.heading, working))
        self._owner: dict[FoldedStep, Cluster] = {}

    def heading(self, node: FoldedStep) -> Heading | None:
        span = node.step.item.span
        return self._headings.over(span[0] if span else None)

    def joined(self, clusters: list[Cluster]) -> list[Cluster]:
        """Takes them in the order run."""
        self._owner = {node: cluster for cluster in clusters for node in cluster.nodes}
        for cluster in clusters:
            for earlier in self._continued_by(cluster) if self._is_free(cluster) else ():
                cluster = self._merge(earlier, cluster)
        for cluster in reversed(self._remaining(clusters)):
            if self._is_free(cluster) and (neighbour := self._served_by(cluster)):
                self._merge(neighbour, cluster)
        # What does next to nothing and touches no other step, such as a test of a size, goes with its line.
        for earlier, later in pairwise(self._remaining(clusters)):
            earlier = self._owner[earlier.main]
            if self._is_idle(later) or self._is_idle(earlier):
                self._merge(*(earlier, later) if self._is_idle(later) else (later, earlier))
        clusters = self._remaining(clusters)
        for cluster in clusters:
            cluster.nodes.sort(key=lambda node: node.number)
        return clusters

    def _remaining(self, clusters: list[Cluster]) -> list[Cluster]:
        return [cluster for cluster in clusters if self._owner[cluster.main] is cluster]

    def _merge(self, host: Cluster, guest: Cluster) -> Cluster:
        host.nodes += guest.nodes
        host.is_pinned |= guest.is_pinned
        is_settled = self._is_an_idea(host) or (host.is_loop and self._effort(host) > MOVE)
        host.main = host.main if is_settled else self.words.main([host.main, guest.main])
        self._owner.update(dict.fromkeys(guest.nodes, host))
        return host

    def _is_free(self, cluster: Cluster) -> bool:
        is_heavy_loop = cluster.is_loop and self._effort(cluster) > MOVE
        return not (cluster.is_pinned or is_heavy_loop or self._is_an_idea(cluster))

    def _is_idle(self, cluster: Cluster) -> bool:
        if not self._is_free(cluster) or self._effort(cluster) > MOVE:
            return False
        last = max(cluster.nodes, key=lambda node: node.number)
        is_unused = (
            self.words.family(last) != "assign"
            and bool(self.graph.into[None])
            and not self.graph.out_of[last]
        )
        return is_unused or all(self.words.family(node) in _TRIFLES for node in cluster.nodes)

    def _is_an_idea(self, cluster: Cluster) -> bool:
        told = self.words.idea(cluster.main)
        is_own = told and not is_finishing(told.idea) and self._effort(cluster) > MOVE
        return bool(cluster.told or is_own)

    def _effort(self, cluster: Cluster) -> int:
        return self.words.effort(cluster.main)

    def statement(self, node: FoldedStep) -> object:
        function, span = self.graph.steps.function, node.step.item.span
        return function.statements.get(span[0]) if function and span else node

    def _clusters(self, nodes: Iterable[FoldedStep], beside: Cluster) -> list[Cluster]:
        """Those of this level that hold any of the steps, earliest step first."""
        owners = (self._owner.get(node) for node in sorted(nodes, key=lambda node: node.number))
        return [owner for owner in dict.fromkeys(owners) if owner and owner is not beside]

    def _feeds_only(self, nodes: Collection[FoldedStep], cluster: Cluster) -> bool:
        edges = (edge for node in nodes for edge in self.graph.out_of[node] if edge.kind != "shape")
        return all(edge.target and self._owner.get(edge.target) is cluster for edge in edges)

    def _continued_by(self, cluster: Cluster) -> list[Cluster]:
        """The earlier clusters whose work a step only carries on."""
        node, words = cluster.nodes[0], self.words
        producers = self.graph.producers(node)
        if node in words.preparations:
            earlier = self._clusters(producers, cluster)
            return [other for other in earlier if other.main in words.preparations and self._is_free(other)]
        producers = [other for other in producers if other not in words.preparations]
        family = words.family(node)
        if family not in _TRIFLES:
            producers = [other for other in producers if self.heading(node) in (None, self.heading(other))]
        if family in FORMULA and (terms := [p for p in producers if self._is_term(p, cluster)]):
            return self._clusters(terms, cluster)
        sources = {w.source for w in self.graph.into[node] if w.kind == "values"} - words.preparations
        if not producers or (len(sources) > 1 and family != "assign"):
            return []
        producer = max(producers, key=lambda other: other.number)
        host = self._owner.get(producer)
        return [host] if host and host is not cluster and self._finishes(cluster, producer, host) else []

    def _is_term(self, producer: FoldedStep, cluster: Cluster) -> bool:
        """Whether a step is an intermediate of the formula that a cluster goes on with."""
        other = self._owner.get(producer)
        if other is None or not self._is_free(other) or self.words.family(other.main) not in FORMULA:
            return False
        is_kept_apart = self.words.family(other.main) == "reduce" and producer.step.results
        return self._feeds_only([producer], cluster) and not is_kept_apart

    def _finishes(self, cluster: Cluster, producer: FoldedStep, host: Cluster) -> bool:
        node, words = cluster.nodes[0], self.words
        family, is_sole_use = words.family(node), self._feeds_only([producer], cluster)
        if family in (*_TRIFLES, "assign"):
            return True
        if self._effort(cluster) == MOVE:
            statement, users = self.statement(node), self.graph.consumers(node)
            if self.statement(producer) is statement:
                return True
            is_tidying = family in ("permute", "reshape", "split") or self._effort(host) == MOVE
            return is_sole_use and is_tidying and all(self.statement(user) is not statement for user in users)
        told = host.told or words.idea(host.main)
        is_residual = bool(told and told.idea.role == "residual")
        if self._effort(host) == MOVE:
            return False
        if host.is_loop:
            return family in ("cat", "stack") and is_sole_use
        if family == "activation":
            return True
        if family == "norm":
            return is_sole_use and (is_residual or (words.family(host.main) in _LAYERS and not host.told))
        is_new = any(name not in node.step.operands.values() for name in node.step.results.values())
        return (
            family == "elementwise"
            and is_sole_use
            and not (is_new and (told or words.family(host.main) == "call"))
        )

    def _served_by(self, cluster: Cluster) -> Cluster | None:
        """The cluster that a light one prepares for, or else the one that it tidies up after."""
        users = self._clusters((user for n in cluster.nodes for user in self.graph.consumers(n)), cluster)
        if self._effort(cluster) == MOVE:
            return self._home_of_moves(cluster, users[:1])
        makers = self._clusters(self.graph.producers(cluster.nodes[0]), cluster)
        if self.words.family(cluster.main) == "activation" and len(makers) == 1 and not makers[0].is_loop:
            return makers[0]  # with the moves that lay between them
        if self._effort(cluster) > LIGHT or len(users) != 1:
            return None
        (user,), last = users, max(cluster.nodes, key=lambda node: node.number)
        if self.heading(cluster.main) not in (None, self.heading(user.main)) or not self._feeds_only(
            [last], user
        ):
            return None
        if any(self.statement(node) is self.statement(last) for node in self.graph.consumers(last)):
            return user if self._effort(user) == HEAVY or self.words.family(user.main) == "cat" else None
        is_pre_norm = self.words.family(cluster.main) == "norm" and not user.is_loop
        return user if is_pre_norm and self._has_weights(user) else None

    def _home_of_moves(self, cluster: Cluster, users: list[Cluster]) -> Cluster | None:
        """None if they are a stage of their own: a mask, a table, or moves that the author has set apart."""
        makers = self._clusters((maker for n in cluster.nodes for maker in self.graph.producers(n)), cluster)
        neighbours, heading = users + makers[-1:], self.heading(cluster.main)
        if self.words.family(cluster.main) == "mask":
            return None
        if beside := [other for other in neighbours if heading and self.heading(other.main) == heading]:
            return beside[0]
        is_titled = heading and heading.is_title and heading not in self._working
        is_apart = (
            is_titled and self.words.rearranges(cluster.nodes) and all(self.heading(u.main) for u in users)
        )
        return None if is_apart or self._builds_a_table(cluster) else next(iter(neighbours), None)

    def _has_weights(self, cluster: Cluster) -> bool:
        return any(op.multiply_adds for op in self.graph.tree.ops_of(cluster.main.step.item))

    def _builds_a_table(self, cluster: Cluster) -> bool:
        ops = (op for node in cluster.nodes for op in self.graph.tree.ops_of(node.step.item))
        return (
            cluster.main in self.words.constants and sum(map(self.words.contents.effort, ops)) >= _MIN_TABLE
        )
