"""The panels in a browser, on a page that holds nothing else."""

import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from panel_page import mount, write_panel_page
from value_cases import COMPUTED, MOVES, STRUCTURED, Function, random_operands, record

import shapetrace
from shapetrace.ops import BoundOp
from shapetrace.ops.evaluation import recorded_values
from shapetrace.ops.reads import cells_read
from shapetrace.report.views.values import ValueBook

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")

SERIES = (1 + torch.arange(6.0)[:, None] + 10 * torch.arange(3.0)) + 100 * torch.arange(2.0)[:, None, None]


@pytest.fixture
def show(open_report, tmp_path):
    """Opens a page with the book's first panel."""
    return lambda book: mount(open_report(write_panel_page(tmp_path)), book)


def step(function, *operands, label="x", axes=None):
    """A book whose one panel leads from the function's operands to its results."""
    run = shapetrace.trace(Function(function), (list(operands),)).run
    for id in run.inputs["operands"] + run.outputs if axes else ():
        run.tensors[id].axes = axes
    book = ValueBook(run)
    before, after = [(label, id) for id in run.inputs["operands"]], [("y", id) for id in run.outputs]
    book.panel(before, after, run.ops[0] if len(run.ops) == 1 else None)
    return book


def moving_average(x):
    padded = torch.cat([x[:, :1], x, x[:, -1:]], dim=1)
    return F.avg_pool1d(padded.permute(0, 2, 1), 3, 1).permute(0, 2, 1)


def lit(page):
    return page.locator(".values-before .cell.source").all_inner_texts()


def test_the_browser_lights_the_cells_that_python_follows(open_report, tmp_path):
    books, expected = [], []
    for function, *shapes in (MOVES | COMPUTED | STRUCTURED).values():
        run, op = record(function, *random_operands(shapes))
        output = run.tensors[run.outputs[0]]
        inputs = list(dict.fromkeys(op.reads))[:6]
        book = ValueBook(run)
        book.panel([("x", id) for id in inputs], [("y", output.id)], op)
        data = book.data()
        for entry in (data["tensors"][str(id)] for id in inputs):  # each cell shows its own position
            data["cells"].append(list(range(np.prod(entry["shape"], dtype=int))))
            entry.update(cells=len(data["cells"]) - 1, kind="i")
        books.append(data)
        expected.append((BoundOp(run, op), op.outputs.index(output.id), inputs))

    seen = open_report(write_panel_page(tmp_path)).evaluate(
        """(text) => JSON.parse(text).map((data) => {
        document.body.replaceChildren();
        const panel = mount(data);
        for (const selector of panel.querySelectorAll(".values-after select")) {
            selector.selectedIndex = selector.length - 1;
            selector.dispatchEvent(new Event("change"));
        }
        return [...panel.querySelectorAll(".values-after .cell")].map((cell) => {
            cell.dispatchEvent(new MouseEvent("mouseover", { bubbles: true }));
            const grids = [...panel.querySelectorAll(".values-before-grid")];
            const lit = grids.map((grid) => [...grid.querySelectorAll(".source")].map((td) => +td.innerHTML));
            return [panel.querySelector(".values-readout").textContent, lit];
        });
    })""",
        json.dumps(books),
    )

    for name, (op, output, inputs), pointed in zip(
        MOVES | COMPUTED | STRUCTURED, expected, seen, strict=True
    ):
        for readout, grids in pointed:
            cell = json.loads(readout.split(" = ")[0][1:] or "[]")
            sources = cells_read(op, cell, recorded_values(op.run), output).sources
            for id, shown in zip(inputs, grids, strict=True):
                masks = [mask for operand, mask in sources.items() if operand.id == id]
                places = {place for mask in masks for place in np.flatnonzero(mask).tolist()}
                assert set(shown) <= places, (name, readout)
                assert bool(shown) == bool(places), (name, readout)
                assert set(shown) == places or "in other slices" in readout, (name, readout)


def test_a_cell_is_followed_through_a_step_of_several_ops(show):
    page = show(step(moving_average, SERIES))
    page.locator(".values-after .cell").nth(7).hover()
    assert lit(page) == ["12", "13", "14"]
    assert page.inner_text(".values-readout") == "y[0, 2, 1] = 13 ← x[0, 1:4, 1]"
    page.locator(".values-after .cell").first.hover()
    assert lit(page) == ["1", "2"]
    page.mouse.move(0, 0)
    assert lit(page) == []


def test_the_keyboard_follows_cells_and_selectors_keep_in_step(show):
    page = show(step(lambda x: x.permute(0, 2, 1), SERIES))
    page.select_option(".values-after select", "1")
    assert page.input_value(".values-before select") == "1"
    page.locator(".values-after .cell").first.focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert lit(page) == ["113"]
    page.keyboard.press("Escape")
    assert lit(page) == []


def test_following_turns_an_input_to_the_right_slice_or_says_what_lies_elsewhere(show):
    flipped, summed = show(step(lambda x: x.flip(0), SERIES)), show(step(lambda x: x.sum(0), SERIES))
    flipped.locator(".values-after .cell").first.hover()
    assert lit(flipped) == ["101"]
    summed.locator(".values-after .cell").first.click()
    assert summed.locator(".values-readout").inner_text() == "y[0, 0] = 102 ← x[:, 0, 0] (1 in other slices)"
    summed.locator(".values-before select").select_option("1")
    assert lit(summed) == ["101"]


def test_an_upper_bound_and_the_cells_that_choose_are_told_apart_from_sources(show):
    dropped = show(step(lambda x: F.dropout(x, 1e-9), torch.ones(2)))
    picked = show(step(lambda x, index: x[index], torch.tensor([5.0, 6.0, 7.0]), torch.tensor([2, 0])))
    dropped.locator(".values-after .cell").first.hover()
    assert dropped.locator(".values-readout").inner_text() == "y[0] = 1 ← at most x[0]"
    assert dropped.locator(".source.values-at-most").count() == 1
    picked.locator(".values-after .cell").first.hover()
    assert picked.locator(".values-readout").inner_text() == "y[0] = 7 ← x[2]; chosen by x[0]"
    assert (lit(picked), picked.locator(".values-chooser").all_inner_texts()) == (["7"], ["2"])
    assert picked.locator(".values-at-most").count() == 0


def test_a_sequence_is_plotted_with_its_parts(show):
    def decompose(x):
        trend = moving_average(x)
        return x - trend, trend

    page = show(step(decompose, SERIES, axes=("B", "seq_len", "enc_in")))
    assert page.input_value(".values-plot-axis select") == "seq_len"
    # The series and its trend share a scale; the seasonal part would be flat on it.
    assert [plot.locator(".values-key").count() for plot in page.locator(".values-plot").all()] == [2, 1]
    page.select_option(".values-plot-axis select", "")
    assert page.locator(".values-plot").count() == 0


def test_odd_values_and_labels_stay_text_and_nothing_widens_a_narrow_page(show):
    label = "</script><b>x</b>" * 5
    page = show(step(torch.log, torch.tensor([-1.0, 0.0, 1.0]), label=label))
    mount(page, step(F.gelu, *random_operands([(2, 64, 64)])))
    mount(page, step(F.relu, torch.ones(0, 3)))
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.locator(".values-label").first.inner_text() == label
    assert page.locator(".cell.not-finite").all_inner_texts() == ["NaN", "−∞"]
    assert (
        page.locator(".values-sample .values-note:not(.screen-only)").first.inner_text().startswith("Sample")
    )
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
