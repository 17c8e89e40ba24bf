"""A page on A4: nothing is cut off, and nothing is too small to read."""

import shutil
import subprocess
from collections import Counter
from xml.etree import ElementTree

import pytest
from reading import SHOWN
from tools import require

MARGIN = dict.fromkeys(("top", "right", "bottom", "left"), "1cm")
PRINTED_WIDTH = 718  # px
SMALLEST_LINE = 6  # pt

CUT_OFF = """(page) => [...page.querySelectorAll("*")].filter((element) => {
    if (element.closest("svg, math") || !element.checkVisibility()) return false;
    const isClipping = getComputedStyle(element).overflowX !== "visible" && !element.matches("select");
    const { scrollWidth, clientWidth, scrollHeight, clientHeight } = element;
    const overflows = scrollWidth > clientWidth + 1 || scrollHeight > clientHeight + 1;
    return (isClipping && overflows) || element.getBoundingClientRect().right > innerWidth + 1;
}).map((element) => `${element.tagName}.${element.className}`)"""

CUT_TEXTS = """(page) => [...page.querySelectorAll(".sheets svg")].flatMap((sheet) => {
    const { top, bottom } = sheet.getBoundingClientRect();
    return [...sheet.querySelectorAll("text")].filter((text) => {
        const area = text.getBoundingClientRect();
        return [top, bottom].some((edge) => area.top < edge - 1 && area.bottom > edge + 1);
    });
}).map((text) => text.textContent)"""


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
    require(shutil.which("pdftotext"), "pdftotext, of poppler-utils, is not on PATH")
    page = open_report(reports / name, anchor)
    page.pdf(path=tmp_path / "page.pdf", format="A4", margin=MARGIN)
    assert page.locator(".sheets, details[open]").count() == 0
    subprocess.run(["pdftotext", "-bbox", tmp_path / "page.pdf", tmp_path / "words.xml"], check=True)
    words = [word for word in ElementTree.parse(tmp_path / "words.xml").iter() if word.tag.endswith("word")]

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 900})
    assert page.locator(SHOWN).evaluate(CUT_OFF) == []
    assert page.locator(SHOWN).evaluate(CUT_TEXTS) == []
    cells = Counter(page.locator(f"{SHOWN} .cell:visible").all_inner_texts())
    assert bool(cells) == (anchor != "overview")
    assert not cells - Counter(word.text for word in words)
    assert not [
        word.text for word in words if float(word.get("yMax")) - float(word.get("yMin")) < SMALLEST_LINE
    ]


def test_a_grid_wider_than_the_paper_says_how_much_is_printed(open_report, reports):
    page = open_report(reports / "attention", "Attention.forward")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    grid = page.locator('.step:has-text("softmax") .values-after-grid')
    columns = grid.locator("tbody tr").first.locator(".cell:visible").count()
    assert 8 < columns < 28 and f"Printed: the first 28 × {columns} of 28 × 28" in grid.inner_text()
