"""What a report may replace, and what is refused as input."""

import json
import shutil
import sys

import pytest
import torch
from PIL import Image
from toys import toy

import shapetrace
from shapetrace.cli import main
from shapetrace.ops import BoundOp


@pytest.mark.parametrize("name", ["index.html", "trace.json"])
def test_a_file_of_another_origin_stops_the_run_before_anything_is_written(tmp_path, capsys, name):
    (tmp_path / name).write_text('{"version": 1, "mine": true}')
    assert main(["run", "dlinear", "--toy", "-o", str(tmp_path)]) == 2
    assert f"{name} was not written by shapetrace" in capsys.readouterr().err
    with pytest.raises(shapetrace.UsageError):
        toy("dlinear").write(tmp_path)
    with pytest.raises(shapetrace.UsageError):
        toy("dlinear").save(tmp_path / name)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        (name, '{"version": 1, "mine": true}')
    ]


def test_a_comparison_does_not_replace_a_page_of_another_origin(tmp_path):
    (tmp_path / "index.html").write_text("mine")
    with pytest.raises(shapetrace.UsageError):
        shapetrace.diff(toy("dlinear"), toy("dlinear")).write(tmp_path)
    assert (tmp_path / "index.html").read_text() == "mine"


def test_own_diagrams_are_replaced_and_edited_or_foreign_ones_kept(tmp_path):
    formats = ("png", "mermaid")
    toy("dlinear").write(tmp_path, formats)
    files = sorted((tmp_path / "diagrams").glob("DLinear.encoder.*"))
    before = {file: file.read_bytes() for file in files}
    edited = [file for file in files if "groups" in file.name]
    for file in edited:
        if file.suffix == ".png":
            Image.open(file).rotate(180).save(file)
        else:
            file.write_bytes(file.read_bytes().replace(b"return", b"my words"))
    mine = {file: file.read_bytes() for file in edited}

    warnings = toy("dlinear", individual=True).write(tmp_path, formats).warnings
    assert len(warnings) == len(edited) == 4
    for file in files:
        assert file.read_bytes() == mine[file] if file in mine else file.read_bytes() != before[file]


@pytest.mark.parametrize(
    "damage",
    [
        lambda run: run["ops"][3]["inputs"].append(9999),
        lambda run: run["ops"].pop(2),
        lambda run: run["tensors"][0]["shape"].pop(),
        lambda run: run["tensors"][0]["values"].update(data=""),
        lambda run: run["calls"][1].update(parent=1),
        lambda run: run["calls"][0]["arguments"].update(x_enc={"tensor": -1}),
    ],
)
def test_a_damaged_trace_gets_one_line_and_exit_2(tmp_path, capsys, damage):
    toy("dlinear").save(tmp_path / "good.json")
    run = json.loads((tmp_path / "good.json").read_text())
    damage(run)
    (tmp_path / "bad.json").write_text(json.dumps(run))
    assert main(["render", str(tmp_path / "bad.json"), "-o", str(tmp_path / "out")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "damaged" in line


def test_an_op_whose_arguments_fit_no_form_is_shown_without_claims(tmp_path):
    toy("dlinear").save(tmp_path / "good.json")
    trace = shapetrace.load(tmp_path / "good.json")
    trace.run.ops[0].args.pop()
    assert BoundOp(trace.run, trace.run.ops[0]).formula() is None
    trace.save(tmp_path / "odd.json")
    assert main(["render", str(tmp_path / "odd.json"), "-o", str(tmp_path / "out")]) == 0


def test_a_graphviz_that_cannot_be_loaded_gets_one_line(tmp_path, capsys, monkeypatch):
    toy("dlinear").save(tmp_path / "trace.json")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    assert main(["render", str(tmp_path)]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert "libglib" in line


def test_endless_recursion_gets_a_crash_report(tmp_path):
    def endless(x):
        return endless(x + 1) * 2

    with pytest.raises(RecursionError) as caught:
        shapetrace.trace(endless, torch.ones(2))
    trace = caught.value.trace
    assert "The model raised RecursionError" in trace.write(tmp_path).report.read_text("utf-8")
    assert len(trace.summary().splitlines()) < 45


@pytest.mark.parametrize(
    ("given", "folder"), [("old", "old"), ("old/trace.json", "old"), ("old/copy.json", "old/copy-report")]
)
def test_render_leaves_another_run_of_the_model_alone(given, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["run", "dlinear", "--toy", "--seed", "1", "--train", "-o", "old"]) == 0
    assert main(["run", "dlinear", "--toy"]) == 0
    shutil.copy("old/trace.json", "old/copy.json")
    latest = (tmp_path / "reports/dlinear/trace.json").read_bytes()
    assert main(["render", given, "--format", "md"]) == 0
    assert (tmp_path / "reports/dlinear/trace.json").read_bytes() == latest
    assert (tmp_path / folder / "notes").is_dir()
