import math
import re

import msgspec
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from value_cases import COMPUTED, SELECTING, Function, random_operands, record

import shapetrace
from shapetrace.analysis.cells.numerals import numeral
from shapetrace.analysis.cells.worked import work_out

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

CASES = COMPUTED | SELECTING


def evaluate(text):
    """Do the printed arithmetic, as a reader with a calculator would."""
    text = re.sub(r"√([\d.]+)", r"√(\1)", text)
    python = {"−": "-", "×": "*", "²": "**2", "³": "**3", "^": "**", "½": "0.5*", "√": "sqrt", "π": "pi"}
    for sign, spelling in (python | {"∞": "inf", "ln": "log"}).items():
        text = text.replace(sign, spelling)
    return eval(text, vars(math) | {"max": lambda *items: max(items), "min": lambda *items: min(items)})


@pytest.mark.parametrize("name", CASES)
def test_every_element_is_recomputed_and_its_printed_arithmetic_holds(name):
    function, *shapes = CASES[name]
    operands = random_operands(shapes, torch.float32)
    expected = function(*operands)
    run, op = record(function, *operands)
    assert work_out(run, op) is not None
    for cell in np.ndindex(expected.shape):
        worked = work_out(run, op, cell)
        assert worked is not None, cell
        assert worked.value == pytest.approx(expected[cell].item(), rel=1e-4, abs=1e-5)
        working, result = worked.text.rsplit(" = ", 1)
        assert evaluate(result) == pytest.approx(worked.value, rel=6e-3, abs=6e-4)
        if "…" not in working:
            assert evaluate(working) == pytest.approx(worked.value, rel=0.06, abs=0.02), worked.text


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
    assert worked.formula == "y = x @ W.T + b"
    assert worked.text == "0.167×(−0.333) + 0.167×0 + … + 0.167×0.333 + 0 = 0.000"


def test_small_values_that_matter_keep_their_digits():
    assert work_out(*record(lambda x: x * 1e6, torch.tensor([2e-7]))).text == "2e−7 × 1e6 = 0.200"
    assert work_out(*record(lambda x: x + 1e-5, torch.tensor([2.0]))).text == "2 + 1e−5 = 2.000"


def test_the_chosen_element_is_telling():
    assert work_out(*record(F.relu, torch.tensor([[-1.0, -2.0, 3.0]]))).index == (0, 2)
    pooled = work_out(*record(lambda x: F.avg_pool1d(x, 3, 1, 1), torch.arange(6.0).view(1, 1, 6)))
    assert (pooled.index, pooled.text) == ((0, 0, 1), "(0 + 1 + 2) / 3 = 1.000")


def test_complex_and_integer_operands():
    product = work_out(*record(torch.mul, torch.tensor([1 + 2j]), torch.tensor([3 - 1j])))
    assert product.text == "(1+2i) × (3−1i) = 5+5i"
    assert work_out(*record(lambda x: x % 3, torch.tensor([-7]))).text == "(−7) mod 3 = 2"
    assert work_out(*record(lambda x: x > 0, torch.tensor([2]))).text == "(2 > 0) = True"


def test_a_sample_serves_only_if_it_holds_every_needed_cell():
    x, weight = random_operands([(100, 300), (50, 300)], torch.float32)
    assert work_out(*record(F.gelu, x)) is not None
    assert work_out(*record(F.linear, x, weight)) is None
    assert work_out(*record(lambda x: x.softmax(-1), x)) is None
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
