"""The built-in toy models, end to end."""

from pathlib import Path

import pytest
import toys
from torch.utils.flop_counter import FlopCounterMode

import shapetrace
from shapetrace.analysis.cells.following import UPPER_BOUND
from shapetrace.analysis.costs import cost_of, parameter_totals
from shapetrace.report.views.values import ValueBook
from shapetrace.targets import prepare

COMPUTING = {"linear", "conv", "pool", "reduce", "norm", "softmax", "elementwise", "activation"}
TOYS = [("dlinear", {}), ("dlinear", {"individual": True}), ("autoformer", {"distil": True})]


def toy(target, settings):
    prepared = prepare(target, True, settings)
    prepared.annotations = None
    return prepared


@pytest.mark.parametrize(("target", "settings"), TOYS)
def test_every_op_is_followed_and_every_computation_worked_out(target, settings):
    run = toy(target, settings).trace().run
    book = ValueBook(run)
    for op in (op for op in run.ops if op.outputs and op.reads):
        number = book.panel([("x", op.reads[0])], [("y", op.outputs[0])], op)
        assert book.data()["panels"][number]["follow"] == [op.outputs[0]], op.name
        if op.action.family in COMPUTING:
            assert book.worked(op), op.name
    assert not any(flags & UPPER_BOUND for _, flags, *_ in book.data()["accesses"])


@pytest.mark.parametrize(("target", "settings"), TOYS)
def test_costs_agree_with_torch(target, settings):
    prepared = toy(target, settings)
    run = prepared.trace().run
    with FlopCounterMode(display=False) as counter:
        prepared.model(*prepared.args, **prepared.kwargs)
    cost = cost_of(run, run.ops)
    assert 2 * cost.multiply_adds.number == counter.get_total_flops()
    count = sum(parameter.numel() for parameter in prepared.model.parameters())
    assert cost.weights.number + cost.biases.number == parameter_totals(run).total == count


def test_dlinear_has_the_numbers_that_one_gets_on_paper():
    run = toys.toy("dlinear").run
    seasonal = next(op for op in run.ops if op.name == "linear")
    book = ValueBook(run)
    book.panel([("x", seasonal.inputs[0])], [("y", seasonal.outputs[0])], seasonal)
    assert book.worked(seasonal).text == "0.167×(−0.333) + 0.167×0 + … + 0.167×0.333 + 0 = 0.000"
    assert book.grid(seasonal.inputs[0]).cells[0] == ("−0.333", "0", "0", "0", "0", "0.333")
    assert book.grid(seasonal.outputs[0]).cells == (("0", "0"),) * 3
    grid = book.grid(run.outputs[0])
    assert (grid.row_axis, grid.column_axis) == ("pred_len", "enc_in")
    assert grid.cells == (("3.5", "13.5", "23.5"),) * 2


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_number_is_followed_and_worked_out_in_the_report(open_report, tmp_path, is_stored):
    stored = Path(__file__).parents[1] / "stored" / "1-dlinear.json"
    (shapetrace.load(stored) if is_stored else toys.toy("dlinear")).write(tmp_path)
    page = open_report(tmp_path / "index.html")
    page.evaluate("location.hash = 'moving_avg.forward'")
    step = page.locator(".step:visible", has_text="self.avg")
    step.first.scroll_into_view_if_needed()
    marked = page.locator(".values-after .values-worked:visible")
    marked.hover()
    assert marked.inner_text() == "2"
    assert page.locator(".values-before .cell.source").all_inner_texts() == ["1", "2", "3"]
    assert "(1 + 2 + 3) / 3 = 2.000" in step.first.locator(".working").inner_text()
