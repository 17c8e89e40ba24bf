"""Loops folded: iterations that did the same are drawn once."""

import ast
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from shapetrace.analysis.iterations import Iterations
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.steps import CallSteps, Step
from shapetrace.analysis.page.variants import site_of
from shapetrace.records.schema import Call, Op
from shapetrace.source import scopes

_MAX_PERIOD = 4
_MAX_UNROLLED = 12  # beyond this many nodes, iterations fold although their shapes differ
_NO_SOURCE = ast.Pass()


class FoldedStep(Struct, eq=False):
    """One step of the folded call, with each time it ran."""

    steps: list[Step]
    number: int = 0
    varies: bool = False  # in shape, from one time to the next

    @property
    def step(self) -> Step:
        return self.steps[0]


class FoldedLoop(Struct, eq=False):
    """Iterations that did the same, as one body and how often it ran."""

    header: str
    count: int
    body: "list[FoldedStep | FoldedLoop]"


FoldedBlock = list[FoldedStep | FoldedLoop]
Key = Callable[[Op | Call], object]


def nodes_in(block: FoldedBlock) -> Iterator[FoldedStep]:
    for part in block:
        if isinstance(part, FoldedLoop):
            yield from nodes_in(part.body)
        else:
            yield part


def _signature(block: FoldedBlock, key: Key) -> tuple:
    def of(part: FoldedStep | FoldedLoop) -> object:
        if isinstance(part, FoldedStep):
            return key(part.step.item)
        return part.header, None if key is site_of else part.count, _signature(part.body, key)

    return tuple(map(of, block))


def _absorb(first: FoldedBlock, later: FoldedBlock) -> None:
    for node, again in zip(nodes_in(first), nodes_in(later)):
        node.steps += again.steps


def _runs(signatures: list[int]) -> list[tuple[int, int, int]]:
    """Start, period and number of repeats of each stretch."""
    runs, start = [], 0
    while start < len(signatures):
        best = 1, 1
        for period in range(1, _MAX_PERIOD + 1):
            end = start + period
            while end < len(signatures) and signatures[end] == signatures[end - period]:
                end += 1
            repeats = (end - start) // period
            if repeats > 1 and repeats * period > best[0] * best[1]:
                best = period, repeats
        runs.append((start, *best))
        start += best[0] * best[1]
    return runs


class _Folder:
    """Splits a call's steps into the iterations of its loops, and merges those that did the same."""

    def __init__(self, steps: CallSteps, outline: Outline) -> None:
        self.steps, self.function, self.key = steps, steps.function, outline.key
        self._loops: dict[ast.AST | None, list[ast.AST]] = {}
        self._counter = Iterations(steps.function, steps.call)
        self._sourceless = range(0) if self.function else self._repeating_stretch()

    def _repeating_stretch(self) -> range:
        """Without source, a loop shows only in positions that come round again."""
        if self.steps.call.kind != "code":
            return range(0)
        first: dict[object, Step] = {}
        again = []
        for step in self.steps.all:
            earlier = first.setdefault(site_of(step.item), step)
            if earlier.item.visit != step.item.visit:
                again.append((earlier.index, step.index))
        return range(min(again)[0], again[-1][1] + 1) if again else range(0)

    def _loops_around(self, step: Step) -> list[ast.AST]:
        if not self.function:
            return [_NO_SOURCE] if step.index in self._sourceless else []
        if step.node not in self._loops:
            self._loops[step.node] = [*scopes.loops_around(self.function, step.node)] if step.node else []
        return self._loops[step.node]

    def _iterations(self, loop: ast.AST, steps: list[Step]) -> list[list[Step]]:
        numbered = zip(self._counter.numbers(loop, [step.item for step in steps]), steps)
        return [[step for _, step in group] for _, group in groupby(numbered, itemgetter(0))]

    def fold(self, steps: list[Step], depth: int) -> FoldedBlock:
        def loop_at_depth(step: Step) -> ast.AST | None:
            loops = self._loops_around(step)
            return loops[depth] if depth < len(loops) else None

        block: FoldedBlock = []
        for loop, stretch in groupby(steps, loop_at_depth):
            if loop is None:
                block += [FoldedStep([step]) for step in stretch]
            else:
                iterations = [self.fold(part, depth + 1) for part in self._iterations(loop, list(stretch))]
                block += self._merge(loop, iterations)
        return block

    def _merge(self, loop: ast.AST, iterations: list[FoldedBlock]) -> FoldedBlock:
        for key in (self.key, site_of):
            numbers: dict[tuple, int] = {}
            runs = _runs([numbers.setdefault(_signature(body, key), len(numbers)) for body in iterations])
            drawn = [body for start, period, _ in runs for body in iterations[start : start + period]]
            if len(drawn) == 1 or sum(1 for body in drawn for _ in nodes_in(body)) <= _MAX_UNROLLED:
                break
        block: FoldedBlock = []
        header = (
            scopes.loop_header(loop)
            if len(drawn) < len(iterations) and isinstance(loop, scopes.LoopNode)
            else ""
        )
        for start, period, repeats in runs:
            for offset in range(period, period * repeats):
                _absorb(iterations[start + offset % period], iterations[start + offset])
            body = [part for iteration in iterations[start : start + period] for part in iteration]
            block += [FoldedLoop(header, repeats, body)] if repeats > 1 else body
        return block


def fold_loops(steps: CallSteps, outline: Outline) -> FoldedBlock:
    """The call's steps as numbered nodes, some inside loops."""
    block = _Folder(steps, outline).fold(steps.all, 0)
    for number, node in enumerate(nodes_in(block), 1):
        node.number = number
        node.varies = len(node.steps) > 1 and len({outline.key(step.item) for step in node.steps}) > 1
    return block
