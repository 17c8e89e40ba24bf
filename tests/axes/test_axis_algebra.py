"""The algebra of sizes, against Python's own arithmetic."""

import operator
import random

from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import Symbol, constant
from shapetrace.capture.axes.algebra.printing import Printer

OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (operator.floordiv, rounding.floor_divide),
    (operator.mod, rounding.remainder),
    (lambda a, b: -(-a // b), rounding.ceil_divide),
    (min, rounding.minimum),
    (max, rounding.maximum),
]


def random_size(rng, symbols, depth):
    """An expression, and a function that works out the same with plain ints."""
    if not depth:
        symbol, number = rng.choice(symbols), rng.randint(1, 6)
        if rng.random() < 0.3:
            return constant(number), lambda values: number
        return symbol.expr, lambda values: values[symbol.name]
    plain, symbolic = rng.choice(OPERATIONS)
    (left, first), (right, second) = (random_size(rng, symbols, rng.randrange(depth)) for _ in range(2))

    def work_out(values):
        result = plain(first(values), second(values))
        if result < 0:
            raise ArithmeticError("not a size")
        return result

    work_out({symbol.name: symbol.value for symbol in symbols})
    return symbolic(left, right), work_out


def test_simplified_text_agrees_with_plain_arithmetic_at_any_sizes():
    rng, checked = random.Random(0), 0
    for _ in range(1500):
        symbols = [Symbol(name, rng.randint(1, 12), None) for name in "abc"]
        try:
            expr, work_out = random_size(rng, symbols, 4)
        except ArithmeticError:
            continue
        text = Printer({"a": 0, "b": 1, "c": 2}).text(expr)
        for _ in range(6):
            values = {name: rng.randint(1, 30) for name in "abc"}
            try:
                expected = work_out(values)
            except ArithmeticError:
                continue
            assert eval(text, {}, values) == expected, (text, values)
            checked += 1
    assert checked > 4000


def test_a_square_of_something_that_is_zero_here_is_printed():
    offset = Symbol("offset", 0, None).expr
    text = Printer({"offset": 0}).text((offset + 3) * (offset + 3))
    assert eval(text, {}, {"offset": 4}) == 49
