"""Statements that use every kind of notation, for the tests of typesetting."""

import math

from shapetrace.analysis.equations.notation import (
    Application,
    BigOperator,
    Cases,
    DisplayLine,
    Dots,
    Indexed,
    IndexRange,
    Listed,
    Merged,
    Name,
    Operation,
    Scripted,
    Slice,
)
from shapetrace.report.typesetting.lines import to_latex
from shapetrace.report.typesetting.terms import Typesetter

TYPESETTER = Typesetter("otherwise")
b, c, d, e, h, i, k, p, s, t = map(Name, "bcdehikpst")


def latex_of(*statements):
    return to_latex([TYPESETTER.sides(statement) for statement in statements])


def cell(tensor, *indices):
    return Indexed(Name(tensor) if isinstance(tensor, str) else tensor, indices)


def op(function, *args):
    return Operation(function, args)


def total(index, body, where=None):
    return BigOperator("sum", (index,), body, where)


def statement_with(text):
    """A name in every place that one can stand."""
    name = Name(text)
    labelled = Scripted(Name(text, 1), (name,), (name,))
    right = op("multiply", Application(text, (name, cell(labelled, name)), (name,)), op("power", name, name))
    return DisplayLine(cell(name, name), total(IndexRange(name, 0, name), right), (op("less", name, name),))


_WEIGHT, _BIAS = (Scripted(Name(letter), above=(Name("Seasonal"),)) for letter in "Wb")
_TAP = op("add", op("multiply", 2, t), k, -1)
_SCORES = total(e, op("multiply", cell("queries", b, t, Merged((h, e))), cell("keys", b, s, h, e)))
_MEAN = op(
    "multiply", op("divide", 1, Name("seq_len")), total(Name("t", 1), cell("x_hat", b, Name("t", 1), d))
)
_CENTRED = op("subtract", cell("x_hat", b, t, d), _MEAN)
_SPREAD = op("sqrt", op("add", Application("variance", (cell("x", b, t, d),), (d,)), 1e-5))
_PHASE = op("exp", op("divide", op("multiply", -2j * math.pi, k, t), Name("L")))
_PARTS = [cell(f"a_rather_long_variable_{number}", b, t, c) for number in range(7)]

STATEMENTS = [
    DisplayLine(
        cell("seasonal_output", b, c, p),
        op(
            "add",
            total(s, op("multiply", cell(_WEIGHT, p, s), cell("seasonal_init", b, s, c))),
            cell(_BIAS, p),
        ),
    ),
    DisplayLine(
        cell("A", b, h, t, s), Application("softmax", (op("multiply", Name("scale"), _SCORES),), (s,))
    ),
    DisplayLine(cell("return", b, t, d), _CENTRED),
    DisplayLine(cell("y", b, t, Slice()), op("add", op("divide", cell("x", b, t, d), _SPREAD), Name("beta"))),
    DisplayLine(
        cell("z", t), op("sqrt", op("power", _CENTRED, 2)), (IndexRange(t, 0, op("subtract", Name("L"), 1)),)
    ),
    DisplayLine(
        cell("y", b, c, t),
        total(IndexRange(k, 0, 2), cell("x", b, c, _TAP), op("within", _TAP, Name("seq_len"))),
    ),
    DisplayLine(
        cell("scores", t, s),
        Cases(((op("less_equal", s, t), _SCORES), (op("logical_not", cell("mask", s)), -math.inf)), 0),
        relation="←",
    ),
    DisplayLine(
        cell("频谱", k), total(t, op("multiply", op("conj", cell("x", op("wrapped", _TAP, k))), _PHASE))
    ),
    DisplayLine(
        Scripted(h, (i,)),
        op(
            "tanh",
            op("multiply", math.sqrt(2 / math.pi), op("abs", Scripted(h, (op("subtract", i, 1),), (0,)))),
        ),
        (op("equal", Scripted(h, (0,)), 0), IndexRange(i, 1, Name("n_layers"))),
    ),
    DisplayLine(
        Listed((Name("out"), Name("attn"))),
        Application(
            "self_attn", (cell("x", Dots(), Slice(1, None, 2), op("floor_divide", t, 2)), -3.4028e38)
        ),
    ),
    DisplayLine(cell("peak", b), BigOperator("max", (t, c), op("gelu", op("add", *_PARTS)))),
    DisplayLine(cell("picked", b), Cases(((op("greater", *_PARTS[:2]), op("add", *_PARTS[2:4])),), 0)),
]
