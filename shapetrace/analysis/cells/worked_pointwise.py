"""Worked examples of the ops in which one cell of each operand makes one cell of the result."""

import math
import operator
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from shapetrace.analysis.cells.numerals import largest, noise_floor, numeral, operand
from shapetrace.analysis.cells.operands import Operands, Unknown
from shapetrace.analysis.cells.worked_element import Element, Working


class Function(NamedTuple):
    """`pattern` prints both the formula and the numbers: its fields are `x` and the symbols of `others`."""

    pattern: str
    compute: Callable[..., Any]
    others: tuple[tuple[str, str, Any], ...] = ()  # per further argument: symbol, keywords, default
    sums: bool = False  # it adds or subtracts, so its error goes with the operands and not the result


def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x >= 0 else math.exp(x) / (1 + math.exp(x))


def _softplus(x: float) -> float:
    return max(x, 0) + math.log1p(math.exp(-abs(x)))


def _gelu_tanh(x: float) -> float:
    return 0.5 * x * (1 + math.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def _binary(pattern: str, compute: Callable[[Any, Any], Any], sums: bool = False) -> Function:
    return Function(pattern, compute, (("z", "other exponent", None),), sums)


_ALPHA = ("α", "alpha", 1)
_SPELLINGS = {
    "add radd": _binary("{x} + {z}", operator.add, sums=True),
    "sub subtract": _binary("{x} − {z}", operator.sub, sums=True),
    "rsub": _binary("{z} − {x}", lambda x, z: z - x, sums=True),
    "mul multiply rmul": _binary("{x} × {z}", operator.mul),
    "div divide truediv true_divide": _binary("{x} / {z}", operator.truediv),
    "rdiv rtruediv": _binary("{z} / {x}", lambda x, z: z / x),
    "floordiv floor_divide": _binary("⌊{x} / {z}⌋", operator.floordiv),
    "remainder mod": _binary("{x} mod {z}", operator.mod),
    "pow": _binary("{x}^{z}", operator.pow),
    "rpow": _binary("{z}^{x}", lambda x, z: z**x),
    "maximum max": _binary("max({x}, {z})", max),
    "minimum min": _binary("min({x}, {z})", min),
    "eq": _binary("({x} == {z})", operator.eq),
    "ne": _binary("({x} ≠ {z})", operator.ne),
    "lt": _binary("({x} < {z})", operator.lt),
    "le": _binary("({x} ≤ {z})", operator.le),
    "gt": _binary("({x} > {z})", operator.gt),
    "ge": _binary("({x} ≥ {z})", operator.ge),
    "and bitwise_and logical_and": _binary("{x} & {z}", operator.and_),
    "or bitwise_or logical_or": _binary("{x} | {z}", operator.or_),
    "invert logical_not": Function("not {x}", operator.not_),
    "neg negative": Function("−{x}", operator.neg),
    "abs absolute": Function("abs({x})", abs),
    "conj": Function("conj({x})", lambda x: x.conjugate()),
    "square": Function("{x}²", lambda x: x * x),
    "sqrt": Function("√{x}", math.sqrt),
    "rsqrt": Function("1 / √{x}", lambda x: 1 / math.sqrt(x)),
    "reciprocal": Function("1 / {x}", lambda x: 1 / x),
    "log": Function("ln({x})", math.log),
    "log1p": Function("ln(1 + {x})", math.log1p),
    "expm1": Function("exp({x}) − 1", math.expm1),
    "round": Function("round({x})", round),
    "sign": Function("sign({x})", lambda x: (x > 0) - (x < 0)),
    **{
        name: Function(name + "({x})", getattr(math, name))
        for name in ("exp", "log2", "log10", "sin", "cos", "tan", "atan", "tanh", "erf", "floor", "ceil")
    },
    "relu": Function("max(0, {x})", lambda x: max(0, x)),
    "relu6": Function("min(max(0, {x}), 6)", lambda x: min(max(0, x), 6)),
    "sigmoid": Function("1 / (1 + exp(−{x}))", _sigmoid),
    "silu": Function("{x} / (1 + exp(−{x}))", lambda x: x * _sigmoid(x)),
    "gelu": Function("{x} × ½(1 + erf({x} / √2))", lambda x: x * (1 + math.erf(x / 2**0.5)) / 2, sums=True),
    "softplus": Function("ln(1 + exp({x}))", _softplus),
    "mish": Function("{x} × tanh(ln(1 + exp({x})))", lambda x: x * math.tanh(_softplus(x))),
    "hardsigmoid": Function("min(max(0, {x} + 3), 6) / 6", lambda x: min(max(0, x + 3), 6) / 6, sums=True),
    "hardswish": Function(
        "{x} × min(max(0, {x} + 3), 6) / 6", lambda x: x * min(max(0, x + 3), 6) / 6, sums=True
    ),
    "leaky_relu": Function(
        "max(0, {x}) + {α} × min(0, {x})",
        lambda x, a: x if x > 0 else a * x,
        (("α", "negative_slope", 0.01),),
    ),
    "elu": Function(
        "max(0, {x}) + {α} × (exp(min(0, {x})) − 1)",
        lambda x, a: x if x > 0 else a * math.expm1(x),
        (_ALPHA,),
    ),
    "hardtanh": Function(
        "min(max({x}, {a}), {b})",
        lambda x, a, b: min(max(x, a), b),
        (("a", "min_val", -1), ("b", "max_val", 1)),
    ),
    "clamp clip": Function(
        "min(max({x}, {a}), {b})",
        lambda x, a, b: min(max(x, a), b),
        (("a", "min", -math.inf), ("b", "max", math.inf)),
    ),
    "clamp_min": Function("max({x}, {a})", max, (("a", "min", None),)),
    "clamp_max": Function("min({x}, {b})", min, (("b", "max", None),)),
    "masked_fill": Function(
        "({v} if {m} else {x})", lambda x, m, v: v if m else x, (("m", "mask", None), ("v", "value", None))
    ),
    "where": Function(
        "({a} if {x} else {b})", lambda x, a, b: a if x else b, (("a", "input", None), ("b", "other", None))
    ),
}
_FUNCTIONS = {name: function for names, function in _SPELLINGS.items() for name in names.split()}

_GELU_TANH = Function("{x} × ½(1 + tanh(√(2/π) × ({x} + 0.044715 × {x}³)))", _gelu_tanh, sums=True)
_SCALED = {
    "add": Function("{x} + {α} × {z}", lambda x, z, a: x + a * z, (("z", "other", None), _ALPHA), True),
    "sub": Function("{x} − {α} × {z}", lambda x, z, a: x - a * z, (("z", "other", None), _ALPHA), True),
}
_WHERE_METHOD = Function(
    "({x} if {m} else {z})", lambda x, m, z: x if m else z, (("m", "condition", None), ("z", "other", None))
)
_NEEDLESS_BRACKETS = re.compile(r"(?:(?<=\()|(?<=, ))\((−[^()]*)\)(?=[,)])")


def knows(call: Operands) -> bool:
    if call.name in ("max", "min"):  # with one tensor they are reductions
        return len(call.op.inputs) == 2
    return call.name in _FUNCTIONS or call.name == "dropout"


def work(element: Element) -> Working:
    call = element.call
    if call.name == "dropout":
        return _dropout(element)
    function = _variant(call)
    values = {}
    for position, (symbol, names, default) in enumerate(
        (("x", "condition input self", None), *function.others)
    ):
        given = call.get(position, names, default)
        tensor = call.as_tensor(given)
        values[symbol] = element.at(tensor) if tensor else call.plain(given)
    result = function.compute(*values.values())

    scale = largest(list(values.values())) if function.sums else 0.0
    # Only a tensor can hold rounding noise: an ε written in the source is shown as it is.
    all_tensors = len(call.op.inputs) == len(values) > 1
    floor = noise_floor(scale) if all_tensors else 0.0
    text = function.pattern.format_map({symbol: operand(value, floor) for symbol, value in values.items()})
    formula = function.pattern.format_map({symbol: symbol for symbol in values})
    return Working(f"y = {formula}", _NEEDLESS_BRACKETS.sub(r"\1", text), result, scale, cancels=all_tensors)


def _variant(call: Operands) -> Function:
    if call.name == "gelu" and call.get(1, "approximate") == "tanh":
        return _GELU_TANH
    if call.name in _SCALED and call.number(None, "alpha", 1) != 1:
        return _SCALED[call.name]
    if call.name == "where" and (first := call.optional(0, "condition")) and first.dtype != "bool":
        return _WHERE_METHOD
    if call.name in ("clamp", "clip") and None in (call.get(1, "min"), call.get(2, "max")):
        if call.get(2, "max") is None:
            return _FUNCTIONS["clamp_min"]
        return Function("min({x}, {b})", lambda x, _, b: min(x, b), (("a", "min", 0), ("b", "max", None)))
    if call.get(None, "rounding_mode") == "floor":
        return _FUNCTIONS["floordiv"]
    # These change the formula, and one element that happens to agree would not show it.
    if any(
        call.get(None, name, usual) != usual for name, usual in (("rounding_mode", None), ("decimals", 0))
    ):
        raise Unknown
    if (
        call.name in ("softplus", "rsub")
        and call.get(1 if call.name == "softplus" else 2, "beta alpha", 1) != 1
    ):
        raise Unknown
    return _FUNCTIONS[call.name]


def _dropout(element: Element) -> Working:
    """A cell that was kept. The mask is not recorded, so a dropped one disagrees and is not shown."""
    call = element.call
    rate, x = call.number(1, "p", 0.5), element.at(call.tensor())
    if not rate or not call.get(2, "training train", True):
        raise Unknown
    return Working("y = x / (1 − p)", f"{numeral(x)} / (1 − {numeral(rate)})", x / (1 - rate))
