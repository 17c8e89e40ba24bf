"""Titles and opening sentences claim no more than the code does."""

import pytest
import torch
from readings import analysed, first_page, numbers, page_named, sentences, titles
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
        for _ in range(2):
            for _ in range(3):
                x = x.cumsum(1)
        return x

    [title] = titles(first_page(module(forward), x=X))
    assert title.startswith("6 times: accumulate")


def test_a_group_comes_after_those_whose_results_it_uses():
    def forward(self, x):
        turned = x.permute(0, 2, 1)
        mixed = self.attention(query=self.query, key=turned, value=turned)[0]
        return turned + mixed

    attention = nn.MultiheadAttention(5, 1, batch_first=True)
    page = first_page(module(forward, attention=attention, query=nn.Parameter(torch.randn(2, 6, 5))), x=X)
    assert numbers(page) == [[1, 2], [3]]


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
            self.a, self.b, self.c = nn.Linear(6, 9), nn.Linear(9, pred_len), nn.Linear(pred_len, 7)

        def forward(self, x):
            y = self.b(self.a(x))
            return y if is_last else self.c(y)

    assert ("predict" in " ".join(titles(first_page(Forecaster, {"pred_len": 4}, x=X)))) == is_last


class Mlp(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Linear(5, 8), nn.Linear(8, 5)

    def forward(self, x):
        return self.b(self.a(x).relu())


def test_like_calls_that_mix_different_axes_are_told_apart():
    class Mixer(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.first, self.second, self.last = nn.Linear(6, 5), Mlp(), Mlp(), nn.Linear(5, 5)

        def forward(self, x):
            x = self.embed(x)
            x = x + self.first(x.mT).mT
            return self.last(self.second(x).mT.contiguous().cumsum(1))

    page = page_named(analysed(Mixer, x=X), "Mixer.forward")
    assert ["positions" in str(row.does) for row in child_rows(page)] == [True, False]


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
