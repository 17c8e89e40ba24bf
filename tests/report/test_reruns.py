"""After a rerun, nothing in the folder shows the earlier run, and nothing of the reader's is lost."""

import shutil
from pathlib import Path

import pygraphviz
import pytest
from folders import contents
from toys import toy

import shapetrace

ALL = ("md", "png", "mermaid")


@pytest.mark.parametrize("style", [{}, {"wikilinks": True, "mermaid": True}])
def test_a_plain_rerun_updates_every_format_that_is_there_in_its_style(tmp_path, style):
    toy("dlinear").write(tmp_path / "rerun", ALL, **style)
    toy("dlinear", seq_len=8).write(tmp_path / "fresh", ALL, **style)
    for folder in ("rerun", "fresh"):
        with (tmp_path / folder / "notes" / "00-Overview.md").open("a") as note:
            note.write("My words.\n")
    assert toy("dlinear", seq_len=8).write(tmp_path / "rerun").warnings == []
    assert contents(tmp_path / "rerun") == contents(tmp_path / "fresh")


def test_diagrams_of_pages_that_are_gone_go_unless_the_reader_uses_them(tmp_path):
    toy("dlinear").write(tmp_path / "rerun", ALL)
    diagrams = tmp_path / "rerun" / "diagrams"
    shutil.copy(diagrams / "DLinear.encoder.groups.svg", diagrams / "figure-1.svg")
    (diagrams / "DLinear.encoder.groups.dot").write_text("digraph { mine }")
    (tmp_path / "rerun/notes/mine.md").write_text("![](../diagrams/DLinear.encoder.sequence.png)")
    toy("dlinear").write(tmp_path / "rerun", focus="decompsition")
    toy("dlinear").write(tmp_path / "fresh", ALL, focus="decompsition")
    extra = contents(diagrams).keys() - contents(tmp_path / "fresh" / "diagrams").keys()
    assert sorted(extra) == [
        "DLinear.encoder.groups.dot",
        "DLinear.encoder.sequence.png",
        "figure-1.svg",
    ]


def test_a_folder_of_the_readers_own_notes_gets_none_of_ours(tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "mine.md").write_text("Mine.")
    for _ in range(2):
        toy("dlinear").write(tmp_path)
    assert contents(tmp_path / "notes") == {"mine.md": b"Mine."}


@pytest.mark.parametrize(
    "name", ["notes/00-Overview.md", "notes/diagrams/overview.calls.svg", "diagrams/overview.calls.dot"]
)
def test_an_unreadable_file_stops_the_run_before_anything_changes(tmp_path, monkeypatch, name):
    toy("dlinear").write(tmp_path, ["md"])
    before, real_open = contents(tmp_path), Path.open

    def guarded(path, *args, **kwargs):  # permissions do not bind root, nor exist on Windows
        if path == tmp_path / name:
            raise PermissionError(13, "Permission denied")
        return real_open(path, *args, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(shapetrace.UsageError, match="Permission denied"):
        patch.setattr(Path, "open", guarded)
        toy("dlinear", seq_len=8).write(tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["notes", "diagrams"])
def test_a_file_in_place_of_a_folder_stops_the_run(tmp_path, name):
    (tmp_path / name).write_text("Mine.")
    with pytest.raises(shapetrace.UsageError, match=f"{name} is not a folder"):
        toy("dlinear").write(tmp_path, ["md"])
    assert contents(tmp_path) == {name: b"Mine."}


def test_a_folder_in_place_of_a_note_is_left_alone(tmp_path):
    (tmp_path / "notes" / "00-Overview.md").mkdir(parents=True)
    (warning,) = toy("dlinear").write(tmp_path, ["md"]).warnings
    assert "00-Overview.new.md" in warning and (tmp_path / "notes" / "00-Overview.md").is_dir()


@pytest.mark.parametrize("encoding", ["utf-16", "gb18030"])
def test_a_note_in_another_encoding_is_left_alone_and_the_cause_named(tmp_path, encoding):
    toy("dlinear").write(tmp_path, ["md"], "zh")
    note = tmp_path / "notes" / "00-Overview.md"
    note.write_bytes(theirs := (note.read_text("utf-8") + "我的笔记").encode(encoding))
    (warning,) = toy("dlinear", seq_len=8).write(tmp_path).warnings
    assert "is not UTF-8" in warning and note.read_bytes() == theirs


def graphviz_with(monkeypatch, formats):
    """Sends these formats to other plug-ins, or to none, as in a build that lacks cairo."""
    draw = pygraphviz.AGraph.draw

    def redirected(graph, format, **options):
        return draw(graph, format=formats.get(format, format), **options)

    monkeypatch.setattr(pygraphviz.AGraph, "draw", redirected)


def test_without_cairo_a_chinese_report_is_written_whole(tmp_path, monkeypatch):
    toy("dlinear").write(tmp_path / "with", ALL, "zh")
    graphviz_with(monkeypatch, {"svg:cairo": "svg:absent"})
    toy("dlinear").write(tmp_path / "without", ALL, "zh")
    assert contents(tmp_path / "without") == contents(tmp_path / "with")


def test_without_png_all_else_is_written_and_no_old_png_stays(tmp_path, monkeypatch):
    toy("dlinear").write(tmp_path / "rerun", ALL)
    graphviz_with(monkeypatch, {"svg:cairo": "svg:absent", "png": "png:absent"})
    (warning,) = toy("dlinear", seq_len=8).write(tmp_path / "rerun", ALL, "zh").warnings
    toy("dlinear", seq_len=8).write(tmp_path / "fresh", ["md", "mermaid"], "zh")
    assert "无法绘制 PNG" in warning and contents(tmp_path / "rerun") == contents(tmp_path / "fresh")


def test_a_comparisons_notes_are_updated_too(tmp_path):
    shapetrace.diff(toy("dlinear"), toy("dlinear", individual=True)).write(tmp_path / "rerun", ALL)
    later = shapetrace.diff(toy("dlinear"), toy("dlinear", seq_len=8))
    later.write(tmp_path / "rerun")
    later.write(tmp_path / "fresh", ALL)
    assert contents(tmp_path / "rerun") == contents(tmp_path / "fresh")
