"""Plots at real sizes follow the chosen call and slice, and stay readable on a phone."""

import pytest
from reading import SHOWN, address, step_of

from shapetrace.targets import prepare


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    prepare("autoformer", settings={"d_model": 64, "d_ff": 64, "B": 8}).trace().write(folder)
    return folder


def curve(page):
    return page.locator(f"{SHOWN} .plots .plot svg path").first.get_attribute("d")


def test_a_chosen_channel_is_in_the_address_and_holds_on_other_pages(open_report, real):
    page = open_report(real, "overview")
    first = curve(page)
    page.locator(f"{SHOWN} .plots select").first.select_option(index=2)
    assert "at.enc_in=2" in address(page) and curve(page) != first
    page.locator(f"{SHOWN} .plots a").first.click()
    assert page.locator(f"{SHOWN} .plots select").input_value() == "2"


def test_a_slice_that_was_not_kept_is_not_passed_off_as_shown(open_report, real):
    figure = open_report(real, "overview?at.B=5").locator(f"{SHOWN} .plots figure").first
    assert "B=0" in figure.inner_text() and "B=5 is not plotted" in figure.inner_text()


def test_each_call_has_its_own_plots(open_report, real):
    page = open_report(real, "EncoderLayer.forward")
    first = curve(page)
    page = open_report(real, "EncoderLayer.forward?call=2")
    assert curve(page) != first
    assert "attn_layers.1" in page.locator(f"{SHOWN} .plots").inner_text()


def test_a_step_plots_whole_series_beside_its_corners(open_report, real):
    step = step_of(open_report(real, "series_decomp.forward"), "x - trend")
    assert step.locator(".values-span span").all_inner_texts()[:3] == ["0", "seq_len →", "95"]


def test_on_a_phone_no_text_shrinks_or_leaves_its_plot(open_report, real):
    page = open_report(real, "overview")
    page.set_viewport_size({"width": 390, "height": 800})
    faults = page.evaluate("""() => [...document.querySelectorAll(".overview .plot text")].filter((text) => {
      const [box, plot] = [text, text.closest(".plot")].map((each) => each.getBoundingClientRect());
      return box.height < 11 || box.left < plot.left || box.right > plot.right || plot.right > 390;
    }).map((text) => text.textContent)""")
    assert faults == []
