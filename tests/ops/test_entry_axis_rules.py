"""Every entry has an axis rule, and the rule gives the same answer however the call is spelled."""

import pytest
import torch
import torch.nn.functional as F
from op_cases import CASES
from op_spellings import spellings

import shapetrace
from shapetrace.capture.axes import faults
from shapetrace.capture.axes.rules import registry, rules_for
from shapetrace.ops import Trait, Use
from shapetrace.ops.entries import activations, sampling
from shapetrace.ops.parameters import NotCovered
from shapetrace.ops.registry import ENTRIES

pytestmark = pytest.mark.filterwarnings("ignore")


def test_every_entry_that_returns_a_tensor_has_a_rule():
    entries = [entry for forms in ENTRIES.values() for entry in forms]
    computing = [entry for entry in entries if entry.use is Use.OP and Trait.ESCAPES not in entry.traits]
    without = {entry.name for entry in computing if not registry.rule_of(entry)}
    random = {entry.name for entry in computing if entry.function is sampling.sample}
    assert without - random == {"set_grad", "_foreach_zero_"}  # they only change what exists


def action_by_name(op):
    action = op.op.action
    links = {
        (each.name, each.shape, action.links[each.place], action.along[each.place]) for each in op.operands
    }
    return action.family, links, len(op.op.multiply_adds)


def is_declined(op):
    return op.op.name == "getitem" and op.op.args[1] is True


@pytest.mark.parametrize("name", CASES)
def test_all_spellings_of_a_call_have_one_action(name):
    for (_, first), *others in spellings(CASES[name]):
        if not first.op.outputs or not rules_for(first.op.name):
            continue
        assert first.op.action or is_declined(first)
        for spelling, op in others:
            assert (op.op.action and action_by_name(op)) == (first.op.action and action_by_name(first)), (
                spelling
            )


def names_of(function, **axes):
    sizes = {"B": 2, "L": 3, "C": 4, "D": 5}
    tensors = {name: torch.rand([sizes[axis] for axis in own.split()]) for name, own in axes.items()}
    return shapetrace.trace(function, (), tensors, axes=axes).outputs[0].axes


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x, w: F.linear(weight=w, input=x), "B L D"),
        (lambda x, w: torch.matmul(other=w.T, input=x), "B L D"),
        (lambda x, w: torch.outer(vec2=w[0], input=x[0, :, 0]), "L C"),
        (lambda x, w: torch.addmm(mat2=w.T, mat1=x[0], input=w[:, 0]), "L D"),
        (lambda x, w: torch.searchsorted(input=x, sorted_sequence=w[:, 0]), "B L C"),
        (lambda x, w: F.conv1d(weight=w[..., None], stride=1, input=x.mT), "B D L"),
        (lambda x, w: torch.index_select(index=w[:, 0].long(), dim=1, input=x), "B D C"),
        (lambda x, w: torch.cat(dim=0, tensors=[x[0], w]), "L+D C"),
        (lambda x, w: torch.stack(dim=1, tensors=[w, w]), "D _ C"),
        (lambda x, w: torch.linalg.diagonal(x), "B min(C,L)"),
        (lambda x, w: torch.diag(w[0], 1), "C+1 C+1"),
        (lambda x, w: torch.dstack([w, w]), "D C _"),
        (lambda x, w: torch.quantile(x, w[:, 0], 1), "D B C"),
        (lambda x, w: torch.renorm(x, 2, 0, 1.0), "B L C"),
        (lambda x, w: torch.special.entr(x), "B L C"),
        (lambda x, w: torch.linalg.solve(w @ w.T + torch.eye(len(w)), w[:, 0]), "D"),
        (lambda x, w: (x[:, 1], x[:, [1]])[1].sum(1), "B C"),
    ],
)
def test_names_survive(function, expected):
    names = names_of(function, x="B L C", w="D C")
    assert " ".join((name or "_").replace(" ", "") for name in names) == expected


@pytest.fixture
def trace_relu_with(monkeypatch):
    def trace(rule):
        monkeypatch.setitem(registry._FUNCTIONS, activations.relu, rule)
        rules_for.cache_clear()
        return names_of(lambda x: x.relu(), x="B L")

    yield trace
    rules_for.cache_clear()


def declines(op, input):
    raise NotCovered


FAULTY = [
    lambda op, input: input.axes[5],
    lambda op, input: input.axes[::-1],
    lambda op, input: input.axes[1:],
]


@pytest.mark.parametrize("rule", FAULTY)
def test_a_faulty_rule_fails_a_test_and_costs_a_user_only_names(trace_relu_with, monkeypatch, rule):
    with pytest.raises(RuntimeError) as caught:
        trace_relu_with(rule)
    assert isinstance(caught.value.__cause__, IndexError | faults.WrongAxes)
    monkeypatch.setattr(faults, "is_strict", False)
    assert trace_relu_with(rule) == (None, None)


def test_a_rule_may_decline(trace_relu_with):
    assert trace_relu_with(declines) == (None, None)
