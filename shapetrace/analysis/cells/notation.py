"""How functions are written on one line, for a formula in symbols and in numbers alike."""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from shapetrace.analysis.cells.numerals import numeral
from shapetrace.ops.expressions import Along, Each
from shapetrace.ops.functions import DEFINITIONS, NUMERICS

# From the loosest to the tightest. A signed number is bracketed beside any arithmetic operator.
CHOICE, LOGIC, COMPARISON, SIGNED, SUM, OPEN_ENDED, PRODUCT, POWER, ATOM = range(9)


class Printed(Struct, frozen=True, gc=False):
    """A piece of a formula as text, with how tightly it binds."""

    text: str
    precedence: int = ATOM

    def at_least(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


# The pattern, the precedence of the whole, and the least that each argument may have without brackets.
_PATTERNS: dict[str, tuple[Any, ...]] = {
    "add": ("{} + {}", SUM, SUM, SUM),
    "subtract": ("{} − {}", SUM, SUM, OPEN_ENDED),
    "multiply": ("{} × {}", PRODUCT, PRODUCT, PRODUCT),
    "divide": ("{} / {}", PRODUCT, PRODUCT, POWER),
    "floor_divide": ("⌊{} / {}⌋", ATOM, PRODUCT, POWER),
    **dict.fromkeys(["remainder", "wrapped"], ("{} mod {}", SIGNED, POWER, POWER)),
    "power": ("{}^{}", POWER, ATOM, ATOM),
    "square": ("{}²", POWER, ATOM),
    "sqrt": ("√{}", POWER, ATOM),
    "negative": ("−{}", SIGNED, PRODUCT),
    "abs": ("|{}|", ATOM, CHOICE),
    "floor": ("⌊{}⌋", ATOM, CHOICE),
    "log1p": ("ln(1 + {})", ATOM, SUM),
    "expm1": ("exp({}) − 1", SUM, CHOICE),
    "within": ("0 ≤ {} < {}", COMPARISON, SIGNED, SIGNED),
    "logical_not": ("not {}", LOGIC, POWER),
    **{
        name: (f"{{}} {sign} {{}}", COMPARISON, SIGNED, SIGNED)
        for name, sign in {
            "equal": "==", "not_equal": "≠", "less": "<", "less_equal": "≤", "greater": ">",
            "greater_equal": "≥",
        }.items()
    },
    **{f"logical_{word}": (f"{{}} {word} {{}}", LOGIC, COMPARISON, COMPARISON) for word in ("and", "or")},
    "bitwise_and": ("{} & {}", LOGIC, POWER, POWER),
    "bitwise_or": ("{} | {}", LOGIC, POWER, POWER),
}  # fmt: skip
_NAMES = {"log": "ln", "maximum": "max", "minimum": "min", "real": "Re", "imag": "Im", "integer": "int"}
_RAISED = {"2": "²", "3": "³"}
_CONSTANTS: dict[Any, Printed] = {
    math.sqrt(2 / math.pi): Printed("√(2/π)", POWER),
    2j * math.pi: Printed("2πi", PRODUCT),
    -2j * math.pi: Printed("−2πi", PRODUCT),
    1j: Printed("i"),
}


def applied(function: str, args: Sequence[Printed], times: str = " × ") -> Printed:
    """`times` is the sign of a product, which is written tightly among the terms of a sum."""
    if function == "power" and args[1].text in _RAISED:
        return Printed(args[0].at_least(ATOM) + _RAISED[args[1].text], POWER)
    if function not in _PATTERNS:
        return Printed(f"{_NAMES.get(function, function)}({', '.join([arg.text for arg in args])})")
    pattern, precedence, *least = _PATTERNS[function]
    pattern = pattern.replace(" × ", times)
    return Printed(pattern.format(*map(Printed.at_least, args, least)), precedence)


def chosen(cases: Sequence[tuple[Printed, Printed]], otherwise: Printed) -> Printed:
    """As Python writes it. Each case is a condition and a value."""
    leading = [f"{value.at_least(LOGIC)} if {condition.at_least(LOGIC)} else " for condition, value in cases]
    return Printed("".join(leading) + otherwise.text, CHOICE)


def of_whole_axes(node: Along, vector: Callable[[Each], str], at: Sequence[str]) -> Printed:
    """A function such as `argsort` under its name. Of its options, those that are set go by keyword."""
    function = NUMERICS.get(node.function) or DEFINITIONS.get(node.function)
    keywords = list(inspect.signature(function).parameters) if function else []
    args = []
    for keyword, arg in zip(keywords + [""] * len(node.args), node.args):
        if isinstance(arg, Each):
            args.append(vector(arg))
        elif not keyword:
            args.append(constant(arg).text)
        elif arg is not None and arg is not False and keyword != "rank":  # the rank only serves NumPy
            args.append(keyword if arg is True else f"{keyword}={constant(arg).text}")
    return Printed(subscripted(f"{node.function}({', '.join(args)})", at))


def subscripted(name: str, subscripts: Sequence[object]) -> str:
    return f"{name}[{', '.join(map(str, subscripts))}]" if subscripts else name


def number(value: Any, floor: float = 0.0) -> Printed:
    text = numeral(value, floor)
    return Printed(text, SIGNED if text[0] == "−" or text[-1] == "i" else POWER if "e−" in text else ATOM)


def constant(value: Any) -> Printed:
    """A number from the source or from a definition keeps its digits, if it has only a few."""
    if not isinstance(value, int | float | complex):
        return Printed(str(value))
    if value in _CONSTANTS:
        return _CONSTANTS[value]
    if isinstance(value, float) and 0.01 <= abs(value) < 1e4 and float(text := f"{value:g}") == value:
        return Printed(text.replace("-", "−"), SIGNED if value < 0 else ATOM)
    return number(value)
