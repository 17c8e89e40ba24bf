"""Search finds whatever a page shows, and leads to it."""

import pytest
from reading import SHOWN, address, chosen_call, shown


def search(page, query):
    page.keyboard.press("/")
    page.keyboard.insert_text(query)
    return page.locator("#results a")


@pytest.mark.parametrize("query", ["(2, 1, 8)", "(2,1,8)"])
def test_a_shape_leads_to_the_step_that_has_it(open_report, reports, query):
    page = open_report(reports / "encoder")
    results = search(page, query)
    assert {result.locator("mark").first.inner_text() for result in results.all()} == {"(2, 1, 8)"}
    page.keyboard.press("Enter")
    assert "(2, 1, 8)" in page.inner_text(".step.selected .operands")


@pytest.mark.parametrize(
    ("name", "query"),
    [("encoder", "Conv1d"), ("autoformer", "time_features"), ("chinese", "滑动平均"), ("chinese", "参数量")],
)
def test_what_is_shown_is_found_and_brought_into_sight(open_report, reports, name, query):
    page = open_report(reports / name)
    assert search(page, query).first.locator("mark").first.inner_text() == query
    page.keyboard.press("Enter")
    found = page.locator(".found")
    assert query in found.text_content() and 0 < found.bounding_box()["y"] < 900


def test_a_modules_path_leads_to_its_call(open_report, reports):
    page = open_report(reports / "encoder")
    search(page, "attn_layers.1.decomp1").filter(has_text="series_decomp").last.click()
    assert chosen_call(page) == "3 / 4 · attn_layers.1.decomp1"


@pytest.mark.parametrize(
    ("name", "query", "expected", "part"),
    [
        ("loops", "j=2", "two_loops/step-3?loop3=3", ".step.selected .stepper"),
        ("attention", "Attention weights", "Attention.forward/plots", ".plots"),
    ],
)
def test_what_the_scripts_draw_is_found_too(open_report, reports, name, query, expected, part):
    page = open_report(reports / name)
    search(page, query).filter(has_text=query.replace("=", " = ")).first.click()
    assert address(page) == expected and page.locator(f"{SHOWN} {part}").is_visible()


def test_arrows_choose_among_results_and_a_cut_list_says_so(open_report, reports):
    page = open_report(reports / "autoformer")
    results = search(page, "x")
    assert results.count() == 40 and page.inner_text("#results .muted").startswith("The first 40 of ")
    for key in ("ArrowUp", "ArrowDown", "ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    third = results.nth(2).get_attribute("href")
    page.keyboard.press("Enter")
    assert third.startswith(f"#{shown(page)}/") and "active" in results.nth(2).get_attribute("class")


def test_a_second_search_replaces_the_first(open_report, reports):
    page = open_report(reports / "encoder")
    search(page, "irfft")
    page.keyboard.press("Enter")
    search(page, "topk")
    assert page.input_value("#search") == "topk"


def test_enter_belongs_to_the_input_method_while_it_composes(open_report, reports):
    page = open_report(reports / "chinese")
    search(page, "moving")
    composition = {"text": "_", "selectionStart": 1, "selectionEnd": 1}
    page.context.new_cdp_session(page).send("Input.imeSetComposition", composition)
    page.keyboard.press("Enter")
    assert page.locator("#results a").count() and shown(page) == "overview"
