"""`run` makes experiments unless told not to, and `--expect` guards a model with them."""

import pytest

import shapetrace
from shapetrace.cli import main

MODEL = """
import torch
from torch import nn

class Net(nn.Module):
    def forward(self, x, extra):
        print("running")
        return {}
"""
SEPARATE, CAUSAL, LEAKY = "x.relu() + extra", "x.cumsum(1)", "x + extra.mean(0)"
TRIED = "torch.from_numpy(x.numpy().cumsum(1))"


@pytest.fixture
def run(tmp_path, capsys):
    def command(expression, *options, batch=2):
        file = tmp_path / f"net_{tmp_path.name}.py"
        file.write_text(MODEL.format(expression))
        inputs = [f"--input=x=B={batch},T=5,3", "--input=extra=B,T,3"]
        status = main(["run", f"{file}:Net", *inputs, "-o", str(tmp_path / "report"), *options])
        printed = capsys.readouterr()
        assert printed.out.count("running") <= 1
        return status, printed.err

    return command


@pytest.mark.parametrize(
    ("expression", "expected", "status", "message"),
    [
        (SEPARATE, "B=separate", 0, "B=separate holds, and is proven."),
        (SEPARATE, " T = Causal", 0, "T=causal holds, and is proven."),
        (SEPARATE, "x:2=separate", 0, "holds"),
        (SEPARATE, "B=mixed", 1, "B=mixed does not hold: B of x is separate."),
        (CAUSAL, "T=causal", 0, "holds"),
        (CAUSAL, "T=separate", 1, "T of x is causal, at `x.cumsum(1)`"),
        (LEAKY, "B=separate", 1, "B of extra is mixed, at `extra.mean(0)` (net_"),
        (LEAKY, "x:B=separate", 0, "holds"),
        (LEAKY, "B=mixed", 0, "holds, and is proven"),
        (TRIED, "T=causal", 0, "trials, and is not proven."),
        ("x.sum()", "B=separate", 1, "cannot be checked"),
        (SEPARATE, "N=separate", 2, "no input has an axis N. Choose from B, T"),
        (SEPARATE, "y:B=separate", 2, "no such input. The model has x, extra."),
        (SEPARATE, "x:9=separate", 2, "x has no axis 9"),
        (SEPARATE, "B=unknown", 2, "unknown verdict 'unknown'; choose from separate, causal, mixed"),
        (SEPARATE, "B", 2, "expected AXIS=VERDICT"),
    ],
)
def test_an_expectation(run, expression, expected, status, message):
    found, printed = run(expression, "--expect", expected)
    assert (found, message in printed) == (status, True), printed


def test_all_expectations_must_hold_and_the_report_is_written(run, tmp_path):
    status, printed = run(LEAKY, "--expect", "B=separate", "--expect", "T=causal")
    assert (status, printed.count("shapetrace: ")) == (1, 2)
    assert shapetrace.load(tmp_path / "report").mixing("extra", "B").proven


def test_what_is_unknown_does_not_pass(run, tmp_path):
    status, printed = run(TRIED, "--no-probe", "--expect", "T=causal")
    assert (status, "is unknown" in printed) == (1, True)
    assert shapetrace.load(tmp_path / "report").run.experiments == []


def test_one_sample_shows_nothing_about_a_batch(run):
    assert run(LEAKY, "--expect", "B=separate", batch=1)[0] == 1


def test_a_model_that_raises_meets_no_expectation(run):
    assert run("x @ x", "--expect", "B=separate")[0] == 1
