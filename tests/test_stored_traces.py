"""Traces stored by released versions. The files are never rewritten."""

import json
from pathlib import Path

import pytest

import shapetrace

STORED = Path(__file__).parent / "stored"


def contains(new, old):
    if isinstance(old, dict):
        return all(key in new and contains(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(contains, new, old))
    return new == old


@pytest.mark.parametrize("name", ["1-dlinear.json", "1-failure.json"])
def test_saving_again_loses_nothing(name, tmp_path):
    shapetrace.load(STORED / name).save(tmp_path / "trace.json")
    assert contains(*(json.loads(file.read_bytes()) for file in (tmp_path / "trace.json", STORED / name)))


def test_version_1_gives_its_names_and_annotations(tmp_path):
    trace = shapetrace.load(STORED / "1-dlinear.json")
    assert trace.outputs[0].axes == ("B", "pred_len", "enc_in")
    html = trace.write(tmp_path, formats=("html", "md")).report.read_text(encoding="utf-8")
    assert "Past time steps that the model sees" in html


def test_version_1_gives_its_failure(tmp_path):
    trace = shapetrace.load(STORED / "1-failure.json")
    assert (trace.error.type, trace.error.line) == ("RuntimeError", 17)
    assert "must match the size of tensor b" in trace.write(tmp_path).report.read_text(encoding="utf-8")
