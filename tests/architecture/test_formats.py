import io
import re
from xml.etree.ElementTree import fromstring

import pytest
import torch
from oracles.figure_drawing import TEXT_FAULTS, size_of
from PIL import Image
from torch import nn
from toys import toy

import shapetrace
from shapetrace.report.diagrams.diagram import KINDS, TextLine, all_frames
from shapetrace.report.diagrams.dot import run_graphviz, to_dot
from shapetrace.report.diagrams.figure.geometry import Geometry
from shapetrace.report.diagrams.figure.parts import FigureBox, FigureDiagram
from shapetrace.report.diagrams.figure.xdot import pinned_dot
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.diagrams.png import to_png
from shapetrace.report.diagrams.svg import to_svg
from shapetrace.report.views.report import Report
from shapetrace.report.wording import Wording


def figure_of(target, lang="en"):
    return Report(toy(target).run, lang).figure


def words_in(svg):
    return list(fromstring(svg).itertext())


def test_a_report_exports_the_figure_in_every_format(tmp_path):
    toy("dlinear").write(tmp_path, formats=["png", "mermaid"])
    suffixes = {path.suffix for path in (tmp_path / "diagrams").glob("overview.architecture.*")}
    assert suffixes == {".svg", ".dot", ".mmd", ".png"}


@pytest.mark.parametrize(("lang", "entry"), [("en", "layer with weights"), ("zh", "带权重的层")])
def test_every_format_has_the_legend_and_the_repeats(lang, entry):
    diagram = figure_of("autoformer", lang).diagram()
    by_graphviz = "".join(words_in(run_graphviz(to_dot(diagram), "svg")))
    for text in (to_svg(diagram), by_graphviz, to_mermaid(diagram)):
        assert entry in text and "×2" in text


def test_the_kinds_of_boxes_differ_without_their_colours():
    kinds = [kind for kind in Wording("en").table("figure_legend") if kind in KINDS and kind != "failed"]

    def in_grey(kind):
        diagram = FigureDiagram("", "", [FigureBox("a", kind, [TextLine("a", "title")])], legend={kind: "a"})
        groups = [group for group in fromstring(to_svg(diagram)).iter() if kind in group.get("class", "")]
        return [tuple((each.get("d"), each.get("fill") == "none") for each in group) for group in groups]

    boxes, swatches = zip(*map(in_grey, kinds))
    assert len(set(boxes)) == len(set(swatches)) == len(kinds) > 8


def test_the_png_has_each_box_where_the_svg_has_it():
    diagram = figure_of("autoformer").diagram()
    image, geometry = Image.open(io.BytesIO(to_png(diagram))).convert("RGB"), Geometry(diagram)
    assert image.size == pytest.approx([2 * size for size in size_of(to_svg(diagram))], abs=2)
    for box in (box for box in diagram.boxes if box.kind not in ("join", "end")):
        area = geometry.boxes[box.id]
        pixel = image.getpixel((round(2 * (area.left + 5)), round(2 * area.centre[1])))
        assert "#{:02x}{:02x}{:02x}".format(*pixel) == KINDS[box.kind][0]


def test_a_users_names_stay_text():
    name = 'a<b>&"c\\'
    odd = type(name, (nn.Module,), {"forward": lambda self, x: x.exp().cumsum(0).sin() * x.cos()})
    model = nn.Sequential(*(layer for width in range(2, 7) for layer in (nn.Linear(width, width + 1), odd())))
    diagram = Report(shapetrace.trace(model, torch.ones(2, 2)).run).figure.diagram()
    assert name in words_in(to_svg(diagram))
    assert name in words_in(run_graphviz(to_dot(diagram), "svg"))
    assert "<b>" not in to_mermaid(diagram) and to_png(diagram)


def test_each_button_opens_or_closes_its_own_frame_and_can_undo_that():
    views = figure_of("autoformer").views

    def toggles(view):
        parts = [*view.boxes, *all_frames(view.frames)]
        return {part.id: (part in view.boxes, part.toggle.view) for part in parts if part.toggle}

    assert len(toggles(views[0])) > 5
    for frame, (is_shut, number) in toggles(views[0]).items():
        assert toggles(views[number])[frame] == (not is_shut, 0)


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_text_is_legible_and_in_the_clear_in_a_browser(open_report, tmp_path, lang):
    toy("autoformer").write(tmp_path, lang=lang)
    assert open_report(tmp_path).locator(".architecture .viewport svg").first.evaluate(TEXT_FAULTS) == []


def test_the_browsers_oracle_notices_text_that_does_not_fit(open_report, tmp_path):
    toy("dlinear").write(tmp_path)
    svg = open_report(tmp_path).locator(".architecture .viewport svg").first
    svg.locator(".box text").first.evaluate("text => text.textContent = 'far too long '.repeat(3)")
    assert any("sticks out" in fault for fault in svg.evaluate(TEXT_FAULTS))


def test_the_png_is_made_from_no_label_with_an_empty_line():
    svg = to_svg(Report(toy("dlinear", individual=True).run).figure.diagram())
    assert all(text.text for text in fromstring(svg).iter() if text.tag.endswith("}text"))
    spoilt = svg.replace(">x_enc<", "> <").replace(">output<", ">out\n\nput<")
    room, *labels = re.findall(r'label="(.*?)"\]', pinned_dot(spoilt), re.DOTALL)
    assert room == " " and "out put" in labels
    assert all(label.removesuffix(r"\l").removesuffix(r"\r").strip() for label in labels)
