"""Pages of models that the report knows nothing about."""

from itertools import pairwise

import pytest
import torch
from report_cases import arrows, page_of, report_of, steps, stubs, titles, words
from torch import nn

from shapetrace.report.diagrams.dot import run_graphviz, to_dot
from shapetrace.report.html import to_html
from shapetrace.report.notes.pages import NoteRenderer
from shapetrace.report.views.report import Report
from shapetrace.report.views.stepper import Stepper

X = torch.randn(2, 5, 4)
AXES = {"x": "B T D"}


class Stack(nn.Module):
    def __init__(self, *widths):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(a, b) for a, b in pairwise(widths))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


def loop_labels(report):
    return [frame.label.split()[0] for frame in report.pages[0].sequence.frames]


def test_only_iterations_that_did_the_same_fold():
    report = report_of(Stack(4, 8, 8, 8, 8, 2), X)
    assert [step.times for step in steps(report.pages[0])] == [1, 3, 1]
    assert loop_labels(report) == ["×3"]


def test_many_iterations_fold_although_shapes_vary_and_say_so():
    page = report_of(Stack(*range(4, 40)), X).pages[0]
    assert [step.times for step in steps(page)] == [35]
    assert "shapes vary" in page.sequence.frames[0].label
    (leaving,) = [arrow for arrow in page.sequence.arrows if arrow.target == "result"]
    assert "(2, 5, 39)" in words(leaving)


def test_alternating_layers_fold_in_pairs():
    layers = [layer for _ in range(4) for layer in (nn.Linear(4, 4), nn.ReLU())]
    report = report_of(nn.Sequential(*layers), X)
    assert loop_labels(report) == ["×4"]
    assert [step.layer.partition("(")[0] for step in steps(report.pages[0])] == ["Linear", "ReLU"]


def by_while(x):
    count = 0
    while count < 3:
        x, count = x.sin(), count + 1
    return x


def by_break(x):
    count = 0
    while True:
        x = x.sin()
        count += 1
        if count == 3:
            return x


def by_comprehension(x):
    return [x.sin() for _ in range(3)]


def on_one_line(x):
    for _ in range(3): x = x.sin()  # noqa: E701  # fmt: skip
    return x


def without_source():
    namespace = {}
    exec("def f(x):\n    for _ in range(3):\n        x = x.sin()\n    return x", namespace)
    return namespace["f"]


@pytest.mark.parametrize("function", [by_while, by_break, by_comprehension, on_one_line, without_source()])
def test_every_kind_of_loop_is_drawn_once(function):
    report = report_of(function, X)
    assert loop_labels(report) == ["×3"]
    assert [step.times for step in steps(report.pages[0])] == [3]


def test_nested_loops_nest_their_frames():
    def nested(x):
        for _ in range(2):
            for _ in range(3):
                x = x.sin()
            x = x * 2
        return x

    (outer,) = report_of(nested, X).pages[0].sequence.frames
    assert (outer.label[:2], outer.boxes) == ("×2", ["s2"])
    assert (outer.frames[0].label[:2], outer.frames[0].boxes) == ("×3", ["s1"])


@pytest.mark.parametrize("middle", [nn.Dropout().eval(), nn.Identity()])
def test_a_step_that_returns_its_input_takes_over_only_its_own_arrow(middle):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.middle = middle

        def forward(self, x):
            y = self.middle(x)
            y = y.sin()
            return x + y

    expected = {("in0", "s1"), ("s1", "s2"), ("s2", "s3"), ("in0", "s3"), ("s3", "result")}
    assert arrows(report_of(Net(), X).pages[0].sequence) == expected


def test_a_no_op_and_its_input_both_reach_a_step_that_takes_both():
    def both(x):
        y = x.contiguous()
        z = x + y
        return z, x * y.contiguous()

    drawn = arrows(report_of(both, X).pages[0].sequence)
    assert {(source, target) for source, target in drawn if target != "result"} == {
        ("in0", "s1"), ("in0", "s2"), ("s1", "s2"), ("s1", "s3"), ("in0", "s3"),
    }  # fmt: skip


def test_influence_through_python_is_dashed_and_shape_only_use_dotted():
    def gated(x, gate, mould):
        if gate.sum() > 0:  # noqa: SIM108
            x = x + torch.ones_like(mould)
        else:
            x = x.cos()
        return x

    page = report_of(gated, X, torch.ones(1), X.clone()).pages[0]
    assert [step.text for step in steps(page)][:3] == ["gate.sum()", "#1 > 0", "bool(#2)"]
    assert arrows(page.sequence, "python") == {("s1", "s4")}
    assert arrows(page.sequence, "shape") == {("in2", "s4")}
    assert stubs(page.sequence) == ["else branch of if gate.sum() > 0 not taken"]


def test_operands_go_by_the_names_in_their_expression():
    def swapped(x):
        a, b = x.sin(), x.cos()
        a, b = b, a
        skip = a
        a = a * 2
        return torch.cat([  # a comment
            a - b,
            skip.exp(),
        ])  # fmt: skip

    *_, subtract, exp, cat = steps(report_of(swapped, X).pages[0])
    assert [operand.label for operand in subtract.inputs + exp.inputs] == ["a", "b", "skip"]
    assert cat.text == "torch.cat([#4, #5])"


def test_a_folded_step_is_told_anew_for_each_iteration():
    def sliding(x):
        for i in range(3):
            x = x + x[:, i : i + 1]
        for axis in (1, 2):
            x = x.softmax(axis)
        return x

    report = report_of(sliding, X, axes=AXES)
    assert titles(report.pages[0]) == [
        "3 times: add the two together",
        "turn scores into weights that sum to 1 over time",
        "turn scores into weights that sum to 1 over D",
    ]
    (iterations,) = Stepper(report.analysed, report.pages).moments["sliding"][1]
    assert "first" in str(steps(report.pages[0])[0].sentence)
    assert iterations[1]["sentence"] == ["Keeps ", ["1"], " of the ", ["T"], " positions."]


def test_a_loop_along_an_axis_says_so_and_counts_its_inner_rounds():
    def walking(x):
        state = x.new_zeros(x.shape[0], x.shape[2])
        for t in range(x.shape[1]):
            state = x[:, t].softmax(-1) + state
        for _ in range(2):
            for _ in range(3):
                state = state.cumsum(1)
        return state

    first, second = titles(report_of(walking, X, axes=AXES).pages[0])
    assert first.startswith("for each time step: turn scores into weights")
    assert second == "6 times: accumulate along D"


def test_a_group_comes_after_those_that_it_needs():
    def heads(x):
        q, k, v = x.softmax(1).repeat(1, 1, 3).chunk(3, -1)
        scores = (q @ k.mT).softmax(-1)
        return scores @ v.flip(1)

    page = report_of(heads, X, axes=AXES).pages[0]
    assert all(source < target for source, target in arrows(page.group_diagram) if source[0] == target[0])


def test_a_failing_statement_lists_its_own_tensors():
    def unpacking(x):
        h = x.flatten(1)
        _, t, c = h.shape
        return h * t * c

    with pytest.raises(ValueError) as caught:
        report_of(unpacking, X, axes=AXES)
    (operand,) = Report(caught.value.trace.run).failure.operands
    assert (operand.name, operand.shape) == ("h", "(2, 20) = (B, T*D)")


def test_a_write_through_a_view_reaches_the_next_use_of_its_base():
    def patched(x, patch):
        base = x.clone()
        base[0].add_(patch)
        return base * 2

    assert {("s2", "s4"), ("in1", "s2")} <= arrows(report_of(patched, X, torch.ones(4)).pages[0].sequence)


def test_a_long_function_folds_by_group_and_unfolds_in_its_sections():
    namespace = {}
    exec("def long(x):\n" + "    x = x.softmax(1)\n    x = x.sin()\n" * 50 + "    return x", namespace)
    report = report_of(namespace["long"], X)
    page = report.pages[0]
    assert max(len(diagram.boxes) for diagram in report.diagrams) <= 32
    drawn = [box.step for diagram in page.diagrams for box in diagram.boxes if box.step]
    assert sorted(drawn) == list(range(1, 101))


def test_stock_containers_open_and_stock_layers_do_not():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True).eval()
    names = {page.name for page in report_of(nn.Sequential(layer, nn.Linear(4, 2)), X).pages}
    assert {"Sequential.forward", "TransformerEncoderLayer.forward", "MultiheadAttention.forward"} <= names
    assert "Linear.forward" not in names


def test_findings_name_the_first_nan_and_unused_parameters():
    class Faulty(nn.Module):
        def __init__(self):
            super().__init__()
            self.spare = nn.Linear(1, 1, bias=False)

        def forward(self, x):
            root = (-x.abs() - 1).sqrt()
            return root + 1

    found = [str(finding.text) for finding in report_of(Faulty(), X).overview.findings]
    assert found[0] == "The parameter spare.weight took no part in this run."
    assert found[1].startswith("The first NaN is in root (2, 5, 4): made by (-x.abs() - 1).sqrt() at")


def test_arguments_and_results_are_listed_none_too():
    def plain(batch, mask=None):
        return {"sum": batch["a"] + 1, "extra": None}

    rows = page_of(report_of(plain, {"a": X}), "plain").io
    assert [(row.name, row.value) for row in rows] == [
        ("batch['a']", "(2, 5, 4)"),
        ("mask", "None"),
        ("return['sum']", "(2, 5, 4)"),
        ("return['extra']", "None"),
    ]


def test_markup_in_source_stays_text_in_dot():
    def awkward(x):
        return (x < 0) * len('<b>&"\\N|{')

    report = report_of(awkward, X)
    drawn = run_graphviz(to_dot(report.pages[0].sequence), "svg").decode()
    assert "x &lt; 0" in drawn and "&lt;b&gt;&amp;&quot;\\\\N|{" in drawn
    assert "<b>&" not in to_html(report)


@pytest.mark.parametrize(
    ("wrapper", "expected"),
    [
        (lambda x: x.max(1)[1], []),
        (lambda x: x.max(1)[::-1], ["#1[1][0] = max(5, 7) = 7.000"]),
        (lambda x: x.max(1)[0], ["#1[0] = max(5, 7) = 7.000"]),
    ],
)
def test_a_worked_element_goes_by_the_result_that_it_is_a_cell_of(wrapper, expected):
    report = report_of(lambda x: [wrapper(x), x.cumsum(1)], torch.tensor([[5.0, 7.0]]))
    [[moment]] = Stepper(report.analysed, report.pages).moments[report.pages[0].id][1]
    note = "\n".join(NoteRenderer(report).all()[1].blocks.values())
    assert moment.get("worked", [])[1:] == expected
    assert [line for line in note.splitlines() if "max(5, 7)" in line] == expected
