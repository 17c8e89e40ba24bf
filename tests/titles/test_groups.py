"""Which steps share a group, and the titles of groups that are no known idea."""

import random
from itertools import chain

import pytest
import torch
import torch.nn.functional as F
from forecasters import Stack
from readings import analysed, first_page, numbers, page_named, sentences, titles
from source_files import names_defined_by
from torch import nn

from shapetrace.report.views.report import Report

X = torch.randn(2, 5, 4), "B seq_len D"


def test_a_comment_titles_the_steps_under_it_unless_it_is_code_a_shape_or_a_remark():
    def commented(x):
        # Squash the values of each step
        x = x.sin()
        x = x.cumsum(2)

        # x = x.tanh()
        x = x.cumsum(1)

        # B, T, D
        x = x.cumsum(0)

        # We do this twice, because once was not enough
        return x.cumprod(2)

    page = first_page(commented, x=X)
    assert titles(page) == [
        "Squash the values of each step",
        "accumulate along time",
        "accumulate along the batch",
        "accumulate along D",
    ]
    comments = [str(page.comment_of(group)) for group in page.groups]
    assert comments == ["", "", "", "We do this twice, because once was not enough"]


def test_a_label_is_followed_by_what_its_steps_do_and_an_idea_outranks_it():
    def labelled(x):
        # Centre
        x = x - x.mean(1, keepdim=True)
        # Integrate
        return x.cumsum(1)

    page = first_page(labelled, x=X)
    assert (
        titles(page)[0].startswith("subtract the mean") and str(page.comment_of(page.groups[0])) == "Centre"
    )
    assert titles(page)[1] == "Integrate: accumulate along time"


def test_a_comment_does_not_title_the_ideas_that_merely_follow_it():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lift, self.encoder = nn.Linear(4, 6), Stack(6, 2)

        def forward(self, x):
            # Embedding
            x = self.lift(x)
            return self.encoder(x)

    page = first_page(Model, x=X)
    assert titles(page)[1] == "encoder: 2 layers of self-attention + feed-forward"
    assert "Embedding" in titles(page)[0] + str(page.comment_of(page.groups[0]))


def test_a_function_that_serves_several_ideas_is_not_titled_by_its_first_use():
    class Projection(nn.Module):
        def __init__(self, old, new):
            super().__init__()
            self.linear = nn.Linear(old, new)

        def forward(self, x):
            return self.linear(x).relu()

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.up, self.down, self.other = Projection(4, 8), nn.Linear(8, 4), Projection(4, 6)

        def forward(self, x):
            return self.other(self.down(self.up(x)).softmax(1))

    run = analysed(Model, x=X)
    assert "feed-forward" in titles(run.of(run.outline.variants[0]))[0]
    assert titles(page_named(run, "Projection.forward"))[0].startswith("widen the features")


def test_arithmetic_is_told_by_the_idea_that_it_works_for_and_an_input_is_not():
    def distances(length):
        steps = torch.arange(length)
        return (steps - steps[:, None]).abs() * -0.5

    def model(x):
        x = x.cumsum(1)
        bias = distances(x.shape[1])
        return F.scaled_dot_product_attention(x, x, x, bias)

    before, bias, _ = titles(first_page(model, x=X))
    assert before == "accumulate along time" and bias.endswith("self-attention") and ", for the " in bias


def test_an_opening_does_not_say_that_the_shape_stays_where_another_result_differs():
    opening = str(first_page(lambda x: (x.cumsum(1), x.sum()), x=X).summary())
    assert "to (B, seq_len, D) and a single number" in opening


def sampled(mu, logvar):
    std = torch.exp(0.5 * logvar)
    return mu + torch.randn_like(std) * std


def similar(mu, logvar):
    return mu @ logvar.mT


def smoothed(mu, logvar):
    links = mu @ mu.mT
    return links @ logvar


def formula(mu, logvar):
    divergence = mu**2 + logvar.exp() - logvar - 1
    return divergence, mu


def interleaved(mu, logvar):
    return torch.cat([mu[:, ::2], mu[:, 1::2]], 1), logvar


def joined(mu, logvar):
    return torch.cat([mu, logvar], 1)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (sampled, "draw a random sample, shaped by logvar and mu"),
        (similar, "compare every pair of vectors in mu and logvar, by dot product"),
        (smoothed, "mix the entries of logvar, with weights from links"),
        (formula, "compute divergence from mu and logvar"),
        (interleaved, "join 2 different mu[…] along "),
        (joined, "join mu and logvar along time"),
    ],
)
def test_other_steps_go_by_their_variables(function, expected):
    assert titles(first_page(function, mu=X, logvar=(X[0].clone(), X[1])))[-1].startswith(expected)


class Projections(nn.Module):
    def __init__(self, seq_len, pred_len, enc_in, d_model):
        super().__init__()
        self.a, self.b = nn.Linear(enc_in, d_model), nn.Linear(seq_len, pred_len)
        self.c = nn.Linear(d_model, enc_in)

    def forward(self, x):
        x = self.a(x)
        x = self.b(x.mT).mT
        return self.c(x)


def test_a_linear_layer_is_told_by_what_its_axes_count():
    sizes = {"seq_len": 5, "pred_len": 3, "enc_in": 4, "d_model": 6}
    embed, forecast, project = titles(first_page(Projections, sizes, x=(X[0], "B seq_len enc_in")))
    assert embed.startswith("embed each")
    assert "seq_len" in forecast and "pred_len" in forecast and "feature" not in forecast
    assert project == "project the features back to the channels"


def test_a_linear_layer_along_an_unknown_axis_is_not_said_to_mix_features():
    layer = nn.Linear(5, 5)
    (title,) = titles(first_page(lambda x: layer(x.mT), x=X[0]))
    assert "features" not in title


def test_a_call_is_titled_by_what_it_does_and_only_its_own_name_stands_before_that():
    class Mystery(nn.Module):
        def forward(self, x):
            return x.cumsum(1).flip(1).cumsum(2)

    class Outer(nn.Module):
        def __init__(self):
            super().__init__()
            self.integrator = Mystery()

        def forward(self, x):
            return self.integrator(x).softmax(1)

    first, _ = titles(first_page(Outer, x=X))
    assert first.startswith("integrator: ") and "Mystery" not in first


def test_a_step_says_what_is_particular_to_it_once_and_whose_axis_it_means():
    def model(x, offset):
        y = x.sum((1, 2), keepdim=True) + offset
        return (y * 2).exp().sum(0), y.exp().sum(0).sum(0), y.cumsum(0), y.cumsum(0)

    said = sentences(first_page(model, x=torch.randn(2, 3, 4), offset=torch.randn(2, 1, 1)))
    assert said[:5] == [
        "Takes the sum over axes 1 and 2 of x.",
        "",
        "",
        "",
        "Takes the sum over axis 0 of #4.",
    ]
    assert "axis 0 of y" in said[-2] and said[-1] == ""


def test_a_tensor_is_printed_at_one_step_only():
    run = analysed(lambda x: x.softmax(1).cumsum(2) * x, x=X).run
    steps = [step for group in Report(run).pages[0].groups for step in group.steps]
    assert [[each.is_repeat for each in step.inputs] for step in steps] == [[False], [True], [True, True]]


def projected(x, weight):
    y = x.transpose(1, 2)
    y = F.linear(y, weight)
    y = y.relu()
    return y.sum(1)


@pytest.mark.parametrize(
    ("notes", "groups", "titled"),
    [
        ([("x.transpose", None)], [[1, 2, 3], [4]], {}),
        ([("x.transpose", "Turn")], [[1], [2, 3], [4]], {0: "Turn"}),
        ([("F.linear", "Mix"), ("relu", "Clip")], [[1, 2], [3], [4]], {0: "Mix", 1: "Clip"}),
    ],
)
def test_a_readers_title_keeps_the_step_that_it_was_written_for(notes, groups, titled):
    entries = [{"at": at, "title": title, "why": "Because."} for at, title in notes]
    run = analysed(
        projected, annotations={"pages": {"projected": {"groups": entries}}}, x=X, weight=torch.randn(3, 5)
    )
    page = run.of(run.outline.variants[0])
    assert numbers(page) == groups and {place: titles(page)[place] for place in titled} == titled
    assert sum(
        str(text) == "Because." for group in page.groups for text in page.explanation_of(group)
    ) == len(notes)


STATEMENTS = [
    "{} = {}.softmax(1)",
    "{} = {}.transpose(1, 2)",
    "{} = {}.cumsum(2).relu()",
    "{} = {} + {}",
    "{} = {} @ {}",
    "{} = {} * {}.sigmoid()",
    "{} = {} - {}.mean(1, keepdim=True)",
    "{} = F.layer_norm({}, (3,))",
    "{} = torch.cat([{}, {}], 1)[:, 1:4]",
    "{} = {} * torch.arange(3).exp()",
]


def random_function(seed, folder):
    """With the line numbers of each loop's body."""
    rng, lines, loops = random.Random(seed), ["def model(a, b, c):"], []

    def statement(indent):
        return " " * indent + rng.choice(STATEMENTS).format(*rng.choices("abc", k=3))

    for _ in range(rng.randint(2, 9)):
        if rng.random() < 0.3:
            body = [statement(8) for _ in range(rng.randint(1, 5))]
            loops.append(range(len(lines) + 2, len(lines) + 2 + len(body)))
            lines += ["    for _ in range(3):", *body]
        else:
            lines += ["    # Work on the series"] * (rng.random() < 0.2) + [statement(4)]
    text = "\n".join([*lines, "    return a, b, c\n"])
    return names_defined_by(text, folder / f"model{seed}.py", torch=torch, F=F)["model"], loops


@pytest.mark.parametrize("seed", range(60))
def test_each_step_is_in_one_group_and_no_group_cuts_across_a_loop(seed, tmp_path):
    model, loops = random_function(seed, tmp_path)
    page = first_page(model, **dict(zip("abc", torch.randn(3, 2, 3, 3).clone().unbind())))
    assert sorted(chain(*numbers(page))) == [node.number for node in page.graph.nodes]
    assert len(page.groups) <= 9 and all(titles(page)) and str(page.summary())
    for loop in loops:
        body = {node for node in page.graph.nodes if node.step.item.span[0] in loop}
        for members in (set(group.nodes) for group in page.groups):
            assert members <= body or members >= body or members.isdisjoint(body)


def test_twins_of_different_sizes_do_not_share_the_first_one_s_sentence():
    class TwoScales(nn.Module):
        def __init__(self):
            super().__init__()
            self.fine, self.coarse = nn.GRU(4, 3, batch_first=True), nn.GRU(4, 6, batch_first=True)

        def forward(self, x):
            _, fine = self.fine(x)
            _, coarse = self.coarse(x)
            return fine, coarse

    [group] = first_page(TwoScales, x=X).groups
    assert group.sentence is None


def test_a_comment_titles_a_call_together_with_what_is_done_to_its_result():
    class Cycle(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Parameter(torch.randn(7, 4))

        def forward(self, start, length):
            phases = (start[:, None] + torch.arange(length)) % 7
            return self.table[phases].tanh().cumsum(1)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.cycle = Cycle()

        def forward(self, x, start):
            # remove the cycle of the input
            x = x - self.cycle(start, 5)

            return x.cumsum(1)

    assert titles(first_page(Net, x=X, start=torch.tensor([0, 3])))[0] == "remove the cycle of the input"


def test_a_product_of_two_weights_is_no_projection_of_features():
    class Graph(nn.Module):
        def __init__(self):
            super().__init__()
            self.sources, self.targets = nn.Parameter(torch.randn(5, 9)), nn.Parameter(torch.randn(9, 5))

        def forward(self, x):
            scores = torch.mm(self.sources, self.targets)
            return scores.cumsum(1), x

    assert titles(first_page(Graph, x=X))[0] == "build scores, which does not depend on the input"
