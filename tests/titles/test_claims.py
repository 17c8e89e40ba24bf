"""Titles and opening sentences claim no more than the code does."""

import pytest
import torch
from readings import analysed, first_page, sentences, titles
from torch import nn

from shapetrace.report.views.drill_down import child_rows

X = torch.randn(2, 5, 6)


def module(forward, **members):
    model = type("Model", (nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(model, name, member)
    return model.eval()


def mlp(size):
    return nn.Sequential(nn.Linear(size, 8), nn.ReLU(), nn.Linear(8, size))


class Block(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x):
        return x + self.inner(x)


def stack(*layers):
    return nn.Sequential(*map(Block, layers))


def convolution():
    return nn.Conv1d(5, 5, 3, padding=1)


def opening(forward, **members):
    return str(first_page(module(forward, **members), x=X).summary())


def in_turn(self, x):
    return self.second(self.first(x))


def test_a_count_of_layers_cannot_be_read_as_covering_the_next_part():
    words = opening(in_turn, first=stack(convolution(), convolution()), second=mlp(6))
    assert words.endswith("residual convolution (2 layers) and feed-forward.")


def test_like_stacks_are_both_counted():
    words = opening(in_turn, first=stack(mlp(6), mlp(6)), second=stack(mlp(6), mlp(6)))
    assert "2 × 2 layers of feed-forward" in words


def test_a_stack_is_not_told_by_its_ends_alone():
    assert "layers" not in opening(in_turn, first=stack(mlp(6), convolution(), mlp(6)), second=nn.Identity())


def test_nested_loops_count_each_round_once():
    def forward(self, x):
        for blocks in self.stacks:
            for block in blocks:
                x = x - block(x)
        return x

    kinds = [
        type(name, (nn.Module,), {"forward": lambda self, x: x.cumsum(1).exp().sum(1, True)}) for name in "AB"
    ]
    stacks = nn.ModuleList(nn.ModuleList(kind() for _ in range(3)) for kind in kinds)
    [title] = titles(first_page(module(forward, stacks=stacks), x=X))
    assert title.startswith("6 times:") and title.count("times") == 1


def test_a_group_comes_after_those_whose_results_it_uses():
    def forward(self, x):
        even, odd = x.chunk(2, 2)
        even = even.permute(0, 2, 1)
        odd = odd.permute(0, 2, 1)
        first = even.mul(torch.exp(self.a(odd)))
        return first, odd.mul(torch.exp(self.b(even)))

    page = first_page(module(forward, a=nn.Linear(5, 5), b=nn.Linear(5, 5)), x=X)
    place = {node: number for number, group in enumerate(page.groups) for node in group.nodes}
    assert all(place[earlier] <= place[node] for node in place for earlier in page.graph.producers(node))


def test_a_shared_layer_goes_by_the_name_in_the_source():
    def forward(self, x):
        return self.backcast(x).cumsum(1)

    layer = nn.Linear(6, 3)
    assert titles(first_page(module(forward, forecast=layer, backcast=layer), x=X))[0].startswith("backcast:")


def test_only_the_place_of_a_maximum_is_taken():
    page = first_page(module(lambda self, x: x.max(1).indices), x=X)
    assert titles(page)[0].startswith("take the position of the maximum")
    assert titles(first_page(module(lambda self, x: x.max(1).values), x=X))[0].startswith("take the maximum")


def test_casts_and_detach_say_what_they_change():
    def forward(self, x):
        y = x.exp()
        return y - x.long(), y.bool(), y.detach()

    page = first_page(module(forward), x=X)
    assert "subtract x from y" not in " ".join(titles(page))
    assert set(sentences(page)) >= {
        "Converts float32 to int64, which drops each value's fraction.",
        "Converts float32 to bool: true wherever it is not 0.",
        "The values stay as they are, but no gradient flows back through here.",
    }


def test_kernels_of_one_extract_no_local_features():
    first = nn.Sequential(nn.Conv1d(5, 7, 1), nn.Conv1d(7, 5, 1))
    page = first_page(module(in_turn, first=first, second=mlp(6)), x=X)
    assert titles(page)[0].endswith("with 2 convolutions of kernel 1")


def test_a_tensor_that_is_square_by_chance_is_no_mixing_matrix():
    def forward(self, x, y):
        return torch.einsum("bls,bshp->blhp", x, y)

    page = first_page(module(forward), x=X, y=torch.randn(2, 6, 4, 4))
    assert titles(page)[0].startswith("multiply x by y")


def test_the_last_layer_of_a_branch_is_not_the_models_output():
    def forward(self, x):
        return x + self.back(self.up(x).cumsum(1))

    page = first_page(module(forward, up=nn.Linear(6, 8), back=nn.Linear(8, 6)), x=X)
    assert "output" not in " ".join(titles(page))


@pytest.mark.parametrize("is_last", [True, False])
def test_a_hidden_layer_as_wide_as_the_horizon_predicts_nothing(is_last):
    class Forecaster(nn.Module):
        def __init__(self, pred_len):
            super().__init__()
            self.a, self.b, self.c = nn.Linear(6, 9), nn.Linear(9, pred_len), nn.Linear(pred_len, pred_len)

        def forward(self, x):
            y = self.b(self.a(x).cumsum(1))
            return y if is_last else self.c(y)

    page = first_page(Forecaster, {"pred_len": 4}, x=X)
    assert ("predict" in titles(page)[2]) == is_last


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(5, 8), nn.Linear(8, 5)

    def forward(self, x):
        return self.b(self.a(x).relu())


def test_like_calls_that_mix_different_axes_are_told_apart():
    class Turned(nn.Module):
        def forward(self, x):
            return x + self.mlp(x.mT).mT.cumsum(1)

    class Straight(nn.Module):
        def forward(self, x):
            return x + self.mlp(x).cumsum(1)

    first, second = Turned(), Straight()
    first.mlp, second.mlp = Mlp(), Mlp()
    run = analysed(nn.Sequential(nn.Linear(6, 5), first, second), input=X)
    [row] = child_rows(run.of(next(page.main for page in run.outline.pages if "Straight" in page.call.name)))
    assert "feed-forward" in str(row.does) and "positions" not in str(row.does)


def test_a_sum_of_slices_is_no_sum_of_the_whole_tensors():
    def forward(self, x, y):
        head = x[:, :2]
        tail = y[:, 3:]
        return head + tail

    assert titles(first_page(module(forward), x=X, y=X + 1)) == ["add head and tail"]


def test_one_loop_of_several_is_not_titled_as_the_whole_block():
    def forward(self, x):
        parts = [x[:, :2], x[:, 2:]]
        hidden = [self.up(part).relu() for part in parts]
        changes = [self.back(each) for each in hidden]
        return [part + change for part, change in zip(parts, changes)]

    page = first_page(module(forward, up=nn.Linear(6, 8), back=nn.Linear(8, 6)), x=X)
    assert "residual block" not in titles(page)[0]


def test_work_on_a_table_of_weights_is_no_main_part():
    def forward(self, x):
        return self.second(x + nn.functional.interpolate(self.table, 6).cumsum(-1).sum(1))

    words = opening(forward, table=nn.Parameter(torch.randn(1, 2, 3)), second=mlp(6))
    assert words.endswith("It consists mainly of feed-forward.")


def test_a_page_that_serves_as_a_shortcut_only_once_is_not_told_as_one():
    class Bottleneck(nn.Module):
        def forward(self, x):
            return self.norm(self.dense(x)) * self.scale

    def bottleneck():
        made = Bottleneck()
        made.dense, made.norm, made.scale = nn.Linear(6, 4), nn.LayerNorm(4), nn.Parameter(torch.ones(4))
        return made

    def forward(self, x):
        return self.skipped(x) + self.mlp(self.narrowed(x))

    run = analysed(module(forward, skipped=bottleneck(), narrowed=bottleneck(), mlp=mlp(4)), x=X)
    page = run.of(next(page.main for page in run.outline.pages if "Bottleneck" in page.call.name))
    assert "shortcut" not in f"{page.summary()} {titles(page)}"


def test_the_norm_after_a_strided_convolution_does_not_downsample():
    class NormAct(nn.Module):
        def forward(self, x):
            return nn.functional.batch_norm(x, None, None, training=True).relu().tanh()

    run = analysed(module(in_turn, first=nn.Conv1d(5, 5, 3, 2), second=NormAct()), x=X)
    [call] = [call for call in run.run.calls if call.module == "NormAct"]
    assert "resampling" not in {topic.role for topic in run.contents.topics([call])}


def test_twins_have_a_purpose_only_if_they_share_it():
    def forward(self, x):
        gate = self.a(x).relu()
        value = self.b(x)
        return self.c(value.cumsum(1) * gate)

    page = first_page(module(forward, a=nn.Linear(6, 8), b=nn.Linear(6, 8), c=nn.Linear(8, 3)), x=X)
    assert titles(page)[0] == "gate and value: widen the features from 6 to 8"


def test_a_hybrid_stack_names_each_kind_of_mixer():
    class Layer(nn.Module):
        def __init__(self, mixer):
            super().__init__()
            self.mixer, self.mlp = mixer, mlp(6)

        def forward(self, x):
            attends = isinstance(self.mixer, nn.MultiheadAttention)
            x = x + (self.mixer(x, x, x) if attends else self.mixer(x))[0]
            return x + self.mlp(x)

    layers = Layer(nn.GRU(6, 6, batch_first=True)), Layer(nn.MultiheadAttention(6, 2, batch_first=True))
    words = opening(in_turn, first=nn.Sequential(*layers), second=nn.Identity())
    assert words.endswith("2 layers of feed-forward (some with GRU and self-attention).")
