"""Finds in an expression what has a notation of its own: merged indices, joined parts and stock norms."""

from math import inf, prod
from typing import Any

from shapetrace.ops.expressions import (
    Affine,
    Apply,
    CellExpr,
    Each,
    Index,
    Read,
    Reduce,
    Select,
    as_affine,
    equal,
)
from shapetrace.ops.formulas import conjuncts
from shapetrace.ops.functions import DEFINITIONS
from shapetrace.ops.rewriting import rewrite, walk

_OPPOSITES = {
    "less": "greater_equal", "less_equal": "greater", "greater": "less_equal", "greater_equal": "less",
    "equal": "not_equal", "not_equal": "equal",
}  # fmt: skip


def reads_in(*exprs: CellExpr) -> list[Read]:
    return [node for expr in exprs for node in walk(expr) if type(node) is Read]


def spans_an_axis(index: Index, expr: CellExpr) -> bool:
    """Whether it needs no range: it runs along a whole axis, or along all that other parts leave of one."""
    spans = [
        parts
        for read in reads_in(expr)
        for at, size in zip(read.position, read.tensor.shape)
        if (parts := merged_parts(at) if type(at) is Affine else [at] if type(at) is Index else [])
        and prod(part.size for part in parts) == size
    ]
    inferred = {parts[0] for parts in spans if parts[:1] not in spans}
    return any(parts[0] is index and inferred.isdisjoint(parts[1:]) for parts in spans)


def is_cropped(index: Index, expr: CellExpr) -> bool:
    """Whether it looks as if it ran along a whole axis, but stops short."""
    reads = reads_in(expr) if type(expr) is Read else []
    axes = (axis for read in reads for axis in zip(read.position, read.tensor.shape))
    return any(at is index and index.size < size for at, size in axes)


def without_defaults(node: Apply) -> tuple[Any, ...]:
    """The arguments of a function such as `softplus`, without its options if they are as usual."""
    defaults = getattr(DEFINITIONS.get(node.function), "__defaults__", None)
    return node.args[: -len(defaults)] if defaults and node.args[-len(defaults) :] == defaults else node.args


def merged_parts(affine: Affine) -> list[Index]:
    """The indices that count through a merged axis as the digits of a number do, the slowest first."""
    parts: list[Index] = []
    step = 1
    for term, factor in sorted(affine.terms, key=lambda pair: pair[1]):
        if type(term) is Index and factor == step:
            parts.append(term)
            step *= term.size
    return parts[::-1] if parts[1:] else []


def with_window_indices(node: Reduce) -> Reduce:
    """A transposed convolution's sum, over the windows p with `i = 2p + k`, without floor or mod."""
    sizes = {at: size for read in reads_in(node.body) for at, size in zip(read.position, read.tensor.shape)}
    changes: dict[CellExpr, CellExpr] = {}
    over = list(node.over)
    for condition in conjuncts(node.where):
        match condition:
            case Apply("equal", (Apply("remainder", (start, step)), 0)):
                if (place := Apply("floor_divide", (start, step))) in sizes:
                    window = changes[place] = Index(sizes[place])
                    own = sum(term * by for term, by in as_affine(start).terms if term not in node.over)
                    changes[condition] = equal(own, window * step - start + own)
                    over.append(window)
    if not changes:
        return node
    body, where = rewrite((node.body, node.where), lambda part: changes.get(part, part))
    return Reduce(node.function, tuple(over), body, where)


def normalised(norm: Apply) -> tuple[CellExpr, list[Read]]:
    """What a stock norm takes, or its function of whole axes, and then its scale and shift."""
    value, weights = norm.args[1], []
    while type(value) is Apply and value.function != "divide":
        value, weight = value.args
        weights += [weight] * (type(weight) is Read)
    return value.args[0].args[0] if type(value) is Apply else value, weights


def unmasked(scores: CellExpr) -> tuple[CellExpr, CellExpr] | None:
    """If some scores are set to -inf: the condition on those that are not, and their value."""
    match scores:
        case Select(((condition, value),), otherwise) if otherwise == -inf:
            return condition, value
        case Select(((condition, value),), otherwise) if value == -inf:
            return _negated(condition), otherwise
    return None


def _negated(condition: CellExpr) -> CellExpr:
    match condition:
        case Apply("logical_not", (inner,)):
            return inner
        case Apply(function, args) if function in _OPPOSITES:
            return Apply(_OPPOSITES[function], args)
    return Apply("logical_not", (condition,))


def is_sliceable(index: Index, body: CellExpr) -> bool:
    """Whether it only ever stands alone for a whole axis, so that `:` can take its place."""
    nodes = list(walk(body))
    reads = [node for node in nodes if type(node) is Read]
    whole = sum(
        at is index and size == index.size
        for read in reads
        for at, size in zip(read.position, read.tensor.shape)
    )
    return 0 < whole == sum(node is index for node in nodes) and not any(
        type(node) in (Reduce, Each) for node in nodes
    )


def pieces_of(node: Select) -> tuple[Index, list[tuple[int, int, CellExpr]]] | None:
    """Of parts that are laid end to end: the index along them, and the start, length and value of each."""
    index, start, parts = None, 0, []
    for condition, value in node.cases:
        match condition:
            case Apply("equal", (Index() as at, int() as place)) if place == start:
                length = 1
            case Apply("within", (Index() as at, length)) if not start:
                pass
            case Apply("within", (Affine(((Index() as at, 1),), offset), length)) if offset == -start:
                pass
            case _:
                return None
        if index not in (None, at):
            return None
        parts.append((start, length, value))
        index, start = at, start + length
    return (
        (index, [*parts, (start, index.size - start, node.otherwise)])
        if index and start < index.size
        else None
    )
