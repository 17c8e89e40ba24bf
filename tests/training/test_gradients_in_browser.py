"""Gradients obey the page's one state, and are never shown as values."""

import numpy as np
import pytest
from training_models import Frozen, LoneNorm, Recurrent, Stack, built, dlinear, squares, trained

SHOWN = ".page:not([hidden])"
STEP = ".step.selected"


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gradients")
    for model in (Stack, Frozen, LoneNorm, Recurrent):
        trained(model).write(folder / model.__name__)
    dlinear(True).write(folder / "dlinear", lang="zh")
    return folder


@pytest.fixture(scope="module")
def autograd():
    """`Stack` after a plain backward pass, and the gradient of the result of each of its modules."""
    model, inputs = built(Stack)
    results = {}
    for path, module in model.named_modules():
        module.register_forward_hook(
            lambda _, __, result, path=path: results.update({path: result}) or result.retain_grad()
        )
    squares(model(*inputs)).backward()
    return model, {path: result.grad for path, result in results.items()}


def address(page):
    return page.evaluate("location.hash")[1:]


def assert_shows(page, grid, expected):
    cells = page.locator(f"{STEP} {grid}").first.locator(".cell")
    cells.first.wait_for()
    shown = [float(text.replace("−", "-")) for text in cells.all_inner_texts()]
    np.testing.assert_allclose(shown, expected.flatten(), atol=6e-4, rtol=1e-3)


def test_gradients_follow_the_call_and_the_slice_and_survive_a_reload(open_report, reports, autograd):
    model, results = autograd
    page = open_report(reports / "Stack", "Block.forward/step-2")
    page.keyboard.press("g")
    assert_shows(page, ".values-after-grid", results["blocks.0.mix"][0])
    page.select_option(f"{SHOWN} .calls select", index=1)
    page.select_option(f"{STEP} .values-after-grid select", index=1)
    assert address(page) == "Block.forward/step-2?call=2&at.B=1&show=gradients"
    for _ in range(2):
        assert_shows(page, ".values-after-grid", results["blocks.1.mix"][1])
        assert_shows(page, ".values-before-grid", results["blocks.1.norm"][1])
        assert_shows(page, ".values-weight-grid", model.blocks[1].mix.weight.grad)
        assert page.locator(f"{STEP} .values-before-grid .values-axes").inner_text() == "T ↓  axis 2 →"
        page.reload()


def test_gradients_follow_the_iteration_and_go_along_with_a_link(open_report, reports, autograd):
    page = open_report(reports / "Stack", "Stack.forward/step-2?show=gradients")
    page.select_option(f"{STEP} .stepper select", index=1)
    assert_shows(page, ".values-after-grid", autograd[1]["blocks.1"][0])
    page.click(f"{STEP} header a")
    assert address(page) == "Block.forward?call=2&show=gradients"
    page.go_back()
    assert page.get_attribute("#gradients", "aria-pressed") == "true"


def test_a_held_cell_stays_held_and_is_neither_followed_nor_worked_out(open_report, reports):
    page = open_report(reports / "Stack", "Block.forward/step-2?at.B=1&cell=2,1")
    forward = f"{STEP} :is(.source, .values-worked, .working code, .values-hops button, .values-inputs)"
    assert page.locator(forward).count() > 4
    page.click("#gradients")
    assert page.locator(f"{STEP} .values-readout").inner_text().startswith("∂L/∂#2[1, 2, 1] = ")
    page.locator(f"{STEP} .values-after .cell").first.click()
    assert page.locator(forward).count() == 0 and "cell=0,0" in address(page)
    page.click("#gradients")
    assert page.locator(f"{STEP} .values-readout").inner_text().startswith("#2[1, 0, 0] = ")
    assert page.locator(".values-gradients").count() == 0


def test_a_result_without_a_gradient_keeps_its_place(open_report, reports):
    page = open_report(reports / "Recurrent", "Recurrent.forward/step-1?result=1&cell=1,2&show=gradients")
    assert page.locator(f"{STEP} .values-readout").inner_text().startswith("∂L/∂state[0, 1, 2] = ")
    assert "The loss does not reach it" in page.locator(f"{STEP} .values-after-grid").first.inner_text()


def test_the_diagram_is_that_of_the_chosen_call(open_report, reports):
    page = open_report(reports / "Frozen", "Block.forward/sequence?show=gradients")
    diagram = page.locator(f"{SHOWN} .diagram").first
    assert "no_grad" in diagram.inner_text()
    page.select_option(f"{SHOWN} .calls select", index=1)
    assert "frozen weights" in diagram.inner_text() and "no_grad" not in diagram.inner_text()
    diagram.locator(".box[data-step]").first.click()
    page.click("#selection a:text('Gradients')")
    assert "Its weights are frozen" in page.locator(STEP).inner_text()
    page.keyboard.press("g")
    assert "frozen" not in diagram.inner_text() and diagram.locator(".box.selected").count() == 1


def test_the_figure_keeps_its_open_frames(open_report, reports):
    page = open_report(reports / "Stack")
    figure = page.locator(".architecture")
    figure.locator(".toggle").first.click()
    boxes = figure.locator(".box").count()
    page.click("#gradients")
    assert figure.locator(".box").count() == boxes and "‖∂L/∂W‖" in figure.inner_text()


def test_search_and_a_finding_lead_to_the_step_where_the_gradient_vanishes(open_report, reports):
    page = open_report(reports / "LoneNorm")
    page.keyboard.press("/")
    page.keyboard.type("over one element")
    page.keyboard.press("Enter")
    page.click(".found a")
    assert "vanishes here" in page.locator(STEP).inner_text()
    assert set(page.locator(f"{STEP} .values-before-grid .cell").all_inner_texts()) == {"0"}


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("cut off from the weights", "Block.forward/step-3?show=gradients"),
        ("nothing before it is trainable", "Frozen.forward/step-2?show=gradients"),
        ("∂L/∂weight frozen", "Block.forward/step-2?call=5&show=gradients"),
    ],
)
def test_search_finds_what_a_step_says_of_its_gradient_in_any_call(open_report, reports, query, expected):
    page = open_report(reports / "Frozen")
    page.keyboard.press("/")
    page.keyboard.insert_text(query)
    page.keyboard.press("Enter")
    assert address(page) == expected
    assert all(word in page.locator(STEP).inner_text() for word in query.split())


@pytest.mark.parametrize("place", ["overview/training", "DLinear.encoder/step-7"])
@pytest.mark.parametrize("media", ["screen", "print"])
def test_nothing_is_wider_than_a_phone_or_a_sheet(open_report, reports, place, media):
    page = open_report(
        reports / "dlinear", f"{place}?show=gradients", width=390 if media == "screen" else 718
    )
    if media == "print":
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        page.emulate_media(media="print")
        assert "梯度" in page.locator(f"{SHOWN} .sheets").first.inner_text()
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator(f"{SHOWN} :is(.updates, .values-gradients)").first.is_visible()
