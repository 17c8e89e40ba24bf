"""Places where a name could hold at the traced sizes only: loops, stock layers' options, ends of slices."""

import runpy
import textwrap

import pytest
import torch

import shapetrace

TEMPLATE = """
import math
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

class Model(nn.Module):
    def __init__(self, n):
        super().__init__()
        self.n = n
{setup}

    def forward(self, x):
        B, L, C = x.shape
{body}
        return y
"""


@pytest.fixture
def traced(tmp_path):
    def trace(body, setup="", n=3, shape=(2, 8, 4), build=True):
        file = tmp_path / f"model_{len(list(tmp_path.iterdir()))}.py"
        parts = {"setup": setup, "body": body}
        file.write_text(TEMPLATE.format(**{k: textwrap.indent(v, " " * 8) for k, v in parts.items()}))
        factory = runpy.run_path(str(file))["Model"]
        model = shapetrace.build(factory, n=n) if build else factory(n)
        return shapetrace.trace(model, torch.ones(shape), axes={"x": "B L C"}, values=False)

    return trace


def spelled(trace):
    return " ".join((name or "_").replace(" ", "") for name in trace.outputs[0].axes)


LOOPS = {
    "z = x.new_zeros(L + self.n)\nfor t in range(self.n):\n  y = z[: L + t]": "L+t",
    "for i in range(L):\n  y = x[:, i:]": "B L-i C",
    "for i in range(L):\n  y = x.new_zeros(L + i)": "L+i",
    "for i in range(L):\n  pass\ny = x.new_zeros(L + i)": "L+i",
    "for i in reversed(range(self.n)):\n  y = x.new_zeros(L + i)": "L+i",
    "for i, row in enumerate(x):\n  y = x.new_zeros(L + i)": "L+i",
    "for i in range(L):\n  y = x[:, i : i + 1].flatten(1)": "B C",
    "for i in range(3):\n  y = x.new_zeros(L + i)": "L+2",
    "for i in range(L):\n  y = x.new_zeros(L + i)\n  if 2 * i > L:\n    break": "_",
    "y = [x.new_zeros(C + i) for i in range(L)][-1]": "_",
    "y = x\nfor _ in range(self.n):\n  y = y[:, 1:]": "B _ C",
    "y = x\nfor _ in range(self.n):\n  y = F.pad(y, (0, 1))": "B L _",
    "y = x\nfor _ in range(self.n):\n  y = torch.cat([y, y], 1)": "B _ C",
    "y = x\nfor _ in range(self.n):\n  z = y[:, 1:]\n  y = z + 1": "B _ C",
    "y = x\nfor row in x:\n  y = torch.cat([y, x], 1)": "B _ C",
    "y = x\nfor _ in range(self.n):\n  y = torch.cat([y[:, 1:], y[:, -1:]], 1)": "B L C",
    "y = x\nfor _ in range(2):\n  y = y[:, 1:]": "B L-2 C",
    "k = 0\nfor _ in range(self.n):\n  k += 1\ny = x.repeat(1, k, 1)": "B L*k C",
    "k = L\nfor _ in range(self.n):\n  k = k + C\ny = x.new_zeros(k)": "k",
}


@pytest.mark.parametrize("n", [1, 3])
@pytest.mark.parametrize("body", LOOPS)
def test_what_leaves_a_loop_is_not_named_after_its_present_number_of_rounds(traced, body, n):
    assert spelled(traced(body, n=n)) == LOOPS[body]


def test_a_loop_on_one_line_is_no_exception(traced):
    assert spelled(traced("y = x\nfor _ in range(self.n): y = y[:, 1:]")) == "B _ C"


def test_only_the_last_round_adds_a_name_to_the_legend(traced):
    trace = traced("for t in range(self.n):\n  y = x.new_zeros(L + t)")
    assert [op.outputs[0].axes for op in trace.ops] == [("L",), ("L+1",), ("L+t",)]
    assert trace.sizes["t"] == 2


@pytest.mark.parametrize(
    ("layer", "expected"),
    [
        ("nn.ReplicationPad1d((0, -n % 3))", "_"),
        ("nn.ConstantPad1d(n, 0.0)", "_"),
        ("nn.AdaptiveAvgPool1d(n)", "_"),
        ("nn.Upsample(size=n)", "_"),
        ("nn.Upsample(scale_factor=n)", "_"),
        ("nn.Upsample(scale_factor=n / 2)", "_"),
        ("nn.Sequential(nn.Unflatten(2, (n - 1, 2)), nn.AdaptiveAvgPool2d((None, 1)), nn.Flatten(2))", "_"),
        ("nn.Sequential(nn.ZeroPad1d(1), nn.ZeroPad1d(n))", "_"),
        ("nn.ReplicationPad1d((0, 2))", "C+2"),
        ("nn.Sequential(nn.ReLU(), nn.ZeroPad1d(1))", "C+2"),
        ("nn.Upsample(scale_factor=2)", "2*C"),
        ("nn.Conv1d(8, 8, 3, padding=2, padding_mode='circular')", "C+2"),
    ],
)
def test_a_plain_layers_padding_and_output_size_are_unknown_unless_written_out(traced, layer, expected):
    body = "y = x.new_zeros(self.layer(x).shape[2] + L)"
    name = spelled(traced(body, f"self.layer = {layer}", build=False))
    assert name == ("_" if expected == "_" else f"L+{expected}")


@pytest.mark.parametrize(
    ("body", "n", "expected"),
    [
        ("y = x[:, L - self.n :]", 8, "B _ C"),
        ("y = x[:, L - self.n :]", 3, "B n C"),
        ("y = x.split(self.n, 1)[0]", 3, "B min(L,n) C"),
        ("y = x.split(self.n, 1)[1]", 3, "B _ C"),
        ("y = x.split(self.n, 1)[-1]", 3, "B _ C"),
        ("y = x.chunk(self.n, 1)[-1]", 3, "B _ C"),
        ("y, _, _ = x.split(self.n, 1)", 3, "B n C"),
        ("y = x.repeat(1, self.n, 1).split(L, 1)[-1]", 3, "B L C"),
        ("y = x[:, : -self.n or None]", 0, "B L-n C"),
        ("y = x[:, : -self.n or None]", 2, "B L-n C"),
        ("y = x[:, : self.n or None]", 0, "B _ C"),
        ("y = x[:, : -self.n if self.n else None]", 0, "B _ C"),
        ("y = x.new_zeros(len(x[0]))", 3, "L"),
        ("y = x.new_zeros(max(L // self.n, 1))", 3, "L//n-min(L//n,1)+1"),
    ],
)
def test_the_ends_of_slices_and_splits(traced, body, n, expected):
    assert spelled(traced(body, n=n)) == expected


FORKS = {
    "y = x\nif L % self.n:\n  y = F.pad(y, (0, 0, 0, self.n - L % self.n))\ny = y + 1": "B _ C",
    "y = x\nif L % 3 == 0:\n  y = y[:, 1:]\ny = y[:, :L]": "B _ C",
    "y = x\nif L % self.n:\n  y = F.pad(y, (0, 0, 0, 1))\ny = y[:, :L]": "B L C",
    "def fit(z):\n  if z.shape[1] % 3 == 0:\n    return z\n  return F.pad(z, (0, 0, 0, 1))\n"
    "y = fit(x) + 1": "B _ C",
    "def mean(z):\n  if z.shape[1] % 3:\n    z = F.pad(z, (0, 0, 0, 1))\n  return z.mean()\n"
    "y = mean(x) + x": "B L C",
    "size = L\nif size % self.n:\n  size += 1\ny = x.new_zeros(size)": "size",
    "if L % np.int64(3):\n  size = L + 1\nelse:\n  size = L\ny = x.new_zeros(size)": "size",
    "if L % 5 == 0:\n  raise ValueError\ny = x + 1": "B L C",
}


@pytest.mark.parametrize("length", [6, 8])
@pytest.mark.parametrize("body", FORKS)
def test_a_branch_on_divisibility_gives_the_same_names_whichever_way_it_goes(traced, body, length):
    trace = traced(body, shape=(2, length, 4))
    assert spelled(trace) == FORKS[body]
    assert trace.inputs["x"][0].axes == ("B", "L", "C")


@pytest.mark.parametrize(("length", "expected"), [(6, "B _ C"), (8, "B n*((L-1)//n+1) C")])
def test_padding_by_a_remainder_keeps_its_name_where_it_ran(traced, length, expected):
    body = "y = x\nextra = -L % self.n\nif extra > 0:\n  y = F.pad(y, (0, 0, 0, extra))\ny = y + 1"
    assert spelled(traced(body, shape=(2, length, 4))) == expected


def test_a_skipped_branch_does_not_prove_a_computed_size_equal_to_a_setting(traced):
    body = (
        "p = 2 ** math.floor(math.log2(self.n))\n"
        "slopes = torch.arange(1, 1 + p)\n"
        "if p != self.n:\n"
        "  slopes = torch.cat([slopes, torch.arange(self.n - p)])\n"
        "y = slopes.reshape(self.n, 1)"
    )
    trace = traced(body, n=4)
    assert trace.ops[0].outputs[0].axes == (None,)
    assert spelled(trace) == "n _"


@pytest.mark.parametrize(
    ("setup", "body", "expected"),
    [
        ("self.q, self.d = nn.Linear(4, 6), 2", "y = self.q(x).view(B, -1, self.n, self.d)", "B L _ _"),
        ("self.q = nn.Linear(4, 3)", "y = self.q(x).view(B, -1, self.n)", "B _ _"),
        ("self.h = self.d = 2", "y = x.view(B, -1, self.h, self.d)", "B _ _ _"),
        (
            "self.token = nn.Parameter(torch.zeros(1, 1, 4))",
            "y = torch.cat([self.token.expand(B, -1, -1), x], 1)",
            "B L+1 C",
        ),
        ("self.register_buffer('table', torch.ones(1, 64, 4))", "y = self.table[:, :L]\nx + y", "_ L C"),
        ("self.register_buffer('table', torch.ones(1, 64, 4))", "y = self.table[:, :L]", "_ _ _"),
    ],
)
def test_on_a_plain_model_a_length_passes_heads_tokens_and_tables(traced, setup, body, expected):
    assert spelled(traced(body, setup, build=False)) == expected


def test_a_namespace_that_is_written_out_in_a_call_keeps_its_names(traced):
    setup = (
        "from types import SimpleNamespace\n"
        "def layer(settings):\n  return nn.Linear(4, settings.width)\n"
        "self.layer = layer(SimpleNamespace(width=n))"
    )
    assert spelled(traced("y = self.layer(x)", setup)) == "B L n"
