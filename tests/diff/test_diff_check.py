"""What `diff --check` must catch beyond the ops, what it must let pass, and what it says that it compared."""

import math
from collections import OrderedDict, namedtuple
from functools import partial

import diff_models as m
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from diff_models import compared, of, sample, traced
from torch import nn

import shapetrace
from shapetrace.cli import main
from shapetrace.privacy import HIDDEN

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
with_and_without_values = pytest.mark.parametrize("values", [True, False])
Pair, Riap = namedtuple("Pair", "mu logvar"), namedtuple("Riap", "logvar mu")


def verdict(changes):
    assert changes.structure_differs == (changes.output_check.verdict == "changed")
    return changes.output_check.verdict


@with_and_without_values
@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda x: {"mu": x.exp(), "logvar": x.sin()}, lambda x: {"logvar": x.exp(), "mu": x.sin()}),
        (lambda x: [{"a": {"b": x, "c": -x}}], lambda x: [{"a": {"c": x, "b": -x}}]),
        (lambda x: {"mu": -x}, lambda x: {"mean": -x}),
        (lambda x: Pair(x.exp(), x.sin()), lambda x: Riap(x.exp(), x.sin())),
        (lambda x: Pair(x.exp(), x.sin()), lambda x: Riap(x.sin(), x.exp())),
        (lambda x: (-x, None), lambda x: (None, -x)),
        (lambda x: (-x, None), lambda x: (-x,)),
        (lambda x: ((x, -x), x), lambda x: (x, (-x, x))),
        (lambda x: -x, lambda x: [-x]),
        (lambda x: (-x, 3), lambda x: (-x, 4)),
    ],
)
def test_a_result_in_another_layout_fails(before, after, values):
    changes = compared(of(before), of(after), values=values)
    assert changes.structure_differs and "return" in str(changes)


def test_a_dict_is_read_by_its_keys():
    before, after = lambda x: {"mu": x.exp(), "logvar": x.sin()}, lambda x: {"logvar": x.sin(), "mu": x.exp()}
    changes = compared(of(before), of(after))
    assert not changes and [port.name for port in changes.outputs] == ["return['logvar']", "return['mu']"]
    batches = {"a": sample(3), "b": sample(3, seed=1)}, {"b": sample(3, seed=1), "a": sample(3)}
    assert not shapetrace.diff(*(traced(of(lambda x: x["a"] - x["b"]), batch) for batch in batches))


def test_swapped_keys_fail_within_a_focus_too():
    def wrapped(function):
        return lambda: nn.Sequential(m.Function(function), m.Function(lambda parts: parts["mu"]))

    before, after = lambda x: {"mu": x, "logvar": -x}, lambda x: {"mu": -x, "logvar": x}
    assert shapetrace.diff(traced(wrapped(before)), traced(wrapped(after)), focus="0").structure_differs


def test_returned_numbers_are_compared():
    before = of(lambda x: {"low": x.min().item(), "high": x.max().item()})
    after = of(lambda x: {"high": x.min().item(), "low": x.max().item()})
    assert verdict(compared(before, after)) == "changed"
    assert verdict(shapetrace.diff(traced(before), traced(before, sample(2, 4, 4, seed=1)))) == "inputs"


def test_parameters_in_another_order_fail():
    class Minus(nn.Module):
        def forward(self, a, b):
            return a - b

    class Reversed(nn.Module):
        def forward(self, b, a):
            return a - b

    changes = compared(Minus, Reversed, sample(3), sample(3, seed=1), values=False)
    assert changes.structure_differs and "another order: b and a" in str(changes)


class Masked(nn.Module):
    """Attention under a mask that the constructor makes, so that no op of the run shows how."""

    def __init__(self, mask=torch.tril, holder="buffer", length=4, fill=-math.inf, dropout=0.0):
        super().__init__()
        self.project, self.drop, self.holder = nn.Linear(4, 4), nn.Dropout(dropout), holder
        bias = torch.zeros(length, length).masked_fill(mask(torch.ones(length, length)) == 0, fill)
        if holder == "buffer":
            self.register_buffer("mask", bias)
        else:
            self.mask = bias if holder == "attribute" else bias.numpy()

    def forward(self, x, unused=None):
        mask = self.mask
        if self.holder in ("tensor", "from_numpy"):
            mask = torch.tensor(mask) if self.holder == "tensor" else torch.from_numpy(mask)
        return self.drop((self.project(x) @ x.mT + mask).softmax(-1)) @ x


@pytest.mark.parametrize("length", [4, 100])
@pytest.mark.parametrize("holder", ["buffer", "attribute", "tensor", "from_numpy"])
def test_another_mask_fails(holder, length):
    before, after = (partial(Masked, mask, holder, length) for mask in (torch.tril, torch.triu))
    changes = compared(before, after, sample(2, length, 4))
    assert verdict(changes) == "changed" and "mask" in changes.output_check.name
    assert not compared(before, before, sample(2, length, 4))


def test_a_mask_that_differs_only_beyond_its_recorded_corner_fails():
    before, after = (partial(Masked, lambda ones, n=n: ones.tril().triu(-n), length=100) for n in (20, 40))
    assert verdict(compared(before, after, sample(2, 100, 4))) == "changed"


def test_another_mask_fails_whatever_else_differs_that_cannot_excuse_it():
    runs = []
    for seed, mask in enumerate((torch.tril, torch.triu)):
        torch.manual_seed(0)
        model = Masked(mask, dropout=0.5)
        torch.manual_seed(seed)
        runs.append(shapetrace.trace(model, (sample(2, 4, 4), sample(3, seed=seed))))
    assert verdict(shapetrace.diff(*runs)) == "changed"


@pytest.mark.parametrize(
    "returned",
    [
        lambda y: y.sum().item(),
        lambda y: y.sum().item() * 1e-9,
        lambda y: y.detach().numpy(),
        lambda y: y * 1e-9,
    ],
)
def test_another_mask_fails_however_the_output_is_returned(returned):
    before, after = (
        lambda k=k: nn.Sequential(Masked(k), m.Function(returned)) for k in (torch.tril, torch.triu)
    )
    assert verdict(compared(before, after)) == "changed"


def test_a_weight_that_reaches_no_output_does_not_excuse_another_mask():
    class Probed(Masked):
        def __init__(self, mask, shift):
            super().__init__(mask)
            self.probe = nn.Linear(4, 1)
            self.probe.bias.data += shift

        def forward(self, x):
            self.logged = self.probe(x)
            return super().forward(x)

    assert verdict(compared(partial(Probed, torch.tril, 0), partial(Probed, torch.triu, 1))) == "changed"


def test_a_change_inside_scripted_code_fails_and_other_weights_there_do_not():
    def scripted(activation, seed=0):
        torch.manual_seed(seed)
        return nn.Sequential(torch.jit.script(nn.Sequential(nn.Linear(4, 4), activation)))

    relu = partial(scripted, nn.ReLU())
    assert verdict(compared(relu, partial(scripted, nn.Tanh()))) == "changed"
    assert verdict(compared(relu, partial(relu, seed=1))) == "weights"


def test_a_constant_that_changes_no_output_passes():
    assert verdict(compared(Masked, partial(Masked, fill=-1e9))) == "same"


class Positions(nn.Module):
    def __init__(self, by_exp=False, gain=1.0):
        super().__init__()
        steps = torch.arange(8) / 8
        rates = torch.exp(-steps * math.log(1e4)) if by_exp else 1 / 1e4**steps
        self.register_buffer("table", gain * torch.sin(torch.arange(2000.0, 2500)[:, None] * rates))
        self.scale = 8**-0.5 if by_exp else 1 / math.sqrt(8)

    def forward(self, x):
        return (x + self.table) * 1000 * self.scale


def test_rounding_passes_even_where_it_grows_and_a_small_real_change_does_not():
    x = sample(500, 8)
    changes = compared(Positions, partial(Positions, by_exp=True), x)
    assert changes.outputs[0].values.verdict == "different" and verdict(changes) == "rounding"
    assert verdict(compared(Positions, partial(Positions, gain=1.001), x)) == "changed"


def test_a_returned_number_that_is_only_rounding_noise_passes():
    model = of(lambda x: (x[0] - x[1]).item())
    runs = [traced(model, torch.tensor([1.0, 1.0 + gap])) for gap in (0.0, 2e-7)]
    assert verdict(shapetrace.diff(*runs)) == "rounding"


def test_rounding_that_flips_a_choice_passes():
    tie = torch.tensor([1.0, 1.0])
    runs = [traced(of(lambda x: x.argmax()), tie + torch.tensor([0.0, gap])) for gap in (0.0, 2e-7)]
    assert verdict(shapetrace.diff(*runs)) == "rounding"


def test_other_inputs_and_weights_pass_and_are_named():
    def retrained():
        model = nn.Sequential(nn.BatchNorm1d(4))
        model[0].running_mean += 1
        model[0].weight.data += 1
        return model

    changes = compared(lambda: nn.Sequential(nn.BatchNorm1d(4)), retrained)
    assert verdict(changes) == "weights" and "the weights differ: see 0.weight" in str(changes)
    changes = shapetrace.diff(traced(Masked), traced(Masked, sample(2, 4, 4, seed=1)))
    assert verdict(changes) == "inputs" and changes.output_check.name == "x"
    arrays = [traced(of(lambda x: torch.from_numpy(x).exp()), np.full(3, n)) for n in (1.0, 2.0)]
    assert verdict(shapetrace.diff(*arrays)) == "unknown"


def test_weights_that_differ_only_beyond_their_recorded_corner_pass():
    def table(shift):
        layer = nn.Embedding(1000, 8)
        layer.weight.data[500] += shift
        return layer

    assert verdict(compared(partial(table, 0), partial(table, 1), torch.tensor([3, 500]))) == "weights"


@pytest.mark.parametrize(
    "model",
    [
        nn.Dropout(0.5),
        nn.AlphaDropout(0.5),
        nn.RReLU(),
        nn.LSTM(4, 4, 2, dropout=0.5),
        nn.TransformerEncoderLayer(4, 2, 8, 0.5),
        m.Function(lambda x: x + torch.randn_like(x)),
        m.Function(lambda x: x * torch.empty_like(x).bernoulli_(0.5)),
        m.Function(lambda x: F.scaled_dot_product_attention(x, x, x, dropout_p=0.5)),
        m.Function(lambda x: F.gumbel_softmax(x)),
        m.Function(lambda x: x[:, torch.randperm(8)]),
        m.Function(lambda x: torch.distributions.Normal(x, 1.0).rsample()),
        m.Function(lambda x: torch.distributions.Gamma(x.exp(), 1.0).sample()),
    ],
)
@pytest.mark.parametrize("batch", [2, 300])
def test_other_random_draws_pass(model, batch):
    runs = []
    for seed in (0, 1):
        torch.manual_seed(seed)
        runs.append(shapetrace.trace(model, sample(batch, 8, 4)))
    assert verdict(shapetrace.diff(*runs)) == "random"


class Two(nn.Module):
    """`first(x) - second(x)`, over two layers or two constants with any names, used in either order."""

    def __init__(self, names="a b", swapped=False, constants=False, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.inner, self.other = nn.Module(), nn.ModuleList()
        parts = [torch.randn(4) if constants else nn.Linear(4, 4) for _ in range(2)]
        for name, part in zip(names.split(), parts):
            owner, _, name = name.rpartition(".")
            setattr(self.get_submodule(owner), name, part)
        self.use = (lambda part, x: part * x) if constants else (lambda part, x: part(x))
        self.order = [name.rpartition(".")[::2] for name in names.split()[:: -1 if swapped else 1]]

    def forward(self, x):
        first, second = (getattr(self.get_submodule(owner), name) for owner, name in self.order)
        return self.use(first, x) - self.use(second, x)


@pytest.mark.parametrize("constants", [False, True])
@pytest.mark.parametrize(("names", "values"), [("a b", False), ("inner.a inner.b", False), ("c d", True)])
def test_a_swap_of_stored_tensors_fails(names, values, constants):
    before, after = partial(Two, constants=constants), partial(Two, names, constants=constants)
    assert not compared(before, after, values=values)
    changes = compared(before, partial(after, swapped=True), values=values)
    assert changes.structure_differs and changes.steps


def test_a_swap_of_numbered_layers_fails_although_another_weight_was_renamed():
    def model(name, swapped):
        return nn.Sequential(OrderedDict({"two": Two("other.0 other.1", swapped), name: nn.Linear(4, 4)}))

    assert not compared(partial(model, "head", False), partial(model, "out", False), values=False)
    assert compared(
        partial(model, "head", False), partial(model, "out", True), values=False
    ).structure_differs


@pytest.mark.parametrize(("seed", "values"), [(0, False), (1, True)])
def test_renamed_weights_that_nothing_tells_apart_are_named(seed, values):
    changes = compared(Two, partial(Two, "c d", seed=seed), values=values)
    assert not changes.structure_differs and "a swap among them would go unnoticed: c.weight" in str(changes)


def overwritten(x, swapped):
    whole = torch.zeros_like(x)
    left, right = whole.chunk(2)
    whole.copy_(x)
    return right - left if swapped else left - right


@with_and_without_values
def test_a_swap_of_two_overwritten_views_fails(values):
    before, after = (traced(of(partial(overwritten, swapped=s)), values=values) for s in (False, True))
    assert shapetrace.diff(before, after).structure_differs and not shapetrace.diff(before, before)
    for tensor in before.run.tensors:  # as in a trace of the first release
        tensor.previous = None
    assert shapetrace.diff(before, after).structure_differs == values


def test_withheld_text_is_neither_a_difference_nor_the_same():
    before, after = (traced(of(lambda x: {"mu": F.gelu(x, approximate="tanh")})) for _ in range(2))
    before.run.settings["url"], after.run.settings["url"] = "a", HIDDEN
    after.run.ops[0].kwargs["approximate"] = HIDDEN
    result = after.run.calls[0].result
    result["fields"] = {"#0": result["fields"]["mu"]}
    changes = shapetrace.diff(before, after)
    assert not changes and [changes.hidden[0], changes.hidden[-1], len(changes.hidden)] == [
        "url",
        "return",
        3,
    ]
    assert "No difference" not in str(changes) and "was not compared, in url" in str(changes)


@pytest.mark.parametrize(
    ("options", "length", "extent", "words"),
    [
        ({}, 4, "whole", "No difference was found."),
        ({}, 1000, "sample", "Not every tensor was compared whole"),
        ({"values": False}, 4, "none", "Only the structure was compared"),
    ],
)
def test_every_format_says_what_was_compared(options, length, extent, words, tmp_path):
    changes = compared(of(torch.exp), of(torch.exp), sample(length, 8), **options)
    changes.write(tmp_path, ["md"])
    assert changes.output_check.extent == extent and ("not compared" in repr(changes)) == (extent == "none")
    for text in (str(changes), *((tmp_path / f).read_text() for f in ("index.html", "notes/comparison.md"))):
        assert words in text and ("No difference" in text) == (extent == "whole")


def test_the_command_fails_on_another_output(tmp_path, capsys):
    files = [str(tmp_path / f"{name}.json") for name in "ab"]
    for file, mask in zip(files, (torch.tril, torch.triu)):
        traced(partial(Masked, mask)).save(file)
    assert main(["diff", *files, "--check", "-o", str(tmp_path / "out")]) == 1
    assert "give another output. The difference starts at mask." in capsys.readouterr().out
