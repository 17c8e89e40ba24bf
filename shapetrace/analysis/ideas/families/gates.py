"""Gates: data scaled by a function of other data."""

from shapetrace.analysis.ideas.axes import along, windows
from shapetrace.analysis.ideas.finding import Finding, found, recognises
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import (
    any_of,
    back,
    data_pairs,
    either_way,
    is_move,
    is_scaling,
    projection,
    unmoved,
)

_SQUASHING = ("sigmoid", "hardsigmoid")


def _is_global_pool(term: Term) -> bool:
    over = along(term) if term.function in ("mean", "max") and not windows(term) else []
    return bool(over) and not any(own.is_features for own in over)


@recognises("multiply")
def squeeze_excitation(term: Term) -> Finding | None:
    """Layers compute a gate from a global pool of the very tensor that it scales."""
    for x, factor in data_pairs(term):
        if (curve := unmoved(factor)).function in _SQUASHING:
            chain = back(curve, lambda each: True, limit=16)
            chain = chain[: chain.index(x)] if x in chain else []
            pools = list(filter(_is_global_pool, chain))
            if pools and any(map(projection, chain)):
                parts = {"squeeze": pools[0], "excite": curve, "scale": term}
                return found("squeeze_excitation", "gate", x, parts, count=x.count // pools[0].count)
    return None


def _blend(product: Term, x: Term, curve: Term) -> Finding | None:
    """`gate * x + (1 - gate) * y`"""
    for total in product.users:
        other = total.args[total.args[0] is product] if total.function == "add" else None
        for y, share in either_way(other) if isinstance(other, Term) and other.function == "multiply" else ():
            match unmoved(share):
                case Term("subtract", (1, gate)) if unmoved(gate) is curve and isinstance(y, Term):
                    return found("gate", "gate", [x, y, curve.args[0]], total, "blend")
    return None


@recognises("multiply")
def gate(term: Term) -> Finding | None:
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
def modulation(term: Term) -> Finding | None:
    """`x * scale + shift`, as FiLM and adaptive layer norm apply a condition."""
    for product, shift in data_pairs(term):
        for x, scale in data_pairs(product) if product.function == "multiply" else ():
            if x.shape == term.shape and (first := _condition(scale, x)) and (second := _condition(shift, x)):
                return found("modulation", "gate", [x, first, second], term)
    return None
