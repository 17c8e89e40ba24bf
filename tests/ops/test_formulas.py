"""Expressions, and the readers of formulas, beyond what each entry's own cases show."""

import itertools
import random
from collections import defaultdict

import einops
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from op_spellings import bound

import shapetrace
from shapetrace.analysis.cells.in_symbols import in_symbols
from shapetrace.ops import BoundOp, EntryFault, entries_named
from shapetrace.ops.evaluation import evaluate, evaluate_result, recorded_values
from shapetrace.ops.expressions import Along, External, Index, Read, equal, within
from shapetrace.ops.formulas import Formula
from shapetrace.ops.functions import definition
from shapetrace.ops.reads import cells_read
from shapetrace.ops.rewriting import rewrite, substitute
from shapetrace.ops.roles import AxisRole, axis_roles

pytestmark = pytest.mark.filterwarnings("error::shapetrace.ops.EntryFault")

X = torch.randn(2, 3, 4, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def assert_computes(formula, run, expected):
    values, known = evaluate_result(formula, recorded_values(run))
    assert known.all()
    np.testing.assert_allclose(values, expected, rtol=1e-5, atol=1e-5)


def assert_agrees(function, *args, **kwargs):
    op = bound(function, *args, **kwargs)
    for output, id in enumerate(op.op.outputs):
        assert_computes(op.formula(output), op.run, op.run.tensors[id].values.array())


def folded(function, *args):
    """The formula for a function's result over its inputs, with every op on the way folded in."""
    run = shapetrace.trace(function, args).run

    def formula_of(id):
        op = run.ops[run.tensors[id].op]
        formula = BoundOp(run, op).formula(op.outputs.index(id))
        return Formula(formula.position, rewrite(formula.value, inlined))

    def inlined(node):
        is_made = isinstance(node, Read) and run.tensors[node.tensor.id].op is not None
        return formula_of(node.tensor.id).at(node.position) if is_made else node

    return formula_of(run.outputs[0]), run


def test_arithmetic_on_indices_is_simplified_to_something_equal():
    generator, (i, j) = random.Random(0), (Index(7), Index(4))
    grid = dict(zip((i, j), np.indices((7, 4))))
    for _ in range(500):
        expr, expected = i, grid[i]
        for _ in range(5):
            n, other = generator.randint(1, 6), generator.choice([i, j])
            step = generator.choice(
                [
                    lambda x, y, n=n: x * n + y,
                    lambda x, y, n=n: n - x - y,
                    lambda x, y, n=n: x // n,
                    lambda x, y, n=n: x % n,
                    lambda x, y, n=n: x // n * n + x % n,
                ]
            )
            expr, expected = step(expr, other), step(expected, grid[other])
        for tested, wanted in [(expr, expected), (equal(expr, 2), expected == 2)]:
            assert (evaluate(tested, grid, {}.get).values == wanted).all()
        assert (evaluate(within(expr, 3), grid, {}.get).values == ((expected >= 0) & (expected < 3))).all()


@pytest.mark.parametrize(
    "function, text",
    [
        (lambda x: x.view(2, 3, 2, 2), "y[…, i, j] = x[…, 2i + j]"),
        (lambda x: x.view(6, 4), "y[i, j] = x[⌊i / 3⌋, i mod 3, j]"),
        (lambda x: x.flatten().view(2, 3, 4), "y = x"),
        (lambda x: x.view(2, 3, 2, 2).flatten(2), "y = x"),
        (lambda x: x.flatten().view(6, 4).view(2, 3, 4), "y = x"),
        (lambda x: x.transpose(1, 2)[:, 1:].sum(2), "y[i, j] = Σₖ x[i, k, j + 1]"),
        (lambda x: torch.cat([x, -x], 1)[:, 3:], "y = −x"),
        (lambda x: x.mT.softmax(-1).mT, "y[…, i, j] = softmax([x[…, k, j] for k])[i]"),
    ],
)  # fmt: skip
def test_moves_fold_into_plain_indices(function, text):
    formula, _ = folded(function, X)
    assert in_symbols(formula.position, formula.value, defaultdict(lambda: "x")) == (text,)


STEPS = [
    lambda x: x.transpose(0, -1),
    lambda x: x.reshape(x.shape[::-1]),
    lambda x: x.flip(0).roll(1, 1),
    lambda x: F.pad(x, (1, -1), value=0.5),
    lambda x: F.pad(x, (1, 0), mode="reflect"),
    lambda x: torch.cat([x, x.exp()], 1)[:, 1:-1],
    lambda x: x.repeat(1, 1, 2)[..., 1::2],
    lambda x: x.softmax(1),
    lambda x: x.cumsum(-1),
    lambda x: x - x.mean(1, keepdim=True),
    lambda x: F.layer_norm(x, x.shape[-1:]),
    lambda x: F.avg_pool1d(x, 3, 1, 1),
    lambda x: x @ x.mT,
    lambda x: F.gelu(x),
]


@pytest.mark.parametrize("seed", range(60))
def test_a_chain_of_ops_folds_into_one_true_formula(seed):
    steps = random.Random(seed).choices(STEPS, k=3)

    def chain(x):
        for step in steps:
            x = step(x)
        return x

    assert_computes(*folded(chain, X), chain(X))


def test_substitution_does_not_confuse_bound_indices():
    formula = bound(torch.sum, X, 2).formula()
    [bound_index] = formula.value.over
    moved = substitute(formula.value, {formula.position[0]: bound_index})
    assert moved.body.position[0] is bound_index is not moved.body.position[2]


@pytest.mark.parametrize("function", [torch.softmax, torch.log_softmax])
def test_a_definition_agrees_with_the_stable_computation(function):
    op = bound(function, X, 1)
    formula = op.formula()
    assert isinstance(formula.value, Along)
    assert_computes(Formula(formula.position, definition(formula.value)), op.run, function(X, 1))


@pytest.mark.parametrize("function", [F.dropout, F.dropout1d, F.alpha_dropout, F.feature_alpha_dropout])
def test_dropout_gives_one_of_its_two_outcomes_for_each_draw(function):
    op = bound(function, X, 0.4, True)
    formula, result, draws = op.formula(), op.run.tensors[op.op.outputs[0]].values.array(), []

    def outcome(is_kept):
        value = rewrite(formula.value, lambda n: draws.append(n) or is_kept if isinstance(n, External) else n)
        return np.isclose(
            evaluate_result(Formula(formula.position, value), recorded_values(op.run)).values, result
        )

    kept, dropped = outcome(True), outcome(False)
    shared = tuple(axis for axis, index in enumerate(formula.position) if index not in draws[0].at)
    assert kept.any() and dropped.any() and (kept.all(shared) | dropped.all(shared)).all()


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_nearest_neighbour_is_claimed_only_where_rounding_cannot_change_it(mode, dtype):
    pairs = [(2, 82), (14, 46), (26, 22), (6, 74), (10, 10), (2, 41), (14, 23), (4, 82)]
    cases = [((1, 1, size), {"size": wanted}) for size, wanted in pairs]
    cases += [((1, 1, 1, size), {"size": (1, wanted)}) for size, wanted in pairs]
    cases += [((1, 1, 30), {"scale_factor": factor}) for factor in (0.3, 1.1, 2, 7 / 3)]
    for shape, options in cases:
        op = bound(F.interpolate, torch.arange(shape[-1], dtype=dtype).view(shape), mode=mode, **options)
        values, known = evaluate_result(op.formula(), recorded_values(op.run))
        assert (values == op.run.tensors[op.op.outputs[0]].values.array())[known].all()
        assert (~known).sum() <= 3


def test_windows_of_all_small_shapes():
    x, weight = torch.randn(1, 2, 7), torch.randn(2, 2, 3)
    for stride, padding, option in itertools.product((1, 2, 3), (0, 1), (False, True)):
        assert_agrees(F.conv1d, x, weight, None, stride, padding, 1 + option)
        assert_agrees(F.conv_transpose1d, x, weight, None, stride, padding, stride - 1, 1, 1 + option)
        for kernel in (2, 3):
            assert_agrees(F.avg_pool1d, x, kernel, stride, padding, True, option)
            assert_agrees(F.max_pool1d, x, kernel, stride, padding, 1 + option, True, True)


def test_a_tensor_of_axes_keeps_its_rows():
    assert_agrees(torch.tensordot, X, X, torch.tensor([[0, 2], [0, 2]]))


def test_only_what_a_corner_settles_is_known():
    large = torch.randn(6, 40, 50)
    op = bound(lambda x: x[:, 5:], large)
    values, known = evaluate_result(op.formula(), recorded_values(op.run), np.indices((2, 12, 12)))
    assert known[:, :7].all() and not known[:, 7:].any()
    assert (values[:, :7] == large[:2, 5:12, :12].numpy()).all()
    op = bound(torch.sum, large, 2)
    assert not evaluate_result(op.formula(), recorded_values(op.run), (0, 0)).known


def test_too_much_work_is_refused():
    ones = np.ones((300, 300))
    distances, product = (bound(f, *[torch.ones(300, 300)] * 2).formula() for f in (torch.cdist, torch.mm))
    assert not evaluate_result(distances, lambda _: ones).known.any()
    assert evaluate_result(distances, lambda _: ones, (5, 7)) == (0, True)
    assert (evaluate_result(product, lambda _: ones).values == 300).all()  # it needs no array of its terms


def cells(masks):
    return {operand.name: np.argwhere(mask).tolist() for operand, mask in masks.items()}


def test_recorded_indices_narrow_what_is_read():
    op = bound(F.embedding, torch.tensor([2, 0]), X[0])
    with_values, without = cells_read(op, (0, 1), recorded_values(op.run)), cells_read(op, (0, 1))
    assert (cells(with_values.cells), with_values.is_exact) == ({"weight": [[2, 1]], "input": [[0]]}, True)
    assert cells(with_values.sources) == {"weight": [[2, 1]]}
    assert (cells(without.sources), without.is_exact) == ({"weight": [[0, 1], [1, 1], [2, 1]]}, False)


def test_the_top_of_a_sampled_tensor_comes_from_one_cell_and_depends_on_its_row():
    large = torch.randn(3, 5000)
    op = bound(torch.topk, large, 2)
    reads = cells_read(op, (1, 0), recorded_values(op.run))
    assert cells(reads.sources) == {"input": [[1, int(large[1].argmax())]]}
    assert [mask.sum(1).tolist() for mask in reads.cells.values()] == [[0, 5000, 0]]


def test_a_tensor_that_stands_for_a_size_steers():
    op = bound(lambda x, n: x[:, :n], X, torch.tensor(2))
    reads = cells_read(op, (0, 0, 0))
    assert (cells(reads.cells), cells(reads.sources)) == (
        {"input": [[0, 0, 0]], "index": [[]]},
        {"input": [[0, 0, 0]]},
    )


def test_long_causal_attention_is_followed_exactly():
    op = bound(F.scaled_dot_product_attention, *[torch.ones(1, 2, 600, 8)] * 3, is_causal=True)
    wanted = np.zeros((1, 2, 600, 8), bool)
    wanted[0, 1, 100:300, 3] = True
    reads = cells_read(op, wanted)
    assert reads.is_exact
    assert {o.name: mask.sum() for o, mask in reads.cells.items()} == {
        "query": 1600,
        "key": 2400,
        "value": 300,
    }


def test_an_op_without_an_entry_reads_everything_and_claims_nothing():
    op = bound(torch.trapezoid, X[0], X[1])
    reads = cells_read(op, (0,), recorded_values(op.run))
    assert (op.entry, op.formula(), reads.is_exact) == (None, None, False)
    assert [mask.all() for mask in reads.cells.values()] == [True, True]


def test_a_bug_in_an_entry_is_not_taken_for_an_unknown_form(monkeypatch):
    monkeypatch.setitem(vars(entries_named("relu")[0]), "signature", entries_named("relu")[0].signature)
    monkeypatch.setitem(vars(entries_named("relu")[0]), "function", lambda input: input.no_such_field)
    with pytest.warns(EntryFault, match="relu"):
        assert bound(torch.relu, X).formula() is None


def kept(axis):
    return AxisRole("kept", (axis,))


SUMMED = AxisRole("reduced", (), "sum")
ROLES = [
    (lambda x: torch.einsum("btd->bdt", x), [kept(0), kept(2), kept(1)]),
    (lambda x: torch.einsum("btd->bt", x), [kept(0), kept(1), SUMMED]),
    (lambda x: x.view(2, 3, 2, 2), [kept(0), kept(1), AxisRole("split", (2, 3))]),
    (lambda x: x.view(6, 4), [AxisRole("merged", (0,)), AxisRole("merged", (0,)), kept(1)]),
    (lambda x: x[-1, :, 1::2], [AxisRole("picked", start=1), kept(0), AxisRole("sliced", (1,), None, 1, 2)]),
    (lambda x: x[:, [2, 0]], [kept(0), AxisRole("gathered", (1,)), kept(2)]),
    (lambda x: x.softmax(1), [kept(0), AxisRole("mixed", (1,), "softmax"), kept(2)]),
    (lambda x: F.gumbel_softmax(x, hard=True), [kept(0), kept(1), AxisRole("mixed", (2,), "hard_max")]),
    (lambda x: x.cumsum(1), [kept(0), AxisRole("accumulated", (1,), "sum"), kept(2)]),
    (lambda x: x.diagonal(0, 1, 2), [kept(0), AxisRole("diagonal", (1,)), AxisRole("diagonal", (1,))]),
    (lambda x: x.roll(1, 2), [kept(0), kept(1), AxisRole("rolled", (2,), "wrapped", -1)]),
    (lambda x: x.repeat(1, 2, 1), [kept(0), AxisRole("repeated", (1,)), kept(2)]),
    (
        lambda x: F.pad(x, (-1, 2, 0, 1)),
        [kept(0), AxisRole("padded", (1,)), AxisRole("padded", (2,), None, 1)],
    ),
    (lambda x: F.pad(x, (2, 0), "reflect"), [kept(0), kept(1), AxisRole("padded", (2,), "reflected", -2)]),
    (lambda x: x.unfold(2, 3, 1), [kept(0), kept(1), AxisRole("windowed", (2, 3), None, 0, 1, 3)]),
    (
        lambda x: F.conv1d(x, x.new_ones(5, 3, 3), None, 2, 3, 2),
        [kept(0), SUMMED, AxisRole("windowed", (2,), "sum", -3, 2, 3, 2)],
    ),
    (
        lambda x: einops.reduce(x, "b t (c 2) -> b c", "max"),
        [kept(0), AxisRole("reduced", (), "max"), AxisRole("windowed", (1,), "max", 0, 2, 2)],
    ),
]


@pytest.mark.parametrize("function, expected", ROLES)
def test_the_roles_of_axes(function, expected):
    roles = axis_roles(bound(function, X).formula())
    assert list(next(iter(roles.operands.values())).axes) == expected


def test_reordered_reused_and_made_axes():
    reordering = bound(torch.einsum, "btd->bdt", X).formula()
    assert reordering.only_moves and all(
        roles.is_reordered for roles in axis_roles(reordering).operands.values()
    )
    product = bound(torch.mul, X, X[0, :, :1]).formula()
    assert not product.only_moves and not bound(torch.mul, X, 1).formula().only_moves
    assert [roles.reused_along for roles in axis_roles(product).operands.values()] == [(), (0, 2)]
    assert axis_roles(bound(torch.stack, [X, X], 1).formula()).made == (1,)
