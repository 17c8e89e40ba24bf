"""Odd models get verdicts, and none that only an experiment could give."""

import pytest
import torch
from hard_models import CASES

import shapetrace
from shapetrace.report.views.report import Report


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_hard_model_gets_verdicts_that_structure_may_give(name):
    torch.manual_seed(0)
    case = CASES[name]()
    trace = shapetrace.trace(case.model, case.args, case.kwargs)
    assert all(each.proven == (each.verdict in ("separate", "causal")) for each in trace.mixings)
    report = Report(trace.run)
    views = [
        report.mixing.overview,
        *(report.mixing.of(each.id) for each in report.analysed.outline.variants),
    ]
    assert all(line.verdict != "mixed" for view in views for line in view.lines)
    assert not report.mixing.findings
    for number, output in enumerate(trace.outputs):
        if all(output.shape):
            assert trace.reads([0] * len(output.shape), number).keys() == trace.inputs.keys()
