import random
from functools import partial

import diff_models as m
import pytest
import torch
from diff_models import compared, of, traced
from torch import nn
from toys import toy

import shapetrace
from shapetrace.analysis.diff.sequences import align


def listed(changes):
    return [(step.kind, (step.after or step.before).name, step.count) for step in changes.steps]


def details(change):
    return [(detail.name, detail.before, detail.after) for detail in change.details]


def test_dlinear_shared_against_individual():
    changes = shapetrace.diff(toy("dlinear"), toy("dlinear", individual=True))
    (branch,) = changes.branches
    assert (branch.condition, branch.before.taken, branch.after.taken) == ("self.individual", False, True)
    assert [(s.name, s.before, s.after) for s in changes.settings] == [("individual", False, True)]
    counts = [(cost.matrices, cost.weights.number, cost.biases.number) for cost in changes.costs]
    assert counts == [(2, 24, 4), (6, 72, 12)]
    (output,) = changes.outputs
    assert output.values.verdict in ("identical", "close") and output.values.extent == "whole"
    assert {step.after.call for step in changes.steps} == {"DLinear.encoder"}
    assert changes.structure_differs and not changes.values_differ


def test_distilling_adds_a_layer_and_shortens_the_series():
    changes = shapetrace.diff(toy("autoformer-encoder"), toy("autoformer-encoder", distil=True))
    assert [step.after.name for step in changes.steps if step.kind == "added"] == ["ConvLayer"]
    first = changes.shapes[0]
    assert (first.before.shape[first.axis], first.after.shape[first.axis]) == (12, 7)
    assert all(site.path.startswith("attn_layers.1") for site in first.sites)


def test_eval_against_train_takes_the_other_aggregation():
    changes = shapetrace.diff(toy("autoformer"), toy("autoformer", train=True))
    assert [(branch.condition, branch.count) for branch in changes.branches] == [("self.training", 4)]
    call, *inside = changes.steps
    assert details(call) == [("call", "time_delay_agg_inference", "time_delay_agg_training")]
    assert all("time_delay_agg" in (step.after or step.before).call for step in inside)
    assert {("removed", "gather", 8), ("added", "roll", 8)} <= set(listed(changes))


def sometimes(x, rounds):
    x = x.exp()
    for i in range(4):
        if i < rounds:
            x = x + 1
    if (
        rounds > 3
        and all(size > 1 for size in x.shape)
    ):  # fmt: skip
        x.add_(1)


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [((0, 2), [(False, None)]), ((2, 3), []), ((2, 4), [(None, True), (False, True)])],
)
def test_an_if_without_an_else_can_go_both_ways(rounds, expected):
    changes = compared(*(of(partial(sometimes, rounds=each)) for each in rounds))
    assert [(branch.before.taken, branch.after.taken) for branch in changes.branches] == expected


@pytest.mark.parametrize("name", ["dlinear", "autoformer"])
def test_a_trace_against_itself_shows_nothing(name, tmp_path):
    toy(name).save(tmp_path / "trace.json")
    changes = shapetrace.diff(toy(name), shapetrace.load(tmp_path))
    assert not changes and not (changes.steps or changes.shapes or changes.branches or changes.settings)
    assert changes.pairs == [(op.id, op.id) for op in toy(name).ops]


@pytest.mark.parametrize("refactored", [m.Reordered, m.WithHelper, m.WithModules])
@pytest.mark.parametrize("depth", [1, 3])
def test_a_refactoring_changes_nothing(refactored, depth):
    changes = compared(partial(m.Stack, m.Block, depth), partial(m.Stack, refactored, depth))
    assert not changes, str(changes)


@pytest.mark.parametrize(
    ("edited", "kind", "name", "expected"),
    [
        (m.Scaled, "added", "div", []),
        (m.ScaledInHelper, "added", "div", []),
        (m.OtherDim, "arguments", "softmax", [("dim", -1, 1)]),
        (m.OtherActivation, "op", "GELU", [("op", "relu", "gelu")]),
    ],
)
def test_one_edit_in_every_layer_is_reported_once(edited, kind, name, expected):
    changes = compared(m.Stack, partial(m.Stack, edited))
    assert listed(changes) == [(kind, name, 3)]
    assert details(changes.steps[0]) == expected
    assert changes.structure_differs and not changes.shapes


def test_a_removed_step_mirrors_an_added_one():
    assert listed(compared(m.ScaledInHelper, m.Block)) == [("removed", "div", 1)]


def test_rewired_operands_are_named():
    (change,) = compared(m.Block, m.Rewired).steps
    assert (change.kind, details(change)) == ("operands", [("2", "x", "self.query(x)")])
    swapped = compared(m.Block, m.Swapped)
    assert swapped.structure_differs and {step.kind for step in swapped.steps} == {"operands"}


def test_more_layers_are_one_change():
    (change,) = compared(m.Stack, partial(m.Stack, depth=7)).steps
    assert (change.kind, change.after.name, change.count, change.runs) == ("added", "Block", 4, 7)


def test_a_layer_put_into_a_sequential_renumbers_without_harm():
    def net(*extra):
        return nn.Sequential(nn.Linear(4, 4), *extra, nn.ReLU(), nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2))

    changes = compared(net, lambda: net(nn.LayerNorm(4)))
    assert listed(changes) == [("added", "LayerNorm", 1)] and changes.steps[0].after.expression == "1"


def written_late(x):
    y = x.clone()
    total = y.sum()
    y[0] = 0
    return total


def written_early(x):
    y = x.clone()
    y[0] = 0
    return y.sum()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x - x.exp(), lambda x: x.exp() - x),
        (lambda x: (x.exp(), x.sin()), lambda x: (x.sin(), x.exp())),
        (lambda x: x.mean(1), lambda x: x.mean(2)),
        (lambda x: x * -1, lambda x: x * -2),
        (lambda x: x[:, :2], lambda x: x[:, 2:]),
        (lambda x: x[:, 0], lambda x: x[..., 0]),
        (lambda x: x.permute(0, 1, 2), lambda x: x.permute(0, 2, 1)),
        (lambda x: x.var(1), lambda x: x.var(1, unbiased=False)),
        (lambda x: x.topk(2)[0], lambda x: x.topk(2, largest=False)[0]),
        (lambda x: x.chunk(2)[0].exp(), lambda x: x.chunk(2)[1].exp()),
        (lambda x: torch.cat([x, -x]), lambda x: torch.cat([-x, x])),
        (lambda x: torch.cat([x, x]), lambda x: torch.cat([x, x, x])),
        (lambda x: x.view(2, 16), lambda x: x.view(8, 4)),
        (lambda x: x.to(torch.float64), lambda x: x.to(torch.float16)),
        (lambda x: x.exp().sin(), lambda x: x.sin().exp()),
        (lambda x: x.exp(), lambda x: (x.exp(), x)),
        (written_late, written_early),
    ],
)
def test_what_computes_something_else_fails_the_check(before, after):
    for changes in (compared(of(before), of(after), values=False), compared(of(after), of(before))):
        assert changes.structure_differs
        assert changes.steps or changes.shapes or any(port.differs for port in changes.outputs)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: x.mean(-1, True), lambda x: torch.mean(x, axis=[2], keepdim=True)),
        (lambda x: x[:, :1, :], lambda x: x[:, 0:1]),
        (lambda x: x[..., -1], lambda x: x[:, :, 3]),
        (lambda x: x.permute(0, 2, 1), lambda x: torch.permute(x, (0, -1, 1))),
        (lambda x: x.view(2, -1), lambda x: x.view((2, 16))),
        (lambda x: torch.cat((x, x)), lambda x: torch.cat([x, x], dim=0)),
        (lambda x: 2 * x + 1, lambda x: 1 + x * 2),
    ],
)
def test_another_spelling_passes_the_check(before, after):
    assert not compared(of(before), of(after))


def test_one_shared_weight_is_not_two():
    class Twice(nn.Module):
        def __init__(self, tied):
            super().__init__()
            first = nn.Linear(4, 4)
            self.layers = nn.Sequential(first, first if tied else nn.Linear(4, 4), nn.Linear(4, 4))

        def forward(self, x):
            return self.layers(x)

    assert [step.kind for step in compared(partial(Twice, True), partial(Twice, False)).steps] == ["weights"]


def test_numbers_read_from_tensors_are_values():
    changes = shapetrace.diff(toy("autoformer", train=True), toy("autoformer", train=True, seed=1))
    shifts = [
        [op.record.args[1] for op in t.ops if op.name == "roll"] for t in (changes.before, changes.after)
    ]
    assert shifts[0] != shifts[1]
    assert changes.values_differ and not changes.structure_differs


def test_what_follows_a_crash_is_not_called_removed():
    changes = compared(m.Block, m.Broken)
    assert listed(changes) == [("added", "getitem", 1), ("raised", "matmul", 1)]
    assert changes.structure_differs and "B raised at" in str(changes) and "not compared" in str(changes)
    assert not compared(m.Broken, m.Broken).structure_differs


def test_unrelated_models_align_little():
    assert shapetrace.diff(toy("dlinear"), toy("autoformer")).little_aligned
    assert not compared(partial(m.Stack, depth=1), partial(m.Stack, depth=30)).little_aligned


def test_a_shared_forward_does_not_make_two_models_alike():
    class Forecaster(nn.Module):
        def forward(self, x):
            return self.body(x)

    class Attending(Forecaster):
        def __init__(self):
            super().__init__()
            self.body = m.Block()

    class Convolving(Forecaster):
        def __init__(self):
            super().__init__()
            self.body = nn.Sequential(nn.Conv1d(4, 4, 1), nn.ReLU(), nn.MaxPool1d(2))

    assert compared(Attending, Convolving).little_aligned


def test_a_part_is_found_inside_the_whole():
    changes = shapetrace.diff(toy("autoformer-encoder"), toy("autoformer"))
    assert {changes.after.ops[op].call.path.split(".")[0] for _, op in changes.pairs} == {"encoder"}
    assert {step.kind for step in changes.steps} == {"added"} and not changes.shapes


def test_focus_limits_what_is_compared():
    plain, distilled = toy("autoformer-encoder"), toy("autoformer-encoder", distil=True)
    assert not shapetrace.diff(plain, distilled, focus="attn_layers.0").structure_differs
    assert listed(shapetrace.diff(plain, distilled, focus="conv_layers")) == [("added", "ConvLayer", 1)]
    with pytest.raises(shapetrace.UsageError, match="no module with that path"):
        shapetrace.diff(plain, distilled, focus="decoder")


def random_program(rng, length):
    """Each line names an op and two earlier results; the input is number 0."""
    names = ["sub", "atan2", "hypot", "exp", "sin"]
    return [(n, rng.choice(names), rng.randrange(n), rng.randrange(n)) for n in range(1, length + 1)]


def run_program(lines, x):
    results = {0: x}
    for target, name, left, right in lines:
        operands = (left,) if name in ("exp", "sin") else (left, right)
        results[target] = getattr(torch, name)(*(results[operand] for operand in operands))
    return [results[target] for target in sorted(results)]


@pytest.mark.parametrize("seed", range(12))
def test_any_valid_order_passes_and_any_rewiring_fails(seed):
    rng = random.Random(seed)
    lines = random_program(rng, 25)
    ranks = {0: 0.0}
    for target, _, left, right in lines:
        ranks[target] = max(ranks[left], ranks[right]) + rng.random()
    shuffled = sorted(lines, key=lambda line: ranks[line[0]])
    target, name, left, right = lines[place := rng.randrange(5, 25)]
    rewired = [*lines[:place], (target, name, (left + 1) % target, right), *lines[place + 1 :]]
    original, *others = (traced(of(partial(run_program, each))) for each in (lines, shuffled, rewired))
    assert [shapetrace.diff(original, other).structure_differs for other in others] == [False, True]


class Counted(int):
    """Counts the work that aligning takes."""

    uses = 0

    def __eq__(self, other):
        Counted.uses += 1
        return int(self) == int(other)

    def __hash__(self):
        Counted.uses += 1
        return int(self)


@pytest.mark.parametrize("alphabets", [(3, 0), (50, 0), (50, 50)])
def test_aligning_keeps_order_and_takes_linear_work(alphabets):
    def work(length):
        rng, (size, shift) = random.Random(0), alphabets
        left = [Counted(rng.randrange(size)) for _ in range(length)]
        right = [Counted(rng.randrange(size) + shift) for _ in range(length)]
        Counted.uses = 0
        pairs = align(range(length), range(length), lambda i: [left[i]], lambda j: [right[j]])
        uses = Counted.uses
        assert all(left[i] == right[j] for i, j in pairs)
        assert [j for _, j in pairs] == sorted({j for _, j in pairs})
        return uses

    assert work(10_000) <= 12 * work(1_000)
