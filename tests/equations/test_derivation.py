"""Odd models get equations, and a long loop takes little more work than a short one."""

import pytest
from hard_models import CASES as HARD_MODELS
from methods import equations_of, traced

import shapetrace
from shapetrace.analysis.equations import occurrences, page_equations
from shapetrace.analysis.equations.checking import CheckResult

pytestmark = pytest.mark.filterwarnings("ignore", "error::shapetrace.ops.EntryFault")


@pytest.fixture
def none_disagrees(monkeypatch):
    verdict = page_equations.EquationDeriver._verdict

    def checking(self, instances):
        found = verdict(self, instances)
        assert found is not CheckResult.DISAGREES, instances[0][0].lines
        return found

    monkeypatch.setattr(page_equations.EquationDeriver, "_verdict", checking)


@pytest.mark.parametrize("name", HARD_MODELS)
def test_an_odd_model(name, none_disagrees):
    case = HARD_MODELS[name]()
    run = shapetrace.trace(case.model, case.args, case.kwargs).run
    assert all(equation.ops or equation.is_call for equation in equations_of(run))


def test_a_long_loop_is_one_equation_from_a_few_iterations(monkeypatch):
    def scanning(self, x):
        h = x[0, 0]
        for row in x[0].repeat(100, 1).exp():
            h = (h + row).tanh()
        return h

    drafted, definition_of = [], occurrences.definition_of
    monkeypatch.setattr(occurrences, "definition_of", lambda *args: drafted.append(1) or definition_of(*args))
    run = traced(scanning)[2]
    loop = equations_of(run)[-1]
    assert loop.checked and {op.id for op in run.ops if op.name in ("add", "tanh")} <= set(loop.ops)
    assert len(drafted) < 100


def test_an_iteration_that_differs_is_not_claimed_with_the_others():
    def scanning(self, x):
        h = x
        for step in range(200):
            h = (h * (3 if step == 77 else 2)).tanh()
        return h

    rounds = [len(equation.ops) // 2 for equation in equations_of(traced(scanning)[2])]
    assert rounds == [77, 8, 115]  # the eight have their factors in a list
