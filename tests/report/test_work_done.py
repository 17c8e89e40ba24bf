"""Work that a report must not repeat, or let grow faster than the run."""

import gc
from collections import Counter

import numpy as np
import pytest
import torch
from oracles.escaping_loops import LOOPS, series_of

import shapetrace
from shapetrace.analysis.dataflow.graph import Dataflow
from shapetrace.analysis.ideas import Ideas
from shapetrace.analysis.ideas.families import masks
from shapetrace.analysis.meaning import groups
from shapetrace.analysis.mixing import structure
from shapetrace.ops import BoundOp
from shapetrace.ops.evaluation import evaluate
from shapetrace.ops.expressions import Index, Operand, total
from shapetrace.report.diagrams import layout
from shapetrace.report.views import analysed_page, value_grids
from shapetrace.report.views import page as page_module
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


def test_a_chain_of_tiny_values_is_searched_for_noise_once(monkeypatch, tmp_path):
    def shrink(x):
        for _ in range(12):
            x = (x * 1e-5).tanh().abs()
        return x

    trace, peaks, peak = shapetrace.trace(shrink, torch.rand(3).double()), [], value_grids.finite_peak
    monkeypatch.setattr(value_grids, "finite_peak", lambda array: peaks.append(array) or peak(array))
    trace.write(tmp_path)
    assert 0 < len(peaks) <= 2 * len(trace.tensors)


@pytest.mark.parametrize(
    ("blocks", "is_known"),
    [([(2, 3)], False), ([(2, 3), (1, 4)], False), ([(2, 3), (1, 5)], True), ([], False)],
)
def test_a_sum_is_known_only_if_one_block_has_all_its_terms(blocks, is_known):
    x, k = Operand(0, (4, 5), "float32"), Index(5)
    found = evaluate(total([k], x[0, k] * 2 + 1), {}, lambda _: [np.ones(shape) for shape in blocks])
    assert found.known == is_known
    assert not is_known or found.values == 15


def test_a_long_loop_that_does_not_fold_is_cut_between_rounds_and_not_titled_step_by_step(monkeypatch):
    titled, title_of = [], groups.title_of
    monkeypatch.setattr(groups, "title_of", lambda passage: titled.append(passage) or title_of(passage))
    monkeypatch.setattr(groups, "_MAX_TITLED_STEPS", 100)
    report = Report(shapetrace.trace(LOOPS["running_total"], series_of(200, 0)).run)
    page = max(
        map(report.analysed.of, report.analysed.outline.variants), key=lambda each: len(each.graph.nodes)
    )
    assert [node for group in page.groups for node in group.nodes] == page.graph.nodes
    assert {page.graph.texts[group.nodes[0]] for group in page.groups[2:]} == {"row.sum()"}
    assert len(titled) < 5 < len(page.groups)


def test_what_a_left_out_step_would_have_shown_does_not_count_as_shown(monkeypatch):
    for module in (analysed_page, page_module):
        monkeypatch.setattr(module, "MAX_STEPS_IN_GROUP", 4)
    report = Report(shapetrace.trace(LOOPS["running_total"], series_of(60, 0)).run)
    view, shown = max(report.pages, key=lambda each: len(each.groups)), set()
    assert any(group.omitted for group in view.groups)
    for step in (step for group in view.groups for step in group.steps):
        hidden = set() if step.more_inputs else shown  # beside a count of the others, all are listed
        assert all(operand.is_repeat == (operand.tensor in hidden) for operand in step.inputs)
        shown.update(operand.tensor for operand in step.inputs + step.outputs)


def test_a_dense_diagram_is_laid_out_as_if_both_orders_had_been_routed(monkeypatch):
    report = Report(shapetrace.trace(LOOPS["running_total"], series_of(200, 0)).run)
    dense = [each for each in report.diagrams if each.narrower and len(each.arrows) > layout._MANY_ARROWS][:4]
    quick = list(map(layout.lay_out, dense))
    monkeypatch.setattr(layout, "_MANY_ARROWS", 10**6)
    assert dense and quick == list(map(layout.lay_out, dense))
