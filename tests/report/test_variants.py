"""One page for each function: its variants, the calls that are only steps, and a box for each statement."""

import math

import pytest
import torch
from report_cases import page_of, report_of, words
from torch import nn

import shapetrace
from shapetrace.analysis.outline import MAX_VARIANTS
from shapetrace.analysis.page.variants import paths_in_brief, shared_prefix
from shapetrace.report.diagrams.layout import lay_out
from shapetrace.report.notes.pages import NoteRenderer
from shapetrace.report.views.report import Report

X = torch.randn(2, 5, 4)
WEIGHT = nn.Parameter(torch.randn(4, 4))
IDS = torch.tensor([[3, 1, 0], [2, 0, 0]])


def fate(helper, argument=X):
    def model(x):
        made = helper(x)
        return x.sum() + (0 if made is None else made.sum())

    outline = report_of(model, argument).analysed.outline
    call = outline.run.calls[1]
    assert bool(outline.own_variant(call)) != bool(outline.inlined_as(call))
    return outline.inlined_as(call) or "page"


def additive_mask(x):
    return torch.zeros(5, 5).masked_fill(torch.arange(5)[:, None] < torch.arange(5), -math.inf).to(x.dtype)


@pytest.mark.parametrize(
    ("helper", "expected"),
    [
        (lambda x: x.transpose(1, 2).contiguous(), "wrapper"),
        (lambda x: (x.view(-1, 4) @ WEIGHT).view(2, 5, 4), "wrapper"),
        (lambda x: 0.5 * x * (1 + torch.tanh(0.8 * (x + 0.04 * x**3))), "wrapper"),
        (lambda x: x * WEIGHT[0] + WEIGHT[1], "page"),
        (lambda x: (x @ WEIGHT).relu(), "page"),
        (lambda x: x - x.mean(1, keepdim=True), "page"),
        (lambda x: x.view(2, 5, 2, 2).transpose(1, 2).reshape(4, 5, 2), "page"),
        (lambda x: torch.cat([x[:, :1], x], 1).mean(1), "page"),
        (additive_mask, "mask"),
        (lambda x: (x != 0).any(-1)[:, None], "mask"),
        (lambda x: [torch.zeros(4), torch.ones(4)][1], "wrapper"),
        (lambda x: torch.full((5, 5), -math.inf).triu(1)[None], "mask"),
        (lambda x: (x @ WEIGHT > 0) | (x < 0), "page"),
        (lambda x: torch.arange(5.0).sin()[:, None].masked_fill(torch.eye(5).bool(), 0), "page"),
    ],
)
def test_only_one_computation_or_a_mask_is_a_step(helper, expected):
    assert fate(helper) == expected


@pytest.mark.parametrize(
    ("helper", "expected"),
    [
        (lambda ids: (ids != 0)[:, None] & (ids != 0)[:, :, None], "mask"),
        (lambda ids: (1.0 - ids[:, None, None].float()) * -1e9, "mask"),
        (lambda ids: (ids != 0).int().cumsum(1) * (ids != 0), "page"),
        (lambda ids: None if (ids >= 0).all() else ids, "check"),
    ],
)
def test_positions_counted_from_a_mask_are_no_mask(helper, expected):
    assert fate(helper, IDS) == expected


class Activation(nn.Module):
    def forward(self, x):
        return x * x.sigmoid()


class Stage(nn.Module):
    def __init__(self, width, stride):
        super().__init__()
        self.conv, self.act = nn.Conv1d(width, 2 * width, 1, stride), Activation()

    def forward(self, x, pooled=False):
        x = self.act(self.conv(x))
        return x.mean(-1) if pooled else x


class Stages(nn.Module):
    def __init__(self):
        super().__init__()
        self.stages = nn.ModuleList([Stage(5, 1), Stage(10, 2), Stage(20, 1)])

    def forward(self, x):
        return self.stages[2](self.stages[1](self.stages[0](x)), pooled=True)


@pytest.fixture(scope="module")
def stages():
    return report_of(Stages(), X)


def rows(page):
    return [(str(row.label), *map(str, row.differences)) for row in page.table.rows]


def test_variants_go_by_their_modules_and_say_what_differs(stages):
    assert [page.name for page in stages.pages] == ["Stages.forward", "Stage.forward"]
    page = stages.pages[1]
    assert rows(page) == [
        ("stages.0", "pooled=False", "conv: stride=(1,)"),
        ("stages.1", "pooled=False", "conv: stride=(2,)"),
        ("stages.2", "pooled=True", "conv: stride=(1,)", "also runs x.mean(-1)"),
    ]
    assert page.table.rows[1].shapes == (("x", "(2, 10, 4)"), ("return", "(2, 20, 2)"))
    assert str(page.table.intro).endswith("example here is stages.0.")


def test_each_variant_has_its_own_shapes_and_a_note_repeats_no_step(stages):
    shapes = [view.groups[0].steps[0].outputs[0].shape for view in stages.variants[1:]]
    assert shapes == ["(2, 10, 4)", "(2, 20, 2)", "(2, 40, 2)"]
    assert [view.is_whole for view in stages.variants[1:]] == [True, False, True]
    note = "\n".join(NoteRenderer(stages).all()[2].blocks.values())
    _, other_steps = note.split("### Other steps of a variant: `stages.2`")
    assert "`x.mean(-1)`" in other_steps and "`self.conv(x)`" not in other_steps
    assert note.count("x * x.sigmoid()") == 1 and "variant 2" not in note


def test_a_wrapper_that_is_annotated_or_in_focus_has_a_page(stages):
    assert Report(stages.run, focus="stages.1.act").pages[0].name == "Activation.forward"
    annotated = report_of(Stages(), X).run
    annotated.annotations = {"pages": {"Activation.forward": {"summary": "Mine."}}}
    assert str(page_of(Report(annotated), "Activation.forward").summary) == "Mine."


def centred(x):
    return x - x.mean(-1, keepdim=True)


def test_calls_of_no_module_go_by_their_caller_and_then_their_order():
    def model(x):
        x = centred(x)
        for _ in range(2):
            x = centred(x[:, 1:])
        return x

    first, second, third = (label for label, *_ in rows(report_of(model, X).pages[1]))
    assert first.startswith("from model, line") and "call" not in first
    assert second.endswith(" · call 2") and third == second.replace("call 2", "call 3")


def test_past_the_limit_on_variants_a_page_says_so_and_a_wrapper_is_still_a_step():
    def model(x):
        for _ in range(MAX_VARIANTS + 2):
            x = Activation()(centred(x.repeat(1, 1, 2)[..., : x.shape[-1] + 1]))
        return x

    top, page = report_of(model, X).pages
    assert len(page.others) == MAX_VARIANTS - 1 and "trace.json" in str(page.table.left_out)
    assert [(row.name, row.times) for row in top.children] == [("centred", 1)] * 4 + [("centred", 30)]


def test_a_page_follows_a_call_that_had_samples():
    def model(x):
        return centred(x[:0]), centred(x)

    report = report_of(model, X)
    assert (
        report.pages[1].io[0].value == "(2, 5, 4)" and report.tree[0].children[0].page == report.pages[1].id
    )
    assert NoteRenderer(report).all()[2].key == "centred"


def test_the_tree_leads_to_a_page_that_only_a_later_variant_calls():
    def either(x, deep):
        return centred(x).relu() if deep else x.cumsum(0).relu()

    def outer(x):
        return either(x, True).sum()

    report = report_of(lambda x: either(x, False) + outer(x), X)
    (root,), (child,) = report.tree, report.pages[1].children
    assert child.page == "centred" and str(child.only_in).startswith("Variant: from outer")
    assert [row.name for row in root.children[1].children[0].children] == ["centred"]


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["h.0.mlp", "h.1.mlp", "h.2.mlp", "h.4.mlp"], ["h.{0–2, 4}.mlp"]),
        (["a.0.norm1", "a.0.norm2", "a.1.norm1", "a.1.norm2", "norm"], ["a.0–1.norm1–2", "norm"]),
        (["a.0.b.0", "a.0.b.1", "a.1.b.0"], ["a.0.b.0–1", "a.1.b.0"]),
        (["x01", "x02", "x1"], ["x01", "x02", "x1"]),
    ],
)
def test_a_range_of_paths_holds_only_those_that_ran(paths, expected):
    assert paths_in_brief(paths) == expected


def test_a_label_keeps_the_name_before_its_number():
    assert shared_prefix(["net.encoder.stages.0", "net.encoder.stages.1"]) == "net.encoder."
    assert shared_prefix(["net.norm", "net.norm"]) == "net." and shared_prefix(["", "net"]) == ""


def boxes(model):
    return [(box.badge, words(box)) for box in report_of(model, X).pages[0].sequence.boxes if box.step]


def test_a_statement_is_one_box():
    def model(x):
        stdev = torch.sqrt(
            x.var(1, keepdim=True) + 1e-5  # never 0
        )
        if (stdev > 0).all():
            x = x / stdev
        for width in (3, 2):
            x = x[..., :width].exp()
        return torch.stack([x.sin() * n for n in range(3)]).mean(0)

    assert boxes(model) == [
        ("1–3", "stdev = torch.sqrt(x.var(1, keepdim=True) + 1e-5)"),
        ("4–6", "if (stdev > 0).all()"),
        ("7", "x = x / stdev"),
        ("8–9", "x = x[..., :width].exp()"),
        ("10–11", "x = x[..., :width].exp()"),
        ("12–13", "x.sin() * n"),
        ("14–15", "return torch.stack([x.sin() * n for n in range(3)]).mean(0)"),
    ]


def test_no_box_stands_above_one_that_ran_before_it():
    def model(x):
        late = x.cos()
        a = x.sin()
        b = a.exp()
        c = b.tanh()
        ones = torch.ones(4)
        return c + late + ones

    diagram = report_of(model, X).pages[0].sequence
    heights = [lay_out(diagram).centres[box.id][1] for box in diagram.boxes if box.step]
    assert heights == sorted(heights) and heights[0] == heights[1]


def test_rounds_that_differ_only_in_their_axes_formulas_are_one_variant():
    class Patches(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.width = width

        def forward(self, x):
            return [centred(x[i * self.width : (i + 1) * self.width]) for i in range(MAX_VARIANTS + 8)]

    model, x = shapetrace.build(Patches, width=3), torch.randn(3 * MAX_VARIANTS + 24, 2)
    run = shapetrace.trace(model, x, axes={"x": "T C"}).run
    assert len({run.tensors[call.arguments["x"]["tensor"]].axes for call in run.calls[1:]}) > 2
    outline = Report(run).analysed.outline
    [variant] = outline.pages[1].variants
    assert len(variant.calls) == MAX_VARIANTS + 8 and not variant.page.is_cut_short
    assert "centred-2" in outline.former
