"""Every op with a formula has an equation that can be printed, and that the record does not contradict."""

import pytest
import torch
import torch.nn.functional as F
from op_cases import CASES
from op_spellings import spellings

import shapetrace
from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.page_equations import EquationDeriver
from shapetrace.analysis.outline import Outline
from shapetrace.report.typesetting.terms import Typesetter

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.ops.EntryFault")


@pytest.mark.parametrize("name", CASES)
def test_the_equation_of_an_op_is_shown(name):
    for (_, bound), *_ in spellings(CASES[name]):
        run, op, formulas = bound.run, bound.op, SharedFormulas(bound.run)
        equations = EquationDeriver(Outline(CallTree(run)), formulas).of(run.calls[:1])
        for statement in (statement for equation in equations for statement in equation.statements):
            Typesetter("otherwise").sides(statement)
        form = OpForms(formulas).of(op) if op.outputs else None
        if form and form.kind == "compute" and CASES[name].level == "computed":
            assert any(op.id in equation.ops for equation in equations)


def test_a_norm_shows_what_it_takes_whatever_its_statistics():
    def equation_with(statistics):
        trace = shapetrace.trace(lambda x: F.batch_norm(x - 2, *statistics()), torch.randn(2, 3))
        [equation] = trace.equations()
        assert equation.checked
        return equation.latex

    stored = torch.zeros(3), torch.ones(3)
    assert equation_with(lambda: stored).endswith(r"\mathrm{BatchNorm}(x[b, i] - 2)")
    assert r"\frac{x[b, i] - 2}" in equation_with(lambda: (torch.zeros(3), torch.ones(3)))


def test_attention_keeps_its_equation_where_a_query_may_see_nothing():
    def attend(x, mask):
        return F.scaled_dot_product_attention(x, x, x, mask)

    mask = torch.full((3, 3), -torch.inf).triu()
    [equation] = shapetrace.trace(attend, (torch.randn(2, 3, 4), mask)).equations()
    assert equation.checked and "softmax" in equation.latex
