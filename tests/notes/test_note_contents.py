import ast
import re
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
import torch
from markdown_it import MarkdownIt
from notes_support import awkward_trace, broken_trace
from PIL import Image
from toys import toy

import shapetrace
from shapetrace import cli

SECTIONS = {
    "en": "Position in the parent|Inputs and outputs|Sequence diagram|Semantic groups|"
    "Close reading|Drill down",
    "zh": "在父层中的位置|I/O 接口定义|顺序图（具体层）|语义分组图（索引层）|逐步精读|下钻子组件",
}


def notes_of(trace, folder, lang="en", **options):
    assert trace.write(folder, ["md"], lang, **options).warnings == []
    return {path.stem: path.read_text("utf-8") for path in sorted((folder / "notes").glob("*.md"))}


def fences(text, language):
    return [token.content for token in MarkdownIt().parse(text) if token.info == language]


@pytest.mark.parametrize("lang", SECTIONS)
def test_each_page_is_a_numbered_note_with_six_sections(tmp_path, lang):
    notes = notes_of(toy("dlinear"), tmp_path, lang)
    names = ["01-Layer0-DLinear", "02-Layer1-encoder", "03-Layer2-series_decomp", "04-Layer3-moving_avg"]
    assert list(notes) == ["00-Overview", *names]
    for name in names:
        assert "|".join(re.findall(r"^## \d\. (.*)", notes[name], re.MULTILINE)) == SECTIONS[lang]
        assert f"]({name}.md)" in notes["00-Overview"]


def test_the_folder_needs_nothing_outside_itself_and_holds_nothing_unused(tmp_path):
    notes = notes_of(toy("autoformer"), tmp_path)
    folder = tmp_path / "notes"
    linked = {link for text in notes.values() for link in re.findall(r"\]\((\S+\.(?:md|svg))\)", text)}
    assert linked == {path.relative_to(folder).as_posix() for path in folder.rglob("*.*")}
    assert all(ET.parse(path).getroot().get("viewBox") for path in folder.rglob("*.svg"))


def test_the_source_is_the_models_own_with_shapes_as_comments(tmp_path):
    source = fences(notes_of(toy("dlinear"), tmp_path)["02-Layer1-encoder"], "python")[-1]
    original = next(each.text for each in toy("dlinear").run.sources if "def encoder" in each.text)
    assert ast.dump(ast.parse(source)) == ast.dump(ast.parse(original.strip()))
    assert "#> [2] seasonal_init: (2, 3, 6) = (B, enc_in, seq_len)" in source
    assert "if self.individual:  #> not taken: self.individual = False" in source


def test_a_grid_holds_the_values_of_the_slice_that_its_caption_names(tmp_path):
    x = torch.arange(2 * 20 * 30).reshape(2, 20, 30)
    [text] = fences(notes_of(shapetrace.trace(torch.nn.ReLU(), x - 1), tmp_path)["01-Layer0-ReLU"], "text")
    caption, _, *rows = text.split("\n\n")[1].splitlines()
    assert caption.count("[0, :3, :4]") == 2
    assert [[int(cell) for cell in row.split()[-4:]] for row in rows] == (x - 1).relu()[0, :3, :4].tolist()


def test_options_give_wikilinks_and_mermaid_blocks(tmp_path):
    notes = notes_of(toy("dlinear"), tmp_path, wikilinks=True, mermaid=True)
    everything = "".join(notes.values())
    assert set(re.findall(r"\[\[(.+?)\]\]", everything)) == set(notes)
    assert ".md)" not in everything and not (tmp_path / "notes" / "diagrams").exists()
    assert fences(notes["02-Layer1-encoder"], "mermaid")[0] == toy("dlinear").show("DLinear.encoder")


def test_awkward_names_give_plain_file_names_and_merge_again(tmp_path):
    notes = notes_of(awkward_trace(), tmp_path)
    assert all(re.fullmatch(r"[\w.-]+", name) for name in notes)
    assert any("季节_分解" in name for name in notes)
    assert notes_of(awkward_trace(), tmp_path) == notes


def test_a_failure_is_shown_on_the_overview_and_on_its_page(tmp_path):
    for text in notes_of(broken_trace(), tmp_path).values():
        assert fences(text, "text")[0] == broken_trace().error.message + "\n"


def test_each_diagram_format_has_a_readable_name(tmp_path):
    assert toy("dlinear").write(tmp_path, ["svg", "png", "dot", "mermaid"]).warnings == []
    files = {path.suffix: path for path in (tmp_path / "diagrams").glob("DLinear.encoder.sequence.*")}
    assert files.keys() == {".svg", ".png", ".dot", ".mmd"}
    assert min(Image.open(files[".png"]).size) > 500


@pytest.mark.skipif(sys.platform != "linux", reason="Only there do fonts come from Fontconfig")
def test_without_fonts_the_chinese_svg_is_the_same_and_the_png_gets_a_warning(tmp_path, monkeypatch):
    toy("dlinear").write(tmp_path / "with", lang="zh")
    (tmp_path / "fonts.conf").write_text("<fontconfig><unknown/></fontconfig>")
    monkeypatch.setenv("FONTCONFIG_FILE", str(tmp_path / "fonts.conf"))
    command = ["render", "with", "-o", "without", "--lang", "zh", "--format", "png"]
    done = subprocess.run(
        [sys.executable, "-m", "shapetrace", *command], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    [warning] = done.stderr.splitlines()
    assert "未安装中文字体" in warning
    for svg in (tmp_path / "with" / "diagrams").glob("*.svg"):
        assert svg.read_bytes() == (tmp_path / "without" / "diagrams" / svg.name).read_bytes()


def test_chinese_labels_fit_their_boxes(tmp_path, open_report):
    toy("autoformer-encoder").write(tmp_path, lang="zh")
    svgs = "".join(path.read_text("utf-8") for path in (tmp_path / "diagrams").glob("*.forward.*.svg"))
    (tmp_path / "all.html").write_text(
        f'<meta charset="utf-8"><link rel="icon" href="data:,">{svgs}', "utf-8"
    )
    spare = open_report(tmp_path / "all.html").eval_on_selector_all(
        ".box text",
        """texts => texts.map(text => text.parentNode.firstChild.getBoundingClientRect().right
                                      - text.getBoundingClientRect().right)""",
    )
    assert "残差" in svgs and min(spare) > 0


@pytest.mark.parametrize(
    ("wanted", "page"),
    [
        (None, "DLinear.forward"),
        ("encoder", "DLinear.encoder"),
        ("DLinear.forecast", "DLinear.encoder"),
        ("series_decomp", "series_decomp.forward"),
        ("self.decompsition.moving_avg", "moving_avg.forward"),
    ],
)
def test_show_finds_a_page_by_name_or_path(tmp_path, wanted, page):
    toy("dlinear").write(tmp_path, ["mermaid"])
    for form, suffix in {"mermaid": "mmd", "dot": "dot", "svg": "svg"}.items():
        for groups, kind in enumerate(["sequence", "groups"]):
            # A file's last line is its checksum.
            written = (tmp_path / "diagrams" / f"{page}.{kind}.{suffix}").read_text("utf-8")
            assert (
                toy("dlinear").show(wanted, form, groups=bool(groups)).strip()
                == written.strip().rpartition("\n")[0]
            )


def test_show_tells_variants_apart_by_path():
    trace = toy("autoformer")
    assert "label_len+pred_len" in trace.show("decoder.layers[0].decomp1", "table")
    assert "label_len+pred_len" not in trace.show("series_decomp.forward", "table")


def test_show_prints_a_table_and_lists_the_pages_for_an_unknown_one(tmp_path, capsys):
    toy("dlinear").save(tmp_path / "trace.json")
    assert cli.main(["show", str(tmp_path), "DLinear.encoder", "--as", "table"]) == 0
    rows = capsys.readouterr().out.splitlines()
    assert len(rows) == 2 + 7 and "(2, 3, 2) = (B, enc_in, pred_len)" in rows[5]
    assert cli.main(["show", str(tmp_path), "decoder"]) == 2
    assert re.search(r"moving_avg.forward +decompsition.moving_avg", capsys.readouterr().err)
    with pytest.raises(shapetrace.UsageError, match=r"is a step of DLinear\.encoder"):
        toy("dlinear").show("Linear_Trend")
