"""Grids that could mislead: rounding noise, a softmax, rows out of sight, complex numbers."""

import re

from reading import SHOWN, result_cells, step_of


def test_noise_stays_zero_and_the_row_that_a_loop_picks_is_marked(open_report, reports):
    page = open_report(reports / "individual", "DLinear.encoder/step-8?loop6=2")
    written = page.locator(".step.selected")
    assert set(result_cells(written).all_inner_texts()) == {"0"}
    assert written.locator(".values-after th.values-picked").all_inner_texts() == ["1"]
    read = step_of(page, "trend_init[:, i, :]").locator(".values-before .cell.values-picked")
    assert read.all_inner_texts() == ["11.33", "12", "13", "14", "15", "15.67"]


def test_a_softmax_is_plotted_along_its_row_which_sums_to_one(open_report, reports):
    step = step_of(open_report(reports / "attention", "Attention.forward"), "softmax")
    assert step.locator(".values-plot-axis option").all_inner_texts() == ["none", "seq_len", "seq_len′"]
    assert step.locator(".values-key").last.inner_text() == "weights[0, 0, 0, :]"
    assert step.locator("td.values-sum").all_inner_texts() == ["1"] * 16


def test_a_grid_says_that_it_has_more_rows(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    grid = step_of(page, "softmax").locator(".values-after-grid")
    assert "28 rows" in grid.inner_text()
    grid.locator(".values-more-below").wait_for()
    scroller = grid.locator(".values-scroll")
    scroller.evaluate("(view) => view.scrollTop = view.scrollHeight")
    grid.locator("tbody th", has_text="27").wait_for()
    scroller.evaluate("(view) => view.scrollTop = view.scrollHeight")
    grid.locator(".values-more-below").wait_for(state="detached")


def test_a_held_cell_far_down_is_shown_with_its_sources(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    number = step_of(page, "softmax").get_attribute("data-step")
    step = open_report(reports / "attention", f"Attention.forward/step-{number}?cell=26,27").locator(
        ".step.selected"
    )
    held, view = (
        step.locator(f".values-after {part}").bounding_box() for part in (".values-target", ".values-scroll")
    )
    assert view["y"] < held["y"] < view["y"] + view["height"] and held["x"] < view["x"] + view["width"]
    assert step.locator(".values-before tr:has(.source) th").all_inner_texts() == ["26"]


def test_a_complex_example_has_an_imaginary_part(open_report, reports):
    page = open_report(reports / "encoder", "AutoCorrelation.forward")
    step_of(page, "q_fft * ")
    worked = page.locator(f'{SHOWN} .step:has-text("q_fft * ") .working code').last.inner_text()
    assert float(re.search(r"[+−]([\d.]+)i$", worked)[1]) > 0
