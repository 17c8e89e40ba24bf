"""The overview's title, its inputs and outputs, and its costs by block."""

import pytest
import torch
from report_cases import report_of
from torch import nn
from toys import toy

import shapetrace
from shapetrace.cli import main
from shapetrace.report.views.report import Report


class Stage(nn.Module):
    def __init__(self, width, depth):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width, bias=False) for _ in range(depth))

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return x


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(5, 4)
        self.embed, self.head = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False)
        self.embed.weight = self.head.weight = self.table.weight
        self.stages = nn.Sequential(Stage(4, 1), Stage(4, 2), Stage(4, 2))
        self.scale = nn.Parameter(torch.ones(4))
        self.spare = nn.Linear(2, 3, bias=False)

    def forward(self, ids, unused):
        return {"logits": self.head(self.stages(self.embed(ids)) * self.scale)}


def tied_overview(focus=None):
    trace = shapetrace.trace(Tied(), (torch.tensor([0, 1, 2]), torch.ones(1)), axes={"ids": "T"})
    return Report(trace.run, focus=focus).overview


def table(overview):
    return [
        (row.depth, row.name, row.times, *(amount.number for amount in row.amounts))
        for row in overview.blocks
    ]


def test_blocks_go_by_their_paths_and_count_everything_once():
    overview = tied_overview()
    assert table(overview) == [
        (0, "embed", 1, 20, 0),
        (0, "stages.0", 1, 16, 48),
        (0, "stages.1–2", 2, 64, 192),
        (0, "head", 1, 0, 60),
        (0, "spare", 1, 6, 0),
        (0, "", 1, 4, 0),
    ]
    remarks = {row.name: str(row.remark) for row in overview.blocks}
    assert "shares embed.weight" in remarks["head"] and remarks["spare"] == "did not run"
    assert remarks[""] == "outside its submodules · scale"
    assert [row.amounts[1].length for row in overview.blocks[1:3]] == [0.25, 1]


def test_a_focus_has_only_its_own_blocks():
    assert table(tied_overview("stages")) == [(0, "0", 1, 16, 48), (0, "1–2", 2, 64, 192)]


def test_a_long_list_of_blocks_keeps_the_largest_and_sums_the_rest():
    model = nn.Sequential(*(nn.Linear(size, size + 1, bias=False) for size in range(1, 51)))
    rows = report_of(model, torch.ones(1)).overview.blocks
    assert len(rows) == 32 and rows[-2].name == "49" and str(rows[-1].remark) == "19 smaller blocks"
    assert sum(row.amounts[0].number for row in rows) == sum(p.numel() for p in model.parameters())


def test_the_overview_opens_with_the_inputs_that_count_and_the_outputs():
    overview = tied_overview()
    assert [(port.name, port.shape.axes) for port in overview.inputs + overview.outputs] == [
        ("ids", "(T,)"),
        ("logits", "(T, 5)"),
    ]


@pytest.mark.parametrize(("model", "title"), [(Stage(2, 1), "Stage"), (nn.Linear(2, 2), "net")])
def test_the_title_is_the_models_name_without_settings(model, title):
    trace = shapetrace.trace(model, torch.ones(2))
    trace.run.name = "net-width=2-depth=1"
    assert trace.title == title


def test_a_title_stays_text_and_outlasts_rendering_again(tmp_path):
    toy("dlinear").save(tmp_path / "trace.json")
    assert main(["render", str(tmp_path), "--title", "A <b>\n*title*\udcff", "--format", "md"]) == 0
    assert main(["render", str(tmp_path)]) == 0
    assert "<title>A &lt;b&gt; *title* · shapetrace</title>" in (tmp_path / "index.html").read_text("utf-8")
    assert r"# A &lt;b> \*title\*" in (tmp_path / "notes" / "00-Overview.md").read_text("utf-8")


def test_the_call_tree_tells_repeated_modules_apart_by_their_paths():
    [top] = report_of(Tied(), torch.tensor([0]), None).tree
    [stages] = top.children
    assert [stages.modules, *(row.modules for row in stages.children)] == ["stages", "0–2"]


def test_the_figure_is_a_graph_a_file_a_note_and_a_display(tmp_path):
    trace = toy("dlinear")
    graph = trace.architecture
    owned = [path for _, paths in graph.nodes(data="parameters") for path in paths]
    assert sorted(owned) == sorted(parameter.names[0] for parameter in trace.run.parameters)
    trace.write(tmp_path, ["md"])
    assert "(diagrams/overview.architecture.svg)" in (tmp_path / "notes" / "00-Overview.md").read_text(
        "utf-8"
    )
    svg = trace.show("overview", "svg")
    assert graph._repr_svg_() == trace.diagram("overview")._repr_svg_() == svg
    assert svg.strip() in (tmp_path / "diagrams" / "overview.architecture.svg").read_text("utf-8")
    with pytest.raises(shapetrace.UsageError, match="not as table"):
        trace.show("overview", "table")


def test_the_largest_stage_is_not_dissolved_among_its_peers():
    model = nn.Sequential(Stage(4, 1), Stage(4, 9))
    assert table(report_of(model, torch.ones(4)).overview) == [(0, "0", 1, 16, 16), (0, "1", 1, 144, 144)]


def test_a_crash_and_its_operands_lead_to_their_steps():
    def mismatched(x):
        doubled = x * 2
        return doubled @ x

    with pytest.raises(RuntimeError) as raised:
        shapetrace.trace(mismatched, torch.ones(2, 3))
    failure = Report(raised.value.trace.run).failure
    assert failure.address == "mismatched/step-2"
    assert [operand.address for operand in failure.operands] == ["mismatched/step-1", None]
