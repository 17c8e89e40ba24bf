import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from value_cases import COMPUTED, random_operands, record

import shapetrace
from shapetrace.analysis.costs import cost_of, is_bias, parameter_totals
from shapetrace.records.schema import Op, Product, Run, Tensor

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

PRODUCTS = ["linear", "matmul", "addmm", "baddbmm", "einsum", "conv1d", "conv2d groups", "conv_transpose1d"]


def half_the_flops(function, *operands):
    with FlopCounterMode(display=False) as counter:
        function(*operands)
    return counter.get_total_flops() // 2


@pytest.mark.parametrize("name", PRODUCTS)
def test_multiply_adds_are_half_of_torchs_flops(name):
    function, *shapes = COMPUTED[name]
    operands = random_operands(shapes)
    run, _ = record(function, *operands)
    assert cost_of(run, run.ops).multiply_adds.number == half_the_flops(function, *operands) > 0


def test_attention_by_formula():
    run, _ = record(
        F.scaled_dot_product_attention, *random_operands([(2, 3, 5, 4), (2, 3, 7, 4), (2, 3, 7, 6)])
    )
    assert cost_of(run, run.ops).multiply_adds.number == 2 * 3 * 5 * 7 * (4 + 6)


class TwoPaths(nn.Module):
    def __init__(self, seq_len, pred_len, shared=False):
        super().__init__()
        self.first = nn.Linear(seq_len, pred_len)
        self.second = self.first if shared else nn.Linear(seq_len, pred_len)
        self.unused = nn.LayerNorm(5)

    def forward(self, x):
        x = x.permute(0, 2, 1)
        return F.dropout(self.first(x).relu() + self.second(x), training=False).flatten(1)


def two_paths(**settings):
    model = shapetrace.build(TwoPaths, seq_len=6, pred_len=2, **settings)
    return shapetrace.trace(model, torch.ones(2, 6, 3), axes={"x": "B seq_len enc_in"}).run


def test_one_linear_in_axis_names():
    run = two_paths()
    cost = cost_of(run, [next(op for op in run.ops if op.name == "linear")])
    assert (cost.weights.formula, cost.weights.number) == ("pred_len·seq_len", 12)
    assert (cost.biases.formula, cost.biases.number) == ("pred_len", 2)
    assert (cost.multiply_adds.formula, cost.multiply_adds.number) == ("B·enc_in·seq_len·pred_len", 72)
    assert (cost.matrices, cost.uncounted) == (1, ())


def test_like_terms_are_collected_and_uncounted_ops_are_named():
    run = two_paths()
    cost = cost_of(run, run.ops)
    assert (cost.weights.formula, cost.matrices) == ("2·pred_len·seq_len", 2)
    assert cost.multiply_adds.formula == "2·B·enc_in·seq_len·pred_len"
    assert cost.uncounted == ("add", "relu")


def test_a_shared_layer_has_its_parameters_once_and_its_work_twice():
    run = two_paths(shared=True)
    cost, totals = cost_of(run, run.ops), parameter_totals(run)
    assert (cost.weights.number, cost.biases.number, cost.multiply_adds.number) == (12, 2, 144)
    assert (totals.weights, totals.biases) == (12 + 5, 2 + 5)


def formula(*products, abbreviations=None):
    """Each product is a list of axis names."""
    run = Run(abbreviations=abbreviations or {})
    for id, names in enumerate(products):
        run.tensors.append(Tensor(id, (3,) * len(names), "float32", axes=tuple(names)))
        count = Product(tuple((id, axis) for axis in range(len(names))))
        run.ops.append(Op(id, "matmul", 0, -1, None, (id,), [], {}, multiply_adds=(count,)))
    return cost_of(run, run.ops).multiply_adds.formula


@pytest.mark.parametrize(
    ("products", "expected"),
    [
        ([["n_heads", "d_model/n_heads", "d_model"]], "d_model²"),
        ([["B*L", "d/h"]], "B·L·d/h"),
        ([["a", "b"], ["b", "a"], [None], ["4*a", None]], "2·a·b + 12·a + 3"),
        ([["B", "label_len+pred_len"]], "B·(label_len+pred_len)"),
        ([["a+b"]], "a+b"),
        ([["2*(L//2)", "(L-1)//2"]], "2·(L//2)·((L-1)//2)"),
        ([["d/2", "L"]], "d·L/2"),
        ([[None, None]], None),
        ([[name] for name in "abcdef"], None),
    ],
)
def test_formulas(products, expected):
    assert formula(*products) == expected


def test_abbreviations_apply():
    assert formula(["B", "(L-16)//8+2"], abbreviations={"(L-16)//8+2": "patch_num"}) == "B·patch_num"


@pytest.mark.parametrize(
    ("path", "shape", "expected"),
    [
        ("attn.in_proj_bias", (24,), True),
        ("lstm.bias_ih_l0", (16,), True),
        ("biases.0", (4,), True),
        ("relative_attention_bias.weight", (32, 1), False),
        ("position_bias_table", (169, 3), False),
    ],
)
def test_what_counts_as_a_bias(path, shape, expected):
    assert is_bias(path, shape) is expected


def test_a_power_in_an_axis_name_multiplies_out():
    class Squared(nn.Module):
        def __init__(self, patch):
            super().__init__()
            self.embed = nn.Linear(patch, patch * patch)

        def forward(self, x):
            return self.embed(x)

    run = shapetrace.trace(
        shapetrace.build(Squared, patch=3), (torch.randn(2, 3),), axes={"x": "B patch"}
    ).run
    cost = cost_of(run, run.ops)
    assert (cost.weights.formula, cost.biases.formula) == ("patch³", "patch²")
