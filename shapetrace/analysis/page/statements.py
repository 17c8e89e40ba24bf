"""A call's steps gathered by the source statement that ran them, for the boxes of its sequence diagram."""

import ast
from collections.abc import Callable, Iterator

from msgspec import Struct

from shapetrace.analysis.page.graph import PageGraph
from shapetrace.analysis.page.loops import FoldedBlock, FoldedLoop, FoldedStep
from shapetrace.source import syntax


class StatementSteps(Struct, eq=False):
    """The steps of one run of a statement. A comprehension that is drawn as a loop is a part by itself."""

    nodes: list[FoldedStep]
    _gatherer: "_Gatherer"

    @property
    def text(self) -> str:
        """Spelled only when asked for, since most statements of a long page are never drawn."""
        return self._gatherer.text(self.nodes)


def _stretches(block: FoldedBlock) -> Iterator[list[FoldedStep]]:
    """The steps between one edge of a loop and the next."""
    stretch: list[FoldedStep] = []
    for part in block:
        if isinstance(part, FoldedLoop):
            yield stretch
            yield from _stretches(part.body)
            stretch = []
        else:
            stretch.append(part)
    yield stretch


class _Gatherer:
    """Tells where one statement of a call ends and the next begins, and spells each."""

    def __init__(self, graph: PageGraph) -> None:
        self._graph, self._function = graph, graph.steps.function

    def _statement_of(self, node: FoldedStep) -> ast.stmt | None:
        part: ast.AST | None = node.step.node
        while self._function and part is not None and not isinstance(part, ast.stmt):
            part = self._function.parents.get(part)
        return part if isinstance(part, ast.stmt) else None

    def continues(self, before: FoldedStep, node: FoldedStep) -> bool:
        """Whether both stand in one statement, and no line outside it ran between them."""
        statement = self._statement_of(node)
        if not self._function or statement is None or statement is not self._statement_of(before):
            return False
        visited = self._graph.call.lines[before.step.item.visit : node.step.item.visit + 1]
        own = self._function.statements.get(statement.lineno)
        return all(self._function.statements.get(line) is own for line in visited)

    def text(self, nodes: list[FoldedStep]) -> str:
        graph, function, last = self._graph, self._function, nodes[-1]
        statement = self._statement_of(last)
        if function is None or statement is None or graph.call.name == "Sequential.forward":
            return graph.texts[last]

        def spelled(node: ast.expr | ast.stmt) -> str:
            return syntax.one_line(function.text_of(syntax.span_of(node)))

        following = graph.nodes[last.number : last.number + 1]
        if following and last.step.node and self.continues(last, following[0]):
            return spelled(last.step.node)
        if not (header := syntax.header_of(statement)):
            return spelled(statement)
        end = max(syntax.span_of(part)[2:] for part in header)
        text = syntax.one_line(function.text_of((statement.lineno, statement.col_offset, *end)))
        return text + ")" * (text.count("(") - text.count(")"))  # a header's own brackets are no part of it


def statements_of(graph: PageGraph, section_of: Callable[[FoldedStep], object]) -> list[StatementSteps]:
    """In the order run. No statement holds steps of two sections."""
    gatherer = _Gatherer(graph)
    gathered: list[list[FoldedStep]] = []
    for stretch in _stretches(graph.block):
        for before, node in zip([None, *stretch], stretch):
            if before and section_of(before) is section_of(node) and gatherer.continues(before, node):
                gathered[-1].append(node)
            else:
                gathered.append([node])
    return [StatementSteps(nodes, gatherer) for nodes in gathered]
