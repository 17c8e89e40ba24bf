"""A page whose parts are laid out, and gain their controls, only as they come near the screen."""

from pathlib import Path

import pytest
from reading import SHOWN, address, choice, top_of

SETTLED = """async () => {
  for (let frame = 0; frame < 6; frame++) await new Promise(requestAnimationFrame);
}"""


@pytest.fixture
def page(open_report, reports):
    page = open_report(reports / "long")
    visit(page, "")
    assert page.locator(f"{SHOWN}.long-page").count() == 1
    return page


def visit(page, part):
    page.evaluate("(part) => { location.hash = `running_total${part}` }", part)
    page.locator(f"{SHOWN} .step").first.wait_for()
    page.evaluate(SETTLED)


def is_in_sight(page, locator):
    return 44 <= top_of(locator) < page.viewport_size["height"] - 20


def last_step_in_a_loop(page):
    return page.locator(f"{SHOWN} .step:has(header em)").last


def test_controls_wait_until_their_part_is_near(page):
    step, diagram = last_step_in_a_loop(page), page.locator(f"{SHOWN} .diagram").last
    assert step.locator(".stepper").count() == diagram.locator(".tools").count() == 0
    for part, control in ((diagram, ".tools"), (step, ".stepper")):
        part.evaluate("(part) => part.scrollIntoView()")
        part.locator(control).wait_for()


def test_links_to_far_parts_end_with_them_in_sight(page):
    number = page.locator(f"{SHOWN} .diagram .box[data-step]").last.get_attribute("data-step")
    targets = {
        f"/node-{number}": ".box.selected",
        "/line-14": ".source .line.selected",
        f"/step-{number}": ".step.selected",
        "/children": "[data-anchor=children]",
        "/groups": "[data-anchor=groups]",
    }
    for part, target in targets.items():
        visit(page, part)
        assert is_in_sight(page, page.locator(f"{SHOWN} {target}").first), part


def test_an_iteration_is_stepped_in_place_and_survives_a_reload(page):
    step = last_step_in_a_loop(page)
    visit(page, f"/step-{step.get_attribute('data-step')}")
    first, top = choice(step.locator(".stepper select")), top_of(step)
    step.locator(".stepper button").last.click()
    page.evaluate(SETTLED)
    second = choice(step.locator(".stepper select"))
    assert second != first and address(page).endswith("=2")
    assert top_of(step) == pytest.approx(top, abs=2)
    page.reload()
    page.evaluate(SETTLED)
    assert choice(step.locator(".stepper select")) == second
    assert top_of(step) == pytest.approx(top, abs=2)


def test_a_diagram_that_waited_is_saved_without_the_selection(page):
    number = page.locator(f"{SHOWN} .diagram .box[data-step]").last.get_attribute("data-step")
    visit(page, f"/node-{number}")
    with page.expect_download() as download:
        page.locator(f"{SHOWN} .diagram:has(.box.selected)").first.get_by_text("SVG").click()
    saved = Path(download.value.path()).read_text(encoding="utf-8")
    assert f'data-step="{number}"' in saved
    assert "selected" not in saved and "tabindex" not in saved


def test_paper_names_the_iteration_of_every_step_in_a_loop(page):
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert last_step_in_a_loop(page).locator(".stepper").count() == 1
    assert page.locator(f"{SHOWN} .step:has(header em):not(:has(.stepper))").count() == 0
