"""Verdicts and maps as the summary, the figure and the notes show them."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import shapetrace
from shapetrace.analysis.mixing.maps import MAX_SIDE, model_maps
from shapetrace.analysis.mixing.verdicts import verdicts_of
from shapetrace.result import report_of


def centred(x):
    spread = x.std(0)
    return x.tanh() / (1 + spread)


class Leaky(nn.Module):
    def forward(self, x):
        return centred(x * 2).cumsum(1)


class Normed(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        return self.norm(x.mT).mT


def traced(model, length=6, **options):
    torch.manual_seed(0)
    return shapetrace.trace(
        model, torch.randn(3, length, 3), axes={"x": ("B", "seq_len", "enc_in")}, **options
    )


def findings(trace):
    return [str(each.text) for each in report_of(trace).mixing.findings]


def test_a_batch_leak_stands_in_every_view(tmp_path):
    trace = traced(Leaky(), probe=True)
    sentence = "B: Samples in a batch affect each other, at x.std(0) ("
    assert sentence in trace.summary() and findings(trace)[0].startswith(sentence)
    assert "B: first mixed here" in trace.show("overview", "svg")
    trace.write(tmp_path, ["md"])
    overview, *pages = (path.read_text("utf-8") for path in sorted((tmp_path / "notes").glob("*.md")))
    assert overview.index("architecture.svg") < overview.index("Samples in a batch affect each other")
    assert (tmp_path / "notes/diagrams/overview.map-1.svg").exists()
    assert all("Samples in a batch affect each other, at `x.std(0)`" in page for page in pages) and pages
    assert "同一批的各样本相互影响" in trace.summary("zh")


def test_without_experiments_a_leak_is_only_possible():
    trace = traced(Leaky())
    assert "Samples in a batch could affect each other, first at x.std(0)" in trace.summary()
    assert not findings(trace)


def test_batch_norm_in_train_mode_is_the_ordinary_case():
    trace = traced(Normed().train(), probe=True)
    assert "as is usual for batch norm in train mode" in trace.summary() and not findings(trace)
    assert "would hide a later leak" in trace.summary()
    assert "B: Samples in a batch never meet" in traced(Normed().eval()).summary()


def time_map(model, length=6, **options):
    structure = traced(model, length, **options)._structure
    return next(each for each in model_maps(structure, verdicts_of(structure)) if each.input[1] == 1)


@pytest.mark.parametrize(
    ("model", "reads"),
    [
        (lambda x: x.cumsum(1), lambda out, at: at <= out),
        (lambda x: F.avg_pool1d(x.mT, 3, 1, 1).mT, lambda out, at: abs(at - out) <= 1),
        (lambda x: x.unfold(1, 4, 2).sum(-1), lambda out, at: (at >= 2 * out) & (at < 2 * out + 4)),
    ],
)
def test_maps_show_a_triangle_a_receptive_field_and_a_patch(model, reads):
    drawn = time_map(model, probe=True)
    expected = reads(*np.indices(drawn.possible.shape))
    assert np.array_equal(drawn.possible, expected)
    assert drawn.seen is None or np.array_equal(drawn.seen, expected)


def test_a_long_axis_gets_a_coarser_map():
    assert np.array_equal(
        time_map(lambda x: x.cumsum(1), 10 * MAX_SIDE).possible, np.tri(MAX_SIDE, dtype=bool)
    )


def test_the_figure_names_the_input_where_another_has_another_verdict():
    def model(x, marks):
        return (x - x.mean(1, keepdim=True) + marks).cumsum(1)

    given = torch.randn(2, 5, 3), torch.randn(2, 5, 3)
    trace = shapetrace.trace(model, given, axes={"x": "B T C", "marks": "B T C"})
    assert "T of marks: first" in trace.show("overview", "svg")


def test_positions_that_meet_only_in_a_result_without_their_axis_are_not_said_never_to_meet():
    def with_total(x):
        return x.sin(), x.sum(1)

    report = report_of(shapetrace.trace(with_total, (torch.randn(2, 5),), axes={"x": "B T"}))
    samples, steps = (str(line.text) for line in report.mixing.lines)
    assert samples.endswith("never meet.")
    assert steps.endswith("never meet in a result that has the same axis, but may in the others.")
    [on_page] = report.mixing.of(report.pages[0].id).lines
    assert str(on_page.text).endswith("but may in the others.")


def test_one_tensor_under_two_parameters_has_one_verdict_and_one_map():
    x = torch.randn(5)
    overview = report_of(shapetrace.trace(lambda ids, labels: ids.cumsum(0) - labels, (x, x))).mixing.overview
    assert [line.verdict for line in overview.lines] == ["causal"] and len(overview.maps) == 1
