"""The marks that a comparison puts on the two figures and on the steps."""

import torch
from torch import nn
from toys import toy

import shapetrace
from shapetrace.analysis.diff.comparison import Comparison
from shapetrace.report.comparison.view import ComparisonView


class Net(nn.Module):
    def __init__(self, classes=2, pools=False, rounds=2):
        super().__init__()
        self.conv, self.head = nn.Conv1d(3, 4, 3, padding=1), nn.Linear(4, classes)
        self.pool, self.norm, self.rounds = nn.MaxPool1d(2) if pools else None, nn.LayerNorm(4), rounds

    def forward(self, x):
        x = self.conv(x)
        if self.pool:
            x = self.pool(x)
        x = x.mT
        for _ in range(self.rounds):
            x = self.norm(x)
        return self.head(x)


def view_of(before, after):
    runs = [
        (shapetrace.trace(each, torch.ones(2, 3, 8)) if isinstance(each, Net) else each).run
        for each in (before, after)
    ]
    return ComparisonView(Comparison(*runs))


def marked(view, key="figures"):
    [section] = [section for section in view.sections if section.key == key]
    diagrams = [figure.diagrams[0] for figure in section.figures]
    return [[(box.mark, box.lines[0].text) for box in diagram.boxes if box.mark] for diagram in diagrams]


def test_the_figures_mark_where_a_change_starts_and_not_all_that_it_reaches():
    view = view_of(Net(), Net(classes=5, pools=True))
    before, after = marked(view)
    assert [mark for mark, _ in before] == ["changed"] and [mark for mark, _ in after] == ["added", "changed"]
    assert "pool" in after[0][1] and "linear" in after[1][1]
    assert view.comparison.shapes[0].first_seen.expression == "self.pool(x)"


def test_a_longer_loop_is_marked_on_both_sides():
    view = view_of(Net(), Net(rounds=3))
    for key in ("figures", "call-Net.forward"):
        assert [[mark for mark, _ in side] for side in marked(view, key)] == [["changed"], ["changed"]]


def test_unrelated_models_are_compared_by_the_titles_of_their_boxes():
    view = view_of(toy("dlinear"), Net(pools=True))
    assert view.comparison.little_aligned
    before, after = marked(view)
    assert {mark for mark, _ in before} == {"removed"} and {mark for mark, _ in after} == {"added"}
    assert any("norm" in title for _, title in after)


def test_no_step_of_a_comparison_points_to_a_page():
    view = view_of(toy("autoformer-encoder"), toy("autoformer-encoder", distil=True))
    texts = [line.text for diagram in view.diagrams for box in diagram.boxes for line in box.lines]
    assert any("ConvLayer" in text for text in texts) and not any("→ Layer" in text for text in texts)


class Decayed(nn.Module):
    def __init__(self, rate, clips=False):
        super().__init__()
        self.rate, self.clips, self.head = rate, clips, nn.Linear(8, 2)

    def forward(self, x):
        if self.clips:
            x = x.clamp(min=0)
        x = self.head((x * self.rate ** torch.arange(8.0)).cumsum(-1))
        if self.clips:
            x = x.clamp(min=0)
        return x


def decayed(*settings):
    torch.manual_seed(0)
    return shapetrace.trace(Decayed(*settings), torch.ones(2, 3, 8))


def test_a_change_in_a_table_that_has_no_box_marks_the_box_that_uses_it():
    before, after = marked(view_of(decayed(0.5), decayed(0.9)))
    assert before == after and [mark for mark, _ in after] == ["changed"]
    assert "linear" not in after[0][1]


def test_two_branches_on_one_condition_are_told_apart_by_their_lines():
    view = view_of(decayed(0.5), decayed(0.5, True))
    [section] = [section for section in view.sections if section.key == "branches"]
    first = Decayed.forward.__code__.co_firstlineno
    places = [str(row.cells[1]) for row in section.table.rows]
    assert places == [f"Decayed.forward:{first + 1}", f"Decayed.forward:{first + 4}"]
