"""Gates, which scale data by a function of other data, and blends."""

from typing import Any

from shapetrace.analysis.ideas.axes import along, axes_of, windows
from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    any_of,
    back,
    data_pairs,
    either_way,
    has_one_use,
    is_activation,
    is_move,
    is_regrouping,
    is_scaling,
    projection,
    ungrouped,
    unmoved,
)

_SQUASHING = ("sigmoid", "hardsigmoid")


def _is_global_pool(term: Term) -> bool:
    over = along(term) if term.function in ("mean", "max") and not windows(term) else []
    return bool(over) and not any(own.is_features for own in over)


@recognises("multiply")
def squeeze_excitation(term: Term) -> IdeaMatch | None:
    """Layers compute a gate from a global pool of the very tensor that it scales."""
    for x, factor in data_pairs(term):
        if (curve := unmoved(factor)).function in _SQUASHING:
            chain = back(curve, lambda each: True, limit=16)
            chain = chain[: chain.index(x)] if x in chain else []
            pools = list(filter(_is_global_pool, chain))
            if pools and len(axes_of(pools[0])) <= 2 and any(map(projection, chain)):
                parts = {"squeeze": pools[0], "excite": curve, "scale": term}
                return found("squeeze_excitation", "gate", x, parts, count=x.count // pools[0].count)
    return None


def _blend(product: Term, x: Term, curve: Term) -> IdeaMatch | None:
    """`gate * x + (1 - gate) * y`"""
    for total in product.users:
        other = total.args[total.args[0] is product] if total.function == "add" else None
        for y, share in either_way(other) if isinstance(other, Term) and other.function == "multiply" else ():
            if _is_complement(share, curve) and isinstance(y, Term):
                return found("gate", "gate", [x, y, curve.args[0]], total, "blend")
    return None


@recognises("multiply")
def gate(term: Term) -> IdeaMatch | None:
    for x, factor in data_pairs(term):
        curve = unmoved(factor)
        if curve.holder or factor.count > x.count:
            continue
        if curve.function in _SQUASHING:
            is_one_op = curve.op == term.op  # `glu`
            inputs = [unmoved(x)] if is_one_op else [x, curve.args[0]]
            return _blend(term, x, curve) or found("gate", "gate", inputs, term)
        if curve.function == "softmax" and curve.shape == x.shape and term.users:
            return found("gate", "gate", [x, curve.args[0]], term)
        # A SiLU that has other uses is a layer's activation, which happens to be multiplied next.
        if curve.function == "silu" and len(curve.users) == 1 and curve.count == x.count and x.is_embedded:
            return found("gate", "gate", [x, curve.args[0]], term, "silu")
    return None


def _condition(term: Term, x: Term) -> Term | None:
    """The result of the layer that made a term, if that is the same at all positions and not made of `x`."""
    layer = projection(back(term, any_of(is_move, is_scaling))[-1])
    is_other = x not in back(term, lambda each: True, limit=16)
    return layer.output if layer and is_other and term.count < x.count else None


@recognises("add")
def modulation(term: Term) -> IdeaMatch | None:
    """`x * scale + shift`, as FiLM and adaptive layer norm apply a condition."""
    for product, shift in data_pairs(term):
        for x, scale in data_pairs(product) if product.function == "multiply" else ():
            if x.shape == term.shape and (first := _condition(scale, x)) and (second := _condition(shift, x)):
                return found("modulation", "gate", [x, first, second], term)
    return None


def _is_complement(term: Any, share: Term) -> bool:
    match unmoved(term):
        case Term("subtract", (1, other)):
            return unmoved(other) is unmoved(share)
    return False


@recognises("add")
def learned_blend(term: Term) -> IdeaMatch | None:
    """`alpha * x + (1 - alpha) * y`, where `alpha` is learned."""
    for first, second in data_pairs(term):
        if all(side.function == "multiply" and is_scaling(side) for side in (first, second)):
            share, rest = (side.args[side.args[0] is side.data[0]] for side in (first, second))
            if isinstance(share, Term) and share.is_weight and _is_complement(rest, share):
                return found("blend", "gate", [first.data[0], second.data[0]], term)
    return None


@recognises("multiply")
def product_of_branches(term: Term) -> IdeaMatch | None:
    """Features times a layer's result, with no curve that would keep either between 0 and 1."""
    for x, factor in data_pairs(term):
        layer = projection(back(factor, any_of(is_regrouping, is_activation))[-1])
        is_alike = x.shape == factor.shape and ungrouped(x) is not ungrouped(factor)
        if layer and is_alike and x.is_embedded and has_one_use(factor) and "complex" not in x.record.dtype:
            return found("gate", "gate", [x, factor], term, "product")
    return None
