import math
import re

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from value_cases import COMPUTED, SELECTING, STRUCTURED, Function, random_operands, record, work_out

import shapetrace
from shapetrace.analysis.cells.numerals import numeral
from shapetrace.ops import registry
from shapetrace.ops.expressions import Index, Operand, total
from shapetrace.ops.formulas import Result

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

CASES = COMPUTED | SELECTING | STRUCTURED


def evaluate(text, **cells):
    """Do the printed arithmetic, as a reader with a calculator would."""
    text = re.sub(r"\|([^|]*)\|", r"abs(\1)", re.sub(r"√([\d.]+)", r"√(\1)", text))
    python = {"−": "-", "×": "*", "²": "**2", "³": "**3", "^": "**", "√": "sqrt", "π": "pi"}
    for sign, spelling in (python | {"∞": "inf", "ln": "log"}).items():
        text = text.replace(sign, spelling)
    functions = {
        "max": lambda *items: max(items),
        "min": lambda *items: min(items),
        "Re": lambda value: value.real,
        "sigmoid": lambda value: 1 / (1 + math.exp(-value)),
        "log_softmax": lambda items: torch.tensor(items).log_softmax(0).tolist(),
    }
    return eval(re.sub(r"(?<=\d)i", "j", text), vars(math) | functions | cells)


@pytest.mark.parametrize("name", CASES)
def test_every_element_is_recomputed_and_its_printed_arithmetic_holds(name):
    function, *shapes = CASES[name]
    operands = random_operands(shapes, torch.float32)
    expected = function(*operands)
    run, op = record(function, *operands)
    assert work_out(run, op) is not None
    for cell in np.ndindex(expected.shape):
        worked = work_out(run, op, cell)
        if name == "rnn both ways" and cell[-1] >= 2:
            assert worked is None  # only the forward direction is written out
            continue
        assert worked is not None, cell
        assert worked.value == pytest.approx(expected[cell].item(), rel=1e-4, abs=1e-5)
        assert evaluate(worked.text.rsplit(" = ", 1)[1]) == pytest.approx(worked.value, rel=6e-3, abs=1e-3)
        for line in [*worked.parts, worked.text]:
            working, result = line.split(" = ")[-2:]
            if "…" not in working:
                found = evaluate(working, **dict(zip(["x", "src"], operands)))
                assert complex(found) == pytest.approx(evaluate(result), rel=0.06, abs=0.02), line


@pytest.mark.parametrize("name", CASES)
def test_nothing_is_shown_that_disagrees_with_the_record(name):
    function, *shapes = CASES[name]
    run, op = record(function, *random_operands(shapes, torch.float32))
    output = run.tensors[op.outputs[0]]
    tampered = np.nan_to_num(output.values.array(), neginf=0) * np.float32(1.002) + np.float32(0.01)
    output.values = msgspec.structs.replace(output.values, data=tampered.tobytes())
    assert work_out(run, op) is None


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
@pytest.mark.parametrize("name", ["linear", "layer_norm", "softmax", "gelu", "mean keepdim"])
def test_the_tolerance_goes_with_the_dtype(name, dtype):
    function, *shapes = CASES[name]
    assert work_out(*record(function, *random_operands(shapes, dtype))) is not None


def test_rounding_noise_shows_as_zero():
    x = torch.tensor([[-1 / 3, 4e-6, 0, 0, 0, 1 / 3]])
    worked = work_out(*record(F.linear, x, torch.full((2, 6), 1 / 6), torch.zeros(2)))
    assert worked.equations == ("y[i, j] = Σₖ weight[j, k]·x[i, k] + bias[j]",)
    assert worked.text == "0.167×(−0.333) + 0.167×0 + … + 0.167×0.333 + 0 = 0.000"


@pytest.mark.parametrize(
    ("name", "equations"),
    [
        ("rsub", ["y = 1 − x"]),
        ("layer_norm", ["y = (x − μ) / √(σ² + 1e−5) × weight + bias"]),
        ("softmax", ["y[…, i, j] = exp(x[…, i, j]) / Σₖ exp(x[…, k, j])"]),
        ("conv1d", ["y[…, i, j] = Σₖᵣ weight[i, k, r]·x[…, k, 2j + 2r − 3] + bias[i]"]),
        ("cumsum", ["y[…, i, j] = Σ(k: k ≤ i) x[…, k, j]"]),
        ("rfft", ["y[j, m] = Σₖ x[j, k]·exp(−2πi·m·k / 8)"]),
        ("einops.reduce", ["y[…, i, j] = Σₖ x[…, 2j + k, i] / 2"]),
        ("scatter", ["y[i, j] = src[i, k] if ∃k: TARGETS[i, k] == j else x[i, j]"]),
        ("pixel_shuffle", ["y[…, i, j, m] = x[…, 4i + 2(j mod 2) + (m mod 2), ⌊j / 2⌋, ⌊m / 2⌋]"]),
        (
            "linear interpolation",
            [
                "y[…, i] = Σₖ w[k]·x[…, clamped(⌊(8i − 3) / 14⌋ + k, 4)]",
                "w[k] = 1 − |((8i − 3) mod 14) / 14 − k|",
            ],
        ),
        (
            "causal attention",
            [
                "y[…, i, j] = Σ(k: k ≤ i) weights[k]·value[…, k, j]",
                "weights[k] = softmax([scores[r] if r ≤ i else −∞ for r])[k]",
                "scores[k] = 0.707 × Σᵣ query[…, i, r]·key[…, k, r]",
            ],
        ),
    ],
)
def test_formulas_in_symbols(name, equations):
    function, *shapes = CASES[name]
    assert list(work_out(*record(function, *random_operands(shapes))).equations) == equations


def test_named_parts_are_worked_out_before_they_are_used():
    worked = work_out(*record(lambda x: F.layer_norm(x, (3,)), torch.tensor([1.0, 2.0, 3.0])))
    assert worked.parts == ("μ = (1 + 2 + 3) / 3 = 2", "σ² = ((1 − 2)² + (2 − 2)² + (3 − 2)²) / 3 = 0.667")
    assert worked.text == "(1 − 2) / √(0.667 + 1e−5) = −1.225"


def test_a_new_entry_is_worked_out_with_no_further_code(monkeypatch):
    run, op = record(lambda x: x.square().sum(1), torch.tensor([[1.0, 2.0]]))
    op.name, op.inputs, op.args = "energy", run.ops[0].inputs, run.ops[0].args
    monkeypatch.setitem(registry.ENTRIES, "energy", [])

    @registry.op("reduce")
    def energy(y: Result, input: Operand):
        step = Index(input.shape[1])
        return total([step], input[y.position[0], step] ** 2)

    worked = work_out(run, op)
    assert (worked.equations, worked.text) == (("y[i] = Σₖ x[i, k]²",), "1² + 2² = 5.000")


def test_a_move_that_the_grids_show_is_not_worked_out():
    for move in (
        torch.t,
        torch.flatten,
        lambda x: x[1:],
        lambda x: torch.cat([x, x]),
        lambda x: x.view(3, 4),
        lambda x: x.roll(1, 1),
        lambda x: x.repeat(2, 1),
    ):
        assert work_out(*record(move, torch.ones(2, 6))) is None
    assert work_out(*record(lambda x: x.view(2, 16, 18), torch.ones(2, 3, 16, 6))) is None


def test_scores_that_overflow_the_definition_are_still_worked_out():
    worked = work_out(*record(lambda x: x.softmax(0), torch.tensor([1000.0, 1000.0])))
    assert worked.text == "exp(1000) / (exp(1000) + exp(1000)) = 0.500"


def test_dropout_is_worked_out_at_a_cell_that_was_kept():
    run, op = record(lambda x: F.dropout(x, 0.75), torch.ones(8, 8))
    assert work_out(run, op).text == "1 / (1 − 0.75) = 4.000"
    dropped = np.argwhere(run.tensors[op.outputs[0]].values.array() == 0)[0]
    assert work_out(run, op, dropped.tolist()) is None


def test_small_values_that_matter_keep_their_digits():
    assert work_out(*record(lambda x: x * 1e6, torch.tensor([2e-7]))).text == "2e−7 × 1e6 = 0.200"
    assert work_out(*record(lambda x: x + 1e-5, torch.tensor([2.0]))).text == "2 + 1e−5 = 2.000"


def test_the_chosen_element_is_telling():
    assert work_out(*record(F.relu, torch.tensor([[-1.0, -2.0, 3.0]]))).index == (0, 2)
    pooled = work_out(*record(lambda x: F.avg_pool1d(x, 3, 1, 1), torch.arange(6.0).view(1, 1, 6)))
    assert (pooled.index, pooled.text) == ((0, 0, 1), "(0 + 1 + 2) / 3 = 1.000")
    assert work_out(*record(torch.fft.rfft, torch.arange(4.0))).index == (1,)
    sent = work_out(*record(lambda x: x.index_add(0, torch.tensor([2, 2]), x[:2]), torch.arange(1.0, 4)))
    assert (sent.index, sent.text) == ((2,), "3 + 1 + 2 = 6.000")


def test_complex_and_integer_operands():
    product = work_out(*record(torch.mul, torch.tensor([1 + 2j]), torch.tensor([3 - 1j])))
    assert product.text == "(1+2i) × (3−1i) = 5+5i"
    assert work_out(*record(lambda x: x % 3, torch.tensor([-7]))).text == "(−7) mod 3 = 2"
    assert work_out(*record(lambda x: x > 0, torch.tensor([2]))).text == "(2 > 0) = True"


def test_a_sample_serves_only_if_it_holds_every_needed_cell():
    x, weight = random_operands([(100, 300), (50, 300)], torch.float32)
    assert work_out(*record(F.gelu, x)) is not None
    assert work_out(*record(F.linear, x, weight)).index == (0, 0)
    assert work_out(*record(F.linear, x.repeat(1, 100), weight.repeat(1, 100))) is None
    assert work_out(*record(lambda x: x.softmax(-1), x)).index[0] == 0
    assert work_out(*record(F.gelu, x), index=(99, 299)) is None


def test_there_is_no_example_without_values_or_for_nan():
    run = shapetrace.trace(Function(F.relu), ([torch.ones(3)],), values=False).run
    assert work_out(run, run.ops[0]) is None
    assert work_out(*record(torch.log, -torch.ones(3))) is None
    assert work_out(*record(F.relu, torch.ones(0, 3))) is None


@pytest.mark.parametrize(
    ("value", "text"),
    [(-1 / 3, "−0.333"), (113.333, "113.3"), (1200.0, "1200"), (0.00421, "0.00421"), (-3.4e38, "−3.4e38")],
)
def test_numerals(value, text):
    assert numeral(value) == text
