"""The page shows what the reader chose, and the address keeps it."""

import pytest
from reading import (
    CALLS,
    SHOWN,
    address,
    choice,
    chosen_call,
    number,
    result_cells,
    scroll_by,
    selected_step,
    shown,
    step_of,
    top_of,
)  # fmt: skip
from toys import toy

from shapetrace.report.notebook import framed
from shapetrace.targets import prepare


def residual_sum(layer):
    sums = [op for op in toy("autoformer-encoder").ops if op.expression == "x + self.dropout(new_x)"]
    return pytest.approx(sums[layer].outputs[0].values[0, 0, 0], abs=1e-3)


def first_result(page):
    return number(result_cells(page.locator(".step.selected")).first.inner_text())


def test_the_chosen_call_survives_leaving_the_report_and_reloading(open_report, reports):
    page = open_report(reports / "encoder", "EncoderLayer.forward/step-3")
    assert first_result(page) == residual_sum(0)
    page.select_option(CALLS, index=1)
    assert address(page) == "EncoderLayer.forward/step-3?call=2"
    page.goto("about:blank")
    for come_back in (page.go_back, page.reload):
        come_back()
        assert (chosen_call(page), first_result(page)) == ("2 / 2 · attn_layers.1", residual_sum(1))


def test_steps_out_of_sight_never_keep_another_calls_numbers(open_report, reports):
    page = open_report(reports / "encoder", "EncoderLayer.forward/step-3")
    page.locator(f"{SHOWN} h1").scroll_into_view_if_needed()
    cells_left = page.locator(CALLS).evaluate("""(select) => {
        select.selectedIndex = 1;
        select.dispatchEvent(new Event("change"));
        return document.querySelectorAll(".step.selected .cell").length;
    }""")
    assert cells_left == 0
    step_of(page, "x + ")
    assert first_result(page) == residual_sum(1)


@pytest.mark.parametrize(
    ("link", "call"),
    [
        ('.step:has-text("self.decomp2(") header a', "4 / 4 · attn_layers.1.decomp2"),
        ('.children tr:has-text("self.decomp2(") a', "4 / 4 · attn_layers.1.decomp2"),
        ('.step:has-text("self.decomp1(") header a', "3 / 4 · attn_layers.1.decomp1"),
        ('.chain a:text("AutoCorrelationLayer")', "2 / 2 · attn_layers.1.attention"),
    ],
)
def test_a_link_to_a_child_leads_to_the_call_that_was_made(open_report, reports, link, call):
    page = open_report(reports / "encoder", "EncoderLayer.forward?call=2")
    page.click(f"{SHOWN} {link}")
    assert chosen_call(page) == call
    page.go_back()
    assert chosen_call(page) == "2 / 2 · attn_layers.1"


def test_the_sidebar_and_the_way_up_keep_to_the_layer(open_report, reports):
    page = open_report(reports / "encoder", "AutoCorrelation.forward?call=2")
    page.click('#tree a:has-text("series_decomp")')
    assert chosen_call(page) == "3 / 4 · attn_layers.1.decomp1"
    page.select_option(CALLS, index=3)
    page.keyboard.press("u")
    assert chosen_call(page) == "2 / 2 · attn_layers.1"
    assert "self.decomp2(" in page.inner_text(".step.selected header")
    page.click(f"{SHOWN} .crumbs a:last-of-type")
    assert choice(page.locator(".step.selected .stepper select")).startswith("2 / 2")
    page.click(".step.selected header a")
    assert address(page) == "EncoderLayer.forward?call=2"


def test_a_call_without_values_shows_none_and_still_leads_to_its_children(open_report, reports):
    page = open_report(reports / "layers", "Layer.forward/step-2?call=18")
    assert chosen_call(page) == "18 / 20 · layers.17"
    assert "left out" in page.inner_text(".step.selected") and page.locator(".cell").count() == 0
    page.click(".step.selected header a")
    assert chosen_call(page) == "36 / 41 · layers.17.late"


def test_the_call_chooser_reaches_other_variants(open_report, reports):
    page = open_report(reports / "layers", "Half.forward/step-2")
    page.select_option(CALLS, label="41 / 41 · last")
    assert address(page) == "Half.forward-2/step-2"
    assert result_cells(page.locator(".step.selected")).count() == 3
    assert "Half" in page.locator("#tree [aria-current]").first.inner_text()
    page.go_back()
    assert (chosen_call(page), selected_step(page)) == ("1 / 41 · layers.0.early", 2)


def test_the_selected_step_is_in_the_address(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder/step-2")
    page.click(f'{SHOWN} .step[data-step="4"] header button')
    assert address(page) == "DLinear.encoder/step-4"
    page.keyboard.press("j")
    page.reload()
    assert (address(page), selected_step(page)) == ("DLinear.encoder/step-5", 5)
    page.click("#selection a:text('Source')")
    assert selected_step(open_report(reports / "dlinear", address(page))) == 5


def test_reload_back_and_forward_keep_the_scroll_position(open_report, reports):
    page = open_report(reports / "encoder")
    page.click('#tree a:has-text("EncoderLayer")')
    step = step_of(page, "self.conv2(")
    scroll_by(page, 123)
    top = top_of(step)
    page.reload()
    assert top_of(step) == pytest.approx(top, abs=2)
    page.go_back()
    assert shown(page) == "overview"
    page.go_forward()
    assert top_of(step) == pytest.approx(top, abs=2)


@pytest.mark.parametrize(
    ("mistyped", "nearest"),
    [
        ("DLinear.encodr", "overview"),
        ("DLinear.encoder-7", "DLinear.encoder"),
        ("DLinear.encoder/step-70", "DLinear.encoder"),
        ("DLinear.encoder/gruop-1", "DLinear.encoder"),
        ("DLinear.encoder?call=2", "DLinear.encoder"),
        ("DLinear.encoder?loop1=x&view=%22&cell=-1", "DLinear.encoder"),
        ("overview?view=x", "overview"),
        ("constructor", "overview"),
        ("%E0%A4%A", "overview"),
    ],
)
def test_a_mistyped_address_says_so(open_report, reports, mistyped, nearest):
    page = open_report(reports / "dlinear", mistyped)
    assert (shown(page), page.inner_text("#not-found")[:26]) == (nearest, "This report has nothing at")
    page.keyboard.press("]")
    assert not page.is_visible("#not-found")


def test_a_slice_holds_across_steps_calls_and_pages(open_report, reports):
    page = open_report(reports / "encoder", "EncoderLayer.forward/step-3")
    page.select_option(".step.selected .values-after select", "1")
    page.select_option(CALLS, index=1)
    assert address(page) == "EncoderLayer.forward/step-3?call=2&at.B=1"
    assert step_of(page, "self.conv2(").locator(".values-after select").input_value() == "1"
    page.click(f'{SHOWN} .step:has-text("self.decomp2(") header a')
    assert step_of(page, "x - ").locator(".values-after select").input_value() == "1"


def test_the_held_cell_is_worked_out_from_the_numbers_shown(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder/step-5")
    step = page.locator(".step.selected")
    step.locator(".values-after select").select_option("1")
    assert step.locator(".working code").last.inner_text().startswith("trend_output[1, 0, 0] = ")
    result_cells(step).get_by_text("113.5").last.click()
    worked = (
        "trend_output[1, 1, 1] = 0.167×111.3 + 0.167×112 + 0.167×113 + 0.167×114 + 0.167×115 + 0.167×115.7"
        " + 0 = 113.5"
    )
    assert address(page) == "DLinear.encoder/step-5?at.B=1&cell=1,1"
    for _ in range(2):
        assert step.locator(".working code").last.inner_text() == worked
        assert step.locator(".values-target").inner_text() == "113.5"
        page.reload()


def test_pointing_at_an_input_leaves_the_held_cell_and_its_head_alone(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    step = step_of(page, "blhe,bshe")
    head = step.locator(".values-after select").last
    head.select_option("1")
    step.locator(".values-after tbody tr").nth(1).locator(".cell").nth(2).click()
    before = address(page), step.locator(".working").inner_text(), step.locator(".source").all_inner_texts()
    step.locator(".values-before .cell").first.hover()
    after = address(page), step.locator(".working").inner_text(), step.locator(".source").all_inner_texts()
    assert (head.input_value(), after) == ("1", before)
    assert step.locator(".values-readout").inner_text().startswith("scores[0, 1, 1, 2] = ")


def test_a_loops_steps_go_round_together_and_other_loops_do_not(open_report, reports):
    page = open_report(reports / "loops", "two_loops/step-1")
    page.locator(".step.selected").get_by_label("Next").click()
    page.reload()
    labels = [choice(select) for select in page.locator(f"{SHOWN} .step .stepper select").all()]
    assert labels == ["2 / 3 · i = 1", "2 / 3 · i = 1", "1 / 3 · j = 0"]


def test_a_notebooks_frame_keeps_the_state_without_an_address(open_report, reports, tmp_path):
    report = (reports / "encoder" / "index.html").read_text("utf-8")
    (tmp_path / "index.html").write_text("<meta charset=utf-8>" + framed("report", report), "utf-8")
    frame = open_report(tmp_path).frames[1]
    frame.click('#tree a:has-text("EncoderLayer")')
    frame.select_option(CALLS, index=1)
    frame.click(f'{SHOWN} .step:has-text("self.decomp2(") header a')
    assert chosen_call(frame) == "4 / 4 · attn_layers.1.decomp2"


def test_a_brief_variant_leads_back_to_the_whole_page(open_report, reports):
    page = open_report(reports / "layers", "Half.forward-2")
    page.click(f'{SHOWN} > p > a[href^="#Half.forward"]')
    assert shown(page) == "Half.forward"


def test_a_row_of_the_sidebar_stands_for_the_calls_under_its_own_parent(open_report, reports):
    page = open_report(reports / "autoformer", "EncoderLayer.forward?call=2")
    row = page.locator('#tree li:has(> a:has-text("DecoderLayer")) > ul > li > a:has-text("series_decomp")')
    row.click()
    assert "decoder.layers.0.decomp1" in chosen_call(page)
    assert row.get_attribute("aria-current") == "page" and page.locator("#tree [aria-current]").count() == 1


def test_a_call_that_once_had_a_page_opens_at_its_step(open_report, reports):
    page = open_report(reports / "layers", "halved/step-1")
    assert "halved(" in page.inner_text(".step.selected header") and not page.is_visible("#not-found")


def test_findings_and_the_overviews_rows_lead_to_their_steps(open_report, reports):
    page = open_report(reports / "encoder")
    page.locator('.findings li:has-text("self.decomp2(") a').click()
    assert "self.decomp2(" in page.inner_text(".step.selected header")
    page.go_back()
    row = page.locator(f"{SHOWN} details tr", has_text="self.conv1(").first
    page.locator("details", has=row.page.get_by_text("self.conv1(")).first.locator("summary").click()
    row.locator("a").click()
    assert "self.conv1(" in page.inner_text(".step.selected header")


def test_a_crashs_operand_leads_to_the_step_that_made_it(open_report, tmp_path):
    prepare("dlinear", toy=True, inputs={"x_enc": "B,7,enc_in"}).trace().write(tmp_path)
    page = open_report(tmp_path)
    page.locator(f"{SHOWN} .failure tr a").first.click()
    assert "seasonal_init.permute" in page.inner_text(".step.selected header")


def test_the_end_of_a_page_stays_in_sight_while_the_values_above_it_are_drawn(open_report, reports):
    page = open_report(reports / "encoder", "EncoderLayer.forward")
    scroll_by(page, 100_000)
    page.locator(f"{SHOWN} .step").last.locator(".cell").first.wait_for(state="attached")
    assert top_of(page.locator(f"{SHOWN} footer")) < 900
