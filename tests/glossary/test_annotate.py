"""`shapetrace annotate`, and the built-in models' annotations by name."""

import re
from pathlib import Path

import pytest

import shapetrace
from shapetrace.cli import main
from shapetrace.report.views.report import Report

MODELS = Path(shapetrace.__file__).with_name("models")
WRITTEN = r"""
partial: true
axes:
  B: "yes"
  gone: {en: "a: b # c", zh: 通道}
  "null": "`x` \x85 \u2028 'y'"
pages:
  moving_avg.forward:
    why: "  indented\n\nand ends with two breaks\n\n"
    groups: [{at: 12, title: "007"}]
    paper: [{says: "one\ntwo", at: "self.avg("}]
  Gone.forward: {summary: Kept}
"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    """The report of a DLinear that is called `Model`, as in a library, and so has no annotations."""
    folder = tmp_path_factory.mktemp("library")
    source = (MODELS / "dlinear.py").read_text("utf-8")
    (folder / "DLinear.py").write_text(re.sub(r"\bDLinear\b", "Model", source), "utf-8")
    assert main(["run", f"{folder}/DLinear.py:Model", "--toy", "-o", str(folder / "report")]) == 0
    return folder / "report"


def form(capsys, *arguments):
    capsys.readouterr()
    assert main(["annotate", *map(str, arguments)]) == 0
    return capsys.readouterr().out


def read_back(report, text, tmp_path):
    (tmp_path / "notes.yaml").write_text(text, "utf-8")
    trace = shapetrace.load(report)
    trace.annotate(tmp_path / "notes.yaml")
    return trace.run


@pytest.mark.parametrize("lang", ["en", "zh"])
def test_an_empty_form_changes_nothing(library, lang, capsys, tmp_path):
    assert read_back(library, form(capsys, library, "--lang", lang), tmp_path).annotations == {}


def test_every_place_in_the_form_reaches_the_report(library, capsys, tmp_path):
    text = form(capsys, library)
    places = r"(?m)^( +(?!tensors|groups|\w+\.\w+:)[\w\[\]]+:)$"
    filled, count = re.subn(places, lambda match: f"{match[1]} mark{match.start()}x", text)
    assert count > 20
    trace = shapetrace.result.Trace(read_back(library, filled, tmp_path))
    assert not trace.write(tmp_path / "out").warnings
    html = (tmp_path / "out" / "index.html").read_text("utf-8")
    assert [mark for mark in re.findall(r"mark\d+x", filled) if mark not in html] == []


@pytest.mark.parametrize(
    "text", [WRITTEN, (MODELS / "autoformer.yaml").read_text("utf-8")], ids=["odd", "long"]
)
def test_what_is_written_is_kept(library, text, capsys, tmp_path):
    written = read_back(library, text, tmp_path).annotations
    printed = form(capsys, library, "--annotations", tmp_path / "notes.yaml")
    assert read_back(library, printed, tmp_path).annotations == written
    assert form(capsys, library, "--annotations", tmp_path / "notes.yaml") == printed


def test_a_built_ins_annotations_are_suggested_and_taken_by_name(library, capsys, tmp_path):
    assert main(["render", str(library), "-o", str(tmp_path)]) == 0
    assert "--annotations dlinear" in capsys.readouterr().err
    assert main(["render", str(library), "-o", str(tmp_path), "--annotations", "dlinear"]) == 0
    assert capsys.readouterr().err == ""
    page = next(
        page for page in Report(shapetrace.load(tmp_path).run, "en", None).pages if "encoder" in page.name
    )
    assert (page.name, str(page.summary)) == (
        "Model.encoder",
        "Decomposes the past and maps each part to the future.",
    )


def test_a_model_that_shares_only_some_pages_gets_no_suggestion(library, capsys, tmp_path):
    (tmp_path / "Other.py").write_text((library.parent / "DLinear.py").read_text("utf-8"), "utf-8")
    assert main(["run", f"{tmp_path}/Other.py:Model", "--toy", "-o", str(tmp_path / "out")]) == 0
    assert "--annotations" not in capsys.readouterr().err


def test_a_file_comes_before_a_built_in_and_a_slip_lists_them(library, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dlinear").write_text("axes: {B: Mine}")
    assert "B: Mine" in form(capsys, library, "--annotations", "dlinear")
    assert main(["annotate", str(library), "--annotations", "dlinaer"]) == 2
    assert "autoformer and dlinear" in capsys.readouterr().err
