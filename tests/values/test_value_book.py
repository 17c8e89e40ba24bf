import json

import pytest
import torch
import torch.nn.functional as F
from panel_page import mount, write_panel_page
from torch import nn
from value_cases import Function, random_operands, record

import shapetrace
from shapetrace.report.views.values import ValueBook


def add_panel(book, op):
    return book.panel([("x", op.inputs[0])], [("y", op.outputs[0])], op)


def shown(tensor):
    """The page's entry for `tensor`, and its Markdown grid."""
    run, op = record(torch.clone, tensor)
    book = ValueBook(run)
    add_panel(book, op)
    data = json.loads(json.dumps(book.data(), allow_nan=False))
    return data["tensors"][str(op.outputs[0])], book.grid(op.outputs[0])


ROUNDED = [
    (torch.tensor([-1 / 3, -1e-7, 113.3333, 0.0625]), ("−0.333", "0", "113.3", "0.062")),
    (torch.tensor([1.234e-7, -5e-8]), ("1.23e−7", "−5e−8")),
    (torch.tensor([1.234e-3, 2e-4]), ("0.00123", "0.0002")),
    (torch.tensor([1.234e-30]), ("1.23e−30",)),
    (torch.tensor([-1e9, 12345.6, 10.005]), ("−1e9", "12346", "10.01")),
    (torch.tensor([torch.nan, -torch.inf, 1]), ("NaN", "−∞", "1")),
    (torch.tensor([1 - 2j, 0.5j]), ("1−2i", "0+0.5i")),
    (torch.tensor([True, False]), ("True", "False")),
    (torch.tensor([2**53 + 1]), ("9007199254740993",)),
    (torch.tensor(2.5, dtype=torch.bfloat16), ("2.5",)),
    (torch.tensor([0.1], dtype=torch.float16), ("0.1",)),
    (torch.tensor(2 + 1j), ("2+1i",)),
]


@pytest.mark.parametrize(("tensor", "row"), ROUNDED)
def test_a_notes_cells_are_rounded(tensor, row):
    assert shown(tensor)[1].cells == (row,)


def test_the_browser_rounds_cells_as_the_notes_do(open_report, tmp_path):
    page = open_report(write_panel_page(tmp_path))
    for tensor, row in ROUNDED:
        run, op = record(torch.clone, tensor)
        add_panel(book := ValueBook(run), op)
        cells = mount(page, book).locator(".values-after").last.locator(".cell")
        assert tuple(cells.all_inner_texts()) == row


def test_what_is_left_of_a_cancelling_sum_is_zero_and_said_to_be_noise():
    run, op = record(lambda x: (x - (x + 1e-7)).T, torch.ones(2, 2))
    book = ValueBook(run)
    add_panel(book, op)
    entry = book.data()["tensors"][str(op.outputs[0])]
    assert (book.grid(op.outputs[0]).cells, entry["noise"]) == ((("0", "0"), ("0", "0")), "1.19e−7")


def test_a_grid_is_the_first_slice_cut_to_fit():
    _, grid = shown(torch.arange(2 * 10 * 3.0).view(2, 10, 3))
    assert (grid.caption, grid.rows, grid.columns) == ("[0, :8, :]", tuple(range(8)), (0, 1, 2))
    assert (grid.cells[7], grid.cut) == (("21", "22", "23"), True)


def test_a_large_tensor_is_marked_as_a_sample_with_statistics_of_the_whole():
    entry, grid = shown(torch.arange(10_001.0))
    assert entry["sample"]
    assert grid.cut
    assert entry["stats"] == {"min": "0", "max": "10000", "mean": "5000"}


def test_an_empty_tensor_has_no_grid():
    entry, grid = shown(torch.ones(0, 3))
    assert (entry["shape"], grid) == ([0, 3], None)


def test_a_layers_panel_gains_its_weights():
    run = shapetrace.trace(nn.Linear(3, 2), torch.ones(4, 3)).run
    book = ValueBook(run)
    number = add_panel(book, run.ops[0])
    panel = book.data()["panels"][number]
    assert [label for label, _ in panel["weights"]] == ["weight", "bias"]
    assert panel["worked"][1] == book.worked(run.ops[0]).index


def test_a_layer_that_pads_first_is_followed_back_to_its_input():
    run = shapetrace.trace(nn.Conv1d(2, 2, 3, padding=1, padding_mode="circular"), torch.ones(1, 2, 5)).run
    pad, conv = run.ops
    book = ValueBook(run)
    number = book.panel([("x", pad.inputs[0])], [("y", conv.outputs[0])], conv)
    assert book.data()["panels"][number]["follow"] == [conv.outputs[0]]
    assert set(book.data()["routes"]) == {str(pad.outputs[0]), str(conv.outputs[0])}


def test_there_is_no_panel_without_values():
    run = shapetrace.trace(Function(F.relu), ([torch.ones(3)],), values=False).run
    assert add_panel(ValueBook(run), run.ops[0]) is None


def test_the_budget_holds_and_identical_ops_share_their_rules():
    def chain(x):
        for _ in range(200):
            x = x.roll(1)
        return x

    run, _ = record(chain, *random_operands([(40, 50)]))
    book = ValueBook(run, budget=100_000)
    numbers = [add_panel(book, op) for op in run.ops]
    kept = numbers.index(None)
    assert kept > 15
    assert numbers == [*range(kept), *[None] * (200 - kept)]
    assert len(json.dumps(book.data(), separators=(",", ":"))) < 110_000
    assert len(book.data()["rules"]) == 1


def test_a_step_is_not_followed_through_a_tensor_that_changed_behind_a_view():
    def function(x):
        y = x.clone()
        y.T[0] = x[1]
        return x + y

    run, op = record(function, *random_operands([(3, 3)]))
    book = ValueBook(run)
    number = book.panel([("x", run.inputs["operands"][0])], [("y", op.outputs[0])], None)
    assert book.data()["panels"][number]["follow"] == []


def test_a_gradient_is_not_said_to_come_from_its_tensor():
    x = torch.ones(3, requires_grad=True)
    x.grad = torch.full((3,), 2.0)
    run, op = record(lambda x: x.grad, x)
    book = ValueBook(run)
    number = add_panel(book, op)
    assert (op.name, book.data()["panels"][number]["follow"]) == ("grad", [])
