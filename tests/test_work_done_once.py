"""What is kept or shared to save time and memory gives the same results as working it out again."""

import gc
import json
import pickle
import sys
import tracemalloc

import msgspec
import pytest
import torch
from torch import nn

import shapetrace
from shapetrace.analysis.mixing import structure
from shapetrace.errors import UsageError
from shapetrace.gc_pause import collector_paused
from shapetrace.precompiled import precompiled
from shapetrace.records.schema import Run


def accumulate(series):
    total = series[0]
    for t in range(len(series)):
        total = torch.add(total, series[t, :], alpha=1.0 if t % 2 else 1).tanh()
    return total


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    file = tmp_path_factory.mktemp("stored") / "trace.json"
    shapetrace.trace(accumulate, torch.randn(400, 4), axes={"series": "T d"}).save(file)
    return file


def test_a_long_run_is_saved_and_read_as_one_document_would_be(stored):
    whole = msgspec.json.decode(stored.read_bytes(), type=Run)
    assert len(whole.ops) > 1000
    assert msgspec.json.encode(shapetrace.load(stored).run) == msgspec.json.encode(whole)  # 1 is not 1.0


def test_loading_takes_under_two_kilobytes_for_an_op(stored):
    tracemalloc.start()
    try:
        ops = len(shapetrace.load(stored).run.ops)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak / ops < 2000


def test_a_malformed_record_is_named(stored, tmp_path):
    record = json.loads(stored.read_bytes())
    record["ops"][700]["inputs"] = "x"
    (tmp_path / "trace.json").write_text(json.dumps(record))
    with pytest.raises(UsageError, match=r"\$\.ops\[700\]\.inputs"):
        shapetrace.load(tmp_path)


def test_a_report_uses_the_structure_of_the_experiments(tmp_path, monkeypatch):
    made, origins = [], structure.Origins
    monkeypatch.setattr(structure, "Origins", lambda *args: made.append(args) or origins(*args))
    model = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    trace = shapetrace.trace(model, torch.randn(2, 5, 4), axes={"src": "B T d"}, probe=True)
    report = trace.write(tmp_path / "first").report.read_bytes()
    assert len(made) == 1
    assert pickle.loads(pickle.dumps(trace)).write(tmp_path / "anew").report.read_bytes() == report
    assert len(made) == 2


@pytest.mark.parametrize("job", ["write", "show"])
def test_a_report_leaves_little_to_the_cycle_collector(stored, tmp_path, job):
    trace = shapetrace.load(stored)
    trace.write(tmp_path / "first")  # its imports and templates leave cycles of their own
    gc.collect()
    with collector_paused():
        trace.write(tmp_path / "second") if job == "write" else trace.show("overview", "svg")
        assert gc.collect() < 10 * len(trace.run.ops)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setattr("shapetrace.precompiled._MAY_WRITE", True)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # as after loading a user's file
    monkeypatch.setattr(sys, "pycache_prefix", None)
    return str(tmp_path / "words.toml")


def test_a_file_is_compiled_again_only_if_it_changed(source):
    assert precompiled(source, "old", lambda: {"first": 1}) == {"first": 1}
    assert precompiled(source, "old", lambda: {"second": 2}) == {"first": 1}
    assert precompiled(source, "new", lambda: {"third": 3}) == {"third": 3}


def test_what_was_kept_may_be_cut_short(source, tmp_path):
    precompiled(source, "text", lambda: ["first"])
    [kept] = (tmp_path / "__pycache__").iterdir()
    kept.write_bytes(kept.read_bytes()[:-3])
    assert precompiled(source, "text", lambda: ["second"]) == ["second"]


def test_nothing_is_kept_where_it_may_not_or_cannot_be(source, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("shapetrace.precompiled._MAY_WRITE", False)
        assert precompiled(source, "text", lambda: 1) == 1
    assert not list(tmp_path.iterdir())
    (tmp_path / "__pycache__").touch()
    assert [precompiled(source, "text", lambda n=n: n) for n in (2, 3)] == [2, 3]
