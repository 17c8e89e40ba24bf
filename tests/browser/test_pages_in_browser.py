"""The HTML report as a reader uses it."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from reading import SHOWN, address, shown
from torch import nn
from toys import toy

import shapetrace
from shapetrace import targets

LAYOUT_FAULTS = (Path(__file__).parent / "layout_faults.js").read_text().rstrip(";\n")


def test_sidebar_diagram_breadcrumbs_and_back_button(open_report, reports):
    page = open_report(reports / "dlinear")
    assert shown(page) == "overview"
    page.click(f'{SHOWN} .box[data-page="DLinear.encoder"] rect')
    assert shown(page) == "DLinear.encoder"
    assert page.locator(f"{SHOWN} h2").all_inner_texts() == [
        "1 Position in the parent", "2 Inputs and outputs", "3 Sequence diagram", "4 Semantic groups",
        "5 Close reading", "6 Drill down",
    ]  # fmt: skip
    page.evaluate("scroll(0, 700)")
    page.click('#tree a[href="#moving_avg.forward"]')
    assert page.locator("#tree [aria-current]").inner_text().endswith("moving_avg")
    page.click(f"{SHOWN} .crumbs a:last-of-type")
    assert shown(page) == "series_decomp.forward"
    page.go_back()
    page.go_back()
    assert (shown(page), page.evaluate("scrollY")) == ("DLinear.encoder", 700)


def test_a_deep_link_selects_its_step_and_shows_the_seasonal_row(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder/step-2")
    step = page.locator(".step.selected")
    assert 0 <= step.bounding_box()["y"] < 200
    assert step.locator(".values-after .cell").all_inner_texts()[:6] == [
        "−0.333",
        "0",
        "0",
        "0",
        "0",
        "0.333",
    ]


def test_node_line_and_values_select_one_another(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")

    def selected():
        assert page.locator(".step.selected").get_attribute("data-step") == page.locator(
            ".box.selected"
        ).get_attribute("data-step")
        return page.locator(".box.selected").get_attribute("data-step"), page.locator(
            ".line.selected > div > code"
        ).inner_text().strip()

    page.click(f'{SHOWN} .box[data-step="4"]')
    assert selected() == ("4", "seasonal_output = self.Linear_Seasonal(seasonal_init)")
    page.click(f'{SHOWN} .source .line:has-text("return x.permute") > div > code')
    assert selected() == ("7", "return x.permute(0, 2, 1)")
    page.click(f'{SHOWN} .step[data-step="6"] header button')
    assert selected() == ("6", "x = seasonal_output + trend_output")
    page.click(f'{SHOWN} .box[data-group="3"]')
    assert address(page) == "DLinear.encoder/group-3"
    page.dblclick(f'{SHOWN} .box[data-step="1"]')
    assert shown(page) == "series_decomp.forward"


def test_steppers_show_each_iteration_and_each_call(open_report, reports):
    page = open_report(reports / "individual", "DLinear.encoder/step-10")
    step = page.locator(".step.selected")
    seen = []
    for _ in range(3):
        seen.append(step.locator(".values-after .cell").first.inner_text())
        step.get_by_label("Next").click()
    assert seen == ["3.5", "13.5", "23.5"]

    page = open_report(reports / "autoformer", "EncoderLayer.forward/step-3")
    cell = page.locator(".step.selected .values-after .cell").first
    sums = [
        op
        for op in toy("autoformer").ops
        if op.expression == "x + self.dropout(new_x)" and op.call.name == "EncoderLayer.forward"
    ]
    for call, op in enumerate(sums):
        page.select_option(f"{SHOWN} .calls select", index=call)
        assert float(cell.inner_text().replace("−", "-")) == pytest.approx(
            op.outputs[0].values[0, 0, 0], abs=1e-3
        )
    assert len(sums) == 2


def test_the_words_of_a_step_follow_its_stepper(open_report, tmp_path):
    def sliding(x):
        for i in range(3):
            x = x + x[:, i : i + 1]
        return x

    shapetrace.trace(sliding, torch.ones(2, 3)).write(tmp_path)
    step = open_report(tmp_path, "sliding/step-1").locator(".step.selected")
    told = []
    for _ in range(4):
        told.append(step.locator(".sentence").inner_text().removesuffix(" 1 of the 3 positions."))
        step.get_by_label("Next").click()
    assert told == ["Keeps the first", "Keeps", "Keeps", "Keeps the first"]


def test_keyboard_search_and_theme(open_report, reports):
    page = open_report(reports / "autoformer", color_scheme="dark")
    assert page.locator("html").get_attribute("data-theme") == "dark"
    for key in "t]]jj":
        page.keyboard.press(key)
    assert page.locator("html").get_attribute("data-theme") == "light"
    assert (shown(page), page.locator(".step.selected").get_attribute("data-step")) == (
        "Autoformer.forecast",
        "2",
    )
    page.keyboard.press("u")
    assert shown(page) == "Autoformer.forward"
    page.keyboard.type("/irfft")
    page.keyboard.press("Enter")
    assert shown(page) == "AutoCorrelation.forward"
    assert "irfft" in page.locator(".line.selected").inner_text()


def test_diagram_buttons(open_report, reports):
    page = open_report(reports / "dlinear", "DLinear.encoder")
    figure = page.locator(f"{SHOWN} .diagram").first
    width = figure.locator("svg").bounding_box()["width"]
    figure.get_by_label("Zoom in").click()
    assert figure.locator("svg").bounding_box()["width"] == pytest.approx(1.25 * width, abs=1)
    with page.expect_download() as download:
        figure.get_by_label("Save SVG").click()
    assert download.value.suggested_filename == "DLinear.encoder.sequence.svg"
    written = reports / "dlinear" / "diagrams" / download.value.suggested_filename
    assert ElementTree.canonicalize(from_file=download.value.path()) == ElementTree.canonicalize(
        from_file=written
    )
    figure.get_by_label("Copy Mermaid").click()
    page.focus("#search")
    page.keyboard.press("ControlOrMeta+v")
    assert page.input_value("#search").startswith("flowchart TB")


@pytest.mark.parametrize("name", ["individual", "autoformer", "chinese"])
def test_no_link_is_dead(open_report, reports, name):
    dead = open_report(reports / name).evaluate("""() => {
        const targets = [...document.querySelectorAll("a")].map((link) => link.getAttribute("href"));
        targets.push(...[...document.querySelectorAll("[data-page]")].map((box) => "#" + box.dataset.page));
        return targets.filter((target) => {
            const [id, anchor] = target.slice(1).split("?")[0].split("/");
            const page = document.querySelector(`.page[data-id="${id}"]`);
            const part = anchor && `[data-anchor="${anchor}"], [data-line="${anchor.slice(5)}"]`;
            return !page || (part && !page.querySelector(part));
        });
    }""")
    assert dead == []


@pytest.mark.parametrize("width", [1280, 390])
@pytest.mark.parametrize("name", ["individual", "autoformer", "chinese"])
def test_no_page_has_layout_faults(open_report, reports, name, width):
    page = open_report(reports / name, width=width)
    faults = {}
    for _ in range(page.locator(".page:not(.variant)").count()):
        faults[shown(page)] = page.evaluate(LAYOUT_FAULTS, 11)
        page.keyboard.press("]")
    assert len(faults) > 4 and not {name: found for name, found in faults.items() if found}


def test_a_narrow_screen_has_a_menu_and_print_has_none(open_report, reports):
    page = open_report(reports / "dlinear", width=390)
    assert not page.is_visible("#sidebar")
    page.click("#menu")
    page.click('#tree a[href="#DLinear.encoder"]')
    assert shown(page) == "DLinear.encoder" and not page.is_visible("#sidebar")
    page.emulate_media(media="print")
    assert not page.is_visible(".bar") and not page.locator(f"{SHOWN} .tools").first.is_visible()


def test_a_crashed_run_opens_at_the_failure(open_report, tmp_path):
    targets.prepare("dlinear", toy=True, inputs={"x_enc": "B,7,enc_in"}).trace().write(tmp_path)
    page = open_report(tmp_path)
    assert shown(page) == "DLinear.encoder"
    assert "is 7, but axis 1 of Linear_Seasonal.weight is seq_len = 6" in page.inner_text(f"{SHOWN} .failure")
    assert "Linear_Seasonal(seasonal_init)" in page.inner_text(f"{SHOWN} .line.failed")


MARKUP = "</script><img src=x onerror=alert(1)><!--"


class Awkward(nn.Module):
    """Doc </script><img src=x onerror=alert(1)><!-- string."""

    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict(
            {MARKUP: type(MARKUP, (nn.Sequential,), {})(nn.Linear(3, 3), nn.Linear(3, 3))}
        )

    def forward(self, x, label="</script><img src=x onerror=alert(1)><!--"):
        # Comment </script><i>markup</i> {{ braces }}
        return self.parts["</script><img src=x onerror=alert(1)><!--"](x)


def test_names_comments_and_annotations_stay_text(open_report, tmp_path):
    trace = shapetrace.trace(Awkward(), torch.ones(2, 3))
    entry = f"{{why: 'Why {MARKUP}', groups: [{{at: self.parts, title: 'Title {MARKUP}'}}]}}"
    (tmp_path / "notes.yaml").write_text(f"pages:\n  Awkward.forward: {entry}\n")
    trace.annotate(tmp_path / "notes.yaml")
    trace.run.name = MARKUP
    trace.write(tmp_path)
    page = open_report(tmp_path, "Awkward.forward")
    text = page.inner_text(SHOWN)
    for expected in (
        f"Doc {MARKUP}",
        f"Why {MARKUP}",
        f"Title {MARKUP}",
        "</script><i>markup</i> {{ braces }}",
    ):
        assert expected in text
    page.click(f"{SHOWN} .step header a")
    assert f"{MARKUP}.forward" in page.inner_text(f"{SHOWN} h1")
    assert page.locator("img").count() == 0
    for file in (tmp_path / "diagrams").glob("*.svg"):
        assert {element.tag.partition("}")[2] for element in ElementTree.parse(file).iter()} <= {
            "svg",
            "g",
            "rect",
            "path",
            "text",
            "tspan",
            "circle",
        }
