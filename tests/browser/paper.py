"""Prints a page on A4, and checks that nothing is cut off or too small to read."""

import shutil
import subprocess
from collections import Counter
from typing import NamedTuple
from xml.etree import ElementTree

from tools import require

MARGIN = dict.fromkeys(("top", "right", "bottom", "left"), "1cm")
PRINTED_WIDTH = 718  # px
SMALLEST_LINE = 6  # pt
LEFT, RIGHT = 27, 569  # pt, the margins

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


class Word(NamedTuple):
    text: str
    sheet: int
    left: float
    top: float
    right: float
    bottom: float


def printed_words(page, file):
    require(shutil.which("pdftotext"), "pdftotext, of poppler-utils, is not on PATH")
    page.pdf(path=file, format="A4", margin=MARGIN)
    subprocess.run(["pdftotext", "-bbox", file, file.with_suffix(".xml")], check=True)
    return [
        Word(word.text, number, *(float(word.get(edge)) for edge in ("xMin", "yMin", "xMax", "yMax")))
        for number, sheet in enumerate(ElementTree.parse(file.with_suffix(".xml")).iterfind(".//{*}page"))
        for word in sheet
    ]


def check_printed(page, root, folder):
    """Returns the words of the PDF, and leaves the page laid out as on paper."""
    words = printed_words(page, folder / "page.pdf")
    assert page.locator(".sheets, details[open]").count() == 0
    assert not [word for word in words if word.bottom - word.top < SMALLEST_LINE]
    assert not [word for word in words if word.left < LEFT or word.right > RIGHT]

    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.set_viewport_size({"width": PRINTED_WIDTH, "height": 900})
    assert page.locator(root).evaluate(CUT_OFF) == []
    assert page.locator(root).evaluate(CUT_TEXTS) == []
    return words


def unprinted(texts, words):
    """The letters and digits that the texts have more often than the PDF, wherever its lines break."""
    return Counter(filter(str.isalnum, "".join(texts))) - Counter("".join(word.text for word in words))
