"""Where a report shows equations, and how Python and the command line hand them out."""

import torch
from report_cases import report_of
from torch import nn
from toys import toy

import shapetrace
from shapetrace.cli import main
from shapetrace.report.views.report import Report

SEASONAL = r"\mathrm{seasonal\_output}[b, c, p] = \sum_"


def test_a_page_opens_with_its_equations_and_each_group_repeats_its_own():
    report = Report(toy("dlinear").run)
    equations = report.equations.of("DLinear.encoder")
    call, *computed = equations.opening
    assert not call.checked and all(view.checked for view in computed) and len(computed) == 3
    assert [view for views in equations.by_group.values() for view in views] == computed
    [page] = [page for page in report.pages if page.id == "DLinear.encoder"]
    [number] = [number for number, views in equations.by_group.items() if computed[0] in views]
    assert computed[0].latex.startswith(SEASONAL)
    assert any("Linear_Seasonal" in step.text for step in page.groups[number - 1].steps)


def test_notes_have_them_at_the_top_and_in_the_close_reading(tmp_path):
    toy("dlinear").write(tmp_path, ["md"])
    top, rest = next(tmp_path.glob("notes/*encoder.md")).read_text("utf-8").split("## 1. ", 1)
    assert top.count("\n$$\n") == 8 and top.count(r"\checkmark") == rest.count(r"\checkmark") == 3


def test_python_and_show_give_the_same_latex(tmp_path, capsys):
    trace = toy("dlinear")
    trace.save(tmp_path / "trace.json")
    equations = shapetrace.load(tmp_path).equations("DLinear.encoder")
    assert main(["show", str(tmp_path), "DLinear.encoder", "--as", "latex"]) == 0
    assert capsys.readouterr().out.splitlines() == [equation.latex for equation in equations]
    assert equations[1].checked and [op.name for op in equations[1].ops][-1] == "linear"
    assert {equation.page for equation in trace.equations()} > {"DLinear.encoder"}


def test_an_equation_stands_for_its_ops_in_every_call():
    trace = toy("autoformer-encoder")
    covered = {op.id for equation in trace.equations("EncoderLayer.forward") for op in equation.ops}
    convolutions = {op.id for op in trace.ops if op.name == "conv1d"}
    assert len(convolutions) == 4 and convolutions <= covered


def test_without_values_no_equation_is_marked():
    trace = shapetrace.trace(nn.Linear(2, 3), torch.ones(2), values=False)
    equations = Report(trace.run).equations.of("Linear.forward")
    assert [view.checked for view in equations.opening] == [False]
    assert "checkmark" not in equations.opening[0].markdown and "without a mark" in str(equations.key[0])


def test_an_equation_that_holds_in_only_some_calls_says_so():
    def shift(x, by):
        y = x.sin() + x.mean(0)
        return y.cumsum(0) + by

    def model(x):
        return shift(shift(x, 1.5), 2.5)

    report = report_of(model, torch.ones(3))
    views = report.equations.of(report.pages[1].id).opening
    assert all(view.remark for view in views if "1.5" in view.latex)
    assert not views[0].remark and not any("2.5" in view.latex for view in views)


def test_a_check_of_each_op_by_itself_has_a_mark_of_its_own():
    def model(x):
        return x.exp(), x.flip(0, 1).sin().mT.cos()

    trace = shapetrace.trace(model, torch.randn(100, 100))
    assert [(each.checked, each.op_by_op) for each in trace.equations()] == [(True, False), (True, True)]
    equations = Report(trace.run).equations.of("model")
    assert [r"(\checkmark)" in view.markdown for view in equations.opening] == [False, True]
    assert "by itself" in str(equations.key[1])
