"""How a recogniser is entered, and how it says what it found."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from shapetrace.analysis.ideas.idea import Idea, IdeaPart, IdeaRole
from shapetrace.analysis.ideas.terms import Term, TermGraph
from shapetrace.analysis.ideas.walks import Projection, projection
from shapetrace.analysis.phrases import Phrase, catalogue_file, fields_in

Terms = Term | Sequence[Term]


class IdeaMatch(NamedTuple):
    """An idea that has no place among the others yet."""

    idea: Idea
    results: tuple[Term, ...]
    wraps: bool  # it takes in the whole of each idea that it shares ops with


class Recogniser(NamedTuple):
    """A function that is tried on the terms of some functions, its anchors."""

    find: Callable[[Term], IdeaMatch | None]
    anchors: tuple[str, ...]
    nested: bool  # it is also tried on terms that an earlier idea holds
    backward: bool  # it is tried from the end of the run, so that it meets the longest of a chain first


def recognises(
    *anchors: str, nested: bool = False, backward: bool = False
) -> Callable[[Callable[[Term], IdeaMatch | None]], Recogniser]:
    return lambda find: Recogniser(find, anchors, nested, backward)


def recognises_layers(find: Callable[[Projection], IdeaMatch | None]) -> Recogniser:
    """It is tried on each product of data and weights."""

    @functools.wraps(find)
    def on_layers(term: Term) -> IdeaMatch | None:
        return find(layer) if (layer := projection(term)) else None

    return Recogniser(on_layers, ("product",), nested=False, backward=False)


def _listed(terms: Terms) -> Sequence[Term]:
    return (terms,) if isinstance(terms, Term) else terms


def _ops_between(graph: TermGraph, inputs: Sequence[Term], stages: Iterable[Terms]) -> list[set[int]]:
    """For each stage, the further ops that lead from the inputs to it, with those that only serve them."""
    tensors, floor = graph.run.tensors, min([term.op for term in inputs], default=0)
    reached: dict[int, bool] = {}  # by tensor: whether it is computed from the inputs
    found, taken = [], set[int]()
    for stage in stages:
        waiting = [term.tensor for term in _listed(stage) if term not in inputs]
        sources: dict[int, Iterable[int]] = {}
        for tensor in waiting:
            if tensor not in reached:
                term = graph.of(tensor)
                reached[tensor] = is_input = term in inputs
                if not is_input and term.op >= floor:
                    sources[tensor] = graph.sources_of(tensors[tensor])
                    waiting += sources[tensor]
        ops, others = set[int](), []
        for tensor in sorted(sources):
            reached[tensor] = any(map(reached.__getitem__, sources[tensor]))
            if (op := tensors[tensor].op) is not None and op not in taken:
                ops.add(op) if reached[tensor] else others.append((op, graph.of(tensor)))
        taken |= ops
        first = graph.run.ops[min(taken, default=0)]
        for op, term in reversed(others):
            is_near = op > first.id or graph.run.ops[op].call == first.call
            is_free = is_near and not term.is_data and op not in graph.innermost
            if is_free and all(user.op in taken for user in term.users):
                ops.add(op)
                taken.add(op)
        found.append(ops)
    return found


def words(kind: str, entry: str, variant: str = "", **fields: object) -> Phrase | None:
    """An entry of an idea's table in `ideas.toml`: `entry_variant` if there is one, else `entry`."""
    if (chosen := _entry(kind, entry, variant)) is None:
        return None
    key, used = chosen
    return Phrase(key, tuple([(name, fields[name]) for name in used]))


@functools.cache
def _entry(kind: str, entry: str, variant: str) -> tuple[str, tuple[str, ...]] | None:
    """Its key, and the fields that it uses."""
    table = catalogue_file("en", "ideas.toml")[f"idea_{kind}"]
    key = next((key for key in (f"{entry}_{variant}", entry) if key in table), None)
    return (f"idea_{kind}.{key}", fields_in(table[key])) if key else None


def _has_unnamed_axis(title: Phrase) -> bool:
    values = (item for _, value in title.fields for item in (value if type(value) is tuple else [value]))
    return any(isinstance(value, Phrase) and value.key == "axis.unnamed" for value in values)


def found(
    kind: str, role: IdeaRole, inputs: Terms, result: Terms | Mapping[str, Terms | None],
    variant: str = "", /,
    *, ops: Iterable[int] | None = None, outputs: Sequence[Term] = (), wraps: bool = False,
    **fields: Any,
) -> IdeaMatch | None:  # fmt: skip
    """The idea that consists of all that lies between its inputs and its result, unless `ops` are given.

    For one with parts, `result` gives each part's last terms by its name. `outputs` are its
    results if it has several. `variant` and `fields` choose and fill in its words.
    """
    by_part = result if isinstance(result, Mapping) else {"": result}
    stages = {name: last for name, last in by_part.items() if last}
    inputs = list(dict.fromkeys(_listed(inputs)))
    results = tuple(outputs or _listed([*stages.values()][-1]))
    held = _ops_between(results[0].graph, inputs, stages.values()) if ops is None else [set(ops)]
    if not any(held):
        return None

    def say(entry: str, table: str = kind) -> Any:
        return words(table, entry, variant, **fields)

    def part(name: str, own: set[int]) -> IdeaPart:
        table, _, name = name.rpartition(".")  # "attention.merge" has its words in another idea's table
        return IdeaPart(
            name, frozenset(own), say(name, table or kind), say(f"{name}_sentence", table or kind)
        )

    parts = tuple(part(name, own) for name, own in zip(stages, held) if name and own)
    title = say("title")
    if title is None or _has_unnamed_axis(title):  # "along axis 1" teaches nothing, and the sentence has it
        title = say("label")
    idea = Idea(
        kind, role, frozenset().union(*held), tuple(term.tensor for term in inputs),
        tuple(term.tensor for term in results), say("label"), title, say("sentence"),
        parts if len(parts) > 1 else (),
    )  # fmt: skip
    return IdeaMatch(idea, results, wraps)
