"""Arguments by name: of live calls, of recorded ops, and in their normal form."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from op_spellings import bound

import shapetrace
from shapetrace.ops import BoundOp, Write, bind, write_of

X, W = torch.randn(2, 3, 4), torch.randn(3, 3, 2)


def test_live_values_pass_untouched():
    class Size(int): ...

    size = Size(6)
    for args, kwargs in [((X, size, -1), {}), ((X, (size, -1)), {}), ((X,), {"shape": [size, -1]})]:
        arguments = bind("reshape", args, kwargs)
        assert arguments["input"] is X
        assert arguments["size"][0] is size


def test_a_default_is_told_from_a_given_value():
    arguments = bind("sum", (X, None), {"keepdims": True})
    assert ("dim" in arguments, arguments["dim"], arguments["keepdim"]) == (False, (), True)


def test_live_tensors_are_counted_as_the_record_lists_them():
    weight, index = torch.randn(5, 4), torch.tensor(1)
    assert bind("linear", (), {"weight": weight, "input": X}).places() == {
        "weight": range(1),
        "input": range(1, 2),
    }
    assert bind("setitem", (X, (slice(index), index), X), {}).places()["value"] == range(3, 4)
    assert bind("cat", ([X, X], 1), {"out": X}).places()["out"] == range(2, 3)


def test_the_types_of_arguments_choose_between_forms():
    assert bind("max", (X, X), {}).entry.family == "elementwise"
    assert bind("max", (X, 1), {}).entry.family == "reduce"
    assert bind("std", (X, False), {})["unbiased"] is False
    assert bind("std", (X, 0), {})["dim"] == 0
    assert bind("embedding", (X[0], X.long()), {})["weight"].ndim == 2


def test_a_reflected_operator_binds_as_it_was_written():
    assert bind("rsub", (X, 1), {}) == {"other": X, "input": 1}


@pytest.mark.parametrize(
    "name, args, kwargs",
    [("no_such_op", (X,), {}), ("relu", (X, 1, 2), {}), ("relu", (X,), {"slope": 1}), ("linear", (X,), {})],
)
def test_what_fits_no_form_is_not_bound(name, args, kwargs):
    assert bind(name, args, kwargs) is None


def test_writes_follow_from_the_name_and_the_entry():
    expected = {"add": None, "add_": Write.UPDATE, "iadd": Write.UPDATE, "no_such_op_": Write.UPDATE}
    expected |= {"fill_": Write.REPLACE, "copy_": Write.REPLACE, "t_": Write.LAYOUT, "setitem": Write.ASSIGN}
    assert {name: write_of(name) for name in expected} == expected


ALIKE = [
    (lambda x, w: F.conv_transpose1d(x, w, None, 2), lambda x, w: F.conv_transpose1d(x, w, stride=(2,))),
    (lambda x, w: F.conv1d(x, w, padding="valid"), lambda x, w: F.conv1d(weight=w, input=x)),
    (lambda x, w: x.softmax(-1), lambda x, w: F.softmax(x, dim=2)),
    (lambda x, w: x.sum((2, 0)), lambda x, w: torch.sum(x, axis=[0, -1], keepdims=False)),
    (lambda x, w: x.var(1, unbiased=False), lambda x, w: x.var(1, correction=0)),
    (lambda x, w: x.transpose(1, 2), lambda x, w: x.transpose(-1, 1)),
    (lambda x, w: x.view(6, 4), lambda x, w: x.view((-1, 4))),
    (lambda x, w: x[..., -1], lambda x, w: x[:, 0:9, 3]),
    (lambda x, w: F.avg_pool1d(x, 2), lambda x, w: F.avg_pool1d(x, (2,), 2)),
    (lambda x, w: F.pad(x, (1, 1)), lambda x, w: F.pad(x, (1, 1, 0, 0), value=0)),
    (lambda x, w: F.dropout(x, 0.0, True), lambda x, w: F.dropout(x, 0.0, False)),
]
UNLIKE = [
    (lambda x, w: x.softmax(1), lambda x, w: x.softmax(2)),
    (lambda x, w: x.var(1), lambda x, w: x.var(1, False)),
    (lambda x, w: x[1, 0], lambda x, w: x[[1, 0]]),
    (lambda x, w: x[:, :2], lambda x, w: x[:, 1:]),
    (lambda x, w: x - 1, lambda x, w: 1 - x),
    (lambda x, w: F.pad(x, (1, 0)), lambda x, w: F.pad(x, (0, 1))),
]


@pytest.mark.parametrize("first, second", ALIKE + UNLIKE)
def test_settings_are_equal_when_only_the_spelling_differs(first, second):
    is_equal = bound(first, X, W).settings == bound(second, X, W).settings
    assert is_equal == ((first, second) in ALIKE)


def test_only_a_plain_sum_or_product_commutes():
    assert bound(torch.add, X, X).commutes and bound(torch.maximum, X, X).commutes
    assert not any(op.commutes for op in (bound(torch.add, X, X, alpha=2), bound(torch.sub, X, X)))
    assert not bound(torch.mul, X, 2).commutes and not bound(torch.rand, 2).commutes


def test_an_op_that_failed_keeps_its_arguments_as_given():
    with pytest.raises(IndexError) as raised:
        shapetrace.trace(lambda x: x.softmax(5), (X,))
    run = raised.value.trace.run
    op = BoundOp(run, run.ops[-1])
    assert (op.settings["dim"], op.formula()) == (5, None)


def test_every_op_of_a_stored_trace_has_a_formula():
    run = shapetrace.load(Path(__file__).parents[1] / "stored" / "1-dlinear.json").run
    assert run.ops and all(BoundOp(run, op).formula() for op in run.ops)


def test_the_entries_load_without_numpy():
    check = "import sys, shapetrace.ops.roles; sys.exit('numpy' in sys.modules or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
