"""What one call did, as its equations see it: ops and child calls in order, with loops and variables."""

import ast
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import groupby
from operator import itemgetter

from msgspec import Struct

from shapetrace.analysis.calls import results_of
from shapetrace.analysis.equations.updates import Update, Updates
from shapetrace.analysis.equations.variables import (
    SourceName,
    changing_names,
    kept_as,
    numbers_known_in,
    returned_by,
    variables_in,
)
from shapetrace.analysis.iterations import Iterations
from shapetrace.analysis.local_names import as_seen_from, count_text
from shapetrace.analysis.locations import function_of
from shapetrace.analysis.outline import Outline
from shapetrace.analysis.page.variants import site_of
from shapetrace.analysis.phrases import MAX_AXIS_LABEL
from shapetrace.records.schema import Call, Op, Value, tensors_in
from shapetrace.source import scopes
from shapetrace.source.syntax import span_of

Item = Op | Call


class BodyLoop(Struct, eq=False):
    """Consecutive iterations of one of the source's loops that ran the same steps."""

    node: scopes.LoopNode
    visit: int  # in the first of them
    counter: str | None  # the source's variable, if one counts these iterations
    first: int  # its value, or else the number of iterations before
    last: int
    is_last: bool  # it has a counter, which went no further
    length: str | None  # the size that `last + 1` is, if it ends with the last item of a series that has one


Iteration = tuple[tuple[BodyLoop, int], ...]
"""For each loop around something, from the outermost in, the iteration in which it ran."""


class BodyStep(Struct, eq=False):
    """An op, or a child call that stays a named function."""

    item: Item
    step: int  # the place, among the call's own ops and calls, of the one that it ran in
    site: Hashable  # the same for the entries that repeat it in other iterations
    iteration: Iteration
    update: Update | None = None  # if `item` is no op of the run, but stands for a write through a view


def flattened(outline: Outline, item: Item) -> Iterator[Item]:
    """An op, or a call that has a page of its own, or else what ran inside the call."""
    if isinstance(item, Call) and item.kind != "opaque" and outline.variant_below(item) is None:
        for inner in outline.tree.invocations[item.id]:
            yield from flattened(outline, inner)
    else:
        yield item


class Body:
    """One call's entries and the variables that held their tensors. Equations are derived from it."""

    def __init__(self, outline: Outline, call: Call, updates: Updates) -> None:
        self.outline, self.run, self.call = outline, as_seen_from(outline.run, call), call
        self.function = function_of(self.run, call)
        self.entries: list[BodyStep] = []
        self._changing: dict[int, set[str]] = {}
        self._items = outline.tree.invocations[call.id]
        at_span = {item.span: item for item in self._items}  # a loop has many at each
        nodes = {span: self.function.node_at(span) if self.function else None for span in at_span}
        self._nodes = [nodes[item.span] for item in self._items]
        around = {node: self._loops_around(node) for node in nodes.values()}
        self._loops = [around[node] for node in self._nodes]
        self._iterations = Iterations(self.function, call)
        self._add(list(range(len(self._items))), 0, (), ())
        self.returned = list(dict.fromkeys(tensors_in(call.result)))
        self._add_updates(updates)
        self.variables = variables_in(call)
        names = {span: kept_as(self.run, item) for span, item in at_span.items()}
        for item in self._items:
            if (name := names[item.span]) and len(results := results_of(item)) == 1:
                known = self.variables.get(results[0])
                self.variables[results[0]] = known if known and not known.places else SourceName(name)
        self.variables = dict(returned_by(call)) | self.variables

    @cached_property
    def spelled(self) -> set[str]:
        """The names in the call's source and among the run's sizes, which a new symbol must not take."""
        nodes = self.function.parents if self.function else ()
        names = (
            getattr(node, "id", None) or getattr(node, "attr", None) or getattr(node, "arg", None)
            for node in nodes
        )
        return {*filter(None, names), *self.run.sizes}

    @cached_property
    def numbers(self) -> dict[str, Value]:
        """The one value of each name. Equations add the attributes that they show."""
        return numbers_known_in(self.run, self.call)

    def node_of(self, entry: BodyStep) -> ast.AST | None:
        """The expression of the call's own source that an entry ran in."""
        return self._nodes[entry.step]

    def changing_in(self, call: Call) -> set[str]:
        """The names that stand for no one number, in this call or in one that is opened in it."""
        if call.id not in self._changing:
            self._changing[call.id] = changing_names(self.run, call)
        return self._changing[call.id]

    def _add_updates(self, updates: Updates) -> None:
        entries, self.entries = self.entries, []
        found = updates.within(self.call, [entry.item for entry in entries])
        for place, entry in enumerate(entries):
            self.entries.append(entry)
            for number, update in enumerate(found.get(place, ())):
                site = entry.site, number
                self.entries.append(BodyStep(update.op, entry.step, site, entry.iteration, update))

    def _loops_around(self, node: ast.AST | None) -> list[scopes.LoopNode]:
        """`q, k, v = (f(x) for x in xs)` counts as three statements, since each result has its own name."""
        if self.function is None or node is None:
            return []
        users = [(loop, self.function.parents[loop]) for loop in scopes.loops_around(self.function, node)]
        return [
            loop
            for loop, user in users
            if not (isinstance(user, ast.Assign) and isinstance(user.targets[0], ast.Tuple))
        ]

    def _add(self, steps: list[int], depth: int, site: tuple[Hashable, ...], iteration: Iteration) -> None:
        def loop_at_depth(step: int) -> scopes.LoopNode | None:
            return self._loops[step][depth] if depth < len(self._loops[step]) else None

        places: dict[Hashable, int] = defaultdict(int)
        for node, stretch in groupby(steps, loop_at_depth):
            if node is not None:
                places[node] += 1
                self._add_loop(node, list(stretch), depth, (*site, node, places[node]), iteration)
                continue
            for step in stretch:
                span = self._items[step].span
                for item in flattened(self.outline, self._items[step]):
                    places[span] += 1
                    self.entries.append(BodyStep(item, step, (*site, span, places[span]), iteration))

    def _add_loop(
        self,
        node: scopes.LoopNode,
        steps: list[int],
        depth: int,
        site: tuple[Hashable, ...],
        outer: Iteration,
    ) -> None:
        """An iteration that is like neither of its neighbours counts as code outside the loop."""

        def steps_run(part: list[int]) -> Hashable:
            return frozenset(site_of(self._items[step]) for step in part)

        numbers = self._iterations.numbers(node, [self._items[step] for step in steps])
        parts = [[step for _, step in part] for _, part in groupby(zip(numbers, steps), itemgetter(0))]
        first = 0
        for _, group in groupby(parts, steps_run):
            alike = list(group)
            visits = [self._items[part[0]].visit for part in alike]
            counter, start, is_last = self._counter(node, visits) or (None, first, False)
            ends_it = start + len(alike) == first + len(alike) == len(parts)
            length = self._length(node, len(parts)) if ends_it else None
            loop = BodyLoop(node, visits[0], counter, start, start + len(alike) - 1, is_last, length)
            own = (*site, first, len(alike) > 1)
            for number, part in enumerate(alike, start):
                self._add(part, depth + 1, own, (*outer, (loop, number)) if alike[1:] else outer)
            first += len(alike)

    def _length(self, node: scopes.LoopNode, rounds: int) -> str | None:
        if not isinstance(node, ast.For):
            return None
        place = self.call.source, span_of(node.iter), rounds
        size = next(
            (each.size for each in self.run.loops if (each.source, each.series, each.rounds) == place), None
        )
        text = size and count_text(self.run, size, node.iter)
        return text if text and len(text) <= MAX_AXIS_LABEL else None

    def _counter(self, node: scopes.LoopNode, visits: list[int]) -> tuple[str, int, bool] | None:
        """The loop's variable that rose by one from each of these visits to the next.

        With it come its first value, and whether it then rose no more.
        """
        targets = ast.walk(node.target) if isinstance(node, ast.For) else ()
        for name in (target.id for target in targets if isinstance(target, ast.Name) and target.id != "_"):
            bound = self._bindings[name]
            places = [bisect_right(bound, visit, key=itemgetter(0)) for visit in visits]
            values = [bound[place - 1][1] if place else None for place in places]
            if type(start := values[0]) is int and values == list(range(start, start + len(values))):
                following = [value for _, value in bound[places[-1] : places[-1] + 1]]
                return name, start, following != [start + len(values)]
        return None

    @cached_property
    def _bindings(self) -> dict[str, list[tuple[int, Value]]]:
        by_name = defaultdict(list)
        for visit, name, value in self.call.bindings:
            by_name[name].append((visit, value))
        return by_name
