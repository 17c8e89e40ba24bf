"""Named sizes: their algebra against Python's own, and their passing for plain ints."""

import copy
import io
import json
import operator
import pickle
import random

import numpy as np
import pytest
import torch

import shapetrace
from shapetrace.capture.axes.algebra import rounding
from shapetrace.capture.axes.algebra.polynomials import Symbol, constant
from shapetrace.capture.axes.algebra.printing import Printer
from shapetrace.capture.axes.sizes import size_of
from shapetrace.targets import prepare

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


@pytest.fixture
def six():
    return size_of(Symbol("n", 6, None).expr)


def test_a_named_size_passes_for_an_int(six):
    assert (repr(six), f"{six:02d}", json.dumps([six]), {6: "x"}[six]) == ("6", "06", "[6]", "x")
    assert (six / 4, six * 0.5, [0] * six, divmod(six, 4), six**-1) == (1.5, 3.0, [0] * 6, (1, 2), 1 / 6)
    assert pow(six, 2, 5) == 1
    with pytest.raises(ZeroDivisionError):
        six // 0


def test_numpy_treats_it_as_a_python_int(six):
    assert (np.ones(2, np.float32) * six).dtype == (six * np.ones(2, np.float32)).dtype == np.float32
    assert (np.float32(1) / six).dtype == (six * np.float32(1)).dtype == np.float32
    assert np.zeros((six, 2)).shape == (6, 2)
    assert np.sqrt(six) == np.sqrt(6)


def test_a_traced_model_copies_and_saves_without_shapetrace():
    prepared = prepare("autoformer", True)
    named = prepared.trace().outputs[0].axes
    duplicate = copy.deepcopy(prepared.model)
    assert shapetrace.trace(duplicate, prepared.args, axes=prepared.axes).outputs[0].axes == named

    layer = shapetrace.build(torch.nn.Conv1d, in_channels=2, out_channels=3, kernel_size=5)
    shapetrace.trace(layer, torch.ones(1, 2, 9), axes={"input": "B in_channels L"})
    saved = io.BytesIO()
    torch.save(layer, saved)
    assert b"shapetrace" not in saved.getvalue() + pickle.dumps(layer)
    assert type(pickle.loads(pickle.dumps(layer)).out_channels) is int


@pytest.mark.parametrize("train", [False, True])
def test_names_change_no_bit_of_the_weights_or_the_output(train):
    from shapetrace.models.autoformer import Autoformer

    prepared = prepare("autoformer", True, {"dropout": 0.1})
    settings = {
        key: prepared.settings.values[key] for key in Autoformer.__init__.__annotations__ if key != "return"
    }
    torch.manual_seed(0)
    expected = Autoformer(**settings).train(train)(*prepared.args)
    torch.manual_seed(0)
    model = shapetrace.build(Autoformer, **settings).train(train)
    with shapetrace.record(model, axes=prepared.axes):
        assert torch.equal(model(*prepared.args), expected)
