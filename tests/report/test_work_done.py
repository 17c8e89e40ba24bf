"""Work that a report must not repeat, or let grow faster than the run."""

import gc
from collections import Counter

import torch

import shapetrace
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.ideas.families import masks
from shapetrace.analysis.mixing import structure
from shapetrace.ops import BoundOp
from shapetrace.report.views.report import Report
from shapetrace.targets import prepare


def running_sums(x):
    sums, total = torch.zeros_like(x), 0
    for t in range(len(x)):
        total = total + x[t]
        sums[t] = total
    return sums


def test_all_parts_of_a_report_share_each_formula(monkeypatch, tmp_path):
    trace, built, build = prepare("dlinear", toy=True).trace(), Counter(), BoundOp._build
    monkeypatch.setattr(BoundOp, "_build", lambda op, n: built.update([(op.op.id, n)]) or build(op, n))
    trace.write(tmp_path, ["md"])
    assert set(built.values()) == {1}


def test_the_results_of_a_loop_over_a_tensor_do_not_list_one_another():
    run = shapetrace.trace(lambda x: sum(row for row in x), torch.randn(50, 2)).run
    origins = structure.Structure(Dataflow(run)).origins
    assert max(len(origin.tensors) for origin in origins.values()) == 3


def test_labels_that_outgrow_their_room_prove_nothing(monkeypatch):
    def verdict():
        return shapetrace.trace(running_sums, torch.randn(40, 2)).mixing("x", 0).verdict

    assert verdict() == "causal"
    monkeypatch.setattr(structure, "MAX_NEW_CELLS", 400)
    assert verdict() == "unknown"


def test_like_layers_have_their_causal_mask_worked_out_once(monkeypatch):
    def layers(x):
        for _ in range(3):
            x = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return x

    kinds, kind = [], masks._kind
    monkeypatch.setattr(masks, "_kind", lambda *mask: kinds.append(kind(*mask)) or kinds[-1])
    assert len(Ideas(shapetrace.trace(layers, torch.randn(2, 5, 4)).run).all) == 3
    assert kinds == ["causal"]


def test_writing_gives_the_summary_too(tmp_path):
    trace = shapetrace.trace(running_sums, torch.randn(3, 2))
    assert trace.write(tmp_path, lang="zh").summary == trace.summary("zh")


def test_a_written_report_is_freed_by_the_first_collection(tmp_path):
    trace = shapetrace.trace(running_sums, torch.randn(3, 2))
    gc.collect()
    before = sum(type(each) is Report for each in gc.get_objects())
    trace.write(tmp_path)
    gc.collect(0)
    assert sum(type(each) is Report for each in gc.get_objects()) == before
