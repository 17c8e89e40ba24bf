"""Every op with a formula has an equation that can be printed, and that the record does not contradict."""

import pytest
from op_cases import CASES
from op_spellings import spellings

from shapetrace.analysis.calls import CallTree
from shapetrace.analysis.cells.shared_formulas import SharedFormulas
from shapetrace.analysis.equations.op_forms import OpForms
from shapetrace.analysis.equations.page_equations import Equations
from shapetrace.analysis.outline import Outline
from shapetrace.report.typesetting.terms import Typesetter

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.ops.EntryFault")


@pytest.mark.parametrize("name", CASES)
def test_the_equation_of_an_op_is_shown(name):
    for (_, bound), *_ in spellings(CASES[name]):
        run, op, formulas = bound.run, bound.op, SharedFormulas(bound.run)
        equations = Equations(Outline(CallTree(run)), formulas).of(run.calls[:1])
        for statement in (statement for equation in equations for statement in equation.statements):
            Typesetter("otherwise").sides(statement)
        form = OpForms(formulas).of(op) if op.outputs else None
        if form and form.kind == "compute" and CASES[name].level == "computed":
            assert any(op.id in equation.ops for equation in equations)
