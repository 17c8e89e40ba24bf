"""A step lists its own operands under their own names, and counts those that it leaves out."""

import re

import pytest
import torch
from report_cases import page_of, report_of, steps
from torch import nn

import shapetrace
from shapetrace.report.html import to_html
from shapetrace.report.views.report import Report
from shapetrace.report.views.stepper import Stepper

X = torch.randn(10, 3)


def rejoined(x):
    rows = x.unbind()
    joined = torch.cat(rows)
    return joined[:3] * rows[8]


def test_html_counts_the_operands_and_results_that_it_leaves_out():
    html = to_html(report_of(rejoined, X))
    split, joined, *_ = re.findall(r'<div class="operands">(.*)</div>', html)
    assert split.count("<span>out</span><code>") == joined.count("<span>in</span><code>") == 6
    assert split.endswith("<span>out</span><span>… 4 more</span>")
    assert "<span>in</span><span>… 4 more</span><span>out</span>" in joined


@pytest.mark.parametrize(
    ("lang", "rows"), [("en", "(in |out)  … 4 more"), ("zh", "(输入|输出)  … 另外 4 项")]
)
def test_notes_count_them_too(tmp_path, lang, rows):
    shapetrace.trace(rejoined, (X,)).write(tmp_path, ["md"], lang)
    [note] = (tmp_path / "notes").glob("*rejoined.md")
    assert len(re.findall(f"^{rows}$", note.read_text("utf-8"), re.MULTILINE)) == 2


def test_a_tensor_that_was_left_out_is_printed_where_it_is_next_used():
    product = steps(report_of(rejoined, X).pages[0])[-1]
    assert [(each.label, each.is_repeat) for each in product.inputs] == [("#3", True), ("#1[8]", False)]


def test_a_line_of_source_counts_the_results_that_it_leaves_out():
    line = report_of(rejoined, X).pages[0].listing.lines[1]
    assert (len(line.notes), list(map(str, line.remarks))) == (3, ["… 7 more"])


def blend(left, right):
    return (left - right).cumsum(0).flip(0).cos()


def blend_pair(pair):
    left, right = pair
    return (left - right).cumsum(0).flip(0).cos()


class WeightFirst(nn.Module):
    def __init__(self):
        super().__init__()
        self.start = nn.Parameter(torch.randn(3))

    def forward(self, x):
        return blend(blend(self.start, x), x)


def twins_first(x):
    return blend_pair([blend_pair([x, x]), x])


@pytest.mark.parametrize(
    ("model", "name", "labels"),
    [
        (WeightFirst(), "blend", [["right"], ["left", "right"]]),
        (twins_first, "blend_pair", [["left"], ["left", ""]]),
    ],
)
def test_a_later_call_may_have_more_operands_than_the_first(model, name, labels):
    report = report_of(model, torch.randn(3))
    stepper, page = Stepper(report.analysed, report.variants), page_of(report, name)
    [[first], [second]] = stepper.moments[page.id][1]
    panels = [stepper.book.panels[moment["panel"]]["before"] for moment in (first, second)]
    assert [[label for label, _ in panel] for panel in panels] == labels
    assert panels[1][1][1] == report.run.inputs["x"][0]
    assert [label for label, _, _ in second["operands"][0][1]] == labels[1]


def test_a_failure_lists_the_operand_that_disagrees_and_counts_the_rest():
    def join(x):
        return torch.stack([*x.unbind(), x[0, :2]])

    with pytest.raises(RuntimeError) as caught:
        shapetrace.trace(join, (X,))
    *listed, rest = Report(caught.value.trace.run).failure.operands
    assert [each.shape for each in listed] == ["(3,)"] * 8 + ["(2,)"]
    assert (rest.name, str(rest.origin)) == ("…", "2 more")


def pieces(x):
    return [x[:size].sin() * 2 for size in range(1, 7)]


def test_the_table_of_calls_marks_shapes_that_it_leaves_out():
    [row] = report_of(lambda x: torch.cat(pieces(x)), X).pages[0].children
    assert row.outputs == ["(1, 3)", "(2, 3)", "(3, 3)", "(4, 3)", "…"]


def test_calls_past_the_limit_are_counted(monkeypatch):
    monkeypatch.setattr("shapetrace.report.views.page._MAX_BELOW", 1)
    monkeypatch.setattr("shapetrace.report.views.drill_down._MAX_ROWS", 1)
    report = report_of(lambda x: pieces(blend(x, blend_pair([x, x]))), X)
    assert [crumb.name for crumb in report.pages[0].below] == ["blend_pair", "… 2 more"]
    assert [(row.name, row.times) for row in report.pages[0].children] == [("blend_pair", 1), ("…", 2)]
    assert "└─ … 2 more</div>" in to_html(report)


def test_the_parts_of_an_argument_go_by_their_places():
    def gap(levels, batch):
        return levels[1] - levels[0] * batch["scale"]

    page = report_of(gap, [X, X + 1], {"scale": X * 2}).pages[0]
    names = ["levels[0]", "levels[1]", "batch['scale']"]
    assert [row.name for row in page.io[:3]] == names
    assert [box.lines[0].text for box in page.group_diagram.boxes[:3]] == names
    assert [each.label for each in steps(page)[0].inputs] == [names[0], names[2]]


class Router:
    def __init__(self, x):
        self.gates = x.sigmoid()

    def combine(self, y):
        return (y * self.gates).cumsum(0).flip(0).cos()


def test_a_tensor_that_an_earlier_call_kept_goes_by_its_attribute():
    page = page_of(report_of(lambda x: Router(x).combine(x), X), "Router.combine")
    assert [each.label for each in steps(page)[0].inputs] == ["y", "gates"]
