"""The figure of the whole model, and equations, as a reader uses them."""

import pytest
from reading import CALLS, SHOWN, address, shown

FIGURE = ".architecture .viewport svg"


def boxes(page):
    return page.locator(f"{FIGURE} .box").count()


def closing_button(page):
    frame = page.locator(f'{FIGURE} .toggle[aria-expanded="true"]').last.get_attribute("data-frame")
    return page.locator(f'{FIGURE} .toggle[data-frame="{frame}"]')


@pytest.mark.parametrize("way", ["click", "tap", "Enter"])
def test_a_frame_closes_and_opens_in_place_and_back_undoes_it(open_report, reports, way):
    page = open_report(reports / "autoformer", width=390 if way == "tap" else 1280, has_touch=True)
    button, count = closing_button(page), boxes(page)
    use = {"click": button.click, "tap": button.tap, "Enter": lambda: page.keyboard.press("Enter")}[way]
    button.focus()
    button.evaluate("(button) => button.scrollIntoView({ block: 'center' })")
    top = button.bounding_box()["y"]
    use()
    assert boxes(page) < count and button.get_attribute("aria-expanded") == "false"
    assert button.bounding_box()["y"] == pytest.approx(top, abs=2)
    closed = boxes(page)
    use()
    assert (boxes(page), address(page)) == (count, "overview")
    page.go_back()
    assert boxes(page) == closed
    page.reload()
    assert boxes(page) == closed


def test_every_box_leads_to_a_part_of_the_report_and_back(open_report, reports):
    page = open_report(reports / "encoder")
    linked = page.locator(f"{FIGURE} .box[data-address]")
    assert linked.count() > 4
    for box in linked.all():
        expected = box.get_attribute("data-address")
        box.press("Enter")
        assert address(page) == expected and not page.is_visible("#not-found")
        assert page.locator(".step.selected").count() == ("/step-" in expected)
        page.go_back()
        assert shown(page) == "overview"


def test_an_axis_is_lit_along_the_flow_by_pointing_or_by_its_button(open_report, reports):
    page = open_report(reports / "dlinear")
    carrying = page.locator(f'{FIGURE} .arrow[data-axes~="pred_len"]').count()
    lit = page.locator(f"{FIGURE} .arrow.lit")
    assert 0 < carrying < page.locator(f"{FIGURE} .arrow").count()
    page.locator(f'{FIGURE} tspan[data-axis="pred_len"]').first.hover()
    assert lit.count() == carrying
    page.mouse.move(0, 0)
    assert lit.count() == 0
    page.locator(".axis-names").get_by_text("pred_len").press("Enter")
    page.reload()
    assert (address(page), lit.count()) == ("overview?axis=pred_len", carrying)
    page.keyboard.press("Escape")
    assert lit.count() == 0


def test_a_page_shows_where_its_chosen_call_sits_in_the_figure(open_report, reports):
    page = open_report(reports / "encoder", "series_decomp.forward")
    marked = page.locator(".whereabouts .box.here")
    addresses = []
    for call in range(3):
        page.select_option(CALLS, index=call)
        addresses.append(marked.get_attribute("data-address"))
    first, second, first_of_next_layer = addresses
    assert first == first_of_next_layer != second
    page.click(".whereabouts")
    here = page.locator(f"{FIGURE} .box.here")
    assert here.get_attribute("data-address") == first and 0 < here.bounding_box()["y"] < 900
    page.go_back()
    assert address(page) == "series_decomp.forward?call=3"


def test_an_equation_is_copied_as_latex(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    equation = page.locator(f"{SHOWN} .equation").last
    equation.get_by_label("Copy LaTeX").click()
    page.focus("#search")
    page.keyboard.press("ControlOrMeta+v")
    assert page.input_value("#search") == equation.get_attribute("data-latex").replace("\n", " ")
