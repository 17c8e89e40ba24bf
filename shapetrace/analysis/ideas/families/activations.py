"""Activation functions that are written out by hand."""

from functools import lru_cache
from typing import Any

from shapetrace.analysis.ideas.finding import IdeaMatch, found, recognises, words
from shapetrace.analysis.ideas.terms import Term
from shapetrace.analysis.ideas.walks import onward
from shapetrace.ops.expressions import Apply, CellExpr, External, Index

_CURVES = ("tanh", "erf", "sigmoid", "hardsigmoid", "relu6", "minimum")
_NAMES = ("gelu", "silu", "mish", "hardswish")
_POINT = Index(9)
_X = Apply("subtract", (_POINT, 3.5))  # the values at which a curve is compared with the named ones
_TOLERANCE = 1e-3  # the two usual forms of GELU differ by less


@recognises("multiply")
def activation(term: Term) -> IdeaMatch | None:
    """A tensor times a curve of itself, as GELU and SiLU are."""
    if len(term.data) != 2 or term.form.family == "activation":
        return None
    inside, waiting = set[Term](), set(term.data)
    while len(waiting) > 1 and len(inside) < 16:
        last = max(waiting, key=lambda term: term.number)
        if not last.form.is_pointwise or any(not (arg.is_data or arg.is_constant) for arg in last.operands):
            return None
        inside.add(last)
        waiting = waiting - {last} | set(last.data)
    if len(waiting) > 1 or not any(each.function in _CURVES for each in inside):
        return None
    [x] = waiting
    result = onward(term, lambda user: user.function in ("multiply", "divide") and len(user.operands) == 1)
    end = next((end for end in (result, term) if _name(_curve(end, x))), term)
    return found("activation", "activation", x, end, name=words("activation", "name", _name(_curve(end, x))))


def _curve(term: Any, x: Term) -> CellExpr:
    if not isinstance(term, Term):
        return term
    if term is x:
        return _X
    if not term.form.is_pointwise:
        return External("data", (), ())
    return Apply(term.function, tuple(_curve(arg, x) for arg in term.args))


@lru_cache(maxsize=64)
def _name(curve: CellExpr) -> str:
    import numpy as np

    from shapetrace.ops.evaluation import evaluate

    def at_points(expr: CellExpr) -> Any:
        values, known = evaluate(expr, {_POINT: np.arange(_POINT.size)}, lambda _: None)
        return np.where(known, values, np.nan)

    own = at_points(curve)
    return next(
        (name for name in _NAMES if (abs(own - at_points(Apply(name, (_X,)))) < _TOLERANCE).all()), ""
    )
