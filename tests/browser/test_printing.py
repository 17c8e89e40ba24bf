"""A page on A4: nothing is cut off, and nothing is too small to read."""

from collections import Counter

import pytest
from paper import check_printed, unprinted
from reading import SHOWN

from shapetrace.cli import main


@pytest.mark.parametrize(
    ("name", "anchor"),
    [
        ("attention", "Attention.forward"),
        ("encoder", "AutoCorrelation.forward?call=2"),
        ("encoder", "AutoCorrelation.time_delay_agg_inference"),
        ("autoformer", "overview"),
    ],
)
def test_a_printed_page_has_everything_whole_and_readable(open_report, reports, tmp_path, name, anchor):
    page = open_report(reports / name, anchor)
    words = check_printed(page, SHOWN, tmp_path)
    cells = Counter(page.locator(f"{SHOWN} .cell:visible").all_inner_texts())
    assert bool(cells) == (anchor != "overview")
    assert not cells - Counter(word.text for word in words)


def test_a_grid_wider_than_the_paper_says_how_much_is_printed(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    grid = page.locator('.step:has-text("softmax") .values-after-grid')
    columns = grid.locator("tbody tr").first.locator(".cell:visible").count()
    assert 8 < columns < 28 and f"Printed: the first 28 × {columns} of 28 × 28" in grid.inner_text()


def test_an_index_is_printed_whole(open_report, reports, tmp_path):
    main(
        [
            "index",
            *(str(reports / name) for name in ("autoformer", "dlinear", "attention")),
            "-o",
            str(tmp_path),
        ]
    )
    page = open_report(tmp_path)
    shown = page.locator("h3, td:not(.name), svg text").all_text_contents()
    assert not unprinted(shown, check_printed(page, "main", tmp_path))
