"""The report without a mouse, and on a narrow touch screen."""

import pytest
from reading import SHOWN, address, result_cells, selected_step, shown, step_of


def test_j_and_k_go_by_number_and_take_the_focus_along(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    visited = []
    for key in "jjjjkk":
        page.keyboard.press(key)
        visited.append(selected_step(page))
    assert visited == [1, 2, 3, 4, 3, 2]
    for _ in range(3):  # the input's slice, the result's slice, the result's first cell
        page.keyboard.press("Tab")
    page.keyboard.press("ArrowRight")
    assert address(page) == "DLinear.encoder/step-2?cell=0,1"
    page.keyboard.press("Escape")
    assert address(page) == "DLinear.encoder/step-2"


def test_j_starts_from_what_is_on_the_screen(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    step_of(page, "self.Linear_Trend(").evaluate("(step) => step.scrollIntoView()")
    page.keyboard.press("j")
    assert "self.Linear_Trend(" in page.inner_text(".step.selected header")


def test_enter_opens_the_selected_call_and_u_returns_to_it(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    assert shown(page) == "series_decomp.forward"
    page.keyboard.press("u")
    assert address(page) == "DLinear.encoder/step-1"


def test_a_key_held_down_writes_the_address_when_it_is_let_go(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    for _ in range(3):
        page.keyboard.down("j")
    page.keyboard.up("j")
    assert address(page) == "DLinear.encoder/step-3"


def test_the_sidebar_scrolls_to_the_current_page(open_report, reports):
    page = open_report(reports / "autoformer")
    page.set_viewport_size({"width": 1280, "height": 240})
    page.evaluate("location.hash = 'DecoderLayer.forward'")
    link = page.locator('#tree [aria-current]:has-text("DecoderLayer")')
    assert 44 < link.bounding_box()["y"] < 220


def test_a_phone_pans_a_diagram_that_is_wider_than_itself(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder", width=390, has_touch=True, is_mobile=True)
    viewport = page.locator(f"{SHOWN} .viewport").first
    assert viewport.evaluate("(view) => view.scrollWidth > view.clientWidth")
    first = viewport.locator(".box").first.bounding_box()
    assert 0 < first["x"] < 390 and page.evaluate("document.documentElement.scrollWidth") == 390


def test_zoom_keeps_what_is_under_the_pointer(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder", width=390)
    box = page.locator(f"{SHOWN} .diagram .box[data-step]").nth(2)
    box.hover()

    def middle():
        area = box.bounding_box()
        return area["x"] + area["width"] / 2, area["y"] + area["height"] / 2, area["width"]

    x, y, width = middle()
    for _ in range(4):
        box.dispatch_event("wheel", {"ctrlKey": True, "deltaY": -100, "clientX": x, "clientY": y})
    assert middle() == pytest.approx((x, y, width * 1.1**4), abs=4)


def test_a_tapped_cell_is_worked_out_and_nothing_covers_the_line(open_report, reports):
    page = open_report(
        reports / "dlinear", "DLinear.encoder/step-5", width=390, has_touch=True, is_mobile=True
    )
    result_cells(page.locator(".step.selected")).nth(3).tap()
    line = page.locator(".step.selected .working code").last
    assert line.inner_text().startswith("trend_output[0, 1, 1] = ")
    bar = page.locator("#selection").bounding_box()
    assert bar["y"] + bar["height"] <= 44 and bar["x"] + bar["width"] <= 390
