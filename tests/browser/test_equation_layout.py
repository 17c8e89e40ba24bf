"""Equations in Chromium: none is cut off or squeezed, on a screen, a phone or paper."""

import pytest
from toys import toy

FAULTS = """(canScroll) => [...document.querySelectorAll(".page:not([hidden]) .statements")]
  .flatMap((box) => {
    const outer = box.getBoundingClientRect(), room = canScroll ? box.scrollWidth : box.clientWidth;
    return [...box.querySelectorAll("mi, mn, mo")].filter((token) => {
        const inner = token.getBoundingClientRect();
        const isOutside = inner.right > outer.left + room + 1 || inner.left < outer.left - 1;
        return isOutside || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
    }).map((token) => box.textContent);
})"""


@pytest.mark.parametrize(("width", "media"), [(1280, "screen"), (390, "screen"), (700, "print")])
def test_no_equation_is_cut_off(tmp_path, open_report, width, media):
    trace = toy("autoformer-encoder")
    trace.write(tmp_path)
    page = open_report(tmp_path, width=width)
    page.emulate_media(media=media)
    for name in {equation.page for equation in trace.equations()}:
        page.evaluate("(name) => { location.hash = name; }", name)
        page.wait_for_selector(f'.page[data-id="{name}"]:not([hidden]) math')
        assert page.evaluate(FAULTS, media == "screen") == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
