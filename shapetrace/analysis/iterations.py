"""In which iteration of a loop each op or child call ran, for folding loops in pages and in equations."""

import ast
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise

from shapetrace.records.schema import Call, Op
from shapetrace.source.syntax import Function


class Iterations:
    """Tells the iterations of one call's loops apart."""

    def __init__(self, function: Function | None, call: Call) -> None:
        self._function, self._call = function, call
        self._starts: dict[ast.AST, list[int]] = {}

    def numbers(self, loop: ast.AST, items: Sequence[Op | Call]) -> list[int]:
        """For what ran in one pass through a loop, numbers that rise from each iteration to the next."""
        if self._function and isinstance(loop, ast.For | ast.While):
            starts = self._first_visits(self._function, loop)
            return [bisect_right(starts, item.visit) for item in items]
        # A comprehension comes round when its first step does.
        first = items[0]
        again = (
            item.span == first.span and (item.name == first.name or isinstance(item, Call)) for item in items
        )
        return list(accumulate(map(int, again)))

    def _first_visits(self, function: Function, loop: ast.For | ast.While) -> list[int]:
        """The visit with which each iteration begins."""
        if loop not in self._starts:
            # `while True:` runs no code of its own when it comes round.
            is_endless = isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant)
            head = loop.body[0] if is_endless else loop
            self._starts[loop] = [
                visit
                for visit, (before, line) in enumerate(pairwise([0, *self._call.lines]))
                if function.statements.get(line) is head
                and (before == line or function.statements.get(before) is not head)
            ]
        return self._starts[loop]
