import networkx as nx
import torch
import torch.nn.functional as F
from torch import nn
from toys import toy

import shapetrace
from shapetrace.analysis.architecture.opening import default_state
from shapetrace.report.diagrams.diagram import all_frames
from shapetrace.report.views.report import Report


def traced(model, *inputs, **options):
    return shapetrace.trace(model.eval(), inputs, values=False, **options)


def texts(trace, **options):
    """Each box as its lines, with the number of its repeats."""
    boxes = Report(trace.run, **options).figure.diagram().boxes
    return [
        " | ".join([f"{box.lines[0].text} {box.badge}".strip(), *(n.text for n in box.lines[1:])])
        for box in boxes
    ]


def with_role(figure, role):
    return [box for box, own in figure.nodes(data="role") if own == role]


def conv(before, after, kernel, stride=1):
    return nn.Sequential(
        nn.Conv2d(before, after, kernel, stride, kernel // 2), nn.BatchNorm2d(after), nn.ReLU()
    )


class Bottleneck(nn.Module):
    def __init__(self, before, after, projects=True):
        super().__init__()
        stride = 1 if before == after else 2
        self.body = nn.Sequential(conv(before, 2, 1), conv(2, 2, 3, stride), nn.Conv2d(2, after, 1))
        self.shortcut = nn.Conv2d(before, after, 1, stride) if before != after and projects else None
        self.adds = before == after or projects

    def forward(self, x):
        y = self.body(x)
        return y + (self.shortcut(x) if self.shortcut else x) if self.adds else y


def stage(before, after, count, projects=True):
    return nn.Sequential(*(Bottleneck(after if place else before, after, projects) for place in range(count)))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.downs = nn.ModuleList([conv(3, 4, 3), conv(4, 4, 3)])
        self.ups = nn.ModuleList([conv(8, 4, 3), conv(8, 4, 3)])

    def forward(self, x):
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        for up in self.ups:
            x = up(torch.cat([skips.pop(), F.interpolate(x, scale_factor=2.0)], 1))
        return x


class LanguageModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(11, 8), nn.Embedding(9, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, norm_first=True)
        self.stack = nn.TransformerEncoder(layer, 3, enable_nested_tensor=False)
        self.head = nn.Linear(8, 11, bias=False)
        self.head.weight = self.tokens.weight

    def forward(self, ids, padding):
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        mask = torch.ones(5, 5, dtype=torch.bool).triu(1)
        return self.head(self.stack(x, mask, padding == 0))


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.reads, self.keeps = nn.Linear(4, 4), nn.Linear(4, 4)

    def forward(self, series):
        state = torch.zeros(2, 4)
        for step in series.unbind(1):
            state = torch.tanh(self.reads(step) + self.keeps(state))
        return state


def language_model():
    return traced(LanguageModel(), torch.ones(2, 5, dtype=torch.long), torch.ones(2, 5, dtype=torch.long))


def test_dlinear_is_two_linear_streams_between_a_decomposition_and_a_sum():
    diagram = Report(toy("dlinear").run).figure.diagram()
    assert [box.kind for box in diagram.boxes] == ["end", "signal", "layer", "layer", "join", "end"]
    assert [box.lines[1].text for box in diagram.boxes[2:4]] == ["seq_len → pred_len"] * 2
    assert [line.text for arrow in diagram.arrows for line in arrow.lines] == ["remainder", "trend"]


def test_a_layer_for_each_channel_is_one_box_with_all_their_parameters():
    figure = toy("dlinear", individual=True).architecture
    layers = [figure.nodes[box] for box in with_role(figure, "layer")]
    assert [(box["repeat"], len(box["parameters"])) for box in layers] == [(3, 6), (3, 6)]


def test_the_autoformer_has_its_cross_connection_and_its_trend_path():
    figure = toy("autoformer").architecture
    encoder = [box for box, repeat in figure.nodes(data="repeat") if repeat == 2]
    roles = ["attention", "join", "signal", "feed_forward", "join", "signal"]
    assert [figure.nodes[box]["role"] for box in encoder] == roles
    [cross] = [box for box, paths in figure.nodes(data="parameters") if "cross_attention" in "".join(paths)]
    assert figure.in_degree(cross) == 2 and nx.has_path(figure, encoder[-1], cross)
    [trends] = [box for box in with_role(figure, "join") if figure.in_degree(box) == 3]
    assert {figure.nodes[box]["role"] for box in figure.predecessors(trends)} == {"signal"}


def test_a_transformer_is_one_block_with_its_residuals_and_no_mask():
    figure = language_model().architecture
    assert [(box["role"], box["repeat"]) for box in figure.nodes.values()] == [
        *[("input", 1), ("embedding", 1), ("embedding", 1), ("join", 1)],
        *[("norm", 3), ("attention", 3), ("join", 3), ("norm", 3), ("feed_forward", 3), ("join", 3)],
        *[("layer", 1), ("output", 1)],
    ]
    assert all(figure.in_degree(box) == 2 for box in with_role(figure, "join"))
    assert "tied to token embedding" in texts(language_model())[-2]


def test_focus_draws_one_part_between_its_own_input_and_output():
    boxes = Report(language_model().run, focus="stack.layers.1").figure.diagram().boxes
    assert boxes[0].lines[0].text == "src"
    assert [box.kind for box in boxes[1:]] == [
        "norm",
        "attention",
        "join",
        "norm",
        "feed_forward",
        "join",
        "end",
    ]


def test_stages_are_counted_and_only_the_first_is_open():
    trace = traced(nn.Sequential(stage(3, 4, 3), stage(4, 6, 4), stage(6, 8, 2)), torch.ones(1, 3, 16, 16))
    diagram = Report(trace.run).figure.diagram()
    assert [(frame.label, frame.badge) for frame in diagram.frames] == [("Bottleneck", "×3")]
    assert [(box.badge, box.shape) for box in diagram.boxes if box.badge] == [
        ("×4", "(1, 6, 4, 4)"),
        ("×2", ""),
    ]
    assert [text for text in texts(trace) if "in 1 of 3" in text] == ["1×1 conv | stride 2 · in 1 of 3"]
    assert "3×3 conv | stride 2 / 1 · batch norm · ReLU" in texts(trace)


def test_a_residual_that_the_first_repeat_lacks_still_has_its_arrow():
    figure = traced(stage(3, 4, 3, projects=False), torch.ones(1, 3, 8, 8)).architecture
    [join], [start] = with_role(figure, "join"), with_role(figure, "input")
    assert figure.nodes[join]["repeat"] == 2 and figure.has_edge(start, join)


def test_the_skips_of_a_u_net_join_equal_resolutions():
    trace = traced(UNet(), torch.ones(1, 3, 8, 8))
    figure = trace.architecture

    def height(box):
        return trace.run.tensors[trace.run.ops[figure.nodes[box]["ops"][-1]].outputs[0]].shape[2]

    assert [[height(box) for box in figure.predecessors(join)] for join in with_role(figure, "join")] == [
        [4, 4],
        [8, 8],
    ]


def test_a_recurrence_shows_its_state_going_back():
    diagram = Report(traced(Recurrence(), torch.ones(2, 6, 4)).run).figure.diagram()
    assert [(frame.badge, frame.note) for frame in diagram.frames] == [("×6", "same weights")]
    assert [arrow.style for arrow in diagram.arrows].count("carried") == 1


def test_dropout_is_named_only_while_it_is_active():
    model, x = nn.Sequential(nn.Flatten(), nn.Linear(6, 3), nn.Dropout()), torch.ones(2, 2, 3)
    assert texts(shapetrace.trace(model, x))[1:-1] == ["linear | 6 → 3 · dropout"]
    assert texts(traced(model, x))[1:-1] == ["linear | 6 → 3"]


class Ensemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.members = nn.ModuleList(nn.Linear(4, 2) for _ in range(5))

    def forward(self, x):
        return sum(member(x) for member in self.members)


def test_repeats_that_a_sum_gathers_are_side_by_side():
    diagram = Report(traced(Ensemble(), torch.ones(2, 4)).run).figure.diagram()
    assert [(frame.badge, frame.note) for frame in diagram.frames] == [("×5", "side by side")]
    assert [box.kind for box in diagram.boxes] == ["end", "layer", "join", "end"]


class Biased(nn.Module):
    """Only the first of a stack has a table, as in T5."""

    def __init__(self, has_table):
        super().__init__()
        self.table = nn.Embedding(1, 4) if has_table else None
        self.inner = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 4))

    def forward(self, x):
        return self.inner(x + self.table(torch.zeros(1, dtype=torch.long)) if self.table else x)


def test_a_part_that_one_repeat_adds_does_not_double_the_rest():
    figure = traced(nn.Sequential(Biased(True), Biased(False), Biased(False)), torch.ones(2, 4)).architecture
    assert {box["repeat"] for box in figure.nodes.values() if "inner" in "".join(box["parameters"])} == {3}


def test_a_layer_whose_result_is_thrown_away_keeps_the_sum_before_it():
    class Wasteful(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Linear(4, 4), nn.LayerNorm(4)

        def forward(self, x):
            y = self.first(x)
            self.last(x + y)
            return y

    figure = traced(Wasteful(), torch.ones(2, 4)).architecture
    assert [role for _, role in figure.nodes(data="role")] == ["input", "layer", "join", "norm", "output"]


def test_an_idea_stays_shut_where_another_module_of_its_class_opens():
    diagram = Report(toy("autoformer-encoder", distil=True).run).figure.diagram()
    assert "auto-correlation" not in [frame.label for frame in all_frames(diagram.frames)]
    assert "auto-correlation" in [box.lines[0].text for box in diagram.boxes]


def test_a_figure_that_fits_only_when_open_is_not_left_folded():
    architecture = Report(toy("autoformer").run).figure.architecture
    fullest = default_state(architecture, lambda state: 0)
    assert default_state(architecture, lambda state: state != fullest) == fullest
    count = len(fullest.opened) - 2
    assert len(default_state(architecture, lambda state: abs(len(state.opened) - count)).opened) == count
