"""A comparison on a screen and on A4."""

import re

import pytest
from paper import check_printed, unprinted
from toys import toy

import shapetrace
from shapetrace.report.comparison.layout import ROW_WIDTH

PAIRS = {
    "dlinear": lambda: (toy("dlinear"), toy("dlinear", individual=True)),
    "encoder": lambda: (toy("autoformer-encoder"), toy("autoformer-encoder", distil=True)),
    "train": lambda: (toy("autoformer"), toy("autoformer", train=True)),
    "unrelated": lambda: (toy("dlinear"), toy("autoformer")),
}
WIDTH = 1265  # a window of 1280 px, less its scroll bar
SIDES = ".pair:has(> div + div)"


@pytest.fixture(scope="module")
def comparisons(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparisons")
    for name, pair in PAIRS.items():
        shapetrace.diff(*pair()).write(folder / name)
    return folder


@pytest.mark.parametrize("name", PAIRS)
def test_on_paper_nothing_is_lost_and_each_caption_stands_over_its_own_diagram(
    open_report, comparisons, tmp_path, name
):
    page = open_report(comparisons / name)
    shown = page.locator("h1, h2, h3, h4, p, td, svg text").all_text_contents()
    # A word that stands nowhere else marks the start of each side's first diagram.
    count = page.locator(".pair > div").evaluate_all("""(sides) => sides.map((side, number) => {
        side.querySelector("h4").append(` caption${number}`);
        const label = '<text x="0" y="12" font-size="12">start' + number + "</text>";
        side.querySelector("svg").insertAdjacentHTML("beforeend", label);
    }).length""")
    words = check_printed(page, "main", tmp_path)
    assert not unprinted(shown, words)
    at = {word.text: word for word in words}
    for number in range(count):
        caption, start = at[f"caption{number}"], at[f"start{number}"]
        assert caption.sheet == start.sheet and 0 < start.top - caption.top < 40


@pytest.mark.parametrize("name", PAIRS)
def test_pairs_stand_side_by_side_with_their_first_difference_in_sight(open_report, comparisons, name):
    page = open_report(comparisons / name, width=WIDTH)
    assert page.locator(SIDES).count() >= 2 and page.evaluate("document.documentElement.scrollWidth") == WIDTH
    for pair in page.locator(SIDES).all():
        sides = pair.locator("> div").all()
        left, right = (side.bounding_box() for side in sides)
        assert left["y"] == right["y"] and left["x"] + left["width"] <= right["x"]
        for side, frame in zip(sides, (left, right)):
            for mark in side.locator(".box:is(.added, .removed, .changed)").all()[:1]:
                box = mark.bounding_box()
                assert frame["x"] <= box["x"] and box["x"] + box["width"] <= frame["x"] + frame["width"]


def test_the_widest_pair_that_the_layout_allows_needs_no_panning(open_report, comparisons):
    page = open_report(comparisons / "dlinear", width=WIDTH)
    room = (
        page.locator(SIDES)
        .first.locator(".viewport")
        .evaluate_all("all => all.map(view => view.clientWidth)")
    )
    assert sum(room) / ROW_WIDTH * 12 >= 11.04


def test_a_new_length_is_first_seen_at_the_step_that_makes_it(open_report, comparisons):
    row = open_report(comparisons / "encoder").locator("#shapes tbody tr", has_text="seq_len = 12 →").first
    change, first_seen = row.locator("td").all_inner_texts()[:2]
    assert change.endswith("= 7") and first_seen == "self.maxPool(x) in ConvLayer.forward"


@pytest.mark.parametrize("name", ["dlinear", "encoder", "train"])
def test_a_difference_is_marked_on_both_sides(open_report, comparisons, name):
    marked = [
        [side.locator(".box.changed:has-text('Δ')").count() > 0 for side in pair.locator("> div").all()]
        for pair in open_report(comparisons / name).locator(SIDES).all()
    ]
    assert [True, True] in marked and all(before == after for before, after in marked)


@pytest.mark.parametrize("name", PAIRS)
def test_nothing_points_to_a_page_that_a_comparison_lacks(open_report, comparisons, name):
    page = open_report(comparisons / name)
    assert not re.search(r"→ (Layer|§) ?\d", page.text_content("main"))
    assert page.locator("main a, svg [role=button], [data-page], [data-address]").count() == 0
