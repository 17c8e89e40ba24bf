"""Heads, equations and maps keep to what the reader chose, and a phone shows it."""

import torch
from reading import CALLS, SHOWN, address, result_cells, selected_step, shown, step_of

import shapetrace


def test_a_chosen_head_holds_from_step_to_step(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    first_head = result_cells(step_of(page, "softmax")).all_inner_texts()
    step_of(page, "blhe,bshe").locator(".values-after select").last.select_option("1")
    page.reload()
    softmax = step_of(page, "softmax")
    assert softmax.locator(".values-after select").last.input_value() == "1"
    assert result_cells(softmax).all_inner_texts() != first_head


def test_a_chosen_head_holds_across_calls(open_report, reports):
    page = open_report(reports / "encoder", "AutoCorrelation.forward")
    step_of(page, "q_fft * ").locator(".values-after select").last.select_option("3")
    page.select_option(CALLS, index=1)
    assert "call=2" in address(page)
    assert step_of(page, "irfft").locator(".values-after select").last.input_value() == "3"


def test_equations_have_an_address_and_stand_for_the_chosen_call(open_report, reports):
    page = open_report(reports / "encoder", "moving_avg.forward/equations?call=3")
    equations = page.locator(f"{SHOWN} [data-anchor=equations]")
    assert 0 <= equations.bounding_box()["y"] < 300 and not page.is_visible("#not-found")
    page.keyboard.press("u")
    page.go_back()
    assert address(page) == "moving_avg.forward/equations?call=3" and equations.locator("math").count()


def test_another_variant_never_shows_the_first_ones_maps_or_equations(open_report, reports):
    page = open_report(reports / "chinese", "moving_avg.forward")  # 12 steps, and 7 in the second layer
    maps, equations = page.locator(".maps svg:visible"), page.locator(".equation:visible")
    first = maps.first.inner_html()
    assert equations.count()
    page.select_option(CALLS, index=3)
    assert shown(page) == "moving_avg.forward-2"
    assert first not in [each.inner_html() for each in maps.all()]
    assert equations.count() == page.locator(f"{SHOWN} .equation:visible").count()


def test_a_verdict_leads_to_the_step_where_positions_meet_and_back(open_report, reports):
    page = open_report(reports / "encoder", "overview/mixing")
    verdict = page.locator(f"{SHOWN} .verdicts li:has(a)").first
    expression = verdict.locator("code").all_inner_texts()[-2].partition("(")[0]
    verdict.locator("a").click()
    assert expression in page.inner_text(".step.selected header")
    page.go_back()
    assert address(page) == "overview/mixing"


def test_j_visits_every_step_of_a_page_with_loops_once(open_report, reports):
    page = open_report(reports / "individual", "DLinear.encoder")
    count, visited = page.locator(f"{SHOWN} .step").count(), []
    for _ in range(count):
        page.keyboard.press("j")
        visited.append(selected_step(page))
        assert page.evaluate("document.activeElement.closest('.step.selected') !== null")
    assert visited == list(range(1, count + 1))


def test_a_finger_pans_a_diagram(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder", width=390, has_touch=True, is_mobile=True)
    viewport = page.locator(f"{SHOWN} .viewport").first
    viewport.evaluate("(view) => { view.scrollIntoView({ block: 'center' }); view.scrollLeft = 0; }")
    touch = page.context.new_cdp_session(page)
    for kind, x in (("touchStart", 300), ("touchMove", 250), ("touchMove", 150)):
        touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": 450}]})
    page.wait_for_function("(view) => view.scrollLeft > 50", arg=viewport.element_handle())


def test_on_a_phone_the_worked_line_is_on_top_even_at_the_screens_lower_edge(open_report, reports):
    page = open_report(
        reports / "dlinear", "DLinear.encoder/step-5", width=390, has_touch=True, is_mobile=True
    )
    result_cells(page.locator(".step.selected")).nth(3).tap()
    assert page.locator(".step.selected .working code").last.evaluate("""(line) => {
        line.scrollIntoView({ block: "end" });
        const { left, top, bottom } = line.getBoundingClientRect();
        return [top + 4, bottom - 4].every((y) => line.contains(document.elementFromPoint(left + 20, y)));
    }""")


def growing(x):
    seen = []
    for _ in range(14):
        x = x.sin()
        seen.append(x)
        stacked = torch.stack(seen)
    return stacked


def test_each_iteration_lists_its_own_operands(open_report, tmp_path):
    shapetrace.trace(growing, (torch.randn(3),)).write(tmp_path)
    page = open_report(tmp_path, "growing")
    step = step_of(page, "stack")

    def rows(iteration):
        step.locator(".stepper select").select_option(index=iteration)
        return " ".join(step.locator(".operands").inner_text().split())

    assert rows(1) == "in #1 (3,) in x (3,) out stacked (2, 3)"
    assert rows(9) == "in #1 (3,) " * 6 + "in … 4 more out stacked (10, 3)"
    assert rows(0) == "out stacked (1, 3)"
