"""What boxes, frames and signs say is true, also of repeats that differ."""

import pytest
import torch
import torch.nn.functional as F
from oracles.figure_truth import truth_faults
from test_contents import texts, traced
from torch import nn

import shapetrace
from shapetrace.report.diagrams.diagram import all_frames
from shapetrace.report.views.report import Report

SERIES = torch.ones(2, 4, 16)


def diagram_of(trace):
    assert truth_faults(trace, trace.architecture) == []
    return Report(trace.run).figure.diagram()


def headings(trace):
    return [(frame.label, frame.badge) for frame in all_frames(diagram_of(trace).frames)]


def sources_of(diagram, box):
    return [arrow.source for arrow in diagram.arrows if arrow.target == box.id]


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.body = nn.Sequential(*layers)

    def forward(self, x):
        return x + self.body(x)


@pytest.mark.parametrize(
    ("name", "values", "expected"),
    [
        ("dilation", [1, 2, 4], "conv, width 3 ×3 | dilation 1 / 2 / 4"),
        ("dilation", [2, 2], "conv, width 3 ×2 | dilation 2"),
        ("dilation", [1, 2, 3, 4, 5, 6], "conv, width 3 ×6 | dilation 1 / 2 / 3 / … / 6"),
        ("groups", [4, 4], "depthwise conv, width 3 ×2"),
        ("groups", [4, 1], "depthwise conv, width 3 ×2 | or conv, width 3 · groups 4 / 1"),
    ],
)
def test_settings_that_differ_are_listed(name, values, expected):
    model = nn.Sequential(*(nn.Conv1d(4, 4, 3, padding="same", **{name: value}) for value in values))
    assert texts(traced(model, SERIES))[1] == expected


def test_a_recurrent_layer_states_its_depth_and_directions():
    assert "GRU | 3 layers · 2 directions" in texts(traced(nn.GRU(16, 4, 3, bidirectional=True), SERIES))


def test_classes_that_share_a_forward_are_no_repeats():
    kinds = [type(name, (Residual,), {}) for name in ("Local", "Global")]
    model = nn.Sequential(*(kinds[place > 0](nn.LayerNorm(16), nn.Linear(16, 16)) for place in range(3)))
    assert headings(traced(model, SERIES)) == [("Local", ""), ("Global", "×2")]


def test_repeats_are_not_named_after_one_table():
    class Fields(nn.Module):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleList(nn.Embedding(5, 4) for _ in range(3))

        def forward(self, ids):
            return torch.cat([table(ids[:, place]) for place, table in enumerate(self.tables)], -1)

    assert "embedding ×3 | side by side" in texts(traced(Fields(), torch.ones(2, 3, dtype=torch.long)))


def test_a_residual_keeps_its_arrow_past_a_box_of_some_repeats():
    class Block(Residual):
        def __init__(self, activation):
            super().__init__(nn.Linear(16, 8), activation, nn.Linear(8, 16))
            self.norm, self.mix = nn.LayerNorm(16), nn.Linear(16, 16)

        def forward(self, x):
            x = self.mix(self.norm(x))
            return x + self.body(x)

    diagram = diagram_of(traced(nn.Sequential(*map(Block, [nn.GELU(), nn.Identity(), nn.GELU()])), SERIES))
    [mix] = [box for box in diagram.boxes if box.lines[-1].text == "16 → 16"]
    [join] = [box for box in diagram.boxes if box.kind == "join"]
    assert any(box.is_partial for box in diagram.boxes) and mix.id in sources_of(diagram, join)


def test_a_folded_box_says_what_only_some_repeats_hold():
    class Mixer(nn.Module):
        def __init__(self, is_first):
            super().__init__()
            self.bias = nn.Embedding(16, 16) if is_first else None
            self.one, self.other = nn.Linear(16, 16), nn.Conv1d(4, 4, 1)

        def forward(self, x):
            if self.bias:
                x = x + self.bias(torch.arange(4))
            return self.other(self.one(x).sin()).cos()

    report = Report(traced(nn.Sequential(Mixer(True), Mixer(False)), SERIES).run)
    architecture = report.figure.architecture
    details = [str(report.say.of(each)) for each in architecture.captions.of(architecture.root).details]
    assert details == ["position embedding (in some)", "linear", "conv, width 1", "…"]


class WaveNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.filters, self.gates = (
            nn.ModuleList(nn.Conv1d(4, 4, 3, padding="same", dilation=2**n) for n in range(3)) for _ in "fg"
        )
        self.mixes = nn.ModuleList(nn.Conv1d(4, 4, 1) for _ in range(3))

    def forward(self, x):
        for filter, gate, mix in zip(self.filters, self.gates, self.mixes):
            x = x + mix(torch.tanh(filter(x)) * torch.sigmoid(gate(x)))
        return x


def test_a_wavenet_is_drawn_as_in_its_paper():
    trace = traced(WaveNet(), SERIES)
    assert headings(trace) == [("filters, gates, mixes", "×3")]
    first, second, product = texts(trace)[1:4]
    assert "dilation 1 / 2 / 4" in first and "tanh" in first and "sigmoid" in second and product == "×"


def test_a_branch_of_another_shape_does_not_end_a_loop():
    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            self.steps, self.norm = nn.ModuleList(nn.Linear(16, 16) for _ in range(3)), nn.LayerNorm(16)

        def forward(self, x):
            found = []
            for place, step in enumerate(self.steps):
                x = step(x)
                found.append(self.norm(x[:, : place + 1]))
            return torch.cat(found, 1)

    assert headings(traced(Scales(), SERIES)) == [("steps", "×3")]


@pytest.mark.parametrize(
    ("difference", "subtracted"),
    [(lambda a, b: a - b, "b"), (lambda a, b: b - a, "a"), (lambda a, b: torch.sub(other=a, input=b), "a")],
)
def test_a_difference_marks_what_is_subtracted(difference, subtracted):
    trace = shapetrace.trace(lambda a, b: difference(a, b).abs(), (SERIES, SERIES + 1))
    diagram = diagram_of(trace)
    titles = {box.id: box.lines[0].text for box in diagram.boxes}
    assert [titles[arrow.source] for arrow in diagram.arrows if arrow.is_subtracted] == [subtracted]


def test_a_vae_shows_its_noise_and_calls_no_output_an_input():
    class Vae(nn.Module):
        def __init__(self):
            super().__init__()
            self.encoder, self.decoder = nn.Linear(16, 6), nn.Sequential(nn.Linear(3, 16), nn.Sigmoid())

        def forward(self, x):
            mean, spread = self.encoder(x).chunk(2, -1)
            return self.decoder(mean + torch.randn_like(mean) * F.softplus(spread)), mean

    titles = [box.lines[0].text for box in diagram_of(traced(Vae(), SERIES)).boxes]
    assert "random noise" in titles and titles[-2:] == ["output[0]", "mean"]


def test_a_fixed_filter_is_no_layer_with_weights():
    class Filtered(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("wavelet", torch.arange(48.0).view(4, 4, 3))
            self.learned = nn.Conv1d(4, 4, 5)

        def forward(self, x):
            return self.learned(F.conv1d(x, self.wavelet))

    boxes = diagram_of(traced(Filtered(), SERIES)).boxes[1:-1]
    assert {box.lines[0].text: box.kind for box in boxes} == {
        "conv, width 3": "formula",
        "conv, width 5": "layer",
    }


@pytest.mark.parametrize(("is_causal", "expected"), [(False, "attention"), (True, "causal attention")])
def test_queries_that_only_the_first_repeat_learns_are_not_called_learned(is_causal, expected):
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.query, self.key, self.value = (nn.Linear(16, 16) for _ in "qkv")

        def forward(self, x, memory):
            parts = self.query(x), self.key(memory), self.value(memory)
            return F.scaled_dot_product_attention(*parts, is_causal=is_causal).tanh()

    class Decoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.start = nn.Parameter(torch.ones(2, 4, 16))
            self.layers = nn.ModuleList(Reader() for _ in range(3))

        def forward(self, memory):
            x = self.start
            for layer in self.layers:
                x = layer(x, memory)
            return x

    trace = traced(Decoder(), SERIES)
    words = [*(title for title, _ in headings(trace)), *texts(trace)]
    assert next(text for text in words if "attention" in text) == expected
    assert not any("learned queries" in text for text in words)


@pytest.mark.parametrize("is_on_the_left", [False, True])
def test_only_a_layer_on_the_last_axis_gives_that_axis_s_sizes(is_on_the_left):
    model = type("Net", (nn.Module,), {"forward": lambda m, x: m.w @ x if is_on_the_left else x @ m.w})()
    model.w = nn.Parameter(torch.ones(4, 4))
    assert ("→ 4" in shapetrace.trace(model, torch.ones(2, 4, 4)).show("overview", "svg")) != is_on_the_left


@pytest.mark.parametrize(("second", "is_shared"), [(slice(None), True), (slice(16, None), False)])
def test_two_slices_of_one_parameter_are_not_the_same_weights(second, is_shared):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.w = nn.Parameter(torch.randn(16 if is_shared else 32, 16))

        def forward(self, x):
            return (x @ self.w[:16]).cumsum(1) @ self.w[second]

    diagram = diagram_of(shapetrace.trace(Model(), (SERIES,)))
    assert any("same weights" in line.text for box in diagram.boxes for line in box.lines) == is_shared


def test_a_sum_over_repeats_says_where_its_terms_come_from():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = nn.ModuleList(nn.Linear(16, 16) for _ in range(2))

        def forward(self, x):
            first, second = (expert(x) for expert in self.experts)
            return first + second

    diagram = diagram_of(shapetrace.trace(Model(), (SERIES,)))
    assert [line.text for arrow in diagram.arrows for line in arrow.lines] == ["from the repeats"]


def test_a_module_that_works_on_its_weights_keeps_its_name():
    class Damping(nn.Module):
        def __init__(self):
            super().__init__()
            self.factor = nn.Parameter(torch.randn(1))

        def forward(self, x):
            powers = torch.arange(16).float() + 1
            return x * (self.factor.sigmoid() ** powers).cumsum(0).view(1, 1, 16).expand(2, 4, 16)

    trace = shapetrace.trace(nn.Sequential(nn.Linear(16, 16), Damping()), (SERIES,))
    assert ["Damping", "learned scale"] in [
        [line.text for line in box.lines] for box in diagram_of(trace).boxes
    ]


class Calls(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


def test_a_scan_with_five_inputs_has_an_arrow_from_each():
    def scan(self, x):
        signal = self.first(x)
        steering = self.second(signal)
        return torch.einsum(
            "bij,bij,bij,bij,bij->bj", x, signal, self.a(steering), self.b(steering), self.c(x)
        )

    layers = {name: nn.Linear(16, 16) for name in ("first", "second", "a", "b", "c")}
    diagram = diagram_of(traced(Calls(scan, **layers), SERIES))
    assert len(sources_of(diagram, diagram.boxes[-2])) == 5


def test_a_sum_that_only_the_next_layer_reads_is_no_dead_end():
    def layer(self, x):
        hidden = self.conv(x).tanh()
        return x + self.residual(hidden), self.skip(hidden)

    def stack(self, x):
        skips = []
        for each in self.layers:
            x, skip = each(x)
            skips.append(skip)
        return torch.stack(skips).sum(0)

    names = ("conv", "residual", "skip")
    layers = nn.ModuleList(Calls(layer, **{name: nn.Conv1d(4, 4, 1) for name in names}) for _ in range(3))
    diagram = diagram_of(traced(Calls(stack, layers=layers), SERIES))
    assert "carried" in [arrow.style for arrow in diagram.arrows]
    assert {box.id for box in diagram.boxes[:-1]} == {arrow.source for arrow in diagram.arrows}


def test_a_folded_box_without_a_name_does_not_pass_for_its_one_telling_op():
    def sample(self, x):
        return torch.distributions.Normal(self.mean(x), self.spread(x).exp(), validate_args=False).rsample()

    trace = traced(Calls(sample, mean=nn.Linear(16, 3), spread=nn.Linear(16, 3)), SERIES)
    architecture = Report(trace.run).figure.architecture
    titles = [architecture.captions.of(part).title for part in architecture.root.children if part.children]
    assert [title[1:] for title in titles] == [("…",)]


def test_a_diffusion_step_is_looked_up_and_encoded_before_it_meets_data():
    def denoise(self, step):
        angles = step[:, None] * torch.tensor([1.0, 0.1, 0.01])
        return self.linear(torch.cat([angles.sin(), angles.cos()], -1)) * self.schedule[step][:, None]

    model = Calls(denoise, linear=nn.Linear(6, 4))
    model.register_buffer("schedule", torch.rand(9))
    trace = traced(model, torch.tensor([3, 7]))
    assert {"sinusoidal encoding", "select"} <= set(texts(trace))
    diagram = diagram_of(trace)
    assert sum(arrow.source == diagram.boxes[0].id for arrow in diagram.arrows) == 2


def test_a_layer_and_a_shuffle_are_one_box_with_the_shape_after_both():
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.PixelShuffle(2), nn.Conv2d(2, 1, 1))
    trace = traced(model, torch.ones(2, 3, 4, 5))
    assert "upsampling | 3×3 conv" in texts(trace)
    architecture = Report(trace.run).figure.architecture
    result = architecture.results.of(architecture.root.children[0])
    assert trace.run.tensors[result].shape == (2, 2, 8, 10)


class MaskAndEdges(nn.Module):
    def __init__(self):
        super().__init__()
        self.down = nn.Conv2d(3, 1, 3, 2, 1)

    def edges(self, img):
        return img - F.avg_pool2d(img, 3, 1, 1)

    def forward(self, image):
        mask = self.down(image).repeat_interleave(2, 2).repeat_interleave(2, 3)
        return mask, self.edges(mask)


def test_an_output_is_not_named_after_the_parameter_that_it_was_passed_as():
    boxes = [text.partition(" | ")[0] for text in texts(traced(MaskAndEdges(), torch.ones(2, 3, 8, 8)))]
    assert "mask" in boxes
    assert "img" not in boxes


def test_upsampling_by_repetition_is_drawn_once():
    assert str(headings(traced(MaskAndEdges(), torch.ones(2, 3, 8, 8)))).count("upsampling") == 1


@pytest.mark.parametrize(
    ("equation", "others", "expected"),
    [
        ("btd->bdt", [], "rearrange"),
        ("btd->bt", [], "sum"),
        ("btd,btd->btd", ["x"], "multiply"),
        ("btd,bte->btde", ["x"], "multiply"),
        ("btd,de->btde", ["weight"], "multiply | weight"),
        ("btd,bsd->bts", ["x"], "matrix product"),
        ("btd,de->bte", ["weight"], "linear | 16 → 3"),
    ],
)
def test_an_einsum_is_a_matrix_product_only_if_it_sums_products(equation, others, expected):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.first = nn.Linear(16, 16)
            self.weight = nn.Parameter(torch.ones(16, 3))

        def forward(self, x):
            operands = {"x": x, "weight": self.weight}
            return torch.einsum(equation, self.first(x), *(operands[name] for name in others))

    assert texts(traced(Model(), SERIES))[-2] == expected


def test_the_layers_of_unlike_branches_are_not_repeats_of_each_other():
    class Unit(nn.Module):
        def __init__(self, has_two):
            super().__init__()
            depthwise, pointwise = lambda: nn.Conv1d(4, 4, 3, 1, 1, groups=4), lambda: nn.Conv1d(4, 4, 1)
            self.branch1 = nn.Sequential(depthwise(), pointwise()) if has_two else None
            self.branch2 = nn.Sequential(pointwise(), depthwise(), pointwise())

        def forward(self, x):
            return (self.branch1(x) if self.branch1 else x) + self.branch2(x)

    figure = traced(nn.Sequential(Unit(True), Unit(False), Unit(False)), SERIES).architecture
    boxes = [paths for _, paths in figure.nodes(data="parameters") if paths]
    layers = [{path.split(".", 1)[1] for path in paths} for paths in boxes]
    assert [len(paths) for paths in layers] == [2] * 5  # one layer's weight and bias in each box
