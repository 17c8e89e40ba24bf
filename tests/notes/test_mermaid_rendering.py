import awkward
import pytest
from notes_support import awkward_trace, broken_trace
from tools import npm_package
from toys import toy

from shapetrace.report.diagrams.diagram import Arrow, Box, Diagram, Frame, TextLine, all_frames
from shapetrace.report.diagrams.mermaid import to_mermaid
from shapetrace.report.views.report import Report
from shapetrace.targets import prepare

RENDER = """async (source) => {
  document.body.innerHTML = (await mermaid.render("drawing", source)).svg;
  const labels = document.querySelectorAll(".nodeLabel, span.edgeLabel");
  return [...labels].map((label) => label.innerText).filter((text) => text.trim());
}"""


@pytest.fixture(scope="module", params=["11.4.1", "11.13.0"])
def labels_drawn(request, browser):
    script = npm_package(f"mermaid-{request.param}") / "dist" / "mermaid.min.js"
    page = browser.new_page()
    page.route("**/*", lambda route: route.abort())
    page.add_script_tag(path=script)
    yield lambda diagram: plain(page.evaluate(RENDER, to_mermaid(diagram)))
    page.close()


def plain(labels):
    return sorted(" ".join(label.split()) for label in labels if label.strip())


def labels_of(diagram):
    diagram = diagram.plain()
    boxes = [" ".join([box.badge, *(line.text for line in box.lines + box.aside)]) for box in diagram.boxes]
    arrows = [" ".join(line.text for line in arrow.lines) for arrow in diagram.arrows]
    return plain(boxes + arrows + [frame.label for frame in all_frames(diagram.frames)])


@pytest.mark.parametrize(
    ("trace", "lang"),
    [
        (lambda: toy("dlinear"), "en"),
        (lambda: toy("dlinear", individual=True), "zh"),
        (lambda: toy("autoformer"), "zh"),
        (lambda: prepare("autoformer-encoder", True).trace(backward=True), "en"),
        (awkward_trace, "en"),
        (broken_trace, "en"),
    ],
    ids=["dlinear", "dlinear-individual", "autoformer", "backward", "awkward", "broken"],
)
def test_every_diagram_renders_with_its_labels(labels_drawn, trace, lang):
    for diagram in Report(trace().run, lang).diagrams:
        assert labels_drawn(diagram) == labels_of(diagram), diagram.name


def test_awkward_text_survives_in_boxes_arrows_and_frames(labels_drawn):
    texts = awkward.TEXTS + awkward.scrambled(120)
    for start in range(0, len(texts), 20):
        diagram = Diagram("awkward", "")
        for number, text in enumerate(texts[start : start + 20]):
            diagram.boxes += [
                Box(f"a{number}", "call", [TextLine(text)], mark="changed"),
                Box(f"b{number}", "end", [TextLine(text), TextLine(text)]),
            ]
            diagram.arrows.append(Arrow(f"a{number}", f"b{number}", [TextLine(text)]))
            diagram.frames.append(Frame(f"f{number}", text, [f"a{number}", f"b{number}"], []))
        assert labels_drawn(diagram) == labels_of(diagram)


def test_ordinary_labels_stay_as_typed():
    text = "x_enc[0] = self.norm(#2 * w, dim=-1) + 0.5 / n"
    assert f'"{text}"' in to_mermaid(Diagram("plain", "", [Box("a", "call", [TextLine(text)])]))
