"""Gates: data scaled by a squashed function of data."""

from shapetrace.analysis.ideas.axes import along, windows
from shapetrace.analysis.ideas.finding import Finding, found, recognises
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import back, either_way, projection, unmoved

_SQUASHING = ("sigmoid", "hardsigmoid")


def _squeeze_excitation(product: Term, x: Term, curve: Term) -> Finding | None:
    """Layers compute the factor from a global pool of the very tensor that it scales."""
    chain = back(curve, lambda term: term is not x, limit=16)
    pools = [
        term for term in chain[:-1] if term.function in ("mean", "max") and along(term) and not windows(term)
    ]
    if chain[-1] is not x or not pools or not any(map(projection, chain[:-1])):
        return None
    if not any(own.is_features for own in along(pools[0])):
        parts = {"squeeze": pools[0], "excite": curve, "scale": product}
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
    for x, factor in either_way(term) if len(term.data) == 2 and not term.holder else ():
        curve = unmoved(factor)
        if curve.holder:
            continue
        if curve.function in _SQUASHING:
            is_one_op = curve.op == term.op  # `glu`
            inputs = [unmoved(x)] if is_one_op else [x, curve.args[0]]
            special = _squeeze_excitation(term, x, curve) or _blend(term, x, curve)
            return special or found("gate", "gate", inputs, term)
        # A SiLU that has other uses is a layer's activation, which happens to be multiplied next.
        if curve.function == "silu" and len(curve.users) == 1 and curve.count == x.count == term.count:
            return found("gate", "gate", [x, curve.args[0]], term, "silu")
    return None
